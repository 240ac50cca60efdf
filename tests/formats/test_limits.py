"""Files that ask for a great deal are refused, in a process with little memory and time."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch.formats.records import Argument, FunctionName, FunctionRecord, Model, NodeRecord
from anabranch.formats.writing import write_model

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


def call(name, function, argument):
    attrs = {"f": FunctionName(function), "Tin": [INT32], "Tout": [INT32]}
    return NodeRecord(name, "PartitionedCall", (argument,), attrs)


def write_calls(path, depth, calls_in_each):
    """Each function calls the next one so many times, and the last one negates."""
    functions = {}
    for level in range(depth + 1):
        nodes, last = [], "x"
        for at in range(calls_in_each if level < depth else 0):
            nodes.append(call(f"call{at}", f"f{level + 1}", last))
            last = f"call{at}:output:0"
        if not nodes:
            nodes, last = [NodeRecord("negated", "Neg", ("x",), {"T": INT32})], "negated:y:0"
        signature = (Argument("x", INT32),), (Argument("y", INT32),)
        functions[f"f{level}"] = FunctionRecord(f"f{level}", *signature, tuple(nodes), {"y": last})
    write_model(Model((ONE, call("y", "f0", "one")), functions), path)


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
