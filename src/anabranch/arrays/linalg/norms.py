"""Norms of vectors and of matrices."""

import math
from collections.abc import Callable
from typing import Any

from anabranch.arrays import arithmetic, reductions
from anabranch.arrays.arguments import Axes, as_matrices, as_sequence
from anabranch.arrays.dtypes import astype
from anabranch.arrays.linalg.decompositions import svdvals
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import moveaxis
from anabranch.ir.types import FLOAT64
from anabranch.tracing.recording import recordable
from anabranch.tracing.tensor import Tensor, to_tensor


def _flat_at_zero(root: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """root(x), with the derivative 0 at 0, where a norm has its least value."""
    return where(x == 0, 0, root(where(x == 0, 1, x)))


@recordable
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over these axes, or its limit for 0 and infinity."""
    (x,) = arithmetic.as_floats(x, smallest=FLOAT64)
    if ord == 2:
        squares = arithmetic.squared_magnitude(x)
        return _flat_at_zero(arithmetic.sqrt, reductions.sum(squares, axis, keepdims=keepdims))
    magnitudes = arithmetic.abs(x)
    if ord == math.inf:
        return arithmetic.maximum(reductions.reduce(magnitudes, "max", axis, keepdims), 0)
    if ord == -math.inf:
        return reductions.min(magnitudes, axis, keepdims=keepdims)
    if ord == 0:
        return astype(reductions.count_nonzero(x, axis, keepdims=keepdims), magnitudes.dtype)
    if ord == 1:
        return reductions.sum(magnitudes, axis, keepdims=keepdims)
    total = reductions.sum(magnitudes ** float(ord), axis, keepdims=keepdims)
    if ord < 0:
        return total ** (1 / float(ord))
    return _flat_at_zero(lambda total: total ** (1 / float(ord)), total)


@recordable
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The Frobenius norm by default, and the sum of the singular values for "nuc".

    Else the largest or smallest singular value (2, -2), column sum (1, -1) or row sum (inf, -inf).
    """
    x = as_matrices(x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        order = 1 if ord == "nuc" else math.copysign(math.inf, ord)
        return vector_norm(svdvals(x)[..., None], axis=(-2, -1), keepdims=keepdims, ord=order)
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
