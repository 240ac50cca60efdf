"""Chooses how each map runs: element by element, in SIMD lanes, or as whole-batch matrix products.

A batched map becomes a map over tiles of elements, which threads can still share, and a plain map
over what is left. Costs are in cycles, roughly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from anabranch.analysis.cost import TYPICAL_TRIPS, VECTOR, elements, estimated_bytes, operations
from anabranch.analysis.loops import stacked
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import is_exact
from anabranch.passes.batching.axis import Batch
from anabranch.passes.batching.divergence import LARGE_PART, Divergence
from anabranch.passes.batching.vectoriser import Vectoriser
from anabranch.passes.dead_code import remove_dead_code
from anabranch.passes.rewriting import box
from anabranch.passes.simplify.algebra import simplified
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing, layout, reductions
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import bind, unwrap, wrap
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.staging import stage_map
from anabranch.tracing.tensor import Tensor

_LANES = 16
_LARGEST_IN_LANES = 4096  # elements of a value, for each lane
_LIGHT = 64  # a branch on larger values is worth gathering its elements for
_DIVERGENCE = 1.5
_WORTHWHILE_WEIGHTS = 256  # a shared matrix this large is worth reading once for many elements
_TILE_BYTES, _LARGEST_TILE, _SMALLEST_TILE = 1 << 20, 1024, 4
_GROUP = 4  # the fewest elements of a tile for each matrix that they pick from


def batch_maps(program: Region) -> Region:
    if not any(node.primitive is regions.map_ for node in program.walk()):
        return program
    return remove_dead_code(_Batcher().program(program))


class _Model:
    def __init__(self, divergence: Divergence) -> None:
        self.divergence, self.varying = divergence, divergence.varying

    def shares_weights(self, node: Node) -> bool:
        if node.primitive is not reductions.matmul or node.inputs[0].tensor_type.rank != 2:
            return False
        shared = [value for value in node.inputs if value not in self.varying]
        is_picked = self.divergence.picked_by(node) is not None
        return is_picked or (len(shared) == 1 and elements(shared[0]) >= _WORTHWHILE_WEIGHTS)

    def copies_large_parts(self, tile: int) -> bool:
        """Whether a tile would copy what one element alone reads or adds to where it lies."""
        divergence = self.divergence
        for value, (read, *_) in divergence.picks.items():
            is_crowded = _GROUP * read.inputs[0].tensor_type.shape[0] <= tile  # type: ignore[operator]
            if not (is_crowded and divergence.is_only_multiplied(value)):
                return True
        return any(
            node.primitive is indexing.update_slice
            and node.outputs[0] in divergence.totals
            and elements(node.inputs[1]) >= LARGE_PART
            and not self.varying.isdisjoint(node.inputs[2:])
            for node in divergence.nodes
        )

    def is_heavy(self, node: Node) -> bool:
        inside = (each for region in node.regions for each in region.walk())
        computed = (node for node in inside if not self.divergence.views.issuperset(node.outputs))
        return any(elements(v) > _LIGHT for n in computed for v in (*n.inputs, *n.outputs))

    def gains_from_products(self, region: Region) -> bool:
        """Whether a shared matrix is used outside the loops that would run element by element."""
        return any(
            self.shares_weights(node)
            or (
                not (self.divergence.diverges(node) and node.primitive is not regions.case)
                and any(map(self.gains_from_products, node.regions))
            )
            for node in region.nodes
        )

    def costs(self, region: Region) -> tuple[float, float]:
        """For one element: alone, and as one of many lanes."""
        pairs = [self.node_costs(node) for node in region.nodes]
        return sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)

    def worth_a_tile(self, tile: int) -> int:
        """How many elements take as long one by one as a tile of lanes does."""
        alone, lanes = self.costs(self.divergence.body)
        return max(math.ceil(tile * lanes / alone), 2)

    def node_costs(self, node: Node) -> tuple[float, float]:
        diverges = self.divergence.diverges(node)
        inner = [self.costs(region) for region in node.regions]
        if node.primitive is regions.case:
            alone, lanes = (sum(costs) for costs in zip(*inner, strict=True))
            if not diverges:
                return alone / len(inner), lanes / len(inner)
            merging = len(inner) * (1 + sum(map(elements, node.outputs))) / VECTOR
            return alone / len(inner) + 3, lanes + merging
        if inner:
            known = node.inputs[0].constant
            trips = TYPICAL_TRIPS if known is None or node.attrs.get("tested") else int(known)
            alone, lanes = inner[0]
            return trips * (alone + 1), trips * ((lanes + 0.5) * _DIVERGENCE if diverges else lanes)
        return self.primitive_costs(node)

    def is_column(self, node: Node) -> bool:
        """Whether each element reads the next column of a shared array."""
        if node.primitive is not indexing.slice_ or elements(node.outputs[0]) < VECTOR:
            return False
        return self.divergence.steps.get(node.inputs[node.first_size - 1]) == 1

    def primitive_costs(self, node: Node) -> tuple[float, float]:
        primitive, is_update = node.primitive, node.primitive.update
        if node.outputs and node.outputs[0] in self.divergence.views:
            is_strided = primitive.reads_part and node.inputs[0] in self.varying
            if self.is_column(node):  # alone it is gathered, while the lanes lie side by side
                return elements(node.outputs[0]), 0
            return 0, is_strided * elements(node.outputs[0])
        count = operations(node)
        each, vectorises = primitive.cost, primitive.vectorises
        divides = primitive in (ew.floor_divide, ew.remainder)
        if (
            divides
            and node.inputs[1].constant is not None
            and is_exact(node.inputs[1].constant.dtype)
        ):
            each, vectorises = 2, True  # by shifts and a multiplication
        alone = each * math.ceil(count / VECTOR) + 2 * (primitive is reductions.reduce)
        if not any(value in self.varying for value in node.inputs):
            return alone, alone / _LANES
        places = node.inputs[1 + is_update :] if is_update or primitive.reads_part else ()
        if any(place in self.varying and place not in self.divergence.steps for place in places):
            return alone, 3 * count + is_update * elements(node.inputs[0]) / VECTOR
        return (alone, each * count / VECTOR) if vectorises else (each * count, (each + 1) * count)


def _plan(model: _Model, count: int | None) -> tuple[int, bool] | None:
    """The elements in a tile, and whether they lie along the last axis; None for one by one."""
    divergence = model.divergence
    if not divergence.can_batch():
        return None
    if model.gains_from_products(divergence.body):
        # A product that only goes into a total is never built for each element.
        held = (
            v
            for v in divergence.varying
            if not divergence.is_only_summed(v) and v not in divergence.picks
        )
        largest = max(map(estimated_bytes, held))
        tile = max(_SMALLEST_TILE, min(_LARGEST_TILE, _TILE_BYTES // max(largest, 1)))
        if count is None:
            return min(tile, 32), False
        tiles = max(-(-count // tile), 2 if count >= 128 else 1)
        exact = next((n for n in range(tiles, 2 * tiles) if count % n == 0), tiles)
        return (count // exact, False) if count >= _SMALLEST_TILE else None
    if (
        max(map(elements, divergence.varying - divergence.views)) > _LARGEST_IN_LANES
        or (count or _LANES) < VECTOR
    ):
        return None
    alone, lanes = model.costs(divergence.body)
    return (min(_LANES, count or _LANES), True) if lanes < 0.7 * alone and count != 0 else None


def _choice(node: Node, count: Value) -> tuple[_Model, tuple[int, bool]] | None:
    rows = [row.tensor_type for row, _ in stacked(node)]
    if node.primitive is not regions.map_ or any(row.count is None for row in rows):
        return None
    model = _Model(Divergence(node))
    plan = _plan(model, None if count.constant is None else int(count.constant))
    return None if plan is None or model.copies_large_parts(plan[0]) else (model, plan)


def gains_from_batching(node: Node) -> bool:
    return _choice(node, node.inputs[0]) is not None


class _Batcher(Replay):
    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        choice = _choice(node, count)
        if choice is None:
            return super().loop(node, count, initial)
        model, (tile, is_last) = choice
        own, tiles = len(initial), _op(ew.floor_divide, count, tile)
        covered = _op(ew.multiply, tiles, tile)
        left, shared = _op(ew.subtract, count, covered), unwrap(0)
        # Without totals an element may run twice, so a last tile can overlap the one before it.
        may_overlap = is_last and not own and (fewest := model.worth_a_tile(tile)) < tile
        if may_overlap:
            fits = _op(ew.less_equal, tile, count)
            overlaps = _op(ew.bitwise_and, fits, _op(ew.less_equal, fewest, left))
            tiles = _op(ew.add, tiles, _op(ew.select, overlaps, 1, 0))
            shared = _op(ew.select, overlaps, left, 0)
            left, may_overlap = _op(ew.subtract, left, shared), shared.constant != 0

        def run_tile(number: Any, totals: list[Any]) -> list[Any]:
            start = _op(ew.multiply, number, tile)
            start = _op(ew.minimum, start, _op(ew.subtract, count, tile)) if may_overlap else start
            batch = Batch(tile, is_last, start=wrap(start))
            return Vectoriser(self, model.divergence, batch, totals, model.is_heavy).run()

        def run_one(number: Any, totals: list[Any]) -> list[Value]:
            return self.region(node.regions[0], [_op(ew.add, covered, number), *totals])

        outputs, length = stage_map(tiles, initial, run_tile), _op(ew.multiply, tiles, tile)
        pieces = [[_joined([rows], length, 2)] for rows in outputs[own:]]
        if may_overlap:
            ranges = (0, covered), (_op(ew.subtract, length, shared), shared)
            pieces = [[_rows(rows, *each) for each in ranges] for (rows,) in pieces]
        if left.constant != 0:
            outputs = stage_map(left, outputs[:own], run_one)
            pieces = [[*parts, rows] for parts, rows in zip(pieces, outputs[own:], strict=True)]
        return outputs[:own] + [_joined(parts, count, 1) for parts in pieces]


def _op(primitive: Primitive, *operands: Any) -> Value:
    return simplified(primitive, [unwrap(operand) for operand in operands], {})


def _rows(x: Tensor, first: Any, count: Value) -> Tensor:
    return wrap(box(unwrap(x), [first, *[0] * (x.ndim - 1)], [count, *sizes(x)[1:]]))


def _joined(parts: Sequence[Any], count: Value, leading_axes: int) -> Tensor:
    whole = bind(layout.concat, *parts, axis=0) if len(parts) > 1 else parts[0]
    return reshape_to(whole, [wrap(count), *sizes(whole)[leading_axes:]])
