"""Calls of code that is not traced. What is not known to be harmless is refused."""

from __future__ import annotations

import functools
import logging
import operator
import random
import struct
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from anabranch.arrays import numpy_random
from anabranch.arrays.effects import check_as
from anabranch.arrays.numpy.table import implementation_of
from anabranch.capture import attributes, containers, effects, elements, growth
from anabranch.capture.aliasing import restructure
from anabranch.capture.errors import Refusal, as_python
from anabranch.capture.frames import Closure
from anabranch.capture.guards import Op
from anabranch.capture.heap import OUTSIDE, active
from anabranch.capture.iterables import advance, is_long, iterate
from anabranch.capture.libraries import (
    CONTAINERS,
    is_numeric,
    is_plain_class,
    is_pure,
    module_of,
    name_of,
)
from anabranch.capture.numpy_calls import call_numpy
from anabranch.capture.objects import (
    born,
    born_inside,
    contents,
    inside,
    is_growing,
    lift,
    lower,
    lower_data,
    store_of,
)
from anabranch.capture.operators import key_of
from anabranch.capture.prelude import vectorized
from anabranch.capture.protocols import length, special_method, truth
from anabranch.capture.text import Text, formatted, joined
from anabranch.capture.values import Array, is_symbolic
from anabranch.primitives.external import GLOBAL_STREAM, PYTHONS_STREAM, object_of
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.operators import Operators

_READ_ONLY_METHODS = {
    *("copy", "count", "index", "items", "keys", "values", "most_common", "elements", "total"),
    *("union", "intersection", "difference", "symmetric_difference", "isdisjoint", "issubset"),
    *("issuperset", "__len__", "__iter__", "__contains__"),
}
_COMPARING = {"count", "index", "remove", "sort", "sorted", "set", "dict", "frozenset", "add"}
_KEEPING = "append", "appendleft"
_APPLYING = {"map", "filter", "starmap", "sorted", "sort", "groupby"}  # they may call a class
_HOLD_FUNCTIONS = {"partial", "wraps", "update_wrapper", "property", "staticmethod", "classmethod"}
_ITEM_METHODS: dict[str, Any] = {"get": containers.get, "setdefault": containers.setdefault}
_ITEM_METHODS |= {"__getitem__": containers.get_item, "__setitem__": containers.set_item}


def call_library(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_used: bool) -> Any:
    owner, name, module = getattr(fn, "__self__", None), getattr(fn, "__name__", ""), module_of(fn)
    if name in ("count", "index") and isinstance(owner, list | tuple) and len(args) == 1:
        return containers.search(owner, name, *args)
    if type(owner) in CONTAINERS:
        return _call_container_method(owner, name, args, kwargs)
    if isinstance(owner, GeneratorType):
        advance(owner)
        return as_python(fn, *args, **kwargs)
    if isinstance(owner, str) and name in ("format", "join"):
        return _text(owner, name, args, kwargs)
    if isinstance(owner, np.random.RandomState | random.Random) or module.startswith(
        "numpy.random"
    ):
        return _random(fn, owner, name, args, kwargs, is_used)
    if type(fn) is operator.attrgetter or type(fn) is operator.itemgetter:
        return _get(fn, *args)
    if type(fn) is np.vectorize:
        return active.call(vectorized.call_vectorized, (fn, args, born(kwargs)), {})
    if effects.is_progress_bar(fn):
        return effects.Progress(fn, *args, **kwargs)
    if isinstance(owner, logging.Logger | logging.LoggerAdapter) and name == "isEnabledFor":
        return _enabled(owner, *args)
    if name == "trange" and module.startswith("tqdm"):
        return effects.Progress(fn.__globals__["tqdm"], active.call(range, args, {}), **kwargs)
    is_known = is_pure(fn)
    if (
        (is_numeric(module) and (is_known or is_used))
        or implementation_of(fn)
        or _writes_arrays(fn)
    ):
        return call_numpy(fn, args, kwargs)
    if is_known:
        return _call_pure(fn, name, args, kwargs)
    if is_used:
        raise Refusal(
            f"{active.trace.call_text(name_of(fn))} is neither compiled nor known to be pure, and"
            " its result is used. Compute it before the call, or use ab.callback."
        )
    if module == "logging" and name in _LOGGING:
        effects.call_later(fn, args, kwargs, is_read_only=True)
    else:
        effects.call_opaque(fn, args, kwargs)
    return None


_LOGGING = {"debug", "info", "warning", "error", "critical", "exception", "log"}


def _writes_arrays(fn: Any) -> bool:
    return isinstance(getattr(fn, "__self__", None), np.ufunc)


def _enabled(logger: Any, level: Any) -> bool:
    outside = active.trace.outside
    return outside.expect(outside.load(Op.APPLY, outside.constant(logger), _asker(level)))


@functools.cache
def _asker(level: int) -> Any:
    return operator.methodcaller("isEnabledFor", level)


def _get(getter: Any, subject: Any) -> Any:
    if type(getter) is operator.itemgetter:
        found = [containers.get_item(subject, key) for key in getter.__reduce__()[1]]
    else:
        paths = [path.split(".") for path in getter.__reduce__()[1]]
        found = [functools.reduce(attributes.get_attribute, path, subject) for path in paths]
    return found[0] if len(found) == 1 else tuple(found)


