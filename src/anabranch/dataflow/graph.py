"""`Graph`, the public face of a table of nodes."""

from __future__ import annotations

import threading

from anabranch.dataflow.recording.dispatch import record_call
from anabranch.dataflow.recording.handles import GraphTensor, Op, Recorder, op_of, tensor_of
from anabranch.dataflow.table import NodeTable
from anabranch.tracing.recording import recording


class Graph:
    """A dataflow graph. Inside `with graph:` every anabranch op adds a node to it."""

    def __init__(self) -> None:
        self._root = Recorder(self, NodeTable(), record_call)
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
        return [op_of(node, self._root) for node in self._root.table.nodes()]

    def get_operation_by_name(self, name: str) -> Op:
        return op_of(self._root.table.node(name), self._root)

    def get_tensor_by_name(self, name: str) -> GraphTensor:
        return tensor_of(self._root.table.tensor(name), self._root)

    def _repr_svg_(self) -> str:
        from anabranch.dataflow.drawing import picture_of_graph
        from anabranch.drawing.notebooks import svg_or_notice

        return svg_or_notice(picture_of_graph(self._root.table))

    def __repr__(self) -> str:
        return f"<Graph of {len(self._root.table):,} nodes>"


def graph_of(table: NodeTable) -> Graph:
    graph = Graph()
    graph._root.table = table
    return graph


def table_of(graph: Graph) -> NodeTable:
    if not isinstance(graph, Graph):
        found = type(graph).__name__
        raise TypeError(f"expected a Graph, such as a session's `graph`, found {found}")
    return graph._root.table
