"""Graphs wired by hand, in the executor and compiled."""

import tracemalloc

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df

SIX = np.arange(1, 7, dtype=np.int32)


def loop_variable(start, frame="loop"):
    entered = df.enter(start, frame)
    return df.merge([entered, entered])[0]


def close(variable, following):
    variable.op.update_input(1, df.next_iteration(following))


def count_to(n, frame="loop", step_is_constant=True):
    i = loop_variable(ab.constant(0, ab.int32), frame)
    one = df.enter(ab.constant(1, ab.int32), frame, is_constant=step_is_constant)
    done, going = df.switch(i, df.loop_cond(i < df.enter(n, frame, is_constant=True)))
    close(i, going + one)
    return df.exit(done)


def test_enter_exit(graph, engine):
    y = df.exit(df.enter(ab.constant(SIX), "foo"))
    np.testing.assert_array_equal(df.Session(graph, engine).run(y), SIX, strict=True)


def test_enter_mul_exit(graph, engine):
    product = ab.multiply(df.enter(ab.constant(SIX), "foo"), df.enter(ab.constant(5), "foo"))
    assert df.Session(graph, engine).run(df.exit(product)).tolist() == [5, 10, 15, 20, 25, 30]


def test_enter_only(graph, engine, tmp_path):
    for name in "xy":
        df.enter(df.placeholder(ab.int32, name=name), f"to_{name}", name=f"enter_{name}")
    df.write_graph(graph, tmp_path / "graph.pb")
    session = ab.load(tmp_path / "graph.pb", engine)
    assert session.run(["enter_x:0", "enter_y:0"], {"x:0": 3, "y:0": 4}) == [3, 4]


def test_loop_false(graph, engine):
    merged, _ = df.merge([df.enter(ab.constant(10), "foo")])
    y = df.exit(df.switch(merged, df.enter(ab.constant(False), "foo"))[0])
    assert df.Session(graph, engine).run(y) == 10


def test_loop_zero_trips(graph, engine):
    variables = [loop_variable(ab.constant(value)) for value in (0, 1, 10)]
    going = df.loop_cond(ab.less(variables[2], variables[2]))
    switches = [df.switch(variable, going) for variable in variables]
    for variable, (_, inside) in zip(variables, switches, strict=True):
        close(variable, inside)
    assert df.Session(graph, engine).run(df.exit(switches[2][0])) == 10


def test_loop_count_with_a_feed_over_its_constant_bound(graph, engine):
    n = ab.constant(10, ab.int32)
    y, session = count_to(n), df.Session(graph, engine)
    assert [session.run(y), session.run(y, {n: 3}), session.run(y, {n: -1})] == [10, 3, 0]


def test_ref_enter(graph, engine):
    v = ab.Variable(7)
    entered = df.enter(v, "foo", is_constant=True)
    assigned = df.assign(entered, df.enter(ab.constant(9), "foo"))
    y = df.exit(df.with_dependencies([assigned.op], entered))
    session = df.Session(graph, engine)
    with pytest.raises(ab.ExecutionError, match="'Variable' is not initialized"):
        session.run(v)
    assert session.run(df.global_variables_initializer()) is None
    assert [session.run(v), session.run(y), session.run(v)] == [7, 9, 9]


def test_one_merge_under_two_predicates(graph, engine):
    x, p, q = df.placeholder(ab.float64), df.placeholder(ab.bool), df.placeholder(ab.bool)
    not_p, if_p = df.switch(x, p)
    not_q, if_q = df.switch(if_p, q)
    merged = df.merge([if_q + 1, not_q + 2, not_p + 3])
    session = df.Session(graph, engine)
    found = [session.run(merged, {x: 10, p: a, q: b}) for a in (True, False) for b in (True, False)]
    assert found == [(11, 0), (12, 1), (13, 2), (13, 2)]


def test_a_dead_fetch_names_the_node_and_its_predicate(graph, engine):
    if_false, if_true = df.switch(5, ab.constant(True, name="flag"), name="fork")
    session = df.Session(graph, engine)
    assert session.run([if_true, (if_false + 1).op]) == [5, None]
    with pytest.raises(ab.ExecutionError, match=r"'fork:0' is dead.*'flag:0'.*'fork' is false"):
        session.run(if_false)


def test_loop_cond_outside_any_frame(graph, engine):
    assert df.Session(graph, engine).run(df.loop_cond(ab.constant(True)))


def test_an_enter_that_is_not_constant_stalls_the_second_trip(graph, engine):
    n = df.placeholder(ab.int32, ())
    y, session = count_to(n, step_is_constant=False), df.Session(graph, engine)
    assert session.run(y, {n: 1}) == 1
    with pytest.raises(ab.ExecutionError, match="dead"):
        session.run(y, {n: 2})


