"""The mutable objects behind TensorFlow 1's handles: TensorArrays and stacks.

Their state is in cells, so loops and branches carry it by themselves. Under a trace each node has
one object, which it resets each time it runs. The gradient of nested loops comes back to the arrays
of earlier trips, so an array whose handle goes on a stack archives its state at each reset.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import cond
from anabranch.arrays.effects import check, require
from anabranch.dataflow.values import Handle, blank, fit_shape, list_cell
from anabranch.importers.tensorflow.files.records import Shape, is_complete
from anabranch.importers.tensorflow.state import elements
from anabranch.importers.tensorflow.state.declaring import Site
from anabranch.ir.types import is_signed
from anabranch.support.errors import ExecutionError, UnsupportedError
from anabranch.tracing.cells import Cell
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import Scope, context, is_tracing
from anabranch.tracing.shapes import SizeLike, as_size, filled, row
from anabranch.tracing.tensor import Tensor, known_value, to_tensor


class _Archive:
    """The states of all the arrays that one node has made, by number."""

    def __init__(self) -> None:
        self.is_revisited = False
        self._latest = Cell(np.int64(0), "a TensorArray", whole_run=True)
        self._active = Cell(np.int64(0), "a TensorArray", whole_run=True)
        self._saved: defaultdict[Cell, Cell] = defaultdict(lambda: list_cell("a TensorArray"))

    def mark(self) -> Tensor:
        # Writing a cell makes the loops round here trace again, now with the archive.
        self._latest.write(self._latest.read())
        return self._latest.read()

    def start_another(self, cells: list[Cell]) -> None:
        self._save(cells)
        self._latest.write(self._latest.read() + 1)
        self._active.write(self._latest.read())

    def revisit(self, number: Tensor | None, cells: list[Cell]) -> None:
        self.is_revisited = True
        wanted = self._latest.read() if number is None else number

        def swap() -> None:
            self._save(cells)
            for cell in cells:
                saved = self._saved[cell].read()
                cell.write(elements.get_or(saved, wanted, partial(blank, saved.element_type)))
            self._active.write(wanted)

        cond(wanted != self._active.read(), swap, lambda: None)

    def _save(self, cells: list[Cell]) -> None:
        for cell in cells:
            saved = self._saved[cell]
            saved.write(saved.read().set(self._active.read(), cell.read()))


@dataclass(frozen=True, eq=False)
class Instance:
    """The handle of one of the arrays that a node has made, picked at run time."""

    array: "Array"
    number: Tensor


class Array(Handle):
    def __init__(self, dtype: Any, element_shape: Shape, dynamic: bool, clears: bool) -> None:
        self.dtype, self.element_shape = dtype, element_shape
        self._dynamic, self._clears = dynamic, clears
        self.items = list_cell("a TensorArray")
        self.gradients: dict[str, Gradient] = {}
        self._cleared = list_cell("a TensorArray")
        self._size = Cell(np.int64(0), "a TensorArray", whole_run=True)
        self._known_size: int | None = None
        self._rows: tuple[Tensor, Scope | None] | None = None
        self._archive: _Archive | None = None

    def reset(self, size: Tensor) -> None:
        size = as_size(require(size >= 0, size, "a size cannot be negative, found {}", size))
        if self._archive is not None:
            self._archive.start_another(self.cells())
        self._known_size = size if isinstance(size, int) and not self._dynamic else None
        self._size.write(xp.asarray(size, dtype=np.int64))
        self.forget()

    def forget(self) -> None:
        self.items.write(List.empty())
        self._cleared.write(List.empty())
        self._rows = None
        for gradient in self.gradients.values():
            gradient.forget()

    def cells(self) -> list[Cell]:
        inner = [cell for gradient in self.gradients.values() for cell in gradient.cells()]
        return [self.items, self._cleared, self._size, *inner]

    def instance_number(self) -> Tensor:
        """What stands for this array on a stack."""
        self._archive = self._archive or _Archive()
        return self._archive.mark()

    def activate(self, number: Tensor | None) -> None:
        """Makes the cells hold an archived array, or else the latest one."""
        if self._archive is not None and (number is not None or self._archive.is_revisited):
            self._archive.revisit(number, self.cells())
            self._rows = None

    def size(self) -> SizeLike:
        return as_size(self._size.read()) if self._known_size is None else self._known_size

    def write(self, index: Tensor, value: Tensor) -> None:
        if value.dtype != self.dtype:
            raise ValueError(f"the TensorArray holds {self.dtype}, not {value.dtype}")
        if self._dynamic:
            self._size.write(xp.maximum(self._size.read(), xp.astype(index, np.int64) + 1))
        items = elements.within(index, self.size(), self.items.read(), "TensorArray")
        self.items.write(self._put(items, index, fit_shape(value, self.element_shape, "the value")))

    def _put(self, items: List, index: Tensor, value: Tensor) -> List:
        message = "element {} of the TensorArray is written twice"
        return require(~items.has(index), items, message, index).set(index, value)

    def scatter(self, indices: Tensor, value: Tensor) -> None:
        elements.each_row(value, indices, lambda index, x, _: self.write(index, x), None)
        known = known_value(indices)
        if known is None or not known.size or known.size != self._known_size:
            return
        if np.array_equal(known, np.arange(known.size)):
            self.keep_rows(value)

    def keep_rows(self, value: Tensor) -> None:
        """Elements never change, so later reads can skip the list, which then goes unused."""
        self._rows = value, context.scope

    def read(self, index: Tensor) -> Tensor:
        elements.check_index(index, self.size(), "TensorArray")
        if self._clears:
            cleared = self._cleared.read()
            message = "element {} of the TensorArray was cleared when it was first read"
            check(~cleared.has(index), message, index)
            self._cleared.write(cleared.set(index, np.True_))
        return self.peek(index)

    def peek(self, index: Any) -> Tensor:
        if self._rows is not None and (self._rows[1] is None or self._rows[1].entered):
            return row(self._rows[0], xp.astype(to_tensor(index), np.int64))
        return elements.get_or(self.items.read(), index, lambda: self._unwritten(index))

    def _unwritten(self, index: Any) -> Tensor:
        if is_complete(self.element_shape):
            return filled(self.element_shape or (), 0, self.dtype)
        return elements.zeros_like_any(self.items.read())

    def empty_row(self, declared: Shape) -> Callable[[], Tensor]:
        if is_complete(declared):
            return lambda: filled(declared or (), 0, self.dtype)
        return lambda: self._unwritten(0)


class Gradient(Array):
    """Writes add up, and an unwritten element is zeros of the shape of the original's."""

    def __init__(self, original: Array) -> None:
        super().__init__(original.dtype, original.element_shape, dynamic=False, clears=False)
        self._original = original

    def size(self) -> SizeLike:
        return self._original.size()

    def instance_number(self) -> Tensor:
        raise UnsupportedError("the gradient of a TensorArray on a stack cannot be compiled")

    def activate(self, number: Tensor | None) -> None:
        self._original.activate(number)

    def keep_rows(self, value: Tensor) -> None:
        """These elements do change."""

    def _put(self, items: List, index: Tensor, value: Tensor) -> List:
        if items.element_type is not None:
            added = value
            value = cond(items.has(index), lambda: items.get(index) + added, lambda: added)
        return items.set(index, value)

    def _unwritten(self, index: Any) -> Tensor:
        return xp.zeros_like(self._original.peek(index))


