"""TensorLists. `variants` says what one is made of."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import cond, fori_loop
from anabranch.arrays.effects import require
from anabranch.dataflow.values import Composite, Path, blank, fit_shape
from anabranch.importers.tensorflow.files.records import VARIANT, Shape, is_complete
from anabranch.importers.tensorflow.ops.common import entries
from anabranch.importers.tensorflow.state import elements
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.importers.tensorflow.state.variants import (
    CAPACITY,
    Parts,
    parts_of,
    tensor_among,
    under,
)
from anabranch.ir.types import TensorType
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.shapes import SizeLike, as_size, filled, known_entries, row, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

Sizes = list[SizeLike] | None  # -1 for an unknown size, and None for an unknown rank
_LENGTH = ("length",)


def _sizes(shape: Tensor | None) -> Sizes:
    return None if shape is None or shape.ndim == 0 else entries(shape)


class _Rows(Composite):
    """A list of the rows of a tensor. It is built only if something does more than read it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def parts(self) -> Parts:
        count, *shape = sizes(self.tensor)
        return _scatter(_new_list(shape, count), self.tensor, xp.arange(count)).parts()


def _new_list(shape: Sizes, length: Any) -> Composite:
    length = to_tensor(length)
    length = require(length >= 0, length, "a list's length cannot be negative, found {}", length)
    parts: dict[Path, Any] = {_LENGTH: xp.asarray(as_size(length), dtype=np.int64)}
    if shape is not None:
        entries = [xp.asarray(size + 1, dtype=np.int64) for size in shape]
        parts["shape", len(shape)] = xp.stack(entries) if entries else xp.zeros(0, dtype=np.int64)
    return Composite(parts)


def _length(items: Composite) -> SizeLike:
    if isinstance(items, _Rows):
        return sizes(items.tensor)[0]
    return as_size(items.parts().get(_LENGTH, 0))


def _element_shape(items: Composite, given: Sizes) -> Sizes:
    """What the list declares and what the op is told, taken together."""
    if isinstance(items, _Rows):
        return list(sizes(items.tensor)[1:])
    declared = under(("shape",), items.parts())
    rank: Any = None if given is None else len(given)
    if rank is None and len(declared) == 1:
        [(rank,)] = declared
    if (rank,) not in declared:
        return given
    own = [size - 1 for size in known_entries(declared[rank,])]
    pairs = zip(own, given or own, strict=True)
    return [as_size(xp.maximum(first, second)) for first, second in pairs]


def _unwritten(stored: List | None, shape: Sizes, dtype: Any) -> Tensor:
    def like_others() -> Tensor:
        return elements.zeros_like_any(stored or List.empty())

    if shape is None or any(isinstance(size, int) and size < 0 for size in shape):
        return like_others()
    if all(isinstance(size, int) for size in shape):
        return filled(shape, 0, dtype)
    complete = reduce(xp.logical_and, (xp.greater_equal(size, 0) for size in shape))
    if stored is None:
        return filled(
            [require(complete, x, elements.UNKNOWN_SHAPE) for x in map(to_tensor, shape)], 0, dtype
        )
    element = stored.element_type
    if isinstance(element, TensorType) and is_complete(element.known_shape):
        # Known sizes are worth keeping, and every element that is written has these.
        zeros = like_others()
        fits = [
            (size < 0) | (size == known) for size, known in zip(shape, zeros.shape, strict=True)
        ]
        message = "an element that was never written differs in shape from those that were"
        return require(reduce(xp.logical_and, fits), zeros, message)
    return cond(complete, lambda: filled(shape, 0, dtype), like_others)


