"""The places in the user's code that make containers, where one of the prelude's may stand in."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable
from typing import Any

from anabranch.capture.growth import GROWABLE, grows, item_type_at
from anabranch.capture.heap import active
from anabranch.capture.objects import born, contents
from anabranch.capture.prelude import sequences, tables


def made_at(site: Hashable, value: Any, since: int) -> Any:
    """`value`, which an expression gave, or what stands in for it if it is a new container."""
    store = active.heap.stores.get(id(value)) if type(value) in GROWABLE else None
    if store is None or store.born < since or store.site is not None or store.links:
        return value
    store.site = site
    if not grows(site):
        return value
    items = contents(value).items() if isinstance(value, dict) else contents(value)
    return growing_like(site, value, born(list(items)))


def constructed(site: Hashable, kind: type, items: Any) -> Any:
    """`kind(items)`, for a set, a dict, a deque or a Counter."""
    if not grows(site):
        active.trace.wishes.append(site)
        made = active.call(kind, (items,), {})
        active.trace.wishes.remove(site)
        return made
    if kind is not Counter:
        return growing_like(site, kind(), items)
    made = growing_like(site, Counter(), ())
    active.call(tables.Dict.tally, (made, items), {})
    return made


def growing_like(site: Hashable, model: Any, items: Any) -> Any:
    """A container of the class of `model`. The items of a dict are pairs."""
    made: Any
    if isinstance(model, dict):
        made = tables.Dict, (site, type(model), getattr(model, "default_factory", None))
    elif isinstance(model, deque):
        made = sequences.Deque, (item_type_at(site, "items"), model.maxlen)
    elif isinstance(model, set):
        made = tables.Set, (site,)
    else:
        made = sequences.List, (item_type_at(site, "items"),)
    return active.call(sequences.filled, (active.call(*made, {}), items), {})
