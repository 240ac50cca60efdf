"""Rearranging, joining and splitting tensors."""

from collections.abc import Sequence
from typing import Any

from anabranch.arrays.arguments import (
    Axes,
    as_matrices,
    as_sequence,
    as_shape,
    demand,
    flattened,
    many_axes,
    may_be_equal,
    most,
    one_axis,
    product,
    replaced,
)
from anabranch.arrays.slices import box, slice_axis
from anabranch.primitives import layout
from anabranch.tracing import shapes
from anabranch.tracing.operators import Operators
from anabranch.tracing.promotion import promote
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import SizeLike, as_size, reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "expand_dims", "flip",
    "matrix_transpose", "meshgrid", "moveaxis", "permute_dims", "reshape", "roll", "shape",
    "squeeze", "stack", "static_shape", "tile", "unstack",
]  # fmt: skip


@recordable
def shape(x: Any, /) -> tuple[SizeLike, ...]:
    """The sizes of `x`: an int where it is known when compiling, and otherwise a scalar tensor."""
    return sizes(x)


def static_shape(x: Any, /) -> tuple[int | None, ...]:
    """The sizes of `x` that are known when compiling, with None for each of the others."""
    return x.shape if isinstance(x, Operators) else to_tensor(x).shape


@recordable
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1."""
    x, wanted = to_tensor(x), as_shape(shape)
    free = [axis for axis, size in enumerate(wanted) if isinstance(size, int) and size == -1]
    if len(free) > 1:
        raise ValueError("only one size of a shape can be -1")
    if free:
        wanted[free[0]] = _missing_size(x, replaced(wanted, free[0]))
    return reshape_to(x, wanted)


def _missing_size(x: Tensor, given: list[SizeLike]) -> SizeLike:
    """Sizes found on both sides cancel, so that the missing one is known as often as it can be."""
    have, divisors = list(sizes(x)), []
    for size in given:
        equal = [at for at, other in enumerate(have) if same_size(size, other)]
        if equal and not isinstance(size, int):
            del have[equal[0]]
        else:
            divisors.append(size)
    divisor = product(divisors)
    if not isinstance(divisor, int):
        return product(have) // most(divisor, 1)
    known = product([size for size in have if isinstance(size, int)])
    unknown = [size for size in have if not isinstance(size, int)]
    if divisor > 0 and known % divisor == 0:
        return product([known // divisor, *unknown])
    if divisor <= 0 or not unknown:
        raise ValueError(f"cannot reshape {x.shape} into rows of {divisor} elements")
    return product(have) // divisor


@recordable
def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in the order `axes`."""
    x = to_tensor(x)
    return bind(layout.transpose, x, axes=many_axes(axes, x.ndim))


@recordable
def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, or reversed."""
    x = to_tensor(x)
    return permute_dims(x, range(x.ndim - 1, -1, -1) if axes is None else axes)


@recordable
def matrix_transpose(x: Any, /) -> Tensor:
    """`x` with its last two axes swapped."""
    return moveaxis(as_matrices(x), -1, -2)


@recordable
def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Tensor:
    """Moves axes to new places. The others keep their order."""
    x = to_tensor(x)
    sources, places = many_axes(source, x.ndim), many_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise ValueError(f"cannot move {len(sources)} axes to {len(places)} places")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


@recordable
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with new axes of size 1 at these places of the result."""
    x, axes = to_tensor(x), as_sequence(axis)
    result = list(sizes(x))
    for place in sorted(many_axes(axes, x.ndim + len(axes))):
        result.insert(place, 1)
    return reshape_to(x, result)


