"""The inverse trigonometric functions, all as the angle of a point.

The angle of (x, y) follows by symmetry from the arctangent of a ratio between 0 and 1.
"""

import math

from anabranch.backends.llvm.emit.emitter import Val
from anabranch.backends.llvm.kernels.math import coefficients
from anabranch.backends.llvm.kernels.math.support import bits_of, polynomial, with_sign_of


def atan2(y: Val, x: Val) -> Val:
    f, rise, run = y.function, abs(y), abs(x)
    steep = rise > run
    ratio = f.select(steep, run, rise) / f.select(steep, rise, run)
    # Two zeros or two infinities have no quotient, but they do have an angle.
    ratio = f.select(rise == run, f.select(run == 0, run, 1.0), ratio)
    square = ratio * ratio
    angle = f.fma(ratio * square, polynomial(square, coefficients.ATAN), ratio)
    angle = f.select(steep, math.pi / 2 - angle, angle)
    return with_sign_of(f.select(bits_of(x) < 0, math.pi - angle, angle), y)


def atan(x: Val) -> Val:
    return atan2(x, x.function.const(x.type, 1))


def asin(x: Val) -> Val:
    return atan2(x, _other_side(x))


def acos(x: Val) -> Val:
    return atan2(_other_side(x), x)


def _other_side(x: Val) -> Val:
    return x.function.intrinsic("sqrt", (1 - x) * (1 + x))
