"""Finds the carried arrays that a loop changes a part at a time, and that the backward sweep reads.

Saving such an array would cost all of it in every trip. The forward sweep saves what each update
overwrites instead, and the backward sweep starts from the last version and undoes the updates. The
updates may lie in branches and inner loops. An older version exists again only once the sweep has
passed the step that replaced it, so an array that is read after that step is saved as usual.
Slices of such an array are not saved either, but taken again, if they are long or an inner loop
reads many of them for each update.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from anabranch.analysis.accesses import spans
from anabranch.analysis.cost import TYPICAL_TRIPS, estimated_bytes
from anabranch.analysis.loops import carried
from anabranch.analysis.queries import shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.passes.autodiff.activity import Activity
from anabranch.passes.autodiff.intact import Source, intact_reads, source_in
from anabranch.passes.autodiff.mirrors import MirroredRegion
from anabranch.passes.autodiff.placement import is_small
from anabranch.passes.autodiff.residuals import Residuals
from anabranch.passes.autodiff.volumes import Volumes
from anabranch.primitives import effects, indexing

_WORTH_UNDOING = 64  # elements


def make_plan(region: Region, activity: Activity) -> Residuals:
    """Plans to save what is read, and again for each way that is found to spare an array that."""
    planned = partial(Residuals, region, activity, Volumes(region))
    plan = planned({}, {})
    intact: dict[Node, Source] = {}
    covered: set[Value] = set()
    for chain in _chains(plan):
        # A version inside an outer chain may be undone, so only a part of it can be kept.
        is_outermost = covered.isdisjoint(chain.versions)
        found = chain.intact().items()
        intact = {read: source for read, source in found if is_outermost or source.cut} | intact
        covered |= chain.versions
    if intact:
        plan = planned(intact, {})
    undone: dict[Value, Value] = {}
    versions: set[Value] = set()
    rereads: set[Node] = set()
    for chain in _chains(plan):
        if versions.isdisjoint(chain.versions) and chain.pays():
            undone |= chain.earlier
            versions |= chain.versions
            rereads |= chain.rereads
    return planned(intact, undone, versions, rereads) if undone else plan


def _chains(plan: Residuals) -> Iterator[_Chain]:
    """Those of the large arrays that loops only update, the outer loops' first."""
    for mirror in plan.mirrors.values():
        for slot, param in enumerate(mirror.region.params[1:] if mirror.is_loop else ()):
            count = param.type.count if isinstance(param.type, TensorType) else 0
            is_large = count is None or count > _WORTH_UNDOING
            if is_large and param in plan.activity:
                chain = _Chain(plan, mirror, slot)
                yield from [chain] if chain.is_whole else []


