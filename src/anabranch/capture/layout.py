"""How the values that places hold on several paths become results of one case or one loop.

A template says what the paths agree on: `Fixed` is the very same value, `Node` the same structure,
and `Leaf` no more than a dtype and a rank. Templates only widen. An array or an object that
differs between paths becomes a new store, linked to each older one that it may be.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np

from anabranch.arrays.effects import require
from anabranch.arrays.numpy_random.streams import Draws
from anabranch.arrays.tensor_array import TensorArray
from anabranch.arrays.variables import Variable
from anabranch.capture import views
from anabranch.capture.growth import ItemType, unite, wish
from anabranch.capture.guards import is_equal
from anabranch.capture.heap import (
    ABSENT,
    PARTLY,
    SPOILT,
    Mark,
    Maybe,
    Place,
    Store,
    Unusable,
    active,
    refill,
)
from anabranch.capture.libraries import CONTAINERS
from anabranch.capture.objects import (
    blank_instance,
    born,
    empty_like,
    is_mutable,
    is_tuple,
    store_of,
    tuple_like,
)
from anabranch.capture.placements import Placement, placement_of, placement_of_view
from anabranch.capture.unions import Union, is_tag_worthy, tag_of
from anabranch.capture.values import C_ORDER, ELEMENTS, Array, Buffer, Scalar
from anabranch.ir.types import ALL_DTYPES, BOOL, INT64, TensorType, is_float, is_integer
from anabranch.support import tree
from anabranch.tracing.promotion import adopt
from anabranch.tracing.scopes import UNSET, ListHandle, Scope, unwrap
from anabranch.tracing.shapes import as_size
from anabranch.tracing.staging import Kind, meet
from anabranch.tracing.tensor import Tensor, is_weak, to_tensor

_DEEPEST = 24
CHOSEN_VARIABLE = (
    "a Variable that is assigned cannot be chosen at run time. Choose its .read_value(), or assign"
    " inside the branches."
)
Slot = tuple[Hashable, ...]  # a place, and the positions of the children down from it
Source = tuple[Store, bool]  # a store, and whether only a view of it is meant


class Mismatch(Exception):
    """Values that cannot be one result or loop variable. The text says how they differ."""


@dataclass
class Path:
    """The state at the end of one path. What was made after `since` exists on it alone."""

    since: int
    outer: Scope
    changes: dict[Place, Any] = field(default_factory=dict)
    copies = False  # whether a view's elements matter, and not what it is a view of

    def get(self, store: Store, key: Any) -> Any:
        place = store, key
        return self.changes[place] if place in self.changes else active.heap.read(store, key)

    def is_outside(self, value: Any) -> bool:
        """Whether `value` means the same after the branch or loop."""
        if isinstance(value, Scalar):
            return self.is_outside(value.tensor) and self.is_outside(value.was_python)
        if isinstance(value, Tensor | ListHandle):
            found = unwrap(value)
            if found.constant is not None:
                return True
            return found.scope.depth <= self.outer.depth and self.outer.sees(found.scope)
        if isinstance(value, Store):
            return value.born < self.since
        if isinstance(value, Array):
            sizes = [size for step in value.steps for size in _integers(step)]
            return all(map(self.is_outside, [value.buffer, *sizes]))
        if is_tuple(value) or isinstance(value, Maybe | Union | Draws | TensorArray):
            return all(map(self.is_outside, _parts(value, self).children))
        store = active.heap.stores.get(id(value))
        return store is None or store.born < self.since


def _integers(step: views.Step) -> Sequence[Any]:
    return step.shape if isinstance(step, views.Rearrangement) else step.parts()[1]


@dataclass(frozen=True)
class _Parts:
    form: tuple[Any, ...]  # what two values must share to have one Node
    children: Sequence[Any]
    model: Any = None  # what `_composed` copies
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class _Detached:
    """The elements of a view, as the memory of a new array."""

    array: Array


_WHOLE = ("array", ())
_UNION = ("union",)
_NOT_YET = Unusable("this has no value on the first trip")
_MEMORY, _PLACED = ("memory",), ("memory", "placed")


def _parts(value: Any, path: Path) -> _Parts:
    if is_tuple(value):
        return _Parts(("tuple", type(value), len(value)), value)
    if isinstance(value, Maybe):
        return _Parts(("maybe",), [value.is_set, value.value])
    if isinstance(value, Union):
        other = UNSET if value.other is ABSENT else value.other
        return _Parts(_UNION, [value.tag, other], value.constants)
    if isinstance(value, Array):
        return _array_parts(value, path)
    if isinstance(value, Buffer):
        return _memory_parts(value, path, is_placed=value.placement is not None and not path.copies)
    if isinstance(value, _Detached):
        array, memory = value.array, path.get(value.array.buffer, ELEMENTS)
        elements = memory if isinstance(memory, Unusable) else views.read(memory, array.steps)
        integers = [] if path.copies else placement_of_view(array).integers()
        children = [elements, Unusable(""), *integers]
        return _Parts(_PLACED if integers else _MEMORY, children, source=(array.buffer, True))
    if isinstance(value, Draws):
        return _Parts(("stream", type(value)), [value.handle])
    if isinstance(value, TensorArray):
        leaves, structure = tree.flatten(value)
        return _Parts(("tensor array", structure), leaves)
    if not is_mutable(value) or isinstance(value, set):
        wish(value)
        raise Mismatch(f": a Python {type(value).__name__} cannot be chosen at run time")
    store = active.heap.stores.get(id(value)) or store_of(value)
    if (spoilt := path.get(store, SPOILT)) is not ABSENT:
        raise Mismatch(f": {spoilt.reason}")
    added = [key for owner, key in path.changes if owner is store and key is not SPOILT]
    keys = [
        key for key in dict.fromkeys(store.keys() + added) if path.get(store, key) is not ABSENT
    ]
    children = [path.get(store, key) for key in keys]
    return _Parts(("object", type(value), tuple(keys)), children, value, (store, False))


def _memory_parts(buffer: Buffer, path: Path, is_placed: bool) -> _Parts:
    order = C_ORDER if buffer.order() == C_ORDER else Unusable("")
    integers = placement_of(buffer).integers() if is_placed else []
    children = [path.get(buffer, ELEMENTS), order, *integers]
    return _Parts(_PLACED if is_placed else _MEMORY, children, source=(buffer, False))


def _array_parts(array: Array, path: Path) -> _Parts:
    if not array.steps:
        return _Parts(_WHOLE, [array.buffer, array.is_writeable])
    if path.copies or any(isinstance(step, views.Rearrangement) for step in array.steps):
        return _Parts(_WHOLE, [_Detached(array), array.is_writeable])
    parts = [step.parts() for step in array.steps]  # type: ignore[union-attr]
    memory = array.buffer.model
    form = tuple(fixed for fixed, _ in parts), memory.dtype, memory.shape
    integers = [size for _, sizes in parts for size in sizes]
    return _Parts(("array", form), [array.buffer, array.is_writeable, *integers], array)


def _composed(node: Node, children: list[Any]) -> Any:
    kind = node.form[0]
    if kind == "object":
        return _object(node, children)
    if kind == "union" and children[1] is _NOT_YET:
        children[1] = ABSENT
    if kind == "array":
        children[1] = children[1] if isinstance(children[1], bool) else None
    if kind == "memory":
        children[1] = C_ORDER if children[1] == C_ORDER else None
    for child in children:
        if isinstance(child, Unusable):
            return child
    match kind:
        case "tuple":
            return tuple_like(node.form[1], children)
        case "maybe":
            return children[1] if children[0] is True else Maybe(*children)
        case "union":
            return Union(children[0], node.model, children[1])
        case "memory":
            made = Buffer(*children[:2])
            if node.form == _PLACED:
                made.placement = Placement.of_integers(list(map(as_size, children[2:])))
            return made
        case "stream":
            return node.form[1](*children)
        case "tensor array":
            return tree.unflatten(node.form[1], children)
    buffer, is_writeable, *integers = children
    if node.form == _WHOLE and is_writeable:
        return buffer.subject
    remaining = map(as_size, integers)
    steps = [
        step.with_integers([next(remaining) for _ in _integers(step)])
        for step in (node.model.steps if node.model is not None else ())
    ]
    return Array(buffer, steps, is_writeable)


def _object(node: Node, children: list[Any]) -> Any:
    _, kind, keys = node.form
    made = born(empty_like(node.model) if kind in CONTAINERS else blank_instance(kind))
    if model := active.heap.stores.get(id(node.model)):
        store_of(made).site = model.site
    if kind in CONTAINERS and not isinstance(made, dict):
        refill(made, children)
    else:
        for key, child in zip(keys, children, strict=True):
            store_of(made).put(key, child)
    return made


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any


@dataclass(frozen=True, eq=False)
class Leaf:
    kind: Kind | None  # None for one of the IR's lists
    is_bare: bool  # whether it is a Tensor, and not one of the user's numbers
    tracks_python: bool = False  # see `Scalar.was_python`


@dataclass(frozen=True, eq=False)
class Node:
    form: tuple[Any, ...]
    children: tuple[Template, ...]
    model: Any


Template = Fixed | Leaf | Node | Unusable | None  # None until a path gives it a value


def _is_leaf(value: Any) -> bool:
    if isinstance(value, enum.Enum):
        return False
    if isinstance(value, np.generic):
        return value.dtype in ALL_DTYPES
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    is_scalar_array = isinstance(value, Array) and not value.ndim
    return is_scalar_array or isinstance(value, float | complex | Scalar | Tensor | ListHandle)


def _kind(value: Any) -> Kind | None:
    if isinstance(value, ListHandle):
        return None
    tensor = value if isinstance(value, Array) else to_tensor(value)
    return Kind(TensorType(tensor.dtype, (None,) * tensor.ndim), is_weak(tensor))


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return _is_same(first.tensor, second.tensor) and first.was_python is second.was_python
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return unwrap(first) is unwrap(second) and is_weak(first) == is_weak(second)
    is_plain = isinstance(first, int | float | complex | str | bytes | range | np.generic)
    return first is second or (is_plain and is_equal(first, second))


def _snapshot(value: Any) -> Any:
    """A Variable that meets a tensor is read there. The trace checks that it is never assigned."""
    if not isinstance(value, Variable):
        return value
    active.trace.snapshots.append(value)
    tensor = to_tensor(value)
    return Buffer(tensor).subject if tensor.ndim else Scalar(tensor)


def opened(value: Any, path: Path, depth: int = 0) -> Template:
    """The template that keeps the structure of `value`, and lets its identity vary."""
    value = _snapshot(value)
    if value is ABSENT:
        return Node(("maybe",), (Fixed(False), None), None)
    if _is_leaf(value):
        is_tracked = isinstance(value, Scalar) and value.was_python is not None
        return Leaf(_kind(value), isinstance(value, Tensor | ListHandle), is_tracked)
    if depth > _DEEPEST:
        raise Mismatch(": it contains itself, or nests too deep")
    parts = _parts(value, path)
    children = [_widened_child(parts.form, None, child, path, depth) for child in parts.children]
    return Node(parts.form, tuple(children), parts.model)


def _widened_child(form: Any, template: Template, value: Any, path: Path, depth: int) -> Template:
    """An object whose attribute cannot be merged is still of use for its other ones."""
    try:
        return widened(template, value, path, depth + 1)
    except Mismatch as mismatch:
        if form[0] != "object" or depth > 2:
            raise
        what = f"an item or an attribute of this {form[1].__name__}"
        return Unusable(f"{what} differs between the paths that lead here{mismatch}.")


def widened(template: Template, value: Any, path: Path, depth: int = 0) -> Template:
    """`template` itself if `value` fits it, and else the next wider one."""
    if value is UNSET or isinstance(template, Unusable):
        return template
    if isinstance(value, Unusable):
        return value
    if template is None:
        is_outside = not isinstance(value, _Detached) and path.is_outside(value)
        return Fixed(value) if is_outside else opened(value, path, depth)
    is_optional = value is ABSENT or isinstance(value, Maybe)
    if isinstance(template, Fixed):
        if _is_same(template.value, value):
            return template
        if isinstance(template.value, ItemType) and isinstance(value, ItemType):
            unite(template.value, value)
        if not is_optional or template.value is ABSENT or isinstance(template.value, Maybe):
            is_tagged = _is_tagged(template.value, path)
            template = (
                _union(None, template.value) if is_tagged else opened(template.value, path, depth)
            )
    if is_optional and not (isinstance(template, Node) and template.form == ("maybe",)):
        template = Node(("maybe",), (Fixed(True), template), None)
    is_maybe = isinstance(template, Node) and template.form == ("maybe",)
    if not is_maybe and (isinstance(value, Union) or _is_tagged(value, path)):
        template = _union(template, *(value.constants if isinstance(value, Union) else [value]))
    if isinstance(template, Leaf):
        return _widened_leaf(template, _snapshot(value))
    assert isinstance(template, Node)
    parts = _fitted(template, _snapshot(value), path)
    if parts.form != template.form and parts.form[0] == template.form[0] == "array":
        template = _detached(template)
        parts = _fitted(template, _snapshot(value), path)
    if (template.form, parts.form) == (_MEMORY, _PLACED):
        integers = (None,) * (len(parts.children) - len(template.children))
        template = Node(_PLACED, template.children + integers, None)
    if parts.form == template.form == _PLACED and len(parts.children) != len(template.children):
        widened(template.children[0], parts.children[0], path)  # for its error about the ranks
        raise Mismatch(": arrays of different ranks")
    if parts.form != template.form:
        wish(template.model, value)
        raise Mismatch(f": {_described(template.form)} against {_described(parts.form)}")
    pairs = list(zip(template.children, parts.children, strict=True))
    children = tuple(_widened_child(parts.form, old, child, path, depth) for old, child in pairs)
    is_same = all(new is old for new, (old, _) in zip(children, pairs, strict=True))
    return template if is_same else replace(template, children=children)


def is_union(template: Template) -> TypeGuard[Node]:
    return isinstance(template, Node) and template.form == _UNION


def _is_tagged(value: Any, path: Path) -> bool:
    return not isinstance(value, Mark | Union) and is_tag_worthy(value) and path.is_outside(value)


def _union(template: Template, *constants: Any) -> Node:
    """The template that these constants fit as well."""
    if not is_union(template):
        template = Node(_UNION, (Leaf(_kind(0), is_bare=True), template), ())
    new = [each for each in constants if tag_of(template.model, each) is None]
    return replace(template, model=(*template.model, *new)) if new else template


def _detached(view: Node) -> Node:
    """For views that differ in kind. Widening by every path again fills in the rest."""
    elements = Leaf(Kind(TensorType(view.model.dtype, (None,) * view.model.ndim)), is_bare=True)
    return Node(_WHOLE, (Node(_MEMORY, (elements, Unusable("")), None), view.children[1]), None)


def _fitted(node: Node, value: Any, path: Path) -> _Parts:
    """The parts of `value`, taken as `node` needs them where there is a choice."""
    if node.form == ("maybe",) and not isinstance(value, Maybe):
        return _Parts(node.form, [False, UNSET] if value is ABSENT else [True, value])
    if node.form == _UNION and isinstance(value, Union):
        other = _parts(value, path).children[1]
        return _Parts(_UNION, [value.tag_among(node.model), other])
    if node.form == _UNION:
        tag = tag_of(node.model, value)
        return _Parts(_UNION, [tag, UNSET] if tag else [0, value])
    if _is_leaf(value):
        return _Parts(("number",), ())
    if node.form == _WHOLE and isinstance(value, Array) and value.steps:
        return _Parts(_WHOLE, [_Detached(value), value.is_writeable])
    if node.form == _PLACED and isinstance(value, Buffer):
        return _memory_parts(value, path, is_placed=True)
    parts = _parts(value, path)
    if node.form[0] == "object" and parts.form[:2] == node.form[:2]:  # attributes, in any order
        names = dict(zip(parts.form[2], parts.children, strict=True))
        if parts.form[1] not in CONTAINERS and names.keys() == {*node.form[2]}:
            return replace(parts, form=node.form, children=[names[key] for key in node.form[2]])
    return parts


def _described(form: tuple[Any, ...]) -> str:
    if form[0] == "tuple":
        return f"a {form[1].__name__} of {form[2]}"
    if form[0] == "object" and form[1] is list:
        return f"a list of {len(form[2])}"
    if form[0] == "object":
        return f"a {form[1].__name__} with {', '.join(map(repr, form[2])) or 'nothing'}"
    return "an array" if form[0] == "array" else f"a {form[0]}"


def _widened_leaf(leaf: Leaf, value: Any) -> Leaf:
    if not _is_leaf(value):
        found = "an array" if isinstance(value, Array) else f"a Python {type(value).__name__}"
        raise Mismatch(f": a number against {'None' if value is None else found}")
    kind = _kind(value)
    if leaf.kind is None or kind is None:
        return leaf
    met = meet(leaf.kind, kind)
    if met is None:
        raise Mismatch(f": {leaf.kind} against {kind}")
    dtype = met.type.dtype  # type: ignore[union-attr]
    tracks = leaf.tracks_python or (isinstance(value, Scalar) and value.was_python is not None)
    tracks |= leaf.kind.weak != kind.weak and is_integer(dtype) and dtype != INT64 and not met.weak
    is_same = met == leaf.kind and tracks == leaf.tracks_python
    return leaf if is_same else Leaf(met, leaf.is_bare, tracks)


def _operand(leaf: Leaf, value: Any, path: Path) -> Any:
    if leaf.kind is None or leaf.is_bare:
        return value
    if isinstance(value, Array):
        value = views.read(path.get(value.buffer, ELEMENTS), value.steps)
    tensor, dtype = to_tensor(value), leaf.kind.type.dtype  # type: ignore[union-attr]
    converted = adopt(tensor, dtype, leaf.kind.weak)
    if is_integer(tensor.dtype) and is_float(dtype):
        message = f"the Python integer {{}} meets a {dtype} here, which cannot hold it"
        is_exact = converted.astype(tensor.dtype) == tensor
        converted = require(is_exact, converted, message, tensor, also=OverflowError)
    return converted


class Sharing(enum.IntEnum):
    """What the flag of a link says."""

    EXACT = enum.auto()  # that they are one store
    VIEWS = enum.auto()  # that they lie in the same memory
    UNKNOWN = enum.auto()  # there is no flag


def _relation(first: Source, second: Source) -> tuple[Sharing, Any]:
    (a, a_is_view), (b, b_is_view) = first, second
    flag = True if a is b else a.links.get(b, b.links.get(a, False))
    if flag is PARTLY:
        flag = a.same_memory.get(b, b.same_memory.get(a, PARTLY))
        return Sharing.UNKNOWN if flag is PARTLY else Sharing.VIEWS, flag
    is_of_views = flag is not False and (a_is_view or b_is_view)
    return Sharing.VIEWS if is_of_views else Sharing.EXACT, flag


class Layout:
    """The templates of some places, and the links of the stores that they make."""

    def __init__(self) -> None:
        self.templates: dict[Place, Template] = {}
        self.links: dict[tuple[Slot, Slot | Store], Sharing] = {}
        self.made: dict[Slot, Store] = {}

    def split(self, values: dict[Place, Any], path: Path) -> tuple[list[Any], dict[Slot, Source]]:
        """The operands, without the flags of links, and the store that stands in each slot."""
        operands: list[Any] = []
        sources: dict[Slot, Source] = {}

        def visit(template: Template, value: Any, slot: Slot) -> None:
            value = _snapshot(value) if isinstance(template, Leaf | Node) else value
            if isinstance(template, Leaf):
                operands.append(UNSET if value is UNSET else _operand(template, value, path))
                if template.tracks_python:
                    flag = value.was_python if isinstance(value, Scalar) else None
                    is_python = value is not UNSET and _kind(value).weak  # type: ignore[union-attr]
                    operands.append(is_python if flag is None else flag)
            elif isinstance(template, Node):
                children: Sequence[Any] = [UNSET] * len(template.children)
                if value is not UNSET:
                    parts = _fitted(template, value, path)
                    children = parts.children
                    sources.update({slot: parts.source} if parts.source else {})
                for at, pair in enumerate(zip(template.children, children, strict=True)):
                    visit(*pair, (*slot, at))

        for place, template in self.templates.items():
            visit(template, values.get(place, UNSET), (place,))
        return operands, sources

    def note_links(self, sources: dict[Slot, Source], path: Path) -> bool:
        """Widens the links to cover one path. False if they did already."""
        before = dict(self.links)
        slots_of: dict[Store, list[Slot]] = {}
        for slot, (store, _) in sources.items():
            slots_of.setdefault(store, []).append(slot)
        for slot, source in sources.items():
            related = [source[0], *source[0].links]
            others: list[Any] = [store for store in related if store.born < path.since]
            others += [
                each for store in related for each in slots_of.get(store, ()) if each != slot
            ]
            for other in others:
                pair = (other, slot) if (other, slot) in self.links else (slot, other)
                sharing = self._relation(pair, sources)[0]
                self.links[pair] = max(self.links.get(pair, sharing), sharing)
        return self.links != before

    def _relation(self, pair: tuple[Slot, Slot | Store], sources: dict[Slot, Source]) -> Any:
        ends = [(end, False) if isinstance(end, Store) else sources.get(end) for end in pair]
        return _relation(ends[0], ends[1]) if ends[0] and ends[1] else (Sharing.EXACT, False)

    def flags(self, sources: dict[Slot, Source]) -> list[Any]:
        pairs = [pair for pair, sharing in self.links.items() if sharing != Sharing.UNKNOWN]
        return [self._relation(pair, sources)[1] for pair in pairs]

    def build(self, operands: Iterator[Any]) -> dict[Place, Any]:
        """The value of each place, from what `split` and `flags` gave."""
        self.made = {}

        def visit(template: Template, slot: Slot) -> Any:
            if isinstance(template, Leaf):
                operand = next(operands)
                flag = next(operands) if template.tracks_python else None
                if operand is UNSET:
                    return _NOT_YET
                return operand if template.is_bare else _number(operand, flag)
            if isinstance(template, Node):
                children = [visit(each, (*slot, at)) for at, each in enumerate(template.children)]
                value = _composed(template, children)
                active.heap.has_stand_ins |= any(isinstance(c, Unusable | Maybe) for c in children)
                if template.form[0] in ("memory", "object") and not isinstance(value, Unusable):
                    self.made[slot] = value if isinstance(value, Store) else store_of(value)
                return value
            return template.value if isinstance(template, Fixed) else template or ABSENT

        values = {place: visit(template, (place,)) for place, template in self.templates.items()}
        active.heap.has_stand_ins |= any(isinstance(v, Unusable | Maybe) for v in values.values())
        for (slot, other), sharing in self.links.items():
            flag = PARTLY if sharing == Sharing.UNKNOWN else next(operands)
            first, second = (e if isinstance(e, Store) else self.made.get(e) for e in (slot, other))
            if first and second and flag is not False:
                link = active.heap.link_views if sharing == Sharing.VIEWS else active.heap.link
                link(first, second, flag)
        return values


def _number(operand: Any, was_python: Any) -> Any:
    if isinstance(operand, bool):
        return operand
    return Scalar(operand, None if was_python is None else adopt(to_tensor(was_python), BOOL))
