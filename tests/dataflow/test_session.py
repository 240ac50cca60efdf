"""Feeds, fetches, variables and the reuse of compiled programs."""

import _thread
import collections
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.backends.llvm.runtime import entry
from anabranch.dataflow.compiling import Compiler
from anabranch.dataflow.running import run_initializer
from anabranch.dataflow.state import State
from dataflow.replaying import RECORDED, graph_path
from fuzz import memory


@pytest.fixture
def traces(monkeypatch):
    """The shapes of each program that is traced."""
    seen, trace = [], Compiler._trace

    def counting(self, arguments, shapes, compiled_in):
        seen.append(tuple(shapes))
        return trace(self, arguments, shapes, compiled_in)

    monkeypatch.setattr(Compiler, "_trace", counting)
    return seen


def test_fetches_are_nested_tensors_ops_or_names(graph, engine):
    x = df.placeholder(ab.float32, name="x")
    y = df.identity(x * 2, name="y")
    pair = collections.namedtuple("pair", "tensor op")
    found = df.Session(graph, engine).run({"a": [y, "y:0"], "b": pair(x, "y")}, {"x:0": [[1, 2]]})
    assert found["b"].op is None
    assert found["b"].tensor.dtype == np.float32
    found["a"][0] += 1  # each result is the caller's own
    assert [each.tolist() for each in found["a"]] == [[[3, 5]], [[2, 4]]]


def test_feeding_a_tensor_cuts_off_its_ancestors(graph, engine):
    middle = df.placeholder(ab.float64, name="x") + 1
    y, session = middle * 3, df.Session(graph, engine)
    assert session.run(y, {middle: 2}) == 6
    with pytest.raises(ValueError, match="need a feed for 'x:0'"):
        session.run(y)


@pytest.mark.parametrize(
    ("fetch", "feeds", "error", "message"),
    [
        ("counts:0", {"counts:0": [1, 2, 3]}, ValueError, r"shape \(2,\), but the value"),
        ("counts:0", {"counts:0": [1.5, 2]}, TypeError, "int32, which cannot hold"),
        ("counts:0", {"counts:0": [2**40, 2]}, TypeError, "int32, which cannot hold"),
        ("counts:0", {"counts:0": ["a", "b"]}, TypeError, "takes int32"),
        ("counts:0", {"counts:0": [1, 2], "counts": [1, 2]}, ValueError, "fed twice"),
        ("count:0", {}, ValueError, "no node 'count'. Did you mean 'counts'"),
        ("counts:1", {}, ValueError, "has 1 outputs"),
        (3, {}, TypeError, "expected a tensor or an op"),
    ],
)
def test_wrong_feeds_and_fetches(graph, fetch, feeds, error, message):
    df.placeholder(ab.int32, [2], name="counts")
    with pytest.raises(error, match=message):
        df.Session(graph).run(fetch, feeds)


def test_ops_join_the_graph_of_their_operands_outside_with():
    with df.Graph() as graph:
        x = df.placeholder(ab.float64, [2])
    y = df.identity(ab.sum(x[::-1] * np.array([1, 10])))
    assert df.Session(graph, "reference").run(y, {x: [1, 2]}) == 12


def test_a_changed_edge_makes_compiled_code_stale(graph, engine):
    y, session = df.identity(ab.constant(1)), df.Session(graph, engine)
    assert session.run(y) == 1
    y.op.update_input(0, ab.constant(2))
    assert session.run(y) == 2


def test_a_failed_run_leaves_variables_as_they_were(graph, engine):
    v, x = ab.Variable(0), df.placeholder(ab.int64, ())
    with df.control_dependencies([v.assign_add(x)]):
        checked = ab.check(x > 0, "{} is not positive", x)
    session, other = df.Session(graph, engine), df.Session(graph, engine)
    for each in session, other:
        each.run(v.initializer)
    session.run(checked, {x: 5})
    with pytest.raises(ab.ExecutionError, match="-1 is not positive"):
        session.run(checked, {x: -1})
    assert [session.run(v), other.run(v)] == [5, 0]


def test_a_variable_that_was_compiled_in_follows_later_writes(graph, traces):
    v = ab.Variable(np.float32(1))
    y, bump, session = v * 2, v.assign_add(1), df.Session(graph, "native")
    session.run(v.initializer)
    for expected in 2, 4, 6, 8:
        assert session.run(y) == expected
        session.run(bump)
    assert len(traces) == 4  # the initializer, the write, and the read as a constant and as not


