"""A dataflow graph as a GraphDef, node for node and under the same names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.arrays.effects import escape
from anabranch.dataflow.graph import Graph, table_of
from anabranch.dataflow.lowering import lower
from anabranch.dataflow.nodes import ROUTING, Kind, Node, Output, Subgraph, all_subgraphs
from anabranch.dataflow.pruning import copy_whole
from anabranch.dataflow.references import reference_tensors
from anabranch.exporters.graphdef.body import PRODUCER, Body, Edge, File
from anabranch.exporters.graphdef.calls import write_call
from anabranch.exporters.graphdef.lists import edge_type
from anabranch.exporters.graphdef.variables import add_reference_variable, add_resource_variable
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import (
    FunctionName,
    Model,
    NodeRecord,
    is_complete,
)
from anabranch.importers.tensorflow.ops.registry import OPS
from anabranch.ir.primitive import Fault
from anabranch.support.errors import UnsupportedError
from anabranch.support.limits import deep_recursion

_BODY_ATTRIBUTES = {
    Kind.IF: ("then_branch", "else_branch"),
    Kind.WHILE: ("cond", "body"),
    Kind.CALL: ("f",),
}


def write_dataflow(graph: Graph, path: str | os.PathLike[str], as_text: bool) -> None:
    model = table_of(graph).model
    nodes = copy_whole(table_of(graph).whole()).nodes
    if _needs_lowering(nodes):
        nodes = lower(nodes)
    file = File(dict(model.functions) if model else {}, reserved=[node.name for node in nodes])
    with deep_recursion():
        _Writer(file.graph, nodes, {}).write([])
    producer = model.producer if model else PRODUCER
    write_model(Model(tuple(file.graph.nodes), file.functions, producer=producer), path, as_text)


def _needs_lowering(nodes: Sequence[Node]) -> bool:
    """TensorFlow's functions take no references, and run the writes that no fetch needs."""
    references = reference_tensors(nodes)
    for node in nodes:
        if node.bodies and node.operation.record is None:
            inner = [x for body in node.bodies for each in all_subgraphs(body) for x in each.nodes]
            writes = node.operation.lazy_inputs and any(x.operation.writes for x in inner)
            if writes or references.intersection(node.inputs):
                return True
    return False


def _references_in_tensorflow(nodes: Sequence[Node]) -> set[Output]:
    """Of a file's ops, only the Ref forms pass a reference on. Changes `nodes` to say so."""
    for node in nodes:
        if node.operation.record is not None and node.operation.forwards_reference:
            is_ref = node.type in OPS and any(output.ref for output in OPS[node.type].outputs)
            node.operation = replace(node.operation, forwards_reference=is_ref)
    return reference_tensors(nodes)


