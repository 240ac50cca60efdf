"""TensorFlow 1's TensorArrays and stacks: mutable objects behind handles, ordered by a flow.

A handle is a Python object whose state is in cells, so loops and branches carry that state by
themselves. Under a trace each node has one object, which it resets each time it runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.formats.records import Shape
from anabranch.formats.tensorflow_state import elements
from anabranch.formats.tensorflow_state.declaring import Site, state_op
from anabranch.graphs.values import Handle, fit_shape, list_cell
from anabranch.ir.errors import ExecutionError, UnsupportedError
from anabranch.ops import arrays as xp
from anabranch.ops.cells import Cell
from anabranch.ops.control import cond
from anabranch.ops.effects import check, require
from anabranch.ops.lists import List
from anabranch.ops.shapes import SizeLike, as_size, filled, row, sizes
from anabranch.ops.tensor import Tensor, known_value, to_tensor
from anabranch.ops.tracing import Scope, context, is_tracing

_FLOW = np.float32(0)


class _Array(Handle):
    def __init__(self, dtype: Any, element_shape: Shape, dynamic: bool, clears: bool) -> None:
        self.dtype, self.element_shape = dtype, element_shape
        self._dynamic, self._clears = dynamic, clears
        self.items = list_cell("a TensorArray")
        self.gradients: dict[str, _Gradient] = {}
        self._cleared = list_cell("a TensorArray")
        self._size = Cell(np.int64(0), "a TensorArray", whole_run=True)
        self._known_size: int | None = None
        self._rows: tuple[Tensor, Scope | None] | None = None

    def reset(self, size: Tensor) -> None:
        size = as_size(require(size >= 0, size, "a size cannot be negative, found {}", size))
        self._known_size = size if isinstance(size, int) and not self._dynamic else None
        self._size.write(xp.asarray(size, dtype=np.int64))
        self.forget()

    def forget(self) -> None:
        self.items.write(List.empty())
        self._cleared.write(List.empty())
        self._rows = None
        for gradient in self.gradients.values():
            gradient.forget()

    def size(self) -> SizeLike:
        return as_size(self._size.read()) if self._known_size is None else self._known_size

    def write(self, index: Tensor, value: Tensor) -> None:
        if value.dtype != self.dtype:
            raise ValueError(f"the TensorArray holds {self.dtype}, not {value.dtype}")
        if self._dynamic:
            self._size.write(xp.maximum(self._size.read(), xp.astype(index, np.int64) + 1))
        items = elements.within(index, self.size(), self.items.read(), "TensorArray")
        self.items.write(self._put(items, index, fit_shape(value, self.element_shape, "the value")))

    def _put(self, items: List, index: Tensor, value: Tensor) -> List:
        message = "element {} of the TensorArray is written twice"
        return require(~items.has(index), items, message, index).set(index, value)

    def scatter(self, indices: Tensor, value: Tensor) -> None:
        elements.each_row(value, indices, lambda index, x, _: self.write(index, x), None)
        known = known_value(indices)
        if known is not None and np.array_equal(known, range(self._known_size or 0)) and known.size:
            self.keep_rows(value)

    def keep_rows(self, value: Tensor) -> None:
        """Elements never change, so later reads can skip the list, which then goes unused."""
        self._rows = value, context.scope

    def read(self, index: Tensor) -> Tensor:
        elements.check_index(index, self.size(), "TensorArray")
        if self._clears:
            cleared = self._cleared.read()
            message = "element {} of the TensorArray was cleared when it was first read"
            check(~cleared.has(index), message, index)
            self._cleared.write(cleared.set(index, np.True_))
        return self.peek(index)

    def peek(self, index: Any) -> Tensor:
        if self._rows is not None and (self._rows[1] is None or self._rows[1].entered):
            return row(self._rows[0], xp.astype(to_tensor(index), np.int64))
        return elements.get_or(self.items.read(), index, lambda: self._unwritten(index))

    def _unwritten(self, index: Any) -> Tensor:
        if elements.is_complete(self.element_shape):
            return filled(self.element_shape or (), 0, self.dtype)
        return elements.zeros_like_any(self.items.read())

    def empty_row(self, declared: Shape) -> Callable[[], Tensor]:
        if elements.is_complete(declared):
            return lambda: filled(declared or (), 0, self.dtype)
        return lambda: self._unwritten(0)


class _Gradient(_Array):
    """Writes add up, and an unwritten element is zeros of the shape of the original's."""

    def __init__(self, original: _Array) -> None:
        super().__init__(original.dtype, original.element_shape, dynamic=False, clears=False)
        self._original = original

    def size(self) -> SizeLike:
        return self._original.size()

    def _put(self, items: List, index: Tensor, value: Tensor) -> List:
        if items.element_type is not None:
            added = value
            value = cond(items.has(index), lambda: items.get(index) + added, lambda: added)
        return items.set(index, value)

    def _unwritten(self, index: Any) -> Tensor:
        return xp.zeros_like(self._original.peek(index))


