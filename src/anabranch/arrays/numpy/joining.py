"""Joining arrays and splitting them, and inserting and deleting along an axis."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import as_sequence, demand, one_axis, replaced, with_sizes
from anabranch.arrays.creation import positions
from anabranch.arrays.gathering import position
from anabranch.arrays.numpy.common import (
    along,
    array,
    at_least,
    cast,
    flat,
    indices_of,
    is_python_number,
    length,
    operand,
    refusal,
    with_axis,
)
from anabranch.arrays.numpy.creation import arange, linspace
from anabranch.arrays.numpy.grids import points_asked
from anabranch.arrays.numpy.shapes import at_least_3d
from anabranch.arrays.numpy.table import implements, implements_subscript
from anabranch.arrays.slices import slice_axis
from anabranch.ir.types import BOOL, INT64, is_integer
from anabranch.tracing.shapes import reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, known_value


def _parts(arrays: Any, dtype: Any = None, casting: str = "same_kind") -> list[Tensor]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("the arrays to join must come in a sequence, such as a list or a tuple")
    parts = [array(part) for part in arrays]
    if not parts:
        raise ValueError("need at least one array to join")
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else dtype
    return [cast(part, dtype, casting) for part in parts]


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    if isinstance(arrays, Tensor) and arrays.ndim > 1:  # its length may be unknown
        x = cast(arrays, arrays.dtype if dtype is None else dtype, casting)
        x = demand(length(x) > 0, x, "need at least one array to join")
        if axis is None:
            return flat(x)
        axis = one_axis(axis, x.ndim - 1)
        rest = sizes(x)[1:]
        return reshape_to(xp.moveaxis(x, 0, axis), replaced(rest, axis, length(x) * rest[axis]))
    if axis is None and dtype is None and isinstance(arrays, list | tuple) and arrays:
        dtype = xp.result_type(*map(operand, arrays))  # only here are Python's numbers weak
        arrays = [array(part, dtype) if is_python_number(part) else part for part in arrays]
    parts = _parts(arrays, dtype, casting)
    if axis is not None and {part.ndim for part in parts} != {max(parts[0].ndim, 1)}:
        ranks = ", ".join(str(part.ndim) for part in parts)
        raise ValueError(
            f"the arrays to join need the same number of axes, and not 0: found {ranks}"
        )
    return xp.concat(parts, axis)


@implements(np.stack)
def _stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    if isinstance(arrays, Tensor) and arrays.ndim:
        x = cast(arrays, arrays.dtype if dtype is None else dtype, casting)
        return xp.moveaxis(demand(length(x) > 0, x, "need at least one array to stack"), 0, axis)
    return xp.stack(_parts(arrays, dtype, casting), axis)


def _joined(tup: Any, shaped: Any, axis: int, **options: Any) -> Tensor:
    """Concatenates, once `shaped` has given each part its axes. A negative axis is as hstack's."""
    if isinstance(tup, Tensor) and tup.ndim:
        part = shaped(xp.zeros(sizes(tup)[1:]))
        parts: Any = reshape_to(tup, [length(tup), *sizes(part)])
    else:
        parts = [shaped(part) for part in _parts(tup, **options)]
        part = parts[0]
    return concatenate(parts, min(part.ndim - 1, 1) if axis < 0 else axis, **options)


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return _joined(tup, lambda x: at_least(x, 1), -1, dtype=dtype, casting=casting)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return _joined(tup, lambda x: at_least(x, 2), 0, dtype=dtype, casting=casting)


def _column(x: Tensor) -> Tensor:
    return xp.transpose(at_least(x, 2)) if x.ndim < 2 else x


implements(np.dstack)(lambda tup: _joined(tup, at_least_3d, 2))
implements(np.column_stack)(lambda tup: _joined(tup, _column, 1))


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([array(arr), array(values)], axis)


@implements(np.block)
def _block(arrays: Any) -> Tensor:
    def measure(item: Any) -> tuple[int, int]:
        """How deep the lists nest, and the largest rank in them."""
        if isinstance(item, tuple):
            raise TypeError("np.block takes nested lists, and no tuples")
        if not isinstance(item, list):
            return 0, array(item).ndim
        found = [measure(each) for each in item]
        if len({depth for depth, _ in found}) != 1:
            raise ValueError("the lists of np.block must be equally deep, and none empty")
        return found[0][0] + 1, max(rank for _, rank in found)

    def join(item: Any, depth: int) -> Tensor:
        if depth == 0:
            return at_least(item, max(measured))
        return concatenate([join(each, depth - 1) for each in item], -depth)

    measured = measure(arrays)
    return join(arrays, measured[0])


def _slice_values(part: slice) -> Tensor:
    start = 0 if part.start is None else part.start
    points = points_asked(part.step)
    return (
        arange(start, part.stop, part.step)
        if points is None
        else linspace(start, part.stop, points)
    )


