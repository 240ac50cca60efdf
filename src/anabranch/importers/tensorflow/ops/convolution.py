"""Convolutions and the ops that take patches of an image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.convolution import (
    correlate,
    correlate_transposed,
    filter_gradient,
    patches,
    window_axes,
)
from anabranch.importers.tensorflow.ops.common import (
    Size,
    above_lowest,
    ensure,
    entries,
    expect,
    expect_rank,
    extremes,
    vector,
)
from anabranch.importers.tensorflow.ops.derivatives import at_first_largest, with_tangent
from anabranch.importers.tensorflow.ops.images import resize_bilinear
from anabranch.importers.tensorflow.ops.layout import (
    Layout,
    Mirror,
    channels_last,
    mirror_pad,
    restore_channels,
)
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.windowing import geometry, spatial
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Padding = Literal["SAME", "VALID"]
AnyPadding = Literal["SAME", "VALID", "EXPLICIT"]
Layout3D = Literal["NDHWC", "NCDHW"]


def _forward(x: Tensor, filter: Tensor, *, data_format: str, **attrs: Any) -> Tensor:
    expect_rank(filter, len(data_format), "the filter")
    x = channels_last(x, data_format)
    axes = geometry(sizes(x), filter.shape[:-2], data_format, **attrs)
    return restore_channels(correlate(x, filter, axes), data_format)


def _input_gradient(
    input_sizes: Tensor, filter: Tensor, dy: Tensor, *, data_format: str, **attrs: Any
) -> Tensor:
    expect_rank(filter, len(data_format), "the filter")
    dy, shape = channels_last(dy, data_format), entries(input_sizes)
    if len(shape) == filter.ndim - 2:
        shape = [sizes(dy)[0], *shape, sizes(filter)[-2]]
    elif data_format.startswith("NC"):
        shape.append(shape.pop(1))
    axes = geometry(shape, filter.shape[:-2], data_format, **attrs)
    dy = ensure_sizes(dy, (shape[0], *sizes(dy)[1:]), "out_backprop")
    return restore_channels(correlate_transposed(dy, filter, axes, shape[-1]), data_format)


def _filter_gradient(
    x: Tensor, shape: Sequence[int], dy: Tensor, *, data_format: str, **attrs: Any
) -> Tensor:
    x, dy = channels_last(x, data_format), channels_last(dy, data_format)
    axes = geometry(sizes(x), shape[:-2], data_format, **attrs)
    return filter_gradient(x, dy, axes, shape)


def _planar(
    *,
    strides: list[int],
    padding: AnyPadding,
    explicit_paddings: Sequence[int] = (),
    data_format: Layout = "NHWC",
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> None:
    """The attributes of the two-dimensional ops."""


def _solid(
    *,
    strides: list[int],
    padding: Padding,
    data_format: Layout3D = "NDHWC",
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
) -> None:
    """The attributes of the three-dimensional ops."""


_FORWARD = "input: T, filter: T -> output: T"
_BY_INPUT = "input_sizes: int32, filter: T, out_backprop: T -> output: T"
_BY_FILTER = "input: T, filter_sizes: known int32, out_backprop: T -> output: T"

_planar_op: Callable[..., Any] = partial(op, like=_planar, ignores="use_cudnn_on_gpu")
_planar_op("Conv2D", _FORWARD)(_forward)
_planar_op("Conv2DBackpropInput", _BY_INPUT)(_input_gradient)
_planar_op("Conv2DBackpropFilter", _BY_FILTER)(_filter_gradient)
op("Conv3D", _FORWARD, like=_solid)(_forward)
op("Conv3DBackpropInputV2", _BY_INPUT.replace("int32", "Tshape=int32"), like=_solid)(
    _input_gradient
)
op("Conv3DBackpropFilterV2", _BY_FILTER, like=_solid)(_filter_gradient)


def _as_groups(filter: Tensor) -> Tensor:
    """A depthwise filter is a grouped one with a single channel in each group."""
    expect_rank(filter, 4, "the filter")
    return xp.reshape(filter, (*sizes(filter)[:2], 1, product(sizes(filter)[2:])))


def _with_channels(x: Tensor, channels: Size, data_format: str) -> Tensor:
    wanted = list(sizes(x))
    expect_rank(x, 4, "the input")
    wanted[data_format.index("C")] = channels
    return ensure_sizes(x, wanted, "the input")


@op("DepthwiseConv2dNative", _FORWARD, like=_planar)
def depthwise(x: Tensor, filter: Tensor, **attrs: Any) -> Tensor:
    grouped = _as_groups(filter)
    return _forward(_with_channels(x, sizes(filter)[2], attrs["data_format"]), grouped, **attrs)


@op("DepthwiseConv2dNativeBackpropInput", _BY_INPUT, like=_planar)
def depthwise_input_gradient(shape: Tensor, filter: Tensor, dy: Tensor, **attrs: Any) -> Tensor:
    grouped, wanted = _as_groups(filter), entries(shape)
    expect(len(wanted) == 4, "input_sizes must have four entries")
    axis, channels = attrs["data_format"].index("C"), sizes(filter)[2]
    dy = ensure(wanted[axis] == channels, dy, "input_sizes does not have the filter's channels")
    wanted[axis] = channels
    return _input_gradient(vector(wanted, xp.int64), grouped, dy, **attrs)


@op("DepthwiseConv2dNativeBackpropFilter", _BY_FILTER, like=_planar)
def depthwise_filter_gradient(x: Tensor, shape: list[int], dy: Tensor, **attrs: Any) -> Tensor:
    height, width, channels, multiplier = shape
    x = _with_channels(x, channels, attrs["data_format"])
    grouped = _filter_gradient(x, (height, width, 1, channels * multiplier), dy, **attrs)
    return xp.reshape(grouped, tuple(shape))


@op("Conv", _FORWARD)
def convolve(
    x: Tensor,
    filter: Tensor,
    *,
    strides: list[int],
    padding: AnyPadding,
    explicit_paddings: Sequence[int] = (),
    data_format: Literal["CHANNELS_FIRST", "CHANNELS_LAST"] = "CHANNELS_LAST",
    dilations: Sequence[int] = (),
    batch_dims: Literal[1] = 1,
    groups: Literal[1] = 1,
) -> Tensor:
    axes = "DHW"[5 - filter.ndim :]
    return _forward(
        x,
        filter,
        data_format=f"N{axes}C" if data_format == "CHANNELS_LAST" else f"NC{axes}",
        strides=strides,
        padding=padding,
        explicit_paddings=explicit_paddings,
        dilations=dilations,
    )


@op("FusedPadConv2D", "input: T, paddings: int32, filter: T -> output: T")
def pad_and_convolve(
    x: Tensor,
    paddings: Tensor,
    filter: Tensor,
    *,
    mode: Mirror,
    strides: list[int],
    padding: Padding,
) -> Tensor:
    padded = mirror_pad(x, paddings, mode=mode)
    return _forward(padded, filter, data_format="NHWC", strides=strides, padding=padding)


@op("FusedResizeAndPadConv2D", "input: T, size: int32, paddings: int32, filter: T -> output: T")
def resize_and_convolve(
    x: Tensor,
    size: Tensor,
    paddings: Tensor,
    filter: Tensor,
    *,
    mode: Mirror,
    strides: list[int],
    padding: Padding,
    resize_align_corners: bool = False,
) -> Tensor:
    resized = xp.astype(resize_bilinear(x, size, align_corners=resize_align_corners), x.dtype)
    return pad_and_convolve(resized, paddings, filter, mode=mode, strides=strides, padding=padding)


@op("ExtractVolumePatches", "input: T -> patches: T")
def volume_patches(x: Tensor, *, ksizes: list[int], strides: list[int], padding: Padding) -> Tensor:
    widths = spatial(ksizes, "NDHWC", "ksizes")
    view = patches(x, geometry(sizes(x), widths, "NDHWC", strides, padding))
    return xp.reshape(view, (*sizes(view)[:4], product(sizes(view)[4:])))


@op("ExtractImagePatches", "images: T -> patches: T")
def image_patches(
    x: Tensor, *, ksizes: list[int], strides: list[int], rates: list[int], padding: Padding
) -> Tensor:
    widths = spatial(ksizes, "NHWC", "ksizes")
    view = patches(x, geometry(sizes(x), widths, "NHWC", strides, padding, dilations=rates))
    return xp.reshape(view, (*sizes(view)[:3], product(sizes(view)[3:])))


@op("Dilation2D", _FORWARD)
def dilate(
    x: Tensor, filter: Tensor, *, strides: list[int], rates: list[int], padding: Padding
) -> Tensor:
    """Grey-scale dilation: a convolution with max for sum and sum for product."""
    expect_rank(filter, 3, "the filter")
    axes = geometry(sizes(x), filter.shape[:2], "NHWC", strides, padding, dilations=rates)
    inside = patches(xp.ones((1, *sizes(x)[1:3], 1), dtype=xp.bool), axes, False)
    raised = xp.where(inside, patches(x, axes) + filter, extremes(x.dtype)[0])
    return with_tangent(
        lambda x: xp.max(x, axis=window_axes(axes)), lambda _, x, dx: at_first_largest(x, dx)
    )(above_lowest(raised))
