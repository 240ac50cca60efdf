"""Files that ask for a great deal are refused, in a process with little memory and time."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch.dataflow import timeout as patience
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import (
    Argument,
    AttributeName,
    FunctionName,
    FunctionRecord,
    Model,
    NodeRecord,
)
from importers.records import F32, const, node

pytest.importorskip("resource")

INT32 = np.dtype("int32")
ONE = NodeRecord("one", "Const", (), {"dtype": INT32, "value": np.array(1, INT32)})
CHILD = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import anabranch as ab
try:
    print(ab.load(sys.argv[1], "native").run("y:0"))
except ab.Error as error:
    print(error)
"""


def call(name, called, argument, **passed):
    attrs = {"f": FunctionName(called, passed), "Tin": [INT32], "Tout": [INT32]}
    return NodeRecord(name, "PartitionedCall", (argument,), attrs)


def function(name, result, *nodes):
    signature = (Argument("x", INT32),), (Argument("y", INT32),)
    return {name: FunctionRecord(name, *signature, nodes, {"y": result})}


def chain_of_calls(depth, calls_in_each, **passed):
    """Each function calls the next one so many times, and the last one negates."""
    functions = function(f"f{depth}", "negated:y:0", node("negated", "Neg", "x", T=INT32))
    for level in range(depth):
        nodes, last = [], "x"
        for at in range(calls_in_each):
            nodes.append(call(f"call{at}", f"f{level + 1}", last, **passed))
            last = f"call{at}:output:0"
        functions |= function(f"f{level}", last, *nodes)
    return functions


def write_calls(path, depth, calls_in_each):
    write_model(Model((ONE, call("y", "f0", "one")), chain_of_calls(depth, calls_in_each)), path)


def huge_file(path):
    with path.open("wb") as file:
        file.truncate(2**31 + 1)


def huge_constant(path):
    shape = "dim { size: 1000000 }" * 2
    path.write_text(f"""node {{
        name: "y" op: "Const"
        attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
        attr {{ key: "value" value {{
            tensor {{ dtype: DT_FLOAT tensor_shape {{ {shape} }} float_val: 1 }} }} }}
    }}""")


def entry(number, content):
    """A field of protobuf's binary form, with its length in four bytes."""
    length = [len(content) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)] + [len(content) >> 21]
    return bytes([number << 3 | 2, *length]) + content


def many_nodes(*fields, number=1):
    """Writes 40 million empty nodes inside these fields. Parsed, they would take gigabytes."""

    def write(path):
        content = entry(number, b"\n\1a\x12\1B") + bytes([number << 3 | 2, 0]) * 40_000_000
        for field in reversed(fields):
            content = entry(field, content)
        path.write_bytes(b"\x08\1" * (fields == (2, 2)) + content)

    return write


def many_outputs(path):
    split = NodeRecord("y", "Split", ("one", "one"), {"T": INT32, "num_split": 2**31})
    write_model(Model((ONE, split)), path)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (huge_file, "ANABRANCH_MAX_FILE_BYTES"),
        (huge_constant, "ANABRANCH_MAX_CONSTANT_BYTES"),
        (many_nodes(), "ANABRANCH_MAX_NODES"),
        (many_nodes(2, 2), "ANABRANCH_MAX_NODES"),
        (many_nodes(2, 1, number=3), "ANABRANCH_MAX_NODES"),
        (lambda path: path.write_text("node {}" * 15_000_000), "ANABRANCH_MAX_NODES"),
        (many_outputs, "ANABRANCH_MAX_NODES"),
        (lambda path: write_calls(path, 60, 2), "ANABRANCH_MAX_NODES"),
        (lambda path: write_calls(path, 2500, 1), "ANABRANCH_MAX_NESTING"),
        (lambda path: write_calls(path, 1000, 1), "-1"),
    ],
    ids=[
        "file",
        "constant",
        "nodes",
        "nodes of a SavedModel",
        "nodes of a function",
        "nodes in text",
        "outputs",
        "doubling calls",
        "nesting",
        "within the limits",
    ],
)
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path, write, expected):
    write(tmp_path / "graph.pb")
    environment = os.environ | {
        "PYTHONPATH": str(Path(ab.__file__).parents[1]),
        "OPENBLAS_NUM_THREADS": "1",  # each thread's buffers count against the cap
        "ANABRANCH_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", CHILD, tmp_path / "graph.pb"]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    (tmp_path / "graph.pb").unlink()
    assert child.returncode == 0, child.stderr[-2000:]
    assert expected in child.stdout


def summed(nodes, output=0):
    return (
        *nodes,
        node("y", "AddN", *(f"{x.name}:{output}" for x in nodes), T=INT32, N=len(nodes)),
    )


