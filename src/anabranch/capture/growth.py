"""Decides which of the trace's containers have a size that is known only at run time.

A container starts as Python's own. Where that will not do, the site that made it is noted, and the
next trace makes one of the prelude's there. If that fails as well, the site goes back to Python's,
so a loop can still be unrolled.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from anabranch.capture.errors import Refusal, Retrace
from anabranch.capture.heap import Store, active

GROWABLE = (list, deque, set, dict, defaultdict, Counter)


@dataclass(eq=False)
class ItemType:
    """What the items have in common, of all the containers that may meet in one variable."""

    sites: set[Hashable]
    template: Any = None
    columns: list[Any] = field(default_factory=list)  # the `Kind` of each of an item's operands


@dataclass
class Growth:
    """What earlier traces of a function found out."""

    sites: set[Hashable] = field(default_factory=set)
    unfit: set[Hashable] = field(default_factory=set)
    item_types: dict[Hashable, ItemType] = field(default_factory=dict)

    def grant(self, sites: Iterable[Hashable]) -> bool:
        """False if that changes nothing."""
        new = set(sites) - self.sites - self.unfit
        self.sites |= new
        return bool(new)

    def give_up(self, sites: Iterable[Hashable]) -> bool:
        old = self.sites & set(sites)
        self.sites, self.unfit = self.sites - old, self.unfit | old
        self.item_types.clear()
        return bool(old)


class Unfit(Refusal):
    """These containers cannot be the prelude's."""

    def __init__(self, message: str, item_type: ItemType, origin: str | None = None) -> None:
        super().__init__(message, origin)
        self.sites = item_type.sites


def refuse_use(what: str) -> NoReturn:
    raise Refusal(f"{what} is not compiled where the size is known only at run time. Use `sorted`.")


def _growth() -> Growth:
    return active.trace.outside.lessons.growth


def grows(site: Hashable) -> bool:
    return site in _growth().sites


def item_type_at(site: Hashable, part: str) -> ItemType:
    return _growth().item_types.setdefault((site, part), ItemType({site}))


def unite(first: ItemType, second: ItemType) -> None:
    """Two containers have met, so their items must be stored alike."""
    known = _growth().item_types
    first.sites |= second.sites
    known.update({key: first for key, each in known.items() if each is second})
    raise Retrace(active.trace.outside)


def _site_of(container: Any) -> list[Hashable]:
    store = container if isinstance(container, Store) else active.heap.stores.get(id(container))
    return [] if store is None or store.site is None else [store.site]


def wish(*containers: Any) -> None:
    """What is about to fail might not, if these could grow."""
    active.trace.wishes += [site for each in containers for site in _site_of(each)]


def grant(sites: Iterable[Hashable]) -> None:
    """Traces the call again, unless nothing would change."""
    if _growth().grant(sites):
        raise Retrace(active.trace.outside)


def demand(container: Any) -> None:
    grant(_site_of(container))
