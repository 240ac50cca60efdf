"""How the time to a first answer grows with the size of a graph.

Each graph is written to a file, and a fresh process opens it and runs it twice. The times are of
CPU, with the compile cache off and imports left out. TensorFlow is timed too if it is installed.
"""

import importlib
import importlib.util
import resource
import tempfile
from pathlib import Path

import numpy as np

from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import (
    Argument,
    FunctionName,
    FunctionRecord,
    Model,
    NodeRecord,
)
from harness.timing import in_new_process, timed
from suites.serving import OPENERS

FLOAT, INT, BOOL = np.dtype("float32"), np.dtype("int32"), np.dtype(bool)
X = np.linspace(0, 1, 4, dtype=FLOAT)


def node(name, op, *inputs, **attrs):
    return NodeRecord(name, op, inputs, attrs)


def constant(name, value, dtype=FLOAT):
    return node(name, "Const", value=np.array(value, dtype), dtype=dtype)


def graph(nodes, last, functions=()):
    x = node("x", "Placeholder", dtype=FLOAT, shape=X.shape)
    index = node("index", "Placeholder", dtype=INT, shape=())
    everything = (x, index, *nodes, node("y", "Identity", last, T=FLOAT))
    return Model(everything, {each.name: each for each in functions}, producer=1000)


def chain(length):
    """Additions and sines in turn."""
    nodes, last, expected = [constant("c", 0.5)], "x", X
    for at in range(length):
        inputs = ("Sin", last) if at % 2 else ("AddV2", last, "c")
        nodes.append(node(last := f"n{at}", *inputs, T=FLOAT))
        expected = np.sin(expected) if at % 2 else expected + FLOAT.type(0.5)
    return graph(nodes, last), expected


def wide_sum(parts):
    """Many multiples of x, stacked and then added up."""
    nodes = [constant(f"k{k}", k) for k in range(parts)]
    nodes += [node(f"m{k}", "Mul", "x", f"k{k}", T=FLOAT) for k in range(parts)]
    nodes += [
        node("stack", "Pack", *(f"m{k}" for k in range(parts)), T=FLOAT, N=parts),
        constant("axis", 0, INT),
        node("sum", "Sum", "stack", "axis", T=FLOAT),
    ]
    return graph(nodes, "sum"), X * sum(range(parts))


def switch(branches):
    """Branch k multiplies by k."""
    functions = [
        FunctionRecord(
            f"branch{k}",
            (Argument("a", FLOAT),),
            (Argument("b", FLOAT),),
            (constant("k", k), node("m", "Mul", "a", "k:output:0", T=FLOAT)),
            {"b": "m:z:0"},
        )
        for k in range(branches)
    ]
    names = [FunctionName(each.name) for each in functions]
    case = node("case", "Case", "index", "x", branches=names, Tin=[FLOAT], Tout=[FLOAT])
    return graph([case], "case", functions), X * 77


def nested_switches(depth):
    """Each level goes deeper while the index is above 0, and adds 1 on the way out."""
    nodes, value, index = [constant("zero", 0, INT)], "x", "index"
    for at in range(depth):
        after = f"^i{at - 1}" if at else "^zero"
        nodes += [
            NodeRecord(f"k{at}", "Const", (after,), {"value": np.array(at, INT), "dtype": INT}),
            node(f"p{at}", "Greater", index, f"k{at}", T=INT),
            node(f"s{at}", "Switch", value, f"p{at}", T=FLOAT),
            node(f"t{at}", "Switch", index, f"p{at}", T=INT),
            node(index := f"i{at}", "Identity", f"t{at}:1", T=INT),
        ]
        value = f"s{at}:1"
    nodes.append(constant("one", 1))
    for at in reversed(range(depth)):
        nodes.append(node(f"a{at}", "AddV2", value, "one", T=FLOAT))
        nodes.append(node(value := f"m{at}", "Merge", f"s{at}", f"a{at}", T=FLOAT, N=2))
    return graph(nodes, value), X + min(77, depth)


def nested_frames(depth):
    """Each frame makes one trip, and the innermost adds 1."""
    nodes, value, flag = [constant("yes", True, BOOL)], "x", "yes"
    for at in range(depth):
        for name, source, dtype in (f"v{at}", value, FLOAT), (f"g{at}", flag, BOOL):
            nodes += [
                node(f"{name}/enter", "Enter", source, T=dtype, frame_name=f"f{at}"),
                node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next", T=dtype, N=2),
                node(name, "Switch", f"{name}/merge", f"c{at}", T=dtype),
            ]
        value, flag = f"v{at}:1", f"g{at}:1"
        nodes += [
            node(f"c{at}", "LoopCond", f"g{at}/merge"),
            node(f"not{at}", "LogicalNot", flag),
            node(f"g{at}/next", "NextIteration", f"not{at}", T=BOOL),
        ]
    nodes += [
        node("ones", "OnesLike", value, T=FLOAT),
        node("sum", "AddV2", value, "ones", T=FLOAT),
    ]
    value = "sum"
    for at in reversed(range(depth)):
        nodes.append(node(f"v{at}/next", "NextIteration", value, T=FLOAT))
        nodes.append(node(value := f"exit{at}", "Exit", f"v{at}", T=FLOAT))
    return graph(nodes, value), X + 1


GRAPHS = {
    "chain-10000": lambda: chain(10_000),
    "chain-100000": lambda: chain(100_000),
    "stack-1000": lambda: wide_sum(1000),
    "stack-10000": lambda: wide_sum(10_000),
    "switch-100": lambda: switch(100),
    "switch-1000": lambda: switch(1000),
    "nested-switches-1000": lambda: nested_switches(1000),
    "nested-frames-1000": lambda: nested_frames(1000),
}


def measure(system, path, expected):
    importlib.import_module(system)
    opening, session = timed(lambda: OPENERS[system](path))
    (first, _), (second, result) = (
        timed(lambda: session.run("y:0", {"x:0": X, "index:0": 77})) for _ in range(2)
    )
    first += opening
    np.testing.assert_allclose(result, expected, rtol=1e-4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"first answer {first:7.2f} s   next run {second * 1e3:8.3f} ms   peak {peak:5.0f} MB"


def add_arguments(parser):
    parser.add_argument(
        "names", nargs="*", default=list(GRAPHS), metavar="NAME", help=", ".join(GRAPHS)
    )
    parser.add_argument("--only", choices=list(OPENERS))


def run(options):
    systems = [options.only] if options.only else list(filter(importlib.util.find_spec, OPENERS))
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            model, expected = GRAPHS[name]()
            write_model(model, path := Path(folder) / "graph.pb", False)
            for system in systems:
                figures = in_new_process(measure, system, path, expected)
                print(f"{name:22}{system:12}{figures}", flush=True)
