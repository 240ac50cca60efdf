"""Cholesky's and the LU factorisation of one matrix, and solvers, through LAPACK."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anabranch.arrays.arithmetic import conj
from anabranch.arrays.creation import eye, positions, tril, triu, zeros
from anabranch.arrays.dtypes import astype
from anabranch.arrays.linalg import loops
from anabranch.arrays.linalg.lapack import Out, blank, blas, lapack, stride
from anabranch.arrays.linalg.stacks import adjoint
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import concat
from anabranch.arrays.sorting import argsort
from anabranch.ir.types import INT64, TensorType, is_complex
from anabranch.primitives.complex_parts import from_parts, parts
from anabranch.primitives.composite import Composite
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor

_FEWEST_ROWS_TO_HALVE = 400


def symmetric(a: Tensor, lower: bool) -> Tensor:
    """The symmetric matrices that have this triangle of `a`."""
    size = sizes(a)[-1]
    return where((positions(size, 1) >= positions(size)) == lower, a, a.mT)


def hermitian(a: Tensor, lower: bool) -> Tensor:
    """The same with the other triangle conjugated, and a real diagonal."""
    if not is_complex(a.dtype):
        return symmetric(a, lower)
    x, y = parts(a)
    y = tril(y, -1) if lower else triu(y, 1)
    return from_parts(symmetric(x, lower), y - y.mT)


def difference(first: Tensor | None, second: Tensor | None) -> Any:
    """Of two tangents, of which one may be None."""
    return first if second is None else -second if first is None else first - second


def _as_square(a: Tensor, size: Any) -> Tensor:
    """LAPACK believes its sizes, so a stage makes sure of them."""
    return reshape_to(a, [size, size])


@dataclass(frozen=True)
class Cholesky(Composite):
    """NaN from the row on at which it breaks down."""

    upper: bool
    is_portable = True

    def types(self, a: TensorType) -> list[TensorType]:
        return [a]

    def stage(self, a: Tensor) -> list[Tensor]:
        n, side = sizes(a)[0], "L" if self.upper else "U"
        factor, status = lapack("potrf", a.dtype, side, n, Out(_as_square(a, n)), stride(n))
        steps = positions(n) if self.upper else positions(n, 1)
        factor = where(steps >= where(status == 0, n, status - 1), np.nan, factor)
        return [triu(factor) if self.upper else tril(factor)]

    def inline(self, a: Tensor) -> list[Tensor]:
        return [loops.cholesky(a.mT).mT if self.upper else loops.cholesky(a)]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], a: Tensor) -> list[Tensor]:
        if self.upper:
            return [_moved_factor(results[0].mT, tangents[0].mT).mT]
        return [_moved_factor(results[0], tangents[0])]


def _moved_factor(factor: Tensor, moved: Tensor, halvings: int = 2) -> Tensor:
    """The tangent of a lower Cholesky factor, given the lower triangle of its matrix's.

    Halving a large one twice skips most of the zeros, and leaves a quarter of the arithmetic.
    """
    n, divide = factor.shape[0], TriangularSolve(lower=True)
    if n is None or n < _FEWEST_ROWS_TO_HALVE or not halvings:
        inner = divide(factor, adjoint(divide(factor, hermitian(moved, lower=True))[0]))[0]
        return factor @ (tril(inner) * (1 - 0.5 * eye(sizes(inner)[0], dtype=inner.dtype)))
    h = n // 2
    first = _moved_factor(factor[:h, :h], moved[:h, :h], halvings - 1)
    rest = moved[h:, :h] - factor[h:, :h] @ adjoint(first)
    below = adjoint(divide(factor[:h, :h], adjoint(rest))[0])
    cross = below @ adjoint(factor[h:, :h])
    last = _moved_factor(factor[h:, h:], moved[h:, h:] - cross - adjoint(cross), halvings - 1)
    above = concat([first, zeros((h, n - h), first.dtype)], axis=1)
    return concat([above, concat([below, last], axis=1)], axis=0)


@dataclass(frozen=True)
class TriangularSolve(Composite):
    lower: bool
    unit_diagonal: bool = False
    transposed: bool = False
    is_portable = True
    linear_in = 1

    def types(self, a: TensorType, b: TensorType) -> list[TensorType]:
        return [b]

    def stage(self, a: Tensor, b: Tensor) -> list[Tensor]:
        n, columns = sizes(b)
        side, unit = "U" if self.lower else "L", "U" if self.unit_diagonal else "N"
        given = _as_square(a, n), stride(n), Out(b)
        if b.shape[1] == 1:
            return blas("trsv", a.dtype, side, "N" if self.transposed else "T", unit, n, *given, 1)
        options, one = ("R", side, "T" if self.transposed else "N", unit), a.dtype.type(1)
        return blas("trsm", a.dtype, *options, columns, n, one, *given, stride(columns))

    def inline(self, a: Tensor, b: Tensor) -> list[Tensor]:
        a = a.mT if self.transposed else a
        return [loops.substitute(a, b, self.lower != self.transposed, self.unit_diagonal)]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], a: Tensor, b: Tensor) -> Any:
        da, db = tangents
        if da is not None:
            da = tril(da, -self.unit_diagonal) if self.lower else triu(da, +self.unit_diagonal)
            da = (da.mT if self.transposed else da) @ results[0]
        return self(a, difference(db, da))

    def transpose(self, cotangent: Tensor, a: Tensor) -> Tensor:
        return conj(replace(self, transposed=not self.transposed)(a, conj(cotangent))[0])


@dataclass(frozen=True)
class LuFactor(Composite):
    """The factors of a square matrix, and its pivots."""

    is_portable = True

    def types(self, a: TensorType) -> list[TensorType]:
        return [a, TensorType(INT64, a.shape[:1])]

    def stage(self, a: Tensor) -> list[Tensor]:
        n = sizes(a)[0]
        given = Out(_as_square(a, n).mT), stride(n), blank(np.int32, n)
        lu, pivots, _ = lapack("getrf", a.dtype, n, n, *given)
        return [lu.mT, astype(pivots, INT64) - 1]

    def inline(self, a: Tensor) -> Sequence[Tensor]:
        return loops.lu(a)[:2]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], a: Tensor) -> list[Any]:
        """With M = inv(L) P dA inv(U), L moves by L tril(M) and U by triu(M) U.

        The last pivot cancels in that, so it may be zero, as it is for the determinant's sake.
        """
        lu, pivots = results
        unit = eye(sizes(lu)[0], dtype=lu.dtype)
        upper = where((unit == 1) & (lu == 0), 1, triu(lu))
        left = TriangularSolve(True, True)(lu, loops.in_order(tangents[0], loops.order_of(pivots)))
        below = tril(TriangularSolve(False, False, True)(upper, left[0].mT)[0].mT, -1)
        return [(tril(lu, -1) + unit) @ below + triu(left[0] - below @ triu(lu)), None]


@dataclass(frozen=True)
class Solve(Composite):
    """Its operands are a, what `LuFactor` gave for it, and b. Only the derivative looks at a."""

    transposed: bool = False
    is_portable = True
    linear_in = 3

    def types(self, *operands: TensorType) -> list[TensorType]:
        return [operands[-1]]

    def stage(self, a: Tensor, lu: Tensor, pivots: Tensor, b: Tensor) -> list[Tensor]:
        n, columns = sizes(b)
        factors = _as_square(lu, n).mT, stride(n), astype(reshape_to(pivots, [n]) + 1, np.int32)
        how = "T" if self.transposed else "N"
        return [lapack("getrs", a.dtype, how, n, columns, *factors, Out(b.mT), stride(n))[0].mT]

    def inline(self, a: Tensor, lu: Tensor, pivots: Tensor, b: Tensor) -> list[Tensor]:
        order = loops.order_of(pivots)
        if self.transposed:
            b = loops.substitute(lu.mT, loops.substitute(lu.mT, b, True, False), False, True)
            return [loops.in_order(b, argsort(order, axis=0))]
        b = loops.substitute(lu, loops.in_order(b, order), True, True)
        return [loops.substitute(lu, b, False, False)]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], *operands: Tensor) -> Any:
        da, *_, db = tangents
        moved = None if da is None else (da.mT if self.transposed else da) @ results[0]
        return self(*operands[:-1], difference(db, moved))

    def transpose(self, cotangent: Tensor, *others: Tensor) -> Tensor:
        return conj(Solve(not self.transposed)(*others, conj(cotangent))[0])
