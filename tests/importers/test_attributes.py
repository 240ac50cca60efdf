"""Attributes that are easily taken for hints, but that decide what TensorFlow answers."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import (
    RESOURCE,
    VARIANT,
    Argument,
    AttributeName,
    FunctionName,
    FunctionRecord,
    Model,
)
from importers.records import F32, I32, const, node


@pytest.fixture
def opened(consumer, tmp_path):
    def opened(*nodes, functions=()):
        model = Model(nodes, {each.name: each for each in functions}, producer=1000)
        write_model(model, tmp_path / "graph.pb")
        return consumer(tmp_path / "graph.pb")

    return opened


def test_a_stack_holds_no_more_than_its_max_size(opened):
    run = opened(
        node("most", "Placeholder", dtype=I32, shape=()),
        const("x", 3),
        node("stack", "StackV2", "most", elem_type=F32),
        node("first", "StackPushV2", "stack", "x", T=F32),
        node("second", "StackPushV2", "stack", "first", T=F32),
        node("y", "StackPopV2", "stack", "^second", elem_type=F32),
    )
    assert run("y:0", {"most:0": 2}) == run("y:0", {"most:0": -1}) == 3
    for most in 0, 1:
        with pytest.raises(ab.ExecutionError, match=r"full|overflowed"):
            run("y:0", {"most:0": most})


def test_a_list_holds_no_more_than_its_max_num_elements_but_its_zeros_may(opened):
    def pushed(name, items):
        return (
            node(f"{name}/list", "TensorListPushBack", items, "x", element_dtype=F32),
            node(name, "TensorListStack", f"{name}/list", "shape", element_dtype=F32),
        )

    run = opened(
        node("most", "Placeholder", dtype=I32, shape=()),
        const("x", 3),
        const("shape", [], I32),
        node("empty", "EmptyTensorList", "shape", "most", element_dtype=F32, shape_type=I32),
        *pushed("one", "empty"),
        *pushed("two", "one/list"),
        node("zeros", "ZerosLike", "one/list", T=VARIANT),
        *pushed("after_zeros", "zeros"),
    )
    assert run("two:0", {"most:0": 2}).tolist() == run("two:0", {"most:0": -1}).tolist() == [3, 3]
    assert run("after_zeros:0", {"most:0": 1}).tolist() == [0, 3]
    with pytest.raises(ab.ExecutionError, match="full"):
        run("two:0", {"most:0": 1})


def test_a_print_stops_after_first_n_runs(opened, capfd):
    run = opened(
        node("x", "Placeholder", dtype=I32, shape=()),
        node("y", "Print", "x", "x", T=I32, U=[I32], message="seen", first_n=2),
    )
    assert [run("y:0", {"x:0": x}) for x in range(4)] == [0, 1, 2, 3]
    shown = "".join(capfd.readouterr())
    assert [f"seen[{x}]" in shown for x in range(4)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("most", "start", "ends"),
    [  # as TensorFlow 2.22 prints them
        (1, "[1...]...", "[[1 ... 3]\n ...\n [7 ... 9]]"),
        (4, "[1 2 3][4...]...", "[[1 2 3]\n [4 5 6]\n [7 8 9]]"),
        (-1, "[1 2 3][4 5 6][7 8 9]", "[[1 2 3]\n [4 5 6]\n [7 8 9]]"),
    ],
)
def test_prints_have_the_stream_and_the_form_that_they_name(opened, capfd, most, start, ends):
    run = opened(
        node("x", "Placeholder", dtype=I32, shape=(None, None)),
        node("y", "Print", "x", "x", T=I32, U=[I32], message="seen", summarize=most),
        node("text", "StringFormat", "x", T=[I32], summarize=most),
        node("say", "PrintV2", "text", output_stream="stdout", end="!"),
    )
    run(["y:0", "say"], {"x:0": np.arange(1, 10).reshape(3, 3)})
    out, err = capfd.readouterr()  # TensorFlow writes from C++, and logs there too
    assert out == f"{ends}!"
    assert f"seen[{start}]\n" in err.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("x", "most", "shown"),
    [  # as TensorFlow 2.22 prints them
        (np.float16([0.1, 65504]), 3, "0.0999755859 65504"),
        (np.complex64([1 + 2j, 3]), 1, "?..."),
        (np.zeros((2, 0), I32), 3, ""),
        (np.int32([1, 2]), 0, "..."),
    ],
)
def test_a_print_of_rarer_tensors(opened, capfd, x, most, shown):
    run = opened(
        node("x", "Placeholder", dtype=x.dtype, shape=x.shape),
        node("y", "Print", "x", "x", T=x.dtype, U=[x.dtype], message="seen", summarize=most),
    )
    run("y", {"x:0": x})
    assert f"seen[{shown}]" in capfd.readouterr().err.splitlines()


def test_calls_whose_attributes_only_print_alike_are_told_apart(engine, tmp_path):
    value = node("value", "Const", dtype=F32, value=AttributeName("table"))
    lookup = FunctionRecord("lookup", (), (Argument("y", F32),), (value,), {"y": "value:output:0"})
    tables = np.zeros((2, 2000), F32)
    tables[1, 1000] = 7
    calls = [
        node(name, "PartitionedCall", f=FunctionName("lookup", {"table": x}), Tin=[], Tout=[F32])
        for name, x in zip("ab", tables, strict=True)
    ]
    write_model(Model(tuple(calls), {"lookup": lookup}), tmp_path / "graph.pb")
    found = ab.load(tmp_path / "graph.pb", engine).run(["a:0", "b:0"])
    np.testing.assert_array_equal(found, tables)


def test_anonymous_variables_of_one_name_in_two_functions_share_nothing(opened):
    anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
    handle = node("v", "VarHandleOp", dtype=F32, shape=(), shared_name=anonymous)
    made = (Argument("made", RESOURCE),), (handle,), {"made": "v:resource:0"}
    run = opened(
        *(node(f"{name}/v", name) for name in "fg"),
        const("one", 1),
        const("two", 2),
        node("first", "AssignVariableOp", "f/v", "one", dtype=F32),
        node("second", "AssignVariableOp", "g/v", "two", "^first", dtype=F32),
        node("y", "ReadVariableOp", "f/v", "^second", dtype=F32),
        functions=[FunctionRecord(name, (), *made, is_stateful=True) for name in "fg"],
    )
    assert run("y:0") == 1
