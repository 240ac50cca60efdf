"""What is known about an integer, about all the elements of a tensor, or about a list's length."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np

from anabranch.ir.primitive import Primitive
from anabranch.ir.types import INT64, Size, is_bool, is_inexact
from anabranch.primitives import elementwise as ew

LONGEST = 2**60  # no axis is as long, so the sum of a few sizes does not wrap
_TESTED = {ew.add_fits: ew.add, ew.subtract_fits: ew.subtract, ew.multiply_fits: ew.multiply}


class Interval(NamedTuple):
    """Bounds on a quantity q: fixed, and relative to the values and sizes named as keys.

    low <= q <= high
    q >= key + step                for `key: step` in `above`
    q <= max(key + step, ceiling)  for `key: (step, ceiling)` in `below`
    """

    low: Any = -inf
    high: Any = inf
    above: Mapping[Hashable, Any] = {}
    below: Mapping[Hashable, tuple[Any, Any]] = {}

    @staticmethod
    @cache
    def of(dtype: np.dtype[Any]) -> Interval:
        if is_inexact(dtype):
            return Interval()
        if is_bool(dtype):
            return Interval(0, 1)
        return Interval(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

    @staticmethod
    def around(array: np.ndarray[Any, Any]) -> Interval:
        if is_inexact(array.dtype) or not array.size:
            return Interval.of(array.dtype)
        if array.size == 1:
            return Interval(int(array.item()), int(array.item()))
        return Interval(int(array.min()), int(array.max()))

    def named(self, least: Hashable, greatest: Hashable = None) -> Interval:
        """The same, knowing that q is the key itself, or lies between two."""
        below = {**self.below, greatest or least: (0, -inf)}
        return Interval(self.low, self.high, {**self.above, least: 0}, below)

    def limited(self, low: Any = -inf, high: Any = inf) -> Interval:
        return Interval(max(self.low, low), min(self.high, high), self.above, self.below)

    def shifted(self, low: Any, high: Any) -> Interval:
        """q plus something from `low` to `high`."""
        above = {key: step + low for key, step in self.above.items()}
        below = {
            key: (_plus(step, high), _plus(ceiling, high))
            for key, (step, ceiling) in self.below.items()
        }
        return Interval(self.low + low, self.high + high, above, below)

    def plus(self, other: Interval) -> Interval:
        first, second = self.shifted(other.low, other.high), other.shifted(self.low, self.high)
        return first.meet(second)

    def times(self, other: Interval) -> Interval:
        products = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(products), max(products))

    def meet(self, other: Interval) -> Interval:
        """Both hold."""
        above, below = dict(other.above), dict(other.below)
        for key, step in self.above.items():
            above[key] = max(step, above.get(key, step))
        for key, bound in self.below.items():
            below[key] = min(bound, below.get(key, bound))
        low = max(self.low, other.low)
        below = {key: (step, top if top >= low else -inf) for key, (step, top) in below.items()}
        return Interval(low, min(self.high, other.high), above, below)

    def either(self, other: Interval) -> Interval:
        above = {k: min(step, other.above[k]) for k, step in self.above.items() if k in other.above}
        below = {}
        for key in {**self.below, **other.below}:
            first, second = self.bound_by(key), other.bound_by(key)
            below[key] = max(first[0], second[0]), max(first[1], second[1])
        return Interval(min(self.low, other.low), max(self.high, other.high), above, below)

    def larger(self, other: Interval) -> Interval:
        return self.either(other).at_least(self).at_least(other)

    def smaller(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low)).at_most(self).at_most(other)

    def at_least(self, other: Interval) -> Interval:
        return self.meet(Interval(low=other.low, above=other.above))

    def at_most(self, other: Interval) -> Interval:
        return self.meet(Interval(high=other.high, below=other.below))

    def bound_by(self, key: Hashable) -> tuple[Any, Any]:
        return self.below.get(key, (-inf, self.high))

    def may_be(self, rejects: Callable[[Any], Any]) -> bool:
        """Whether a test that looks only at a number's sign may hold for q."""
        return any(map(rejects, (self.low, self.high, min(max(self.low, 0), self.high))))

    def is_within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def is_less(self, other: Interval) -> bool:
        """Whether q is certainly less than the quantity of `other`."""
        return self.high < other.low or any(
            step < other.above.get(key, -inf) and (ceiling == -inf or ceiling < other.low)
            for key, (step, ceiling) in self.below.items()
        )

    def lies_on(self, extent: int | Size | None) -> bool:
        """Whether q is certainly a position on an axis of this size."""
        if isinstance(extent, Size):
            return self.low >= 0 and self.is_less(Interval(0).named(extent))
        return isinstance(extent, int) and self.low >= 0 and self.high < extent


