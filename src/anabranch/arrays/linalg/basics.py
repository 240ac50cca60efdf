"""Diagonals, and outer and cross products."""

from typing import Any

from anabranch.arrays import products, reductions
from anabranch.arrays.arguments import (
    as_matrices,
    least,
    most,
    static_int,
    with_sizes,
)
from anabranch.arrays.creation import positions
from anabranch.arrays.gathering import take
from anabranch.arrays.manipulation import moveaxis, stack, unstack
from anabranch.arrays.slices import box
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor


@recordable
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix. A positive offset is above the main one."""
    x, offset = as_matrices(x), static_int(offset, "offset")
    *batch, height, width = sizes(x)
    row, column = max(-offset, 0), max(offset, 0)
    is_whole = offset == 0 and same_size(height, width)
    count = height if is_whole else most(least(height - row, width - column), 0)
    flat = reshape_to(x, [*batch, height * width])
    if isinstance(width, int):
        ones = [1] * len(batch)
        return box(
            flat, [0] * len(batch) + [row * width + column], [*batch, count], [*ones, width + 1]
        )
    return take(flat, positions(count) * (width + 1) + (row * width + column), axis=-1)


@recordable
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum along a diagonal of each matrix."""
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@recordable
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of all products of an element of one vector and an element of another."""
    a, b = to_tensor(x1), to_tensor(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer needs two vectors, found shapes {a.shape} and {b.shape}")
    return products.outer(a, b)


@recordable
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the 3-vectors along an axis."""

    def components(x: Any) -> tuple[Tensor, ...]:
        x = moveaxis(x, axis, 0)
        return unstack(with_sizes(x, [3, *sizes(x)[1:]], "cross found vectors of size {}, not {}"))

    a, b = components(x1), components(x2)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=axis)
