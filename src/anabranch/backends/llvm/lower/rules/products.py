"""Matrix products, and packing the weights that they will multiply by again and again."""

import operator
from collections.abc import Iterator
from typing import Any

from anabranch.analysis.cost import guessed_count
from anabranch.analysis.loops import is_loop
from anabranch.analysis.queries import maker
from anabranch.backends.llvm.emit.emitter import Index, Type
from anabranch.backends.llvm.kernels import matmul
from anabranch.backends.llvm.lower import views
from anabranch.backends.llvm.lower.expressions import (
    Apply,
    Array,
    Expression,
    Shape,
    count,
    is_one,
    static_count,
)
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.lower.rules.reductions import fastest_axis, reduced
from anabranch.backends.llvm.lower.rules.shapes import agreed_size
from anabranch.backends.llvm.runtime import reporting
from anabranch.ir.graph import Node, Value
from anabranch.primitives import layout, reductions

# Below this many multiplications, a product is over before Ctrl-C could be missed.
_BRIEF_PRODUCT = 1 << 24
_FEWEST_TRIPS_TO_PACK = 4
_DEEPEST_PRODUCT = 4  # in loops, below the one that packs for it
_SMALLEST_FUSED = 1 << 14  # elements
_SMALLEST_OUTER = 256  # elements
_SMALLEST_SYMMETRIC, _STRIP = 96, 32  # rows
_LARGEST_CACHED = 1 << 20  # elements


def _matrix(array: Array) -> matmul.Matrix:
    return matmul.Matrix(array.base, array.strides[0].value(), array.strides[1].value())


def _known(size: Any) -> int | None:
    return size if isinstance(size, int) else None


def _is_flipped(node: Node) -> bool:
    """Whether it is a matrix times one column, which is packed as a row times the transpose."""
    return node.inputs[1].tensor_type.shape[-1] == 1


def _weights(node: Node) -> Value | None:
    """The operand of a node that could be packed."""
    if node.primitive is not reductions.matmul or node.inputs[1].tensor_type.rank != 2:
        return None
    return node.inputs[0 if _is_flipped(node) else 1]


def _rows(node: Node) -> int | None:
    """How many rows meet the packed operand."""
    return 1 if _is_flipped(node) else _known(node.inputs[0].tensor_type.shape[0])


def pack_weights(frame: Frame, loop: Node) -> list[Node]:
    """Packs the weights that stay the same in `loop` and the loops in it.

    Gives the products there that have packed weights, which the frame holds under their keys.
    """
    trips, captures = loop.inputs[0].constant, set(loop.regions[0].captures)
    products = list(_products_in(loop, _DEEPEST_PRODUCT))
    if trips is None or trips >= _FEWEST_TRIPS_TO_PACK:
        for node in products:
            weights = _weights(node)
            if weights and weights in captures and node not in frame.handles:
                _pack(frame, node, frame.array(weights))
    return [node for node in products if node in frame.handles]


def _products_in(loop: Node, depth: int) -> Iterator[Node]:
    for node in loop.regions[0].nodes:
        if node.primitive is reductions.matmul:
            yield node
        elif depth and is_loop(node):
            yield from _products_in(node, depth - 1)


def _pack(frame: Frame, node: Node, weights: Array) -> None:
    target, m = frame.f.module.target, _rows(node)
    if _is_flipped(node):
        weights = views.transposed(weights, (1, 0))
    (k, n), strides = weights.shape, (weights.strides[0].known, weights.strides[1].known)
    if _pays(frame, node, strides, _known(n), _known(k)):
        buffer = frame.allocate(
            weights.dtype, (matmul.packed_size(target, m, n, k, weights.dtype),)
        )
        packed = matmul.pack(frame.f, buffer.base, _matrix(weights), m, n, k, weights.dtype)
        frame.code.unit.packed_vectors[node] = packed.vectors
        frame.bind(node, buffer)


def _pays(frame: Frame, node: Node, strides: Any, n: int | None, k: int | None) -> bool:
    if _rows(node) == 1 and (n is None or k is None or n * k > _LARGEST_CACHED):
        return False  # read from main memory, it is as quick in any order
    return matmul.packing_pays(frame.f.module.target, strides, n, k)


def _packed(frame: Frame, node: Node) -> matmul.Packed | None:
    """The weights, if a loop has packed them or they are constants, which are packed now."""
    value, unit = _weights(node), frame.code.unit
    if node in frame.handles:
        return matmul.Packed(frame[node].base, unit.packed_vectors[node])
    if value is None or value.constant is None or not any(value.constant.strides):
        return None
    weights = value.constant.T if _is_flipped(node) else value.constant
    k, n = weights.shape
    if not _pays(frame, node, (n, 1), n, k):
        return None
    vectors, width = matmul.panel_shape(unit.module.target, _rows(node), n, weights.dtype)
    key = value, _is_flipped(node), width
    if key not in unit.packed_constants:
        unit.packed_constants[key] = matmul.pack_array(weights, width)
    packed = frame.code.constant(unit.packed_constants[key])
    assert isinstance(packed, Array)
    return matmul.Packed(packed.base, vectors)


def _fused_with_vector(frame: Frame, node: Node, shape: Shape) -> Expression | None:
    """A vector times a matrix that is not yet computed, as in `alpha * A @ x`, is one reduction."""
    m, _, n = shape
    matrix, vector = node.inputs if is_one(n) else node.inputs[::-1]
    source = frame.expression(matrix)
    is_large = guessed_count(source.shape) >= _SMALLEST_FUSED
    if (
        not (is_one(m) or is_one(n))
        or not isinstance(source, Apply)
        or source.is_joined
        or not is_large
    ):
        return None
    line = views.view(
        frame.array(vector), source.shape, [(None, 1), (0, 1)] if is_one(n) else [(1, 1), (None, 1)]
    )
    terms = Apply(source.dtype, source.shape, operator.mul, (source, line))
    return views.reshaped(reduced(frame, terms, [int(is_one(n))], "sum"), (m, n))


