"""One matrix of a few rows, factored as straight-line arithmetic on its entries.

A loop over so few rows would spend most of its time on masks and indices.
"""

from anabranch.arrays.arithmetic import sqrt
from anabranch.arrays.creation import zeros
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import stack
from anabranch.tracing.tensor import Tensor

_MOST_ROWS = 6

Entries = list[list[Tensor]]


def is_tiny(a: Tensor) -> bool:
    return a.ndim == 2 and 0 < (a.shape[0] or 0) <= _MOST_ROWS


def _entries(a: Tensor) -> Entries:
    places = range(a.shape[0] or 0)
    return [[a[i, j] for j in places] for i in places]


def cholesky(a: Tensor) -> Tensor:
    """From the lower triangle."""
    low = _entries(a)
    for j, pivot_row in enumerate(low):
        for i, row in enumerate(low[j:], j):
            for k in range(j):
                row[j] = row[j] - row[k] * pivot_row[k]
            row[j] = sqrt(row[j]) if i == j else row[j] / pivot_row[j]
        pivot_row[j + 1 :] = [zeros((), a.dtype)] * (len(low) - j - 1)
    return stack([stack(row) for row in low])


def substitute(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    entries = _entries(a)
    return _substitute(entries, [b[..., i, :] for i in range(len(entries))], lower, unit_diagonal)


def _substitute(a: Entries, x: list[Tensor], lower: bool, unit_diagonal: bool) -> Tensor:
    order = list(range(len(a)))[:: 1 if lower else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = x[i] - a[i][j] * x[j]
        x[i] = x[i] if unit_diagonal else x[i] / a[i][i]
    return stack(x, axis=-2)


def solve(a: Tensor, b: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The solution and the pivots. Each row in turn is swapped up if it has the larger pivot.

    It rounds as OpenBLAS does, column by column and with reciprocals, so that the two find the same
    singular matrices to have a zero pivot.
    """
    rows = [[*row, b[..., i, :]] for i, row in enumerate(_entries(a))]

    def reduce_column(j: int) -> None:
        for i, row in enumerate(rows):
            if terms := [row[k] * rows[k][j] for k in range(min(i, j))]:
                row[j] = row[j] - sum(terms[1:], terms[0])

    for j, top in enumerate(rows):
        reduce_column(j)
        for row in rows[j + 1 :]:
            swaps = abs(row[j]) > abs(top[j])
            for k in range(len(row)):
                top[k], row[k] = where(swaps, row[k], top[k]), where(swaps, top[k], row[k])
        for row in rows[j + 1 :]:
            row[j] = row[j] * (1 / top[j])
    reduce_column(len(rows))
    pivots = [row[j] for j, row in enumerate(rows)]
    return _substitute(rows, [row[-1] for row in rows], lower=False, unit_diagonal=False), pivots
