"""Loop interchange: a loop over columns, as Fortran has it, moves inside the loops over rows.

If each trip works on a column of its own, the trips may be interleaved in any way that keeps the
order within each. Where a check might fail the nest runs as written, and so leaves the same stores.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from anabranch.analysis.accesses import Accesses, is_strided
from anabranch.analysis.loops import invariant_nodes, is_loop, stacked
from anabranch.analysis.ranges import Ranges
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.batching.versioning import Failures, Guard, all_of
from anabranch.passes.dead_code import remove_dead_code
from anabranch.passes.rewriting import apply
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_case, stage_loop

_FEWEST_TRIPS = 8


def interchange_loops(program: Region) -> Region:
    found = {loop: accesses for loop in _nests(program) if (accesses := _by_columns(loop))}
    if not found:
        return program
    ranges = Ranges(program), Ranges.unconditional(program)
    nests = {loop: _Nest(Failures(accesses, *ranges)) for loop, accesses in found.items()}
    nests = {loop: nest for loop, nest in nests.items() if nest.is_sound}
    return remove_dead_code(_Interchange(nests).program(program)) if nests else program


def _nests(region: Region) -> Iterator[Node]:
    for node in region.walk():
        if node.primitive is regions.loop and not (node.attrs["tested"] or stacked(node)):
            count, inside = node.inputs[0].constant, node.regions[0].nodes
            if (count is None or count >= _FEWEST_TRIPS) and any(map(is_loop, inside)):
                yield node


def _by_columns(loop: Node) -> Accesses | None:
    """If the trips are independent, and fewer accesses are strided along them than now."""
    accesses = Accesses(loop, may_reorder=False)
    written = accesses.arrays.values()
    if not (accesses.are_separable and written and len(written) == len(loop.outputs)):
        return None
    if any(array.outside for array in written) or all(None not in a.box for a in written):
        return None  # small boxes are better kept in the lanes of a map
    gain = 0
    for inner in filter(is_loop, accesses.nodes):
        (body,) = inner.regions
        nodes = [] if any(map(is_loop, body.walk())) else body.walk()
        for node in nodes:
            if node.primitive in (indexing.slice_, indexing.update_slice):
                gain += is_strided(node, body.params[0], accesses)
                gain -= is_strided(node, accesses.index, accesses)
    return accesses if gain > 0 else None


class _Nest:
    """Its regions are cut into segments: each inner loop, and each run of other nodes."""

    def __init__(self, failures: Failures) -> None:
        self.failures, self.accesses = failures, failures.accesses
        arrays = self.accesses.arrays.items()
        self.arrays = {version: at for at, array in arrays for version in array.versions}
        self.again: set[Node] = set()  # they need only indices, and are repeated in each segment
        self.is_sound = (
            failures.are_covered
            and not failures.flagged
            and self._splits(self.accesses.body, {}, set())
        )

    def segments(self, region: Region) -> Iterator[list[Node]]:
        rest = (node for node in region.nodes if node not in self.again)
        for _, nodes in groupby(rest, key=lambda node: node if is_loop(node) else None):
            yield list(nodes)

    def latest(self, values: Iterable[Value]) -> dict[int, Value]:
        """The last version of each array among them."""
        return {self.arrays[value]: value for value in values if value in self.arrays}

    def _splits(self, region: Region, current: dict[int, Value], hidden: set[Value]) -> bool:
        """Whether only the latest version of each array passes from one segment to another."""
        current = current | self.latest(region.params)
        varying = {*hidden, *self.arrays}
        self.again.update(invariant_nodes(region.nodes, varying, lambda node: not node.regions))
        for segment in self.segments(region):
            made = [value for node in segment for value in node.outputs]
            read = {value for node in segment for value in node.reads()}.difference(made)
            if not varying.isdisjoint(read.difference(current.values())):
                return False
            if is_loop(loop := segment[0]) and not (
                loop.primitive is regions.loop
                and self.arrays.keys() >= set(made)
                and self.accesses.step(loop.inputs[0]) == 0
                and self._splits(loop.regions[0], current, varying)
            ):
                return False
            current, varying = current | self.latest(made), varying.union(made)
        return set(region.results) <= set(current.values())


class _Interchange(Replay):
    def __init__(self, nests: dict[Node, _Nest]) -> None:
        super().__init__()
        self.nests, self.indices = nests, Indices()

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        as_written = partial(super().loop, node, count, initial)
        if node not in self.nests:
            return as_written()
        nest = self.nests[node]
        guard = Guard(self, self.indices, node, nest.accesses)
        holds = all_of([guard.rules_out(nest.failures), apply(ew.less_equal, _FEWEST_TRIPS, count)])

        def interchanged() -> list[Value]:
            return _Sinker(self, node, nest, guard.ends[0]).sunk(node.regions[0], initial, [])

        if holds.constant is not None:
            return interchanged() if holds.constant else as_written()
        return stage_case(holds, [as_written, interchanged])


class _Sinker(Replay):
    """Stages a region in which each run of nodes has the outer loop around it."""

    def __init__(self, outer: Replay, loop: Node, nest: _Nest, invariants: Replay) -> None:
        super().__init__()
        self.values.update((value, outer[value]) for value in loop.reads())
        self.outer, self.nest, self.invariants = loop, nest, invariants

    def sunk(self, region: Region, arrays: Sequence[Any], around: list[Node]) -> list[Value]:
        self.values.update(zip(region.params[1:], map(unwrap, arrays), strict=True))
        again = [*around, *(node for node in region.nodes if node in self.nest.again)]
        for segment in self.nest.segments(region):
            if is_loop(segment[0]):
                self.inner_loop(segment[0], again)
            else:
                self.across(segment, again)
        return [self[result] for result in region.results]

    def inner_loop(self, loop: Node, again: list[Node]) -> None:
        def trip(index: Any, arrays: list[Any]) -> list[Value]:
            self.values[loop.regions[0].params[0]] = unwrap(index)
            return self.sunk(loop.regions[0], arrays, again)

        count, initial = self.invariants[loop.inputs[0]], [self[x] for x in loop.inputs[1:]]
        outputs = stage_loop(count, initial, trip, **loop.attrs)
        self.values.update(zip(loop.outputs, map(unwrap, outputs), strict=True))

    def across(self, segment: list[Node], again: list[Node]) -> None:
        last = self.nest.latest(value for node in segment for value in node.outputs)
        read = self.nest.latest(value for node in segment[::-1] for value in node.reads())
        first, before = [read[at] for at in last], dict(self.values)

        def trip(index: Any, arrays: list[Any]) -> list[Value]:
            self.values[self.outer.regions[0].params[0]] = unwrap(index)
            self.values.update(zip(first, map(unwrap, arrays), strict=True))
            self.nodes([*again, *segment])
            return [self[value] for value in last.values()]

        count, initial = self[self.outer.inputs[0]], [self[value] for value in first]
        outputs = stage_loop(count, initial, trip, **self.outer.attrs)
        self.values = before | dict(zip(last.values(), map(unwrap, outputs), strict=True))