def any_of(intervals: Sequence[Interval]) -> Interval:
    return reduce(Interval.either, intervals)


def elementwise_bounds(
    primitive: Primitive, operands: Sequence[Interval], dtype: np.dtype[Any]
) -> Interval | None:
    """Bounds on an op of integers or bools, before its result wraps in `dtype`."""
    x = operands[0]
    match primitive:
        case ew.convert | ew.stop_gradient:
            return x
        case ew.select:
            return any_of(operands[1:])
        case ew.negative:
            return Interval(-x.high, -x.low)
        case ew.invert if is_bool(dtype):
            return Interval(1 - x.high, 1 - x.low)
    return _binary(primitive, x, operands[1], is_bool(dtype)) if len(operands) == 2 else None


def _binary(primitive: Primitive, x: Interval, y: Interval, gives_bool: bool) -> Interval | None:
    match primitive:
        case ew.add:
            return x.plus(y)
        case ew.subtract:
            return x.shifted(-y.high, -y.low)
        case ew.multiply:
            product = x.times(y)
            for factor, other in (x, y), (y, x):
                if factor.low >= 0 and other.low >= 1:
                    product = product.at_least(factor)
            return product
        case ew.add_fits | ew.subtract_fits | ew.multiply_fits:
            exact = _binary(_TESTED[primitive], x, y, gives_bool=False)
            return Interval(int(exact is not None and exact.is_within(Interval.of(INT64))), 1)
        case ew.maximum:
            return x.larger(y)
        case ew.minimum:
            return x.smaller(y)
        case ew.remainder if y.low > 0:
            return Interval(0).at_most(y.shifted(-1, -1))
        case ew.floor_divide if y.low > 0:
            quotients = [a // b for a in (x.low, x.high) for b in (y.low, y.high)]
            return Interval(min(quotients), max(quotients))
        case ew.less:
            return Interval(int(x.is_less(y)), int(not y.is_less(x.shifted(1, 1))))
        case ew.less_equal:
            return Interval(int(x.is_less(y.shifted(1, 1))), int(not y.is_less(x)))
        case ew.equal:
            is_same = x.low == x.high == y.low == y.high
            return Interval(int(is_same), int(x.low <= y.high and y.low <= x.high))
        case ew.bitwise_and if gives_bool:
            return Interval(min(x.low, y.low), min(x.high, y.high))
        case ew.bitwise_or if gives_bool:
            return Interval(max(x.low, y.low), max(x.high, y.high))
        case ew.bitwise_and if x.low >= 0 or y.low >= 0:
            return Interval(0, min(each.high for each in (x, y) if each.low >= 0))
        case ew.bitwise_or | ew.bitwise_xor if x.low >= 0 and y.low >= 0:
            return Interval(0, (1 << max(x.high, y.high).bit_length()) - 1)
        case ew.shift_right if y.low >= 0:
            shifted = [a >> min(b, 64) for a in (x.low, x.high) for b in (y.low, max(y.high, 0))]
            return Interval(min(shifted), max(shifted))
    return None


def _plus(bound: Any, amount: Any) -> Any:
    return bound if bound == -inf else bound + amount
