import itertools
import operator

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.effects import require
from anabranch.backends.reference import interpret
from anabranch.passes.pipeline import simplify
from anabranch.tracing.lists import List
from anabranch.tracing.staging import stage_call
from helpers.passes import assert_same_bits, names, only, rewritten, traced

X = np.array([1.5, -0.0, np.nan, 4.0, 5.0])
N = np.int64(3)


def test_a_call_is_inlined_and_the_branch_that_it_decides_is_taken():
    def f(x):
        def body(params):
            return [ab.switch_case(params[1], [lambda: params[0] + 1, lambda: ab.exp(params[0])])]

        return stage_call([x, np.int32(-4)], body)

    assert names(rewritten(f, X)) == ["exp"]


def test_a_value_passed_through_nested_loops_and_branches_is_not_carried():
    def f(x, n):
        def inner(i, state):
            return ab.cond(i > 0, lambda: (state[0] + state[1], state[1]), lambda: state)

        return ab.fori_loop(0, n, lambda _, s: ab.fori_loop(0, n, inner, s), (x, 2 * x))

    region = rewritten(f, X, N)
    assert [len(node.outputs) for node in region.walk() if node.regions] == [1, 1, 1]


def test_equal_results_of_a_branch_become_one():
    def f(x, n):
        return ab.cond(n > 0, lambda: (y := x + 1, y, 7), lambda: (x, x, 7))

    assert len(only(rewritten(f, X, N), "case").outputs) == 1


@pytest.mark.parametrize("trips", [0, 1])
def test_a_loop_of_no_trips_or_one_goes(trips):
    def f(xs):
        return ab.scan(lambda total, x: (total + x, total * x), xs.sum(axis=0) + 1, xs)

    assert "loop" not in names(rewritten(f, np.ones((trips, 3))))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
def test_a_counting_loop_makes_the_same_trips_at_the_ends_of_its_type(dtype, compare):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 2, 0, 5, info.max - 3, info.max]
    for step, fixed_limit in itertools.product((1, -1, 3, -3), (None, 9, info.max - 1)):

        def f(start, limit, step=step, fixed_limit=fixed_limit):
            return ab.while_loop(
                lambda i, _: compare(i, limit if fixed_limit is None else fixed_limit),
                lambda i, total: (
                    i + step if step > 0 else i - -step,
                    3 * total + ab.astype(i, np.int64),
                ),
                (start, np.int64(0)),
                maximum_iterations=12,
            )

        before = traced(f, dtype(0), dtype(0))
        after = simplify(before)
        if step == 1 and compare is operator.lt:
            assert not only(after, "loop").attrs["tested"]
        for args in itertools.product(
            map(dtype, edges), map(dtype, edges[: 1 if fixed_limit else 6])
        ):
            assert_same_bits(interpret(after, args), interpret(before, args))


def test_two_counters_with_carried_limits_make_one_counted_loop():
    def f(x):
        def step(count, most, time, end, x, total):
            return count + 1, most, time + 1, end, x, total + x[time]

        initial = np.int32(0), np.int32(9), np.int32(0), np.int32(6), x, np.float64(0)
        return ab.while_loop(lambda c, m, t, e, *_: (c < m) & (t < e - 1), step, initial)[2::3]

    region = rewritten(f, X)
    loop = only(region, "loop")
    assert loop.inputs[0].constant == 5 and len(loop.outputs) == 1
    assert names(region) == ["loop", "slice", "reshape", "add"]


@pytest.mark.parametrize("step", [lambda n: n, lambda n: n + 0, lambda n: n + 1])
def test_a_loop_that_never_ends_stays(step):
    region = simplify(traced(lambda n: ab.while_loop(lambda n: n > 0, step, (n,)), N))
    assert "loop" in names(region)


def test_identities_keep_signed_zeros_and_rounding():
    def kept(x, n):
        return x + 0.0, x * 0.0, ab.astype(ab.astype(x, np.float32), np.float64), x // 1.0

    def dropped(x, n):
        wide = ab.astype(ab.astype(n, np.float64), np.int64)
        return (
            ab.negative(-(1 * x - 0.0)) / ab.ones_like(x),
            (n + 0) * 1 | 0,
            ab.astype(wide, np.int32),
        )

    assert len(rewritten(kept, X + 0.1, N).nodes) == 5
    assert names(rewritten(dropped, X, np.int32(7))) == []


