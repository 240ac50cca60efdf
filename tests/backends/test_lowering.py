"""Fusion, in-place updates and the ways of running a map, against NumPy and plain loops."""

from functools import partial

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.llvm.passes import prepare
from anabranch.backends.llvm.targets.target import host
from fuzz.memory import references_left
from fuzz.thresholds import low_thresholds
from helpers.passes import assert_same_bits

rng = np.random.default_rng(0)


def prepared(fn, *args):
    return prepare(ab.function(fn).trace(*args)._region, host())


def run(fn, engine, *args, unknown=False):
    specs = [ab.TensorSpec([None] * np.ndim(x), np.asarray(x).dtype) for x in args]
    result = ab.function(fn, engine=engine, input_signature=specs if unknown else None)(*args)
    assert not references_left()
    return result


def stencil(xp, u):
    row, column = xp.zeros_like(u[:1]), xp.zeros_like(u[:, :1])
    q = 4 * u - xp.concat([row, u[:-1]]) - xp.concat([u[:, 1:], column], axis=1)
    return q, xp.sum(q * u)


def pairwise(xp, u):
    gaps = u[:70, None, :3] - u[None, :50, 3:6]
    squares = xp.sum(gaps * gaps, axis=2) + 1
    return xp.sum(gaps / squares[:, :, None], axis=1), xp.argmin(squares, axis=0)


def reductions(xp, u):
    spoilt = xp.where(u > 3, np.nan, xp.round(u))
    extremes = [f(spoilt, axis=axis) for f in (xp.max, xp.argmax, xp.argmin) for axis in (0, 1)]
    return xp.sum(u, axis=0), xp.sum(xp.exp(u).T, axis=0), xp.min(u[::-2, ::3]), *extremes


def two_stencils(xp, u):
    once = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    flux = xp.where(once[1:] > once[:-1], 0, once[1:] - once[:-1])
    return flux[1:, 1:] - flux[:-1, 1:] + flux[1:, :-1], once[::2, 1:]


def reversals(xp, u):
    turned = u[::-1, ::-1]
    return turned * u, xp.sum(turned[3] * u[4]), xp.sum(u[:, 5] * turned[:, 7]), turned[0, :5] + 1


def selections(xp, u):
    return u[u > 0], u[u > 3], u[u > -9], u[:3][u[:3] < 1]


@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize(
    "program", [stencil, two_stencils, reversals, selections, pairwise, reductions]
)
def test_large_nests_match_numpy(program, unknown, engine):
    u = rng.standard_normal((517, 301))
    results = run(lambda u: program(ab, u), engine, u, unknown=unknown)
    for result, expected in zip(results, program(np, u), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "f4", "f8"])
def test_short_and_long_rows_sort_stably(dtype, engine):
    f = ab.function(ab.argsort, input_signature=[ab.TensorSpec((2, None), dtype)], engine=engine)
    values = np.array([-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf, 1.5, -1e-40, -300, 7])
    values = values if dtype[0] == "f" else rng.integers(-(2**63), 2**63, 9) * np.arange(9)
    for length in 0, 1, 37, 160, 161, 3000:
        x = rng.choice(values.astype(dtype), (2, length))
        np.testing.assert_array_equal(f(x), np.argsort(x, kind="stable"))


def test_a_reduction_over_an_unknown_size_and_an_empty_axis(engine):
    f = ab.function(
        lambda x: x ** (x & 3), input_signature=[ab.TensorSpec((None, 0), "i8")], engine=engine
    )
    assert f(np.ones((3, 0), "i8")).shape == (3, 0)


def test_a_concatenation_with_an_empty_part_can_be_scattered(engine):
    def program(x, rows, at):
        return x.at[at].set(ab.concat([rows, rows[:0]]))

    result = run(program, engine, np.zeros((3, 40)), np.ones((2, 40)), np.array([2, 0]))
    np.testing.assert_array_equal(result, np.outer([1, 0, 1], np.ones(40)))


def test_a_long_float32_sum_stays_accurate(engine):
    total = run(ab.sum, engine, np.full(10**7, 0.1, np.float32))
    assert float(total) == pytest.approx(1e6, rel=1e-6)


