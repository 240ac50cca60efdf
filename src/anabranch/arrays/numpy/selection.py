"""Picking elements: by index, by condition, and along diagonals."""

import operator
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import demand, least, many_axes, most, one_axis
from anabranch.arrays.creation import positions
from anabranch.arrays.numpy.common import (
    along,
    array,
    cast,
    flat,
    indices_of,
    length,
    operand,
    vector,
    with_axis,
)
from anabranch.arrays.numpy.table import implements
from anabranch.arrays.numpy.ufunc_methods import reduce
from anabranch.ir.types import BOOL, INT64, is_integer
from anabranch.tracing.shapes import SizeLike, as_size, reshape_to, sizes
from anabranch.tracing.tensor import Tensor


def bounded(indices: Tensor, size: SizeLike, mode: Any) -> Tensor:
    """Indices from 0 to `size`, by one of NumPy's three modes."""
    if mode == "wrap":
        return indices % most(size, 1)
    if mode == "clip":
        return xp.clip(indices, 0, size - 1)
    if mode != "raise":
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', found {mode!r}")
    inside = (indices >= 0) & (indices < size)
    return demand(inside, indices, "an index is out of bounds for size {}", size)


@implements(np.take, method="take")
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Tensor:
    a, axis = with_axis(a, axis)
    indices = indices_of(indices)
    return xp.take(a, indices if mode == "raise" else bounded(indices, length(a, axis), mode), axis)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    arr, axis = with_axis(arr, axis)
    indices = array(indices)
    if not is_integer(indices.dtype):
        raise IndexError(f"indices must be integers, found {indices.dtype}")
    return xp.take_along_axis(arr, indices, axis)


@implements(np.choose, method="choose")
def _choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Tensor:
    index = indices_of(a)
    if isinstance(choices, list | tuple):
        options = [operand(choice) for choice in choices]
        table = xp.stack(
            xp.broadcast_arrays(*(array(x, xp.result_type(*options)) for x in options))
        )
    else:
        table = array(choices)
    index = bounded(index, length(table), mode)
    shape = xp.broadcast_shapes(sizes(index), sizes(table)[1:])
    table = xp.broadcast_to(xp.moveaxis(table, 0, -1), [*shape, length(table)])
    return xp.take_along_axis(table, xp.broadcast_to(index, shape)[..., None])[..., 0]


@implements(np.where)
def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return xp.nonzero(array(condition))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return xp.where(array(condition), *map(operand, choices))


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    conditions, choices = [array(x) for x in condlist], [operand(x) for x in choicelist]
    if len(conditions) != len(choices) or not conditions:
        raise ValueError("select needs as many choices as conditions, and at least one")
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("the conditions of select must be bools")
    result = array(default, xp.result_type(*choices, operand(default)))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = xp.where(condition, array(choice, result.dtype), result)
    return result


implements(np.nonzero, method="nonzero")(lambda a: xp.nonzero(array(a)))
implements(np.flatnonzero)(lambda a: xp.nonzero(flat(a))[0])


@implements(np.argwhere)
def _argwhere(a: Any) -> Tensor:
    a = array(a)
    if a.ndim == 0:
        return xp.zeros([length(xp.nonzero(flat(a))[0]), 0], INT64)
    return xp.stack(xp.nonzero(a), 1)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Tensor:
    return _take(a, xp.nonzero(vector(condition, "the condition"))[0], axis)


implements(method="compress")(
    lambda a, condition, axis=None, out=None: _compress(condition, a, axis)
)
implements(np.extract)(lambda condition, arr: _compress(flat(condition), arr))


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Tensor:
    x, trim = array(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim must hold 'f', 'b' or both, found {trim!r}")
    is_set = x != 0
    for at in many_axes(axis, x.ndim):
        used = xp.any(is_set, [other for other in range(x.ndim) if other != at])
        index = positions(length(used))
        stop = xp.maximum(xp.reduce(xp.where(used, index + 1, 0), "max"), 0)
        start = xp.reduce(xp.where(used, index, length(used)), "min")
        x = x[along(at, slice(start if "f" in trim else None, stop if "b" in trim else None))]
    return x


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    a, offset = array(a), as_size(offset)
    if a.ndim < 2:
        raise ValueError("a diagonal needs an array with at least two axes")
    a = xp.moveaxis(a, (one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)), (-2, -1))
    if isinstance(offset, int):
        return xp.linalg.diagonal(a, offset=offset)
    row, column = most(-offset, 0), most(offset, 0)
    index = positions(most(least(length(a, -2) - row, length(a, -1) - column), 0))
    return a[..., index + row, index + column]


@implements(np.trace, method="trace")
def _trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Tensor:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Tensor:
    v, k = array(v), as_size(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, found {v.ndim} axes")
    rows = xp.pad(v, [(most(-k, 0), most(k, 0))])
    return xp.where(xp.eye(length(rows), k=k, dtype=BOOL), rows[:, None], False)


implements(np.diagflat)(lambda v, k=0: _diag(flat(v), k))


def _as_rows(m: Any) -> Tensor:
    """A vector counts as every row of a square matrix."""
    m = array(m)
    return xp.broadcast_to(m, sizes(m) * 2) if m.ndim == 1 else m


implements(np.tril)(lambda m, k=0: xp.tril(_as_rows(m), k))
implements(np.triu)(lambda m, k=0: xp.triu(_as_rows(m), k))


def _bit_numbers(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', found {bitorder!r}")
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


@implements(np.packbits)
def _packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Tensor:
    a, axis = with_axis(a, axis)
    if a.dtype.kind not in "biu":
        raise TypeError(f"packbits needs integers or bools, found {a.dtype}")
    *rest, size = sizes(bits := xp.moveaxis(cast(a != 0, np.uint8), axis, -1))
    bits = xp.pad(bits, [(0, 0)] * len(rest) + [(0, -size % 8)])
    bits = reshape_to(bits, [*rest, (size + 7) // 8, 8]) << _bit_numbers(bitorder)
    return xp.moveaxis(xp.reduce(bits, "sum", -1), -1, axis)


@implements(np.unpackbits)
def _unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Tensor:
    a, axis = with_axis(a, axis)
    if a.dtype != np.uint8:
        raise TypeError(f"unpackbits needs uint8, found {a.dtype}")
    *rest, size = sizes(a := xp.moveaxis(a, axis, -1))
    bits = reshape_to((a[..., None] >> _bit_numbers(bitorder)) & 1, [*rest, size * 8])
    if count is not None:
        count = operator.index(count)
        bits = demand(-count <= size * 8, bits, "-count is larger than the number of bits")
        bits = xp.pad(bits, [(0, 0)] * len(rest) + [(0, most(count - size * 8, 0))])[..., :count]
    return xp.moveaxis(bits, -1, axis)
