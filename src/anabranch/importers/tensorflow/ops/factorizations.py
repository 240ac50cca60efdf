"""Factorizations of matrices, and linear systems."""

from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.control import cond, fori_loop
from anabranch.arrays.creation import positions
from anabranch.arrays.linalg.banded import BandedSolve
from anabranch.arrays.linalg.stacks import each_matrix
from anabranch.arrays.slices import pad_axis
from anabranch.importers.tensorflow.ops.common import ensure, single
from anabranch.importers.tensorflow.ops.derivatives import with_tangent
from anabranch.importers.tensorflow.ops.matrices import adjoint_if, matrices, matrix_diagonal
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.ir.types import is_complex
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor


def _adjoint(x: Tensor) -> Tensor:
    return adjoint_if(x, True)


def _ensure_invertible(result: Tensor, *inputs: Tensor) -> Tensor:
    """`linalg` answers a singular matrix with infinity or NaN, and TensorFlow with an error."""
    sound = xp.all(xp.isfinite(result))
    for x in inputs:
        sound = sound | ~xp.all(xp.isfinite(x))
    return ensure(sound, result, "the matrix is not invertible")


@op("Cholesky", "input: T -> output: T")
def cholesky(x: Tensor) -> Tensor:
    symmetric = with_tangent(lambda x: x, lambda _, x, dx: (dx + _adjoint(dx)) / 2)(matrices(x))
    factor = xp.linalg.cholesky(symmetric)
    failed = xp.any(~(xp.real(matrix_diagonal(factor)) > 0), axis=-1)
    return xp.tril(xp.where(failed[..., None, None], xp.nan, factor))


@op("Qr", "input: T -> q: T, r: T")
def qr(x: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, Tensor]:
    return xp.linalg.qr(matrices(x), mode="complete" if full_matrices else "reduced")


@op("Svd", "input: T -> s: T, u: T, v: T")
def svd(x: Tensor, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Tensor, ...]:
    if not compute_uv:
        values = xp.astype(xp.linalg.svdvals(matrices(x)), x.dtype)
        return values, *[xp.zeros((0,), dtype=x.dtype)] * 2
    left, values, right = xp.linalg.svd(matrices(x), full_matrices=full_matrices)
    return xp.astype(values, x.dtype), left, _adjoint(right)


@op("SelfAdjointEigV2", "input: T -> e: T, v: T")
def eigh(x: Tensor, *, compute_v: bool = True) -> tuple[Tensor, Tensor]:
    """TensorFlow's gradient is that of the lower triangle, which alone is read."""
    symmetric = xp.tril(matrices(x)) + _adjoint(xp.tril(x, k=-1))
    if compute_v:
        values, vectors = xp.linalg.eigh(symmetric)
        return xp.astype(values, x.dtype), vectors
    return xp.astype(xp.linalg.eigvalsh(symmetric), x.dtype), xp.zeros((0,), dtype=x.dtype)


