"""The ops for wiring a graph by hand: placeholders, control edges and the routing primitives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import BOOL, INT32, Kind, Node, Operation, Output, Shape
from anabranch.dataflow.recording.handles import (
    GraphTensor,
    Op,
    Recorder,
    node_of,
    op_of,
    recorder_of,
    tensor_of,
)
from anabranch.support.errors import GraphError
from anabranch.tracing.promotion import adopt, weak_fits
from anabranch.tracing.recording import recording, unrecorded
from anabranch.tracing.tensor import to_dtype, to_tensor

__all__ = [
    "control_dependencies", "control_trigger", "enter", "exit", "group", "identity", "loop_cond",
    "merge", "next_iteration", "placeholder", "switch", "with_dependencies",
]  # fmt: skip


def recorder_for(*operands: Any) -> Recorder:
    if isinstance(recording.recorder, Recorder):
        return recording.recorder
    for operand in operands:
        if isinstance(operand, GraphTensor | Op):
            return recorder_of(operand)
    raise GraphError("there is no graph to add this op to. Call it inside `with graph:`.")


def as_output(recorder: Recorder, value: Any, dtype: Any = None, beside: Any = None) -> Output:
    """A value that is not of the graph becomes a constant, in the frame of the tensor `beside`."""
    if isinstance(value, GraphTensor):
        return recorder.use(value)
    with unrecorded():
        tensor = to_tensor(value)
        is_literal = tensor._weak or isinstance(value, list | tuple)
        if dtype is not None and is_literal and weak_fits(tensor.dtype, dtype):
            tensor = adopt(tensor, dtype)
    after = [recorder.use(beside).node] if isinstance(beside, GraphTensor) else []
    output = recorder.add(nodes.constant_node("Const", tensor.numpy(), after)).outputs[0]
    output.weak = tensor._weak
    return output


def add_forwarding(
    operation: Operation, data: Any, name: str | None, after: Sequence[Node] = ()
) -> Any:
    recorder = recorder_for(data)
    source = as_output(recorder, data)
    node = nodes.node_like(name or operation.type, operation, [source], [source])
    node.after = list(after)
    return tensor_of(recorder.add(node).outputs[0], recorder)


def _predicate(recorder: Recorder, pred: Any, beside: Any = None) -> Output:
    output = as_output(recorder, pred, beside=beside)
    if output.dtype != BOOL:
        raise TypeError(f"a predicate must be a bool, found {output.dtype}")
    if output.shape not in (None, ()):
        raise ValueError(f"a predicate must be a scalar, found shape {output.shape}")
    return output


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A tensor that each run feeds. None is any shape, and in a shape it is any size."""
    recorder = recorder_for().root
    if shape is not None:
        shape = tuple(None if size is None else size.__index__() for size in shape)
        if any(size is not None and size < 0 for size in shape):
            raise ValueError(f"a size cannot be negative; write None for any size, not {shape}")
    operation = Operation(Kind.PLACEHOLDER, "Placeholder", {"shape": shape})
    node = recorder.add(Node(name or "Placeholder", operation, (), [to_dtype(dtype)]))
    node.outputs[0].shape = shape
    return tensor_of(node.outputs[0], recorder)


def enter(
    data: Any,
    frame_name: str,
    is_constant: bool = False,
    parallel_iterations: int = 10,
    name: str | None = None,
) -> Any:
    """Moves `data` into the first iteration of a frame, or into all of them if `is_constant`."""
    if not isinstance(frame_name, str):
        raise TypeError(f"frame_name must be a string, found {type(frame_name).__name__}")
    if not frame_name:
        raise ValueError("frame_name cannot be empty")
    if not isinstance(parallel_iterations, int) or parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be a positive int, found {parallel_iterations}")
    operation = nodes.enter_operation(frame_name, bool(is_constant), parallel_iterations)
    return add_forwarding(operation, data, name)


def exit(data: Any, name: str | None = None) -> Any:
    """Passes a live `data` out to the frame round its own."""
    return add_forwarding(nodes.EXIT, data, name)


def next_iteration(data: Any, name: str | None = None) -> Any:
    """Passes a live `data` to the next iteration of its frame."""
    return add_forwarding(nodes.NEXT_ITERATION, data, name)


