"""Matrix products of every size, layout and numeric type.

`emit_matmul` picks among three forms: straight-line code (`tiny`), dot products (`dots`), and
register tiles over cache blocks (`tiles`, `panels`, `blocks`). Scratch memory is at most 32 KB of
the stack. Float sums are reordered, and start from positive zero as NumPy's do.
"""

from __future__ import annotations

from dataclasses import replace

import numpy.typing as npt

from anabranch.backends.native import pool
from anabranch.backends.native.llvm.emitter import Function, Index, Symbol, Type, Val, known
from anabranch.backends.native.llvm.host import Host
from anabranch.backends.native.matmul.blocks import emit_blocks, packed_panel
from anabranch.backends.native.matmul.dots import emit_dots, suits_dots
from anabranch.backends.native.matmul.operands import Matrix, Packed, Product, ceiling
from anabranch.backends.native.matmul.panels import copy_panel, each_panel
from anabranch.backends.native.matmul.tiles import choose_tile
from anabranch.backends.native.matmul.tiny import emit_tiny, is_tiny

__all__ = ["Matrix", "Packed", "emit_matmul", "pack", "packed_size", "packing_pays"]


def emit_matmul(
    f: Function,
    context: Val,
    out: Matrix,
    a: Matrix,
    b: Matrix | Packed,
    m: Index,
    n: Index,
    k: Index,
    dtype: npt.DTypeLike,
    accumulate: bool = False,
    *,
    interrupted: Symbol | None = None,
    parallel: bool = True,
) -> None:
    """Emits `out[m, n] = a[m, k] @ b[k, n]`, or `+=`. The rows of `out` are contiguous.

    `out` overlaps neither operand. A long product calls `interrupted(context, worker)` between
    its chunks, on any of the pool's threads, and skips those for which that is true.
    """
    m, n, k = _plain(m), _plain(n), _plain(k)
    if 0 in (known(m), known(n)):
        return
    if isinstance(b, Matrix):
        b = _simplified(f, b, k, n)
    out, a = _simplified(f, out, m, n), _simplified(f, a, m, k)
    threads = pool.thread_count() if parallel else 1
    product = Product(out, a, b, m, n, k, Type.of(dtype), accumulate, context, interrupted, threads)
    flipped = _flipped(product)
    forms = [product] if flipped is None else [product, flipped]
    if flipped and _flipping_helps(product, flipped):
        forms.reverse()
    for suits, emit in ((is_tiny, emit_tiny), (suits_dots, emit_dots)):
        for form in forms:
            if suits(f, form) and (form is forms[0] or emit is emit_dots):
                return emit(f, form)
    emit_blocks(f, forms[0] if known(forms[0].out.column_stride) == 1 else product)


def _plain(index: Index) -> Index:
    number = known(index)
    return index if number is None else number


def _simplified(f: Function, matrix: Matrix, rows: Index, columns: Index) -> Matrix:
    """Calls an axis of one element contiguous, which is the case that the kernels like."""
    return Matrix(
        f.literal(matrix.pointer.type, matrix.pointer.text),
        1 if known(rows) == 1 else _plain(matrix.row_stride),
        1 if known(columns) == 1 else _plain(matrix.column_stride),
    )


def _flipped(product: Product) -> Product | None:
    """The same product, as `b.T @ a.T`."""
    if isinstance(product.b, Packed):
        return None
    out, a, b = product.out.transposed, product.b.transposed, product.a.transposed
    return replace(product, out=out, a=a, b=b, m=product.n, n=product.m)


def _flipping_helps(product: Product, flipped: Product) -> bool:
    """Whether a matrix that meets one vector is contiguous only along the other axis."""
    if known(product.n) == 1:
        return known(product.a.column_stride) != 1 and known(product.a.row_stride) == 1
    assert isinstance(product.b, Matrix)
    transposed = known(product.b.column_stride) != 1 and known(flipped.a.column_stride) == 1
    return known(product.m) == 1 and transposed


def packing_pays(
    target: Host,
    strides: tuple[int | None, int | None],
    m: int | None,
    n: int | None,
    k: int | None,
) -> bool:
    """Whether to `pack` a right operand with these strides that many products will use.

    None stands for a number that is known only at run time.
    """
    if n is not None and (n < target.vector_bytes // 8 or (k is not None and n * k <= 256)):
        return False
    return strides[1] != 1 or n is None or k is None or n * k >= 2048


def packed_size(target: Host, m: int | None, n: Index, k: Index, dtype: npt.DTypeLike) -> Index:
    """The elements that `pack` needs, for products with `m` rows."""
    width = choose_tile(target, Type.of(dtype), m, known(n)).width
    return ceiling(n, width) * width * k


def pack(
    f: Function, buffer: Val, b: Matrix, m: int | None, n: Index, k: Index, dtype: npt.DTypeLike
) -> Packed:
    """Copies `b[k, n]` into `buffer`, best 64-byte aligned, in the order that the kernels read."""
    n, k = _plain(n), _plain(k)
    tile = choose_tile(f.module.target, Type.of(dtype), m, known(n))
    b, packed = _simplified(f, b, k, n), Packed(buffer, tile.vectors)

    def visit(column: Index, columns: Index) -> None:
        to, panel = packed_panel(packed, tile, k, column), b.starting_at(0, column, tile.type)
        copy_panel(f, tile.type, to, panel, k, columns)

    each_panel(f, tile, n, 0, n, visit)
    return packed
