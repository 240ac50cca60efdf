"""Blocked summation for the float32 totals of a long map, so that they are as accurate as `sum`.

The body adds into float32 as it is written. After each block of trips, what it has gathered moves
into a float64 total. A block is long enough for that to be a small part of its work.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from anabranch.analysis.loops import is_long_float32_sum
from anabranch.backends.llvm.emit.emitter import BOOL, I64, Type, Val
from anabranch.backends.llvm.lower.arithmetic import convert
from anabranch.backends.llvm.lower.expressions import Apply, Expression, Splat, count
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.slots import Slot, deliver
from anabranch.ir.graph import Node
from anabranch.ir.types import FLOAT64, TensorType

FLOAT32 = np.dtype(np.float32)
# The work of a block, in all and for each element of a total; and of a trip whose work is unknown.
_BLOCK_WORK, _BLOCK_WORK_AN_ELEMENT, _GUESSED_TRIP_WORK = 1024, 16, 64


class _WideTotal:
    """The float64 part of the total in `slot`."""

    def __init__(self, frame: Frame, slot: Slot, trip_work: float) -> None:
        self.frame, self.slot, f = frame, slot, frame.f
        self.wide = frame.allocate(FLOAT64, slot.shape())
        frame.bind(self, self.wide)
        work = int(trip_work) if trip_work < math.inf else _GUESSED_TRIP_WORK
        self.block = (_BLOCK_WORK + _BLOCK_WORK_AN_ELEMENT * count(self.wide.shape)) // work + 1
        self.left, self.has_spilled = f.variable(I64, self.block), f.variable(BOOL, False)

    def after_trip(self) -> None:
        f = self.frame.f
        self.left.set(self.left.get() - 1)
        with f.if_(self.left.get() == 0, likely=False):
            self.left.set(self.block)
            inner = Frame(self.frame.code)
            # Cleared only now, so that a short run does not pay for a large total.
            with f.if_(~self.has_spilled.get()):
                inner.store(self.wide, self._zeros(FLOAT64))
                inner.flush()
            self.has_spilled.set(True)
            inner.store(self.wide, self._widened(inner), "add")
            self._leave(inner, self._zeros(FLOAT32))

    def finish(self) -> None:
        with self.frame.f.if_(self.has_spilled.get()):
            inner, shape = Frame(self.frame.code), self.wide.shape
            total = Apply(FLOAT64, shape, operator.add, (self.wide, self._widened(inner)))
            self._leave(inner, Apply(FLOAT32, shape, partial(convert, dtype=FLOAT32), (total,)))
        self.frame.unbind(self)

    def _zeros(self, dtype: np.dtype[Any]) -> Splat:
        return Splat(dtype, self.wide.shape, self.frame.f.const(Type.of(dtype), -0.0))

    def _widened(self, inner: Frame) -> Expression:
        part, shape = self.slot.take(inner), self.wide.shape
        part = Splat(FLOAT32, (), part) if isinstance(part, Val) else part
        assert isinstance(part, Expression)
        for size, expected in zip(part.shape, shape, strict=True):
            inner.code.require_equal(size, expected)
        return Apply(FLOAT64, shape, partial(convert, dtype=FLOAT64), (part,))

    def _leave(self, inner: Frame, total: Expression) -> None:
        inner.flush()
        deliver(inner, [total if total.shape else inner.scalar(total)], [self.slot])
        inner.close()


@contextmanager
def blocked_sums(frame: Frame, node: Node, slots: Sequence[Slot]) -> Iterator[Callable[[], None]]:
    """Around a loop whose slots hold their initial values. Gives what to emit after each trip."""
    is_long = is_long_float32_sum(node)
    totals = [
        _WideTotal(frame, slot, frame.analysis.work.of_trip(node))
        for slot in slots
        if is_long and isinstance(slot.type, TensorType) and slot.type.dtype == FLOAT32
    ]

    def after_trip() -> None:
        for total in totals:
            total.after_trip()

    yield after_trip
    for total in totals:
        total.finish()
