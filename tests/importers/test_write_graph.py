"""Written dataflow graphs give the same answers in TensorFlow, and when loaded again."""

import json
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.importers.tensorflow.files.reading import read_model
from dataflow.replaying import RECORDED, graph_path, replay

MODELS = Path(__file__).parent / "models"
# Broadcasts need two devices, and a signature is no part of a GraphDef.
CASES = [
    folder.name
    for folder in sorted(RECORDED.iterdir())
    if folder.is_dir() and graph_path(folder).is_file() and "broadcast" not in folder.name
]
FORMS = {
    "loaded": lambda graph: graph,
    "lowered": df.lower,
    "structured": df.functionalize,
}


@pytest.fixture
def written(consumer, tmp_path):
    def written(graph, form="loaded"):
        df.write_graph(FORMS[form](graph), tmp_path / "graph.pb")
        return consumer(tmp_path / "graph.pb")

    return written


@pytest.mark.parametrize(
    ("consumer", "case", "form"),
    [("reference", case, form) for case, form in zip(CASES, cycle(FORMS))]
    + [
        pytest.param("tensorflow", case, form, marks=pytest.mark.peers)
        for case in CASES
        for form in FORMS
    ],
    indirect=["consumer"],
)
def test_recorded_graphs_keep_their_answers(written, case, form):
    graph = ab.load(graph_path(RECORDED / case)).graph
    if form == "structured":
        runs = json.loads((RECORDED / case / "case.json").read_text())["runs"]
        asked = {
            x.partition(":")[0] for run in runs for x in [*run["fetches"], *run.get("targets", [])]
        }
        if asked - {op.name for op in df.functionalize(graph).get_operations()}:
            pytest.skip("the case asks for a node inside a branch")
    replay(RECORDED / case, SimpleNamespace(run=written(graph, form)))


def test_loaded_nodes_are_written_as_they_were(tmp_path):
    source = graph_path(RECORDED / "greedy_decoder_v1")
    df.write_graph(ab.load(source).graph, tmp_path / "graph", as_text=True)
    before, after = read_model(source), read_model(tmp_path / "graph")
    assert (tmp_path / "graph").read_text().startswith("node {")
    assert before.producer == after.producer
    for old, new in zip(before.nodes, after.nodes, strict=True):
        assert (old.name, old.op, old.inputs) == (new.name, new.op, new.inputs)
        np.testing.assert_equal(dict(old.attrs), dict(new.attrs))


@pytest.mark.parametrize("form", FORMS)
def test_a_hand_wired_loop_with_calls_inside_its_frame(written, form):
    with df.Graph() as graph:
        limit = df.enter(df.placeholder(np.int32, name="limit"), "my loop", is_constant=True)
        count, _ = df.merge([df.enter(ab.constant(np.int32(0)), "my loop")] * 2)
        done, going = df.switch(count, df.loop_cond(count < limit))
        count.op.update_input(1, df.next_iteration(going + ab.max(ab.ones_like(going)) * 3))
        df.exit(done, name="y")
    run = written(graph, form)
    assert [run("y:0", {"limit:0": limit}) for limit in (0, 10)] == [0, 12]


def test_a_call_is_dead_if_any_input_is_even_one_that_it_ignores(written):
    with df.Graph() as graph:
        x = df.placeholder(np.float32, (2,), name="x")
        if_false, if_true = df.switch(x, df.placeholder(bool, (), name="p"))
        value, index = df.merge([ab.zeros_like(if_false), ab.ones_like(if_true)])
    run = written(graph)
    for side in (0, 1):
        found = run([value.name, index.name], {"x:0": [5, 6], "p:0": bool(side)})
        assert (found[0].tolist(), found[1]) == ([side, side], side)


@pytest.mark.parametrize("shape", [(), (2, 1, 3)])
def test_calls_on_tensors_of_unknown_rank(written, shape):
    def program(x, y):
        return [
            x * 2 + y,
            ab.where(x > 2, x, y),
            ab.sum(x),
            ab.zeros_like(x),
            x + np.float32([1, 2, 3]),
            x[..., None],
            ab.stack([x, x, x]),
            ab.function(lambda x: x / x.ndim)(x[None]),
        ]

    with df.Graph() as graph:
        outputs = program(*(df.placeholder(np.float32, name=name) for name in "xy"))
    x, y = np.arange(np.prod(shape), dtype="float32").reshape(shape), np.float32([[7], [8]])
    found = written(graph)([output.name for output in outputs], {"x:0": x, "y:0": y})
    for result, expected in zip(found, program(ab.constant(x), ab.constant(y)), strict=True):
        np.testing.assert_allclose(result, expected.numpy(), 1e-6, strict=True)