def _versions(name: str, signature: str, skip: str = "", **options: Any) -> Callable[[Any], Any]:
    """Declares each version of an op. The first two spell their handles as strings."""

    def declare(function: Any) -> Any:
        for suffix, handle in (("", "ref string"), ("V2", "string"), ("V3", "resource")):
            if suffix not in skip.split():
                state_op(name + suffix, signature.replace("HANDLE", handle), **options)(function)
        return function

    return declare


def _of_type(handle: Any, kind: type) -> Any:
    if not isinstance(handle, kind):
        raise ValueError(f"the first input is not the handle of a {kind.__name__[1:].lower()}")
    return handle


def _typed(handle: Any, dtype: Any) -> _Array:
    if _of_type(handle, _Array).dtype != dtype:
        raise ValueError(f"the TensorArray holds {handle.dtype}, not {dtype}")
    return handle


_CREATES: dict[str, Any] = {
    "context": "site",
    "ignores": "tensor_array_name identical_element_shapes",
    "has_effects": True,
}


@_versions("TensorArray", "size: int32 -> handle: HANDLE", skip="V3", **_CREATES)
def create(
    size: Tensor,
    *,
    site: Site,
    dtype: Any,
    element_shape: Shape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
) -> _Array:
    array = site.run.once(
        site.node, lambda: _Array(dtype, element_shape, dynamic_size, clear_after_read)
    )
    array.reset(size)
    return array


@state_op(
    "TensorArrayV3", "size: int32 -> handle: resource, flow: float32", like=create, **_CREATES
)
def create_with_flow(size: Tensor, **attrs: Any) -> tuple[_Array, Tensor]:
    return create(size, **attrs), to_tensor(_FLOW)


@state_op("TensorArrayGrad", "handle: string, flow_in: float32 -> grad_handle: ref string")
@state_op("TensorArrayGradV2", "handle: string, flow_in: float32 -> grad_handle: string")
def gradient(handle: Any, _: Tensor, *, source: str) -> _Array:
    gradients = _of_type(handle, _Array).gradients
    if source not in gradients:
        gradients[source] = _Gradient(handle)
    return gradients[source]


@state_op(
    "TensorArrayGradV3",
    "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32",
)
def gradient_with_flow(handle: Any, flow: Tensor, *, source: str) -> tuple[_Array, Tensor]:
    return gradient(handle, flow, source=source), flow


_FLOWS = "flow_in: float32 -> flow_out: float32"


@_versions(
    "TensorArrayWrite", f"handle: HANDLE, index: int32, value: T, {_FLOWS}", has_effects=True
)
def write(handle: Any, index: Tensor, value: Tensor, flow: Tensor) -> Tensor:
    _of_type(handle, _Array).write(index, value)
    return flow


@_versions(
    "TensorArrayScatter", f"handle: HANDLE, indices: int32, value: T, {_FLOWS}", has_effects=True
)
def scatter(handle: Any, indices: Tensor, value: Tensor, flow: Tensor) -> Tensor:
    _of_type(handle, _Array).scatter(indices, value)
    return flow


@state_op("TensorArrayUnpack", f"handle: ref string, value: T, {_FLOWS}", has_effects=True)
def unpack(handle: Any, value: Tensor, flow: Tensor) -> Tensor:
    return scatter(handle, xp.arange(sizes(value)[0]), value, flow)


@_versions(
    "TensorArraySplit", f"handle: HANDLE, value: T, lengths: int64, {_FLOWS}", has_effects=True
)
def split(handle: Any, value: Tensor, lengths: Tensor, flow: Tensor) -> Tensor:
    array = _of_type(handle, _Array)
    elements.each_piece(value, lengths, lambda index, x, _: array.write(index, x), None)
    return flow


@_versions(
    "TensorArrayRead",
    "handle: HANDLE, index: int32, flow_in: float32 -> value: dtype",
    has_effects=True,
)
def read(handle: Any, index: Tensor, _: Tensor, *, dtype: Any) -> Tensor:
    return _typed(handle, dtype).read(index)


@_versions(
    "TensorArrayGather",
    "handle: HANDLE, indices: int32, flow_in: float32 -> value: dtype",
    has_effects=True,
)
def gather(
    handle: Any, indices: Tensor, _: Any, *, dtype: Any, element_shape: Shape = None
) -> Tensor:
    array, indices = _typed(handle, dtype), fit_shape(indices, (None,), "the indices")
    return elements.stack(
        lambda at: array.read(row(indices, at)), sizes(indices)[0], array.empty_row(element_shape)
    )


