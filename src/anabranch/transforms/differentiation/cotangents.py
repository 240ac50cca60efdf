"""Sums of cotangents, in which a read of one element costs one element."""

from collections import defaultdict
from collections.abc import Callable

from anabranch.ir.graph import Value
from anabranch.ops.primitives.derivatives import Addition, Blank, Operand, plus


class Cotangents:
    """Additions wait for a whole array to be added into, and get one of zeros only at the end."""

    def __init__(self, blank: Callable[[Value], Blank]) -> None:
        self._blank = blank
        self._sums: dict[Value, Operand] = {}
        self._waiting: dict[Value, list[Addition]] = defaultdict(list)

    def __contains__(self, value: Value) -> bool:
        return value in self._sums or value in self._waiting

    def add(self, value: Value, part: Operand | Addition | None) -> None:
        total = self._sums.get(value)
        if isinstance(part, Addition):
            if total is None:
                self._waiting[value].append(part)
            else:
                self._sums[value] = part.into(total)
        elif part is not None:
            total = part if total is None else plus(total, part)
            for addition in self._waiting.pop(value, ()):
                total = addition.into(total)
            self._sums[value] = total

    def detach(self, value: Value) -> Operand | None:
        """Takes out the sum so far, if there is one, for a branch to add into and give back."""
        return self._sums.pop(value, None)

    def take(self, value: Value) -> Operand:
        """Takes out all that has been added."""
        if value not in self._sums:
            self.add(value, self._blank(value).zeros())
        return self._sums.pop(value)
