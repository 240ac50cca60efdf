"""Color spaces and adjustments."""

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.importers.tensorflow.ops.common import expect, single
from anabranch.importers.tensorflow.ops.derivatives import maximum, minimum
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor


def _channels(x: Tensor) -> tuple[Tensor, ...]:
    return xp.unstack(ensure_sizes(x, (*sizes(x)[:-1], 3), "the images"), axis=-1)


def _hue_and_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hue, from 0 to 1, the brightest channel, and how far the dimmest is below it."""
    red, green, blue = _channels(x)
    value = maximum(maximum(red, green), blue)
    spread = value - minimum(minimum(blue, green), red)
    sixths = xp.where(green == value, (blue - red) + 2 * spread, (red - green) + 4 * spread)
    sixths = xp.where(red == value, green - blue, sixths)
    return sixths / xp.where(spread > 0, 6 * spread, 1) % 1, value, spread


def _color(hue: Tensor, value: Tensor, spread: Tensor) -> Tensor:
    sixths = 6 * hue
    shares = (abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4))
    return xp.stack([value - spread * (1 - xp.clip(share, 0, 1)) for share in shares], axis=-1)


def _saturation(value: Tensor, spread: Tensor) -> Tensor:
    return xp.where(value > 0, spread / xp.where(value > 0, value, 1), 0)


@op("RGBToHSV", "images: T=float32 -> output: T")
def to_hsv(x: Tensor) -> Tensor:
    """The hue has no gradient at grey or black, nor the saturation by a channel that is off."""
    hue, value, spread = _hue_and_range(x)
    hue = xp.where((spread > 0) & (value > 0), hue, xp.stop_gradient(hue))
    saturation = _saturation(*_hue_and_range(xp.where(x > 0, x, xp.stop_gradient(x)))[1:])
    return xp.stack([hue, saturation, value], axis=-1)


@op("HSVToRGB", "images: T=float32 -> output: T")
def to_rgb(x: Tensor) -> Tensor:
    hue, saturation, value = _channels(x)
    return _color(hue, value, saturation * value)


@op("AdjustHue", "images: T=float32, delta: float32 -> output: T")
def adjust_hue(x: Tensor, delta: Tensor) -> Tensor:
    hue, value, spread = _hue_and_range(x)
    return _color((hue + single(delta, "delta")) % 1, value, spread)


@op("AdjustSaturation", "images: T=float32, scale: float32 -> output: T")
def adjust_saturation(x: Tensor, scale: Tensor) -> Tensor:
    hue, value, spread = _hue_and_range(x)
    saturation = xp.clip(_saturation(value, spread) * single(scale, "the scale"), 0, 1)
    return _color(hue, value, saturation * value)


@op("AdjustContrastv2", "images: T=float32, contrast_factor: float32 -> output: T")
def adjust_contrast(x: Tensor, factor: Tensor) -> Tensor:
    expect(x.ndim >= 3, f"the images need at least three axes, found shape {x.shape}")
    mean = xp.mean(x, axis=(-3, -2), keepdims=True)
    return (x - mean) * single(factor, "contrast_factor") + mean
