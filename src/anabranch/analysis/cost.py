"""Estimates of time, memory and code, for choices that affect only speed."""

import math
from collections.abc import Sequence
from typing import Any

from anabranch.analysis.loops import is_loop
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.regions import MOST_TRIPS
from anabranch.ir.types import TensorType
from anabranch.primitives import layout, reductions
from anabranch.primitives.subroutines import subroutine

VECTOR = 8  # elements in a vector, on a middling machine
TYPICAL_TRIPS, _TYPICAL_SIZE = 16, 1000  # assumed where the program does not say
_TENSOR_CODE = 3
_REPEATABLE_NODES, _FEW_ELEMENTS = 400, 4


def guessed_count(shape: Sequence[Any]) -> int:
    return math.prod([size if isinstance(size, int) else _TYPICAL_SIZE for size in shape])


def elements(value: Value) -> int:
    return guessed_count(value.type.shape) if isinstance(value.type, TensorType) else 1


def estimated_bytes(value: Value) -> int:
    if not isinstance(value.type, TensorType):
        return _TYPICAL_SIZE**3
    return elements(value) * value.type.dtype.itemsize


def has_at_most(value: Value, most: int) -> bool:
    """Whether it is a tensor that is known to have no more elements."""
    count = value.type.count if isinstance(value.type, TensorType) else None
    return count is not None and count <= most


def is_over_elements(loop: Node, fewest_trips: int) -> bool:
    """Whether a loop may be long, and has a body of scalar code that is worth writing twice."""
    count, nodes = loop.inputs[0].constant, list(loop.regions[0].walk())
    made = (v for n in nodes if not (n.regions or n.primitive.update) for v in n.outputs)
    return (
        (count is None or fewest_trips <= count < MOST_TRIPS)
        and len(nodes) <= _REPEATABLE_NODES
        and all(has_at_most(value, _FEW_ELEMENTS) for value in made)
    )


def _touched(node: Node) -> Sequence[Value]:
    if node.primitive.update:
        return node.inputs[1:]
    return (*node.inputs[node.primitive.reads_part :], *node.outputs)


def operations(node: Node) -> int:
    """How many elements a node without regions works on, or multiplications a product takes."""
    if node.primitive is reductions.matmul:
        return elements(node.inputs[0]) * guessed_count(node.inputs[1].tensor_type.shape[-1:])
    return max(map(elements, _touched(node)), default=0)


def instructions(node: Node, lanes: int = VECTOR) -> int:
    return node.primitive.cost * math.ceil(operations(node) / lanes)


def guessed_trips(loop: Node) -> int:
    count = loop.inputs[0].constant
    trips = _TYPICAL_SIZE if count is None else int(count)
    return min(trips, TYPICAL_TRIPS) if loop.attrs.get("tested") else trips


def guessed_instructions(nodes: Sequence[Node]) -> int:
    total = 0
    for node in nodes:
        inside = max((guessed_instructions(region.nodes) for region in node.regions), default=0)
        if is_loop(node):
            inside *= guessed_trips(node)
        total += inside if node.regions else instructions(node)
    return total


class Work:
    """The vector operations that nodes take at most: infinite if sizes or trips are unknown."""

    def __init__(self) -> None:
        self._regions: dict[Region, float] = {}

    def __call__(self, node: Node) -> float:
        if node.regions:
            trips = node.inputs[0].constant if is_loop(node) else 1
            return math.inf if trips is None else self.of_trip(node) * max(int(trips), 1)
        if node.primitive is subroutine:
            return self.of_region(node.attrs["target"].body)
        is_product = node.primitive is reductions.matmul
        types = (value.type for value in (node.inputs[:1] if is_product else _touched(node)))
        if any(isinstance(type_, TensorType) and type_.count is None for type_ in types):
            return math.inf
        return operations(node) / (2 * VECTOR if is_product else VECTOR) + 1

    def of_region(self, region: Region) -> float:
        if region not in self._regions:
            self._regions[region] = sum(map(self, region.nodes))
        return self._regions[region]

    def of_trip(self, node: Node) -> float:
        return max(map(self.of_region, node.regions)) + 1


def code_size(node: Node) -> int:
    """In scalar ops, apart from what is inside its regions."""
    if node.regions:
        return 1 + len(node.outputs)
    if node.primitive is layout.concat:
        return _TENSOR_CODE * (len(node.inputs) - 1)
    is_scalar = all(isinstance(v.type, TensorType) and not v.type.rank for v in node.outputs)
    return 1 if is_scalar else _TENSOR_CODE
