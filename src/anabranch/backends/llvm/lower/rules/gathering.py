"""Reads and writes through tensors of indices, each of which is checked."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from anabranch.analysis.cost import elements, guessed_count
from anabranch.analysis.intervals import Interval
from anabranch.analysis.queries import widens
from anabranch.backends.llvm.emit.emitter import I64, PTR, Index, Type, Val
from anabranch.backends.llvm.lower import views
from anabranch.backends.llvm.lower.expressions import (
    UNIT,
    ZERO,
    Address,
    Apply,
    Array,
    Expression,
    Ramp,
    Shape,
    Splat,
    Storage,
    count,
)
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.kernels import run_nest
from anabranch.backends.llvm.lower.points import element
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.lower.rules.indexing import checked_position
from anabranch.backends.llvm.lower.rules.reductions import reduced
from anabranch.backends.llvm.lower.rules.shapes import agreed_shape, agreed_size
from anabranch.backends.llvm.lower.schedules import Job, Nest
from anabranch.backends.llvm.runtime import heap
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import INT64
from anabranch.primitives import elementwise, indexing

E = TypeVar("E", bound=Expression)
_FEW = 4  # a table this many times larger than what is read of it is not computed whole
_MANY_LOOKUPS, _LOOKUP_COST = 32, 8
_LONG_ROW, _BEYOND_CACHE = 64, 1 << 20  # elements
_MISS = 4  # the work of an access that may miss the cache


def _at_any_index(frame: Frame, value: Value) -> Expression:
    """An expression that can be read at indices which are known only at run time."""
    source = frame.expression(value)
    return frame.array(value) if source.is_joined else source


def _indices(node: Node) -> Sequence[Value]:
    return node.inputs[1 + (node.primitive is indexing.scatter) :]


def _proved(frame: Frame, node: Node) -> list[bool]:
    """For each tensor of indices, whether all are known to be positions."""
    bounds = frame.analysis.ranges.at(node)[-len(_indices(node)) :]
    return list(map(Interval.lies_on, bounds, node.inputs[0].tensor_type.shape))


def _each_position(
    frame: Frame, node: Node, table: E, shape: Shape, visit: Callable[[list[Index], E], None]
) -> None:
    """Calls `visit(index, row)` for the row of `table` that the node names at each index."""
    indices = [_at_any_index(frame, index) for index in _indices(node)]
    proved = _proved(frame, node)
    frame.flush()
    with frame.code.each_index(shape, count(table.shape[len(indices) :]) + _MISS) as at:
        found = [element(frame.f, index, at) for index in indices]
        positions = [
            index if is_proved else checked_position(frame, index, size, node.attrs["wrap"])
            for index, size, is_proved in zip(found, table.shape, proved, strict=False)
        ]
        visit(at, views.picked(table, positions))


def _looked_up(frame: Frame, node: Node, table: Array, shape: Shape) -> Expression:
    """Checks all the indices first, so that reading through them can fuse with what follows."""
    f, indices, type_ = frame.f, node.inputs[1:], Type.of(table.dtype)
    proved = _proved(frame, node)
    positions = [
        _at_any_index(frame, index)
        if is_proved
        else _positions(frame, index, size, node.attrs["wrap"])
        for index, size, is_proved in zip(indices, table.shape, proved, strict=False)
    ]
    sizes = [Splat(INT64, shape, f.value(I64, size)) for size in table.shape]
    if len(indices) < len(sizes):
        rows = Apply(INT64, shape, _offset, (*positions, *sizes[1:-1]), 4)
        return _rows_looked_up(frame, table, frame.copy(rows))
    start = Address(table.dtype, shape, table.base, (ZERO,) * len(shape), table.storage)
    # Indices computed from positions, as for a shift that is clipped or wraps, come in runs.
    if len(indices) == 1 and (proved[0] or not frame.expression(indices[0]).arrays()):
        operation, operands = partial(_look_up_runs, type_), (start, *positions, *sizes)
        return Apply(table.dtype, shape, operation, operands, _LOOKUP_COST)
    if len(positions) > 1:
        positions = [frame.copy(Apply(INT64, shape, _offset, (*positions, *sizes[1:]), 4))]
    return Apply(table.dtype, shape, partial(_look_up, type_), (start, *positions), _LOOKUP_COST)


def _rows_looked_up(frame: Frame, table: Array, rows: Array) -> Expression:
    """Each of `rows` is the number of a run along the table's last axis."""
    f, width, rank = frame.f, table.shape[-1], len(rows.shape)
    shape = (*rows.shape, width)
    operands = (
        Address(table.dtype, shape, table.base, (ZERO,) * len(shape), table.storage),
        views.view(rows, shape, [*((axis, 1) for axis in range(rank)), (None, 1)]),
        Ramp(INT64, shape, 0, (*[ZERO] * rank, UNIT)),
        *(Splat(INT64, shape, f.value(I64, size)) for size in (width, count(table.shape))),
    )
    operation = partial(_look_up_in_row, Type.of(table.dtype))
    return Apply(table.dtype, shape, operation, operands, _LOOKUP_COST)


