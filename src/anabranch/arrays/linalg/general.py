"""The eigenproblem of one matrix that need not be symmetric, where its eigenvalues are real."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.arrays import reductions
from anabranch.arrays.gathering import take
from anabranch.arrays.linalg.basics import diagonal
from anabranch.arrays.linalg.factoring import solve
from anabranch.arrays.linalg.lapack import (
    BLOCK,
    STATUS,
    Out,
    blank,
    lapack,
    matrix,
    stride,
    workspace,
)
from anabranch.arrays.linalg.orthogonal import off_diagonal_ratio, only_if_finite
from anabranch.arrays.logic import where
from anabranch.arrays.sorting import argsort
from anabranch.ir.types import TensorType
from anabranch.primitives.composite import Composite
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor

NOT_FINITE, NOT_REAL = -1, -2  # further statuses


@dataclass(frozen=True)
class Eig(Composite):
    """The status, the eigenvalues and perhaps the vectors."""

    vectors: bool = True

    def __str__(self) -> str:
        return "eig"

    def types(self, a: TensorType) -> list[TensorType]:
        return [STATUS, matrix(a, a.shape[0]), *[a] * self.vectors]

    def stage(self, a: Tensor) -> list[Tensor]:
        n, dtype = sizes(a)[0], a.dtype
        a, is_finite = only_if_finite(reshape_to(a, [n, n]))
        given = "N", "V" if self.vectors else "N", n, Out(a.mT), stride(n)
        bases = blank(dtype, 1), 1, blank(dtype, n if self.vectors else 1, n), stride(n)
        spaces = workspace(dtype, (3 + 2 * BLOCK) * n + 2 * BLOCK * BLOCK)
        parts = blank(dtype, n), blank(dtype, n)
        _, real, imaginary, _, vectors, _, status = lapack(
            "geev", dtype, *given, *parts, *bases, *spaces
        )
        status = where((status == 0) & reductions.any(imaginary != 0), NOT_REAL, status)
        status, results = where(is_finite, status, NOT_FINITE), [real, vectors.mT]
        return [status, *(where(status == 0, x, np.nan) for x in results[: 1 + self.vectors])]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], a: Tensor) -> list[Any]:
        _, values, vectors = results if self.vectors else Eig()(a)
        inner = solve(vectors, tangents[0] @ vectors)
        if not self.vectors:
            # LAPACK may list the values in another order when it is not asked for vectors.
            places = argsort(argsort(results[1]))
            return [None, take(diagonal(inner), take(argsort(values), places))]
        moved = vectors @ off_diagonal_ratio(inner, values - values[:, None])
        return [None, diagonal(inner), moved - vectors * reductions.sum(vectors * moved, axis=0)]
