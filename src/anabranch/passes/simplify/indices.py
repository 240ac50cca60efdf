"""What follows from a loop's index lying between 0 and its count."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anabranch.analysis.intervals import Interval, elementwise_bounds
from anabranch.ir.graph import Node, Value
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import BOOL, INT64, is_integer
from anabranch.passes.rewriting import apply, maker, scalar
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing, layout, lists

_DEPTH = 4
_ORDERINGS = (ew.less, ew.less_equal, ew.minimum, ew.maximum)


class Indices:
    def __init__(self) -> None:
        self.counts: dict[Value, Value] = {}  # the count of each loop, by its index

    def bounds(self, value: Value, depth: int = _DEPTH) -> Interval:
        """Of an integer scalar."""
        if value.constant is not None:
            return Interval.around(value.constant)
        if value in self.counts:
            count = self.counts[value].constant
            return Interval(0, max((UNBOUNDED if count is None else int(count)) - 1, 0))
        dtype, node, found = value.tensor_type.dtype, value.node, None
        if node is not None and node.primitive in (layout.size, lists.list_length):
            return Interval.of(dtype).limited(low=0)
        if node and depth and node.primitive.elementwise and _are_integer_scalars(node.inputs):
            operands = [self.bounds(operand, depth - 1) for operand in node.inputs]
            found = elementwise_bounds(node.primitive.name, operands, dtype)
        return found.wrapped(dtype) if found else Interval.of(dtype)

    def is_below(self, index: Value, limit: Value) -> bool:
        """Whether 0 <= index < limit."""
        bounds = self.bounds(index)
        is_inside = bounds.low >= 0 and bounds.is_less(self.bounds(limit))
        return is_inside or self.counts.get(index) is limit

    def decide(self, node: Node, inputs: list[Value]) -> Value | None:
        """The value of `node` on these inputs, if bounds make it simpler."""
        if node.primitive is indexing.slice_:
            return self._element_of_range(*inputs) if len(inputs) == 3 else None
        if node.primitive is indexing.checked_index:
            return inputs[0] if self.is_below(*inputs) else None
        if node.primitive is ew.convert:
            narrowing = maker(inputs[0], ew.convert)
            if narrowing is None or not _are_integer_scalars([*inputs, *narrowing.inputs]):
                return None
            room = Interval.of(inputs[0].tensor_type.dtype)
            is_exact = self.bounds(narrowing.inputs[0]).is_within(room)
            return apply(ew.convert, narrowing.inputs[0], **node.attrs) if is_exact else None
        if node.primitive not in _ORDERINGS or not _are_integer_scalars(inputs):
            return None
        if node.primitive in (ew.less, ew.less_equal):
            holds = self._ordered(*inputs, strictly=node.primitive is ew.less)
            return None if holds is None else scalar(holds, BOOL)
        for lesser, greater in (inputs, inputs[::-1]):
            if self._ordered(lesser, greater, strictly=False):
                return lesser if node.primitive is ew.minimum else greater
        return None

    def _ordered(self, first: Value, second: Value, *, strictly: bool) -> bool | None:
        a, b = self.bounds(first), self.bounds(second)
        if a.high + strictly <= b.low or self.counts.get(first) is second:
            return True
        return False if a.low + strictly > b.high else None

    def _element_of_range(self, x: Value, start: Value, size: Value) -> Value | None:
        """arange(n)[i] is i."""
        if start not in self.counts or size.constant != 1 or not is_integer(x.tensor_type.dtype):
            return None
        converted = maker(x, ew.convert)
        if (iota := maker(converted.inputs[0] if converted else x, layout.iota)) is not None:
            length = iota.inputs[0]
        elif x.constant is not None and np.array_equal(x.constant, np.arange(x.constant.size)):
            length = scalar(x.constant.size, INT64)
        else:
            return None
        if not self.is_below(start, length):
            return None
        return apply(layout.reshape, apply(ew.convert, start, dtype=x.tensor_type.dtype), 1)


def _are_integer_scalars(values: Sequence[Value]) -> bool:
    return all(not v.tensor_type.rank and is_integer(v.tensor_type.dtype) for v in values)
