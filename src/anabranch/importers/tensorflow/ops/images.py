"""Resizing and cropping. Coordinates are float32, so that they round as TensorFlow's do."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.control import cond
from anabranch.arrays.creation import positions
from anabranch.arrays.signs import checked_size
from anabranch.importers.tensorflow.ops.common import (
    Size,
    ensure,
    entries,
    expect,
    expect_rank,
    round_half_up,
    rounded,
    vector,
)
from anabranch.importers.tensorflow.ops.derivatives import with_tangent
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.ir.types import is_float
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_RESIZE = "images: T, size: int32 -> resized_images: float32"

# Resamples one axis, given the images, the axis, each output's number, and the scale.
Resampler = Callable[[Tensor, int, Tensor, Tensor], Tensor]


def _float(value: Size) -> Tensor:
    return xp.astype(xp.asarray(value), xp.float32)


def _index(coordinate: Tensor, size: Size) -> Tensor:
    return xp.clip(xp.astype(coordinate, xp.int64), 0, size - 1)


def _along(weights: Tensor, axis: int) -> Tensor:
    return weights[:, None, None] if axis == 1 else weights[:, None]


def _lines(x: Tensor, coordinates: Tensor, axis: int) -> Tensor:
    """Rows or columns of the images. Unlike `take`, this keeps the order of the axes in memory."""
    before, (length, *after) = sizes(x)[:axis], sizes(x)[axis:]
    at = xp.reshape(_index(coordinates, length), (*[1] * axis, *sizes(coordinates), 1))
    picked = xp.take_along_axis(xp.reshape(x, (*before, length, product(after))), at, axis=axis)
    return xp.reshape(picked, (*before, *sizes(coordinates), *after))


def _resize(x: Tensor, size: Tensor, resample: Resampler, corners: bool, centers: bool) -> Tensor:
    expect_rank(x, 4, "the images")
    expect(not (corners and centers), "align_corners and half_pixel_centers exclude each other")
    height, width = (checked_size(new, "a size") for new in entries(size))
    for axis, new in ((2, width), (1, height)):
        old = sizes(x)[axis]
        x = ensure((old > 0) & (new > 0), x, "cannot resize {} pixels to {}", old, new)
        inset = _float(new > 1 if corners else 0)
        scale = (_float(old) - inset) / (_float(new) - inset)
        x = resample(x, axis, _float(positions(new)), scale)
    return x


def _source(number: Tensor, scale: Tensor, centers: bool) -> Tensor:
    return rounded((number + 0.5) * scale) - 0.5 if centers else rounded(number * scale)


@op("ResizeBilinear", _RESIZE)
def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    def resample(x: Tensor, axis: int, number: Tensor, scale: Tensor) -> Tensor:
        source = _source(number, scale, half_pixel_centers)
        low, high = (_lines(x, f(source), axis) for f in (xp.floor, xp.ceil))
        return low + (high - low) * _along(source - xp.floor(source), axis)

    return _resize(xp.astype(x, xp.float32), size, resample, align_corners, half_pixel_centers)


@op("ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T")
def resize_nearest(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    def resample(x: Tensor, axis: int, number: Tensor, scale: Tensor) -> Tensor:
        source = rounded((number + 0.5 if half_pixel_centers else number) * scale)
        nearest = round_half_up(source) if align_corners else xp.floor(source)
        return _lines(x, nearest, axis)

    return _resize(x, size, resample, align_corners, half_pixel_centers)


@op("ResizeBicubic", _RESIZE)
def resize_bicubic(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """Keys' cubic kernel, which TensorFlow tabulates at 1,024 points a pixel."""
    a = -0.5 if half_pixel_centers else -0.75

    def resample(x: Tensor, axis: int, number: Tensor, scale: Tensor) -> Tensor:
        length = sizes(x)[axis]
        source = _source(number, scale, half_pixel_centers)
        base = xp.floor(source)
        fraction = xp.round((source - base) * 1024) / 1024
        weights = {}
        for tap in (-1, 0, 1, 2):
            d = xp.abs(fraction - tap)
            near = tap in (0, 1)
            weight = (
                ((a + 2) * d - (a + 3)) * d * d + 1 if near else a * (((d - 5) * d + 8) * d - 4)
            )
            inside = (base + tap >= 0) & (base + tap < _float(length))
            weights[tap] = xp.where(inside, weight, 0) if half_pixel_centers else weight
        total = reduce(xp.add, weights.values())
        terms = [
            _lines(x, base + tap, axis) * _along(weight / total, axis)
            for tap, weight in weights.items()
        ]
        return reduce(xp.add, terms)

    return _resize(xp.astype(x, xp.float32), size, resample, align_corners, half_pixel_centers)


