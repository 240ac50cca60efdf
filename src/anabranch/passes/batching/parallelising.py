"""Turns a counted loop with independent trips into a map, which then gets vectors and threads.

Each trip works on its own box of each carried array (see `analysis/accesses.py`). The map stacks
the boxes, and one update stores them. A body of plain scalar arithmetic goes on to become
whole-array ops, which fuse with that update.

Nothing in the map can fail. Where a guard does not hold, or a trip finds that a check would fail,
the loop runs as it was written, so a failure leaves the same error and the same stores behind.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from anabranch.analysis.accesses import Accesses, Span, Written, spans
from anabranch.analysis.cost import VECTOR, elements, guessed_count, guessed_instructions
from anabranch.analysis.loops import is_loop
from anabranch.analysis.queries import maker, shape_of
from anabranch.analysis.ranges import Ranges
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import Size, is_float
from anabranch.passes.batching.axis import Batch
from anabranch.passes.batching.divergence import Divergence
from anabranch.passes.batching.strategy import gains_from_batching
from anabranch.passes.batching.vectoriser import Vectoriser
from anabranch.passes.batching.versioning import Addresses, Failures, Guard, all_of
from anabranch.passes.dead_code import remove_dead_code, remove_harmless_dead_code
from anabranch.passes.optimise.if_conversion import convert_ifs
from anabranch.passes.rewriting import apply, box, scalar, size_operands, trace_aside
from anabranch.passes.simplify.algebra import simplified
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import effects, indexing, layout, reductions
from anabranch.primitives import elementwise as ew
from anabranch.tracing.cells import Cell
from anabranch.tracing.replay import Replay, loop_widths
from anabranch.tracing.scopes import UNSET, unwrap, wrap
from anabranch.tracing.shapes import as_size
from anabranch.tracing.staging import stage_case, stage_loop, stage_map

_FEWEST_TRIPS = 8
_LARGEST_BOX = 16  # elements, in a loop that is vectorised
_LONGEST_CHAIN = 48  # of ops on whole arrays; more would be stored between passes over memory
_STEPS = indexing.update_slice, ew.add, ew.select, ew.minimum, ew.maximum
_MANY_TRIPS = 32
_THREADED_WORK, _WORK_PER_COPY = 100_000, 16  # instructions in all, and for each vector copied


def vectorise_loops(program: Region, may_reorder: bool = False) -> Region:
    """For the innermost loops that allow it. With `may_reorder`, float sums do too."""
    return _Paralleliser(program, may_reorder, for_threads=False).run()


def thread_loops(program: Region) -> Region:
    """For the outermost loops that allow it, and whose trips do much more than fill their boxes."""
    return _Paralleliser(program, may_reorder=False, for_threads=True).run()


class _Paralleliser(Replay):
    def __init__(self, program: Region, may_reorder: bool, for_threads: bool) -> None:
        super().__init__()
        self.source, self.may_reorder, self.for_threads = program, may_reorder, for_threads
        self.indices, self.depth = Indices(), 0
        self.candidates: dict[Node, Failures] = {}
        self._search(program)

    @cached_property
    def _ranges(self) -> tuple[Ranges, Ranges]:
        return Ranges(self.source), Ranges.unconditional(self.source)

    def run(self) -> Region:
        if not self.candidates:
            return self.source
        return remove_harmless_dead_code(self.program(self.source))

    def _search(self, region: Region) -> None:
        for node in region.nodes:
            if node.primitive is regions.map_ or (self.for_threads and self._consider(node)):
                continue
            known = len(self.candidates)
            for inner in node.regions:
                self._search(inner)
            if not self.for_threads and len(self.candidates) == known:
                self._consider(node)

    def _consider(self, loop: Node) -> bool:
        if (
            loop.primitive is not regions.loop
            or loop.attrs["tested"]
            or loop.attrs.get("rare")
            or not _may_be_separable(loop)
        ):
            return False
        # A short sum is better left for the lanes of a loop around it.
        is_short = (count := loop.inputs[0].constant) is not None and count < _MANY_TRIPS
        accesses = Accesses(loop, self.may_reorder and not is_short)
        if not accesses.are_separable or (accesses.extremes and not walks_an_array(accesses)):
            return False
        copied = sum(_box_size(array) for array in accesses.arrays.values())
        copied += sum(elements(node.inputs[1]) for node in accesses.additions)
        if self.for_threads:
            if any(shape_of(loop.outputs[at]) for at in accesses.sums):
                return False  # their rounding would depend on the number of threads
            each = guessed_instructions(accesses.body.nodes)
            is_heavy = guessed_instructions([loop]) >= _THREADED_WORK
            pays = is_heavy and each >= _WORK_PER_COPY * (1 + copied / VECTOR)
        else:
            pays = copied <= _LARGEST_BOX or _adds_to_columns(accesses)
        if pays and (failures := Failures(accesses, *self._ranges, self.for_threads)).are_covered:
            self.candidates[loop] = failures
        return loop in self.candidates

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        as_written = partial(self.as_written, node, count, initial)
        if node not in self.candidates:
            return as_written()
        failures = self.candidates[node]
        guard = Guard(self, self.indices, node, failures.accesses).rules_out(failures)
        if guard.constant is not None and not guard.constant:
            return as_written()
        parallel = Parallel(self, node, failures)
        trial = parallel.trial()
        stage = self.way_to_run(trial, count, failures.accesses)
        if stage is None:
            return as_written()
        if not (failures.lookups or any(a.outside for a in failures.accesses.arrays.values())):
            as_written = partial(as_written, rare=True)  # only a failure or a wrap leads there

        def fast() -> Sequence[Any]:
            return parallel.finish(stage.region(trial), as_written)

        if count.constant is not None and guard.constant is not None:
            return fast()
        # A short map that runs many times would spend them waking threads.
        needs_many = self.depth and count.constant is None and not isinstance(stage, WholeArrays)
        runs = apply(ew.less_equal, _MANY_TRIPS if needs_many else 1, count)
        if needs_many:
            as_written = partial(as_written, rare=False)
        elif guard.constant is not None and len(node.outputs) == len(initial):
            return stage_case(runs, [lambda: initial, fast])
        return stage_case(simplified(ew.bitwise_and, [guard, runs], {}), [as_written, fast])

    def way_to_run(self, trial: Region, count: Value, accesses: Accesses) -> Replay | None:
        """What stages the map, if that is better than the loop."""
        maps = [node for node in trial.nodes if node.primitive is regions.map_]
        if not maps or self.for_threads:
            return Replay() if maps and (count.constant is not None or not self.depth) else None
        if _adds_to_columns(accesses):
            return WholeArrays() if Divergence(maps[0]).can_batch() else None
        if _is_scalar_arithmetic(Divergence(maps[0])):
            return WholeArrays()
        is_nest = any(map(is_loop, maps[0].regions[0].walk()))
        is_long = count.constant is not None or not self.depth or is_nest
        return Replay() if is_long and gains_from_batching(maps[0]) else None

    def as_written(
        self, node: Node, count: Value, initial: list[Value], **attrs: Any
    ) -> Sequence[Any]:
        def body(index: Any, params: list[Any]) -> list[Value]:
            self.indices.ranges.enter_loop(unwrap(index), count, node)
            self.depth += 1
            results = self.region(node.regions[0], [index, *params])
            self.depth -= 1
            return results

        if node.primitive is regions.map_:
            return stage_map(count, initial, body, site=node)
        marked = node.attrs | attrs
        return stage_loop(count, initial, body, widths=loop_widths(node), site=node, **marked)


def _may_be_separable(loop: Node) -> bool:
    """A quick test, which spares most loops the analysis."""
    count, (body,) = loop.inputs[0].constant, loop.regions
    makers = (result.node for result in body.results[: len(loop.inputs) - 1])
    is_step = (n and (n.regions or n.primitive in _STEPS) for n in makers)
    return (count is None or _FEWEST_TRIPS <= count < regions.MOST_TRIPS) and all(is_step)


def walks_an_array(accesses: Accesses) -> bool:
    """Whether some array is as long as the loop, so that there is room for a term of each trip."""
    accessed = (
        n for n in accesses.nodes if n.primitive in (indexing.slice_, indexing.update_slice)
    )
    return any(accesses.step(span.start) for node in accessed for span in spans(node))


def _adds_to_columns(accesses: Accesses) -> bool:
    """Whether each trip adds into a column of its own, and works on nothing larger than that.

    All trips at once then add into a block, which is walked along its rows.
    """
    columns = [
        elements(node.inputs[1])
        for node in accesses.additions
        if accesses.moving_axis(spans(node)) == len(spans(node)) - 1
    ]
    longest, nodes = max(columns, default=0), accesses.nodes
    if longest <= _LARGEST_BOX or len(nodes) > 2 * _LONGEST_CHAIN:
        return False
    made = (value for node in nodes if not node.primitive.update for value in node.outputs)
    return not any(node.regions for node in nodes) and max(map(elements, made)) <= longest


def _box_size(array: Written) -> int:
    shape = shape_of(array.write.inputs[0])
    counts = [
        size if span is None else span.length for span, size in zip(array.box, shape, strict=True)
    ]
    return guessed_count(counts)


def _is_scalar_arithmetic(divergence: Divergence) -> bool:
    """Whether a map has no control flow, and arrays as long as it is exist already."""
    nodes, varying = divergence.nodes, divergence.varying
    is_bounded = len(divergence.body.results) >= len(divergence.body.params) or any(
        node.primitive is indexing.slice_ and not divergence.steps.keys().isdisjoint(node.inputs)
        for node in nodes
    )
    return (
        is_bounded
        and not any(node.regions for node in nodes)
        and all(elements(value) == 1 for value in varying)
        and sum(n.primitive.elementwise and n.outputs[0] in varying for n in nodes)
        <= _LONGEST_CHAIN
        and divergence.can_batch()
    )


class WholeArrays(Replay):
    """Replays each map as ops on arrays that have all its elements."""

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        batch = Batch(as_size(wrap(count)), is_last=False, start=wrap(unwrap(0)))
        return Vectoriser(self, Divergence(node), batch, [*map(wrap, initial)], is_loop).run()


class Parallel:
    """One loop as a map.

    Its totals are the sums, then the additions at fixed places. Its rows are the loop's own, then
    the terms of the extremes, the boxes that move, and maybe a flag.
    """

    def __init__(self, outer: Replay, loop: Node, failures: Failures) -> None:
        self.outer, self.loop, self.failures = outer, loop, failures
        self.accesses = accesses = failures.accesses
        self.count, *self.initial = (outer[value] for value in loop.inputs)
        self.sums = sorted(accesses.sums)
        self.stores = [
            _Store(at, array.write, array.box, "set") for at, array in accesses.arrays.items()
        ]
        added = [_Store(at, node, spans(node), "add") for node, at in accesses.additions.items()]
        self.stores += [store for store in added if accesses.moving_axis(store.box) is not None]
        self.fixed = [store for store in added if accesses.moving_axis(store.box) is None]
        steps = [sum(self.steps(store)) for store in self.stores]
        # Vectors are stored upwards.
        self.is_flipped = len(loop.outputs) == len(self.initial) and max(steps, default=1) < 0

    def steps(self, store: _Store) -> list[int]:
        return [(span and self.accesses.step(span.start)) or 0 for span in store.box]

    def addresses(self, number: Any) -> Addresses:
        if self.is_flipped:
            number = apply(ew.subtract, apply(ew.subtract, self.count, 1), number)
        return Addresses(self.outer, self.loop, self.accesses, number)

    def trial(self) -> Region:
        """The map, traced aside."""
        return convert_ifs(remove_dead_code(trace_aside(lambda _: self.stage_map(), [])))

    def stage_map(self) -> Sequence[Any]:
        def element(number: Any, totals: list[Any]) -> list[Any]:
            trip = _Trip(self.failures, self.initial, self.addresses(number))
            pairs = zip(self.sums, map(unwrap, totals), strict=False)
            whole = {at: total for at, total in pairs if shape_of(total)}
            results = trip.run(whole)
            terms = [*(results[at] for at in self.sums), *(trip.added(s.write) for s in self.fixed)]
            boxes = [results[s.at] if s.mode == "set" else trip.added(s.write) for s in self.stores]
            flags = [trip.passed.read()] if self.failures.flagged else []
            added = [
                term if unwrap(total) in whole.values() else apply(ew.add, total, term)
                for total, term in zip(totals, terms, strict=True)
            ]
            return [*added, *results[len(self.initial) :], *boxes, *flags]

        zeros = [_nothing_added(store.write, self.addresses(0)) for store in self.fixed]
        return stage_map(self.count, [*(self.initial[at] for at in self.sums), *zeros], element)

    def finish(self, found: list[Value], as_written: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        def stored() -> list[Value]:
            remaining, outputs = iter(found), list(self.initial)
            for at in self.sums:
                outputs[at] = next(remaining)
            totals = [next(remaining) for _ in self.fixed]
            outputs += [next(remaining) for _ in self.loop.outputs[len(outputs) :]]
            for at, best in extremes.items():
                outputs[at], _ = best, next(remaining)
            for store, part in zip(
                [*self.fixed, *self.stores], [*totals, *remaining], strict=False
            ):
                outputs[store.at] = self._stored(store, outputs[store.at], part)
            return outputs

        first = len(self.sums) + len(self.fixed) + len(self.loop.outputs) - len(self.initial)
        extremes, conditions = {}, []
        for (at, extreme), rows in zip(self.accesses.extremes.items(), found[first:], strict=False):
            best = apply(reductions.reduce, rows, axes=(0,), kind=extreme.kind)
            combine = ew.maximum if extreme.kind == "max" else ew.minimum
            extremes[at] = best = apply(combine, self.initial[at], best)
            if is_float(best.tensor_type.dtype):  # the order decides among NaNs and among zeros
                zero = scalar(0, best.tensor_type.dtype)
                conditions.append(apply(ew.less, zero, apply(ew.absolute, best)))
        if self.failures.flagged:
            conditions.append(apply(reductions.reduce, found[-1], axes=(0,), kind="min"))
        return stage_case(all_of(conditions), [as_written, stored]) if conditions else stored()

    def _stored(self, store: _Store, old: Value, part: Value) -> Value:
        starts, counts = _box_in(old, store.box, self.addresses(0))
        if (axis := self.accesses.moving_axis(store.box)) is None:
            part = apply(layout.reshape, part, *counts)
        else:
            rows = apply(layout.reshape, part, self.count, *counts[:axis], *counts[axis + 1 :])
            order = (*range(1, axis + 1), 0, *range(axis + 1, len(counts)))
            part = apply(layout.transpose, rows, axes=order)
        steps = tuple((-step if self.is_flipped else step) or 1 for step in self.steps(store))
        return apply(indexing.update_slice, old, part, *starts, steps=steps, mode=store.mode)


class _Store(NamedTuple):
    at: int  # among the carried values
    write: Node
    box: Sequence[Span | None]
    mode: str


def _nothing_added(write: Node, addresses: Replay) -> Value:
    """Adding -0.0 changes no float, not even -0.0."""
    zero = np.array(-0.0).astype(write.inputs[1].tensor_type.dtype)
    return _compact(apply(layout.broadcast, zero, *(_length(s, addresses) for s in spans(write))))


def _length(span: Span, addresses: Replay) -> Any:
    return addresses[span.length.integer] if isinstance(span.length, Size) else span.length


def _box_in(whole: Value, box: Sequence[Span | None], addresses: Replay) -> tuple[Any, Any]:
    sizes = zip(box, size_operands(whole), strict=True)
    counts = [size if span is None else _length(span, addresses) for span, size in sizes]
    return [0 if span is None else addresses[span.start] for span in box], counts


class _Trip(Replay):
    """One trip, in which a box stands for each carried array. A box of one element is a scalar."""

    def __init__(self, failures: Failures, initial: list[Value], addresses: Addresses) -> None:
        super().__init__()
        self.values, self.accesses, self.initial = addresses.values, failures.accesses, initial
        self.failures, self.passed = failures, Cell(True)
        self.arrays = {v: at for at, array in self.accesses.arrays.items() for v in array.versions}
        self.additions = {
            node: Cell(wrap(_nothing_added(node, self))) for node in self.accesses.additions
        }

    def added(self, write: Node) -> Value:
        return unwrap(self.additions[write].read())

    def run(self, totals: dict[int, Value]) -> list[Value]:
        """The body's results, and then the terms of the extremes.

        The sums that are arrays go straight into `totals`, so that no trip has its own.
        """
        params = [unwrap(np.array(-0.0).astype(value.tensor_type.dtype)) for value in self.initial]
        params = [totals.get(at, param) for at, param in enumerate(params)]
        for at, array in self.accesses.arrays.items():
            params[at] = _compact(
                box(self.initial[at], *_box_in(self.initial[at], array.box, self))
            )
        # The nodes of the branches find these again, which leaves less for a branch to do.
        self.nodes([node for node in self.failures.safe_reads if self._reads_old_array(node)])
        body, terms = self.accesses.body, [each.term for each in self.accesses.extremes.values()]
        self.values.update(zip(body.params[1:], params, strict=True))
        return self.until_bad_index(body.nodes, [*body.results, *terms])

    def _reads_old_array(self, node: Node) -> bool:
        source = node.inputs[0]
        if source in self.arrays:
            return node in self.accesses.arrays[self.arrays[source]].outside
        return source.constant is not None or source in self.accesses.body.captures

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        is_tested = node.attrs.get("tested")
        if not (self.failures.flagged and (is_tested or node in self.failures.cut_short)):
            return super().loop(node, count, initial)
        added = [] if is_tested else [unwrap(True)]

        def until_failure(test: Value, *others: Value) -> list[Value]:
            return [simplified(ew.bitwise_and, [test, unwrap(self.passed.read())], {}), *others]

        def body(index: Any, params: list[Any]) -> list[Value]:
            results = self.region(node.regions[0], [index, *params[len(added) :]])
            return until_failure(*added, *results)

        attrs: dict[str, Any] = node.attrs | {"tested": True}
        outputs = stage_loop(count, until_failure(*added, *initial), body, site=node, **attrs)
        return outputs[len(added) :]

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Value]:
        self.values.update(zip(region.params, map(unwrap, arguments), strict=True))
        return self.until_bad_index(region.nodes, region.results)

    def until_bad_index(self, nodes: Sequence[Node], results: Sequence[Value]) -> list[Value]:
        """What follows a lookup is in a branch, which costs no more than its check did."""

        def give_up() -> list[Any]:
            self.passed.write(False)
            return [UNSET] * len(results)

        for at, node in enumerate(nodes):
            if node in self.failures.lookups:
                index, size = (self[value] for value in node.inputs)
                goes_on = all_of([apply(ew.less_equal, 0, index), apply(ew.less, index, size)])
                self.values[node.outputs[0]] = index
            else:
                self.nodes([node])
                if node not in self.failures.cut_short:
                    continue
                goes_on = self.passed.read()
            rest = partial(self.until_bad_index, nodes[at + 1 :], results)
            return [*map(unwrap, stage_case(goes_on, [give_up, rest]))]
        return [self[result] for result in results]

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node in self.failures.flagged:
            self.passed.write(
                wrap(apply(ew.bitwise_and, self.passed.read(), inputs[len(node.outputs)]))
            )
        if node.primitive in (effects.check, effects.require, indexing.checked_index):
            return inputs[: len(node.outputs)]
        if node in self.additions:
            total = simplified(ew.add, [self.added(node), _compact(inputs[1])], {})
            self.additions[node].write(wrap(total))
            return inputs[:1]
        if node in self.accesses.old_reads:
            return super().node(node, [self.initial[self.accesses.old_reads[node]], *inputs[1:]])
        if node.regions or not node.inputs or node.inputs[0] not in self.arrays:
            return super().node(node, inputs)
        at = self.arrays[node.inputs[0]]
        array, old = self.accesses.arrays[at], self.initial[at]
        if node.primitive is layout.size or node in array.outside:
            return super().node(node, [old, *inputs[1:]])
        inputs[0] = apply(layout.reshape, inputs[0], *_box_in(old, array.box, self)[1])
        for place, span in enumerate(array.box, 1 + node.primitive.update):
            inputs[place] = inputs[place] if span is None else unwrap(0)
        if not node.primitive.update:
            return super().node(node, inputs)
        if None in array.box:
            return [_compact(super().node(node, inputs)[0])]
        old, new = map(_compact, inputs[:2])
        return [new if node.attrs["mode"] == "set" else apply(ew.add, old, new)]


def _compact(part: Value) -> Value:
    if part.tensor_type.count != 1:
        return part
    spread = maker(part, layout.broadcast)
    return apply(layout.reshape, spread.inputs[0] if spread else part)
