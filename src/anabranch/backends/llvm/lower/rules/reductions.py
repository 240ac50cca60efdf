"""Reductions and running totals."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch.analysis.cost import guessed_count
from anabranch.backends.llvm.emit.emitter import BOOL, I8, I64, Index, Type, Val
from anabranch.backends.llvm.lower import arithmetic, views
from anabranch.backends.llvm.lower.expressions import (
    Apply,
    Expression,
    Splat,
    cost,
    count,
    has_unknown_cuts,
    is_one,
    static_count,
)
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.kernels import run_nest
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.lower.schedules import Job, Nest
from anabranch.ir.graph import Node
from anabranch.ir.types import INT64, is_float
from anabranch.primitives import reductions

# A reduction of this few elements is an elementwise expression, which fuses with its readers.
_WRITTEN_OUT_ACROSS_ROWS, _WRITTEN_OUT_ALONG_ROWS, _WRITTEN_OUT_COST = 9, 4, 48
_RUN = 16
_LONG_ROW, _IN_CACHE = 256, 1 << 16


def _neutral(frame: Frame, dtype: np.dtype[Any], shape: Any, kind: str) -> Splat:
    number = reductions.identity(kind, dtype).item()
    return Splat(dtype, shape, frame.f.const(Type.of(dtype), number))


def reduced(frame: Frame, source: Expression, axes: Sequence[int], kind: str) -> Expression:
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    shape = tuple(source.shape[axis] for axis in kept)
    along_rows = fastest_axis(source) in axes
    terms = static_count([source.shape[axis] for axis in axes])
    most = _WRITTEN_OUT_ALONG_ROWS if along_rows else _WRITTEN_OUT_ACROSS_ROWS
    is_short = terms is not None and terms <= most and terms * cost(source) <= _WRITTEN_OUT_COST
    if is_short and not has_unknown_cuts(source):
        return _written_out(frame, views.transposed(source, [*axes, *kept]), len(axes), kind)
    result = frame.allocate(source.dtype, shape)
    target = views.spread(result, source.shape, axes)
    is_small = guessed_count(shape) <= _LONG_ROW or guessed_count(source.shape) < _IN_CACHE
    if along_rows or is_small or _has_windows(source, axes):
        frame.queue(Job(target, source, kind, reduces=True), source.shape, tuple(axes))
    else:  # row after row, which is the order that memory is quickest in
        frame.store(result, _neutral(frame, source.dtype, shape, kind))
        frame.flush()
        run_nest(frame.code, Nest(source.shape, [Job(target, source, kind)]))
    return result


def _has_windows(source: Expression, axes: Sequence[int]) -> bool:
    """Whether neighbouring totals read much the same memory, which is then in the cache."""
    kept = [at for at, size in enumerate(source.shape) if at not in axes and not is_one(size)]
    for array in source.arrays():
        steps = [stride.known or 0 for stride in array.strides]
        for axis in axes:
            reach = steps[axis] * (static_count(source.shape[axis : axis + 1]) or 0)
            if any(0 < steps[axis] <= steps[at] < reach for at in kept):
                return True
    return False


def fastest_axis(source: Expression) -> int | None:
    """The axis along which most of the memory is contiguous."""
    axes = [axis for axis, size in enumerate(source.shape) if not is_one(size)]
    arrays = source.arrays()
    return max(
        reversed(axes),
        key=lambda axis: sum(array.strides[axis].known == 1 for array in arrays),
        default=None,
    )


def _written_out(frame: Frame, source: Expression, leading: int, kind: str) -> Expression:
    shape, dtype = source.shape[leading:], source.dtype
    # A float sum starts from +0, so that negative zeros add up as they do in NumPy.
    total: Expression = _neutral(frame, dtype, shape, kind)
    for number, index in enumerate(itertools.product(*map(range, source.shape[:leading]))):  # type: ignore[arg-type]
        term = views.picked(source, index)
        if number or (kind == "sum" and is_float(dtype)):
            term = Apply(dtype, shape, arithmetic.COMBINERS[kind][0], (total, term))
        total = term
    return total


@rule(reductions.reduce)
def lower_reduce(frame: Frame, node: Node) -> Any:
    source = frame.expression(node.inputs[0])
    if static_count(source.shape) == 0:
        kept = [n for axis, n in enumerate(source.shape) if axis not in node.attrs["axes"]]
        return _neutral(frame, source.dtype, tuple(kept), node.attrs["kind"])
    if node in frame.analysis.extremes:
        return _search(frame, node, source, node.attrs["axes"][0])
    return reduced(frame, source, node.attrs["axes"], node.attrs["kind"])


@rule(reductions.arg_reduce)
def lower_arg_reduce(frame: Frame, node: Node) -> Any:
    axis, source = node.attrs["axis"], frame.expression(node.inputs[0])
    shape = source.shape[:axis] + source.shape[axis + 1 :]
    if static_count(source.shape) == 0:
        return Splat(INT64, shape, frame.f.const(I64, 0))
    return _search(frame, node, source, axis)


def _search(frame: Frame, node: Node, source: Expression, axis: int) -> Expression:
    """An extreme or its position. If both are wanted, the first node leaves the second's result."""
    if node in frame.handles:
        frame.dying.add(node)
        return frame[node]
    shape = source.shape[:axis] + source.shape[axis + 1 :]
    found = [frame.allocate(INT64, shape)]
    if partner := frame.analysis.extremes.get(node):
        found.append(frame.allocate(source.dtype, shape))
    position, *extreme = (views.spread(each, source.shape, [axis]) for each in found)
    job = Job(position, source, "arg" + node.attrs["kind"], True, extreme[0] if extreme else None)
    frame.queue(job, source.shape, (axis,))
    frame.flush()
    if node.primitive is reductions.reduce:
        found.reverse()
    if partner:
        frame.bind(partner, found[1])
    return found[0]


