"""Panels, the strips of the right operand that are as wide as a tile, and their copies."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anabranch.backends.llvm.emit.emitter import I64, PTR, Function, Index, Type, Val, known
from anabranch.backends.llvm.kernels.matmul.lanes import concatenate, group_lanes, transpose_groups
from anabranch.backends.llvm.kernels.matmul.operands import Matrix, when
from anabranch.backends.llvm.kernels.matmul.tiles import Tile


def reduced_size(size: Index, unit: int) -> int | None:
    """The least size that has the same remainder, and like `size` has whole units or has none."""
    number = known(size)
    return None if number is None else min(number, unit + number % unit)


def each_panel(
    f: Function,
    tile: Tile,
    n: int | None,
    start: Index,
    stop: Index,
    visit: Callable[[Index, Index], None],
) -> None:
    """Emits `visit(first_column, columns)` for columns `start` to `stop`.

    `start` is a multiple of the tile's width, and so is `stop` unless it is the last column. `n`
    is the `reduced_size` of all the columns; if it is unknown, the last panel is visited a vector
    at a time.
    """
    whole = stop // tile.width * tile.width
    if n is None or n >= tile.width:
        with f.loop(start, whole, tile.width) as column:
            visit(column, tile.width)
    if n is None:
        with f.loop(whole, stop, tile.type.lanes) as column:
            visit(column, f.minimum(stop - column, tile.type.lanes))
    elif n % tile.width:
        when(whole < stop, lambda: visit(whole, n % tile.width))


def copy_panel(
    f: Function, type: Type, to: Matrix, b: Matrix, depth: Index, columns: Index
) -> None:
    """Emits a call that copies `depth` rows of `columns` elements, as `each_panel` gives them."""

    def call(build: Callable[..., None], variant: object) -> None:
        bound, params = partial(build, type, variant), [PTR, I64, PTR, I64, I64, I64, I64]
        helper = f.module.helper((build, *bound.args), None, params, bound, noalias=[0])
        source = b.pointer, b.row_stride, b.column_stride
        f.call(helper, to.pointer, to.row_stride, *source, depth, columns)

    may_transpose = known(b.row_stride) in (1, None) and 4 <= type.itemsize < 16 <= _bytes(type)
    when(b.column_stride == 1, lambda: call(_copy_rows, known(columns)))
    when(b.column_stride != 1, lambda: call(_copy_columns, may_transpose))


def _bytes(type: Type) -> int:
    return type.lanes * type.itemsize


def _copy_rows(type: Type, fixed: int | None, f: Function, *params: Val) -> None:
    to, width, source, row_stride, _, depth, columns = params
    count = columns if fixed is None else fixed
    masks = {
        start: f.first_lanes(count - start, type.lanes)
        for start in range(0, fixed or 1, type.lanes)
    }
    with f.loop(0, depth) as p:
        row, packed_row = f.offset(source, p * row_stride, type), f.offset(to, p * width, type)
        for start, mask in masks.items():
            f.store(packed_row, f.load(row, type, start, mask=mask), start)


def _copy_columns(type: Type, may_transpose: bool, f: Function, *params: Val) -> None:
    to, source, (depth, columns) = Matrix(*params[:2]), Matrix(*params[2:5]), params[5:]
    group, done_columns, done_depth = group_lanes(type), f.const(I64, 0), f.const(I64, 0)
    if may_transpose:
        done_columns = f.select(source.row_stride == 1, columns & -type.lanes, 0)  # type: ignore[arg-type]
        done_depth = depth & -group
        with f.loop(0, done_columns, type.lanes) as j, f.loop(0, done_depth, group) as p:
            corner = f.offset(source.at(0, j, type), p, type)
            pieces = [
                f.load(corner, type.vector(group), lane * source.column_stride)
                for lane in range(type.lanes)
            ]
            mixed = [concatenate(f, pieces[first::group]) for first in range(group)]
            packed_corner = to.at(p, j, type)
            for row, vector in enumerate(transpose_groups(f, mixed)):
                f.store(packed_corner, vector, row * to.row_stride)
    first_column = f.select(done_depth == depth, done_columns, 0)
    with f.loop(first_column, columns) as j:
        first_row = f.select(j < done_columns, done_depth, 0)
        with f.loop(first_row, depth) as p:
            f.store(to.at(p, j, type), f.load(source.at(p, j, type), type.element))
