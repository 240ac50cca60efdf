import numpy as np
import pytest

import anabranch as ab
from helpers.arrays import assert_same


def test_a_loop_tests_before_each_trip(jit):
    def count(n, most):
        return ab.while_loop(lambda i: i < n, lambda i: i + 1, [0], maximum_iterations=most)

    counted = jit(count)
    cases = [(10, 99), (0, 99), (10, 4), (10, 0), (10, -3)]
    assert [counted(*case) for case in cases] == [[10], [0], [4], [0], [0]]


def test_a_walk_along_a_table_makes_one_trip_an_entry(jit):
    def walk(table):
        return ab.while_loop(
            lambda i, best: best != table.shape[0] - 1,
            lambda i, best: (i + 1, ab.maximum(best, table[i])),
            (0, -1),
        )

    assert jit(walk)(np.arange(200)) == (200, 199)


@pytest.mark.parametrize("write_first", [True, False])
def test_a_buffer_passes_through_the_branch_that_leaves_it_alone(engine, write_first):
    def step(i, buffer):
        branches = [lambda: buffer.at[i].add(1), lambda: buffer]
        if write_first:
            return ab.cond(i % 2 == 0, *branches)
        return ab.cond(i % 2 == 1, *reversed(branches))

    start = np.zeros(2000)
    filled = ab.function(lambda x: ab.fori_loop(0, 1000, step, x), engine=engine)(start)
    assert filled.tolist() == [1, 0] * 500 + [0] * 1000
    assert not start.any()


def test_a_slot_is_read_before_its_neighbours_move_over_it(jit):
    def step(buffer, i):
        following = ab.dynamic_slice(buffer, [i + 1], [4])
        return ab.dynamic_update_slice(buffer, following, [i]), buffer[i]

    assert jit(lambda x: ab.scan(step, x, ab.arange(3))[1])(np.arange(50)).tolist() == [0, 2, 4]


def test_variables_may_swap_and_share_a_value(jit):
    def shuffle(x, n):
        def step(i, state):
            a, b, _ = state
            return b.at[i].add(10), a, b

        return ab.fori_loop(0, n, step, (x, x, x))

    found = jit(shuffle)(np.arange(3), 3)
    assert [each.tolist() for each in found] == [[10, 1, 12], [0, 11, 2], [10, 1, 2]]


def test_the_bounds_of_a_counted_loop(jit):
    total = jit(lambda low, high: ab.fori_loop(low, high, lambda i, s: s + i, np.float32(0)))
    assert_same(total(-2, 5), np.float32(7))
    assert total(5, -2) == total(2**63 - 1, -(2**63)) == 0
    with pytest.raises(TypeError, match="upper must be an integer"):
        total(0, 2.0)


def test_weak_variables_take_the_type_that_the_body_gives(jit):
    def settle(x, n):
        def step(_, state):
            total, _previous, halved, count = state
            return total + x, total, halved / 2, count + 1

        return ab.fori_loop(0, n, step, (0, 0.0, 1, 0))

    found = jit(settle)(np.float32(2), 3)
    assert_same(found, (np.float32(6), np.float32(4), 0.125, 3))
    assert (found[3] * np.int8(1)).dtype == ab.int8


def test_a_variable_that_grows_needs_no_invariant(run):
    def primes(limit):
        def step(n, found):
            is_prime = ab.all(n % found != 0)
            return ab.cond(is_prime, lambda: ab.concat([found, [n]]), lambda: found)

        return ab.fori_loop(2, limit, step, ab.zeros(0, ab.int64))

    assert run(primes, np.int64(20)).tolist() == [2, 3, 5, 7, 11, 13, 17, 19]


def test_a_variable_may_shrink_by_a_mask(run):
    def thin(x):
        return ab.while_loop(lambda x: ab.shape(x)[0] > 2, lambda x: x[x > ab.mean(x)], x)

    assert run(thin, np.arange(9.0)).tolist() == [7, 8]


