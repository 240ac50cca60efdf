"""Dependence between the trips of a counted loop that stores into the arrays it carries.

The trips are independent if each one writes only a box of its own, which moves along one axis with
the index, and reads nothing that an earlier one wrote. A read of what a later trip writes does no
harm, as the array from before the loop is still there. Carried sums and extremes are
allowed too, and so are arrays that are only added into, where the order of additions is free.

This finds the boxes. Whether the other reads stay clear of them may depend on values known only at
run time, so that is left to a guard: see `passes/batching/parallelising.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from anabranch.analysis.affine import Affine, Forms, combine
from anabranch.analysis.extremes import Extreme, running_extreme
from anabranch.analysis.loops import Carried, carried, is_loop, region_flows, stacked
from anabranch.analysis.queries import reachable, shape_of
from anabranch.analysis.uses import all_uses
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import INDEX, Extent, Size, TensorType, is_float
from anabranch.primitives import effects, elementwise, indexing, layout

_LONGEST_STEP, _DEPTH = 1 << 20, 8


class Span(NamedTuple):
    """What a slice, or an update of one, covers along one axis."""

    start: Value
    length: Extent
    step: int


def spans(node: Node) -> list[Span]:
    part = node.inputs[1] if node.primitive.update else node.outputs[0]
    starts = node.inputs[1 + node.primitive.update : node.first_size]
    return list(map(Span, starts, shape_of(part), node.attrs["steps"]))


def are_disjoint(forms: Forms, first: Node, second: Node) -> bool:
    """Whether two slices, or updates of slices, surely have no position in common."""
    pairs = [
        pair
        for pair in zip(spans(first), spans(second), strict=True)
        if pair[0].step == pair[1].step == 1
    ]
    return any(
        forms.proves(forms.of(b.start) - forms.of(a.start) - forms.of(a.length))
        for pair in pairs
        for a, b in (pair, pair[::-1])
    )


@dataclass
class Written:
    """A carried array. `box` is what a trip may write, with None for the whole of an axis."""

    versions: set[Value]
    write: Node
    box: list[Span | None]
    axis: int  # along which the box moves
    outside: set[Node]  # the reads that are not within the box


class Addressing:
    """The integers of a loop's body that need only its index and what is outside it."""

    def __init__(self, loop: Node, through_checks: bool = False) -> None:
        """`through_checks` takes each checked index to be a position already, not a negative."""
        (self.body,) = loop.regions
        self.index, self.nodes = self.body.params[0], list(self.body.walk())
        self.addressing: list[Node] = []  # the nodes that compute them, and other invariants
        self._forms: dict[Value, Affine] = {self.index: Affine({self.index: 1})}
        self.strided: set[Value] = set()  # they have no form, and move evenly by an invariant
        self._invariant, self._through_checks = set(self.body.captures), through_checks
        for node in self.nodes:
            self._follow(node)

    def is_invariant(self, value: Value) -> bool:
        return value.constant is not None or value in self._invariant

    def form(self, value: Value) -> Affine | None:
        """In terms of the index and of invariants. It holds modulo 2**64, if checks pass."""
        return self._forms.get(value) or (Affine.of(value) if self.is_invariant(value) else None)

    def step(self, value: Value) -> int | None:
        """By how much an integer moves with the index, if that is fixed."""
        form = self.form(value)
        step = None if form is None else form.terms.get(self.index, 0)
        return step if step is not None and abs(step) <= _LONGEST_STEP else None

    def nested_form(self, value: Value, depth: int = _DEPTH) -> Affine | None:
        """Like `form`, but also in terms of the indices in `inner_counts`."""
        node = value.node
        if (form := self.form(value)) is not None or value in self.inner_counts:
            return form or Affine.of(value)
        if node is None or node.regions or not depth or value.type != INDEX:
            return None
        operands = [self.nested_form(x, depth - 1) for x in node.inputs if x.type == INDEX]
        if self._passes_on(node):
            return operands[0]
        return None if None in operands else combine(node, [x for x in operands if x])

    @cached_property
    def inner_counts(self) -> dict[Value, Value]:
        """For the index of each loop inside, its count, if that is the same in every trip."""
        loops = (n for n in self.nodes if is_loop(n) and self.step(n.inputs[0]) == 0)
        return {loop.regions[0].params[0]: loop.inputs[0] for loop in loops}

    def is_regular(self, span: Span) -> bool:
        """Whether it is of a known length, in one piece, and moves evenly."""
        is_whole = isinstance(span.length, int) and span.length > 0 and span.step == 1
        return is_whole and self.step(span.start) is not None

    def stands_still(self, span: Span) -> bool:
        """Whether it is the same piece in every trip, of a length that only the run tells."""
        integer = span.length.integer if isinstance(span.length, Size) else None
        is_fixed = integer is not None and self.is_invariant(integer)
        return is_fixed and span.step == 1 and self.step(span.start) == 0

    def _follow(self, node: Node) -> None:
        if node.regions or len(node.outputs) != 1 or node.has_effects:
            return
        (output,), form = node.outputs, None
        operands = [self.form(value) for value in node.inputs if value.type == INDEX]
        if output.type == INDEX and self._passes_on(node):
            form = operands[0]
        elif output.type == INDEX and None not in operands:
            form = combine(node, [operand for operand in operands if operand])
        is_fixed = all(map(self.is_invariant, node.inputs))
        if form is not None:
            self._forms[output] = form
            self._invariant.update([output] if is_fixed else [])
        elif is_fixed and not node.may_fail:
            self._invariant.add(output)
        elif output.type == INDEX and self._is_strided(node):
            self.strided.add(output)
        else:
            return
        self.addressing.append(node)

    def _passes_on(self, node: Node) -> bool:
        if node.primitive is indexing.checked_index:
            return self._through_checks or bool(node.attrs.get("assumed"))
        return node.primitive is effects.require

    def _is_strided(self, node: Node) -> bool:
        if node.primitive is effects.require:
            return node.inputs[0] in self.strided
        is_product = node.primitive is elementwise.multiply and any(
            map(self.is_invariant, node.inputs)
        )
        is_linear = is_product or node.primitive in (elementwise.add, elementwise.subtract)
        return is_linear and all(x in self.strided or self.form(x) for x in node.inputs)


