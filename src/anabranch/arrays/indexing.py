"""NumPy's indexing, for reading (`x[key]`) and for writing (`x.at[key]`).

A key is read into a box, which slices and scalars cut out of the tensor, and index tensors that
pick from the box. A key without index tensors is one `slice` or one `update_slice`.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anabranch.arrays import arithmetic
from anabranch.arrays.arguments import demand, least, minus, most, with_sizes
from anabranch.arrays.creation import positions
from anabranch.arrays.gathering import as_indices, gather, nonzero, position, scatter, take
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import broadcast_arrays, moveaxis
from anabranch.arrays.slices import as_update, box, write_box
from anabranch.ir.types import BOOL, is_inexact
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import SizeLike, as_size, broadcast_to, reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

BEYOND_ANY_AXIS = 2**62  # with room left for arithmetic
_WHOLE = slice(None)
_COMBINE = {
    "set": lambda old, new: new,
    "add": arithmetic.add,
    "mul": arithmetic.multiply,
    "min": arithmetic.minimum,
    "max": arithmetic.maximum,
}


def _bound(bound: Any) -> SizeLike:
    if bound is None:
        return None
    bound = as_size(bound)
    return max(min(bound, BEYOND_ANY_AXIS), -BEYOND_ANY_AXIS) if isinstance(bound, int) else bound


def _entry(entry: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice of sizes, an int or a tensor."""
    if entry is None or entry is ... or type(entry) is int:
        return entry
    if isinstance(entry, slice):
        return slice(_bound(entry.start), _bound(entry.stop), _bound(entry.step))
    is_empty = isinstance(entry, list | tuple) and not entry
    tensor = as_indices(entry) if is_empty else to_tensor(entry)
    if is_inexact(tensor.dtype):
        raise IndexError(f"an index must be an integer or a bool, found {tensor.dtype}")
    return tensor


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == BOOL


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _entries(x: Tensor, key: Any) -> list[tuple[int, Any]]:
    """Each part of the key with the first axis that it applies to. Every axis is covered."""
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    ellipses = [at for at, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    taken = sum(map(_axes_taken, entries))
    if taken > x.ndim:
        raise IndexError(f"found {taken} indices for a tensor of shape {x.shape}")
    # The ellipsis stays, as even an empty one separates index tensors.
    at = ellipses[0] if ellipses else len(entries)
    entries[at:at] = [_WHOLE] * (x.ndim - taken)
    placed, axis = [], 0
    for entry in entries:
        placed.append((axis, entry))
        axis += _axes_taken(entry)
    return placed


def _from_start(bound: SizeLike, size: SizeLike, lowest: int, highest: SizeLike) -> SizeLike:
    """A slice's bound counted from the start of the axis, and kept within limits."""
    if not isinstance(bound, int):
        return as_size(where(bound < 0, most(bound + size, lowest), least(bound, highest)))
    return most(size + bound, lowest) if bound < 0 else least(bound, highest)


def _extent(part: slice, size: SizeLike, step: int) -> tuple[SizeLike, SizeLike]:
    """The first index of a slice, and how far it goes in the direction of `step`."""
    start, stop = part.start, part.stop
    if step < 0:
        if start is None and stop is None:
            return size - 1, size
        start = size - 1 if start is None else _from_start(start, size, -1, size - 1)
        stop = -1 if stop is None else _from_start(stop, size, -1, size - 1)
        return start, most(start - stop, 0)
    start = 0 if start is None else start
    if isinstance(start, int) and start >= 0:
        if stop is None or (isinstance(stop, int) and stop < 0):
            # One formula for all of these, so that x[1:] and x[:-1] are known to be equally long.
            dropped = min(start - (stop or 0), BEYOND_ANY_AXIS)
            return start, most(size - dropped, 0) if dropped else size
    else:
        start = _from_start(start, size, 0, size)
    stop = size if stop is None else _from_start(stop, size, 0, size)
    return start, stop if same_size(start, 0) else most(minus(stop, start), 0)


def slice_span(part: slice, size: SizeLike) -> tuple[SizeLike, SizeLike, SizeLike]:
    """The first index, the count and the step of a slice."""
    part = _entry(part)
    step = 1 if part.step is None else part.step
    step = demand(step != 0, step, "the step of a slice cannot be 0")
    if isinstance(step, int):
        start, length = _extent(part, size, step)
        return start, length if abs(step) == 1 else (length + (abs(step) - 1)) // abs(step), step
    forward, backward = _extent(part, size, 1), _extent(part, size, -1)
    start, length = (where(step > 0, *pair) for pair in zip(forward, backward, strict=True))
    return start, -(-length // arithmetic.abs(most(step, -BEYOND_ANY_AXIS))), step


@dataclass
class _Selection:
    """What a key selects. `indices` pick from the axes `picked` of the box, seen as `view`."""

    starts: list[SizeLike] = field(default_factory=list)
    counts: list[SizeLike] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    view: list[SizeLike] = field(default_factory=list)
    picked: list[int] = field(default_factory=list)
    indices: list[Tensor] = field(default_factory=list)
    place: int = 0  # where the axes of `indices` stand in the result

    def cut(self, start: SizeLike, count: SizeLike, step: int = 1) -> None:
        self.starts.append(start)
        self.counts.append(count)
        self.steps.append(step)

    def pick(self, index: Tensor, size: SizeLike) -> None:
        self.picked.append(len(self.view))
        self.indices.append(index)
        self.view.append(size)

    def read_view(self, x: Tensor) -> Tensor:
        """The box, with the picked axes first."""
        view = reshape_to(box(x, self.starts, self.counts, self.steps), self.view)
        return moveaxis(view, self.picked, range(len(self.picked)))

    def index_axes(self) -> tuple[range, range]:
        """Where the axes of `indices` are after a gather, and where they are in the result."""
        rank = self.indices[0].ndim
        return range(rank), range(self.place, self.place + rank)

    def shape(self) -> list[SizeLike]:
        rest = [size for axis, size in enumerate(self.view) if axis not in self.picked]
        rest[self.place : self.place] = sizes(self.indices[0]) if self.indices else ()
        return rest


def _fitted_mask(mask: Tensor, shape: tuple[SizeLike, ...]) -> Tensor:
    message = "a mask of size {} does not match an axis of size {}"
    return with_sizes(mask, shape[: mask.ndim], message, error=IndexError)


def _select(x: Tensor, entries: list[tuple[int, Any]]) -> _Selection:
    shape, found = sizes(x), _Selection()
    gathers = any(isinstance(e, Tensor) and (e.ndim or e.dtype == BOOL) for _, e in entries)
    for axis, entry in entries:
        if entry is None:
            found.view.append(1)
        elif isinstance(entry, slice):
            found.cut(*slice_span(entry, shape[axis]))
            found.view.append(found.counts[-1])
        elif _is_mask(entry) and entry.ndim == 0:
            found.pick(nonzero(reshape_to(entry, [1]))[0], 1)
        elif _is_mask(entry):
            for at, index in enumerate(nonzero(_fitted_mask(entry, shape[axis:])), axis):
                found.cut(0, shape[at])
                found.pick(index, shape[at])
        elif entry is not ... and gathers and isinstance(entry, Tensor) and entry.ndim:
            found.cut(0, shape[axis])
            found.pick(as_indices(entry), shape[axis])
        elif entry is not ... and gathers:  # cut out, to be checked even if nothing is picked
            found.cut(position(entry, shape[axis]), 1)
            found.pick(to_tensor(0), 1)
        elif entry is not ...:
            found.cut(position(entry, shape[axis]), 1)
    if gathers:
        try:
            found.indices = list(broadcast_arrays(*found.indices))
        except ValueError as error:
            raise IndexError(f"the index tensors do not fit each other: {error}") from None
        places = [at for at, (_, entry) in enumerate(entries) if isinstance(entry, int | Tensor)]
        if places[-1] - places[0] == len(places) - 1:
            found.place = found.picked[0]
    return found


def _run_time_step(x: Tensor, entries: list[tuple[int, Any]]) -> tuple[int, Tensor, Any] | None:
    """A slice whose step is a tensor, as its axis, its indices and the key that remains."""
    for at, (axis, entry) in enumerate(entries):
        if isinstance(entry, slice) and isinstance(entry.step, Tensor):
            start, count, step = slice_span(entry, sizes(x)[axis])
            rest = tuple(_WHOLE if place == at else e for place, (_, e) in enumerate(entries))
            return axis, start + positions(count) * step, rest
    return None


@recordable
def getitem(x: Any, key: Any) -> Tensor:
    """x[key]."""
    x = to_tensor(x)
    entries = _entries(x, key)
    if stepped := _run_time_step(x, entries):
        axis, indices, rest = stepped
        return getitem(take(x, indices, axis), rest)
    selection = _select(x, entries)
    view = selection.read_view(x)
    if not selection.indices:
        return view
    return moveaxis(gather(view, selection.indices, wrap=True), *selection.index_axes())


def stretched(value: Tensor, shape: list[SizeLike]) -> Tensor:
    extra = max(value.ndim - len(shape), 0)
    if extra and set(value.shape[:extra]) == {1}:
        value = reshape_to(value, sizes(value)[extra:])
    return broadcast_to(value, shape)


@recordable
def update(x: Any, key: Any, value: Any, mode: str = "set") -> Tensor:
    """`x` with `value` written at x[key]. `mode` is as in `scatter`."""
    x = to_tensor(x)
    value, entries = as_update(value, x.dtype), _entries(x, key)
    if stepped := _run_time_step(x, entries):
        axis, indices, rest = stepped
        part = update(take(x, indices, axis), rest, value, mode)
        return update(x, (*[_WHOLE] * axis, indices), part)
    if isinstance(key, Tensor | np.ndarray) and _is_mask(entries[0][1]) and value.ndim == 0:
        mask = _fitted_mask(entries[0][1], sizes(x))
        mask = reshape_to(mask, [*sizes(mask)] + [1] * (x.ndim - mask.ndim))
        return where(mask, _COMBINE[mode](x, value), x)
    selection = _select(x, entries)
    value = stretched(value, selection.shape())
    if selection.indices:
        value = moveaxis(value, *reversed(selection.index_axes()))
        view = scatter(selection.read_view(x), selection.indices, value, mode, wrap=True)
        value, mode = moveaxis(view, range(len(selection.picked)), selection.picked), "set"
    elif mode != "set" and (mode != "add" or x.dtype == BOOL):
        value, mode = _COMBINE[mode](selection.read_view(x), value), "set"
    value = reshape_to(value, selection.counts)
    return write_box(x, value, selection.starts, selection.steps, mode)
