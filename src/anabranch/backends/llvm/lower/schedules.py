"""Loop nests: one walk over a shape that does several stores and reductions, and its loop order.

Axes that every operand crosses evenly become one loop. An axis along which an expression is
concatenated is cut where the parts meet, so no loop tests which part it is in. One loop takes
vectors: whichever costs least for each element.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from anabranch.analysis.cost import guessed_count
from anabranch.backends.llvm.emit.emitter import Index
from anabranch.backends.llvm.lower.expressions import (
    Array,
    Concat,
    Expression,
    Shape,
    Strided,
    Transplant,
    cost,
    count,
    cuts,
    index_key,
    is_one,
    static_count,
)
from anabranch.ir.types import is_float

_UNROLLED_STEPS = 8
_UNROLLED_COST = 160
_HORIZONTAL_COST = 10  # of combining a vector's lanes
_LIGHT_COST = 16
_SEARCH_COST = 5
_FEWEST_TERMS = 16
_BEYOND_REGISTERS = 1024  # elements
STRIP, _STRIP_LANES, _LONG_ROW = 32, 8, 128


@dataclass
class Job:
    """Stores `source` in `target`, or with `kind` combines it with what is there.

    With `reduces`, the target does not move along the nest's reduced axes, and gets their total,
    or with the kinds "argmax" and "argmin" a position. `extreme` then gets the element there.
    """

    target: Array
    source: Expression
    kind: str | None = None
    reduces: bool = False
    extreme: Array | None = None
    origin: str = ""  # of the node that queued it

    @property
    def is_search(self) -> bool:
        return self.kind in ("argmax", "argmin")


@dataclass
class Nest:
    shape: Shape
    jobs: list[Job]
    reduced: tuple[int, ...] = ()

    def cost(self) -> int:
        searches = sum(job.is_search for job in self.jobs)
        return cost(*(job.source for job in self.jobs)) + len(self.jobs) + _SEARCH_COST * searches

    def transplanted(self, copy: Transplant) -> Nest:
        jobs = [
            Job(copy(j.target), copy(j.source), j.kind, j.reduces, j.extreme and copy(j.extreme))
            for j in self.jobs
        ]
        return Nest(tuple(map(copy.index, self.shape)), jobs, self.reduced)


class Loop(NamedTuple):
    """One loop. It moves the index of `axis` alone, also where outer axes were merged into it."""

    axis: int
    sizes: tuple[Index, ...]
    edges: tuple[Index, ...]

    @property
    def size(self) -> Index:
        return count(self.sizes)

    @property
    def has_known_edges(self) -> bool:
        return all(isinstance(edge, int) for edge in self.edges)


class Schedule:
    """`loops` are outermost first, the reduced ones last. `loops[vectorised]` takes `lanes`."""

    def __init__(self, nest: Nest, vector_bytes: int) -> None:
        self.nest, self.cost = nest, nest.cost()
        parts = [part for job in nest.jobs for part in (job.target, *job.source.walk())]
        self._strided = [part for part in parts if isinstance(part, Strided)]
        self._joined_axes = {part.axis for part in parts if isinstance(part, Concat)}
        self._stores = [job.target for job in nest.jobs if not job.reduces]
        accessed = [*self._stores, *(a for job in nest.jobs for a in job.source.arrays())]
        self._arrays = list({array.key: array for array in accessed}.values())
        widths = [
            p.dtype.itemsize for p in (*self._arrays, *(p for p in parts if is_float(p.dtype)))
        ]
        self.lanes = vector_bytes // max([2, *widths] if widths else [8])
        loops = self._merged()
        self.loops, self.vectorised = loops, 0
        # The loop around the vectorised one may go in strips, whose rows each vector goes down.
        self.in_strips: int | None = None
        if loops:
            best = min(reversed(loops), key=self._cost_as_vectors)
            self.loops = sorted(loops, key=lambda loop: (loop.axis in nest.reduced, loop is best))
            self.vectorised = [loop is best for loop in self.loops].index(True)
            if self._transposes():
                self.in_strips, self.lanes = self.vectorised - 1, min(self.lanes, _STRIP_LANES)
            else:
                self._fit_lanes(best)

    def _transposes(self) -> bool:
        """Whether a row takes one element from each of more cache lines than stay in the cache."""
        if self.nest.reduced or not self.vectorised:
            return False
        outer, inner = self.loops[-2:]
        if guessed_count(outer.sizes) < STRIP or guessed_count(inner.sizes) < _LONG_ROW:
            return False
        return all(target.strides[inner.axis].known != 0 for target in self._stores) and any(
            array.strides[outer.axis].known == 1
            and guessed_count([array.strides[inner.axis].known]) >= STRIP
            for array in self._arrays
        )

    def _merged(self) -> list[Loop]:
        found = [cut for job in self.nest.jobs for cut in cuts(job.source).items()]
        loops: list[Loop] = []
        for axis in sorted(range(len(self.nest.shape)), key=lambda a: a in self.nest.reduced):
            size = self.nest.shape[axis]
            edges = [
                *{index_key(at): at for (cut_axis, _), at in found if cut_axis == axis}.values()
            ]
            if is_one(size) and not edges:
                continue
            if loops and self._can_merge(loops[-1].axis, axis):
                loops[-1] = Loop(axis, (*loops[-1].sizes, size), ())
            else:
                is_known = all(isinstance(edge, int) for edge in edges)
                loops.append(Loop(axis, (size,), tuple(sorted(edges) if is_known else edges)))
        return loops

    def _can_merge(self, outer: int, inner: int) -> bool:
        if (outer in self.nest.reduced) != (inner in self.nest.reduced):
            return False
        if self._is_small_matrix():
            return False
        return not {outer, inner} & self._joined_axes and all(
            part.strides[outer].key == (part.strides[inner] * part.shape[inner]).key
            for part in self._strided
        )

    def _is_small_matrix(self) -> bool:
        """Such a matrix stays in registers only if every nest and product takes it row by row."""
        shape = self.nest.shape
        if len(shape) != 2 or not isinstance(shape[0], int) or not isinstance(shape[1], int):
            return False
        fits = 1 < shape[0] <= _UNROLLED_STEPS and 2 < shape[1] <= self.lanes
        return fits and any(array.storage.on_stack for array in self._arrays)

    def _scattered(self, loop: Loop) -> int:
        strides = (array.strides[loop.axis] for array in self._arrays)
        return sum(stride.coefficient not in (0, 1) and stride.known != -1 for stride in strides)

    def _cost_as_vectors(self, loop: Loop) -> float:
        """About the instructions for one element, were this the vectorised loop."""
        if any(target.strides[loop.axis].known == 0 for target in self._stores):
            return math.inf
        length = max(1, guessed_count(loop.sizes) // (len(loop.edges) + 1))
        total = (self.cost + 2) * -(-length // self.lanes) / length + 1.5 * self._scattered(loop)
        if loop.axis in self.nest.reduced:
            terms = guessed_count([self.nest.shape[axis] for axis in self.nest.reduced])
            is_search = any(job.is_search for job in self.nest.jobs)
            total += _HORIZONTAL_COST * (3 if is_search else 1) / max(terms, 1)
        return total

    def _fit_lanes(self, loop: Loop) -> None:
        scattered, length = self._scattered(loop), guessed_count(loop.sizes)
        if any(target.strides[loop.axis].known == 0 for target in self._stores):
            self.lanes = 1
        elif scattered and self.cost < 4 * len(self._arrays):
            # A lone total would wait for each addition.
            is_total = loop.axis in self.nest.reduced and length >= _FEWEST_TERMS
            is_scalar = 2 * scattered >= len(self._arrays) and not is_total
            self.lanes = 1 if is_scalar else min(self.lanes, 4)
        elif len(self.loops) == 1 and static_count(loop.sizes) == 2 * self.lanes:
            self.lanes *= 2  # in one piece, so that LLVM can keep it in registers
        elif self.nest.reduced and self.cost < _LIGHT_COST:
            # Several registers' worth, so that one addition need not wait for the last.
            if loop.axis not in self.nest.reduced:
                self.lanes *= 4 if static_count(loop.sizes) else 2
            elif length >= 8 * self.lanes:
                self.lanes *= 2

    def trip_work(self, depth: int) -> int | None:
        """Roughly the instructions in one trip of `loops[depth]`, if the sizes inside are known."""
        inside = static_count([size for loop in self.loops[depth + 1 :] for size in loop.sizes])
        if inside is None:
            return None
        return -(-inside * self.cost // (self.lanes if depth < self.vectorised else 1))

    @property
    def is_unrolled(self) -> bool:
        if not all(loop.has_known_edges for loop in self.loops):
            return False
        steps = 1
        for depth, loop in enumerate(self.loops):
            size = static_count(loop.sizes)
            if size is None:
                return False
            steps *= -(-size // self.lanes) + len(loop.edges) if depth == self.vectorised else size
        most = _UNROLLED_STEPS * (2 if self.lanes == 1 else 1)
        return steps <= 1 or (steps <= most and steps * self.cost <= _UNROLLED_COST)

    @property
    def masks_tails(self) -> bool:
        """Whether an odd number of lanes is best a masked vector, and not several short ones."""
        loop = self.loops[self.vectorised]
        return (
            not self.nest.reduced
            and guessed_count(self.nest.shape) >= _BEYOND_REGISTERS
            and not self._scattered(loop)
            and all(array.dtype.itemsize >= 4 for array in self._arrays)
        )

    @property
    def can_split(self) -> bool:
        """Whether threads may each take a range of the outermost loop."""
        if not self.loops:
            return False
        axis = self.loops[0].axis
        totals = [job for job in self.nest.jobs if job.reduces]
        if axis in self.nest.reduced and (len(totals) > 1 or totals[0].is_search):
            return False
        return all(target.strides[axis].known != 0 for target in self._stores)
