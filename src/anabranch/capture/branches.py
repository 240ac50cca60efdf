"""Branches: each is traced from the same Python state, and what they changed is merged.

A jump is a flag among a case's results (see `Exit`), and what follows it is staged under that
flag. Flags and variables that nothing reads later are removed with the other dead code.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anabranch.capture import merging
from anabranch.capture.activity import Refusal, current_scope, is_symbolic, staging
from anabranch.capture.aliases import note_copy
from anabranch.capture.exceptions import Unreachable, stage_raise
from anabranch.capture.merging import ONWARD, Exit, Layout, Mismatch, Unusable, Way
from anabranch.capture.state import ABSENT, RESIZED, Frame, Place, Snapshot
from anabranch.ir.types import BOOL
from anabranch.primitives import elementwise
from anabranch.tracing.scopes import UNSET, Scope, bind, current_origin, unwrap
from anabranch.tracing.shapes import reshape_to
from anabranch.tracing.staging import kind_of, meet, stage_case, to_operand
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

Block = Callable[[], Exit | None]
BROKE = Exit({Way.BREAK: True})
CONTINUED = Exit({Way.CONTINUE: True})


def returned(value: Any) -> Exit:
    return Exit({Way.RETURN: True}, value)


def result(outcome: Exit) -> Any:
    return outcome.value


def truth(value: Any) -> Any:
    """A Python bool, or a symbolic scalar one."""
    if not is_symbolic(value):
        return bool(value)
    tensor = to_tensor(value)
    if any(size not in (1, None) for size in tensor.shape):
        raise ValueError(
            f"the truth of a tensor of shape {tensor.shape} is ambiguous. Reduce it to a scalar"
            " with ab.any or ab.all, or choose element by element with ab.where."
        )
    tensor = reshape_to(tensor, ()) if tensor.ndim else tensor
    return tensor if tensor.dtype == BOOL else tensor != 0


def not_(value: Any) -> Any:
    holds = truth(value)
    if isinstance(holds, bool):
        return not holds
    return with_weakness(bind(elementwise.equal, holds, False), True)


def either(flags: Sequence[Any]) -> Any:
    return functools.reduce(lambda a, b: bind(elementwise.bitwise_or, a, b), flags)


def if_(frame: Frame | None, test: Any, body: Block, orelse: Block | None) -> Exit | None:
    holds = truth(test)
    if isinstance(holds, bool):
        return body() if holds else orelse() if orelse else None
    return branch(frame, holds, [orelse or _nothing, body], [body, orelse])


def _nothing() -> None:
    return None


def then(frame: Frame | None, outcome: Exit | None, rest: Block, *roots: Any) -> Exit:
    """Runs `rest` where control went on. `roots` are the user's code in it, if it is ours."""
    flags = (outcome or ONWARD).flags
    if outcome is None or list(flags) == [Way.ON]:
        return rest() or ONWARD
    if Way.ON not in flags:
        return outcome

    def skip() -> Exit:
        others: dict[Way, Any] = {way: flag for way, flag in flags.items() if way is not Way.ON}
        merging.narrow(frame, others)
        return Exit(others if len(others) > 1 else dict.fromkeys(others, True), outcome.value)

    def go_on() -> Exit | None:
        merging.narrow(frame, [Way.ON])
        return rest()

    return branch(frame, flags[Way.ON], [skip, go_on], roots or [rest])


def rename(frame: Frame, outcome: Exit | None, old: Way, new: Way) -> Exit:
    """Counts the way `old` as `new`: to a loop, say, `continue` is the end of its body."""
    if outcome is None or old not in outcome.flags:
        return outcome or ONWARD
    flags = dict(outcome.flags)
    joined = [flags.pop(way) for way in (old, new) if way in flags]
    flags[new] = either(joined) if flags else True
    for place in frame.places.values():
        value = place.get()
        if isinstance(value, Unusable) and value.ways is not None:
            ways = frozenset(new if way is old else way for way in value.ways)
            place.set(replace(value, ways=ways).given(flags))
    return Exit(flags, outcome.value)


