"""Facts about a whole program that the rules consult."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from anabranch.analysis import uses
from anabranch.analysis.cost import Work, elements, guessed_count
from anabranch.analysis.loops import carried, is_loop, region_flows
from anabranch.analysis.queries import reachable, widens
from anabranch.analysis.ranges import Ranges
from anabranch.backends.llvm.lower.contractions import Contractions
from anabranch.ir import regions as control
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, TensorType, Type
from anabranch.primitives import indexing, layout, lists, reductions

_IN_LINE_WORK = 16  # a node that does more has loops of its own


class Analysis:
    def __init__(self, program: Region) -> None:
        self.ranges = Ranges(program)
        self.makers = uses.makers(program.walk())
        self.work = Work()
        # Lists of these dtypes and ranks hold pointers, as some in the program vary in size. Going
        # by dtype and rank means that widening a list's type never changes how it is laid out.
        self.varying: set[tuple[Any, int]] = set()
        self.overwritten: set[Value] = set()  # values that an update would like to take over
        self.slice_starts: set[Value] = set()
        # At most the work in a region that is too finely spread to be charged for where it is done.
        self.uncharged: dict[Region, int] = {}
        nodes = list(program.walk())
        self.contractions = Contractions(nodes, program)
        for node in reversed(nodes):
            for output in node.outputs:
                self._note_list(output.type)
            if node.primitive in (indexing.slice_, indexing.update_slice):
                self.slice_starts.update(node.inputs[1:])
            if node.primitive.update:
                self.overwritten.add(node.inputs[0])
            self.overwritten.update(c.start for c in carried(node) if c.param in self.overwritten)
            for region in node.regions:
                self.uncharged[region] = 1 + sum(map(self._uncharged_work, region.nodes))
        # The straight-line code of a program so long that it was cut into calls.
        calls = (node for node in program.nodes if node.primitive is control.call)
        self.run_once = {node for call in calls for node in call.regions[0].nodes}
        self.added_into = _only_added_into([program, *self.uncharged])
        self.changing = _versions_of_updated(nodes)
        self.total_work = self.work.of_region(program)
        self.extremes = _extremes_with_positions([program, *self.uncharged])
        self.sole = _updated_and_never_kept(nodes, self.overwritten)

    def _note_list(self, type_: Type | None) -> None:
        if isinstance(type_, ListType):
            element = type_.element
            if isinstance(element, TensorType) and element.count is None:
                self.varying.add((element.dtype, element.rank))
            self._note_list(element)

    def _uncharged_work(self, node: Node) -> int:
        if node.regions:
            return max(self.uncharged[region] for region in node.regions)
        return int(min(self.work(node), _IN_LINE_WORK)) * max(node.primitive.cost, 1)

    def updated_from(self, value: Value, inside: Region) -> Value | None:
        """The capture of `inside` that becomes `value` by being updated, if there is one."""
        captures = set(inside.captures)
        pending, seen = [value], set()
        while pending:
            value = pending.pop()
            node = self.makers.get(value)
            if value in captures:
                return value
            if node is None or value in seen:
                continue
            seen.add(value)
            at = node.outputs.index(value)
            if node.primitive.update:
                pending.append(node.inputs[0])
            elif is_loop(node):
                pending += node.inputs[at + 1 : at + 2]
            else:
                pending += [region.results[at] for region in node.regions]
        return None


def _extremes_with_positions(regions: list[Region]) -> dict[Node, Node]:
    """Each maximum or minimum whose position its region also asks for, and the reverse."""
    partners: dict[Node, Node] = {}
    for region in regions:
        searches = {
            (node.inputs[0], (node.attrs["axis"],), node.attrs["kind"]): node
            for node in region.nodes
            if node.primitive is reductions.arg_reduce
        }
        for node in region.nodes if searches else ():
            if node.primitive is reductions.reduce:
                key = node.inputs[0], node.attrs["axes"], node.attrs["kind"]
                if (search := searches.pop(key, None)) is not None:
                    partners |= {node: search, search: node}
    return partners


def _only_added_into(regions: list[Region]) -> set[Value]:
    """The arrays whose one use is to have most of their elements added to, as in a stencil."""
    found = set()
    for region in regions:
        additions = [
            node
            for node in region.nodes
            if node.primitive is indexing.update_slice and node.attrs["mode"] == "add"
            if not node.may_fail and 4 * elements(node.inputs[1]) >= 3 * elements(node.inputs[0])
        ]
        counts = uses.use_counts(region.nodes, region.results) if additions else Counter()
        found |= {node.inputs[0] for node in additions if counts[node.inputs[0]] == 1}
    return found


def _versions_of_updated(nodes: list[Node]) -> set[Value]:
    """The values that an update reads or gives, and those that they pass to or from."""
    links: dict[Value, list[Value]] = defaultdict(list)
    for node in nodes:
        for source, target in region_flows(node):
            links[source].append(target)
            links[target].append(source)
    updates = (node for node in nodes if node.primitive.update)
    return reachable(
        (value for node in updates for value in (node.inputs[0], *node.outputs)), links
    )


def _updated_and_never_kept(nodes: list[Node], overwritten: set[Value]) -> set[Value]:
    """The arrays that loops carry and update, of which no version goes to two places."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    forks = []
    for node in nodes:
        if node.primitive is lists.list_set:
            forks.append(node.inputs[2])
        elif node.primitive.update:
            sources[node.outputs[0]].append(node.inputs[0])
        for region in node.regions:
            forks += [value for value, count in Counter(region.results).items() if count > 1]
            for output, result in zip(node.outputs, region.results, strict=True):
                sources[output].append(result)
        for each in carried(node):
            sources[each.output].append(each.start)
    wanted = overwritten - reachable(forks, sources)
    params = (each.param for node in nodes for each in carried(node))
    return {param for param in params if param in wanted and isinstance(param.type, TensorType)}