def _mix(x: Tensor, axis: int, weights: Tensor) -> Tensor:
    """Resamples an axis by a matrix with a row for each output."""
    rows = xp.moveaxis(x, axis, -1)

    def without_zeros() -> Tensor:
        """In a product, one NaN or infinity would meet every zero weight, and spoil its line."""
        return xp.sum(xp.where(weights == 0, 0, rows[..., None, :] * weights), axis=-1)

    mixed = rows @ weights.T
    if is_float(x.dtype):
        product = mixed
        mixed = cond(xp.all(xp.isfinite(product)), lambda: product, without_zeros)
    return xp.moveaxis(mixed, -1, axis)


@op("ResizeArea", _RESIZE)
def resize_by_area(x: Tensor, size: Tensor, *, align_corners: bool = False) -> Tensor:
    def resample(x: Tensor, axis: int, number: Tensor, scale: Tensor) -> Tensor:
        length = sizes(x)[axis]
        pixel = positions(length)
        # The last pixel stands for all that lies beyond the image.
        left, right = _float(pixel), xp.where(pixel == length - 1, xp.inf, _float(pixel) + 1)
        start, stop = number[:, None] * scale, (number[:, None] + 1) * scale
        overlap = xp.maximum(xp.minimum(stop, right) - xp.maximum(start, left), 0)
        return _mix(x, axis, overlap / scale)

    return _resize(xp.astype(x, xp.float32), size, resample, align_corners, False)


def _transposed(
    resize: Callable[..., Tensor], dy: Tensor, shape: Sequence[Size], **flags: bool
) -> Tensor:
    """Resizing is linear, so resizing an identity matrix gives its matrix along an axis."""
    expect_rank(dy, 4, "the gradients")
    for axis, old in zip((1, 2), shape, strict=True):
        identity = xp.eye(old, dtype=xp.float32)[None, :, None, :]
        matrix = resize(identity, vector([sizes(dy)[axis], 1], xp.int64), **flags)[0, :, 0]
        dy = _mix(dy, axis, xp.astype(matrix.T, dy.dtype))
    return dy


_GRADIENT = "grads: float32, original_image: T -> output: T"


@op("ResizeBilinearGrad", _GRADIENT, like=resize_bilinear)
def bilinear_gradient(dy: Tensor, x: Tensor, **flags: bool) -> Tensor:
    return xp.astype(_transposed(resize_bilinear, dy, sizes(x)[1:3], **flags), x.dtype)


@op("ResizeBicubicGrad", _GRADIENT, like=resize_bicubic)
def bicubic_gradient(dy: Tensor, x: Tensor, **flags: bool) -> Tensor:
    return xp.astype(_transposed(resize_bicubic, dy, sizes(x)[1:3], **flags), x.dtype)


@op("ResizeNearestNeighborGrad", "grads: T, size: int32 -> output: T", like=resize_nearest)
def nearest_gradient(dy: Tensor, size: Tensor, **flags: bool) -> Tensor:
    return _transposed(resize_nearest, dy, entries(size), **flags)


def _lanczos(d: Tensor, radius: int) -> Tensor:
    angle = math.pi * xp.maximum(d, 1e-3)
    wave = radius * xp.sin(angle) * xp.sin(angle / radius) / (angle * angle)
    return xp.where(d > radius, 0, xp.where(d <= 1e-3, 1, wave))


def _cubic(d: Tensor, near: Sequence[float], far: Sequence[float]) -> Tensor:
    """One polynomial within a pixel, and another within two."""
    first, second = (((a * d + b) * d + c) * d + e for a, b, c, e in (near, far))
    return xp.where(d >= 2, 0, xp.where(d >= 1, second, first))


# The weight of a pixel, by its distance.
_KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "lanczos1": lambda d: _lanczos(d, 1),
    "lanczos3": lambda d: _lanczos(d, 3),
    "lanczos5": lambda d: _lanczos(d, 5),
    "gaussian": lambda d: xp.where(d >= 1.5, 0, xp.exp(-2 * d * d)),
    "box": lambda d: (xp.sign(0.5 - d) + 1) / 2,
    "triangle": lambda d: xp.maximum(1 - d, 0),
    "keyscubic": lambda d: _cubic(d, (1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2)),
    "mitchellcubic": lambda d: _cubic(d, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)),
}
KernelName: Any = Literal[tuple(_KERNELS)]


