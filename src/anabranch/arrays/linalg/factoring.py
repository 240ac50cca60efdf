"""Factorisations and solvers for stacks of matrices.

Each is one loop over rows or columns whose steps have fixed shapes: masks stand in for shrinking
slices, so the loop never unrolls and can be differentiated. They suit many small matrices; there
is no blocking for large ones. A singular or indefinite matrix gives NaN or infinity.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from anabranch.arrays import arithmetic, control, reductions
from anabranch.arrays.arguments import as_matrices, least, static_int, with_sizes
from anabranch.arrays.creation import eye, positions, tril, triu, zeros
from anabranch.arrays.gathering import as_indices, take_along_axis
from anabranch.arrays.linalg import tiny
from anabranch.arrays.linalg.basics import diagonal
from anabranch.arrays.logic import where
from anabranch.arrays.slices import slice_axis, write_box
from anabranch.ir.types import BOOL, FLOAT64, INT64
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import (
    SizeLike,
    broadcast_shapes,
    broadcast_to,
    filled,
    reshape_to,
    same_size,
    sizes,
)
from anabranch.tracing.tensor import Tensor


def _floats(*operands: Any) -> list[Tensor]:
    return arithmetic.as_floats(*operands, smallest=FLOAT64)


def _square(x: Any) -> tuple[Tensor, SizeLike]:
    x = as_matrices(x)
    *batch, rows, _ = sizes(x)
    x = with_sizes(
        x, [*batch, rows, rows], "expected square matrices, found {} columns and {} rows"
    )
    size = sizes(x)[-1]
    return reshape_to(x, [*batch, size, size]), size


def _row(x: Tensor, index: Any) -> Tensor:
    return slice_axis(x, x.ndim - 2, index, 1)


def _column(x: Tensor, index: Any) -> Tensor:
    return slice_axis(x, x.ndim - 1, index, 1)


def _with_row(x: Tensor, index: Any, row: Tensor) -> Tensor:
    return write_box(x, row, [0] * (x.ndim - 2) + [index, 0])


@recordable
def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.mT == x, or its transpose. It reads only that triangle."""
    x, size = _square(*_floats(x))
    if tiny.is_tiny(x):
        return tiny.cholesky(x.mT).mT if upper else tiny.cholesky(x)
    source, columns = x if upper else x.mT, positions(size)

    # The transpose is what is built, as its rows are contiguous.
    def step(j: Tensor, factor: Tensor) -> Tensor:
        row = where(columns >= j, _row(source, j), 0) - _column(factor, j).mT @ factor
        root = arithmetic.sqrt(_column(row, j))
        return _with_row(factor, j, where(columns > j, row / root, where(columns == j, root, 0)))

    factor = control.fori_loop(0, size, step, zeros(sizes(x), x.dtype))
    return factor if upper else factor.mT


def _solving(solver: Callable[[Tensor, Tensor], Tensor], a: Any, b: Any) -> Tensor:
    """Calls `solver` on square matrices and on right-hand sides that have the whole batch."""
    a, b = _floats(a, b)
    a, size = _square(a)
    if b.ndim == 1:
        return _solving(solver, a, b[:, None])[..., 0]
    *batch, _, columns = sizes(as_matrices(b))
    b = with_sizes(b, [*batch, size, columns], "found {} right-hand rows for a matrix of size {}")
    batch = [*broadcast_shapes(sizes(a)[:-2], batch)]
    # Unknown sizes are settled once, here. A matrix that the batch shares is still factored once.
    own = zip(a.shape[:-2], batch[len(batch) - (a.ndim - 2) :], strict=True)
    a = broadcast_to(a, [*(1 if mine == 1 else common for mine, common in own), size, size])
    return solver(a, broadcast_to(b, [*batch, size, columns]))


def _substitute(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool = False) -> Tensor:
    if tiny.is_tiny(a):
        return tiny.substitute(a, b, lower, unit_diagonal)
    size = sizes(a)[-1]
    off_diagonal = tril(a, -1) if lower else triu(a, 1)

    def step(trip: Tensor, x: Tensor) -> Tensor:
        j = trip if lower else (size - 1) - trip
        row = _row(b, j) - _row(off_diagonal, j) @ x
        row = row if unit_diagonal else row / _column(_row(a, j), j)
        return _with_row(x, j, row)

    return control.fori_loop(0, size, step, zeros(sizes(b), b.dtype))


@recordable
def triangular_solve(a: Any, b: Any, lower: bool = True, transpose_a: bool = False) -> Tensor:
    """The x with a @ x == b, or a.mT @ x == b. It reads only one triangle of `a`."""
    if transpose_a:
        return _solving(lambda a, b: _substitute(a.mT, b, not lower), a, b)
    return _solving(lambda a, b: _substitute(a, b, lower), a, b)


class LU(NamedTuple):
    lu: Tensor
    pivots: Tensor


