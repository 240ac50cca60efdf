"""Factorisations as loops over rows or columns, for stacks of small matrices and for exporters.

Each step has fixed shapes: masks stand in for shrinking slices, so the loop never unrolls and can
be differentiated.
"""

from typing import Any, NamedTuple

from anabranch.arrays import arithmetic, control, reductions
from anabranch.arrays.arguments import least
from anabranch.arrays.creation import positions, tril, triu, zeros
from anabranch.arrays.gathering import take_along_axis
from anabranch.arrays.logic import where
from anabranch.arrays.slices import slice_axis, write_box
from anabranch.ir.types import BOOL, INT64
from anabranch.tracing.shapes import broadcast_to, filled, same_size, sizes
from anabranch.tracing.tensor import Tensor


def _row(x: Tensor, index: Any) -> Tensor:
    return slice_axis(x, x.ndim - 2, index, 1)


def _column(x: Tensor, index: Any) -> Tensor:
    return slice_axis(x, x.ndim - 1, index, 1)


def _with_row(x: Tensor, index: Any, row: Tensor) -> Tensor:
    return write_box(x, row, [0] * (x.ndim - 2) + [index, 0])


def cholesky(x: Tensor) -> Tensor:
    """From the lower triangle."""
    size = sizes(x)[-1]
    source, columns = x.mT, positions(size)

    # The transpose is what is built, as its rows are contiguous.
    def step(j: Tensor, factor: Tensor) -> Tensor:
        row = where(columns >= j, _row(source, j), 0) - _column(factor, j).mT @ factor
        root = arithmetic.sqrt(_column(row, j))
        return _with_row(factor, j, where(columns > j, row / root, where(columns == j, root, 0)))

    return control.fori_loop(0, size, step, zeros(sizes(x), x.dtype)).mT


def substitute(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    size = sizes(a)[-1]
    off_diagonal = tril(a, -1) if lower else triu(a, 1)

    def step(trip: Tensor, x: Tensor) -> Tensor:
        j = trip if lower else (size - 1) - trip
        row = _row(b, j) - _row(off_diagonal, j) @ x
        row = row if unit_diagonal else row / _column(_row(a, j), j)
        return _with_row(x, j, row)

    return control.fori_loop(0, size, step, zeros(sizes(b), b.dtype))


def swap_rows(x: Tensor, j: Any, other: Tensor) -> Tensor:
    """Swaps row j of each matrix with its own row `other`."""
    rows, picked = positions(sizes(x)[-2], 1), take_along_axis(x, other, axis=-2)
    return where(rows == j, picked, where(rows == other, _row(x, j), x))


class _Elimination(NamedTuple):
    """Crout's method, in which rows stay where they are and only their numbers are swapped."""

    lower: Tensor  # L transposed, without its diagonal; column i belongs to row i of the input
    upper: Tensor
    order: Tensor  # a column of the input's row numbers, as swapped so far
    waiting: Tensor  # a row that marks the input's rows that have not been a pivot's
    pivots: Tensor


def _eliminate(a: Tensor) -> _Elimination:
    *batch, height, width = sizes(a)
    steps = height if same_size(height, width) else least(height, width)
    rows, columns = positions(height), positions(width)

    def step(j: Tensor, state: _Elimination) -> _Elimination:
        lower, upper, order, waiting, pivots = state
        column = _column(a, j).mT - _column(upper, j).mT @ lower
        candidates = take_along_axis(arithmetic.abs(column), order.mT, axis=-1)
        best = reductions.argmax(where(rows >= j, candidates, -1), axis=-1, keepdims=True)
        order = swap_rows(order, j, best)
        chosen = _row(order, j)
        pivot, waiting = take_along_axis(column, chosen, axis=-1), waiting & (rows != chosen)
        row = take_along_axis(a, chosen, axis=-2) - take_along_axis(lower, chosen).mT @ upper
        row = where(columns > j, row, where(columns == j, pivot, 0))
        # Below a zero pivot there are only zeros, and nothing to eliminate.
        factors = where(waiting, column, 0) * (1 / where(pivot == 0, 1, pivot))
        lower, upper = _with_row(lower, j, factors), _with_row(upper, j, row)
        return _Elimination(lower, upper, order, waiting, _with_row(pivots, j, best))

    start = _Elimination(
        zeros([*batch, steps, height], a.dtype),
        zeros([*batch, steps, width], a.dtype),
        broadcast_to(positions(height, 1), [*batch, height, 1]),
        filled([*batch, 1, height], True, BOOL),
        zeros([*batch, steps, 1], INT64),
    )
    return start if 0 in a.shape[-2:] else control.fori_loop(0, steps, step, start)


def in_order(x: Tensor, order: Tensor) -> Tensor:
    return take_along_axis(x, broadcast_to(order, [*sizes(x)[:-1], 1]), axis=-2)


def lu(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The factors in one matrix, the pivots, and the rows of `a` in their order, as a column."""
    done, blank, origin = _eliminate(a), zeros(sizes(a), a.dtype), [0] * a.ndim
    lower = write_box(blank, in_order(done.lower.mT, done.order), origin)
    return lower + write_box(blank, done.upper, origin), done.pivots[..., 0], done.order


def order_of(pivots: Tensor) -> Tensor:
    """The rows of a square matrix after these swaps, as a column."""
    swaps, size = pivots[..., None], sizes(pivots)[-1]
    start = broadcast_to(positions(size, 1), sizes(swaps))
    return control.fori_loop(0, size, lambda j, x: swap_rows(x, j, _row(swaps, j)), start)
