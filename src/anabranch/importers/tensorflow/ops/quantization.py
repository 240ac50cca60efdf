"""Rounding to evenly spaced levels. A quantized type is the integer type that stores it."""

from typing import Any, Literal

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.importers.tensorflow.ops.common import (
    axis_of,
    ensure,
    expect,
    expect_rank,
    round_half_up,
    rounded,
    single,
)
from anabranch.importers.tensorflow.ops.derivatives import with_tangent
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Mode = Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"]

_RANGE = "min_range: float32, max_range: float32"
_SIMULATED = "input: T, input_min: T, input_max: T"


@op("FakeQuantWithMinMaxArgs", "inputs: float32 -> outputs: float32")
def fake_quantize_fixed(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    low, high = (xp.asarray(limit, dtype=xp.float32) for limit in (min, max))
    return fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@op(
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
    "inputs: float32, min: float32, max: float32 -> outputs: float32",
)
def fake_quantize(
    x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Rounds to evenly spaced levels, shifted so that zero is one of them."""
    expect_rank(high, low.ndim, "max")
    first, last = int(narrow_range), 2**num_bits - 1

    def grid(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        step = (high - low) / (last - first)
        zero = xp.floor(xp.clip(first - low / step, first, last) + 0.5)
        return (first - zero) * step, (last - zero) * step, step

    def quantize(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        bottom, top, step = grid(low, high)
        level = xp.floor((xp.clip(x, bottom, top) - bottom) * ((last - first) / (high - low)) + 0.5)
        return xp.where((low == 0) & (high == 0), 0, level * step + bottom)

    def tangent(_: Tensor, x: Tensor, low: Tensor, high: Tensor, *changes: Tensor) -> Tensor:
        bottom, top, _ = grid(low, high)  # NaN for an empty range, which lets all of x through
        return xp.where(x < bottom, changes[1], xp.where(x > top, changes[2], changes[0]))

    return with_tangent(quantize, tangent)(x, low, high)


def _along(x: Tensor, limit: Tensor, axis: int) -> Tensor:
    """One limit for each slice of `x` along an axis, or with -1 for all of it."""
    if axis == -1:
        return single(limit, "a limit of the range")
    limit = ensure_sizes(limit, (sizes(x)[axis_of(axis, x.ndim)],), "a limit of the range")
    return xp.reshape(limit, (-1, *[1] * (x.ndim - 1 - axis)))


def _round_away(x: Tensor) -> Tensor:
    return xp.copysign(round_half_up(abs(x)), x)


def _scales(low: Tensor, high: Tensor, first: Any, last: Any) -> tuple[Tensor, Tensor]:
    """The largest factors that keep each end of a range within the levels."""
    largest = np.finfo(low.dtype).max
    pairs = (first, low), (last, high)
    below, above = (xp.where(level * end > 0, level / end, largest) for level, end in pairs)
    return below, above


def _simulate(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    bits: Any,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
    round_mode: str = "HALF_TO_EVEN",
) -> Tensor:
    """`x` at the nearest multiple of a step."""
    x = ensure((bits > 0) & (bits < 63 - signed_input), x, "num_bits is out of range: {}", bits)
    count = xp.astype(xp.asarray(1, dtype=xp.int64) << (bits - signed_input), x.dtype)
    first, last = (narrow_range - count) * signed_input, count - 1
    if range_given:
        low, high = _along(x, low, axis), _along(x, high, axis)
        x = ensure(xp.all(low <= high), x, "the range from {} to {} is empty", low, high)
    else:
        kept = axis if axis == -1 else axis_of(axis, x.ndim)
        others = tuple(at for at in range(x.ndim) if at != kept)
        low, high = (xp.reduce(x, kind, others, keepdims=True) for kind in ("min", "max"))
    below, above = _scales(low, high, first, last)
    by_low = below < above
    step = xp.where(by_low, low / first, high / last)
    if range_given:
        x = xp.clip(x, xp.where(by_low, low, first * step), xp.where(by_low, last * step, high))
    level = rounded(x * xp.minimum(below, above))
    return (round_half_up(level) if round_mode == "HALF_UP" else xp.round(level)) * step


def _simulation_options(
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: Literal["HALF_TO_EVEN", "HALF_UP"] = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> None:
    """The attributes of QuantizeAndDequantizeV2 and V4."""


@op("QuantizeAndDequantizeV3", f"{_SIMULATED}, num_bits: int32 -> output: T")
def simulate_by_input(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    bits: Tensor,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    options = {"signed_input": signed_input, "range_given": range_given, "axis": axis}
    return _passing(x, low, high, single(bits, "num_bits"), narrow_range=narrow_range, **options)


def _passing(*inputs: Tensor, **options: Any) -> Tensor:
    """The gradient goes straight through."""
    return with_tangent(lambda *xs: _simulate(*xs, **options), lambda _, *xs: xs[4])(*inputs)


@op("QuantizeAndDequantizeV2", f"{_SIMULATED} -> output: T", like=_simulation_options)
def simulate(x: Tensor, low: Tensor, high: Tensor, *, num_bits: int, **options: Any) -> Tensor:
    return _passing(x, low, high, xp.asarray(num_bits), **options)


@op("QuantizeAndDequantizeV4", f"{_SIMULATED} -> output: T", like=_simulation_options)
def simulate_within(x: Tensor, low: Tensor, high: Tensor, **options: Any) -> Tensor:
    """The gradient goes through only within the limits, even if they are not the range."""

    def tangent(_: Tensor, x: Tensor, low: Tensor, high: Tensor, dx: Tensor, *__: Tensor) -> Tensor:
        return within_limits(dx, x, low, high, axis=options["axis"])[0]

    return with_tangent(lambda *xs: simulate(*xs, **options), tangent)(x, low, high)


@op(
    "QuantizeAndDequantizeV4Grad",
    f"gradients: T, {_SIMULATED}"
    " -> input_backprop: T, input_min_backprop: T, input_max_backprop: T",
)
def within_limits(
    dy: Tensor, x: Tensor, low: Tensor, high: Tensor, *, axis: int = -1
) -> tuple[Tensor, Tensor, Tensor]:
    inside = (x >= _along(x, low, axis)) & (x <= _along(x, high, axis))
    return xp.where(inside, dy, 0), xp.zeros_like(low), xp.zeros_like(high)


def _levels(dtype: Any, is_narrow: bool) -> tuple[float, float]:
    expect(dtype.kind in "iu", f"{dtype} is not a quantized type")
    return float(np.iinfo(dtype).min + is_narrow), float(np.iinfo(dtype).max)


@op(
    "QuantizeV2", f"input: float32, {_RANGE} -> output: T, output_min: float32, output_max: float32"
)
def quantize(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    T: Any,
    mode: Mode = "MIN_COMBINED",
    round_mode: Literal["HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"] = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> tuple[Tensor, Tensor, Tensor]:
    first, last = _levels(T, narrow_range and mode == "SCALED")
    low, high = _along(x, low, axis), _along(x, high, axis)
    x = ensure(~xp.any(high < low), x, "the range from {} to {} is empty", low, high)
    least = rounded(xp.maximum(xp.maximum(abs(low), abs(high)), 1) * ensure_minimum_range)
    low = xp.minimum(low, 0)
    high = xp.maximum(xp.maximum(high, low + least), 0)
    scale = (last - first) / (high - low)
    if mode == "SCALED":
        scale = xp.minimum(*_scales(low, high, first, last))
        low, high = first / scale, last / scale
        nearest = xp.round if round_mode == "HALF_TO_EVEN" else _round_away
        level = nearest(rounded(xp.clip(x, low, high) * scale))
    elif mode == "MIN_FIRST":
        level = _round_away(rounded(x * scale)) - (_round_away(rounded(low * scale)) - first)
    else:
        level = _round_away(rounded((xp.clip(x, low, high) - low) * scale) + first)
    shape = () if axis == -1 else (-1,)
    return xp.astype(level, T), xp.reshape(low, shape), xp.reshape(high, shape)


@op("Dequantize", f"input: T, {_RANGE} -> output: dtype=float32")
def dequantize(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    mode: Mode = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    first, last = _levels(x.dtype, narrow_range and mode == "SCALED")
    low, high, level = _along(x, low, axis), _along(x, high, axis), xp.astype(x, xp.float32)
    if mode == "SCALED":
        return level * (
            xp.maximum(low / first, high / last) if x.dtype.kind == "i" else high / last
        )
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = xp.where(low == high, low, _round_away(low / step) * step)
    return (level - first) * step + low
