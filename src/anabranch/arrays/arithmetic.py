"""Elementwise arithmetic. Operands are promoted and broadcast as in NumPy 2."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.arrays.arguments import static_int
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import (
    BOOL,
    FLOAT64,
    INT64,
    is_bool,
    is_complex,
    is_exact,
    is_inexact,
    is_integer,
    is_unsigned,
)
from anabranch.primitives import complex_parts
from anabranch.primitives import elementwise as prim
from anabranch.tracing.promotion import adopt, meeting, promote, promoted_type
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import broadcast_operands
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "erf", "erfc", "exp", "expm1",
    "floor", "floor_divide", "hypot", "lgamma", "log", "log1p", "log2", "log10", "maximum",
    "minimum", "multiply", "negative", "positive", "pow", "real", "reciprocal", "remainder",
    "round", "sign", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc",
]  # fmt: skip

Unary = Callable[[Any], Tensor]
Binary = Callable[[Any, Any], Tensor]


def apply(primitive: Primitive, *operands: Tensor) -> Tensor:
    """An elementwise primitive on promoted operands. It is weak if they all are."""
    result = bind(primitive, *broadcast_operands(*operands))
    return with_weakness(result, all(operand._weak for operand in operands))


def named(fn: Callable[..., Tensor], name: str, doc: str) -> Callable[..., Tensor]:
    fn.__name__ = fn.__qualname__ = name
    fn.__doc__ = doc
    return recordable(fn)


def as_numbers(*operands: Any) -> list[Tensor]:
    """Promoted operands, with Python's bools counted as ints."""
    tensors, weak = promote(*operands)
    if weak and tensors[0].dtype == BOOL:
        return [adopt(tensor, INT64, weak) for tensor in tensors]
    return tensors


def as_floats(*operands: Any, smallest: Any = np.float32) -> list[Tensor]:
    """Promoted operands, with integers in the narrowest float type that NumPy would pick."""
    tensors = meeting(*operands)
    dtype, weak = promoted_type(*tensors)
    if is_exact(dtype):
        dtype = FLOAT64 if weak else np.result_type(dtype, smallest)
    return [adopt(tensor, dtype, weak) for tensor in tensors]


def _without_bools(*operands: Any) -> list[Tensor]:
    tensors = as_numbers(*operands)
    if tensors[0].dtype == BOOL:
        return [adopt(tensor, np.dtype(np.int8)) for tensor in tensors]
    return tensors


def _float_function(primitive: Primitive, meaning: str) -> Unary:
    def fn(x: Any, /) -> Tensor:
        return apply(primitive, *as_floats(x))

    return named(fn, primitive.name, f"{meaning}, element by element.")


sqrt = _float_function(prim.sqrt, "The square root")
exp = _float_function(prim.exp, "e to the power x")
expm1 = _float_function(prim.expm1, "exp(x) - 1, accurate near 0")
log = _float_function(prim.log, "The natural logarithm")
log1p = _float_function(prim.log1p, "log(1 + x), accurate near 0")
log2 = _float_function(prim.log2, "The logarithm to base 2")
log10 = _float_function(prim.log10, "The logarithm to base 10")
sin = _float_function(prim.sin, "The sine")
cos = _float_function(prim.cos, "The cosine")
tan = _float_function(prim.tan, "The tangent")
asin = _float_function(prim.asin, "The inverse sine")
acos = _float_function(prim.acos, "The inverse cosine")
atan = _float_function(prim.atan, "The inverse tangent")
sinh = _float_function(prim.sinh, "The hyperbolic sine")
cosh = _float_function(prim.cosh, "The hyperbolic cosine")
tanh = _float_function(prim.tanh, "The hyperbolic tangent")
asinh = _float_function(prim.asinh, "The inverse hyperbolic sine")
acosh = _float_function(prim.acosh, "The inverse hyperbolic cosine")
atanh = _float_function(prim.atanh, "The inverse hyperbolic tangent")
erf = _float_function(prim.erf, "The error function")
erfc = _float_function(prim.erfc, "1 - erf(x), accurate for large x")
lgamma = _float_function(prim.lgamma, "The logarithm of the gamma function's magnitude")


def _rounding(primitive: Primitive, meaning: str) -> Unary:
    def fn(x: Any, /) -> Tensor:
        x = to_tensor(x)
        return apply(primitive, x) if is_inexact(x.dtype) else x

    return named(fn, primitive.name, f"Rounds {meaning}, keeping the dtype.")


floor = _rounding(prim.floor, "down")
ceil = _rounding(prim.ceil, "up")
trunc = _rounding(prim.trunc, "towards zero")


@recordable
def round(x: Any, /, decimals: int = 0) -> Tensor:
    """Rounds to the nearest whole number, or to `decimals` places. Ties go to the even one."""
    x, decimals = to_tensor(x), static_int(decimals, "decimals")
    if is_exact(x.dtype):
        if decimals >= 0:
            return x
        return adopt(round(adopt(x, FLOAT64), decimals), x.dtype, x._weak)
    if is_complex(x.dtype):
        parts = (round(part, decimals) for part in complex_parts.parts(x))
        return with_weakness(complex_parts.from_parts(*parts), x._weak)
    if decimals < 0:
        return apply(prim.round_even, x / 10.0**-decimals) * 10.0**-decimals
    if decimals > 0:
        return apply(prim.round_even, x * 10.0**decimals) / 10.0**decimals
    return apply(prim.round_even, x)


