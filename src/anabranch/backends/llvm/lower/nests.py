"""Emits a scheduled nest.

The vectorised loop takes whole vectors and then a shorter one, or a masked one if its size is not
known. Reductions keep their totals in registers. In a nest that may be long, the outermost loop
whose trips are known to be short polls for Ctrl-C.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from anabranch.backends.llvm.emit.emitter import F32, F64, I32, I64, Function, Index, Type, Val
from anabranch.backends.llvm.lower.arithmetic import COMBINERS
from anabranch.backends.llvm.lower.code import Code
from anabranch.backends.llvm.lower.expressions import Splat, static_count
from anabranch.backends.llvm.lower.points import Lanes, Point
from anabranch.backends.llvm.lower.schedules import STRIP, Job, Schedule
from anabranch.backends.llvm.runtime import reporting
from anabranch.primitives.reductions import identity

# Past this many terms a float32 sum is kept in float64, as its rounding errors would show.
_LONG_SUM = 16_384


def emit_nest(f: Function, schedule: Schedule) -> None:
    _Emitter(f, schedule).level(0, Lanes())


def emit_long_nest(code: Code, schedule: Schedule, share: tuple[Val, Val] | None = None) -> None:
    """Emits loops that poll; with `share`, only that range of the outermost one."""
    _Emitter(code.f, schedule, code, share).level(0, Lanes())


class _Emitter:
    def __init__(
        self,
        f: Function,
        schedule: Schedule,
        polling: Code | None = None,
        share: tuple[Val, Val] | None = None,
    ) -> None:
        self.f, self.schedule, self.polling, self.share = f, schedule, polling, share
        self.nest, self.loops = schedule.nest, schedule.loops
        self.unrolled, self.polls = schedule.is_unrolled, polling is not None
        self.index: list[Index] = [0] * len(self.nest.shape)
        self.origin: list[Index] = [0] * len(self.nest.shape)
        self.first_reduced = sum(loop.axis not in self.nest.reduced for loop in self.loops)
        self.totals: list[_Total] = []
        self.end_of_strips: Index = 0

    def level(self, depth: int, lanes: Lanes) -> None:
        reducing = depth == self.first_reduced and self.nest.reduced
        if reducing:
            self.start_totals(lanes)
        if depth == len(self.loops) and self.schedule.in_strips is not None:
            self.down_strip(self.loops[self.schedule.in_strips].axis, lanes)
        elif depth == len(self.loops):
            self.step(lanes)
        else:
            axis = self.loops[depth].axis
            for start, stop in self.segments(depth):
                if depth == self.schedule.vectorised:
                    self.in_vectors(depth, start, stop)
                elif depth == self.schedule.in_strips:
                    self.end_of_strips = stop
                    self.repeat(depth, start, stop, STRIP, lanes)
                else:
                    self.repeat(depth, start, stop, 1, lanes)
            self.index[axis] = self.origin[axis] = 0
        if reducing:
            for total in self.totals:
                total.finish(Point(self.f, self.index, self.origin, lanes))

    def segments(self, depth: int) -> Iterator[tuple[Index, Index]]:
        loop = self.loops[depth]
        for start, stop in itertools.pairwise([0, *loop.edges, loop.size]):
            self.origin[loop.axis] = start
            if depth or self.share is None:
                yield start, stop
            elif not loop.edges:
                yield self.share
            else:
                low = self.f.maximum(self.share[0], start)
                yield low, self.f.maximum(low, self.f.minimum(self.share[1], stop))

    def repeat(self, depth: int, start: Any, stop: Any, step: int, lanes: Lanes) -> None:
        axis, known = self.loops[depth].axis, isinstance(start, int) and isinstance(stop, int)
        if known and (self.unrolled or stop - start <= step):
            for self.index[axis] in range(start, stop, step):
                self.level(depth + 1, lanes)
            return
        polling, work = self.polling, self.schedule.trip_work(depth)
        loop = self.f.loop(start, stop, step)
        if polling and work is not None and work <= reporting.BUDGET:
            loop, self.polling = polling.polled_loop(start, stop, work, step), None
        with loop as self.index[axis]:
            self.level(depth + 1, lanes)
        self.polling = polling

    def in_vectors(self, depth: int, start: Index, stop: Index) -> None:
        f, axis, width, length = self.f, self.loops[depth].axis, self.schedule.lanes, stop - start
        whole = start + (length & -width)
        # LLVM leaves the splats of floats inside a loop if the one around it polls.
        parts = (part for job in self.nest.jobs for part in job.source.walk() if self.polls)
        scalars = {str(part.value): part.value for part in parts if isinstance(part, Splat)}
        splats = {text: f.splat(x, width) for text, x in scalars.items() if x.type.is_float}
        self.repeat(depth, start, whole, width, Lanes(axis, width, splats=splats))
        self.index[axis] = whole
        if isinstance(length, int):
            left = length % width
            if left & (left - 1) and self.schedule.masks_tails and f.module.target.cheap_masks:
                self.level(depth + 1, Lanes(axis, width, f.first_lanes(left, width)))
            elif left:
                self.level(depth + 1, Lanes(axis, left))
        elif width > 1:
            with f.if_(f.value(I64, whole) < stop):
                self.level(depth + 1, Lanes(axis, width, f.first_lanes(stop - whole, width)))

    def down_strip(self, axis: int, lanes: Lanes) -> None:
        first = self.index[axis]
        end = self.f.minimum(first + STRIP, self.end_of_strips)
        with self.f.loop(first, end) as self.index[axis]:
            self.step(lanes)
        self.index[axis] = first

    def widest_step(self) -> int:
        """A range known only at run time ends in a masked vector, however short the loop is."""
        depth, lanes = self.schedule.vectorised, self.schedule.lanes
        loop, is_shared = self.loops[depth], depth == 0 and self.share is not None
        if is_shared or not loop.has_known_edges:
            return lanes
        return min(lanes, static_count(loop.sizes) or lanes)

    def step(self, lanes: Lanes) -> None:
        point, totals = Point(self.f, self.index, self.origin, lanes), iter(self.totals)
        for job in self.nest.jobs:
            value = point(job.source)
            if job.reduces:
                next(totals).add(value, lanes, self.index[self.nest.reduced[-1]])
                continue
            if job.kind is not None:
                old, value = (self.f.splat(v, lanes.count) for v in (point(job.target), value))
                value = COMBINERS[job.kind][0](old, value)
            point.store(job.target, value)

    def start_totals(self, lanes: Lanes) -> None:
        reduced = self.loops[self.first_reduced :]
        is_horizontal = bool(reduced) and self.schedule.vectorised >= self.first_reduced
        width = self.widest_step() if is_horizontal else lanes.count
        terms = static_count([size for loop in reduced for size in loop.sizes])
        jobs = [job for job in self.nest.jobs if job.reduces]
        self.totals = [_Total(self.f, job, width, terms, is_horizontal) for job in jobs]


class _Total:
    """A reduction in progress. If `is_horizontal`, its lanes are parts of one result."""

    def __init__(
        self, f: Function, job: Job, width: int, terms: int | None, is_horizontal: bool
    ) -> None:
        assert job.kind is not None
        self.f, self.job, self.is_horizontal = f, job, is_horizontal
        self.kind = job.kind.removeprefix("arg")
        self.neutral = identity(self.kind, job.source.dtype).item()
        type_ = Type.of(job.source.dtype)
        if type_ is F32 and self.kind == "sum" and (terms is None or terms > _LONG_SUM):
            type_ = F64
        self.value = f.variable(type_.vector(width), self.neutral)
        self.position = None
        if job.kind != self.kind:
            is_narrow = type_.bits <= 32 and terms is not None and terms < 2**30
            self.position = f.variable((I32 if is_narrow else I64).vector(width), 0)

    def add(self, term: Val, lanes: Lanes, position: Index) -> None:
        f, width, old = self.f, self.value.type.lanes, self.value.get()
        term = f.cast(f.splat(term, lanes.count), old.type)
        neutral = f.const(term.type, self.neutral)
        if lanes.mask is not None and self.is_horizontal:
            term = f.select(lanes.mask, term, neutral)
        elif lanes.count < width:
            term = f.shuffle(term, [min(lane, lanes.count) for lane in range(width)], neutral)
        if self.position is None:
            self.value.set(COMBINERS[self.kind][0](old, term))
            return
        here = f.cast(f.value(I64, position), self.position.type)
        here = here + f.iota(self.position.type) if self.is_horizontal else here
        # A NaN beats everything but an earlier NaN.
        wins = ~(term <= old if self.kind == "max" else term >= old) & (old == old)
        self.value.set(f.select(wins, term, old))
        self.position.set(f.select(wins, here, self.position.get()))

    def finish(self, point: Point) -> None:
        f, values = self.f, self.value.get()
        result = f.reduce(COMBINERS[self.kind][1], values) if self.is_horizontal else values
        if self.position is not None:
            best, result = result, self.position.get()
            if self.job.extreme is not None:
                point.store(self.job.extreme, best)
            if self.is_horizontal:
                holds, nowhere = (
                    (values == best) | (values != values),
                    2 ** (result.type.bits - 1) - 1,
                )
                result = f.reduce("min", f.select(holds, result, nowhere))
        point.store(self.job.target, f.cast(result, Type.of(self.job.target.dtype)))
