"""Loop interchange in a backward sweep, whose sums have no order to keep.

The innermost loop of a nest is often a sum, along a column or over a few weights, and its adjoint
only adds into arrays. It then changes places with the loop around it, if that one walks along
rows. What else the outer loop does runs first, and stacks what the inner one needs of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anabranch.analysis.accesses import Accesses, Addressing, is_strided, spans
from anabranch.analysis.cost import VECTOR, has_at_most
from anabranch.analysis.loops import carried, invariant_nodes, stacked
from anabranch.analysis.uses import use_counts
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_dead_code
from anabranch.primitives import indexing
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap, wrap
from anabranch.tracing.shapes import row
from anabranch.tracing.staging import stage_loop

_FEWEST_TRIPS = 16


class _Nest(NamedTuple):
    inner: Node
    slots: list[int]  # where the outer loop carries each of the inner one's arrays
    again: list[Node]  # the outer nodes that need only its index
    passed: list[Value]  # what the inner loop reads of the others


def interchange_adjoints(program: Region) -> Region:
    nests = {node: nest for node in program.walk() if _is_adjoint(node) and (nest := _nest(node))}
    return remove_dead_code(_Interchange(nests).program(program)) if nests else program


def _is_adjoint(node: Node) -> bool:
    return bool(node.attrs.get("adjoint")) and not stacked(node) and not node.has_effects


def _nest(outer: Node) -> _Nest | None:
    (body,), count = outer.regions, outer.inputs[0].constant
    inside = [node for node in body.nodes if node.regions]
    if len(inside) != 1 or (count is not None and count < _FEWEST_TRIPS):
        return None
    (inner,), uses = inside, use_counts(body.nodes, body.results)
    if not _is_adjoint(inner) or any(node.regions for node in inner.regions[0].nodes):
        return None
    slots = {(each.param, each.result): at for at, each in enumerate(carried(outer))}
    arrays = [(each.start, each.output) for each in carried(inner)]
    if not all(pair in slots and uses[pair[0]] == uses[pair[1]] == 1 for pair in arrays):
        return None
    accesses, around = Accesses(inner, may_reorder=True), Addressing(outer, through_checks=True)
    only_adds = not (accesses.arrays or accesses.extremes or accesses.overtaking)
    if not (accesses.are_separable and only_adds and _gains(inner, accesses, around)):
        return None
    again = invariant_nodes(body.nodes, body.params[1:], lambda node: not node.regions)
    known = {body.params[0], *body.captures, *(value for node in again for value in node.outputs)}
    passed = [value for value in inner.regions[0].captures if value not in known]
    is_fixed = inner.inputs[0].constant is not None or inner.inputs[0] in body.captures
    if not is_fixed or not all(has_at_most(value, 1) for value in passed):
        return None
    return _Nest(inner, [slots[pair] for pair in arrays], again, passed)


def _gains(inner: Node, accesses: Accesses, around: Addressing) -> bool:
    """Whether fewer accesses would be strided, or no more and the vectors longer."""
    strided = {accesses.index: 0, around.index: 0}
    for node in accesses.nodes:
        if node.primitive not in (indexing.slice_, indexing.update_slice):
            continue
        forms = [around.nested_form(span.start) for span in spans(node)]
        if None in forms or any(span.length != 1 for span in spans(node)):
            return False
        for index in strided:
            strided[index] += is_strided(node, index, around)
    trips = inner.inputs[0].constant
    is_short = trips is not None and trips < VECTOR
    return strided[around.index] < strided[accesses.index] + is_short


class _Interchange(Replay):
    def __init__(self, nests: dict[Node, _Nest]) -> None:
        super().__init__()
        self.nests = nests

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        if node.primitive is not regions.loop or node not in self.nests:
            return super().loop(node, count, initial)
        (body,), (inner, slots, again, passed) = node.regions, self.nests[node]

        def without_inner(index: Any, params: list[Any]) -> list[Value]:
            self.values.update(zip(body.params, map(unwrap, [index, *params]), strict=True))
            self.values.update((each.output, self[each.start]) for each in carried(inner))
            self.nodes([each for each in body.nodes if each is not inner])
            return [self[value] for value in (*body.results, *passed)]

        outputs = stage_loop(count, initial, without_inner, **node.attrs)
        results, stacks = outputs[: len(initial)], outputs[len(initial) :]

        def swapped(inner_index: Any, arrays: list[Any]) -> list[Any]:
            def trip(index: Any, arrays: list[Any]) -> list[Value]:
                self.values[body.params[0]] = unwrap(index)
                self.nodes(again)
                for value, stack in zip(passed, stacks, strict=True):
                    self.values[value] = unwrap(row(stack, wrap(unwrap(index))))
                return self.region(inner.regions[0], [inner_index, *arrays])

            return stage_loop(count, arrays, trip, **node.attrs)

        arrays = [results[at] for at in slots]
        arrays = stage_loop(self[inner.inputs[0]], arrays, swapped, **inner.attrs)
        for at, array in zip(slots, arrays, strict=True):
            results[at] = array
        return results
