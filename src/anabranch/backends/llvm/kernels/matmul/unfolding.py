"""Left operands whose rows and columns each stand for several axes, as a convolution's do.

Nothing is copied. Element (i, p) lies at `row_offsets[i] + column_offsets[p]`, and those two
tables are made on the stack for one block at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

from anabranch.backends.llvm.emit.emitter import I64, Function, Index, Val, known
from anabranch.backends.llvm.kernels.matmul.operands import Axes, Matrix, Unfolded


@dataclass(frozen=True, eq=False)
class Tabled:
    """A block of an `Unfolded` operand. The tables hold 64-bit offsets in elements."""

    pointer: Val
    row_offsets: Val
    column_offsets: Val


def refolded(a: Unfolded) -> Matrix | Unfolded:
    """Merges the axes that step through memory as one would."""
    rows, columns = _merged(a.rows), _merged(a.columns)
    if len(rows) == len(columns) == 1:
        return Matrix(a.pointer, rows[0][1], columns[0][1])
    return Unfolded(a.pointer, rows, columns)


def _merged(axes: Axes) -> Axes:
    merged: list[tuple[Index, Index]] = []
    for size, stride in axes:
        count, step = known(size), known(stride)
        if count == 1:
            continue
        if (
            merged
            and count is not None
            and step is not None
            and known(merged[-1][1]) == count * step
        ):
            size = merged.pop()[0] * count
        merged.append((size, stride))
    return tuple(merged) or ((1, 1),)


def fill_offsets(f: Function, table: Val, axes: Axes, start: Index, stop: Index) -> None:
    """Writes the offsets of positions `start` to `stop` of `axes`, taken in row-major order."""
    *outer, (size, stride) = axes
    position = f.variable(I64, start)
    with f.while_() as runs:
        first = position.get()
        runs.leave_unless(first < stop)
        # Dividing once for each run of the last axis is what keeps this cheap.
        within, rest = (first % size, first // size) if outer else (first, first)
        offset = within * stride
        for outer_size, outer_stride in reversed(outer[1:]):
            offset, rest = offset + rest % outer_size * outer_stride, rest // outer_size
        if outer:
            offset = offset + rest * outer[0][1]
        count = f.minimum(size - within, stop - first)
        entries = f.offset(table, first - start, I64)
        with f.loop(0, count) as i:
            f.store(entries, offset + i * stride, i)
        position.set(first + count)