@op("MatrixSquareRoot", "input: T -> output: T")
def square_root(x: Tensor) -> Tensor:
    """By eigenvalues, in double precision. A real matrix with a negative one gives NaN."""

    def decomposed(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, vectors = xp.linalg.eig(xp.astype(matrices(x), xp.complex128))
        return xp.sqrt(values)[..., None, :], vectors, xp.linalg.inv(vectors)

    def narrowed(z: Tensor) -> Tensor:
        return xp.astype(z if is_complex(x.dtype) else xp.real(z), x.dtype)

    def root(x: Tensor) -> Tensor:
        roots, vectors, inverse = decomposed(x)
        found, scale = (vectors * roots) @ inverse, xp.linalg.matrix_norm(x, keepdims=True)
        is_off = xp.linalg.matrix_norm(found @ found - x, keepdims=True) > 1e-9 * scale
        is_sound = ~xp.any(is_off) & (xp.all(xp.isfinite(found)) | ~xp.all(xp.isfinite(x)))
        found = ensure(is_sound, found, "the root of a defective matrix is not implemented")
        lost = xp.linalg.matrix_norm(found - narrowed(found), keepdims=True)
        return xp.where(lost > 1e-6 * xp.sqrt(scale), xp.nan, narrowed(found))

    def tangent(_: Tensor, x: Tensor, dx: Tensor) -> Tensor:
        roots, vectors, inverse = decomposed(x)
        return narrowed(vectors @ (inverse @ dx @ vectors / (roots + roots.mT)) @ inverse)

    return with_tangent(root, tangent)(x)


@op("MatrixInverse", "input: T -> output: T")
def inverse(x: Tensor, *, adjoint: bool = False) -> Tensor:
    return _ensure_invertible(xp.linalg.inv(adjoint_if(x, adjoint)), x)


@op("MatrixSolve", "matrix: T, rhs: T -> output: T")
def solve(x: Tensor, rhs: Tensor, *, adjoint: bool = False) -> Tensor:
    return _ensure_invertible(xp.linalg.solve(adjoint_if(x, adjoint), matrices(rhs)), x, rhs)


@op("MatrixTriangularSolve", "matrix: T, rhs: T -> output: T")
def solve_triangular(
    x: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    x = xp.conj(x) if adjoint else x
    return xp.linalg.triangular_solve(matrices(x), matrices(rhs), lower, adjoint)


@op("MatrixDeterminant", "input: T -> output: T")
def determinant(x: Tensor) -> Tensor:
    return xp.linalg.det(matrices(x))


@op("LogMatrixDeterminant", "input: T -> sign: T, log_abs_determinant: T")
def log_determinant(x: Tensor) -> tuple[Tensor, Tensor]:
    sign, magnitude = xp.linalg.slogdet(matrices(x))
    return sign, xp.astype(magnitude, x.dtype)


@op("Lu", "input: T -> lu: T, p: output_idx_type=int32")
def lu(x: Tensor, *, output_idx_type: Any = xp.int32) -> tuple[Tensor, Tensor]:
    if is_complex(x.dtype):  # LAPACK would choose other pivots
        raise UnsupportedError("Lu on complex numbers is not implemented")
    factors, pivots = xp.linalg.lu_factor(matrices(x))
    factors = ensure(xp.all(matrix_diagonal(factors) != 0), factors, "the matrix is not invertible")
    rows = positions(sizes(x)[-1])

    def swap(at: Tensor, order: Tensor) -> Tensor:
        other = pivots[..., at][..., None]
        source = xp.where(rows == at, other, xp.where(rows == other, at, rows))
        return xp.take_along_axis(order, source, axis=-1)

    order = fori_loop(0, sizes(x)[-1], swap, xp.broadcast_to(rows, sizes(pivots)))
    return factors, xp.astype(order, output_idx_type)


@op("MatrixSolveLs", "matrix: T, rhs: T, l2_regularizer: float64 -> output: T")
def least_squares(x: Tensor, rhs: Tensor, weight: Tensor, *, fast: bool = True) -> Tensor:
    """The slow way ignores the regularizer. The fast one solves the smaller normal equations."""
    height, width = sizes(matrices(x))[-2:]
    rhs = ensure_sizes(rhs, (*sizes(x)[:-1], *sizes(rhs)[-1:]), "rhs")
    if not fast:
        return xp.linalg.pinv(x) @ rhs
    weight = xp.astype(xp.maximum(single(weight, "l2_regularizer"), 0), x.dtype)

    def normal(gram: Tensor, b: Tensor) -> Tensor:
        factor = cholesky(gram + weight * xp.eye(sizes(gram)[-1], dtype=x.dtype))
        half = solve_triangular(_ensure_invertible(factor, x), b)
        return solve_triangular(factor, half, adjoint=True)

    return cond(
        height >= width,
        lambda: normal(_adjoint(x) @ x, _adjoint(x) @ rhs),
        lambda: _adjoint(x) @ normal(x @ _adjoint(x), rhs),
    )


def _bands(diagonals: Tensor, rhs: Tensor) -> Tensor:
    return ensure_sizes(diagonals, (*sizes(rhs)[:-2], 3, sizes(matrices(rhs))[-2]), "the diagonals")


@op("TridiagonalSolve", "diagonals: T, rhs: T -> output: T", ignores="partial_pivoting")
def solve_tridiagonal(
    diagonals: Tensor, rhs: Tensor, *, perturb_singular: Literal[False] = False
) -> Tensor:
    """A singular matrix gives NaN. LAPACK stores the diagonals by columns, and not by rows."""
    above, main, below = xp.unstack(_bands(diagonals, rhs), axis=-2)
    bands = xp.stack([xp.roll(above, 1, axis=-1), main, xp.roll(below, -1, axis=-1)], axis=-2)
    return each_matrix(BandedSolve(1, 1), bands, rhs)[0]


@op("TridiagonalMatMul", "superdiag: T, maindiag: T, subdiag: T, rhs: T -> output: T")
def tridiagonal_product(above: Tensor, main: Tensor, below: Tensor, rhs: Tensor) -> Tensor:
    above, main, below = xp.unstack(_bands(xp.concat([above, main, below], axis=-2), rhs), axis=-2)
    axis = rhs.ndim - 2
    upper = pad_axis(above[..., :-1, None] * rhs[..., 1:, :], axis, 0, 1)
    return (
        main[..., None] * rhs
        + upper
        + pad_axis(below[..., 1:, None] * rhs[..., :-1, :], axis, 1, 0)
    )
