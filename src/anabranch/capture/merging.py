"""How Python values from several paths become results of one case or variables of one loop."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anabranch.arrays.effects import require
from anabranch.capture.activity import Refusal
from anabranch.capture.state import ABSENT, Frame
from anabranch.ir.types import DTYPES
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.scopes import ListHandle, current_origin
from anabranch.tracing.staging import Operand, to_operand


class Way(enum.Enum):
    """How control leaves a block."""

    ON = "on to the next statement"
    BREAK = "break"
    CONTINUE = "continue"
    RETURN = "return"
    DONE = "a loop has run out"
    LEFT = "a loop was left by break, and its else is yet to be skipped"


@dataclass(frozen=True)
class Exit:
    """The ways that control may have taken, each with True or the tensor that tells if it did."""

    flags: dict[Way, Any]
    value: Any = None  # what is returned, on the way RETURN


ONWARD = Exit({Way.ON: True})


@dataclass(frozen=True, eq=False)
class Unusable:
    """Stands in a variable that has no one value after a staged branch or loop.

    Only reading it is an error, so temporaries need no analysis of liveness. While control may
    have gone several ways, it can be unusable on `ways` alone and hold `value` on the others.
    """

    reason: str
    ways: frozenset[Way] | None = None
    value: Any = None

    def given(self, ways: Any) -> Any:
        """What the variable holds once it is known that control took one of `ways`."""
        if self.ways is None:
            return self
        bad = self.ways.intersection(ways)
        if len(bad) == len(ways):
            return Unusable(self.reason)
        return replace(self, ways=bad) if bad else self.value


@dataclass(frozen=True, eq=False)
class Guarded:
    """The target of a `for` that may have made no trip. Reading it then fails, as in Python."""

    reason: str
    value: Any
    is_set: Any


def guard_alike(values: list[Any]) -> list[Any]:
    """The values of one variable on several paths, all guarded if one is."""
    for model in values:
        if isinstance(model, Guarded):
            plain = [v is not ABSENT and not isinstance(v, Guarded) for v in values]
            pairs = zip(values, plain, strict=True)
            return [Guarded(model.reason, v, True) if is_plain else v for v, is_plain in pairs]
    return values


def read(value: Any) -> Any:
    if type(value) is Unusable:
        raise Refusal(value.reason)
    if type(value) is not Guarded:
        return value

    def guarded(leaf: Any) -> Any:
        return require(value.is_set, to_operand(leaf), value.reason, also=UnboundLocalError)

    return tree.map(guarded, value.value)


def usable_part(value: Any, ways: Any) -> tuple[Any, frozenset[Way]]:
    """The value, or ABSENT, and those of `ways` on which there is none."""
    if isinstance(value, Unusable):
        return (ABSENT, frozenset(ways)) if value.ways is None else (value.value, value.ways)
    return value, frozenset(ways if value is ABSENT else ())


def narrow(frame: Frame | None, ways: Any) -> None:
    for place in frame.places.values() if frame else ():
        value = place.get()
        if isinstance(value, Unusable):
            place.set(value.given(ways))


def unset_on_some_path(label: str) -> str:
    return (
        f"`{label}` is set on only some of the paths through the compiled branch or loop at"
        f" {current_origin()}. Give it a value before that, or on every path."
    )


class Mismatch(Exception):
    """Values that cannot be one result or loop variable. The text says how they differ."""


def _is_operand(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype in DTYPES
    if isinstance(leaf, int):
        return -(2**63) <= leaf < 2**64
    return isinstance(leaf, Operators | ListHandle | float)


class Layout:
    """A value apart from its numbers and tensors: its nesting, and the other objects in it."""

    def __init__(self, value: Any) -> None:
        leaves, self.structure = tree.flatten(value)
        self.fixed = [ABSENT if _is_operand(leaf) else leaf for leaf in leaves]
        pairs = zip(tree.paths(self.structure), self.fixed, strict=True)
        self.paths = [path for path, leaf in pairs if leaf is ABSENT]

    def split(self, value: Any) -> list[Any]:
        """The numbers and tensors of a value that has this layout."""
        leaves, structure = tree.flatten(value)
        if structure != self.structure:
            raise Mismatch(tree.difference(self.structure, structure))
        for leaf, fixed in zip(leaves, self.fixed, strict=True):
            if not _is_operand(leaf) if fixed is ABSENT else leaf is not fixed:
                found = type(leaf if fixed is ABSENT else fixed).__name__
                raise Mismatch(f": a Python {found} cannot be chosen at run time")
        return [leaf for leaf, fixed in zip(leaves, self.fixed, strict=True) if fixed is ABSENT]

    def build(self, operands: Iterator[Operand]) -> Any:
        leaves = [next(operands) if leaf is ABSENT else leaf for leaf in self.fixed]
        return tree.unflatten(self.structure, leaves)


def is_same(first: Any, second: Any) -> bool:
    if type(first) is type(second) and isinstance(first, int | float):
        return repr(first) == repr(second)
    return first is second
