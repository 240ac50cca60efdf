"""Where an array lies in the memory that it shares, once paths that hold different views meet.

Such an array is traced as a buffer of its own. If it outlasts the call beside another part of the
same memory, its placement makes it a view again.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch import arrays as xp
from anabranch.capture.values import C_ORDER, Array, Buffer
from anabranch.capture.views import Box, NumpyArray, Part, Reshape, Shape, Step
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import SizeLike, as_size, same_size, sizes

_UNKNOWN = -1


class Placement(NamedTuple):
    """In elements of the memory, counted in C order."""

    total: SizeLike  # of the memory, or _UNKNOWN if no strides describe the array
    offset: SizeLike
    strides: Shape

    @staticmethod
    def of_integers(integers: Sequence[Any]) -> Placement:
        return Placement(integers[0], integers[1], tuple(integers[2:]))

    def integers(self) -> list[SizeLike]:
        return [self.total, self.offset, *self.strides]

    def positions(self, shape: Shape, arange: Any) -> Any:
        found = self.offset
        for axis, (size, stride) in enumerate(zip(shape, self.strides, strict=True)):
            found = found + arange(size)[(..., *[None] * (len(shape) - 1 - axis))] * stride
        return found


def _dense_strides(shape: Shape) -> Shape:
    return tuple(itertools.accumulate(reversed(shape), operator.mul, initial=1))[-2::-1]


def placement_of(buffer: Buffer) -> Placement:
    shape = sizes(buffer.model)
    return buffer.placement or Placement(math.prod(shape), 0, _dense_strides(shape))


def placement_of_view(array: Array) -> Placement:
    placement, shape = placement_of(array.buffer), sizes(array.buffer.model)
    for step in array.steps:
        joins_axes = isinstance(step, Reshape) and _joins_axes(shape, step)
        if isinstance(step, Part) or (joins_axes and array.buffer.order() != C_ORDER):
            return Placement(_UNKNOWN, 0, (0,) * array.ndim)
        placement, shape = _after(step, placement, shape), step.shape
    return placement


def _joins_axes(before: Shape, step: Reshape) -> bool:
    old, new = ([n for n in shape if not same_size(n, 1)] for shape in (before, step.shape))
    return len(old) > 1 and not (len(old) == len(new) and all(map(same_size, old, new)))


def _after(step: Step, placement: Placement, shape: Shape) -> Placement:
    total, offset, strides = placement
    if isinstance(step, Box):
        offset = sum(map(operator.mul, step.starts, strides), offset)
        shown = [0 if axis is None else strides[axis] * step.steps[axis] for axis in step.axes]
        return Placement(total, offset, tuple(shown))
    positions = step.read(xp.asarray(placement.positions(shape, xp.arange)))
    flat = xp.concat([xp.reshape(positions, -1), [0]])  # so that an empty one can be read too
    count = math.prod(step.shape)
    neighbours = [flat[xp.minimum(each, count)] for each in _dense_strides(step.shape)]
    return Placement(total, as_size(flat[0]), tuple(as_size(x - flat[0]) for x in neighbours))


def host_positions(placement: Placement, shape: Shape) -> NumpyArray:
    """For a placement of plain integers, after a run."""
    if placement.total == _UNKNOWN:
        raise UnsupportedError(
            "on the path taken, an array that outlasts the call is a view whose place in memory"
            " is not known. Return a .copy() of it."
        )
    return np.asarray(placement.positions(shape, np.arange))
