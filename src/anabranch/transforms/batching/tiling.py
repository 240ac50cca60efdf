"""Runs a loop over a large batch one tile of the batch at a time, so that its data stays in cache.

It applies where every op in the body treats the first axis as independent problems. The loop then
becomes a map over tiles, which threads can share too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.ops.primitives import elementwise, indexing, regions
from anabranch.ops.replay import Replay
from anabranch.ops.shapes import reshape_to, row, sizes
from anabranch.ops.staging import stage_map
from anabranch.ops.tracing import bind, unwrap, wrap

_CACHE_BYTES = 1 << 18  # a loop that touches less than this gains nothing
_TILE_BYTES = 1 << 15
_FEWEST_TRIPS = 4
_SMALLEST_PROBLEM = 32  # in bytes; smaller ones are best left to fill vectors together


def tile_loops(program: Region) -> Region:
    plans = {node: plan for node in program.walk() if (plan := _plan(node)) is not None}
    return _Tiler(plans).program(program) if plans else program


class _Split:
    """The values of a loop whose first axis is the batch. `holds` if nothing mixes problems."""

    def __init__(self, loop: Node, size: int) -> None:
        self.size = size
        self.batched = {value for value in loop.reads() if self.spans(value)}
        self.holds = self.allows(loop)

    def spans(self, value: Value) -> bool:
        return isinstance(value.type, TensorType) and value.type.shape[:1] == (self.size,)

    def allows(self, node: Node) -> bool:
        self.batched.update(v for v in node.inputs if v.constant is not None and self.spans(v))
        if node.regions:
            carried = len(node.inputs) - 1
            if node.primitive is not regions.case and len(node.outputs) > carried:
                return False
            edges = [*node.outputs, *(param for region in node.regions for param in region.params)]
            self.batched.update(filter(self.spans, edges))
            return (
                all(isinstance(v.type, TensorType) and v.type.count is not None for v in edges)
                and all(self.allows(each) for region in node.regions for each in region.nodes)
                and all(v in self.batched for r in node.regions for v in r.results if self.spans(v))
            )
        if node.primitive.effect or not isinstance(node.outputs[0].type, TensorType):
            return False
        inputs = [value in self.batched for value in node.inputs]
        if self.spans(node.outputs[0]):
            self.batched.add(node.outputs[0])
            return self.keeps_problems_apart(node, inputs)
        return not any(inputs)

    def keeps_problems_apart(self, node: Node, inputs: list[bool]) -> bool:
        name, attrs, x = node.primitive.name, node.attrs, node.inputs[0].type
        if not isinstance(x, TensorType):
            return False
        if node.primitive.elementwise:
            return True
        if name == "broadcast":
            is_aligned = x.rank == node.outputs[0].tensor_type.rank
            return is_aligned if inputs[0] else True
        if name == "matmul":
            return all(inputs) and x.rank > 2
        if name in ("slice", "update_slice"):
            start = node.inputs[1 + (name == "update_slice")].constant
            is_whole = name == "slice" or inputs[1]
            return inputs[0] and is_whole and start == 0 and attrs["steps"][0] == 1
        if name == "transpose":
            return attrs["axes"][0] == 0
        if name in ("reduce", "arg_reduce", "cumulate", "concat", "windows"):
            return 0 not in attrs.get("axes", [attrs.get("axis")])
        return name == "reshape" and inputs[0]


def _bytes(value: Value) -> int:
    return (value.tensor_type.count or 0) * value.tensor_type.dtype.itemsize


def _plan(node: Node) -> tuple[_Split, int] | None:
    if node.primitive is not regions.loop:
        return None
    arrays = [v for v in node.outputs if isinstance(v.type, TensorType) and v.type.rank]
    trips = node.inputs[0].constant
    if not arrays or (trips is not None and trips < _FEWEST_TRIPS):
        return None
    size = max(arrays, key=_bytes).tensor_type.shape[0]
    touched = [
        v for v in node.reads() if isinstance(v.type, TensorType) and v.type.shape[:1] == (size,)
    ]
    total = sum(map(_bytes, touched))
    if not isinstance(size, int) or total < _CACHE_BYTES:
        return None
    most = max(1, size * _TILE_BYTES // total)
    tile = max(n for n in range(1, most + 1) if size % n == 0)
    if tile == size or (total < size * _SMALLEST_PROBLEM and tile < most // 4):
        return None
    split = _Split(node, size)
    return (split, tile) if split.holds else None


class _Tile(Replay):
    """Replays a loop with `tile` in place of the batch's size."""

    def __init__(self, split: _Split, tile: int) -> None:
        super().__init__()
        self.split, self.tile = split, tile

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        name = node.primitive.name
        if name in ("broadcast", "reshape", "slice") and node.outputs[0] in self.split.batched:
            inputs[1 + len(node.attrs.get("steps", ()))] = unwrap(self.tile)
        return super().node(node, inputs)


class _Tiler(Replay):
    def __init__(self, plans: dict[Node, tuple[_Split, int]]) -> None:
        super().__init__()
        self.plans = plans

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node not in self.plans:
            return super().node(node, inputs)
        split, tile = self.plans[node]
        constants = [value for value in split.batched if value.constant is not None]

        def run_tile(number: Any, _: list[Any]) -> Sequence[Any]:
            part, first = _Tile(split, tile), bind(elementwise.multiply, number, tile)
            for value in (*node.reads(), *constants):
                whole = part.values[value] = self[value]
                if value in split.batched:
                    rest = sizes(wrap(whole))[1:]
                    bounds, steps = [first, *[0] * len(rest), tile, *rest], (1,) * (1 + len(rest))
                    part.values[value] = unwrap(bind(indexing.slice_, whole, *bounds, steps=steps))
            return part.node(node, [part[value] for value in node.inputs])

        stacked = stage_map(split.size // tile, [], run_tile)
        return [
            reshape_to(rows, output.tensor_type.shape) if output in split.batched else row(rows, 0)
            for rows, output in zip(stacked, node.outputs, strict=True)
        ]
