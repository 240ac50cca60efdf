"""Loops and maps. A loop takes over its initial values, so an update deep inside is in place."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Index, Val
from anabranch.backends.llvm.lower import views
from anabranch.backends.llvm.lower.code import Code, Outline
from anabranch.backends.llvm.lower.columns import read_by_columns
from anabranch.backends.llvm.lower.expressions import (
    Apply,
    Array,
    Expression,
    Handle,
    ListRef,
    Splat,
    Storage,
    dense_strides,
    static_count,
)
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.kernels import share_out
from anabranch.backends.llvm.lower.regions import lower_nodes, rule
from anabranch.backends.llvm.lower.rules.control import prepare_captures
from anabranch.backends.llvm.lower.rules.gathering import scan_fixed_indices
from anabranch.backends.llvm.lower.rules.products import pack_weights
from anabranch.backends.llvm.lower.rules.reductions import reduced
from anabranch.backends.llvm.lower.rules.totals import blocked_sums
from anabranch.backends.llvm.lower.slots import (
    DATA,
    OWNER,
    SIZES,
    Slot,
    deliver,
    stack_array_to_take_over,
)
from anabranch.backends.llvm.runtime import heap
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import RAGGED_STACK
from anabranch.ir.types import ListType, TensorType
from anabranch.primitives import effects

_UNPOLLED_WORK = 4096  # a loop that surely does less is charged for once, after it
_SHORT_TRIP = 100  # a poll in each would be a fair share of it
_THREADED_WORK = 20_000
_CACHE_LINE = 64
_CHUNKS, _SMALL_TOTALS = 64, 256


class _Rows:
    """A stacked output. If its rows' size is not known, the first trip allocates it."""

    def __init__(self, frame: Frame, type_: TensorType, trips: Index) -> None:
        self.dtype, self.trips = type_.dtype, trips
        self.slot: Slot | None = None
        row: Any = type_.known_shape[1:]
        if None not in row:
            self.array = frame.allocate(type_.dtype, (trips, *row))
            return
        self.slot = Slot.make(frame, type_)
        heap.retain(frame.code.context)
        OWNER.set(self.slot.place, frame.code.context)
        DATA.set(self.slot.place, frame.code.context)
        for axis, size in enumerate([0, *row]):
            SIZES.set(self.slot.place, size or 0, axis)

    def target(self, inner: Frame, row: Expression) -> Array:
        if self.slot is None:
            return self.array
        words, code, shape = self.slot.place, inner.code, (self.trips, *row.shape)
        with inner.f.if_(SIZES.get(words) == 0, likely=False):
            block = code.new_block(self.dtype, shape)
            OWNER.set(words, block)
            DATA.set(words, heap.contents(block))
            for axis, size in enumerate(shape):
                SIZES.set(words, size, axis)
        for axis, size in enumerate(row.shape, 1):
            code.require_equal(SIZES.get(words, axis), size, RAGGED_STACK)
        return Array(self.dtype, shape, DATA.get(words), dense_strides(shape), Storage())

    def take(self, frame: Frame) -> Handle:
        return self.array if self.slot is None else self.slot.take(frame)


def _trip(
    inner: Frame,
    body: Region,
    index: Val,
    invariants: dict[Hashable, Handle],
    slots: Sequence[Slot],
    targets: Sequence[Callable[[Frame, Expression], Array]],
) -> None:
    for key, handle in invariants.items():
        inner.bind(key, handle)
    inner.bind(body.params[0], index)
    for param, slot in zip(body.params[1:], slots, strict=True):
        inner.bind(param, slot.take(inner))
    results = lower_nodes(inner, body)
    rows = zip(body.results[len(slots) :], results[len(slots) :], targets, strict=True)
    for value, row, target in rows:
        row = _tensor(row, value.tensor_type.dtype)
        inner.store(views.picked(target(inner, row), [index]), row)
    deliver(inner, results[: len(slots)], slots)
    inner.close()


