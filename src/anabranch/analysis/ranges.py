"""Value-range analysis: bounds on integers, fixed and relative to sizes and loop variables.

A round walks the program once. In a loop's body a carried value is a name, so the results show by
how much one trip can move it; that times the most trips bounds it. The next round assumes the
bounds that this one found. The first rounds only guess, as they let no counter wrap round. The
guess is accepted once a round that allows for wrapping assumes it and finds nothing wider, which
proves it by induction. Code after a check, and in a branch, may use the comparison that led there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any

from anabranch.analysis.affine import Forms
from anabranch.analysis.intervals import LONGEST, Interval, any_of, elementwise_bounds
from anabranch.analysis.loops import is_loop
from anabranch.analysis.tallies import LARGEST_TALLY, tallies
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.regions import MOST_TRIPS
from anabranch.ir.types import INDEX, Extent, ListType, TensorType, is_bool, is_exact
from anabranch.primitives import effects, elementwise, indexing, layout, lists, reductions

_MOST_ROUNDS = 10
_MOST_RELATIONS = 8
_DEPTH = 4
_ANYTHING = Interval()
_GAPS = {elementwise.less: 1, elementwise.less_equal: 0}


class Ranges:
    """Of a whole program, or without one, of the values of a trace as they are asked about."""

    def __init__(self, program: Region | None = None) -> None:
        self._inputs: dict[Node, list[Interval]] = {}
        self._known: dict[Value, Interval] = {}
        self._assumed: list[tuple[Value, Interval]] = []
        self._relevant: dict[Region, list[Node]] = {}
        # What the last round and this one say of each loop's parameters.
        self.given: dict[Any, Interval] = {}
        self.found: dict[Any, Interval] = {}
        self._guessing, self._is_whole = False, program is not None
        self.forms = Forms(self._read if self._is_whole else self.of, are_kept=self._is_whole)
        has_rounds = program is not None and self.needs_rounds(program)
        self._tallies = tallies(program) if program and has_rounds else set()
        if program is not None and not (has_rounds and self._settles(program)):
            self.found = {}
            self._round(program, guessing=False)

    @staticmethod
    def unconditional(program: Region) -> Ranges:
        """Bounds that would also hold for a node that is moved out of its branch."""
        ranges = Ranges()
        for loop in filter(is_loop, program.walk()):
            ranges.enter_loop(loop.regions[0].params[0], loop.inputs[0], loop)
        return ranges

    def at(self, node: Node) -> list[Interval]:
        """Bounds on a node's inputs where it runs."""
        if not self._is_whole:
            return [self.of(value) for value in node.inputs]
        return self._inputs.get(node) or [_ANYTHING] * len(node.inputs)

    def is_at_most(self, first: Value, second: Value, gap: int = 0) -> bool:
        """Whether first + gap <= second, for integer scalars of a trace."""
        if self.of(first).shifted(gap - 1, gap - 1).is_less(self.of(second)):
            return True
        forms = self.forms
        return first.type == INDEX and forms.proves(forms.of(second) - forms.of(first) - gap)

    def passes(self, check: Node) -> bool:
        """Whether a check surely passes. That of an index must also leave it as it is."""
        if check.primitive is indexing.checked_index:
            return self._lies_within(check, 0, 1, 1, check.inputs[1].as_extent())
        return bool(self.at(check)[check.primitive is effects.require].low == 1)

    def stays_inside(self, node: Node, axis: int) -> bool:
        """Whether a slice or an update of one surely lies within the array along `axis`."""
        is_update, step = node.primitive.update, node.attrs["steps"][axis]
        part = node.inputs[1] if is_update else node.outputs[0]
        extent, count = node.inputs[0].tensor_type.shape[axis], part.tensor_type.shape[axis]
        return self._lies_within(node, 1 + is_update + axis, count, step, extent)

    def _lies_within(self, node: Node, at: int, count: Extent, step: int, extent: Extent) -> bool:
        """For `count` positions from the input `at`. A count that may be negative fails."""
        bounds, forms = self.at(node)[at], self.forms
        if count == extent and bounds.low == bounds.high == 0 and step == 1:
            return True
        start, length = forms.of(node.inputs[at]), forms.of(count)
        last = start + (length - 1) * step
        least, most = (start, last) if step > 0 else (last, start)
        if isinstance(count, int):
            reach = (count - 1) * step
            bounds = bounds.shifted(min(reach, 0), max(reach, 0))
        elif forms.proves(length):
            bounds = Interval(bounds.low) if step > 0 else bounds._replace(low=-inf)
        else:
            return False
        return (bounds.low >= 0 or forms.proves(least)) and (
            bounds.limited(low=0).lies_on(extent) or forms.proves(forms.of(extent) - 1 - most)
        )

    def of(self, value: Value, depth: int = _DEPTH) -> Interval:
        """Bounds on a traced value. They rest on no node that may fail, as that may be dropped."""
        node = value.node
        is_new = node is not None and depth and value not in self._known and self.tracks(value)
        if node and is_new and not node.may_fail:
            inputs = [self.of(operand, depth - 1) for operand in node.inputs]
            self._define([value], [self.transfer(node, inputs) or self.anything(value)])
        return self._read(value)

    def enter_loop(self, index: Value, count: Value, loop: Node) -> None:
        """Notes the index of a loop that is being traced, and that goes the way `loop` does."""
        self.of(count)
        self._known[index] = self._index_bounds(index, count, loop).named(index)

    def tracks(self, value: Value) -> bool:
        return isinstance(value.type, TensorType) and is_exact(value.type.dtype)

    def anything(self, value: Value) -> Interval:
        return Interval.of(value.type.dtype) if isinstance(value.type, TensorType) else _ANYTHING

    def needs_rounds(self, program: Region) -> bool:
        loops = filter(is_loop, program.walk())
        return any(self.tracks(param) for loop in loops for param in loop.regions[0].params[1:])

    def note(self, key: Any, bounds: Interval) -> None:
        fixed = Interval(bounds.low, bounds.high)
        self.found[key] = fixed.either(self.found[key]) if key in self.found else fixed

    def _settles(self, program: Region) -> bool:
        for _ in range(_MOST_ROUNDS):
            self._round(program, guessing=True)
            if self.found == self.given:
                break
        for _ in range(_MOST_ROUNDS):
            self._round(program, guessing=False)
            if all(self.found[key].is_within(given) for key, given in self.given.items()):
                return True
        return False

    def _round(self, program: Region, guessing: bool) -> None:
        self.given, self.found, self._guessing = self.found, {}, guessing
        self._region(program, [self.anything(param) for param in program.params])

    def _read(self, value: Value) -> Interval:
        if value not in self._known:
            if value.constant is not None:
                self._known[value] = Interval.around(value.constant)
            else:
                self._known[value] = self.anything(value)
        return self._known[value]

    def _define(self, values: Sequence[Value], intervals: Sequence[Interval]) -> None:
        for value, found in zip(values, intervals, strict=True):
            if not self.tracks(value):
                continue
            widest = self.anything(value)
            if isinstance(value.type, ListType):
                found = found.limited(widest.low, widest.high)
            elif not found.is_within(widest):  # it may wrap round
                found = (
                    found._replace(low=widest.low, high=widest.high) if self._guessing else widest
                )
            if value in self._tallies:
                found = found.limited(-LARGEST_TALLY, LARGEST_TALLY)
            if max(len(found.above), len(found.below)) > _MOST_RELATIONS:
                above, below = (list(r.items())[-_MOST_RELATIONS:] for r in found[2:])
                found = found._replace(above=dict(above), below=dict(below))
            self._known[value] = found if value.size is None else found.named(value.size)

    def _region(self, region: Region, arguments: Sequence[Interval]) -> list[Interval]:
        if region not in self._relevant:
            self._relevant[region] = [
                node
                for node in region.nodes
                if node.regions or any(map(self.tracks, (*node.inputs, *node.outputs)))
            ]
        with self._forgetting():
            self._define(region.params, arguments)
            for node in self._relevant[region]:
                self._inputs[node] = inputs = [self._read(value) for value in node.inputs]
                if node.regions or not node.outputs or any(map(self.tracks, node.outputs)):
                    self._define(node.outputs, self._node(node, inputs))
                elif node.primitive is effects.require:
                    self._assume(node.inputs[1])
            return [self._read(value) for value in region.results]

    @contextmanager
    def _forgetting(self) -> Iterator[None]:
        """Undoes what is assumed inside."""
        mark = len(self._assumed)
        yield
        while len(self._assumed) > mark:
            value, before = self._assumed.pop()
            self._known[value] = before

    def _node(self, node: Node, inputs: list[Interval]) -> Sequence[Interval]:
        if node.primitive is regions.case:
            return self._case(node)
        if node.primitive is regions.call:
            return self._region(node.regions[0], inputs)
        if node.regions:
            return self._loop(node, inputs[1:])
        if node.primitive is effects.check:
            self._assume(node.inputs[0])
        elif node.primitive is effects.require:
            self._assume(node.inputs[1])
            return [self._read(node.inputs[0])]
        return [self.transfer(node, inputs) or self.anything(output) for output in node.outputs]

    def transfer(self, node: Node, inputs: list[Interval]) -> Interval | None:
        """Bounds on the output of a node without regions, before it wraps round."""
        primitive = node.primitive
        if primitive is layout.size:
            return Interval(0, LONGEST)
        if primitive is lists.list_length:
            return Interval(0, regions.UNBOUNDED)
        if primitive in (reductions.arg_reduce, reductions.argsort):
            extent = node.inputs[0].tensor_type.known_shape[node.attrs.get("axis", -1)]
            return Interval(0, LONGEST if extent is None else max(extent - 1, 0))
        if primitive is reductions.true_positions:
            (extent,) = node.inputs[0].tensor_type.shape
            size = (
                Interval(0, extent)
                if isinstance(extent, int)
                else Interval(0, LONGEST).named(extent)
            )
            return Interval(0).at_most(size.shifted(-1, -1))
        if not all(map(self.tracks, node.inputs)):
            return None
        if primitive.elementwise:
            return elementwise_bounds(primitive, inputs, node.outputs[0].tensor_type.dtype)
        if inputs[primitive.moves] and node.attrs.get("mode", "set") == "set":
            return any_of(inputs[primitive.moves])
        if primitive in (layout.iota, indexing.checked_index):
            return Interval(0).at_most(inputs[-1].shifted(-1, -1))
        if primitive is reductions.reduce and node.attrs["kind"] in ("min", "max"):
            return inputs[0] if node.inputs[0].tensor_type.count else None
        return None

    def _case(self, node: Node) -> list[Interval]:
        results = []
        for number, branch in enumerate(node.regions):
            with self._forgetting():
                if len(node.regions) == 2 and is_bool(node.inputs[0].tensor_type.dtype):
                    self._assume(node.inputs[0], holds=number == 1)
                results.append(self._region(branch, []))
        return [any_of(column) for column in zip(*results, strict=True)]

    def _index_bounds(self, index: Value, count: Value, loop: Node) -> Interval:
        self.forms.counts[index] = count
        if count.constant is None:
            self._known[count] = self._read(count).named(count)
        bounds = Interval(0).at_most(self._read(count).shifted(-1, -1))
        counts_up = loop.primitive is regions.loop and not loop.attrs["reverse"]
        return bounds._replace(high=min(max(bounds.high, 0), MOST_TRIPS if counts_up else inf))

    def _loop(self, node: Node, initial: list[Interval]) -> list[Interval]:
        (body,), count = node.regions, self._read(node.inputs[0])
        index, *params = body.params
        widest = [self._index_bounds(index, node.inputs[0], node), *map(self.anything, params)]
        arguments = [
            bounds.meet(self.given.get(param, bounds)).named(param, _greatest(param))
            for param, bounds in zip(body.params, widest, strict=True)
        ]
        results = self._region(body, arguments)
        moves = [
            move for move in zip(params, initial, results, strict=False) if self.tracks(move[0])
        ]

        fewest, most = (min(max(trips, 0), MOST_TRIPS) for trips in count[:2])
        if node.attrs.get("tested"):
            counters = [(index, 0, 1)]
            counters += [(p, start.low, step.above.get(p, 0)) for p, start, step in moves]
            fewest, most = 0, min(most, self._tested_trips(body.results[0], counters))
            self.note(index, Interval(0, max(most - 1, 0)))
        for param, start, step in moves:
            self.note(param, _after_trips(param, start, step, 0, max(most - 1, 0)))
        finals = {move[0]: _after_trips(*move, fewest, most) for move in moves}
        rows = [Interval(row.low, row.high) for row in results[len(params) :]]
        return [finals.get(param, _ANYTHING) for param in params] + rows

    def _tested_trips(self, test: Value, counters: list[tuple[Value, Any, Any]]) -> Any:
        """The most trips if `test` compares a rising counter with a limit.

        A counter is a parameter, the least that it starts at, and the least that a trip adds.
        """
        most = inf
        for smaller, larger, gap in self._comparisons(test):
            leads, limit = self._read(smaller).above, self._read(larger).high
            for param, start, rise in counters:
                if rise >= 1 and leads.get(param, -inf) > -inf:
                    last = limit - gap - leads[param]  # of `param`, on a trip before another
                    most = min(most, max((last - start) // rise + 2, 1))
        return most

    def _comparisons(self, pred: Value, holds: bool = True) -> Iterator[tuple[Value, Value, int]]:
        """Triples (a, b, gap) of integer scalars with a + gap <= b if `pred` is `holds`."""
        pending, seen = [(pred.node, holds)], set()
        while pending:
            node, holds = item = pending.pop()
            if node is None or item in seen:
                continue
            seen.add(item)
            if node.primitive is (elementwise.bitwise_and if holds else elementwise.bitwise_or):
                pending += [(value.node, holds) for value in node.inputs]
            elif node.primitive is elementwise.invert:
                pending.append((node.inputs[0].node, not holds))
            elif node.primitive in _GAPS and self.tracks(node.inputs[0]):
                (a, b), gap = node.inputs, _GAPS[node.primitive]
                yield (a, b, gap) if holds else (b, a, 1 - gap)

    def _assume(self, pred: Value, holds: bool = True) -> None:
        for smaller, larger, gap in self._comparisons(pred, holds):
            low, high = self._read(smaller), self._read(larger)
            for value, before, after in (
                (smaller, low, low.at_most(high.shifted(-gap, -gap))),
                (larger, high, high.at_least(low.shifted(gap, gap))),
            ):
                if value.constant is None:
                    self._assumed.append((value, before))
                    self._known[value] = after


def _greatest(param: Value) -> Any:
    """The key for a parameter's greatest element. As a key, it stands for its own least one."""
    return (param,) if isinstance(param.type, TensorType) and param.type.rank else param


def _after_trips(param: Value, start: Interval, step: Interval, fewest: int, most: Any) -> Interval:
    """A carried value after `fewest` to `most` trips, where `step` is what one trip makes of it."""
    if most == 0:
        return start
    fall = step.above.get(param, -inf)
    rise, ceiling = step.bound_by(_greatest(param))
    least = fall * (most if fall < 0 else fewest)
    moved = start.shifted(least, 0).larger(Interval(-inf, ceiling))
    moved = moved.shifted(0, rise * most if rise > 0 else 0)
    return moved.limited(min(start.low, step.low), max(start.high, step.high))
