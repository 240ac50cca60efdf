"""Loop nests: one vectorised walk over a shape that does several stores and reductions.

Axes that every operand crosses evenly become one loop. An axis along which an expression is
concatenated is cut where the parts meet, so no loop tests which part it is in. The innermost loop
takes whole vectors, and then a shorter one, or a masked one if the size is not known.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from anabranch.backends.native.llvm.emitter import F32, F64, I64, Function, Index, Type, Val
from anabranch.backends.native.lowering.arithmetic import COMBINERS
from anabranch.backends.native.lowering.expressions import (
    Apply,
    Array,
    Concat,
    Expression,
    Shape,
    Splat,
    Strided,
    Transplant,
    cost,
    guessed_count,
    is_one,
    static_count,
)
from anabranch.backends.native.lowering.views import advanced
from anabranch.ops.primitives.reductions import identity

_UNROLLED_STEPS = 8
_UNROLLED_COST = 160
# Past this many terms a float32 sum is kept in float64, as its rounding errors would show.
_LONG_SUM = 16_384


@dataclass
class Job:
    """Stores `source` in `target`, or with `kind` combines it with what is there.

    With `reduces`, the target does not move along the nest's reduced axes, and gets their total.
    """

    target: Array
    source: Expression
    kind: str | None = None
    reduces: bool = False


@dataclass
class Nest:
    shape: Shape
    jobs: list[Job]
    reduced: tuple[int, ...] = ()

    def cost(self) -> int:
        return sum(cost(job.source) + 1 for job in self.jobs)

    def transplanted(self, copy: Transplant) -> Nest:
        jobs = [replace(job, target=copy(job.target), source=copy(job.source)) for job in self.jobs]
        return Nest(tuple(map(copy.index, self.shape)), jobs, self.reduced)


class _Lanes(NamedTuple):
    """The elements that one step handles: `count` along `axis`, less those that `mask` leaves."""

    axis: int = 0
    count: int = 1
    mask: Val | None = None


def cuts(expression: Expression, origin: Sequence[int] = ()) -> set[tuple[int, int]]:
    """The axis and position of each place where concatenated parts meet."""
    origin = origin or [0] * len(expression.shape)
    found, pending, seen = set(), [expression], {expression}
    while pending:
        part = pending.pop()
        if isinstance(part, Concat):
            for start, _, piece in part.spans():
                moved = [at + start * (axis == part.axis) for axis, at in enumerate(origin)]
                found |= {(part.axis, moved[part.axis]), *cuts(piece, moved)}
        else:
            pending += [operand for operand in part.operands() if operand not in seen]
            seen.update(pending)
    return {(axis, at) for axis, at in found if at}


def element(f: Function, expression: Expression, index: Sequence[Index]) -> Val:
    """One element. Along a concatenated axis the index must be known."""
    origin = [at if isinstance(at, int) else 0 for at in index]
    return _Point(f, index, origin, _Lanes())(expression)


class _Point:
    """Computes expressions at one index. `origin` is known to lie in the same parts as it."""

    def __init__(
        self, f: Function, index: Sequence[Index], origin: Sequence[int], lanes: _Lanes
    ) -> None:
        self.f, self.index, self.origin, self.lanes = f, index, origin, lanes
        self.values: dict[Hashable, Val] = {}

    def __call__(self, expression: Expression) -> Val:
        key = (expression.dtype, expression.key) if isinstance(expression, Array) else expression
        if key not in self.values:
            self.values[key] = self._compute(expression)
        return self.values[key]

    def _compute(self, expression: Expression) -> Val:
        if isinstance(expression, Apply):
            # What is the same in every lane stays a scalar for as long as it can.
            operands = [self(argument) for argument in expression.arguments]
            lanes = max(operand.type.lanes for operand in operands)
            return expression.operation(*(self.f.splat(operand, lanes) for operand in operands))
        if isinstance(expression, Splat):
            return expression.value
        if isinstance(expression, Concat):
            axis = expression.axis
            start, _, part = next(s for s in expression.spans() if self.origin[axis] < s[1])
            index = [at - start if a == axis else at for a, at in enumerate(self.index)]
            origin = [at - start if a == axis else at for a, at in enumerate(self.origin)]
            return _Point(self.f, index, origin, self.lanes)(part)
        assert isinstance(expression, Strided)
        first, step = advanced(expression, self.index), self._step(expression)
        if isinstance(expression, Array):
            return self._load(first, Type.of(expression.dtype), step)
        type_, first = Type.of(expression.dtype), self.f.value(I64, first)
        if isinstance(step, int) and step == 0:
            return self.f.cast(first, type_)
        steps = self.f.iota(type_.vector(self.lanes.count))
        return self.f.cast(first, type_) + steps * self.f.cast(self.f.value(I64, step), type_)

    def _step(self, source: Strided) -> Index:
        return source.strides[self.lanes.axis].value() if self.lanes.count > 1 else 0

    def _load(self, first: Val, type_: Type, step: Index) -> Val:
        f, (_, count, mask) = self.f, self.lanes
        vector = type_.vector(count)
        if isinstance(step, Val):  # nearly always 1: a size that might have been broadcast
            loaded = f.variable(vector)
            with f.if_(step == 1, likely=True):
                loaded.set(f.load(first, vector, mask=mask))
            with f.else_():
                loaded.set(f.gather(first, type_, f.iota(I64.vector(count)) * step, mask=mask))
            return loaded.get()
        if step in (0, 1):
            return f.load(first, vector, mask=mask) if step else f.load(first, type_)
        if mask is not None:
            return f.gather(first, type_, f.iota(I64.vector(count)) * step, mask=mask)
        if abs(step) <= 4:
            span, low = (count - 1) * abs(step) + 1, min(0, (count - 1) * step)
            whole = f.load(first, type_.vector(span), low)
            return f.shuffle(whole, [lane * step - low for lane in range(count)])
        result = f.const(vector, 0)
        for lane in range(count):
            result = f.insert(result, lane, f.load(first, type_, lane * step))
        return result

    def store(self, target: Array, value: Val) -> None:
        f, (_, count, mask) = self.f, self.lanes
        self.values[target.dtype, target.key] = value
        first, step, value = advanced(target, self.index), self._step(target), f.splat(value, count)
        if count == 1 or (isinstance(step, int) and step == 1):
            f.store(first, value, mask=mask)
        elif mask is not None:
            f.scatter(first, value, f.iota(I64.vector(count)) * step, mask=mask)
        else:
            for lane in range(count):
                f.store(first, f.extract(value, lane), lane * step)


class _Loop(NamedTuple):
    """One loop. It moves the index of `axis` alone, also where outer axes were merged into it."""

    axis: int
    sizes: tuple[Index, ...]
    edges: tuple[int, ...]

    @property
    def size(self) -> Any:
        result: Any = 1
        for size in self.sizes:
            result = result * size
        return result


class Schedule:
    """The order of a nest's loops and the width of its vectors."""

    def __init__(self, nest: Nest, vector_bytes: int) -> None:
        self.nest = nest
        parts = [part for job in nest.jobs for part in (job.target, *job.source.walk())]
        self.strided = [part for part in parts if isinstance(part, Strided)]
        self.joined_axes = {part.axis for part in parts if isinstance(part, Concat)}
        self.cuts = {cut for job in nest.jobs for cut in cuts(job.source)}
        widths = [p.dtype.itemsize for p in parts if isinstance(p, Array) or p.dtype.kind == "f"]
        self.lanes = vector_bytes // max(2, *widths)
        self.loops = self._merged(range(len(nest.shape)))
        if not nest.reduced and len(self.loops) > 1:
            best = min(reversed(self.loops), key=self._innermost_cost)
            self.loops = [loop for loop in self.loops if loop is not best] + [best]
        self._fit_lanes()

    def _merged(self, axes: Sequence[int]) -> list[_Loop]:
        loops: list[_Loop] = []
        for axis in sorted(axes, key=lambda axis: axis in self.nest.reduced):
            size = self.nest.shape[axis]
            if is_one(size):
                continue
            edges = tuple(sorted(at for cut_axis, at in self.cuts if cut_axis == axis))
            if loops and self._can_merge(loops[-1].axis, axis):
                loops[-1] = _Loop(axis, (*loops[-1].sizes, size), ())
            else:
                loops.append(_Loop(axis, (size,), edges))
        return loops

    def _can_merge(self, outer: int, inner: int) -> bool:
        if (outer in self.nest.reduced) != (inner in self.nest.reduced):
            return False
        return not {outer, inner} & self.joined_axes and all(
            part.strides[outer].key == (part.strides[inner] * part.shape[inner]).key
            for part in self.strided
        )

    def _innermost_cost(self, loop: _Loop) -> float:
        """About the instructions for one element, were this the vectorised loop."""
        if any(job.target.strides[loop.axis].known == 0 for job in self.nest.jobs):
            return float("inf")
        lanes = min(self.lanes, max(1, guessed_count(loop.sizes) // (len(loop.edges) + 1)))
        total = (self.nest.cost() + 2) / lanes
        return total + 1.5 * sum(self._is_scattered(part, loop) for part in self.strided)

    @staticmethod
    def _is_scattered(part: Strided, loop: _Loop) -> bool:
        return isinstance(part, Array) and part.strides[loop.axis].coefficient not in (0, 1)

    def _fit_lanes(self) -> None:
        if not self.loops:
            return
        last, arrays = self.loops[-1], [p for p in self.strided if isinstance(p, Array)]
        stores = [job.target for job in self.nest.jobs if not job.reduces]
        scattered = sum(self._is_scattered(array, last) for array in arrays)
        if any(target.strides[last.axis].known == 0 for target in stores):
            self.lanes = 1
        elif scattered and self.nest.cost() < 4 * len(arrays):
            self.lanes = 1 if 2 * scattered >= len(arrays) else min(self.lanes, 4)
        elif len(self.loops) == 1 and static_count(last.sizes) == 2 * self.lanes:
            self.lanes *= 2  # in one piece, so that LLVM can keep it in registers
        elif self.nest.reduced and self.nest.cost() < 12:
            # Several registers' worth, so that one addition need not wait for the last.
            self.lanes *= 2 if guessed_count(last.sizes) >= 8 * self.lanes else 1

    @property
    def steps(self) -> int | None:
        """How many vector steps the whole nest takes, if that is known."""
        sizes = [static_count(loop.sizes) for loop in self.loops]
        if sizes and sizes[-1] is not None:
            sizes[-1] = -(-sizes[-1] // self.lanes) + len(self.loops[-1].edges)
        return static_count(sizes)  # type: ignore[arg-type]

    @property
    def is_unrolled(self) -> bool:
        steps = self.steps
        if steps is None or steps > _UNROLLED_STEPS * (2 if self.lanes == 1 else 1):
            return False
        return steps <= 1 or steps * self.nest.cost() <= _UNROLLED_COST

    @property
    def can_split(self) -> bool:
        """Whether threads may each take a range of the outermost loop."""
        if not self.loops or self.loops[0].axis in self.nest.reduced:
            return False
        return all(job.target.strides[self.loops[0].axis].known != 0 for job in self.nest.jobs)


def emit_nest(f: Function, schedule: Schedule, share: tuple[Val, Val] | None = None) -> None:
    """Emits the loops; with `share`, only that range of the outermost one."""
    _Emitter(f, schedule, share).level(0)


class _Emitter:
    def __init__(self, f: Function, schedule: Schedule, share: tuple[Val, Val] | None) -> None:
        self.f, self.schedule, self.share = f, schedule, share
        self.nest, self.loops = schedule.nest, schedule.loops
        self.unrolled = schedule.is_unrolled
        self.index: list[Index] = [0] * len(self.nest.shape)
        self.origin = [0] * len(self.nest.shape)
        self.first_reduced = sum(loop.axis not in self.nest.reduced for loop in self.loops)
        self.totals: dict[int, Any] = {}

    def level(self, depth: int, lanes: _Lanes = _Lanes()) -> None:  # noqa: B008
        reducing = depth == self.first_reduced and self.nest.reduced
        if reducing:
            self.start_totals()
        if depth == len(self.loops):
            self.step(lanes)
        else:
            axis = self.loops[depth].axis
            for start, stop in self.segments(depth):
                if depth == len(self.loops) - 1:
                    self.innermost(axis, start, stop)
                else:
                    self.repeat(axis, start, stop, 1, lambda: self.level(depth + 1))
            self.index[axis] = self.origin[axis] = 0
        if reducing:
            self.store_totals()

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

    def repeat(self, axis: int, start: Any, stop: Any, step: int, body: Callable[[], None]) -> None:
        known = isinstance(start, int) and isinstance(stop, int)
        if known and (self.unrolled or stop - start <= step):
            for self.index[axis] in range(start, stop, step):
                body()
        else:
            with self.f.loop(start, stop, step) as self.index[axis]:
                body()

    def innermost(self, axis: int, start: Index, stop: Index) -> None:
        f, width, length = self.f, self.schedule.lanes, stop - start
        whole = start + (length & -width)
        self.repeat(axis, start, whole, width, lambda: self.step(_Lanes(axis, width)))
        self.index[axis] = whole
        if isinstance(length, int):
            if length % width:
                self.step(_Lanes(axis, length % width))
        elif width > 1:
            with f.if_(f.value(I64, whole) < stop):
                self.step(_Lanes(axis, width, f.first_lanes(stop - whole, width)))

    def step(self, lanes: _Lanes) -> None:
        point = _Point(self.f, self.index, self.origin, lanes)
        for number, job in enumerate(self.nest.jobs):
            value = point(job.source)
            if job.reduces:
                self.accumulate(job, self.totals[number], value, lanes)
                continue
            if job.kind is not None:
                old, value = (self.f.splat(v, lanes.count) for v in (point(job.target), value))
                value = COMBINERS[job.kind][0](old, value)
            point.store(job.target, value)

    def start_totals(self) -> None:
        reduced = self.loops[self.first_reduced :]
        lanes = min(self.schedule.lanes, guessed_count(reduced[-1].sizes)) if reduced else 1
        terms = static_count([size for loop in reduced for size in loop.sizes])
        for number, job in enumerate(self.nest.jobs):
            if job.reduces:
                type_ = Type.of(job.source.dtype)
                if type_ is F32 and job.kind == "sum" and (terms is None or terms > _LONG_SUM):
                    type_ = F64
                self.totals[number] = self.f.variable(type_.vector(max(lanes, 1)), _neutral(job))

    def accumulate(self, job: Job, total: Any, value: Val, lanes: _Lanes) -> None:
        f, width = self.f, total.type.lanes
        value = f.cast(f.splat(value, lanes.count), total.type)
        neutral = f.const(value.type, _neutral(job))
        if lanes.mask is not None:
            value = f.select(lanes.mask, value, neutral)
        elif lanes.count < width:
            value = f.shuffle(value, [min(lane, lanes.count) for lane in range(width)], neutral)
        total.set(COMBINERS[job.kind or ""][0](total.get(), value))

    def store_totals(self) -> None:
        for number, job in enumerate(self.nest.jobs):
            if job.reduces:
                total = self.f.reduce(COMBINERS[job.kind or ""][1], self.totals[number].get())
                total = self.f.cast(total, Type.of(job.target.dtype))
                self.f.store(advanced(job.target, self.index), total)


def _neutral(job: Job) -> Any:
    return identity(job.kind or "", np.dtype(job.source.dtype)).item()
