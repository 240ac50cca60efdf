"""Sums, products, shifts, powers and logic on Python ints, which raise instead of wrapping.

Each op gives its low 64 bits and a test of whether those are all of it. `checked` puts the test
behind the result, where it is dropped if only a mask or a modulus ever looks at that.
"""

from __future__ import annotations

import bisect
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.arrays.python_numbers.bounded import (
    HIGHEST,
    HIGHEST_UNSIGNED,
    LOWEST,
    UINT64,
    Bounds,
    Int,
    Operator,
    Truth,
    both,
    clipped,
    constant,
    converted,
    corners,
    either,
    held,
    required,
)
from anabranch.ir.primitive import INT_OVERFLOW
from anabranch.ir.types import FLOAT64
from anabranch.primitives import elementwise as ew
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor, known_value

_DEEPEST_FORMULA = 64
_FAR = 130  # a shift or an exponent that takes any integer but 0, 1 and -1 beyond 64 bits
_MASKED = 2**48  # operands below this are not sizes or indices of unknown bounds
_WRAPPING = {
    operator.add: ew.add,
    operator.sub: ew.subtract,
    operator.mul: ew.multiply,
    operator.and_: ew.bitwise_and,
    operator.or_: ew.bitwise_or,
    operator.xor: ew.bitwise_xor,
    operator.lshift: ew.shift_left,
    operator.pow: ew.power,
}
_FITS = {operator.add: ew.add_fits, operator.sub: ew.subtract_fits, operator.mul: ew.multiply_fits}
LOGIC = operator.and_, operator.or_, operator.xor
COUNTED = operator.lshift, operator.rshift, operator.pow  # by an int64 that is not negative


def checked(op: Operator, a: Int, b: Int) -> Int:
    result, fits = _wrapped(op, a, b)
    if fits is True and a.op is None and b.op is None:
        return result
    return _with_formula(
        replace(result, value=required(result.value, fits, INT_OVERFLOW)), op, a, b
    )


def _with_formula(x: Int, op: Operator, a: Int, b: Int) -> Int:
    depth = max(a.depth, b.depth) + 1
    return x if depth > _DEEPEST_FORMULA else replace(x, op=op, operands=(a, b), depth=depth)


def unchecked(x: Int, done: dict[Int, tuple[Int, Truth]]) -> tuple[Int, Truth]:
    """`x` computed again with no check, and whether all its checks would have passed."""
    if x.op is None:
        return x, True
    if x not in done:
        a, first = unchecked(x.operands[0], done)
        b, second = (x.operands[1], True) if x.op in COUNTED else unchecked(x.operands[1], done)
        result, fits = _wrapped(x.op, a, b)
        done[x] = result, both(both(first, second), fits)
    return done[x]


def low_bits(x: Int, count: int, done: dict[tuple[Int, int], Tensor]) -> Tensor:
    """An int64 whose lowest `count` bits, of at most 64, are right however large `x` is."""
    if x.op is None:
        return x.bits()
    if (x, count) not in done:
        a, b = x.operands
        if x.op is not operator.rshift:
            second = b.bits() if x.op in COUNTED else low_bits(b, count, done)
            done[x, count] = _bits(x.op, low_bits(a, count, done), second)
        elif count + b.high <= 64:
            done[x, count] = bind(ew.shift_right, low_bits(a, count + b.high, done), b.bits())
        else:
            done[x, count] = x.bits()
    return done[x, count]


def masked(x: Int, mask: Int) -> Int:
    """x & mask, which a mask of 64 bits that is not negative makes exact."""
    if x.op is None or mask.high < 0 or mask.is_huge:
        return checked(operator.and_, x, mask)
    count = mask.high.bit_length() if mask.low >= 0 else 64
    bits = bind(ew.bitwise_and, low_bits(x, count, {}), mask.bits())
    if mask.low >= 0:
        return held(bits, 0, mask.high)
    plain, fits = unchecked(x, {})
    result, own = _wrapped(operator.and_, plain, mask)
    low, high = min(result.low, 0), max(result.high, mask.high)
    bits = required(bits, either(mask.at_least(0), both(fits, own)), INT_OVERFLOW)
    return _with_formula(held(bits, low, high), operator.and_, x, mask)


def _bits(op: Operator, a: Tensor, b: Tensor) -> Tensor:
    exponent = known_value(b)
    if op is not operator.pow or exponent is None or not 0 < exponent <= 64:
        return bind(_WRAPPING[op], a, b)
    result = a
    for digit in bin(int(exponent))[3:]:
        result = bind(ew.multiply, result, result)
        result = bind(ew.multiply, result, a) if digit == "1" else result
    return result


def _wrapped(op: Operator, a: Int, b: Int) -> tuple[Int, Truth]:
    """The result, and whether it is exact. Its bounds hold only if it is."""
    if op is operator.rshift:
        return _shifted_right(a, b)
    bits, (low, high) = _bits(op, a.bits(), b.bits()), _bounds(op, a, b)
    least, most = (0, HIGHEST_UNSIGNED) if _is_unsigned(op, a, b, low, high) else (LOWEST, HIGHEST)
    result = held(bits, *clipped(low, high, least, most))
    if least <= low and high <= most:
        return result, True
    if high < least or low > most:
        return result, False
    if op in LOGIC:
        return result, _is_one_word(bind(_WRAPPING[op], _upper(a), _upper(b)), bits, least)
    if a.is_constant or b.is_constant:
        return result, _fits_beside_constant(op, a, b, least, most)
    return result, _fits(op, a, b, bits, least, most)