def choose(frame: Frame | None, test: Any, if_true: Any, if_false: Any, *roots: Any) -> Any:
    """`if_true() if test else if_false()`."""
    holds = truth(test)
    if isinstance(holds, bool):
        return if_true() if holds else if_false()
    blocks = [lambda: returned(if_false()), lambda: returned(if_true())]
    return branch(frame, holds, blocks, roots or [if_true, if_false], "this expression").value


def _as_decided(value: Any, holds: bool) -> Any:
    """A bool that has been tested is a constant in each branch."""
    is_flag = is_symbolic(value) and value.dtype == BOOL and value.ndim == 0
    return with_weakness(to_tensor(holds), to_tensor(value)._weak) if is_flag else value


def and_(frame: Frame | None, first: Any, second: Any, *roots: Any) -> Any:
    return choose(frame, first, second, lambda: _as_decided(first, False), *roots or [second])


def or_(frame: Frame | None, first: Any, second: Any, *roots: Any) -> Any:
    return choose(frame, first, lambda: _as_decided(first, True), second, *roots or [second])


@dataclass
class _Path:
    outcome: Exit
    changes: dict[Place, Any]


def branch(
    frame: Frame | None,
    index: Tensor,
    blocks: Sequence[Block],
    roots: Sequence[Any],
    what: str = "the returned value",
) -> Exit:
    """Stages one case. `roots` are the user's functions that the blocks run."""
    before = Snapshot(frame, roots)
    merger = _Merger(before, index, what)

    def trace(block: Block) -> _Path | None:
        before.restore()
        try:
            return _Path(block() or ONWARD, before.changes())
        except BaseException as error:
            if not stage_raise(error):
                raise
            return None

    traces: list[Any] = [functools.partial(trace, block) for block in blocks]
    with staging(roots[0].__code__, before):
        outputs = stage_case(index, traces, reconcile=merger.reconcile)
    return merger.deliver(outputs)


Build = Callable[[Sequence[Any]], Any]