def _look_up_in_row(type_: Type, start: Val, row: Val, column: Val, width: Val, size: Val) -> Val:
    """One load if the vector lies along the row, which LLVM sees without looking at the lanes."""
    f, vector = start.function, type_.vector(row.type.lanes)
    one_row, first_column, end = (f.extract(x, 0) for x in (row, column, size))
    first, result = one_row * f.extract(width, 0) + first_column, f.variable(vector)
    is_run = f.all(row == one_row) & f.all(column == f.iota(column.type) + first_column)
    with f.if_(is_run & (first + vector.lanes <= end), likely=True):
        result.set(f.load(f.extract(start, 0), vector, first))
    with f.else_():
        result.set(_look_up(type_, start, _clipped(row * width + column, size)))
    return result.get()


def _clipped(index: Val, size: Val) -> Val:
    """The spare lanes of a vector may hold anything."""
    unsigned = index.type.unsigned
    return index.function.minimum(_as(unsigned, index), _as(unsigned, size - 1))


def _has_long_rows(table: Array, indices: int, whole: Shape) -> bool:
    """Whether it picks the pixels of a deep image: too much to store, in rows of whole vectors."""
    width = table.shape[-1]
    is_deep = isinstance(width, int) and width >= _LONG_ROW and width % 16 == 0
    return is_deep and 1 < indices == len(table.shape) - 1 and guessed_count(whole) >= _BEYOND_CACHE


def _narrowest(frame: Frame, index: Value, size: Index) -> Array:
    """The indices in a block of memory, as 32-bit integers if they were widened from those."""
    given, maker = frame.expression(index), frame.analysis.makers.get(index)
    if maker is not None and maker.primitive is elementwise.convert and isinstance(given, Apply):
        is_short = isinstance(size, int) and size < 2**31
        given = given.arguments[0] if is_short and given.arguments[0].dtype == np.int32 else given
    if isinstance(given, Array) and given.is_dense and not given.storage.on_stack:
        return given
    return frame.copy(given, on_heap=True)


def _largest(frame: Frame, indices: Array) -> Val:
    """A negative index counts as huge."""
    shape, type_ = indices.shape, Type.of(indices.dtype)
    unsigned = Apply(
        np.dtype(f"u{type_.itemsize}"), shape, partial(_as, type_.unsigned), (indices,)
    )
    return frame.f.cast(frame.scalar(reduced(frame, unsigned, range(len(shape)), "max")), I64)


def _unwidened(index: Value) -> Value:
    return index.node.inputs[0] if index.node is not None and widens(index.node) else index


def scan_fixed_indices(frame: Frame, loop: Node) -> list[Hashable]:
    """Finds the largest of the indices that every trip gathers with, and gives their keys."""
    if loop.has_effects:
        return []  # a callback could change an argument
    (body,), keys = loop.regions, list[Hashable]()
    for node in (node for node in body.nodes if node.primitive is indexing.gather):
        count, indices = elements(node.outputs[0]), map(_unwidened, _indices(node))
        for index, is_proved in zip(indices, _proved(frame, node), strict=True):
            key = index, index.tensor_type.dtype
            is_many = elements(index) == count >= _MANY_LOOKUPS
            if is_many and not is_proved and index in body.captures and key not in keys:
                frame.bind(key, _largest(frame, frame.array(index)))
                keys.append(key)
    return keys


