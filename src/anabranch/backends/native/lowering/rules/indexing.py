"""Reads and writes at computed positions, each behind a check unless it is proved in range."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anabranch.backends.native.llvm.emitter import I64, PTR, Index, Type, Val
from anabranch.backends.native.lowering import views
from anabranch.backends.native.lowering.arithmetic import COMBINERS
from anabranch.backends.native.lowering.expressions import (
    ZERO,
    Address,
    Apply,
    Array,
    Concat,
    Expression,
    Shape,
    Storage,
    count,
    guessed_count,
    static_count,
)
from anabranch.backends.native.lowering.frame import Frame, reads_in_step
from anabranch.backends.native.lowering.kernels import run_nest
from anabranch.backends.native.lowering.points import element
from anabranch.backends.native.lowering.regions import rule
from anabranch.backends.native.lowering.rules.layout import requested_shape
from anabranch.backends.native.lowering.rules.reductions import reduced
from anabranch.backends.native.lowering.rules.shapes import agreed_shape, agreed_size, viewed
from anabranch.backends.native.lowering.schedules import Job, Nest
from anabranch.backends.native.runtime import heap
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import BAD_INDEX, BAD_SLICE, NEGATIVE_SIZE
from anabranch.ops.primitives import indexing

_LARGE, _MANY_LOOKUPS = 1024, 64
_MISS = 4  # the work of an access that may miss the cache


def _position(frame: Frame, index: Index, size: Index, wrap: bool) -> Any:
    f, code = frame.f, frame.code
    if not wrap:
        code.require(code.below(index, size), BAD_INDEX, index, size)
        return f.value(I64, index)
    # A branch, not a selection: the usual index then costs no latency.
    position = f.variable(I64, index)
    with f.if_(~f.value(I64.mask, code.below(index, size)), likely=False):
        code.require(code.below(index + size, size), BAD_INDEX, index, size)
        position.set(index + size)
    return position.get()


@rule(indexing.checked_index)
def lower_checked_index(frame: Frame, node: Node) -> Any:
    index, size = node.inputs
    ranges = frame.analysis.ranges
    if ranges.fits(index, 1, size.as_extent()):
        return frame[index]
    extent = frame.index(size) if ranges[size][0] >= 0 else frame.f.maximum(frame[size], 0)
    return _position(frame, frame.index(index), extent, node.attrs["wrap"] and ranges[index][0] < 0)


def _checked_starts(
    frame: Frame, x: Value, starts: Sequence[Value], part: Value, shape: Shape, steps: Sequence[int]
) -> list[Index]:
    """The starts of a box of `shape` that lies within `x`."""
    f, code, result = frame.f, frame.code, []
    for axis, (start, length, step) in enumerate(zip(starts, shape, steps, strict=True)):
        first, extent = frame.index(start), frame.shape(x)[axis]
        result.append(first)
        known = part.tensor_type.shape[axis], x.tensor_type.shape[axis]
        if step == 1 and frame.analysis.ranges.fits(start, *known):
            continue
        code.require(length >= 0, NEGATIVE_SIZE, length)
        if isinstance(length, int) and length <= 1:
            fits = length == 0 or code.below(first, extent)
        else:
            room = extent - 1 - first if step > 0 else first
            inside = f.value(I64.mask, code.below(first, extent))
            fits = (inside & (f.value(I64, room) // abs(step) >= length - 1)) | (length == 0)
        code.require(fits, BAD_SLICE, length, first, extent)
    return result


@rule(indexing.slice_)
def lower_slice(frame: Frame, node: Node) -> Any:
    x, steps = node.inputs[0], node.attrs["steps"]
    starts, sizes = node.inputs[1 : 1 + len(steps)], node.inputs[1 + len(steps) :]
    whole = zip(x.tensor_type.shape, node.outputs[0].tensor_type.shape, strict=True)
    shape = tuple(
        old if before == after else new
        for (before, after), old, new in zip(
            whole, frame.shape(x), requested_shape(frame, sizes), strict=True
        )
    )
    firsts = _checked_starts(frame, x, starts, node.outputs[0], shape, steps)
    return viewed(frame, x, lambda source: views.box(source, firsts, shape, steps))


@rule(indexing.update_slice)
def lower_update_slice(frame: Frame, node: Node) -> Any:
    (x, update, *starts), steps = node.inputs, node.attrs["steps"]
    shape = frame.shape(update)
    firsts = _checked_starts(frame, x, starts, update, shape, steps)
    old, new = frame.expression(x), frame.expression(update)
    is_in_step = (
        isinstance(old, Array)
        and old.is_dense
        and reads_in_step(new, views.box(old, firsts, shape, steps))
    )
    kind = None if node.attrs["mode"] == "set" else node.attrs["mode"]
    if not (is_in_step and x in frame.dying) and _is_most_of(new, old, firsts, steps):
        if kind is not None:
            new = Apply(new.dtype, shape, COMBINERS[kind][0], (views.box(old, firsts, shape), new))
        return _framed(old, new, firsts)
    target = frame.writable(x, [update], [update] if is_in_step else [])
    frame.store(views.box(target, firsts, shape, steps), frame.expression(update), kind)
    frame.flush()
    return target


def _is_most_of(part: Expression, whole: Expression, starts: Any, steps: Sequence[int]) -> bool:
    """Whether it is a known box, around which there is so little that copying that is quickest."""
    inside, total = static_count(part.shape), static_count(whole.shape)
    if inside is None or total is None or total < _LARGE or part.is_joined or whole.is_joined:
        return False
    fits = zip(starts, part.shape, whole.shape, strict=True)
    is_known = all(isinstance(at, int) and 0 <= at <= room - size for at, size, room in fits)  # type: ignore[operator]
    return is_known and set(steps) == {1} and 4 * inside >= 3 * total


def _framed(whole: Any, part: Any, starts: Any) -> Expression:
    """`whole` with `part` in it, as concatenations."""
    for axis in reversed(range(len(starts))):
        shape = (*part.shape[:axis], *whole.shape[axis:])

        def margin(start: int, stop: int, axis: int = axis, shape: Any = shape) -> list[Expression]:
            corner = [*starts[:axis], start, *[0] * (len(shape) - axis - 1)]
            size = (*shape[:axis], stop - start, *shape[axis + 1 :])
            return [views.box(whole, corner, size)] if start < stop else []

        end = starts[axis] + part.shape[axis]
        parts = [*margin(0, starts[axis]), part, *margin(end, shape[axis])]
        part = Concat.of(shape, axis, parts) if len(parts) > 1 else part
    return part


def _at_any_index(frame: Frame, value: Value) -> Expression:
    """An expression that can be read at indices which are known only at run time."""
    source = frame.expression(value)
    return frame.array(value) if source.is_joined else source


def _each_position(
    frame: Frame,
    table: Array,
    indices: Sequence[Expression],
    shape: Shape,
    wrap: bool,
    visit: Callable[[list[Index], Array], None],
) -> None:
    """Calls `visit(index, row)` for the row of `table` that `indices` name at each index."""
    frame.flush()
    with frame.code.each_index(shape, count(table.shape[len(indices) :]) + _MISS) as at:
        found = [element(frame.f, index, at) for index in indices]
        pairs = zip(found, table.shape, strict=False)
        visit(at, views.picked(table, [_position(frame, *pair, wrap) for pair in pairs]))


def _looked_up(frame: Frame, table: Array, index: Value, wrap: bool) -> Expression:
    """Checks all the indices first, so that reading through them can fuse with what follows."""
    f, given, narrow = frame.f, frame.expression(index), frame.analysis.makers.get(index)
    is_widened = narrow is not None and narrow.primitive.name == "convert"
    is_short = (static_count(table.shape) or 2**31) < 2**31
    if (
        is_widened
        and is_short
        and isinstance(given, Apply)
        and given.arguments[0].dtype == np.int32
    ):
        given = given.arguments[0]
    if not isinstance(given, Array) or not given.is_dense or given.storage.on_stack:
        given = frame.copy(given, on_heap=True)
    type_, axes = Type.of(given.dtype), tuple(range(len(given.shape)))
    unsigned = Apply(
        np.dtype(f"u{type_.itemsize}"), given.shape, partial(_as, type_.unsigned), (given,)
    )
    largest = f.cast(frame.scalar(reduced(frame, unsigned, axes, "max")), I64)
    frame.flush()
    # Negative indices are rare, so they get a copy with the positions that they mean.
    positions = f.variable(PTR, given.base)
    owner = f.variable(PTR, frame.reference(given.storage))
    with f.if_(~f.value(I64.mask, frame.code.below(largest, table.shape[0])), likely=False):
        block = frame.code.new_block(given.dtype, given.shape)
        with frame.code.each_index([count(given.shape)], _MISS) as (at,):
            found = _position(
                frame, f.cast(f.load(given.base, type_, at), I64), table.shape[0], wrap
            )
            f.store(heap.contents(block), f.cast(found, type_), at)
        heap.release(frame.code.context, owner.get())
        positions.set(heap.contents(block))
        owner.set(block)
    checked = replace(given, base=positions.get(), storage=frame.own(Storage(owner.get())))
    start = Address(table.dtype, given.shape, table.base, (ZERO,) * len(axes), table.storage)
    return Apply(
        table.dtype, given.shape, partial(_look_up, Type.of(table.dtype)), (start, checked), 8
    )


def _as(type_: Type, x: Val) -> Val:
    return x.function.cast(x, type_)


def _look_up(type_: Type, start: Val, index: Val) -> Val:
    """Plain loads, as the processors' own gathers are no quicker, and often far slower."""
    f, lanes = start.function, index.type.lanes
    result, start = f.const(type_.vector(lanes), 0), f.extract(start, 0)
    for lane in range(lanes):
        result = f.insert(result, lane, f.load(start, type_, f.extract(index, lane)))
    return result


