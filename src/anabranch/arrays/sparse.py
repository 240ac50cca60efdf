"""The product of a sparse matrix, in one of SciPy's forms, and a dense vector or matrix."""

from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import with_sizes
from anabranch.arrays.slices import slice_axis
from anabranch.ir.types import BOOL, INT64
from anabranch.tracing.promotion import promote
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor


def lines_of(pointers: Tensor, count: Any) -> Tensor:
    """For each of `count` entries of a compressed matrix, its row, or its column in CSC."""
    starts = xp.scatter(xp.zeros(count + 1, INT64), [xp.astype(pointers[1:-1], INT64)], 1, "add")
    return slice_axis(xp.cumulative_sum(starts), 0, 0, count)


def times_dense(shape: Any, rows: Tensor, columns: Tensor, values: Tensor, x: Any) -> Tensor:
    """The matrix has `values` at these rows and columns. Those at one place add up."""
    values, x = promote(values, x)[0]
    if x.ndim not in (1, 2):
        raise ValueError(f"a sparse matrix multiplies a vector or a matrix, found shape {x.shape}")
    if x.dtype == BOOL:
        return times_dense(shape, rows, columns, xp.astype(values, INT64), x) != 0
    x = with_sizes(x, [shape[1], *sizes(x)[1:]], "cannot multiply along axes of sizes {} and {}")
    terms = (values if x.ndim == 1 else values[:, None]) * x[columns]
    return xp.scatter(xp.zeros([shape[0], *sizes(x)[1:]], x.dtype), [rows], terms, "add")
