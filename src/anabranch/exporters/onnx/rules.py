"""The primitives that are not elementwise, in ONNX. Sizes may be unknown everywhere."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import BOOL, INT64, is_exact, is_float, is_integer
from anabranch.passes.legalise.reports import message_of
from anabranch.passes.legalise.terms import Term, where
from anabranch.primitives.layout import broadcast
from anabranch.primitives.reductions import identity

if TYPE_CHECKING:
    from anabranch.exporters.onnx.writer import OnnxWriter as Writer

_LOWEST = -(2**63)
_COMBINE = {"prod": "multiply", "max": "maximum", "min": "minimum"}


def widened(x: Term) -> Term:
    """`x` in a dtype that has kernels. A uint64 keeps its bits, and so loses its order."""
    if is_float(x.dtype) or x.dtype == np.int32:
        return x
    return x.cast(np.int32 if x.dtype.itemsize < 4 else INT64)


def unbroadcast(value: Value) -> Value:
    """What `value` is a broadcast of, if anything."""
    return value.node.inputs[0] if value.node and value.node.primitive is broadcast else value


def _ordered(x: Term) -> Term:
    return widened(x) ^ _LOWEST if x.dtype == np.uint64 else widened(x)


def _vector(writer: Writer, entries: Sequence[Any]) -> Term:
    """An int64 vector of ints and scalar terms."""
    known = [entry.constant if isinstance(entry, Term) else entry for entry in entries]
    if all(entry is not None for entry in known):
        return writer.constant(np.array(known, INT64))
    parts = [
        writer.op("Unsqueeze", entry, [0], rank=1) if value is None else _vector(writer, [value])
        for entry, value in zip(entries, known, strict=True)
    ]
    return parts[0] if len(parts) == 1 else writer.op("Concat", *parts, axis=0)


def _size(writer: Writer, x: Term, axis: int) -> Term:
    if x.shape[axis] is not None:
        return writer.constant(np.array(x.shape[axis], INT64))
    return writer.op("Gather", writer.op("Shape", x, rank=1, dtype=INT64), axis, rank=0)


def _sizes(writer: Writer, x: Term) -> list[Term]:
    return [_size(writer, x, axis) for axis in range(len(x.shape))]


def _reshape(writer: Writer, x: Term, sizes: Sequence[Any]) -> Term:
    return writer.op("Reshape", x, _vector(writer, sizes), rank=len(sizes), allowzero=1)


def _expand(writer: Writer, x: Term, sizes: Sequence[Any]) -> Term:
    return writer.op("Expand", x, _vector(writer, sizes), rank=len(sizes))


def _iota(writer: Writer, count: Term) -> Term:
    return writer.op("Range", count.like(0), count, 1, rank=1)


def _along(writer: Writer, vector: Term, axis: int, rank: int) -> Term:
    others = [other for other in range(rank) if other != axis]
    return writer.op("Unsqueeze", vector, others, rank=rank) if others else vector


def _reversed(writer: Writer, x: Term, axes: Sequence[int]) -> Term:
    if not axes:
        return x
    count = len(axes)
    return writer.op("Slice", x, [-1] * count, [_LOWEST] * count, axes, [-1] * count)


def _require(writer: Writer, node: Node, x: Term, holds: Term) -> Term:
    """Takes row 1 of one row if the check fails. The runtime's error shows the node's name."""
    rows = writer.op("Unsqueeze", x, [0], rank=len(x.shape) + 1)
    # The file goes to other people, who have no use for the author's folders.
    origin = os.path.basename(node.origin) if os.path.isabs(node.origin) else node.origin
    label = f"check {message_of(node)} at {origin}"
    return writer.op("Gather", rows, (~holds).cast(INT64), rank=len(x.shape), label=label)


def _partial_axes(node: Node, part: Any, starts: Sequence[Term]) -> list[int]:
    whole, steps = node.inputs[0].tensor_type.shape, node.attrs["steps"]
    return [
        axis
        for axis, start in enumerate(starts)
        if (whole[axis], start.constant, steps[axis]) != (part.tensor_type.shape[axis], 0, 1)
    ]


def _sum(first: Term, second: Term, factor: int, extra: int) -> Term:
    """first + second * factor + extra, worked out now if it can be."""
    if first.constant is not None and second.constant is not None:
        return first.like(int(first.constant) + int(second.constant) * factor + extra)
    if second.constant is not None:
        return first + (int(second.constant) * factor + extra)
    total = first + (second if factor == 1 else second * factor)
    return total + extra if extra else total


def _slice(writer: Writer, node: Node, x: Term, *bounds: Term) -> Term:
    steps = node.attrs["steps"]
    starts, counts = bounds[: len(steps)], bounds[len(steps) :]
    axes = _partial_axes(node, node.outputs[0], starts)
    if not axes:
        return x
    # Going forwards and then turning, an empty slice is empty wherever it starts.
    firsts = [
        starts[a] if steps[a] > 0 else _sum(starts[a], counts[a], steps[a], -steps[a]) for a in axes
    ]
    ends = [_sum(first, counts[a], abs(steps[a]), 0) for first, a in zip(firsts, axes, strict=True)]
    strides = [abs(steps[axis]) for axis in axes]
    part = writer.op("Slice", x, _vector(writer, firsts), _vector(writer, ends), axes, strides)
    return _reversed(writer, part, [axis for axis in axes if steps[axis] < 0])


def _update_slice(writer: Writer, node: Node, x: Term, update: Term, *starts: Term) -> Term:
    axes = _partial_axes(node, node.inputs[1], starts)
    if not axes:
        return update
    fill = unbroadcast(node.inputs[0])
    if not fill.tensor_type.rank and is_float(x.dtype) and set(node.attrs["steps"]) == {1}:
        wholes = [writer.read(size) for size in node.inputs[0].node.inputs[1:]]  # type: ignore[union-attr]
        afters: list[Any] = [0] * len(starts)  # ONNX Runtime's optimiser misreads Pad's `axes`
        for a in axes:
            afters[a] = _sum(wholes[a], _sum(starts[a], _size(writer, update, a), 1, 0), -1, 0)
        return writer.op("Pad", update, _vector(writer, [*starts, *afters]), writer.read(fill))
    rank = axes[-1] + 1
    counts = [_size(writer, update, axis) for axis in range(rank)]
    coordinates = []
    for axis, count in enumerate(counts):
        line = starts[axis]
        if update.shape[axis] != 1:
            line = _iota(writer, count) * node.attrs["steps"][axis] + line
            line = _along(writer, line, axis, rank + 1)
        coordinates.append(_expand(writer, line, [*counts, 1]))
    positions = writer.op("Concat", *coordinates, axis=-1) if rank > 1 else coordinates[0]
    return writer.op("ScatterND", x, positions, update)


def _scatter(writer: Writer, node: Node, x: Term, updates: Term, positions: Term) -> Term:
    # ONNX Runtime's ScatterND lets threads race on repeated indices. ScatterElements does not.
    spread = _expand(writer, _along(writer, positions, 0, len(x.shape)), _sizes(writer, updates))

    def scatter(target: Term, values: Term, mode: str) -> Term:
        return writer.op("ScatterElements", target, spread, values, axis=0, reduction=mode)

    mode = node.attrs["mode"]
    result = scatter(x, updates, "none" if mode == "set" else mode)
    if mode in ("min", "max") and is_float(x.dtype):
        nans = scatter(x.is_nan().cast(np.int32), updates.is_nan().cast(np.int32), "max")
        result = where(nans > 0, np.nan, result)
    return result


def _padded(writer: Writer, x: Term, axis: int, kind: str) -> Term:
    """`x`, with an element that changes no reduction at the end of `axis` if that may be empty."""
    if x.shape[axis]:
        return x
    sizes = [1 if other == axis else size for other, size in enumerate(_sizes(writer, x))]
    result = writer.op(
        "Concat", x, _expand(writer, x.like(identity(kind, x.dtype)), sizes), axis=axis
    )
    result.shape = tuple(None if other == axis else size for other, size in enumerate(x.shape))
    return result


def _reduce(writer: Writer, node: Node, x: Term) -> Term:
    axes, kind = node.attrs["axes"], node.attrs["kind"]
    rank = len(x.shape) - len(axes)

    def reduced(values: Term, kind: str) -> Term:
        return writer.op(f"Reduce{kind.title()}", values, axes, keepdims=0, rank=rank)

    if is_integer(x.dtype) and (kind in ("sum", "prod") or x.dtype.itemsize > 2):
        return _reduce_exactly(writer, x, axes, kind)
    if kind == "sum":
        return _summed(writer, x, sorted(axes))
    if kind == "prod":
        return reduced(x, kind)
    for axis in axes:
        x = _padded(writer, x, axis, kind)
    result = reduced(widened(x), kind).cast(x.dtype)
    if is_float(x.dtype):
        result = where(reduced(x.is_nan().cast(np.int32), "max") > 0, np.nan, result)
    return result


def _summed(writer: Writer, x: Term, axes: Sequence[int]) -> Term:
    """ONNX Runtime is quick only over adjacent axes, so each run of them is summed in turn."""
    count = sum(axis == axes[0] + at for at, axis in enumerate(axes))
    x = writer.op("ReduceSum", x, axes[:count], keepdims=0, rank=len(x.shape) - count)
    return _summed(writer, x, [axis - count for axis in axes[count:]]) if axes[count:] else x


def _reduce_exactly(writer: Writer, x: Term, axes: Sequence[int], kind: str) -> Term:
    """ONNX Runtime's integer reductions round or saturate, so these go by other ops."""
    for axis in reversed(axes):
        x, shape = _padded(writer, x, axis, kind), x.shape
        if kind in ("sum", "prod"):
            totals = _running(writer, x, axis, kind)
            x = writer.op("Gather", totals, -1, axis=axis)
        else:
            best = writer.op(f"Arg{kind.title()}", _ordered(x), axis=axis, dtype=INT64)
            x = writer.op("Squeeze", writer.op("GatherElements", x, best, axis=axis), [axis])
        x.shape = shape[:axis] + shape[axis + 1 :]
    return x


