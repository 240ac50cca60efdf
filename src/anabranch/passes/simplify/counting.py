"""Induction variables, called counters here, and the trip counts that follow from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anabranch.analysis.aliases import Aliases
from anabranch.analysis.loops import carried
from anabranch.analysis.queries import maker
from anabranch.ir import regions
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import INT_OVERFLOW
from anabranch.ir.types import INDEX, INT64, TensorType, is_integer
from anabranch.passes.rewriting import apply, scalar
from anabranch.passes.simplify.algebra import simplified
from anabranch.primitives import elementwise as ew

# Gives a value of the loop's body as a new one before the loop, or None if it changes.
Outside = Callable[[Value], Value | None]


@dataclass(frozen=True)
class Counter:
    start: Value
    step: Value
    check: Node | None = None  # that it does not overflow, if it is a Python int

    def after(self, trips: Value) -> Value:
        """Integers wrap, so this is exact even if the counter overflows."""
        steps = simplified(ew.convert, [trips], {"dtype": self.start.tensor_type.dtype})
        return simplified(ew.add, [self.start, simplified(ew.multiply, [steps, self.step], {})], {})


def find_counters(
    loop: Node, initial: list[Value], aliases: Aliases, outside: Outside
) -> dict[int, Counter]:
    """The counters, by their positions among the carried values."""
    counters = {}
    for at, (_, param, result, _) in enumerate(carried(loop)):
        type_, node = param.type, aliases[result].node
        if not isinstance(type_, TensorType) or type_.rank or not is_integer(type_.dtype):
            continue
        check = (
            node if node and type_ == INDEX and node.attrs.get("fault") is INT_OVERFLOW else None
        )
        node = check.inputs[0].node if check else node
        if node is None or node.primitive not in (ew.add, ew.subtract):
            continue
        moved, other = (aliases[value] for value in node.inputs)
        if other is param and node.primitive is ew.add:
            moved, other = other, moved
        if moved is param and (step := outside(other)) is not None:
            step = step if node.primitive is ew.add else apply(ew.negative, step)
            counters[at] = Counter(initial[at], step, check)
    return counters


def trips_by_test(
    loop: Node, first_test: Value, counters: dict[int, Counter], aliases: Aliases, outside: Outside
) -> Value | None:
    """How many trips a tested loop's test allows, if it only compares counters with limits."""
    (body,) = loop.regions
    advanced = {aliases[body.results[at]]: counter for at, counter in counters.items()}
    pending, seen, later = [body.results[0]], set(), None
    while pending:
        test = aliases[pending.pop()]
        if test in seen:
            continue
        seen.add(test)
        if (both := maker(test, ew.bitwise_and)) is not None:
            pending += both.inputs
            continue
        allowed = _later_trips(test, advanced, aliases, outside)
        if allowed is None:
            return None
        later = allowed if later is None else apply(ew.minimum, later, allowed)
    trips = apply(ew.add, apply(ew.minimum, later, regions.UNBOUNDED - 1), 1)
    return apply(ew.select, first_test, trips, 0)


def _later_trips(
    test: Value, advanced: dict[Value, Counter], aliases: Aliases, outside: Outside
) -> Value | None:
    """For how many trips after the first `test` holds."""
    node = test.node
    if node is None or node.primitive not in (ew.less, ew.less_equal):
        fixed = outside(test)
        return fixed and apply(ew.select, fixed, regions.UNBOUNDED, 0)
    lower, upper = (aliases[value] for value in node.inputs)
    rises = lower in advanced
    counter, limit = advanced.get(lower if rises else upper), outside(upper if rises else lower)
    if counter is None or limit is None or counter.step.constant is None:
        return None
    dtype = limit.tensor_type.dtype
    stride, highest = int(counter.step.constant) * (1 if rises else -1), np.iinfo(dtype).max
    if not 0 < stride < 2**16 or dtype == np.uint64:
        return None
    second = apply(ew.add, counter.start, counter.step)
    if not rises:  # inverting the bits reverses the order, and cannot overflow
        second, limit = apply(ew.invert, second), apply(ew.invert, limit)
    if stride > 1 and (limit.constant is None or int(limit.constant) > highest - stride):
        return None  # it might jump over the limit and wrap around
    first, end = (apply(ew.convert, value, dtype=INT64) for value in (second, limit))
    inclusive = node.primitive is ew.less_equal
    gap = apply(ew.subtract, apply(ew.maximum, end, first), first)
    gap = apply(ew.select, apply(ew.less, gap, 0), regions.UNBOUNDED - 1, gap)
    if inclusive:
        gap = apply(ew.minimum, gap, regions.UNBOUNDED - 1)
        gap = apply(ew.select, apply(ew.less, end, first), 0, apply(ew.add, gap, 1))
        gap = apply(
            ew.select, apply(ew.equal, limit, scalar(highest, dtype)), regions.UNBOUNDED, gap
        )
    if stride == 1:
        return gap
    return apply(ew.negative, apply(ew.floor_divide, apply(ew.negative, gap), stride))
