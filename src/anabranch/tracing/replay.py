"""Tracing finished IR again. Every pass is a `Replay` that overrides what it changes.

Types are inferred afresh, so a pass never edits a type, and what has become known stays known.
"""

from collections.abc import Sequence
from typing import Any

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, TensorType, Type
from anabranch.tracing import intrinsics
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import bind_all, standing_for, unwrap
from anabranch.tracing.staging import stage_call, stage_case, stage_loop, stage_map, trace_program


class Replay:
    """Maps each old value to a new one. A value with no entry, such as a constant, is kept."""

    def __init__(self) -> None:
        self.values: dict[Value, Value] = {}

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)

    def program(self, region: Region) -> Region:
        """Rewrites a closed region."""
        types = [param.type for param in region.params]
        return trace_program(lambda params: self.region(region, params), types).region

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Value]:
        """Stages the region's nodes in the current scope, and returns its results."""
        self.values.update(zip(region.params, map(unwrap, arguments), strict=True))
        self.nodes(region.nodes)
        return [self[result] for result in region.results]

    def nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            with standing_for(node):
                inputs = [self[value] for value in node.inputs]
                if node.primitive is intrinsics.list_get and inputs[0].type == ListType():
                    # The pass removed every write, so this read fails if control reaches it.
                    typed = List.empty(node.outputs[0].type).resize(List(inputs[0]).length())
                    inputs[0] = unwrap(typed)
                outputs = self.node(node, inputs)
            self.values.update(zip(node.outputs, map(unwrap, outputs), strict=True))

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        """What replaces the outputs of `node`: IR values, tensors or lists."""
        if node.primitive is regions.case:
            return self.case(node, inputs[0])
        if node.primitive is regions.call:
            return self.call(node, inputs)
        if node.regions:
            return self.loop(node, inputs[0], inputs[1:])
        return bind_all(node.primitive, inputs, node.attrs)

    def case(self, node: Node, index: Value) -> Sequence[Any]:
        def branch(region: Region) -> Any:
            return lambda: self.region(region)

        return stage_case(index, [branch(region) for region in node.regions])

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        """For `loop` and `map`."""

        def body(index: Any, carried: list[Any]) -> list[Value]:
            return self.region(node.regions[0], [index, *carried])

        if node.primitive is regions.map_:
            return stage_map(count, initial, body, site=node)
        return stage_loop(count, initial, body, widths=loop_widths(node), site=node, **node.attrs)

    def call(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        return stage_call(inputs, lambda params: self.region(node.regions[0], params), **node.attrs)


def replay(region: Region, arguments: Sequence[Any] = ()) -> list[Value]:
    """Inlines a region in the current trace."""
    return Replay().region(region, arguments)


def loop_widths(node: Node) -> list[Type | None]:
    """What the lists that a loop carries will widen to, which saves tracing its body twice.

    Unknown sizes are left to be found again, since by now they may be known or shared.
    """
    return [_fixed_list(param.type) for param in node.regions[0].params[1:]]


def _fixed_list(type_: Type) -> Type | None:
    innermost: Type | None = type_
    while isinstance(innermost, ListType):
        innermost = innermost.element
    is_fixed = isinstance(innermost, TensorType) and innermost.count is not None
    return type_ if isinstance(type_, ListType) and is_fixed else None