def test_a_slice_of_a_concatenation_may_start_anywhere(engine):
    x, y = rng.standard_normal(300), rng.standard_normal(200)

    def shifted(x, y, start):
        window = ab.dynamic_slice(ab.concat([y, ab.ones(7), x]), [start], [200])
        return window + y, ab.argmax(window), ab.concat([window, y]) * 2

    f = ab.function(shifted, engine=engine)
    for start in 0, 3, 200, 204, 307:
        window = np.concatenate([y, np.ones(7), x])[start : start + 200]
        expected = window + y, window.argmax(), np.concatenate([window, y]) * 2
        for result, wanted in zip(f(x, y, start), expected, strict=True):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize(("dtype", "length"), [("int16", 1), ("int16", 6), ("float64", 3)])
@pytest.mark.parametrize("name", ["argmin", "max", "sum"])
def test_a_window_shorter_than_a_vector_is_reduced_part_by_part(engine, name, dtype, length):
    def reduced(x, y, start):
        return getattr(ab, name)(ab.dynamic_slice(ab.concat([x, y]), [start], [length]))

    x, y = np.array([5, -3], dtype), np.array([4, 9, -7, 2, 8, -9], dtype)
    f, joined = ab.function(reduced, engine=engine), np.concatenate([x, y])
    with low_thresholds():
        for start in range(9 - length):
            assert f(x, y, start) == getattr(np, name)(joined[start : start + length])


