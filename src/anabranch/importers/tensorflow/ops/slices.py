"""Slices, their updates and their gradients."""

from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import demand, ensure_sizes
from anabranch.arrays.signs import checked_size
from anabranch.arrays.slices import slice_axis
from anabranch.importers.tensorflow.ops.common import ensure, entries, expect, or_else
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import same_size, sizes
from anabranch.tracing.tensor import Tensor

_BOUNDS = "begin: Index, end: Index, strides: Index"


@op("Slice", "input: T, begin: Index, size: Index -> output: T")
def slice_block(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    starts, lengths = entries(begin), entries(size)
    expect(len(starts) == len(lengths) == x.ndim, f"begin and size need {x.ndim} entries each")
    for axis, (start, length, whole) in enumerate(zip(starts, lengths, sizes(x), strict=True)):
        if same_size(start, 0) and (same_size(length, -1) or same_size(length, whole)):
            continue
        length = checked_size(or_else(length, whole - start), "a slice's size")
        message = f"{{}} elements from {{}} do not fit in axis {axis}, of size {{}}"
        x = ensure((start >= 0) & (start + length <= whole), x, message, length, start, whole)
        x = slice_axis(x, axis, start, length)
    return x


def strided_index(
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    """The NumPy index that these inputs and masks encode."""
    starts, stops, steps = entries(begin), entries(end), entries(strides)
    expect(
        len(starts) == len(stops) == len(steps),
        "begin, end and strides must be vectors of one length",
    )
    index: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            index.append(demand(step > 0, start, "a single index has the stride {}", step))
        else:
            index.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
    return tuple(index)


@op("StridedSlice", f"input: T, {_BOUNDS} -> output: T", like=strided_index)
def strided_slice(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int) -> Tensor:
    return x[strided_index(begin, end, strides, **masks)]


@op("TensorStridedSliceUpdate", f"input: T, {_BOUNDS}, value: T -> output: T", like=strided_index)
def update_strided_slice(
    x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: int
) -> Tensor:
    return x.at[strided_index(begin, end, strides, **masks)].set(value)


@op("StridedSliceGrad", f"shape: Index, {_BOUNDS}, dy: T -> output: T", like=strided_index)
def strided_slice_gradient(
    shape: Tensor, begin: Tensor, end: Tensor, strides: Tensor, dy: Tensor, **masks: int
) -> Tensor:
    zeros = xp.zeros(tuple(entries(shape)), dtype=dy.dtype)
    index = strided_index(begin, end, strides, **masks)
    return zeros.at[index].set(ensure_sizes(dy, sizes(zeros[index]), "dy"))


@op("XlaDynamicSlice", "input: T, start_indices: Tindices, size_indices: Tindices -> output: T")
def dynamic_slice(x: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
    return xp.dynamic_slice(x, entries(starts), entries(counts))


@op("XlaDynamicUpdateSlice", "input: T, update: T, indices: Tindices -> output: T")
def dynamic_update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    return xp.dynamic_update_slice(x, update, entries(starts))