class Accesses(Addressing):
    """`arrays`, `sums` and `extremes` are by position among the carried values."""

    def __init__(self, loop: Node, may_reorder: bool) -> None:
        """With `may_reorder`, floats may be added in any order."""
        super().__init__(loop, through_checks=True)
        self.arrays: dict[int, Written] = {}
        self.sums: set[int] = set()
        self.extremes: dict[int, Extreme] = {}
        self.additions: dict[Node, int] = {}  # into arrays that the loop does not read
        # A backward loop also adds into arrays that it reads or sets elsewhere. Those additions
        # wait until its end, so a guard must show that they are not due before the other access.
        self.overtaking: list[tuple[Node, Node]] = []
        self.old_reads: dict[Node, int] = {}  # of arrays that are otherwise only added into
        self._uses = all_uses(self.body)
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._targets: dict[Value, list[Value]] = defaultdict(list)
        for node in self.nodes:
            self._note_flows(node)
        may_reorder |= loop.attrs.get("adjoint", False)
        self.are_separable = all(
            self._classify(at, each, loop, may_reorder) for at, each in enumerate(carried(loop))
        )

    def _note_flows(self, node: Node) -> None:
        flows = list(region_flows(node))
        if node.primitive.update or node.primitive is elementwise.add:
            flows += [(x, node.outputs[0]) for x in node.inputs[: 2 - node.primitive.update]]
        for source, target in flows:
            self._targets[source].append(target)
            self._sources[target].append(source)

    def _classify(self, at: int, each: Carried, loop: Node, may_reorder: bool) -> bool:
        if extreme := running_extreme(each, self._uses):
            self.extremes[at] = extreme
            return True
        type_, versions = each.param.type, reachable([each.param], self._targets)
        rows = {row for node in (loop, *self.nodes) for row, _ in stacked(node)}
        leaving = [place for place, value in enumerate(self.body.results) if value in versions]
        if not isinstance(type_, TensorType) or leaving != [at] or not rows.isdisjoint(versions):
            return False
        merged = [v for v in versions - {each.param} if v.node is None or v.node.regions]
        if not all(versions.issuperset(self._sources[value]) for value in merged):
            return False
        # In the order of the program. A loop only takes a version as an initial value.
        users = {node for value in versions for node in self._uses[value]}
        uses = [node for node in self.nodes if node in users and not node.regions]
        if any(
            node.regions and node.inputs[0] in versions for node in users if node and node.inputs
        ):
            return False
        if any(sum(value in versions for value in node.inputs) != 1 for node in uses):
            return False
        is_exact = may_reorder or not is_float(type_.dtype)
        if not type_.rank:
            self.sums.add(at)
            return is_exact and all(_is_scalar_sum(node) for node in uses)
        if loop.attrs.get("adjoint") and type_.count and uses and all(map(_is_whole_sum, uses)):
            self.sums.add(at)  # the cotangent of an array that every trip reads whole
            return all(value.type == type_ for value in (each.start, *versions))
        known = (indexing.slice_, indexing.update_slice, layout.size)
        if not all(node.primitive in known and node.inputs[0] in versions for node in uses):
            return False
        if each.start.type != type_ or not uses:
            return False
        if is_exact and all(map(self._is_addition, uses)):
            self.additions |= dict.fromkeys(uses, at)
            return True
        late = self._late_additions(uses, loop) if loop.attrs.get("adjoint") else []
        if late:
            self.additions |= dict.fromkeys(late, at)
            uses = [node for node in uses if node not in late]
            others = [node for node in uses if node.primitive is not layout.size]
            self.overtaking += [(addition, other) for addition in late for other in others]
            if not any(node.primitive.update for node in uses):
                self.old_reads |= dict.fromkeys(uses, at)
                return True
        if written := self._written(versions, uses):
            self.arrays[at] = written
        return written is not None and not (late and None in written.box)

    def moving_axis(self, box: Sequence[Span | None]) -> int | None:
        """The axis along which a box moves, if there is just one and it is one element thick."""
        moving = {
            axis: span.length for axis, span in enumerate(box) if span and self.step(span.start)
        }
        return min(moving) if list(moving.values()) == [1] else None

    def _is_addition(self, node: Node) -> bool:
        box = spans(node) if node.attrs.get("mode") == "add" else None
        if box is None or not all(self.is_regular(s) or self.stands_still(s) for s in box):
            return False
        return self.moving_axis(box) is not None or not any(self.step(span.start) for span in box)

    def _late_additions(self, uses: list[Node], loop: Node) -> list[Node]:
        """Those at places that the trip does not otherwise use, unless one is plainly due."""
        adding = [node for node in uses if node.attrs.get("mode") == "add"]
        others = [node for node in uses if node not in adding and node.primitive is not layout.size]
        late = [
            node
            for node in adding
            if not any(all(map(self._same, spans(node), spans(other))) for other in others)
        ]
        direction = -1 if loop.attrs["reverse"] else 1
        is_due = any(self._leads(node, other, direction) for node in late for other in others)
        return late if all(map(self._is_addition, late)) and not is_due else []

    def _leads(self, first: Node, second: Node, direction: int) -> bool:
        """Whether `second` comes, in a later trip, to where `first` is now."""
        for a, b in zip(spans(first), spans(second), strict=True):
            here, there = self.form(a.start), self.form(b.start)
            if here is None or there is None or (distance := here - there).terms:
                return False
            if distance.constant and distance.constant * direction * (self.step(a.start) or 0) <= 0:
                return False
        return True

    def _written(self, versions: set[Value], uses: list[Node]) -> Written | None:
        writes = [node for node in uses if node.primitive.update]
        box: list[Span | None] = []
        for first, *others in zip(*map(spans, writes), strict=True):
            is_shared = self.is_regular(first) and all(self._same(first, each) for each in others)
            box.append(first if is_shared else None)
        if (axis := self.moving_axis(box)) is None:
            return None
        reads = (node for node in uses if node.primitive is indexing.slice_)
        outside = {
            node
            for node in reads
            if not all(a is None or self._same(a, b) for a, b in zip(box, spans(node), strict=True))
        }
        return Written(versions, writes[0], box, axis, outside)

    def _same(self, first: Span, second: Span) -> bool:
        return first[1:] == second[1:] and self.form(first.start) == self.form(second.start)


def is_strided(access: Node, index: Value, around: Addressing) -> bool:
    """Whether a slice, or an update of one, leaps through memory as an index of the nest moves."""
    forms = [around.nested_form(span.start) for span in spans(access)]
    if None in forms:
        return True
    *others, last = [form.terms.get(index, 0) for form in forms if form is not None] or [0]
    return any(others) or abs(last) > 1


def _is_whole_sum(node: Node) -> bool:
    return node.primitive is elementwise.add and node.inputs[0].type == node.inputs[1].type


def _is_scalar_sum(node: Node) -> bool:
    return node.primitive is elementwise.add and not shape_of(node.outputs[0])