def _start_carrying(frame: Frame, node: Node, captures: Sequence[Value]) -> list[Slot]:
    starts, params = node.inputs[1:], node.regions[0].params[1:]
    frame.dying -= set(captures)
    slots = []
    for start, param in zip(starts, params, strict=True):
        if start in frame.analysis.overwritten:
            frame.evict_readers(start)
        is_single = not isinstance(frame[start], Val) and starts.count(start) == 1
        place = stack_array_to_take_over(frame, start, param.type) if is_single else None
        slots.append(Slot(param.type, place) if place else Slot.make(frame, param.type))
    handles = [frame[start] for start in starts]
    frame.unbind_dying(starts)
    deliver(frame, handles, slots)
    frame.sweep()
    return slots


def _transpose_matrices(frame: Frame, loop: Node) -> list[Value]:
    """The frame holds each copy under the loop and the matrix."""
    found = [
        value
        for value in read_by_columns(loop)
        if isinstance(frame[value], Array) and frame[value].strides[0].known != 1
        if static_count(frame[value].shape)
    ]
    for value in found:
        source = frame[value]
        (rows, columns), line = source.shape, _CACHE_LINE // source.dtype.itemsize
        # An odd number of whole lines, so that columns are aligned and spread over the cache.
        room = frame.allocate(source.dtype, (columns, (-(-rows // line) | 1) * line))
        copy = views.transposed(views.box(room, [0, 0], (columns, rows)), [1, 0])
        frame.store(copy, source)
        frame.bind((loop, value), copy)
    frame.flush()
    return found


@rule(regions.loop, regions.map_)
def lower_loop(frame: Frame, node: Node) -> list[Handle]:
    code, (body,) = frame.code, node.regions
    trips, dying = frame.index(node.inputs[0]), set(frame.dying)
    captures = prepare_captures(frame, node)
    packed = [*pack_weights(frame, node), *scan_fixed_indices(frame, node)]
    transposed = _transpose_matrices(frame, node)
    slots = _start_carrying(frame, node, captures)
    frame.dying = dying | set(packed)
    invariants = {key: frame[key] for key in (*captures, *packed)}
    invariants |= {value: frame[node, value] for value in transposed}
    stacked = [_Rows(frame, output.tensor_type, trips) for output in node.outputs[len(slots) :]]

    if chunks := _chunks_for_threads(frame, node, stacked):
        outputs = [rows.array for rows in stacked]
        _lower_on_threads(frame, node, trips, chunks, invariants, slots, outputs)
    else:
        pairs = zip(slots, body.params[1:], strict=True)
        updated = [(slot, p) for slot, p in pairs if slot.is_boxed and p in frame.analysis.sole]
        was_unshared = [slot.unshared for slot in slots]

        def start() -> None:
            for slot, param in updated:
                slot.keep_unshared(code, code.donors([param]))
            for slot in slots:
                slot.unshared = slot.stays_unshared

        def trip(done: Val) -> None:
            index = trips - 1 - done if node.attrs.get("reverse") else done
            _trip(Frame(code), body, index, invariants, slots, [rows.target for rows in stacked])
            after_trip()

        test = slots[0].place if node.attrs.get("tested") else None
        with blocked_sums(frame, node, slots) as after_trip:
            _repeat(frame, node, trips, test, start, trip)
        for slot, before in zip(slots, was_unshared, strict=True):
            slot.unshared &= before  # there may have been no trip
    frame.unbind_dying(packed)
    for value in transposed:
        frame.unbind((node, value))
    return [slot.take(frame) for slot in slots] + [rows.take(frame) for rows in stacked]


def _repeat(
    frame: Frame,
    node: Node,
    trips: Index,
    test: Val | None,
    start: Callable[[], None],
    trip: Callable[[Val], None],
) -> None:
    """Emits the trips, with `start` before the first. `test` points to whether to go on."""
    f, code = frame.f, frame.code
    work, steps = frame.analysis.work(node), frame.analysis.uncharged[node.regions[0]]
    each = frame.analysis.work.of_trip(node)
    counter = f.variable(I64, 0)
    f.is_hot |= work > _UNPOLLED_WORK

    def goes_on() -> Val:
        is_unbounded = isinstance(trips, int) and trips == regions.UNBOUNDED
        counts = f.value(BOOL, is_unbounded or counter.get() < trips)
        return counts if test is None else counts & f.load(test, BOOL)

    with f.if_(goes_on()):
        start()
        if work > _UNPOLLED_WORK and test is None and each <= _SHORT_TRIP:
            with code.polled_loop(0, trips, max(int(each), steps)) as done:
                trip(done)
            return
        # The test comes last, next to the comparison that it reads.
        with f.while_() as loop:
            if work > _UNPOLLED_WORK:
                code.poll(steps)
            done = counter.get()
            trip(done)
            counter.set(done + 1)
            loop.leave_unless(goes_on())
    if work <= _UNPOLLED_WORK:
        code.spend(max(int(work), steps))


def _chunks_for_threads(frame: Frame, node: Node, stacked: Sequence[_Rows]) -> int:
    """Into how many parts to cut a map, or 0. Threads must not print, or share a list's count."""
    (body,), totals = node.regions, [value.type for value in node.outputs[: len(node.inputs) - 1]]
    counts = [type_.count if isinstance(type_, TensorType) else None for type_ in totals]
    if (
        node.primitive is not regions.map_
        or not frame.code.may_use_threads
        or None in counts
        or any(rows.slot is not None for rows in stacked)
        or any(isinstance(value.type, ListType) for value in body.captures)
        or any(n.primitive.effect and n.primitive is not effects.check for n in body.walk())
    ):
        return 0
    elements = sum(count or 0 for count in counts)
    chunks = _CHUNKS if elements <= _SMALL_TOTALS else frame.f.module.target.threads
    return chunks if frame.analysis.work(node) >= _THREADED_WORK + 4 * chunks * elements else 0


def _lower_on_threads(
    frame: Frame,
    node: Node,
    trips: Index,
    chunks: int,
    invariants: dict[Hashable, Handle],
    totals: Sequence[Slot],
    outputs: Sequence[Array],
) -> None:
    """Each chunk sums from zero, and those sums are then added to the `totals` in order."""
    (body,) = node.regions
    unit, types = frame.code.unit, [param.tensor_type for param in body.params[1:]]
    unit.workers_may_report = True
    shapes: list[Any] = [type_.shape for type_ in types]
    sums = [frame.allocate(t.dtype, (chunks, *s)) for t, s in zip(types, shapes, strict=True)]
    outline = Outline(unit.module.function(BOOL, [PTR, I64, I64, I64]))
    code, (chunk, low, high) = Code(unit, outline.f, may_use_threads=False), outline.f.params[1:]
    inside = {key: outline.copy(handle) for key, handle in invariants.items()}
    targets = [partial(lambda array, *_: array, outline.copy(output)) for output in outputs]
    own = Frame(code)
    slots = [Slot.make(own, type_) for type_ in types]
    zeros = [
        code.constant(np.broadcast_to(t.dtype.type(0), s))
        for t, s in zip(types, shapes, strict=True)
    ]
    deliver(own, zeros, slots)
    for slot in slots:
        slot.unshared = False
    with blocked_sums(own, node, slots) as after_trip, code.f.loop(low, high) as index:
        _trip(Frame(code), body, index, inside, slots, targets)
        after_trip()
        code.poll(frame.analysis.uncharged[body])
    for slot, rows in zip(slots, sums, strict=True):
        own.store(views.picked(outline.copy(rows), [chunk]), _tensor(slot.take(own), rows.dtype))
    own.close()
    made = frame.f.value(
        I64, share_out(frame.code, trips, chunks, 1, code.finish(), outline.arguments)
    )
    for slot, rows, shape in zip(totals, sums, shapes, strict=True):
        added = reduced(frame, views.box(rows, [0] * len(rows.shape), (made, *shape)), [0], "sum")
        terms = _tensor(slot.take(frame), rows.dtype), added
        total = Apply(rows.dtype, shape, operator.add, terms)
        deliver(frame, [total if shape else frame.scalar(total)], [slot])


def _tensor(handle: Handle, dtype: np.dtype[Any]) -> Expression:
    assert not isinstance(handle, ListRef)
    return Splat(dtype, (), handle) if isinstance(handle, Val) else handle
