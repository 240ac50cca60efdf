import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.reference import interpret
from anabranch.passes.optimise.if_conversion import convert_ifs
from anabranch.passes.pipeline import optimise, run_passes, simplify
from helpers.passes import names, only, rewritten, traced

X = np.arange(8.0)
N = np.int64(3)


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float64)


def body_names(region):
    return names(only(region, "loop").regions[0])


def test_invariants_leave_nested_loops_but_not_branches():
    def f(x, n):
        def inner(i, y):
            return y + ab.exp(x) + ab.cond(i > 0, lambda: ab.sin(x), lambda: x)

        return ab.fori_loop(0, n, lambda _, y: ab.fori_loop(0, n, inner, y), x)

    region = rewritten(f, X, N, native=True)
    assert "exp" in [node.primitive.name for node in region.nodes]
    assert "sin" in names(only(region, "case").regions[1])


def test_a_lookup_that_may_fail_stays_inside_the_loop():
    def f(table, index, trips):
        return ab.fori_loop(0, trips, lambda _, total: total + table[index], table[0])

    assert "slice" in body_names(rewritten(f, X, np.int64(99), np.int64(0), native=True))


def test_a_read_goes_before_the_update_unless_it_needs_it():
    def f(x, n):
        new = x.at[n].set(-1.0)
        return new, ab.sum(x[n - 1]), x * new

    found = names(rewritten(f, X, N, native=True))
    assert found.index("slice") < found.index("update_slice") < found.index("multiply")


def test_a_read_does_not_pass_an_effect():
    def f(x, n):
        new = x.at[n].set(-1.0)
        ab.check(n > 0, "positive")
        return new, x[n - 1]

    found = names(rewritten(f, X, N, native=True))
    assert found.index("update_slice") < found.index("check") < found.index("slice")


def test_a_tiny_state_becomes_scalars_through_loops_and_branches():
    def f(y, m, n):
        def step(i, y):
            new = m.T @ ab.stack([y[1], -y[0]]) / ab.max(ab.abs(y))
            return ab.cond(i > 0, lambda: new.at[1].add(ab.sum(y)), lambda: y[::-1])

        return ab.fori_loop(0, n, step, y)

    body = only(rewritten(f, X[1:3], integers(2, 2), N, native=True), "loop").regions[0]
    assert all(value.type.rank == 0 for node in body.walk() for value in node.outputs)


def test_a_failure_in_an_unread_element_is_not_lost():
    def f(pair, n):
        return ab.fori_loop(0, n, lambda _, p: ab.floor_divide(12, p), pair)[0]

    pair = np.array([1, 0])
    with pytest.raises(ZeroDivisionError):
        interpret(optimise(simplify(traced(f, pair, N))), [pair, N])


@pytest.mark.parametrize("trips", [0, 9])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("form", ["joined", "column", "alone"])
def test_the_product_with_a_scans_input_comes_before_it(form, reverse, trips):
    def f(w, xs):
        def step(h, x):
            if form == "joined":
                z = ab.concat([h[:, :8], x, h[:, 8:]], axis=1) @ w
            elif form == "column":
                z = h + w.T @ ab.concat([x[0], h[1]])
            else:
                z = h + x @ w[:40]
            return z % 5, z + 0.0

        return ab.scan(step, ab.zeros((2, 32), dtype=w.dtype), xs, reverse=reverse)

    w, xs = integers(72, 32), integers(trips, 1 if form == "column" else 2, 40)
    specs = w, ab.TensorSpec((None, *xs.shape[1:]), xs.dtype)
    region = rewritten(f, w, xs, specs=specs, native=True)
    depths = [
        n.inputs[0].type.shape[1]
        for n in only(region, "loop").regions[0].nodes
        if n.primitive.name == "matmul"
    ]
    assert depths == {"joined": [8, 24], "column": [32], "alone": []}[form]


def test_summed_outer_products_become_one_product_after_the_loop():
    def f(xs, ys):
        def step(state, pair):
            total, scale = state
            return (total + pair[0].T @ (pair[1] * scale), -scale), None

        return ab.scan(step, (ab.ones((40, 50), dtype=xs.dtype), 1.0), (xs, ys))[0]

    region = rewritten(f, integers(10, 2, 40), integers(10, 2, 50), native=True)
    assert "matmul" not in body_names(region) and "matmul" in names(region)


