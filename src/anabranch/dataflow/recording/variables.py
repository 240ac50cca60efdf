"""Variables of a hand-wired graph, and the ops that assign to them."""

from collections.abc import Callable
from typing import Any

from anabranch import arrays as xp
from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import Kind, Node, Operation, Slot
from anabranch.dataflow.recording.handles import (
    GraphTensor,
    Op,
    Recorder,
    node_of,
    op_of,
    output_of,
    tensor_of,
)
from anabranch.dataflow.recording.wiring import (
    add_forwarding,
    as_output,
    control_dependencies,
    recorder_for,
)
from anabranch.dataflow.references import is_reference
from anabranch.dataflow.values import Reference, fit_shape
from anabranch.tracing.promotion import weak_fits
from anabranch.tracing.tensor import Tensor

__all__ = ["assign", "assign_add", "assign_sub", "global_variables_initializer"]


def _change(type_: str, combine: Callable[[Reference, Tensor], None]) -> Operation:
    def function(_: Any, __: Node, inputs: list[Any]) -> list[Any]:
        combine(*inputs)
        return inputs[:1]

    flags = {"has_effects": True, "writes": True, "forwards_reference": True}
    return Operation(Kind.COMPUTE, type_, function=function, reference_inputs=1, **flags)  # type: ignore[arg-type]


def _assign(reference: Reference, value: Tensor) -> None:
    reference.apply(lambda store: store.write(fit_shape(value, store.slot.shape, "the value")))


def _accumulate(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Reference, Tensor], None]:
    def update(reference: Reference, value: Tensor) -> None:
        _assign(reference, combine(reference.read(), value))

    return update


_ASSIGN = _change("Assign", _assign)
_ASSIGN_ADD = _change("AssignAdd", _accumulate(lambda old, value: xp.add(old, value)))
_ASSIGN_SUB = _change("AssignSub", _accumulate(lambda old, value: xp.subtract(old, value)))


def _write(operation: Operation, ref: Any, value: Any, name: str | None) -> Any:
    if not isinstance(ref, GraphTensor) or not is_reference(output_of(ref)):
        raise TypeError(f"only a variable of the graph can be assigned to, found {ref!r}")
    recorder = recorder_for(ref)
    target, source = recorder.use(ref), as_output(recorder, value, ref.dtype, beside=ref)
    if source.dtype != target.dtype and source.weak and weak_fits(source.dtype, target.dtype):
        source = as_output(recorder, xp.astype(tensor_of(source, recorder), target.dtype))
    if source.dtype != target.dtype:
        raise TypeError(f"{ref.name!r} holds {target.dtype}, but the value is {source.dtype}")
    node = recorder.add(
        nodes.node_like(name or operation.type, operation, [target, source], [target])
    )
    return tensor_of(node.outputs[0], recorder)


def assign(ref: Any, value: Any, name: str | None = None) -> Any:
    """Stores `value` in the variable that `ref` stands for, and gives the variable."""
    return _write(_ASSIGN, ref, value, name)


def assign_add(ref: Any, value: Any, name: str | None = None) -> Any:
    """Adds `value` to the variable that `ref` stands for, and gives the variable."""
    return _write(_ASSIGN_ADD, ref, value, name)


def assign_sub(ref: Any, value: Any, name: str | None = None) -> Any:
    """Subtracts `value` from the variable that `ref` stands for, and gives the variable."""
    return _write(_ASSIGN_SUB, ref, value, name)


def snapshot(x: Any, name: str | None = None) -> Any:
    return add_forwarding(nodes.SNAPSHOT, x, name)


class GraphVariable(GraphTensor):
    """What `ab.Variable` gives inside `with graph:`. Each Session holds its own value for it."""

    __slots__ = ("initializer",)
    initializer: Op

    def read_value(self) -> Any:
        return snapshot(self, f"{output_of(self).node.name}/read")

    def assign(self, value: Any) -> Any:
        return snapshot(assign(self, value))

    def assign_add(self, value: Any) -> Any:
        return snapshot(assign_add(self, value))

    def assign_sub(self, value: Any) -> Any:
        return snapshot(assign_sub(self, value))


def add_variable(recorder: Recorder, value: Any, name: str | None = None) -> GraphVariable:
    root = recorder.root
    with root.active(), control_dependencies(None):
        initial = as_output(root, value)
        node = root.add(Node(name or "Variable", nodes.NO_OP, (), [initial.dtype]))
        slot = Slot(node.name, initial.dtype, initial.shape)
        node.operation = Operation(
            Kind.VARIABLE, "VariableV2", {"shape": slot.shape}, slot=slot, forwards_reference=True
        )
        node.outputs[0].shape = slot.shape
        variable = tensor_of(node.outputs[0], root, GraphVariable)
        variable.initializer = assign(variable, tensor_of(initial, root), f"{node.name}/Assign").op
    recorder.table.initializers.append(node_of(variable.initializer))
    return variable


def global_variables_initializer(name: str | None = None) -> Op:
    """An op that gives each variable made so far its initial value."""
    root = recorder_for().root
    node = Node(name or "init", nodes.NO_OP, after=root.table.initializers)
    return op_of(root.add(node), root)
