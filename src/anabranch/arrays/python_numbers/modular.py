"""Exact arithmetic under a modulus of up to 64 bits. Residues and the modulus are uint64."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anabranch.arrays.callbacks import stage_callback
from anabranch.arrays.logic import where
from anabranch.arrays.python_numbers.bounded import UINT64, Int, constant, converted, required
from anabranch.ir.primitive import Fault
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import FLOAT64, INT64, TensorType
from anabranch.primitives import elementwise as ew
from anabranch.tracing.scopes import bind
from anabranch.tracing.staging import stage_loop
from anabranch.tracing.tensor import Tensor, known_value

_NO_INVERSE = Fault("base is not invertible for the given modulus", ValueError)


def residue(x: Int, m: Tensor, done: dict[Int, Tensor]) -> Tensor:
    """x mod m, from the formula of `x` where it has one, so that nothing overflows."""
    if x not in done:
        done[x] = _residue(x, m, done)
    return done[x]


def _residue(x: Int, m: Tensor, done: dict[Int, Tensor]) -> Tensor:
    if x.op in (operator.add, operator.sub, operator.mul):
        a, b = (residue(operand, m, done) for operand in x.operands)
        if x.op is operator.mul:
            return _product(a, b, m)
        return _difference(a, b if x.op is operator.sub else m - b, m)
    if x.op in (operator.pow, operator.lshift):
        a, count = residue(x.operands[0], m, done), x.operands[1].bits(UINT64)
        if x.op is operator.pow:
            return power(a, count, m)
        return _product(a, power(residue(constant(2), m, done), count, m), m)
    if x.is_huge:
        if (known := known_value(m)) is not None and known:
            return constant(x.value % int(known)).bits(UINT64)
        return stage_callback(_Remainder(x.value), [m], [TensorType(UINT64, ())], "%")[0]
    rest = bind(ew.remainder, x.magnitude(), m)
    return rest if x.low >= 0 else where(x.at_least(0), rest, _difference(0 * m, rest, m))


class _Remainder(int):
    def __call__(self, m: Any) -> list[int]:
        return [self % int(m)]


def _difference(a: Tensor, b: Tensor, m: Tensor) -> Tensor:
    return where(a < b, a - b + m, a - b)


def _product(a: Tensor, b: Tensor, m: Tensor) -> Tensor:
    """Horner's rule over the two halves of `b`, so that floats can find each quotient."""
    if (known := known_value(m)) is not None and known <= 2**32:
        return a * b % m
    x, upper, lower = converted(a, FLOAT64), b >> 32, b & 0xFFFFFFFF
    first = _reduced(a * upper, x * converted(upper, FLOAT64), m)
    estimate = converted(first, FLOAT64) * 2.0**32 + x * converted(lower, FLOAT64)
    return _reduced((first << 32) + a * lower, estimate, m)


def _reduced(bits: Tensor, estimate: Tensor, m: Tensor) -> Tensor:
    """The residue of a number below 2**33 m, given its low bits and its value as a float.

    Taking off the nearest multiple of m leaves about -m/2 to m/2, whose sign the float tells
    wherever the top bit might not.
    """
    quotient = estimate / converted(m, FLOAT64)
    nearest = bind(ew.round_even, quotient)
    rest, fraction = bits - converted(converted(nearest, INT64), UINT64) * m, quotient - nearest
    is_negative = where(abs(fraction) < 0.25, converted(rest, INT64) < 0, fraction < 0)
    return where(is_negative, rest + m, rest)


def power(base: Tensor, exponent: Tensor, m: Tensor) -> Tensor:
    if (known := known_value(exponent)) is not None and 0 < known <= 4:
        return base if known == 1 else _product(power(base, exponent - 1, m), base, m)

    def square(_: Any, carried: list[Tensor]) -> list[Tensor]:
        _, left, base, result = carried
        result = where(left & 1 == 1, _product(result, base, m), result)
        return [left > 1, left >> 1, _product(base, base, m), result]

    one = bind(ew.remainder, np.uint64(1), m)
    return stage_loop(64, [exponent > 0, exponent, base, one], square, tested=True)[-1]


def inverse(a: Tensor, m: Tensor) -> Tensor:
    """Euclid's extended algorithm. The coefficients alternate in sign, so their sizes are kept."""

    def divide(_: Any, carried: list[Tensor]) -> list[Tensor]:
        _, first, second, earlier, later, is_positive = carried
        quotient = first // second
        rest = first - quotient * second
        return [rest != 0, second, rest, later, earlier + quotient * later, ~is_positive]

    start = [a != 0, m, a, np.uint64(0), np.uint64(1), np.False_]
    _, divisor, _, size, _, is_positive = stage_loop(UNBOUNDED, start, divide, tested=True)
    return required(where(is_positive, size, m - size) % m, divisor == 1, _NO_INVERSE)
