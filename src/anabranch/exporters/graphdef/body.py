"""Building the nodes of a GraphDef, or of one of its functions.

`Body.op` fills in type attributes and names outputs from the signatures by which we read those
ops, so whatever is written can be read back. A function sees only its parameters: an edge of an
outer body becomes one when it is first used.
"""

from __future__ import annotations

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.dataflow.nodes import INT32, Names
from anabranch.importers.tensorflow import operations  # noqa: F401 (it fills OPS)
from anabranch.importers.tensorflow.files.records import (
    STRING,
    Argument,
    DataType,
    FunctionName,
    FunctionRecord,
    NodeRecord,
    Shape,
)
from anabranch.importers.tensorflow.ops.registry import OPS
from anabranch.ir.primitive import Fault
from anabranch.ir.types import INT64

PRODUCER = 1882  # a GraphDef version at which no op that we write has an older meaning
_LARGEST_INLINE_CONSTANT = 16  # larger ones are stored once, in the graph itself
_SHOWN_ELEMENTS = 10


def _operator(op: str, reflected: bool = False) -> Any:
    def apply(edge: Edge, other: Any) -> Edge:
        body = edge.body.file.current
        return body.op(op, other, edge) if reflected else body.op(op, edge, other)

    return apply


@dataclass(frozen=True, eq=False)
class Edge:
    """A tensor, spelt as an input of the nodes of its body. Operators add nodes."""

    body: Body
    text: str
    dtype: Any
    shape: Shape = None  # matters only where an edge enters a loop

    @property
    def node(self) -> str:
        return self.text.partition(":")[0]

    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __and__, __rand__ = _operator("LogicalAnd"), _operator("LogicalAnd", True)
    __or__, __ror__ = _operator("LogicalOr"), _operator("LogicalOr", True)
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")
    __truediv__ = _operator("RealDiv")


# Sizes and indices stay Python numbers where they are known, so arithmetic on them adds no node.
Index = Any


class File:
    """What the bodies of one GraphDef share."""

    def __init__(self, functions: dict[str, FunctionRecord], reserved: Sequence[str]) -> None:
        self.functions = functions
        self.function_names = Names([*functions, *OPS])
        self.current = self.graph = Body(self, None, reserved=reserved)


