"""Reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import product
from anabranch.arrays.control import cond, scan
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.arithmetic import divide
from anabranch.importers.tensorflow.ops.common import (
    Size,
    axis_of,
    ensure,
    entries,
    expect,
    is_size_vector,
    passing_over_nan,
)
from anabranch.importers.tensorflow.ops.registry import UnknownInputError, op
from anabranch.ir.types import is_inexact, is_unsigned
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, known_value

Reducer = Callable[[Tensor, tuple[int, ...], bool], Tensor]

_REDUCTION = "input: T, reduction_indices: Tidx=int32 -> output: T"
_LOGICAL = "input: bool, reduction_indices: Tidx=int32 -> output: bool"
_SEARCH = "input: T, dimension: known Tidx=int32 -> output: output_type=int64"
_RUNNING = "x: T, axis: known Tidx=int32 -> out: T"


def _reduction(name: str, signature: str = _REDUCTION) -> Callable[[Reducer], Reducer]:
    def declare(reducer: Reducer) -> Reducer:
        @op(name, signature)
        def reduce(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
            known = known_value(axes)
            if known is None:
                if not keep_dims:
                    raise UnknownInputError(
                        f"the axes of {name} must be known when compiling, unless keep_dims is set"
                    )
                return _reduce_chosen_axes(reducer, x, axes)
            chosen = [axis_of(axis, x.ndim) for axis in known.ravel().tolist()]
            expect(len(set(chosen)) == len(chosen), f"the axes {known.tolist()} repeat")
            return reducer(x, tuple(chosen), keep_dims) if chosen else x

        return reducer

    return declare


def _reduce_chosen_axes(reducer: Reducer, x: Tensor, axes: Tensor) -> Tensor:
    """Gradients compute their axes from run-time shapes, so each axis gets a branch."""
    valid = xp.all((axes >= -x.ndim) & (axes < x.ndim))
    x = ensure(valid, x, f"the axes {{}} are out of range for rank {x.ndim}", axes)

    def reduce_if_chosen(x: Tensor, axis: int) -> Tensor:
        chosen = xp.any((axes == axis) | (axes == axis - x.ndim))
        return cond(chosen, lambda: reducer(x, (axis,), True), lambda: x)

    for axis in range(x.ndim):
        x = reduce_if_chosen(x, axis)
    return x


@_reduction("Sum")
def total(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    return xp.sum(x, axis=axes, dtype=x.dtype, keepdims=keep)


@_reduction("Prod")
def multiply_all(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    if is_size_vector(x):
        result = xp.astype(xp.asarray(product(entries(x))), x.dtype)
        return result[None] if keep else result
    return xp.prod(x, axis=axes, dtype=x.dtype, keepdims=keep)


@_reduction("Mean")
def mean(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    wide = (
        x if is_inexact(x.dtype) else xp.astype(x, xp.uint64 if is_unsigned(x.dtype) else xp.int64)
    )
    count = xp.astype(xp.asarray(product([sizes(x)[axis] for axis in axes])), wide.dtype)
    count = count if is_inexact(x.dtype) else xp.maximum(count, 1)
    return xp.astype(divide(total(wide, axes, keep), count), x.dtype)


@_reduction("Max")
@_reduction("Any", _LOGICAL)
def largest(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    return xp.reduce(x, "max", axes, keep)


@_reduction("Min")
@_reduction("All", _LOGICAL)
def smallest(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    return xp.reduce(x, "min", axes, keep)


@op("EuclideanNorm", _REDUCTION.replace("Tidx", "known Tidx"))
def euclidean_norm(x: Tensor, axes: int | list[int], *, keep_dims: bool = False) -> Tensor:
    chosen = (axes,) if isinstance(axes, int) else tuple(axes)
    return xp.astype(xp.sqrt(total(x * xp.conj(x), chosen, keep_dims)), x.dtype)


# NaN never wins a search in TensorFlow, and always does in NumPy.
@op("ArgMax", _SEARCH)
def argmax(x: Tensor, axis: int, *, output_type: Any = xp.int64) -> Tensor:
    x = passing_over_nan(x, "max")
    return xp.astype(xp.argmax(x, axis=axis_of(axis, x.ndim)), output_type)


@op("ArgMin", _SEARCH)
def argmin(x: Tensor, axis: int, *, output_type: Any = xp.int64) -> Tensor:
    x = passing_over_nan(x, "min")
    return xp.astype(xp.argmin(x, axis=axis_of(axis, x.ndim)), output_type)


def _running(name: str, accumulate: Callable[[Tensor, int], Tensor], start: float) -> None:
    @op(name, _RUNNING)
    def run(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        axis = axis_of(axis, x.ndim)
        length: Size = sizes(x)[axis]
        x = xp.flip(x, axis=axis) if reverse else x
        if exclusive:
            x = slice_axis(pad_axis(x, axis, 1, 0, start), axis, 0, length)
        x = accumulate(x, axis)
        return xp.flip(x, axis=axis) if reverse else x


def _running_logsumexp(x: Tensor, axis: int) -> Tensor:
    def step(so_far: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        so_far = xp.logaddexp(so_far, row)
        return so_far, so_far

    rows = xp.moveaxis(x, axis, 0)
    _, totals = scan(step, xp.full(sizes(rows)[1:], -math.inf, dtype=x.dtype), rows)
    return xp.moveaxis(totals, 0, axis)


_running("Cumsum", lambda x, axis: xp.cumulative_sum(x, axis=axis, dtype=x.dtype), 0)
_running("Cumprod", lambda x, axis: xp.cumulative_prod(x, axis=axis, dtype=x.dtype), 1)
_running("CumulativeLogsumexp", _running_logsumexp, -math.inf)
