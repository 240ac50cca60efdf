"""QR, eigenvalues, singular values and what follows from them, for stacks of matrices.

Those that take `verify` call it with LAPACK's status for each matrix. Without it, a failure is NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anabranch.arrays import reductions
from anabranch.arrays.arguments import as_matrices, most, with_sizes
from anabranch.arrays.dtypes import astype
from anabranch.arrays.linalg.least_squares import LeastSquares, PseudoInverse
from anabranch.arrays.linalg.orthogonal import AnyBasis, Eigh, Qr, Svd, rank_bound
from anabranch.arrays.linalg.stacks import each_matrix, floats, square
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import concat
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.ir.types import is_complex, real_of
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import as_size, reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

Verify = Callable[[Tensor], Any]


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LstsqResult(NamedTuple):
    x: Tensor
    residuals: Tensor
    rank: Tensor
    s: Tensor


def unverified(status: Tensor) -> None:
    """Leaves a failure to show as NaN."""


def _shaped(x: Tensor, like: Tensor, *shape: Any) -> Tensor:
    """`x` with the sizes that it is known to have, which its type may not say."""
    return reshape_to(x, [*sizes(like)[:-2], *shape])


@recordable
def qr(x: Any, /, *, mode: str = "reduced") -> QRResult:
    """Q with orthonormal columns and the upper triangular R, such that Q @ R == x."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', found {mode!r}")
    x = as_matrices(*floats(x))
    (m, n), k = sizes(x)[-2:], rank_bound(x)
    q, r, *rest = each_matrix(Qr(mode == "complete" and not same_size(m, k)), x)
    if not rest:
        return QRResult(_shaped(q, x, m, k), _shaped(r, x, k, n))
    q, r = concat([q, *rest], axis=-1), pad_axis(r, r.ndim - 2, 0, m - k)
    return QRResult(_shaped(q, x, m, m), _shaped(r, x, m, n))


def symmetric_eigen(x: Any, how: Eigh, verify: Verify = unverified) -> list[Tensor]:
    status, *found = each_matrix(how, square(*floats(x)))
    verify(status)
    return found


@recordable
def eigh(x: Any, /) -> EighResult:
    """The eigenvalues in rising order, and the vectors as columns. It reads the lower triangle."""
    return EighResult(*symmetric_eigen(x, Eigh()))


@recordable
def eigvalsh(x: Any, /) -> Tensor:
    """The eigenvalues in rising order. It reads the lower triangle."""
    return symmetric_eigen(x, Eigh(vectors=False))[0]


def singular_values(x: Any, verify: Verify = unverified) -> Tensor:
    x = as_matrices(*floats(x))
    status, s = each_matrix(Svd(vectors=False), x)
    verify(status)
    return _shaped(s, x, rank_bound(x))


def singular_vectors(x: Any, full: bool, verify: Verify = unverified) -> SVDResult:
    x = as_matrices(*floats(x))
    (m, n), k = sizes(x)[-2:], rank_bound(x)

    def completed(thin: Tensor, rest: Tensor, axis: int) -> Tensor:
        if rest.shape[axis] == 0:
            return thin
        is_unique = rest.shape[axis] == 1 and not is_complex(rest.dtype)
        return concat([thin, rest if is_unique else AnyBasis()(rest)[0]], axis=axis)

    def one(a: Tensor) -> list[Tensor]:
        status, s, u, vt, *rest = Svd(full=full and not same_size(m, n))(a)
        if rest:
            u, vt = completed(u, rest[0], 1), completed(vt, rest[1], 0)
        return [status, s, u, vt]

    status, s, u, vt = each_matrix(one, x)
    verify(status)
    width, height = (m, n) if full else (k, k)
    return SVDResult(_shaped(u, x, m, width), _shaped(s, x, k), _shaped(vt, x, height, n))


@recordable
def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """U, S and Vh such that (U * S) @ Vh == x, leaving aside any further columns and rows."""
    return singular_vectors(x, bool(full_matrices))


@recordable
def svdvals(x: Any, /) -> Tensor:
    """The singular values, in falling order."""
    return singular_values(x)


def tolerance(x: Tensor, given: Any) -> Tensor:
    """A relative one, which is by default the rounding error of the singular values."""
    default = most(*sizes(x)[-2:]) * float(np.finfo(x.dtype).eps)
    return astype(to_tensor(default if given is None else given), real_of(x.dtype))


def pseudo_inverse(
    x: Tensor, absolute: Any, relative: Any, verify: Verify = unverified
) -> tuple[Tensor, Tensor]:
    """The inverse and the rank."""

    def one(a: Tensor, *limits: Tensor) -> list[Tensor]:
        return PseudoInverse()(a, *(limit[0, 0] for limit in limits))

    limits = (tolerance(x, each)[..., None, None] for each in (absolute, relative))
    status, inverse, rank = each_matrix(one, x, *limits)
    verify(status)
    return inverse, rank


@recordable
def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    return pseudo_inverse(as_matrices(*floats(x)), 0, rtol)[0]


def count_above(s: Tensor, absolute: Any, relative: Any) -> Tensor:
    """How many of these singular values count."""
    limit = absolute + relative * reductions.reduce(s, "max", -1, False)
    return reductions.count_nonzero(s > limit[..., None], axis=-1)


@recordable
def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The number of singular values above `rtol` times the largest."""
    x = as_matrices(*floats(x))
    return count_above(singular_values(x), 0, tolerance(x, rtol))


def fit(a: Any, b: Any, rcond: Any, verify: Verify, error: type[Exception]) -> LstsqResult:
    """Its residuals are there whatever the rank."""
    a, b = floats(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise error(f"lstsq needs a matrix and one or several vectors, found {a.shape}, {b.shape}")
    message = "found {} right-hand rows for a matrix with {}"
    b = with_sizes(b, [sizes(a)[0], *sizes(b)[1:]], message, error=error)
    columns, relative = b if b.ndim == 2 else b[:, None], tolerance(a, rcond)
    # LAPACK reads a tolerance outside this range as the unit of rounding.
    relative = where((relative > 0) & (relative < 1), relative, np.finfo(a.dtype).eps / 2)
    if is_complex(a.dtype):
        status, inverse, rank = PseudoInverse()(a, relative * 0, relative)
        x, s = inverse @ columns, singular_values(a)
    else:
        status, x, rank, s = LeastSquares()(a, columns, relative)
    verify(status)
    misses = abs(columns - a @ x)
    residuals = reductions.sum(misses * misses, axis=0)
    return LstsqResult(x if b.ndim == 2 else x[:, 0], residuals, rank, _shaped(s, a, rank_bound(a)))


def with_numpys_residuals(found: LstsqResult, rows: Any) -> LstsqResult:
    """There are none unless the columns are independent, and fewer than the rows."""
    columns, (count,) = sizes(found.x)[0], sizes(found.residuals)
    is_tall = rows > columns
    kept = 0 if is_tall is False else as_size(where(is_tall & (found.rank == columns), count, 0))
    return found._replace(residuals=slice_axis(found.residuals, 0, 0, kept))


@recordable
def lstsq(a: Any, b: Any, /, rcond: Any = None) -> LstsqResult:
    """The shortest x that makes a @ x - b least, the sums of squares, the rank and `svdvals(a)`."""
    return with_numpys_residuals(fit(a, b, rcond, unverified, ValueError), sizes(a)[0])
