"""The bounded cache in which compiled programs are kept."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from anabranch.support.locks import new_lock

T = TypeVar("T")


class LruCache(Generic[T]):
    """Keeps the entries that were used last.

    Hold `lock` from a `get` that misses to its `put`, so that two threads do not both compile.
    """

    def __init__(self, capacity: int) -> None:
        self.lock = new_lock()
        self._capacity = capacity
        self._entries: dict[Hashable, T] = {}  # the least recently used comes first

    def get(self, key: Hashable) -> T | None:
        with self.lock:
            value = self._entries.pop(key, None)
            if value is not None:
                self._entries[key] = value
            return value

    def put(self, key: Hashable, value: T) -> T:
        with self.lock:
            self._entries[key] = value
            for oldest in list(self._entries.copy())[: -self._capacity]:
                self._entries.pop(oldest, None)
        return value

    def values(self) -> list[T]:
        return list(self._entries.copy().values())

    def discard(self, is_stale: Callable[[Any], bool] = lambda _: True) -> None:
        """Drops entries by their keys. It takes no lock, as a finalizer may call it at any time."""
        for key in filter(is_stale, self._entries.copy()):
            self._entries.pop(key, None)
