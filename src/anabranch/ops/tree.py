"""Nested tuples, lists, dicts, named tuples and dataclasses, taken apart and put together.

None, strings, enums and callables are static: they belong to the structure, and are not leaves.
"""

from __future__ import annotations

import builtins
import dataclasses
import enum
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_Split = Callable[[Any], tuple[Sequence[Any], Any]]
_Build = Callable[[Any, list[Any]], Any]
_registered: dict[type, tuple[_Split, _Build]] = {}
_leaf_classes: set[type] = set()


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
    return flatten(tree)[0]


def _is_static(item: Any) -> bool:
    if isinstance(item, enum.Enum):
        return not isinstance(item, int | float)
    return item is None or isinstance(item, str | bytes | np.dtype) or callable(item)


def _flatten(tree: Any, found: list[Any]) -> Structure:
    kind = type(tree)
    detail: Any = None
    children: Iterable[Any]
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        children = tree
    elif kind in (dict, OrderedDict, defaultdict):
        order = tuple(tree) if kind is OrderedDict else tuple(sorted(tree, key=repr))
        detail = _Keys(order, tuple(tree), getattr(tree, "default_factory", None))
        children = [tree[key] for key in order]
    elif kind in _registered:
        children, detail = _registered[kind][0](tree)
    elif dataclasses.is_dataclass(kind) and kind not in _leaf_classes:
        detail = tuple(field.name for field in dataclasses.fields(tree))
        children = [getattr(tree, name) for name in detail]
    elif _is_static(tree):
        return Structure("static", tree)
    else:
        found.append(tree)
        return LEAF
    return Structure(kind, detail, tuple([_flatten(child, found) for child in children]))


def unflatten(structure: Structure, items: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(items))


def _unflatten(structure: Structure, items: Iterator[Any]) -> Any:
    kind, detail, _ = structure
    if kind == "leaf":
        return next(items)
    if kind == "static":
        return detail
    children = [_unflatten(child, items) for child in structure.children]
    if kind is tuple or kind is list:
        return kind(children)
    if kind in _registered:
        return _registered[kind][1](detail, children)
    if issubclass(kind, tuple):
        return kind._make(children)
    if issubclass(kind, dict):
        by_key = dict(zip(detail.order, children, strict=True))
        pairs = [(key, by_key[key]) for key in detail.written]
        return defaultdict(detail.default, pairs) if kind is defaultdict else kind(pairs)
    # Not through __init__: __post_init__ has run once, and may not be fit for symbolic fields.
    instance = object.__new__(kind)
    for name, child in zip(detail, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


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


def written_orders(structure: Structure) -> tuple[Any, ...]:
    """The order of each dict's keys, which a function that iterates over it depends on."""
    own = getattr(structure.detail, "written", None) if structure.children else None
    return own, *(written_orders(child) for child in structure.children if child.children)
