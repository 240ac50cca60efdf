"""Products with a few columns, as dot products of each with the contiguous rows of `a`.

Eight rows share each load of the column, and one tree of shuffles adds up all their lanes.
"""

from __future__ import annotations

from functools import partial

from anabranch.backends.llvm.emit.emitter import I64, PTR, Function, Index, Type, Val, known
from anabranch.backends.llvm.kernels.matmul.lanes import (
    lanes_for,
    load_strided,
    sum_each,
    write_few,
)
from anabranch.backends.llvm.kernels.matmul.operands import (
    Product,
    ceiling,
    run_chunks,
    useful_threads,
    when,
)

_ROWS = 8
# A column of up to this many vectors stays in registers.
_HELD_VECTORS = 4
_CHUNK_ELEMENTS = 1 << 22


def suits_dots(f: Function, product: Product) -> bool:
    n, k, (a, b) = known(product.n), known(product.k), product.matrices
    if n is None or known(a.column_stride) != 1:
        return False
    if n == 1:
        return True
    lanes = f.module.target.lanes(product.type)
    if known(b.row_stride) != 1 and (k is None or k > _HELD_VECTORS * lanes):
        return False
    # Cycles for a row: a load for each vector and the tree, against half a cycle an element.
    depth = 256 if k is None else k
    return n * (depth / lanes + 3) < depth / 2 or (n <= 3 and known(product.out.column_stride) != 1)


def emit_dots(f: Function, product: Product) -> None:
    m, k = product.m, product.k
    cycles = m * k * (product.n * product.type.itemsize) // 32
    threads = useful_threads(f, product, cycles)
    chunks = f.maximum(threads, m * k // _CHUNK_ELEMENTS)
    rows = f.maximum(ceiling(m, chunks * _ROWS), 1) * _ROWS
    run_chunks(f, _chunk, 1 if known(chunks) == 1 else ceiling(m, rows), threads, product, rows)


def _chunk(f: Function, chunk: Index, product: Product, chunk_rows: Index) -> None:
    out, (a, b), type = product.out, product.matrices, product.type
    first = chunk * chunk_rows
    rows = f.minimum(product.m - first, chunk_rows)
    whole, m = rows // _ROWS * _ROWS, known(product.m)

    def run(height: int, start: Index, count: Index) -> None:
        with f.loop(0, product.n) as j:
            pointers = out.at(start, j, type), a.at(start, 0, type), b.at(0, j, type)
            shape = product.k, out.row_stride, a.row_stride, b.row_stride
            fixed = tuple(map(known, shape))
            build = partial(_kernel, type, height, product.accumulate, fixed)
            key = "dots", *build.args
            kernel = f.module.helper(key, None, [PTR] * 3 + [I64] * 5, build)
            f.call(kernel, *pointers, count, *shape)

    if m is None or m >= _ROWS:
        run(_ROWS, first, whole)
    if m is None or m % _ROWS:
        when(whole < rows, lambda: run(m % _ROWS if m else 1, first + whole, rows - whole))


def _kernel(
    element: Type,
    height: int,
    accumulate: bool,
    fixed: tuple[int | None, ...],
    f: Function,
    out: Val,
    a: Val,
    x: Val,
    rows: Val,
    *shape: Val,
) -> None:
    k, out_stride, a_stride, x_stride = (
        given if number is None else number for number, given in zip(fixed, shape, strict=True)
    )
    type = element.vector(lanes_for(f.module.target.lanes(element), k))

    def column(p: Index, count: Index) -> Val:
        return load_strided(f, f.offset(x, p * x_stride, type), type, x_stride, count)

    held = None
    if isinstance(k, int) and k <= _HELD_VECTORS * type.lanes:
        held = {p: column(p, k - p) for p in range(0, k, type.lanes)}
    with f.loop(0, rows, height) as top:
        corner = f.offset(a, top * a_stride, type)
        starts = [f.offset(corner, row * a_stride, type) for row in range(height)]
        # Few rows need several sums each to hide the latency of an addition.
        copies = 1 if held is not None else max(1, 4 // height)
        sums = [[f.variable(type, 0) for _ in starts] for _ in range(copies)]

        def step(copy: int, p: Index, count: Index) -> None:
            mask = f.first_lanes(count, type.lanes)
            part = column(p, count) if held is None else held[known(p) or 0]
            for total, start in zip(sums[copy], starts, strict=True):
                total.set(f.fma(f.load(start, type, p, mask=mask), part, total.get()))

        def sweep(start: Index, stop: Index, copies: int) -> None:
            with f.loop(start, stop, copies * type.lanes) as p:
                for copy in range(copies):
                    step(copy, p + copy * type.lanes, type.lanes)

        if held is None:
            stride = copies * type.lanes
            unrolled, whole = k // stride * stride, k // type.lanes * type.lanes
            sweep(0, unrolled, copies)
            when(copies > 1 and unrolled < whole, lambda: sweep(unrolled, whole, 1))
            when(whole < k, lambda: step(0, whole, k - whole))
        else:
            for p in held:
                step(0, p, k - p)
        totals = [sum((s.get() for s in row[1:]), row[0].get()) for row in zip(*sums, strict=True)]
        result = sum_each(f, totals)
        write_few(f, f.offset(out, top * out_stride, type), result, out_stride, accumulate)
