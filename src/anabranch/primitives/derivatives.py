"""The forms in which a primitive states its derivative, and what the rules share.

Both modes of differentiation follow from one statement. The derivative of a list is a list in
which an unwritten element stands for zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anabranch.ir.types import ListType, Type, forget_sizes
from anabranch.tracing.intrinsics import add, broadcast, list_empty, select
from anabranch.tracing.promotion import promote
from anabranch.tracing.scopes import ListHandle, bind, unwrap
from anabranch.tracing.shapes import sizes as shape_of
from anabranch.tracing.staging import stage_case, stage_loop

Operand = Any  # Tensor | List
Rule = Callable[..., Any]
OPERAND_NAMES = ("x", "y", "x3", "x4", "x5", "x6")  # as the rules of `Partials` call them
FIRST, FIRST_TWO, ALL = slice(1), slice(2), slice(None)


@dataclass(frozen=True)
class Constant:
    """No derivative passes: the result is flat almost everywhere."""

    operands = slice(0)


class Partials:
    """For an elementwise primitive: a rule for each operand, or None.

    A rule multiplies `d`, a tangent or a cotangent, by a partial derivative. Its other parameters
    name all that it reads, which is what reverse mode keeps: `out`, the operands `x` and `y`, and
    attributes. With `selects`, the rules only choose, so that they turn no zero into NaN.
    """

    operands = ALL

    def __init__(self, *rules: Rule | None, selects: bool = False) -> None:
        self.rules = rules
        self.selects = selects

    def reads(self, at: int) -> tuple[str, ...]:
        rule = self.rules[at]
        return rule.__code__.co_varnames[1 : rule.__code__.co_argcount] if rule else ()


class Linear(NamedTuple):
    """Linear in `operands` together, so that the tangent is the same primitive of the tangents.

    transpose(cotangent, *inputs, **attrs) gives a cotangent or an `Addition` for each of them. They
    reach it as `Blank`s. `jvp`, as in `Tangent`, replaces the primitive where that would not do.
    """

    transpose: Rule
    operands: slice = FIRST
    jvp: Rule | None = None


@dataclass(frozen=True)
class Bilinear:
    """Linear in each of two operands. transposes[at](cotangent, other) is that of operand `at`."""

    transposes: tuple[Rule, Rule]
    operands = FIRST_TWO


class Tangent(NamedTuple):
    """jvp(*tangents, out, *inputs, **attrs), linear in the tangents. Reverse mode transposes it."""

    jvp: Rule
    operands: slice = FIRST


class Jvp(NamedTuple):
    """For several results: jvp(tangents, results, *inputs) gives theirs, with None for zero.

    Reverse mode transposes it. So it may apply its own primitive to a tangent only as the operand
    `linear_in`, whose cotangent is transpose(cotangent, *other inputs).
    """

    jvp: Rule
    operands: slice = ALL
    linear_in: int | None = None
    transpose: Any = None

    def is_linear(self, active: Sequence[bool]) -> bool:
        return [at for at, moves in enumerate(active) if moves] == [self.linear_in]

    def others(self, inputs: Sequence[Any]) -> list[Any]:
        return [x for at, x in enumerate(inputs) if at != self.linear_in]


class Refusal(NamedTuple):
    """No derivative is known. To need one through `operands` raises with `message`."""

    message: str
    operands: slice = ALL


Derivative = Constant | Partials | Linear | Bilinear | Tangent | Jvp | Refusal
CONSTANT = Constant()


def by_attribute(name: str, **derivatives: Derivative) -> Callable[[dict[str, Any]], Derivative]:
    """For a primitive whose derivative depends on an attribute."""
    return lambda attrs: derivatives[attrs[name]]


@dataclass(frozen=True)
class Blank:
    """An operand without its value. `shape` holds ints and integer tensors; a list has none."""

    type: Type
    shape: tuple[Any, ...]

    @staticmethod
    def like(operand: Operand) -> Blank:
        shape = () if isinstance(operand, ListHandle) else shape_of(operand)
        return Blank(unwrap(operand).type, shape)

    def zeros(self) -> Operand:
        if isinstance(self.type, ListType):
            element = self.type.element
            return bind(list_empty, element=element and forget_sizes(element))
        return bind(broadcast, np.zeros((), self.type.dtype), *self.shape)


@dataclass(frozen=True)
class Addition:
    """A cotangent that is mostly zeros. `into(total)` adds it, at the cost of what is not.

    `block` is (starts, part) if the rest is one block at a known place.
    """

    into: Callable[[Operand], Operand]
    block: tuple[tuple[int, ...], Operand] | None = None


def where(pred: Any, if_true: Any, if_false: Any) -> Any:
    """`select`, for tensors of one shape and Python numbers."""
    return bind(select, pred, *promote(if_true, if_false)[0])


def choose(pred: Any, if_true: Callable[[], Operand], if_false: Callable[[], Operand]) -> Operand:
    return stage_case(pred, [lambda: [if_false()], lambda: [if_true()]])[0]


def repeat(count: Any, initial: Sequence[Operand], body: Callable[..., Sequence[Any]]) -> list[Any]:
    """A loop of `body(index, *carried)`, which returns the carried values and then rows."""
    return stage_loop(count, initial, lambda index, carried: body(index, *carried))


def plus(first: Operand, second: Operand) -> Operand:
    """The sum of two derivatives of one value."""
    if not isinstance(first, ListHandle):
        return bind(add, first, second)
    if second.element_type is None:
        return first

    def add_element(index: Any, total: Operand) -> list[Operand]:
        written = second.has(index)
        return [choose(written, lambda: plus_at(total, index, second.get(index)), lambda: total)]

    return repeat(second.length(), [first], add_element)[0]


def plus_at(items: Operand, index: Any, item: Operand) -> Operand:
    """Adds to one element of the derivative of a list."""
    if items.element_type is None:
        return items.set(index, item)
    total = choose(items.has(index), lambda: plus(items.get(index), item), lambda: item)
    return items.set(index, total)


def element_or_zeros(items: Operand, index: Any, blank: Blank) -> Operand:
    if items.element_type is None:
        return blank.zeros()
    return choose(items.has(index), lambda: items.get(index), blank.zeros)
