"""Splits the short last axis of a reduction into one tensor for each coordinate (AoS to SoA).

What the coordinates share, such as the distance in a sum over pairs of points, is then no broadcast
but a common operand, and the whole computation fuses into one pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.queries import maker, shape_of
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.optimise.scalars import combined
from anabranch.passes.rewriting import apply, box
from anabranch.primitives import layout, reductions
from anabranch.tracing.replay import Replay

_MOST_COORDINATES = 4
_FEWEST_PAIRS = 25
_LARGEST_TREE = 64


def to_struct_of_arrays(program: Region) -> Region:
    sums = {node for node in program.walk() if _is_over_pairs(node)}
    if not sums:
        return program
    return remove_harmless_dead_code(_Splitter(sums).program(program))


def _is_over_pairs(node: Node) -> bool:
    """Whether it reduces nothing but arithmetic on broadcasts."""
    if node.primitive is not reductions.reduce or node.inputs[0].tensor_type.rank < 3:
        return False
    count, coordinates = node.inputs[0].tensor_type.count, shape_of(node.inputs[0])[-1]
    if not count or not 1 < coordinates <= _MOST_COORDINATES or count < _FEWEST_PAIRS * coordinates:
        return False
    pending, seen = [node.inputs[0]], set[Value]()
    while pending and len(seen) < _LARGEST_TREE:
        value = pending.pop()
        if value in seen or not shape_of(value):
            continue
        seen.add(value)
        if value.node is None or value.node.may_fail:
            return False
        if value.node.primitive.elementwise:
            pending += value.node.inputs
        elif value.node.primitive is not layout.broadcast:
            return False
    return not pending


class _Splitter(Replay):
    def __init__(self, sums: set[Node]) -> None:
        super().__init__()
        self.sums = sums

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node not in self.sums:
            return super().node(node, inputs)
        (x,), axes, kind = inputs, node.attrs["axes"], node.attrs["kind"]
        last = x.tensor_type.rank - 1
        planes = [_plane(x, at, {}) for at in range(shape_of(x)[-1])]
        if last in axes:
            return [apply(reductions.reduce, combined(kind, planes), axes=axes[:-1], kind=kind)]
        totals = [apply(reductions.reduce, plane, **node.attrs) for plane in planes]
        columns = [apply(layout.reshape, total, *shape_of(total), 1) for total in totals]
        return [apply(layout.concat, *columns, axis=last - len(axes))]


def _plane(x: Value, at: int, done: dict[Value, Value]) -> Value:
    """x[..., at], computed from the planes of its operands."""
    if x not in done and shape_of(x):
        *shape, _ = shape_of(x)
        if (spread := maker(x, layout.broadcast)) is not None:
            done[x] = apply(layout.broadcast, _column(spread.inputs[0], at), *shape)
        elif x.node is not None and x.node.primitive.elementwise:
            operands = (_plane(operand, at, done) for operand in x.node.inputs)
            done[x] = apply(x.node.primitive, *operands, **x.node.attrs)
        else:
            done[x] = _column(x, at)
    return done.get(x, x)


def _column(x: Value, at: int) -> Value:
    if not shape_of(x):
        return x
    *shape, coordinates = shape_of(x)
    part = box(x, [*[0] * len(shape), at if coordinates > 1 else 0], [*shape, 1])
    return apply(layout.reshape, part, *shape)
