"""The guard under which a loop's trips are independent and its indices in range.

An index that moves evenly is in range in every trip if it is in the first and the last. Conditions
that the ranges decide are left out, so most guards are constants.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from anabranch.analysis.accesses import Accesses, Addressing, Span, Written, spans
from anabranch.analysis.affine import Affine
from anabranch.analysis.intervals import LONGEST
from anabranch.analysis.loops import is_loop, stacked
from anabranch.analysis.ranges import Ranges
from anabranch.ir import regions
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import BOOL
from anabranch.passes.rewriting import apply, scalar
from anabranch.passes.simplify.algebra import simplified
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import effects, indexing, layout
from anabranch.primitives import elementwise as ew
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap

_SMALL_FACTOR, _SMALL_ATOM = 2**20, 2**40  # no sum of their products wraps round
_SMALL_STEP = 2**31  # nor do so many steps of this size


class Failures:
    """How a loop's body may fail. `are_covered` says that a guard or a flag can rule it all out."""

    def __init__(
        self, accesses: Accesses, ranges: Ranges, anywhere: Ranges, with_lookups: bool = False
    ) -> None:
        """`with_lookups` allows indices that come from the data. A trip ends at a bad one."""
        self._with_lookups = with_lookups
        self.lookups: set[Node] = set()
        self.accesses, self._ranges, self._anywhere = accesses, ranges, anywhere
        self.guarded: list[tuple[Node, int]] = []  # an index check, or a slice and its axis
        self.nested: list[Node] = []  # checks of indices that move with an inner loop's too
        self.fixed: list[Node] = []  # checks that pass in every trip or in none
        self.flagged: list[Node] = []  # checks of the data, which only running the trips settles
        self.safe_reads: list[Node] = []  # those that any trip may make, whatever its branch
        self.are_covered = all(map(self._covers, accesses.nodes))
        self.flagged += self.lookups
        # The branches and loops around the lookups, which end with them.
        self.cut_short = {
            node
            for node in accesses.nodes
            if any(not self.lookups.isdisjoint(region.walk()) for region in node.regions)
        }
        self.are_covered &= not any(stacked(n) or n.attrs.get("reverse") for n in self.cut_short)
        if self.flagged:  # after a failed check, a count could be anything
            loops = (n for n in accesses.nodes if is_loop(n) and n not in self.cut_short)
            counts = (node.inputs[0] for node in loops if node.primitive is regions.loop)
            self.are_covered &= all(accesses.step(count) is not None for count in counts)
        # Flags and additions are gathered in order, which the elements of a map do not have.
        maps = (node for node in accesses.nodes if node.primitive is regions.map_)
        unordered = {inner for node in maps for inner in node.regions[0].walk()}
        self.are_covered &= unordered.isdisjoint([*self.flagged, *accesses.additions])
        boxes: dict[Node, Sequence[Span | None]] = {
            node: spans(node) for node in accesses.additions
        }
        boxes |= {array.write: array.box for array in accesses.arrays.values()}
        for write, box in boxes.items():  # these are stored for every trip, whatever its branch
            for axis, span in enumerate(box):
                if span and not anywhere.stays_inside(write, axis):
                    self.guarded.append((write, axis))
                    self.are_covered &= accesses.is_regular(span)

    def _covers(self, node: Node) -> bool:
        if node.primitive in (effects.check, effects.require):
            test = node.inputs[len(node.outputs)]  # a constant stands for a `raise` in a branch
            is_fixed = test.constant is None and self.accesses.is_invariant(test)
            (self.fixed if is_fixed else self.flagged).append(node)
        elif node.primitive is indexing.checked_index:
            return self._covers_check(node)
        elif node.primitive in (indexing.slice_, indexing.update_slice):
            return self._covers_slice(node)
        elif node.regions:
            return node.primitive is not regions.call
        else:
            return not node.has_effects and not node.may_fail
        return True

    def _covers_check(self, node: Node) -> bool:
        index, size = node.inputs
        if self.accesses.step(index) is not None:
            self.guarded.append((node, 0))
        elif (form := self.accesses.nested_form(index)) and _has_small_factors(form):
            self.nested.append(node)
        elif self._with_lookups:
            self.lookups.add(node)
            return True
        else:
            return False
        return self.accesses.step(size) == 0

    def _covers_slice(self, node: Node) -> bool:
        is_safe = True
        for axis, span in enumerate(spans(node)):
            is_regular = self.accesses.is_regular(span)
            is_safe &= is_regular
            if self._anywhere.stays_inside(node, axis):
                continue
            is_checked = span.start.node and span.start.node.primitive is indexing.checked_index
            if self._ranges.stays_inside(node, axis) and not (is_checked and is_regular):
                is_safe = False
            elif is_regular:
                self.guarded.append((node, axis))
            else:
                return False
        if is_safe and not node.primitive.update:
            self.safe_reads.append(node)
        return True


