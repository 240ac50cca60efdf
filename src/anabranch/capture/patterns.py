"""`match`. On a symbolic integer, cases without guards become one n-way case."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.capture import containers
from anabranch.capture.branches import Exit, Liveness, branch, choose, if_, nothing
from anabranch.capture.expressions import evaluate, set_name, test
from anabranch.capture.forking import for_each
from anabranch.capture.frames import Frame
from anabranch.capture.heap import ABSENT, active
from anabranch.capture.libraries import MAPPINGS
from anabranch.capture.objects import born, contents, is_tuple
from anabranch.capture.operators import binary, flag_value, identical
from anabranch.capture.protocols import truth
from anabranch.capture.unions import Union
from anabranch.capture.values import Scalar, is_symbolic
from anabranch.ir.types import is_integer
from anabranch.tracing.shapes import as_index
from anabranch.tracing.tensor import to_tensor

RunBlock = Callable[[Sequence[Any]], Exit | None]
_MATCH_THEMSELVES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def run_match(frame: Frame, node: Any, run: RunBlock) -> Exit | None:
    subject, liveness = evaluate(frame, node.subject), Liveness(frame, node.live)
    if isinstance(subject, Scalar) and is_symbolic(subject) and is_integer(subject.dtype):
        keys = [None if case.guard else _keys(frame, case.pattern) for case in node.cases]
        if None not in keys:
            return _switch(frame, node.cases, keys, subject, run, liveness)

    def first_of(cases: Sequence[Any]) -> Exit | None:
        if not cases:
            return None
        case, *others = cases
        steps = [lambda: _matches(frame, case.pattern, subject)]
        steps += [lambda: test(frame, case.guard)] * bool(case.guard)
        return if_(_all(iter(steps)), lambda: run(case.body), lambda: first_of(others), liveness)

    return first_of(node.cases)


def _all(steps: Iterator[Callable[[], Any]], decisive: bool = False) -> Any:
    """Whether all the steps hold, or with `decisive`, any. It stops as soon as that is known."""
    for step in steps:
        holds = step()
        if holds is decisive:
            return holds
        if not isinstance(holds, bool):
            choices = [lambda: flag_value(_all(steps, decisive)), lambda: decisive]
            return truth(choose(holds, *(reversed(choices) if decisive else choices)))
    return not decisive


def _each(frame: Frame, pairs: Any, decisive: bool = False) -> Any:
    return _all((functools.partial(_matches, frame, *pair) for pair in pairs), decisive)


def _matches(frame: Frame, pattern: Any, subject: Any) -> Any:
    if type(subject) is Union and not isinstance(pattern, ast.MatchAs):
        return truth(for_each(lambda x: flag_value(_matches(frame, pattern, x)), subject))
    match pattern:
        case ast.MatchValue():
            return truth(binary(operator.eq, subject, evaluate(frame, pattern.value)))
        case ast.MatchSingleton():
            return truth(identical(subject, pattern.value))
        case ast.MatchOr():
            return _each(frame, [(each, subject) for each in pattern.patterns], decisive=True)
        case ast.MatchAs() | ast.MatchStar():
            inner = getattr(pattern, "pattern", None)
            holds = inner is None or _matches(frame, inner, subject)
            if pattern.name and holds is not False:
                if_(holds, functools.partial(set_name, frame, pattern.name, subject), nothing)
            return holds
        case ast.MatchSequence():
            return (is_tuple(subject) or type(subject) in (list, range)) and _sequence(
                frame, pattern, subject
            )
        case ast.MatchMapping():
            return type(subject) in MAPPINGS and _mapping(frame, pattern, subject)
    kind = evaluate(frame, pattern.cls)
    if not active.call(isinstance, (subject, kind), {}):
        return False
    if kind in _MATCH_THEMSELVES:
        return _each(frame, [(each, subject) for each in pattern.patterns])
    names = [*getattr(kind, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
    values = [active.call(getattr, (subject, name, ABSENT), {}) for name in names]
    pairs = zip([*pattern.patterns, *pattern.kwd_patterns], values, strict=True)
    return all(value is not ABSENT for value in values) and _each(frame, pairs)


def _sequence(frame: Frame, pattern: Any, subject: Any) -> Any:
    parts, values = pattern.patterns, list(contents(subject) if type(subject) is list else subject)
    star = next((at for at, each in enumerate(parts) if isinstance(each, ast.MatchStar)), None)
    if star is not None and len(values) >= len(parts) - 1:
        end = len(values) - (len(parts) - 1 - star)
        values[star:end] = [born(values[star:end])]
    return len(values) == len(parts) and _each(frame, zip(parts, values, strict=True))


def _mapping(frame: Frame, pattern: Any, subject: Any) -> Any:
    keys = [evaluate(frame, key) for key in pattern.keys]
    values = [containers.get(subject, key, ABSENT) for key in keys]
    if any(value is ABSENT for value in values):
        return False
    holds = _each(frame, zip(pattern.patterns, values, strict=True))
    if pattern.rest and holds is not False:
        rest = born({key: value for key, value in contents(subject).items() if key not in keys})
        if_(holds, lambda: set_name(frame, pattern.rest, rest), nothing)
    return holds


def _keys(frame: Frame, pattern: Any) -> list[int] | None:
    """The integers that a pattern matches: none if it matches all, None if it is not so simple."""
    if isinstance(pattern, ast.MatchValue):
        key = evaluate(frame, pattern.value)
        return [int(key)] if isinstance(key, int | np.integer) else None
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
        return []
    if isinstance(pattern, ast.MatchOr):
        parts = [_keys(frame, part) for part in pattern.patterns]
        return [key for part in parts for key in part or ()] if all(parts) else None
    return None


def _switch(
    frame: Frame, cases: Any, keys: Any, subject: Scalar, run: RunBlock, liveness: Liveness
) -> Exit | None:
    def default() -> Exit | None:
        is_taken = not keys[-1] and _matches(frame, cases[-1].pattern, subject)
        return run(cases[-1].body) if is_taken else None

    owners: dict[int, int] = {}
    for number, each in enumerate(keys):
        for key in each:
            owners.setdefault(key, number)
    if not owners:
        return default()
    order = list(dict.fromkeys(owners[key] for key in sorted(owners)))
    if len(order) == len(owners) == max(owners) - min(owners) + 1:
        index = as_index(subject) - min(owners) if min(owners) else subject.tensor
    else:
        index = to_tensor(len(order))
        for key, number in owners.items():
            index = xp.where(subject.tensor == key, order.index(number), index)
    blocks: list[Any] = [functools.partial(run, cases[number].body) for number in order]
    return branch(index, [*blocks, default], liveness)