@pytest.mark.parametrize("size", [6, 600])
def test_an_update_is_not_seen_through_an_alias(size, engine):
    def step(i, state):
        a, b, total = state
        head = a[:3]
        changed = ab.cond(i % 2 == 0, lambda: a.at[i].add(1.0), lambda: a)
        return b.at[1:].set(b[:-1]), changed, total + ab.sum(head) + changed[i]

    x = np.arange(float(size))
    a, b, total = x.copy(), x.copy(), 0.0
    for i in range(5):
        head, a[i] = a[:3].sum(), a[i] + (i % 2 == 0)
        a, b, total = np.concatenate([b[:1], b[:-1]]), a, total + head + a[i]
    results = run(lambda x: ab.fori_loop(0, 5, step, (x + 0, x + 0, 0.0)), engine, x)
    for result, expected in zip(results, (a, b, total), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_a_program_cut_into_functions_gives_the_same_result():
    def long_chain(x, n):
        kept = []
        for _ in range(30):
            for step in "0123456789" * 3:  # numbers would be compiled as a loop
                x = ab.cond(n > 3 * int(step), lambda x=x: x.at[n].add(1.0), lambda x=x: x * 0.5)
            kept.append(x[:2])
        return x, ab.stack(kept)

    args = np.arange(100.0), 20
    assert any(node.primitive.name == "call" for node in prepared(long_chain, *args).walk())
    pairs = zip(run(long_chain, "native", *args), run(long_chain, "reference", *args), strict=True)
    for result, expected in pairs:
        np.testing.assert_array_equal(result, expected)


def escape(c):
    test = lambda n, z: (n < 30) & (abs(z) < 2)  # noqa: E731
    step = lambda n, z: (n + 1, ab.cond(z > 1, lambda: z / 3 + c, lambda: z * z + c))  # noqa: E731
    return ab.while_loop(test, step, (0, c))


UP, DOWN = rng.standard_normal((2, 3, 40, 24)) / 5


def expert(x):
    branches = [lambda e=e: ab.tanh(UP[e] @ x) @ DOWN[e] for e in range(3)]
    return (ab.switch_case(ab.argmax(x[:4]), branches),)


@pytest.mark.parametrize("count", [37, 300])
@pytest.mark.parametrize(("fn", "shape"), [(escape, ()), (expert, (24,))])
def test_a_batched_map_agrees_with_one_element_at_a_time(fn, shape, count, engine):
    xs = rng.standard_normal((count, *shape))
    first = next(n for n in prepared(ab.vmap(fn), xs).walk() if n.primitive.name == "map")
    assert first.inputs[0].constant < count
    one = ab.function(fn, engine="reference")
    expected = [np.array(column) for column in zip(*map(one, xs), strict=True)]
    for result, wanted in zip(run(ab.vmap(fn), engine, xs), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-9)


def test_lanes_that_do_not_count_never_fail(engine):
    table = np.arange(10, 20)

    def walk(i):
        def step(i, total):
            ab.check(i != 77, "reached {}", i)
            return i - 1, total + ab.sin(ab.cos(total)) + ab.asarray(table)[i % 77] + 7 // i

        return ab.while_loop(lambda i, _: i > 0, step, (i, 0.0))[1]

    starts = np.array([0, -50, 9, 3] * 8)
    f = ab.function(ab.vmap(walk), engine=engine)
    np.testing.assert_allclose(f(starts), [float(walk(ab.constant(i))) for i in starts])
    with pytest.raises(IndexError, match="index 12"):
        f(np.where(starts == 3, 12, starts))
    with pytest.raises(ab.ExecutionError, match="reached 77"):
        f(np.where(starts == 3, 77, starts))


def test_the_gradient_of_a_batched_map_sums_over_the_elements(engine):
    xs, w = rng.standard_normal((2, 50, 24))

    def loss(w):
        def one(x):
            return ab.cond(x[0] > 0, lambda: ab.sum(ab.tanh(w @ x)), lambda: w[3, 2] * x[1])

        return ab.sum(ab.vmap(one)(xs))

    taken = xs[xs[:, 0] > 0]
    expected = (1 - np.tanh(w @ taken.T) ** 2) @ taken
    expected[3, 2] += xs[xs[:, 0] <= 0, 1].sum()
    np.testing.assert_allclose(run(ab.grad(loss), engine, w), expected, atol=1e-12)


@pytest.mark.parametrize("mixes", [False, True])
def test_a_loop_is_tiled_only_if_its_problems_are_independent(mixes, engine):
    def relax(xp, x):
        return x * 0.5 + xp.sum(x, axis=0 if mixes else 1, keepdims=True) / 600

    def program(x):
        return ab.fori_loop(0, 6, lambda _, x: relax(ab, x), x)

    x = expected = rng.standard_normal((300, 300))
    for _ in range(6):
        expected = relax(np, expected)
    assert any(node.primitive.name == "map" for node in prepared(program, x).walk()) != mixes
    np.testing.assert_allclose(run(program, engine, x), expected, atol=1e-12)


def test_quotients_by_shared_divisors_are_correctly_rounded(engine):
    bits = rng.integers(0, 2**64, (64, 256), np.uint64).view(np.float64)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e-300, 1e308, -1.0, 3.0]
    x = np.concatenate([bits, rng.standard_normal((64, 256)), np.resize(special, (64, 256))], 1)
    y = np.concatenate([special, np.nextafter([2.0, -4], 0), bits[0, :12], rng.normal(size=40)])
    found = run(lambda x, y: (x / y[:, None], x / y[-1], x / 3.0), engine, x, y)
    with np.errstate(all="ignore"):
        for quotient, expected in zip(found, [x / y[:, None], x / y[-1], x / 3.0], strict=True):
            assert_same_bits([np.asarray(quotient)], [expected])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(37, 50), (1, 9), (3, 1)])
