"""Builds a dataflow graph from the records of a TensorFlow file.

A node is built when it is first asked for, together with its ancestors, so the training half of a
large file costs nothing. An op that is not implemented becomes a MISSING node, which is an error
only for fetches that need it.
"""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.dataflow.graph import graph_of
from anabranch.dataflow.nodes import PARAMETER, Kind, Node, Output, Slot, Subgraph
from anabranch.dataflow.pruning import argument_offset, result_bodies
from anabranch.dataflow.session import Session, out_of_memory, state_of
from anabranch.dataflow.table import NodeTable
from anabranch.importers.tensorflow.files.reading import read_model
from anabranch.importers.tensorflow.files.records import (
    Argument,
    AttributeName,
    FunctionName,
    FunctionRecord,
    Model,
    NodeRecord,
    resource_key,
    source_name,
)
from anabranch.importers.tensorflow.gradients import add_gradient
from anabranch.importers.tensorflow.operations import (
    Meaning,
    interpret_record,
    same_type,
    type_name,
)
from anabranch.importers.tensorflow.surroundings import Surroundings
from anabranch.support.errors import GraphError
from anabranch.support.limits import deep_recursion, enforce, limit
from anabranch.support.locks import new_lock

_MOST_OUTPUTS = 100_000
_EDGES_PER_NODE = 100  # a node with more counts once for each, toward the limit on nodes


def load_session(path: str | os.PathLike[str], engine: str, with_weights: bool = True) -> Session:
    try:
        model = read_model(path, with_weights)
        file = _File(model)
        session = Session(graph_of(NodeTable(file)), engine)
        for name in model.init_ops:
            if (node := file.node(name)) is None:
                raise GraphError(
                    f"{model.path} is initialised by {name!r}, which is not in its graph"
                )
            state_of(session).init_ops.append(node)
    except MemoryError as error:
        raise out_of_memory(error) from None
    return session


