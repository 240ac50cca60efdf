"""What cannot mean what it means in Python is refused at its line, with the remedy."""

import array
import contextlib
import heapq
import inspect
import random
import traceback

import numpy as np
import pytest

import anabranch as ab

CASES = []
V = np.array([3.0, -1.0, 4.0])
COUNTER = 0


def refused(remedy):
    """The line that the message must name ends in `# here`."""

    def register(fn):
        CASES.append(pytest.param(fn, remedy, id=fn.__name__))
        return fn

    return register


@refused("ab.scan, an ab.TensorArray")
def append_in_a_loop(v, n):
    found = []
    for i in range(n):
        found.append(i)  # here
    return found


@refused("ab.scan or an ab.TensorArray")
def append_in_a_loop_over_a_tensor(v, n):
    found = []
    for x in v:
        found += [x]  # here
    return found


@refused("cannot change a NumPy array")
def a_library_writes_an_array(v, n):
    totals = np.zeros(2)
    if n > 0:  # here
        totals.flat[0] = 1
    return totals


@refused("items of this array")
def an_item_of_a_library_container(v, n):
    counts = array.array("d", [0.0])
    for _ in range(n):
        counts[0] += 1  # here
    return counts[0]


@refused("only a `for` statement")
def truth_of_a_range(v, n):
    return 1 if range(n) else 0  # here


@refused("can only be printed")
def padding_the_text_of_a_tensor(v, n):
    print(f"{n!r:>4}")  # here


@refused("never raises the ZeroDivisionError")
def catching_a_division_of_floats(v, n):
    try:  # here
        return 1 / n
    except (KeyError, ZeroDivisionError):
        return -1.0


@refused("`heap` changes size")
def library_grows_a_list(v, n):
    heap = []
    if n > 0:  # here
        heapq.heappush(heap, 1)
    return len(heap)


@refused("make the keys of a dict")
def new_key(v, n):
    seen = {}
    while n > 0:  # here
        seen["last"] = n
        n -= 1
    return seen


@refused("`seen` changes size")
def set_grows(v, n):
    seen = set()
    if n > 0:  # here
        seen.add(1)
    return len(seen)


@refused(r"x.at\[i\].set\(v\)")
def item_assignment(v, n):
    v[n] = 0  # here
    return v


@refused(r"x.at\[i\].set\(v\)")
def tensor_into_an_array(v, n):
    out = np.zeros(3)
    out[0] = v[0]  # here
    return out


@refused("NumPy array in place")
def array_written_in_a_branch(v, n):
    out = np.zeros(3)
    if n > 0:
        out[1:][0] = 1  # here
    return out


@refused("NumPy array in place")
def shared_array_added_to(v, n):
    first = np.zeros(3)
    second = first
    second += v  # here
    return first


@refused("changes `v` alone.*Return the new value")
def argument_updated_for_the_caller(v, n):
    step = v * n
    v += step  # here


@refused("changes `row` alone")
def rows_updated_through_the_target(v, n):
    table = v[:, None] * v
    for row in table:
        row /= row.sum()  # here
    return table


@refused("changes `first` alone")
def shared_array_added_to_in_a_loop(v, n):
    first = np.zeros(3)
    second = first
    for _ in range(n):
        first += v  # here
    return second


@refused("list cannot be repeated.*ab.zeros")
def list_of_a_run_time_length(v, n):
    return [0.0] * n  # here


@refused("pattern True cannot match a tensor")
def conditions_matched_with_bools(v, n):
    match n > 1, n > 5:
        case True, False:  # here
            return 1
    return 0


@refused("can only be printed or raised")
def digits_counted(v, n):
    return str(n).count("1")  # here


@refused("can only be printed or raised")
def joined_text_compared(v, n):
    return "-".join(["a", "b" + str(n)]) == "a-b2"  # here


@refused("NumPy array in place")
def viewed_array_added_to(v, n):
    whole = np.zeros(3)
    head = whole[:2]
    whole += v  # here
    return head


@refused("`y` is set on only some of the paths.*Give it a value before")
def set_on_one_path(v, n):
    if n > 0:
        y = 1
    return y  # here


@refused("`y` is set on only some of the paths")
def set_only_in_a_loop(v, n):
    while n > 0:
        y, n = n, n - 1
    return y  # here


@refused("`y` is set on only some of the paths")
def read_from_the_previous_trip(v, n):
    total = 0
    for i in range(n):
        if i > 0:
            total += y  # noqa: F821  # here
        y = i  # noqa: F841
    return total


@refused("`y` differs between the paths.*one structure, dtype and rank")
def rank_differs(v, n):
    if n > 0:  # noqa: SIM108
        y = v
    else:
        y = v[0]
    return y  # here