def test_concurrent_writes_are_not_lost(graph):
    v = ab.Variable(0)
    bump, session = v.assign_add(1), df.Session(graph, "native")
    session.run(v.initializer)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(int, pool.map(lambda _: session.run(bump), range(100)))) == [
            *range(1, 101)
        ]


def test_a_timeout_stops_an_endless_loop(graph, engine):
    [y] = ab.while_loop(lambda x: x > 0, lambda x: x * 3 % 7, [df.placeholder(ab.int64, (), "x")])
    session = df.Session(graph, engine)
    assert session.run(y, {"x:0": 0}) == 0
    with pytest.raises(ab.ExecutionError, match="timed out"):
        session.run(y, {"x:0": 1}, timeout=0.05)


def test_a_size_too_large_for_memory_is_an_error_of_ours_too(graph, engine):
    size = df.placeholder(ab.int64, ())
    totals = ab.cumulative_sum(ab.arange(size))
    with pytest.raises(MemoryError) as raised:
        df.Session(graph, engine).run(totals, {size: 2**50})
    assert isinstance(raised.value, ab.ExecutionError)


def test_an_initializer_may_be_a_long_ladder_of_groups(graph):
    variable = ab.Variable(7)
    rung = [variable.initializer]
    for _ in range(2000):
        rung = [df.group(*rung), df.group(*rung)]
    session = df.Session(graph, "reference")
    run_initializer(rung[0]._node, session._state)
    assert session.run(variable) == 7


@pytest.mark.parametrize("stop", ["Ctrl-C", "timeout"])
def test_a_run_that_is_stopped_leaves_variables_as_they_were(graph, engine, stop):
    trips, x = ab.Variable(0), df.placeholder(ab.int64, ())
    [y] = ab.while_loop(lambda x: x > 0, lambda x: x * 3 % 7 + 0 * trips.assign_add(1), [x])
    session = df.Session(graph, engine)
    session.run(df.global_variables_initializer())
    assert session.run(y, {x: 7}) == 0
    if stop == "Ctrl-C":
        gc.collect()  # Python drops a Ctrl-C that lands in a finalizer, such as earlier tests leave
        threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt if stop == "Ctrl-C" else TimeoutError):
        session.run(y, {x: 1}, timeout=None if stop == "Ctrl-C" else 0.05)
    assert (session.run(trips), session.run(y, {x: 7}), session.run(trips)) == (1, 0, 2)


def test_a_ctrl_c_while_variables_are_written_does_not_leave_some_of_them_old(
    graph, engine, monkeypatch
):
    variables = [ab.Variable(0) for _ in range(3)]
    step, session = [v.assign_add(1) for v in variables], df.Session(graph, engine)
    session.run(df.global_variables_initializer())
    calls, plain = itertools.count(), State.set

    def interrupted(*arguments):
        if next(calls) == 1:
            raise KeyboardInterrupt
        plain(*arguments)

    monkeypatch.setattr(State, "set", interrupted)
    with pytest.raises(KeyboardInterrupt):
        session.run(step)
    assert session.run(variables) == [1, 1, 1]


def test_a_timeout_bounds_the_wait_for_another_thread(graph, engine):
    v = ab.Variable(0)
    step, session = v.assign_add(1), df.Session(graph, engine)
    session.run(v.initializer)
    with ThreadPoolExecutor(1) as pool, session._state.locked():
        error = pool.submit(session.run, step, timeout=0.05).exception(timeout=30)
    assert isinstance(error, TimeoutError)
    assert session.run(step, timeout=30) == 1


def test_a_short_timeout_lets_a_small_graph_compile(graph):
    x = df.placeholder(ab.int64, ())
    assert df.Session(graph, "native").run(x * 2, {x: 3}, timeout=1e-9) == 6


def test_a_timeout_stops_the_interpreter_between_nodes(graph):
    x = ab.ones((300, 300))
    for _ in range(200):
        x = ab.tanh(x @ x)
    with pytest.raises(TimeoutError):
        df.Session(graph, "reference").run(x, timeout=0.02)


def test_many_lengths_compile_twice(graph, traces):
    x = df.placeholder(ab.float64, [None, 2])
    states = ab.scan(lambda state, row: (state / 2 + row,) * 2, np.zeros(2), x)[1]
    session = df.Session(df.lower(graph), "native")
    for length in range(1, 30):
        found = session.run(states.name, {x.name: np.ones((length, 2))})
        np.testing.assert_allclose(found[:, 0], 2 - 0.5 ** np.arange(length))
    assert traces == [((1, 2),), ((None, 2),)]


