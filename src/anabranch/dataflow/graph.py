"""`Graph`, and the tensors and ops that users hold while they wire one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

import numpy as np

from anabranch.dataflow.nodes import (
    PARAMETER,
    REFERENCE_PARAMETER,
    Kind,
    Names,
    Node,
    Output,
    Shape,
    node_like,
)
from anabranch.dataflow.references import is_reference
from anabranch.ir.types import ListType
from anabranch.support.errors import GraphError
from anabranch.tracing.recording import NeedsRecorder, recording
from anabranch.tracing.scopes import context
from anabranch.tracing.tensor import Tensor


class Source(Protocol):
    """A file whose nodes are built when they are first needed."""

    model: Any

    def names(self) -> Sequence[str]: ...
    def node(self, name: str) -> Node | None: ...


class Graph:
    """A dataflow graph. Inside `with graph:` every anabranch op adds a node to it."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._source: Source | None = None
        self._model: Any = None
        self._names: Names | None = None
        self._root = Block(self)
        self._initializers: list[Node] = []
        self._version = 0  # changes when an edge does, which makes what is compiled stale
        self._entered = threading.local()

    def __enter__(self) -> Graph:
        vars(self._entered).setdefault("outer", []).append(recording.recorder)
        if getattr(recording.recorder, "graph", None) is not self:
            recording.recorder = self._root
        return self

    def __exit__(self, *error: object) -> None:
        recording.recorder = self._entered.outer.pop()

    def get_operations(self) -> list[Op]:
        """Every op outside the bodies of branches and loops."""
        return [op_of(node, self._root) for node in nodes_of(self)]

    def get_operation_by_name(self, name: str) -> Op:
        return op_of(find_node(self, name), self._root)

    def get_tensor_by_name(self, name: str) -> GraphTensor:
        return tensor_of(find_tensor(self, name), self._root)

    def _repr_svg_(self) -> str:
        from anabranch.drawing.dataflow import picture_of_graph
        from anabranch.drawing.notebooks import svg_or_notice

        return svg_or_notice(picture_of_graph(self))

    def __repr__(self) -> str:
        count = len(self._nodes) + len(self._source.names() if self._source else ())
        return f"<Graph of {count:,} nodes>"


def graph_from(source: Source) -> Graph:
    graph = Graph()
    graph._source, graph._model = source, source.model
    return graph


def graph_like(original: Graph, nodes: Iterable[Node]) -> Graph:
    """A graph of `nodes`, which a pass has made from those of `original`."""
    graph = Graph()
    graph._model = original._model
    for position, node in enumerate(nodes):
        node.position = position
        graph._nodes[node.name] = node
    kept = (graph._nodes.get(node.name) for node in original._initializers)
    graph._initializers = [node for node in kept if node is not None]
    return graph


def nodes_of(graph: Graph) -> list[Node]:
    loaded = graph._source.names() if graph._source else ()
    return [*(find_node(graph, name) for name in loaded), *graph._nodes.values()]


def model_of(graph: Graph) -> Any:
    """The records of the file that the graph comes from, or None."""
    return graph._model


def find_node(graph: Graph, name: str) -> Node:
    node = graph._nodes.get(name) or (graph._source and graph._source.node(name))
    if not node:
        import difflib

        names = [*(graph._source.names() if graph._source else ()), *graph._nodes]
        close = "".join(f". Did you mean {x!r}?" for x in difflib.get_close_matches(name, names, 1))
        raise ValueError(f"the graph has no node {name!r}{close}")
    return node


def find_tensor(graph: Graph, name: str) -> Output:
    """`node` alone means `node:0`."""
    head, colon, tail = name.rpartition(":")
    has_index = bool(colon) and tail.isascii() and tail.isdecimal() and len(tail) < 7
    node, index = find_node(graph, head if has_index else name), int(tail) if has_index else 0
    if node.kind is Kind.MISSING:
        return node.output_of_missing(index)
    if index >= len(node.outputs):
        raise ValueError(f"there is no {name!r}: {node.name!r} has {len(node.outputs)} outputs")
    return node.outputs[index]


