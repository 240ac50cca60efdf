"""The backward sweep of reverse mode.

It mirrors the control flow of the forward sweep: a case takes the branch that was taken, and a
loop makes the same trips in the opposite order. The cotangent of a captured value is threaded
through them and added into in place. A map or a checkpoint is run again and differentiated there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, Size
from anabranch.passes.autodiff.activity import Activity
from anabranch.passes.autodiff.cotangents import Cotangents
from anabranch.passes.autodiff.forward_sweep import ForwardSweep, unpack
from anabranch.passes.autodiff.journal import Journal
from anabranch.passes.autodiff.markers import Rerun
from anabranch.passes.autodiff.mirrors import MirroredRegion
from anabranch.passes.autodiff.preparation import prepare
from anabranch.passes.autodiff.rules import Gaps, pull_back
from anabranch.passes.autodiff.segments import in_segments
from anabranch.passes.autodiff.undoing import make_plan
from anabranch.primitives import elementwise, indexing, layout
from anabranch.primitives.derivatives import Blank, Operand
from anabranch.tracing.scopes import bind, context, standing_for, unwrap, wrap
from anabranch.tracing.shapes import row, size_value, sizes
from anabranch.tracing.staging import stage_case, stage_loop, stage_map
from anabranch.tracing.tensor import known_value


class Seed(NamedTuple):
    """The cotangent of a result."""

    cotangent: Operand
    gaps: Gaps = Gaps.UNREAD

    def row(self, index: Any) -> Seed:
        return Seed(row(self.cotangent, index), self.gaps)


class Linearization:
    """Stages the forward sweep of a region. Each call of `pull` then stages a backward sweep.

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
        journal: Journal | None = None,
    ) -> None:
        prepared, activity = prepare(region, bindings, inputs, outputs)
        self._forward = ForwardSweep(make_plan(prepared, activity), quiet, journal)
        self.results = self._forward.region(prepared, [bindings[value] for value in inputs])

    def pull(
        self, seeds: dict[int, Seed], totals: Sequence[Operand | None] = (), in_map: bool = False
    ) -> list[Operand]:
        """The cotangents of the inputs, added into any `totals`. `seeds` are by position."""
        root = self._forward.plan.root
        cursors = {
            mirror: self._forward.tapes[mirror.tapes[0]].length() for mirror in root.all_taping
        }
        sweep = _BackwardSweep(self._forward, root, cursors, {}, (), in_map)
        sweep.give(root.region.params[: len(totals)], totals)
        sweep.run(seeds)
        return [sweep.take(param) for param in root.region.params]