@rule(reductions.cumulate)
def lower_cumulate(frame: Frame, node: Node) -> Any:
    f, axis, x = frame.f, node.attrs["axis"], frame.array(node.inputs[0])
    combine, type_ = arithmetic.COMBINERS[node.attrs["kind"]][0], Type.of(x.dtype)
    result = frame.allocate(x.dtype, x.shape)
    lines = frame.code.each_index(x.shape[:axis], count(x.shape[axis:]))
    with f.if_(count(x.shape) != 0), lines as outer:
        source, target = views.picked(x, outer), views.picked(result, outer)
        row = source.shape[1:]
        run_nest(frame.code, Nest(row, [Job(views.picked(target, [0]), views.picked(source, [0]))]))
        total = f.variable(type_, f.load(source.base, type_))
        with frame.code.polled_loop(1, x.shape[axis], count(row)) as at:
            here, term = views.picked(target, [at]), views.picked(source, [at])
            if row:
                running = Apply(x.dtype, row, combine, (views.picked(target, [at - 1]), term))
                run_nest(frame.code, Nest(row, [Job(here, running)]))
            else:
                total.set(combine(total.get(), f.load(term.base, type_)))
                f.store(here.base, total.get())
    return result


@rule(reductions.true_positions)
def lower_true_positions(frame: Frame, node: Node) -> Any:
    """A false element writes where the next true one will, so only a run of them is a branch."""
    f, mask = frame.f, frame.array(node.inputs[0], dense=True)
    ones = Apply(INT64, mask.shape, partial(arithmetic.convert, dtype=INT64), (mask,))
    total, (length,) = frame.scalar(reduced(frame, ones, [0], "sum")), mask.shape
    result, found = frame.allocate(INT64, (total + _RUN,)), f.variable(I64, 0)

    def take(first: Index, end: Index) -> None:
        with f.loop(first, end) as at:
            f.store(result.base, at, found.get())
            # Another thread could change the mask, if it is the caller's.
            found.set(f.minimum(found.get() + f.cast(f.load(mask.base, BOOL, at), I64), total))

    def compress(first: Val, lanes: int) -> None:
        holds, positions = f.load(mask.base, BOOL.vector(lanes), first), f.iota(I64.vector(lanes))
        packed = f.intrinsic("experimental.vector.compress", positions + first, holds, positions)
        f.store(result.base, packed, found.get())
        taken = f.cast(f.intrinsic("ctpop", f.bitcast(holds, I8)), I64)
        found.set(f.minimum(found.get() + taken, total))

    whole = length & -_RUN
    with frame.code.polled_loop(0, whole, _RUN, _RUN) as first:  # noqa: SIM117
        with f.if_(f.any(f.load(mask.base, BOOL.vector(_RUN), first))):
            if f.module.target.has_avx512:
                for start in range(0, _RUN, I8.bits):
                    compress(first + start, I8.bits)
            else:
                take(first, first + _RUN)
    take(whole, length)
    with f.loop(found.get(), total) as at:
        f.store(result.base, f.const(I64, 0), at)
    return views.box(result, [0], (total,))
