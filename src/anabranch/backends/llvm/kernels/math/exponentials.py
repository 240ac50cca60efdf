"""`exp` and the functions built on it.

With x = n log(2) + r and |r| <= log(2) / 2, exp(x) is 2^n times a polynomial in r.
"""

import math

from anabranch.backends.llvm.emit.emitter import F64, I32, Type, Val
from anabranch.backends.llvm.kernels.math import coefficients
from anabranch.backends.llvm.kernels.math.support import (
    at_most,
    bits_of,
    exponent_bias,
    float_from,
    fraction_bits,
    libm_where,
    nearest_integer,
    polynomial,
    with_sign_of,
)

# By float width: exp is 0 below the first number and infinite above the second.
EXP_RANGE = {32: (-104.0, 89.0), 64: (-746.0, 710.0)}
_SAFELY_FINITE = {32: 88.0, 64: 709.0}
_CURRENT_ROUNDING = 4


def exp(x: Val) -> Val:
    f, (lowest, highest) = x.function, EXP_RANGE[x.type.bits]
    # Underflow is slow in hardware, and exp(-inf) is common in masked softmax.
    vanishes = x < lowest
    n, n_bits, excess = _reduce(f.select(vanishes, 0.0, at_most(x, highest)))
    return f.select(vanishes, 0.0, scale(excess + 1, n, n_bits))


def expm1(x: Val) -> Val:
    f = x.function
    _, n_bits, excess = _reduce(f.select(x < -40, -40.0, at_most(x, EXP_RANGE[x.type.bits][1])))
    half = _power_of_two(n_bits - 1)  # 2^n itself may overflow where the result does not
    return f.select(abs(x) < 2.0**-60, x, f.fma(half, excess, half - 0.5) * 2)


def tanh(x: Val) -> Val:
    grown = _moderate_expm1(at_most(abs(x), 20.0) * 2)
    return with_sign_of(grown / (grown + 2), x)


def sinh(x: Val) -> Val:
    grown = _moderate_expm1(abs(x))
    usual = with_sign_of((grown + grown / (grown + 1)) * 0.5, x)
    return libm_where(abs(x) > _SAFELY_FINITE[x.type.bits], usual, "sinh", x)


def cosh(x: Val) -> Val:
    grown = exp(abs(x))
    usual = x.function.fma(grown, 0.5, 0.5 / grown)
    return libm_where(abs(x) > _SAFELY_FINITE[x.type.bits], usual, "cosh", x)


def erf(x: Val) -> Val:
    f = x.function
    size = at_most(abs(x), 4.0 if x.type.bits == 32 else 6.0)
    near = f.fma(size, polynomial(size * size, coefficients.ERF_NEAR), size)
    _, n_bits, excess = _reduce(polynomial(size - 1, coefficients.ERF_FAR))
    far = f.fma(-_power_of_two(n_bits), excess + 1, 1.0)
    return with_sign_of(f.select(size >= 1, far, near), x)


def erfc(x: Val) -> Val:
    """For float32. The rounding of x^2 would show, so `fma` finds it."""
    f, size = x.function, at_most(abs(x), 10.2)
    square, wide = size * size, f.cast(size, F64)
    inverse = 1 / (wide + 2)
    ratio = f.cast(polynomial(wide * inverse, {64: coefficients.ERFC[32]}) * inverse, x.type)
    ratio = f.fma(ratio, f.fma(-size, size, square), ratio)
    is_flat = (x < -4) | (x >= 10.2)  # underflow is slow in hardware
    tail = exp(f.select(is_flat, -math.inf, -square)) * ratio
    return f.select(x < 0, 2 - tail, tail)


def scale(x: Val, n: Val, n_bits: Val) -> Val:
    """x times 2^n, for both forms of `nearest_integer`, rounded once even if subnormal."""
    f, type = x.function, x.type
    if f.module.target.has_avx512 and type.lanes * type.bits == 512:
        name = f"x86.avx512.mask.scalef.p{'s' if type.bits == 32 else 'd'}.512"
        every_lane = f.const(Type.make("signed", type.lanes), -1)
        return f.intrinsic(name, x, n, x, every_lane, f.const(I32, _CURRENT_ROUNDING), overloads=())
    half = bits_of(f.bitcast(n_bits, n_bits.type.unsigned) >> 1)
    return x * _power_of_two(half) * _power_of_two(n_bits - half)


def _power_of_two(n_bits: Val) -> Val:
    return float_from((n_bits + exponent_bias(n_bits.type)) << fraction_bits(n_bits.type))


def _reduce(x: Val) -> tuple[Val, Val, Val]:
    """Both forms of n, and exp(r) - 1."""
    f, (high, low) = x.function, coefficients.LN2[x.type.bits]
    n, n_bits = nearest_integer(x, 1 / math.log(2))
    r = f.fma(n, -low, f.fma(n, -high, x))
    return n, n_bits, f.fma(r * r, polynomial(r, coefficients.EXP), r)


def _moderate_expm1(x: Val) -> Val:
    """expm1 where exp is far from overflow and underflow."""
    _, n_bits, excess = _reduce(x)
    power = _power_of_two(n_bits)
    return x.function.fma(power, excess, power - 1)
