"""The nodes of a graph by name: those of its file, if it has one, and those added since."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from anabranch.dataflow.nodes import Kind, Names, Node, Output, Subgraph


class Source(Protocol):
    """A file whose nodes are built when they are first needed."""

    model: Any

    def names(self) -> Sequence[str]: ...
    def node(self, name: str) -> Node | None: ...


class NodeTable:
    def __init__(self, source: Source | None = None) -> None:
        self.model: Any = source.model if source else None  # the records of the file
        self.initializers: list[Node] = []
        self.version = 0  # changes when an edge does, which makes what is compiled stale
        self._source = source
        self._added: dict[str, Node] = {}
        self._names: Names | None = None

    def __len__(self) -> int:
        return len(self._added) + len(self._source.names() if self._source else ())

    def names(self) -> list[str]:
        return [*(self._source.names() if self._source else ()), *self._added]

    def nodes(self) -> list[Node]:
        return [*map(self.node, self.names())]

    def whole(self) -> Subgraph:
        return Subgraph("", self.nodes(), [], [])

    def node(self, name: str) -> Node:
        node = self._added.get(name) or (self._source and self._source.node(name))
        if not node:
            close = difflib.get_close_matches(name, self.names(), 1)
            advice = f". Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"the graph has no node {name!r}{advice}")
        return node

    def tensor(self, name: str) -> Output:
        """`node` alone means `node:0`."""
        head, colon, tail = name.rpartition(":")
        has_index = bool(colon) and tail.isascii() and tail.isdecimal() and len(tail) < 7
        node, index = self.node(head if has_index else name), int(tail) if has_index else 0
        if node.kind is Kind.MISSING:
            return node.output_of_missing(index)
        if index >= len(node.outputs):
            raise ValueError(f"there is no {name!r}: {node.name!r} has {len(node.outputs)} outputs")
        return node.outputs[index]

    def unique_name(self, name: Any) -> str:
        if not isinstance(name, str) or not name or name[0] == "^" or ":" in name:
            raise ValueError(f"a name is a string without ':' or a first '^', found {name!r}")
        self._names = self._names or Names(self.names())
        return self._names.unique(name)

    def add(self, node: Node) -> Node:
        node.position = len(self)
        self._added[node.name] = node
        return node

    def replaced(self, nodes: Iterable[Node]) -> "NodeTable":
        """A table of `nodes`, which a pass has made from these."""
        table = NodeTable()
        table.model = self.model
        added = {node.name: table.add(node) for node in nodes}
        table.initializers = [added[x.name] for x in self.initializers if x.name in added]
        return table
