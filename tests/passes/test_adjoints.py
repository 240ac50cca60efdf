"""What the backward sweep saves, skips and fuses."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.analysis.loops import innermost_loops, stacked
from anabranch.arrays.linalg import direct
from anabranch.backends.reference import interpret
from anabranch.passes.batching.parallelising import vectorise_loops
from anabranch.passes.batching.tiling import tile_loops
from anabranch.passes.loops.adjoints import interchange_adjoints
from anabranch.passes.loops.boundaries import peel_boundaries
from anabranch.passes.loops.stores import forward_stores
from anabranch.passes.optimise.zero_cotangents import skip_zero_cotangents
from anabranch.passes.pipeline import optimise, simplify
from fuzz.nests import disagreement
from helpers.derivatives import check_derivatives
from helpers.effort import EFFORT
from helpers.exports import assert_agrees
from helpers.passes import assert_same_bits, names, traced

rng = np.random.default_rng(0)
CENTRES, POINTS = rng.standard_normal((9, 40)), rng.standard_normal((12, 40))


def on_copies(f):
    return lambda *arrays: f(*(x.copy() for x in arrays))


def nearest_by_branch(centres, points):
    cost = 0.0
    for point in points:
        nearest = np.inf
        for centre in centres:
            if (distance := np.sum((point - centre) ** 2)) < nearest:
                nearest = distance
        cost += nearest
    return cost


def nearest_in_scalars(centres, points):
    cost = 0.0
    for i in range(len(points)):
        nearest = np.inf
        for k in range(len(centres)):
            distance = 0.0
            for at in range(points.shape[1]):
                distance += (points[i, at] - centres[k, at]) ** 2
            nearest = np.minimum(nearest, np.sqrt(distance))
        cost += nearest
    return cost


def nearest_other(centres, points):
    cost = 0.0
    for i, point in enumerate(points):
        nearest = np.inf
        for k, centre in enumerate(centres):
            distance = np.sum((point - centre) ** 2)
            if k != i:
                nearest = min(nearest, distance)
        cost += nearest
    return cost


@pytest.mark.parametrize("f", [nearest_other, nearest_in_scalars])
def test_trips_that_lose_a_minimum_are_skipped(f):
    before = optimise(simplify(traced(ab.grad(f, (0, 1)), CENTRES, POINTS)))
    after = skip_zero_cotangents(before)
    assert names(after).count("case") > names(before).count("case")
    points = POINTS.copy()
    centres = np.where(np.arange(9)[:, None] == 4, np.inf, CENTRES)  # its slope is NaN
    found, expected = (interpret(region, [centres, points]) for region in (after, before))
    assert np.isfinite(found[0]).all()
    np.testing.assert_equal(found, expected)
    check_derivatives(f, [CENTRES, POINTS], "native", order=1, oracle=f)


def test_a_cotangent_that_happens_to_be_zero_keeps_its_derivative():
    def f(w):
        return (nearest_other(w * CENTRES, POINTS) - nearest_other(CENTRES, POINTS)) ** 2

    slope = nearest_other((1 + 1e-6) * CENTRES, POINTS) - nearest_other(CENTRES, POINTS)
    assert ab.grad(ab.grad(f))(1.0) == pytest.approx(2 * (slope / 1e-6) ** 2, rel=1e-4)


def substitute(lower, x):
    for i in range(len(x)):
        rest = x[i]
        for j in range(i):
            rest -= lower[i, j] * x[j]
        x[i] = rest / (20 + lower[i, i])
    return x.sum()


def test_elements_that_an_inner_loop_reads_are_read_again_and_not_taped():
    arguments = rng.standard_normal((70, 70)), rng.standard_normal(70)
    assert "list_set" not in names(simplify(traced(ab.grad(substitute), *arguments)))
    check_derivatives(on_copies(substitute), arguments, "native", oracle=on_copies(substitute))


def burgers(u, v):
    for _ in range(12):
        middle = u[1:-1, 1:-1]
        v[1:-1, 1:-1] = middle * (u[2:, 1:-1] - u[:-2, 1:-1]) + middle * u[1:-1, 2:] * u[1:-1, :-2]
        u[1:-1, 1:-1] = 0.2 * (v[1:-1, 2:] + v[1:-1, :-2] + v[2:, 1:-1] + v[:-2, 1:-1])
        u[0] = u[1]
    return u, v


def test_the_adjoint_of_a_stencil():
    arguments = rng.random((2, 36, 41))
    check_derivatives(on_copies(burgers), arguments, "native", order=1, oracle=on_copies(burgers))


def test_outer_products_are_added_up_as_they_are_made():
    a, x = rng.standard_normal((30, 21)), rng.standard_normal(21)
    check_derivatives(lambda a, x: (a @ x) @ a, [a, x], "native", oracle=lambda a, x: (a @ x) @ a)


def test_tiles_do_not_repeat_the_scalar_work_of_a_backward_loop():
    def loss(w, rows):
        total = 0.0
        for row in rows:
            total += np.log(1 + np.exp(row @ w))
        return total

    program = simplify(traced(ab.grad(loss), np.ones(50), np.ones((8000, 50))))
    assert "map" not in names(tile_loops(program, threads=1))


def test_a_stencil_saves_its_array_and_not_each_slice():
    program = simplify(traced(ab.grad(lambda u, v: burgers(u, v)[0].sum()), *np.ones((2, 36, 41))))
    forward = next(node for node in program.nodes if node.regions)
    assert [row.type.shape for row, _ in stacked(forward)] == [(36, 41)]


def test_a_backward_loop_over_samples_runs_in_lanes():
    def loss(rates, starts):
        total = 0.0
        for x in starts:
            for rate in rates:
                x = np.sin(rate * x)
            total += x * np.sum(rates * rates)
        return total

    arguments = rng.random(20), rng.random(35)
    program = vectorise_loops(simplify(traced(ab.grad(loss), *arguments)))
    assert [node.primitive.name for node in program.nodes if node.regions][-1] == "map"
    check_derivatives(loss, arguments, "native", order=1, oracle=loss)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_quotient_by_a_tiny_number_does_not_overflow(engine):
    tiny = 1e-310

    def f(x):
        return np.sum(x / tiny * tiny) + np.sum(np.sqrt(x))

    found = ab.grad(ab.function(f, engine=engine))(np.array([tiny, 0.0, 2.0**-10]))
    np.testing.assert_allclose(found, [0.5 / np.sqrt(tiny), np.inf, 17])


def history(u, k):
    for t in range(len(u) - 1):
        for i in range(1, u.shape[1] - 1):
            u[t + 1, i] = u[t, i] + 0.1 * k[t, i] * (u[t, i + 1] - u[t, i - 1])
    return u


def upwind(u, k):
    for t in range(len(u)):
        for i in range(u.shape[1] - 1):
            u[t, i] = 0.5 * u[t, i] + k[t, i] * u[t, i + 1]
    return u


def downwind(u, k):
    for i in range(1, u.shape[1]):
        u[0, i] = 0.5 * u[0, i] + k[0, i] * u[0, i - 1]
    return u


def periodic(u, k):
    v, n = np.empty_like(u), len(u)
    for i in range(n):
        for j in range(n):
            v[i, j] = 0.0 if i == 0 or j == 0 else np.sin(k[i, j] * u[i, (j + 1) % n] * u[i, j - 2])
    return v


def product(a, b):
    c = np.ones_like(a)
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for k in range(len(a)):
                total += a[i, k] * b[k, j]
            c[i, j] = np.tanh(0.1 * total * c[i - 1, j])
    return c


def rolls(u, k):
    return u + k * (np.roll(u, 1, axis=0) - np.roll(u, -2, axis=1))


@pytest.mark.parametrize(
    ("f", "is_vectorised"),
    [(history, True), (upwind, True), (downwind, False), (periodic, True), (product, True)],
)
def test_the_adjoint_of_a_nest_gets_vectors_where_its_order_is_free(f, is_vectorised):
    arguments = rng.random((2, 19, 19))
    program = simplify(traced(ab.grad(lambda *x: np.sum(f(*x) ** 2), (0, 1)), *arguments))
    program = vectorise_loops(interchange_adjoints(peel_boundaries(program)))
    backward = [node for node in program.nodes if node.attrs.get("adjoint")][-1]
    added = [node.inputs[1] for node in backward.regions[0].walk() if node.primitive.update]
    assert any((part.type.count or 1) > 8 for part in added) == is_vectorised
    check_derivatives(on_copies(f), arguments, "native", order=1, oracle=on_copies(f))


def test_a_sum_along_a_column_changes_places_with_the_loop_around_it():
    gradient = ab.grad(lambda a, b: product(a, b).sum(), 1)
    program = simplify(traced(gradient, *np.ones((2, 19, 19))))
    assert names(interchange_adjoints(program)).count("loop") == names(program).count("loop") + 1


def test_the_two_parts_of_a_roll_are_added_at_once(engine):
    arguments = rng.random((2, 19, 19))
    gradient = ab.grad(lambda u, k: np.sum(rolls(u, k) * u))
    assert "update_slice" not in names(simplify(traced(gradient, *arguments)))
    check_derivatives(rolls, arguments, engine, order=1, oracle=rolls)


def earlier_products(a, b):
    scores = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        scores[i, :i] = a[:i] @ b[i]
    return scores


def test_a_triangle_of_products_is_one_product_and_spreads_no_nan():
    a, b = rng.standard_normal((2, 33, 32))
    check_derivatives(earlier_products, [a, b], "reference", order=1, oracle=earlier_products)
    gradient = ab.grad(lambda a, b: earlier_products(a, b).sum(), 1)
    products = [n for n in traced(gradient, a, b).walk() if n.primitive.name == "matmul"]
    assert any(node.outputs[0].type.count == b.size for node in products)
    a[20, 3] = np.nan
    np.testing.assert_allclose(gradient(a, b)[1:], np.cumsum(a, axis=0)[:-1], atol=1e-12)


def eliminate(a):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= 20 + a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def test_a_pivot_row_is_read_from_the_finished_matrix():
    a = rng.standard_normal((9, 9))
    program = simplify(traced(ab.grad(lambda a: eliminate(a).sum()), a))
    saving = [loop for loop in innermost_loops(program) if not loop.attrs.get("adjoint")]
    assert not any(stacked(loop) or "list_set" in names(loop.regions[0]) for loop in saving)
    check_derivatives(on_copies(eliminate), [a], "native", order=1, oracle=on_copies(eliminate))


def test_the_gradients_of_random_nests(engine):
    first = 100 * (engine == "native")
    for seed in range(first, first + 3 * EFFORT):
        assert disagreement(seed, engine) is None


def triangular_product(a, b):
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    return b


def test_additions_into_columns_are_made_all_at_once():
    arguments = rng.standard_normal((40, 40)), rng.standard_normal((40, 23))
    gradient = ab.grad(lambda *x: np.sum(triangular_product(*x) ** 2), (0, 1))
    program = vectorise_loops(simplify(traced(gradient, *arguments)))
    backward = [node for node in program.nodes if node.attrs.get("adjoint")][-1]
    added = [node.inputs[1] for node in backward.regions[0].walk() if node.primitive.update]
    assert any(part.type.shape[1] == 23 for part in added)
    f = on_copies(triangular_product)
    check_derivatives(f, arguments, "native", order=1, oracle=f)


@pytest.mark.parametrize("gram", [lambda x: x @ x.mT, lambda x: x.mT @ x])
def test_a_matrix_times_its_transpose_has_one_product_in_its_adjoint(gram):
    x = rng.standard_normal((2, 5, 7))
    program = simplify(traced(ab.grad(lambda x: np.sum(np.sin(gram(x)))), x))
    assert names(program).count("matmul") == 2
    check_derivatives(gram, [x], "reference", oracle=gram)


def test_a_tiny_product_spreads_no_infinity_from_a_column_that_is_not_read(engine):
    a, b = rng.standard_normal((2, 3, 3))
    b[1, 2] = np.inf
    gradient = ab.grad(ab.function(lambda a, b: (a @ b)[:, :2].sum(), engine=engine))
    np.testing.assert_allclose(gradient(a, b), np.ones((3, 2)) @ b[:, :2].T)


def under_masks(x, scale):
    z = x * (1 + 0.5j)
    for _ in range(3):
        inside = np.abs(z) < 1
        z[inside] = z[inside] ** 2 + scale
    positive = x > 0
    x[positive] = np.log(x[positive]) * scale
    return x, z.real, z.imag, np.sqrt(x[x > 0.1]).mean()


def test_a_derivative_works_under_a_mask_and_ignores_the_other_elements(engine):
    arguments, f = (rng.standard_normal((6, 7)), np.array(-0.7)), on_copies(under_masks)
    gradient = ab.grad(lambda *x: sum(map(np.sum, under_masks(*x))), (0, 1))
    assert "gather" not in names(simplify(traced(gradient, *arguments)))
    check_derivatives(f, arguments, engine, order=2 - (engine == "native"), oracle=f)


def test_elements_outside_a_mask_are_not_blamed_for_a_nan():
    f = ab.function(ab.grad(lambda x: np.log(x[x > 0]).sum()), check_nans=True)
    np.testing.assert_array_equal(f(np.array([-1.0, 0.0, 4.0])), [0, 0, 0.25])


def test_a_long_tape_is_written_and_read_a_tile_at_a_time():
    def loss(x, rate):
        for _ in range(100):
            x = np.sin(rate * x)
        return x.sum()

    arguments = rng.random((64, 128)), np.array(1.1)
    program = tile_loops(simplify(traced(ab.grad(loss, (0, 1)), *arguments)), threads=1)
    assert [node.primitive.name for node in program.nodes if node.regions] == ["map"]
    check_derivatives(loss, arguments, "native", order=1, oracle=loss)


@pytest.mark.parametrize(("unit", "upper"), [(1, False), (1j, False), (1j, True)])
def test_the_derivative_of_a_cholesky_factor_by_halves(unit, upper, monkeypatch):
    def f(x):
        z = x + unit * x.T**2
        factor = np.linalg.cholesky(z @ z.conj().T + np.eye(7), upper=upper)
        return factor.real, factor.imag

    monkeypatch.setattr(direct, "_FEWEST_ROWS_TO_HALVE", 2)
    check_derivatives(f, [rng.standard_normal((7, 7))], "reference", order=1, oracle=f)


def recurrent(w, h):
    for _ in range(5):
        new = np.zeros_like(h)
        for i in range(len(h)):
            for j in range(len(h)):
                new[i] += 0.1 * w[i, j] * h[j]
        h = new
    return h


def test_an_array_that_inner_loops_read_many_times_is_saved_once():
    arguments = rng.standard_normal((20, 20)), rng.standard_normal(20)
    program = simplify(traced(ab.grad(lambda w, h: recurrent(w, h).sum()), *arguments))
    forward = next(node for node in program.nodes if node.regions)
    assert [row.type.shape for row, _ in stacked(forward)] == [(20,)]
    check_derivatives(recurrent, arguments, "native", order=1, oracle=recurrent)


def test_an_array_is_not_saved_in_every_trip_for_the_loop_of_a_rare_branch():
    def f(x):
        total = 0.0
        for t in range(1000):
            if x[0] > 5:
                for i in range(len(x)):
                    total += x[i] ** 2
            x = x + np.sin(t)
        return total

    program = simplify(traced(ab.grad(f), np.ones(500)))
    forward = next(node for node in program.nodes if node.regions)
    assert all(row.type.count == 1 for row, _ in stacked(forward))


def shrinking(v, rate):
    for n in range(12):
        for j in range(len(v) - 1 - n):
            v[j] = np.sin(rate * v[j + 1]) * v[j]
    return v


def until_small(v, rate):
    while v.max() > 0.3:
        for j in range(1, len(v)):
            v[j] *= rate * np.cos(v[j - 1])
        v[0] *= rate
    return v


@pytest.mark.parametrize("f", [shrinking, until_small])
def test_a_long_inner_loop_stacks_what_it_saves(f, engine):
    arguments = np.linspace(0.1, 0.9, 32), np.array(0.6)
    program = simplify(traced(ab.grad(lambda *x: f(*x).sum(), 1), *arguments))
    loops = list(innermost_loops(program))
    assert loops and not any("list_set" in names(loop.regions[0]) for loop in loops)
    order = 2 - (engine == "native" or f is shrinking)
    check_derivatives(on_copies(f), arguments, engine, order=order, oracle=on_copies(f))


def test_a_backward_recurrence_hands_its_element_on_in_a_register():
    arguments = rng.random((2, 1, 40))
    program = simplify(traced(ab.grad(lambda *x: np.sum(downwind(*x) ** 2)), *arguments))
    before, after = (list(innermost_loops(p))[-1] for p in (program, forward_stores(program)))
    assert before.attrs["reverse"] and len(after.inputs) == len(before.inputs) + 1
    assert_same_bits(interpret(forward_stores(program), arguments), interpret(program, arguments))


def test_the_stacks_of_a_triangular_nest_have_sizes_that_xla_takes():
    gradient = ab.grad(lambda v, rate: shrinking(v.copy(), rate).sum())
    assert_agrees("stablehlo", gradient, (np.linspace(0.1, 0.9, 32), np.array(0.6)))


def test_a_minimum_of_many_candidates_has_second_derivatives():
    def f(centres, points):
        return ((points[:, None] - centres[None]) ** 2).sum(axis=2).min(axis=1)

    check_derivatives(f, [rng.random((50, 6)), rng.random((70, 6))], "reference", oracle=f)


def best_offer(prices, floor):
    best, where, margin = floor[0], -1, floor[1]
    for at in range(len(prices) - 1, 0, -1):
        if not (gain := prices[at] - prices[at - 1]) <= best:
            best, where, margin = gain, at, np.sin(prices[at]) * floor[1]
    return best, margin * where


def test_only_the_trip_that_wins_is_differentiated(engine):
    program = simplify(traced(ab.grad(nearest_by_branch), CENTRES, POINTS))
    backward = next(node for node in program.nodes if node.attrs.get("adjoint"))
    assert "loop" not in names(backward.regions[0])
    check_derivatives(nearest_by_branch, [CENTRES, POINTS], engine, oracle=nearest_by_branch)


@pytest.mark.parametrize("floor", [0.1, 9.0], ids=["beaten", "unbeaten"])
def test_a_winner_keeps_several_values_or_leaves_the_first(floor):
    arguments = rng.standard_normal(20), np.array([floor, 0.3])
    program = simplify(traced(ab.grad(lambda *x: sum(best_offer(*x))), *arguments))
    assert not any(node.attrs.get("adjoint") for node in program.walk())
    check_derivatives(best_offer, arguments, "reference", oracle=best_offer)


def test_a_count_from_an_argument_is_taken_for_the_length_of_its_axis():
    def f(x, n):
        for _ in range(12):
            total = 0.0
            for i in range(n - 1):
                total += x[i] * x[i + 1]
            x = x + 1e-3 * total
        return x.sum()

    program = simplify(traced(ab.grad(f), np.ones(50), 50))
    forward = next(node for node in program.nodes if node.regions)
    assert [row.type.shape for row, _ in stacked(forward)] == [(50,)]
    x, step = rng.random(50), 1e-6 * rng.standard_normal(50)
    for n in 0, 7, 50:
        change = (f(x + step, n) - f(x - step, n)) / 2
        assert ab.grad(f)(x, n) @ step == pytest.approx(change, rel=1e-6)


def eliminate_with_pivots(a):
    for k in range(len(a)):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            for j in range(k, len(a)):
                a[i, j] -= factor * a[k, j]
    return a


def test_a_pivot_row_that_may_yet_be_swapped_is_saved_once():
    a, f = rng.standard_normal((20, 20)), on_copies(eliminate_with_pivots)
    program = simplify(traced(ab.grad(lambda a: f(a).sum()), a))
    forward = next(node for node in program.nodes if node.regions)
    assert (1, 20) in [row.type.shape for row, _ in stacked(forward)]
    check_derivatives(f, [a], "native", order=1, oracle=f)