def test_every_pair_of_conversions_gives_what_it_did():
    dtypes = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"]
    numbers = np.array(
        [0, 1, -1, 127, -128, 200, 2**24 + 1, -(2**31), 2**53 + 2**29 + 1, 2**63 - 1]
    )
    for dtype in dtypes:
        pairs = list(itertools.product(dtypes, repeat=2))
        rewritten(
            lambda x, pairs=pairs: [ab.astype(ab.astype(x, a), b) for a, b in pairs],
            numbers.astype(dtype),
        )


def test_slices_reach_through_slices_joins_and_broadcasts():
    def f(x, y):
        wide = ab.broadcast_to(y, (300, 5))
        return x[::-1][1::2], ab.concat([ab.exp(x), y])[5:], (ab.sin(wide) * 2)[7:8]

    assert sorted(names(rewritten(f, X, X + 1))) == ["broadcast", "multiply", "sin", "slice"]


def test_large_constants_fold_unless_they_would_grow():
    table = np.arange(1000.0)

    def f(x):
        doubled = ab.asarray(table) * 2
        return x + doubled.sum(), doubled[:, None] * doubled[None, :10]

    found = names(rewritten(f, X))
    assert "reduce" not in found and found.count("multiply") == 1


def test_sizes_that_turn_out_not_to_fit_fail_only_if_they_are_reached():
    def f(x, n):
        grown = ab.fori_loop(0, 1, lambda _, y: ab.concat([y, y]), x)
        return ab.cond(n > 0, lambda: ab.concat([grown[None], x[None]]).sum(), lambda: x[0])

    region = rewritten(f, X, -N)
    with pytest.raises(ab.ExecutionError, match="cannot join") as caught:
        interpret(region, [X, N])
    assert isinstance(caught.value, ValueError)


def test_a_list_keeps_its_element_type_when_its_loop_makes_no_trip():
    def f(x, n):
        items = ab.fori_loop(0, 0, lambda _, items: items.append(x), List.empty())
        return ab.cond(n < 0, lambda: items.get(0), lambda: x)

    rewritten(f, X, N)


@pytest.mark.parametrize("length", [5, None])
def test_lists_filled_in_order_become_tensors(length):
    def f(xs):
        def step(i, state):
            total, sums = state
            sums = require(~sums.has(i), sums, "written twice")
            return total + unstacked.get(i), sums.append(total)

        count = ab.shape(xs)[0] if length is None else length
        unstacked = ab.fori_loop(0, count, lambda i, items: items.set(i, xs[i]), List.empty())
        _, sums = ab.fori_loop(0, count, step, (xs[0], List.empty()))
        return ab.map_fn(sums.get, ab.arange(sums.length()))

    found = names(rewritten(f, X, specs=[ab.TensorSpec((length,), X.dtype)]))
    assert not any(name.startswith("list") for name in found)
    assert length is None or found.count("loop") == 1


@pytest.mark.parametrize("place", [lambda i: i // 2, lambda i: 4 - i, lambda i: i + 1])
def test_lists_filled_in_another_order_stay_lists(place):
    def f(xs):
        def step(i, state):
            items, seen = state
            return items.set(place(i), xs[i]), 2 * seen + items.has(i) + items.length()

        items, seen = ab.fori_loop(0, 5, step, (List.empty(), np.int64(0)))
        return items.get(1), items.has(4), items.length(), seen

    assert "list_get" in names(rewritten(f, X))


def test_a_read_past_what_the_loop_wrote_still_fails():
    def f(xs):
        return ab.fori_loop(0, 3, lambda i, s: s.set(i, xs[i]), List.empty().resize(5)).get(3)

    with pytest.raises(ab.ExecutionError, match="never written"):
        interpret(simplify(traced(f, X)), [X])


@pytest.mark.parametrize("trips", [3, 127, 128, 129])
def test_comparisons_with_the_index_fold_only_where_its_bounds_decide(trips):
    def f(x):
        def step(_, i):
            narrow = ab.astype(i, np.int8)
            tests = [narrow >= 0, i < 127, i <= 127, i - 1 < 0, i > 127, narrow + 1 > 0]
            return None, [*tests, ab.minimum(i, 127), ab.maximum(2, i), ab.astype(narrow, np.int64)]

        return ab.scan(step, None, ab.arange(trips))[1]

    assert names(rewritten(f, X)).count("minimum") == (trips == 129)


def test_a_checkpointed_call_shares_no_work_with_its_surroundings():
    def f(x):
        first, again = ab.exp(x), stage_call([x], lambda xs: [ab.exp(xs[0])], checkpoint=True)
        return first, again, stage_call([x], lambda xs: [ab.exp(xs[0])])

    assert names(rewritten(f, X)) == ["exp", "exp"]
