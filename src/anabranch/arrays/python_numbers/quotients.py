"""Python's three divisions of ints, and `pow` with a modulus."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.arrays.callbacks import stage_callback
from anabranch.arrays.logic import where
from anabranch.arrays.python_numbers import modular
from anabranch.arrays.python_numbers.bounded import (
    HIGHEST,
    HIGHEST_UNSIGNED,
    LOWEST,
    UINT64,
    Int,
    Operator,
    clipped,
    constant,
    converted,
    corners,
    either,
    held,
    required,
)
from anabranch.arrays.python_numbers.checked import checked, masked, unchecked
from anabranch.ir.primitive import DIVISION_BY_ZERO, INT_OVERFLOW, Fault
from anabranch.ir.types import FLOAT64, INT64, TensorType
from anabranch.primitives import elementwise as ew
from anabranch.primitives.derivatives import choose
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor, to_tensor

EXACT_FLOATS = 2**53  # every integer up to this is a float64
_ZERO_MODULUS = Fault("pow() 3rd argument cannot be 0", ValueError)


def _is_power_of_two(x: Int) -> bool:
    return x.is_constant and x.value > 0 and x.value & (x.value - 1) == 0


def as_float(x: Int) -> Tensor:
    return to_tensor(np.float64(float(x.value))) if x.is_constant else converted(x.value, FLOAT64)


def nearest_float(number: int) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def is_exact_float(x: Int) -> bool:
    if x.is_constant:
        return nearest_float(x.value) == x.value
    return x.largest <= EXACT_FLOATS


def _signs_differ(a: Int, b: Int) -> Tensor:
    return to_tensor(a.at_least(0)) ^ to_tensor(b.at_least(0))


def true_quotient(a: Int, b: Int) -> Tensor:
    """a / b, rounded once."""
    if is_exact_float(b) and (is_exact_float(a) or (_is_power_of_two(b) and not a.is_constant)):
        found = bind(ew.divide, as_float(a), as_float(b))
    elif a.is_huge or b.is_huge:
        return _in_python(operator.truediv, a, b, FLOAT64)
    elif a.is_wide or b.is_wide:
        size = bind(ew.true_divide, a.magnitude(), b.magnitude())
        found = where(_signs_differ(a, b), -size, size)
    else:
        found = bind(ew.true_divide, a.bits(), b.bits())
    return required(found, b.differs(0), DIVISION_BY_ZERO)


def quotient(a: Int, b: Int) -> Int:
    """a // b."""
    if _is_power_of_two(b) and (b.is_wide or a.op is not None):
        return checked(operator.rshift, a, constant(b.value.bit_length() - 1))
    divisors = [d for d in (b.low, b.high, -1, 1) if d and b.low <= d <= b.high] or [1]
    found = [corners(operator.floordiv, (a.low, a.high), (d, d)) for d in divisors]
    low, high = min(pair[0] for pair in found), max(pair[1] for pair in found)
    least, most = (0, HIGHEST_UNSIGNED) if a.high > HIGHEST < high else (LOWEST, HIGHEST)
    fits: Any = least <= low and high <= most
    if a.is_huge or b.is_huge:
        bits, fits = _in_python(operator.floordiv, a, b, INT64 if least else UINT64), True
    elif not (a.is_wide or b.is_wide):
        bits = bind(ew.floor_divide, a.bits(), b.bits())
        fits = fits or either(a.differs(LOWEST), b.differs(-1))
    else:
        x, y, is_negative = a.magnitude(), b.magnitude(), _signs_differ(a, b)
        size = x // y + (is_negative & (x % y != 0))
        bits = where(is_negative, -size, size)
        fits = fits or size <= where(is_negative, np.uint64(-least), np.uint64(most))
    return held(required(bits, fits, INT_OVERFLOW), *clipped(low, high, least, most))


def remainder(a: Int, m: Int) -> Int:
    """a % m. If `a` has overflowed, that is found again from its formula."""
    if _is_power_of_two(m) and m.value <= 2**64 and (a.op is not None or m.is_wide):
        return masked(a, constant(m.value - 1))
    if m.is_huge:
        least, most = (0, HIGHEST_UNSIGNED) if m.value > 0 else (LOWEST, 0)
        return held(_in_python(operator.mod, a, m, INT64 if least else UINT64), least, most)
    plain, fits = unchecked(a, {})
    if fits is True:
        return _plain_remainder(plain, m)
    dtype = UINT64 if plain.is_wide or m.is_wide else INT64

    def from_formula() -> Tensor:
        return converted(modular.residue(a, m.magnitude(), {}), dtype)

    def unsigned() -> Tensor:
        return modular.residue(plain, m.magnitude(), {})

    equal = choose(fits, plain.bits if dtype == INT64 else unsigned, from_formula)
    if dtype == UINT64:
        return _with_sign_of(m, equal)
    return _plain_remainder(Int(equal, min(plain.low, 0), HIGHEST), m)


def _plain_remainder(a: Int, m: Int) -> Int:
    if a.is_wide or m.is_wide:
        return _with_sign_of(m, modular.residue(a, m.magnitude(), {}))
    return held(bind(ew.remainder, a.bits(), m.bits()), min(m.low + 1, 0), max(m.high - 1, 0))


def _with_sign_of(m: Int, rest: Tensor) -> Int:
    if m.low < 0:
        rest = where(either(m.at_least(0), rest == 0), rest, rest + m.bits(UINT64))
    return held(rest, min(m.low + 1, 0), max(m.high - 1, 0))


def modular_power(a: Int, exponent: Int, m: Int) -> Int:
    """pow(a, exponent, m)."""
    if m.is_huge or exponent.is_huge:
        raise OverflowError("the exponent and the modulus of pow must fit in 64 bits")
    size = required(m.magnitude(), m.differs(0), _ZERO_MODULUS)
    base = modular.residue(a, size, {})
    if exponent.low < 0:
        plain = base
        base = choose(exponent.at_least(0), lambda: plain, lambda: modular.inverse(plain, size))
    return _with_sign_of(m, modular.power(base, exponent.magnitude(), size))


@dataclass(frozen=True)
class _WithConstant:
    op: Operator
    constants: tuple[int | None, ...]  # None where the run-time operand goes
    dtype: np.dtype[Any]

    def __call__(self, *arrays: Any) -> list[Any]:
        given = map(int, arrays)
        found = self.op(*(next(given) if c is None else c for c in self.constants))
        limits = None if self.dtype == FLOAT64 else np.iinfo(self.dtype)
        if limits and not limits.min <= found <= limits.max:
            raise INT_OVERFLOW()
        return [found]


def _in_python(op: Operator, a: Int, b: Int, dtype: np.dtype[Any]) -> Tensor:
    """A division with a constant of more than 64 bits, which is rare enough for a callback."""
    constants = tuple(x.value if x.is_constant else None for x in (a, b))
    operands = [x.value for x in (a, b) if not x.is_constant]
    name = "a division with an int of more than 64 bits"
    return stage_callback(
        _WithConstant(op, constants, dtype), operands, [TensorType(dtype, ())], name
    )[0]