def _arg_reduce(writer: Writer, node: Node, x: Term) -> Term:
    axis, kind, rank = node.attrs["axis"], node.attrs["kind"], len(x.shape) - 1
    x = _padded(writer, x, axis, kind)

    def position(values: Term, kind: str) -> Term:
        op = f"Arg{kind.title()}"
        return writer.op(op, values, axis=axis, keepdims=0, rank=rank, dtype=INT64)

    if is_exact(x.dtype):
        return position(_ordered(x), kind)
    nans = x.is_nan().cast(np.int32)
    has_nan = writer.op("ReduceMax", nans, [axis], keepdims=0, rank=rank) > 0
    return where(has_nan, position(nans, "max"), position(x, kind))


def _running(writer: Writer, x: Term, axis: int, kind: str) -> Term:
    if kind == "sum":
        return writer.op("CumSum", widened(x), axis).cast(x.dtype)
    # Each round combines an element with the one `reach` before it, and doubles the reach.
    length = _size(writer, x, axis)

    def step(trip: Term, going: Term, reach: Term, totals: Term) -> list[Term]:
        def part(start: Any, end: Any) -> Term:
            ends = _vector(writer, [start]), _vector(writer, [end])
            return writer.op("Slice", totals, *ends, [axis])

        later = widened(part(0, length - reach)) if x.dtype == BOOL else part(0, length - reach)
        later = later(_COMBINE[kind], part(reach, length).cast(later.dtype)).cast(x.dtype)
        joined = writer.op("Concat", part(0, reach), later, axis=axis)
        return [reach * 2 < length, reach * 2, joined]

    state = [length.like(1), Term(writer, x.name, x.dtype, (None,) * len(x.shape))]
    going = length > 1
    body = writer.graph([length, going, *state], step)
    return writer.emit("Loop", [None, going, *state], state, body=body)[1]