def _index(text: str, where: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise GraphError(f"{where}, whose output index is not a number")
    return int(text)


def _by_name(
    records: Sequence[NodeRecord], place: str, others: Sequence[str] = ()
) -> dict[str, Any]:
    """Checks the names, which is cheap enough to do for a whole file at once."""
    found: dict[str, NodeRecord] = {}
    for record in records:
        if record.name in found:
            raise GraphError(f"{place} has two nodes called {record.name!r}")
        if not record.name or ":" in record.name or record.name[0] == "^":
            raise GraphError(
                f"{place} has a node called {record.name!r}, which is not a valid name"
            )
        found[record.name] = record
    known = {*found, *others}
    for record in records:
        for text in record.inputs:
            if source_name(text) not in known:
                raise GraphError(
                    f"node {record.name!r} has the input {text!r}, but {place} has no such node"
                )
    return found


class _File:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._records = _by_name(model.nodes, model.path or "the graph")
        self._positions = {name: position for position, name in enumerate(self._records)}
        self._nodes: dict[str, Node] = {}
        self._slots: dict[Any, Slot] = {}
        self._saved = {
            resource_key(self._records[x], x): x for x in model.variables if x in self._records
        }
        self._functions: dict[tuple[str, Hashable], Subgraph] = {}
        self._inlined_sizes: dict[Subgraph, int] = {}
        self._size = 0  # of what has been built, with each call standing for its function's nodes
        self._most = 0
        self._calling: dict[str, None] = {}
        self._around = Surroundings(self._records)
        self._lock = new_lock()

    def names(self) -> Any:
        return self._records.keys()

    def node(self, name: str) -> Node | None:
        if name in self._records and name not in self._nodes:
            with self._lock, deep_recursion():
                size, self._most = self._size, limit("NODES")
                try:
                    self._build_with_ancestors(name)
                except BaseException:
                    self._size = size
                    raise
        return self._nodes.get(name)

    def _count(self, nodes: int, origin: str) -> None:
        """A few functions that each call the next twice stand for billions of nodes."""
        self._size += nodes
        if self._size > self._most:
            enforce(
                "NODES",
                self._size,
                f"at node {origin!r}, the graph expands to {self._size:,} nodes",
            )

    def _build_with_ancestors(self, name: str) -> None:
        built: dict[str, tuple[Node, Meaning]] = {}
        stack = [name]
        while stack:
            name = stack.pop()
            if name not in built and name not in self._nodes:
                built[name] = self._make(self._records[name], "", self._around)
                built[name][0].position = self._positions[name]
                stack += map(source_name, self._records[name].inputs)

        def find(name: str) -> Node:
            return self._nodes.get(name) or built[name][0]

        def tensor(text: str, where: str) -> Output:
            name, colon, index = text.partition(":")
            return self._output(find(name), _index(index, where) if colon else 0, where)

        for node, meaning in built.values():
            _wire(node, meaning, tensor, find)
            add_gradient(node, self.model, self._late_function, "", {})
        self._nodes.update((name, node) for name, (node, _) in built.items())

    def _make(
        self, record: NodeRecord, function: str, around: Surroundings
    ) -> tuple[Node, Meaning]:
        origin = f"{function}/{record.name}" if function else record.name
        try:
            if record.op in self.model.functions:
                meaning = Meaning(
                    {"kind": Kind.CALL}, bodies=[FunctionName(record.op, record.attrs)]
                )
            else:
                meaning = interpret_record(record, self.model, around)
        except GraphError as error:
            is_named = repr(record.name) in str(error)
            raise GraphError(str(error) if is_named else f"node {origin!r}: {error}") from None
        kernel = meaning.kernel
        edges = len(kernel.input_types) + len(kernel.output_types) if kernel else 0
        self._count(edges if edges > _EDGES_PER_NODE else 1, origin)
        if meaning.fields["kind"] is Kind.VARIABLE:
            meaning.fields["slot"] = self._slot(record, meaning, origin)
        bodies = [self._function(called, origin) for called in meaning.bodies]
        dtypes = kernel.output_types if kernel else ()
        if bodies and not kernel:
            dtypes = tuple(result.dtype for result in bodies[0].results)
        node = Node(record.name, meaning.operation(record), (), dtypes, (), bodies, record.device)
        node.origin = origin
        if meaning.shape is not None and node.type != "VarHandleOp":
            node.outputs[0].shape = meaning.shape
        return node, meaning

    def _slot(self, record: NodeRecord, meaning: Meaning, origin: str) -> Slot:
        assert meaning.kernel is not None
        key, dtype = resource_key(record, origin), meaning.kernel.attrs["dtype"]
        if key not in self._slots:
            saved = self._saved.get(key)

            def initial() -> Any:
                value = self.model.variables[saved or ""]
                if value.dtype != dtype:
                    raise GraphError(
                        f"the variable {origin!r} is {dtype}, but saved as {value.dtype}"
                    )
                return value

            self._slots[key] = Slot(origin, dtype, meaning.shape, initial if saved else None)
        return self._slots[key]

    def _function(self, called: Any, caller: str) -> Subgraph:
        if not isinstance(called, FunctionName):
            raise GraphError(f"node {caller!r} has {called!r} where it must name a function")
        name = called.name
        if name not in self.model.functions:
            raise GraphError(f"node {caller!r} calls the function {name!r}, which the file lacks")
        if name in self._calling:
            chain = list(self._calling)
            cycle = " -> ".join(map(repr, [*chain[chain.index(name) :], name]))
            raise GraphError(f"recursion is not supported, but functions form the cycle {cycle}")
        attrs = {key: called.attrs[key] for key in called.attrs if not key.startswith("_")}
        key = name, self._hashable(attrs, caller)
        if key in self._functions:
            self._count(self._inlined_sizes[self._functions[key]], caller)
            return self._functions[key]
        depth, before = len(self._calling) + 1, self._size
        enforce("NESTING", depth, f"the function {name!r} is nested {depth:,} deep")
        self._calling[name] = None
        try:
            body = self._instantiate(self.model.functions[name], attrs)
        finally:
            del self._calling[name]
        self._inlined_sizes[body], self._functions[key] = self._size - before, body
        return body

    def _late_function(self, called: FunctionName, caller: str) -> Subgraph:
        with self._lock, deep_recursion():
            return self._function(called, caller)

    def _hashable(self, value: Any, caller: str) -> Hashable:
        """Equal only for attributes that are the same in every digit."""
        match value:
            case Mapping():
                return tuple((key, self._hashable(value[key], caller)) for key in sorted(value))
            case FunctionName():
                # Each generic function may pass on an attribute that holds its own one twice.
                self._count(len(value.attrs), caller)
                return value.name, self._hashable(value.attrs, caller)
            case list():
                return tuple(self._hashable(item, caller) for item in value)
            case np.ndarray():
                content = tuple(value.flat) if value.dtype == object else value.tobytes()
                return value.dtype.str, value.shape, content
        return repr(value)

    def _output(self, node: Node, index: int, where: str) -> Output:
        if node.kind is Kind.MISSING and index < _MOST_OUTPUTS:
            if index > _EDGES_PER_NODE:
                self._count(max(index - len(node.outputs), 0), node.origin)
            return node.output_of_missing(index)
        if index >= len(node.outputs):
            count = f"{len(node.outputs)} output" + "s" * (len(node.outputs) != 1)
            raise GraphError(f"{where}, but {node.name!r} has {count}")
        return node.outputs[index]

    def _instantiate(self, function: FunctionRecord, attrs: Mapping[str, Any]) -> Subgraph:
        place = f"the function {function.name!r}"
        params = {
            argument.name: Node(argument.name, PARAMETER, (), [_type_of(argument, attrs, place)])
            for argument in function.inputs
        }
        if len(params) < len(function.inputs):
            raise GraphError(f"{place} has two parameters of one name")
        self._count(len(params), function.name)
        records = _by_name(function.nodes, place, list(params))
        around = Surroundings(records, function.returns.values())
        built = {
            name: self._make(_with_attrs(record, attrs) if attrs else record, function.name, around)
            for name, record in records.items()
        }
        missing_outputs: dict[str, dict[str, int]] = {}

        def find(name: str) -> Node:
            if name not in built and name not in params:
                raise GraphError(f"{place} has no node {name!r}")
            return built[name][0] if name in built else params[name]

        def tensor(text: str, where: str) -> Output:
            name, *rest = text.split(":")
            if name in params and (len(rest) < 2 or name not in built):
                return params[name].outputs[0]
            node = find(name)
            if len(rest) not in (1, 2):
                raise GraphError(f"{where}, which is not of the form node:output:index")
            index, meaning = _index(rest[1], where) if rest[1:] else 0, built[name][1]
            if meaning.kernel:
                try:
                    return node.outputs[meaning.kernel.output_index(rest[0], index)]
                except GraphError as error:
                    raise GraphError(f"{where}, but {error}") from None
            if node.bodies:
                outputs = [x.name for x in self.model.functions[node.type].outputs]
                return self._output(node, [*outputs, rest[0]].index(rest[0]), where)
            numbers = missing_outputs.setdefault(name, {})
            return self._output(node, numbers.setdefault(f"{rest[0]}:{index}", len(numbers)), where)

        earlier = dict(params)
        for node, meaning in built.values():
            _wire(node, meaning, tensor, find)
            add_gradient(node, self.model, self._late_function, function.name, earlier)
            earlier[node.name] = node
        results = []
        for output in function.outputs:
            if output.name not in function.returns:
                raise GraphError(f"{place} does not say what it returns as {output.name!r}")
            text = function.returns[output.name]
            results.append(tensor(text, f"{place} returns {text!r}"))
        nodes = [*params.values(), *(node for node, _ in built.values())]
        for node in params.values():
            while node.name in built:
                node.name += "_argument"
        targets = [find(name) for name in function.control_returns]
        outputs = [node.outputs[0] for node in params.values()]
        return Subgraph(function.name, nodes, outputs, results, targets, function)


def _type_of(argument: Argument, attrs: Mapping[str, Any], place: str) -> Any:
    if argument.dtype is None and argument.type_attr not in attrs:
        raise GraphError(f"{place} has no type for its parameter {argument.name!r}")
    return attrs[argument.type_attr] if argument.dtype is None else argument.dtype


def _with_attrs(record: NodeRecord, attrs: Mapping[str, Any]) -> NodeRecord:
    """A node of a generic function, with the attributes of one call filled in."""

    def filled(value: Any) -> Any:
        if isinstance(value, FunctionName):
            return FunctionName(value.name, {key: filled(x) for key, x in value.attrs.items()})
        return attrs.get(value.name, value) if isinstance(value, AttributeName) else value

    return replace(record, attrs={key: filled(record.attrs[key]) for key in record.attrs})


def _wire(
    node: Node, meaning: Meaning, tensor: Callable[[str, str], Output], find: Callable[[str], Node]
) -> None:
    texts = node.operation.record.inputs
    data = [text for text in texts if text[0] != "^"]
    node.inputs = [tensor(text, f"node {node.origin!r} has the input {text!r}") for text in data]
    node.after = list(dict.fromkeys(find(source_name(text)) for text in texts if text[0] == "^"))
    if meaning.kernel and node.kind is not Kind.MISSING:
        expected = meaning.kernel.input_types
        _expect_types(node.inputs, expected, f"node {node.origin!r} ({node.type})", "input", data)
    arguments = node.inputs[argument_offset(node) :]
    for body in node.bodies:
        subject = f"the function {body.name!r}, which node {node.origin!r} calls,"
        _expect_types(arguments, [x.dtype for x in body.params], subject, "argument")
    for body in result_bodies(node):
        subject = f"the function {body.name!r}, which node {node.origin!r} calls,"
        _expect_types(body.results, [x.dtype for x in node.outputs], subject, "result")
    if node.kind is Kind.WHILE and len(node.bodies[0].results) != 1:
        raise GraphError(f"the test {node.bodies[0].name!r} of {node.origin!r} needs one result")
    if (
        node.kind is Kind.SWITCH
        and node.inputs[1].node.kind is Kind.CONSTANT
        and node.inputs[1].shape
    ):
        raise GraphError(
            f"node {node.origin!r} needs a scalar predicate, but {data[1]!r} has shape"
            f" {list(node.inputs[1].shape)}"
        )


def _expect_types(
    tensors: Sequence[Output],
    dtypes: Sequence[Any],
    subject: str,
    role: str,
    names: Sequence[str] = (),
) -> None:
    if len(tensors) != len(dtypes):
        raise GraphError(f"{subject} must have {len(dtypes)} {role}s, found {len(tensors)}")
    for at, (tensor, dtype) in enumerate(zip(tensors, dtypes, strict=True)):
        if tensor.dtype is None:
            tensor.dtype = dtype  # a missing op cannot tell what may be fed for it
        elif dtype is not None and not same_type(tensor.dtype, dtype):
            raise GraphError(
                f"{subject} must have {type_name(dtype)} as {role} {at}, but"
                f" {names[at] if names else tensor.name!r} is {type_name(tensor.dtype)}"
            )
