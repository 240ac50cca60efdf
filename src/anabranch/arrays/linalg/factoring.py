"""Factorisations and solvers for stacks of square matrices.

One matrix of a few rows is straight-line code, a stack of small ones is a loop over rows, and
anything larger goes to LAPACK. A singular or indefinite matrix gives NaN or infinity.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from anabranch.arrays import arithmetic, control, reductions
from anabranch.arrays.arguments import as_matrices, product, static_int, with_sizes
from anabranch.arrays.creation import eye, positions
from anabranch.arrays.gathering import as_indices
from anabranch.arrays.linalg import direct, loops, tiny
from anabranch.arrays.linalg.basics import diagonal
from anabranch.arrays.linalg.stacks import each_matrix, floats, square
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import moveaxis
from anabranch.arrays.sorting import argsort
from anabranch.ir.types import is_complex
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import broadcast_shapes, broadcast_to, reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor

Solver = Callable[[Tensor, Tensor], Tensor]
_MOST_INLINE_ROWS = 16


def _is_large(a: Tensor) -> bool:
    return a.shape[-1] is None or a.shape[-1] > _MOST_INLINE_ROWS


@recordable
def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L^H == x, or else L^H. It reads only that triangle."""
    x = square(*floats(x))
    if _is_large(x) or is_complex(x.dtype):
        return each_matrix(direct.Cholesky(upper), x)[0]
    factor = tiny.cholesky if tiny.is_tiny(x) else loops.cholesky
    return factor(x.mT).mT if upper else factor(x)


def solving(solver: Solver, a: Any, b: Any) -> Tensor:
    """Calls `solver` on square matrices and on right-hand sides that have the whole batch."""
    a, b = floats(a, b)
    a = square(a)
    if b.ndim == 1:
        return solving(solver, a, b[:, None])[..., 0]
    (*batch, _, columns), size = sizes(as_matrices(b)), sizes(a)[-1]
    b = with_sizes(b, [*batch, size, columns], "found {} right-hand rows for a matrix of size {}")
    if a.ndim == 2 and batch and _is_large(a):
        joined = reshape_to(moveaxis(b, -2, 0), [size, product([*batch, columns])])
        return moveaxis(reshape_to(solver(a, joined), [size, *batch, columns]), 0, -2)
    batch = [*broadcast_shapes(sizes(a)[:-2], batch)]
    # Unknown sizes are settled once, here. A matrix that the batch shares is still factored once.
    own = zip(a.shape[:-2], batch[len(batch) - (a.ndim - 2) :], strict=True)
    a = broadcast_to(a, [*(1 if mine == 1 else common for mine, common in own), size, size])
    return solver(a, broadcast_to(b, [*batch, size, columns]))


def substitute(
    a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool = False, transposed: bool = False
) -> Tensor:
    if _is_large(a):
        return each_matrix(direct.TriangularSolve(lower, unit_diagonal, transposed), a, b)[0]
    inline = tiny.substitute if tiny.is_tiny(a) else loops.substitute
    return inline(a.mT if transposed else a, b, lower != transposed, unit_diagonal)


@recordable
def triangular_solve(a: Any, b: Any, lower: bool = True, transpose_a: bool = False) -> Tensor:
    """The x with a @ x == b, or a.mT @ x == b. It reads only one triangle of `a`."""
    return solving(lambda a, b: substitute(a, b, bool(lower), False, bool(transpose_a)), a, b)


class LU(NamedTuple):
    lu: Tensor
    pivots: Tensor


@recordable
def lu_factor(a: Any) -> LU:
    """LU with partial pivoting, as SciPy gives it.

    `lu` holds U, and L below the diagonal. Step i swapped row i with row `pivots[..., i]`.
    """
    a = as_matrices(*floats(a))
    if is_complex(a.dtype):  # only LAPACK picks the pivots as SciPy does
        return LU(*each_matrix(direct.LuFactor(), square(a, error=UnsupportedError)))
    if _is_large(a) and same_size(*sizes(a)[-2:]):
        return LU(*each_matrix(direct.LuFactor(), a))
    return LU(*loops.lu(a)[:2])


