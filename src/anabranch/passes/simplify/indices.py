"""Folds the comparisons, bounds checks and conversions that the ranges of integers decide."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anabranch.analysis.affine import Affine
from anabranch.analysis.intervals import Interval
from anabranch.analysis.queries import maker
from anabranch.analysis.ranges import Ranges
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import BOOL, INDEX, INT64, is_integer
from anabranch.passes.rewriting import apply, scalar
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing, layout

_SUMS = (ew.add, ew.subtract, ew.multiply, ew.negative)
_ORDERINGS = (ew.less, ew.less_equal, ew.minimum, ew.maximum)


class Indices:
    def __init__(self) -> None:
        self.ranges = Ranges()
        self._by_form: dict[Affine, Value] = {}

    def is_below(self, index: Value, limit: Value) -> bool:
        """Whether 0 <= index < limit."""
        is_natural = self.ranges.is_at_most(scalar(0, index.tensor_type.dtype), index)
        return is_natural and self.ranges.is_at_most(index, limit, gap=1)

    def numbered(self, value: Value) -> Value:
        """The first integer with the same affine form, so that equal sizes are known to be so."""
        if value.type != INDEX or value.node is None or value.node.primitive not in _SUMS:
            return value
        form = self.ranges.forms.of(value)
        if not form.terms:
            return scalar(form.constant, INT64)
        self._by_form.update((Affine({a: 1}), a) for a in form.terms if isinstance(a, Value))
        if form not in self._by_form or not self._by_form[form].scope.entered:
            self._by_form[form] = value
        return self._by_form[form]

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
            is_exact = self.ranges.of(narrowing.inputs[0]).is_within(room)
            return apply(ew.convert, narrowing.inputs[0], **node.attrs) if is_exact else None
        if node.primitive not in _ORDERINGS or not _are_integer_scalars(inputs):
            return None
        if node.primitive in (ew.less, ew.less_equal):
            holds = self.ordered(inputs[0], inputs[1], gap=int(node.primitive is ew.less))
            return None if holds is None else scalar(holds, BOOL)
        for lesser, greater in (inputs, inputs[::-1]):
            if self.ranges.is_at_most(lesser, greater):
                return lesser if node.primitive is ew.minimum else greater
        return None

    def ordered(self, first: Value, second: Value, gap: int) -> bool | None:
        """Whether first + gap <= second, if that is known."""
        if self.ranges.is_at_most(first, second, gap):
            return True
        return False if self.ranges.is_at_most(second, first, 1 - gap) else None

    def _element_of_range(self, x: Value, start: Value, size: Value) -> Value | None:
        """arange(n)[i] is i."""
        if start.constant is not None or size.constant != 1 or not is_integer(x.tensor_type.dtype):
            return None
        converted = maker(x, ew.convert)
        if (iota := maker(converted.inputs[0] if converted else x, layout.iota)) is not None:
            length = iota.inputs[0]
        elif (
            x.constant is not None
            and x.constant[:1].tolist() == [0]
            and np.array_equal(x.constant, np.arange(x.constant.size))
        ):
            length = scalar(x.constant.size, INT64)
        else:
            return None
        if not self.is_below(start, length):
            return None
        return apply(layout.reshape, apply(ew.convert, start, dtype=x.tensor_type.dtype), 1)


def _are_integer_scalars(values: Sequence[Value]) -> bool:
    return all(not v.tensor_type.rank and is_integer(v.tensor_type.dtype) for v in values)
