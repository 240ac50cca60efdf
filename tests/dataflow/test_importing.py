"""Files with forms that the recordings lack, written here from plain records."""

from dataclasses import replace

import numpy as np
import pytest

import anabranch as ab
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import (
    RESOURCE,
    STRING,
    Argument,
    AttributeName,
    FunctionName,
    FunctionRecord,
    Model,
    OpaqueType,
)
from importers.records import F32, I32, const, node

BOOL = np.dtype(bool)


def feed(name, dtype):
    return node(name, "Placeholder", dtype=dtype)


def function(name, inputs, result, *nodes):
    arguments = tuple(Argument(*each) for each in inputs)
    output = Argument("out", arguments[-1].dtype, arguments[-1].type_attr)
    return FunctionRecord(name, arguments, (output,), nodes, {"out": result})


@pytest.fixture
def load(tmp_path, engine):
    def load(*nodes, functions=()):
        model = Model(nodes, {each.name: each for each in functions}, producer=1000)
        write_model(model, tmp_path / "graph.pb", False)
        return ab.load(tmp_path / "graph.pb", engine)

    return load


def test_an_update_of_nan_leaves_a_maximum_as_it_was(load):
    """As TensorFlow 2.22 answers."""
    session = load(
        node("v", "VariableV2", dtype=F32, shape=(3,)),
        const("start", [np.nan, 1, 1]),
        node("set", "Assign", "v", "start", T=F32),
        const("at", [0, 1, 2, 2], I32),
        const("updates", [5, np.nan, np.nan, 2]),
        node("y", "ScatterMax", "set", "at", "updates", T=F32, Tindices=I32),
    )
    np.testing.assert_equal(session.run("y:0"), [np.nan, 1, 2])


def test_missing_ops_are_listed_together_and_only_where_needed(load):
    session = load(
        feed("x", F32),
        const("training", False, BOOL),
        node("fork", "Switch", "x", "training", T=F32),
        node("noise", "Jitter", "fork:1"),
        node("calm", "Merge", "fork", "noise", T=F32, N=2),
        node("a", "Warp", "calm"),
        node("b", "Cast", "calm", SrcT=F32, DstT=OpaqueType("int4")),
        node("unused", "Log10", "x"),
    )
    assert session.run("calm:0", {"x:0": 2}) == 2
    with pytest.raises(ab.UnsupportedError) as caught:
        session.run(["a:0", "b:0"], {"x:0": 2})
    assert str(caught.value).splitlines()[1:] == [
        "  Cast on int4, in node 'b'",
        "  Warp, in node 'a'",
    ]
    with pytest.raises(ab.UnsupportedError, match="Jitter"):
        session.run("calm:0", {"x:0": 2, "training:0": True})


def test_batch_norm_that_was_frozen_with_its_training_branch(load):
    """Freezing turns the moving mean into a constant, and leaves the op that assigns to it."""
    statistics = [const(x, [v]) for x, v in (("scale", 2), ("offset", 0), ("mean", 1), ("var", 4))]
    session = load(
        feed("x", F32),
        const("training", False, BOOL),
        *statistics,
        node("fork", "Switch", "x", "training", T=F32),
        node("moving", "RefSwitch", "mean", "training", T=F32),
        node("update", "AssignSub", "moving:1", "offset", T=F32),
        node("train", "Identity", "fork:1", "^update", T=F32),
        node(
            "infer",
            "FusedBatchNorm",
            "fork",
            *(x.name for x in statistics),
            T=F32,
            is_training=False,
        ),
        node("y", "Merge", "infer", "train", T=F32, N=2),
    )
    for flag in {}, {"training:0": False}:
        found = session.run("y:0", {"x:0": [[[[5]]]], **flag})
        assert found.item() == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize("version", ["", "V2"])
def test_the_first_versions_of_tensor_arrays(load, version):
    session = load(
        feed("x", F32),
        const("size", 3, I32),
        const("at", [2, 0, 1], I32),
        const("one", 1, I32),
        const("flow", 0),
        node("array", f"TensorArray{version}", "size", dtype=F32, clear_after_read=False),
        node("full", f"TensorArrayScatter{version}", "array", "at", "x", "flow", T=F32),
        node("item", f"TensorArrayRead{version}", "array", "one", "full", dtype=F32),
        node("grad", f"TensorArrayGrad{version}", "array", "full", source="g"),
        node("once", f"TensorArrayWrite{version}", "grad", "one", "item", "full", T=F32),
        node("twice", f"TensorArrayWrite{version}", "grad", "one", "item", "once", T=F32),
        node("y", f"TensorArrayGather{version}", "grad", "at", "twice", dtype=F32),
    )
    assert session.run("y:0", {"x:0": [10, 20, 30]}).tolist() == [0, 0, 60]


