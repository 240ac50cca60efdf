"""`list` and `collections.deque`."""

from __future__ import annotations

import collections
from typing import Any

from anabranch.capture.growth import ItemType
from anabranch.capture.rows import Rows


class _Sequence(Rows):
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, item_type: ItemType) -> None:
        self.item_type = item_type
        self.columns = self.no_columns()
        self.length = 0

    def at(self, index: Any) -> Any:
        return self.fetch(index)

    def append(self, item: Any) -> None:
        self.store(self.length, item)
        self.length += 1

    def __len__(self) -> int:
        return self.length

    def __contains__(self, wanted: Any) -> bool:
        for at in range(self.length):  # noqa: SIM110
            if self.at(at) == wanted:
                return True
        return False

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, self.kind) or len(other) != self.length:
            return False
        return all(a == b for a, b in zip(self, other, strict=False))

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def pop(self) -> Any:
        if not self.length:
            raise IndexError("there is nothing to pop")
        self.length -= 1
        return self.at(self.length)

    def clear(self) -> None:
        self.length = 0

    def count(self, wanted: Any) -> int:
        return sum(bool(item == wanted) for item in self)

    def index(self, wanted: Any) -> int:
        at = 0
        while at < self.length and self.at(at) != wanted:
            at += 1
        if at == self.length:
            raise ValueError("the value is not among the items")
        return at


class List(_Sequence):
    kind = list

    @staticmethod
    def rebuilt(items: list[Any]) -> list[Any]:
        return items

    def parts(self) -> tuple[Any, ...]:
        return (self.listed(),)

    def _places(self, key: slice) -> range:
        step = 1 if key.step is None else key.step
        low, high = (0, self.length) if step > 0 else (-1, self.length - 1)

        def bound(given: Any, default: int) -> int:
            if given is None:
                return default
            return max(low, min(high, given + self.length if given < 0 else given))

        first, last = (low, high) if step > 0 else (high, low)
        return range(bound(key.start, first), bound(key.stop, last), step)

    def taken(self, places: Any) -> List:
        found = List(self.item_type)
        for at in places:
            found.append(self.fetch(at))
        return found

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.taken(self._places(key))
        return self.fetch(self.checked(key))

    def __setitem__(self, key: Any, item: Any) -> None:
        self.store(self.checked(key), item)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __add__(self, other: Any) -> Any:
        return filled(self.copy(), other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        return filled(filled(List(self.item_type), other), self)

    def __mul__(self, count: Any) -> Any:
        return repeated(self, count)

    def copy(self) -> List:
        found = List(self.item_type)
        found.columns, found.length = self.columns, self.length
        return found

    def pop(self, index: Any = None) -> Any:
        if index is None:
            return _Sequence.pop(self)
        first = self.checked(index)
        item = self.fetch(first)
        self.length -= 1
        for at in range(first, self.length):
            self.store(at, self.fetch(at + 1))
        return item

    def remove(self, wanted: Any) -> None:
        self.pop(self.index(wanted))

    def insert(self, index: Any, item: Any) -> None:
        first = max(0, min(self.length, index + self.length if index < 0 else index))
        for at in range(self.length, first, -1):
            self.store(at, self.fetch(at - 1))
        self.store(first, item)
        self.length += 1

    def reverse(self) -> None:
        for at in range(self.length // 2):
            other = self.length - 1 - at
            first, second = self.fetch(at), self.fetch(other)
            self.store(at, second)
            self.store(other, first)

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        for at, item in enumerate(sorted(self, key=key, reverse=reverse)):
            self.store(at, item)


class Cursor:
    """A place in a list. It is true until that is past the end."""

    def __init__(self, items: List) -> None:
        self.items, self.place = items, 0

    def __bool__(self) -> bool:
        return self.place < self.items.length

    def advance(self) -> Any:
        self.place += 1
        return self.items.fetch(self.place - 1)


class Deque(_Sequence):
    """A ring, whose capacity is a power of two."""

    kind = collections.deque

    def __init__(self, item_type: ItemType, maxlen: int | None) -> None:
        _Sequence.__init__(self, item_type)
        self.maxlen, self.head, self.capacity = maxlen, 0, 8

    @staticmethod
    def rebuilt(items: list[Any], maxlen: Any) -> collections.deque[Any]:
        return collections.deque(items, None if maxlen is None else int(maxlen))

    def parts(self) -> tuple[Any, ...]:
        return self.listed(), self.maxlen

    def _place(self, index: Any) -> Any:
        return (self.head + index) & (self.capacity - 1)

    def at(self, index: Any) -> Any:
        return self.fetch(self._place(index))

    def _make_room(self) -> None:
        if self.length == self.capacity:
            for at in range(self.head):
                self.store(self.capacity + at, self.fetch(at))
            self.capacity *= 2

    def __getitem__(self, index: Any) -> Any:
        return self.at(self.checked(index))

    def __setitem__(self, index: Any, item: Any) -> None:
        self.store(self._place(self.checked(index)), item)

    def append(self, item: Any) -> None:
        self._make_room()
        self.store(self._place(self.length), item)
        self.length += 1
        if self.maxlen is not None and self.length > self.maxlen:
            self.head, self.length = self._place(1), self.length - 1

    def appendleft(self, item: Any) -> None:
        self._make_room()
        self.head = self._place(-1)
        self.store(self.head, item)
        self.length += 1
        if self.maxlen is not None:
            self.length = min(self.length, self.maxlen)

    def popleft(self) -> Any:
        if not self.length:
            raise IndexError("there is nothing to pop")
        item = self.at(0)
        self.head, self.length = self._place(1), self.length - 1
        return item


def listed(items: Any) -> Any:
    if hasattr(items, "taken"):
        return items.copy()
    return [item for item in items]  # noqa: C416


def repeated(items: Any, count: Any) -> list[Any]:
    return [item for _ in range(count) for item in items]


def filled(container: Any, items: Any) -> Any:
    container.extend(items)
    return container
