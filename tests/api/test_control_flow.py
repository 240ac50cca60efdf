"""Derivatives through branches and loops: their values, their effects and what they save."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab
from anabranch.ir.types import ListType
from helpers.derivatives import check_derivatives


def newton(a):
    def step(x, change):
        better = 0.5 * (x + a / x)
        return better, abs(better - x)

    return ab.while_loop(lambda x, change: change >= 1e-12, step, (1.0, 1.0))[0]


def test_newtons_square_root_needs_no_bound(compiled):
    assert_allclose(ab.value_and_grad(compiled(newton))(4.0), (2, 0.25))


def test_a_carry_multiplied_three_times(compiled):
    def cube(w):
        return ab.while_loop(lambda n, _: n < 3, lambda n, c: (n + 1, c * w), (0, 1.0))[1]

    f = compiled(lambda w: (cube(w), ab.grad(cube)(w), ab.grad(ab.grad(cube))(w)))
    assert_array_equal(f(2.0), (8, 12, 12))
    assert ab.grad(ab.grad(ab.grad(compiled(cube))))(2.0) == 6


def test_sixty_separate_scalars():
    def total(ws):
        def step(_, xs):
            return [x * w for x, w in zip(xs, ws, strict=True)]

        return sum(ab.fori_loop(0, 600, step, [1.0] * 60))

    value, slopes = ab.value_and_grad(total)([1.0] * 60)
    assert value == 60
    assert_array_equal(slopes, [600] * 60)


def test_python_control_flow_is_differentiated():
    def solve(a, x):
        while abs(x * x - a) > 1e-12 * a:
            x = 0.5 * (x + a / x)
        return x if a > 1 else -x

    assert_allclose(ab.grad(solve)(4.0, 1.0), 0.25)
    assert_allclose(
        ab.vmap(ab.grad(solve), in_axes=(0, None))(np.array([4.0, 0.25]), 1.0), [0.25, -1]
    )


def test_zero_trips_hand_the_cotangent_on(compiled):
    def power(x, w, n):
        grown = ab.fori_loop(0, n, lambda _, v: ab.concat([v, v[-1:] * w]), x)
        return ab.sum(grown * grown)

    slopes = ab.grad(compiled(power), argnums=(0, 1))
    assert_array_equal(np.hstack(slopes(np.array([3.0]), 2.0, 0)), [6, 0])
    assert_array_equal(np.hstack(slopes(np.array([3.0]), 2.0, 2)), [6 * 21, 9 * (4 + 32)])


def test_a_loop_cut_short_by_maximum_iterations(compiled):
    def f(w):
        return ab.while_loop(lambda x: x < 100, lambda x: x * w, [1.0], maximum_iterations=3)[0]

    assert_array_equal([ab.grad(compiled(f))(w) for w in (2.0, 20.0)], [12, 40])


def test_tensor_arrays(engine):
    def f(xs):
        source = ab.TensorArray(ab.float64, size=4).unstack(xs)

        def step(i, out):
            return out.write(i, ab.sin(source.read(i)) * source.read(0))

        out = ab.fori_loop(0, 3, step, ab.TensorArray(ab.float64, size=4))
        return out.stack(), out.gather(np.array([2, 2])), out.concat()

    check_derivatives(f, [np.arange(8.0).reshape(4, 2) / 5], engine, order=1)


LINALG = {
    "cholesky": lambda a, b: ab.linalg.cholesky(a @ a.mT),
    "triangular_solve": lambda a, b: ab.linalg.triangular_solve(a, b, transpose_a=True),
    "solve": ab.linalg.solve,
    "inv": lambda a, b: ab.linalg.inv(a),
    "det": lambda a, b: (ab.linalg.det(a), ab.linalg.slogdet(a).logabsdet),
    "others": lambda a, b: (
        ab.linalg.matrix_power(a, 3) / 50,
        ab.linalg.vector_norm(b),
        ab.logsumexp(a),
        ab.softmax(b),
        ab.sigmoid(b),
        ab.sort(b),
        ab.top_k(a, 2)[0],
        ab.std(a),
        a[a > 0.1],
    ),
}


@pytest.mark.parametrize("name", LINALG)
def test_array_functions(name, engine):
    rng, size = np.random.default_rng(2), 9 if name == "cholesky" else 3
    a = rng.uniform(-0.5, 0.5, (size, size)) + 1.5 * np.eye(size)[:: -1 if name == "solve" else 1]
    args = a, rng.standard_normal((size, 2))
    is_cheap = engine == "reference" and name in ("cholesky", "solve", "others")
    check_derivatives(LINALG[name], args, engine, order=2 if is_cheap else 1)


def test_a_branch_not_taken_adds_no_nan(compiled):
    def inside(x):
        return ab.cond(x > 0, lambda: ab.sqrt(x), lambda: -x)

    def before(x):
        root = ab.sqrt(x) * ab.log(x)
        return ab.cond(x > 0, lambda: root, lambda: -x)

    def chosen(x):
        return ab.where(x > 0, ab.sqrt(x), -x)

    def derivatives(xs):
        each = [(ab.grad(f), ab.hessian(f), ab.grad(ab.grad(f))) for f in (inside, before, chosen)]
        return [[ab.vmap(derivative)(xs) for derivative in three] for three in each]

    assert_array_equal(
        compiled(derivatives)(np.array([-4.0, 0.0])), [[[-1, -1], [0, 0], [0, 0]]] * 3
    )


def test_a_rejected_step_adds_no_nan(compiled):
    def f(w):
        def step(i, x):
            trial = x * ab.sqrt(w - i)
            return ab.cond(ab.isfinite(trial), lambda: trial, lambda: x)

        return ab.fori_loop(0, 3, step, 1.0)

    assert_allclose(ab.grad(compiled(f))(0.25), 1.0)


def test_an_element_never_read_adds_no_nan(compiled):
    def roots(x, n):
        y = ab.sqrt(x)
        return ab.fori_loop(0, n, lambda i, total: total + y[i], 0.0)

    assert_array_equal(ab.grad(compiled(roots))(np.array([4, 0, -1, np.nan]), 1), [0.25, 0, 0, 0])

    def projected(w, padded, n):
        y = ab.tanh(padded @ w)
        return ab.fori_loop(0, n, lambda i, total: total + ab.sum(y[i]), 0.0)

    padded = np.array([[1.0, 2.0], [np.nan, np.inf], [np.nan, 0]])
    for columns in 1, 5:
        found = ab.grad(compiled(projected))(np.zeros((2, columns)), padded, 1)
        assert_array_equal(found, np.outer([1, 2], np.ones(columns)))


@pytest.mark.parametrize("how", ["once", "loop", "branch in a loop", "vmap", "vmap outside"])
def test_an_unread_row_of_a_shared_matrix_adds_no_nan(compiled, how):
    rng = np.random.default_rng(0)
    w, xs = rng.standard_normal((24, 20)), rng.standard_normal((16, 20))
    w[5, 3], w[7, 0] = np.nan, np.inf

    def f(xs, w, row):
        def read(x):
            return (w @ x)[row]

        def step(total, x):
            term = read(x) if how == "loop" else ab.cond(row >= 0, lambda: read(x), lambda: total)
            return total + term, None

        if how == "once":
            return ab.grad(lambda xs: ab.sum((xs @ w.T)[:, row]))(xs)
        if how == "vmap":
            return ab.grad(lambda xs: ab.sum(ab.vmap(read)(xs)))(xs)
        if how == "vmap outside":
            return ab.vmap(ab.grad(read))(xs)
        return ab.grad(lambda xs: ab.scan(step, 0.0, xs)[0])(xs)

    f = compiled(f)
    assert_allclose(f(xs, w, 2), np.broadcast_to(w[2], xs.shape))
    assert np.isnan(np.asarray(f(xs, w, 5))[:, 3]).all()


def test_a_nan_that_is_read_stays(compiled):
    f = compiled(lambda x: ab.fori_loop(0, 2, lambda i, total: total + ab.sqrt(x[i]), 0.0))
    assert_array_equal(ab.grad(f)(np.array([0.0, -1.0, -1.0])), [np.inf, np.nan, 0])


def test_a_cotangent_that_happens_to_be_zero_keeps_its_own_derivative(compiled):
    def misfit(x):
        return ab.cond(x[0] > 0, lambda: (x[0] * x[1] - 6) ** 2, lambda: x[0])

    assert_array_equal(ab.hessian(compiled(misfit))(np.array([2.0, 3.0])), [[18, 12], [12, 8]])


@pytest.mark.parametrize("wrapper", [lambda f: f, ab.checkpoint], ids=["plain", "checkpoint"])
def test_prints_and_writes_happen_once(compiled, wrapper, capsys):
    calls = ab.Variable(0)

    def noisy(x):
        ab.print("saw", x)
        return x * x

    def f(x):
        calls.assign_add(1)
        x = ab.fori_loop(0, 2, lambda _, x: noisy(x), x)
        return ab.sum(ab.vmap(noisy)(x[None]))

    for derivative, expected in (ab.grad, 8 * 2**7), (ab.hessian, 56 * 2**6):
        assert derivative(compiled(wrapper(f)))(2.0) == expected
        assert capsys.readouterr().out == "saw 2.0\nsaw 4.0\nsaw 16.0\n"
    assert calls.read_value() == 2


def test_a_gradient_fails_where_its_function_does(compiled):
    def f(x, i):
        ab.check(x[0] > 0, "{} is not positive", x[0])
        return x[i]

    slope = ab.grad(compiled(f))
    with pytest.raises(ab.ExecutionError, match=r"-1\.0 is not positive"):
        slope(np.array([-1.0]), 0)
    with pytest.raises(IndexError, match=r"test_control_flow\.py"):
        slope(np.array([1.0]), 5)


def saved_per_trip(f, *args):
    """The most elements that any loop of the gradient stacks or pushes on a list in one trip."""
    region, counts = ab.grad(f).trace(*args)._region, [0]
    for node in region.walk():
        if node.primitive.name == "list_set" and not isinstance(node.inputs[2].type, ListType):
            counts.append(node.inputs[2].type.count)
        elif node.primitive.name == "loop":
            counts += [row.type.count for row in node.regions[0].results[len(node.inputs) - 1 :]]
    return max(counts)


def test_what_no_trip_changes_is_not_saved():
    def f(w, x):
        def step(w, x):
            w = ab.cond(x[0] > 0, lambda: w, lambda: w)
            return w, ab.tanh(ab.exp(w @ w) @ x)

        return ab.sum(ab.while_loop(lambda w, x: x[0] < 1, step, (w, x))[1])

    assert saved_per_trip(f, np.ones((30, 30)), np.ones(30)) == 30


def test_the_backward_sweep_never_decides_a_branch_anew():
    """A fused multiply-add in only one of the sweeps could send them different ways."""

    def f(x):
        def step(_, y):
            return ab.cond(y * y - x > 0, lambda: y * y, lambda: y * ab.floor(y * x))

        return ab.fori_loop(0, 9, step, x)

    backward = [n for n in ab.grad(f).trace(1.0)._region.nodes if n.attrs.get("reverse")]
    used = {node.primitive.name for node in backward[0].regions[0].walk()}
    assert "case" in used
    assert not used & {"less", "floor"}


UPDATES = {
    "reads one element": lambda i, x: x.at[i].set(ab.sin(x[i + 1]) * x[i]),
    "reads all": lambda i, x: x.at[i].set(ab.mean(ab.sin(x))),
    "in a branch": lambda i, x: ab.cond(x[i] > 0.3, lambda: x.at[i].add(ab.mean(x * x)), lambda: x),
    "in an inner loop": lambda i, x: ab.fori_loop(
        0, i, lambda j, x: x.at[ab.stack([i, j])].set(ab.vecdot(x, x) / 99), x
    ),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_array_updated_in_place_is_not_saved(name, engine):
    def f(x):
        return ab.fori_loop(0, 5, UPDATES[name], x)

    x = np.cos(np.arange(100.0))
    assert saved_per_trip(lambda x: ab.sum(f(x)), x) <= 4
    check_derivatives(f, [x], engine, order=1 if engine == "native" else 2)


def test_an_old_version_read_after_its_update(engine):
    def step(i, x):
        wave, later = ab.sin(x), x.at[i].set(x[i + 1])
        return later.at[i + 2].add(ab.mean(wave * later * x))

    check_derivatives(
        lambda x: ab.fori_loop(0, 4, step, x), [np.cos(np.arange(80))], engine, order=1
    )


@pytest.mark.parametrize("trips", [0, 1, 8, 9, 50])
def test_a_checkpointed_loop_gives_the_same_gradient(trips):
    def f(x, n):
        def step(k, x):
            return k + 1, ab.sin(x) + 0.1 * ab.fori_loop(0, k % 3, lambda _, y: y * x[0], x)

        x = ab.while_loop(lambda k, _: k < n, step, (0, x))[1]
        times = ab.astype(ab.arange(n), ab.float64)
        x, rows = ab.scan(lambda x, t: (ab.cos(x + t), x * t), x, times, reverse=True)
        return ab.sum(x) + ab.sum(rows * rows * times[:, None])

    plain = ab.function(f, engine="reference")
    x = np.array([0.3, 0.7])
    assert_allclose(ab.grad(ab.checkpoint(plain))(x, trips), ab.grad(plain)(x, trips), rtol=1e-12)


def test_a_checkpointed_loop_of_unknown_length(engine):
    def f(x, w):
        return ab.while_loop(lambda x: x[0] < 3, lambda x: x + 0.1 * ab.cos(x * w), [x])

    check_derivatives(ab.checkpoint(f), [[0.0, 1.0], 0.3], engine, order=2 - (engine == "native"))


def test_a_checkpoint_is_run_again_and_not_merged_with_the_first_run():
    def count_sines(f):
        return str(ab.value_and_grad(f).trace(np.ones(500))).count(" = sin(")

    def f(x):
        return ab.sum(ab.sin(ab.sin(x)))

    assert (count_sines(f), count_sines(ab.checkpoint(f))) == (2, 3)


def test_deep_nesting_stays_quick_to_differentiate():
    def nest(depth, x):
        if depth == 0:
            return x * x

        def step(n, x):
            return n + 1, ab.cond(x > 0, lambda: nest(depth - 1, x), lambda: x)

        return ab.while_loop(lambda n, _: n < 1, step, (0, x))[1]

    assert ab.grad(ab.function(lambda x: nest(20, x), engine="reference"))(3.0) == 6
