"""Loop fission: costly functions of a loop's inputs move to a map before it, which is vectorised.

A sampler's `log(uniform[i])` is one, and so is whatever a backward sweep computes again from
saved values. Each result takes as much memory as the sequence that it comes from.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.loops import invariant_nodes
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import MATH_COST
from anabranch.passes.dead_code import remove_dead_code, remove_harmless_dead_code
from anabranch.primitives import indexing, layout
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap, wrap
from anabranch.tracing.shapes import row
from anabranch.tracing.staging import stage_map

_FEWEST_TRIPS = 32
_MOST_ELEMENTS = 4


def split_loops(program: Region) -> Region:
    plans: dict[Node, tuple[Region, list[Node]]] = {}
    pending = list(program.nodes)
    while pending:
        node = pending.pop()
        if node.primitive is regions.loop and (plan := _plan(node)):
            plans[node] = plan
        if node.primitive is not regions.map_:  # whose elements fill vectors already
            pending += [inner for region in node.regions for inner in region.nodes]
    if not plans:
        return program
    return remove_harmless_dead_code(_Fission(plans).program(program))


def _plan(loop: Node) -> tuple[Region, list[Node]] | None:
    """The body of the map, and the nodes whose results it stacks."""
    (body,), count = loop.regions, loop.inputs[0].constant
    if loop.attrs["tested"] or loop.has_effects or (count is not None and count < _FEWEST_TRIPS):
        return None

    def may_move(node: Node) -> bool:
        is_plain = node.primitive.elementwise or node.primitive in (layout.reshape, indexing.slice_)
        return _reads_sequence(node, loop) or (is_plain and not node.may_fail)

    early, read = invariant_nodes(body.nodes, body.params[1:], may_move), set[Value]()
    for node in early:
        if _reads_sequence(node, loop) or not read.isdisjoint(node.inputs):
            read.update(node.outputs)
    costly = [
        node
        for node in early
        if node.primitive.cost >= MATH_COST and node.primitive.vectorises
        if node.outputs[0] in read
        and 0 < (node.outputs[0].tensor_type.count or 0) <= _MOST_ELEMENTS
    ]
    ahead = Region(body.params[:1], early, [node.outputs[0] for node in costly])
    return (remove_dead_code(ahead), costly) if costly else None


def _reads_sequence(node: Node, loop: Node) -> bool:
    """Whether it is a slice along an axis that has one place for each trip."""
    (body,) = loop.regions
    if node.primitive is not indexing.slice_ or node.inputs[0] not in body.captures:
        return False
    axes = zip(node.inputs[1:], node.inputs[0].tensor_type.shape, strict=False)
    return any(at is body.params[0] and size == loop.inputs[0].as_extent() for at, size in axes)


class _Fission(Replay):
    def __init__(self, plans: dict[Node, tuple[Region, list[Node]]]) -> None:
        super().__init__()
        self.plans = plans
        self.found: dict[Node, tuple[Any, Value]] = {}  # all its results, and its loop's index

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        if node in self.plans:
            (ahead, costly), alone = self.plans[node], Replay()
            alone.values.update((value, self[value]) for value in ahead.captures)
            stacked = stage_map(count, [], lambda index, _: alone.region(ahead, [index]))
            for each, rows in zip(costly, stacked, strict=True):
                self.found[each] = rows, ahead.params[0]
        return super().loop(node, count, initial)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node not in self.found:
            return super().node(node, inputs)
        rows, index = self.found[node]
        return [unwrap(row(rows, wrap(self[index])))]
