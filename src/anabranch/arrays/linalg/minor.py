"""Slices and products in the last, or minor, dimensions. The leading ones are a batch."""

from typing import Any

from anabranch.arrays.arguments import as_sequence, as_shape, demand, static_int, with_sizes
from anabranch.arrays.manipulation import matrix_transpose
from anabranch.arrays.products import matmul
from anabranch.arrays.slices import box, dynamic_slice, dynamic_update_slice
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import SizeLike, sizes
from anabranch.tracing.tensor import Tensor, to_tensor


def _major_sizes(x: Tensor, *minor: list[SizeLike]) -> list[SizeLike]:
    """The sizes of the axes that the lists of indices leave out."""
    counts = sorted({len(indices) for indices in minor})
    if len(counts) > 1:
        raise ValueError(f"the two lists must be equally long, found lengths {counts}")
    if counts[0] > x.ndim:
        raise ValueError(f"found {counts[0]} minor dimensions for a tensor of shape {x.shape}")
    return list(sizes(x)[: x.ndim - counts[0]])


def _static(indices: Any, what: str) -> list[int]:
    return [static_int(index, what) for index in as_sequence(indices)]


@recordable
def slice_in_minor_dims(x: Any, start: Any, end: Any) -> Tensor:
    """x[..., start[0]:end[0], start[1]:end[1]], for bounds that lie inside `x`."""
    x, start, end = to_tensor(x), _static(start, "start"), _static(end, "end")
    major = _major_sizes(x, start, end)
    for first, stop, size in zip(start, end, sizes(x)[len(major) :], strict=True):
        message = "cannot slice from {} to {} in an axis of size {}"
        x = demand(0 <= first <= stop <= size, x, message, first, stop, size)
    counts = [stop - first for first, stop in zip(start, end, strict=True)]
    return box(x, [0] * len(major) + start, major + counts)


@recordable
def dynamic_slice_in_minor_dims(x: Any, starts: Any, sizes: Any) -> Tensor:
    """`dynamic_slice` in the last dimensions, keeping the others whole."""
    x, starts, counts = to_tensor(x), as_shape(starts), as_shape(sizes)
    major = _major_sizes(x, starts, counts)
    return dynamic_slice(x, [0] * len(major) + starts, major + counts)


@recordable
def dynamic_update_slice_in_minor_dims(x: Any, update: Any, starts: Any) -> Tensor:
    """`dynamic_update_slice`, starting at 0 in the leading dimensions."""
    x, starts = to_tensor(x), as_shape(starts)
    return dynamic_update_slice(x, update, [0] * len(_major_sizes(x, starts)) + starts)


@recordable
def update_slice(x: Any, update: Any, start: Any) -> Tensor:
    """`dynamic_update_slice` with a fixed start for every dimension."""
    return dynamic_update_slice(x, update, _static(start, "start"))


@recordable
def update_slice_in_minor_dims(x: Any, update: Any, start: Any) -> Tensor:
    """`dynamic_update_slice_in_minor_dims` with fixed starts."""
    return dynamic_update_slice_in_minor_dims(x, update, _static(start, "start"))


@recordable
def transpose_in_minor_dims(x: Any) -> Tensor:
    """`x` with its last two dimensions swapped."""
    return matrix_transpose(x)


@recordable
def batch_dot(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """[..., m, k] times [..., k, n]. Unlike `matmul`, it needs equal batch dimensions."""
    x, y = to_tensor(x), to_tensor(y)
    if x.ndim != y.ndim or x.ndim < 2:
        raise ValueError(
            f"batch_dot needs one rank, of at least 2, found shapes {x.shape} and {y.shape}"
        )
    message = "batch_dot needs equal batch dimensions, found sizes {} and {}"
    y = with_sizes(y, [*sizes(x)[:-2], *sizes(y)[-2:]], message)
    return matmul(x.mT if transpose_x else x, y.mT if transpose_y else y)
