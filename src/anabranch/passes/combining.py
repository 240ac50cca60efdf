"""Joins and adds up many values as they become ready, as LLVM's time grows with those that wait.

Only a node that frees an operand as large as its result moves. One that may fail passes no effect,
though of two nodes that both fail, the other may now be the one reported.
"""

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.queries import shape_of
from anabranch.analysis.uses import last_reads
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.rewriting import apply, with_nodes, with_regions
from anabranch.primitives import layout
from anabranch.tracing.replay import Replay

_MOST_PARTS = 64
# A shorter move gains nothing, and could part nodes that would have been fused.
_SHORTEST_MOVE = 128


def combine_early(program: Region) -> Region:
    if any(map(_is_wide, program.walk())):
        program = _Grouper().program(program)
    return _moved_up(program)


def _is_wide(node: Node) -> bool:
    return node.primitive is layout.concat and len(node.inputs) > _MOST_PARTS


class _Grouper(Replay):
    """Makes a tree of a wide concatenation."""

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        while node.primitive is layout.concat and len(inputs) > _MOST_PARTS:
            groups = (inputs[at : at + _MOST_PARTS] for at in range(0, len(inputs), _MOST_PARTS))
            inputs = [apply(layout.concat, *group, **node.attrs) for group in groups]
        return super().node(node, inputs)


def _moved_up(region: Region) -> Region:
    nodes = [with_regions(node, _moved_up) if node.regions else node for node in region.nodes]
    last_read = last_reads(nodes, region.results)
    places: dict[Node, int] = {}
    made: dict[Value, int] = {}
    touched: dict[Value, int] = {}  # the latest place that makes or reads it, so far
    last_effect = 0
    for at, node in enumerate(nodes):
        place = at
        freed = {value for value in node.inputs if value in made and last_read[value] == at}
        if _takes_the_room_of(node, freed):
            ready = [touched[x] if x in freed else made.get(x, 0) for x in node.inputs]
            earliest = max(*ready, last_effect if node.may_fail else 0)
            place = earliest if at - earliest >= _SHORTEST_MOVE else at
        elif node.has_effects:
            last_effect = at
        places[node] = place
        made |= dict.fromkeys(node.outputs, place)
        for value in (*node.reads(), *node.outputs):
            touched[value] = max(place, touched.get(value, 0))
    return with_nodes(region, sorted(nodes, key=places.__getitem__))


def _takes_the_room_of(node: Node, freed: set[Value]) -> bool:
    if node.primitive is layout.concat:
        return len(freed) == len(node.inputs)
    if node.primitive is layout.reshape:
        return node.inputs[0] in freed
    return node.primitive.elementwise and shape_of(node.outputs[0]) in map(shape_of, freed)
