"""Banded systems, in SciPy's storage: `bands[upper + i - j, j]` is the entry in row i, column j."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.arrays.arithmetic import conj
from anabranch.arrays.creation import positions, zeros
from anabranch.arrays.linalg.direct import difference
from anabranch.arrays.linalg.lapack import Out, blank, lapack, stride
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import concat, roll, stack
from anabranch.ir.types import TensorType
from anabranch.primitives.composite import Composite
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor


def _shifted(x: Tensor, places: int) -> Tensor:
    """x[i - places] along the first axis, with zeros where there is none."""
    sources = positions(sizes(x)[0], x.ndim - 1) - places
    return where((sources >= 0) & (sources < sizes(x)[0]), roll(x, places, axis=0), 0)


@dataclass(frozen=True)
class BandedSolve(Composite):
    """NaN for a singular matrix."""

    lower: int
    upper: int
    linear_in = 1

    def __str__(self) -> str:
        return "solve_banded"

    @property
    def offsets(self) -> range:
        """i - j for each row of the storage."""
        return range(-self.upper, self.lower + 1)

    def types(self, bands: TensorType, b: TensorType) -> list[TensorType]:
        return [b]

    def stage(self, bands: Tensor, b: Tensor) -> list[Tensor]:
        (n, columns), right = sizes(b), (Out(b.mT), stride(sizes(b)[0]))
        bands = reshape_to(bands, [len(self.offsets), n])
        if self.lower == self.upper == 1:
            rows = Out(bands[2]), Out(bands[1]), Out(bands[0, 1:])
            *_, x, status = lapack("gtsv", b.dtype, n, columns, *rows, *right)
        else:
            room = concat([zeros([self.lower, n], b.dtype), bands])  # pivoting widens the band
            given = Out(room.mT), sizes(room)[0], blank(np.int32, n), *right
            *_, x, status = lapack("gbsv", b.dtype, n, self.lower, self.upper, columns, *given)
        return [where(status == 0, x.mT, np.nan)]

    def jvp(self, tangents: Sequence[Any], results: Sequence[Tensor], *operands: Tensor) -> Any:
        moved, db = tangents
        if moved is not None:
            rows = enumerate(self.offsets)
            moved = sum(_shifted(moved[at, :, None] * results[0], offset) for at, offset in rows)
        return self(operands[0], difference(db, moved))

    def transpose(self, cotangent: Tensor, bands: Tensor) -> Tensor:
        rows = [_shifted(bands[at], offset) for at, offset in enumerate(self.offsets)]
        return BandedSolve(self.upper, self.lower)(conj(stack(rows[::-1])), cotangent)[0]