def _swap_rows(x: Tensor, j: Any, other: Tensor) -> Tensor:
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
        order = _swap_rows(order, j, best)
        chosen = _row(order, j)
        pivot, waiting = take_along_axis(column, chosen, axis=-1), waiting & (rows != chosen)
        row = take_along_axis(a, chosen, axis=-2) - take_along_axis(lower, chosen).mT @ upper
        row = where(columns > j, row, where(columns == j, pivot, 0))
        # Below a zero pivot there are only zeros, and nothing to eliminate.
        factors = where(waiting, column, 0) / where(pivot == 0, 1, pivot)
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


def _in_order(x: Tensor, order: Tensor) -> Tensor:
    return take_along_axis(x, broadcast_to(order, [*sizes(x)[:-1], 1]), axis=-2)


@recordable
def lu_factor(a: Any) -> LU:
    """LU with partial pivoting, as SciPy gives it.

    `lu` holds U, and L below the diagonal. Step i swapped row i with row `pivots[..., i]`.
    """
    a = as_matrices(*_floats(a))
    done, blank, origin = _eliminate(a), zeros(sizes(a), a.dtype), [0] * a.ndim
    lower = write_box(blank, _in_order(done.lower.mT, done.order), origin)
    return LU(lower + write_box(blank, done.upper, origin), done.pivots[..., 0])


def _solve_factored(lower: Tensor, upper: Tensor, order: Tensor, b: Tensor) -> Tensor:
    halfway = _substitute(lower, _in_order(b, order), lower=True, unit_diagonal=True)
    return _substitute(upper, halfway, lower=False)


@recordable
def lu_solve(lu_and_pivots: Any, b: Any) -> Tensor:
    """The x with a @ x == b, from `lu_factor(a)`."""
    if not isinstance(lu_and_pivots, list | tuple) or len(lu_and_pivots) != 2:
        raise TypeError("lu_solve needs the pair (lu, pivots) that lu_factor returns")
    pivots = as_indices(lu_and_pivots[1])

    def solver(lu: Tensor, b: Tensor) -> Tensor:
        if pivots.ndim != lu.ndim - 1:
            raise ValueError(f"pivots of shape {pivots.shape} do not fit shape {lu.shape}")
        size = sizes(lu)[-1]
        swaps = with_sizes(pivots, [*sizes(pivots)[:-1], size])[..., None]
        swaps = broadcast_to(swaps, [*sizes(lu)[:-1], 1])
        start = broadcast_to(positions(size, 1), sizes(swaps))
        order = control.fori_loop(0, size, lambda j, x: _swap_rows(x, j, _row(swaps, j)), start)
        return _solve_factored(lu, lu, order, b)

    return _solving(solver, lu_and_pivots[0], b)


@recordable
def solve(x1: Any, x2: Any, /) -> Tensor:
    """The x with x1 @ x == x2. `x2` is one vector, or matrices whose columns are solved for."""

    def solver(a: Tensor, b: Tensor) -> Tensor:
        if tiny.is_tiny(a):
            return tiny.solve(a, b)
        done = _eliminate(a)
        return _solve_factored(_in_order(done.lower.mT, done.order), done.upper, done.order, b)

    return _solving(solver, x1, x2)


@recordable
def inv(x: Any, /) -> Tensor:
    """The inverse of each matrix."""
    x, size = _square(*_floats(x))
    return solve(x, eye(size, dtype=x.dtype))


def _signed_pivots(x: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    done = _eliminate(x)
    unswapped = done.pivots[..., 0] == positions(sizes(x)[-1])
    return where(unswapped, diagonal(done.upper), -diagonal(done.upper))


@recordable
def det(x: Any, /) -> Tensor:
    """The determinant of each matrix."""
    x, size = _square(*_floats(x))
    factors = _signed_pivots(x)
    vanish = factors[..., :-1] == 0

    # Elimination skips a column with a zero pivot, which loses part of the derivative, unless
    # that column is the last. So it is moved there.
    def with_zero_pivot_last() -> Tensor:
        first = reductions.argmax((factors == 0) | (positions(size) == size - 1), axis=-1)
        swapped = _swap_rows(x.mT, size - 1, first[..., None, None])
        moved = reductions.prod(_signed_pivots(swapped.mT), axis=-1)
        moved = where(first == size - 1, moved, -moved)
        singular = reductions.any(vanish, axis=-1)
        return where(singular, moved - arithmetic.stop_gradient(moved), moved)

    if x.shape[-1] in (0, 1):
        return reductions.prod(factors, axis=-1)
    return control.cond(
        reductions.any(vanish), with_zero_pivot_last, lambda: reductions.prod(factors, axis=-1)
    )


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@recordable
def slogdet(x: Any, /) -> SignAndLog:
    """The sign of each determinant, and the logarithm of its magnitude."""
    factors = _signed_pivots(_square(*_floats(x))[0])
    sign = reductions.prod(arithmetic.sign(factors), axis=-1)
    return SignAndLog(sign, reductions.sum(arithmetic.log(arithmetic.abs(factors)), axis=-1))


@recordable
def matrix_power(x: Any, n: int, /) -> Tensor:
    """Each matrix multiplied by itself `n` times. A negative `n` inverts it first."""
    (x, size), n = _square(x), static_int(n, "n")
    if n == 0:
        return broadcast_to(eye(size, dtype=x.dtype), sizes(x))
    result = x = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        result = result @ x if bit == "1" else result
    return result