@pytest.mark.parametrize("declared", [[None, None, 2], None])
def test_batch_sizes_and_then_lengths_compile_twice(graph, traces, declared):
    x = df.placeholder(ab.float64, declared)
    y, session = ab.sum(x, axis=1), df.Session(graph, "native")
    for shape in (1, 5, 2), (3, 5, 2), (3, 7, 2), (1, 5, 2), (2, 1, 2):
        assert session.run(y, {x: np.ones(shape)}).tolist() == [[shape[1]] * 2] * shape[0]
    assert traces == [((1, 5, 2),), ((None, None, 2),)]


def test_lengths_and_then_batch_sizes_compile_twice_with_a_feed_for_each_row(graph, traces):
    x, weights = df.placeholder(ab.float64), df.placeholder(ab.int64)
    y, session = ab.sum(x, axis=(1, 2)) * weights, df.Session(graph, "native")
    for rows, length in (2, 5), (2, 6), (3, 6), (1, 1):
        found = session.run(y, {x: np.ones((rows, length, 1)), weights: np.arange(rows)})
        assert found.tolist() == [length * row for row in range(rows)]
    assert traces == [((2, 5, 1), (2,)), ((None, None, 1), (None,))]


def test_a_small_feed_that_decides_a_rank_is_compiled_in(graph, traces):
    x, p, k = df.placeholder(ab.float64), df.placeholder(ab.bool, ()), df.placeholder(ab.int64, ())
    if_false, if_true = df.switch(x * k, p)
    y, session = df.merge([if_false, ab.sum(if_true)])[0], df.Session(graph, "native")
    assert session.run(y, {x: [1, 2], p: True, k: 1}) == 3
    assert session.run(y, {x: [1, 2], p: False, k: 1}).tolist() == [1, 2]
    count = len(traces)
    assert session.run(y, {x: [1, 2], p: True, k: 5}) == 15
    assert len(traces) == count


def test_effects_in_a_body_keep_the_order_of_the_program(graph, engine):
    v, n = ab.Variable(1), df.placeholder(ab.int64, ())

    def body(i, total):
        before = v + 0
        ab.cond(i % 2 == 0, lambda: v.assign(v * 2), lambda: v.assign_add(1))
        return i + 1, total + before * 100 + v

    total = ab.while_loop(lambda i, _: i < n, body, [0, 0])[1]
    init = df.global_variables_initializer()
    for each in graph, df.lower(graph), df.functionalize(df.lower(graph)):
        session = df.Session(each, engine)
        session.run(init.name)
        assert session.run(total.name, {n.name: 3}) == 102 + 203 + 306
        assert session.run(v.name) == 6


def test_a_functionalized_graph_runs_only_the_effects_that_a_fetch_needs(graph, engine):
    v, p, label = ab.Variable(0.0), df.placeholder(ab.bool, ()), df.placeholder(ab.float64, ())
    x = df.switch(1.0, p)
    y = df.merge([x[0], x[1] + 1])[0]
    update = df.assign_add(df.switch(v, p)[1], df.switch(label, p)[1], name="update")
    session = df.Session(df.functionalize(graph), engine)
    session.run(v.initializer.name)
    assert session.run([y.name, v.name], {p.name: True}) == [2, 0]
    session.run(update.op.name, {p.name: True, label.name: 5})
    assert session.run(v.name) == 5


def test_case_and_bounded_loops_in_a_graph(graph, engine):
    x = df.placeholder(ab.float32, ())
    sign = ab.case([(x > 0, lambda: x / x), (x < 0, lambda: -1)], default=lambda: 0)
    [grown] = ab.while_loop(
        lambda v: v[0] > 0, lambda v: ab.concat([v, v]), [x[None]], maximum_iterations=2
    )
    session = df.Session(graph, engine)
    found = [session.run([sign, grown], {x: value}) for value in (3, -2, 0)]
    assert [(a.dtype, a, len(b)) for a, b in found] == [("f4", 1, 4), ("f4", -1, 1), ("f4", 0, 1)]


def test_a_loaded_loop_can_be_differentiated_and_batched(engine):
    session = ab.load(graph_path(RECORDED / "raw_dead_loop"), engine)
    doubled = session.function(["x:0", "limit:0", "p:0"], "joined:0")
    assert float(doubled(1.5, 10.0, True)) == 12
    assert float(ab.grad(doubled)(np.float32(1.5), 10.0, True)) == 8
    batched = ab.vmap(doubled, in_axes=(0, None, None))(np.float32([1, 3, 11]), 10.0, True)
    assert np.array(batched).tolist() == [16, 12, 11]


