"""Finds out what traced code changed in Python, and undoes it.

A branch is traced whether or not it will run, and a loop body once for all its trips. So before
either, a `Snapshot` walks what that code can reach by name and notes the contents of variables,
lists, dicts, sets and objects. A `Place` that holds something else afterwards becomes a result of
the branch or a variable of the loop. Any other change, such as a longer list, is refused.

The walk stops at libraries, and after `_MOST_OBJECTS` objects, nearest first. It copies small NumPy
arrays; of larger ones, only the writes that `calls` and `containers` know by name are noticed.
"""

from __future__ import annotations

import functools
import operator
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from io import IOBase
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from anabranch.capture.activity import Refusal
from anabranch.capture.syntax import PREFIX
from anabranch.tracing.tensor import Tensor

_MOST_OBJECTS = 5_000
_LARGEST_COPIED_BYTES = 65_536
_ATOMS = frozenset([bool, bytes, complex, float, int, range, str, type(None), Tensor])
_LIBRARIES = {
    *("anabranch", "numpy", "scipy", "jax", "tensorflow", "torch", "onnx", "numba", "pandas"),
    *("matplotlib", "rich", "click", "IPython", "pytest", "_pytest", "hypothesis"),
}
# The classes of these modules keep all that they hold in plain attributes.
_TRANSPARENT = {"argparse", "collections", "queue", "types"}
ABSENT: Any = object()

ARRAY_WRITE = (
    "compiled code cannot change a NumPy array in place. Make it a tensor with ab.asarray, and"
    " write `x = x.at[i].set(v)` for `x[i] = v`, or `x = x + v` for `x += v`."
)
RESIZED = (
    "{} changes size in a compiled loop or branch, whose Python code does not run once for each"
    " time that control gets there. Collect the values with ab.scan, an ab.TensorArray or"
    " `x = x.at[i].set(v)`, and make the keys of a dict or the attributes of an object beforehand."
)


@functools.cache
def is_library(module_name: str | None) -> bool:
    """Whether a module's code is to be left alone. A user's file may be called `code.py`."""
    package = (module_name or "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(sys.base_prefix)


def is_opaque(kind: type) -> bool:
    """Whether a snapshot leaves the attributes of this class's instances alone."""
    return kind.__module__ not in _TRANSPARENT and is_library(kind.__module__)


@dataclass(frozen=True)
class Place:
    """Somewhere that a value is kept: a variable, an item or an attribute."""

    identity: int
    key: Any
    holder: Any = field(compare=False)
    label: str = field(compare=False)

    @staticmethod
    def of(holder: Any, key: Any, label: str) -> Place:
        return Place(id(holder), key, holder, label)

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return dict.get(self.holder, self.key, ABSENT)
        if isinstance(self.holder, list):
            return self.holder[self.key]
        try:
            return getattr(self.holder, self.key, ABSENT)
        except ValueError:  # an empty cell
            return ABSENT

    def set(self, value: Any) -> None:
        is_item = isinstance(self.holder, dict | list)
        if value is not ABSENT:
            (operator.setitem if is_item else setattr)(self.holder, self.key, value)
        elif self.get() is not ABSENT:
            (operator.delitem if is_item else delattr)(self.holder, self.key)


def cells_of(function: Any) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


class Frame:
    """The local variables of one call of a rewritten function."""

    def __init__(self, mention: Callable[[], Any]) -> None:
        """`mention` is a function that closes over all of them."""
        self.places = {
            name: Place.of(cell, "cell_contents", name) for name, cell in cells_of(mention)
        }


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    nested = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*nested)


def _owner(value: Any) -> Any:
    """Views of an array count as that array."""
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value


def _is_global_generator(value: Any) -> bool:
    numpy_random = sys.modules.get("numpy.random")
    draws: list[Any] = [random.random, numpy_random.random] if numpy_random else [random.random]
    return any(value is draw.__self__ for draw in draws)


