import contextlib
import copy
import sys

import numpy as np
import pytest

import anabranch as ab
from helpers.arrays import assert_same


def test_reads_and_writes_happen_in_program_order(jit):
    v = ab.Variable(np.array([1, 2], np.float32))

    def update(x):
        before = v.read_value()
        return before, v.assign_add(x), v * 1, v.assign_sub([1, 0]), v[0]

    compiled = jit(update)
    first, second = compiled(10), compiled(100)
    assert [each.tolist() for each in first] == [[1, 2], [11, 12], [11, 12], [10, 12], 10]
    assert_same(second[0], np.array([10, 12], np.float32))
    v.assign([0, 0])
    assert compiled(1)[1].tolist() == [1, 1]


def test_a_branch_reads_what_it_has_just_stored(engine):
    v = ab.Variable(0)

    def store():
        v.assign(5)
        return v + 1

    def compute(p):
        v.assign(0)
        return ab.cond(p, store, lambda: v)

    compiled = ab.function(compute, engine=engine)
    assert {int(compiled(True)) for _ in range(1000)} == {6}
    assert (int(v), compiled(False), int(v)) == (5, 0, 0)


def test_a_counter_picks_branches_in_turn(jit):
    counter, unread = ab.Variable(0), ab.Variable(7)

    def turn():
        zero = ab.switch_case(ab.constant(0), [lambda: 0, unread.read_value])
        return ab.switch_case(counter.assign_add(1) % 2, [lambda: zero, lambda: 1])

    compiled = jit(turn)
    assert [compiled() for _ in range(4)] == [1, 0, 1, 0]
    assert ab.switch_case(counter, [lambda: 10, lambda: 20]) == 20


def test_a_loop_test_and_body_may_both_assign(jit):
    tests, total = ab.Variable(0), ab.Variable(0.0)

    def loop(n):
        def step(i):
            ab.fori_loop(0, i, lambda j, _: total.assign_add(j), 0.0)
            return i + 1

        ab.while_loop(lambda i: tests.assign_add(1) <= n, step, [0])

    jit(loop)(5)
    assert (int(tests), float(total)) == (6, sum(j for i in range(5) for j in range(i)))


def test_a_variable_made_in_a_function_starts_afresh_each_time(jit):
    def count(n):
        def inner(i):
            local = ab.Variable(i)
            ab.fori_loop(0, n, lambda _, x: local.assign_add(1), i)
            return local

        return ab.map_fn(inner, ab.arange(2))

    compiled = jit(count)
    assert compiled(3).tolist() == compiled(3).tolist() == [3, 4]


def test_a_variable_is_passed_as_itself(jit):
    first, second = ab.Variable(1), ab.Variable(10)
    move = jit(lambda source, target: target.assign_add(source))
    assert [move(first, second), move(second, first), move(first, first)] == [11, 12, 24]


def test_a_failed_run_leaves_variables_as_they_were(engine):
    v = ab.Variable(np.zeros(3))

    def fail(i):
        v.assign(v.at[0].set(1))
        return v[i]

    with pytest.raises(IndexError):
        ab.function(fail, engine=engine)(3)
    assert v.tolist() == [0, 0, 0]


def test_a_variable_keeps_its_dtype_and_shape(run):
    v = ab.Variable(np.zeros(2, np.int32), name="counts")
    with pytest.raises(TypeError, match="variable 'counts' must be int32, found float64"):
        run(v.assign_add, np.ones(2))
    with pytest.raises(
        ValueError, match=r"shape \(2,\), found \(3,\)|size 3 to a variable of size 2"
    ):
        run(v.assign, np.ones(3, np.int32))
    assert_same(run(v.assign, np.ones(2, np.int8)), np.ones(2, np.int32))


def test_a_variable_stands_in_for_a_tensor_but_is_not_replaced_by_one():
    v = ab.Variable([1.0, 2.0])
    twin = copy.deepcopy(v)
    v.assign_add(1)
    assert (np.sum(v), (np.ones(2) @ v).item(), len(v), twin.tolist()) == (5, 5, 2, [1, 2])
    assert repr(v) == "Variable([2., 3.], dtype=float64)"
    with pytest.raises(TypeError, match="assign_add"):
        v += 1


def test_an_interrupt_at_any_line_leaves_all_variables_old_or_all_new(engine):
    first, second = ab.Variable(0), ab.Variable(0)
    both = ab.function(lambda: first.assign_add(1) + second.assign_add(1), engine=engine)
    both()

    def interrupt(frame, event, arg):
        nonlocal lines
        lines -= event == "line" and "__exit__" not in frame.f_code.co_name
        if lines == 0:
            raise KeyboardInterrupt
        return interrupt if frame.f_code.co_name in ("run", "_run", "store_all") else None

    for count in range(1, 20):
        lines, before = count, sys.gettrace()
        sys.settrace(interrupt)
        with contextlib.suppress(KeyboardInterrupt):
            both()
        sys.settrace(before)
        assert first.read_value() == second.read_value()


def test_a_loop_goes_over_the_value_that_a_variable_had():
    v = ab.Variable([1, 2])
    assert [(int(item), v.assign(v * 10))[0] for item in v] == [1, 2]
