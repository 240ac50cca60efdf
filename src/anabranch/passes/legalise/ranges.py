"""Bounds on integers and on the lengths of lists.

A round walks the program once. In a loop's body a carried value is a name, so the results show by
how much one trip can move it; that times the most trips bounds it. The next round assumes the
bounds that this one found. The first rounds only guess, as they let no counter wrap round. The
guess is accepted once a round that allows for wrapping assumes it and finds nothing wider, which
proves it by induction. Code after a check, and in a branch, may use the comparison that led there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

from anabranch.analysis.intervals import Interval, any_of, elementwise_bounds
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, TensorType, is_bool, is_float
from anabranch.passes.legalise.families import Families, Family
from anabranch.primitives import effects

_MOST_ROUNDS = 10
_MOST_RELATIONS = 8
_LONGEST = 2**62  # no axis or list is as long, so sums of a size and a small number do not wrap
_KEEP_ELEMENTS = {
    *("broadcast", "reshape", "transpose", "slice", "gather", "windows"),
    *("require", "list_length", "list_clear"),
}


class Ranges:
    """`inputs[node]` bounds a node's inputs where it runs."""

    def __init__(self, program: Region) -> None:
        self.families = Families(program)
        self.inputs: dict[Node, list[Interval]] = {}
        self.growers: dict[Family, Node] = {}  # the node that makes a family's lists longest
        self._makers = {output: node for node in program.walk() for output in node.outputs}
        self._known: dict[Value, Interval] = {}
        self._assumed: list[tuple[Value, Interval]] = []
        # By a loop's parameter, or by a family and "length" or "elements".
        self._found: dict[Any, Interval] = {}
        for _ in range(_MOST_ROUNDS):
            self._round(program, guessing=True)
            if self._found == self._given:
                break
        for _ in range(_MOST_ROUNDS):
            self._round(program, guessing=False)
            if all(self._found[key].is_within(given) for key, given in self._given.items()):
                return
        self._found = {}
        self._round(program, guessing=False)

    def capacity(self, family: Family) -> Any:
        """The most elements that a list of the family has."""
        return self._found.get((family, "length"), Interval(0, 0)).high

    def _round(self, program: Region, guessing: bool) -> None:
        self._given, self._found, self._guessing = self._found, {}, guessing
        self._region(program, [self._anything(param) for param in program.params])

    def _note(self, key: Any, bounds: Interval) -> None:
        fixed = Interval(bounds.low, bounds.high)
        self._found[key] = fixed.either(self._found.get(key, fixed))

    def _anything(self, value: Value) -> Interval:
        if isinstance(value.type, ListType):
            return self._given.get((self.families[value], "length"), Interval(0, _LONGEST))
        return Interval.of(value.type.dtype)

    def _read(self, value: Value) -> Interval:
        if value not in self._known:
            array = value.constant
            self._known[value] = self._anything(value) if array is None else Interval.around(array)
        return self._known[value]

    def _define(self, values: Sequence[Value], intervals: Sequence[Interval]) -> None:
        for value, found in zip(values, intervals, strict=True):
            widest = self._anything(value)
            if isinstance(value.type, ListType):
                found = found.limited(widest.low, widest.high)
            elif is_float(value.type.dtype):
                found = widest
            elif not found.is_within(widest):  # it may wrap round
                found = replace(
                    found if self._guessing else widest, low=widest.low, high=widest.high
                )
            if max(len(found.above), len(found.below)) > _MOST_RELATIONS:
                above, below = (
                    list(r.items())[-_MOST_RELATIONS:] for r in (found.above, found.below)
                )
                found = replace(found, above=dict(above), below=dict(below))
            self._known[value] = found if value.size is None else found.named(value)

    def _region(self, region: Region, arguments: Sequence[Interval]) -> list[Interval]:
        with self._forgetting():
            self._define(region.params, arguments)
            for node in region.nodes:
                self.inputs[node] = [self._read(value) for value in node.inputs]
                self._define(node.outputs, self._node(node, self.inputs[node]))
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
            return self._loop(node, inputs[0], inputs[1:])
        if node.primitive is effects.check:
            self._assume(node.inputs[0])
        elif node.primitive is effects.require:
            self._assume(node.inputs[1])
            return [self._read(node.inputs[0])]
        return [self._plain(node, inputs) or self._anything(output) for output in node.outputs]

    def _plain(self, node: Node, inputs: list[Interval]) -> Interval | None:
        name, output = node.primitive.name, node.outputs[0]
        if name == "size":
            return Interval(0, _LONGEST)
        if name == "list_empty":
            return Interval(0, 0)
        if name in ("list_set", "list_resize"):
            return self._grow(node, inputs)
        if name == "list_get":
            return self._given.get((self.families[node.inputs[0]], "elements"))
        if name in ("arg_reduce", "argsort"):
            extent = node.inputs[0].tensor_type.known_shape[node.attrs.get("axis", -1)]
            return Interval(0, _LONGEST if extent is None else max(extent - 1, 0))
        if any(_is_float(value) for value in node.inputs):
            return None
        if name in _KEEP_ELEMENTS:
            return inputs[0]
        if name in ("iota", "checked_index"):
            return Interval(0).at_most(inputs[-1].shifted(-1, -1))
        if name == "reduce" and node.attrs["kind"] in ("min", "max"):
            return inputs[0] if node.inputs[0].tensor_type.count else None
        if name == "concat":
            return any_of(inputs)
        if node.primitive.elementwise:
            return elementwise_bounds(name, inputs, output.tensor_type.dtype)
        return None

    def _grow(self, node: Node, inputs: list[Interval]) -> Interval:
        is_write = node.primitive.name == "list_set"
        reach = inputs[1].shifted(1, 1) if is_write else inputs[1]
        family = self.families[node.outputs[0]]
        if reach.high > self.capacity(family):
            self.growers[family] = node
        self._note((family, "length"), Interval(0, min(max(reach.high, 0), _LONGEST)))
        if not is_write:
            return reach
        self._note((family, "elements"), inputs[2])
        return inputs[0].larger(reach)

    def _case(self, node: Node) -> list[Interval]:
        results = []
        for number, branch in enumerate(node.regions):
            with self._forgetting():
                if number == 1 and is_bool(node.inputs[0].tensor_type.dtype):
                    self._assume(node.inputs[0])
                results.append(self._region(branch, []))
        return [any_of(column) for column in zip(*results, strict=True)]

    def _loop(self, node: Node, count: Interval, initial: list[Interval]) -> list[Interval]:
        (body,) = node.regions
        index, *params = body.params
        widest = [Interval(0).at_most(count.shifted(-1, -1)), *map(self._anything, params)]
        arguments = [
            bounds.meet(self._given.get(param, bounds)).named(param)
            for param, bounds in zip(body.params, widest, strict=True)
        ]
        results = self._region(body, arguments)
        moves = list(zip(params, initial, results, strict=False))

        fewest, most = max(count.low, 0), max(count.high, 0)
        if node.attrs.get("tested"):
            counters = [(index, 0, 1)]
            counters += [(p, start.low, step.above.get(p, 0)) for p, start, step in moves]
            fewest, most = 0, min(most, self._tested_trips(body.results[0], counters))
        last = max(most - 1, 0)
        self._note(index, Interval(0, last))
        for param, start, step in moves:
            self._note(param, _after_trips(param, start, step, 0, last))
        outputs = [_after_trips(*move, fewest, most) for move in moves]
        return outputs + [Interval(row.low, row.high) for row in results[len(params) :]]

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

    def _comparisons(self, pred: Value) -> Iterator[tuple[Value, Value, int]]:
        """Triples (a, b, gap) of integer scalars with a + gap <= b if `pred` is true."""
        pending, seen = [pred], set()
        while pending:
            node = self._makers.get(pending.pop())
            if node is None or node in seen:
                continue
            seen.add(node)
            name = node.primitive.name
            if name == "and":
                pending += node.inputs
            elif name in ("less", "less_equal") and not _is_float(node.inputs[0]):
                yield node.inputs[0], node.inputs[1], int(name == "less")

    def _assume(self, pred: Value) -> None:
        for smaller, larger, gap in self._comparisons(pred):
            low, high = self._read(smaller), self._read(larger)
            for value, before, after in (
                (smaller, low, low.at_most(high.shifted(-gap, -gap))),
                (larger, high, high.at_least(low.shifted(gap, gap))),
            ):
                if value.constant is None:
                    self._assumed.append((value, before))
                    self._known[value] = after


def _is_float(value: Value) -> bool:
    return isinstance(value.type, TensorType) and is_float(value.type.dtype)


def _after_trips(param: Value, start: Interval, step: Interval, fewest: int, most: Any) -> Interval:
    """A carried value after `fewest` to `most` trips, where `step` is what one trip makes of it."""
    if most == 0:
        return start
    fall = step.above.get(param, -inf)
    rise, ceiling = step.bound_by(param)
    least = fall * (most if fall < 0 else fewest)
    moved = start.shifted(least, 0).larger(Interval(-inf, ceiling))
    moved = moved.shifted(0, rise * most if rise > 0 else 0)
    return moved.limited(min(start.low, step.low), max(start.high, step.high))