class _Writer:
    """Writes the nodes of the graph or of one body. Edges are spelt first, as there are cycles."""

    def __init__(
        self, body: Body, nodes: Sequence[Node], functions: dict[Subgraph, FunctionName]
    ) -> None:
        self._body, self._nodes, self._functions = body, nodes, functions
        self._references = _references_in_tensorflow(nodes) if body.parent is None else set()
        self._has_routing = any(node.kind in ROUTING for node in nodes)
        self._given = {node.name for node in nodes}
        self.names: dict[Node, str] = {}
        for node in nodes:
            name = re.sub(
                r"^(?![A-Za-z0-9.])", "node", re.sub(r"[^A-Za-z0-9_./>-]", "_", node.name)
            )
            keeps = body.parent is None and (name == node.name or node.operation.record)
            self.names[node] = node.name if keeps else body.names.unique(name)

    def edge(self, tensor: Output) -> Edge:
        port = "" if self._body.parent is None else self._port(tensor)
        return self._body.output(
            self.names[tensor.node], tensor.index, port, edge_type(tensor.dtype)
        )

    def _port(self, tensor: Output) -> str:
        node = tensor.node
        if node.operation.pure or node.kind in (Kind.PARAMETER, Kind.REQUIRE):
            return f"output:{tensor.index}"
        if node.type in self._body.file.functions:
            return f"{self._body.file.functions[node.type].outputs[tensor.index].name}:0"
        if node.type not in OPS:
            raise UnsupportedError(
                f"{node.type} is not implemented, so {node.origin!r} cannot move"
            )
        definition = OPS[node.type]
        if len(definition.outputs) == 1:
            return f"{definition.outputs[0].name}:{tensor.index}"
        record = node.operation.record
        arguments = (
            definition.configure(record.attrs).output_arguments if record else definition.outputs
        )
        argument = arguments[tensor.index]
        return f"{argument.name}:{tensor.index - arguments.index(argument)}"

    def write(self, params: Sequence[Output]) -> None:
        body = self._body
        arguments = {param.node: body.parameter(edge_type(param.dtype)) for param in params}
        for node in self._nodes:
            name, inputs = self.names[node], [self.edge(tensor) for tensor in node.inputs]
            body.prefix, body.device = f"{name}/", node.device
            body.anchors, body.last_effect = [self.names[source] for source in node.after], []
            slot = node.operation.slot
            if node.kind is Kind.PARAMETER:
                body.forward(name, [arguments[node]])
            elif node.kind is Kind.REQUIRE:
                self._anchor_to(inputs[:1])
                body.last_effect = body.check(
                    inputs[0], Fault(escape(node.operation.attrs["message"]))
                )
                body.forward(name, inputs[1:], body.last_effect)
            elif node.operation.pure:
                self._call(node, name, inputs)
            elif node.kind is Kind.VARIABLE and slot and slot.initial and body.parent is None:
                self._variable_with_value(node, name, slot.initial())
            else:
                op, attrs = self._op_and_attrs(node)
                if op in ("AssignAdd", "AssignSub") and node.operation.record is None:
                    inputs[1] = self._broadcast(inputs[1], node.inputs[1], node.inputs[0])
                body.add(op, inputs, attrs, name=name)

    def _anchor_to(self, inputs: Sequence[Edge]) -> list[Edge]:
        """Makes the next nodes wait for `inputs`, so that they share their frame and deadness."""
        copies = [self._body.identity(edge, []) for edge in inputs]
        self._body.anchors = self._body.anchors + [copy.node for copy in copies]
        return copies

    def _call(self, node: Node, name: str, inputs: Sequence[Edge]) -> None:
        body = self._body
        if self._has_routing or self._references.intersection(node.inputs):
            inputs = self._anchor_to(inputs)
        first = len(body.nodes)
        results = write_call(body, node, inputs)
        read = {text for record in body.nodes[first:] for text in record.inputs}
        self._anchor_to([x for x in inputs if x.text not in read and x not in results])
        body.forward(name, results, body.last_effect)

    def _broadcast(self, edge: Edge, value: Output, variable: Output) -> Edge:
        if value.shape == variable.shape and is_complete(value.shape):
            return edge
        return self._body.op("BroadcastTo", edge, self._body.op("Shape", self.edge(variable)))

    def _variable_with_value(self, node: Node, name: str, value: np.ndarray) -> None:
        op, attrs = self._op_and_attrs(node)
        if op == "VarHandleOp":
            add_resource_variable(self._body, attrs, value, name)
        else:
            add_reference_variable(self._body, op, attrs, value, name)

    def _op_and_attrs(self, node: Node) -> tuple[str, Any]:
        record: NodeRecord | None = node.operation.record
        if record is not None:
            # TensorFlow refuses to place a node beside one that a pass has since removed.
            beside = record.attrs.get("_class")
            if isinstance(beside, list) and beside:
                kept = [x for x in beside if str(x).removeprefix("loc:@") in self._given]
                record = record.with_attrs(_class=kept if self._body.parent is None else [])
            return record.op, record.attrs
        op = node.type
        if node.outputs and node.outputs[0] in self._references and f"Ref{op}" in OPS:
            op = f"Ref{op}"
        attrs = {**node.operation.attrs, **_type_attributes(node)}
        if node.kind is Kind.ABSENT:
            attrs["shape"] = node.outputs[0].shape
        elif op == "Assign":
            attrs["validate_shape"] = is_complete(node.inputs[0].shape)
        elif node.bodies:
            functions = [self._function(body) for body in node.bodies]
            if node.kind is Kind.CASE:
                attrs["branches"] = functions
            else:
                attrs.update(zip(_BODY_ATTRIBUTES[node.kind], functions, strict=True))
            if node.kind is Kind.CALL:
                return "StatefulPartitionedCall", attrs
            attrs["output_shapes"] = [output.shape for output in node.outputs]
            attrs["_lower_using_switch_merge"] = True
        return op, attrs

    def _function(self, subgraph: Subgraph) -> FunctionName:
        if subgraph not in self._functions:
            with Body(self._body.file, self._body, is_closed=True) as body:
                writer = _Writer(body, subgraph.nodes, self._functions)
                writer.write(subgraph.params)
            body.is_stateful = True
            results = [writer.edge(result) for result in subgraph.results]
            targets = [writer.names[target] for target in dict.fromkeys(subgraph.targets)]
            self._functions[subgraph] = body.finish(f"body_{subgraph.name}", results, targets)
        return self._functions[subgraph]


def _type_attributes(node: Node) -> dict[str, Any]:
    """The attributes that follow from a node's edges. Only the last argument may be a list."""
    definition = OPS[node.type]
    attrs: dict[str, Any] = {}
    for arguments, tensors in (definition.outputs, node.outputs), (definition.inputs, node.inputs):
        for at, argument in enumerate(arguments):
            types = [edge_type(tensor.dtype) for tensor in tensors[at:]]
            if argument.count:
                attrs[argument.count] = len(types)
            if not argument.has_fixed_type:
                attrs[argument.type] = types if argument.count == "" else types[0]
    return attrs