def _text(template: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name == "format":
        return formatted(template.format, *args, **kwargs)
    pieces = [piece for item in iterate(*args) for piece in (template, item)][1:]
    return joined(pieces) if Text in map(type, pieces) else as_python("".join, pieces)


def _call_container_method(owner: Any, name: str, args: tuple[Any, ...], kwargs: Any) -> Any:
    if name in _ITEM_METHODS:
        return _ITEM_METHODS[name](owner, *args, **kwargs)
    if name == "update" and type(owner).update is dict.update:
        return containers.update(owner, *args, **kwargs)
    if (
        name == "append"
        and type(owner) is list
        and len(args) == 1
        and effects.append_later(owner, *args)
    ):
        return None
    looked_at = inside((owner, args) if name in _COMPARING else args)
    if name not in _KEEPING and any(is_long(each) or is_symbolic(each) for each in looked_at):
        growth.wish(owner)
    if name not in _READ_ONLY_METHODS:
        restructure(store_of(owner), f"call `{name}` on")
    if name in (*_KEEPING, "insert") and not kwargs:
        return as_python(getattr(owner, name), *args)
    if name in _COMPARING:
        _check_objects(owner)
    if isinstance(owner, dict | set) and name in ("pop", "add", "remove", "discard") and args:
        return as_python(getattr(contents(owner), name), key_of(args[0]), *args[1:])
    return _call_pure(getattr(contents(owner), name), name, args, kwargs)


def _check_objects(value: Any) -> None:
    """Python will compare or hash what `value` holds, and may call the user's methods for that."""
    outside = active.trace.outside
    for item in inside(value):
        if not is_plain_class(type(item)):
            continue
        store = store_of(item)
        compares = any(special_method(item, name) for name in ("__eq__", "__lt__"))
        is_stale = compares and store.born == OUTSIDE and store.changes()  # type: ignore[attr-defined]
        if store.links or store.is_reference or is_stale:
            raise Refusal(
                f"comparing this {type(item).__name__} is not compiled. Compare its fields."
            )
        if store.born == OUTSIDE:
            outside.compares_identities = True
            if compares:
                outside.expect_contents(outside.stores[store])


def _call_pure(fn: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    holds = name in _HOLD_FUNCTIONS or (isinstance(fn, type) and issubclass(fn, BaseException))

    def given(value: Any) -> Any:
        if holds or (isinstance(value, type) and name not in _APPLYING):
            return value
        if isinstance(value, type):
            return lambda *args: active.call(value, args, {})
        if isinstance(value, Iterator) or special_method(value, "__iter__") or is_growing(value):
            return iterate(value)
        if callable(value) and not isinstance(value, Closure) and name != "defaultdict":
            return lambda *args, **kwargs: active.call(value, args, kwargs)
        return value

    args, kwargs = tuple(map(given, args)), {key: given(value) for key, value in kwargs.items()}
    everything = list(inside((args, tuple(kwargs.values()))))
    if name in _COMPARING and not (fn is dict and args and isinstance(args[0], dict)):
        _check_objects(args)
    for item in () if holds else args:
        store = active.heap.stores.get(id(item))
        is_outside = store is not None and store.born == OUTSIDE
        if (
            is_outside
            and not (type(item) in CONTAINERS or callable(item) or name in _ABOUT_CLASSES)
            and not (is_plain_class(type(item)) and name in _COMPARING)
        ):
            raise Refusal(
                f"{active.trace.call_text(name)} is not compiled for a {type(item).__name__}."
            )
    if fn is functools.partial or holds:
        return born(as_python(fn, *args, **kwargs))
    # Python's own errors about our stand-ins are not those that it would raise.
    if any(isinstance(item, Operators | Text) for item in everything):
        try:
            return born_inside(fn(*args, **kwargs))
        except (TypeError, AttributeError, struct.error) as error:
            if isinstance(error, UnsupportedError) or module_of(fn) == "builtins":
                raise
            raise Refusal(
                f"{active.trace.call_text(name)} is not compiled for run-time values. Use NumPy's"
                " function for it, or ab.callback."
            ) from error
    return born_inside(as_python(fn, *args, **kwargs))


_ABOUT_CLASSES = {"fields", "is_dataclass", "hash"}


def _random(
    fn: Any, owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], is_used: bool
) -> Any:
    if fn is np.random.default_rng:
        return numpy_random.default_rng(*lower(args), **lower(kwargs))
    if fn is np.random.RandomState:
        return numpy_random.random_state(*lower(args), **lower(kwargs))
    if isinstance(owner, random.Random):
        if name == "choice" and len(args) == 1 and is_growing(args[0]):
            check_as(IndexError, truth(args[0]), "cannot choose from an empty sequence")
            at = _random(fn, owner, "randrange", (length(args[0]),), {}, is_used)
            return containers.get_item(args[0], at)
        is_global = owner is object_of(PYTHONS_STREAM)
        source = None if is_global else active.trace.outside.handle_for(owner)
        return draw(functools.partial(numpy_random.standard, source), name, args, kwargs)
    if isinstance(owner, np.random.RandomState) or fn is np.random.seed:
        is_global = owner is object_of(GLOBAL_STREAM) or fn is np.random.seed
        source = None if is_global else active.trace.outside.handle_for(owner)
        return draw(functools.partial(numpy_random.legacy, source), name, args, kwargs)
    raise Refusal(
        f"{active.trace.call_text(name_of(fn))} is not compiled. Make the generator before the"
        " call, or with np.random.default_rng."
    )


def draw(method: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`method(name, ...)` draws from a stream. This adds what writes to an array."""
    kwargs = dict(kwargs)
    if name == "shuffle" and not isinstance(args[0], Array):
        raise Refusal("only an array can be shuffled in compiled code.")
    out = args[0] if name == "shuffle" else kwargs.pop("out", None)
    if out is not None and name != "shuffle":
        kwargs["size"] = out.shape
    result = lift(
        method("shuffled" if name == "shuffle" else name, *lower_data(args), **lower_data(kwargs))
    )
    if out is None:
        return result
    elements.store_result(out, result)
    return None if name == "shuffle" else out
