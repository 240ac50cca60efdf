"""Keeps a matrix transposed if loops fill and read it by columns, as in `x[:, t] = f(x[:, t - 1])`.

Only a matrix that the program makes itself: an argument is written in the caller's memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from anabranch.analysis.accesses import Addressing, spans
from anabranch.analysis.cost import VECTOR, elements, guessed_trips
from anabranch.analysis.loops import is_loop, region_flows, stacked
from anabranch.analysis.queries import maker, reachable, shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import apply
from anabranch.primitives import indexing, layout
from anabranch.tracing.replay import Replay, loop_widths
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_case, stage_loop

_ROW_WEIGHT = 3  # how many elements of a column it takes to make up for one of a row
_FEWEST_ELEMENTS = 1024


def store_by_columns(program: Region) -> Region:
    updates = (node for node in program.walk() if node.primitive is indexing.update_slice)
    if not any(_is_column(node.inputs[1]) and _is_matrix(node.outputs[0]) for node in updates):
        return program
    flows = [flow for node in program.walk() for flow in _flows(node)]
    versions = {target for _, target in flows}
    links: dict[Value, list[Value]] = defaultdict(list)
    gains: dict[Value, float] = defaultdict(float)
    for source, target in flows:
        if source in versions:
            links[source].append(target)
            links[target].append(source)
        elif source.constant is None and not maker(source, layout.broadcast):
            gains[target] = -float("inf")
    for value, gain in _gains(program, versions, None):
        gains[value] += gain
    for result in program.results:
        gains[result] -= elements(result)
    chosen: set[Value] = set()
    while versions:
        family = reachable([versions.pop()], links)
        versions -= family
        chosen |= family if sum(gains[value] for value in family) > 0 else set()
    return remove_harmless_dead_code(_Transposer(chosen).program(program)) if chosen else program


def _is_matrix(value: Value) -> bool:
    type_ = value.type
    return isinstance(type_, TensorType) and type_.rank == 2 and elements(value) >= _FEWEST_ELEMENTS


def _flows(node: Node) -> list[tuple[Value, Value]]:
    """From each version of a matrix to the next."""
    flows = [(node.inputs[0], node.outputs[0])] if node.primitive is indexing.update_slice else []
    if node.primitive in (regions.loop, regions.case):
        flows = [flow for flow in region_flows(node) if flow not in stacked(node)]
    return [(source, target) for source, target in flows if _is_matrix(target)]


def _is_column(part: Value) -> bool:
    return shape_of(part)[1:] == (1,) and elements(part) >= VECTOR


def _gain(access: Node, loop: Addressing | None) -> int:
    """For a slice or an update of one. An element counts as part of what its loop walks along."""
    part = access.inputs[1] if access.primitive.update else access.outputs[0]
    if elements(part) == 1 and loop is not None and loop.step(spans(access)[1].start) == 0:
        return 1
    return elements(part) * (1 if _is_column(part) else -_ROW_WEIGHT)


def _gains(
    region: Region, versions: set[Value], loop: Addressing | None
) -> Iterator[tuple[Value, float]]:
    """For each use of a version, how many elements it would reach sooner, or later if negative."""
    for node in region.nodes:
        passed = {source for source, _ in _flows(node)} if node.regions else set()
        results = (result for inner in node.regions for result in inner.results)
        for at, value in enumerate((*node.inputs, *results)):
            if value in versions and value not in passed and node.primitive is not layout.size:
                is_access = not at and node.primitive in (indexing.slice_, indexing.update_slice)
                yield value, _gain(node, loop) if is_access else -elements(value)
        trips = guessed_trips(node) if is_loop(node) else 1
        around = Addressing(node, through_checks=True) if is_loop(node) else loop
        for inner in () if node.attrs.get("rare") else node.regions:
            yield from ((value, gain * trips) for value, gain in _gains(inner, versions, around))


def _transposed(x: Any) -> Value:
    before = maker(unwrap(x), layout.transpose)
    if before is not None and before.attrs["axes"] == (1, 0):
        return before.inputs[0]
    return apply(layout.transpose, x, axes=(1, 0))


class _Transposer(Replay):
    """Each version is the transpose of what is stored, so that other nodes need no change."""

    def __init__(self, chosen: set[Value]) -> None:
        super().__init__()
        self.chosen = chosen

    def turned(self, values: Sequence[Any], olds: Sequence[Value]) -> list[Any]:
        pairs = zip(values, olds, strict=False)
        return [_transposed(value) if old in self.chosen else value for value, old in pairs]

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        is_update = node.primitive is indexing.update_slice and node.outputs[0] in self.chosen
        is_read = node.primitive is indexing.slice_ and node.inputs[0] in self.chosen
        if not (is_read or is_update):
            return super().node(node, inputs)
        arrays, places = inputs[: 1 + is_update], inputs[1 + is_update :]
        swapped = [places[at ^ 1] for at in range(len(places))]
        attrs = node.attrs | {"steps": node.attrs["steps"][::-1]}
        return [_transposed(apply(node.primitive, *map(_transposed, arrays), *swapped, **attrs))]

    def results(self, node: Node, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        return self.turned(self.region(region, self.turned(arguments, region.params)), node.outputs)

    def case(self, node: Node, index: Value) -> Sequence[Any]:
        branches = [partial(self.results, node, region) for region in node.regions]
        return self.turned(stage_case(index, branches), node.outputs)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        if node.primitive is regions.map_:
            return super().loop(node, count, initial)

        def body(index: Any, carried: list[Any]) -> list[Any]:
            return self.results(node, node.regions[0], [index, *carried])

        initial, widths = self.turned(initial, node.outputs), loop_widths(node)
        outputs = stage_loop(count, initial, body, widths=widths, site=node, **node.attrs)
        return self.turned(outputs, node.outputs)
