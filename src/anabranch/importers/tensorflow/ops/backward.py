"""Ops that a graph's own backward pass holds, as the derivatives of our forward ops."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.signs import checked_size
from anabranch.importers.tensorflow.ops import convolution, images, quantization
from anabranch.importers.tensorflow.ops.common import entries, expect, vector
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.ir.types import is_float
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, to_tensor

_CROPS = "grads: float32, {}boxes: float32, box_ind: int32{} -> output: {}"


def _pull(function: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Outside a trace the graph is being interpreted, so this is too."""
    # Imported here, as other ops do without the front end for Python.
    from anabranch.api.function import Function
    from anabranch.api.gradients import vjp

    expect(is_float(dy.dtype), f"a gradient must be a float, not {dy.dtype}")
    result, pullback = vjp(Function(lambda *xs: function(*xs), engine="reference"), *inputs)
    dy = ensure_sizes(dy, sizes(to_tensor(result)), "the gradient")
    return tuple(map(to_tensor, pullback(dy)))


@op(
    "FakeQuantWithMinMaxArgsGradient",
    "gradients: float32, inputs: float32 -> backprops: float32",
    like=quantization.fake_quantize_fixed,
)
def fake_quantize_fixed(dy: Tensor, x: Tensor, **attrs: Any) -> Tensor:
    return _pull(partial(quantization.fake_quantize_fixed, **attrs), dy, x)[0]


@op(
    "FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient",
    "gradients: float32, inputs: float32, min: float32, max: float32"
    " -> backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32",
    like=quantization.fake_quantize,
)
def fake_quantize(dy: Tensor, *inputs: Tensor, **attrs: Any) -> tuple[Tensor, ...]:
    return _pull(partial(quantization.fake_quantize, **attrs), dy, *inputs)


def _declare_dilation(name: str, output: str, at: int) -> None:
    @op(name, f"input: T, filter: T, out_backprop: T -> {output}: T", like=convolution.dilate)
    def dilate(x: Tensor, filter: Tensor, dy: Tensor, **attrs: Any) -> Tensor:
        return _pull(partial(convolution.dilate, **attrs), dy, x, filter)[at]


_declare_dilation("Dilation2DBackpropInput", "in_backprop", 0)
_declare_dilation("Dilation2DBackpropFilter", "filter_backprop", 1)


def _size(dy: Tensor) -> Tensor:
    return vector(sizes(dy)[1:3], xp.int64)


@op(
    "ScaleAndTranslateGrad",
    "grads: T, original_image: T, scale: float32, translation: float32 -> output: T",
    like=images.scale_and_translate,
)
def scale_and_translate(dy: Tensor, x: Tensor, *placement: Tensor, **attrs: Any) -> Tensor:
    return _pull(lambda x: images.scale_and_translate(x, _size(dy), *placement, **attrs), dy, x)[0]


@op("CropAndResizeGradImage", _CROPS.format("", ", image_size: int32", "T"))
def crop_by_image(
    dy: Tensor,
    boxes: Tensor,
    owners: Tensor,
    shape: Tensor,
    *,
    T: Any,
    method: Literal["bilinear", "nearest"] = "bilinear",
) -> Tensor:
    blank = xp.zeros([checked_size(size, "a size") for size in entries(shape)], dtype=T)
    crop = partial(
        images.crop_and_resize, boxes=boxes, owners=owners, size=_size(dy), method=method
    )
    return _pull(crop, dy, blank)[0]


@op("CropAndResizeGradBoxes", _CROPS.format("image: T, ", "", "float32"))
def crop_by_boxes(
    dy: Tensor,
    x: Tensor,
    boxes: Tensor,
    owners: Tensor,
    *,
    method: Literal["bilinear"] = "bilinear",
) -> Tensor:
    return _pull(lambda boxes: images.crop_and_resize(x, boxes, owners, _size(dy)), dy, boxes)[0]
