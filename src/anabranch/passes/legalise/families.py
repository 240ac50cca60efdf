"""Groups the lists that flow into one another. A family shares one layout and one capacity."""

from __future__ import annotations

from typing import Any

from anabranch.analysis.intervals import LONGEST, Interval
from anabranch.analysis.loops import region_flows
from anabranch.analysis.ranges import Ranges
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
        flows = list(region_flows(node))
        if not node.regions and node.primitive is not lists.list_get:
            flows += zip(node.inputs[:1], node.outputs, strict=False)
        for source, target in flows:
            if isinstance(source.type, ListType) and isinstance(target.type, ListType):
                self[source].merge(self[target])


class ListRanges(Ranges):
    """Also bounds each list's length, and the length and the elements of each family."""

    def __init__(self, program: Region) -> None:
        self.families = Families(program)
        self.growers: dict[Family, Node] = {}  # the node that makes a family's lists longest
        super().__init__(program)

    def capacity(self, family: Family) -> Any:
        return self.found.get((family, "length"), Interval(0, 0)).high

    def tracks(self, value: Value) -> bool:
        return isinstance(value.type, ListType) or super().tracks(value)

    def needs_rounds(self, program: Region) -> bool:
        return True

    def anything(self, value: Value) -> Interval:
        if isinstance(value.type, ListType):
            return self.given.get((self.families[value], "length"), Interval(0, LONGEST))
        return super().anything(value)

    def transfer(self, node: Node, inputs: list[Interval]) -> Interval | None:
        match node.primitive:
            case lists.list_empty:
                return Interval(0, 0)
            case lists.list_length | lists.list_clear:
                return inputs[0]
            case lists.list_get:
                return self.given.get((self.families[node.inputs[0]], "elements"))
            case lists.list_resize:
                return self._grow(node, inputs[1])
            case lists.list_set:
                self.note((self.families[node.outputs[0]], "elements"), inputs[2])
                return inputs[0].larger(self._grow(node, inputs[1].shifted(1, 1)))
        return super().transfer(node, inputs)

    def _grow(self, node: Node, reach: Interval) -> Interval:
        family = self.families[node.outputs[0]]
        if reach.high > self.capacity(family):
            self.growers[family] = node
        self.note((family, "length"), Interval(0, min(max(reach.high, 0), LONGEST)))
        return reach


def _family(type_: ListType) -> Family:
    family = Family()
    element: Type | None = type_.element and forget_sizes(type_.element)
    family.element = _family(element) if isinstance(element, ListType) else element
    return family
