"""`match`. On a symbolic integer, cases without guards become one n-way case."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch import arrays
from anabranch.capture.activity import Refusal, is_symbolic
from anabranch.capture.branches import Block, and_, branch, truth
from anabranch.capture.containers import is_among
from anabranch.capture.merging import Exit
from anabranch.capture.state import Frame
from anabranch.ir.types import is_integer
from anabranch.tracing.shapes import as_index
from anabranch.tracing.tensor import Tensor, to_tensor


class Case(NamedTuple):
    matches: Callable[[Any], bool | None]  # Python's own test, which also binds the names
    keys: Callable[[], tuple[Any, ...]] | None  # see statements._keys
    guard: Callable[[], Any] | None
    body: Block


class _Singleton:
    """Takes the place of `True` or `False` in a pattern, which a tensor would never match."""

    __array_ufunc__ = None

    def __init__(self, value: bool) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if is_symbolic(other):
            raise Refusal(f"the pattern {self.value} cannot match a tensor. Test it with `if`.")
        return other is self.value


TRUE, FALSE = _Singleton(True), _Singleton(False)


def match_(frame: Frame, subject: Any, *fields: tuple[Any, ...]) -> Exit | None:
    cases = [Case(*each) for each in fields]
    if not is_symbolic(subject):
        return _first_of(frame, subject, cases)
    subject = to_tensor(subject)
    if subject.ndim or not all(case.keys for case in cases):
        raise Refusal(
            "a compiled `match` takes a scalar tensor, and its patterns are numbers, `a | b`, a"
            " name or `_`. Write other tests with `if`."
        )
    keys = [case.keys() for case in cases if case.keys]
    are_integers = all(isinstance(key, int | np.integer) for each in keys for key in each)
    if is_integer(subject.dtype) and are_integers and not any(case.guard for case in cases):
        return _switch(frame, subject, cases, keys)
    return _first_of(frame, subject, cases)


def _roots(cases: Sequence[Case]) -> list[Any]:
    return [part for case in cases for part in (case.body, case.matches, case.guard)]


def _first_of(frame: Frame, subject: Any, cases: Sequence[Case]) -> Exit | None:
    for number, case in enumerate(cases):
        keys = case.keys() if case.keys and is_symbolic(subject) else ()
        holds = is_among(subject, keys) if keys else bool(case.matches(subject))
        if case.guard:
            holds = and_(frame, holds, functools.partial(_passes, case), case.guard)
        holds = truth(holds)
        if holds is True:
            return case.body()
        if holds is not False:
            others = functools.partial(_first_of, frame, subject, cases[number + 1 :])
            return branch(frame, holds, [others, case.body], _roots(cases[number:]))
    return None


def _passes(case: Case) -> Any:
    return case.guard and truth(case.guard())


def _switch(frame: Frame, subject: Tensor, cases: list[Case], keys: list[Any]) -> Exit | None:
    last = None if keys[-1] else cases[-1]

    def default() -> Exit | None:
        return last.body() if last and last.matches(subject) else None

    owners: dict[int, int] = {}
    for number, each in enumerate(keys):
        for key in each:
            owners.setdefault(int(key), number)
    if not owners:
        return default()
    order = list(dict.fromkeys(owners[key] for key in sorted(owners)))
    if len(order) == len(owners) == max(owners) - min(owners) + 1:
        index = as_index(subject) - min(owners) if min(owners) else subject
    else:
        index = to_tensor(len(order))
        for key, number in owners.items():
            index = arrays.where(is_among(subject, [key]), order.index(number), index)
    blocks = [*(cases[number].body for number in order), default]
    return branch(frame, index, blocks, _roots(cases))
