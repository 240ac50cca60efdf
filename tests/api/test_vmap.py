import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab

CUBE = np.arange(24.0).reshape(2, 3, 4)


def test_each_element_takes_its_own_branch_and_trips(compiled, capsys):
    def count_down(x):
        def count():
            ab.print("counting", x)
            return ab.while_loop(lambda x, _: x != 0, lambda x, n: (x - 1, n + 1), (x, 0))[1]

        return ab.cond(x >= 0, count, lambda: -1)

    assert_array_equal(ab.vmap(compiled(count_down))(np.array([3.0, -2.0])), [3, -1])
    assert capsys.readouterr().out == "counting 3.0\n"


def test_a_switch_takes_an_index_for_each_element(compiled):
    f = compiled(lambda i: ab.switch_case(i, [lambda: 10, lambda: 20], default=lambda: 99))
    assert_array_equal(ab.vmap(f)(np.array([0, 1, 7])), [10, 20, 99])


def test_a_check_fires_only_where_it_is_reached(compiled):
    def inverse(x):
        def checked():
            ab.check(x < 5, "{} is too large", x)
            return 1 / x

        return ab.cond(x != 9, checked, lambda: x)

    assert_array_equal(ab.vmap(compiled(inverse))(np.array([2.0, 9.0])), [0.5, 9])
    with pytest.raises(ab.ExecutionError, match=r"7\.0 is too large"):
        ab.vmap(compiled(inverse))(np.array([2.0, 7.0]))


def test_axes(compiled):
    def f(pair, shared, *, extra):
        return {"sum": pair["a"] + pair["b"] + extra, "shared": 2 * shared}

    batched = ab.vmap(
        compiled(f), in_axes=({"a": -1, "b": None}, None), out_axes={"sum": 1, "shared": None}
    )
    found = batched({"a": CUBE, "b": CUBE[..., 0]}, 4.0, extra=np.arange(4.0))
    assert_array_equal(found["sum"], (CUBE + CUBE[..., :1] + np.arange(4)).transpose(0, 2, 1))
    assert found["shared"].shape == ()
    assert found["shared"] == 8


def test_a_keyword_goes_along_its_first_axis(compiled):
    assert_array_equal(ab.vmap(compiled(lambda x, y: x - y), 1)(CUBE[0], y=CUBE[0].T), 0)


def test_nested_empty_and_of_unknown_size(compiled):
    table = ab.vmap(ab.vmap(ab.multiply, in_axes=(None, 0)), in_axes=(0, None))
    f = compiled(table, input_signature=[ab.TensorSpec((None,), ab.float64)] * 2)
    for rows, columns in (2, 3), (0, 3), (2, 0):
        x, y = np.arange(1.0, rows + 1), np.arange(1.0, columns + 1)
        assert_array_equal(f(x, y), np.outer(x, y), strict=True)


def test_gradients_in_either_order(compiled):
    def climb(w, x):
        return ab.while_loop(lambda x: x < 10, lambda x: x * w, x)

    def both(w, xs):
        each = ab.vmap(ab.grad(climb, argnums=(0, 1)), in_axes=(None, 0))(w, xs)
        whole = ab.grad(lambda *args: ab.sum(ab.vmap(climb, (None, 0))(*args)), (0, 1))(w, xs)
        return each, whole

    (by_w, by_x), (total, again) = compiled(both)(2.0, np.array([1.0, 6.0, 11.0]))
    assert_array_equal([by_w, by_x, again], [[32, 6, 0], [16, 2, 1], [16, 2, 1]])
    assert total == 38


def test_the_gradient_of_shared_weights_is_summed_and_never_stacked(compiled):
    def loss(w, xs):
        return ab.sum(ab.vmap(lambda x: ab.cond(x[0] > 0, lambda: ab.tanh(w @ x), lambda: x))(xs))

    rng = np.random.default_rng(0)
    w, xs = rng.standard_normal((7, 7)), rng.standard_normal((300, 7))
    slope, taken = ab.grad(compiled(loss)), xs[xs[:, 0] > 0]
    assert "[300,7,7]" not in str(slope.trace(w, xs))
    assert_allclose(slope(w, xs), (1 - np.tanh(taken @ w.T) ** 2).T @ taken)


def test_random_draws_match_those_made_one_by_one(compiled):
    def draw(key):
        def step(n, x):
            return n + 1, ab.random.uniform(ab.random.fold_in(key, n))

        return ab.while_loop(lambda n, x: x < 0.7, step, (0, 0.0))

    keys = ab.random.split(ab.random.key(0), 4)
    assert_array_equal(np.transpose(ab.vmap(compiled(draw))(keys)), [draw(key) for key in keys])


def test_a_variable_of_the_elements_own_may_be_written(compiled):
    def f(x):
        total = ab.Variable(x)
        total.assign_add(x)
        return total.read_value()

    assert_array_equal(ab.vmap(compiled(f))(np.arange(3.0)), [0, 2, 4])


def test_results_that_differ_in_size_raise(compiled):
    with pytest.raises(ab.ExecutionError, match="differ in size"):
        ab.vmap(compiled(lambda n: ab.arange(n)))(np.array([1, 2]))


SHARED = ab.Variable(0.0, name="total")


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ab.vmap(SHARED.assign_add)(CUBE[0, 0]), TypeError, "total.* no fixed order"),
        (lambda: ab.vmap(ab.add)(np.ones(2), np.ones(3)), ValueError, r"differ: \[2, 3\]"),
        (lambda: ab.vmap(ab.sin, in_axes=3)(CUBE), ValueError, "in_axes names axis 3"),
        (lambda: ab.vmap(ab.sin)(1.0), ValueError, r"axis 0 of shape \(\)"),
        (lambda: ab.vmap(ab.sin, out_axes=-4)(CUBE), ValueError, "out_axes names axis -4"),
        (lambda: ab.vmap(ab.sin, in_axes=None)(CUBE), ValueError, "picks none"),
        (lambda: ab.vmap(ab.sin, in_axes=(0, 0))(CUBE), ValueError, "does not fit the arguments"),
        (lambda: ab.vmap(ab.sin, out_axes=None)(CUBE), ValueError, "depends on the element"),
        (lambda: ab.vmap(ab.sin, in_axes=0.5), TypeError, "only ints and None"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_keywords_go_along_their_first_axis_through_any_wrapper(engine):
    def weighted(a, b):
        return ab.sum(a * b)

    a, b = np.array([[1.0, 2.0], [3.0, 5.0]]), np.arange(4.0).reshape(2, 2)
    mapped = ab.vmap(ab.function(weighted, engine=engine), in_axes=1)
    for function in mapped, ab.function(mapped, engine=engine), ab.checkpoint(mapped):
        for _ in range(2):
            np.testing.assert_array_equal(function(a, b=b), (a.T * b).sum(1))
            np.testing.assert_array_equal(function(a, b), (a * b).sum(0))
        np.testing.assert_array_equal(function.trace(a, b=b)(a, b=b), (a.T * b).sum(1))
