"""The register-tiled kernel, and the choice of its shape.

A tile of the result stays in registers while each step along k adds an outer product: a row of
`b`, in vectors, times each element of a column of `a`. Sizes and strides are arguments, so a
module needs only one kernel for each shape of tile.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

from anabranch.backends.native.llvm.emitter import (
    BOOL,
    I64,
    PTR,
    Function,
    Index,
    Type,
    Val,
    Variable,
    known,
)
from anabranch.backends.native.llvm.host import Host
from anabranch.backends.native.matmul.lanes import lanes_for
from anabranch.backends.native.matmul.operands import Matrix

# More rows than this would run out of registers for their addresses.
_MOST_ROWS = 8
_MOST_VECTORS = 8
# A further kernel takes time to compile, so it must save this share of the run time.
_KERNEL_PENALTY = 0.03


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    type: Type

    @property
    def width(self) -> int:
        return self.vectors * self.type.lanes


@cache
def choose_tile(
    target: Host, element: Type, m: int | None, n: int | None, vectors: int | None = None
) -> Tile:
    """The tile that covers an m by n result soonest. None is a size that is not known."""
    type = element.vector(lanes_for(target.lanes(element), n))
    across = 840 if n is None else max(1, -(-n // type.lanes))
    down = 840 if m is None else max(1, m)
    spare = 1 if target.has_fma else 2

    def cost(shape: tuple[int, int]) -> float:
        kinds = [
            times * repeats * _step_cycles(rows, width)
            for rows, times in ((shape[0], down // shape[0]), (down % shape[0], 1))
            for width, repeats in ((shape[1], across // shape[1]), (across % shape[1], 1))
            if rows and width
        ]
        return sum(kinds) * (1 + _KERNEL_PENALTY * len(kinds))

    shapes = [
        (rows, width)
        for width in ([vectors] if vectors else range(1, min(across, _MOST_VECTORS) + 1))
        for rows in range(1, min(down, _MOST_ROWS) + 1)
        if rows * width + (width if rows > 1 else 0) + spare <= target.vector_registers
    ]
    return Tile(*min(shapes, key=cost), type)


def _step_cycles(rows: int, vectors: int) -> float:
    """A step is bound by two FMAs a cycle, by their latency, or by reading `b` from L2."""
    loads = rows + vectors
    return max(rows * vectors / 2, 4 / _copies(rows, vectors), 1.5 * vectors) + 0.15 * loads + 0.3


def _copies(rows: int, vectors: int) -> int:
    """A small tile needs several sums for each element to hide the latency of an addition."""
    return max(1, min(4, 8 // (rows * vectors)))


def multiply_panel(
    f: Function,
    type: Type,
    tile_rows: int,
    operands: tuple[Matrix, Matrix, Matrix],
    sizes: tuple[Index, Index, Index],
    accumulate: Val | bool,
) -> None:
    """Emits a call that computes m rows, a multiple of `tile_rows`, of one tile's width.

    `n` is a constant, or else at most one vector.
    """
    (out, a, b), (m, n, k) = operands, sizes
    columns = known(n)
    vectors = 1 if columns is None else -(-columns // type.lanes)
    last = n - (vectors - 1) * type.lanes
    cheap = f.module.target.cheap_masks and type.bits >= 32
    fixed_last = known(last) if known(last) == type.lanes or not cheap else None
    build = partial(_kernel, Tile(tile_rows, vectors, type), fixed_last)
    params = [PTR, I64, PTR, I64, I64, PTR, I64, I64, I64, I64, BOOL]
    kernel = f.module.helper(("tile", *build.args), None, params, build)
    strided = out.pointer, out.row_stride, a.pointer, a.row_stride, a.column_stride
    f.call(kernel, *strided, b.pointer, b.row_stride, m, last, k, accumulate)


def _kernel(tile: Tile, fixed_last: int | None, f: Function, *params: Val) -> None:
    out, a, b = Matrix(*params[:2]), Matrix(*params[2:5]), Matrix(*params[5:7])
    m, last, k, accumulate = params[7:]
    type, copies = tile.type, _copies(tile.rows, tile.vectors)
    last_mask = f.first_lanes(last if fixed_last is None else fixed_last, type.lanes)
    columns = [(v * type.lanes, None) for v in range(tile.vectors - 1)]
    places: list[tuple[int, Val | None]] = [*columns, (tile.width - type.lanes, last_mask)]

    with f.loop(0, m, tile.rows) as top:
        sums = [
            [[f.variable(type, 0) for _ in places] for _ in range(tile.rows)] for _ in range(copies)
        ]
        a_column, b_row = f.variable(PTR, a.at(top, 0, type)), f.variable(PTR, b.pointer)

        def step(totals: list[list[Variable]]) -> None:
            a_now, b_now = a_column.get(), b_row.get()
            parts = [f.load(b_now, type, start, mask=mask) for start, mask in places]
            for row, row_totals in enumerate(totals):
                factor = f.splat(f.load(a_now, type.element, row * a.row_stride), type.lanes)
                for total, part in zip(row_totals, parts, strict=True):
                    total.set(f.fma(part, factor, total.get()))
            a_column.set(f.offset(a_now, a.column_stride, type))
            b_row.set(f.offset(b_now, b.row_stride, type))

        with f.loop(0, k // copies):
            for totals in sums:
                step(totals)
        if copies > 1:
            with f.loop(0, k % copies):
                step(sums[0])
        corner = out.at(top, 0, type)
        cells = []
        for row in range(tile.rows):
            pointer = f.offset(corner, row * out.row_stride, type)
            for v, (start, mask) in enumerate(places):
                total = sums[0][row][v]
                for totals in sums[1:]:
                    total.set(total.get() + totals[row][v].get())
                cells.append((total, f.offset(pointer, start, type), mask))
        with f.if_(accumulate):
            for total, pointer, mask in cells:
                total.set(total.get() + f.load(pointer, type, mask=mask))
        for total, pointer, mask in cells:
            f.store(pointer, total.get(), mask=mask)
