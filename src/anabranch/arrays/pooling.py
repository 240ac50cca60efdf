"""Pooling, as a reduction over the windows of a tensor of shape (batch, *space, channels)."""

from typing import Any

from anabranch.arrays import arithmetic, reductions
from anabranch.arrays.convolution import Window, as_layer, patches, window_axes
from anabranch.arrays.creation import ones, positions
from anabranch.arrays.dtypes import astype
from anabranch.arrays.gathering import take
from anabranch.arrays.logic import where
from anabranch.arrays.slices import pad_axis
from anabranch.ir.types import INT64
from anabranch.primitives.reductions import identity
from anabranch.tracing.tensor import Tensor


def max_pool(x: Tensor, axes: list[Window]) -> Tensor:
    """What a NaN does is left open, since exported pools differ in that."""

    def pool(x: Tensor) -> Tensor:
        return reductions.max(patches(x, axes, identity("max", x.dtype)), axis=window_axes(axes))

    return as_layer("max_pool", axes, pool, x)


def average_pool(x: Tensor, axes: list[Window]) -> Tensor:
    """Padding does not count toward an average. The windows may not be dilated."""

    def pool(x: Tensor) -> Tensor:
        return reductions.sum(patches(x, axes), axis=window_axes(axes)) / _covered(axes, x.dtype)

    return as_layer("average_pool", axes, pool, x)


def average_pool_transposed(dy: Tensor, axes: list[Window]) -> Tensor:
    """The adjoint of `average_pool`."""
    dx = dy / _covered(axes, dy.dtype)
    for position, axis in enumerate(axes, start=1):
        dx = _spread(dx, position, axis)
    return dx


def _covered(axes: list[Window], dtype: Any) -> Tensor:
    """How many elements each window holds, padding apart."""
    count = ones((), dtype=INT64)
    for position, axis in enumerate(axes, start=1):
        start = positions(axis.count, len(axes) + 1 - position) * axis.stride - axis.before
        count = count * (
            arithmetic.minimum(start + axis.width, axis.size) - arithmetic.maximum(start, 0)
        )
    return astype(count, dtype)


def _spread(shares: Tensor, position: int, axis: Window) -> Tensor:
    """For each place along one axis, the sum of the shares of the windows that hold it."""
    place = positions(axis.size, 1) + axis.before
    window = place // axis.stride - positions(-(-axis.width // axis.stride))
    holds = (window >= 0) & (window < axis.count) & (place - window * axis.stride < axis.width)
    padded = pad_axis(shares, position, 0, 1)
    return reductions.sum(
        take(padded, where(holds, window, axis.count), axis=position), axis=position + 1
    )