def test_an_extreme_and_its_position_come_from_one_pass(shape, axis, engine):
    x = rng.integers(-3, 4, shape).astype(np.float32)
    x[-1, -1] = np.nan

    def program(x):
        both = ab.max(x, axis=axis), ab.argmax(x, axis=axis)
        return *both, ab.argmin(-x, axis=axis), ab.min(-x, axis=axis)

    expected = x.max(axis), x.argmax(axis), x.argmax(axis), -x.max(axis)
    for found, wanted in zip(run(program, engine, x), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_loop_that_updates_in_place_spares_what_others_still_read(engine):
    def program(x, trips):
        doubled = 2 * x

        def step(i, state):
            now, before = state
            return ab.cond(i % 2 == 0, lambda: now.at[i].add(1.0), lambda: before), now

        first = ab.fori_loop(0, trips, lambda i, a: a.at[i].set(-1.0), doubled)
        return doubled, first, *ab.fori_loop(0, trips, step, (first, first))

    x = np.arange(200.0)
    for trips in 0, 3:
        now = before = first = np.where(x < trips, -1, 2 * x)
        for i in range(trips):
            now, before = now + (x == i) if i % 2 == 0 else before, now
        found = run(program, engine, x, np.int64(trips))
        np.testing.assert_array_equal(found, [2 * x, first, now, before])


def framed(xp, u):
    def updated(x, part, add=False):
        if xp is ab:
            return x.at[1:-1, 2:].add(part) if add else x.at[1:-1, 2:].set(part)
        x = x.copy()
        x[1:-1, 2:] = part + add * x[1:-1, 2:]
        return x

    v = updated(2 * u, u[2:, :-2] - u[1:-1, 2:], add=True)
    w = updated(v, v[1:-1, 2:] * u[:-2, 1:-1])
    w = updated(w, w[1:-1, 2:] + 1)
    return updated(w, w[:-2, 2:] + w[2:, :-2]), u + updated(xp.zeros_like(u), v[2:, 2:]), v


def forces(xp, u):
    gaps = u[:40, None, :3] - u[None, :37, 3:6]
    squares = xp.sum(gaps * gaps, axis=2) + 1
    pulls = gaps / (squares * xp.sqrt(squares))[:, :, None]
    return xp.sum(pulls, axis=1), xp.sum(pulls, axis=0), xp.max(pulls, axis=(1, 2))


@pytest.mark.parametrize("program", [framed, forces])
def test_updates_of_most_of_an_array_and_sums_over_pairs(program, engine):
    u = rng.standard_normal((45, 50))
    for found, expected in zip(run(partial(program, ab), engine, u), program(np, u), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_fused_lookup_wraps_and_checks_its_indices(dtype, unknown, engine):
    def program(table, columns):
        table = 2 * table
        found = table[columns]
        return ab.sum(found, axis=1), table.at[0].set(found[1, 1])

    table = rng.standard_normal(50)
    for lowest in 0, -50:
        columns = rng.integers(lowest, 50, (33, 7)).astype(dtype)
        sums, changed = run(program, engine, table, columns, unknown=unknown)
        np.testing.assert_allclose(sums, 2 * table[columns].sum(axis=1), atol=1e-12)
        np.testing.assert_array_equal(changed, 2 * np.r_[table[columns[1, 1]], table[1:]])
    for bad in 50, -51:
        columns[-1, -1] = bad
        with pytest.raises(ab.ExecutionError, match=f"index {bad}"):
            run(program, engine, table, columns, unknown=unknown)


def test_elements_that_pick_the_same_matrix_are_multiplied_together(engine):
    stack, xs = rng.standard_normal((5, 24, 32)), rng.standard_normal((100, 32))

    def program(stack, xs, choices):
        def one(x, choice):
            return ab.cond(x[0] > -1, lambda: (stack[choice] @ x) @ stack[choice], lambda: x)

        return ab.vmap(one)(xs, choices)

    choices = np.where(xs[:, 0] > -1, rng.integers(-4, 4, 100), 99)
    expected = [x if c == 99 else stack[c] @ x @ stack[c] for x, c in zip(xs, choices, strict=True)]
    gathers = [
        n for n in prepared(program, stack, xs, choices).walk() if n.primitive.name == "gather"
    ]
    assert gathers and all(node.inputs[0].type.shape != stack.shape for node in gathers)
    np.testing.assert_allclose(run(program, engine, stack, xs, choices), expected, atol=1e-10)
    with pytest.raises(ab.ExecutionError, match="index 5"):
        run(program, engine, stack, xs, np.maximum(choices, 5) % 94)


def test_the_gradients_of_a_matrix_for_each_example_stay_factored(engine):
    w, xs = rng.standard_normal((16, 20)), rng.standard_normal((30, 20))
    program = ab.vmap(ab.grad(lambda w, x: ab.sum(ab.sin(w @ x))), in_axes=(None, 0))
    maps = [node for node in prepared(program, w, xs).nodes if node.regions]
    assert all(output.type.count < 30 * w.size for node in maps for output in node.outputs)
    expected = np.cos(xs @ w.T)[:, :, None] * xs[:, None, :]
    np.testing.assert_allclose(run(program, engine, w, xs), expected, atol=1e-12)


def test_a_recurrence_along_long_rows_runs_in_lanes(engine):
    def smooth(row):
        return ab.scan(lambda last, x: (ab.maximum(0.5 * last, x),) * 2, 0.0, row)[1]

    rows = rng.standard_normal((35, 300))
    assert any(
        v.type.shape == (16,) for n in prepared(ab.vmap(smooth), rows).walk() for v in n.outputs
    )
    expected = np.zeros((35, 301))
    for at in range(300):
        expected[:, at + 1] = np.maximum(0.5 * expected[:, at], rows[:, at])
    np.testing.assert_array_equal(run(ab.vmap(smooth), engine, rows), expected[:, 1:])


@pytest.mark.parametrize("unknown", [False, True])
def test_lookups_at_computed_positions(unknown, engine):
    def program(xp, x, table, shift):
        places = xp.arange(x.shape[0])
        best = xp.argmax(table, axis=1, keepdims=True)
        return (
            x[xp.maximum(places - shift, 0)] + x[(places + shift) % 75] + x[places - shift],
            x[xp.clip(3 * places - 50, 0, 74)],
            xp.take_along_axis(table, best, axis=1),
            xp.searchsorted(xp.sort(x[:20]), table),
        )

    args = rng.standard_normal(75), rng.standard_normal((41, 7)), np.int64(11)
    found = run(partial(program, ab), engine, *args, unknown=unknown)
    for part, expected in zip(found, program(np, *args), strict=True):
        np.testing.assert_array_equal(part, expected)


@pytest.mark.parametrize("unknown", [False, True])
def test_functions_of_a_sequence_are_computed_before_the_loop(unknown, engine):
    def last(xs):
        return ab.scan(lambda y, x: (0.5 * y + ab.sin(y) * ab.exp(x[0] - x[1]), None), 1.0, xs)[0]

    xs, y = rng.standard_normal((70, 2)) / 4, 1.0
    for a, b in xs:
        y = 0.5 * y + np.sin(y) * np.exp(a - b)
    loop = [node for node in prepared(last, xs).nodes if node.primitive.name == "loop"][-1]
    assert "exp" not in [node.primitive.name for node in loop.regions[0].nodes]
    np.testing.assert_allclose(run(last, engine, xs, unknown=unknown), y, rtol=1e-10)


@pytest.mark.parametrize("count", [0, 1, 777])
def test_threads_each_sum_their_share_of_a_gradient(count, engine):
    def gradient(w, b, scale, xs):
        def loss(w, b, scale):
            return ab.sum(ab.vmap(lambda x: scale * ab.sum(ab.sin(w @ x + b)))(xs)) + ab.sum(w * w)

        return ab.grad(loss, argnums=(0, 1, 2))(w, b, scale)

    w, b, xs = rng.standard_normal((20, 24)), rng.standard_normal(20), rng.random((count, 24))
    specs = [ab.TensorSpec(shape, float) for shape in (w.shape, b.shape, (), (None, 24))]
    found = ab.function(gradient, engine=engine, input_signature=specs)(w, b, np.float64(3), xs)
    slopes = 3 * np.cos(xs @ w.T + b)
    expected = slopes.T @ xs + 2 * w, slopes.sum(0), np.sin(xs @ w.T + b).sum()
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, wanted, atol=1e-10)
    assert not references_left()


@pytest.mark.parametrize("is_sized", [True, False])
def test_the_pixels_of_a_deep_image_are_read_where_they_are_used(is_sized):
    def blend(image, i, j):
        return (image[i, j] + image[j - 1, i] * 2)[:, 3:]

    random = np.random.default_rng(0)
    image, (i, j) = random.normal(size=(5, 5, 1056)), random.integers(0, 5, (2, 1000))
    places = [ab.TensorSpec((1000 if is_sized else None,), np.int64)] * 2
    compiled = ab.function(blend).trace(ab.TensorSpec(image.shape, image.dtype), *places)
    np.testing.assert_array_equal(compiled(image, i, j), blend(image, i, j))
    with pytest.raises(IndexError):
        compiled(image, i + 1, j)