@op(
    "ScaleAndTranslate",
    "images: T, size: int32, scale: float32, translation: float32 -> resized_images: float32",
)
def scale_and_translate(
    x: Tensor,
    size: Tensor,
    scales: Tensor,
    shifts: Tensor,
    *,
    kernel_type: KernelName = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    scales = ensure(xp.all(scales > 0), scales, "the scales must be positive, found {}", scales)

    def resample(x: Tensor, axis: int, number: Tensor, _: Tensor) -> Tensor:
        length, step = sizes(x)[axis], 1 / scales[axis - 1]
        centre = (rounded((number + 0.5) * step) - rounded(step * shifts[axis - 1]))[:, None]
        sharpness = 1 / xp.maximum(step, 1) if antialias else 1
        weights = _KERNELS[kernel_type](abs(_float(positions(length)) + 0.5 - centre) * sharpness)
        total = xp.sum(weights, axis=1, keepdims=True)
        inside = (centre >= 0) & (centre <= _float(length)) & (total != 0)
        return _mix(x, axis, xp.where(inside, weights / total, 0))

    return _resize(xp.astype(x, xp.float32), size, resample, False, False)


def _crop_coordinates(
    start: Tensor, stop: Tensor, length: Size, count: Size, axis: int
) -> list[Tensor]:
    """For the result and for its gradient, which TensorFlow rounds in two ways."""
    last, gaps = _float(length - 1), xp.maximum(_float(count - 1), 1)
    start, stop = start[:, None, None], stop[:, None, None]
    places = _float(positions(count, 2 - axis))
    steps = (stop - start) * last / gaps, (stop - start) * (last / gaps)
    spreads = (rounded(start * last) + rounded(places * step) for step in steps)
    return [xp.where(count > 1, spread, 0.5 * (start + stop) * last) for spread in spreads]


def _pixels(images: Tensor, owners: Tensor, row: Tensor, column: Tensor) -> Tensor:
    _, height, width, _ = sizes(images)
    places = [owners[:, None, None], _index(row, height), _index(column, width)]
    return xp.astype(xp.gather(images, places), xp.float32)


def _blend(images: Tensor, owners: Tensor, y: Tensor, x: Tensor) -> Tensor:
    def between(read: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
        low, high = read(xp.floor(at)), read(xp.ceil(at))
        return low + (high - low) * (at - xp.floor(at))[..., None]

    return between(lambda row: between(partial(_pixels, images, owners, row), x), y)


def _is_inside(images: Tensor, y: Tensor, x: Tensor) -> Tensor:
    bottom, right = (_float(size - 1) for size in sizes(images)[1:3])
    return ((y >= 0) & (y <= bottom) & (x >= 0) & (x <= right))[..., None]


def _tangent_of_crops(_: Tensor, *inputs: Tensor) -> Tensor:
    """The boxes have the gradient of a blend, also where the nearest pixel is taken."""
    _, images, owners, y, x, d_crops, _, _, dy, dx = inputs
    blend = partial(_blend, images, owners)
    down = blend(xp.ceil(y), x) - blend(xp.floor(y), x)
    across = blend(y, xp.ceil(x)) - blend(y, xp.floor(x))
    moved = down * dy[..., None] + across * dx[..., None]
    return d_crops + xp.where(_is_inside(images, y, x), moved, 0)


@op("CropAndResize", "image: T, boxes: float32, box_ind: int32, crop_size: int32 -> crops: float32")
def crop_and_resize(
    images: Tensor,
    boxes: Tensor,
    owners: Tensor,
    size: Tensor,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    expect_rank(images, 4, "the image")
    expect_rank(owners, 1, "box_ind")
    _, height, width, _ = sizes(images)
    rows, columns = entries(size)
    boxes = ensure_sizes(boxes, (*sizes(owners), 4), "the boxes")
    boxes = ensure((rows > 0) & (columns > 0), boxes, "crop_size must be positive, not {}", size)
    boxes = ensure(xp.all(xp.isfinite(boxes)), boxes, "a box is not finite")
    top, left, bottom, right = xp.unstack(boxes, axis=1)
    y, moving_y = _crop_coordinates(top, bottom, height, rows, 1)
    x, moving_x = _crop_coordinates(left, right, width, columns, 2)
    y, x = xp.stop_gradient(y), xp.stop_gradient(x)

    if method == "nearest":
        crops = _pixels(images, owners, round_half_up(y), round_half_up(x))
    else:
        crops = _blend(images, owners, y, x)
    crops = xp.where(_is_inside(images, y, x), crops, extrapolation_value)
    moving = with_tangent(lambda crops, *_: crops, _tangent_of_crops)
    return moving(crops, images, owners, moving_y, moving_x)
