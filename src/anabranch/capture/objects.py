"""The user's containers and objects under a trace, and how values cross to code that is not theirs.

Our own library works on immutable tensors. `lower` gives it those, in copies of the containers,
and `lift` makes arrays and objects of the trace from what it returns.
"""

from __future__ import annotations

import array
import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from anabranch.arrays.host import is_host_array
from anabranch.capture.errors import Refusal
from anabranch.capture.heap import (
    ABSENT,
    OUTSIDE,
    SPOILT,
    InstanceStore,
    SequenceStore,
    Store,
    active,
    all_usable,
    refill,
    usable,
)
from anabranch.capture.libraries import CONTAINERS, MAPPINGS, is_plain_class, is_prelude
from anabranch.capture.unions import Union, slice_parts
from anabranch.capture.values import C_ORDER, Array, Order, Scalar, Traced, from_tensor, new_array
from anabranch.capture.views import by_strides
from anabranch.ir.types import ALL_DTYPES
from anabranch.support import tree
from anabranch.tracing.tensor import Tensor, to_tensor


class StandIn:
    """What code without source holds in the place of `target`. See `sourceless`."""

    __slots__ = ("_anabranch_target",)


def target_of(value: Any) -> Any:
    is_stand_in = issubclass(type(value), StandIn)
    return object.__getattribute__(value, "_anabranch_target") if is_stand_in else value


def is_mutable(value: Any) -> bool:
    """Whether it is a container or an object whose every change is traced."""
    return type(value) in CONTAINERS or is_plain_class(type(value))


def is_growing(value: Any) -> bool:
    """Whether it is one of the prelude's containers."""
    return is_prelude(type(value).__module__) and hasattr(type(value), "rebuilt")


def is_opaque(value: Any) -> bool:
    """Whether it is an object of the caller's that can change in ways that are not traced."""
    store = active.heap.stores.get(id(value))
    return store is not None and store.born == OUTSIDE and not is_mutable(value)


def is_tuple(value: Any) -> bool:
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields"))


def tuple_like(kind: Any, items: Any) -> Any:
    return tuple.__new__(kind, items)


def empty_like(container: Any) -> Any:
    kind = type(container)
    if kind is defaultdict:
        return defaultdict(container.default_factory)
    return deque(maxlen=container.maxlen) if kind is deque else kind()


def blank_instance(kind: type) -> Any:
    base: Any = SimpleNamespace if issubclass(kind, SimpleNamespace) else object
    return base.__new__(kind)


def _new_store(value: Any) -> Store:
    if type(value) in MAPPINGS:
        return Store(value, value)
    if type(value) in CONTAINERS:
        return SequenceStore(value, value)
    return InstanceStore(value) if is_plain_class(type(value)) else Store({}, value)


def born(value: Any) -> Any:
    """Notes that the trace has just made this container, object or iterator."""
    if id(value) not in active.heap.stores:
        active.heap.register(_new_store(value))
    return value


def born_inside(value: Any) -> Any:
    """`born`, for all that is new in what one of Python's own functions returned."""
    if is_tuple(value):
        for item in value:
            born_inside(item)
    elif id(value) not in active.heap.stores and isinstance(value, (*CONTAINERS, Iterator)):
        born(value)
        if type(value) in CONTAINERS:
            for item in value.values() if isinstance(value, dict) else value:
                born_inside(item)
    return value


def store_of(value: Any) -> Store:
    """The store of a container or an object. One that the trace did not make is older than it."""
    store = active.heap.stores.get(id(value))
    if store is None and type(value) not in CONTAINERS:
        active.trace.outside.pin(value)
        store = active.heap.stores.get(id(value))
    if store is None:  # code without source made it, at a time that we did not see
        store = active.heap.register(_new_store(value))
        store.born = OUTSIDE + 1
    if store.spoilt is not ABSENT:
        usable(store.get(SPOILT))
    return store


def contents(container: Any) -> Any:
    """The container itself, once it is fit for Python's own functions to look at."""
    store = store_of(container)
    active.heap.touch(store)
    store.load()
    if active.heap.has_stand_ins:
        all_usable(container.values() if isinstance(container, dict) else container)
    return container