def test_a_frozen_model_is_fine_tuned_and_saved(tmp_path):
    with df.Graph() as graph:
        xs, w = df.placeholder(ab.float64, [None], "xs"), ab.constant(0.2, name="w")
        df.identity(ab.scan(lambda state, x: (state * w + x, None), 0.0, xs)[0], name="y")
    df.write_graph(df.lower(graph), tmp_path / "frozen.pb")
    session = ab.load(tmp_path / "frozen.pb")
    predict, data = session.function(["w:0", "xs:0"], "y:0"), np.array([2.0, 4.0, 6.0])
    slope = ab.function(ab.grad(lambda w: (predict(w, data) - 8.5) ** 2))
    weight = session.weights()["w:0"]
    for _ in range(30):
        weight = weight - 0.01 * np.array(slope(weight))
    df.write_graph(session.with_weights({"w:0": weight}).graph, tmp_path / "tuned.pb")
    assert weight == pytest.approx(0.5)
    assert ab.load(tmp_path / "tuned.pb").run("y:0", {"xs:0": data}) == pytest.approx(8.5)
    assert session.run("y:0", {"xs:0": data}) == pytest.approx(6.88)
    with pytest.raises(ValueError, match="not a constant or a variable"):
        session.with_weights({"y:0": 1.0})


def test_a_tensor_array_passes_through_branches_and_loops_of_a_graph(graph, engine):
    n, index = df.placeholder(ab.int32, ()), df.placeholder(ab.int32, ())
    empty = ab.TensorArray(ab.int32, dynamic_size=True)
    first = ab.switch_case(index, [lambda k=k: empty.write(0, k) for k in (5, 10, 15)])
    y = ab.fori_loop(1, n, lambda i, array: array.write(i, array.read(i - 1) + 1), first).stack()
    for each in graph, df.lower(graph):
        found = df.Session(each, engine).run(y.name, {n.name: 3, index.name: 1})
        assert found.tolist() == [10, 11, 12]


def test_compiled_functions_and_gradients_are_nodes_too(graph, engine):
    @ab.function
    def root(a):
        x = a
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2
        return x

    a = df.placeholder(ab.float64, ())
    found = df.Session(graph, engine).run([root(a), ab.grad(root)(a)], {a: 4})
    assert found == pytest.approx([2, 0.25])
    with pytest.raises(TypeError, match="Pass it to this function as an argument"):
        ab.grad(lambda x: x * a)(1.0)


def test_shapes_in_a_graph_are_those_of_the_run(graph, engine):
    x, anything = df.placeholder(ab.float32, (None, 3)), df.placeholder(ab.bool)
    table = ab.constant([1, 2])
    fetches = [ab.zeros(ab.shape(x)), ab.shape(anything), ab.shape(table)[0]]
    feeds = {x: np.ones((2, 3)), anything: np.ones((4, 1), bool), table: [1, 2, 3]}
    session = df.Session(graph, engine)
    zeros, shape, length = session.run(fetches, feeds)
    assert (zeros.shape, shape.tolist(), length) == ((2, 3), [4, 1], 3)
    with pytest.raises(ab.ExecutionError, match="nonzero gives 2 results here"):
        session.run(ab.nonzero(anything), feeds)


def test_a_large_heap_is_kept_from_run_to_run_until_the_session_ends():
    with df.Graph() as graph:
        x = df.placeholder(np.float32, (None,))
        total = ab.max(ab.cumulative_sum(x[:, None] * np.ones(1000, np.float32), axis=0))
    with df.Session(graph, "native") as session:
        assert session.run(total, {x: np.ones(20_000)}) == 20_000
        assert memory.heap_bytes() > 80e6
    gc.collect()
    assert not entry._spare_contexts.value


def test_results_share_no_memory_with_each_other_a_feed_or_a_variable(graph, engine):
    x, v = df.placeholder(np.float64, [None]), ab.Variable(np.zeros(10_000))
    y, feed = x + 1, np.ones(10_000)
    fetches, session = [x, y, y, y[::-1][::-1], v.assign(y)], df.Session(graph, engine)
    session.run(v.initializer)
    for result, expected in zip(session.run(fetches, {x: feed}), [1, 2, 2, 2, 2], strict=True):
        assert (result == expected).all()
        result[:] = -1
    assert (feed == 1).all() and (session.run(v) == 2).all()