def _reader(items: Composite, dtype: Any, given: Tensor | None) -> Callable[[Any], Any]:
    """Gives the element at an index that is known to be in range."""
    if isinstance(items, _Rows) and items.tensor.dtype == dtype:
        return lambda index: row(items.tensor, as_size(index))
    stored = under(("items",), items.parts())
    if dtype == VARIANT:
        return lambda index: Composite(
            {
                path: elements.get_or(part, index, partial(blank, part.element_type))
                for path, part in stored.items()
                if part.element_type is not None and (is_tracing() or part.has(index))
            }
        )
    shape = _element_shape(items, _sizes(given))

    def get(index: Any) -> Tensor:
        here = stored
        if not is_tracing():  # where elements may even differ in rank
            here = {path: part for path, part in stored.items() if part.has(index)} or stored
        part = tensor_among(here, dtype, None if shape is None else len(shape))
        if part is None and not is_tracing() and here is not stored:
            raise ValueError(f"element {int(index)} is not a {dtype} of the shape {shape}")
        unwritten = partial(_unwritten, part, shape, dtype)
        return unwritten() if part is None else elements.get_or(part, index, unwritten)

    return get


def _empty_row(items: Composite, dtype: Any, given: Tensor | None) -> Callable[[], Tensor]:
    def make() -> Tensor:
        shape = _element_shape(items, _sizes(given))
        stored = {} if isinstance(items, _Rows) else under(("items",), items.parts())
        return _unwritten(
            tensor_among(stored, dtype, None if shape is None else len(shape)), shape, dtype
        )

    return make


def _put(parts: Parts, index: Any, value: Any) -> dict[Path, Any]:
    if isinstance(value, Tensor) and ("shape", value.ndim) in parts:
        declared = [
            x - 1 if isinstance(x, int) and x else None
            for x in known_entries(parts["shape", value.ndim])
        ]
        value = fit_shape(value, declared, "the element")
    new = {("items", *path): part for path, part in parts_of(value).items()}
    others = {
        path: x.clear(index) for path, x in parts.items() if path[0] == "items" and path not in new
    }
    written = {path: parts.get(path, List.empty()).set(index, part) for path, part in new.items()}
    return {**parts, **others, **written}


def _resized(parts: Parts, length: Any) -> Composite:
    kept = {path: x.resize(length) if path[0] == "items" else x for path, x in parts.items()}
    return Composite(kept | {_LENGTH: xp.asarray(as_size(length), dtype=np.int64)})


def _fill(items: Composite, like: Tensor, fold: Callable[[Any, Any], Any]) -> Composite:
    """`fold(put, list)` writes tensors of the type of `like`."""
    parts = dict(items.parts())
    path = ("items", *next(iter(parts_of(like))))
    parts[path] = fold(lambda index, x, stored: stored.set(index, x), parts.get(path, List.empty()))
    return Composite(parts)


def _scatter(items: Composite, value: Tensor, indices: Tensor) -> Composite:
    if value.ndim == 0:
        raise ValueError("a scalar has no rows to put in a list")
    like = filled((0,) * (value.ndim - 1), 0, value.dtype)
    return _fill(items, like, partial(elements.each_row, value, indices))


_LIST = "input_handle: variant"
_SHAPED = "element_shape: shape_type"


@state_op(
    "EmptyTensorList",
    f"{_SHAPED}, max_num_elements: int32 -> handle: variant",
    ignores="element_dtype",
)
def empty_list(shape: Tensor, most: Tensor) -> Composite:
    items, capacity = _new_list(_sizes(shape), 0), elements.capacity(most)
    return items if capacity is None else Composite({**items.parts(), CAPACITY: capacity})


@state_op(
    "TensorListReserve",
    f"{_SHAPED}, num_elements: int32 -> handle: variant",
    ignores="element_dtype",
)
def reserve(shape: Tensor, length: Tensor) -> Composite:
    return _new_list(_sizes(shape), length)


@state_op("TensorListFromTensor", f"tensor: element_dtype, {_SHAPED} -> output_handle: variant")
def from_tensor(tensor: Tensor, shape: Tensor) -> Composite:
    if isinstance(tensor, Composite):  # a vector of variants is a list of them already
        return tensor
    if tensor.ndim == 0:
        raise ValueError("a scalar has no rows to put in a list")
    return _Rows(tensor)


