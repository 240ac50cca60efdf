"""Runs a loop over a batch of independent problems one tile of the batch at a time.

The loop, and the later nodes that take its results apart in the same way, become a map over tiles.
Small tiles keep the data in cache. A loop that multiplies the batch by shared weights, such as a
recurrent net or its gradient, gets one tile for each thread instead, so that threads never wait
for each other between the trips.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anabranch.analysis.cost import VECTOR, elements, estimated_bytes, instructions, operations
from anabranch.analysis.dependence import AxisDependence, Split
from anabranch.analysis.loops import stacked
from anabranch.analysis.queries import shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import is_float
from anabranch.passes.rewriting import apply, box, scalar
from anabranch.primitives import elementwise, layout, reductions
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import standing_for, unwrap, wrap
from anabranch.tracing.shapes import row
from anabranch.tracing.staging import stage_loop, stage_map

_CACHE_BYTES = 1 << 18  # a loop that touches less than this gains nothing
_TILE_BYTES = 1 << 15
_LARGER_CACHE, _FEWEST_ELEMENTS = 16, 128  # times a tile's bytes; of the state in a tile
_FEWEST_TRIPS = 4
_SMALLEST_PROBLEM = 32  # in bytes; smaller ones are best left to fill vectors together
_SHARED_WEIGHTS = 1024  # elements; more would be read again for each small tile
_THREADED_PRODUCTS, _FEWEST_ROWS = 1 << 22, 4
_MOST_GROUPS = 16
_REACH = 500  # nodes looked at after a loop, which keeps the pass linear


@dataclass
class Tiling:
    """`members` run in tiles, and then `waiting`, at the place of `last`, the latest of all."""

    size: int
    tile: int
    split: Split
    members: list[Node]
    last: Node
    waiting: list[Node] = field(default_factory=list)
    exported: list[Value] = field(default_factory=list)  # what is read outside the tiles


def tile_loops(program: Region, threads: int) -> Region:
    plans: dict[Node, Tiling] = {}
    pending = [(program, threads)]
    while pending:
        region, available = pending.pop()
        last = None  # of the tiling in progress, since two must not overlap
        for position, node in enumerate(region.nodes):
            if last is None and (plan := _plan(region, position, available)):
                plans[node], last = plan, plan.last
            elif last is None:
                inside = 1 if node.primitive is regions.map_ else available
                pending += [(inner, inside) for inner in node.regions]
            last = None if node is last else last
    return Tiler(plans).program(program) if plans else program


def known_bytes(value: Value) -> int:
    return estimated_bytes(value) if getattr(value.type, "count", None) else 0


def _plan(region: Region, position: int, threads: int) -> Tiling | None:
    loop = region.nodes[position]
    if loop.primitive is not regions.loop or len(loop.inputs) == 1:
        return None
    trips, state = (
        loop.inputs[0].constant,
        max(loop.outputs[: len(loop.inputs) - 1], key=known_bytes),
    )
    if (
        not known_bytes(state)
        or not shape_of(state)
        or (trips is not None and trips < _FEWEST_TRIPS)
    ):
        return None
    products = [node for node in loop.regions[0].walk() if node.primitive is reductions.matmul]
    tapes = [rows for _, rows in stacked(loop)]
    in_all = sum(map(known_bytes, (*loop.reads(), *tapes)))
    if in_all < _CACHE_BYTES and not (products and threads > 1):
        return None
    ties, size = AxisDependence(loop), shape_of(state)[0]
    split = ties.split({state: 0})
    if split is None:
        return None
    weights = [v for node in products for v in node.inputs if v not in split.axes]
    crosswise = {output for output in loop.outputs if split.axes.get(output)}
    if any(elements(value) >= _SHARED_WEIGHTS for value in weights):
        tile, crosswise = _tile_for_threads(products, trips, size, threads), set()
    elif split.partial or not crosswise.issubset(tapes):
        return None
    else:
        tile = _tile_for_cache(_touched_bytes(loop, split, state), size)
        if _repeats_work(loop, split, tile / size):
            return None
    if tile == size:
        return None
    plan = Tiling(size, tile, split, [loop], loop)
    whole = ties.values - split.axes.keys()
    _extend(plan, region, position, whole, may_sum=bool(weights or crosswise))
    # Putting a tape together would cost what the cache saves, so its backward loop must follow.
    return plan if crosswise.isdisjoint(plan.exported) else None


def _touched_bytes(loop: Node, split: Split, state: Value) -> int:
    """A tape may fill a larger cache, and never makes a tile too small for a few vectors."""
    rows = [rows for _, rows in stacked(loop) if rows in split.axes]
    others = (v for v in (*loop.outputs, *loop.regions[0].captures) if v not in rows)
    touched = sum(known_bytes(value) for value in others if value in split.axes)
    most = _TILE_BYTES * elements(state) // _FEWEST_ELEMENTS
    return max(touched, min(most, sum(map(known_bytes, rows)) // _LARGER_CACHE))


def _repeats_work(loop: Node, split: Split, share: float) -> bool:
    """Whether what every tile would do again is a fair part of its own `share` of the rest."""
    own = repeated = 0
    for node in loop.regions[0].walk():
        if node.regions or not any(
            is_float(v.tensor_type.dtype) for v in node.outputs if known_bytes(v)
        ):
            continue
        if any(value in split.axes for value in (*node.inputs, *node.outputs)):
            own += node.primitive.cost * operations(node)
        elif not node.primitive.view:
            repeated += VECTOR * instructions(node)
    return 2 * repeated > share * own


def _tile_for_threads(products: Sequence[Node], trips: Any, size: int, threads: int) -> int:
    each = sum(map(operations, products))
    if each * (_FEWEST_TRIPS if trips is None else int(trips)) < _THREADED_PRODUCTS:
        return size
    most = max(1, min(threads, size // _FEWEST_ROWS))
    return size // max(n for n in range(1, most + 1) if size % n == 0)


def _tile_for_cache(touched: int, size: int) -> int:
    if touched < _CACHE_BYTES:
        return size
    most = max(1, size * _TILE_BYTES // touched)
    tile = max(n for n in range(1, most + 1) if size % n == 0)
    return size if touched < size * _SMALLEST_PROBLEM and tile < most // 4 else tile


def _extend(plan: Tiling, region: Region, position: int, whole: set[Value], may_sum: bool) -> None:
    """Adds the nodes that read the tiles' results. Those that do not can run first.

    `whole` are the values so far that have no batch axis, and so may not be given one.
    """
    axes, made, late = plan.split.axes, set(plan.members[0].outputs), set(plan.split.partial)
    for node in region.nodes[position + 1 : position + _REACH]:
        reads = set(node.reads())
        if node.has_effects:
            break
        if reads.isdisjoint(made) and reads.isdisjoint(late):
            continue
        ties = AxisDependence(node)
        known = {value: axes[value] for value in ties.values if value in axes}
        split = ties.split(known) if known and reads.isdisjoint(late) else None
        if split is None or not whole.isdisjoint(split.axes) or (split.partial and not may_sum):
            if node.regions:
                break  # it may have a tiling of its own
            plan.waiting.append(node)
            plan.last = node
            late.update(node.outputs)
            continue
        plan.members.append(node)
        plan.last = node
        axes.update(split.axes)
        plan.split.partial.update(split.partial)
        late.update(split.partial)
        made.update(node.outputs)
        whole |= ties.values - axes.keys()
    note_exports(plan, region)


def note_exports(plan: Tiling, region: Region) -> None:
    members = set(plan.members)
    read = {value for node in region.nodes if node not in members for value in node.reads()}
    read.update(region.results)
    plan.exported = [value for node in plan.members for value in node.outputs if value in read]


class _Tile(Replay):
    """Replays nodes with `tile` in place of the batch's size."""

    def __init__(self, outer: Replay, plan: Tiling, first: Value) -> None:
        super().__init__()
        self.plan, self.first = plan, first
        made = {value for node in plan.members for value in node.outputs}
        outside = [value for node in plan.members for value in node.reads() if value not in made]
        for value in [
            *outside,
            *(value for value in plan.split.axes if value.constant is not None),
        ]:
            self.values[value] = self.part(outer[value], plan.split.axes.get(value))

    def part(self, whole: Value, axis: int | None) -> Value:
        shape = list(shape_of(whole))
        if axis is None or shape[axis] == self.plan.tile:
            return whole
        starts: list[Any] = [0] * len(shape)
        starts[axis], shape[axis] = self.first, self.plan.tile
        return box(whole, starts, shape)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        axes = map(self.plan.split.axes.get, node.outputs)
        return super().loop(node, count, list(map(self.part, initial, axes)))

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        axis = self.plan.split.axes.get(node.outputs[0]) if node.outputs else None
        if axis is not None and len(inputs) - node.first_size == len(shape_of(node.outputs[0])):
            inputs[node.first_size + axis] = unwrap(self.plan.tile)
        return super().node(node, inputs)