@state_op(
    "TensorArrayPack", "handle: ref string, flow_in: float32 -> value: dtype", has_effects=True
)
def pack(handle: Any, _: Tensor, *, dtype: Any, element_shape: Shape = None) -> Tensor:
    array = _typed(handle, dtype)
    return elements.stack(array.read, array.size(), array.empty_row(element_shape))


@_versions("TensorArrayConcat", "handle: HANDLE, flow_in: float32 -> value: dtype, lengths: int64")
def concatenate(
    handle: Any, _: Tensor, *, dtype: Any, element_shape_except0: Shape = None
) -> tuple[Tensor, Tensor]:
    array = _typed(handle, dtype)

    def empty_row() -> Tensor:
        if not elements.is_complete(element_shape_except0):
            raise ExecutionError("an empty TensorArray of unknown shape cannot be concatenated")
        return filled(element_shape_except0 or (), 0, dtype)

    return elements.concatenate(array.peek, array.size(), empty_row)


@_versions("TensorArraySize", "handle: HANDLE, flow_in: float32 -> size: int32")
def size(handle: Any, _: Tensor) -> Tensor:
    return xp.astype(to_tensor(_of_type(handle, _Array).size()), np.int32)


@_versions("TensorArrayClose", "handle: HANDLE ->")
@state_op("StackClose", "handle: ref string ->")
@state_op("StackCloseV2", "handle: resource ->")
def close(handle: Any) -> None:
    """Memory is freed after its last use in any case."""


class _Stack(Handle):
    """Gradient loops pass shapes through stacks. One that is always the same stays known."""

    def __init__(self) -> None:
        self._items = list_cell("a stack")
        self._pushed: dict[Any, Any] = {}  # for each node that pushes, its constant or None
        self._assumed: Any = None

    def reset(self) -> None:
        self._items.write(List.empty())
        self._pushed, self._assumed = {}, None

    def push(self, site: Site, value: Any) -> None:
        items = self._items.read()
        if isinstance(value, Handle):
            self._items.write(items.append(self._put_away(value)))
            return
        self._items.write(items.append(value))
        if is_tracing():
            known = known_value(value)
            self._pushed[site.node] = (
                known if known is not None and known.dtype.kind == "i" else None
            )
            if self._assumed is not None and self._constant() is None:
                raise UnsupportedError("a stack that is pushed to after a pop cannot be compiled")

    def _put_away(self, handle: Handle) -> Tensor:
        if is_tracing():
            raise UnsupportedError("a stack of handles cannot be compiled")
        self._pushed[len(self._pushed)] = handle
        return to_tensor(np.int64(len(self._pushed) - 1))

    def pop(self, dtype: Any) -> Any:
        items = self._items.read()
        if items.element_type is None:
            raise ExecutionError("the stack is empty")
        last = items.length() - 1
        last = require(last >= 0, last, "the stack is empty")
        top = items.get(last)
        self._items.write(items.resize(last))
        if not isinstance(dtype, np.dtype):
            return self._pushed[int(top)]
        if top.dtype != dtype:
            raise ValueError(f"the stack holds {top.dtype}, not {dtype}")
        self._assumed = self._constant()
        return top if self._assumed is None else to_tensor(self._assumed)

    def _constant(self) -> Any:
        first, *others = list(self._pushed.values()) or [None]
        return first if all(np.array_equal(first, other) for other in others) else None


_STACKS: dict[str, Any] = {"context": "site", "has_effects": True}


@state_op("Stack", "-> handle: ref string", ignores="elem_type stack_name", **_STACKS)
@state_op(
    "StackV2", "max_size: int32 -> handle: resource", ignores="elem_type stack_name", **_STACKS
)
def create_stack(*_: Tensor, site: Site) -> _Stack:
    """`max_size` is a hint for XLA's buffers, and these stacks grow."""
    stack = site.run.once(site.node, _Stack)
    stack.reset()
    return stack


@state_op("StackPush", "handle: ref string, elem: T -> output: T", ignores="swap_memory", **_STACKS)
@state_op("StackPushV2", "handle: resource, elem: T -> output: T", ignores="swap_memory", **_STACKS)
def push(handle: Any, value: Any, *, site: Site) -> Any:
    _of_type(handle, _Stack).push(site, value)
    return value


@state_op("StackPop", "handle: ref string -> elem: elem_type", has_effects=True)
@state_op("StackPopV2", "handle: resource -> elem: elem_type", has_effects=True)
def pop(handle: Any, *, elem_type: Any) -> Any:
    return _of_type(handle, _Stack).pop(elem_type)
