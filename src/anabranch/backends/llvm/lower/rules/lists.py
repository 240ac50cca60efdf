"""Lists. Small elements of one known size lie in the slots; others are pointed to from there."""

from typing import Any

from anabranch.backends.llvm.emit.emitter import BOOL, PTR, Index, Val
from anabranch.backends.llvm.lower.expressions import Array, ListRef, Storage, dense_strides
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.lower.slots import OWNER, Slot, boxed_words, deliver
from anabranch.backends.llvm.runtime import heap
from anabranch.backends.llvm.runtime import lists as runtime
from anabranch.backends.llvm.runtime.layout import Block, List
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import BAD_LIST_INDEX, NEGATIVE_SIZE, UNWRITTEN
from anabranch.ir.types import ListType, TensorType, Type
from anabranch.primitives import lists

_INLINE_BYTES = 4096


def _element(items: Value) -> Any:
    assert isinstance(items.type, ListType)
    return items.type.element


def _inline_bytes(frame: Frame, element: Type) -> int | None:
    if not isinstance(element, TensorType) or element.count is None:
        return None
    size = element.count * element.dtype.itemsize
    varies = (element.dtype, element.rank) in frame.analysis.varying
    return None if varies or size > _INLINE_BYTES else size


def _slot(frame: Frame, items: Val, storage: Storage, index: Index, element: Any) -> Array | Slot:
    size = _inline_bytes(frame, element)
    if size is None:
        return Slot(element, List.slot(items, index, 8 * boxed_words(element)), is_boxed=True)
    place = List.slot(items, index, size)
    return Array(element.dtype, element.shape, place, dense_strides(element.shape), storage)


def _is_written(frame: Frame, items: Val, index: Index) -> Val:
    f = frame.f
    written = f.variable(BOOL, False)
    with f.if_(frame.code.below(index, List.CAPACITY.get(items)), likely=True):
        written.set(f.load(List.flag(items, index), BOOL))
    return written.get()


def _writable(frame: Frame, node: Node, index: Index | None = None) -> ListRef:
    """The node's list, unshared, and with a slot at any `index`."""
    f, value = frame.f, node.inputs[0]
    frame.evict_readers(value)
    old = frame.reference(frame[value].storage, frame.dying & {value})
    items, ready = f.variable(PTR, old), heap.is_unshared(old)
    if index is not None:
        ready &= frame.code.below(index, List.CAPACITY.get(old))
    with f.if_(~ready, likely=False):
        layout: tuple[Index, ...]
        if index is None:
            layout = -1, List.SLOT_BYTES.get(old), Block.HOLDS_REFERENCES.get(old)
        else:
            frame.code.require(index >= 0, BAD_LIST_INDEX, index, List.LENGTH.get(old))
            element = _element(node.outputs[0])
            size = _inline_bytes(frame, element)
            layout = (index, 8 * boxed_words(element), 1) if size is None else (index, size, 0)
        items.set(frame.code.allocated(runtime.writable_copy(frame.code.context, old, *layout)))
        frame.code.poll(List.CAPACITY.get(items.get()))
    return ListRef(frame.own(Storage(items.get())))


@rule(lists.list_empty)
def lower_empty(frame: Frame, node: Node) -> Any:
    block = frame.code.allocated(runtime.new_list(frame.code.context, 0, 0))
    return ListRef(frame.own(Storage(block)))


@rule(lists.list_length)
def lower_length(frame: Frame, node: Node) -> Any:
    return List.LENGTH.get(frame[node.inputs[0]].storage.owner)


@rule(lists.list_has)
def lower_has(frame: Frame, node: Node) -> Any:
    return _is_written(frame, frame[node.inputs[0]].storage.owner, frame.index(node.inputs[1]))


@rule(lists.list_get)
def lower_get(frame: Frame, node: Node) -> Any:
    storage, index = frame[node.inputs[0]].storage, frame.index(node.inputs[1])
    items, code = storage.owner, frame.code
    with frame.f.if_(~_is_written(frame, items, index), likely=False):
        length = List.LENGTH.get(items)
        code.require(code.below(index, length), BAD_LIST_INDEX, index, length)
        code.require(False, UNWRITTEN, index)
    slot = _slot(frame, items, storage, index, _element(node.inputs[0]))
    if isinstance(slot, Array):
        return slot
    heap.retain(OWNER.get(slot.place))
    return slot.take(frame)


@rule(lists.list_set)
def lower_set(frame: Frame, node: Node) -> Any:
    f, index, item = frame.f, frame.index(node.inputs[1]), node.inputs[2]
    result = _writable(frame, node, index)
    items = result.storage.owner
    assert items is not None
    slot = _slot(frame, items, result.storage, index, _element(node.outputs[0]))
    if isinstance(slot, Array):
        frame.store(slot, frame.expression(item))
        frame.flush()
    else:
        heap.erase(frame.code.context, items, index, index + 1)
        handle = frame[item]
        if item in frame.dying:
            frame.unbind(item)
        deliver(frame, [handle], [slot])
    f.store(List.flag(items, index), f.const(BOOL, True))
    List.LENGTH.set(items, f.maximum(List.LENGTH.get(items), index + 1))
    return result


@rule(lists.list_clear)
def lower_clear(frame: Frame, node: Node) -> Any:
    index, result = frame[node.inputs[1]], _writable(frame, node)
    with frame.f.if_(index >= 0):
        heap.erase(frame.code.context, result.storage.owner, index, index + 1)  # type: ignore[arg-type]
    return result


@rule(lists.list_resize)
def lower_resize(frame: Frame, node: Node) -> Any:
    length = frame.index(node.inputs[1])
    frame.code.require(length >= 0, NEGATIVE_SIZE, length)
    result = _writable(frame, node)
    items = result.storage.owner
    assert items is not None
    heap.erase(frame.code.context, items, length, List.LENGTH.get(items))
    List.LENGTH.set(items, length)
    return result