def _shifted_right(a: Int, b: Int) -> tuple[Int, Truth]:
    counts = min(b.low, a.largest.bit_length()), min(b.high, a.largest.bit_length())
    low, high = corners(operator.rshift, (a.low, a.high), counts)
    if not a.is_huge:
        dtype = UINT64 if a.is_wide else a.bits().dtype
        return held(bind(ew.shift_right, a.bits(dtype), b.bits(dtype)), low, high), True
    first = a.largest.bit_length() - (64 if a.low > 0 else 63)  # the least count that surely fits
    rest = Int(bind(ew.subtract, b.bits(), first), 0, HIGHEST)
    return _shifted_right(constant(a.value >> first), rest)[0], b.at_least(first)


def _bounds(op: Operator, a: Int, b: Int) -> Bounds:
    if op in LOGIC:
        full = (1 << max(a.high, b.high, ~a.low, ~b.low).bit_length()) - 1
        if op is operator.and_ and max(a.low, b.low) >= 0:
            return 0, min(each.high for each in (a, b) if each.low >= 0)
        return 0 if min(a.low, b.low) >= 0 else ~full, full
    if op is operator.lshift:
        return corners(op, (a.low, a.high), (min(b.low, _FAR), min(b.high, _FAR)))
    if op is operator.pow and b.low == b.high == 1:
        return a.low, a.high
    if op is operator.pow:
        largest = max(min(a.largest, 2**65), 1) ** min(b.high, _FAR)
        is_even = b.is_constant and b.value % 2 == 0
        return int(a.low > 0) if a.low >= 0 or is_even else -largest, largest
    return corners(op, (a.low, a.high), (b.low, b.high))


def _is_unsigned(op: Operator, a: Int, b: Int, low: int, high: int) -> bool:
    """Whether a uint64 is likelier to hold the result. Sizes and counters stay int64."""
    if high <= HIGHEST:
        return False
    if max(a.high, b.high) <= HIGHEST:
        return low >= 0 and high <= HIGHEST_UNSIGNED and max(a.high, b.high) < _MASKED
    return op is not operator.sub or low > LOWEST // 2


def _upper(x: Int) -> Tensor:
    """The bits above the low 64: all zeros, all ones, or 1 to stand for any others."""
    if x.is_constant or x.low >= 0:
        return constant(x.low >> 64 if x.low >> 64 in (0, -1) else 1).bits()
    return bind(ew.shift_right, x.value, 63)


def _is_one_word(upper: Tensor, bits: Tensor, least: int) -> Tensor:
    return bind(ew.equal, upper, bind(ew.shift_right, bits, 63) if least else 0)


def _fits_beside_constant(op: Operator, a: Int, b: Int, least: int, most: int) -> Truth:
    """It fits where the other operand lies in a range."""
    x, number = (a, b.value) if b.is_constant else (b, a.value)
    if op is operator.add:
        return x.within(least - number, most - number)
    if op is operator.sub and x is a:
        return x.within(least + number, most + number)
    if op is operator.sub:
        return x.within(number - most, number - least)
    if op is operator.mul or (op is operator.lshift and x is a):
        factor = number if op is operator.mul else 1 << min(number, _FAR)
        first, last = (least, most) if factor > 0 else (most, least)
        return x.within(-(-first // factor), last // factor)
    if x is b:
        return x.at_most(_last(lambda count: least <= op(number, count) <= most, _FAR))
    exponent = min(number, _FAR + number % 2)
    below, above = (
        _last(lambda base, sign=sign: least <= (sign * base) ** exponent <= most, 2**33)
        for sign in (-1, 1)
    )
    return x.within(-below, above)


def _last(holds: Any, end: int) -> int:
    """The last number from 0 of a test that fails from some point on, before `end`."""
    return bisect.bisect_left(range(end), True, key=lambda number: not holds(number)) - 1


def _fits(op: Operator, a: Int, b: Int, bits: Tensor, least: int, most: int) -> Truth:
    if op in _FITS and not (a.is_wide or b.is_wide):
        return bind(_FITS[op], a.value, b.value)
    if op is operator.lshift:
        back = bind(ew.shift_right, converted(bits, a.value.dtype), b.bits(a.value.dtype))
        return bind(ew.equal, back, a.value)
    if op in (operator.add, operator.sub):
        x, y = a.bits(UINT64), b.bits(UINT64)
        carry = bind(ew.less, *((converted(bits, UINT64), x) if op is operator.add else (x, y)))
        upper = bind(_WRAPPING[op], _upper(a), _upper(b))
        return _is_one_word(bind(_WRAPPING[op], upper, converted(carry, bits.dtype)), bits, least)
    return _is_near(_estimate(op, a, b), converted(bits, bits.dtype if least else UINT64))


def _estimate(op: Operator, a: Int, b: Int) -> Tensor:
    """A product or a power, in floats."""
    x, y = converted(a.value, FLOAT64), converted(b.value, FLOAT64)
    if op is operator.mul:
        return bind(ew.multiply, x, y)
    size = bind(ew.power, bind(ew.absolute, x), y)
    is_odd = bind(ew.equal, bind(ew.bitwise_and, b.value, 1), 1)  # a large float cannot say
    return bind(ew.select, is_odd, bind(ew.copysign, size, x), size)


def _is_near(estimate: Tensor, wrapped: Tensor) -> Tensor:
    """Wrapping moves a number by at least 2**64, far more than floats are out by."""
    error = bind(ew.absolute, bind(ew.subtract, estimate, converted(wrapped, FLOAT64)))
    return bind(ew.less, error, np.float64(2**63))