class _Chain:
    """The versions of one carried array. `earlier` maps each step's output to its input."""

    def __init__(self, plan: Residuals, body: MirroredRegion, slot: int) -> None:
        self.plan, self.body, self.slot = plan, body, slot
        self.first = body.region.params[slot + 1]
        self.earlier: dict[Value, Value] = {}
        self.versions = {self.first}
        self.is_whole = self._walk_back(body, body.region.results[slot]) is self.first
        # The versions that each value is, or may be recomputed from.
        self.origins: dict[Value, set[Value]] = {}
        self.rereads: set[Node] = set()

    def _walk_back(self, mirror: MirroredRegion, value: Value) -> Value | None:
        """The version with which the region starts, if only steps lead from that to `value`."""
        while value.node is not None and self.plan.homes.get(value) is mirror:
            before = self._before(value.node, value.node.outputs.index(value))
            if before is None or value not in self.plan.activity:
                return None
            self.earlier[value] = before
            self.versions.add(value)
            value = before
        return value

    def _before(self, node: Node, at: int) -> Value | None:
        if not self.plan.is_mirrored(node):
            is_step = node.primitive.update or node.primitive is effects.require
            return node.inputs[0] if is_step else None
        starts = {self._walk_back(self.plan.mirrors[r], r.results[at]) for r in node.regions}
        if node.primitive is regions.case:
            return starts.pop() if len(starts) == 1 else None
        if at + 1 >= len(node.inputs) or starts != {node.regions[0].params[at + 1]}:
            return None
        self.versions.add(node.regions[0].params[at + 1])
        return node.inputs[at + 1]

    def intact(self) -> dict[Node, Source]:
        """The reads to take from outside the loop. In another loop, that has to be saved."""
        loop, around = self.body.node, self.body.parent
        assert loop is not None
        assert around is not None
        array = carried(loop)[self.slot]
        found = intact_reads(loop, array, self.versions, self.plan.volumes.forms)
        if not around.in_loop:
            return {read: source_in(version, read) for read, version in found.items()}
        sources = {}
        for read in (read for read, version in found.items() if version is array.output):
            lengths = self._fixed_axes(read, loop)
            if self.plan.share(read, around) * math.prod(lengths.values()) > 2:
                sources[read] = source_in(array.output, read, lengths)
        return sources

    def _fixed_axes(self, read: Node, loop: Node) -> dict[int, Any]:
        """Those along which it takes the same position in every trip, each with its length."""
        if self.first.tensor_type.count is None:
            return {}
        return {
            axis: shape_of(self.first)[axis]
            for axis, (start, length, _) in enumerate(spans(read))
            if length == 1 and (start.constant is not None or start in loop.regions[0].captures)
            if self.plan.volumes.ranges.stays_inside(read, axis)
        }

    def pays(self) -> bool:
        """Whether undoing works and saves less. It first tries with slices read again."""
        reads = [
            node
            for node in self.body.region.walk()
            if node.primitive is indexing.slice_ and node.inputs[0] in self.versions
            if node not in self.plan.intact
        ]
        long = {node for node in reads if not is_small(node.outputs[0])}
        updates = [v.node for v in self.earlier if v.node and v.node.primitive.update]
        most = max((self._repeats(node.outputs[0]) for node in updates), default=0)
        often = {node for node in reads if self._repeats(node.outputs[0]) > most}
        saved = self.body.all_saved()
        for rereads in dict.fromkeys(map(frozenset, [long | often, long, ()])):
            self.rereads = set(rereads)
            self.origins = {version: {version} for version in self.versions}
            if self._is_read_in_time(self.body, self.first) and self._spares_more(saved, updates):
                return True
        return False

    def _repeats(self, value: Value) -> int:
        """Roughly how often it is computed in a trip."""
        loops = (node for each, node in self.plan.homes[value].within(self.body) if each.is_loop)
        return math.prod(self.plan.volumes.trips(loop) or TYPICAL_TRIPS for loop in loops)

    def _spares_more(self, saved: list[Value], updates: list[Node]) -> bool:
        """Whether what need no longer be saved outweighs what the updates overwrite."""
        spared = [value for value in saved if value in self.origins]
        parts = [self.first, *(node.inputs[1] for node in updates)]
        if not self.rereads and any(value.tensor_type.count is None for value in parts):
            return bool(spared)
        gain = sum(estimated_bytes(value) * self._repeats(value) for value in spared)
        loss = sum(estimated_bytes(n.inputs[1]) * self._repeats(n.outputs[0]) for n in updates)
        return 3 * gain > 4 * loss  # what is saved for an update must also be written back

    def _is_read_in_time(self, mirror: MirroredRegion, current: Value) -> bool:
        """Whether the backward sweep wants only the version that it has at each point."""
        for node in mirror.region.nodes:
            after = next((output for output in node.outputs if output in self.earlier), None)
            if node.outputs and not (node.regions or after or node in self.plan.intact):
                sources = set().union(*(self.origins.get(value, ()) for value in node.inputs))
                if sources and (node in self.rereads or self.plan.can_recompute(node.outputs[0])):
                    self.origins[node.outputs[0]] = sources
            if not self.plan.activity.reaches(node):
                continue
            if any(self.origins.get(v, set()) - {current} for v in self.plan.read_for(node)):
                return False
            if self.plan.is_mirrored(node) and not self._is_read_in_time_inside(
                node, current, after
            ):
                return False
            if after is not None and self.earlier[after] is not current:
                return False
            current = after or current
        return True

    def _is_read_in_time_inside(self, node: Node, current: Value, after: Value | None) -> bool:
        mirrors = [self.plan.mirrors[region] for region in node.regions]
        if after is not None:
            # What a step's regions take from outside is fetched before the step is undone.
            own = current if node.primitive is regions.case else None
            if any(v in self.origins and v is not own for r in node.regions for v in r.captures):
                return False
            current = own or node.regions[0].params[node.outputs.index(after) + 1]
        return all(self._is_read_in_time(mirror, current) for mirror in mirrors)
