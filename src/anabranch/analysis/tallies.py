"""Finds the integers that start small and only ever move by small steps, so that they count events.

No run makes more than `MOST_TRIPS` additions, however its loops nest, so a tally cannot overflow.
"""

from collections import defaultdict

from anabranch.analysis.loops import region_flows, stacked
from anabranch.analysis.queries import reachable
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.regions import MOST_TRIPS
from anabranch.ir.types import INDEX, PREDICATE
from anabranch.primitives import effects
from anabranch.primitives import elementwise as ew

_STEP = 256
LARGEST_TALLY = 2 * _STEP * MOST_TRIPS


def tallies(program: Region) -> set[Value]:
    targets: dict[Value, list[Value]] = defaultdict(list)
    for node in program.walk():
        for source, target in _flows(node):
            targets[source].append(target)
    derived = {target for each in targets.values() for target in each if target.type == INDEX}
    others = [value for value in targets.keys() - derived if not _is_step(value)]
    return derived - reachable(others, targets)


def _is_step(value: Value) -> bool:
    if value.node is not None and value.node.primitive is ew.convert:
        return value.type == INDEX and value.node.inputs[0].type == PREDICATE
    return value.type == INDEX and value.constant is not None and abs(int(value.constant)) <= _STEP


def _flows(node: Node) -> list[tuple[Value, Value]]:
    if node.regions:
        rows = set(stacked(node))
        return [flow for flow in region_flows(node) if flow not in rows]
    sources: tuple[Value, ...] = ()
    if node.primitive is ew.select:
        sources = node.inputs[1:]
    elif node.primitive is effects.require or (
        node.primitive in (ew.add, ew.subtract) and _is_step(node.inputs[1])
    ):
        sources = node.inputs[:1]
    return [(source, node.outputs[0]) for source in sources]
