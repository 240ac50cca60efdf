"""What follows from a loop's index lying between 0 and its count."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anabranch.ir.graph import Node, Value
from anabranch.ir.types import BOOL, INT64
from anabranch.ops.primitives import elementwise as ew
from anabranch.ops.primitives import indexing, layout, lists
from anabranch.ops.primitives.regions import UNBOUNDED
from anabranch.transforms.rewriting import apply, maker, scalar

_DEPTH = 4
_ORDERINGS = (ew.less, ew.less_equal, ew.minimum, ew.maximum)


class Indices:
    def __init__(self) -> None:
        self.counts: dict[Value, Value] = {}  # the count of each loop, by its index

    def bounds(self, value: Value, depth: int = _DEPTH) -> tuple[int, int]:
        """The least and the greatest that an integer scalar can be."""
        if value.constant is not None:
            return int(value.constant), int(value.constant)
        if value in self.counts:
            count = self.counts[value].constant
            return 0, max((UNBOUNDED if count is None else int(count)) - 1, 0)
        info, node = np.iinfo(value.tensor_type.dtype), value.node
        if node is not None and node.primitive in (layout.size, lists.list_length):
            return 0, info.max
        if node is not None and depth and node.primitive in (ew.convert, ew.add, ew.subtract):
            if not _are_integer_scalars(node.inputs):
                return info.min, info.max
            (low, high), *others = (self.bounds(operand, depth - 1) for operand in node.inputs)
            for least, most in others:
                low, high = (
                    (low + least, high + most)
                    if node.primitive is ew.add
                    else (low - most, high - least)
                )
            if info.min <= low and high <= info.max:
                return low, high
        return info.min, info.max

    def is_below(self, index: Value, limit: Value) -> bool:
        """Whether 0 <= index < limit."""
        low, high = self.bounds(index)
        return self.counts.get(index) is limit or (low >= 0 and high < self.bounds(limit)[0])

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
            (low, high), info = (
                self.bounds(narrowing.inputs[0]),
                np.iinfo(inputs[0].tensor_type.dtype),
            )
            is_exact = info.min <= low and high <= info.max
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
        (low, high), (other_low, other_high) = self.bounds(first), self.bounds(second)
        if high + strictly <= other_low or self.counts.get(first) is second:
            return True
        return False if low + strictly > other_high else None

    def _element_of_range(self, x: Value, start: Value, size: Value) -> Value | None:
        """arange(n)[i] is i."""
        if start not in self.counts or size.constant != 1 or x.tensor_type.dtype.kind not in "iu":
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
    return all(not v.tensor_type.rank and v.tensor_type.dtype.kind in "iu" for v in values)
