"""`np.pad`. Each mode extends the end of a last axis; the start is the end of the reversed one."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import demand, most, one_axis, replaced
from anabranch.arrays.creation import positions
from anabranch.arrays.numpy.common import array, cast, length, refusal
from anabranch.arrays.numpy.creation import linspace
from anabranch.arrays.numpy.quantiles import median
from anabranch.arrays.numpy.reductions import largest, mean, smallest
from anabranch.arrays.numpy.table import implements
from anabranch.ir.types import FLOAT64, is_integer
from anabranch.tracing.shapes import SizeLike, as_size, same_size, sizes
from anabranch.tracing.tensor import Tensor


def _mirrored(repeats_edge: bool, x: Tensor, width: SizeLike, kind: str) -> Tensor:
    size = length(x, -1)
    half = most(size - 1 + repeats_edge, 1)
    turns, step = divmod(positions(width), half)
    is_back = turns % 2 == 0
    index = xp.where(is_back, size - 2 + repeats_edge - step, step + 1 - repeats_edge)
    values = xp.take(x, xp.clip(index, 0, size - 1), -1)
    if kind != "odd":
        return values
    first, last = x[..., :1], x[..., -1:]
    rise = xp.astype((turns + 1) // 2 * 2, x.dtype) * (last - first)
    values = xp.where(is_back, 2 * last - values, values)
    return xp.where(turns > 0, values + rise, values)


def _statistic(measure: Callable[..., Tensor], x: Tensor, width: SizeLike, span: Any) -> Tensor:
    if span is not None:
        span = as_size(span)
        x = demand(span >= 0, x, "stat_length cannot be negative")
        x = x[..., most(length(x, -1) - span, 0) :]
    value = measure(x, -1, keepdims=True)
    return cast(xp.round(value) if is_integer(x.dtype) else value, x.dtype)


def _ramp(x: Tensor, width: SizeLike, end: Any) -> Tensor:
    ramp = linspace(array(end, FLOAT64), x[..., -1], width, endpoint=False, dtype=x.dtype, axis=-1)
    return xp.flip(ramp, -1)


# For each mode: what it puts after the end, its option, and the option's default.
_MODES: dict[str, tuple[Callable[..., Tensor], str | None, Any]] = {
    "constant": (lambda x, width, fill: cast(array(fill), x.dtype), "constant_values", 0),
    "empty": (lambda x, width, _: xp.zeros((), x.dtype), None, None),
    "edge": (lambda x, width, _: x[..., -1:], None, None),
    "wrap": (
        lambda x, width, _: xp.take(x, positions(width) % most(length(x, -1), 1), -1),
        None,
        None,
    ),
    "reflect": (functools.partial(_mirrored, False), "reflect_type", "even"),
    "symmetric": (functools.partial(_mirrored, True), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (functools.partial(_statistic, largest), "stat_length", None),
    "minimum": (functools.partial(_statistic, smallest), "stat_length", None),
    "mean": (functools.partial(_statistic, mean), "stat_length", None),
    "median": (functools.partial(_statistic, median), "stat_length", None),
}


def _nested(x: Any) -> Any:
    """Lists of scalars, so that those known now stay known."""
    if isinstance(x, list | tuple) or (hasattr(x, "ndim") and x.ndim):
        return [_nested(item) for item in x]
    return x


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """Broadcasts to a (before, after) pair for each axis."""
    rows = _nested(value)
    rows = rows if isinstance(rows, list) else [rows]
    rows = rows if rows and isinstance(rows[0], list) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"expected a value, a pair, or a pair for each of {rank} axes")
    return [row * (2 // len(row)) for row in rows] * (rank if len(rows) == 1 else 1)


def _widths(pad_width: Any, rank: int) -> list[list[SizeLike]]:
    if isinstance(pad_width, dict):
        given = {one_axis(axis, rank): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [given.get(axis, [0, 0]) for axis in range(rank)]
    message = "cannot pad by a negative amount, found {}"
    pairs = [[as_size(width) for width in pair] for pair in _pairs(pad_width, rank)]
    return [[demand(width >= 0, width, message, width) for width in pair] for pair in pairs]


_as_array = array  # `pad` has a parameter of that name


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    if callable(mode):
        raise refusal("a function as the mode", "Pad with a constant, and write the edges.")
    if mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}")
    extend, option, default = _MODES[mode]
    if set(kwargs) - {option}:
        raise ValueError(f"the mode {mode!r} does not take {sorted(set(kwargs) - {option})}")
    x, value = _as_array(array), kwargs.get(option or "", default)
    widths = _widths(pad_width, x.ndim)
    if mode == "constant" and _as_array(value).ndim == 0:
        return xp.pad(x, [(before, after) for before, after in widths], extend(x, 0, value))
    for axis, (pair, options) in enumerate(zip(widths, _pairs(value, x.ndim), strict=True)):
        lines = xp.moveaxis(x, axis, -1)
        if mode not in ("constant", "empty"):
            has_source = (length(lines, -1) > 0) | (pair[0] + pair[1] == 0)
            lines = demand(has_source, lines, "an empty axis can only be padded with a constant")
        parts = [x]
        for is_after, (width, setting) in enumerate(zip(pair, options, strict=True)):
            if not same_size(width, 0):
                part = extend(lines if is_after else xp.flip(lines, -1), width, setting)
                part = xp.broadcast_to(part, replaced(sizes(lines), x.ndim - 1, width))
                part = xp.moveaxis(part if is_after else xp.flip(part, -1), -1, axis)
                parts.insert(2 * is_after, part)
        x = xp.concat(parts, axis)
    return x
