"""The values of a session's variables, which last between runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from anabranch.graphs.compiling import Array
from anabranch.graphs.evaluation import constant_tensor
from anabranch.graphs.nodes import Slot
from anabranch.ir.locks import new_lock
from anabranch.ops.cells import Cell
from anabranch.ops.devices import placed_on
from anabranch.ops.recording import unrecorded
from anabranch.ops.tensor import constant_value
from anabranch.ops.tracing import context


class State:
    """The values of a session's slots. One that is uninitialised has no cell."""

    def __init__(self) -> None:
        self.cells: dict[Slot, Cell] = {}
        self.changing: set[Slot] = set()  # those that compiled code must not take as constants
        self.version = 0  # changes with `changing`, and when a slot gets its first value
        self.lock = new_lock()

    def cell(self, slot: Slot) -> Cell | None:
        if slot not in self.cells and slot.initial is not None:
            with outside_traces():
                self.set(slot, slot.initial())
        return self.cells.get(slot)

    def value(self, slot: Slot) -> Array | None:
        cell = self.cell(slot)
        return None if cell is None else cell.content.constant

    def set(self, slot: Slot, value: Array) -> None:
        if slot in self.cells:
            self.cells[slot].content = constant_value(value)
            self.mark_changing(slot)
        else:
            with outside_traces():
                self.cells[slot] = Cell(constant_tensor(value), f"the variable {slot.name!r}")
            self.version += 1

    def mark_changing(self, slot: Slot) -> None:
        if slot not in self.changing:
            self.changing.add(slot)
            self.version += 1


@contextmanager
def outside_traces() -> Iterator[None]:
    scope, context.scope = context.scope, None
    try:
        with unrecorded(), placed_on(None):
            yield
    finally:
        context.scope = scope
