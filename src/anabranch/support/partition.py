"""Disjoint sets, also known as union-find."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Partition(Generic[T]):
    """An item that has not been merged is in a set of its own."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, item: T) -> T:
        while (parent := self._parents.get(item, item)) is not item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def merge(self, first: T, second: T) -> None:
        self._parents[self.find(second)] = self.find(first)