class Body:
    """The graph itself, or a function while it is entered.

    The functions of one If, Case or While take the same arguments, so they share `captures`: the
    edges of the parent that any of them reads, with the names of their parameters. A closed
    function captures nothing.
    """

    def __init__(
        self,
        file: File,
        parent: Body | None,
        captures: dict[Edge, str] | None = None,
        reserved: Sequence[str] = (),
        is_closed: bool = False,
    ) -> None:
        self.file = file
        self.parent = parent
        self.root: Body = self if parent is None or is_closed else parent.root
        self.captures = {} if captures is None else captures
        self.names = Names(reserved)
        self.nodes: list[NodeRecord] = []
        self.parameters: list[Argument] = []
        self.is_active = True
        self.is_stateful = False
        self.last_effect: list[str] = []
        self.after: list[str] = []  # what each new node but a constant waits for
        self.anchors: list[str] = []  # what all wait for, which keeps constants in their frame
        self.prefix = ""
        self.device = ""
        self._constants: dict[Any, Edge] = {}
        self._captured: dict[Edge, Edge] = {}

    def __enter__(self) -> Body:
        self._outer, self.file.current = self.file.current, self
        return self

    def __exit__(self, *error: object) -> None:
        self.file.current = self._outer
        self.is_active = False

    def parameter(self, dtype: DataType, shape: Shape = None) -> Edge:
        self.parameters.append(Argument(self.names.unique("argument"), dtype))
        return Edge(self, self.parameters[-1].name, dtype, shape)

    def local(self, edge: Edge) -> Edge:
        """`edge`, which may belong to an outer body, as this body's nodes read it."""
        if edge.body is self:
            return edge
        if edge not in self._captured:
            assert self.parent is not None
            outer = self.parent.local(edge)
            name = self.captures.setdefault(outer, f"captured_{len(self.captures)}")
            self._captured[edge] = Edge(self, name, edge.dtype, edge.shape)
        return self._captured[edge]

    def add(
        self,
        op: str,
        inputs: Sequence[Edge],
        attrs: Mapping[str, Any],
        after: Sequence[str] = (),
        name: str | None = None,
    ) -> str:
        """Adds a node whose attributes are complete. A given `name` must have been reserved."""
        name = name or self.names.unique(self.prefix + op)
        edges = [self.local(edge).text for edge in inputs]
        after = [*self.anchors, *after, *(self.after if op != "Const" else ())]
        controls = [f"^{node}" for node in dict.fromkeys(after)]
        self.nodes.append(NodeRecord(name, op, (*edges, *controls), attrs, self.device))
        return name

    def output(self, node: str, position: int, port: str, dtype: Any, shape: Shape = None) -> Edge:
        """A graph numbers a node's outputs. A function names them, as in `port`: `values:0`."""
        if self.parent is not None:
            return Edge(self, f"{node}:{port}", dtype, shape)
        return Edge(self, f"{node}:{position}" if position else node, dtype, shape)

    def op(self, op: str, *operands: Any, after: Sequence[str] = (), **attrs: Any) -> Any:
        """Adds a node, and returns its output or outputs. Python numbers become constants."""
        definition = OPS[op]
        pairs = list(zip(definition.inputs, operands, strict=True))
        for argument, operand in pairs:
            first = operand[0] if argument.count else operand
            if argument.count:
                attrs[argument.count] = len(operand)
            if isinstance(first, Edge | np.ndarray | np.generic) and not argument.has_fixed_type:
                attrs.setdefault(argument.type, first.dtype)
        kernel = definition.configure(attrs)
        flat = [each for a, operand in pairs for each in (operand if a.count else [operand])]
        inputs = [self.edge(*pair) for pair in zip(flat, kernel.input_types, strict=True)]
        name = self.add(op, inputs, attrs, after)
        outputs = [
            self.output(name, position, f"{argument.name}:0", dtype)
            for position, (argument, dtype) in enumerate(
                zip(kernel.output_arguments, kernel.output_types, strict=True)
            )
        ]
        return outputs[0] if len(outputs) == 1 else outputs

    def edge(self, operand: Any, dtype: Any = INT64) -> Edge:
        return operand if isinstance(operand, Edge) else self.constant(np.asarray(operand, dtype))

    def constant(self, array: np.ndarray) -> Edge:
        is_small = array.size <= _LARGEST_INLINE_CONSTANT
        if not is_small and self.root is not self:
            return self.root.constant(array)
        content = (*array.flat,) if array.dtype == STRING else is_small and array.tobytes()
        # The record keeps a large array alive, so its id stays its own.
        key = array.dtype, array.shape, content if is_small else id(array), *self.anchors
        if key not in self._constants:
            name = self.add("Const", [], {"dtype": array.dtype, "value": array})
            self._constants[key] = self.output(name, 0, "output:0", array.dtype, array.shape)
        return self._constants[key]

    def text(self, text: str) -> Edge:
        return self.constant(np.array(text.encode(errors="replace"), STRING))

    def vector(self, entries: Sequence[Index]) -> Edge:
        if not any(isinstance(entry, Edge) for entry in entries):
            return self.constant(np.array(entries, INT64))
        return self.op("Pack", [self.edge(entry) for entry in entries])

    def cast(self, x: Edge, dtype: Any) -> Edge:
        return x if x.dtype == dtype else self.op("Cast", x, DstT=np.dtype(dtype))

    def narrow(self, index: Index) -> Edge:
        """An index as int32, which is all that some ops take."""
        if isinstance(index, Edge):
            return self.cast(index, INT32)
        return self.constant(np.array(index).astype(INT32))

    def identity(self, x: Edge, after: Sequence[str]) -> Edge:
        return self.output(self.add("Identity", [x], {"T": x.dtype}, after), 0, "output:0", x.dtype)

    def forward(self, name: str, edges: Sequence[Edge], after: Sequence[str] = ()) -> None:
        """Adds a node of this reserved name, whose outputs are `edges`."""
        types = [edge.dtype for edge in edges]
        op, attrs = ("IdentityN", {"T": types}) if edges else ("NoOp", {})
        if len(edges) == 1:
            op, attrs = "Identity", {"T": types[0]}
        self.add(op, edges, attrs, after, name)

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if not isinstance(condition, Edge):
            return if_true if condition else if_false
        if not isinstance(if_true, Edge) and not isinstance(if_false, Edge):
            if_true = self.edge(if_true, np.asarray(if_true).dtype)
        return self.op("SelectV2", condition, if_true, if_false)

    def size(self, x: Edge, axis: int) -> Edge:
        return self.op("GatherV2", self.op("Shape", x, out_type=INT64), np.int32(axis), np.int32(0))

    def check(self, holds: Any, fault: Fault, *details: Any) -> list[str]:
        """The Assert that fails with this fault, for other nodes to wait for, if one is needed."""
        if not isinstance(holds, Edge) and holds:
            return []
        data = []
        remaining = iter(details)
        for text, field, _, _ in string.Formatter().parse(fault.message):
            data += [self.text(text)] if text else []
            data += [] if field is None else [self.edge(next(remaining))]
        data = data or [self.text("")]
        self.is_stateful = True
        attrs = {"T": [each.dtype for each in data], "summarize": _SHOWN_ELEMENTS}
        return [self.add("Assert", [self.edge(holds, bool), *data], attrs)]

    def finish(self, name: str, results: Sequence[Edge], targets: Sequence[str]) -> FunctionName:
        """Puts this function in the library. Call it once all that share its captures are built."""
        assert self.parent is not None
        self.parent.is_stateful |= self.is_stateful
        name = self.file.function_names.unique(re.sub(r"\W", "_", name, flags=re.ASCII))
        captured = [Argument(parameter, edge.dtype) for edge, parameter in self.captures.items()]
        outputs = [Argument(f"result_{at}", result.dtype) for at, result in enumerate(results)]
        self.file.functions[name] = FunctionRecord(
            name,
            (*self.parameters, *captured),
            tuple(outputs),
            tuple(self.nodes),
            {output.name: result.text for output, result in zip(outputs, results, strict=True)},
            tuple(targets),
            is_stateful=self.is_stateful,
        )
        return FunctionName(name)