def test_a_generic_function_is_called_by_its_name(load):
    double = function(
        "Double",
        [("a", None, "T")],
        "sum:z:0",
        node("sum", "AddV2", "a", "a", T=AttributeName("T")),
    )
    nodes = const("x", 1.5), const("n", 4, I32)
    calls = node("y", "Double", "x", T=F32), node("m", "Double", "n", T=I32)
    assert load(*nodes, *calls, functions=[double]).run(["y:0", "m:0"]) == [3, 8]


def test_a_branch_returns_one_of_two_resources(load):
    def handle(name):
        return node(name, "VarHandleOp", dtype=F32, shape=(), shared_name=name)

    both = [("a", RESOURCE), ("b", RESOURCE)]
    branches = {"then_branch": FunctionName("first"), "else_branch": FunctionName("second")}
    session = load(
        *map(handle, "ab"),
        feed("p", BOOL),
        feed("x", F32),
        node(
            "pick", "If", "p", "a", "b", Tcond=BOOL, Tin=[RESOURCE] * 2, Tout=[RESOURCE], **branches
        ),
        node("store", "AssignVariableOp", "pick", "x", dtype=F32),
        *(node(f"read_{name}", "ReadVariableOp", name, dtype=F32) for name in "ab"),
        functions=[function("first", both, "a"), function("second", both, "b")],
    )
    session.run("store", {"p:0": False, "x:0": 2})
    with pytest.raises(ab.ExecutionError, match="'a' is not initialized"):
        session.run("read_a:0")
    session.run("store", {"p:0": True, "x:0": 1})
    assert session.run(["read_a:0", "read_b:0"]) == [1, 2]
    assert session.run("read_a:0", {"a:0": 7}) == 7
    assert session.weights() == {"a:0": 1, "b:0": 2}


def test_a_fed_string_reaches_the_message_of_an_assertion(load):
    session = load(
        feed("ok", BOOL),
        feed("text", STRING),
        const("x", [1, 2]),
        node("check", "Assert", "ok", "text", "x", T=[STRING, F32]),
    )
    assert session.run(["check", "text:0"], {"ok:0": True, "text:0": "fine"}) == [None, b"fine"]
    with pytest.raises(ab.ExecutionError, match=r"assertion failed: \[a \{b\}\] \[\[1\. 2\.\]\]"):
        session.run(["check", "text:0"], {"ok:0": False, "text:0": "a {b}"})


def test_functions_nested_deeply(load):
    inputs, depth = [("p", BOOL), ("x", F32)], 1000

    def branch_to(level):
        names = {"then_branch": FunctionName(f"f{level}"), "else_branch": FunctionName("stop")}
        return node("y", "If", "p", "p", "x", Tcond=BOOL, Tin=[BOOL, F32], Tout=[F32], **names)

    functions = [function(f"f{at}", inputs, "y:output:0", branch_to(at + 1)) for at in range(depth)]
    functions += [
        function(f"f{depth}", inputs, "y:y:0", node("y", "Neg", "x", T=F32)),
        function("stop", inputs, "x"),
    ]
    session = load(feed("p", BOOL), feed("x", F32), branch_to(0), functions=functions)
    assert [session.run("y:0", {"p:0": p, "x:0": 3}) for p in (True, False)] == [-3, 3]


def test_collectives_of_both_versions(load):
    keys = {"group_size": 2, "group_key": 1, "timeout_seconds": 30.0, "T": F32}
    nodes = [const(f"k{number}", number, I32) for number in (1, 2, 3, 4, 5)]
    nodes += [const("x0", [1, 8]), const("x1", [3, 2]), const("shape", [2], I32)]
    for at in 0, 1:
        x, options = f"x{at}", {"T": F32, "timeout_seconds": 30.0}
        placed = [
            node(
                f"mean{at}",
                "CollectiveReduce",
                x,
                instance_key=1,
                merge_op="Add",
                final_op="Div",
                **keys,
            ),
            node(f"all{at}", "CollectiveGather", x, instance_key=2, shape=(2,), **keys),
            node(
                f"max{at}",
                "CollectiveReduceV2",
                x,
                "k2",
                "k1",
                "k3",
                merge_op="Max",
                final_op="Id",
                **options,
            ),
            node(f"both{at}", "CollectiveGatherV2", x, "k2", "k1", "k4", **options),
            node("sent0", "CollectiveBcastSendV2", x, "k2", "k1", "k5", **options)
            if at == 0
            else node("sent1", "CollectiveBcastRecvV2", "k2", "k1", "k5", "shape", **options),
        ]
        nodes += [replace(each, device=f"/device:CPU:{at}") for each in placed]
    fetches = [
        [f"{name}{at}:0" for name in ("mean", "all", "max", "both", "sent")] for at in (0, 1)
    ]
    for results in load(*nodes).run(fetches):
        assert [x.tolist() for x in results] == [[2, 5], [1, 8, 3, 2], [3, 8], [1, 8, 3, 2], [1, 8]]
