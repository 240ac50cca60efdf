"""The sizes of the rows of a `scan` or `vmap` that makes no trip, and so has none to measure.

They must not depend on whether the arguments' sizes were known when tracing. So they are worked out
from the traced body without running it, by following sizes and the arithmetic on them. Branches
give the largest of their sizes, an inner loop leaves its variables' sizes as they were, and a size
that depends on the values in an array, or on how far a list has grown, is 0.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import Extent, ListType, Size, TensorType, Type
from anabranch.primitives import effects, elementwise, layout, lists
from anabranch.tracing.scopes import Scope, bind, context, wrap
from anabranch.tracing.shapes import reshape_to, size_value, sizes
from anabranch.tracing.tensor import Tensor

Shape = list[Any] | None  # for a list, that of its elements, or None before it has any


def with_sizes_if_empty(stacked: Sequence[Tensor]) -> list[Tensor]:
    """`stacked` are all the stacked outputs of the loop or map that has just been staged."""
    if all(x.shape[0] or None not in x.shape[1:] for x in stacked):
        return list(stacked)
    scope = context.scope
    assert scope is not None
    loop = next(node for node in reversed(scope.nodes) if node.regions)
    shapes = _Forecast(scope).outputs(loop)[-len(stacked) :]
    is_empty = bind(elementwise.equal, loop.inputs[0], 0)

    def resized(x: Tensor, expected: Any) -> Tensor:
        shape = list(sizes(x))
        for axis in range(1, x.ndim):
            if x.shape[axis] is None and expected[axis]._value is not shape[axis]._value:
                shape[axis] = _select(is_empty, expected[axis], shape[axis])
        return reshape_to(x, shape)

    return list(map(resized, stacked, shapes))


def _select(holds: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    if holds._array is not None:
        return if_true if holds else if_false
    return bind(elementwise.select, holds, if_true, if_false)


def _largest(first: Shape, second: Shape) -> Shape:
    if first is None or second is None:
        return second if first is None else first
    return [bind(elementwise.maximum, a, b) for a, b in zip(first, second, strict=True)]


class _Forecast:
    """Stages, in the scope round a loop, what the sizes and the integers inside it would be."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._sizes: dict[Size, Tensor] = {}
        self._scalars: dict[Value, Any] = {}
        self._elements: dict[Value, Shape] = {}

    def outputs(self, node: Node) -> list[Shape]:
        """The shape of each output, as far as its type may leave that open."""
        primitive = node.primitive
        if primitive is regions.case:
            columns = zip(*(self._region(branch, []) for branch in node.regions), strict=True)
            return [reduce(_largest, column) for column in columns]
        if primitive is regions.call:
            body = node.regions[0]
            self._scalars.update(zip(body.params, map(self._scalar, node.inputs), strict=True))
            return self._region(body, [*map(self._shape, node.inputs)])
        if node.regions:
            starts = [*map(self._shape, node.inputs[1:])]
            ends = self._region(node.regions[0], [[], *starts])
            count = self._length(self._scalar(node.inputs[0]))
            carried = [b if a is None else a for a, b in zip(starts, ends, strict=False)]
            return carried + [[count, *(row or [])] for row in ends[len(starts) :]]
        if primitive is layout.concat:
            axis = node.attrs["axis"]
            shape, *others = (self._shape(part) or [] for part in node.inputs)
            for other in others:
                shape[axis] = bind(elementwise.add, shape[axis], other[axis])
            return [shape]
        if primitive is lists.list_set:
            return [_largest(self._shape(node.inputs[0]), self._shape(node.inputs[2]))]
        if primitive in (lists.list_get, lists.list_resize, lists.list_clear):
            return [self._shape(node.inputs[0])]
        return [None] * len(node.outputs)

    def _region(self, region: Region, arguments: list[Shape]) -> list[Shape]:
        self._define(region.params, arguments)
        for node in region.nodes:
            self._define(node.outputs, self.outputs(node))
            if node.outputs and not node.regions:
                self._scalars[node.outputs[0]] = self._compute(node)
        return [*map(self._shape, region.results)]

    def _define(self, values: Sequence[Value], shapes: Sequence[Shape]) -> None:
        for value, shape in zip(values, shapes, strict=True):
            if isinstance(value.type, ListType):
                self._elements[value] = shape
                continue
            for extent, size in zip(value.type.shape, shape or (), strict=False):
                if isinstance(extent, Size) and extent.holder is value:
                    self._sizes[extent] = size

    def _compute(self, node: Node) -> Tensor | None:
        """The scalar that `node` gives, if it follows from sizes and from scalars outside."""
        primitive = node.primitive
        if primitive is layout.size:
            return self._size(node.inputs[0].tensor_type.shape[node.attrs["axis"]])
        if primitive is effects.require:
            return self._scalar(node.inputs[0])
        if not primitive.elementwise or node.outputs[0].tensor_type.rank:
            return None
        operands = [*map(self._scalar, node.inputs)]
        if any(operand is None for operand in operands):
            return None
        if node.may_fail:  # a divisor or an exponent, which the body might never have reached
            operands[1] = bind(elementwise.maximum, operands[1], operands[1].dtype.type(1))
        return bind(primitive, *operands, **node.attrs)

    def _scalar(self, value: Value) -> Any:
        is_outside = value.constant is not None or self._scope.sees(value.scope)
        return wrap(value) if is_outside else self._scalars.get(value)

    def _length(self, scalar: Tensor | None) -> Tensor:
        return bind(elementwise.maximum, 0 if scalar is None else scalar, 0)

    def _size(self, extent: Extent) -> Tensor:
        if not isinstance(extent, Size) or self._scope.sees(extent.scope):
            return wrap(size_value(extent or 0))
        if extent in self._sizes:
            return self._sizes[extent]
        return self._length(self._scalars.get(extent.integer))

    def _shape(self, value: Value) -> Shape:
        if value in self._elements:
            return self._elements[value]
        type_: Type | None = value.type
        while isinstance(type_, ListType):
            type_ = type_.element
        return [*map(self._size, type_.shape)] if isinstance(type_, TensorType) else None
