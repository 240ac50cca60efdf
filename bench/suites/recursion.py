"""Recursion and containers that grow, beside Numba, from one source, and a gradient.

Each time is the best of a second of calls, in CPU time on one core.
"""

import heapq
import statistics
from functools import partial

import numba
import numpy as np

import anabranch as ab
from harness.timing import best_time_within


@numba.njit
def fibonacci(n):
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


@numba.njit
def is_safe(columns, row, column):
    for earlier in range(row):
        gap = abs(columns[earlier] - column)
        if gap == 0 or gap == row - earlier:
            return False
    return True


@numba.njit
def queens(columns, row):
    if row == len(columns):
        return 1
    count = 0
    for column in range(len(columns)):
        if is_safe(columns, row, column):
            columns[row] = column
            count += queens(columns, row + 1)
    return count


@numba.njit
def merge_sort(a):
    if len(a) <= 1:
        return a.copy()
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    merged, i, j = np.empty_like(a), 0, 0
    for k in range(len(a)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            merged[k] = left[i]
            i += 1
        else:
            merged[k] = right[j]
            j += 1
    return merged


@numba.njit
def dijkstra(neighbours, lengths):
    far, queue = np.full(len(neighbours), np.inf), [(0.0, 0)]
    while queue:
        distance, node = heapq.heappop(queue)
        if distance < far[node]:
            far[node] = distance
            for edge in range(neighbours.shape[1]):
                heapq.heappush(queue, (distance + lengths[node, edge], neighbours[node, edge]))
    return far


@numba.njit
def commonest(labels):
    counts = {labels[0]: 0}
    for label in labels:
        counts[label] = counts.get(label, 0) + 1
    return max(counts.values())


def area(p, tolerance, a=0.0, b=3.0, whole=9.0):
    """The integral of exp(-p x**2), by the adaptive midpoint rule, and the number of calls."""
    middle = (a + b) / 2
    left = (middle - a) * np.exp(-p * ((a + middle) / 2) ** 2)
    right = (b - middle) * np.exp(-p * ((middle + b) / 2) ** 2)
    if abs(left + right - whole) < tolerance:
        return left + right, 1
    left, left_calls = area(p, tolerance, a, middle, left)
    right, right_calls = area(p, tolerance, middle, b, right)
    return left + right, left_calls + right_calls + 1


def run(options):
    rng = np.random.default_rng(0)
    programs = [
        (fibonacci, 30),
        (queens, np.zeros(9, int), 0),
        (merge_sort, rng.normal(size=100_000)),
        (dijkstra, rng.integers(0, 20_000, (20_000, 5)), rng.random((20_000, 5))),
        (commonest, rng.integers(0, 10_000, 1_000_000)),
    ]
    ratios = []
    for theirs, *args in programs:
        ours = ab.function(theirs.py_func)
        np.testing.assert_array_equal(ours(*args), theirs(*args))
        times = [1e3 * best_time_within(partial(f, *args), 1) for f in (ours, theirs)]
        ratios.append(times[0] / times[1])
        print(f"{theirs.__name__:12}{times[0]:7.2f} ms   Numba {times[1]:6.2f} ms{ratios[-1]:7.2f}")
    print(f"geometric mean of the ratios {statistics.geometric_mean(ratios):.2f}")

    value, gradient = ab.function(area), ab.grad(lambda p, tolerance: area(p, tolerance)[0])
    gradient(2.0, 1e-3)
    for tolerance in 1e-10, 1e-13, 1e-16:
        calls = int(value(2.0, tolerance)[1])
        times = [best_time_within(partial(f, 2.0, tolerance), 1) for f in (value, gradient)]
        print(
            f"quadrature of {calls:7,} calls: {1e9 * times[0] / calls:5.1f} ns each, gradient"
            f" {1e9 * times[1] / calls:5.1f} ns{times[1] / times[0]:7.2f}"
        )