def test_shape_invariants_loosen_and_check_shapes():
    def loop(invariants):
        def fn(x):
            (result,) = ab.while_loop(lambda x: x[0, 0] < 1, lambda x: x + 1, [x], invariants)
            return ab.static_shape(result)

        return ab.function(fn, engine="reference")(np.zeros((2, 3)))

    assert loop([(None, 3)]) == (None, 3)
    assert loop([ab.TensorSpec((2, None), float)]) == (2, None)
    with pytest.raises(ValueError, match="does not fit its shape invariant"):
        loop([(None, 4)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda s: {"score": s["score"] / 2}, r"\['score'\] changes type.*int32.*float64"),
        (lambda s: {"score": s["score"][None]}, "keeps its dtype and rank"),
        (lambda s: {"score": [s["score"]]}, r"structure.*\['score'\]"),
        (lambda s: None, "structure"),
    ],
)
def test_a_body_that_changes_a_type_is_refused_with_the_place(body, message):
    def loop(x):
        return ab.while_loop(lambda s: ab.all(s["score"] > 0), body, {"score": x})

    for call in loop, ab.function(loop).trace:
        with pytest.raises(TypeError, match=message):
            call(ab.ones(2, ab.int32))


def test_a_loop_is_validated():
    with pytest.raises(TypeError, match="parallel_iterations"):
        ab.while_loop(bool, abs, [0], parallel_iterations=0)
    with pytest.raises(TypeError, match="body must be callable"):
        ab.while_loop(bool, None, [0])
    with pytest.raises(TypeError, match="result of cond must be a bool"):
        ab.while_loop(lambda i: i, abs, [1])
    with pytest.raises(TypeError, match=r"must return \(carry, y\)"):
        ab.scan(lambda carry, x: carry, 0, np.ones(2))
    with pytest.raises(ValueError, match=r"lengths of xs differ: \[2, 3\]"):
        ab.scan(lambda carry, x: (carry, x), 0, np.ones(2), length=3)


@pytest.mark.parametrize("length", [0, 3])
def test_scan_stacks_rows_in_the_order_of_its_input(run, length):
    def totals(xs):
        def step(carry, x):
            return carry + x["a"], (carry + x["a"], x["b"] * 2, None)

        return [ab.scan(step, 0.0, xs, reverse=reverse)[1][:2] for reverse in (False, True)]

    a, b = np.arange(length, dtype=np.float32), np.ones((length, 2), np.int8)
    forward, backward = run(totals, {"a": a, "b": b})
    assert_same(forward, (a.cumsum(), 2 * b))
    assert_same(backward, (a[::-1].cumsum()[::-1], 2 * b))


def test_scan_takes_a_run_time_length(jit):
    powers = jit(lambda n: ab.scan(lambda x, _: (2 * x, x), 1, None, length=n))
    assert_same(powers(4), (16, np.array([1, 2, 4, 8])))
    with pytest.raises(ValueError, match="negative"):
        powers(-1)


def test_rows_and_inputs_that_differ_in_size_raise(run):
    assert run(lambda ns: ab.map_fn(ab.arange, ns), np.array([2, 2])).tolist() == [[0, 1], [0, 1]]
    with pytest.raises(ab.ExecutionError, match="differ in size"):
        run(lambda ns: ab.map_fn(ab.arange, ns), np.array([2, 3]))
    with pytest.raises(ValueError, match=r"differ|do not match"):
        run(lambda *xs: ab.map_fn(sum, xs), np.ones(2), np.ones(3))


def test_loops_nest_twenty_deep_in_few_traces(engine):
    traces = []

    def nest(depth, n, x):
        if depth == 0:
            traces.append(None)
            return x

        def step(_, state):
            return state[0] + nest(depth - 1, n, x), ab.concat([state[1], [x]])

        total, grown = ab.fori_loop(0, n, step, (0, ab.zeros(0, x.dtype)))
        return total + grown[-1]

    compiled = ab.function(lambda n, x: nest(20, n, x), engine=engine)
    assert_same(compiled(1, np.float32(1)), np.float32(21))
    assert len(traces) <= 3 * 20
