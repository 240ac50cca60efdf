"""The `cmath` module. Unlike NumPy, it raises at a pole and where a result overflows."""

import cmath
from collections.abc import Callable
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import demand
from anabranch.arrays.numpy.common import array
from anabranch.arrays.numpy.table import Implementation, implements
from anabranch.ir.types import COMPLEX128, FLOAT64, is_complex
from anabranch.primitives.complex_parts import from_parts
from anabranch.tracing.tensor import Tensor, holds_tensor, with_weakness

_GROWING = ("exp", "sin", "cos", "sinh", "cosh")
_OTHERS = ("sqrt", "log10", "tan", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh")


def _implements(name: str) -> Callable[[Implementation], Implementation]:
    theirs = getattr(cmath, name)

    def register(ours: Implementation) -> Implementation:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not holds_tensor([*args, *kwargs.values()]):
                return theirs(*args, **kwargs)
            result = ours(*args, **kwargs)
            if isinstance(result, tuple):
                return tuple(with_weakness(each, True) for each in result)
            return with_weakness(result, True)

        implements(theirs, weak=True)(call)
        return ours

    return register


def _number(x: Any, dtype: Any = COMPLEX128) -> Tensor:
    if isinstance(x, list | tuple | str) or array(x).ndim:
        raise TypeError("a function of cmath needs a number. Use NumPy's for an array.")
    if is_complex(array(x).dtype) and dtype == FLOAT64:
        raise TypeError("expected a real number, found a complex one")
    return xp.astype(array(x), dtype)


def _checked(name: str, x: Any) -> Tensor:
    z = _number(x)
    result = getattr(xp, name)(z)
    if name in _GROWING:
        angle = xp.real(z) if name in ("sin", "cos") else xp.imag(z)
        vanishes = (xp.real(z) == -cmath.inf) & (name == "exp")
        result = demand(~xp.isinf(angle) | xp.isnan(z) | vanishes, result, "math domain error")
        fits = ~xp.isinf(result) | ~xp.isfinite(z)
        return demand(fits, result, "math range error", error=OverflowError)
    is_defined = xp.isfinite(result) | xp.isnan(z) | (xp.isinf(z) & ~xp.isnan(result))
    return demand(is_defined, result, "math domain error")


for _name in (*_GROWING, *_OTHERS):
    _implements(_name)(lambda z, /, *, _name=_name: _checked(_name, z))
for _name in ("isfinite", "isinf", "isnan"):
    _implements(_name)(lambda z, /, *, _name=_name: getattr(xp, _name)(_number(z)))


@_implements("log")
def _log(z: Any, base: Any = None, /) -> Tensor:
    if base is None:
        return _checked("log", z)
    divisor = _checked("log", base)
    return _checked("log", z) / demand(divisor != 0, divisor, "math domain error")


@_implements("phase")
def _phase(z: Any, /) -> Tensor:
    return xp.atan2(xp.imag(_number(z)), xp.real(_number(z)))


@_implements("polar")
def _polar(z: Any, /) -> tuple[Tensor, Tensor]:
    size = xp.abs(_number(z))
    fits = ~xp.isinf(size) | xp.isinf(_number(z))
    return demand(fits, size, "math range error", error=OverflowError), _phase(z)


@_implements("rect")
def _rect(r: Any, phi: Any, /) -> Tensor:
    r, phi = _number(r, FLOAT64), _number(phi, FLOAT64)
    phi = demand(~xp.isinf(phi) | (r == 0) | xp.isnan(r), phi, "math domain error")
    phi = xp.where((r == 0) & ~xp.isfinite(phi), 0, phi)
    return from_parts(r * xp.cos(phi), xp.where(xp.isfinite(r) | (phi != 0), r, 0) * xp.sin(phi))


@_implements("isclose")
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Tensor:
    a, b = _number(a), _number(b)
    relative, absolute = _number(rel_tol, FLOAT64), _number(abs_tol, FLOAT64)
    a = demand(~((relative < 0) | (absolute < 0)), a, "tolerances must be non-negative")
    limit = xp.maximum(relative * xp.maximum(xp.abs(a), xp.abs(b)), absolute)
    return (a == b) | (xp.isfinite(a) & xp.isfinite(b) & (xp.abs(a - b) <= limit))
