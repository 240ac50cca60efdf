"""`log` and the functions built on it.

With x = 2^k m and m within a factor sqrt(2) of 1, log(m) is an odd series in (m - 1) / (m + 1).
"""

import math

from anabranch.backends.llvm.emit.emitter import F64, I32, Val
from anabranch.backends.llvm.kernels.math import coefficients
from anabranch.backends.llvm.kernels.math.support import (
    bits_of,
    exponent_bias,
    float_from,
    fraction_bits,
    libm,
    libm_where,
    outlined,
    polynomial,
    with_sign_of,
)

# By float width: a number whose square is finite.
_LARGE = {32: 1e18, 64: 1e150}


def split(x: Val) -> tuple[Val, Val]:
    """k and m - 1, both exact, for a positive and finite x."""
    f, fraction = x.function, fraction_bits(x.type)
    subnormal = x < 2.0 ** (1 - exponent_bias(x.type))
    bits = bits_of(f.select(subnormal, x * 2.0**fraction, x))
    exponent = (bits - bits_of(f.const(x.type, math.sqrt(0.5)))) >> fraction
    k = f.cast(f.cast(exponent, I32), x.type)
    return f.select(subnormal, k - fraction, k), float_from(bits - (exponent << fraction)) - 1


def _log1p_near_zero(d: Val) -> Val:
    # 2s is d - sd, which leaves the exact d as the largest term.
    s = d / (d + 2)
    square = s * s
    return d.function.fma(s, d.function.fma(square, polynomial(square, coefficients.LOG), -d), d)


def _with_limits(x: Val, usual: Val) -> Val:
    """`usual` where x is positive and finite, and any logarithm of x elsewhere."""
    f = x.function
    positive = f.select(x < math.inf, usual, x)
    return f.select(x > 0, positive, f.select(x == 0, -math.inf, f.const(x.type, math.nan)))


def _finite_log(x: Val) -> Val:
    f, (k, d), (high, low) = x.function, split(x), coefficients.LN2[x.type.bits]
    return f.fma(k, high, f.fma(k, low, _log1p_near_zero(d)))


def log(x: Val) -> Val:
    return _with_limits(x, _finite_log(x))


def log2(x: Val) -> Val:
    k, d = split(x)
    return _with_limits(x, x.function.fma(_log1p_near_zero(d), 1 / math.log(2), k))


def log10(x: Val) -> Val:
    """Exact at powers of ten, which takes more precision than the type has."""
    if x.type.bits == 64:
        return libm("log10", x)
    return x.function.cast(outlined(log, x.function.cast(x, F64)) * (1 / math.log(10)), x.type)


def log1p(x: Val) -> Val:
    rounded = x + 1
    corrected = _finite_log(rounded) + (x - (rounded - 1)) / rounded
    return x.function.select(rounded == 1, x, _with_limits(rounded, corrected))


def asinh(x: Val) -> Val:
    square = x * x
    root = x.function.intrinsic("sqrt", square + 1)
    usual = with_sign_of(outlined(log1p, abs(x) + square / (root + 1)), x)
    return libm_where(abs(x) > _LARGE[x.type.bits], usual, "asinh", x)


def acosh(x: Val) -> Val:
    f, excess = x.function, x - 1
    usual = outlined(log1p, excess + f.intrinsic("sqrt", f.fma(excess, excess, excess * 2)))
    return libm_where(x > _LARGE[x.type.bits], f.select(x < 1, math.nan, usual), "acosh", x)
