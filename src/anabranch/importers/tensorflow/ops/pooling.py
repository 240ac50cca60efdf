"""Pooling and its gradients, with TensorFlow's rules for ties and NaN."""

from collections.abc import Sequence
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays import pooling
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.convolution import Window, patches, window_axes
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import slice_axis
from anabranch.importers.tensorflow.ops.common import (
    Size,
    above_lowest,
    entries,
    expect,
    extremes,
    passing_over_nan,
    take,
)
from anabranch.importers.tensorflow.ops.convolution import AnyPadding, Layout3D, Padding
from anabranch.importers.tensorflow.ops.derivatives import at_first_largest, with_tangent
from anabranch.importers.tensorflow.ops.layout import Layout, channels_last, restore_channels
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.windowing import geometry, spatial
from anabranch.ir.types import is_float
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_TIE = 1e-5


def _planar(
    *, ksize: list[int], strides: list[int], padding: Padding, data_format: Layout = "NHWC"
) -> None:
    """The attributes of the two-dimensional ops."""


def _planar_padded(
    *,
    ksize: list[int],
    strides: list[int],
    padding: AnyPadding,
    explicit_paddings: Sequence[int] = (),
    data_format: Layout = "NHWC",
) -> None:
    """The attributes of the ops that also take explicit padding."""


def _solid(
    *, ksize: list[int], strides: list[int], padding: Padding, data_format: Layout3D = "NDHWC"
) -> None:
    """The attributes of the three-dimensional ops."""


def _axes(shape: Sequence[Size], ksize: list[int], data_format: str, **attrs: Any) -> list[Window]:
    return geometry(shape, spatial(ksize, data_format, "windows"), data_format, **attrs)


