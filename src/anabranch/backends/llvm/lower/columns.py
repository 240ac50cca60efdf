"""Finds the matrices that a loop reads column by column, often enough to repay a transposed copy.

That is how a batch's lanes read when each of them walks along a row of its own.
"""

from collections.abc import Iterator, Mapping
from math import fsum, inf, prod

from anabranch.analysis.cost import TYPICAL_TRIPS, VECTOR, elements, guessed_count
from anabranch.analysis.loops import is_loop
from anabranch.analysis.queries import reachable, shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import TensorType
from anabranch.primitives import indexing

_FEWEST_PASSES = 4
_LARGEST_BYTES = 32 << 20


def read_by_columns(loop: Node) -> list[Value]:
    matrices = [value for value in loop.regions[0].captures if _may_gain(value)]
    nodes = list(loop.regions[0].walk()) if matrices else []
    read = {node.inputs[0] for node in nodes if _is_column(node)}
    matrices = [value for value in matrices if value in read]
    sources = {value: n.reads() for n in nodes for value in n.outputs} if matrices else {}
    return [
        value
        for value in matrices
        if fsum(_gains(loop, value, [], sources)) >= _FEWEST_PASSES * elements(value)
    ]


def _may_gain(value: Value) -> bool:
    type_ = value.type
    if not isinstance(type_, TensorType) or type_.rank != 2 or type_.count is None:
        return False
    return type_.shape[1] != 1 and type_.count * type_.dtype.itemsize <= _LARGEST_BYTES


def _is_column(node: Node) -> bool:
    if node.primitive is not indexing.slice_ or node.attrs["steps"] != (1, 1):
        return False
    return shape_of(node.outputs[0])[1] == 1 and elements(node.outputs[0]) >= VECTOR


def _gains(
    node: Node, matrix: Value, loops: list[Node], sources: Mapping[Value, list[Value]]
) -> Iterator[float]:
    """For each use, how many elements the copy makes quicker to read, or slower if negative."""
    if matrix in node.inputs and node.primitive is indexing.slice_:
        starts, part = reachable(node.inputs[1:], sources), elements(node.outputs[0])
        moving = [loop for loop in loops if not starts.isdisjoint(loop.regions[0].params)]
        once = min(part * guessed_count([_trips(loop) for loop in moving]), elements(matrix))
        count = once * prod(_trips(loop) or TYPICAL_TRIPS for loop in loops if loop not in moving)
        yield count if _is_column(node) else -count * (_FEWEST_PASSES if part > 1 else 0.25)
        return
    is_passed_on = any(matrix in region.results for region in node.regions)
    if matrix in node.inputs or is_passed_on or node.primitive is regions.call:
        yield -inf  # it may need to be dense
        return
    for region in () if node.attrs.get("rare") else node.regions:
        for inner in region.nodes:
            if matrix in inner.reads():
                yield from _gains(
                    inner, matrix, [*loops, node] if is_loop(node) else loops, sources
                )


def _trips(loop: Node) -> int | None:
    count = loop.inputs[0].constant
    return None if count is None or loop.attrs.get("tested") else int(count)