def shared_values(region: Region) -> set[Value]:
    """The tensors whose elements several loop nests would each compute if they stayed unstored.

    A value fuses into its readers when all of them end up in one nest at the same index, or when
    they are slices that together take no more than the whole.
    """
    readers = uses.readers(n for n in region.nodes if n.primitive is not layout.size)
    results = Counter(region.results)
    shared: set[Value] = set()
    sinks: dict[Node | None, Any] = {None: None}
    following = None
    for node in reversed(region.nodes):
        sinks[node] = sinks[following] if _share_a_pass(node, following) else node
        following = node
        for output in node.outputs:
            found: list[Node | None] = [*readers[output], *[None] * results[output]]
            if len(found) > 1 and len({sinks[r] for r in found}) > 1 and not _splits(output, found):
                shared.update([output, *node.inputs[: widens(node)]])  # the narrow one is stored
            elif found and node.primitive.elementwise:
                fuses = all(r and (r.primitive.elementwise or _is_reduction(r)) for r in found)
                sinks[node] = sinks[found[0]] if fuses else node
    return shared


def _is_reduction(node: Node) -> bool:
    return node.primitive is reductions.reduce


def _share_a_pass(first: Node, second: Node | None) -> bool:
    """A scalar is read at once, so its reduction cannot wait for another."""
    return (
        second is not None
        and _is_reduction(first)
        and _is_reduction(second)
        and first.outputs[0].tensor_type.rank > 0
        and first.attrs["axes"] == second.attrs["axes"]
        and first.inputs[0].tensor_type.shape == second.inputs[0].tensor_type.shape
    )


def _splits(value: Value, readers: list[Node | None]) -> bool:
    parts = [r.outputs[0].tensor_type for r in readers if r and r.primitive is indexing.slice_]
    taken = sum(guessed_count(part.shape) for part in parts)
    return len(parts) == len(readers) and taken <= guessed_count(value.tensor_type.shape)
