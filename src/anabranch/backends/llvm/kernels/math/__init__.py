"""Elementary functions of float32 and float64 values with any number of lanes.

`MATH[name](*values)` is within 4 ulp, and follows C on NaN, infinities, signed zeros and
subnormals. Each function is emitted once for each type in a module, and called from there on.
"""

from collections.abc import Callable
from functools import partial

from anabranch.backends.llvm.emit.emitter import F64, Operand, Val
from anabranch.backends.llvm.emit.values import unify
from anabranch.backends.llvm.kernels.math import (
    arcs,
    exponentials,
    logarithms,
    powers,
    trigonometry,
)
from anabranch.backends.llvm.kernels.math.fixed_power import LARGEST_EXPONENT, fixed_power
from anabranch.backends.llvm.kernels.math.support import libm, outlined

_VECTOR_CODE: dict[str, Callable[..., Val]] = {
    "exp": exponentials.exp,
    "expm1": exponentials.expm1,
    "tanh": exponentials.tanh,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "erf": exponentials.erf,
    "erfc": exponentials.erfc,
    "log": logarithms.log,
    "log1p": logarithms.log1p,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "asinh": logarithms.asinh,
    "acosh": logarithms.acosh,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": arcs.asin,
    "acos": arcs.acos,
    "atan": arcs.atan,
    "atan2": arcs.atan2,
    "pow": powers.power,
    "hypot": powers.hypot,
    "fmod": powers.fmod,
}
_LIBM_ONLY = ("lgamma",)
_NEEDS_FMA = {"sin", "cos", "tan", "pow", "fmod", "erfc"}
# The C library's tables make these quicker for one number than a polynomial is.
_LIBM_FOR_SCALARS = {"exp", "log", "log2", "log10", "pow"}


def _emit(name: str, x: Val, y: Operand | None = None) -> Val:
    args: tuple[Val, ...] = (x,) if y is None else unify(x, y)
    has_fma = x.function.module.target.has_fma
    if name == "pow" and args[1].known is not None:
        simple = powers.simple_power(args[0], args[1].known)
        if simple is not None:
            return simple
        is_long = has_fma and not -4 < args[1].known < 0
        if is_long and (whole := powers.whole_power(args[0], args[1].known)) is not None:
            return whole
        if args[0].type is F64 and has_fma and abs(args[1].known) <= LARGEST_EXPONENT:
            return fixed_power(args[0], args[1].known)
        if (rooted := powers.rooted_power(args[0], args[1].known)) is not None:
            return rooted
    if (
        name in _LIBM_ONLY
        or (name == "erfc" and args[0].type.bits == 64)
        or (name in _LIBM_FOR_SCALARS and args[0].type.lanes == 1)
        or (name in _NEEDS_FMA and not has_fma)
    ):
        return libm(name, *args)
    return outlined(_VECTOR_CODE[name], *args)


MATH: dict[str, Callable[..., Val]] = {
    name: partial(_emit, name) for name in (*_VECTOR_CODE, *_LIBM_ONLY)
}
