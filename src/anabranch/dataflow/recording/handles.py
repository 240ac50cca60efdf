"""The tensors and ops that users hold while they wire a graph, and the recorder that adds to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from anabranch.dataflow.nodes import (
    PARAMETER,
    REFERENCE_PARAMETER,
    Kind,
    Node,
    Output,
    Shape,
    node_like,
)
from anabranch.dataflow.references import is_reference
from anabranch.dataflow.table import NodeTable
from anabranch.ir.types import ListType
from anabranch.support.errors import GraphError
from anabranch.tracing.recording import NeedsRecorder, recording
from anabranch.tracing.scopes import context
from anabranch.tracing.tensor import Tensor

Dispatch = Callable[["Recorder", Any, tuple[Any, ...], dict[str, Any]], Any]


class Recorder:
    """Where new nodes go: a graph itself, or the body of a branch or loop that is being recorded.

    In a body, effects and reads of variables keep the order of the program.
    """

    def __init__(
        self, graph: Any, table: NodeTable, dispatch: Dispatch, parent: Recorder | None = None
    ) -> None:
        self.graph = graph  # what users hold
        self.table = table
        self.dispatch = dispatch
        self.parent = parent
        self.root: Recorder = parent.root if parent else self
        self.nodes: list[Node] = []
        self.captures: dict[Output, Output] = {}  # the parameter for each of the parent's tensors
        self.controls: list[Node] = []
        self.last_in_order: Node | None = None
        self.has_effects = False

    def record(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.active():
            return self.dispatch(self, fn, args, kwargs)

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, recording.recorder = recording.recorder, self
        try:
            yield
        finally:
            recording.recorder = outer

    def add(self, node: Node) -> Node:
        node.name = node.origin = self.table.unique_name(node.name)
        if context.device is not None:
            node.device = str(context.device)
        if node.kind not in (Kind.PARAMETER, Kind.VARIABLE, Kind.PLACEHOLDER):
            node.after = list(dict.fromkeys(node.after + self.controls))
        if self.parent is None:
            return self.table.add(node)
        if node.operation.has_effects or any(map(is_reference, node.inputs)):
            node.after += [self.last_in_order] if self.last_in_order else []
            self.last_in_order = node
            self.has_effects |= node.operation.has_effects
        self.nodes.append(node)
        return node

    def parameter(self, like: Output, name: str, reference: bool = False) -> Output:
        operation = REFERENCE_PARAMETER if reference else PARAMETER
        return self.add(node_like(name, operation, (), [like])).outputs[0]

    def use(self, tensor: GraphTensor) -> Output:
        """`tensor` as an input of a node here."""
        chain, recorder = [], self
        while recorder is not tensor._recorder:
            if recorder.parent is None:
                where = "another graph" if tensor.graph is not self.graph else "a branch or loop"
                raise GraphError(f"{tensor.name!r} belongs to {where}, and cannot be used here")
            chain.append(recorder)
            recorder = recorder.parent
        output = tensor._output
        for recorder in reversed(chain):
            if output not in recorder.captures:
                name = tensor._output.node.name
                recorder.captures[output] = recorder.parameter(output, name, is_reference(output))
            output = recorder.captures[output]
        return output


class GraphTensor(Tensor):
    """An output of a node. Its shape is None if not even its rank is known."""

    __slots__ = ("_output", "_recorder")
    _recorder: Recorder
    _output: Output

    @property
    def name(self) -> str:
        return self._output.name

    @property
    def op(self) -> Op:
        return op_of(self._output.node, self._recorder)

    @property
    def graph(self) -> Any:
        return self._recorder.graph

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._output.dtype

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self._output.shape

    @property
    def ndim(self) -> int:
        if self.shape is None:
            raise ValueError(f"the rank of {self.name!r} is unknown")
        return len(self.shape)

    @property
    def _value(self) -> NoReturn:  # type: ignore[override]
        raise NeedsRecorder(
            f"{self.name!r} is a tensor of a dataflow graph. Pass it to this function as an"
            " argument, or get its value with Session.run.",
            self._recorder,
        )

    def _concrete(self, purpose: str) -> NoReturn:
        raise TypeError(
            f"{self.name!r} has no value until a Session runs its graph, so Python cannot {purpose}"
        )

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype})"


class _GraphList(GraphTensor):
    """The list inside a TensorArray of a graph."""

    __slots__ = ()

    @property
    def element_type(self) -> Any:
        return self._output.dtype.element


def tensor_of(output: Output, recorder: Recorder, kind: type[GraphTensor] = GraphTensor) -> Any:
    if output.handle is None:
        kind = _GraphList if isinstance(output.dtype, ListType) else kind
        tensor = output.handle = object.__new__(kind)
        tensor._array, tensor._weak = None, output.weak
        tensor._output, tensor._recorder = output, recorder
    return output.handle


class Op:
    """A node of a graph."""

    def __init__(self, node: Node, recorder: Recorder) -> None:
        self._node = node
        self._recorder = recorder

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def type(self) -> str:
        return self._node.type

    @property
    def device(self) -> str:
        return self._node.device

    @property
    def graph(self) -> Any:
        return self._recorder.graph

    @property
    def inputs(self) -> tuple[GraphTensor, ...]:
        return tuple(tensor_of(tensor, self._recorder) for tensor in self._node.inputs)

    @property
    def outputs(self) -> tuple[GraphTensor, ...]:
        return tuple(tensor_of(tensor, self._recorder) for tensor in self._node.outputs)

    @property
    def control_inputs(self) -> tuple[Op, ...]:
        return tuple(op_of(node, self._recorder) for node in self._node.after)

    def update_input(self, index: int, tensor: GraphTensor) -> None:
        """Makes input `index` read `tensor`. This is how a Merge gets its back edge."""
        inputs = self._node.inputs
        if not isinstance(tensor, GraphTensor):
            raise TypeError(f"expected a tensor of the graph, found {type(tensor).__name__}")
        if not isinstance(index, int) or not 0 <= index < len(inputs):
            raise ValueError(f"{self.name!r} has {len(inputs)} inputs, so no input {index!r}")
        old, new = inputs[index], self._recorder.use(tensor)
        if old.dtype != new.dtype:
            raise TypeError(
                f"input {index} of {self.name!r} is {old.dtype}, but {new.name!r} is {new.dtype}"
            )
        inputs[index] = new
        self._recorder.table.version += 1
        if old.shape != new.shape:
            keeps_rank = None not in (old.shape, new.shape) and len(old.shape) == len(new.shape)  # type: ignore[arg-type]
            nodes = self._recorder.nodes if self._recorder.parent else self._recorder.table.nodes()
            _forget_shapes(self._node, nodes, keeps_rank)

    def __repr__(self) -> str:
        return f"<Op {self.name!r} of type {self.type}>"


def op_of(node: Node, recorder: Recorder) -> Op:
    if node.handle is None:
        node.handle = Op(node, recorder)
    return node.handle


def output_of(tensor: GraphTensor) -> Output:
    return tensor._output


def node_of(op: Op) -> Node:
    return op._node


def recorder_of(handle: GraphTensor | Op) -> Recorder:
    return handle._recorder


def _forget_shapes(changed: Node, nodes: Sequence[Node], keeps_rank: bool) -> None:
    """What was inferred from an edge that has since been replaced no longer holds."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for tensor in node.inputs:
            users.setdefault(tensor.node, []).append(node)
    stack = [changed]
    while stack:
        node = stack.pop()
        for tensor in node.outputs:
            is_known = keeps_rank and tensor.shape is not None
            tensor.shape = (None,) * len(tensor.shape or ()) if is_known else None
        stack += users.pop(node, ())
