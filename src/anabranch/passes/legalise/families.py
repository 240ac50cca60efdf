"""Groups the lists that flow into one another. A family shares one layout and one capacity."""

from __future__ import annotations

from collections.abc import Sequence

from anabranch.analysis.queries import is_loop
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, TensorType, Type, forget_sizes, join
from anabranch.primitives import lists


class Family:
    """`element` is a family for a list of lists, and None if nothing is ever written."""

    def __init__(self) -> None:
        self.element: Family | TensorType | None = None
        self.merged_into: Family | None = None

    def root(self) -> Family:
        root = self
        while root.merged_into is not None:
            root = root.merged_into
        family = self
        while family.merged_into is not None:
            family.merged_into, family = root, family.merged_into
        return root

    def merge(self, other: Family) -> None:
        mine, theirs = self.root(), other.root()
        if mine is not theirs:
            theirs.merged_into = mine
            mine.holds(theirs.element)

    def holds(self, element: Family | TensorType | None) -> None:
        root = self.root()
        if root.element is None:
            root.element = element
        elif isinstance(root.element, Family) and isinstance(element, Family):
            root.element.merge(element)
        elif element is not None:
            both = isinstance(root.element, TensorType) and isinstance(element, TensorType)
            joined = join(root.element, element) if both else None  # type: ignore[arg-type]
            if not isinstance(joined, TensorType):
                raise TypeError("one empty list is given elements of two types: make two lists")
            root.element = joined


class Families:
    def __init__(self, program: Region) -> None:
        self._of: dict[Value, Family] = {}
        for node in program.walk():
            self._node(node)

    def __getitem__(self, value: Value) -> Family:
        if value not in self._of:
            assert isinstance(value.type, ListType)
            self._of[value] = _family(value.type)
        return self._of[value].root()

    def _node(self, node: Node) -> None:
        if node.primitive is lists.list_set or node.primitive is lists.list_get:
            item = node.inputs[2] if node.primitive is lists.list_set else node.outputs[0]
            if isinstance(item.type, ListType):
                self[node.inputs[0]].holds(self[item])
        if node.primitive is regions.call:
            self._flow(node.inputs, node.regions[0].params)
        elif is_loop(node):
            self._flow(node.inputs[1:], node.outputs)
            self._flow(node.regions[0].params[1:], node.outputs)
        elif not node.regions and node.primitive is not lists.list_get:
            self._flow(node.inputs[:1], node.outputs)
        for region in node.regions:
            self._flow(region.results, node.outputs)

    def _flow(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if isinstance(source.type, ListType) and isinstance(target.type, ListType):
                self[source].merge(self[target])


def _family(type_: ListType) -> Family:
    family = Family()
    element: Type | None = type_.element and forget_sizes(type_.element)
    family.element = _family(element) if isinstance(element, ListType) else element
    return family