def _outer_product(frame: Frame, node: Node, shape: Shape) -> Expression:
    """With one term to each sum it is elementwise, and fuses with what it is added to."""
    column, row = (frame.array(value) for value in node.inputs)
    if row.strides[1].known != 1:
        row = frame.array(node.inputs[1], dense=True)
    factors = (
        views.view(column, shape, [(0, 1), (None, 1)]),
        views.view(row, shape, [(None, 1), (1, 1)]),
    )
    return Apply(row.dtype, shape, lambda a, b: a * b + 0, factors)  # as a sum starts from +0


@rule(reductions.matmul)
def lower_matmul(frame: Frame, node: Node) -> Any:
    (left, right), code, found = node.inputs, frame.code, frame.analysis.contractions
    rank, dtype, split = left.tensor_type.rank, left.tensor_type.dtype, found.unfolded.get(left)
    batch = [agreed_size(frame, (left, axis), (right, axis)) for axis in range(rank - 2)]
    if split is None:
        m, k = frame.shape(left)[-2], agreed_size(frame, (left, rank - 1), (right, rank - 2))
    else:
        m, k = count(frame.shape(left)[rank - 2 : split]), frame.shape(right)[-2]
    n, total = frame.shape(right)[-1], found.totals.get(node.outputs[0])
    is_plain = total is None and split is None and not batch and node not in frame.handles
    if is_plain and is_one(k) and guessed_count((m, n)) >= _SMALLEST_OUTER:
        return _outer_product(frame, node, (m, n))
    if is_plain and (fused := _fused_with_vector(frame, node, (m, k, n))):
        return fused
    if total is None:
        result = frame.allocate(dtype, (*batch, m, n))
    else:
        frame.dying.add(total)
        result = frame.writable(total, node.inputs)
    out, packed = result, _packed(frame, node)
    if packed is not None and _is_flipped(node):
        out, a = (views.transposed(x, (1, 0)) for x in (result, frame.array(right)))
        m, n = n, m
        b: Any = packed
    elif is_plain and packed is None:
        a, b = _operands(frame, left, right)
    else:
        a, b = frame.array(left), packed or frame.array(right)

    is_symmetric = is_plain and isinstance(b, Array) and _are_transposes(a, b)
    products = static_count([m, n, k])
    interruptible = products is None or products >= _BRIEF_PRODUCT
    work: Index = count([m, n, k]) // 16
    with code.each_index(batch) as at:
        rows = views.picked(a, at)
        matmul.emit_matmul(
            frame.f,
            code.context,
            _matrix(views.picked(out, at)),
            _matrix(rows) if split is None else _unfolded(rows, split - len(batch)),
            _matrix(views.picked(b, at)) if isinstance(b, Array) else b,
            m,
            n,
            k,
            dtype,
            accumulate=total is not None,
            interrupted=reporting.poll_worker.symbol(frame.f.module) if interruptible else None,
            parallel=code.may_use_threads,
            in_line=node not in frame.analysis.run_once,
            lower_only=is_symmetric,
        )
        if interruptible:
            code.stop_if(reporting.is_cancelled(code.context))
        code.poll(work + 1) if batch else code.spend(work)
    if is_symmetric:
        _mirror(frame, result)
    return result


def _operands(frame: Frame, left: Value, right: Value) -> tuple[Array, Array]:
    """Two matrices in memory. One that is the other's transpose is not computed again."""
    for order, (first, second) in ((1, (left, right)), (-1, (right, left))):
        flipped = maker(second, layout.transpose)
        if flipped and flipped.inputs[0] is first and flipped.attrs["axes"] == (1, 0):
            matrix = _in_its_own_order(frame, first)
            return (matrix, views.transposed(matrix, (1, 0)))[::order]  # type: ignore[return-value]
    return frame.array(left), frame.array(right)


def _in_its_own_order(frame: Frame, value: Value) -> Array:
    """A large matrix that is computed from transposed ones is stored as they are."""
    source = frame.expression(value)
    is_large = guessed_count(source.shape) >= _SMALLEST_FUSED
    if not (is_large and isinstance(source, Apply) and fastest_axis(source) == 0):
        return frame.array(value)
    matrix = frame.planar_copy(source)
    frame.flush()
    return matrix


def _are_transposes(a: Array, b: Array) -> bool:
    """Whether they are, and are so large that half of their product is worth copying."""
    sizes = [size for size in (*a.shape, *b.shape) if isinstance(size, int)]
    if len(sizes) < 4 or min(sizes) < _SMALLEST_SYMMETRIC or a.shape != b.shape[::-1]:
        return False
    return a.key == views.transposed(b, (1, 0)).key


def _mirror(frame: Frame, matrix: Array) -> None:
    """Copies the lower triangle to the upper, a strip of columns at a time to stay in cache."""
    f, type_, n = frame.f, Type.of(matrix.dtype), matrix.shape[0]
    with frame.code.polled_loop(0, n, n * _STRIP, _STRIP) as first:
        end = f.minimum(first + _STRIP, n)
        with f.loop(0, end) as i, f.loop(f.maximum(first, i + 1), end) as j:
            f.store(matrix.base, f.load(matrix.base, type_, j * n + i), i * n + j)


def _unfolded(array: Array, split: int) -> matmul.Unfolded:
    axes = tuple(zip(array.shape, (stride.value() for stride in array.strides), strict=True))
    return matmul.Unfolded(array.base, axes[:split], axes[split:])
