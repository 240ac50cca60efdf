"""The primitives that are not elementwise, in StableHLO.

An op whose guard is sure to fail still has to be well formed. It gives zeros, which nobody reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.ir.graph import Node
from anabranch.ir.types import INT64, is_bool
from anabranch.passes.legalise.terms import Term, where
from anabranch.primitives.reductions import identity

if TYPE_CHECKING:
    from anabranch.backends.stablehlo.writer import StableHloWriter as Writer

_COMBINE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_COMBINE |= {"add": "add", "mul": "multiply"}


def array(numbers: Iterable[Any]) -> str:
    text = ", ".join(map(str, numbers))
    return f"array<i64: {text}>" if text else "array<i64>"


def _shape(node: Node) -> Any:
    return node.outputs[0].tensor_type.known_shape


def _zeros(writer: Writer, node: Node) -> Term:
    (model,) = writer.like_outputs(node)
    return writer.broadcast(model.like(0), model.shape)


def _iota(writer: Writer, shape: Any, axis: int) -> Term:
    return writer.op("iota", [], shape, f"iota_dimension = {axis} : i64", INT64)


def _combiner(writer: Writer, x: Term, kind: str) -> list[str]:
    scalars = [Term(writer, "", x.dtype, ())] * 2
    name = {"max": "or", "min": "and"}[kind] if is_bool(x.dtype) else _COMBINE[kind]
    return writer.block(scalars, lambda first, second: [first(name, second)])


def _reduced(writer: Writer, x: Term, axes: Sequence[int], kind: str) -> Term:
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    operands, like = [x, x.like(identity(kind, x.dtype))], [Term(writer, "", x.dtype, shape)]
    attrs = f"dimensions = {array(axes)}"
    return writer.emit("reduce", operands, like, attrs, [_combiner(writer, x, kind)])[0]


def _arg_reduce(writer: Writer, node: Node, x: Term) -> Term:
    axis = node.attrs["axis"]
    if x.shape[axis] == 0:
        return _zeros(writer, node)
    others = [other for other in range(len(x.shape)) if other != axis]
    best = writer.broadcast(_reduced(writer, x, [axis], node.attrs["kind"]), x.shape, others)
    hits = x.equals(best) | x.is_nan()
    return _reduced(writer, where(hits, _iota(writer, x.shape, axis), x.shape[axis]), [axis], "min")


def _cumulate(writer: Writer, node: Node, x: Term) -> Term:
    kind, shape = node.attrs["kind"], _shape(node)
    window = [size if axis == node.attrs["axis"] else 1 for axis, size in enumerate(shape)]
    padding = f"dense<{[[size - 1, 0] for size in window]}> : tensor<{len(window)}x2xi64>"
    attrs = f"window_dimensions = {array(window)}, padding = {padding}"
    operands = [x, x.like(identity(kind, x.dtype))]
    return writer.emit("reduce_window", operands, [x], attrs, [_combiner(writer, x, kind)])[0]


def _argsort(writer: Writer, node: Node, x: Term) -> Term:
    def precedes(first: Term, second: Term, *positions: Term) -> list[Term]:
        return [(first < second) | (second.is_nan() & ~first.is_nan())]

    axis = len(x.shape) - 1
    operands = [x, _iota(writer, x.shape, axis)]
    scalars = [Term(writer, "", dtype, ()) for dtype in (x.dtype, x.dtype, INT64, INT64)]
    attrs = f"dimension = {axis} : i64, is_stable = true"
    return writer.emit("sort", operands, operands, attrs, [writer.block(scalars, precedes)])[1]


def _matmul(writer: Writer, node: Node, a: Term, b: Term) -> Term:
    batch = list(range(len(a.shape) - 2))
    # Without the highest precision, accelerators round float32 operands to fewer bits.
    attrs = (
        f"dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {batch},"
        f" rhs_batching_dimensions = {batch}, lhs_contracting_dimensions = [{len(batch) + 1}],"
        f" rhs_contracting_dimensions = [{len(batch)}]>,"
        " precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
    )
    return writer.op("dot_general", [a, b], _shape(node), attrs)


def _gather(writer: Writer, node: Node, x: Term, positions: Term) -> Term:
    if x.shape[0] == 0:
        return _zeros(writer, node)
    shape, rank = _shape(node), len(positions.shape)
    attrs = (
        f"dimension_numbers = #stablehlo.gather<offset_dims = {list(range(rank, len(shape)))},"
        " collapsed_slice_dims = [0], start_index_map = [0],"
        f" index_vector_dim = {rank}>, slice_sizes = {array([1, *x.shape[1:]])}"
    )
    return writer.op("gather", [x, positions], shape, attrs)


def _scatter(writer: Writer, node: Node, x: Term, updates: Term, positions: Term) -> Term:
    if 0 in updates.shape:
        return x
    mode = node.attrs["mode"]
    if mode == "set":
        combine = writer.block([Term(writer, "", x.dtype, ())] * 2, lambda old, new: [new])
    else:
        combine = _combiner(writer, x, mode)
    attrs = (
        "scatter_dimension_numbers = #stablehlo.scatter<"
        f"update_window_dims = {list(range(1, len(x.shape)))}, inserted_window_dims = [0],"
        " scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    )
    return writer.emit("scatter", [x, positions, updates], [x], attrs, [combine])[0]


def _box(x: Term, starts: Sequence[Term], counts: Any, steps: Sequence[int]) -> Any:
    """The lowest corner and the sizes of the box that a slice spans, or None if it cannot fit."""
    spans = [(count - 1) * abs(step) + 1 for count, step in zip(counts, steps, strict=True)]
    if any(not 0 < span <= size for span, size in zip(spans, x.shape, strict=True)):
        return None
    axes = zip(starts, spans, steps, strict=True)
    return [start if step > 0 else start - (span - 1) for start, span, step in axes], tuple(spans)


def _read_box(writer: Writer, x: Term, corner: Sequence[Term], spans: Any) -> Term:
    if spans == x.shape:
        return x
    return writer.op("dynamic_slice", [x, *corner], spans, f"slice_sizes = {array(spans)}")


def _turned(writer: Writer, x: Term, steps: Sequence[int]) -> Term:
    axes = [axis for axis, step in enumerate(steps) if step < 0]
    return writer.op("reverse", [x], x.shape, f"dimensions = {array(axes)}") if axes else x


def _slice(writer: Writer, node: Node, x: Term, *bounds: Term) -> Term:
    steps, shape = node.attrs["steps"], _shape(node)
    box = _box(x, bounds[: len(steps)], shape, steps)
    if box is None:
        return _zeros(writer, node)
    part = _read_box(writer, x, *box)
    if part.shape != shape:
        attrs = (
            f"start_indices = {array(0 for _ in steps)}, limit_indices = {array(part.shape)},"
            f" strides = {array(map(abs, steps))}"
        )
        part = writer.op("slice", [part], shape, attrs)
    return _turned(writer, part, steps)


def _update_slice(writer: Writer, node: Node, x: Term, update: Term, *starts: Term) -> Term:
    steps = node.attrs["steps"]
    box = _box(x, starts, update.shape, steps)
    if box is None:
        return x
    corner, spans = box
    update = _turned(writer, update, steps)
    if update.shape != spans:
        none, gaps = array(0 for _ in steps), array(abs(step) - 1 for step in steps)
        attrs = f"edge_padding_low = {none}, edge_padding_high = {none}, interior_padding = {gaps}"
        everywhere = writer.broadcast(writer.constant(True), update.shape)
        mask, spread = (
            writer.op("pad", [t, t.like(0)], spans, attrs) for t in (everywhere, update)
        )
        update = where(mask, spread, _read_box(writer, x, corner, spans))
    return writer.op("dynamic_update_slice", [x, update, *corner], x.shape)


def _case(writer: Writer, node: Node, index: Term) -> list[Term]:
    if index.dtype.itemsize > 2:  # narrowing must not bring a large index into range
        last = len(node.regions) - 1
        index = where((index < 0) | (index > last), last, index)
    blocks = [writer.block([], partial(writer.region, branch)) for branch in node.regions]
    return writer.emit("case", [index.cast(np.int32)], writer.like_outputs(node), "", blocks)


def _loop(writer: Writer, node: Node, count: Term, *initial: Term) -> list[Term]:
    def test(trip: Term, *carried: Term) -> list[Term]:
        return [(trip < count) & carried[0] if node.attrs["tested"] else trip < count]

    def step(trip: Term, *carried: Term) -> list[Term]:
        return [trip + 1, *writer.region(node.regions[0], [trip, *carried])]

    state = [writer.constant(np.int64(0)), *initial]
    blocks = [writer.block(state, test), writer.block(state, step)]
    return writer.emit("while", state, state, "", blocks)[1:]


RULES: dict[str, Callable[..., Any]] = {
    "iota": lambda writer, node, count: _iota(writer, _shape(node), 0),
    "broadcast": lambda writer, node, x, *sizes: writer.broadcast(x, _shape(node)),
    "reshape": lambda writer, node, x, *sizes: writer.op("reshape", [x], _shape(node)),
    "transpose": lambda writer, node, x: writer.op(
        "transpose", [x], _shape(node), f"permutation = {array(node.attrs['axes'])}"
    ),
    "concat": lambda writer, node, *parts: writer.op(
        "concatenate", parts, _shape(node), f"dimension = {node.attrs['axis']} : i64"
    ),
    "checked_index": lambda writer, node, index, size: where(index < 0, index + size, index),
    "slice": _slice,
    "update_slice": _update_slice,
    "gather": _gather,
    "scatter": _scatter,
    "reduce": lambda writer, node, x: _reduced(writer, x, node.attrs["axes"], node.attrs["kind"]),
    "arg_reduce": _arg_reduce,
    "cumulate": _cumulate,
    "argsort": _argsort,
    "matmul": _matmul,
    "case": _case,
    "loop": _loop,
}