class Stack(Handle):
    """Gradient loops pass shapes through stacks. One that is always the same stays known."""

    def __init__(self) -> None:
        self._items = list_cell("a stack")
        self._pushed: dict[Any, Any] = {}  # for each node that pushes, its constant or None
        self._assumed: Any = None
        self._handles: list[Any] = []
        self._capacity: Cell | None = None

    def reset(self, capacity: Tensor | None) -> None:
        if capacity is not None:
            self._capacity = self._capacity or Cell(np.int64(0), "a stack", whole_run=True)
        if self._capacity is not None:
            self._capacity.write(to_tensor(np.int64(0)) if capacity is None else capacity)
        self._items.write(List.empty())
        self._pushed, self._assumed = {}, None

    def push(self, site: Site, value: Any) -> None:
        items = self._items.read()
        end = items.length()
        if self._capacity is not None:
            end = elements.with_room(end, self._capacity.read(), "stack")
        is_tensor = isinstance(value, Tensor)
        self._items.write(items.set(end, value if is_tensor else self._put_away(value)))
        if is_tensor and is_tracing():
            known = known_value(value)
            self._pushed[site.node] = (
                known if known is not None and is_signed(known.dtype) else None
            )
            if self._assumed is not None and self._constant() is None:
                raise UnsupportedError("a stack that is pushed to after a pop cannot be compiled")

    def _put_away(self, handle: Any) -> Tensor:
        if not is_tracing():
            self._handles.append(handle)
            return to_tensor(np.int64(len(self._handles) - 1))
        if not isinstance(handle, Array) or self._handles not in ([], [handle]):
            raise UnsupportedError("a stack of handles compiles only if one node makes them all")
        self._handles = [handle]
        return handle.instance_number()

    def pop(self, dtype: Any) -> Any:
        items = self._items.read()
        if items.element_type is None:
            raise ExecutionError("the stack is empty")
        last = items.length() - 1
        last = require(last >= 0, last, "the stack is empty")
        top = items.get(last)
        self._items.write(items.resize(last))
        if not isinstance(dtype, np.dtype):
            if not self._handles:
                raise ValueError(f"the stack holds {top.dtype}, not {dtype}")
            return Instance(self._handles[0], top) if is_tracing() else self._handles[int(top)]
        if top.dtype != dtype:
            raise ValueError(f"the stack holds {top.dtype}, not {dtype}")
        self._assumed = self._constant()
        return top if self._assumed is None else to_tensor(self._assumed)

    def _constant(self) -> Any:
        first, *others = list(self._pushed.values()) or [None]
        return first if all(np.array_equal(first, other) for other in others) else None
