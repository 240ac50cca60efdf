"""Convolutions, each as one matrix product over windows of its input.

A tensor has the shape (batch, *space, channels), and there is a `Window` for each spatial axis.
A transposed convolution with stride s is made of ordinary ones of stride 1 that give s outputs for
each position, from every s-th tap of the filter, so that no zeros are inserted and multiplied.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anabranch.arrays import reductions
from anabranch.arrays.arguments import ensure_sizes, interleave, most, product
from anabranch.arrays.gathering import take
from anabranch.arrays.manipulation import concat, moveaxis, permute_dims, reshape
from anabranch.arrays.signs import checked_size
from anabranch.arrays.slices import pad, slice_axis
from anabranch.primitives import layout
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import SizeLike, filled, same_size, sizes
from anabranch.tracing.staging import stage_call
from anabranch.tracing.tensor import Tensor, is_symbolic_tensor

_FEWEST_COLUMNS = 4


@dataclass(frozen=True)
class Window:
    """How a window moves along one spatial axis."""

    size: SizeLike
    width: int
    stride: int
    dilation: int
    before: SizeLike
    after: SizeLike
    is_same: bool = False  # made by `same`

    @property
    def span(self) -> int:
        return (self.width - 1) * self.dilation + 1

    @property
    def count(self) -> SizeLike:
        """The number of windows."""
        spare = self.before + self.after - self.span + self.stride
        if self.stride == 1 and same_size(spare, 0):
            return self.size
        return checked_size(self.size + spare, "the room for a window") // self.stride

    @classmethod
    def same(cls, size: SizeLike, width: int, stride: int, dilation: int) -> "Window":
        """Padded to give a window for every `stride` elements. An odd one out goes after."""
        last_step = 1 if stride == 1 else (size - 1) % stride + 1
        total = most((width - 1) * dilation + 1 - last_step, 0)
        return cls(size, width, stride, dilation, total // 2, total - total // 2, True)


@dataclass(frozen=True)
class Layer:
    """The attribute `layer` of a call, which tells an exporter that has such an op what it is.

    The simplifier inlines the call. A size that is unknown when compiling is None here.
    """

    kind: str  # the name of the function, such as "correlate", "max_pool" or "relu"
    operands: int
    axes: tuple[Window, ...]


def as_layer(kind: str, axes: list[Window], compute: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    if not is_symbolic_tensor(xs[0]):
        return compute(*xs)

    def known(axis: Window) -> Window:
        return Window(*(x if isinstance(x, int) else None for x in vars(axis).values()))  # type: ignore[arg-type]

    layer = Layer(kind, len(xs), tuple(map(known, axes)))
    return stage_call(xs, lambda params: [compute(*params)], layer=layer)[0]


def patches(x: Tensor, axes: list[Window], fill: float = 0) -> Tensor:
    """Every window, as a view of shape (batch, *positions, *window, channels)."""
    x = pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)], fill)
    for position, axis in reversed(list(enumerate(axes, start=1))):
        moves = {"width": axis.width, "stride": axis.stride, "dilation": axis.dilation}
        x = bind(layout.windows, x, axis.count, axis=position, **moves)
    return moveaxis(x, tuple(range(2, 2 * len(axes) + 1, 2)), window_axes(axes))


def window_axes(axes: list[Window]) -> tuple[int, ...]:
    """Where `patches` puts the axes of the window."""
    return tuple(range(len(axes) + 1, 2 * len(axes) + 1))


def correlate(x: Tensor, filter: Tensor, axes: list[Window]) -> Tensor:
    """`filter` has the shape (*window, input channels of a group, output channels)."""
    return as_layer("correlate", axes, partial(_correlate, axes=axes), x, filter)


def _correlate(x: Tensor, filter: Tensor, axes: list[Window]) -> Tensor:
    *widths, depth, outputs = _filter_shape(filter)
    groups = _groups(sizes(x)[-1], depth, outputs)
    shape = (sizes(x)[0], *(axis.count for axis in axes), outputs)
    if depth == 1 and groups > 1 and outputs // groups < _FEWEST_COLUMNS:
        # Depthwise: the matrices would be too narrow, so multiply across the channels instead.
        taps = reshape(filter, (*widths, groups, outputs // groups))
        total = reductions.sum(
            patches(x, axes)[..., None] * taps, axis=window_axes(axes), dtype=x.dtype
        )
        return reshape(total, shape)
    return _ungrouped(
        _grouped_rows(x, axes, groups, depth) @ _grouped_columns(filter, groups), shape
    )


def correlate_transposed(
    dy: Tensor, filter: Tensor, axes: list[Window], channels: SizeLike
) -> Tensor:
    """The adjoint of `correlate` with respect to its input."""
    compute = partial(_correlate_transposed, axes=axes, channels=channels)
    return as_layer("correlate_transposed", axes, compute, dy, filter)


def _correlate_transposed(
    dy: Tensor, filter: Tensor, axes: list[Window], channels: SizeLike
) -> Tensor:
    *_, depth, outputs = _filter_shape(filter)
    rank, groups, batch = len(axes), _groups(channels, depth, outputs), sizes(dy)[0]
    dy = ensure_sizes(dy, (batch, *(axis.count for axis in axes), outputs), "the gradient")
    strides = [axis.stride for axis in axes]
    counts = [
        size + most((axis.before + axis.size + axis.stride - 1) // axis.stride - size, 0)
        for axis, size in zip(axes, sizes(dy)[1:-1], strict=True)
    ]

    def blocks_of(chosen: list[_Phases]) -> Tensor:
        """(batch, position..., group, phase..., depth), for these phases of the first axes."""
        if len(chosen) < rank:
            parts = [blocks_of([*chosen, each]) for each in _phases(axes[len(chosen)])]
            return concat(parts, axis=rank + 2 + len(chosen))
        shape = (batch, *counts, groups, *(each.taps.shape[1] for each in chosen), depth)
        if not all(each.taps.size for each in chosen):
            return filled(shape, 0, dy.dtype)
        return reshape(_correlate_phases(dy, filter, chosen, counts, groups), shape)

    blocks = blocks_of([])
    order = interleave(range(1, rank + 1), range(rank + 2, 2 * rank + 2))
    blocks = permute_dims(blocks, (0, *order, rank + 1, 2 * rank + 2))
    lengths = [count * stride for count, stride in zip(counts, strides, strict=True)]
    dx = reshape(blocks, (batch, *lengths, groups * depth))
    for position, axis in enumerate(axes, start=1):
        dx = slice_axis(dx, position, axis.before, axis.size)
    return ensure_sizes(dx, (*sizes(dx)[:-1], channels), "the result")


class _Phases(NamedTuple):
    """Neighbouring outputs of a transposed convolution that read the same inputs, on one axis."""

    taps: np.ndarray[Any, Any]  # of the filter, for each of those inputs and each output
    lag: int  # how far the last input is behind the outputs' block
    dilation: int


def _phases(axis: Window) -> list[_Phases]:
    """Each has only taps that exist, as filling them up with zeros would spread a NaN."""

    def taps_of(phase: int) -> list[int]:
        return [t for t in reversed(range(axis.width)) if t * axis.dilation % axis.stride == phase]

    def reach(taps: list[int]) -> tuple[int, int]:
        return len(taps), taps[-1] * axis.dilation // axis.stride if taps else 0

    dilation = axis.dilation // math.gcd(axis.dilation, axis.stride)
    runs = itertools.groupby(map(taps_of, range(axis.stride)), reach)
    return [_Phases(np.array([*run], np.int64).T, lag, dilation) for (_, lag), run in runs]


def _correlate_phases(
    dy: Tensor, filter: Tensor, phases: list[_Phases], counts: list[SizeLike], groups: int
) -> Tensor:
    *_, depth, outputs = _filter_shape(filter)
    rank, axes = len(phases), []
    for position, (each, size) in enumerate(zip(phases, sizes(dy)[1:-1], strict=True)):
        filter = take(filter, each.taps, axis=2 * position)
        width = len(each.taps)
        before = each.lag + (width - 1) * each.dilation
        axes.append(Window(size, width, 1, each.dilation, before, counts[position] - size))
    # (width, phase)..., depth, group, output  ->  width..., output, group, phase..., depth
    filter = reshape(filter, (*sizes(filter)[:-1], groups, outputs // groups))
    widths, own = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    filter = permute_dims(filter, (*widths, 2 * rank + 2, 2 * rank + 1, *own, 2 * rank))
    columns = groups * product([each.taps.shape[1] for each in phases]) * depth
    blocks = correlate(dy, reshape(filter, (*sizes(filter)[: rank + 1], columns)), axes)
    for position, (each, count) in enumerate(zip(phases, counts, strict=True), start=1):
        blocks = slice_axis(blocks, position, 0, count) if each.lag else blocks
    return blocks


def filter_gradient(x: Tensor, dy: Tensor, axes: list[Window], shape: Sequence[int]) -> Tensor:
    """The adjoint of `correlate` with respect to its filter, which has this shape."""
    dy = ensure_sizes(dy, (sizes(x)[0], *(axis.count for axis in axes), shape[-1]), "the gradient")
    groups = _groups(sizes(x)[-1], shape[-2], shape[-1])
    rows = _grouped_rows(x, axes, groups, shape[-2])
    return _ungrouped(rows.mT @ _grouped_columns(dy, groups), shape)


def _filter_shape(filter: Tensor) -> list[int]:
    known = [size for size in filter.shape if size is not None]
    if len(known) < filter.ndim:
        raise UnsupportedError("the shape of a filter must be known when compiling")
    return known


def _groups(channels: SizeLike, depth: int, outputs: int) -> int:
    """A filter with fewer input channels than its input works on each group of them apart."""
    groups = channels // max(depth, 1) if isinstance(channels, int) else 1
    if groups == 0 or outputs % groups:
        raise ValueError(
            f"a filter from {depth} channels to {outputs} does not fit an input of {channels}"
        )
    return groups


def _grouped_rows(x: Tensor, axes: list[Window], groups: int, depth: int) -> Tensor:
    """The windows as the rows of one matrix for each group."""
    x = ensure_sizes(x, (*sizes(x)[:-1], groups * depth), "the input")
    view = patches(x, axes)
    rows, taps = product(sizes(view)[: x.ndim - 1]), product([axis.width for axis in axes])
    if groups == 1:
        return reshape(view, (rows, taps * depth))
    split = moveaxis(reshape(view, (*sizes(view)[:-1], groups, depth)), -2, 0)
    return reshape(split, (groups, rows, taps * depth))


def _grouped_columns(x: Tensor, groups: int) -> Tensor:
    """One matrix for each group of the last axis."""
    rows, columns = product(sizes(x)[:-1]), sizes(x)[-1] // groups
    if groups == 1:
        return reshape(x, (rows, columns))
    return moveaxis(reshape(x, (rows, groups, columns)), 1, 0)


def _ungrouped(x: Tensor, shape: Sequence[SizeLike]) -> Tensor:
    return reshape(moveaxis(x, 0, 1) if x.ndim == 3 else x, tuple(shape))
