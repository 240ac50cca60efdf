"""What TensorArrays and TensorLists share: moving between a tensor and a sequence of elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import cond, fori_loop, scan, while_loop
from anabranch.arrays.effects import check_as, require
from anabranch.dataflow.values import fit_shape, or_fail_later
from anabranch.importers.tensorflow.files.records import is_complete
from anabranch.importers.tensorflow.ops.common import scalar
from anabranch.ir.types import TensorType
from anabranch.support.errors import ExecutionError
from anabranch.tracing.lists import List
from anabranch.tracing.shapes import SizeLike, as_size, filled, row, sizes
from anabranch.tracing.tensor import Tensor

Get = Callable[[Any], Tensor]
_OUT_OF_BOUNDS = "index {} is out of bounds for a {} of size {}"
UNKNOWN_SHAPE = "an element that was never written is read, and its shape is unknown"


def _in_range(index: Tensor, length: Any) -> Tensor:
    if index.ndim:
        raise ValueError(f"the index must be a scalar, found shape {index.shape}")
    return (index >= 0) & (index < length)


def within(index: Tensor, length: Any, value: Any, what: str) -> Any:
    """`value`, once `index` is one of a sequence of `length` elements."""
    holds = _in_range(index, length)
    return require(holds, value, _OUT_OF_BOUNDS, index, what, length, also=IndexError)


def check_index(index: Tensor, length: Any, what: str) -> None:
    """For reads. It leaves the index as it is, so that passes see which rows a loop goes along."""
    check_as(IndexError, _in_range(index, length), _OUT_OF_BOUNDS, index, what, length)


def capacity(most: Tensor | None) -> Tensor | None:
    """One more than the most elements allowed. No limit is None if that is known, and else 0."""
    if most is None:
        return None
    limit = scalar(most)
    if isinstance(limit, int) and limit < 0:
        return None
    return xp.maximum(xp.asarray(limit, dtype=np.int64) + 1, 0)


def with_room(count: Tensor, capacity: Tensor, what: str) -> Tensor:
    """`count`, once one element may be added to so many."""
    has_room = (capacity == 0) | (count + 1 < capacity)
    return require(has_room, count, "the {} is full: it may hold {} elements", what, count)


def zeros_like_any(items: List) -> Tensor:
    """Zeros of the shape that the written elements have."""
    element = items.element_type
    if not isinstance(element, TensorType):
        raise ExecutionError(UNKNOWN_SHAPE)
    if is_complete(element.known_shape):
        return filled(element.known_shape, 0, element.dtype)
    length = items.length()
    [index] = while_loop(lambda i: (i < length) & ~items.has(i), lambda i: i + 1, [np.int64(0)])
    return xp.zeros_like(items.get(require(index < length, index, UNKNOWN_SHAPE)))


def get_or(items: List, index: Any, otherwise: Callable[[], Tensor]) -> Tensor:
    """The element, or `otherwise()` if it was never written. That may be sure to fail."""
    if items.element_type is None:
        return otherwise()
    return cond(items.has(index), lambda: items.get(index), lambda: or_fail_later(otherwise))


def stack(get: Get, count: SizeLike, empty_row: Callable[[], Tensor]) -> Tensor:
    def empty() -> Tensor:
        example = empty_row()
        return filled((0, *sizes(example)), 0, example.dtype)

    if isinstance(count, int) and count == 0:
        return empty()
    stacked = scan(lambda _, at: (None, get(at)), None, xp.arange(count))[1]
    if isinstance(count, int) or None not in stacked.shape[1:]:
        return stacked
    # With no rows, a scan cannot tell how large they are.
    return cond(count == 0, lambda: or_fail_later(empty), lambda: stacked)


def concatenate(
    get: Get, count: SizeLike, empty_row: Callable[[], Tensor]
) -> tuple[Tensor, Tensor]:
    """The elements joined along their first axis, and the length of each."""
    if isinstance(count, int) and count == 0:
        return stack(get, 0, empty_row), filled((0,), 0, np.dtype("int64"))

    def length_of(element: Tensor) -> Tensor:
        if element.ndim == 0:
            raise ValueError("scalars cannot be concatenated; stack them")
        return xp.asarray(sizes(element)[0], dtype=np.int64)

    def put(at: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        joined, start = state
        element = fit_shape(get(at), (None, *sizes(joined)[1:]), "an element")
        end = start + sizes(element)[0]
        return joined.at[start:end].set(element), end

    def all_joined() -> Tensor:
        first = get(0)
        shape = (as_size(xp.sum(lengths)), *sizes(first)[1:])
        return fori_loop(0, count, put, (filled(shape, 0, first.dtype), np.int64(0)))[0]

    def none_joined() -> Any:
        return or_fail_later(lambda: stack(get, 0, empty_row))

    lengths = scan(lambda _, at: (None, length_of(get(at))), None, xp.arange(count))[1]
    return cond(xp.greater(count, 0), all_joined, none_joined), lengths


def each_row(
    value: Tensor, indices: Tensor, put: Callable[[Tensor, Tensor, Any], Any], state: Any
) -> Any:
    """Folds `put(index, row, state)` over the rows of `value` and the indices that they go to."""
    if indices.ndim != 1 or value.ndim == 0:
        raise ValueError(f"cannot scatter shape {value.shape} to indices of shape {indices.shape}")
    value = fit_shape(value, (sizes(indices)[0], *[None] * (value.ndim - 1)), "the value")

    def step(at: Tensor, state: Any) -> Any:
        return put(row(indices, at), row(value, at), state)

    return fori_loop(0, sizes(indices)[0], step, state)


def each_piece(
    value: Tensor, lengths: Tensor, put: Callable[[Tensor, Tensor, Any], Any], state: Any
) -> Any:
    """Folds `put(index, piece, state)` over consecutive pieces of `value`."""
    if lengths.ndim != 1 or value.ndim == 0:
        raise ValueError(f"cannot split shape {value.shape} by lengths of shape {lengths.shape}")
    fits = xp.all(lengths >= 0) & (xp.sum(lengths) == sizes(value)[0])
    message = "the lengths {} must add up to the {} rows of the value"
    lengths = require(fits, lengths, message, lengths, xp.asarray(sizes(value)[0]))

    def step(at: Tensor, carried: tuple[Any, Tensor]) -> tuple[Any, Tensor]:
        state, start = carried
        end = start + row(lengths, at)
        return put(at, value[start:end], state), end

    return fori_loop(0, sizes(lengths)[0], step, (state, np.int64(0)))[0]