def _argsort(writer: Writer, node: Node, x: Term) -> Term:
    if x.shape[-1] == 0:  # ONNX's checker refuses a TopK that is known to take nothing
        return x.cast(INT64)
    count = _vector(writer, [_size(writer, x, len(x.shape) - 1)])

    def order(keys: Term) -> Term:  # of equal keys, TopK takes the first
        like = [keys, Term(writer, "", INT64, keys.shape)]
        return writer.emit("TopK", [keys, count], like, axis=-1, largest=0)[1]

    if is_exact(x.dtype):
        return order(_ordered(x))
    by_value = order(where(x.is_nan(), np.inf, x))
    nans = writer.op("GatherElements", x.is_nan().cast(np.int32), by_value, axis=-1)
    return writer.op("GatherElements", by_value, order(nans), axis=-1)


def _own_op(writer: Writer, node: Node, x: Term, *others: Term) -> Term:
    operands = others[: len(others) - len(x.shape)]
    return writer.op(node.attrs["op"], x, *operands, **dict(node.attrs["options"]))


def _case(writer: Writer, node: Node, index: Term) -> list[Term]:
    def choose(branches: Sequence[Region], first: int) -> list[Term]:
        if len(branches) == 1:
            return writer.region(branches[0])
        half = len(branches) // 2
        lower = writer.graph([], partial(choose, branches[:half], first))
        upper = writer.graph([], partial(choose, branches[half:], first + half))
        is_upper = index if index.dtype == BOOL else (index < 0) | (index >= first + half)
        like = writer.like_outputs(node)
        return writer.emit("If", [is_upper], like, then_branch=upper, else_branch=lower)

    if index.dtype == BOOL:
        return choose(node.regions[:2], 0)
    index = index.cast(INT64)  # a huge uint64 becomes negative, which also takes the last branch
    return choose(node.regions, 0)