@op("MaxPool", "input: T=float32 -> output: T", like=_planar_padded)
@op("MaxPool3D", "input: T -> output: T", like=_solid)
def max_pool(x: Tensor, **attrs: Any) -> Tensor:
    x = channels_last(x, attrs["data_format"])
    width = attrs["ksize"][-1]
    if attrs["data_format"] == "NHWC" and attrs["ksize"] == attrs["strides"] == [1, 1, 1, width]:
        expect(width > 0, "the window must be positive")
        return xp.max(xp.reshape(x, (*sizes(x)[:-1], sizes(x)[-1] // width, width)), axis=-1)

    def pool(x: Tensor) -> Tensor:
        return pooling.max_pool(above_lowest(x), _axes(sizes(x), **attrs))

    def tangent(pooled: Tensor, x: Tensor, dx: Tensor) -> Tensor:
        """A tie goes to the first element, or in three dimensions to each that comes close."""
        axes = _axes(sizes(x), **attrs)
        windows, changes = patches(above_lowest(x), axes, extremes(x.dtype)[0]), patches(dx, axes)
        if len(axes) < 3:
            return at_first_largest(windows, changes)
        is_close = abs(windows - pooled[:, :, :, :, None, None, None]) < _TIE
        return xp.sum(xp.where(is_close, changes, 0), axis=window_axes(axes))

    pooled = with_tangent(pool, tangent)(x)
    return restore_channels(pooled, attrs["data_format"])


@op("MaxPoolV2", "input: T=float32, ksize: known int32, strides: known int32 -> output: T")
def max_pool_by_inputs(
    x: Tensor,
    ksize: list[int],
    strides: list[int],
    *,
    padding: Padding,
    data_format: Layout = "NHWC",
) -> Tensor:
    return max_pool(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


@op("AvgPool", "value: T -> output: T", like=_planar)
@op("AvgPool3D", "input: T -> output: T", like=_solid)
def average_pool(x: Tensor, **attrs: Any) -> Tensor:
    x = channels_last(x, attrs["data_format"])
    pooled = pooling.average_pool(x, _axes(sizes(x), **attrs))
    return restore_channels(pooled, attrs["data_format"])


@op("AvgPoolGrad", "orig_input_shape: int32, grad: T -> output: T", like=_planar)
@op("AvgPool3DGrad", "orig_input_shape: int32, grad: T -> output: T", like=_solid)
def average_pool_gradient(input_shape: Tensor, dy: Tensor, **attrs: Any) -> Tensor:
    dy, shape = channels_last(dy, attrs["data_format"]), entries(input_shape)
    if attrs["data_format"].startswith("NC"):
        shape.append(shape.pop(1))
    axes = _axes(shape, **attrs)
    dy = ensure_sizes(dy, (shape[0], *(axis.count for axis in axes), shape[-1]), "the gradient")
    return restore_channels(pooling.average_pool_transposed(dy, axes), attrs["data_format"])


def _winners(x: Tensor, axes: list[Window]) -> Tensor:
    """The row-major position in `x` of each window's first largest element.

    A NaN wins only as a window's first element, since nothing compares as larger than that.
    """
    widths = [axis.width for axis in axes]

    def place_of(tap: Any) -> Tensor:
        place = positions(sizes(x)[0], x.ndim - 1)
        for position, axis in enumerate(axes, start=1):
            start = positions(axis.count, x.ndim - 1 - position) * axis.stride - axis.before
            # Padding wins only where it ties with every element, and then the first one stands in.
            along = xp.maximum(start + tap // product(widths[position:]) % axis.width, 0)
            place = place * axis.size + along
        return place * sizes(x)[-1] + positions(sizes(x)[-1])

    view = patches(passing_over_nan(x, "max"), axes, extremes(x.dtype)[0])
    flat = xp.reshape(view, (*sizes(view)[: x.ndim - 1], product(widths), sizes(x)[-1]))
    winners = place_of(xp.argmax(flat, axis=-2))
    if not is_float(x.dtype):
        return winners
    first = place_of(0)
    return xp.where(xp.isnan(_at(x, first)), first, winners)


def _at(x: Tensor, places: Tensor) -> Tensor:
    return take(xp.reshape(x, (product(sizes(x)),)), places, 0)


@op("MaxPoolWithArgmax", "input: T -> output: T, argmax: Targmax=int64")
def max_pool_with_positions(
    x: Tensor,
    *,
    ksize: list[int],
    strides: list[int],
    padding: Padding,
    include_batch_in_index: bool = False,
    Targmax: Any = xp.int64,
) -> tuple[Tensor, Tensor]:
    winners = _winners(x, _axes(sizes(x), ksize, "NHWC", strides=strides, padding=padding))
    return _at(x, winners), xp.astype(winners - _image_starts(x, include_batch_in_index), Targmax)


def _image_starts(x: Tensor, are_included: bool) -> Any:
    return 0 if are_included else positions(sizes(x)[0], 3) * product(sizes(x)[1:])


@op(
    "MaxPoolGrad",
    "orig_input: T=float32, orig_output: T, grad: T -> output: T",
    like=_planar_padded,
)
def max_pool_gradient(x: Tensor, pooled: Tensor, dy: Tensor, **attrs: Any) -> Tensor:
    x, dy = channels_last(x, attrs["data_format"]), channels_last(dy, attrs["data_format"])
    dx = _to_winners(x, dy, _winners(x, _axes(sizes(x), **attrs)))
    return restore_channels(dx, attrs["data_format"])


def _to_winners(x: Tensor, dy: Tensor, winners: Tensor) -> Tensor:
    zeros = xp.zeros((product(sizes(x)),), dtype=dy.dtype)
    dx = xp.scatter(zeros, [winners], ensure_sizes(dy, sizes(winners), "the gradient"), "add")
    return xp.reshape(dx, sizes(x))


@op(
    "MaxPoolGradWithArgmax",
    "input: T, grad: T, argmax: Targmax -> output: T",
    ignores="ksize strides padding",
)
def max_pool_gradient_at(
    x: Tensor, dy: Tensor, winners: Tensor, *, include_batch_in_index: bool = False
) -> Tensor:
    return _to_winners(x, dy, winners + _image_starts(x, include_batch_in_index))


@op("MaxPoolGradGrad", "orig_input: T, orig_output: T, grad: T -> output: T", like=_planar)
def at_winners(x: Tensor, pooled: Tensor, dx: Tensor, **attrs: Any) -> Tensor:
    dx = ensure_sizes(dx, sizes(x), "the gradient")
    x, dx = channels_last(x, attrs["data_format"]), channels_last(dx, attrs["data_format"])
    return restore_channels(_at(dx, _winners(x, _axes(sizes(x), **attrs))), attrs["data_format"])


@op(
    "MaxPoolGradV2",
    "orig_input: T=float32, orig_output: T, grad: T, ksize: known int32, strides: known int32"
    " -> output: T",
    like=max_pool_by_inputs,
)
def max_pool_gradient_by_inputs(*inputs: Any, **attrs: Any) -> Tensor:
    *tensors, ksize, strides = inputs
    return max_pool_gradient(*tensors, ksize=ksize, strides=strides, **attrs)


@op(
    "MaxPool3DGrad",
    "orig_input: TInput=float32, orig_output: TInput, grad: T=float32 -> output: T",
    like=_solid,
)
def max_pool_gradient_of_ties(x: Tensor, pooled: Tensor, dy: Tensor, **attrs: Any) -> Tensor:
    """In three dimensions, each element that comes close to the largest gets the whole gradient."""
    x, pooled, dy = (channels_last(each, attrs["data_format"]) for each in (x, pooled, dy))
    axes, count = _axes(sizes(x), **attrs), product(sizes(x))
    shape = (sizes(x)[0], *(axis.count for axis in axes), sizes(x)[-1])
    pooled, dy = (
        ensure_sizes(each, shape, name)[:, :, :, :, None, None, None]
        for each, name in ((pooled, "orig_output"), (dy, "the gradient"))
    )
    shares = xp.where(abs(patches(x, axes) - pooled) < _TIE, dy, 0)
    # Position 0 takes the shares of the padding.
    places = patches(xp.reshape(positions(count) + 1, sizes(x)), axes)
    dx = xp.scatter(xp.zeros((count + 1,), dtype=dy.dtype), [places], shares, "add")
    return restore_channels(xp.reshape(slice_axis(dx, 0, 1, count), sizes(x)), attrs["data_format"])
