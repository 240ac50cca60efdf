"""Small habits of everyday Python, each on an array and an integer."""

import heapq
import random

import numpy as np
import pytest

from helpers.python import Cases, assert_like_python

cases = Cases()
habit = cases.of(np.array([3.0, -1.0, 4.0]), 2)


@habit
def bounds_of_a_slice_that_may_be_none(v, n):
    total = 0.0
    for k in range(n + 1):
        total += v[k : k - 1 or None].sum() + 10 * v[k or None :: -1].sum()
        total += 100 * v[: k or None : k - 1 or None][:1].sum()
        v[: k - 2 or None] += 1
    return total


@habit
def append_in_a_loop(v, n):
    found = []
    for i in range(n):
        found.append(i)
    return found


@habit
def append_in_a_loop_over_a_tensor(v, n):
    found = []
    for x in v:
        found += [x]
    return found


@habit
def a_library_writes_an_array(v, n):
    totals = np.zeros(2)
    if n > 0:
        totals.flat[0] = 1
    return totals


@habit
def truth_of_a_range(v, n):
    return 1 if range(n) else 0


@habit
def padding_the_text_of_a_tensor(v, n):
    print(f"{n!r:>4}")


@habit
def library_grows_a_list(v, n):
    heap = []
    if n > 0:
        heapq.heappush(heap, 1)
    return len(heap)


@habit
def new_key(v, n):
    seen = {}
    while n > 0:
        seen["last"] = n
        n -= 1
    return seen


@habit
def set_grows(v, n):
    seen = set()
    if n > 0:
        seen.add(1)
    return len(seen)


@habit
def item_assignment(v, n):
    v[n] = 0
    return v


@habit
def tensor_into_an_array(v, n):
    out = np.zeros(3)
    out[0] = v[0]
    return out


@habit
def array_written_in_a_branch(v, n):
    out = np.zeros(3)
    if n > 0:
        out[1:][0] = 1
    return out


@habit
def shared_array_added_to(v, n):
    first = np.zeros(3)
    second = first
    second += v
    return first


@habit
def argument_updated_for_the_caller(v, n):
    step = v * n
    v += step


@habit
def rows_updated_through_the_target(v, n):
    table = v[:, None] * v
    for row in table:
        row /= row.sum()
    return table


@habit
def shared_array_added_to_in_a_loop(v, n):
    first = np.zeros(3)
    second = first
    for _ in range(n):
        first += v
    return second


@habit
def list_of_a_run_time_length(v, n):
    return [0.0] * n


@habit
def conditions_matched_with_bools(v, n):
    match n > 1, n > 5:
        case True, False:
            return 1
    return 0


@habit
def digits_counted(v, n):
    return str(n).count("1")


@habit
def joined_text_compared(v, n):
    return "-".join(["a", "b" + str(n)]) == "a-b2"


@habit
def viewed_array_added_to(v, n):
    whole = np.zeros(3)
    head = whole[:2]
    whole += v
    return head


@habit
def set_on_one_path(v, n):
    if n > 0:
        y = 1
    return y


@habit
def set_only_in_a_loop(v, n):
    while n > 0:
        y, n = n, n - 1
    return y


@habit
def read_from_the_previous_trip(v, n):
    total = 0
    for i in range(n):
        if i > 0:
            total += y  # noqa: F821
        y = i  # noqa: F841
    return total


@habit
def rank_differs(v, n):
    if n > 0:  # noqa: SIM108
        y = v
    else:
        y = v[0]
    return y


@habit
def string_differs(v, n):
    mode = "a"
    if n > 0:
        mode = "b"
    return mode == "a"


@habit
def dtype_changes(v, n):
    for _ in range(n):
        v = v > 0
    return v


@habit
def falls_off_the_end(v, n):
    if n > 0:
        return v


@habit
def recursion(v, n):
    if n <= 1:
        return 1
    return recursion(v, n - 1) + recursion(v, n - 2)


@habit
def sorting_under_a_handler(v, n):
    try:
        return sorted([n, 1])
    except TypeError:
        return 0


@habit
def python_random(v, n):
    for _ in range(n):
        v = v + random.random()
    return v


@habit
def numpy_random(v, n):
    rng = np.random.default_rng(0)
    for _ in range(n):
        v = v + rng.normal()
    return v


@habit
def iterator(v, n):
    steps = iter([1, 2, 3])
    for _ in range(n):
        v = v + next(steps)
    return v


@habit
def iterator_given_to_a_library(v, n):
    steps = iter([1, 2, 3])
    if n > 0:
        v = v + len(list(steps))
    return v, list(steps)


@habit
def comprehension_of_unknown_length(v, n):
    return sum(i for i in range(n))


@habit
def functions_by_index(v, n):
    return [np.sin, np.cos][n % 2](v)


@habit
def string_as_a_key(v, n):
    return {"k2": 1}.get(f"k{n}", 0)


@habit
def identity(v, n):
    return (n > 0) is True


@habit
def class_pattern(v, n):
    match n:
        case int():
            return 1
    return 0


@habit
def alias_chosen_at_run_time(v, n):
    a, b = [0], [1]
    if n > 0:  # noqa: SIM108
        chosen = a
    else:
        chosen = b
    chosen[0] = 5
    return a, b


@pytest.mark.parametrize(("fn", "arguments"), cases)
def test_it_does_what_python_does(fn, arguments, engine):
    assert_like_python(fn, *arguments, engine=engine)