def _loop(writer: Writer, node: Node, count: Term, *initial: Term) -> list[Term]:
    tested, reverse = node.attrs.get("tested"), node.attrs.get("reverse")
    like = writer.like_outputs(node)

    def step(trip: Term, going: Term, *carried: Term) -> list[Term]:
        results = writer.region(node.regions[0], [count - 1 - trip if reverse else trip, *carried])
        return [results[0] if tested else going, *results]

    going = initial[0] if tested else writer.constant(True)
    body = writer.graph([count, going, *like[: len(initial)]], step)
    limit = None if count.constant == UNBOUNDED else count
    outputs = writer.emit("Loop", [limit, going, *initial], like, body=body)
    stacks = [_reversed(writer, stack, [0] if reverse else []) for stack in outputs[len(initial) :]]
    return outputs[: len(initial)] + stacks


RULES: dict[str, Callable[..., Any]] = {
    "require": _require,
    "size": lambda writer, node, x: _size(writer, x, node.attrs["axis"]),
    "iota": lambda writer, node, count: _iota(writer, count),
    "broadcast": lambda writer, node, x, *sizes: _expand(writer, x, sizes),
    "reshape": lambda writer, node, x, *sizes: _reshape(writer, x, sizes),
    "transpose": lambda writer, node, x: writer.op("Transpose", x, perm=node.attrs["axes"]),
    "concat": lambda writer, node, *parts: writer.op("Concat", *parts, axis=node.attrs["axis"]),
    "checked_index": lambda writer, node, index, size: where(index < 0, index + size, index),
    "slice": _slice,
    "update_slice": _update_slice,
    "gather": lambda writer, node, x, positions: writer.op("Gather", x, positions),
    "scatter": _scatter,
    "reduce": _reduce,
    "arg_reduce": _arg_reduce,
    "cumulate": lambda writer, node, x: _running(writer, x, node.attrs["axis"], node.attrs["kind"]),
    "argsort": _argsort,
    "matmul": lambda writer, node, a, b: writer.op("MatMul", widened(a), widened(b)).cast(a.dtype),
    "onnx_op": _own_op,
    "case": _case,
    "loop": _loop,
    "map": _loop,
}