class Block:
    """Where new nodes go: a graph itself, or the body of a branch or loop that is being recorded.

    In a body, effects and reads of variables keep the order of the program.
    """

    def __init__(self, graph: Graph, parent: Block | None = None) -> None:
        self.graph = graph
        self.parent = parent
        self.nodes: list[Node] = []
        self.captures: dict[Output, Output] = {}  # the parameter for each of the parent's tensors
        self.controls: list[Node] = []
        self.last_in_order: Node | None = None
        self.has_effects = False

    def record(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from anabranch.dataflow.recording.recorder import record_call

        with self.active():
            return record_call(self, fn, args, kwargs)

    def variable(self, value: Any, name: str | None) -> Any:
        from anabranch.dataflow.variables import add_variable

        return add_variable(self, value, name)

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, recording.recorder = recording.recorder, self
        try:
            yield
        finally:
            recording.recorder = outer

    def add(self, node: Node) -> Node:
        graph = self.graph
        if (
            not isinstance(node.name, str)
            or not node.name
            or node.name[0] == "^"
            or ":" in node.name
        ):
            raise ValueError(f"a name is a string without ':' or a first '^', found {node.name!r}")
        if graph._names is None:
            graph._names = Names([*(graph._source.names() if graph._source else ()), *graph._nodes])
        node.name = node.origin = graph._names.unique(node.name)
        if context.device is not None:
            node.device = str(context.device)
        if node.kind not in (Kind.PARAMETER, Kind.VARIABLE, Kind.PLACEHOLDER):
            node.after = list(dict.fromkeys(node.after + self.controls))
        if self.parent is None:
            node.position = len(graph._nodes) + len(graph._source.names() if graph._source else ())
            graph._nodes[node.name] = node
            return node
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
        chain, block = [], self
        while block is not tensor._block:
            if block.parent is None:
                where = "another graph" if tensor.graph is not self.graph else "a branch or loop"
                raise GraphError(f"{tensor.name!r} belongs to {where}, and cannot be used here")
            chain.append(block)
            block = block.parent
        output = tensor._output
        for block in reversed(chain):
            if output not in block.captures:
                name = tensor._output.node.name
                block.captures[output] = block.parameter(output, name, is_reference(output))
            output = block.captures[output]
        return output


class GraphTensor(Tensor):
    """An output of a node. Its shape is None if not even its rank is known."""

    __slots__ = ("_block", "_output")
    _block: Block
    _output: Output

    @property
    def name(self) -> str:
        return self._output.name

    @property
    def op(self) -> Op:
        return op_of(self._output.node, self._block)

    @property
    def graph(self) -> Graph:
        return self._block.graph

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
            self._block,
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


def tensor_of(output: Output, block: Block, kind: type[GraphTensor] = GraphTensor) -> Any:
    if output.handle is None:
        kind = _GraphList if isinstance(output.dtype, ListType) else kind
        tensor = output.handle = object.__new__(kind)
        tensor._array, tensor._weak, tensor._output, tensor._block = (
            None,
            output.weak,
            output,
            block,
        )
    return output.handle


class Op:
    """A node of a graph."""

    def __init__(self, node: Node, block: Block) -> None:
        self._node = node
        self._block = block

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
    def graph(self) -> Graph:
        return self._block.graph

    @property
    def inputs(self) -> tuple[GraphTensor, ...]:
        return tuple(tensor_of(tensor, self._block) for tensor in self._node.inputs)

    @property
    def outputs(self) -> tuple[GraphTensor, ...]:
        return tuple(tensor_of(tensor, self._block) for tensor in self._node.outputs)

    @property
    def control_inputs(self) -> tuple[Op, ...]:
        return tuple(op_of(node, self._block) for node in self._node.after)

    def update_input(self, index: int, tensor: GraphTensor) -> None:
        """Makes input `index` read `tensor`. This is how a Merge gets its back edge."""
        inputs = self._node.inputs
        if not isinstance(tensor, GraphTensor):
            raise TypeError(f"expected a tensor of the graph, found {type(tensor).__name__}")
        if not isinstance(index, int) or not 0 <= index < len(inputs):
            raise ValueError(f"{self.name!r} has {len(inputs)} inputs, so no input {index!r}")
        old, new = inputs[index], self._block.use(tensor)
        if old.dtype != new.dtype:
            raise TypeError(
                f"input {index} of {self.name!r} is {old.dtype}, but {new.name!r} is {new.dtype}"
            )
        inputs[index] = new
        self.graph._version += 1
        if old.shape != new.shape:
            keeps_rank = None not in (old.shape, new.shape) and len(old.shape) == len(new.shape)  # type: ignore[arg-type]
            nodes = self._block.nodes if self._block.parent else nodes_of(self.graph)
            _forget_shapes(self._node, nodes, keeps_rank)

    def __repr__(self) -> str:
        return f"<Op {self.name!r} of type {self.type}>"


def op_of(node: Node, block: Block) -> Op:
    if node.handle is None:
        node.handle = Op(node, block)
    return node.handle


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
