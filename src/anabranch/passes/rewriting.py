"""What the passes that rewrite a program share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.analysis.queries import maker
from anabranch.arrays.effects import escape
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Fault, Primitive
from anabranch.ir.types import TensorType, Type
from anabranch.primitives import effects, indexing, layout
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import Scope, bind_values, context, unwrap
from anabranch.tracing.shapes import size_value
from anabranch.tracing.tensor import constant_value


def apply(primitive: Primitive, *operands: Any, **attrs: Any) -> Value:
    """Like `bind`, for IR values. A Python int is an int64."""
    return bind_values(primitive, [unwrap(operand) for operand in operands], attrs)


def scalar(number: Any, dtype: np.dtype[Any]) -> Value:
    return constant_value(np.array(number, dtype))


def size_operands(value: Value) -> list[Value]:
    return [size_value(extent) for extent in value.tensor_type.shape]


def box(x: Value, starts: Sequence[Any], sizes: Sequence[Any]) -> Value:
    return apply(indexing.slice_, x, *starts, *sizes, steps=(1,) * len(starts))


def sequence_of(value: Value, index: Value, count: Value) -> Value | None:
    """The tensor of `count` rows whose row `index`, perhaps reshaped, is `value`."""
    reshaped = maker(value, layout.reshape)
    node = maker(reshaped.inputs[0] if reshaped else value, indexing.slice_)
    if node is None or set(node.attrs["steps"]) != {1} or (reshaped and reshaped.may_fail):
        return None
    sequence, start, *bounds = node.inputs
    length, *rest = sequence.tensor_type.shape
    is_whole_row = [bound.constant for bound in bounds] == [0] * len(rest) + [1, *rest]
    return sequence if start is index and is_whole_row and length == count.as_extent() else None


def with_regions(node: Node, rewrite: Callable[[Region], Region]) -> Node:
    """`node` with each region rewritten, for passes that only move nodes and so need no replay."""
    bodies = tuple(map(rewrite, node.regions))
    if bodies == node.regions:
        return node
    attrs = node.attrs
    return Node(node.primitive, node.inputs, node.outputs, attrs, bodies, node.origin, node.device)


def with_nodes(region: Region, nodes: Sequence[Node]) -> Region:
    return region if tuple(nodes) == region.nodes else Region(region.params, nodes, region.results)


def trace_aside(fn: Callable[[list[Value]], Sequence[Any]], types: Sequence[Type]) -> Region:
    """Traces a region that may read the current trace's values, but is no part of it."""
    outer = context.scope
    assert outer is not None
    with Scope(outer, outer.next_memory("aside")) as scope:
        results = [scope.use(unwrap(x)) for x in fn([scope.parameter(t) for t in types])]
    for cell in scope.cells:
        if cell.exists_in(outer):
            raise TypeError(f"the forward rule of a custom derivative cannot write {cell.name}")
    return scope.finish(results)


class Rewrite(Replay):
    """A replay in which sizes may become known that were not.

    Sizes that then turn out not to fit must still fail only if control reaches them.
    """

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.regions or not node.outputs:
            return super().node(node, inputs)
        try:
            if node.primitive.multiple_results:
                return super().node(node, inputs)
            return [self.operation(node, inputs)]
        except ValueError as error:
            if not all(isinstance(output.type, TensorType) for output in node.outputs):
                raise
            fault = Fault(escape(str(error)), ValueError)
            return [_failing(output.tensor_type, fault) for output in node.outputs]

    def operation(self, node: Node, inputs: list[Value]) -> Value:
        """What replaces the one output of a node without regions."""
        return bind_values(node.primitive, inputs, node.attrs)


def _failing(type_: TensorType, fault: Fault) -> Value:
    shape = [size or 0 for size in type_.known_shape]
    zeros = apply(layout.broadcast, scalar(0, type_.dtype), *shape)
    return apply(effects.require, zeros, False, fault=fault)
