"""Reads and writes at computed positions, each behind a check unless it is proved in range."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch.backends.native.llvm.emitter import I64, Index
from anabranch.backends.native.lowering import views
from anabranch.backends.native.lowering.expressions import Array, Expression, Shape, count
from anabranch.backends.native.lowering.frame import Frame
from anabranch.backends.native.lowering.kernels import run_nest
from anabranch.backends.native.lowering.points import element
from anabranch.backends.native.lowering.regions import rule
from anabranch.backends.native.lowering.rules.layout import requested_shape
from anabranch.backends.native.lowering.rules.shapes import agreed_shape, agreed_size, viewed
from anabranch.backends.native.lowering.schedules import Job, Nest
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import BAD_INDEX, BAD_SLICE, NEGATIVE_SIZE
from anabranch.ops.primitives import indexing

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
    target = frame.writable(x, [update])
    kind = None if node.attrs["mode"] == "set" else node.attrs["mode"]
    frame.store(views.box(target, firsts, shape, steps), frame.expression(update), kind)
    frame.flush()
    return target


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


@rule(indexing.gather)
def lower_gather(frame: Frame, node: Node) -> Any:
    x, *indices = node.inputs
    shape, table = agreed_shape(frame, indices), frame.array(x)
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
