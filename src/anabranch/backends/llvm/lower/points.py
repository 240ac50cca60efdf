"""Computes expressions at one index: for one element, or for a vector of them along an axis."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from anabranch.backends.llvm.emit.emitter import I64, Function, Index, Type, Val
from anabranch.backends.llvm.lower.expressions import (
    Address,
    Apply,
    Array,
    Concat,
    Expression,
    Splat,
    Strided,
    index_key,
)
from anabranch.backends.llvm.lower.views import advanced


class Lanes(NamedTuple):
    """The elements that one step handles: `count` along `axis`, less those that `mask` leaves."""

    axis: int = 0
    count: int = 1  # type: ignore[assignment]
    mask: Val | None = None
    splats: Mapping[str, Val] = {}  # of scalars, made before the loop


def element(f: Function, expression: Expression, index: Sequence[Index]) -> Val:
    """One element. Along a concatenated axis the index must be known."""
    origin = [at if isinstance(at, int) else 0 for at in index]
    return Point(f, index, origin, Lanes())(expression)


class Point:
    """Computes expressions at one index. `origin` is known to lie in the same parts as it."""

    def __init__(
        self, f: Function, index: Sequence[Index], origin: Sequence[Any], lanes: Lanes
    ) -> None:
        self.f, self.index, self.origin, self.lanes = f, index, origin, lanes
        self.values: dict[Hashable, Val] = {}

    def __call__(self, expression: Expression) -> Val:
        key = (expression.dtype, expression.key) if isinstance(expression, Array) else expression
        if key not in self.values:
            self.values[key] = self._compute(expression)
        return self.values[key]

    def _compute(self, expression: Expression) -> Val:
        if isinstance(expression, Apply):
            # What is the same in every lane stays a scalar for as long as it can.
            operands = [self(argument) for argument in expression.arguments]
            # Shifted views of one expression, as a stencil takes, repeat each other's work.
            key = expression.operation, *map(str, operands)
            if key not in self.values:
                lanes = max(operand.type.lanes for operand in operands)
                self.values[key] = expression.operation(*(self._splat(x, lanes) for x in operands))
            return self.values[key]
        if isinstance(expression, Splat):
            return expression.value
        if isinstance(expression, Address):
            return expression.base
        if isinstance(expression, Concat):
            return self._part(expression)
        assert isinstance(expression, Strided)
        first, step = advanced(expression, self.index), self._step(expression)
        if isinstance(expression, Array):
            return self._load(first, Type.of(expression.dtype), step)
        type_, first = Type.of(expression.dtype), self.f.value(I64, first)
        if isinstance(step, int) and step == 0:
            return self.f.cast(first, type_)
        steps = self.f.iota(type_.vector(self.lanes.count))
        return self.f.cast(first, type_) + steps * self.f.cast(self.f.value(I64, step), type_)

    def _splat(self, x: Val, lanes: int) -> Val:
        ready = self.lanes.splats.get(str(x))
        return ready if ready is not None and lanes > 1 else self.f.splat(x, lanes)

    def _part(self, joined: Concat) -> Val:
        axis, here = joined.axis, self.origin[joined.axis]
        if joined.is_static:
            start, _, part = next(span for span in joined.spans() if here < span[1])
        else:
            start, _, part = next(s for s in joined.spans() if index_key(s[0]) == index_key(here))
        index = [at - start if a == axis else at for a, at in enumerate(self.index)]
        origin = [
            at if a != axis else at - start if joined.is_static else 0
            for a, at in enumerate(self.origin)
        ]
        return Point(self.f, index, origin, self.lanes)(part)

    def _step(self, source: Strided) -> Index:
        return source.strides[self.lanes.axis].value() if self.lanes.count > 1 else 0

    def _load(self, first: Val, type_: Type, step: Index) -> Val:
        f, count, mask = self.f, self.lanes.count, self.lanes.mask
        vector = type_.vector(count)
        if isinstance(step, Val):  # nearly always 1: a size that might have been broadcast
            loaded = f.variable(vector)
            with f.if_(step == 1, likely=True):
                loaded.set(f.load(first, vector, mask=mask))
            with f.else_():
                loaded.set(f.gather(first, type_, f.iota(I64.vector(count)) * step, mask=mask))
            return loaded.get()
        if step in (0, 1):
            return f.load(first, vector, mask=mask) if step else f.load(first, type_)
        if step == -1:
            return self._flip(f.load(first, vector, 1 - count, mask=self._flip(mask)))
        if mask is not None:
            return f.gather(first, type_, f.iota(I64.vector(count)) * step, mask=mask)
        if abs(step) <= 4:
            span, low = (count - 1) * abs(step) + 1, min(0, (count - 1) * step)
            whole = f.load(first, type_.vector(span), low)
            return f.shuffle(whole, [lane * step - low for lane in range(count)])
        result = f.const(vector, 0)
        for lane in range(count):
            result = f.insert(result, lane, f.load(first, type_, lane * step))
        return result

    def _flip(self, x: Val | None) -> Any:
        return None if x is None else self.f.shuffle(x, range(x.type.lanes)[::-1])

    def store(self, target: Array, value: Val) -> None:
        f, count, mask = self.f, self.lanes.count, self.lanes.mask
        self.values[target.dtype, target.key] = value
        first, step, value = advanced(target, self.index), self._step(target), f.splat(value, count)
        if count == 1 or (isinstance(step, int) and step == 1):
            f.store(first, value, mask=mask)
        elif isinstance(step, int) and step == -1:
            f.store(first, self._flip(value), 1 - count, mask=self._flip(mask))
        elif mask is not None:
            f.scatter(first, value, f.iota(I64.vector(count)) * step, mask=mask)
        else:
            for lane in range(count):
                f.store(first, f.extract(value, lane), lane * step)
