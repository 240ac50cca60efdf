"""Lists, as TensorLists.

A TensorList cannot say whether an element was written, so a list is a tuple of them. The first
holds a flag for each element and one more, always false, which stands for every index outside.
The others hold the parts of the elements: one for a tensor, and several for an inner list.
"""

from typing import Any

import numpy as np

from anabranch.dataflow.nodes import INT32
from anabranch.exporters.graphdef.body import Body, Edge, Index
from anabranch.exporters.graphdef.rules import Translation, refusal, rule
from anabranch.importers.tensorflow.files.records import VARIANT, DataType, Shape
from anabranch.ir.graph import Node
from anabranch.ir.primitive import BAD_LIST_INDEX, NEGATIVE_SIZE, UNWRITTEN, Fault
from anabranch.ir.types import BOOL, INT64, ListType, TensorType, Type

Parts = tuple[Edge, ...]

_TOO_LONG = Fault("a list of {} elements is too long for TensorFlow")
_LONGEST = np.iinfo(INT32).max - 1
_SCALAR = np.zeros(0, INT32)
_ANY_SHAPE = np.int32(-1)


def part_types(type_: Type | None) -> list[tuple[DataType, Shape]]:
    """The type and shape of each of the edges that carry a value."""
    if isinstance(type_, TensorType):
        return [(type_.dtype, type_.known_shape)]
    return [(VARIANT, ())] * (1 + len(part_types(type_.element))) if type_ else []


def to_parts(state: Translation, content: Any, source: Type, target: Type, node: Node) -> Parts:
    """The edges of a value, as one of the wider type `target`."""
    if isinstance(content, Edge):
        return (content,)
    assert isinstance(source, ListType) and isinstance(target, ListType)
    if len(content) == len(part_types(target)):
        return content
    if source.element is not None:
        raise refusal("a list of lists that are not written to before they are stored", node)
    length = _length(state.body, content)
    return (
        *content,
        *(reserve(state.body, dtype, length) for dtype, _ in part_types(target.element)),
    )


def from_parts(parts: Parts, type_: Type) -> Any:
    return parts[0] if isinstance(type_, TensorType) else parts


def pack(body: Body, items: Parts) -> Edge:
    """A list as one edge, for a node of a dataflow graph to give: a TensorList of its parts."""
    packed = reserve(body, VARIANT, 0, _SCALAR)
    for part in items:
        packed = body.op("TensorListPushBack", packed, part)
    return packed


def unpack(body: Body, packed: Edge, type_: ListType) -> Parts:
    """The parts of a list of tensors, which may have been packed before it had an element type."""
    parts = (body.op("TensorListGetItem", packed, 0, _SCALAR, element_dtype=VARIANT),)
    if type_.element is None:
        return parts
    [(dtype, _)] = part_types(type_.element)
    padded = body.op("TensorListPushBack", packed, reserve(body, dtype, _length(body, parts)))
    return (*parts, body.op("TensorListGetItem", padded, 1, _SCALAR, element_dtype=VARIANT))


def edge_type(dtype: Any) -> DataType:
    return VARIANT if isinstance(dtype, ListType) else dtype


def reserve(body: Body, dtype: DataType, length: Index, shape: Any = _ANY_SHAPE) -> Edge:
    return body.op("TensorListReserve", shape, body.narrow(length), element_dtype=dtype)


def _length(body: Body, items: Parts) -> Edge:
    return body.cast(body.op("TensorListLength", items[0]), INT64) - 1


def _flag_index(body: Body, items: Parts, index: Index) -> Edge:
    length = _length(body, items)
    return body.narrow(body.where((index >= 0) & (index < length), index, length))


def _has(body: Body, items: Parts, index: Index) -> Edge:
    place = _flag_index(body, items, index)
    return body.op("TensorListGetItem", items[0], place, _SCALAR, element_dtype=BOOL)


def _resize(body: Body, items: Parts, length: Index, checks: list[str]) -> Parts:
    checks = checks + body.check(length <= _LONGEST, _TOO_LONG, length)
    sizes = [body.narrow(length + 1), *[body.narrow(length)] * (len(items) - 1)]
    return tuple(
        body.op("TensorListResize", part, size, after=checks)
        for part, size in zip(items, sizes, strict=True)
    )


@rule("list_empty")
def _empty(state: Translation, node: Node) -> Parts:
    contents = [reserve(state.body, dtype, 0) for dtype, _ in part_types(node.attrs["element"])]
    return (reserve(state.body, BOOL, 1, _SCALAR), *contents)


@rule("list_length")
def _list_length(state: Translation, node: Node) -> Edge:
    return _length(state.body, *state.inputs(node))


@rule("list_resize")
def _list_resize(state: Translation, node: Node) -> Parts:
    body, items, length = state.body, state.read(node.inputs[0]), state.index(node.inputs[1])
    flags, *contents = _resize(body, items, length, body.check(length >= 0, NEGATIVE_SIZE, length))
    return (body.op("TensorListSetItem", flags, body.narrow(length), np.False_), *contents)


@rule("list_has")
def _list_has(state: Translation, node: Node) -> Edge:
    return _has(state.body, state.read(node.inputs[0]), state.index(node.inputs[1]))


@rule("list_get")
def _list_get(state: Translation, node: Node) -> Any:
    body, items, index = state.body, state.read(node.inputs[0]), state.index(node.inputs[1])
    checks = body.check(_has(body, items, index), UNWRITTEN, index)
    element, place = node.outputs[0].type, body.narrow(index)
    parts = [
        body.op(
            "TensorListGetItem",
            part,
            place,
            np.array([-1 if size is None else size for size in shape or ()], INT32),
            element_dtype=dtype,
            after=checks,
        )
        for part, (dtype, shape) in zip(items[1:], part_types(element), strict=True)
    ]
    return from_parts(tuple(parts), element)


@rule("list_set")
def _list_set(state: Translation, node: Node) -> Parts:
    body, (old, position, item), new = state.body, node.inputs, node.outputs[0].type
    assert isinstance(new, ListType) and new.element is not None
    items = to_parts(state, state.read(old), old.type, new, node)
    parts = to_parts(state, state.read(item), item.type, new.element, node)
    index, length = state.index(position), _length(body, items)
    checks = body.check(index >= 0, BAD_LIST_INDEX, index, length)
    grown = _resize(body, items, body.op("Maximum", length, index + 1), checks)
    place = body.narrow(index)
    return tuple(
        body.op("TensorListSetItem", part, place, content)
        for part, content in zip(grown, (np.True_, *parts), strict=True)
    )


@rule("list_clear")
def _list_clear(state: Translation, node: Node) -> Parts:
    body, items, index = state.body, state.read(node.inputs[0]), state.index(node.inputs[1])
    flags = body.op("TensorListSetItem", items[0], _flag_index(body, items, index), np.False_)
    return (flags, *items[1:])
