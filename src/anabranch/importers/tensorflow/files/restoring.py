"""Which tensor of a checkpoint belongs to which variable.

A model says so only through its restore op: `RestoreV2` nodes, perhaps inside functions, whose
outputs are assigned to variables. That op reads files, so it is never run. We follow its edges.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anabranch.importers.tensorflow.files.checkpoint import WHOLE_AXIS, Checkpoint, slice_index
from anabranch.importers.tensorflow.files.records import (
    STRING,
    FunctionName,
    FunctionRecord,
    NodeRecord,
    is_complete,
    source_name,
)
from anabranch.support.errors import GraphError

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
_TABLE_OPS = tuple(
    f"Mutable{kind}{version}"
    for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable")
    for version in ("", "V2")
)
SAVED_OPS = VARIABLE_OPS + _TABLE_OPS
_IMPORT_OPS = ("LookupTableImport", "LookupTableImportV2")
_ASSIGN_OPS = ("Assign", "AssignVariableOp")
_CALL_OPS = ("StatefulPartitionedCall", "PartitionedCall")


@dataclass(frozen=True)
class _Saved:
    """A tensor of the checkpoint. `part` is empty, or like `10 4 0,5:-` for a slice of it."""

    key: bytes
    part: bytes = b""
    is_reshaped: bool = False  # to fit its variable


def restore(
    nodes: Sequence[NodeRecord],
    functions: Mapping[str, FunctionRecord],
    restore_op: str,
    checkpoint: Checkpoint,
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The saved variables and tables, by node. With no restore op, each goes by its own name."""
    if restore_op:
        pairs = list(_assignments(nodes, functions, restore_op))
    else:
        pairs = [(node, [_Saved(node.name.encode())]) for node in nodes if node.op in VARIABLE_OPS]
        pairs = [(node, saved) for node, saved in pairs if saved[0].key in checkpoint]
    variables = {
        node.name: _saved_value(node, saved[0], checkpoint)
        for node, saved in pairs
        # A variable of another type is refused when a fetch needs it, and harmless until then.
        if node.op in VARIABLE_OPS and isinstance(node.attrs.get("dtype"), np.dtype)
    }
    tables = {
        node.name: tuple(checkpoint.tensor(each.key) for each in saved)
        for node, saved in pairs
        if node.op in _TABLE_OPS and len(saved) == 2
    }
    return variables, tables


class _Scope:
    """The graph, or one call of a function, with what is known of its arguments."""

    def __init__(self, nodes: Sequence[NodeRecord], arguments: Mapping[str, Any]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._sources = dict(arguments)

    def ancestors(self, name: str) -> list[NodeRecord]:
        found: dict[str, NodeRecord] = {}
        pending = [name]
        while pending:
            name = source_name(pending.pop())
            if name in self.nodes and name not in found:
                found[name] = self.nodes[name]
                pending.extend(found[name].inputs)
        return list(found.values())

    def source(self, tensor: str) -> NodeRecord | _Saved | None:
        """The variable or the saved tensor that this is, looking through Identity and Reshape."""
        chain, reshapes = [], 0
        while tensor not in self._sources:
            chain.append(tensor)
            self._sources[tensor] = None
            node = self.nodes.get(source_name(tensor))
            if node is None:
                break
            if node.op in ("Identity", "Reshape") and node.inputs:
                reshapes = len(chain) if node.op == "Reshape" else reshapes
                tensor = node.inputs[0]
            elif node.op in SAVED_OPS:
                self._sources[tensor] = node
            elif node.op == "RestoreV2":
                self._sources[tensor] = self._restored(node, tensor)
        source: NodeRecord | _Saved | None = self._sources[tensor]
        self._sources.update(dict.fromkeys(chain, source))
        if reshapes:
            source = replace(source, is_reshaped=True) if isinstance(source, _Saved) else None
            self._sources.update(dict.fromkeys(chain[:reshapes], source))
        return source

    def _restored(self, node: NodeRecord, tensor: str) -> _Saved:
        try:
            position = int(tensor.rpartition(":")[2]) if ":" in tensor else 0
            keys, parts = (
                self.nodes[source_name(name)].attrs["value"] for name in node.inputs[1:3]
            )
            if keys.dtype == parts.dtype == STRING:
                return _Saved(keys.flat[position], parts.flat[position])
        except (LookupError, ValueError, AttributeError, OverflowError):
            pass
        raise GraphError(f"node {node.name!r}: no constant names the saved tensor for {tensor!r}")


def _assignments(
    nodes: Sequence[NodeRecord], functions: Mapping[str, FunctionRecord], restore_op: str
) -> Iterator[tuple[NodeRecord, list[_Saved]]]:
    graph = _Scope(nodes, {})
    if source_name(restore_op) not in graph.nodes:
        raise GraphError(f"the op that restores the variables, {restore_op!r}, is not in the graph")
    pending: list[tuple[_Scope, Sequence[NodeRecord]]] = [(graph, graph.ancestors(restore_op))]
    uncalled = dict(functions)  # a saver calls each once, and recursion must not hang us
    while pending:
        scope, members = pending.pop()
        for node in members:
            callee = node.attrs.get("f") if node.op in _CALL_OPS else FunctionName(node.op)
            if node.op in _ASSIGN_OPS + _IMPORT_OPS and len(node.inputs) >= 2:
                target, *sources = map(scope.source, node.inputs[: 2 + (node.op in _IMPORT_OPS)])
                saved = [source for source in sources if isinstance(source, _Saved)]
                if isinstance(target, NodeRecord) and saved:
                    yield target, saved
            elif isinstance(callee, FunctionName) and callee.name in uncalled:
                function = uncalled.pop(callee.name)
                names = [argument.name for argument in function.inputs]
                arguments = dict(zip(names, map(scope.source, node.inputs), strict=False))
                pending.append((_Scope(function.nodes, arguments), function.nodes))


def _saved_value(variable: NodeRecord, saved: _Saved, checkpoint: Checkpoint) -> np.ndarray:
    where = f"{checkpoint.index}, variable {variable.name!r}"
    value = checkpoint.tensor(saved.key)
    if saved.part:
        value = value[slice_index(_extents(saved.part, where), value.shape, where)]
    dtype, shape = variable.attrs["dtype"], variable.attrs.get("shape")
    # The oldest variable op spells an unknown shape as a scalar's.
    if not isinstance(shape, tuple) or (variable.op == "Variable" and not shape):
        shape = value.shape
    if saved.is_reshaped and is_complete(shape) and math.prod(shape) == value.size:
        value = value.reshape(shape)
    fits = len(shape) == value.ndim and all(
        size in (None, found) for size, found in zip(shape, value.shape, strict=True)
    )
    if dtype != value.dtype or not fits:
        raise GraphError(
            f"{where}: the graph expects {dtype} of shape {list(shape)}, but the checkpoint has"
            f" {value.dtype} of shape {list(value.shape)}. Do they belong together?"
        )
    return value


def _extents(part: bytes, where: str) -> list[tuple[int, int]]:
    extents = []
    try:
        for extent in part.rpartition(b" ")[2].split(b":"):
            start, length = (0, WHOLE_AXIS) if extent == b"-" else map(int, extent.split(b","))
            extents.append((start, length))
    except ValueError:
        raise GraphError(f"{where}: {part.decode(errors='replace')!r} is not a slice") from None
    return extents