PAIR = FunctionName("pair", {"first": AttributeName("A"), "second": AttributeName("A")})
EXPANDING = {
    "calls": Model(
        (ONE, *summed([call(f"n{at}", "f0", "one") for at in range(50)])), chain_of_calls(7, 2)
    ),
    "outputs": Model(
        (
            ONE,
            *summed(
                [node(f"n{k}", "Split", "one", "one", T=INT32, num_split=999) for k in range(50)]
            ),
        )
    ),
    "outputs of missing ops": Model(summed([node(f"n{at}", "Warp") for at in range(50)], 999)),
    "attributes": Model((ONE, call("y", "f0", "one", A=1)), chain_of_calls(40, 1, A=PAIR)),
}


@pytest.mark.parametrize("parts", EXPANDING)
def test_parts_that_are_each_within_the_limit_on_nodes_count_together(tmp_path, monkeypatch, parts):
    monkeypatch.setenv("ANABRANCH_MAX_NODES", "5000")
    write_model(EXPANDING[parts], tmp_path / "graph.pb")
    session = ab.load(tmp_path / "graph.pb")
    with pytest.raises(ab.UnsupportedError, match=r"expands to .*ANABRANCH_MAX_NODES"):
        session.run("y:0")
    if parts != "outputs of missing ops":
        assert session.run("one:0") == 1


def test_constants_that_repeat_a_value_count_together(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_MAX_CONSTANT_BYTES", "1000")
    tensor = "tensor { dtype: DT_INT32 tensor_shape { dim { size: 200 } } int_val: 1 }"
    attrs = 'attr { key: "dtype" value { type: DT_INT32 } }'
    attrs += f'attr {{ key: "value" value {{ {tensor} }} }}'
    text = "".join(f'node {{ name: "{name}" op: "Const" {attrs} }}' for name in "ab")
    (tmp_path / "graph.pbtxt").write_text(text)
    session = ab.load(tmp_path / "graph.pbtxt")
    assert session.run("a:0").sum() == 200
    with pytest.raises(ab.UnsupportedError, match=r"'b'.*ANABRANCH_MAX_CONSTANT_BYTES"):
        session.run("b:0")


@pytest.fixture
def loops_in_tests(tmp_path):
    """Loops of no trips, each in the test of another, which is traced twice: 2**25 in all."""

    def loop(name, test, start):
        return node(
            name, "While", start, T=[INT32], cond=FunctionName(test), body=FunctionName("f0")
        )

    functions = chain_of_calls(0, 0) | function("test25", "x")
    for level in range(25):
        functions |= function(f"test{level}", "w:output:0", loop("w", f"test{level + 1}", "x"))
    start = node("start", "Cast", "x", SrcT=F32, DstT=INT32)
    nodes = node("x", "Placeholder", dtype=F32), start, loop("y", "test0", "start")
    write_model(Model(nodes, functions), tmp_path / "graph.pb")
    return tmp_path / "graph.pb"


def test_a_graph_that_would_be_traced_too_often_is_interpreted(loops_in_tests, monkeypatch):
    monkeypatch.setenv("ANABRANCH_MAX_NODES", "500")
    with pytest.warns(RuntimeWarning, match="ANABRANCH_MAX_NODES"):
        assert ab.load(loops_in_tests).run("y:0", {"x:0": 0}) == 0


def test_a_timeout_ends_a_long_trace(loops_in_tests, monkeypatch):
    session = ab.load(loops_in_tests, "native")
    monkeypatch.setattr(patience, "_SECONDS", 0)
    with pytest.raises(TimeoutError):
        session.run("y:0", {"x:0": 0}, timeout=0.05)


def test_switches_that_nest_past_the_limit_are_interpreted(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_MAX_NESTING", "20")
    nodes = [node("s0", "Placeholder", dtype=F32)]
    for at in range(21):
        nodes += [
            const(f"k{at}", at),
            node(f"p{at}", "Less", "s0", f"k{at}", T=F32),
            node(f"s{at + 1}", "Switch", f"s{at}", f"p{at}", T=F32),
        ]
    write_model(Model(tuple(nodes)), tmp_path / "graph.pb")
    with pytest.warns(RuntimeWarning, match="21 deep.*ANABRANCH_MAX_NESTING"):
        assert ab.load(tmp_path / "graph.pb").run("s21:0", {"s0:0": 50}) == 50


def test_a_shape_of_millions_of_sizes_is_refused_before_it_is_taken_apart(tmp_path, engine):
    sizes = node("sizes", "Fill", "count", "one", T=INT32)
    nodes = ONE, const("count", [10**7], INT32), sizes, node("y", "Fill", "sizes", "one", T=INT32)
    write_model(Model(nodes), tmp_path / "graph.pb")
    with pytest.raises(ab.ExecutionError, match="too long for any rank"):
        ab.load(tmp_path / "graph.pb", engine).run("y:0")
