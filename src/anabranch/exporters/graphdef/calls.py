"""The nodes of a hand-wired graph that hold a call of an anabranch function.

The call is traced and written as primitives. Tracing needs ranks, which a graph's tensor may lack.
An elementwise call is the same at every rank, as TensorFlow's ops broadcast. Any other is written
once for each rank, under a Case that picks one when the graph runs.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.dataflow.nodes import INT32, Node
from anabranch.exporters.graphdef.body import Body, Edge
from anabranch.exporters.graphdef.lists import pack, unpack
from anabranch.exporters.graphdef.rules import Translation
from anabranch.importers.tensorflow.files.records import Shape
from anabranch.ir.primitive import Fault
from anabranch.ir.types import ListType, TensorType
from anabranch.passes.legalise.expanding import expand
from anabranch.passes.pipeline import simplify
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.staging import Program, trace_program

_RANKS = range(6)
_OTHER_RANKS = Fault("this node was not written for inputs of the ranks {}: declare their shapes")


def write_call(body: Body, node: Node, inputs: Sequence[Edge]) -> list[Edge]:
    shapes = [tensor.shape for tensor in node.inputs]
    if None not in shapes:
        return _write(body, node, _trace(node, shapes), inputs)
    if any(isinstance(output.dtype, ListType) for output in node.outputs):
        raise UnsupportedError(
            f"node {node.origin!r} puts a tensor of unknown rank in a TensorArray. To write it,"
            " declare the shapes of the placeholders."
        )
    if program := _as_elementwise(node):
        return _write(body, node, program, inputs)
    return _write_each_rank(body, node, inputs)


def _trace(node: Node, shapes: Sequence[Any]) -> Program:
    pure = node.operation.pure
    assert pure is not None
    types = [
        x.dtype if isinstance(x.dtype, ListType) else TensorType(x.dtype, shape)
        for x, shape in zip(node.inputs, shapes, strict=True)
    ]
    program = trace_program(lambda tensors: pure(*tensors), types)
    return Program(simplify(program.region), program.reads, program.writes)


def _trace_if_valid(node: Node, shapes: Sequence[Shape]) -> Program | None:
    try:
        program = _trace(node, shapes)
    except (ValueError, IndexError, TypeError):
        return None
    return program if len(program.region.results) == len(node.outputs) else None


def _write(body: Body, node: Node, program: Program, inputs: Sequence[Edge]) -> list[Edge]:
    if program.writes:
        raise UnsupportedError(
            f"node {node.origin!r} assigns to a Variable that was made outside the graph, which a"
            " file cannot share. Make the Variable inside `with graph:`."
        )
    values = [body.constant(cell.content.constant) for cell in program.reads]
    arguments = [
        unpack(body, edge, tensor.dtype) if isinstance(tensor.dtype, ListType) else edge
        for edge, tensor in zip(inputs, node.inputs, strict=True)
    ]
    results = Translation(body.file).region(expand(program.region), [*arguments, *values])
    return [
        body.cast(x, output.dtype) if isinstance(x, Edge) else pack(body, x)
        for x, output in zip(results, node.outputs, strict=True)
    ]


def _as_elementwise(node: Node) -> Program | None:
    """The call on scalars, if it takes the very same steps on arrays of any shape."""
    programs, recipes = [], []
    for shape in (), (2,), (3, 4), (5, 6, 7):
        program = _trace_if_valid(node, [() if x.shape == () else shape for x in node.inputs])
        if program is None or not all(step.primitive.elementwise for step in program.region.nodes):
            return None
        region = program.region
        # The result takes its shape from its inputs, so it must be made from all of them.
        read = {value for step in region.nodes for value in step.inputs} | set(region.results)
        if [x.tensor_type.shape for x in region.results] != [shape] or set(region.params) - read:
            return None
        programs.append(program)
        recipes.append(str(_skeleton(program)))
    return programs[0] if len(set(recipes)) == 1 else None


def _skeleton(program: Program) -> list[Any]:
    """The program's steps, without their shapes."""
    region = program.region
    values = [*region.params, *(step.outputs[0] for step in region.nodes)]
    numbers = {value: number for number, value in enumerate(values)}
    return [
        (step.primitive, step.attrs, [numbers.get(x) or [x.constant] for x in step.inputs])
        for step in region.nodes
    ]


def _write_each_rank(body: Body, node: Node, inputs: Sequence[Edge]) -> list[Edge]:
    unranked = [at for at, tensor in enumerate(node.inputs) if tensor.shape is None]
    choices: Any = itertools.product(_RANKS, repeat=len(unranked))
    if len(unranked) > 2:
        choices = ((rank,) * len(unranked) for rank in _RANKS)
    programs = {}
    for ranks in choices:
        shapes = {at: (None,) * rank for at, rank in zip(unranked, ranks, strict=True)}
        known = [shapes.get(at, tensor.shape) for at, tensor in enumerate(node.inputs)]
        if program := _trace_if_valid(node, known):
            programs[ranks] = program
    if not programs:
        raise UnsupportedError(f"to write node {node.origin!r}, declare the shapes of its inputs")

    found = body.op("Pack", [body.op("Rank", inputs[at]) for at in unranked])
    matches = body.op("All", body.op("Equal", found, np.array([*programs], INT32)), 1)
    checks = body.check(body.op("Any", matches, 0), _OTHER_RANKS, found)
    index = body.op("ArgMax", body.cast(matches, INT32), 0, output_type=INT32)
    captures: dict[Edge, str] = {}
    built = []
    for program in programs.values():
        with Body(body.file, body, captures) as branch:
            built.append((branch, [*map(branch.local, _write(branch, node, program, inputs))]))
    attrs = {
        "branches": [branch.finish("rank", own, branch.last_effect) for branch, own in built],
        "Tin": [edge.dtype for edge in captures],
        "Tout": [output.dtype for output in node.outputs],
    }
    name = body.add("Case", [index, *captures], attrs, checks)
    body.last_effect = [name]
    return [body.output(name, at, f"output:{at}", dtype) for at, dtype in enumerate(attrs["Tout"])]
