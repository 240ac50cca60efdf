"""The backward sweep of reverse mode.

It mirrors the control flow of the forward sweep: a case takes the branch that was taken, and a
loop makes the same trips in the opposite order. The cotangent of a captured value is threaded
through them and added into in place. A map or a checkpoint is run again and differentiated there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, Size
from anabranch.ops.primitives import elementwise, indexing, layout, regions
from anabranch.ops.primitives.derivatives import Blank, Operand
from anabranch.ops.shapes import row, sizes
from anabranch.ops.staging import stage_case, stage_loop, stage_map
from anabranch.ops.tracing import bind, standing_for, unwrap, wrap
from anabranch.transforms.differentiation.activity import Activity
from anabranch.transforms.differentiation.cotangents import Cotangents
from anabranch.transforms.differentiation.markers import Rerun
from anabranch.transforms.differentiation.plan import Frame, Plan
from anabranch.transforms.differentiation.preparation import prepare
from anabranch.transforms.differentiation.recording import Recording, unpack
from anabranch.transforms.differentiation.rules import pull_back
from anabranch.transforms.differentiation.segments import in_segments


class Linearization:
    """Stages the forward sweep of a region. `pull` then stages a backward sweep, any number of times.

    `bindings` gives the values of the region's parameters, and of captures that stand for others.
    `inputs` are those of them to differentiate by, and `outputs` the positions of the results to
    differentiate. With `quiet`, the region has run before and its effects are left out.
    """

    def __init__(
        self,
        region: Region,
        bindings: dict[Value, Value],
        inputs: Sequence[Value],
        outputs: Sequence[int],
        quiet: bool = False,
    ) -> None:
        prepared, activity = prepare(region, bindings, inputs, outputs)
        self._outputs = [prepared.results[at] for at in outputs]
        self._record = Recording(Plan(prepared, activity), quiet)
        self.results = self._record.region(prepared, [bindings[value] for value in inputs])

    def pull(
        self, cotangents: Sequence[Operand | None], totals: Sequence[Operand | None] = ()
    ) -> list[Operand]:
        """The cotangents of the inputs, added into any `totals`."""
        root = self._record.plan.root
        cursors = {frame: self._record.tapes[frame.tapes[0]].length() for frame in root.all_taping}
        sweep = _Sweep(self._record, root, cursors, {}, ())
        for param, total in zip(root.region.params, totals, strict=False):
            sweep.cotangents.add(param, total)
        sweep.run(list(zip(self._outputs, cotangents, strict=True)))
        return [sweep.take(param) for param in root.region.params]


class _Sweep:
    """One frame, backwards. `cursors` says how much of each frame's tapes is still to be read."""

    def __init__(
        self,
        record: Recording,
        frame: Frame,
        cursors: dict[Frame, Any],
        known: dict[Value, Value],
        indices: tuple[Any, ...],
    ) -> None:
        self.record, self.plan, self.activity = record, record.plan, record.plan.activity
        self.frame = frame
        self.cursors = dict(cursors)
        self.known = dict(known)
        self.indices = indices  # of the loops around, outermost first
        self.cotangents = Cotangents(self.blank)
        if frame.tapes:
            position = self.cursors[frame] = bind(elementwise.subtract, cursors[frame], 1)
            for tape in frame.tapes:
                items = unpack(tape, record.tapes[tape].get(position))
                self.known.update(zip(tape, map(unwrap, items), strict=True))
        for value in frame.exported:
            self.known[value] = unwrap(_element(wrap(unwrap(record.exported[value])), indices))

    def primal(self, value: Value) -> Operand:
        """A value of the forward sweep. Recomputation waits until now, to keep lifetimes short."""
        pending = [value]
        while pending:
            last = pending[-1]
            if last not in self.known and last not in self.plan.recomputed:
                self.known[last] = self.record[last]
            if last in self.known:
                pending.pop()
                continue
            node = self.plan.recomputed[last]
            if missing := [source for source in node.inputs if source not in self.known]:
                pending += missing
                continue
            with standing_for(node):
                (output,) = Rerun(quiet=True).node(node, [self.known[v] for v in node.inputs])
            self.known[last] = unwrap(output)
        return wrap(self.known[value])

    def blank(self, value: Value) -> Blank:
        if isinstance(value.type, ListType):
            return Blank(value.type, ())
        return Blank(value.type, tuple(map(self.size, value.type.shape)))

    def size(self, size: Any) -> Any:
        if not isinstance(size, Size):
            return size
        if size not in self.plan.integers:
            return wrap(layout.size_value(size))
        integer = self.primal(self.plan.integers[size])
        return integer if integer._array is None else int(integer)

    def take(self, value: Value) -> Operand:
        """Its whole cotangent, with every size known that is known of the value."""
        total = self.cotangents.take(value)
        if isinstance(value.type, ListType) or all(
            found is not None or wanted is None
            for found, wanted in zip(total.shape, value.type.known_shape, strict=True)
        ):
            return total
        return bind(layout.reshape, total, *self.blank(value).shape)

    def run(
        self, seeds: Sequence[tuple[Value, Operand | None]], skipped: Container[Node] = ()
    ) -> None:
        for value, cotangent in seeds:
            if value in self.activity:
                self.cotangents.add(value, cotangent)
        for node in reversed(self.frame.region.nodes):
            if node not in skipped and any(output in self.cotangents for output in node.outputs):
                with standing_for(node):
                    self.node(node)

    def node(self, node: Node) -> None:
        if node.primitive is regions.case:
            self.case(node)
        elif node.primitive is regions.loop:
            self.loop(node)
        elif node.primitive is regions.map_:
            self.map(node)
        elif node.primitive is regions.call:
            self.checkpoint(node)
        else:
            cotangents = [self.take(output) for output in node.outputs]
            for value, part in pull_back(node, cotangents, self.activity, self.primal, self.blank):
                self.cotangents.add(value, part)

    def seeds(self, outputs: Sequence[Value]) -> dict[int, Operand]:
        """The cotangents that have reached these outputs, by position."""
        return {at: self.take(out) for at, out in enumerate(outputs) if out in self.cotangents}

    def give(self, values: Sequence[Value], parts: Sequence[Operand]) -> None:
        for value, part in zip(values, parts, strict=True):
            if value in self.activity:
                self.cotangents.add(value, part)

    def imports(self, frames: Sequence[Frame]) -> dict[Value, Value]:
        return {value: unwrap(self.primal(value)) for frame in frames for value in frame.imports}

    def case(self, node: Node) -> None:
        frames = [self.plan.frames[region] for region in node.regions]
        taping = [each for frame in frames for each in frame.all_taping]
        seeds, known = self.seeds(node.outputs), self.imports(frames)
        captured = self.activity.captures(node)
        totals = [self.cotangents.detach(value) for value in captured]

        def branch(frame: Frame) -> Any:
            def run() -> list[Operand]:
                inner = _Sweep(self.record, frame, self.cursors, known, self.indices)
                inner.give(captured, totals)
                inner.run([(frame.region.results[at], d) for at, d in seeds.items()])
                found = [inner.cotangents.take(value) for value in captured]
                return found + [inner.cursors[each] for each in taping]

            return run

        outputs = stage_case(self.primal(node.inputs[0]), [branch(frame) for frame in frames])
        self.give(captured, outputs[: len(captured)])
        self.cursors.update(zip(taping, outputs[len(captured) :], strict=True))

    def loop(self, node: Node) -> None:
        (region,) = node.regions
        frame, own = self.plan.frames[region], len(node.inputs) - 1
        slots = [at for at in range(own) if region.params[at + 1] in self.activity]
        finals = [self.take(node.outputs[at]) for at in slots]
        stacks, known = self.seeds(node.outputs[own:]), self.imports([frame])
        rows = _rows_read(node, self.activity)
        captured = [value for value in self.activity.captures(node) if value not in rows]
        totals = [self.cotangents.take(value) for value in captured]
        state = len(slots) + len(captured)

        def body(index: Any, carried: list[Operand]) -> list[Operand]:
            cursors = dict(zip(frame.all_taping, carried[state:], strict=True))
            here = known | {region.params[0]: unwrap(index)}
            inner = _Sweep(self.record, frame, cursors, here, (*self.indices, index))
            inner.give(captured, carried[len(slots) : state])
            seeds = [(region.results[at], d) for at, d in zip(slots, carried, strict=False)]
            seeds += [(region.results[own + at], row(d, index)) for at, d in stacks.items()]
            inner.run(seeds, set(rows.values()))
            return [
                *(inner.take(region.params[at + 1]) for at in slots),
                *(inner.cotangents.take(value) for value in captured),
                *(inner.cursors[each] for each in frame.all_taping),
                *(inner.take(read.outputs[0]) for read in rows.values()),
            ]

        outputs = stage_loop(
            self.primal(self.plan.trips.get(node, node.inputs[0])),
            [*finals, *totals, *(self.cursors[each] for each in frame.all_taping)],
            body,
            reverse=not node.attrs["reverse"],
            parallel_iterations=node.attrs["parallel_iterations"],
        )
        self.give(captured, outputs[len(slots) : state])
        self.give([node.inputs[at + 1] for at in slots], outputs[: len(slots)])
        self.cursors.update(zip(frame.all_taping, outputs[state:], strict=False))
        self.give_rows(list(rows), outputs[state + len(frame.all_taping) :])

    def give_rows(self, values: Sequence[Value], stacks: Sequence[Operand]) -> None:
        for value, stack in zip(values, stacks, strict=True):
            self.cotangents.add(value, bind(layout.reshape, stack, *self.blank(value).shape))

    def map(self, node: Node) -> None:
        (region,) = node.regions
        own = len(node.inputs) - 1
        seeds, rows = self.seeds(node.outputs), _rows_read(node, self.activity)
        captured = [value for value in self.activity.captures(node) if value not in rows]
        totals = [self.cotangents.take(value) for value in captured]
        bindings = {value: unwrap(self.primal(value)) for value in region.captures}
        blanks = [self.blank(value) for value in node.inputs[1:]]
        reads = set(rows.values())
        rest = Region(region.params, [n for n in region.nodes if n not in reads], region.results)

        def body(index: Any, carried: list[Operand]) -> list[Operand]:
            arguments = map(unwrap, [index, *(blank.zeros() for blank in blanks)])
            here = bindings | dict(zip(region.params, arguments, strict=True))
            for value, read in rows.items():
                source = wrap(bindings[value])
                here[read.outputs[0]] = unwrap(_box(source, [index]))
            inputs = [*captured, *(read.outputs[0] for read in rows.values())]
            sweeps = Linearization(rest, here, inputs, list(seeds), quiet=True)
            return sweeps.pull(
                [d if at < own else row(d, index) for at, d in seeds.items()], carried
            )

        # Threads can each sum a tensor of their own, but not a list.
        in_order = any(isinstance(value.type, ListType) for value in captured)
        outputs = (stage_loop if in_order else stage_map)(self.primal(node.inputs[0]), totals, body)
        self.give(captured, outputs[: len(captured)])
        self.give_rows(list(rows), outputs[len(captured) :])
        for at in range(own):
            self.give([node.inputs[at + 1]], [seeds.get(at)])

    def checkpoint(self, node: Node) -> None:
        (region,) = node.regions
        seeds, captured = self.seeds(node.outputs), self.activity.captures(node)
        sources = dict(zip(region.params, node.inputs, strict=True))
        sources |= {value: value for value in region.captures}
        inputs = [*captured, *(param for param in region.params if param in self.activity)]
        bindings = {value: unwrap(self.primal(source)) for value, source in sources.items()}
        totals = [self.cotangents.detach(sources[value]) for value in inputs]
        targets = [sources[value] for value in inputs]
        if node.attrs["checkpoint"] != "segment":
            region, bindings, inputs = in_segments(region, bindings, inputs)
        sweeps = Linearization(region, bindings, inputs, list(seeds), quiet=True)
        self.give(targets, sweeps.pull(list(seeds.values()), totals))