class _BackwardSweep:
    """One region, backwards. `cursors` says how much of each region's tapes is still to be read."""

    def __init__(
        self,
        forward: ForwardSweep,
        mirror: MirroredRegion,
        cursors: dict[MirroredRegion, Any],
        known: dict[Value, Value],
        indices: tuple[Any, ...],
        in_map: bool,
    ) -> None:
        self.forward, self.plan, self.activity = forward, forward.plan, forward.plan.activity
        self.mirror = mirror
        self.cursors = dict(cursors)
        self.known = dict(known)
        self.indices = indices  # of the loops around, outermost first
        self.in_map = in_map
        self.cotangents = Cotangents(self.blank)
        if mirror.tapes:
            position = self.cursors[mirror] = bind(elementwise.subtract, cursors[mirror], 1)
            for tape in mirror.tapes:
                items = unpack(tape, forward.tapes[tape].get(position))
                self.known.update(zip(tape, map(unwrap, items), strict=True))
        for value in mirror.exported:
            if stack := self.plan.placement.stacks.get(value):
                rows, depth = known[stack], stack.tensor_type.rank - value.tensor_type.rank
            else:
                rows, depth = unwrap(forward.exported[value]), len(indices)
            self.known[value] = unwrap(_element(wrap(rows), indices[len(indices) - depth :]))

    def primal(self, value: Value) -> Operand:
        """A value of the forward sweep. Recomputation waits until now, to keep lifetimes short."""
        pending = [value]
        while pending:
            last = pending[-1]
            if last not in self.known and last not in self.plan.recomputed:
                self.known[last] = self.forward[last]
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
            return wrap(size_value(size))
        integer = self.primal(self.plan.integers[size])
        return integer if known_value(integer) is None else int(integer)

    def take(self, value: Value) -> Operand:
        """Its whole cotangent, with every size known that is known of the value."""
        total = self.cotangents.take(value)
        if isinstance(value.type, ListType) or all(
            found is not None or wanted is None
            for found, wanted in zip(total.shape, value.type.known_shape, strict=True)
        ):
            return total
        return bind(layout.reshape, total, *self.blank(value).shape)

    def is_reused(self, value: Value) -> bool:
        """Whether work on it can leave the loop or map that this region is the body of."""
        if self.mirror.is_loop:
            return not self.plan.varies(value)
        return self.in_map and self.mirror.node is None and _is_shared(unwrap(self.primal(value)))

    def run(self, seeds: dict[int, Seed], skipped: Container[Node] = ()) -> None:
        for at, seed in seeds.items():
            if (result := self.mirror.region.results[at]) in self.activity:
                self.cotangents.add(result, *seed)
        for node in reversed(self.mirror.region.nodes):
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
            if node.outputs[0] in self.plan.undone:
                self.undo(node)
            cotangents = [self.take(output) for output in node.outputs]
            gaps = self.cotangents.gaps(node.outputs[0])
            for contribution in pull_back(node, cotangents, gaps, self):
                self.cotangents.add(*contribution)

    def undo(self, node: Node) -> None:
        array = self.primal(node.outputs[0])
        if node in self.plan.overwritten:
            operands = map(self.primal, [self.plan.overwritten[node], *node.inputs[2:]])
            array = bind(node.primitive, array, *operands, **node.attrs | {"mode": "set"})
        self.known[node.inputs[0]] = unwrap(array)

    def seeds(self, outputs: Sequence[Value], first: int = 0) -> dict[int, Seed]:
        """The cotangents that have reached the outputs from `first` on, by position."""
        return {
            at: Seed(self.take(output), self.cotangents.gaps(output))
            for at, output in enumerate(outputs[first:], first)
            if output in self.cotangents
        }

    def give(self, values: Sequence[Value], parts: Iterable[Operand | None]) -> None:
        """Adds one of `parts` to each value, and leaves any further ones in the iterator."""
        for value, part in zip(values, parts, strict=False):
            if value in self.activity:
                self.cotangents.add(value, part)

    def imports(self, mirrors: Sequence[MirroredRegion]) -> dict[Value, Value]:
        return {value: unwrap(self.primal(value)) for mirror in mirrors for value in mirror.imports}

    def case(self, node: Node) -> None:
        mirrors = [self.plan.mirrors[region] for region in node.regions]
        taping = [each for mirror in mirrors for each in mirror.all_taping]
        seeds, known = self.seeds(node.outputs), self.imports(mirrors)
        captured = self.activity.captures(node)
        totals = [self.cotangents.detach(value) for value in captured]
        undone = {at: out for at, out in enumerate(node.outputs) if out in self.plan.undone}
        earlier = [self.plan.undone[output] for output in undone.values()]

        def branch(mirror: MirroredRegion) -> Any:
            def run() -> list[Operand]:
                here = known | {
                    mirror.region.results[at]: self.known[v] for at, v in undone.items()
                }
                inner = _BackwardSweep(
                    self.forward, mirror, self.cursors, here, self.indices, self.in_map
                )
                inner.give(captured, totals)
                inner.run(seeds)
                return [
                    *(inner.cotangents.take(value) for value in captured),
                    *(inner.cursors[each] for each in taping),
                    *(inner.known[value] for value in earlier),
                ]

            return run

        outputs = iter(stage_case(self.primal(node.inputs[0]), [branch(each) for each in mirrors]))
        self.give(captured, outputs)
        self.cursors.update(zip(taping, outputs, strict=False))
        self.known.update(zip(earlier, map(unwrap, outputs), strict=True))

    def loop(self, node: Node) -> None:
        (region,) = node.regions
        mirror, params = self.plan.mirrors[region], region.params[1:]
        slots = [at for at, param in enumerate(params) if param in self.activity]
        undone = [at for at in slots if params[at] in self.plan.restored]
        rows = _rows_read(node, self.activity)
        if self.indices:  # a stack would take another pass to add to the total of the loops around
            rows = {value: read for value, read in rows.items() if value not in self.cotangents}
        captured = [value for value in self.activity.captures(node) if value not in rows]
        stacks, known = self.seeds(node.outputs, len(params)), self.imports([mirror])
        initial = [
            *(self.take(node.outputs[at]) for at in slots),
            *(self.cursors[each] for each in mirror.all_taping),
            *(self.primal(node.outputs[at]) for at in undone),
            *(self.cotangents.take(value) for value in captured),
        ]

        def body(index: Any, carried: list[Operand]) -> list[Operand]:
            state = iter(carried)
            seeds = {at: Seed(next(state)) for at in slots}
            cursors = {each: next(state) for each in mirror.all_taping}
            here = known | {region.results[at]: unwrap(next(state)) for at in undone}
            here[region.params[0]] = unwrap(index)
            inner = _BackwardSweep(
                self.forward, mirror, cursors, here, (*self.indices, index), self.in_map
            )
            inner.give(captured, state)
            inner.run(seeds | {at: d.row(index) for at, d in stacks.items()}, set(rows.values()))
            return [
                *(inner.take(params[at]) for at in slots),
                *(inner.cursors[each] for each in mirror.all_taping),
                *(inner.known[params[at]] for at in undone),
                *(inner.cotangents.take(value) for value in captured),
                *(inner.take(read.outputs[0]) for read in rows.values()),
            ]

        count = self.primal(self.plan.trips.get(node, node.inputs[0]))
        attrs: dict[str, Any] = node.attrs | {"tested": False, "reverse": not node.attrs["reverse"]}
        attrs["adjoint"] = True
        outputs = iter(stage_loop(count, initial, body, **attrs))
        self.give([node.inputs[at + 1] for at in slots], outputs)
        self.cursors.update(zip(mirror.all_taping, outputs, strict=False))
        for at, array in zip(undone, outputs, strict=False):
            if node.outputs[at] in self.plan.undone:
                self.known[node.inputs[at + 1]] = unwrap(array)
        self.give(captured, outputs)
        self.give_rows(list(rows), list(outputs))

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
            own_seeds = {at: seed if at < own else seed.row(index) for at, seed in seeds.items()}
            return sweeps.pull(own_seeds, carried, in_map=True)

        # Threads can each sum a tensor of their own, but not a list.
        in_order = any(isinstance(value.type, ListType) for value in captured)
        outputs = (stage_loop if in_order else stage_map)(self.primal(node.inputs[0]), totals, body)
        self.give(captured, outputs[: len(captured)])
        self.give_rows(list(rows), outputs[len(captured) :])
        self.give(
            node.inputs[1:], (seeds[at].cotangent if at in seeds else None for at in range(own))
        )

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
        self.give(targets, sweeps.pull(seeds, totals, self.in_map))


def _is_shared(value: Value) -> bool:
    """Whether it comes from outside the region being traced, or is a fixed view of such a one."""
    while (node := value.node) and value.scope is context.scope:
        if not node.primitive.view or any(v.constant is None for v in node.inputs[1:]):
            return False
        value = node.inputs[0]
    return value.scope is not context.scope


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