@state_op("TensorListLength", f"{_LIST} -> length: int32")
def length(items: Composite) -> Tensor:
    return xp.astype(to_tensor(_length(items)), np.int32)


@state_op("TensorListElementShape", f"{_LIST} -> element_shape: shape_type")
def element_shape(items: Composite, *, shape_type: Any) -> Tensor:
    shape = _element_shape(items, None)
    if not shape:
        return to_tensor(np.array(-1 if shape is None else [], shape_type))
    return xp.stack([xp.astype(to_tensor(size), shape_type) for size in shape])


@state_op("TensorListResize", f"{_LIST}, size: int32 -> output_handle: variant")
def resize(items: Composite, size: Tensor) -> Composite:
    return _resized(items.parts(), _length(_new_list(None, size)))


@state_op(
    "TensorListGetItem",
    f"{_LIST}, index: int32, element_shape: Tshape=int32 -> item: element_dtype",
)
def get_item(items: Composite, index: Tensor, shape: Tensor, *, element_dtype: Any) -> Any:
    return _reader(items, element_dtype, shape)(
        elements.within(index, _length(items), index, "list")
    )


@state_op(
    "TensorListSetItem", f"{_LIST}, index: int32, item: element_dtype -> output_handle: variant"
)
def set_item(
    items: Composite, index: Tensor, item: Any, *, resize_if_index_out_of_bounds: bool = False
) -> Composite:
    parts, count = dict(items.parts()), _length(items)
    if resize_if_index_out_of_bounds:
        count = parts[_LENGTH] = xp.maximum(xp.astype(index, np.int64) + 1, count)
    return Composite(_put(parts, elements.within(index, count, index, "list"), item))


@state_op("TensorListPushBack", f"{_LIST}, tensor: element_dtype -> output_handle: variant")
def push_back(items: Composite, item: Any) -> Composite:
    count = xp.asarray(_length(items), dtype=np.int64)
    parts = items.parts()
    if CAPACITY in parts:
        count = elements.with_room(count, parts[CAPACITY], "list")
    return Composite(_put(parts, count, item) | {_LENGTH: count + 1})


@state_op(
    "TensorListPopBack",
    f"{_LIST}, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
)
def pop_back(items: Composite, shape: Tensor, *, element_dtype: Any) -> tuple[Composite, Any]:
    last = xp.asarray(_length(items), dtype=np.int64) - 1
    last = require(last >= 0, last, "the list is empty, so nothing can be popped")
    item = _reader(items, element_dtype, shape)(last)
    return _resized(items.parts(), last), item


def _numeric(dtype: Any) -> Any:
    if dtype == VARIANT:
        raise UnsupportedError("a tensor of variants is not implemented")
    return dtype


@state_op("TensorListStack", f"{_LIST}, element_shape: int32 -> tensor: element_dtype")
def stack(items: Composite, shape: Tensor, *, element_dtype: Any, num_elements: int = -1) -> Any:
    if element_dtype == VARIANT:
        return items
    if isinstance(items, _Rows) and items.tensor.dtype == element_dtype:
        stacked = items.tensor
    else:
        get = _reader(items, _numeric(element_dtype), shape)
        stacked = elements.stack(get, _length(items), _empty_row(items, element_dtype, shape))
    rows = None if num_elements < 0 else num_elements
    return fit_shape(stacked, (rows, *[None] * (stacked.ndim - 1)), "the stacked list")


@state_op(
    "TensorListGather", f"{_LIST}, indices: int32, element_shape: int32 -> values: element_dtype"
)
def gather(items: Composite, indices: Tensor, shape: Tensor, *, element_dtype: Any) -> Tensor:
    indices, get = xp.reshape(indices, (-1,)), _reader(items, _numeric(element_dtype), shape)

    def chosen(at: Tensor) -> Tensor:
        index = row(indices, at)
        return get(elements.within(index, _length(items), index, "list"))

    return elements.stack(chosen, sizes(indices)[0], _empty_row(items, element_dtype, shape))