def attributes_of(instance: Any) -> dict[str, Any]:
    store = store_of(instance)
    found = {name: active.heap.read(store, name) for name in store.keys()}  # noqa: SIM118
    return {name: usable(value) for name, value in found.items() if value is not ABSENT}


def inside(value: Any) -> Iterator[Any]:
    """`value` and all that its containers hold, however deep. It does not look into objects."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, slice):
            pending += item.start, item.stop, item.step
        elif isinstance(item, tuple):
            pending += item
        elif type(item) is Union:
            pending.append(item.other)
        elif type(item) in CONTAINERS and id(item) not in seen:
            seen.add(id(item))
            pending += contents(item).values() if isinstance(item, dict) else contents(item)


def arrays_in(value: Any) -> list[Array]:
    return [item for item in inside(value) if isinstance(item, Array)]


def rebuilt(value: Any, convert: Callable[[Any], Any], is_ours: bool = False) -> Any:
    """A copy of a structure with its leaves converted. One that `is_ours` is read as it stands."""

    def copy(item: Any) -> Any:
        item = target_of(item)
        item = item.settled() if type(item) is Union else item
        kind = type(item)
        if is_tuple(item):
            return tuple_like(kind, [copy(each) for each in item])
        if kind is slice:
            return slice(*map(copy, slice_parts(item)))
        if kind in CONTAINERS:
            source, made = item if is_ours else contents(item), empty_like(item)
            if isinstance(source, dict):
                refill(made, {key: copy(each) for key, each in source.items()})
            else:
                refill(made, [copy(each) for each in source])
            return born(made)
        if dataclasses.is_dataclass(kind) and is_plain_class(kind):
            children, names = tree.split(item) if is_ours else _fields(item)
            return born(tree.join(kind, names, [copy(child) for child in children]))
        return convert(item)

    try:
        return copy(value)
    except RecursionError:
        raise Refusal("a structure that contains itself cannot be passed to a library.") from None


def _fields(instance: Any) -> tuple[Any, Any]:
    found = attributes_of(instance)
    return list(found.values()), tuple(found)


def _lowered(leaf: Any) -> Any:
    if is_growing(leaf):
        raise Refusal(
            "a container whose size is known only at run time cannot be passed on here. Make an"
            " array of it."
        )
    if isinstance(leaf, list | array.array | deque) and is_opaque(leaf):
        leaf = active.trace.outside.peek(leaf, np.array)
    return to_tensor(leaf) if isinstance(leaf, Traced) else leaf


def lower(value: Any) -> Any:
    return _lowered(value) if isinstance(value, Traced) else rebuilt(value, _lowered)


def lower_data(value: Any) -> Any:
    """`lower`, where a list means the array of its items."""
    if isinstance(value, Traced):
        return to_tensor(value)
    return rebuilt(value, lambda x: x.as_array() if is_growing(x) else _lowered(x))


def lift(value: Any, order: Order = C_ORDER) -> Any:
    def lifted(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return from_tensor(leaf, order)
        if is_host_array(leaf) and leaf.dtype.newbyteorder("=") in ALL_DTYPES:
            tensor, is_plain = to_tensor(leaf), type(leaf) is np.ndarray
            known = C_ORDER if leaf.flags.c_contiguous else None
            made = new_array(tensor, known)
            if known is None and leaf.ndim > 1:
                made.buffer.axis_order = lambda _: by_strides(leaf.strides)
            return made if leaf.ndim or is_plain else Scalar(tensor)
        return leaf

    return lifted(value) if isinstance(value, Tensor) else rebuilt(value, lifted, is_ours=True)


def with_same_arrays(original: Any, fitted: Any) -> Any:
    """`lift(fitted)`, but `original` wherever fitting has left its arrays as they were."""
    before, after = tree.flatten(lower(original)), tree.flatten(fitted)
    pairs = zip(before[0], after[0], strict=False)
    is_same = before[1] == after[1] and all(_is_fitted_from(*pair) for pair in pairs)
    return original if is_same and (arrays_in(original) or not after[0]) else lift(fitted)


def _is_fitted_from(old: Any, new: Any) -> bool:
    is_number = isinstance(old, int | float | complex | np.generic | Tensor) and isinstance(
        new, Tensor
    )
    return old is new or (
        is_number and (to_tensor(old).dtype, np.ndim(old)) == (new.dtype, new.ndim)
    )