def test_a_loop_with_two_ways_out_and_no_loop_cond(graph, engine):
    start = df.placeholder(ab.int64, ())
    x = loop_variable(start)
    small, large = df.switch(x, x > 100)
    other, seven = df.switch(small, small % 7 == 0)
    close(x, other * 2 + 1)
    merged, session = df.merge([df.exit(large), df.exit(seven)]), df.Session(graph, engine)
    assert [session.run(merged, {start: n}) for n in (1, 2, 200)] == [(7, 1), (191, 0), (200, 0)]


def test_an_exit_that_is_live_twice_is_an_error(graph, engine):
    i = loop_variable(ab.constant(0))
    close(i, df.switch(i, i < 3)[1] + 1)
    with pytest.raises(ab.ExecutionError, match="'leak' gets a live value in more than one"):
        df.Session(graph, engine).run(df.exit(i, name="leak"))


def test_a_control_trigger_runs_after_a_dead_node(graph, engine):
    p = df.placeholder(ab.bool, ())
    with df.control_dependencies([df.identity(df.switch(p, p)[1])]):
        guarded, trigger = ab.constant(1), df.control_trigger()
    y, session = df.with_dependencies([trigger], 2), df.Session(graph, engine)
    assert session.run(y, {p: False}) == 2
    with pytest.raises(ab.ExecutionError, match="dead"):
        session.run(guarded, {p: False})


def test_a_branch_picks_the_variable_to_assign(graph, engine):
    a, b, p = ab.Variable(1.0), ab.Variable(2.0), df.placeholder(ab.bool, ())
    update = df.assign_add(df.merge([df.switch(a, p)[0], df.switch(b, p)[1]])[0], 10.0)
    session = df.Session(graph, engine)
    session.run(df.global_variables_initializer())
    assert [session.run(update, {p: flag}) for flag in (True, False, True)] == [12, 11, 22]
    assert session.run([a, b]) == [11, 22]


def test_a_value_leaves_its_branch_and_returns_to_a_later_one(graph, engine):
    """The gradient of a conditional does this."""
    x, p = df.placeholder(ab.float64, [None]), df.placeholder(ab.bool, ())
    if_false, if_true = df.switch(x, p)
    inner = ab.exp(if_true)
    again = df.switch(ab.sum(df.merge([if_false, inner])[0]), p)
    y, session = df.merge([again[0] * if_false, again[1] * inner])[0], df.Session(graph, engine)
    assert session.run(y, {x: [0, 0], p: True}).tolist() == [2, 2]
    assert session.run(y, {x: [1, 2], p: False}).tolist() == [3, 6]


def test_a_branch_that_cannot_work_fails_only_when_taken(graph, engine):
    x, p = df.placeholder(ab.float64), df.placeholder(ab.bool, ())
    if_false, if_true = df.switch(x, p)
    y = df.merge([if_false, ab.reshape(if_true, (5,), name="five")])[0]
    session = df.Session(graph, engine)
    assert session.run(y, {x: [1, 2], p: False}).tolist() == [1, 2]
    with pytest.raises(ab.ExecutionError, match="five"):
        session.run(y, {x: [1, 2], p: True})


def test_what_has_no_structured_form_is_interpreted_with_a_warning(graph):
    y = count_to(count_to(ab.constant(4, ab.int32), "shared") + 1, "shared")
    assert df.Session(graph, "reference").run(y) == 5
    with pytest.raises(ab.UnsupportedError, match=r"Enter_5.*frame 'shared'"):
        df.Session(graph, "native").run(y)
    with pytest.warns(RuntimeWarning, match=r"interpreted.*Enter_5"):
        assert df.Session(graph).run(y) == 5


def test_a_long_loop_is_interpreted_in_constant_memory(graph):
    n = df.placeholder(ab.int32, ())
    y, session = count_to(n), df.Session(graph, "reference")

    def peak(trips):
        tracemalloc.start()
        assert session.run(y, {n: trips}) == trips
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    session.run(y, {n: 2500})  # fills the free lists of Python itself
    assert peak(600) < peak(100) + 20_000


def test_ten_million_trips_compiled(graph):
    assert df.Session(graph, "native").run(count_to(ab.constant(10**7, ab.int32))) == 10**7


def test_a_long_chain_needs_no_recursion(graph, traced_session):
    y = x = df.placeholder(ab.int64, ())
    for _ in range(1200):
        y = df.identity(y) + 1
    assert df.Session(graph, "reference").run(y, {x: 1}) == 1201
    assert traced_session(graph).run(y, {x: 1}) == 1201