@state_op(
    "TensorListScatterIntoExistingList",
    f"{_LIST}, tensor: element_dtype, indices: int32 -> output_handle: variant",
)
def scatter_into(items: Composite, tensor: Tensor, indices: Tensor) -> Composite:
    ends = xp.concat([xp.reshape(xp.astype(indices, np.int64), (-1,)) + 1, np.zeros(1, np.int64)])
    count = xp.maximum(xp.max(ends), _length(items))
    return Composite({**_scatter(items, tensor, indices).parts(), _LENGTH: count})


@state_op(
    "TensorListScatter",
    f"tensor: element_dtype, indices: int32, {_SHAPED} -> output_handle: variant",
)
def scatter(tensor: Tensor, indices: Tensor, shape: Tensor) -> Composite:
    return scatter_into(_new_list(_sizes(shape), 0), tensor, indices)


@state_op(
    "TensorListScatterV2",
    f"tensor: element_dtype, indices: int32, {_SHAPED}, num_elements: int32"
    " -> output_handle: variant",
)
def scatter_sized(tensor: Tensor, indices: Tensor, shape: Tensor, count: Tensor) -> Composite:
    fits = (count < 0) | xp.all(indices < count)
    indices = require(fits, indices, "an index is out of bounds for a list of size {}", count)
    return scatter_into(_new_list(_sizes(shape), xp.maximum(count, 0)), tensor, indices)


@state_op(
    "TensorListSplit", f"tensor: element_dtype, {_SHAPED}, lengths: int64 -> output_handle: variant"
)
def split(tensor: Tensor, shape: Tensor, lengths: Tensor) -> Composite:
    items = _new_list(_sizes(shape), sizes(fit_shape(lengths, (None,), "the lengths"))[0])
    return _fill(items, tensor, partial(elements.each_piece, tensor, lengths))


@state_op(
    "TensorListConcatV2",
    f"{_LIST}, {_SHAPED}, leading_dims: int64 -> tensor: element_dtype, lengths: int64",
)
def concatenate(
    items: Composite, shape: Tensor, leading: Tensor | None, *, element_dtype: Any
) -> tuple[Tensor, Tensor]:
    """`leading` gives the first size of elements that were never written."""
    known, count = _element_shape(items, _sizes(shape)), _length(items)
    get = _reader(items, _numeric(element_dtype), shape)
    if known and leading is not None and leading.shape != (0,):
        rest = [xp.asarray(size, dtype=np.int64) for size in known[1:]]
        count = as_size(xp.maximum(count, sizes(leading)[0]))

        def get(at: Any) -> Tensor:
            own = xp.stack([row(leading, as_size(at)), *rest])
            return _reader(items, element_dtype, own)(at)

    def empty_row() -> Tensor:
        return _unwritten(None, known and known[1:], element_dtype)

    return elements.concatenate(get, count, empty_row)


@state_op("TensorListConcat", f"{_LIST} -> tensor: element_dtype, lengths: int64")
def concatenate_declared(
    items: Composite, *, element_dtype: Any, element_shape: Shape = None
) -> tuple[Tensor, Tensor]:
    entries = -1 if element_shape is None else [-1 if x is None else x for x in element_shape]
    return concatenate(
        items, to_tensor(np.array(entries, np.int64)), None, element_dtype=element_dtype
    )


def variants_of(items: Composite) -> tuple[SizeLike, Callable[[Any], Composite]]:
    """The length of a vector of variants, and what gives the one at an index."""
    return _length(items), _reader(items, VARIANT, None)


def vector_of_variants(
    count: SizeLike, paths: list[Path], make: Callable[[Any], Parts]
) -> Composite:
    """`make(index)` gives the parts at `paths` of each."""

    def step(at: Tensor, lists: list[List]) -> list[List]:
        parts = make(at)
        return [each.set(at, parts[path]) for path, each in zip(paths, lists, strict=True)]

    lists = fori_loop(0, count, step, [List.empty() for _ in paths])
    stored = {("items", *path): each for path, each in zip(paths, lists, strict=True)}
    return Composite({**_new_list([], count).parts(), **stored})
