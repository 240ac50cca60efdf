"""Comparisons, logic, `where`, and tests of what kind of number an element is."""

import math
from typing import Any

import numpy as np

from anabranch.arrays import arithmetic
from anabranch.arrays.arithmetic import Binary, apply, as_floats, named
from anabranch.arrays.dtypes import bitcast
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import (
    BOOL,
    is_complex,
    is_exact,
    is_float,
    is_inexact,
    is_integer,
    is_signed,
)
from anabranch.primitives import elementwise as prim
from anabranch.primitives.complex_parts import parts
from anabranch.tracing.promotion import adopt, is_huge, promote
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import broadcast_operands, filled, sizes
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

__all__ = [
    "equal", "greater", "greater_equal", "isfinite", "isinf", "isnan", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "nextafter", "not_equal", "signbit",
    "where",
]  # fmt: skip

_UINT64 = np.dtype(np.uint64)


def _compare(primitive: Primitive, x1: Any, x2: Any) -> Tensor:
    """Integers compare by their values, whatever their types."""
    x1, x2 = to_tensor(_comparable(x1, x2)), to_tensor(_comparable(x2, x1))
    if x1.dtype == x2.dtype or not (is_integer(x1.dtype) and is_integer(x2.dtype)):
        return apply(primitive, *promote(x1, x2)[0])
    if _surely_fits(x1, x2.dtype):
        return apply(primitive, adopt(x1, x2.dtype, True), x2)
    if _surely_fits(x2, x1.dtype):
        return apply(primitive, x1, adopt(x2, x1.dtype, True))
    if is_exact(np.result_type(x1.dtype, x2.dtype)):
        common = np.result_type(x1.dtype, x2.dtype)
        return apply(primitive, _cast(x1, common), _cast(x2, common))
    # No integer type holds both. Where the signed one is negative, the signs decide.
    first_is_signed = is_signed(x1.dtype)
    signed = x1 if first_is_signed else x2
    by_signs = apply(primitive, *map(to_tensor, (-1, 0) if first_is_signed else (0, -1)))
    return where(signed < 0, by_signs, apply(primitive, _cast(x1, _UINT64), _cast(x2, _UINT64)))


def _comparable(x: Any, other: Any) -> Any:
    """To an integer tensor, a Python int beyond 64 bits is as good as infinite."""
    if not is_huge(x):
        return x
    if is_huge(other) or is_inexact(to_tensor(other).dtype):
        return float(x)
    return math.inf if x > 0 else -math.inf


def _surely_fits(x: Tensor, dtype: np.dtype[Any]) -> bool:
    return x._weak and x._array is not None and np.iinfo(dtype).min <= int(x) <= np.iinfo(dtype).max


def _cast(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return with_weakness(bind(prim.convert, x, dtype=dtype), x._weak)


def _comparison(name: str, primitive: Primitive, symbol: str, swap: bool = False) -> Binary:
    def fn(x1: Any, x2: Any, /) -> Tensor:
        return _compare(primitive, x2, x1) if swap else _compare(primitive, x1, x2)

    return named(fn, name, f"x1 {symbol} x2.")


equal = _comparison("equal", prim.equal, "==")
not_equal = _comparison("not_equal", prim.not_equal, "!=")
less = _comparison("less", prim.less, "<")
less_equal = _comparison("less_equal", prim.less_equal, "<=")
greater = _comparison("greater", prim.less, ">", swap=True)
greater_equal = _comparison("greater_equal", prim.less_equal, ">=", swap=True)


def truth(x: Any) -> Tensor:
    """Whether each element is nonzero."""
    x = to_tensor(x)
    return x if x.dtype == BOOL else not_equal(x, 0)


def _connective(word: str, primitive: Primitive) -> Binary:
    def fn(x1: Any, x2: Any, /) -> Tensor:
        return apply(primitive, truth(x1), truth(x2))

    return named(fn, f"logical_{word}", f"x1 {word} x2, element by element.")


logical_and = _connective("and", prim.bitwise_and)
logical_or = _connective("or", prim.bitwise_or)
logical_xor = _connective("xor", prim.bitwise_xor)


@recordable
def logical_not(x: Any, /) -> Tensor:
    """not x, element by element."""
    return apply(prim.invert, truth(x))


@recordable
def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere. Both are computed."""
    choices, weak = promote(x1, x2)
    result = bind(prim.select, *broadcast_operands(truth(condition), *choices))
    return with_weakness(result, weak and result.ndim == 0)


def _everywhere(x: Tensor, answer: bool) -> Tensor:
    return filled(sizes(x), answer, BOOL)


@recordable
def isnan(x: Any, /) -> Tensor:
    """Whether each element is NaN."""
    x = to_tensor(x)
    return not_equal(x, x) if is_inexact(x.dtype) else _everywhere(x, False)


@recordable
def isinf(x: Any, /) -> Tensor:
    """Whether each element is infinite."""
    x = to_tensor(x)
    if is_complex(x.dtype):
        return logical_or(*map(isinf, parts(x)))
    return equal(arithmetic.abs(x), math.inf) if is_float(x.dtype) else _everywhere(x, False)


@recordable
def isfinite(x: Any, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    x = to_tensor(x)
    if is_complex(x.dtype):
        return logical_and(*map(isfinite, parts(x)))
    return less(arithmetic.abs(x), math.inf) if is_float(x.dtype) else _everywhere(x, True)


@recordable
def signbit(x: Any, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return arithmetic.copysign(1, x) < 0


@recordable
def nextafter(x1: Any, x2: Any, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    x1, x2 = as_floats(x1, x2)
    bits = bitcast(x1, f"i{x1.dtype.itemsize}")
    stepped = bitcast(where((x1 < x2) == (x1 > 0), bits + 1, bits - 1), x1.dtype)
    tiny = arithmetic.copysign(np.finfo(x1.dtype).smallest_subnormal, x2)
    moved = where(x1 == x2, x2, where(x1 == 0, tiny, stepped))
    return with_weakness(where(isnan(x1) | isnan(x2), math.nan, moved), x1._weak)