def test_branches_and_frames_nested_deeply(graph, traced_session):
    depth = 150
    x = df.placeholder(ab.int64, ())
    inner, others = x, []
    for level in range(depth):
        other, inner = df.switch(inner, inner > level)
        others.append(other * 0 + level)
    for other in reversed(others):
        inner = df.merge([other, inner])[0]
    value, variables = x, []
    for level in range(depth):
        variable = loop_variable(value, f"frame{level}")
        done, value = df.switch(variable, variable < 1)
        variables.append((variable, done))
    value = value + 1
    for variable, done in reversed(variables):
        close(variable, value)
        value = df.exit(done)
    for session in df.Session(graph, "reference"), traced_session(graph):
        assert session.run([inner, value], {x: 123}) == [123, 123]
        assert session.run([inner, value], {x: -5}) == [0, 1]


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (lambda x: df.enter(x, "a") + df.enter(x, "b"), "different frames.*'a'.*'b'"),
        (lambda x: df.exit(x, name="out"), "Exit 'out' is in no frame"),
        (lambda x: df.identity(df.enter(x, "a"), name="y"), "'y:0' is inside frame 'a'"),
    ],
)
def test_meaningless_wiring_is_refused(graph, engine, wire, message):
    with pytest.raises(ab.GraphError, match=message):
        df.Session(graph, engine).run(wire(ab.constant(1)))


def test_wrong_arguments_are_refused_when_wiring(graph):
    x, flag = df.placeholder(ab.float32, ()), df.placeholder(ab.bool, [2])
    merged = df.merge([x, x])[0]
    with pytest.raises(TypeError, match="must be a bool"):
        df.switch(x, x)
    with pytest.raises(ValueError, match="must be a scalar"):
        df.switch(x, flag)
    with pytest.raises(TypeError, match=r"is float32, but .* is bool"):
        merged.op.update_input(1, flag)
    with pytest.raises(TypeError, match="only a variable"):
        df.assign(x, 1.0)
    with pytest.raises(TypeError, match="until a Session runs"):
        bool(x > 0)
    with df.Graph(), pytest.raises(ab.GraphError, match="another graph"):
        df.identity(x)


def test_a_variable_that_gets_its_rank_on_the_first_trip(graph, engine):
    x = df.placeholder(ab.float64, [2])
    i, total = loop_variable(ab.constant(0)), loop_variable(ab.constant(0.0))
    (_, going), (done, partial) = df.switch(i, test := i < 3), df.switch(total, test)
    close(i, going + 1)
    close(total, partial + df.enter(x, "loop", is_constant=True))
    assert df.Session(graph, engine).run(df.exit(done), {x: [1, 2]}).tolist() == [3, 6]


def test_a_back_edge_on_a_missing_device_runs_on_the_cpu(graph, engine):
    i = loop_variable(ab.constant(0))
    done, going = df.switch(i, i < 10)
    with pytest.warns(UserWarning, match="missing"), ab.device(f"/device:GPU:{len(engine) + 70}"):
        close(i, going + ab.execute_fn_for_device({"CPU": lambda: going * 0 + 1}, lambda: going))
    assert df.Session(graph, engine).run(df.exit(done)) == 10


def test_branches_on_two_devices_meet_in_a_broadcast(graph, engine):
    def send():
        ab.collective.broadcast_send(c * 3, (1,), ab.int64, 2, 1, 1, timeout=30)
        return c

    def receive():
        return ab.collective.broadcast_recv((1,), ab.int64, 2, 1, 1, timeout=30)

    c, results, feeds = ab.constant([2]), [], {}
    for number in 0, 1:
        with ab.device(f"/cpu:{number}"):
            feeds[index := df.placeholder(ab.int32, ())] = number
            results.append(ab.switch_case(index, [send, receive]))
    assert [result.op.device for result in results] == ["/cpu:0", "/cpu:1"]
    assert df.Session(graph, engine).run(results, feeds) == [[2], [6]]


def test_a_loop_may_carry_an_unknown_rank_and_hold_a_wired_branch(graph, engine):
    def step(i, x):
        even, odd = df.switch(x, i % 2 == 1)
        return df.merge([even + 1, odd * 2])[0]

    x = df.placeholder(ab.float64)
    y = ab.fori_loop(0, 4, step, x)
    session = df.Session(graph, engine)
    for value in (np.float64(1), np.ones((2, 3))):
        np.testing.assert_array_equal(session.run(y, {x: value}), value * 10, strict=True)
