"""Matrix products, and packing the weights that a loop will multiply by again and again."""

from typing import Any

from anabranch.backends.native import matmul
from anabranch.backends.native.llvm.emitter import Index
from anabranch.backends.native.lowering import views
from anabranch.backends.native.lowering.expressions import Array, count, static_count
from anabranch.backends.native.lowering.frame import Frame
from anabranch.backends.native.lowering.regions import rule
from anabranch.backends.native.lowering.rules.shapes import agreed_size
from anabranch.backends.native.runtime import reporting
from anabranch.ir.graph import Node
from anabranch.ops.primitives import reductions

# Below this many multiplications, a product is over before Ctrl-C could be missed.
_BRIEF_PRODUCT = 1 << 24


def _matrix(array: Array) -> matmul.Matrix:
    return matmul.Matrix(array.base, array.strides[0].value(), array.strides[1].value())


def _known(size: Any) -> int | None:
    return size if isinstance(size, int) else None


def pack_weights(frame: Frame, loop: Node) -> None:
    """Packs the right operands that stay the same in `loop`, each under its product as the key."""
    body, target = loop.regions[0], frame.f.module.target
    if loop.inputs[0].constant is not None and loop.inputs[0].constant < 4:
        return
    for node in body.nodes:
        if node.primitive is not reductions.matmul or node in frame.handles:
            continue
        a, b = node.inputs
        if b.tensor_type.rank != 2 or (b.constant is None and b not in body.captures):
            continue
        weights, m = frame.array(b), _known(a.tensor_type.shape[0])
        (k, n), strides = weights.shape, (weights.strides[0].known, weights.strides[1].known)
        if matmul.packing_pays(target, strides, m, _known(n), _known(k)):
            size = matmul.packed_size(target, m, n, k, weights.dtype)
            buffer = frame.allocate(weights.dtype, (size,))
            packed = matmul.pack(frame.f, buffer.base, _matrix(weights), m, n, k, weights.dtype)
            frame.code.unit.packed_vectors[node] = packed.vectors
            frame.bind(node, buffer)


@rule(reductions.matmul)
def lower_matmul(frame: Frame, node: Node) -> Any:
    (left, right), code = node.inputs, frame.code
    rank = left.tensor_type.rank
    batch = [agreed_size(frame, (left, axis), (right, axis)) for axis in range(rank - 2)]
    k = agreed_size(frame, (left, rank - 1), (right, rank - 2))
    a, b = frame.array(left), frame.array(right)
    m, n = a.shape[-2], b.shape[-1]
    result = frame.allocate(a.dtype, (*batch, m, n))
    products = static_count([m, n, k])
    is_brief = products is not None and products < _BRIEF_PRODUCT
    interruptible = not is_brief and not code.is_worker
    work: Index = count([m, n, k]) // 16
    with code.each_index(batch) as at:
        weights: Any = _matrix(views.picked(b, at))
        if node in frame.handles:
            weights = matmul.Packed(frame[node].base, code.unit.packed_vectors[node])
        matmul.emit_matmul(
            frame.f,
            code.context,
            _matrix(views.picked(result, at)),
            _matrix(views.picked(a, at)),
            weights,
            m,
            n,
            k,
            a.dtype,
            interrupted=reporting.poll_worker.symbol(frame.f.module) if interruptible else None,
            parallel=code.may_use_threads,
        )
        if interruptible:
            code.stop_if(reporting.is_cancelled(code.context))
        code.poll(work) if batch else code.spend(work)
    return result