class Snapshot:
    def __init__(self, frame: Frame | None, roots: Iterable[Any]) -> None:
        self.locals = {place: place.get() for place in frame.places.values()} if frame else {}
        self.values = dict(self.locals)
        self.roots = list(roots)
        self.is_spoilt = False  # whether something has happened since that cannot be undone
        self.names_an_iterator = False
        self._containers: list[tuple[Any, Any, str]] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._seen: dict[int, Any] = {}
        self._pending = deque((root, "", frozenset[str]()) for root in self.roots)
        while self._pending and len(self._seen) < _MOST_OBJECTS:
            value, label, names = self._pending.popleft()
            value = _owner(value)
            if isinstance(value, ModuleType):
                self._visit_module(value, label, names)
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value, label, names)

    def has_seen(self, value: Any) -> bool:
        return id(_owner(value)) in self._seen or _is_global_generator(value)

    def _follow(self, value: Any, label: str, names: frozenset[str]) -> None:
        if type(value) not in _ATOMS and len(self._pending) < _MOST_OBJECTS:
            self._pending.append((value, label, names))

    def _watch(self, holder: Any, key: str, label: str, names: frozenset[str]) -> None:
        place = Place.of(holder, key, label)
        value = self.values.setdefault(place, place.get())
        if type(value) not in _ATOMS:
            self.names_an_iterator |= isinstance(value, Iterator) and not isinstance(value, IOBase)
            self._follow(value, label, names)

    def _visit_module(self, module: ModuleType, label: str, names: frozenset[str]) -> None:
        if not is_library(module.__name__) and (id(module), names) not in self._seen:
            self._seen[id(module), names] = module  # type: ignore[index]
            for name in names & vars(module).keys():
                self._watch(vars(module), name, f"{label}.{name}", names)

    def _visit(self, value: Any, label: str, names: frozenset[str]) -> None:
        kind = type(value)
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self._follow(value.__func__, label, names)
            self._follow(value.__self__, "self", names)
        elif isinstance(value, functools.partial):
            self._follow((value.func, value.args, value.keywords), label, names)
        elif isinstance(value, dict | list | tuple | set | deque | bytearray):
            self._visit_container(value, label + "[{!r}]", names)
        elif isinstance(value, type):
            self._visit_class(value, names)
        elif isinstance(value, property):
            self._follow((value.fget, value.fset), label, names)
        elif kind is np.ndarray:
            if value.flags.writeable and value.nbytes <= _LARGEST_COPIED_BYTES:
                self._arrays.append((value, value.copy()))
        elif not is_opaque(kind):
            self._visit_instance(value, label, names)
        else:  # a compiled function, a static method or a list's `append` leads to the user's again
            self._follow(getattr(value, "__wrapped__", None), label, names)
            self._follow(getattr(value, "__self__", None), label, names)

    def _visit_function(self, function: FunctionType) -> None:
        if is_library(function.__globals__.get("__name__")):
            self._follow(getattr(function, "__wrapped__", None), "", frozenset())
            return
        names = _names_in(function.__code__)
        for name, cell in cells_of(function):
            if not name.startswith(PREFIX):
                self._watch(cell, "cell_contents", name, names)
        for name in sorted(name for name in names if name in function.__globals__):
            self._watch(function.__globals__, name, name, names)
        self._follow(function.__defaults__, "a default argument", names)
        if function.__dict__:
            self._visit_container(function.__dict__, function.__name__ + ".{}", names)

    def _visit_container(self, value: Any, label: str, names: frozenset[str]) -> None:
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, tuple):
            self._containers.append((value, _copy(value), label))
        if not _ATOMS.issuperset(map(type, items)):
            keys = value if isinstance(value, dict) else range(_MOST_OBJECTS)
            for key, item in zip(keys, items, strict=False):
                if type(item) not in _ATOMS:
                    self._follow(item, _fill(label, key), names)

    def _visit_class(self, kind: type, names: frozenset[str]) -> None:
        for base in kind.__mro__:
            if is_library(base.__module__):
                continue
            for name, member in vars(base).items():
                if hasattr(member, "__get__"):
                    self._follow(member, name, names)
                elif not name.startswith("_") or not name.endswith("_"):
                    self._watch(base, name, f"{base.__name__}.{name}", names)

    def _visit_instance(self, value: Any, label: str, names: frozenset[str]) -> None:
        self._follow(type(value), label, names)
        if isinstance(getattr(value, "__dict__", None), dict):
            self._visit_container(vars(value), label + ".{}", names)
        for base in type(value).__mro__[:-1]:
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType) and hasattr(base, "__slots__"):
                    self._watch(value, name, f"{label}.{name}", names)

    def has_changed(self) -> bool:
        return not all(_same(value, old) for value, old, _ in self._containers)

    def _changed_arrays(self) -> list[tuple[Any, Any]]:
        return [(array, old) for array, old in self._arrays if array.tobytes() != old.tobytes()]

    def changes(self, *, lenient: bool = False) -> dict[Place, Any]:
        """The places that hold something else now, with what they hold.

        Any other change is refused, unless `lenient`.
        """
        if not lenient and self._changed_arrays():
            raise Refusal(ARRAY_WRITE)
        now = ((place, place.get(), old) for place, old in self.values.items())
        found = {place: new for place, new, old in now if new is not old}
        for value, old, label in self._containers:
            if _same(value, old):
                continue
            if isinstance(value, dict):
                keys: Iterable[Any] = {**old, **value}
                old = {key: old.get(key, ABSENT) for key in keys}
            elif isinstance(value, list) and len(value) == len(old):
                keys = range(len(old))
            elif lenient:
                continue
            else:
                raise Refusal(RESIZED.format(f"`{label.removesuffix('[{!r}]')}`"))
            for key in keys:
                place = Place.of(value, key, _fill(label, key))
                if place.get() is not old[key]:
                    found[place] = place.get()
                    self.values.setdefault(place, old[key])
        return found

    def restore(self) -> None:
        for array, old in self._changed_arrays():
            array[...] = old
        for value, old, _ in self._containers:
            if not _same(value, old):
                value.clear()
                if isinstance(value, dict):
                    for key, item in old.items():
                        value[key] = item
                else:
                    (value.update if isinstance(value, set) else value.extend)(old)
        for place, old in self.values.items():
            if place.get() is not old:
                place.set(old)


def _fill(label: str, key: Any) -> str:
    """`label` with `key` in its last field. The text before that may hold braces."""
    head, brace, tail = label.rpartition("{")
    return head + (brace + tail).format(key)


def _copy(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _same(container: Any, old: Any) -> bool:
    if len(container) != len(old):
        return False
    if isinstance(container, dict) and not all(map(operator.is_, container.values(), old.values())):
        return False
    return all(map(operator.is_, container, old))
