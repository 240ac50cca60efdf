"""The pseudo-inverse and least squares of one matrix.

Unlike that of the singular vectors, their derivative is finite where singular values repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.arrays import reductions
from anabranch.arrays.arguments import most
from anabranch.arrays.control import cond
from anabranch.arrays.creation import positions, zeros
from anabranch.arrays.dtypes import astype
from anabranch.arrays.linalg.lapack import (
    BLOCK,
    STATUS,
    Out,
    blank,
    lapack,
    matrix,
    shorter,
    stride,
    workspace,
)
from anabranch.arrays.linalg.orthogonal import Svd, corner, only_if_finite, rank_bound
from anabranch.arrays.linalg.stacks import adjoint
from anabranch.arrays.logic import where
from anabranch.arrays.slices import write_box
from anabranch.ir.types import INT64, TensorType
from anabranch.primitives.composite import Composite
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor

_LEVELS, _LEAF = 32, 25  # the most levels of gelsd's divide and conquer, and its smallest problem


@dataclass(frozen=True)
class PseudoInverse(Composite):
    """Gives the status, the inverse and the rank. Operands: a, and two tolerances.

    A singular value counts if it is above the absolute one plus the relative one times the largest.
    """

    def __str__(self) -> str:
        return "pinv"

    def types(self, a: TensorType, *tolerances: TensorType) -> list[TensorType]:
        return [STATUS, matrix(a, *a.shape[::-1]), STATUS]

    def stage(self, a: Tensor, absolute: Tensor, relative: Tensor) -> list[Tensor]:
        status, s, u, vt = Svd().stage(a)
        counts = s > absolute + relative * reductions.sum(s[:1])
        inverse = (adjoint(vt) * where(counts, 1 / s, 0)) @ adjoint(u)
        return [status, inverse, reductions.count_nonzero(counts)]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], a: Tensor, *_: Any) -> Any:
        da, (p, rank) = tangents[0], results[1:]
        if da is None:
            return [None] * 3
        moved = cond(
            rank == rank_bound(a), lambda: _of_full_rank(da, a, p), lambda: _cut(da, a, rank)
        )
        return [None, moved, None]


def _of_full_rank(da: Tensor, a: Tensor, p: Tensor) -> Tensor:
    """Golub and Pereyra's formula (1973), whose own derivative needs no singular vectors."""
    left, right = (p @ adjoint(p)) @ adjoint(da), (adjoint(da) @ adjoint(p)) @ p
    return left + right - (p @ da + left @ a) @ p - (p @ a) @ right


def _cut(da: Tensor, a: Tensor, rank: Tensor) -> Tensor:
    """The inverse is V f(S) U^T, whose derivative holds the divided differences of f."""
    _, s, u, vt = Svd()(a)
    counts = positions(sizes(s)[0]) < rank
    f, is_mixed = where(counts, 1 / where(counts, s, 1), 0), counts != counts[:, None]
    falling = (f - f[:, None]) / where(is_mixed, s - s[:, None], 1)
    rising = (f + f[:, None]) / where(is_mixed, s + s[:, None], 1)
    falling, rising = (
        where(is_mixed, falling, -f * f[:, None]),
        where(is_mixed, rising, f * f[:, None]),
    )
    right, left = da @ adjoint(vt), adjoint(u) @ da
    inner = adjoint(u) @ right
    within = (falling * (inner + adjoint(inner)) + rising * (inner - adjoint(inner))) / 2
    moved = (u @ within + (right - u @ inner) * f * f) @ vt + (u * f * f) @ (left - inner @ vt)
    return adjoint(moved)


@dataclass(frozen=True)
class LeastSquares(Composite):
    """Gives the status, x, the rank and the singular values. Operands: a, b and a tolerance."""

    def __str__(self) -> str:
        return "lstsq"

    def types(self, a: TensorType, b: TensorType, relative: TensorType) -> list[TensorType]:
        return [STATUS, matrix(a, a.shape[1], b.shape[1]), STATUS, matrix(a, shorter(a))]

    def stage(self, a: Tensor, b: Tensor, relative: Tensor) -> list[Tensor]:
        (m, n), k, columns, dtype = sizes(a), rank_bound(a), sizes(b)[1], a.dtype
        (a, is_finite), (b, has_numbers) = only_if_finite(a), only_if_finite(b)
        count, rows = stride(columns), stride(most(m, n))
        right = write_box(zeros([count, rows], dtype), reshape_to(b, [m, columns]).mT, [0, 0])
        room = (12 + 2 * _LEAF + 8 * _LEVELS + k + count + 2 * BLOCK) * k + (_LEAF + 1) ** 2
        spaces = workspace(dtype, room + BLOCK * (rows + count))
        given = m, n, count, Out(a.mT), stride(m), Out(right), rows, blank(dtype, k), relative
        more = blank(np.int32), *spaces, blank(np.int32, (3 * _LEVELS + 11) * k + 1)
        _, x, s, rank, *_, status = lapack("gelsd", dtype, *given, *more)
        status = where(is_finite, status, -1)
        x = where((status == 0) & has_numbers, corner(x, columns, n).mT, np.nan)
        return [status, x, astype(rank, INT64), where(status == 0, s, np.nan)]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], *operands: Tensor) -> Any:
        (da, db, _), (a, b, relative) = tangents, operands
        found = PseudoInverse()(a, a.dtype.type(0), relative)
        dp = PseudoInverse().jvp([da], found, a)[1]
        terms = [x @ y for x, y in ((dp, b), (found[1], db)) if x is not None and y is not None]
        ds = None if da is None else Svd(vectors=False).jvp([da], (), a)[1]
        return [None, sum(terms[1:], terms[0]) if terms else None, None, ds]
