"""Reading and writing at tensors of positions."""

from collections.abc import Sequence
from typing import Any

from anabranch.arrays.arguments import flattened, most, one_axis, replaced
from anabranch.arrays.creation import positions, zeros
from anabranch.arrays.dtypes import astype
from anabranch.arrays.logic import truth
from anabranch.arrays.manipulation import broadcast_arrays, moveaxis
from anabranch.arrays.slices import as_update, box, slice_axis, write_box
from anabranch.ir.types import BOOL, INT64, is_integer
from anabranch.primitives import indexing, reductions
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import (
    SizeLike,
    as_size,
    broadcast_shapes,
    broadcast_to,
    reshape_to,
    sizes,
    widen_indices,
)
from anabranch.tracing.tensor import Tensor, to_tensor

__all__ = ["nonzero", "take", "take_along_axis"]


def as_indices(indices: Any) -> Tensor:
    if isinstance(indices, list | tuple) and not indices:
        return zeros(0, INT64)
    tensor = to_tensor(indices)
    if not is_integer(tensor.dtype):
        raise TypeError(f"indices must be integers, found {tensor.dtype}")
    return widen_indices(tensor)


def position(index: Any, size: SizeLike, wrap: bool = True) -> SizeLike:
    """The place that a scalar index means. One out of range fails only where control reaches it."""
    index = as_size(index)
    if isinstance(index, int) and isinstance(size, int) and (-size if wrap else 0) <= index < size:
        return index % size
    if isinstance(index, int):
        index = max(min(index, 2**63 - 1), -(2**63))
    return as_size(bind(indexing.checked_index, index, size, wrap=wrap))


def _prepared(x: Tensor, indices: Sequence[Any]) -> tuple[Tensor, ...]:
    if not 0 < len(indices) <= x.ndim:
        raise IndexError(f"found {len(indices)} indices for a tensor of shape {x.shape}")
    return broadcast_arrays(*map(as_indices, indices))


def _corner(x: Tensor, indices: Sequence[Tensor], wrap: bool) -> list[SizeLike]:
    places = [position(index, size, wrap) for index, size in zip(indices, sizes(x), strict=False)]
    return places + [0] * (x.ndim - len(indices))


@recordable
def gather(x: Any, indices: Sequence[Any], wrap: bool = False) -> Tensor:
    """x[tuple(indices)]. Negative indices count from the end with `wrap`, and otherwise fail."""
    x = to_tensor(x)
    indices, rest = _prepared(x, indices), sizes(x)[len(indices) :]
    if indices[0].ndim == 0:
        return reshape_to(box(x, _corner(x, indices, wrap), [1] * len(indices) + [*rest]), rest)
    return bind(indexing.gather, x, *indices, wrap=wrap)


@recordable
def scatter(
    x: Any, indices: Sequence[Any], updates: Any, mode: str = "set", wrap: bool = False
) -> Tensor:
    """Writes where `gather` reads, in order. `mode` is "set", "add", "mul", "min" or "max"."""
    x = to_tensor(x)
    indices, rest = _prepared(x, indices), sizes(x)[len(indices) :]
    updates = broadcast_to(as_update(updates, x.dtype), [*sizes(indices[0]), *rest])
    if x.dtype == BOOL and mode != "set":
        as_numbers = {"add": "max", "mul": "min"}.get(mode, mode)
        return scatter(astype(x, "uint8"), indices, updates, as_numbers, wrap) != 0
    if indices[0].ndim == 0 and mode in ("set", "add"):
        block = reshape_to(updates, [1] * len(indices) + [*rest])
        return write_box(x, block, _corner(x, indices, wrap), mode=mode)
    return bind(indexing.scatter, x, updates, *indices, mode=mode, wrap=wrap)


@recordable
def take(x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along an axis. With None, `x` is flattened first."""
    x, indices = to_tensor(x), as_indices(indices)
    if axis is None:
        x, axis = flattened(x), 0
    axis = one_axis(axis, x.ndim)
    if indices.ndim == 0:
        part = slice_axis(x, axis, position(indices, sizes(x)[axis]), 1)
        return reshape_to(part, replaced(sizes(x), axis))
    picked = gather(moveaxis(x, axis, 0), [indices], wrap=True)
    return moveaxis(picked, range(indices.ndim), range(axis, axis + indices.ndim))


@recordable
def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Tensor:
    """Picks from each line of `x` along an axis with the matching line of `indices`."""
    x, indices = to_tensor(x), as_indices(indices)
    axis = one_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} need the rank of shape {x.shape}")
    # Last axes along which the indices do not vary are copied whole.
    rank = max(at for at, size in enumerate(indices.shape) if at == axis or size != 1) + 1
    leading, indices = sizes(x)[:rank], reshape_to(indices, sizes(indices)[:rank])
    shape = broadcast_shapes(replaced(leading, axis, 1), sizes(indices))
    grid = [positions(size, rank - 1 - at) for at, size in enumerate(leading)]
    return gather(x, [broadcast_to(each, shape) for each in replaced(grid, axis, indices)], True)


@recordable
def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the nonzero elements, in row-major order."""
    x = to_tensor(x)
    if x.ndim == 0:
        raise ValueError("nonzero needs a tensor with at least one axis")
    flat, found = bind(reductions.true_positions, flattened(truth(x))), []
    for size in reversed(sizes(x)[1:]):
        flat, index = divmod(flat, most(size, 1))
        found.append(index)
    return flat, *reversed(found)