@refused("`mode` differs between the paths")
def string_differs(v, n):
    mode = "a"
    if n > 0:
        mode = "b"
    return mode == "a"  # here


@refused("`v` cannot be carried.*float64.*bool")
def dtype_changes(v, n):
    for _ in range(n):
        v = v > 0  # here
    return v


@refused("the returned value differs")
def falls_off_the_end(v, n):
    if n > 0:  # here
        return v


@refused("cannot catch the IndexError")
def catching_a_bad_index(v, n):
    try:  # here
        return v[n]
    except LookupError:
        return 0.0


@refused("cannot catch the ValueError")
def catching_a_raise(v, n):
    try:  # here
        if n > 0:
            raise ValueError
    except Exception:
        return 1
    return 0


@refused("cannot catch the ZeroDivisionError")
def suppressing(v, n):
    with contextlib.suppress(ZeroDivisionError):  # here
        n = 6 // n
    return n


@refused("has no value until")
def a_handler_never_sees_our_errors(v, n):
    try:
        return sorted([n, 1])  # here
    except TypeError:
        return 0


@refused("ab.random")
def python_random(v, n):
    for _ in range(n):
        v = v + random.random()  # here
    return v


@refused("ab.random")
def numpy_random(v, n):
    rng = np.random.default_rng(0)
    for _ in range(n):
        v = v + rng.normal()  # here
    return v


@refused("iterator made outside")
def iterator(v, n):
    steps = iter([1, 2, 3])
    for _ in range(n):  # here
        v = v + next(steps)
    return v


@refused("iterator made outside")
def iterator_given_to_a_library(v, n):
    steps = iter([1, 2, 3])
    if n > 0:  # here
        v = v + len(list(steps))
    return v, list(steps)


@refused("cannot filter")
def comprehension_filter(v, n):
    return [x for x in v if x > 0]  # here


@refused("only a `for` statement")
def comprehension_of_unknown_length(v, n):
    return sum(i for i in range(n))  # here


@refused("ab.switch_case")
def functions_by_index(v, n):
    return [np.sin, np.cos][n](v)  # here


@refused("only be printed or raised")
def string_as_a_key(v, n):
    return {"k2": 1}.get(f"k{n}", 0)  # here


class Signed:
    def __init__(self, x):
        self.x = x

    def __neg__(self):
        return -1 if self.x > 0 else 1


def test_an_operator_is_not_rewritten_and_the_error_says_so():
    with pytest.raises(TypeError, match=r"called __neg__, as an operator.*@ab\.function"):
        ab.function(lambda x: -Signed(x)).trace(1)


@refused("Use ==")
def identity(v, n):
    return (n > 0) is True  # here


@refused("patterns are numbers")
def class_pattern(v, n):
    match n:  # here
        case int():
            return 1
    return 0


@refused("Change a copy")
def alias_chosen_at_run_time(v, n):
    a, b = [0], [1]
    if n > 0:  # here  # noqa: SIM108
        chosen = a
    else:
        chosen = b
    chosen[0] = 5
    return a, b


@refused("Change a copy")
def alias_of_an_object_that_changes(v, n):
    a, b = [0], [1]
    chosen = a if n > 0 else b  # here
    a.append(5)
    return chosen


@refused("`COUNTER` outlasts the call.*ab.Variable")  # here
def global_state(v, n):
    global COUNTER
    COUNTER += n
    return COUNTER


@refused("ab.any or ab.all")
def truth_of_a_vector(v, n):
    if v > 0:  # here
        return 1
    return 0


@pytest.mark.parametrize(("fn", "remedy"), CASES)
def test_is_refused_at_its_line(fn, remedy):
    lines, first = inspect.getsourcelines(fn)
    line = first + next(at for at, text in enumerate(lines) if "# here" in text)
    with pytest.raises((TypeError, ValueError), match=remedy) as caught:
        ab.function(fn).trace(V, 2)
    assert f"test_refusals.py:{line}" in str(caught.value)
    assert COUNTER == 0
    assert len(traceback.extract_tb(caught.tb)) < 20


def test_an_attribute_that_outlasts_the_call_is_refused():
    class Meter:
        total = 0.0

        @ab.function
        def add(self, x):
            self.last = 0.0
            self.total += x
            return self.total

    with pytest.raises(ab.UnsupportedError, match=r"total` outlasts the call"):
        Meter().add(1.0)


def test_a_traceback_shows_the_users_own_lines_and_names():
    def broken(x):
        while x > 0:
            if x > 1:
                x = x.no_such_thing
        return x

    with pytest.raises(AttributeError) as caught:
        ab.function(broken).trace(1.0)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == __file__][1:]
    assert [(f.name, f.line) for f in frames] == [
        ("broken", "while x > 0:"),
        ("broken", "if x > 1:"),
        ("broken", "x = x.no_such_thing"),
    ]
