"""The dtypes, conversions between them, and the standard's inspection functions."""

import builtins
import math
from typing import Any, NamedTuple

import numpy as np

from anabranch.arrays.effects import require
from anabranch.ir.types import ALL_DTYPES, DTYPES, is_complex, is_float
from anabranch.primitives import elementwise
from anabranch.tracing.operators import Operators
from anabranch.tracing.promotion import promoted_type
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import (
    DEVICE,
    Tensor,
    check_device,
    from_array,
    to_dtype,
    to_tensor,
    with_weakness,
)

__all__ = [
    "astype", "bool", "can_cast", "complex64", "complex128", "e", "finfo", "float16", "float32",
    "float64", "iinfo", "inf", "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi",
    "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

__array_api_version__ = "2025.12"
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)

bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64 = DTYPES
float16, complex64, complex128 = ALL_DTYPES[len(DTYPES) :]
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None


@recordable
def astype(x: Any, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Tensor:
    """`x` in another dtype. A float that an integer type cannot hold saturates; NaN gives 0."""
    check_device(device)
    return bind(elementwise.convert, x, dtype=to_dtype(dtype))


@recordable
def bitcast(x: Any, dtype: Any, /) -> Tensor:
    """The bits of `x`, read as another dtype of the same width."""
    return bind(elementwise.bitcast, x, dtype=to_dtype(dtype))


def whole_number(x: Tensor) -> Tensor:
    """Python's `int(x)` of a scalar, as a weak int64. What does not fit fails."""
    too_large = "cannot convert {} to a 64-bit integer"
    if is_complex(x.dtype):
        raise TypeError("cannot convert a complex number to an integer")
    if is_float(x.dtype):
        fits = abs(x) < (np.float64 if x.dtype == float64 else np.float32)(2.0**63)
        x = require(x == x, x, "cannot convert float NaN to integer", also=ValueError)
        x = require(fits, x, too_large, x, also=OverflowError)
    elif x.dtype == uint64:
        x = require(x < 2**63, x, too_large, x, also=OverflowError)
    return with_weakness(astype(x, int64), True)


def _dtype_of(x: Any) -> np.dtype[Any]:
    return to_dtype(x.dtype if isinstance(x, Operators | np.ndarray | np.generic) else x)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype in which tensors, dtypes and Python numbers meet."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs a tensor or a dtype")
    samples = [
        to_tensor(item)
        if isinstance(item, Tensor | int | float | complex)
        else from_array(np.zeros((), _dtype_of(item)))
        for item in arrays_and_dtypes
    ]
    return promoted_type(*samples)[0]


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether promotion can turn `from_`, a dtype or a tensor, into the dtype `to`."""
    return np.can_cast(_dtype_of(from_), to_dtype(to))


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is of a kind such as "integral" or "real floating", or of one in a tuple."""
    return np.isdtype(to_dtype(dtype), kind)


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, as Python numbers."""
    info = np.finfo(_dtype_of(type))
    limits = info.eps, info.max, info.min, info.smallest_normal
    eps, highest, lowest, smallest = map(float, limits)
    return FloatInfo(info.bits, eps, highest, lowest, smallest, info.dtype)


def iinfo(type: Any, /) -> "np.iinfo[Any]":
    """The limits of an integer dtype."""
    return np.iinfo(_dtype_of(type))


class __array_namespace_info__:
    """What this namespace supports."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        check_device(device)
        return {
            "real floating": float64,
            "complex floating": complex128,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        check_device(device)
        standard = (*DTYPES, complex64, complex128)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