class Tiler(Replay):
    def __init__(self, plans: dict[Node, Tiling]) -> None:
        super().__init__()
        self.ending_at = {plan.last: plan for plan in plans.values()}
        self.held = {node for plan in plans.values() for node in (*plan.members, *plan.waiting)}

    def nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self.ending_at:
                plan = self.ending_at[node]
                with standing_for(plan.members[0]):
                    self.in_tiles(plan)
                super().nodes(plan.waiting)
            elif node not in self.held:
                super().nodes([node])

    def in_tiles(self, plan: Tiling) -> None:
        summed = [value for value in plan.exported if value in plan.split.partial]
        tiles = plan.size // plan.tile
        # Many tiles add up in groups, whose number does not depend on that of the threads.
        groups = max(n for n in range(1, _MOST_GROUPS + 1) if tiles % n == 0) if summed else tiles
        others, each = [value for value in plan.exported if value not in summed], tiles // groups

        def run_tile(number: Any) -> list[Value]:
            part = _Tile(self, plan, apply(elementwise.multiply, number, plan.tile))
            part.nodes(plan.members)
            return [part[value] for value in (*summed, *others)]

        def run_group(group: Any, _: list[Any]) -> Sequence[Any]:
            def add_tile(number: Any, totals: list[Any]) -> list[Value]:
                first = apply(elementwise.multiply, group, each)
                found = run_tile(apply(elementwise.add, first, number))
                sums = [apply(elementwise.add, *pair) for pair in zip(totals, found, strict=False)]
                return [*sums, *found[len(sums) :]]

            types = (value.tensor_type for value in summed)
            zeros = [apply(layout.broadcast, scalar(0, t.dtype), *t.shape) for t in types]
            return run_tile(group) if each == 1 else stage_loop(each, zeros, add_tile)

        stacks = list(map(unwrap, stage_map(groups, [], run_group)))
        for at in range(len(summed), len(stacks)) if each > 1 else ():
            stacks[at] = apply(layout.reshape, stacks[at], tiles, *shape_of(stacks[at])[2:])
        for value, rows in zip([*summed, *others], stacks, strict=True):
            axis, shape = plan.split.axes.get(value), shape_of(value)
            if value in plan.split.partial:
                self.values[value] = apply(reductions.reduce, rows, axes=(0,), kind="sum")
            elif axis is None:
                self.values[value] = unwrap(row(wrap(rows), 0))
            else:
                order = (*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1))
                adjacent = apply(layout.transpose, rows, axes=order)
                self.values[value] = apply(layout.reshape, adjacent, *shape)
