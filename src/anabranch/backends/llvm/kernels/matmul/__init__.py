"""Matrix products of every size, layout and numeric type.

`emit_matmul` picks among three forms: straight-line code (`tiny`), dot products (`dots`), and
register tiles over cache blocks (`tiles`, `panels`, `blocks`). Scratch memory is under 48 KB of
the stack. Float sums are reordered, and start from positive zero as NumPy's do.

No BLAS is called. OpenBLAS is quicker only on products of about a thousand cubed and more, and it
would bring a slow import, a second thread pool, and calls that cannot be interrupted.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from anabranch.backends.llvm.constants import held
from anabranch.backends.llvm.emit.emitter import Function, Index, Symbol, Type, Val, known
from anabranch.backends.llvm.kernels.matmul.blocks import emit_blocks, packed_panel
from anabranch.backends.llvm.kernels.matmul.dots import emit_dots, suits_dots
from anabranch.backends.llvm.kernels.matmul.operands import (
    Matrix,
    Packed,
    Product,
    Unfolded,
    ceiling,
)
from anabranch.backends.llvm.kernels.matmul.panels import copy_panel, each_panel, reduced_size
from anabranch.backends.llvm.kernels.matmul.tiles import choose_tile
from anabranch.backends.llvm.kernels.matmul.tiny import call_tiny, emit_tiny, is_tiny
from anabranch.backends.llvm.kernels.matmul.unfolding import refolded
from anabranch.backends.llvm.targets.target import Target


def emit_matmul(
    f: Function,
    context: Val,
    out: Matrix,
    a: Matrix | Unfolded,
    b: Matrix | Packed,
    m: Index,
    n: Index,
    k: Index,
    dtype: npt.DTypeLike,
    accumulate: bool = False,
    *,
    interrupted: Symbol | None = None,
    parallel: bool = True,
    in_line: bool = True,
    lower_only: bool = False,
) -> None:
    """Emits `out[m, n] = a[m, k] @ b[k, n]`, or `+=`. The rows of `out` are contiguous.

    `out` overlaps neither operand. A long product calls `interrupted(context, worker)` now
    and then, on any of the pool's threads, and skips what is left if that is true. Without
    `in_line`, tiny products of one layout share their code. With `lower_only`, what lies above the
    diagonal of a large product is left undefined.
    """
    m, n, k = _plain(m), _plain(n), _plain(k)
    if 0 in (known(m), known(n)):
        return
    if isinstance(a, Unfolded):
        a = refolded(a)
    a = _simplified(a, m, k) if isinstance(a, Matrix) else a
    b = _simplified(b, k, n) if isinstance(b, Matrix) else b
    out, threads = _simplified(out, m, n), f.module.target.threads if parallel else 1
    product = Product(out, a, b, m, n, k, Type.of(dtype), accumulate, context, interrupted, threads)
    if lower_only or not isinstance(a, Matrix) or not isinstance(b, Matrix):
        return emit_blocks(f, replace(product, lower_only=lower_only))
    first, second = product, _flipped(product)
    if _flipping_helps(product):
        first, second = second, first
    if is_tiny(f, first):
        (emit_tiny if in_line else call_tiny)(f, first)
    elif suits_dots(f, first):
        emit_dots(f, first)
    elif suits_dots(f, second):
        emit_dots(f, second)
    else:
        emit_blocks(f, first if known(first.out.column_stride) == 1 else product)


def _plain(index: Index) -> Index:
    number = known(index)
    return index if number is None else number


def _simplified(matrix: Matrix, rows: Index, columns: Index) -> Matrix:
    """Calls an axis of one element contiguous, which is the case that the kernels like."""
    return Matrix(
        matrix.pointer,
        1 if known(rows) == 1 else _plain(matrix.row_stride),
        1 if known(columns) == 1 else _plain(matrix.column_stride),
    )


def _flipped(product: Product) -> Product:
    """The same product, as `b.T @ a.T`."""
    a, b = product.matrices
    out = product.out.transposed
    return replace(product, out=out, a=b.transposed, b=a.transposed, m=product.n, n=product.m)


def _flipping_helps(product: Product) -> bool:
    """Whether a matrix that meets one vector is contiguous only down its columns."""
    if 1 not in (known(product.m), known(product.n)):
        return False
    matrix = product.matrices[0 if known(product.n) == 1 else 1]
    return known(matrix.column_stride) != 1 and known(matrix.row_stride) == 1


def packing_pays(
    target: Target, strides: tuple[int | None, int | None], n: int | None, k: int | None
) -> bool:
    """Whether to `pack` a right operand with these strides that many products will use.

    None stands for a number that is known only at run time.
    """
    if n is not None and (n < target.vector_bytes // 8 or (k is not None and n * k <= 256)):
        return False
    return strides[1] != 1 or n is None or k is None or n * k >= 2048


def panel_shape(
    target: Target, m: int | None, n: int | None, dtype: npt.DTypeLike
) -> tuple[int, int]:
    """The width of a packed panel, in vectors and in elements, for products with `m` rows."""
    tile = choose_tile(target, Type.of(dtype), m, n)
    return tile.vectors, tile.width


def pack_array(b: npt.NDArray[Any], width: int) -> npt.NDArray[Any]:
    """What `pack` would make of a matrix that is known now."""
    padded = np.pad(b, ((0, 0), (0, -b.shape[1] % width))) if b.shape[1] % width else b
    return held(padded.reshape(len(b), -1, width).swapaxes(0, 1))


def packed_size(target: Target, m: int | None, n: Index, k: Index, dtype: npt.DTypeLike) -> Index:
    """The elements that `pack` needs, for products with `m` rows."""
    _, width = panel_shape(target, m, known(n), dtype)
    return ceiling(n, width) * width * k


def pack(
    f: Function, buffer: Val, b: Matrix, m: int | None, n: Index, k: Index, dtype: npt.DTypeLike
) -> Packed:
    """Copies `b[k, n]` into `buffer`, best 64-byte aligned, in the order that the kernels read."""
    n, k = _plain(n), _plain(k)
    tile = choose_tile(f.module.target, Type.of(dtype), m, known(n))
    b, packed = _simplified(b, k, n), Packed(buffer, tile.vectors)

    def visit(column: Index, columns: Index) -> None:
        to, panel = packed_panel(packed, tile, k, column), b.starting_at(0, column, tile.type)
        copy_panel(f, tile.type, to, panel, k, columns)

    each_panel(f, tile, reduced_size(n, tile.width), 0, n, visit)
    return packed
