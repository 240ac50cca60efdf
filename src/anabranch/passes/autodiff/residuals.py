"""Chooses the residuals: which forward values the backward sweep saves, and which it recomputes.

Outside loops a value is simply kept. Inside, it is recomputed where that is cheap, and saved
otherwise. Cheap values form groups with what they are computed from, and each group saves
whichever is smaller: those sources, or the values that are read. A small part of a large array
that changes is not cheap, since the whole array would have to be saved for it, unless inner loops
take as many elements as it has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from anabranch.analysis.aliases import Aliases
from anabranch.analysis.cost import estimated_bytes
from anabranch.analysis.loops import carried
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import INDEX, Size, TensorType
from anabranch.passes.autodiff.activity import Activity, is_differentiable
from anabranch.passes.autodiff.intact import Source
from anabranch.passes.autodiff.mirrors import MirroredRegion
from anabranch.passes.autodiff.placement import Placement, is_small
from anabranch.passes.autodiff.preparation import reruns
from anabranch.passes.autodiff.rules import derivative_of, read_by_pullback
from anabranch.passes.autodiff.volumes import Volumes
from anabranch.passes.simplify.counting import find_counters
from anabranch.primitives import complex_parts, elementwise, layout
from anabranch.primitives.derivatives import CONSTANT
from anabranch.support.partition import Partition
from anabranch.tracing.scopes import context

_MOST = 0.75  # of an array


class Residuals:
    """`restored` are the versions of arrays whose steps are `undone`: see `undoing`.

    `intact` has the slices that are taken from another version of their array: see `intact`.
    """

    def __init__(
        self,
        region: Region,
        activity: Activity,
        volumes: Volumes,
        intact: dict[Node, Source],
        undone: dict[Value, Value],
        restored: Container[Value] = (),
        rereads: Container[Node] = (),
    ) -> None:
        self.activity = activity
        self.volumes = volumes
        self.intact = intact
        self.undone = undone
        self.restored = restored
        self._rereads = rereads  # slices that are taken again from a restored version
        self.overwritten: dict[Node, Value] = {}  # stands for what an undone update replaces
        self.mirrors: dict[Region, MirroredRegion] = {}
        self.homes: dict[Value, MirroredRegion] = {}
        self.recomputed: dict[Value, Node] = {}
        self.trips: dict[Node, Value] = {}  # stands for the number of trips that a loop made
        self.integers: dict[Size, Value] = {}
        self.measures: dict[Value, list[Node]] = defaultdict(list)  # read off a value, to be saved
        self._makers: dict[Value, Node] = {}
        self._varying: set[Value] = set()  # may differ from one trip to the next
        self._costly: set[Value] = set()  # cannot be had unless something is saved
        self._loop_scopes: set[object] = set()  # where the sizes arise that may vary
        # A stencil's slices are saved as that one array.
        self._mostly_read = {
            node.inputs[0] for node in region.walk() if volumes.share(node) >= _MOST
        }
        self._aliases = Aliases(region, through_calls=False)
        self.root = self._survey(MirroredRegion(region))
        self.placement = Placement(volumes, self.homes, self._varying, self._loop_scopes)
        self._settle(self.root)

    def is_mirrored(self, node: Node) -> bool:
        return bool(node.regions) and node.regions[0] in self.mirrors

    def can_recompute(self, value: Value) -> bool:
        return value in self._makers

    def varies(self, value: Value) -> bool:
        return value in self._varying

    def share(self, read: Node, outer: MirroredRegion) -> float:
        """How many times over it takes its array in a run of `outer`. A branch may be rare."""
        repeats = 1
        for mirror, node in self.homes[read.outputs[0]].within(outer):
            repeats = repeats * (self.volumes.trips(node) or 1) if mirror.is_loop else 1
        return repeats * self.volumes.share(read)

    def _survey(self, mirror: MirroredRegion) -> MirroredRegion:
        self.mirrors[mirror.region] = mirror
        self.homes.update(dict.fromkeys(mirror.region.params, mirror))
        if mirror.is_loop:
            self._varying.update(mirror.region.params)
            self._loop_scopes.add(mirror.region.params[0].scope)
            self._survey_carried(mirror)
        for node in mirror.region.nodes:
            self.homes.update(dict.fromkeys(node.outputs, mirror))
            if node.regions and self.activity.reaches(node) and not reruns(node):
                in_loop = mirror.in_loop or node.primitive is regions.loop
                inner = [MirroredRegion(region, node, mirror, in_loop) for region in node.regions]
                mirror.children += map(self._survey, inner)
            if mirror.in_loop:
                self._classify(node)
                self._loop_scopes.update(output.scope for output in node.outputs)
        return mirror

    def _survey_carried(self, mirror: MirroredRegion) -> None:
        """A counter follows from the index. All else that a loop carries has to be saved."""
        loop, (index, *params) = mirror.node, mirror.region.params
        assert loop is not None
        counters = find_counters(loop, list(loop.inputs[1:]), self._aliases, _if_constant)
        for at, param in enumerate(params):
            if at not in counters or param.type != INDEX or loop.attrs["reverse"]:
                self._costly.add(param)
                continue
            moved = Value(INDEX)
            self.homes[moved] = mirror
            self._makers[moved] = Node(
                elementwise.multiply, [index, counters[at].step], [moved], {}
            )
            self._makers[param] = Node(elementwise.add, [counters[at].start, moved], [param], {})

    def _classify(self, node: Node) -> None:
        opaque = bool(node.regions) or node.primitive.effect or len(node.outputs) != 1
        varies = opaque or not self._varying.isdisjoint(node.inputs)
        if varies:
            self._varying.update(node.outputs)
        if node in self.intact:
            read, cut = self.intact[node]
            if cut is not None:
                self._add_value(cut.outputs[0], self.homes[cut.inputs[0]])
                self.measures[cut.inputs[0]].append(cut)
            self._add_maker(read)
        elif (
            opaque
            or (varies and not self._is_cheap(node))
            or (_jumps(node) and (varies or is_small(node.outputs[0])))
        ):
            self._costly.update(node.outputs)
        else:
            self._add_maker(node)

    def _add_maker(self, node: Node) -> None:
        self._makers[node.outputs[0]] = node
        if not self._costly.isdisjoint(node.inputs):
            self._costly.update(node.outputs)

    def _is_cheap(self, node: Node) -> bool:
        if node in self._rereads:
            return True
        if node.primitive.reads_part:
            whole = node.inputs[0]
            if whole not in self._costly or is_small(whole) or whole in self._mostly_read:
                return True
            return self.share(node, self.homes[whole]) >= _MOST
        on_indices = node.primitive.cost <= 1 and all(value.type == INDEX for value in node.inputs)
        is_moved = node.primitive in complex_parts.PARTS or bool(node.inputs[node.primitive.moves])
        return node.primitive.elementwise or on_indices or is_moved

    def _settle(self, mirror: MirroredRegion) -> None:
        for child in mirror.children:
            self._settle(child)
            mirror.needs.update(dict.fromkeys(child.imports))
        entering = [
            *mirror.region.params,
            *(self.activity.captures(mirror.node) if mirror.node else ()),
        ]
        self._need_sizes(mirror, [value for value in entering if value in self.activity])
        for node in mirror.region.nodes:
            if self.activity.reaches(node):
                self._need_for(mirror, node)
        saved = self._choose_saved(mirror)
        mirror.imports = [
            v for v in mirror.needs if self.homes.get(v, mirror) not in (mirror, self.root)
        ]
        if mirror.node is not None:
            steps = [self.undone[output] for output in mirror.node.outputs if output in self.undone]
            mirror.imports = [value for value in mirror.imports if value not in steps]
            for stack, home in self.placement.place(mirror, saved).items():
                self._add_value(stack, home)
                mirror.imports.append(stack)
        mirror.all_exported, mirror.all_tapes = list(mirror.exported), list(mirror.tapes)
        mirror.all_taping = [mirror] if mirror.tapes else []
        for child in mirror.children:
            mirror.all_exported += [v for v in child.all_exported if v not in child.stacks]
            mirror.all_tapes += child.all_tapes
            mirror.all_taping += child.all_taping

    def read_for(self, node: Node) -> list[Value]:
        """What the backward sweep reads for an active node, apart from its mirrored regions."""
        if not node.regions:
            return read_by_pullback(node, self.activity)
        if node.primitive is regions.map_:
            return [node.inputs[0], *node.regions[0].captures]
        return node.reads() if reruns(node) else [self.trips.get(node, node.inputs[0])]

    def _need_for(self, mirror: MirroredRegion, node: Node) -> None:
        if node.attrs.get("tested"):
            self._add_value(self.trips.setdefault(node, Value(INDEX)), mirror)
        read = self.read_for(node)
        if node.primitive is regions.loop:
            read += [each.output for each in carried(node) if each.param in self.restored]
        elif node.outputs[0] in self.undone and node.primitive.update:
            old = self.overwritten[node] = Value(node.inputs[1].type)
            self._add_value(old, mirror)
            read += [old]
        mirror.needs.update(dict.fromkeys(read))
        captured = self.activity.captures(node) if node.regions else []
        self._need_sizes(mirror, [*node.inputs, *node.outputs, *captured])

    def _add_value(self, value: Value, mirror: MirroredRegion) -> None:
        """A value that the forward sweep computes only in order to save it."""
        self.homes[value] = mirror
        self._costly.add(value)

    def _need_sizes(self, mirror: MirroredRegion, values: Iterable[Value]) -> None:
        mirror.needs.update(dict.fromkeys(self._sizes(values)))

    def _sizes(self, values: Iterable[Value]) -> list[Value]:
        """The integers for those sizes of the values that arise in the region itself."""
        assert context.scope is not None
        return [
            self._integer(size)
            for value in values
            if isinstance(value.type, TensorType)
            for size in value.type.shape
            if isinstance(size, Size) and not context.scope.sees(size.scope)
        ]

    def _integer(self, size: Size) -> Value:
        if size not in self.integers:
            if size.integer is not None and size.integer.scope is size.scope:
                self.integers[size] = size.integer
            else:
                integer = self.integers[size] = Value(INDEX)
                self._add_value(integer, self.homes[size.holder])
                attrs = {"axis": size.holder.type.shape.index(size)}
                self.measures[size.holder].append(
                    Node(layout.size, [size.holder], [integer], attrs)
                )
        return self.integers[size]

    def _choose_saved(self, mirror: MirroredRegion) -> list[Value]:
        """Splits the region's needs into saved and recomputed, and adds what the latter need."""
        index = mirror.region.params[0] if mirror.is_loop else None
        own = [value for value in mirror.needs if self.homes.get(value) is mirror]
        direct = [value for value in own if value is not index and value not in self.restored]
        if not mirror.in_loop:
            return direct
        groups = Partition[Value]()
        sources = self._trace_back(mirror, direct, set(), groups)
        excess: dict[Value, int] = defaultdict(int)
        for values, sign in (sources, 1), ([v for v in direct if v in self._costly], -1):
            for value in values:
                excess[groups.find(value)] += sign * estimated_bytes(value)
        stops = {v for v in direct if v in self._costly and excess[groups.find(v)] > 0}
        return self._trace_back(mirror, direct, stops, None)

    def _trace_back(
        self,
        mirror: MirroredRegion,
        wanted: list[Value],
        stops: set[Value],
        groups: Partition[Value] | None,
    ) -> list[Value]:
        """What must be saved to have `wanted`. With `groups` it is a trial, which fills them."""
        found, saved = dict.fromkeys(wanted), []
        pending = wanted[::-1]
        while pending:
            value = pending.pop()
            node = self._makers.get(value)
            if node is None or value in stops:
                saved += [value] if value in self._costly else []
                continue
            if groups is None:
                self.recomputed[value] = node
                mirror.needs.update(dict.fromkeys(node.inputs))
            for source in node.inputs:
                if self.homes.get(source) is mirror and source not in self.restored:
                    if groups is not None and source in self._costly:
                        groups.merge(value, source)
                    if source not in found:
                        found[source] = None
                        pending.append(source)
        return saved


def _if_constant(value: Value) -> Value | None:
    return None if value.constant is None else value


def _jumps(node: Node) -> bool:
    """Whether rounding can change its result by a whole step, as in a comparison of floats.

    Arithmetic that is compiled twice may round differently, and both sweeps must take one path.
    """
    if not node.primitive.elementwise or not is_differentiable(node.inputs[-1].type):
        return False
    is_flat = derivative_of(node) is CONSTANT and node.primitive is not elementwise.stop_gradient
    return is_flat or not is_differentiable(node.outputs[0].type)