def test_only_the_part_of_a_product_that_is_read_is_computed():
    region = rewritten(lambda a, b: (a @ b)[::-2, 3:], integers(9, 6), integers(6, 8), native=True)
    assert only(region, "matmul").outputs[0].type.shape == (5, 5)


def test_under_vmap_a_small_branch_becomes_a_selection_unless_it_may_fail():
    def f(n):
        halved = ab.cond(n > 2, lambda: 3 * n + 1, lambda: n >> 1)
        return ab.cond(n != 0, lambda: halved // n, lambda: halved)

    numbers = np.arange(6)
    before = simplify(traced(ab.vmap(f), numbers))
    after = run_passes(before, [convert_ifs])
    assert "floor_divide" in names(only(after, "case").regions[1])
    assert interpret(after, [numbers])[0].tolist() == [0, 0, 0, 3, 3, 3]


def separate_powers(factors, trips, loop):
    def step(values):
        grown = [value * factor for value, factor in zip(values, factors, strict=True)]
        if loop != "branching":
            return grown
        return ab.cond(values[0] < 5, lambda: grown, lambda: [value + 1 for value in values])

    ones = [ab.ones_like(factor) for factor in factors]
    if loop == "tested":
        return sum(ab.while_loop(lambda *v: v[0] < 2.0**trips, lambda *v: step(v), ones))
    return sum(ab.fori_loop(0, trips, lambda _, values: step(values), ones))


@pytest.mark.parametrize("loop", ["counted", "tested", "branching"])
def test_many_scalars_that_are_updated_alike_become_a_vector(loop, engine):
    def f(x, trips):
        return ab.stack(ab.grad(separate_powers)(list(ab.unstack(x)), trips, loop))

    x = np.arange(2.0, 22.0)
    region = rewritten(f, x, N, native=True)
    assert all(len(node.inputs) < 10 for node in region.nodes if node.regions)
    np.testing.assert_array_equal(ab.function(f, engine=engine)(x, N), 3 * x**2)


def test_scalars_that_would_have_to_be_shuffled_in_each_trip_stay_apart():
    def f(x, trips):
        def step(_, values):
            return [values[(7 * at + 3) % 12] + 1 for at in range(12)]

        return ab.stack(ab.fori_loop(0, trips, step, list(ab.unstack(x))))

    assert len(only(rewritten(f, np.arange(12.0), N, native=True), "loop").inputs) == 13


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint32])
@pytest.mark.parametrize("shape", [(40,), (3, 40)])
def test_a_few_places_of_a_sorted_order_need_no_sort(dtype, shape, engine):
    x = np.abs(integers(*shape)).astype(dtype)
    if x.dtype.kind == "f":
        x[..., :8] = [np.nan, np.inf, -0.0, -np.inf, 0.0, -np.nan, -1, -np.inf]

    def f(x):
        return ab.argsort(x)[..., 1:7], ab.argsort(x + x)[..., -5:], ab.top_k(x, 4).indices

    order = np.argsort(x, kind="stable")
    largest = 39 - np.argsort(x[..., ::-1], kind="stable")[..., :-5:-1]
    assert "argsort" not in names(rewritten(f, x, native=True))
    found = ab.function(f, engine=engine)(x)
    for part, expected in zip(found, [order[..., 1:7], order[..., -5:], largest], strict=True):
        np.testing.assert_array_equal(part, expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("known", [False, True])
def test_a_long_loops_inputs_are_multiplied_a_block_at_a_time(reverse, known, engine):
    def f(w, xs):
        return ab.scan(lambda h, x: ((h + x @ w) % 5,) * 2, ab.zeros(512), xs, reverse=reverse)[1]

    w = integers(8, 512)
    for steps in [300] if known else [0, 1, 128, 129, 300]:
        xs, specs = integers(steps, 8), [ab.TensorSpec(s, float) for s in (w.shape, (None, 8))]
        order = slice(None, None, -1 if reverse else 1)
        found = ab.function(f, engine=engine, input_signature=None if known else specs)(w, xs)
        np.testing.assert_array_equal(found, np.cumsum(xs[order] @ w, axis=0)[order] % 5)
    products = [n for n in rewritten(f, w, xs, native=True).walk() if n.primitive.name == "matmul"]
    assert {node.outputs[0].type.shape for node in products} == {(128, 512)}