@rule(indexing.gather)
def lower_gather(frame: Frame, node: Node) -> Any:
    x, *indices = node.inputs
    shape, table = agreed_shape(frame, indices), frame.array(x)
    if table.is_dense and len(table.shape) == 1 and guessed_count(shape) >= _MANY_LOOKUPS:
        return _looked_up(frame, table, indices[0], node.attrs["wrap"])
    sources = [_at_any_index(frame, index) for index in indices]
    result = frame.allocate(table.dtype, shape + table.shape[len(indices) :])

    def copy_row(at: list[Index], row: Array) -> None:
        run_nest(frame.code, Nest(row.shape, [Job(views.picked(result, at), row)]))

    _each_position(frame, table, sources, shape, node.attrs["wrap"], copy_row)
    return result


@rule(indexing.scatter)
def lower_scatter(frame: Frame, node: Node) -> Any:
    x, updates, *indices = node.inputs
    rank = indices[0].tensor_type.rank
    shape = tuple(
        agreed_size(frame, *((value, axis) for value in (updates, *indices)))
        for axis in range(rank)
    )
    for axis in range(len(indices), x.tensor_type.rank):
        agreed_size(frame, (x, axis), (updates, axis - len(indices) + rank))
    target = frame.writable(x, node.inputs[1:])
    rows, *sources = (_at_any_index(frame, value) for value in node.inputs[1:])
    kind = None if node.attrs["mode"] == "set" else node.attrs["mode"]

    def write_row(at: list[Index], row: Array) -> None:
        run_nest(frame.code, Nest(row.shape, [Job(row, views.picked(rows, at), kind)]))

    _each_position(frame, target, sources, shape, node.attrs["wrap"], write_row)
    return target
