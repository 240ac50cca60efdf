"""Primitives that rearrange, index or combine elements."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import while_loop
from anabranch.dataflow.nodes import INT32
from anabranch.exporters.graphdef.body import Body, Edge, Index
from anabranch.exporters.graphdef.elementwise import float_bits
from anabranch.exporters.graphdef.rules import Translation, refusal, rule
from anabranch.ir.graph import Node
from anabranch.ir.primitive import BAD_INDEX, BAD_SLICE
from anabranch.ir.types import BOOL, INT64, is_float
from anabranch.tracing.shapes import sizes
from anabranch.tracing.staging import trace_program

# The ranks that TensorFlow's kernels are compiled for.
_MOST_BROADCAST_AXES = 5
_MOST_INDEXED_AXES = 7


def _iota(body: Body, count: Index) -> Edge:
    return body.op("Range", np.int64(0), count, 1)


def _product(factors: Sequence[Index]) -> Index:
    return reduce(mul, factors) if factors else 1


def _reshape(body: Body, x: Edge, shape: Sequence[Index], after: Sequence[str] = ()) -> Edge:
    return body.op("Reshape", x, body.vector(shape), after=after)


def _is_zero(body: Body, size: Index) -> Any:
    return body.op("Equal", size, 0) if isinstance(size, Edge) else size == 0


@rule("size")
def _size(state: Translation, node: Node) -> Edge:
    return state.body.size(*state.inputs(node), **node.attrs)


@rule("iota")
def _range(state: Translation, node: Node) -> Edge:
    return _iota(state.body, *state.inputs(node))


@rule("broadcast")
def _broadcast(state: Translation, node: Node) -> Edge:
    body, (source, *target) = state.body, node.inputs
    x, shape = state.read(source), [state.index(size) for size in target]
    if len(shape) > _MOST_BROADCAST_AXES:
        old = [1] * (len(shape) - source.tensor_type.rank) + state.shape(source)
        copies = [body.where(_is_zero(body, a - 1), b, 1) for a, b in zip(old, shape, strict=True)]
        return _reshape(body, body.op("Tile", _reshape(body, x, old), body.vector(copies)), shape)
    return body.op("BroadcastTo", x, body.vector(shape))


@rule("reshape")
def _checked_reshape(state: Translation, node: Node) -> Edge:
    return _reshape(state.body, state.read(node.inputs[0]), *state.sizes(node.inputs[1:]))


@rule("transpose")
def _transpose(state: Translation, node: Node) -> Edge:
    return state.body.op("Transpose", *state.inputs(node), np.array(node.attrs["axes"], INT32))


@rule("concat")
def _concat(state: Translation, node: Node) -> Edge:
    return state.body.op("ConcatV2", state.inputs(node), node.attrs["axis"])


@rule("checked_index")
def _checked_index(state: Translation, node: Node) -> Edge:
    body, index, size = state.body, state.read(node.inputs[0]), state.index(node.inputs[1])
    position = body.where(index < 0, index + size, index) if node.attrs["wrap"] else index
    checks = body.check((position >= 0) & (position < size), BAD_INDEX, index, size)
    return body.identity(position, checks)


def _box(
    body: Body, starts: Sequence[Index], counts: Sequence[Index], steps: Sequence[int]
) -> tuple[list[Index], list[Index]]:
    """The lowest position and the length of the stretch that a slice covers on each axis."""
    lows, spans = [], []
    for start, count, step in zip(starts, counts, steps, strict=True):
        low = start if step > 0 else start + (count - 1) * step
        starts_at_zero = isinstance(low, int) and low == 0
        lows.append(0 if starts_at_zero else body.where(count > 0, low, 0))
        spans.append(
            count if abs(step) == 1 else body.where(count > 0, (count - 1) * abs(step) + 1, 0)
        )
    return lows, spans


def _every(body: Body, x: Edge, steps: Sequence[int]) -> Edge:
    """x[::steps[0], ::steps[1], ...]"""
    if set(steps) <= {1}:
        return x
    unused, whole = body.vector([0] * len(steps)), 2 ** len(steps) - 1
    strides = body.vector(steps)
    return body.op("StridedSlice", x, unused, unused, strides, begin_mask=whole, end_mask=whole)


@rule("slice")
def _slice(state: Translation, node: Node) -> Edge:
    body, steps = state.body, node.attrs["steps"]
    x = state.read(node.inputs[0])
    if not steps:
        return x
    starts = [state.index(start) for start in node.inputs[1 : 1 + len(steps)]]
    counts, checks = state.sizes(node.inputs[1 + len(steps) :])
    lows, spans = _box(body, starts, counts, steps)
    part = body.op("Slice", x, body.vector(lows), body.vector(spans), after=checks)
    return _every(body, part, steps)


@rule("update_slice")
def _update_slice(state: Translation, node: Node) -> Edge:
    body, steps = state.body, node.attrs["steps"]
    x, update = map(state.read, node.inputs[:2])
    if not steps:
        return x + update if node.attrs["mode"] == "add" else update
    starts = [state.index(start) for start in node.inputs[2:]]
    lows, spans = _box(body, starts, state.shape(node.inputs[1]), steps)
    ends = [low + span for low, span in zip(lows, spans, strict=True)]
    checks = []  # TensorFlow would clamp the bounds
    if node.may_fail:
        for low, span, end, size in zip(
            lows, spans, ends, state.shape(node.inputs[0]), strict=True
        ):
            checks += body.check((low >= 0) & (end <= size), BAD_SLICE, span, low, size)
    bounds = [body.vector(each) for each in (lows, ends, [abs(step) for step in steps])]
    update = _every(body, update, [1 if step > 0 else -1 for step in steps])
    if node.attrs["mode"] == "add":
        update = body.op("StridedSlice", x, *bounds, after=checks) + update
    return body.op("TensorStridedSliceUpdate", x, *bounds, update, after=checks)


def _positions(state: Translation, node: Node, first: int) -> list[Edge]:
    """The index operands, counted from the start. TensorFlow checks their bounds."""
    body, positions = state.body, []
    if len(node.inputs) - first > _MOST_INDEXED_AXES:
        raise refusal(f"indexing on more than {_MOST_INDEXED_AXES} axes at once", node)
    for axis, value in enumerate(node.inputs[first:]):
        index = state.read(value)
        if node.attrs["wrap"] and (value.constant is None or (value.constant < 0).any()):
            index = body.where(index < 0, index + state.size(node.inputs[0], axis), index)
        positions.append(index)
    return positions


@rule("gather")
def _gather(state: Translation, node: Node) -> Edge:
    body, x, positions = state.body, state.read(node.inputs[0]), _positions(state, node, 1)
    if len(positions) == 1:
        return body.op("GatherV2", x, *positions, np.int32(0))
    return body.op("GatherNd", x, body.op("Pack", positions, axis=-1))


@rule("scatter")
def _scatter(state: Translation, node: Node) -> Edge:
    body, mode = state.body, node.attrs["mode"]
    x, updates = map(state.read, node.inputs[:2])
    if 0 in node.inputs[1].tensor_type.shape:
        return x
    positions, shape = _positions(state, node, 2), state.shape(node.inputs[0])
    leading, trailing = shape[: len(positions)], shape[len(positions) :]
    count = _product(state.shape(node.inputs[2]))
    indices = _reshape(body, body.op("Pack", positions, axis=-1), [count, len(positions)])
    rows = _reshape(body, updates, [count, *trailing])
    if mode == "mul":
        places = _product(leading)
        flat = body.op("GatherNd", _reshape(body, _iota(body, places), leading), indices)
        factors = body.op("UnsortedSegmentProd", rows, flat, body.edge(places))
        return x * _reshape(body, factors, shape)
    if mode == "set" and node.inputs[2].tensor_type.count != 1:
        # TensorFlow lets any of repeated indices win, so each writes the row of the last.
        zeros = body.op("BroadcastTo", np.int64(0), body.vector(leading))
        last = body.op("TensorScatterMax", zeros, indices, _iota(body, count))
        rows = body.op("GatherV2", rows, body.op("GatherNd", last, indices), np.int32(0))
    op = "TensorScatterUpdate" if mode == "set" else f"TensorScatter{mode.title()}"
    result = body.op(op, x, indices, rows)
    if mode in ("min", "max") and is_float(x.dtype):
        flags = [body.cast(body.op("IsNan", each), INT32) for each in (x, rows)]
        has_nan = body.op("TensorScatterMax", flags[0], indices, flags[1]) > 0
        return body.where(has_nan, math.nan, result)
    return result


def _reduce(body: Body, x: Edge, axes: Sequence[int], kind: str, **attrs: Any) -> Edge:
    op = {"max": "Any", "min": "All"}[kind] if x.dtype == BOOL else kind.title()
    return body.op(op, x, np.array(axes, INT32), **attrs)


@rule("reduce")
def _reduction(state: Translation, node: Node) -> Edge:
    return _reduce(state.body, *state.inputs(node), **node.attrs)


@rule("arg_reduce")
def _arg_reduce(state: Translation, node: Node) -> Edge:
    """ArgMax passes over NaN and refuses an empty axis, so this takes the least position."""
    body, (x,), axis, kind = state.body, state.inputs(node), node.attrs["axis"], node.attrs["kind"]
    wins = body.op("Equal", x, _reduce(body, x, [axis], kind, keep_dims=True))
    if is_float(x.dtype):
        wins = wins | body.op("IsNan", x)
    size = state.size(node.inputs[0], axis)
    column = [size] + [1] * (node.inputs[0].tensor_type.rank - 1 - axis)
    positions = body.where(wins, _reshape(body, _iota(body, size), column), size)
    return body.op("Minimum", _reduce(body, positions, [axis], "min"), size)


@rule("cumulate")
def _cumulate(state: Translation, node: Node) -> Edge:
    body, (x,), axis, kind = state.body, state.inputs(node), node.attrs["axis"], node.attrs["kind"]
    if kind in ("sum", "prod"):
        return body.op(f"Cum{kind}", x, axis)
    running = partial(_running_extreme, axis, xp.maximum if kind == "max" else xp.minimum)
    program = trace_program(running, [node.inputs[0].type])
    return state.region(program.region, [x])[0]


def _running_extreme(axis: int, pick: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    """TensorFlow has no such op. Each trip doubles how far back an element has looked."""
    size = sizes(inputs[0])[axis]

    def double(reach: Any, x: Any) -> tuple[Any, Any]:
        earlier = xp.take(x, xp.maximum(xp.arange(size) - reach, 0), axis=axis)
        return 2 * reach, pick(x, earlier)

    return [while_loop(lambda reach, _: reach < size, double, (1, inputs[0]))[1]]


@rule("argsort")
def _argsort(state: Translation, node: Node) -> Edge:
    """TopKV2 is stable and descending, so it gets integer keys in the opposite order."""
    body, (x,) = state.body, state.inputs(node)
    if is_float(x.dtype):
        bits = float_bits(body, body.op("Abs", x))
        ordered = body.where(x < 0, body.op("Neg", bits), bits)
        x = body.where(body.op("IsNan", x), np.iinfo(bits.dtype).max, ordered)
    keys = body.op("Invert", body.cast(x, INT32) if x.dtype == BOOL else x)
    count = state.size(node.inputs[0], node.inputs[0].tensor_type.rank - 1)
    return body.cast(body.op("TopKV2", keys, body.narrow(count))[1], INT64)


@rule("matmul")
def _matmul(state: Translation, node: Node) -> Edge:
    body, (a, b) = state.body, state.inputs(node)
    op = "MatMul" if node.outputs[0].tensor_type.rank == 2 else "BatchMatMulV2"
    # Integer types that it lacks give the same low bits in int64.
    wide = a.dtype if is_float(a.dtype) or a.dtype == INT32 else INT64
    return body.cast(body.op(op, body.cast(a, wide), body.cast(b, wide)), a.dtype)
