"""What flows along the edges of a running graph, besides tensors.

The handles of arrays, stacks and tables are known while tracing, so a compiled branch or loop must
agree on them.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import choose
from anabranch.arrays.effects import check, require
from anabranch.dataflow.halves import rounded_to
from anabranch.dataflow.nodes import Slot
from anabranch.ir.graph import Value
from anabranch.ir.types import ListType, TensorType, Type
from anabranch.primitives.lists import Items
from anabranch.support.errors import ExecutionError
from anabranch.tracing.cells import Cell
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import UNSET, is_tracing, located
from anabranch.tracing.shapes import filled, reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

Path = tuple[Hashable, ...]


def blank(type_: Type) -> Any:
    """Zeros, or an empty list, to stand where a value of this type is not there."""
    if isinstance(type_, TensorType):
        return filled([size or 0 for size in type_.known_shape], 0, type_.dtype)
    return List.empty(type_.element)


def fit_shape(x: Tensor, shape: Sequence[Any] | None, what: str) -> Tensor:
    """`x`, which must have each size that `shape` gives as a number or a tensor."""
    if shape is None:
        return x
    if len(shape) != x.ndim:
        raise ValueError(f"{what} must have rank {len(shape)}, found shape {x.shape}")
    fitted = list(sizes(x))
    for axis, (found, wanted) in enumerate(zip(fitted, shape, strict=True)):
        if wanted is None or same_size(found, wanted):
            continue
        if isinstance(found, int) and isinstance(wanted, int):
            raise ValueError(
                f"{what} must have size {wanted} on axis {axis}, found shape {x.shape}"
            )
        message = "{} must have size {} on axis {}, found {}"
        x = require(xp.equal(found, wanted), x, message, what, wanted, axis, found, also=ValueError)
        fitted[axis] = found if isinstance(found, int) else wanted
    return reshape_to(x, fitted)


def or_fail_later(compute: Callable[[], Any]) -> Any:
    """Traces a branch. One that is sure to fail becomes a failing check, and gives UNSET."""
    try:
        return compute()
    except ExecutionError as error:
        if not is_tracing() or isinstance(error, TimeoutError):
            raise
        with located("") if "\n  at " in str(error) else nullcontext():
            check(False, str(error))
        return UNSET


def list_cell(name: str) -> Cell:
    """A cell that has held an empty list since the run began, wherever in a trace it is made."""
    return Cell(Value(ListType(), constant=Items()), name, whole_run=True)


class Handle:
    """An object that keeps its state in cells or on the host, so a branch leaves it the same."""


class Composite:
    """A value made of tensors and lists, by path. A part that is missing counts as blank.

    So composites of different make-up can meet in a branch or go round a loop, as TensorFlow's
    variants do.
    """

    def __init__(self, parts: Mapping[Path, Any]) -> None:
        self._parts = parts

    def parts(self) -> Mapping[Path, Any]:
        return self._parts


class Store:
    """One slot during one run."""

    def __init__(self, slot: Slot, cell: Cell | None) -> None:
        """Without a cell, the slot is uninitialised."""
        self.slot = slot
        self.is_written = False
        self.initialized: Cell | None = None  # None if it certainly is
        if cell is None:
            label = f"the variable {slot.name!r}"
            self.initialized = Cell(np.False_, label, whole_run=True)
            cell = Cell(UNSET, label, whole_run=True)
        self.cell = cell

    def is_initialized(self) -> Tensor:
        return to_tensor(np.True_) if self.initialized is None else self.initialized.read()

    def read(self) -> Tensor:
        if self.initialized is None:
            return self.cell.read()
        message = f"the variable {self.slot.name!r} is not initialized. Run its initializer first."
        if self.cell.read() is UNSET:
            raise ExecutionError(message)
        return require(self.initialized.read(), self.cell.read(), message)

    def write(self, value: Tensor) -> None:
        self.is_written = True
        self.cell.write(rounded_to(value, self.slot.dtype))
        if self.initialized is not None:
            self.initialized.write(np.True_)


class Reference:
    """A variable itself, or the one of several that a compiled branch picked.

    An op that wants a value reads a reference when it runs. A handle is only ever read on request.
    """

    def __init__(self, stores: Sequence[Store], is_handle: bool, which: Any = 0) -> None:
        self.stores = tuple(stores)
        self.is_handle = is_handle
        self.which = which

    def apply(self, action: Callable[[Store], Any]) -> Any:
        if isinstance(self.which, int):
            return action(self.stores[self.which])
        return choose(self.which, [lambda store=store: action(store) for store in self.stores])  # type: ignore[misc]

    def read(self) -> Tensor:
        return self.apply(Store.read)

    def write(self, value: Tensor) -> None:
        self.apply(lambda store: store.write(value))

    def update(self, change: Callable[[Tensor], Tensor]) -> None:
        self.apply(lambda store: store.write(change(store.read())))


def read(value: Any) -> Any:
    return value.read() if type(value) is Reference and not value.is_handle else value
