"""Plain loops over elements, against Python running the same function."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest

import anabranch as ab
from anabranch.analysis.likely_counts import likely_counts
from anabranch.analysis.loops import is_loop
from anabranch.backends.llvm.lower.columns import read_by_columns
from anabranch.backends.llvm.passes import prepare
from anabranch.backends.llvm.targets.target import host
from anabranch.ir.primitive import INT_OVERFLOW
from anabranch.passes.pipeline import simplify
from helpers.passes import assert_same_bits, names, traced


def prepared(fn, *args, threads=1):
    def with_its_writes(*args):
        return fn(*args), [x + 0 for x in args]

    return prepare(simplify(traced(with_its_writes, *args)), replace(host(), threads=threads))


def outcome(fn, args):
    """The kind of error, or else the result and the arguments as the call leaves them."""
    args = copy.deepcopy(args)
    try:
        args += (fn(*args),)
    except (IndexError, ValueError) as raised:
        return isinstance(raised, IndexError), []
    return None, [np.asarray(x) for x in args if x is not None]


def assert_like_python(fn, *calls):
    compiled = ab.function(fn)
    for args in calls:
        (error, found), (expected_error, expected) = outcome(compiled, args), outcome(fn, args)
        assert error == expected_error
        assert_same_bits(found, expected)


def numbers(*shape):
    return np.random.default_rng(0).random(shape)


def periodic(x, y, n):
    for i in range(n):
        y[i] = x[(i + 1) % n] - x[i - 2]


def clamped(x, y, n):
    for i in range(n - 1, -1, -1):
        y[i] = x[max(i - 1, 0)] - x[min(i + 2, n - 1)]


def walled(x, y, n):
    for i in range(0, n, 3):
        y[i] = 0.0 if i == 0 or i >= n - 2 else x[i - 1] - x[i + 2]


@pytest.mark.parametrize("stencil", [periodic, clamped, walled])
def test_the_inside_of_a_stencil_is_vectorised_without_its_boundary(stencil):
    x, y = numbers(2, 40)
    assert_like_python(stencil, *((x, y, n) for n in (-3, 0, 1, 2, 3, 5, 38, 39, 40, 41, 2**62)))
    differences = (n for n in prepared(stencil, x, y, 40).walk() if n.primitive.name == "subtract")
    assert any(node.outputs[0].type.rank for node in differences)


def eliminate(a, b, n):
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] -= w * a[i - 1]
        a[i] = w


def gather_into_last(a, b, n):
    for i in range(n):
        a[n - 1] += a[i] * b[i]


def two_stores(a, b, n):
    for i in range(2, 30):
        a[i] = a[i - 1] - b[i]
        a[n] = a[i - 2]


def align(a, b, n):
    for i in range(1, n):
        if b[i] < 0.3:
            a[i] = a[i - 1] + 1
        elif b[i] < 0.6:
            a[i] = max(a[i - 1], b[i - 1])
        else:
            a[i] = b[i]


@pytest.mark.parametrize("recurrence", [eliminate, gather_into_last, two_stores, align])
def test_a_recurrence_reads_what_the_trips_before_stored(recurrence):
    assert_like_python(recurrence, *((*numbers(2, 40), n) for n in (-1, 0, 1, 2, 17, 40, 41)))


def test_a_recurrence_carries_its_last_element_and_has_no_branch():
    loops = (n for n in prepared(align, *numbers(2, 40), 40).walk() if n.primitive.name == "loop")
    (fast,) = (loop for loop in loops if not loop.attrs.get("rare"))
    assert [value.type.rank for value in fast.outputs] == [1, 0]
    assert "case" not in names(fast.regions[0])


def by_strides(x, first, step, n):
    for i in range(n):
        x[np.int64(i) * step + first] += i


def test_a_step_that_is_an_argument_is_checked_before_the_loop():
    walks = (0, 3, 14), (0, 3, 15), (39, -5, 8), (39, -5, 9), (3, 0, 9), (-1, 1, 5), (0, 2**62, 5)
    assert_like_python(by_strides, *((numbers(40), *walk) for walk in walks))
    assert any(n.attrs.get("assumed") for n in prepared(by_strides, numbers(40), 0, 3, 9).walk())


def extremes(x):
    low, high, last = x[0], -np.inf, x[1]
    for value in x:
        if value < low:
            low = value
        high, last = max(high, value), max(value, last)
    return np.array([low, high, last])


def test_running_extremes_are_vectorised_and_keep_nans_and_zeros_in_order():
    x, at = numbers(40), np.arange(40)
    zeros = np.where(at % 2, 0.0, -0.0)
    with_nan = (np.where(at == place, np.nan, x) for place in (0, 1, 20, 39))
    assert_like_python(extremes, *((each,) for each in (x, -x, zeros, -zeros, *with_nan)))
    assert names(prepared(extremes, x)).count("reduce") == 2


def potential(x, n):
    total = 0.0
    for i in range(n):
        for j in range(i, n):
            if i != j:
                total += 1 / math.sqrt(x[i] - x[j] / 3)
    return total


def test_the_terms_of_a_sum_are_vectorised_and_added_in_order():
    x = 1 + numbers(40)
    negative_root = np.where(np.arange(40) == 21, 9.0, x)
    assert_like_python(potential, *((x, n) for n in (0, 7, 9, 40, 41)), (negative_root, 40))
    roots = (n for n in prepared(potential, x, 40).walk() if n.primitive.name == "sqrt")
    assert any(node.outputs[0].type.rank for node in roots)


def product(a, x, y, n, m, shift):
    for i in range(n):
        for j in range(m):
            y[i] += a[j, i] * x[i - j + shift]


def test_a_nest_with_sizes_for_arguments_runs_in_lanes():
    arrays = numbers(5, 40), numbers(44), numbers(40)
    sizes = (40, 5, 4), (40, 5, 3), (40, 5, 5), (40, 6, 4), (41, 5, 3), (33, 0, 0), (20, 5, 2**61)
    assert_like_python(product, *((*arrays, *each) for each in sizes))
    assert "map" in names(prepared(product, *arrays, 40, 5, 4))


def alternate(old, new, steps):
    for _ in range(steps):
        for i in range(1, len(old)):
            new[i] = old[i - 1] + old[i]
        old, new = new, old


def test_arguments_that_change_places_are_not_copied_at_each_store():
    assert_like_python(alternate, *((*numbers(2, 40), steps) for steps in range(4)))
    assert names(prepared(alternate, *numbers(2, 40), 3)).count("loop") == 1


def lagged_products(x, out, lags):
    for lag in range(lags):
        total = 0.0
        for i in range(len(x) - 3 * lag):
            total += x[i] * x[i + lag]
        out[lag] = total


def test_lanes_that_make_different_numbers_of_trips_keep_each_sums_order():
    x, out = numbers(100), numbers(60)
    assert_like_python(lagged_products, *((x, out, n) for n in (99, 0, 15, 16, 17, 31, 47, 60)))


def nearest(points, query, best, n, dimensions):
    for i in range(n):
        total = 0.0
        for k in range(dimensions):
            total += (points[i, k] - query[k]) ** 2
        if total < best[0]:
            best[1], best[0] = best[0], total


def test_a_sequential_loop_takes_its_inner_sums_ahead():
    points, query, best = numbers(50, 40), numbers(40) ** 2, np.full(2, np.inf)
    sizes = [(50, 40), (0, 40), (11, 40), (37, 9), (51, 40), (50, 41), (50, 0), (2**62, 40)]
    assert_like_python(nearest, *((points, query, best, *each) for each in sizes))
    assert "map" in names(prepared(nearest, points, query, best, 50, 40))


def test_the_first_value_of_a_small_argument_is_not_the_only_one():
    points, query, best = numbers(50, 4), numbers(4) ** 2, np.full(2, np.inf)
    for first in 3, 5:  # the second fails
        counts = first, 3, 4, 0, -1, first
        assert_like_python(nearest, *((points, query, best, 50, count) for count in counts))
    program = traced(nearest, points, query, best, 20, 3)
    assert likely_counts(program, {3: 20, 4: 3}) == ((4, 3),)
    assert likely_counts(program, {3: 20, 4: 300}) == ()
    assert likely_counts(traced(powers_of_a_matrix, numbers(9, 9), query, query, 9), {3: 9}) == ()


def powers_of_a_matrix(a, x, y, steps):
    for _ in range(steps):
        for i in range(len(x)):
            y[i] = 0.0
            for j in range(len(x)):
                y[i] += a[i, j] * x[j]
        x[:] = y / a[3, 5]


@pytest.mark.parametrize("size", [16, 29])
def test_a_matrix_may_be_read_from_a_transposed_copy(size):
    a, x = numbers(size, size), numbers(size)
    assert_like_python(powers_of_a_matrix, *((a, x, x.copy(), steps) for steps in (40, 0, 1)))
    loops = filter(is_loop, prepared(powers_of_a_matrix, a, x, x.copy(), 40).walk())
    assert any(map(read_by_columns, loops))


def test_only_a_tally_loses_its_overflow_check():
    def close_pairs(x, n, count, step):
        for i in range(n):
            for j in range(n):
                if x[i] < x[j]:
                    count += step
        return count

    def overflows(fn, *args):
        faults = (node.attrs.get("fault") for node in prepared(fn, *args).walk())
        return INT_OVERFLOW in faults

    x = numbers(9)
    assert not overflows(lambda x, n: close_pairs(x, n, 0, 1), x, 9)
    assert ab.function(lambda x, n: close_pairs(x, n, 0, 1))(x, 9) == 36
    for start, step in (2**63 - 9, 1), (0, 2**60):
        with pytest.raises(OverflowError):
            ab.function(lambda x, n, start=start, step=step: close_pairs(x, n, start, step))(x, 9)


def test_a_loop_over_columns_moves_inside():
    def running_sums(a, b):
        for j in range(40):
            b[0, j] = a[0, j]
            for i in range(1, 30):
                b[i, j] = b[i - 1, j] + a[i, j]

    a, b = numbers(2, 30, 40)
    assert_like_python(running_sums, (a, b))
    counts = [
        node.inputs[0].constant for node in prepared(running_sums, a, b).walk() if is_loop(node)
    ]
    assert counts == [29]


def test_an_update_does_not_overtake_a_read_of_its_array():
    def crossed(a, b, n):
        for j in range(n):
            corner = a[0, j]
            a[:, j] = b[:, j] - a[:, j]
            if corner > 0:
                b[3, j] = corner

    a, b = numbers(2, 50, 4)
    assert_like_python(crossed, (a, b, 4), (a, b, 5))  # a failure would lose what a copy holds


def sparse_product(starts, columns, x, y):
    for i in range(len(y)):
        total = 0.0
        for at in range(starts[i], starts[i + 1]):
            total += x[columns[at]]
        y[i] = total


def test_rows_that_index_with_data_go_to_threads_and_fail_as_python_does():
    starts, x = np.arange(301) * 3, numbers(300)
    columns, places = np.arange(900) * 7 % 300, np.arange(900)
    calls = [(starts, np.where(places == 450, odd, columns), x, x * 0) for odd in (0, -1, 300)]
    calls.append((np.where(starts == 600, 2**60, starts), columns, x, x * 0))
    assert_like_python(sparse_product, *calls)
    assert "map" in names(prepared(sparse_product, *calls[0], threads=2))


def history(start, steps):
    states = np.zeros((len(start), steps))
    states[:, 0] = start
    for t in range(1, steps):
        states[1:-1, t] = states[2:, t - 1] * 0.5 - states[:-2, t - 1]
        if states[3, t] < 0:
            states[::2, t] += states[1::2, t - 1]
    return states


def test_a_matrix_that_is_filled_by_columns_is_kept_transposed():
    start = numbers(40)
    assert_like_python(history, *((start, steps) for steps in (50, 1, 0, 40)))
    updates = (n for n in prepared(history, start, 50).walk() if n.primitive.name == "update_slice")
    assert {node.outputs[0].type.shape[1] for node in updates} == {40}


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
def test_indices_that_every_trip_gathers_with_are_still_checked(dtype):
    def spread(x, sources, steps):
        for _ in range(steps):
            x = x[sources] * 0.5 + x
        return x

    x, sources = numbers(100), (np.arange(100) * 7 % 100).astype(dtype)
    shifts = (0, 40), (-1, 40), (1, 40), (1, 0), (-101, 1)
    assert_like_python(spread, *((x, sources + shift, steps) for shift, steps in shifts))


def test_an_index_that_no_trip_changes_fails_after_the_writes_before_it():
    def fill(b, x, n):
        for j in range(20):
            for i in range(1, 30):
                b[i, j] += x[j]
            b[n - 1, j] = 2.0

    assert_like_python(fill, *((numbers(41, 20), numbers(20), n) for n in (41, 42)))
