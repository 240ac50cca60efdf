"""Stable sorting, on unsigned keys that are ordered as the elements are.

In a short row each element's place is the number that precede it, counted in vectors. A long row
takes a radix sort.
"""

from functools import partial
from typing import Any

import numpy as np

from anabranch.backends.native.llvm.emitter import I64, PTR, Function, Type, Val
from anabranch.backends.native.lowering import views
from anabranch.backends.native.lowering.expressions import UNIT, Apply, Array, Ramp
from anabranch.backends.native.lowering.frame import Frame
from anabranch.backends.native.lowering.kernels import run_nest
from anabranch.backends.native.lowering.regions import rule
from anabranch.backends.native.lowering.schedules import Job, Nest
from anabranch.ir.graph import Node
from anabranch.ir.types import INT64
from anabranch.ops.primitives import reductions

_SHORT_ROW = 160
_DIGIT_BITS = 8
_INT32 = np.dtype(np.int32)


def _sort_key(key: Type, x: Val) -> Val:
    f = x.function
    if not x.type.is_float:
        offset = 1 << (x.type.bits - 1) if x.type.kind == "signed" else 0
        return f.cast(x, key) + offset
    bits, sign = f.bitcast(x + 0.0, key), 1 << (key.bits - 1)  # adding 0 makes the zeros equal
    return f.select(x != x, -1, f.select(bits >= sign, ~bits, bits | sign))


@rule(reductions.argsort)
def lower_argsort(frame: Frame, node: Node) -> Any:
    f, code, x = frame.f, frame.code, frame.expression(node.inputs[0])
    dtype, length = np.dtype(f"u{max(x.dtype.itemsize, 4)}"), x.shape[-1]
    keys = frame.copy(Apply(dtype, x.shape, partial(_sort_key, Type.of(dtype)), (x,), 4))
    result = frame.allocate(INT64, x.shape)
    spare_keys, spare_order = frame.allocate(dtype, (length,)), frame.allocate(INT64, (length,))
    frame.flush()
    with code.each_index(x.shape[:-1]) as outer:
        row, order = views.picked(keys, outer), views.picked(result, outer)
        is_short = length <= _SHORT_ROW
        if is_short is not False:
            with f.if_(is_short):
                _by_counting(frame, row, order, spare_order)
        if is_short is not True:
            with f.if_(length > _SHORT_ROW):
                build = partial(_by_digits, Type.of(dtype))
                sort = f.module.helper(("sort", dtype), None, [*[PTR] * 4, I64], build)
                f.call(sort, row.base, order.base, spare_keys.base, spare_order.base, length)
        code.poll(length * 16)
    return result


def _by_counting(frame: Frame, keys: Array, order: Array, places: Array) -> None:
    def precedes(own: Val, other: Val, own_at: Val, other_at: Val) -> Val:
        before = (other < own) | ((other == own) & (other_at < own_at))
        return own.function.cast(before, own_at.type)

    f, square, positions = frame.f, keys.shape * 2, Ramp(_INT32, keys.shape, 0, (UNIT,))
    operands = [views.spread(each, square, [axis]) for each in (keys, positions) for axis in (1, 0)]
    counted = Apply(_INT32, square, precedes, tuple(operands), 4)
    run_nest(
        frame.code,
        Nest(square, [Job(views.spread(places, square, [1]), counted, "sum", True)], (1,)),
    )
    with f.loop(0, keys.shape[0]) as at:
        f.store(order.base, at, f.load(places.base, I64, at))


def _by_digits(
    key: Type, f: Function, keys: Val, order: Val, spare_keys: Val, spare_order: Val, length: Val
) -> None:
    buckets = 1 << _DIGIT_BITS
    starts = f.alloca(I64, buckets)
    sources = f.variable(PTR, keys), f.variable(PTR, order)
    targets = f.variable(PTR, spare_keys), f.variable(PTR, spare_order)
    with f.loop(0, length) as at:
        f.store(order, at, at)
    with f.loop(0, key.bits, _DIGIT_BITS) as shift:
        from_keys, from_order, to_keys, to_order = (v.get() for v in (*sources, *targets))

        def bucket(at: Any) -> Val:
            digit = (f.load(from_keys, key, at) >> f.cast(shift, key)) & (buckets - 1)
            return f.offset(starts, f.cast(digit, I64), I64)

        f.zero_bytes(starts, 8 * buckets)
        with f.loop(0, length) as at:
            counter = bucket(at)
            f.store(counter, f.load(counter, I64) + 1)
        with f.if_(f.load(bucket(0), I64) != length):  # else all have the same digit
            total = f.variable(I64, 0)
            with f.loop(0, buckets) as number:
                size = f.load(starts, I64, number)
                f.store(starts, total.get(), number)
                total.set(total.get() + size)
            with f.loop(0, length) as at:
                counter = bucket(at)
                place = f.load(counter, I64)
                f.store(counter, place + 1)
                f.store(to_keys, f.load(from_keys, key, at), place)
                f.store(to_order, f.load(from_order, I64, at), place)
            swapped = to_keys, to_order, from_keys, from_order
            for variable, pointer in zip((*sources, *targets), swapped, strict=True):
                variable.set(pointer)
    with f.if_(sources[1].get() != order):
        f.copy_bytes(order, spare_order, 8 * length)
