"""Reading and writing boxes of a tensor: dynamic slices, padding and sliding windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.arrays.arguments import as_shape, demand, least, minus, most, one_axis, replaced
from anabranch.ir.types import is_inexact
from anabranch.primitives import indexing, layout
from anabranch.tracing.promotion import adopt, to_adopt, weak_fits
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import SizeLike, as_size, broadcast_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor, type_of

__all__ = ["dynamic_slice", "dynamic_update_slice"]


def box(
    x: Tensor, starts: Sequence[Any], counts: Sequence[Any], steps: Sequence[int] | None = None
) -> Tensor:
    """`counts` elements along each axis from `starts`. It fails if that leaves `x`."""
    bounds = map(as_size, (*starts, *counts))
    return bind(indexing.slice_, x, *bounds, steps=tuple(steps or [1] * x.ndim))


def write_box(
    x: Tensor,
    update: Tensor,
    starts: Sequence[Any],
    steps: Sequence[int] | None = None,
    mode: str = "set",
) -> Tensor:
    """`x` with `update` set or added from `starts`. It fails if that leaves `x`."""
    starts, steps = [as_size(start) for start in starts], tuple(steps or [1] * x.ndim)
    from_origin = all(same_size(start, 0) for start in starts) and set(steps) <= {1}
    if from_origin and type_of(update) == type_of(x):
        return update if mode == "set" else x + update
    return bind(indexing.update_slice, x, update, *starts, steps=steps, mode=mode)


def slice_axis(x: Tensor, axis: int, start: SizeLike, count: SizeLike) -> Tensor:
    return box(x, replaced([0] * x.ndim, axis, start), replaced(sizes(x), axis, count))


def as_update(value: Any, dtype: np.dtype[Any]) -> Tensor:
    """`value` in the dtype of the tensor that it is written into."""
    value = to_adopt(value)
    if is_inexact(value.dtype) and not weak_fits(value.dtype, dtype):
        raise TypeError(
            f"cannot write {value.dtype} values into a tensor of {dtype}. Convert one of them"
            " with ab.astype."
        )
    return adopt(value, dtype)


def _one_for_each_axis(x: Tensor, entries: Any, what: str) -> list[SizeLike]:
    found = as_shape(entries)
    if len(found) != x.ndim:
        raise ValueError(f"shape {x.shape} needs {x.ndim} {what}, found {len(found)}")
    return found


def _clamped(x: Tensor, starts: Any, counts: Sequence[SizeLike]) -> tuple[Tensor, list[SizeLike]]:
    """`x`, checked to have room for a box of `counts`, and starts that keep the box inside."""
    clamped = []
    axes = zip(_one_for_each_axis(x, starts, "starts"), counts, sizes(x), strict=True)
    for start, count, size in axes:
        if same_size(count, size):
            clamped.append(0)
            continue
        message = "a slice of size {} does not fit in an axis of size {}"
        x = demand((count >= 0) & (count <= size), x, message, count, size)
        clamped.append(0 if same_size(start, 0) else least(most(start, 0), minus(size, count)))
    return x, clamped


@recordable
def dynamic_slice(x: Any, starts: Any, sizes: Any) -> Tensor:
    """A box of shape `sizes`. Each start is moved as far as needed to keep the box inside `x`."""
    x = to_tensor(x)
    counts = _one_for_each_axis(x, sizes, "sizes")
    return box(*_clamped(x, starts, counts), counts)


@recordable
def dynamic_update_slice(x: Any, update: Any, starts: Any) -> Tensor:
    """`x` with `update` written from `starts`, which are moved as in `dynamic_slice`."""
    x = to_tensor(x)
    update = as_update(update, x.dtype)
    if update.ndim != x.ndim:
        raise ValueError(f"cannot write shape {update.shape} into shape {x.shape}: ranks differ")
    x, clamped = _clamped(x, starts, sizes(update))
    return write_box(x, update, clamped)


@recordable
def pad(x: Any, widths: Sequence[tuple[Any, Any]], fill: Any = 0) -> Tensor:
    """`x` with `fill` round it. `widths` has a (before, after) pair for each axis."""
    x, pairs = to_tensor(x), [as_shape(pair) for pair in widths]
    if len(pairs) != x.ndim:
        raise ValueError(f"shape {x.shape} needs {x.ndim} pairs of widths, found {len(pairs)}")
    shape = []
    for size, (before, after) in zip(sizes(x), pairs, strict=True):
        message = "cannot pad by a negative amount, found {} and {}"
        x = demand((before >= 0) & (after >= 0), x, message, before, after)
        shape.append(size if same_size(before + after, 0) else size + (before + after))
    background = broadcast_to(as_update(fill, x.dtype), shape)
    return write_box(background, x, [before for before, _ in pairs])


def pad_axis(x: Tensor, axis: int, before: SizeLike, after: SizeLike, fill: Any = 0) -> Tensor:
    return pad(x, [(before, after) if at == axis else (0, 0) for at in range(x.ndim)], fill)


@recordable
def windows(x: Any, axis: int, width: int, stride: int = 1, dilation: int = 1) -> Tensor:
    """Makes `axis` two: every whole window, and then the places in a window."""
    x = to_tensor(x)
    axis = one_axis(axis, x.ndim)
    if min(width, stride, dilation) < 1:
        raise ValueError("a window's width, stride and dilation must be positive")
    room = minus(sizes(x)[axis], (width - 1) * dilation)
    count = most(room if stride == 1 else (room + (stride - 1)) // stride, 0)
    return bind(layout.windows, x, count, axis=axis, width=width, stride=stride, dilation=dilation)
