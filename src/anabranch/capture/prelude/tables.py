"""`dict` and `set`, for keys that are integers or tuples of them.

Entries are kept in the order of their insertion. A table with linear probing holds their numbers.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Any

import numpy as np

from anabranch.capture.growth import item_type_at, refuse_use
from anabranch.capture.prelude.sequences import List
from anabranch.capture.rows import Growing, hash_of


class _Table(Growing):
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, site: Hashable) -> None:
        self.entries = List(item_type_at(site, "keys"))
        self.held = List(item_type_at(site, "values"))
        self.is_live = List(item_type_at(site, "liveness"))
        self.slots, self.size = np.full(8, -1), 0

    def _slot(self, key: Any) -> int:
        mask = len(self.slots) - 1
        slot = hash_of(key) & mask
        while self.slots[slot] >= 0 and self.entries.fetch(self.slots[slot]) != key:
            slot = (slot + 1) & mask
        return slot

    def _find(self, key: Any) -> int:
        entry = int(self.slots[self._slot(key)])
        return entry if entry >= 0 and self.is_live.fetch(entry) else -1

    def _put(self, key: Any, value: Any) -> None:
        slot = self._slot(key)
        entry = int(self.slots[slot])
        if entry >= 0 and self.is_live.fetch(entry):
            self.held.store(entry, value)
            return
        self.slots[slot] = len(self.entries)
        self.entries.append(key)
        self.held.append(value)
        self.is_live.append(1)
        self.size += 1
        if 2 * len(self.entries) > len(self.slots):
            self._rebuild()

    def _rebuild(self) -> None:
        capacity, kept = 8, 0
        while capacity < 4 * self.size:
            capacity *= 2
        self.slots = np.full(capacity, -1)
        for entry in range(len(self.entries)):
            if self.is_live.fetch(entry):
                key = self.entries.fetch(entry)
                self.entries.store(kept, key)
                self.held.store(kept, self.held.fetch(entry))
                self.is_live.store(kept, 1)
                self.slots[self._slot(key)] = kept
                kept += 1
        self.entries.length = self.held.length = self.is_live.length = kept

    def _drop(self, entry: int) -> None:
        self.is_live.store(entry, 0)
        self.size -= 1

    def _live(self, column: List) -> Any:
        found = List(column.item_type)
        for entry in range(len(column)):
            if self.is_live.fetch(entry):
                found.append(column.fetch(entry))
        return found

    def __len__(self) -> int:
        return self.size

    def __contains__(self, key: Any) -> bool:
        return self._find(key) >= 0

    def __eq__(self, other: Any) -> Any:
        refuse_use("comparing dicts or sets")

    def clear(self) -> None:
        self.entries.length = self.held.length = self.is_live.length = self.size = 0
        self.slots[:] = -1


class Dict(_Table):
    """Also a `defaultdict`, and a `Counter`."""

    def __init__(self, site: Hashable, kind: type, default_factory: Any) -> None:
        _Table.__init__(self, site)
        self.kind, self.default_factory = kind, default_factory

    @staticmethod
    def rebuilt(kind: type, factory: Any, keys: list[Any], values: list[Any]) -> Any:
        made = kind(factory) if kind is collections.defaultdict else kind()
        dict.update(made, zip(keys, values, strict=True))
        return made

    def parts(self) -> tuple[Any, ...]:
        return self.kind, self.default_factory, self._live(self.entries), self._live(self.held)

    def snapshot(self) -> Any:
        return self._live(self.entries)

    def watched(self) -> tuple[Any, ...]:
        return (self.is_live,)

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    def __getitem__(self, key: Any) -> Any:
        if self.kind is collections.Counter:
            return self.get(key, 0)
        entry = self._find(key)
        if entry < 0:
            if self.default_factory is None:
                raise KeyError(key)
            self._put(key, self.default_factory())
            entry = len(self.entries) - 1
        return self.held.fetch(entry)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._put(key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key, *[0] * (self.kind is collections.Counter))

    def get(self, key: Any, default: Any = None) -> Any:
        entry = self._find(key)
        return default if entry < 0 else self.held.fetch(entry)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self._put(key, default)
        return self.held.fetch(self._find(key))

    def pop(self, key: Any, *default: Any) -> Any:
        entry = self._find(key)
        if entry < 0:
            if not default:
                raise KeyError(key)
            return default[0]
        self._drop(entry)
        return self.held.fetch(entry)

    def extend(self, pairs: Any) -> None:
        for key, value in pairs:
            self._put(key, value)

    def tally(self, keys: Any) -> None:
        for key in keys:
            self._put(key, self.get(key, 0) + 1)


class _Keys(Growing):
    kind = object
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, table: Dict) -> None:
        self.table = table

    def __len__(self) -> int:
        return self.table.size

    def __contains__(self, key: Any) -> bool:
        return key in self.table

    def __eq__(self, other: Any) -> Any:
        refuse_use("comparing dicts or sets")

    def snapshot(self) -> Any:
        return self.table.snapshot()

    def watched(self) -> tuple[Any, ...]:
        return self.table.watched()

    def parts(self) -> tuple[Any, ...]:
        refuse_use("returning a view of a dict")


class _Values(_Keys):
    def __contains__(self, wanted: Any) -> bool:
        return any(item == wanted for item in self.snapshot())

    def snapshot(self) -> Any:
        return self.table._live(self.table.held)

    def watched(self) -> tuple[Any, ...]:
        return self.table.is_live, self.table.held


class _Items(_Values):
    def snapshot(self) -> Any:
        return zip(self.table.snapshot(), _Values.snapshot(self), strict=False)


class Set(_Table):
    kind = set

    @staticmethod
    def rebuilt(keys: list[Any]) -> set[Any]:
        return set(keys)

    def parts(self) -> tuple[Any, ...]:
        return (self._live(self.entries),)

    def snapshot(self) -> Any:
        """Python's order depends on its own table."""
        refuse_use("going through a set")

    def in_any_order(self) -> Any:
        return self._live(self.entries)

    def add(self, key: Any) -> None:
        self._put(key, ())

    def extend(self, keys: Any) -> None:
        for key in keys:
            self._put(key, ())

    def update(self, keys: Any) -> None:
        self.extend(keys)

    def discard(self, key: Any) -> None:
        entry = self._find(key)
        if entry >= 0:
            self._drop(entry)

    def remove(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self.discard(key)