def _binary(
    name: str,
    primitive: Primitive,
    prepare: Callable[..., list[Tensor]],
    doc: str,
    on_bools: Primitive | None = None,
) -> Binary:
    def fn(x1: Any, x2: Any, /) -> Tensor:
        operands = prepare(x1, x2)
        return apply(on_bools if on_bools and operands[0].dtype == BOOL else primitive, *operands)

    return named(fn, name, doc)


def _promoted(*operands: Any) -> list[Tensor]:
    return promote(*operands)[0]


def _for_division(*operands: Any) -> list[Tensor]:
    return as_floats(*operands, smallest=FLOAT64)


add = _binary("add", prim.add, as_numbers, "x1 + x2.", prim.bitwise_or)
subtract = _binary("subtract", prim.subtract, as_numbers, "x1 - x2.")
multiply = _binary("multiply", prim.multiply, as_numbers, "x1 * x2.", prim.bitwise_and)
divide = _binary("divide", prim.divide, _for_division, "x1 / x2.")
floor_divide = _binary("floor_divide", prim.floor_divide, _without_bools, "x1 // x2.")
remainder = _binary("remainder", prim.remainder, _without_bools, "x1 % x2, with the sign of x2.")
maximum = _binary("maximum", prim.maximum, _promoted, "The larger, or NaN.", prim.bitwise_or)
minimum = _binary("minimum", prim.minimum, _promoted, "The smaller, or NaN.", prim.bitwise_and)
atan2 = _binary("atan2", prim.atan2, as_floats, "The angle of the point (x2, x1).")
hypot = _binary("hypot", prim.hypot, as_floats, "sqrt(x1**2 + x2**2), without overflow.")
copysign = _binary("copysign", prim.copysign, as_floats, "The size of x1 with the sign of x2.")
bitwise_and = _binary("bitwise_and", prim.bitwise_and, _promoted, "x1 & x2.")
bitwise_or = _binary("bitwise_or", prim.bitwise_or, _promoted, "x1 | x2.")
bitwise_xor = _binary("bitwise_xor", prim.bitwise_xor, _promoted, "x1 ^ x2.")
bitwise_left_shift = _binary("bitwise_left_shift", prim.shift_left, _without_bools, "x1 << x2.")
bitwise_right_shift = _binary("bitwise_right_shift", prim.shift_right, _without_bools, "x1 >> x2.")


@recordable
def pow(x1: Any, x2: Any, /) -> Tensor:
    """x1 ** x2."""
    base, exponent = _without_bools(x1, x2)
    if exponent._array is not None and exponent.ndim == 0:
        if exponent._array == 2:
            return apply(prim.multiply, base, base)
        if exponent._weak and exponent._array.real < 0:  # as in Python, 2 ** -1 is 0.5
            base, exponent = as_floats(base, exponent)
    return apply(prim.power, base, exponent)


@recordable
def bitwise_invert(x: Any, /) -> Tensor:
    """~x. On bools it is `not`."""
    return apply(prim.invert, to_tensor(x))


@recordable
def negative(x: Any, /) -> Tensor:
    """-x."""
    return apply(prim.negative, *as_numbers(x))


@recordable
def positive(x: Any, /) -> Tensor:
    """+x."""
    return as_numbers(x)[0]


@recordable
def abs(x: Any, /) -> Tensor:
    """The magnitude."""
    (x,) = as_numbers(x)
    return x if is_bool(x.dtype) or is_unsigned(x.dtype) else apply(prim.absolute, x)


@recordable
def sign(x: Any, /) -> Tensor:
    """-1, 0 or 1, or NaN for NaN."""
    return apply(prim.sign, *as_numbers(x))


@recordable
def square(x: Any, /) -> Tensor:
    """x * x."""
    (x,) = _without_bools(x)
    return apply(prim.multiply, x, x)


@recordable
def reciprocal(x: Any, /) -> Tensor:
    """1 / x."""
    return divide(1, x)


@recordable
def real(x: Any, /) -> Tensor:
    """The real part."""
    x = to_tensor(x)
    return apply(complex_parts.real, x) if is_complex(x.dtype) else x


@recordable
def conj(x: Any, /) -> Tensor:
    """The complex conjugate."""
    x = to_tensor(x)
    if not is_complex(x.dtype):
        return x
    re, im = complex_parts.parts(x)
    return with_weakness(complex_parts.from_parts(re, -im), x._weak)


def squared_magnitude(x: Tensor) -> Tensor:
    if not is_complex(x.dtype):
        return x * x
    re, im = complex_parts.parts(x)
    return re * re + im * im


@recordable
def stop_gradient(x: Any, /) -> Tensor:
    """`x`, through which no derivative passes."""
    return apply(prim.stop_gradient, to_tensor(x))


@recordable
def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`x`, raised to `min` and then lowered to `max`."""
    x = to_tensor(x)
    lowest, highest = -math.inf, math.inf
    if is_integer(x.dtype):
        lowest, highest = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    # A Python bound that the dtype cannot reach has no effect, so it need not fit.
    if min is not None and not (isinstance(min, int) and min <= lowest):
        x = maximum(x, min)
    if max is not None and not (isinstance(max, int) and max >= highest):
        x = minimum(x, max)
    return x