def solve_factored(lu: Any, pivots: Any, b: Any, transposed: bool = False) -> Tensor:
    pivots = as_indices(pivots)

    def solver(lu: Tensor, b: Tensor) -> Tensor:
        if pivots.ndim != lu.ndim - 1:
            raise ValueError(f"pivots of shape {pivots.shape} do not fit shape {lu.shape}")
        swaps = with_sizes(pivots, [*sizes(pivots)[:-1], sizes(lu)[-1]])
        order = loops.order_of(broadcast_to(swaps, sizes(lu)[:-1]))
        if not transposed:
            return substitute(lu, substitute(lu, loops.in_order(b, order), True, True), False)
        shuffled = substitute(lu, substitute(lu, b, False, False, True), True, True, True)
        return loops.in_order(shuffled, argsort(order, axis=-2))

    return solving(solver, lu, b)


@recordable
def lu_solve(lu_and_pivots: Any, b: Any) -> Tensor:
    """The x with a @ x == b, from `lu_factor(a)`."""
    if not isinstance(lu_and_pivots, list | tuple) or len(lu_and_pivots) != 2:
        raise TypeError("lu_solve needs the pair (lu, pivots) that lu_factor returns")
    return solve_factored(lu_and_pivots[0], lu_and_pivots[1], b)


def solve_and_test(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """The solution, and whether no pivot of any matrix was zero."""
    pivots: list[Tensor] = []

    def large(a: Tensor, b: Tensor) -> list[Tensor]:
        lu, swaps = direct.LuFactor()(arithmetic.stop_gradient(a))
        return [*direct.Solve()(a, lu, swaps, b), diagonal(lu)]

    def solver(a: Tensor, b: Tensor) -> Tensor:
        if _is_large(a):
            x, *pivots[:] = each_matrix(large, a, b)
        elif tiny.is_tiny(a):
            x, pivots[:] = tiny.solve(a, b)
        else:
            lu, _, order = loops.lu(a)
            pivots[:] = [diagonal(lu)]
            x = substitute(lu, substitute(lu, loops.in_order(b, order), True, True), False)
        return x

    x = solving(solver, a, b)
    return x, functools.reduce(operator.and_, (reductions.all(each != 0) for each in pivots))


@recordable
def solve(x1: Any, x2: Any, /) -> Tensor:
    """The x with x1 @ x == x2. `x2` is one vector, or matrices whose columns are solved for."""
    return solve_and_test(x1, x2)[0]


def identity_like(x: Tensor) -> Tensor:
    return eye(sizes(x)[-1], dtype=x.dtype)


@recordable
def inv(x: Any, /) -> Tensor:
    """The inverse of each matrix."""
    x = square(*floats(x))
    return solve(x, identity_like(x))


def _signed_pivots(x: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    lu, pivots = lu_factor(x)
    return where(pivots == positions(sizes(x)[-1]), diagonal(lu), -diagonal(lu))


@recordable
def det(x: Any, /) -> Tensor:
    """The determinant of each matrix."""
    x = square(*floats(x))
    size, factors = sizes(x)[-1], _signed_pivots(x)
    vanish = factors[..., :-1] == 0

    # Elimination skips a column with a zero pivot, which loses part of the derivative, unless
    # that column is the last. So it is moved there.
    def with_zero_pivot_last() -> Tensor:
        first = reductions.argmax((factors == 0) | (positions(size) == size - 1), axis=-1)
        swapped = loops.swap_rows(x.mT, size - 1, first[..., None, None])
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
    factors = _signed_pivots(square(*floats(x)))
    sign = reductions.prod(arithmetic.sign(factors), axis=-1)
    return SignAndLog(sign, reductions.sum(arithmetic.log(arithmetic.abs(factors)), axis=-1))


@recordable
def matrix_power(x: Any, n: int, /) -> Tensor:
    """Each matrix multiplied by itself `n` times. A negative `n` inverts it first."""
    x, n = square(x), static_int(n, "n")
    if n == 0:
        return broadcast_to(identity_like(x), sizes(x))
    result = x = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        result = result @ x if bit == "1" else result
    return result