def test_only_a_call_that_is_not_elementwise_is_written_for_each_rank(written, tmp_path):
    with df.Graph() as graph:
        x = df.placeholder(np.float32, name="x")
        df.identity(ab.sum(ab.tanh(x) * x + 1, axis=1), name="y")
    run = written(graph)
    assert [node.op for node in read_model(tmp_path / "graph.pb").nodes].count("Case") == 1
    assert run("y:0", {"x:0": np.zeros((2, 3))}).tolist() == [3, 3]
    with pytest.raises(ab.ExecutionError):
        run("y:0", {"x:0": np.zeros(3)})


@pytest.mark.parametrize("form", ["loaded", "lowered"])
def test_structured_control_flow(written, form):
    table = np.arange(40.0)
    with df.Graph() as graph:
        n = df.placeholder(np.int64, (), name="n")

        def step(i, seen):
            ab.check(i < 6, "too many trips")
            extra = ab.switch_case(i, [lambda: ab.take(table, i[None]), lambda: seen * 2])
            return i + 1, ab.cond(i % 2 == 0, lambda: ab.concat([seen, extra]), lambda: seen + 1)

        df.identity(ab.while_loop(lambda i, _: i < n, step, (0, np.ones(1)))[1], name="y")
    run = written(graph, form)
    assert run("y:0", {"n:0": 0}).tolist() == [1]
    assert run("y:0", {"n:0": 3}).tolist() == [2, 1, 4, 2]
    with pytest.raises(ab.ExecutionError, match="too many trips"):
        run("y:0", {"n:0": 7})


@pytest.mark.parametrize("form", ["loaded", "lowered"])
def test_tensor_arrays_and_scans(written, form):
    with df.Graph() as graph:
        xs = df.placeholder(np.float32, (None, 2), name="xs")
        empty = ab.TensorArray(np.float32, dynamic_size=True)
        rows = ab.fori_loop(0, ab.shape(xs)[0], lambda i, rows: rows.write(i, xs[i] * 2), empty)
        _, totals = ab.scan(lambda total, x: (total + x, total), np.float32([0, 0]), xs)
        names = [rows.stack().name, rows.size().name, totals.name]
    doubled, size, totals = written(graph, form)(names, {"xs:0": [[1, 2], [3, 4], [5, 6]]})
    assert (doubled.tolist(), size) == ([[2, 4], [6, 8], [10, 12]], 3)
    assert totals.tolist() == [[0, 0], [1, 2], [4, 6]]


def test_variables_pass_through_frames_and_branches(written):
    with df.Graph() as graph:
        total = ab.Variable(np.int32([7, 8]), name="total")
        nine = df.enter(ab.constant(np.int32([9, 9])), "frame")
        df.exit(df.assign(df.enter(total, "frame", is_constant=True), nine), name="reset")
        p = df.placeholder(bool, (), name="p")
        df.identity(ab.cond(p, lambda: total.assign_add(1), lambda: total * 2), name="y")
        df.global_variables_initializer()
    run = written(graph)
    run("init")
    assert run("y:0", {"p:0": False}).tolist() == [14, 16]
    assert run("y:0", {"p:0": True}).tolist() == [8, 9]
    assert run("total:0").tolist() == [8, 9]
    assert run("reset:0").tolist() == [9, 9]


@pytest.mark.parametrize(
    ("name", "bias", "x", "y"),
    [
        ("checkpoint", "bias:0", "x:0", "y:0"),
        ("v1_text", "bias:0", "x:0", "y:0"),
        ("v2", "w:0", "serving_default_x:0", "StatefulPartitionedCall:0"),
    ],
)
def test_saved_and_changed_weights_travel_with_the_graph(written, name, bias, x, y):
    session, feeds = ab.load(MODELS / name), {x: np.eye(1, 140, 100, "float32")}
    assert written(session.graph)(y, feeds).tolist() == [[200.5, 200]]
    tuned = session.with_weights({bias: [10, 20]})
    assert written(tuned.graph)(y, feeds).tolist() == [[210, 221]]


def test_a_session_is_not_taken_for_its_graph(tmp_path):
    with pytest.raises(TypeError, match="session's `graph`"):
        df.write_graph(ab.load(MODELS / "v2"), tmp_path / "graph.pb")