def _box(x: Operand, indices: Sequence[Any]) -> Operand:
    """x[indices], with those axes kept."""
    rest = sizes(x)[len(indices) :]
    bounds = [*indices, *[0] * len(rest), *[1] * len(indices), *rest]
    return bind(indexing.slice_, x, *bounds, steps=(1,) * x.ndim)


def _element(x: Operand, indices: Sequence[Any]) -> Operand:
    return bind(layout.reshape, _box(x, indices), *sizes(x)[len(indices) :]) if indices else x


def _rows_read(node: Node, activity: Activity) -> dict[Value, Node]:
    """The captured values of which trip i reads row i and nothing else, each with that slice.

    Their cotangents are stacked, which needs no zeros and no sum over threads.
    """
    (body,) = node.regions
    if node.attrs.get("tested"):
        return {}
    count = node.inputs[0]
    length = count.size if count.constant is None else int(count.constant)
    uses = Counter(activity.sources(node))
    captured = {value for value in activity.captures(node) if uses[value] == 1}
    rows = {}
    for read in body.nodes:
        if read.primitive is indexing.slice_ and read.inputs[0] in captured:
            x, first, *others = read.inputs[: 1 + len(read.attrs["steps"])]
            shape = x.tensor_type.shape
            if (
                activity.reaches(read)
                and first is body.params[0]
                and all(start.constant == 0 for start in others)
                and set(read.attrs["steps"]) == {1}
                and (length, *read.outputs[0].tensor_type.shape) == (shape[0], 1, *shape[1:])
            ):
                rows[x] = read
    return rows
