"""Stages one loop, and works out which Python values it carries.

The first guess is every variable that the body assigns. Tracing the body may prove it wrong: an
attribute changes too, a temporary changes type, or a `return` shows what its value looks like.
Then the guess is corrected and the loop is traced again. A variable that has no value before the
loop is only a result: it is carried if the code after the loop mentions it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anabranch.capture import merging
from anabranch.capture.activity import Refusal, activity, current_scope, staging
from anabranch.capture.aliases import note_copy
from anabranch.capture.branches import either, not_
from anabranch.capture.exactness import first_overflow
from anabranch.capture.exceptions import Unreachable, stage_raise
from anabranch.capture.growth import checked_integers
from anabranch.capture.merging import Exit, Guarded, Layout, Mismatch, Unusable, Way
from anabranch.capture.state import ABSENT, RESIZED, Frame, Place, Snapshot
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import INDEX
from anabranch.tracing.scopes import UNSET, current_origin
from anabranch.tracing.staging import Kind, kind_of, meet, stage_loop, to_operand
from anabranch.tracing.tensor import Tensor, value_of

_RETURNED = Place.of({}, None, "the returned value")
_JUMPS = (Way.BREAK, Way.RETURN)


class Facts(NamedTuple):
    """What the text of a loop says."""

    assigned: tuple[str, ...]
    kept: tuple[str, ...]  # those that are also read outside the loop
    targets: tuple[str, ...]  # those that a `for` sets
    may_leave: bool  # whether it has a `break` or a `return`


class _GuessAgain(BaseException):
    pass


@dataclass
class CompiledLoop:
    """`trip(index)` traces one trip, whose way out is ON if the loop goes on, count allowing."""

    frame: Frame
    facts: Facts
    roots: Sequence[Any]
    trip: Callable[[Tensor], Exit]
    count: Any
    go: Any = None  # the first test of a `while`

    def stage(self) -> Exit:
        """Gives the ways DONE, BREAK and RETURN, and leaves the variables as the loop does."""
        self.site = self.roots[0].__code__
        self.before = Snapshot(self.frame, self.roots)
        self.is_tested = self.go is not None or self.facts.may_leave
        self.makes_a_trip = isinstance(self.count, int) if self.go is None else self.go is True
        self.carried: dict[Place, Layout] = {}
        self.dropped: dict[Place, str] = {}
        self.changed_in_place: set[Place] = set()
        # Results are remembered by name, so that tracing the loop around this one again is quick.
        self.results: dict[str, Layout] = activity.lessons.setdefault((self.site, "results"), {})
        self.corrections: dict[str, int] = {}
        for name in self.facts.assigned:
            if name in self.frame.places:
                self.carry(self.frame.places[name])
        scope = current_scope()
        mark = scope.mark()
        with staging(self.site, self.before):
            while True:
                try:
                    outputs = self.attempt()
                    break
                except _GuessAgain:
                    scope.rewind(mark)
        return self.deliver(iter(outputs))

    def is_target(self, place: Place) -> bool:
        return place in self.before.locals and place.label in self.facts.targets

    def carry(self, place: Place) -> bool:
        value = self.before.values[place]
        if self.is_target(place) and (self.makes_a_trip or place.label not in self.facts.kept):
            return False
        if value is not ABSENT and not isinstance(value, Unusable | Guarded):
            self.carried[place] = Layout(value)
        return place in self.carried

    def attempt(self) -> list[Any]:
        self.before.restore()
        initial = [True if self.go is None else self.go] * self.is_tested
        initial += [False, False] * self.facts.may_leave
        labels = [""] * len(initial)
        for place, layout in self.carried.items():
            initial += layout.split(self.before.values[place])
            labels += [f"`{place.label}{path}`" for path in layout.paths]
        for name, layout in self.results.items():
            initial += [UNSET] * len(layout.paths)
            labels += [f"`{name}{path}`" for path in layout.paths]
        return stage_loop(
            self.count,
            initial,
            self.body,
            tested=self.is_tested,
            describe=labels.__getitem__,
            site=self.site,
        )

    def body(self, index: Tensor, params: list[Any]) -> list[Any]:
        self.before.restore()
        operands = itertools.islice(params, self.is_tested + 2 * self.facts.may_leave, None)
        self.params = {
            place: [next(operands) for _ in layout.paths] for place, layout in self.carried.items()
        }
        self.entered = {p: layout.build(iter(self.params[p])) for p, layout in self.carried.items()}
        for place, value in self.entered.items():
            place.set(value)
        for place, reason in self.dropped.items():
            place.set(Unusable(reason))
        for place, value in self.before.locals.items():
            if value is ABSENT and place.label in self.facts.assigned:
                place.set(Unusable(merging.unset_on_some_path(place.label)))
        try:
            self.outcome = self.trip(index)
        except BaseException as error:
            if not stage_raise(error):
                raise
            self.outcome = Exit({})
            self.after = dict(self.entered)
            return params
        self.after = self.before.changes() | {place: place.get() for place in self.carried}
        flags = self.outcome.flags
        nexts = [flags.get(Way.ON, False)] * self.is_tested
        nexts += [flags.get(way, False) for way in _JUMPS] * self.facts.may_leave
        guess = self.guess()
        nexts += self.next_carried(index)
        nexts += self.next_results()
        if self.guess() != guess:
            raise _GuessAgain
        return nexts

    def guess(self) -> tuple[Any, ...]:
        return list(self.carried), list(self.dropped), dict(self.results)

    def next_carried(self, index: Tensor) -> list[Any]:
        nexts: dict[Place, list[Any]] = {}
        for place, value in self.after.items():
            if place in self.carried:
                nexts[place] = self.next_value(place, value)
            elif place in self.changed_in_place:
                self.drop(place, "it is both changed in place and replaced")
            elif not (place in self.dropped or self.carry(place) or place in self.before.locals):
                raise Refusal(RESIZED.format(f"what holds `{place.label}`"))
        pairs = [
            (place, path, kind_of(old), kind_of(new))
            for place, layout in self.carried.items()
            if place in nexts
            for path, old, new in zip(layout.paths, self.params[place], nexts[place], strict=True)
        ]
        # As in staging: what was computed from a weak value that has yet to settle means nothing.
        settled = all(not old.weak or meet(old, new) in (None, old) for _, _, old, new in pairs)
        for place, path, old, new in pairs:
            if meet(old, new) is None and (settled or old.weak) and place in self.carried:
                where = f" at {path}" if path else ""
                self.drop(place, f"it enters{where} as {old} and comes back as {new}")
        if settled:
            self.check_growth(index, nexts)
        return [item for place in self.carried for item in nexts.get(place, ())]

    def check_growth(self, index: Tensor, nexts: dict[Place, list[Any]]) -> None:
        """For the variables that start as Python ints, and meet nothing that is not one."""
        integers = {
            place: (self.params[place][0], found[0])
            for place, found in nexts.items()
            if place in self.carried
            and type(self.before.values[place]) is int
            and kind_of(self.params[place][0]) == kind_of(found[0]) == Kind(INDEX, weak=True)
        }
        if activity.prefers_exact and isinstance(self.count, int):
            carried = {
                value_of(old): (self.before.values[place], value_of(new))
                for place, (old, new) in integers.items()
            }
            if node := first_overflow(current_scope().nodes, value_of(index), self.count, carried):
                raise Refusal("an integer outgrows an int64. Compute it in floats.", node.origin)
        for place, checked in checked_integers(integers).items():
            if activity.prefers_exact and not self.is_tested and isinstance(self.count, int):
                raise Refusal(f"`{place.label}` may outgrow an int64. Start it as a float.")
            nexts[place] = [checked]

    def next_value(self, place: Place, value: Any) -> list[Any]:
        entered = self.entered[place]
        part, missing = merging.usable_part(value, self.outcome.flags)
        if part is ABSENT and missing == {Way.RETURN}:
            part = entered
        if part is ABSENT or Way.ON in missing:
            self.drop(place, "", getattr(value, "reason", merging.unset_on_some_path(place.label)))
            return []
        try:
            leaves = self.carried[place].split(part)
        except Mismatch as mismatch:
            self.drop(place, f"it changes{mismatch}")
            return []
        if part is entered and any(map(operator.is_not, leaves, self.params[place])):
            # Its items are carried instead, so that other names for the container see them.
            del self.carried[place]
            self.changed_in_place.add(place)
        return [to_operand(leaf) for leaf in leaves]

    def drop(self, place: Place, how: str, reason: str = "") -> None:
        reason = reason or (
            f"`{place.label}` cannot be carried round the compiled loop at {current_origin()}:"
            f" {how}. Start it with the structure, dtype and rank that it ends with. To collect"
            " values, use ab.scan or an ab.TensorArray."
        )
        if place not in self.before.locals:
            raise Refusal(reason)
        self.carried.pop(place, None)
        self.changed_in_place.discard(place)
        self.dropped[place] = reason

    def missing_after(self, place: Place) -> frozenset[Way]:
        """The ways out of the loop on which a variable has no value."""
        _, missing = merging.usable_part(self.after.get(place, ABSENT), self.outcome.flags)
        if self.go is None and Way.ON in missing:
            missing |= {Way.DONE}
        if not (self.makes_a_trip or place in self.carried or self.is_target(place)):
            missing |= {Way.DONE}
        return missing - {Way.ON}

    def ways_out(self) -> list[Way]:
        flags = self.outcome.flags
        runs_out = Way.DONE in flags or (Way.ON in flags and self.count is not UNBOUNDED)
        ways = [way for way in _JUMPS if way in flags]
        # An endless loop has no way out, but what follows it is traced all the same.
        return [Way.DONE, *ways] if runs_out or not self.makes_a_trip or not ways else ways

    def next_results(self) -> list[Any]:
        wanted = {}
        if Way.RETURN in self.outcome.flags:
            wanted[_RETURNED.label] = self.outcome.value
        for name in self.facts.kept:
            place = self.frame.places.get(name)
            if place in self.after and place not in self.carried:
                useful = set(self.ways_out()) - self.missing_after(place) - {Way.RETURN}
                part, _ = merging.usable_part(self.after[place], ())
                if useful and part is not ABSENT and self.corrections.get(name, 0) < 3:
                    wanted[name] = part
        for name in self.results.keys() - wanted.keys():
            del self.results[name]
        nexts = []
        for name in dict.fromkeys([*self.results, *wanted]):
            try:
                nexts += self.results[name].split(wanted[name])
            except (KeyError, Mismatch):
                # An object made in the body is another one in each trace, and never settles.
                self.corrections[name] = self.corrections.get(name, 0) + 1
                if self.corrections[name] > 3:
                    raise Refusal(
                        "a compiled loop can return only numbers and tensors, and tuples, lists,"
                        " dicts and dataclasses of them."
                    ) from None
                self.results[name] = Layout(wanted[name])
        return nexts

    def deliver(self, outputs: Iterator[Any]) -> Exit:
        if not self.outcome.flags and self.makes_a_trip:
            raise Unreachable(current_scope())
        if self.is_tested:
            next(outputs)
        jumps = {way: next(outputs) for way in _JUMPS * self.facts.may_leave}
        values = {place: layout.build(outputs) for place, layout in self.carried.items()}
        results = {name: layout.build(outputs) for name, layout in self.results.items()}
        ways = self.ways_out()
        for place in dict.fromkeys([*self.after, *self.dropped]):
            last = self.after.get(place)
            if place in self.carried and last is self.entered[place]:
                continue  # it was not assigned after all
            value = values.get(place, results.get(place.label, ABSENT))
            place.set(self.final_value(place, value, ways))
            note_copy(value, [last], f"`{place.label}`", self.before)
        flags = {way: jumps[way] for way in ways if way in jumps}
        if len(ways) == 1:
            flags = {ways[0]: True}
        elif Way.DONE in ways:
            flags[Way.DONE] = not_(either(list(flags.values())))
        return Exit(flags, results.get(_RETURNED.label))

    def final_value(self, place: Place, value: Any, ways: list[Way]) -> Any:
        reason = getattr(self.after.get(place), "reason", None) or self.dropped.get(place)
        if value is ABSENT:
            return Unusable(reason or merging.unset_on_some_path(place.label))
        missing = self.missing_after(place)
        if self.is_target(place) and not self.makes_a_trip and place not in self.carried:
            no_trip = f"`{place.label}` has no value, since its loop made no trip"
            value = Guarded(no_trip, value, self.count > 0)
        if missing.intersection(ways):
            reason = reason or merging.unset_on_some_path(place.label)
            return Unusable(reason, missing, value).given(ways)
        return value
