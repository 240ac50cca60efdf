"""Sums of cotangents, in which a read of one element costs one element."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from anabranch.analysis.queries import maker
from anabranch.ir.graph import Value
from anabranch.ir.types import TensorType
from anabranch.passes.autodiff.rules import Gaps
from anabranch.primitives import complex_parts, indexing, layout
from anabranch.primitives.derivatives import Addition, Blank, Operand, plus
from anabranch.tracing.scopes import bind, unwrap

_LONG = 256  # elements


class Cotangents:
    """Additions wait for a whole array to be added into, and get one of zeros only at the end."""

    def __init__(self, blank: Callable[[Value], Blank]) -> None:
        self._blank = blank
        self._sums: dict[Value, Operand] = {}
        self._waiting: dict[Value, list[tuple[Addition, Gaps]]] = defaultdict(list)
        self._held: dict[Value, Addition] = {}  # the next one may cover the rest, as after a roll
        self._gaps: dict[Value, Gaps] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._sums or value in self._waiting

    def gaps(self, value: Value) -> Gaps:
        """Those of the cotangent that was last taken."""
        return self._gaps.get(value, Gaps.UNREAD)

    def add(self, value: Value, part: Operand | Addition | None, gaps: Gaps = Gaps.UNREAD) -> None:
        if isinstance(part, Addition) and value in self._held:
            whole = _tiled(value, [self._held[value].block, part.block])
            if whole is not None:
                del self._held[value]
                self._sums[value] = plus(self._sums[value], whole)
                return
        total = self._settled(value)
        if isinstance(part, Addition):
            if total is None:
                self._waiting[value].append((part, gaps))
            elif _is_an_end(value, part.block):
                self._held[value] = part
            else:
                self._sums[value] = part.into(total)
        elif part is not None:
            total = part if total is None else _sum(total, part)
            for addition, _ in self._waiting.pop(value, ()):
                total = addition.into(total)
            self._sums[value] = total
            self._gaps[value] = min(gaps, self.gaps(value))

    def _settled(self, value: Value) -> Operand | None:
        if value in self._held:
            self._sums[value] = self._held.pop(value).into(self._sums[value])
        return self._sums.get(value)

    def detach(self, value: Value) -> Operand | None:
        """Takes out the sum so far, if there is one, for a branch to add into and give back."""
        self._settled(value)
        return self._sums.pop(value, None)

    def take(self, value: Value) -> Operand:
        """Takes out all that has been added."""
        if self._settled(value) is None:
            waiting = self._waiting.get(value, [])
            whole = _tiled(value, [addition.block for addition, _ in waiting]) if waiting else None
            if whole is None:
                self.add(value, self._blank(value).zeros())
            else:
                self.add(value, whole, max(gaps for _, gaps in self._waiting.pop(value)))
        return self._sums.pop(value)


def _sum(first: Operand, second: Operand) -> Operand:
    """The cotangents of a real and of an imaginary part are put side by side."""
    made = [maker(unwrap(x), complex_parts.complex_) for x in (first, second)]
    if made[0] and made[1]:
        for (x, no_y), (no_x, y) in itertools.permutations([made[0].inputs, made[1].inputs]):
            if indexing.is_zeros(no_x) and indexing.is_zeros(no_y):
                return bind(complex_parts.complex_, x, y)
    return plus(first, second)


def _is_an_end(value: Value, block: Any) -> bool:
    """Whether one more block could fill a long array."""
    type_ = value.type
    if block is None or not isinstance(type_, TensorType) or (type_.count or 0) < _LONG:
        return False
    axes = zip(block[0], block[1].shape, type_.known_shape, strict=True)
    cut = [
        start == 0 or start + (size or 0) == whole for start, size, whole in axes if size != whole
    ]
    return cut == [True]


def _tiled(value: Value, blocks: list[Any]) -> Operand | None:
    """The blocks joined, if they lie side by side and cover the value."""
    if None in blocks:
        return None
    shape, blocks = value.tensor_type.shape, sorted(blocks, key=lambda block: block[0])
    axis = next((axis for axis, start in enumerate(blocks[-1][0]) if start), None)
    if axis is None:
        return None
    corner = [0] * len(shape)
    for starts, part in blocks:
        fits = all(
            a == b for at, (a, b) in enumerate(zip(part.shape, shape, strict=True)) if at != axis
        )
        if list(starts) != corner or not fits or None in part.shape:
            return None
        corner[axis] += part.shape[axis]
    if corner[axis] != shape[axis]:
        return None
    return bind(layout.concat, *(part for _, part in blocks), axis=axis)
