"""Calling SciPy's LAPACK and BLAS.

They read matrices by columns, so a tensor reaches them as its transpose. `x.mT` as an operand is
therefore x, and so is `.mT` of a result. Every argument is a pointer, and sizes have 32 bits.
"""

from typing import Any, NamedTuple

import numpy as np

from anabranch.arrays.arguments import demand, most
from anabranch.arrays.creation import zeros
from anabranch.arrays.dtypes import astype
from anabranch.arrays.external import call_c
from anabranch.arrays.manipulation import stack
from anabranch.ir.types import (
    COMPLEX64,
    COMPLEX128,
    INT64,
    TensorType,
    is_complex,
    is_integer,
    real_of,
)
from anabranch.primitives.complex_parts import from_parts, parts
from anabranch.primitives.external import CFunction, Pass
from anabranch.tracing.shapes import SizeLike
from anabranch.tracing.tensor import Tensor, to_tensor

STATUS = TensorType(INT64, ())  # LAPACK's `info`: 0, or where it broke down
BLOCK = 64  # no routine works in wider blocks, so workspaces for this width are the best ones
_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d", COMPLEX64: "c", COMPLEX128: "z"}


class Out(NamedTuple):
    """An argument that the routine writes, with what it holds at first."""

    x: Tensor


def blank(dtype: Any, *shape: SizeLike) -> Out:
    return Out(zeros(shape, dtype))


def workspace(dtype: Any, size: SizeLike) -> tuple[Out, SizeLike]:
    size = _fitting(most(size, 1))
    return blank(dtype, size), size


def stride(rows: SizeLike) -> SizeLike:
    """The leading dimension of a dense matrix."""
    return most(rows, 1)


def _fitting(size: SizeLike) -> SizeLike:
    return demand(size < 2**31, size, "LAPACK takes no size as large as {}", size)


def _operand(argument: Any) -> Any:
    if isinstance(argument, str):
        return np.uint8(ord(argument))
    x = to_tensor(argument.x if isinstance(argument, Out) else argument)
    if is_complex(x.dtype):
        return stack(list(parts(x)), axis=-1)
    is_size = is_integer(x.dtype) and not x.ndim and not isinstance(argument, Out)
    return astype(_fitting(x), np.int32) if is_size else x


def _call(library: str, name: str, dtype: Any, *arguments: Any) -> list[Tensor]:
    passing = tuple(Pass.WRITE if isinstance(x, Out) else Pass.READ for x in arguments)
    symbol = _PREFIXES[dtype] + name
    target = CFunction(symbol, f"scipy.linalg.cython_{library}", symbol, passing)
    written = call_c(target, *map(_operand, arguments))
    given = (x.x for x in arguments if isinstance(x, Out))
    return [
        from_parts(new[..., 0], new[..., 1]) if is_complex(old.dtype) else new
        for old, new in zip(given, written, strict=True)
    ]


def blas(name: str, dtype: Any, *arguments: Any) -> list[Tensor]:
    """What it wrote. `name` lacks the letter for the dtype."""
    return _call("blas", name, dtype, *arguments)


def lapack(name: str, dtype: Any, *arguments: Any) -> list[Tensor]:
    """What it wrote, and then its status, which is no argument here."""
    *written, status = _call("lapack", name, dtype, *arguments, blank(np.int32))
    return [*written, astype(status, INT64)]


def matrix(like: TensorType, *shape: Any) -> TensorType:
    return TensorType(like.dtype, shape)


def reals(like: TensorType, *shape: Any) -> TensorType:
    return TensorType(real_of(like.dtype), shape)


def shorter(a: TensorType) -> Any:
    """The smaller size of a matrix, as a type has it."""
    rows, columns = a.shape
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else None
