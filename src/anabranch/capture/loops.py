"""`while` and `for`: which trips run in Python, and which become a compiled loop.

A loop that depends on a tensor is compiled. Any other starts in Python, on trial. If it turns out
to stage ops for more than `LONGEST_UNROLLED` trips, or a `while` comes to depend on a tensor, the
trips so far are undone and the whole loop is compiled. If that fails, the first trips stay
unrolled and the rest is compiled, which lets `total = 0` become a vector or `best = None` a
tensor. If that fails too, a loop over plain values unrolls with a warning.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from anabranch.capture.activity import (
    ITERATOR_USE,
    EndlessRecursion,
    Refusal,
    about_to_change,
    activity,
    current_scope,
)
from anabranch.capture.branches import Block, not_, rename, then, truth
from anabranch.capture.carrying import CompiledLoop, Facts
from anabranch.capture.iterables import items_of
from anabranch.capture.merging import ONWARD, Exit, Way
from anabranch.capture.state import Frame, Snapshot
from anabranch.ir.regions import UNBOUNDED
from anabranch.tracing.scopes import context, current_origin
from anabranch.tracing.tensor import Tensor

LONGEST_UNROLLED = 32
_MOST_GUARDED_TRIPS = 10_000
_CHEAP_TRIPS = 1_100  # 2**k is a finite float for no more than these
_DONE = Exit({Way.DONE: True})


def while_(frame: Frame, facts: Any, test: Any, body: Block, orelse: Block | None) -> Exit:
    return _While(frame, Facts(*facts), body, test).run(orelse)


def for_(frame: Frame, facts: Any, iterable: Any, body: Any, orelse: Block | None) -> Exit:
    return _For(frame, Facts(*facts), body, iterable).run(orelse)


class _Trial:
    """A point in the trace and in Python's state that can be gone back to."""

    def __init__(self, frame: Frame, roots: list[Any]) -> None:
        self.before = Snapshot(frame, roots)
        self.before.is_spoilt = self.before.names_an_iterator
        self.mark = current_scope().mark()

    def undo(self) -> None:
        self.before.restore()
        current_scope().rewind(self.mark)


class _Loop:
    has_tensors = False

    def __init__(self, frame: Frame, facts: Facts, roots: list[Any]) -> None:
        self.frame, self.facts, self.roots = frame, facts, roots
        self.site = roots[0].__code__
        self.trips = 0
        self.has_staged = False
        self.failure: Exception | None = None

    def start(self) -> Exit:
        raise NotImplementedError

    def rewind(self) -> None:
        self.trips = 0

    def trip(self, state: Exit) -> Exit:
        """Runs the next trip in Python."""
        raise NotImplementedError

    def compile(self, state: Exit) -> Exit:
        """Stages all the trips that are left."""
        raise NotImplementedError

    def must_compile(self, state: Exit) -> bool:
        raise NotImplementedError

    def is_long(self) -> bool:
        raise NotImplementedError

    def may_be_long(self) -> bool:
        return True

    def run(self, orelse: Block | None) -> Exit:
        activity.loops += 1
        try:
            outcome = self.drive(self.start())
        finally:
            activity.loops -= 1
            if not activity.loops:
                activity.lessons.clear()
        outcome = rename(self.frame, outcome, Way.BREAK, Way.LEFT)
        outcome = rename(self.frame, outcome, Way.DONE, Way.ON)
        if orelse:
            outcome = then(self.frame, outcome, orelse)
        return rename(self.frame, outcome, Way.LEFT, Way.ON)

    def drive(self, first: Exit) -> Exit:
        if Way.ON not in first.flags:
            return first
        if context.scope is None or not self.may_be_long():
            return self.unroll(first, lambda state: False)
        if self.must_compile(first) and not self.has_tensors:
            return self.compile(first)
        lesson = "compiles" if self.has_tensors else activity.lessons.get(self.site)
        state = first
        if lesson != "plain":
            trial = _Trial(self.frame, self.roots)
            if lesson != "compiles":
                with _on_trial(trial):
                    state = self.unroll(first, self.wants_compiling)
            if Way.ON in state.flags and not (self.trips and trial.before.is_spoilt):
                if self.trips:
                    trial.undo()
                    self.rewind()
                if outcome := self.try_compiling(first, trial):
                    activity.lessons[self.site] = "compiles"
                    return outcome
                state = first
        state = self.unroll(state, self.wants_compiling)
        if Way.ON not in state.flags:
            activity.lessons[self.site] = None if self.has_staged else "plain"
            return state
        if not self.must_compile(state):
            if outcome := self.try_compiling(state, _Trial(self.frame, self.roots)):
                return outcome
            state = self.unroll(state, self.must_compile)
            self.warn()
        return self.compile(state) if Way.ON in state.flags else state

    def wants_compiling(self, state: Exit) -> bool:
        return self.trips > 0 and (self.must_compile(state) or (self.has_staged and self.is_long()))

    def unroll(self, state: Exit, stop: Callable[[Exit], bool]) -> Exit:
        progress = _progress()
        while Way.ON in state.flags and not stop(state):
            state = self.trip(state)
            self.trips += 1
            self.has_staged = self.has_staged or _progress() != progress or self.folds()
        return state

    def folds(self) -> bool:
        """Ops on small constants add no node, but they count as staged."""
        places = filter(None, map(self.frame.places.get, self.facts.assigned))
        return any(
            isinstance(value := p.get(), Tensor) and value._array is not None for p in places
        )

    def try_compiling(self, state: Exit, trial: _Trial) -> Exit | None:
        outer, activity.prefers_exact = activity.prefers_exact, self.is_cheap_to_unroll()
        try:
            return self.compile(state)
        except Exception as error:
            if isinstance(error, EndlessRecursion) or not self.can_unroll():
                raise
            self.failure = error  # if Python itself would raise it, it will again
            trial.undo()
            return None
        finally:
            activity.prefers_exact = outer

    def can_unroll(self) -> bool:
        return True

    def is_cheap_to_unroll(self) -> bool:
        return False

    def warn(self) -> None:
        filename, _, line = current_origin().rpartition(":")
        message = (
            f"this loop could not be compiled, so {self.trips:,} trips were unrolled, which is slow"
            f" to compile. The cause: {self.failure}"
        )
        warnings.warn_explicit(message, UserWarning, filename, int(line) if line.isdigit() else 0)


