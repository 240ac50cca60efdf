"""Diagonals, cross products and norms."""

import math
from typing import Any

from anabranch.arrays import arithmetic, products, reductions
from anabranch.arrays.arguments import (
    Axes,
    as_matrices,
    as_sequence,
    least,
    most,
    static_int,
    with_sizes,
)
from anabranch.arrays.creation import positions
from anabranch.arrays.dtypes import astype
from anabranch.arrays.gathering import take
from anabranch.arrays.manipulation import moveaxis, stack, unstack
from anabranch.arrays.slices import box
from anabranch.ir.types import FLOAT64
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor


@recordable
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix. A positive offset is above the main one."""
    x, offset = as_matrices(x), static_int(offset, "offset")
    *batch, height, width = sizes(x)
    row, column = max(-offset, 0), max(offset, 0)
    is_whole = offset == 0 and same_size(height, width)
    count = height if is_whole else most(least(height - row, width - column), 0)
    flat = reshape_to(x, [*batch, height * width])
    if isinstance(width, int):
        ones = [1] * len(batch)
        return box(
            flat, [0] * len(batch) + [row * width + column], [*batch, count], [*ones, width + 1]
        )
    return take(flat, positions(count) * (width + 1) + (row * width + column), axis=-1)


@recordable
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum along a diagonal of each matrix."""
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@recordable
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of all products of an element of one vector and an element of another."""
    a, b = to_tensor(x1), to_tensor(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer needs two vectors, found shapes {a.shape} and {b.shape}")
    return products.outer(a, b)


@recordable
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the 3-vectors along an axis."""

    def components(x: Any) -> tuple[Tensor, ...]:
        x = moveaxis(x, axis, 0)
        return unstack(with_sizes(x, [3, *sizes(x)[1:]], "cross found vectors of size {}, not {}"))

    a, b = components(x1), components(x2)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=axis)


@recordable
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over these axes, or its limit for 0 and infinity."""
    (x,) = arithmetic.as_floats(x, smallest=FLOAT64)
    if ord == 2:
        return arithmetic.sqrt(reductions.sum(x * x, axis, keepdims=keepdims))
    magnitudes = arithmetic.abs(x)
    if ord == math.inf:
        return arithmetic.maximum(reductions.reduce(magnitudes, "max", axis, keepdims), 0)
    if ord == -math.inf:
        return reductions.min(magnitudes, axis, keepdims=keepdims)
    if ord == 0:
        return astype(reductions.count_nonzero(x, axis, keepdims=keepdims), x.dtype)
    if ord == 1:
        return reductions.sum(magnitudes, axis, keepdims=keepdims)
    return reductions.sum(magnitudes ** float(ord), axis, keepdims=keepdims) ** (1 / float(ord))


@recordable
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The Frobenius norm, or the largest or smallest sum of a column (1, -1) or row (inf, -inf)."""
    x = as_matrices(x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        raise UnsupportedError(f"the matrix norm {ord!r} needs an SVD, which anabranch lacks")
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"unknown matrix norm {ord!r}")
    totals = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, keepdims=True, ord=1)
    return vector_norm(totals, axis=(-2, -1), keepdims=keepdims, ord=math.copysign(math.inf, ord))


@recordable
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's `norm`: a vector norm over one axis, and a matrix norm over two."""
    x = to_tensor(x)
    axes = list(range(x.ndim)) if axis is None else as_sequence(axis)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"a norm of order {ord!r} needs one axis or two, found {len(axes)}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return moveaxis(result, (-2, -1), axes) if keepdims else result
