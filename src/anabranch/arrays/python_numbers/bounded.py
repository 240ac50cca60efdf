"""A Python int under a trace, with the bounds that are evident and the formula that gave it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.primitive import Fault
from anabranch.ir.regions import MOST_TRIPS
from anabranch.ir.types import INT64, is_bool, is_exact
from anabranch.primitives import effects, layout
from anabranch.primitives import elementwise as ew
from anabranch.tracing.scopes import bind, context, unwrap
from anabranch.tracing.tensor import Tensor, from_array, known_value, with_weakness

Operator = Callable[..., Any]
Bounds = tuple[int, int]
Truth = Any  # a bool, or a bool scalar known only at run time

UINT64 = np.dtype(np.uint64)
LOWEST, HIGHEST, HIGHEST_UNSIGNED = -(2**63), 2**63 - 1, 2**64 - 1
_LONGEST_AXIS = 2**60
_DEPTH = 6  # how many nodes of other origin are searched for bounds
_MONOTONE: dict[Any, Operator] = {
    ew.add: operator.add,
    ew.subtract: operator.sub,
    ew.multiply: operator.mul,
    ew.maximum: max,
    ew.minimum: min,
}


@dataclass(frozen=True, eq=False)
class Int:
    """`value` is a Python int of any size, or a scalar that is an int64 if `high` allows.

    If a check of overflow lies behind it, `op(*operands)` is its formula, `depth` steps long.
    """

    value: Any
    low: int
    high: int
    op: Operator | None = None
    operands: tuple[Int, ...] = ()
    depth: int = 0

    @property
    def is_constant(self) -> bool:
        return isinstance(self.value, int)

    @property
    def is_wide(self) -> bool:
        """Whether an int64 may not hold it."""
        return self.low < LOWEST or self.high > HIGHEST

    @property
    def is_huge(self) -> bool:
        return self.low < LOWEST or self.high > HIGHEST_UNSIGNED

    @property
    def largest(self) -> int:
        return max(-self.low, self.high)

    def bits(self, dtype: np.dtype[Any] = INT64) -> Tensor:
        """The low 64 bits of its two's complement."""
        if self.is_constant:
            return from_array(np.array(self.value & HIGHEST_UNSIGNED, UINT64).astype(dtype))
        return converted(self.value, dtype)

    def at_least(self, least: int) -> Truth:
        if self.low >= least or self.high < least:
            return self.low >= least
        return bind(ew.less_equal, self.value.dtype.type(least), self.value)

    def at_most(self, most: int) -> Truth:
        if self.high <= most or self.low > most:
            return self.high <= most
        return bind(ew.less_equal, self.value, self.value.dtype.type(most))

    def within(self, least: int, most: int) -> Truth:
        return both(self.at_least(least), self.at_most(most))

    def differs(self, number: int) -> Truth:
        if self.low == self.high or not self.low <= number <= self.high:
            return self.low != number
        return bind(ew.not_equal, self.value, self.value.dtype.type(number))

    def magnitude(self) -> Tensor:
        """As a uint64. It must not be huge."""
        if self.is_constant:
            return constant(abs(self.value)).bits(UINT64)
        return converted(self.value if self.low >= 0 else bind(ew.absolute, self.value), UINT64)


def constant(number: int) -> Int:
    return Int(int(number), int(number), int(number))


def held(bits: Tensor, low: int, high: int) -> Int:
    """The integer between these bounds that has these low 64 bits."""
    return Int(converted(bits, INT64 if high <= HIGHEST else UINT64), low, high)


def converted(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return bind(ew.convert, x, dtype=dtype)


def both(first: Truth, second: Truth) -> Truth:
    if isinstance(first, bool) or isinstance(second, bool):
        known, other = (first, second) if isinstance(first, bool) else (second, first)
        return other if known else False
    return bind(ew.bitwise_and, first, second)


def either(first: Truth, second: Truth) -> Truth:
    if isinstance(first, bool) or isinstance(second, bool):
        known, other = (first, second) if isinstance(first, bool) else (second, first)
        return True if known else other
    return bind(ew.bitwise_or, first, second)


def required(x: Tensor, holds: Truth, fault: Fault) -> Tensor:
    return x if holds is True else bind(effects.require, x, holds, fault=fault)


def corners(op: Operator, first: Bounds, second: Bounds) -> Bounds:
    """The bounds of an op that is monotone in each operand."""
    found = [op(a, b) for a in first for b in second]
    return min(found), max(found)


def clipped(low: int, high: int, least: int, most: int) -> Bounds:
    return min(max(low, least), most), max(min(high, most), least)


def from_number(x: Any) -> Int:
    """`x` is a Python int or bool, or a scalar that stands for one."""
    if isinstance(x, int):
        return constant(x)
    if (known := known_value(x)) is not None:
        return constant(known.item())
    value, scope = unwrap(x), context.scope
    # A custom derivative's rule sees values that it closes over, but not what they came from.
    if scope is not None and value in scope.integers and scope.sees(value.scope):
        return scope.integers[value]
    return held(x, *_bounds(value, _DEPTH))


def to_number(x: Int) -> Any:
    """A weak scalar, whose bounds and formula `from_number` finds again."""
    tensor = x.bits(UINT64 if x.is_wide else INT64)
    if known_value(tensor) is None:
        unwrap(tensor).scope.integers[unwrap(tensor)] = x
    return with_weakness(tensor, True)


def _bounds(value: Value, depth: int) -> Bounds:
    if value.constant is not None:
        return int(value.constant), int(value.constant)
    if value in value.scope.integers:
        return value.scope.integers[value].low, value.scope.integers[value].high
    dtype, node = value.tensor_type.dtype, value.node
    least, most = (0, 1) if is_bool(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = least, most
    if value.scope.count is not None and value is value.scope.params[0]:
        low, high = 0, max(min(_bounds(value.scope.count, depth)[1], MOST_TRIPS) - 1, 0)
    elif node is not None and node.primitive is layout.size:
        low, high = 0, _LONGEST_AXIS
    elif node is None or not depth:
        pass
    elif node.primitive in (ew.convert, effects.require):
        if is_exact(node.inputs[0].tensor_type.dtype):
            low, high = _bounds(node.inputs[0], depth - 1)
    elif node.primitive in _MONOTONE:
        first, second = (_bounds(operand, depth - 1) for operand in node.inputs)
        low, high = corners(_MONOTONE[node.primitive], first, second)
    return (low, high) if least <= low and high <= most else (least, most)
