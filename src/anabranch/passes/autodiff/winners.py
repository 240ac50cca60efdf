"""Finds the loops that only keep the values of one trip, as `if cost < best: best = cost` does.

Only that trip has a derivative. So the loop notes its index and is not differentiated, and what it
kept is computed again for that trip alone.
"""

from typing import NamedTuple

from anabranch.analysis.loops import carried, stacked
from anabranch.analysis.queries import reachable
from anabranch.ir import regions
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import PREDICATE, TensorType
from anabranch.passes.autodiff.activity import Activity
from anabranch.primitives import elementwise as ew


class Winner(NamedTuple):
    """A trip wins if `test` is `outcome`. `nodes` compute its `terms` from its index."""

    test: Value
    outcome: bool
    terms: dict[int, Value]  # by position among the carried values
    nodes: list[Node]


def find_winner(loop: Node, activity: Activity) -> Winner | None:
    if loop.primitive is not regions.loop or any(rows in activity for _, rows in stacked(loop)):
        return None
    (body,), terms, tests = loop.regions, {}, set()
    nodes = list(body.nodes)
    for at, each in enumerate(carried(loop)):
        if each.param not in activity and each.output not in activity:
            continue
        choice = next((node for node in body.nodes if each.result in node.outputs), None)
        sides = _sides(choice, each.result) if choice else []
        if choice is None or sides.count(each.param) != 1:
            return None
        outcome = sides[0] is each.param
        terms[at] = sides[outcome]
        tests.add((choice.inputs[0], outcome))
        nodes += choice.regions[outcome].nodes if choice.regions else ()
        if not _has_one_fixed_type(each.start, terms[at], each.output):
            return None
    needed = reachable(
        terms.values(), {out: node.reads() for node in nodes for out in node.outputs}
    )
    nodes = [node for node in dict.fromkeys(nodes) if not needed.isdisjoint(node.outputs)]
    is_pure = not any(node.has_effects for node in nodes)
    if len(tests) != 1 or not is_pure or not needed.isdisjoint(body.params[1:]):
        return None
    return Winner(*tests.pop(), terms, nodes)


def _sides(choice: Node, output: Value) -> list[Value]:
    """What it gives if its test fails, and if it holds."""
    if not choice.inputs or choice.inputs[0].type != PREDICATE:
        return []
    if choice.primitive is regions.case and len(choice.regions) == 2:
        return [branch.results[choice.outputs.index(output)] for branch in choice.regions]
    return list(choice.inputs[:0:-1]) if choice.primitive is ew.select else []


def _has_one_fixed_type(first: Value, *others: Value) -> bool:
    is_fixed = isinstance(first.type, TensorType) and first.type.count is not None
    return is_fixed and all(value.type == first.type for value in others)
