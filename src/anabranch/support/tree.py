"""Nested tuples, lists, dicts, named tuples and dataclasses, taken apart and put together.

None, strings, enums, dtypes, modules and callables are static: they belong to the structure, and
are not leaves.
"""

from __future__ import annotations

import builtins
import dataclasses
import enum
import functools
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_Split = Callable[[Any], tuple[Sequence[Any], Any]]
_Build = Callable[[Any, list[Any]], Any]
_registered: dict[type, tuple[_Split, _Build]] = {}
_leaf_classes: set[type] = set()
_STATIC_CLASSES = types.NoneType, str, bytes, np.dtype, types.ModuleType


class Structure(NamedTuple):
    """`kind` is a container's class, "leaf" or "static". `detail` is its keys or its value."""

    kind: Any
    detail: Any = None
    children: tuple[Structure, ...] = ()

    def __str__(self) -> str:
        if self.kind == "leaf":
            return "tensor"
        if self.kind == "static":
            return repr(self.detail)
        if issubclass(self.kind, dict):
            pairs = zip(self.detail.order, self.children, strict=True)
            return "{" + ", ".join(f"{key!r}: {child}" for key, child in pairs) + "}"
        inside = ", ".join(str(child) for child in self.children)
        if self.kind is tuple:
            return f"({inside},)" if len(self.children) == 1 else f"({inside})"
        return f"[{inside}]" if self.kind is list else f"{self.kind.__name__}({inside})"


@dataclasses.dataclass(frozen=True)
class _Keys:
    """A dict's keys. Dicts written in different orders are alike, and come back as written."""

    order: tuple[Any, ...]
    written: tuple[Any, ...] = dataclasses.field(compare=False)
    default: Any = None


LEAF = Structure("leaf")


def register(kind: type, split: _Split, build: _Build) -> None:
    """Makes `kind` a container: split(x) -> (children, detail), build(detail, children) -> x."""
    _registered[kind] = split, build


def register_leaf(kind: type) -> None:
    """Keeps a dataclass from being taken apart."""
    _leaf_classes.add(kind)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    found: list[Any] = []
    return found, _flatten(tree, found)


def leaves(tree: Any) -> list[Any]:
    """The leaves of a structure, those of a dict in the order of their keys."""
    return flatten(tree)[0]


def _is_static(item: Any) -> bool:
    if isinstance(item, enum.Enum):
        return not isinstance(item, int | float)
    return isinstance(item, _STATIC_CLASSES) or callable(item)


def is_container(kind: type) -> bool:
    return (
        kind in (tuple, list, dict, OrderedDict, defaultdict)
        or kind in _registered
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        or (dataclasses.is_dataclass(kind) and kind not in _leaf_classes)
    )


def is_registered(kind: type) -> bool:
    return kind in _registered


def _attributes(instance: Any) -> tuple[str, ...]:
    """A dataclass's fields, and what else it was given, as by `__post_init__`."""
    kind = type(instance)
    fields = tuple([field.name for field in dataclasses.fields(kind)])
    others = [
        name
        for name in getattr(instance, "__dict__", ())
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    ]
    return (*fields, *sorted(others))


def _sorted_keys(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    is_comparable = {type(key) for key in mapping} in ({str}, {int})
    return tuple(sorted(mapping) if is_comparable else sorted(mapping, key=repr))


def split(container: Any) -> tuple[Sequence[Any], Any]:
    """A container's children, and the detail with which `join` makes another of its kind."""
    kind = type(container)
    if kind in _registered:
        return _registered[kind][0](container)
    if isinstance(container, tuple | list):
        return container, None
    if isinstance(container, dict):
        order = tuple(container) if kind is OrderedDict else _sorted_keys(container)
        keys = _Keys(order, tuple(container), getattr(container, "default_factory", None))
        return [container[key] for key in order], keys
    names = _attributes(container)
    return [getattr(container, name) for name in names], names


def join(kind: Any, detail: Any, children: list[Any]) -> Any:
    if kind is tuple or kind is list:
        return kind(children)
    if kind in _registered:
        return _registered[kind][1](detail, children)
    if issubclass(kind, tuple):
        return kind._make(children)
    if issubclass(kind, dict):
        mapping = kind.fromkeys(detail.written)
        mapping.update(zip(detail.order, children, strict=True))
        if kind is defaultdict:
            mapping.default_factory = detail.default
        return mapping
    # Not through __init__: __post_init__ has run once, and may not be fit for symbolic fields.
    instance = object.__new__(kind)
    for name, child in zip(detail, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def _flatten(tree: Any, found: list[Any]) -> Structure:
    if is_container(type(tree)):
        children, detail = split(tree)
        return Structure(type(tree), detail, tuple([_flatten(child, found) for child in children]))
    if _is_static(tree):
        return Structure("static", tree)
    found.append(tree)
    return LEAF


def unflatten(structure: Structure, items: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(items))


def _unflatten(structure: Structure, items: Iterator[Any]) -> Any:
    kind, detail, children = structure
    if kind == "leaf":
        return next(items)
    if kind == "static":
        return detail
    return join(kind, detail, [_unflatten(child, items) for child in children])


def map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Applies `fn` to the leaves of one structure, or to the matching leaves of several."""
    first, structure = flatten(tree)
    columns = [first]
    for other in rest:
        items, other_structure = flatten(other)
        if other_structure != structure:
            raise ValueError(f"the structures differ{difference(structure, other_structure)}")
        columns.append(items)
    return unflatten(structure, list(builtins.map(fn, *columns)))


def steps(structure: Structure, path: str) -> list[str]:
    """How each child of the container at `path` is reached."""
    return [path + step for step in _steps(structure)]


def _steps(structure: Structure) -> list[str]:
    kind, detail, children = structure
    if kind in _registered:
        return [""] * len(children)
    if isinstance(detail, _Keys):
        return [f"[{key!r}]" for key in detail.order]
    names = getattr(kind, "_fields", detail)
    return [f".{name}" for name in names] if names else [f"[{i}]" for i in range(len(children))]


def paths(structure: Structure) -> list[str]:
    """How each leaf is reached, such as `[0]['score']`."""
    if isinstance(structure.kind, str):
        return [""] if structure.kind == "leaf" else []
    pairs = zip(_steps(structure), structure.children, strict=True)
    return [step + path for step, child in pairs for path in paths(child)]


def difference(first: Structure, second: Structure, path: str = "") -> str:
    """Where two unequal structures part, as the end of a sentence."""
    if first[:2] == second[:2] and len(first.children) == len(second.children):
        for step, a, b in zip(_steps(first), first.children, second.children, strict=True):
            if a != b:
                return difference(a, b, path + step)
    return f"{f' at {path}' if path else ''}: {first} against {second}"


def fine_points(structure: Structure) -> tuple[Any, ...]:
    """What equal structures may differ in: the order of dicts' keys, and the classes of values."""
    detail = structure.detail
    own = (
        tuple((type(key), key) for key in detail.written) if type(detail) is _Keys else type(detail)
    )
    return own, *(fine_points(child) for child in structure.children if child is not LEAF)
