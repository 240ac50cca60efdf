"""Primitives on growable lists. A list is a value, and any element may be unwritten."""

from __future__ import annotations

from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.primitive import BAD_LIST_INDEX, UNWRITTEN, Primitive, always
from anabranch.ir.types import INDEX, PREDICATE, ListType, Type, join
from anabranch.primitives.derivatives import (
    CONSTANT,
    Addition,
    Blank,
    Derivative,
    Linear,
    element_or_zeros,
    plus_at,
)
from anabranch.primitives.rules import concrete_shape, expect_indices

_CHUNK = 128


class Items:
    """A concrete list. It is kept in chunks, so that a changed copy shares most of the old one."""

    __slots__ = ("_chunks", "length")

    def __init__(self, length: int = 0, chunks: dict[int, tuple[Any, ...]] | None = None) -> None:
        self.length = length
        self._chunks = chunks or {}

    def get(self, index: int) -> Any:
        """The element, or None if it is unwritten or outside."""
        chunk = self._chunks.get(index // _CHUNK)
        return chunk and chunk[index % _CHUNK]

    def set(self, index: int, item: Any) -> Items:
        number, place = divmod(index, _CHUNK)
        old = self._chunks.get(number) or (None,) * _CHUNK
        chunk = (*old[:place], item, *old[place + 1 :])
        return Items(max(self.length, index + 1), self._chunks | {number: chunk})

    def resize(self, length: int) -> Items:
        if length >= self.length:
            return Items(length, self._chunks)
        last, kept = divmod(length, _CHUNK)
        chunks = {number: chunk for number, chunk in self._chunks.items() if number <= last}
        if last in chunks:
            chunks[last] = chunks[last][:kept] + (None,) * (_CHUNK - kept)
        return Items(length, chunks)


def _list_type(items: Value, *indices: Value) -> ListType:
    if not isinstance(items.type, ListType):
        raise TypeError(f"expected a list, found {items.type}")
    expect_indices(indices)
    return items.type


def _get_type(items: Value, index: Value) -> Type:
    element = _list_type(items, index).element
    if element is None:
        raise TypeError("cannot read from a list before anything is written to it")
    return element


def _get(items: Items, index: Any) -> Any:
    if not 0 <= index < items.length:
        raise BAD_LIST_INDEX(int(index), items.length)
    item = items.get(int(index))
    if item is None:
        raise UNWRITTEN(int(index))
    return item


def _set_type(items: Value, index: Value, item: Value) -> Type:
    widened = join(_list_type(items, index), ListType(item.type))
    if widened is None:
        raise TypeError(f"cannot put {item.type} in a {items.type}")
    return widened


def _set(items: Items, index: Any, item: Any) -> Items:
    if index < 0:
        raise BAD_LIST_INDEX(int(index), items.length)
    return items.set(int(index), item)


def _clear(items: Items, index: Any) -> Items:
    return items if items.get(int(index)) is None else items.set(int(index), None)


def _set_transpose(d: Any, items: Blank, index: Any, item: Blank) -> list[Any]:
    part = element_or_zeros(d, index, item)
    return [d.clear(index), part]


def _on_lists(
    name: str, infer: Any, evaluate: Any, derivative: Derivative = CONSTANT, **traits: Any
) -> Primitive:
    declines = {"batching": "each element's list would have a length of its own"}
    return Primitive(name, infer, evaluate, derivative=derivative, declines=declines, **traits)


# What is dropped cannot be read afterwards, so that its cotangent is unwritten already.
_DROPS_ELEMENTS = Linear(lambda d, items, position: [d])

# `element` is a type to start from, or None. It holds no Size.
list_empty = _on_lists(
    "list_empty", lambda *, element: ListType(element), lambda *, element: Items()
)
list_length = _on_lists(
    "list_length", lambda items: _list_type(items) and INDEX, lambda items: np.int64(items.length)
)
# New elements are unwritten.
list_resize = _on_lists(
    "list_resize",
    _list_type,
    lambda items, length: items.resize(*concrete_shape([length])),
    _DROPS_ELEMENTS,
    may_fail=always,
    update=True,
)
# False for an element that is unwritten or outside the list.
list_has = _on_lists(
    "list_has",
    lambda items, index: _list_type(items, index) and PREDICATE,
    lambda items, index: np.bool_(items.get(int(index)) is not None),
)
list_get = _on_lists(
    "list_get",
    _get_type,
    _get,
    Linear(
        lambda d, items, index: [Addition(lambda total: plus_at(total, index, d))],
        jvp=lambda d, out, items, index: element_or_zeros(d, index, Blank.like(out)),
    ),
    may_fail=always,
    reads_part=True,
)
# Writing past the end grows the list.
list_set = _on_lists(
    "list_set",
    _set_type,
    _set,
    Linear(_set_transpose, slice(0, 3, 2)),
    may_fail=always,
    update=True,
)
# Makes an element unwritten. One outside the list already is.
list_clear = _on_lists("list_clear", _list_type, _clear, _DROPS_ELEMENTS, update=True)
