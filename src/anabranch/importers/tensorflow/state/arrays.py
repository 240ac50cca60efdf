"""The ops on TensorFlow 1's TensorArrays and stacks, in all their versions. A flow orders them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.dataflow.values import fit_shape
from anabranch.importers.tensorflow.files.records import Shape, is_complete
from anabranch.importers.tensorflow.state import elements
from anabranch.importers.tensorflow.state.declaring import Site, state_op
from anabranch.importers.tensorflow.state.handles import Array, Gradient, Instance, Stack
from anabranch.support.errors import ExecutionError
from anabranch.tracing.shapes import filled, row, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

_FLOW = np.float32(0)


def _versions(name: str, signature: str, skip: str = "", **options: Any) -> Callable[[Any], Any]:
    """Declares each version of an op. The first two spell their handles as strings."""

    def declare(function: Any) -> Any:
        for suffix, handle in (("", "ref string"), ("V2", "string"), ("V3", "resource")):
            if suffix not in skip.split():
                state_op(name + suffix, signature.replace("HANDLE", handle), **options)(function)
        return function

    return declare


def _of_type(handle: Any, kind: type) -> Any:
    target = handle.array if isinstance(handle, Instance) else handle
    if not isinstance(target, kind):
        raise ValueError(f"the first input is not the handle of a TensorFlow {kind.__name__}")
    if isinstance(target, Array):
        target.activate(handle.number if isinstance(handle, Instance) else None)
    return target


def _typed(handle: Any, dtype: Any) -> Array:
    array = _of_type(handle, Array)
    if array.dtype != dtype:
        raise ValueError(f"the TensorArray holds {array.dtype}, not {dtype}")
    return array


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
) -> Array:
    array = site.run.once(
        site.node, lambda: Array(dtype, element_shape, dynamic_size, clear_after_read)
    )
    array.reset(size)
    return array


@state_op(
    "TensorArrayV3", "size: int32 -> handle: resource, flow: float32", like=create, **_CREATES
)
def create_with_flow(size: Tensor, **attrs: Any) -> tuple[Array, Tensor]:
    return create(size, **attrs), to_tensor(_FLOW)


@state_op("TensorArrayGrad", "handle: string, flow_in: float32 -> grad_handle: ref string")
@state_op("TensorArrayGradV2", "handle: string, flow_in: float32 -> grad_handle: string")
def gradient(handle: Any, _: Tensor, *, source: str) -> Any:
    array = _of_type(handle, Array)
    if source not in array.gradients:
        array.gradients[source] = Gradient(array)
    found = array.gradients[source]
    return Instance(found, handle.number) if isinstance(handle, Instance) else found


@state_op(
    "TensorArrayGradV3",
    "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32",
)
def gradient_with_flow(handle: Any, flow: Tensor, *, source: str) -> tuple[Any, Tensor]:
    return gradient(handle, flow, source=source), flow


_FLOWS = "flow_in: float32 -> flow_out: float32"


@_versions(
    "TensorArrayWrite", f"handle: HANDLE, index: int32, value: T, {_FLOWS}", has_effects=True
)
def write(handle: Any, index: Tensor, value: Tensor, flow: Tensor) -> Tensor:
    _of_type(handle, Array).write(index, value)
    return flow


@_versions(
    "TensorArrayScatter", f"handle: HANDLE, indices: int32, value: T, {_FLOWS}", has_effects=True
)
def scatter(handle: Any, indices: Tensor, value: Tensor, flow: Tensor) -> Tensor:
    _of_type(handle, Array).scatter(indices, value)
    return flow


@state_op("TensorArrayUnpack", f"handle: ref string, value: T, {_FLOWS}", has_effects=True)
def unpack(handle: Any, value: Tensor, flow: Tensor) -> Tensor:
    return scatter(handle, xp.arange(sizes(value)[0]), value, flow)


@_versions(
    "TensorArraySplit", f"handle: HANDLE, value: T, lengths: int64, {_FLOWS}", has_effects=True
)
def split(handle: Any, value: Tensor, lengths: Tensor, flow: Tensor) -> Tensor:
    array = _of_type(handle, Array)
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
        if not is_complete(element_shape_except0):
            raise ExecutionError("an empty TensorArray of unknown shape cannot be concatenated")
        return filled(element_shape_except0 or (), 0, dtype)

    return elements.concatenate(array.peek, array.size(), empty_row)


@_versions("TensorArraySize", "handle: HANDLE, flow_in: float32 -> size: int32")
def size(handle: Any, _: Tensor) -> Tensor:
    return xp.astype(to_tensor(_of_type(handle, Array).size()), np.int32)


@_versions("TensorArrayClose", "handle: HANDLE ->")
@state_op("StackClose", "handle: ref string ->")
@state_op("StackCloseV2", "handle: resource ->")
def close(handle: Any) -> None:
    """Memory is freed after its last use in any case."""


_STACKS: dict[str, Any] = {"context": "site", "has_effects": True}


@state_op("Stack", "-> handle: ref string", ignores="elem_type stack_name", **_STACKS)
@state_op(
    "StackV2", "max_size: int32 -> handle: resource", ignores="elem_type stack_name", **_STACKS
)
def create_stack(max_size: Tensor | None = None, *, site: Site) -> Stack:
    stack = site.run.once(site.node, Stack)
    stack.reset(elements.capacity(max_size))
    return stack


@state_op("StackPush", "handle: ref string, elem: T -> output: T", ignores="swap_memory", **_STACKS)
@state_op("StackPushV2", "handle: resource, elem: T -> output: T", ignores="swap_memory", **_STACKS)
def push(handle: Any, value: Any, *, site: Site) -> Any:
    _of_type(handle, Stack).push(site, value)
    return value


@state_op("StackPop", "handle: ref string -> elem: elem_type", has_effects=True)
@state_op("StackPopV2", "handle: resource -> elem: elem_type", has_effects=True)
def pop(handle: Any, *, elem_type: Any) -> Any:
    return _of_type(handle, Stack).pop(elem_type)
