"""Sends, receives and collectives. A message is a tensor's unknown sizes, then its elements."""

from typing import Any

from anabranch.backends.llvm.emit.emitter import I64, PTR, Type, Val
from anabranch.backends.llvm.links.records import Header, Link
from anabranch.backends.llvm.lower.expressions import Array, Storage, count, dense_strides
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.runtime.layout import Field
from anabranch.backends.llvm.runtime.reporting import is_cancelled
from anabranch.ir.graph import Node
from anabranch.ir.types import DTYPES, TensorType
from anabranch.primitives import communication


def _call(frame: Frame, node: Node, operation: Field, returns: Type | None, *more: Val) -> Any:
    f, context = frame.f, frame.code.context
    link = f.cast(frame[node.inputs[-1]], PTR)
    result = f.call_pointer(operation.get(link), returns, context, link, *more)
    frame.code.stop_if(is_cancelled(context))
    return result


def _unknown_axes(type_: TensorType) -> list[int]:
    return [axis for axis, size in enumerate(type_.shape) if size is None]


def _elements(frame: Frame, message: Val, type_: TensorType, shape: Any) -> Array:
    start = frame.f.offset(message, len(_unknown_axes(type_)), I64)
    return Array(type_.dtype, shape, start, dense_strides(shape), Storage())


@rule(communication.send)
def lower_send(frame: Frame, node: Node) -> None:
    f, type_, shape = frame.f, node.attrs["type"], frame.shape(node.inputs[0])
    frame.flush()
    unknown = _unknown_axes(type_)
    size = 8 * len(unknown) + frame.code.checked_count(shape) * type_.dtype.itemsize
    message = _call(frame, node, Link.RESERVE, PTR, f.value(I64, size))
    for at, axis in enumerate(unknown):
        f.store(message, f.value(I64, shape[axis]), at)
    frame.store(_elements(frame, message, type_, shape), frame.expression(node.inputs[0]))
    frame.flush()
    _call(frame, node, Link.COMMIT, None)


@rule(communication.receive)
def lower_receive(frame: Frame, node: Node) -> Array:
    type_ = node.attrs["type"]
    frame.flush()
    message, shape = _call(frame, node, Link.PEEK, PTR), list(type_.shape)
    for at, axis in enumerate(_unknown_axes(type_)):
        shape[axis] = frame.f.load(message, I64, at)
    received = frame.copy(_elements(frame, message, type_, tuple(shape)))
    frame.flush()
    _call(frame, node, Link.RELEASE, None)
    return received


@rule(communication.collective)
def lower_collective(frame: Frame, node: Node) -> Array:
    f, meeting, x = frame.f, node.attrs["meeting"], node.inputs[0]
    dtype, shape = x.tensor_type.dtype, frame.shape(x)
    out = frame.allocate(dtype, (meeting.rows, *shape))
    data = out if meeting.role == communication.RECEIVE else frame.array(x, dense=True)
    frame.flush()
    header = f.alloca(I64, Header.SIZES.word + len(shape))
    Header.ROLE.set(header, communication.ROLES.index(meeting.role))
    Header.DTYPE.set(header, DTYPES.index(dtype))
    Header.RANK.set(header, len(shape))
    Header.BYTES.set(header, count(shape) * dtype.itemsize)
    Header.DATA.set(header, data.base)
    for axis, size in enumerate(shape):
        Header.SIZES.set(header, size, axis)
    _call(frame, node, Link.EXCHANGE, None, header, out.base)
    return out
