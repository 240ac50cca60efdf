"""A Computation as a GraphDef with structured control flow."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anabranch.api.computation import Computation
from anabranch.dataflow.nodes import Names
from anabranch.exporters.graphdef.body import PRODUCER, Body, Edge, File
from anabranch.exporters.graphdef.rules import Translation
from anabranch.exporters.graphdef.variables import add_resource_variable
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import Model
from anabranch.passes.legalise.expanding import expand
from anabranch.support.limits import deep_recursion
from anabranch.tracing.cells import Cell

_TENSOR_NAME = re.compile(r"([A-Za-z0-9.][\w./>-]*)(?::(\d{1,4}))?", re.ASCII)


def write_graphdef(
    computation: Computation,
    path: str | os.PathLike[str],
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Writes text if `path` ends in `.pbtxt`. A given name is a node's, or a tensor's: `split:1`.

    Variables start from their present values. Those that are only read become constants.
    """
    region = computation._region
    count = len(region.results) - len(computation._program.writes)
    if output_names is None:
        output_names = [f"output_{at}" for at in range(count)]
    if input_names is None:
        taken = Names(output_names)
        input_names = [taken.unique(_node_name(name)) for name in computation._input_names]
    inputs, outputs = list(map(_split, input_names)), list(map(_split, output_names))
    if (len(inputs), len(outputs)) != (len(computation._input_names), count):
        raise ValueError(f"give one name for each input and output of {computation!r}")

    file = File({}, reserved=[node for node, _ in inputs + outputs])
    graph, fed = file.graph, {}
    for (node, position), param in zip(inputs, region.params, strict=False):
        alone = position == 0 and sum(node == other for other, _ in inputs) == 1
        type_ = param.tensor_type
        attrs = {"dtype": type_.dtype, "shape": type_.known_shape}
        name = graph.add("Placeholder", [], attrs, name=node if alone else None)
        fed[node, position] = graph.output(name, 0, "", type_.dtype)
    if len(fed) < len(inputs):
        raise ValueError(f"two inputs have the same name: {list(input_names)}")
    _give_names(graph, {key: edge for key, edge in fed.items() if edge.node != key[0]})
    arguments = [graph.output(node, at, "", edge.dtype) for (node, at), edge in fed.items()]
    with deep_recursion():
        results = _write_program(graph, computation, arguments)

    # An output that is also an input has its name already.
    fetched = {key: edge for key, edge in zip(outputs, results, strict=True) if key not in fed}
    if clashes := {node for node, _ in fetched} & {node for node, _ in fed}:
        raise ValueError(f"the node {min(clashes)!r} cannot give both an input and an output")
    graph.after = graph.last_effect
    _give_names(graph, fetched)
    if not fetched:
        graph.forward(graph.names.unique("effects"), [])
    model = Model(tuple(graph.nodes), file.functions, producer=PRODUCER)
    write_model(model, path, as_text=Path(path).suffix.lower() == ".pbtxt")


def _write_program(graph: Body, computation: Computation, arguments: list[Edge]) -> list[Edge]:
    """Returns the results. What else must run before they are fetched is `graph.last_effect`."""
    program = computation._program
    handles: dict[Cell, Edge] = {}
    computation._expect_to_stand_alone()
    for cell in program.reads:
        value = cell.content.constant
        if cell not in program.writes:
            arguments.append(graph.constant(value))
            continue
        name = f"variable_{len(handles)}"
        attrs = {"dtype": value.dtype, "shape": (None,) * value.ndim, "shared_name": name}
        handles[cell] = add_resource_variable(graph, attrs, value)
        read = graph.op("ReadVariableOp", handles[cell], dtype=value.dtype)
        arguments.append(graph.op("EnsureShape", read, shape=value.shape))
    results = Translation(graph.file).region(expand(computation._region), arguments)

    # Variables change only once they have been read and the rest of the run has succeeded.
    done = [*graph.last_effect, *(edge.node for edge in arguments[len(computation._input_names) :])]
    done += [graph.identity(result, []).node for result in results] if handles else []
    count = len(results) - len(program.writes)
    for cell, value in zip(program.writes, results[count:], strict=True):
        if cell in handles:
            attrs = {"dtype": value.dtype}
            graph.last_effect += [
                graph.add("AssignVariableOp", [handles[cell], value], attrs, done)
            ]
    return results[:count]


def _node_name(parameter: str) -> str:
    """`state['h'][0]` becomes `state_h_0`."""
    name = re.sub(r"\W+", "_", re.sub(r"\W+$", "", parameter, flags=re.ASCII), flags=re.ASCII)
    return name if name[:1].isalnum() else f"input{name}"


def _split(name: str) -> tuple[str, int]:
    match = _TENSOR_NAME.fullmatch(name)
    if match is None:
        raise ValueError(f"{name!r} is not a name that TensorFlow accepts for a tensor")
    return match[1], int(match[2] or 0)


def _give_names(graph: Body, edges: dict[tuple[str, int], Edge]) -> None:
    """Adds a node for each name, whose outputs at the given positions are the edges."""
    groups: dict[str, dict[int, Edge]] = {}
    for (node, position), edge in edges.items():
        groups.setdefault(node, {})[position] = edge
    for node, group in groups.items():
        parts = [group.get(at) or graph.edge(0, np.int32) for at in range(max(group) + 1)]
        graph.forward(node, parts)
