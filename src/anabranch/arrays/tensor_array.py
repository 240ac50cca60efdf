"""`TensorArray`: a list of tensors that a compiled loop can write to, and that may grow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.arrays.arguments import declared_shape, demand, may_be_equal, product, with_sizes
from anabranch.arrays.creation import positions
from anabranch.arrays.effects import require
from anabranch.arrays.gathering import as_indices, position
from anabranch.arrays.host import exposed
from anabranch.arrays.slices import slice_axis, write_box
from anabranch.ir.types import BOOL, INT64, TensorType
from anabranch.support import tree
from anabranch.tracing.lists import List
from anabranch.tracing.promotion import of_dtype
from anabranch.tracing.recording import recordable, recording
from anabranch.tracing.shapes import SizeLike, as_index, as_size, filled, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_dtype, with_weakness


class _Options(NamedTuple):
    dtype: np.dtype[Any]
    element_shape: tuple[int | None, ...] | None
    infer_shape: bool

    def __repr__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._asdict().items())


def _extent(size: SizeLike) -> Tensor:
    """A fixed size, kept as the shape of an empty tensor so that it stays known round a loop."""
    return filled([size, 0], False, BOOL)


class TensorArray:
    """A list of tensors of one dtype and rank. It is a value: writing returns a new array.

    Writes past the end need `dynamic_size`. With `infer_shape`, all elements have the shape of
    the first one written. An unwritten element reads as zeros if that shape is known.
    """

    __slots__ = ("_extent", "_items", "_options")
    _items: List
    _extent: Tensor | None

    def __init__(
        self,
        dtype: Any,
        size: Any = 0,
        dynamic_size: bool = False,
        element_shape: Sequence[int | None] | None = None,
        infer_shape: bool = True,
    ) -> None:
        if recording.recorder is not None:
            arguments = dtype, size, dynamic_size, element_shape, infer_shape
            made = recording.recorder.record(TensorArray, arguments, {})
            self._options, self._items, self._extent = made._options, made._items, made._extent
            return
        if element_shape is not None:
            element_shape = declared_shape(element_shape)
        self._options = _Options(to_dtype(dtype), element_shape, bool(infer_shape))
        size = as_size(size)
        size = demand(size >= 0, size, "a TensorArray's size cannot be negative, found {}", size)
        self._items = self._no_items().resize(size)
        self._extent = None if dynamic_size else _extent(size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._options.dtype

    @property
    def dynamic_size(self) -> bool:
        return self._extent is None

    @property
    def element_shape(self) -> tuple[int | None, ...] | None:
        """What is known of the elements' shape, or None before even their rank is."""
        element = self._items.element_type
        return element.known_shape if isinstance(element, TensorType) else None

    def _no_items(self) -> List:
        """A shape with unknown sizes is left to the writes, which may know more."""
        shape = self._options.element_shape
        is_known = shape is not None and None not in shape
        return List.empty(TensorType(self.dtype, shape) if is_known else None)  # type: ignore[arg-type]

    def _with(self, items: List, size: SizeLike = None) -> TensorArray:
        extent = self._extent if size is None or self._extent is None else _extent(size)
        return _build(self._options, [items, extent])

    def _size(self) -> SizeLike:
        return as_size(self._items.length()) if self._extent is None else sizes(self._extent)[0]

    @exposed
    @recordable
    def size(self) -> Tensor:
        """The number of elements, written or not."""
        return with_weakness(as_index(self._size()), True)

    def _element(self, value: Any) -> Tensor:
        """`value`, checked to be fit for this array."""
        value = of_dtype(value, self.dtype, "an element of this TensorArray")
        declared, seen = self._options.element_shape, self.element_shape
        if declared is not None:
            if not may_be_equal(declared, value.shape):
                raise ValueError(f"element_shape is {declared}, but found shape {value.shape}")
            wanted = [b if a is None else a for a, b in zip(declared, sizes(value), strict=True)]
            value = with_sizes(value, wanted, "found size {} where element_shape has {}")
        if seen is not None and len(seen) != value.ndim:
            raise ValueError(
                f"cannot put shapes {seen} and {value.shape} in one TensorArray. If it is read"
                " before it is written, give it an element_shape."
            )
        if seen is not None and self._options.infer_shape and not may_be_equal(seen, value.shape):
            raise ValueError(
                f"this TensorArray holds shape {seen}, but found {value.shape}. Make it with"
                " infer_shape=False if its elements differ in size."
            )
        return value

    @recordable
    def write(self, index: Any, value: Any) -> TensorArray:
        """The array with `value` at `index`."""
        index = as_index(index)
        if self._extent is not None:
            index = position(index, self._size(), wrap=False)
        return self._with(self._items.set(index, self._element(value)))

    @exposed
    @recordable
    def read(self, index: Any) -> Tensor:
        """The element at `index`, which does not count from the end."""
        return self._read(position(as_index(index), self._size(), wrap=False))

    def _read(self, index: Any) -> Tensor:
        items, shape = self._items, self.element_shape
        if shape is None:
            # A loop's body is traced again once a write further on has shown the elements' type.
            message = "element {} of the TensorArray was never written, and its shape is unknown"
            return require(False, self._placeholder(), message, index)
        declared = self._options.element_shape
        if not self._options.infer_shape and (declared is None or None in declared):
            return items.get(index)
        return control.cond(items.has(index), lambda: items.get(index), lambda: self._zeros(index))

    def _placeholder(self) -> Tensor:
        declared = self._options.element_shape or ()
        return filled([1 if size is None else size for size in declared], 0, self.dtype)

    def _zeros(self, unwritten: Any) -> Tensor:
        """What an unwritten element reads as. Unknown sizes are those of the first written one."""
        shape, size = self.element_shape or (), self._size()
        if None not in shape:
            return filled(shape, 0, self.dtype)
        first = control.while_loop(lambda i: (i < size) & ~self._items.has(i), lambda i: i + 1, 0)
        return xp.zeros_like(self._items.get(xp.where(first < size, first, unwritten)))

    @exposed
    @recordable
    def stack(self) -> Tensor:
        """All the elements, along a new first axis."""
        if self.element_shape is None:
            message = "cannot stack a TensorArray that has no written element and no element_shape"
            return require(False, self._placeholder()[None], message)
        return control.map_fn(self._read, positions(self._size()))

    @exposed
    @recordable
    def gather(self, indices: Any) -> Tensor:
        """The elements at `indices`, along a new first axis."""
        return control.map_fn(self.read, _index_vector(indices, "indices"))

    @recordable
    def scatter(self, indices: Any, value: Any) -> TensorArray:
        """The array with the rows of `value` written at `indices`."""
        pairs = _index_vector(indices, "indices"), self._rows(value)
        return control.scan(lambda array, pair: (array.write(*pair), None), self, pairs)[0]

    def _rows(self, value: Any) -> Tensor:
        rows = of_dtype(value, self.dtype, "the rows for this TensorArray")
        if rows.ndim == 0:
            raise ValueError("a scalar has no rows to put in a TensorArray")
        return rows

    @recordable
    def unstack(self, value: Any) -> TensorArray:
        """An array of the rows of `value`, whatever this one's size."""
        rows = self._rows(value)
        count = sizes(rows)[0]
        if rows.shape[0] == 0:  # no write would show the shape of the elements
            return self._with(List.empty(TensorType(self.dtype, rows.shape[1:])), 0)

        def put(index: Tensor, items: List) -> List:
            return items.set(index, self._element(rows[index]))

        return self._with(control.fori_loop(0, count, put, self._no_items()), count)

    @exposed
    @recordable
    def concat(self) -> Tensor:
        """All the elements, joined along their first axis."""
        shape, count = self.element_shape, self._size()
        if shape == ():
            raise ValueError("scalars have no axis to be joined along. Use stack.")
        if shape is None or None not in shape:
            stacked = self.stack()
            return reshape_to(stacked, [product(sizes(stacked)[:2]), *sizes(stacked)[2:]])

        def measure(index: Tensor, found: tuple[Any, ...]) -> tuple[Any, ...]:
            rows, *rest = sizes(self._read(index))
            return found[0] + rows, *rest

        total, *measured = control.fori_loop(0, count, measure, (0,) * len(shape))
        rest = [b if a is None else a for a, b in zip(shape[1:], measured, strict=True)]

        def place(index: Tensor, state: tuple[Any, Tensor]) -> tuple[Any, Tensor]:
            offset, joined = state
            part = self._read(index)
            rows = sizes(part)[0]
            part = with_sizes(part, [rows, *rest], "cannot join elements of sizes {} and {}")
            return offset + rows, write_box(joined, part, [offset] + [0] * len(rest))

        return control.fori_loop(0, count, place, (0, filled([total, *rest], 0, self.dtype)))[1]

    @recordable
    def split(self, value: Any, lengths: Any) -> TensorArray:
        """An array of the pieces of `value`, cut along its first axis into these lengths."""
        rows, lengths = self._rows(value), _index_vector(lengths, "lengths")
        total, count = sizes(rows)[0], sizes(lengths)[0]
        fits = (xp.sum(lengths) == total) & xp.all((lengths >= 0) & (lengths <= total))
        message = "the lengths {} do not divide up {} rows"
        lengths = require(fits, lengths, message, lengths, total, also=ValueError)
        starts = xp.cumulative_sum(lengths, dtype=INT64) - lengths
        blank = self._with(self._no_items())

        def put(index: Tensor, items: List) -> List:
            return items.set(
                index, blank._element(slice_axis(rows, 0, starts[index], lengths[index]))
            )

        return self._with(control.fori_loop(0, count, put, blank._items), count)

    def __repr__(self) -> str:
        return f"TensorArray({self.dtype}, element_shape={self.element_shape})"


def _index_vector(indices: Any, what: str) -> Tensor:
    vector = as_indices(indices)
    if vector.ndim != 1:
        raise ValueError(f"{what} must be a vector, found shape {vector.shape}")
    return vector


def _build(options: _Options, children: list[Any]) -> TensorArray:
    array = object.__new__(TensorArray)
    array._options = options
    array._items, array._extent = children
    return array


tree.register(TensorArray, lambda array: ([array._items, array._extent], array._options), _build)
