"""Graph files, sound and damaged, as far as their records."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.reading import read_model
from anabranch.importers.tensorflow.files.records import (
    RESOURCE,
    STRING,
    Argument,
    AttributeName,
    FunctionName,
    FunctionRecord,
    Model,
    NodeRecord,
)
from anabranch.support.errors import GraphError, UnsupportedError

MODELS = Path(__file__).parent / "models"
ROMAN = Path(__file__).parents[2] / "examples" / "roman.pb"
TEXT = """# two nodes
node { name: "a" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node {
  name: "y"
  op: "Identity"
  input: "a"
}
"""


def read(folder, content, name="graph.pbtxt"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_model(path)


def constant(folder, dtype, sizes, values):
    dims = "".join(f"dim {{ size: {size} }}" for size in sizes)
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {values} }}"
    text = f'node {{ name: "a" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}'
    return read(folder, text).nodes[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.pbtxt", TEXT.replace("\n", "\r\n")),
        ("mac.pbtxt", TEXT.replace("\n", "\r")),
        ("marked.pbtxt", "\ufeff" + TEXT),
        ("text.pb", TEXT),
        ("angled.pbtxt", TEXT.replace("{", "<").replace("}", ">")),
    ],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, name, content):
    a, y = read(tmp_path, content, name).nodes
    assert (a.name, a.op, dict(a.attrs)) == ("a", "Placeholder", {"dtype": np.float32})
    assert (y.name, y.op, y.inputs) == ("y", "Identity", ("a",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no nodes"),
        (TEXT.replace("input:", "inptu:"), 'line 6: .*no field named "inptu"'),
        (TEXT[:-3], "the brace on line 3 is unclosed"),
        (TEXT.replace("two", "tw\xf6").encode("latin-1"), "line 1: the text is not UTF-8"),
        (TEXT.encode("utf-16"), "UTF-16"),
        ("node { attr { value { func {" + " attr { value { func {" * 50_000, "nest too deeply"),
        (ROMAN.read_bytes()[:5000], "ends early, at byte 5000"),
        (b"\x0f\x01\x02\x03", "damaged, or is not a TensorFlow file: the entry at byte 0"),
        (b"\x89HDF\r\n\x1a\n", "Keras HDF5"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ((MODELS / "v2" / "saved_model.pb").read_bytes(), "is a SavedModel.*load that folder"),
        (TEXT + 'library { function { ret { key: "a" } } function {} }', "two different functions"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    with pytest.raises(GraphError, match=f"(?s)model.pb.*{message}"):
        read(tmp_path, content, "model.pb")


def test_an_error_does_not_quote_a_whole_line_of_weights(tmp_path):
    with pytest.raises(GraphError) as caught:
        constant(tmp_path, "DT_FLOAT", [1], "float_val: 1 " * 5000 + "float_val: one")
    assert len(str(caught.value)) < 500


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "saved_model.pb")
    with pytest.raises(GraphError, match="not a regular file"):
        read_model(tmp_path)


def test_a_folder_without_a_model_points_at_those_nearby():
    with pytest.raises(GraphError, match=r"no saved_model\.pb\. Did you mean .*v2"):
        read_model(MODELS)


@pytest.mark.parametrize(
    ("dtype", "sizes", "values", "expected"),
    [
        ("DT_INT32", [4], "int_val: 1 int_val: 2", np.int32([1, 2, 2, 2])),
        ("DT_DOUBLE", [2, 1], "", np.zeros((2, 1))),
        ("DT_FLOAT", [0, 3], "", np.zeros((0, 3), "float32")),
        ("DT_FLOAT", [3], "float_val: [-inf, nan, 0.1]", np.float32([-np.inf, np.nan, 0.1])),
        ("DT_INT8", [], "int_val: -128", np.int8(-128)),
        ("DT_UINT64", [], f"uint64_val: {2**64 - 1}", np.uint64(2**64 - 1)),
        ("DT_HALF", [1], "half_val: 15872", np.float16([1.5])),
        ("DT_COMPLEX64", [], "scomplex_val: [1, -2]", np.complex64(1 - 2j)),
        ("DT_INT16", [2], r'tensor_content: "\001\002\377\377"', np.int16([513, -1])),
        ("DT_BOOL", [2], r'tensor_content: "\000\007"', np.array([False, True])),
    ],
)
def test_constants_decode_as_in_tensorflow(tmp_path, dtype, sizes, values, expected):
    value = constant(tmp_path, dtype, sizes, values).attrs["value"]
    assert (value.dtype, value.shape) == (expected.dtype, expected.shape)
    assert value.tobytes() == expected.tobytes()
    assert not value.flags.writeable


@pytest.mark.parametrize(
    ("dtype", "sizes", "values", "error", "message"),
    [
        ("DT_FLOAT", [10**6] * 2, "float_val: 1", UnsupportedError, "4,000,000,000,000 bytes"),
        ("DT_FLOAT", [2**40] * 2, "", GraphError, "too many elements"),
        ("DT_FLOAT", [0, 2**40, 2**40], "", GraphError, "too many elements"),
        ("DT_FLOAT", [1] * 65, "", UnsupportedError, "65 dimensions"),
        ("DT_FLOAT", [-3], "", GraphError, "negative dimension -3"),
        ("DT_INT32", [4], 'tensor_content: "12345678"', GraphError, "16 bytes expected.*8 found"),
        ("DT_INT32", [2], "int_val: [1, 2, 3, 4]", GraphError, "2 values expected.*4 found"),
        ("DT_INT64", [], "int_val: 1", GraphError, "belong in int64_val, not in int_val"),
        ("DT_INT4", [], "", UnsupportedError, "int4"),
    ],
)
def test_a_bad_constant_is_refused_only_once_it_is_read(
    tmp_path, dtype, sizes, values, error, message
):
    node = constant(tmp_path, dtype, sizes, values)
    assert "value" in node.attrs
    with pytest.raises(error, match=f"node 'a'.*{message}"):
        node.attrs["value"]


@pytest.mark.parametrize("as_text", [False, True])
def test_every_kind_of_attribute_survives_writing(tmp_path, as_text):
    attrs = {
        "text": "caf\xe9\n\udcff",
        "number": -(2**63),
        "real": 0.25,
        "flag": False,
        "type": RESOURCE,
        "scalar": (),
        "partial": (None, 3),
        "unranked": None,
        "function": FunctionName("f", {"T": np.dtype("uint8")}),
        "inherited": AttributeName("T"),
        "none": [],
        "numbers": [1, 2],
        "shapes": [(2,), None],
        "types": [STRING, np.dtype("float64")],
    }
    function = FunctionRecord(
        "f",
        (Argument("x", None, "T"),),
        (Argument("y", np.dtype("int32")),),
        (NodeRecord("n", "NoOp"),),
        {"y": "x"},
        ("n",),
        is_stateful=True,
    )
    node = NodeRecord("a", "Op", ("b:1", "^c"), attrs, "/cpu:1")
    write_model(Model((node,), {"f": function}, producer=27), tmp_path / "first", as_text)
    model = read_model(tmp_path / "first")

    (found,), restored = model.nodes, model.functions["f"]
    assert (found.inputs, found.device, dict(found.attrs)) == (node.inputs, node.device, attrs)
    assert model.producer == 27
    for field in "inputs", "outputs", "returns", "control_returns", "is_stateful":
        assert getattr(restored, field) == getattr(function, field)

    words = np.array([b"a\0", b""], STRING)
    write_model(Model((found.with_attrs(real=words),)), tmp_path / "second", as_text)
    changed = dict(read_model(tmp_path / "second").nodes[0].attrs)
    assert changed.pop("real").tolist() == [b"a\0", b""]
    assert changed | {"real": 0.25} == attrs


@pytest.mark.parametrize(("limit", "message"), [("FILE_BYTES", "bytes"), ("NODES", "2 nodes")])
def test_limits_are_adjustable(tmp_path, monkeypatch, limit, message):
    monkeypatch.setenv(f"ANABRANCH_MAX_{limit}", "1")
    with pytest.raises(UnsupportedError, match=f"{message}, past .* ANABRANCH_MAX_{limit}"):
        read(tmp_path, TEXT)


@pytest.mark.parametrize("nodes", ["node {} node <> node: {}", "node: [{}, {}, {}, {}]"])
def test_nodes_in_text_are_counted_before_it_is_parsed(tmp_path, monkeypatch, nodes):
    monkeypatch.setenv("ANABRANCH_MAX_NODES", "2")
    with pytest.raises(UnsupportedError, match="at least 3 nodes"):
        read(tmp_path, f"misspelt: 1 {nodes}")


def test_a_large_file_just_within_the_limit_on_nodes_is_read(monkeypatch):
    model = read_model(MODELS / "v2")
    count = len(model.nodes) + sum(len(each.nodes) + 1 for each in model.functions.values())
    monkeypatch.setenv("ANABRANCH_MAX_NODES", str(count))
    assert len(read_model(MODELS / "v2").nodes) == len(model.nodes)
    monkeypatch.setenv("ANABRANCH_MAX_NODES", str(count - 1))
    with pytest.raises(UnsupportedError, match=f"at least {count} nodes"):
        read_model(MODELS / "v2")


def test_recorded_graphs_have_the_tensors_that_their_cases_name(shared):
    cases = sorted((shared / "graphs").glob("*/*/case.json"))
    assert cases
    for path in cases:
        case = json.loads(path.read_text())
        model = read_model(path.parent / case["graph"])
        nodes = {node.name for node in model.nodes}
        for run in case["runs"]:
            if "signature" in run:
                assert set(run["fetches"]) <= set(model.signatures[run["signature"]].outputs)
            else:
                assert {name.partition(":")[0] for name in run["fetches"]} <= nodes