@recordable
def squeeze(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` without these axes, which must have size 1."""
    x = to_tensor(x)
    if axis is None:
        if None in x.shape:
            raise ValueError(f"squeeze needs an axis, as some sizes of {x.shape} are unknown")
        axis = [at for at, size in enumerate(x.shape) if size == 1]
    axes, old = many_axes(axis, x.ndim), sizes(x)
    for at in axes:
        x = demand(old[at] == 1, x, "cannot squeeze axis {}, whose size is {}", at, old[at])
    return reshape_to(x, [size for at, size in enumerate(old) if at not in axes])


@recordable
def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    """`x`, repeated to fill `shape`."""
    return shapes.broadcast_to(x, as_shape(shape))


def broadcast_shapes(*all_shapes: Any) -> tuple[SizeLike, ...]:
    """The shape that tensors of these shapes broadcast to."""
    return shapes.broadcast_shapes(*map(as_shape, all_shapes))


@recordable
def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors, broadcast to one shape."""
    tensors = [to_tensor(array) for array in arrays]
    common = shapes.broadcast_shapes(*map(sizes, tensors))
    return tuple(shapes.broadcast_to(tensor, common) for tensor in tensors)


@recordable
def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', found {indexing!r}")
    places = list(range(len(arrays)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    pairs = zip(arrays, places, strict=True)
    return broadcast_arrays(*(reshape(x, replaced([1] * len(arrays), at, -1)) for x, at in pairs))


def _parts(arrays: Any, what: str) -> list[Tensor]:
    parts = list(arrays)
    if not parts:
        raise ValueError(f"{what} needs at least one tensor")
    return [with_weakness(part, False) for part in promote(*parts)[0]]


@recordable
def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis that they have. With None, they are flattened first."""
    parts = _parts(arrays, "concat")
    if axis is None:
        parts, axis = [flattened(part) for part in parts], 0
    return bind(layout.concat, *parts, axis=one_axis(axis, parts[0].ndim))


@recordable
def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = _parts(arrays, "stack")
    for part in parts:
        if not may_be_equal(part.shape, parts[0].shape):
            raise ValueError(f"cannot stack shapes {parts[0].shape} and {part.shape}")
    axis = one_axis(axis, parts[0].ndim + 1)
    return bind(layout.concat, *(expand_dims(part, axis) for part in parts), axis=axis)


@recordable
def unstack(x: Any, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis of known size."""
    x = to_tensor(x)
    axis = one_axis(axis, x.ndim)
    count, rest = x.shape[axis], replaced(sizes(x), axis)
    if count is None:
        raise TypeError(
            f"cannot take axis {axis} of shape {x.shape} apart, as its size is known only at run"
            " time. Go along it with ab.scan, ab.map_fn or ab.fori_loop."
        )
    return tuple(reshape_to(slice_axis(x, axis, index, 1), rest) for index in range(count))


@recordable
def flip(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` reversed along these axes."""
    x = to_tensor(x)
    axes, counts = many_axes(axis, x.ndim), sizes(x)
    starts = [size - 1 if at in axes else 0 for at, size in enumerate(counts)]
    return box(x, starts, counts, [-1 if at in axes else 1 for at in range(x.ndim)])


@recordable
def roll(x: Any, /, shift: Any, axis: Axes = None) -> Tensor:
    """Shifts elements along axes; those that leave at one end come back at the other."""
    x, shifts = to_tensor(x), as_shape(shift)
    if axis is None:
        return reshape_to(roll(flattened(x), shifts, 0), sizes(x))
    axes = [one_axis(at, x.ndim) for at in as_sequence(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"found {len(shifts)} shifts for {len(axes)} axes")
    for at, amount in zip(axes, shifts, strict=True):
        size = sizes(x)[at]
        moved = as_size(amount % most(size, 1))
        parts = [slice_axis(x, at, size - moved, moved), slice_axis(x, at, 0, size - moved)]
        x = reshape_to(concat(parts, at), sizes(x))
    return x


@recordable
def tile(x: Any, repetitions: Any, /) -> Tensor:
    """`x`, repeated whole along each axis."""
    x, counts = to_tensor(x), as_shape(repetitions)
    old = [1] * (len(counts) - x.ndim) + list(sizes(x))
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, old, strict=True))
    spaced = reshape_to(x, [each for size in old for each in (1, size)])
    copies = shapes.broadcast_to(spaced, [each for pair in pairs for each in pair])
    return reshape_to(copies, [product(pair) for pair in pairs])