def identity(x: Any, name: str | None = None) -> Any:
    """`x` under a new name, once the control dependencies in force have run."""
    return add_forwarding(nodes.IDENTITY, x, name)


def loop_cond(pred: Any, name: str | None = None) -> Any:
    """Marks the scalar bool `pred` as the test of its loop."""
    recorder = recorder_for(pred)
    return add_forwarding(nodes.LOOP_COND, tensor_of(_predicate(recorder, pred), recorder), name)


def switch(data: Any, pred: Any, name: str | None = None) -> tuple[Any, Any]:
    """`(if_false, if_true)`: one of them carries `data`, and the other is dead."""
    recorder = recorder_for(data, pred)
    source = as_output(recorder, data, beside=pred)
    inputs = [source, _predicate(recorder, pred, beside=data)]
    node = recorder.add(nodes.node_like(name or "Switch", nodes.SWITCH, inputs, [source, source]))
    return tensor_of(node.outputs[0], recorder), tensor_of(node.outputs[1], recorder)


def merge(inputs: Sequence[Any], name: str | None = None) -> tuple[Any, Any]:
    """`(value, index)`: a live one of `inputs`, and its position."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"merge takes a list of tensors, found {type(inputs).__name__}")
    if not inputs:
        raise ValueError("merge needs at least one input")
    recorder = recorder_for(*inputs)
    dtype = next((x.dtype for x in inputs if isinstance(x, GraphTensor)), None)
    sources = [as_output(recorder, x, dtype) for x in inputs]
    if len(dtypes := {str(source.dtype) for source in sources}) > 1:
        raise TypeError(f"the inputs of a merge must have one dtype, found {sorted(dtypes)}")
    node = recorder.add(Node(name or "Merge", nodes.MERGE, sources, [sources[0].dtype, INT32]))
    value, index = node.outputs
    value.shape, index.shape = common_shape([source.shape for source in sources]), ()
    value.weak = all(source.weak for source in sources)
    return tensor_of(value, recorder), tensor_of(index, recorder)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(each[0] if len(set(each)) == 1 else None for each in zip(*known, strict=True))


def _control_inputs(recorder: Recorder, ops: Any) -> list[Node]:
    if not isinstance(ops, list | tuple):
        raise TypeError(f"expected a list of ops or tensors, found {type(ops).__name__}")
    found = []
    for item in ops:
        if not isinstance(item, GraphTensor | Op):
            raise TypeError(f"expected an op or a tensor of the graph, found {type(item).__name__}")
        if isinstance(item, GraphTensor):
            found.append(recorder.use(item).node)
        elif recorder_of(item) is recorder:
            found.append(node_of(item))
        else:  # an edge gets into a body as a value that waits for its source
            token = recorder_of(item).add(
                nodes.constant_node("done", np.array(True), [node_of(item)])
            )
            found.append(recorder.use(tensor_of(token.outputs[0], recorder_of(item))).node)
    return found


def with_dependencies(ops: Any, x: Any, name: str | None = None) -> Any:
    """`x`, once `ops` have run."""
    recorder = recorder_for(x, *(ops if isinstance(ops, list | tuple) else ()))
    with recorder.active():
        return add_forwarding(
            nodes.IDENTITY, x, name or "control_dependency", _control_inputs(recorder, ops)
        )


@contextmanager
def control_dependencies(ops: Any) -> Iterator[None]:
    """Makes the nodes added inside wait for `ops`. None lifts the dependencies in force."""
    recorder = recorder_for(*(ops if isinstance(ops, list | tuple) else ()))
    outer = recorder.controls
    recorder.controls = [] if ops is None else outer + _control_inputs(recorder, ops)
    try:
        yield
    finally:
        recorder.controls = outer


def _join(operation: Operation, ops: Any, name: str | None) -> Op:
    recorder = recorder_for(*(ops if isinstance(ops, list | tuple) else ()))
    node = Node(name or operation.type, operation, after=_control_inputs(recorder, ops))
    return op_of(recorder.add(node), recorder)


def group(*ops: Any, name: str | None = None) -> Op:
    """An op that runs all of `ops`."""
    return _join(nodes.NO_OP, ops, name)


def control_trigger(name: str | None = None) -> Op:
    """An op that waits for the control dependencies in force, and runs even if they are dead."""
    return _join(nodes.CONTROL_TRIGGER, (), name)