def _has_small_factors(form: Affine) -> bool:
    return sum(map(abs, form.terms.values())) < _SMALL_FACTOR and abs(form.constant) < _SMALL_ATOM


class Addresses(Replay):
    """The values of `accesses.addressing` in one trip, as they are if its checks pass."""

    def __init__(self, outer: Replay, loop: Node, accesses: Addressing, index: Any) -> None:
        super().__init__()
        self.values.update((value, outer[value]) for value in loop.reads())
        self.values[accesses.index] = unwrap(index)
        self.nodes(accesses.addressing)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        return inputs[:1] if node.may_fail else [simplified(node.primitive, inputs, node.attrs)]


class Guard:
    """Stages the conditions, for a loop that makes at least one trip."""

    def __init__(self, outer: Replay, indices: Indices, loop: Node, accesses: Addressing) -> None:
        self.outer, self.indices, self.loop = outer, indices, loop
        self.accesses, self.count = accesses, outer[loop.inputs[0]]
        trips = 0, apply(ew.subtract, self.count, 1)
        self.ends = [Addresses(outer, loop, self.accesses, trip) for trip in trips]

    def rules_out(self, failures: Failures) -> Value:
        """Whether the guarded indices are in range, and the trips independent."""
        conditions = [self.in_range(*place) for place in failures.guarded]
        conditions += map(self._in_range_within, failures.nested)
        conditions += [self.ends[0][check.inputs[len(check.outputs)]] for check in failures.fixed]
        for array in failures.accesses.arrays.values():
            reads = (node for node in self.accesses.nodes if node in array.outside)
            conditions += [self._is_unwritten(read, array) for read in reads]
        conditions += [self._may_wait(*pair) for pair in failures.accesses.overtaking]
        return all_of(conditions)

    def always(self, comparison: Node) -> Value:
        """Whether an ordering of integers that move evenly holds in every trip."""
        operands = ([addresses[x] for x in comparison.inputs] for addresses in self.ends)
        at_ends = [simplified(comparison.primitive, each, {}) for each in operands]
        return all_of([*at_ends, *map(self._does_not_wrap, comparison.inputs)])

    def _does_not_wrap(self, value: Value) -> Value:
        """Whether it gets from the first trip to the last without going round the integers."""
        if not (step := abs(self.accesses.step(value) or 0)):
            return scalar(True, BOOL)
        is_short = self._at_most(self.count, 4 * LONGEST // step)
        least, most = self._extremes(value)
        return all_of([self._at_most(least, most), is_short])

    def _at_most(self, first: Any, second: Any, gap: int = 0) -> Value:
        """first + gap <= second. Both are positions, if the rest of the guard holds."""
        first, second = unwrap(first), unwrap(second)
        known = self.indices.ordered(first, second, gap)
        if known is not None:
            return scalar(known, BOOL)
        return apply(ew.less_equal, first, simplified(ew.subtract, [second, unwrap(gap)], {}))

    def _extremes(self, start: Value) -> list[Value]:
        """The least and the greatest that it is in any trip."""
        ends = [addresses[start] for addresses in self.ends]
        return ends[::-1] if (self.accesses.step(start) or 0) < 0 else ends

    def in_range(self, node: Node, axis: int = 0) -> Value:
        count: Any
        if node.primitive is indexing.checked_index:
            (start, count), extent = (node.inputs[0], 1), self.ends[0][node.inputs[1]]
        else:
            (start, count), extent = spans(node)[axis][:2], self._extent(node.inputs[0], axis)
        least, most = self._extremes(start)
        conditions = [self._at_most(0, least), self._does_not_wrap(start)]
        return all_of([*conditions, self._at_most(0, extent), self._at_most(most, extent, count)])

    def strides_in_range(self, check: Node) -> Value:
        """For an index whose step is known only now."""
        (index, size), second = check.inputs, Addresses(self.outer, self.loop, self.accesses, 1)
        step = apply(ew.subtract, second[index], self.ends[0][index])
        conditions = [self._at_most(-_SMALL_STEP, step), self._at_most(step, _SMALL_STEP)]
        for end in self.ends:
            conditions += [self._at_most(0, end[index]), apply(ew.less, end[index], end[size])]
        return all_of([*conditions, self._at_most(self.count, _SMALL_STEP)])

    def _in_range_within(self, check: Node) -> Value:
        """The extremes of an index over a nest, in which each loop's index runs independently."""
        form, first = self.accesses.nested_form(check.inputs[0]), self.ends[0]
        counts = {index: first[count] for index, count in self.accesses.inner_counts.items()}
        counts[self.accesses.index] = self.count
        assert form is not None
        extremes, conditions = [unwrap(form.constant)] * 2, []
        for atom, factor in form.terms.items():
            assert isinstance(atom, Value)
            number = apply(ew.subtract, counts[atom], 1) if atom in counts else first[atom]
            conditions += [self._at_most(-_SMALL_ATOM, number), self._at_most(number, _SMALL_ATOM)]
            term = simplified(ew.multiply, [number, unwrap(factor)], {})
            for end in [factor > 0] if atom in counts else [0, 1]:
                extremes[end] = simplified(ew.add, [extremes[end], term], {})
        size = first[check.inputs[1]]
        conditions += [self._at_most(0, extremes[0]), self._at_most(0, size)]
        return all_of([*conditions, self._at_most(extremes[1], size, 1)])

    def _extent(self, array: Value, axis: int) -> Value:
        extent = array.tensor_type.shape[axis]
        if isinstance(extent, int):
            return unwrap(extent)
        holders = [*self.loop.reads(), *self.loop.regions[0].captures]
        holder = next(v for v in holders if extent in getattr(v.type, "shape", ()))
        return apply(layout.size, self.outer[holder], axis=holder.tensor_type.shape.index(extent))

    def _is_unwritten(self, read: Node, array: Written) -> Value:
        """Whether, along some axis, no earlier trip and not its own has written what it reads."""
        if self._follows(read, array):
            return scalar(False, BOOL)
        reasons = []
        for axis, (box, span) in enumerate(zip(array.box, spans(read), strict=True)):
            if box is None or not self.accesses.is_regular(span):
                continue
            reasons += [self._lies_before(span, box), self._lies_before(box, span)]
            step = self.accesses.step(box.start)
            if axis == array.axis and step and step == self.accesses.step(span.start):
                reasons.append(self._lies_ahead(read, span, box, step))
        return _joined(ew.bitwise_or, reasons)

    def _may_wait(self, addition: Node, other: Node) -> Value:
        """Whether, along some axis, `other` never comes to a place that has been added into."""
        reasons = []
        for added, span in zip(spans(addition), spans(other), strict=True):
            if not self.accesses.is_regular(span):
                continue
            reasons += [self._lies_before(added, span), self._lies_before(span, added)]
            if (step := self.accesses.step(added.start)) and step == self.accesses.step(span.start):
                rises = (step > 0) != self.loop.attrs["reverse"]
                first, second = (added, span) if rises else (span, added)
                assert isinstance(first.length, int)
                start = self.ends[0]
                reasons.append(self._at_most(start[first.start], start[second.start], first.length))
        return _joined(ew.bitwise_or, reasons)

    def _follows(self, read: Node, array: Written) -> bool:
        """Whether it plainly reads what the trip before wrote, which no guard can rule out."""
        form, backwards = self.accesses.form, -1 if self.loop.attrs["reverse"] else 1
        for box, span in zip(array.box, spans(read), strict=True):
            if box is not None:
                here, there, step = form(span.start), form(box.start), self.accesses.step(box.start)
                if here is None or here + backwards * (step or 0) != there:
                    return False
        return True

    def _lies_before(self, first: Span, second: Span) -> Value:
        if not isinstance(first.length, int):
            return scalar(False, BOOL)
        ends = self._extremes(first.start)[1], self._extremes(second.start)[0]
        return self._at_most(*ends, first.length)

    def _lies_ahead(self, read: Node, span: Span, box: Span, step: int) -> Value:
        """For a read that moves with the box. One made before any write may share its place."""
        assert isinstance(span.length, int)
        here, written = self.ends[0][span.start], self.ends[0][box.start]
        is_first = read.inputs[0] in self.accesses.body.params
        forms = self.accesses.form(span.start), self.accesses.form(box.start)
        distance = forms[0] and forms[1] and forms[0] - forms[1]
        if span.length == 1 and distance and not distance.terms and distance.constant % step:
            return scalar(True, BOOL)  # it falls between the boxes
        if (step > 0) != self.loop.attrs["reverse"]:
            return self._at_most(written, here, 1 - is_first)
        return self._at_most(here, written, span.length - is_first)


def all_of(conditions: Iterable[Value]) -> Value:
    return _joined(ew.bitwise_and, conditions)


def _joined(connective: Any, conditions: Iterable[Value]) -> Value:
    result = scalar(connective is ew.bitwise_and, BOOL)
    for condition in dict.fromkeys(conditions):
        result = simplified(connective, [result, condition], {})
    return result
