"""Finds the active values: those that vary with the inputs, and that the outputs vary with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from anabranch.analysis.loops import region_flows
from anabranch.analysis.queries import reachable
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, TensorType, Type, is_inexact
from anabranch.passes.autodiff.rules import passing_positions


def is_differentiable(type_: Type | None) -> bool:
    while isinstance(type_, ListType):
        type_ = type_.element
    return isinstance(type_, TensorType) and is_inexact(type_.dtype)


def has_rule(node: Node) -> bool:
    """Whether it calls a function with a derivative of the user's own."""
    return node.primitive is regions.call and "rule" in node.attrs


def flows(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) along which the node may hand on a derivative."""
    if not node.regions or has_rule(node):
        sources = (
            node.reads() if node.regions else [node.inputs[i] for i in passing_positions(node)]
        )
        return ((source, output) for source in sources for output in node.outputs)
    return region_flows(node)


class Activity:
    """`inputs` are parameters or captures of the region, and `outputs` some of its results."""

    def __init__(self, region: Region, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        targets: dict[Value, list[Value]] = defaultdict(list)
        sources: dict[Value, list[Value]] = defaultdict(list)
        for node in region.walk():
            for source, target in flows(node):
                if is_differentiable(source.type) and is_differentiable(target.type):
                    targets[source].append(target)
                    sources[target].append(source)
        self._values = reachable(inputs, targets) & reachable(outputs, sources)
        self._captures: dict[Node, list[Value]] = {}

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def reaches(self, node: Node) -> bool:
        return not self._values.isdisjoint(node.outputs)

    def sources(self, node: Node) -> list[Value]:
        """What the node hands derivatives on from, inside its regions too, once for each use."""
        if not self.reaches(node):
            return []
        found = [source for source, target in flows(node) if source in self and target in self]
        inner = [] if has_rule(node) else [each for body in node.regions for each in body.nodes]
        return found + [value for each in inner for value in self.operands(each)]

    def captures(self, node: Node) -> list[Value]:
        """The captured values that the node's derivative depends on."""
        if node not in self._captures:
            fed = set(self.sources(node))
            captured = (value for region in node.regions for value in region.captures)
            self._captures[node] = [value for value in dict.fromkeys(captured) if value in fed]
        return self._captures[node]

    def operands(self, node: Node) -> list[Value]:
        """The inputs and captured values that the node's derivative depends on."""
        if not node.regions:
            return self.sources(node)
        fed = {source for source, target in flows(node) if source in self and target in self}
        return [value for value in node.inputs if value in fed] + self.captures(node)