@contextmanager
def _on_trial(trial: _Trial) -> Iterator[None]:
    activity.trials.append(trial.before)
    try:
        yield
    finally:
        activity.trials.pop()


def _progress() -> Any:
    scope = context.scope
    return scope and (len(scope.nodes), list(scope.cells.values()))


class _While(_Loop):
    def __init__(self, frame: Frame, facts: Facts, body: Block, test: Callable[[], Any]) -> None:
        super().__init__(frame, facts, [body, test])
        self.body, self.test = body, test

    def start(self) -> Exit:
        holds = truth(self.test())
        if isinstance(holds, bool):
            return ONWARD if holds else _DONE
        return Exit({Way.ON: holds, Way.DONE: not_(holds)})

    def trip(self, state: Any) -> Exit:
        outcome = rename(self.frame, self.body(), Way.CONTINUE, Way.ON)
        return then(self.frame, outcome, self.start, self.test)

    def compile(self, state: Exit) -> Exit:
        def stage(go: Any) -> Exit:
            return CompiledLoop(
                self.frame, self.facts, self.roots, self.trip, UNBOUNDED, go
            ).stage()

        if self.trips == 0:
            return stage(state.flags[Way.ON])
        return then(self.frame, state, lambda: stage(True), *self.roots)

    def must_compile(self, state: Exit) -> bool:
        return len(state.flags) > 1

    def is_long(self) -> bool:
        return self.trips >= LONGEST_UNROLLED


class _For(_Loop):
    def __init__(self, frame: Frame, facts: Facts, body: Any, iterable: Any) -> None:
        super().__init__(frame, facts, [body])
        self.body = body
        self.items = items_of(iterable) if context.scope else None
        self.iterable = self.items or iterable
        self.iterator: Iterator[Any] | None = None
        self.has_tensors = self.items is not None and self.items.has_tensors
        if self.items is None and isinstance(iterable, Iterator):
            about_to_change(iterable, ITERATOR_USE)

    def start(self) -> Exit:
        is_empty = self.items and isinstance(self.items.length, int) and self.items.length == 0
        return _DONE if is_empty else ONWARD

    def rewind(self) -> None:
        self.trips, self.iterator = 0, None

    def run_body(self, item: Any) -> Exit:
        return rename(self.frame, self.body(item), Way.CONTINUE, Way.ON)

    def trip(self, state: Exit) -> Exit:
        if self.iterator is None:
            self.iterator = iter(self.iterable)
        for item in self.iterator:
            if len(state.flags) > 1 and self.trips > _MOST_GUARDED_TRIPS:
                raise Refusal(
                    "a tensor decides when this loop ends, but it cannot be compiled. Write it as"
                    f" a while loop, or over a range. {self.failure or ''}"
                )
            return then(self.frame, state, functools.partial(self.run_body, item), self.body)
        self.trips -= 1
        return rename(self.frame, state, Way.ON, Way.DONE)

    def compile(self, state: Exit) -> Exit:
        assert self.items is not None
        first = self.trips
        count = self.items.length
        if first and count is not UNBOUNDED:
            count -= first
        if isinstance(count, int) and count <= 0:
            return rename(self.frame, state, Way.ON, Way.DONE)
        item_at = self.items.prepare()

        def trip(index: Tensor) -> Exit:
            return self.run_body(item_at(index + first if first else index))

        loop = CompiledLoop(self.frame, self.facts, self.roots, trip, count)
        lists = Snapshot(None, self.items.lists)
        outcome = then(self.frame, state, loop.stage, self.body)
        if lists.changes():
            raise Refusal("a compiled loop cannot change the list that it goes over. Use a copy.")
        return outcome

    def drive(self, first: Exit) -> Exit:
        outcome = super().drive(first)
        if self.items is None and self.has_staged and self.trips > LONGEST_UNROLLED:
            kind = type(self.iterable).__name__
            self.failure = TypeError(f"it goes over a {kind}, not a range, a list or an array")
            self.warn()
        return outcome

    def must_compile(self, state: Exit) -> bool:
        return self.has_tensors

    def may_be_long(self) -> bool:
        return self.items is not None and (self.has_tensors or self.is_long())

    def is_long(self) -> bool:
        return self.items is not None and self.items.length > LONGEST_UNROLLED

    def can_unroll(self) -> bool:
        return self.items is not None and isinstance(self.items.length, int)

    def is_cheap_to_unroll(self) -> bool:
        return self.items is not None and not self.has_tensors and self.items.length <= _CHEAP_TRIPS
