"""Takes the inner sums of a sequential loop ahead, for all its trips side by side.

A float sum keeps its order, so alone it waits for each addition. A distance or a row's mean needs
nothing that the outer loop carries, though, so each can have a lane of a vector. If a check in them
might fail, each trip makes its own sums as written.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from anabranch.analysis.accesses import Accesses
from anabranch.analysis.cost import has_at_most
from anabranch.analysis.loops import invariant_nodes, is_loop
from anabranch.analysis.queries import reachable
from anabranch.analysis.ranges import Ranges
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType, is_float
from anabranch.passes.batching.parallelising import Parallel, walks_an_array
from anabranch.passes.batching.strategy import gains_from_batching
from anabranch.passes.batching.versioning import Failures, Guard, all_of
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import apply, box, scalar
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import elementwise as ew
from anabranch.primitives import layout, reductions
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_case

_FEWEST_TRIPS = 12


def take_sums_ahead(program: Region) -> Region:
    found = {loop: ahead for loop in _sequential_loops(program) if (ahead := _sums_of(loop))}
    if not found:
        return program
    ranges = Ranges(program), Ranges.unconditional(program)
    plans = {}
    for loop, ahead in found.items():
        failures = Failures(Accesses(ahead, may_reorder=False), *ranges)
        if failures.are_covered and walks_an_array(failures.accesses):
            plans[loop] = ahead, failures
    return remove_harmless_dead_code(_Ahead(plans).program(program)) if plans else program


def _sequential_loops(region: Region) -> Iterator[Node]:
    for node in region.nodes:
        if node.primitive is regions.map_ or node.attrs.get("rare"):
            continue
        if is_loop(node) and not node.attrs["tested"]:
            count = node.inputs[0].constant
            yield from [node] if count is None or count >= _FEWEST_TRIPS else []
        for inner in node.regions:
            yield from _sequential_loops(inner)


def _is_sum(node: Node) -> bool:
    """Or any counted loop that turns scalars into floats."""
    return (
        node.primitive is regions.loop
        and not node.attrs["tested"]
        and all(has_at_most(value, 1) and not value.tensor_type.rank for value in node.outputs)
        and any(is_float(value.tensor_type.dtype) for value in node.outputs)
    )


def _may_run_early(node: Node) -> bool:
    inside = (each for region in node.regions for each in region.walk())
    return not (node.has_effects or any(each.attrs.get("tested") for each in (node, *inside)))


def _sums_of(loop: Node) -> Node | None:
    """A loop that carries nothing, and stacks the sums."""
    (body,), count = loop.regions, loop.inputs[0]
    if not any(map(_is_sum, body.nodes)):
        return None
    early = invariant_nodes(body.nodes, body.params[1:], _may_run_early)
    sums = [value for node in early if _is_sum(node) for value in node.outputs]
    needed = reachable(sums, {value: node.reads() for node in early for value in node.outputs})
    nodes = [node for node in early if not needed.isdisjoint(node.outputs)]
    stacks = [Value(TensorType(value.tensor_type.dtype, (count.as_extent(),))) for value in sums]
    ahead = Region(body.params[:1], nodes, sums)
    return Node(regions.loop, [count], stacks, loop.attrs, (ahead,)) if sums else None


class _Ahead(Replay):
    def __init__(self, plans: dict[Node, tuple[Node, Failures]]) -> None:
        super().__init__()
        self.plans, self.indices = plans, Indices()
        # For each sum: whether it was taken ahead, its values, and the index of its trip.
        self.taken: dict[Value, tuple[Value, Value, Value]] = {}

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        as_written = partial(super().loop, node, count, initial)
        if node in self.plans:
            self.take_ahead(*self.plans[node], count)
        if not node.outputs or node.outputs[0] not in self.taken:
            return as_written()

        def picked() -> list[Value]:
            places = (self.taken[output] for output in node.outputs)
            return [apply(layout.reshape, box(row, [self[at]], [1])) for _, row, at in places]

        is_taken = self.taken[node.outputs[0]][0]
        if is_taken.constant is not None and is_taken.constant:
            return picked()
        return stage_case(is_taken, [as_written, picked])

    def take_ahead(self, ahead: Node, failures: Failures, count: Value) -> None:
        (body,), trial = ahead.regions, Parallel(self, ahead, failures).trial()
        for value in body.results:
            self.taken.pop(value, None)
        if not any(n.primitive is regions.map_ and gains_from_batching(n) for n in trial.nodes):
            return

        def nothing() -> list[Any]:
            zeros = (scalar(0, value.tensor_type.dtype) for value in body.results)
            return [False, *(apply(layout.broadcast, zero, 0) for zero in zeros)]

        def sums() -> list[Any]:
            found, own = Replay().region(trial), len(body.results)
            flags = (apply(reductions.reduce, x, axes=(0,), kind="min") for x in found[own:])
            return [all_of(flags), *found[:own]]

        guard = Guard(self, self.indices, ahead, failures.accesses).rules_out(failures)
        runs = all_of([guard, apply(ew.less_equal, _FEWEST_TRIPS, count)])
        if runs.constant is None:
            passed, *rows = map(unwrap, stage_case(runs, [nothing, sums]))
        else:
            passed, *rows = map(unwrap, sums() if runs.constant else nothing())
        for value, row in zip(body.results, rows, strict=True):
            self.taken[value] = passed, row, body.params[0]
