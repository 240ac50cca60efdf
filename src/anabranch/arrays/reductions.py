"""Reductions and running totals."""

from typing import Any

import numpy as np

from anabranch.arrays import arithmetic
from anabranch.arrays.arguments import (
    Axes,
    demand,
    flattened,
    many_axes,
    most,
    one_axis,
    product,
    replaced,
    static_int,
)
from anabranch.arrays.dtypes import astype
from anabranch.arrays.logic import truth
from anabranch.arrays.manipulation import concat
from anabranch.arrays.slices import slice_axis
from anabranch.ir.types import FLOAT16, FLOAT64, INT64, is_bool, is_exact, is_unsigned
from anabranch.primitives import reductions
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import SizeLike, broadcast_to, filled, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumulative_prod", "cumulative_sum", "diff",
    "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def _kept(result: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return reshape_to(result, [1 if at in axes else size for at, size in enumerate(sizes(x))])


@recordable
def reduce(x: Any, kind: str, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A "sum", "prod", "max" or "min" in the dtype of `x`. No elements give the identity."""
    x = to_tensor(x)
    axes = tuple(sorted(many_axes(axis, x.ndim)))
    result = bind(reductions.reduce, x, axes=axes, kind=kind)
    return _kept(result, x, axes) if keepdims else result


def _count(x: Tensor, axis: Axes) -> SizeLike:
    return product([sizes(x)[at] for at in many_axes(axis, x.ndim)])


def _widened(x: Any, dtype: Any) -> Tensor:
    """`x` in the dtype of its total: by default, integers become 64 bits wide."""
    x = to_tensor(x)
    if dtype is None:
        dtype = np.uint64 if is_unsigned(x.dtype) else INT64 if is_exact(x.dtype) else x.dtype
    return astype(x, dtype)


def _not_empty(x: Any, axis: Axes, name: str) -> Tensor:
    x = to_tensor(x)
    return demand(
        _count(x, axis) > 0, x, f"{name} needs at least one element, but an axis is empty"
    )


@recordable
def sum(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum over these axes, or over all."""
    return reduce(_widened(x, dtype), "sum", axis, keepdims)


@recordable
def prod(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product over these axes, or over all."""
    return reduce(_widened(x, dtype), "prod", axis, keepdims)


@recordable
def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one."""
    return reduce(_not_empty(x, axis, "max"), "max", axis, keepdims)


@recordable
def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one."""
    return reduce(_not_empty(x, axis, "min"), "min", axis, keepdims)


@recordable
def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return reduce(truth(x), "min", axis, keepdims)


@recordable
def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return reduce(truth(x), "max", axis, keepdims)


@recordable
def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero."""
    return sum(truth(x), axis, keepdims=keepdims)


@recordable
def mean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The average. That of no elements is NaN."""
    (x,) = arithmetic.as_floats(x, smallest=FLOAT64)
    if x.dtype == FLOAT16:  # its sum may not fit
        return astype(mean(astype(x, np.float32), axis, keepdims=keepdims), FLOAT16)
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


@recordable
def var(x: Any, /, axis: Axes = None, *, correction: Any = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the squared deviations, divided by their number less `correction`."""
    (x,) = arithmetic.as_floats(x, smallest=FLOAT64)
    deviations = x - mean(x, axis, keepdims=True)
    squares = sum(arithmetic.squared_magnitude(deviations), axis, keepdims=keepdims)
    return squares / astype(arithmetic.maximum(_count(x, axis) - correction, 0), squares.dtype)


@recordable
def std(x: Any, /, axis: Axes = None, *, correction: Any = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return arithmetic.sqrt(var(x, axis, correction=correction, keepdims=keepdims))


def _arg_extreme(x: Any, kind: str, axis: int | None, keepdims: bool) -> Tensor:
    x = _not_empty(x, axis, f"arg{kind}")
    if axis is None:
        result = bind(reductions.arg_reduce, flattened(x), axis=0, kind=kind)
    else:
        result = bind(reductions.arg_reduce, x, axis=one_axis(axis, x.ndim), kind=kind)
    return _kept(result, x, many_axes(axis, x.ndim)) if keepdims else result


@recordable
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or of the first NaN."""
    return _arg_extreme(x, "max", axis, keepdims)


@recordable
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, or of the first NaN."""
    return _arg_extreme(x, "min", axis, keepdims)


def _running(x: Tensor, kind: str, axis: int | None, include_initial: bool) -> Tensor:
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"a running total of shape {x.shape} needs an axis")
        x, axis = flattened(x), 0
    axis = one_axis(axis, x.ndim)
    totals = bind(reductions.cumulate, x, axis=axis, kind=kind)
    if not include_initial:
        return totals
    initial = filled(replaced(sizes(x), axis, 1), reductions.identity(kind, x.dtype), x.dtype)
    return concat([initial, totals], axis)


@recordable
def cumulative_sum(
    x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis."""
    return _running(_widened(x, dtype), "sum", axis, include_initial)


@recordable
def cumulative_prod(
    x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis."""
    return _running(_widened(x, dtype), "prod", axis, include_initial)


@recordable
def diff(
    x: Any, /, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None
) -> Tensor:
    """The differences between neighbours along an axis, taken `n` times."""
    x, n = to_tensor(x), static_int(n, "n")
    axis = one_axis(axis, x.ndim)
    if n < 0:
        raise ValueError(f"n cannot be negative, found {n}")
    parts = [to_tensor(part) for part in (prepend, x, append) if part is not None]
    edge = replaced(sizes(x), axis, 1)
    x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        count = most(sizes(x)[axis] - 1, 0)
        later, earlier = slice_axis(x, axis, 1, count), slice_axis(x, axis, 0, count)
        x = later != earlier if is_bool(x.dtype) else later - earlier
    return x
