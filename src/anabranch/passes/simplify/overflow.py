"""Takes the overflow check of a counter, such as a Python int's `i += 1`, out of its loop.

A counter only moves one way, so all its values fit if the last one does. Mostly that is evident.
Otherwise it is checked once before the loop, which needs the number of trips.
"""

from dataclasses import replace

from anabranch.analysis.intervals import Interval
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import INT_OVERFLOW
from anabranch.ir.regions import MOST_TRIPS
from anabranch.ir.types import INT64
from anabranch.passes.rewriting import apply
from anabranch.passes.simplify.counting import Counter
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import effects
from anabranch.primitives import elementwise as ew
from anabranch.tracing.scopes import standing_for


class CounterChecks:
    def __init__(self, indices: Indices) -> None:
        self.indices = indices
        self.needless: set[Node | None] = set()

    def take_out(
        self, loop: Node, count: Value, counters: dict[int, Counter], is_counted: bool
    ) -> tuple[Value, dict[int, Counter]]:
        """The count, and the counters that need no check in the loop.

        Unless it `is_counted`, a test may end the loop sooner.
        """
        found = {}
        for at, counter in counters.items():
            self.needless.discard(counter.check)
            if counter.check is not None and not _surely_fits(counter, self.indices):
                if not is_counted:
                    continue
                with standing_for(counter.check):
                    fits = _fits(counter, count)
                    counter = replace(counter, start=_required(counter.start, fits))
                    if loop.attrs["tested"]:  # its count was worked out as if counters wrap
                        count = _required(count, fits)
            self.needless.add(counter.check)
            found[at] = counter
        return count, found


def _required(x: Value, fits: Value) -> Value:
    return apply(effects.require, x, fits, fault=INT_OVERFLOW)


def _surely_fits(counter: Counter, indices: Indices) -> bool:
    moved = indices.ranges.of(counter.step).times(Interval(0, MOST_TRIPS))
    return indices.ranges.of(counter.start).plus(moved).is_within(Interval.of(INT64))


def _fits(counter: Counter, count: Value) -> Value:
    trips, step = apply(ew.minimum, count, MOST_TRIPS), counter.step
    is_sound = apply(ew.not_equal, step, Interval.of(INT64).low)  # it may have been negated
    is_sound = apply(ew.bitwise_and, is_sound, apply(ew.multiply_fits, trips, step))
    moved = apply(ew.multiply, trips, step)
    is_sound = apply(ew.bitwise_and, is_sound, apply(ew.add_fits, counter.start, moved))
    return apply(ew.bitwise_or, is_sound, apply(ew.equal, trips, 0))
