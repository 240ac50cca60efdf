"""`sin`, `cos` and `tan`, on machines with FMA.

With |x| = n pi / 2 + r, each is made of the sine and cosine of r. Three fused steps find r to
full relative precision; larger arguments than they can serve go to the C library.
"""

import math

from anabranch.backends.llvm.emit.emitter import Val
from anabranch.backends.llvm.kernels.math import coefficients
from anabranch.backends.llvm.kernels.math.support import (
    bits_of,
    float_from,
    libm_where,
    nearest_integer,
    polynomial,
)

_LARGEST = {32: 2.0**17, 64: 2.0**30}


def sin(x: Val) -> Val:
    quadrant, sine, cosine = _reduce(x)
    return _finish("sin", x, _negate_by(_turned(quadrant, sine, cosine), bits_of(x)))


def cos(x: Val) -> Val:
    quadrant, sine, cosine = _reduce(x)
    return _finish("cos", x, _turned(quadrant + 1, sine, cosine))


def tan(x: Val) -> Val:
    quadrant, sine, cosine = _reduce(x)
    f, odd = x.function, quadrant & 1 != 0
    ratio = f.select(odd, -cosine, sine) / f.select(odd, sine, cosine)
    return _finish("tan", x, _negate_by(ratio, bits_of(x)))


def _reduce(x: Val) -> tuple[Val, Val, Val]:
    """The low bits of n, sin(r) and cos(r)."""
    f, r = x.function, abs(x)
    n, quadrant = nearest_integer(r, 2 / math.pi)
    for part in coefficients.HALF_PI[x.type.bits]:
        r = f.fma(n, -part, r)
    square = r * r
    sine = f.fma(r * square, polynomial(square, coefficients.SIN), r)
    return quadrant, sine, f.fma(square, polynomial(square, coefficients.COS), 1.0)


def _turned(quadrant: Val, sine: Val, cosine: Val) -> Val:
    """The sine of r plus so many quarter turns."""
    chosen = sine.function.select(quadrant & 1 != 0, cosine, sine)
    return _negate_by(chosen, quadrant << (sine.type.bits - 2))


def _negate_by(x: Val, bits: Val) -> Val:
    """-x where the top bit of `bits` is set."""
    return float_from(bits_of(x) ^ (bits & (1 << (x.type.bits - 1))))


def _finish(name: str, x: Val, usual: Val) -> Val:
    return libm_where(abs(x) > _LARGEST[x.type.bits], usual, name, x)
