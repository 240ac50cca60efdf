"""Coordinate grids and arrays of indices."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import as_shape, demand, most, product, replaced, with_sizes
from anabranch.arrays.creation import positions
from anabranch.arrays.numpy.common import array, cast, check_order, flat, length, operand, vector
from anabranch.arrays.numpy.creation import arange, tri
from anabranch.arrays.numpy.selection import bounded
from anabranch.arrays.numpy.table import implements, implements_subscript
from anabranch.ir.types import BOOL, FLOAT64, INT64, is_exact
from anabranch.tracing.shapes import as_size, reshape_to
from anabranch.tracing.tensor import Tensor


def _open(vectors: list[Tensor]) -> tuple[Tensor, ...]:
    """Each along an axis of its own."""
    ones = [1] * len(vectors)
    return tuple(reshape_to(x, replaced(ones, at, length(x))) for at, x in enumerate(vectors))


@implements(np.meshgrid)
def _meshgrid(
    *xi: Any, copy: bool = True, sparse: Any = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', found {indexing!r}")
    grids = _open([flat(x) for x in xi])
    if indexing == "xy" and len(grids) > 1:
        grids = tuple(xp.moveaxis(grid, 0, 1) for grid in grids)
    return grids if sparse else xp.broadcast_arrays(*grids)


@implements(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    grids = _open([cast(positions(size), dtype) for size in as_shape(dimensions)])
    if sparse:
        return grids
    return xp.stack(xp.broadcast_arrays(*grids)) if grids else xp.zeros(0, dtype)


@implements(np.fromfunction)
def _fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return function(*xp.broadcast_arrays(*_indices(shape, dtype, sparse=True)), **kwargs)


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Tensor, ...]:
    def as_index(x: Any) -> Tensor:
        is_empty = isinstance(x, list | tuple) and not x
        x = vector(x, "a cross index", INT64 if is_empty else None)
        return xp.nonzero(x)[0] if x.dtype == BOOL else x

    return _open([as_index(x) for x in args])


def _bounds(part: slice) -> tuple[Tensor, Tensor, Any]:
    """A complex step is the number of points, with the stop among them."""
    step = 1 if part.step is None else part.step
    start, stop = operand(0 if part.start is None else part.start), operand(part.stop)
    return start, stop, step if isinstance(step, complex) else operand(step)


def points_asked(step: Any) -> Any:
    """The number of points that a slice's step asks for, or None if it is a distance."""
    if isinstance(step, complex):
        return int(abs(step))
    if isinstance(step, Tensor) and step.dtype.kind == "c":
        return as_size(xp.astype(xp.abs(step), INT64))
    return None


def _grid_line(start: Tensor, stop: Tensor, step: Any, dtype: Any) -> Tensor:
    points = points_asked(step)
    if points is not None:
        step = (stop - start) / most(points - 1, 1)
    elif is_exact(dtype):
        return arange(start, stop, step, dtype)
    else:
        points = as_size(xp.whole_number(xp.ceil((stop - start) / step)))
    return xp.astype(positions(points), dtype) * step + start


def _grid(key: Any, sparse: bool) -> Any:
    if isinstance(key, slice):
        start, stop, step = _bounds(key)
        is_counted = points_asked(step) is not None
        return _grid_line(start, stop, step, FLOAT64) if is_counted else arange(start, stop, step)
    bounds = [_bounds(part) for part in key]
    numbers = [x if points_asked(x) is None else 1.0 for each in bounds for x in each]
    dtype = xp.result_type(0, *numbers)
    grids = _open([_grid_line(*each, dtype) for each in bounds])
    return grids if sparse else xp.stack(xp.broadcast_arrays(*grids))


implements_subscript(np.mgrid, "numpy.mgrid")(functools.partial(_grid, sparse=False))
implements_subscript(np.ogrid, "numpy.ogrid")(functools.partial(_grid, sparse=True))


@implements(np.diag_indices)
def _diag_indices(n: Any, ndim: Any = 2) -> tuple[Tensor, ...]:
    return (arange(n),) * operator.index(ndim)


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> tuple[Tensor, ...]:
    arr = array(arr)
    if arr.ndim < 2:
        raise ValueError("the array must have at least two axes")
    arr = with_sizes(arr, [length(arr)] * arr.ndim, "the axes differ in size: {} and {}")
    return _diag_indices(length(arr), arr.ndim)


def _triangle_indices(n: Any, k: Any, m: Any, lower: bool) -> tuple[Tensor, ...]:
    n, k, m = map(as_size, (n, k, n if m is None else m))
    found = xp.nonzero(tri(n, m, k, BOOL) if lower else ~tri(n, m, k - 1, BOOL))
    if not all(isinstance(size, int) for size in (n, k, m)):
        return found
    n, m = max(n, 0), max(m, 0)
    below = int(np.clip(np.arange(n) + k + lower, 0, m).sum())
    return tuple(reshape_to(index, [below if lower else n * m - below]) for index in found)


implements(np.tril_indices)(lambda n, k=0, m=None: _triangle_indices(n, k, m, lower=True))
implements(np.triu_indices)(lambda n, k=0, m=None: _triangle_indices(n, k, m, lower=False))


def _triangle_indices_from(arr: Any, k: Any, lower: bool) -> tuple[Tensor, ...]:
    arr = array(arr)
    if arr.ndim != 2:
        raise ValueError(f"the array must have two axes, found {arr.ndim}")
    return _triangle_indices(length(arr), k, length(arr, 1), lower)


implements(np.tril_indices_from)(lambda arr, k=0: _triangle_indices_from(arr, k, lower=True))
implements(np.triu_indices_from)(lambda arr, k=0: _triangle_indices_from(arr, k, lower=False))


def _coordinates(x: Any) -> Tensor:
    x = array(x)
    if not is_exact(x.dtype):
        raise TypeError(f"indices must be integers, found {x.dtype}")
    return xp.astype(x, INT64)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Tensor, ...]:
    shape, turn = as_shape(shape), -1 if check_order(order, "CF") == "C" else 1
    rest, found = bounded(_coordinates(indices), product(shape), "raise"), []
    for size in shape[::turn]:
        rest, index = divmod(rest, most(size, 1))
        found.append(index)
    return tuple(found[::turn])


@implements(np.ravel_multi_index)
def _ravel_multi_index(
    multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C"
) -> Tensor:
    shape, turn = as_shape(dims), 1 if check_order(order, "CF") == "C" else -1
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    total = array(0)
    for index, size, how in list(zip(multi_index, shape, modes, strict=True))[::turn]:
        size = demand(size > 0, size, "a shape with no elements has no indices")
        total = total * size + bounded(_coordinates(index), size, how)
    return total