class _Merger:
    """Chooses a case's results. A path that always raises is None, and gives nothing."""

    def __init__(self, before: Snapshot, index: Tensor, what: str) -> None:
        self.before = before
        self.index = index
        self.what = what
        self.outer = current_scope()
        self.copies: list[tuple[Any, list[Any], str]] = []
        self.columns: list[list[Any]] = []
        self.places: dict[Place, Build] = {}
        self.flags: dict[Way, Build] = {}
        self.value: Build = lambda outputs: None

    def reconcile(self, scopes: list[Scope], paths: list[_Path | None]) -> list[Any]:
        self.scopes, self.paths = scopes, paths
        live = [path for path in paths if path]
        ways = dict.fromkeys(way for path in live for way in path.outcome.flags)
        for way in ways:
            self.flags[way] = self.flag(way) if len(ways) > 1 else lambda outputs: True
        if Way.RETURN in ways:
            self.value = self.returned_value()
        for place in dict.fromkeys(place for path in live for place in path.changes):
            old = self.before.values[place]
            values = [path.changes.get(place, old) if path else ABSENT for path in paths]
            if place in self.before.locals:
                self.places[place] = self.variable(place.label, values, list(ways))
            else:
                self.places[place] = self.lasting(place.label, values)
        return [[column[number] for column in self.columns] for number in range(len(paths))]

    def deliver(self, outputs: Sequence[Any]) -> Exit:
        if not self.flags:
            raise Unreachable(self.outer)
        for place, build in self.places.items():
            place.set(build(outputs))
        flags = {way: build(outputs) for way, build in self.flags.items()}
        outcome = Exit(flags, self.value(outputs))
        for copy, sources, label in self.copies:
            note_copy(copy, sources, f"`{label}`" if label else self.what, self.before)
        return outcome

    def flag(self, way: Way) -> Build:
        values = [path.outcome.flags.get(way, False) if path else ABSENT for path in self.paths]
        if self.index.dtype == BOOL and all(isinstance(value, bool) for value in values):
            return lambda outputs: self.index if values[1] else not_(self.index)
        return self.merge(values, "")

    def returned_value(self) -> Build:
        values = [
            path.outcome.value if path and Way.RETURN in path.outcome.flags else ABSENT
            for path in self.paths
        ]
        try:
            return self.merge(values, "")
        except Mismatch as mismatch:
            raise Refusal(
                f"{self.what} differs between the paths of this branch{mismatch}. Give it one"
                " structure, dtype and rank on all of them."
            ) from None

    def lasting(self, label: str, values: list[Any]) -> Build:
        """An item, an attribute or another function's variable, which anything may read."""
        if any(path and value is ABSENT for path, value in zip(self.paths, values, strict=True)):
            raise Refusal(RESIZED.format(f"what holds `{label}`"))
        try:
            return self.merge([merging.read(value) for value in values], label)
        except Mismatch as mismatch:
            raise Refusal(_differs(label, mismatch)) from None

    def variable(self, label: str, values: list[Any], ways: list[Way]) -> Build:
        reasons = [value.reason for value in values if isinstance(value, Unusable)]
        bad: set[Way] = set()
        usable = []
        for path, value in zip(self.paths, values, strict=True):
            taken = list(path.outcome.flags) if path else []
            # Past a `return`, only a `finally` could read a variable. It is not worth a result.
            part, missing = merging.usable_part(ABSENT if taken == [Way.RETURN] else value, taken)
            usable.append(part)
            bad |= missing
        reason = reasons[0] if reasons else merging.unset_on_some_path(label)
        if bad.issuperset(ways):
            return lambda outputs: Unusable(reason)
        try:
            build = self.merge(merging.guard_alike(usable), label)
        except Mismatch as mismatch:
            reason = _differs(label, mismatch)
            return lambda outputs: Unusable(reason)
        return (lambda outputs: Unusable(reason, frozenset(bad), build(outputs))) if bad else build

    def merge(self, values: list[Any], label: str) -> Build:
        """Adds the results that one value needs. Paths on which it is ABSENT will not read it."""
        given = [value for value in values if value is not ABSENT]
        layout = Layout(given[0])
        rows = [None if value is ABSENT else layout.split(value) for value in values]
        getters: list[Build] = []
        columns: list[list[Any]] = []
        for at, path in enumerate(layout.paths):
            leaves = [UNSET if row is None else row[at] for row in rows]
            first, *others = (leaf for leaf in leaves if leaf is not UNSET)
            if all(merging.is_same(first, other) for other in others) and self.is_outside(first):
                getters.append(functools.partial(lambda leaf, outputs: leaf, first))
            else:
                getters.append(operator.itemgetter(len(self.columns) + len(columns)))
                columns.append(self.column(leaves, path))
        if not columns and all(value is given[0] for value in given):
            return lambda outputs: given[0]
        self.columns += columns

        def build(outputs: Sequence[Any]) -> Any:
            value = layout.build(getter(outputs) for getter in getters)
            self.copies.append((value, given, label))
            return value

        return build

    def is_outside(self, leaf: Any) -> bool:
        value = getattr(leaf, "_value", None)
        return value is None or value.constant is not None or self.outer.sees(value.scope)

    def column(self, leaves: list[Any], path: str) -> list[Any]:
        operands = []
        for scope, leaf in zip(self.scopes, leaves, strict=True):
            with scope:  # a Variable is read where its branch ends
                operands.append(to_operand(leaf))
        kind = kind_of(operands[0])
        for operand in operands[1:]:
            met = meet(kind, kind_of(operand))
            if met is None:
                where = f" at {path}" if path else ""
                raise Mismatch(f"{where}: {kind} against {unwrap(operand).type}")
            kind = met
        return operands


def _differs(label: str, mismatch: Mismatch) -> str:
    return (
        f"`{label}` differs between the paths of the branch at {current_origin()}{mismatch}. Give"
        " it one structure, dtype and rank on all of them, or use it inside the branch."
    )
