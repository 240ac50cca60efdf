"""Factorisations and solvers for stacks of matrices.

Each is one loop over rows or columns whose steps have fixed shapes: masks stand in for shrinking
slices, so the loop never unrolls and can be differentiated. They suit many small matrices; there
is no blocking for large ones. A singular or indefinite matrix gives NaN or infinity.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from anabranch.ir.types import FLOAT64, INT64
from anabranch.ops import control
from anabranch.ops.arrays import arithmetic, reductions
from anabranch.ops.arrays.arguments import least, static_int, with_sizes
from anabranch.ops.arrays.creation import eye, positions, tril, triu, zeros
from anabranch.ops.arrays.gathering import as_indices, take_along_axis
from anabranch.ops.arrays.linalg.basics import as_matrices, diagonal
from anabranch.ops.arrays.logic import where
from anabranch.ops.arrays.slices import slice_axis, write_box
from anabranch.ops.recording import recordable
from anabranch.ops.shapes import SizeLike, broadcast_shapes, broadcast_to, reshape_to, sizes
from anabranch.ops.tensor import Tensor, to_tensor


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
    return solver(a, broadcast_to(b, [*broadcast_shapes(sizes(a)[:-2], batch), size, columns]))


def _substitute(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool = False) -> Tensor:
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


def _swap_rows(x: Tensor, j: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Swaps row j of each matrix with its own row `other`. Gives the new row j too."""
    rows, picked = positions(sizes(x)[-2], 1), take_along_axis(x, other, axis=-2)
    return where(rows == j, picked, where(rows == other, _row(x, j), x)), picked


@recordable
def lu_factor(a: Any) -> LU:
    """LU with partial pivoting, as SciPy gives it.

    `lu` holds U, and L below the diagonal. Step i swapped row i with row `pivots[..., i]`.
    """
    a = as_matrices(*_floats(a))
    *batch, height, width = sizes(a)
    steps = height if height is width else least(height, width)
    rows, columns = positions(height, 1), positions(width)

    def step(j: Tensor, state: LU) -> LU:
        candidates = where(rows >= j, arithmetic.abs(_column(state.lu, j)), -1)
        best = reductions.argmax(candidates, axis=-2, keepdims=True)
        lu, top = _swap_rows(state.lu, j, best)
        pivot = _column(top, j)
        # Below a zero pivot there are only zeros, and nothing to eliminate.
        factors = where(rows > j, _column(lu, j), 0) / where(pivot == 0, 1, pivot)
        below = where(columns == j, factors, lu - factors * top)
        return LU(where((rows > j) & (columns >= j), below, lu), _with_row(state.pivots, j, best))

    lu, pivots = a, zeros([*batch, steps, 1], INT64)
    if 0 not in a.shape[-2:]:
        lu, pivots = control.fori_loop(0, steps, step, LU(lu, pivots))
    return LU(lu, pivots[..., 0])


def _row_order(pivots: Tensor) -> Tensor:
    """The column of row numbers that the swaps leave."""
    swaps = pivots[..., None]
    start = broadcast_to(positions(sizes(pivots)[-1], 1), sizes(swaps))
    return control.fori_loop(
        0, sizes(pivots)[-1], lambda j, order: _swap_rows(order, j, _row(swaps, j))[0], start
    )


@recordable
def lu_solve(lu_and_pivots: Any, b: Any) -> Tensor:
    """The x with a @ x == b, from `lu_factor(a)`."""
    if not isinstance(lu_and_pivots, list | tuple) or len(lu_and_pivots) != 2:
        raise TypeError("lu_solve needs the pair (lu, pivots) that lu_factor returns")
    pivots = as_indices(lu_and_pivots[1])

    def solver(lu: Tensor, b: Tensor) -> Tensor:
        if pivots.ndim != lu.ndim - 1:
            raise ValueError(f"pivots of shape {pivots.shape} do not fit shape {lu.shape}")
        order = _row_order(with_sizes(pivots, sizes(lu)[:-1]))
        b = take_along_axis(b, broadcast_to(order, [*sizes(b)[:-1], 1]), axis=-2)
        return _substitute(lu, _substitute(lu, b, lower=True, unit_diagonal=True), lower=False)

    return _solving(solver, lu_and_pivots[0], b)


@recordable
def solve(x1: Any, x2: Any, /) -> Tensor:
    """The x with x1 @ x == x2. `x2` is one vector, or matrices whose columns are solved for."""
    return _solving(lambda a, b: lu_solve(lu_factor(a), b), x1, x2)


@recordable
def inv(x: Any, /) -> Tensor:
    """The inverse of each matrix."""
    x, size = _square(*_floats(x))
    return solve(x, eye(size, dtype=x.dtype))


def _signed_pivots(x: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    lu, pivots = lu_factor(x)
    return where(pivots == positions(sizes(pivots)[-1]), diagonal(lu), -diagonal(lu))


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
        swapped, _ = _swap_rows(x.mT, to_tensor(size - 1), first[..., None, None])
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