def _positions(frame: Frame, given: Value, size: Index, wrap: bool) -> Array:
    """The indices themselves if all are positions, or else a copy without negative ones."""
    indices = _narrowest(frame, given, size)
    f, code, shape, type_ = frame.f, frame.code, indices.shape, Type.of(indices.dtype)
    key = _unwidened(given), indices.dtype
    largest = frame[key] if key in frame.handles else _largest(frame, indices)
    data, owner = f.variable(PTR, indices.base), f.variable(PTR, frame.reference(indices.storage))
    with f.if_(~f.value(I64.mask, code.below(largest, size)), likely=False):
        block = code.new_block(indices.dtype, shape)
        with code.each_index([count(shape)], _MISS) as (at,):
            index = f.cast(f.load(indices.base, type_, at), I64)
            position = checked_position(frame, index, size, wrap)
            f.store(heap.contents(block), f.cast(position, type_), at)
        heap.release(code.context, owner.get())
        data.set(heap.contents(block))
        owner.set(block)
    return replace(indices, base=data.get(), storage=frame.own(Storage(owner.get())))


def _as(type_: Type, x: Val) -> Val:
    return x.function.cast(x, type_)


def _offset(*numbers: Val) -> Val:
    """From the positions along each axis, and the sizes of all but the first."""
    rank = len(numbers) // 2 + 1
    offset, *positions = (_as(I64, number) for number in numbers[:rank])
    for position, size in zip(positions, numbers[rank:], strict=True):
        offset = offset * size + position
    return offset


def _look_up(type_: Type, start: Val, index: Val) -> Val:
    """Plain loads, as the processors' own gathers are no quicker, and often far slower."""
    f, lanes = start.function, index.type.lanes
    result, start = f.const(type_.vector(lanes), 0), f.extract(start, 0)
    for lane in range(lanes):
        result = f.insert(result, lane, f.load(start, type_, f.extract(index, lane)))
    return result


def _look_up_runs(type_: Type, start: Val, index: Val, size: Val) -> Val:
    """One load where the indices are consecutive."""
    f, vector, index = start.function, type_.vector(index.type.lanes), _clipped(index, size)
    if vector.lanes == 1:
        return _look_up(type_, start, index)
    first, result = f.extract(index, 0), f.variable(vector)
    with f.if_(f.all(index == f.iota(index.type) + first)):
        result.set(f.load(f.extract(start, 0), vector, first))
    with f.else_():
        result.set(_look_up(type_, start, index))
    return result.get()


@rule(indexing.gather)
def lower_gather(frame: Frame, node: Node) -> Any:
    x, *indices = node.inputs
    shape, table = agreed_shape(frame, indices), frame.expression(x)
    whole = shape + table.shape[len(indices) :]
    is_sampled = _FEW * guessed_count(whole) <= guessed_count(table.shape)
    if not (isinstance(table, Apply) and is_sampled and not table.is_joined):
        table = frame.array(x)
        is_many = len(whole) == len(shape) and guessed_count(shape) >= _MANY_LOOKUPS
        if table.is_dense and (is_many or _has_long_rows(table, len(indices), whole)):
            return _looked_up(frame, node, table, shape)
    result = frame.allocate(table.dtype, whole)

    def copy_row(at: list[Index], row: Expression) -> None:
        run_nest(frame.code, Nest(row.shape, [Job(views.picked(result, at), row)]))

    _each_position(frame, node, table, shape, copy_row)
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
    rows = _at_any_index(frame, updates)
    kind = None if node.attrs["mode"] == "set" else node.attrs["mode"]

    def write_row(at: list[Index], row: Array) -> None:
        run_nest(frame.code, Nest(row.shape, [Job(row, views.picked(rows, at), kind)]))

    _each_position(frame, node, target, shape, write_row)
    return target
