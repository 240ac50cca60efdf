"""Projective transforms of images, which Keras' rotations, zooms and shifts are made of."""

from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis
from anabranch.importers.tensorflow.ops.common import (
    Size,
    ensure,
    entries,
    expect_rank,
    single,
    vector,
)
from anabranch.importers.tensorflow.ops.derivatives import with_gradient
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

FillMode = Literal["CONSTANT", "NEAREST", "REFLECT", "WRAP"]
_INPUTS = "images: dtype, transforms: float32, output_shape: int32"


def _folded(at: Tensor, length: Size, mode: FillMode) -> Tensor:
    """Where a coordinate that lies outside the image reads from."""
    if mode == "CONSTANT":
        return at
    size = xp.astype(xp.asarray(length), xp.float32)
    if mode == "REFLECT":
        near = at - 2 * size * xp.trunc(at / (2 * size))
        below = xp.where(near < -size, near + 2 * size, -near - 1)
        above = xp.where(near >= size, 2 * size - near - 1, near)
        at = xp.where(at < 0, below, xp.where(at > size - 1, above, at))
    elif mode == "WRAP":
        turns = xp.trunc(at / xp.maximum(size - 1, 1))
        at = at - size * xp.where(at < 0, turns - 1, xp.where(at > size - 1, turns, 0))
    return xp.clip(at, 0, size - 1)


def _warped(
    images: Tensor,
    transforms: Tensor,
    size: Tensor,
    fill: Tensor,
    *,
    interpolation: Literal["NEAREST", "BILINEAR"],
    fill_mode: FillMode = "CONSTANT",
) -> Tensor:
    expect_rank(images, 4, "the images")
    expect_rank(transforms, 2, "the transforms")
    (batch, height, width, _), (count, numbers) = sizes(images), sizes(transforms)
    fits = ((count == batch) | (count == 1)) & (numbers == 8)
    transforms = ensure(fits, transforms, "there must be 8 numbers for one image or for each")
    rows, columns = entries(size)
    transforms = ensure((rows > 0) & (columns > 0), transforms, "output_shape must be positive")
    owners = positions(batch, 2)
    t = [xp.gather(transforms[:, at], [owners % count]) for at in range(8)]
    y, x = xp.astype(positions(rows, 1), xp.float32), xp.astype(positions(columns), xp.float32)
    depth = t[6] * x + t[7] * y + 1
    x, y = (t[0] * x + t[1] * y + t[2]) / depth, (t[3] * x + t[4] * y + t[5]) / depth
    x, y = _folded(x, width, fill_mode), _folded(y, height, fill_mode)
    blank = xp.astype(single(fill, "fill_value"), images.dtype)

    def pixels(row: Tensor, column: Tensor) -> Tensor:
        i, j = xp.astype(row, xp.int64), xp.astype(column, xp.int64)
        inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
        found = xp.gather(images, [owners, xp.where(inside, i, 0), xp.where(inside, j, 0)])
        return xp.where(inside[..., None], found, blank)

    def blend(at: Tensor, low: Tensor, high: Tensor) -> Tensor:
        floor = xp.floor(at)
        low, high = xp.astype(low, xp.float32), xp.astype(high, xp.float32)
        return (floor + 1 - at)[..., None] * low + (at - floor)[..., None] * high

    if interpolation == "NEAREST":  # halves go away from zero
        warped = pixels(*(xp.trunc(at) + xp.trunc(2 * (at - xp.trunc(at))) for at in (y, x)))
    else:
        top, left = xp.floor(y), xp.floor(x)
        lines = (blend(x, pixels(row, left), pixels(row, left + 1)) for row in (top, top + 1))
        warped = xp.astype(blend(y, *lines), images.dtype)
    return xp.where((depth == 0)[..., None], blank, warped)


@op(
    "ImageProjectiveTransformV3",
    f"{_INPUTS}, fill_value: float32 -> transformed_images: dtype",
    like=_warped,
)
def warp(images: Tensor, transforms: Tensor, size: Tensor, fill: Tensor, **attrs: Any) -> Tensor:
    """TensorFlow's gradient is the inverse warp, which only approximates the derivative."""

    def back(dy: Tensor, images: Tensor, _: Tensor, transforms: Tensor) -> Tensor:
        inverse = xp.linalg.inv(xp.reshape(pad_axis(transforms, 1, 0, 1, 1), (-1, 3, 3)))
        flat = xp.reshape(inverse, (-1, 9))
        shape = vector(sizes(images)[1:3], xp.int64)
        return _warped(
            dy, flat[:, :8] / flat[:, 8:], shape, xp.zeros((), dtype=xp.float32), **attrs
        )

    warped = xp.stop_gradient(_warped(images, transforms, size, fill, **attrs))
    return with_gradient(lambda _, warped, *__: warped, back)(images, warped, transforms)


@op("ImageProjectiveTransformV2", f"{_INPUTS} -> transformed_images: dtype", like=_warped)
def warp_with_zeros(images: Tensor, transforms: Tensor, size: Tensor, **attrs: Any) -> Tensor:
    return warp(images, transforms, size, xp.zeros((), dtype=xp.float32), **attrs)