def _concatenator(key: Any, axis: int, rank: int, place: int) -> Tensor:
    """Parts get `rank` axes, among which their own start at `place`."""
    items = list(key) if isinstance(key, tuple) else [key]
    if items and isinstance(items[0], str):
        directive = items.pop(0)
        if directive in ("r", "c") or not items:
            raise refusal("np.matrix", "Use arrays.")
        given = [int(number) for number in directive.split(",")]
        axis, rank, place = (*given, *(axis, rank, place)[len(given) :])
    if not items:
        return xp.zeros(0)
    parts = [_slice_values(item) if isinstance(item, slice) else operand(item) for item in items]
    dtype = xp.result_type(*parts)

    def shaped(part: Tensor) -> Tensor:
        missing = rank - part.ndim
        part = array(part, dtype) if is_python_number(part) else cast(part, dtype)
        if missing <= 0:
            return part
        before = place if place >= 0 else place + missing + 1
        return reshape_to(part, [*[1] * before, *sizes(part), *[1] * (missing - before)])

    return concatenate([shaped(part) for part in parts], axis)


implements_subscript(np.r_, "numpy.r_")(functools.partial(_concatenator, axis=0, rank=1, place=-1))
implements_subscript(np.c_, "numpy.c_")(functools.partial(_concatenator, axis=-1, rank=2, place=0))


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    x = array(ary)
    axis = one_axis(axis, x.ndim)
    if array(indices_or_sections).ndim:
        cuts = [None, *as_sequence(indices_or_sections), None]
        return [x[along(axis, slice(*pair))] for pair in itertools.pairwise(cuts)]
    sections = _sections(indices_or_sections)
    each, extra = length(x, axis) // sections, length(x, axis) % sections
    parts, start = [], 0
    for index in range(sections):
        size = each + (extra > index)
        parts.append(slice_axis(x, axis, start, size))
        start = start + size
    return parts


def _sections(number: Any) -> int:
    sections = int(number) if isinstance(number, float) else operator.index(number)
    if sections <= 0:
        raise ValueError("the number of sections must be larger than 0")
    return sections


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    if array(indices_or_sections).ndim:
        return _array_split(ary, indices_or_sections, axis)
    x, sections = array(ary), _sections(indices_or_sections)
    axis = one_axis(axis, x.ndim)
    size = length(x, axis)
    x = demand(size % sections == 0, x, "array split does not result in an equal division")
    each = size // sections
    return [slice_axis(x, axis, index * each, each) for index in range(sections)]


def _split_along(ary: Any, indices_or_sections: Any, axis: int, rank: int) -> list[Tensor]:
    x = array(ary)
    if x.ndim < rank:
        raise ValueError(f"this split needs at least {rank} axes, found {x.ndim}")
    return _split(x, indices_or_sections, min(axis, x.ndim - 1))


implements(np.hsplit)(lambda ary, indices_or_sections: _split_along(ary, indices_or_sections, 1, 1))
implements(np.vsplit)(lambda ary, indices_or_sections: _split_along(ary, indices_or_sections, 0, 2))
implements(np.dsplit)(lambda ary, indices_or_sections: _split_along(ary, indices_or_sections, 2, 3))


def _places(obj: Any, size: Any) -> Tensor:
    if isinstance(obj, slice):
        return positions(size)[obj]
    places = indices_of(obj) if isinstance(obj, list | tuple) and not obj else array(obj)
    if not is_integer(places.dtype) and places.dtype != BOOL:
        raise IndexError(f"an index must be an integer or a bool, found {places.dtype}")
    return places


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Tensor:
    x, axis = with_axis(arr, axis)
    size = length(x, axis)
    places = _places(obj, size)
    if places.dtype == BOOL:
        if places.ndim != 1:
            raise ValueError("a mask of what to delete must have one axis")
        kept = ~with_sizes(places, [size], "a mask of size {} does not match an axis of size {}")
    elif places.ndim == 0:
        index = positions(demand(size > 0, size, "nothing to delete", error=IndexError) - 1)
        return xp.take(x, index + (index >= position(places, size)), axis)
    else:
        kept = xp.update(xp.ones([size], BOOL), flat(places), False)
    (index,) = xp.nonzero(kept)
    if (mask := known_value(kept)) is not None:
        index = reshape_to(index, [int(mask.sum())])
    return xp.take(x, index, axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Tensor:
    x, axis = with_axis(arr, axis)
    size, values = length(x, axis), array(values, x.dtype)
    places = _places(obj, size)
    if places.ndim > 1 or (places.dtype == BOOL and places.ndim == 0):
        raise ValueError("the places to insert at must be an integer or have one axis")
    places = xp.nonzero(places)[0] if places.dtype == BOOL else xp.astype(places, INT64)
    inside = (places >= -size) & (places <= size)
    places = demand(inside, places, "a place to insert at is out of bounds", error=IndexError)
    places = xp.where(places < 0, places + size, places)
    if places.ndim == 0 or same_size(length(places), 1):
        values = at_least(values, x.ndim)
        values = values if places.ndim else xp.moveaxis(values, 0, axis)
        places = xp.broadcast_to(places, [length(values, axis)])
    added = length(places)
    # Each new element moves on by the number of new ones before it.
    places = places + xp.argsort(xp.argsort(places))
    is_new = xp.update(xp.zeros([size + added], BOOL), places, True)
    source = xp.update(xp.cumulative_sum(~is_new) - 1, places, size + positions(added))
    values = xp.broadcast_to(values, replaced(sizes(x), axis, added))
    return xp.take(xp.concat([x, values], axis), source, axis)
