"""Replaces thin matrix products in each trip of a counted loop by one large product outside it.

A product with a few rows is bound by reading its matrix, and one with a short inner axis by
writing its result. Many of them side by side run at the speed of arithmetic.

    x[t] @ w, or concat([x[t], h]) @ w      x @ w for a block of trips; likewise w @ x[t]
    total += a @ b                          the loop stacks a and b, and one product follows
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.analysis.loops import carried, is_loop
from anabranch.analysis.queries import maker, shape_of
from anabranch.analysis.uses import use_counts
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_dead_code
from anabranch.passes.rewriting import Rewrite, apply, box, sequence_of
from anabranch.primitives import elementwise, indexing, layout, reductions
from anabranch.tracing.replay import loop_widths
from anabranch.tracing.scopes import standing_for, unwrap
from anabranch.tracing.staging import stage_case, stage_loop, stage_map

_THIN = 4
_SMALLEST_MATRIX = 1024
_FEWEST_TRIPS = 8
# What is kept for all trips is at most this many elements, or else this many times the input.
_SPARE_ELEMENTS = 1 << 22
_GROWTH = 32
_BLOCK_ELEMENTS, _FEWEST_IN_BLOCK = 1 << 16, 32  # so that a long loop needs no more memory


@dataclass(frozen=True)
class _Early:
    """A product, of whose thin operand the part at `position` is a row of `sequence`."""

    side: int  # 0 if the thin operand is on the left
    parts: Sequence[Value]
    position: int
    sequence: Value


class _Precomputed:
    """The products of `length` trips from `first` on. A map or a short loop has just one."""

    def __init__(self, loop: Node, count: Value, inputs: Value, weights: Value) -> None:
        self.count, self.inputs, self.weights = count, inputs, weights
        self.reverse = loop.attrs.get("reverse", False)
        most = max(
            _FEWEST_IN_BLOCK, _BLOCK_ELEMENTS // (shape_of(inputs)[1] * shape_of(weights)[1])
        )
        is_short = count.constant is not None and count.constant <= most
        is_whole = is_short or loop.primitive is regions.map_
        self.length = None if is_whole else apply(elementwise.minimum, count, most)
        self.first = self.start_for(count if self.reverse else unwrap(0))
        self.rows = self.product(self.first)

    def start_for(self, index: Value) -> Value:
        """Where the block starts in which the trip `index` comes first, or as early as it can."""
        if self.length is None:
            return unwrap(0)
        if self.reverse:
            index = apply(elementwise.subtract, apply(elementwise.add, index, 1), self.length)
        latest = apply(elementwise.subtract, self.count, self.length)
        return apply(elementwise.minimum, apply(elementwise.maximum, index, 0), latest)

    def product(self, first: Value) -> Value:
        (_, m, depth), length = shape_of(self.inputs), self.length or self.count
        part = _rows_together(box(self.inputs, (first, 0, 0), (length, m, depth)), length)
        rows = apply(reductions.matmul, part, self.weights)
        return apply(layout.reshape, rows, length, m, shape_of(self.weights)[1])

    def refill(self, index: Value, first: Value, rows: Value) -> list[Value]:
        """Moves on to the next block if this trip is past the last."""

        def following() -> list[Value]:
            start = self.start_for(index)
            return [start, self.product(start)]

        end = apply(elementwise.add, first, self.length)
        is_past = (
            apply(elementwise.less, index, first)
            if self.reverse
            else apply(elementwise.less_equal, end, index)
        )
        self.first, self.rows = map(unwrap, stage_case(is_past, [lambda: [first, rows], following]))
        return [self.first, self.rows]


def move_products_out_of_loops(program: Region) -> Region:
    mover = _ProductMover()
    for node in program.walk():
        if is_loop(node):
            mover.plan(node)
    if not mover.early and not mover.late:
        return program
    moved = mover.program(program)
    return remove_dead_code(moved, lambda node: node.may_fail and node not in mover.proved)


class _ProductMover(Rewrite):
    def __init__(self) -> None:
        super().__init__()
        self.early: dict[Node, dict[Node, _Early]] = {}
        self.late: dict[Node, dict[int, Node]] = {}  # the product that each total sums
        self.replacements: dict[Node, Callable[[], Value]] = {}
        self.proved: set[Node | None] = set()  # the reads of rows, which are known to be in range

    def plan(self, loop: Node) -> None:
        (body,), count = loop.regions, loop.inputs[0].constant
        products = [node for node in body.nodes if _is_plain_product(node)]
        if (
            not products
            or loop.attrs.get("tested")
            or (count is not None and count < _FEWEST_TRIPS)
        ):
            return
        if early := {node: found for node in products if (found := _find_early(loop, node))}:
            self.early[loop] = early
        if late := _find_late(loop):
            self.late[loop] = late

    def operation(self, node: Node, inputs: list[Value]) -> Value:
        if node in self.replacements:
            return self.replacements[node]()
        return super().operation(node, inputs)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        (body,), late = node.regions, self.late.get(node, {})
        own, blocks = len(initial), []
        for product, early in self.early.get(node, {}).items():
            with standing_for(product):
                blocks.append(self.before_loop(node, product, early, count))
        refilled = [block for block in blocks if block.length is not None]

        def trip(index: Any, params: Sequence[Any]) -> list[Any]:
            state = iter(map(unwrap, params[own:]))
            kept = [v for b in refilled for v in b.refill(unwrap(index), next(state), next(state))]
            results: list[Any] = self.region(body, [index, *params[:own]])
            for at, product in late.items():
                a, b = (self[operand] for operand in product.inputs)
                results[at] = params[at]
                results += [_transposed(a), b]
            return results[:own] + kept + results[own:]

        if node.primitive is regions.map_:
            outputs = stage_map(count, initial, trip, site=node)
        else:
            widths, starts = loop_widths(node), [v for b in refilled for v in (b.first, b.rows)]
            outputs = stage_loop(
                count, initial + starts, trip, widths=widths, site=node, **node.attrs
            )
            del outputs[own : own + len(starts)]
        stacked = map(unwrap, outputs[len(node.outputs) :])
        for at in late:
            a, b = _rows_together(next(stacked), count), _rows_together(next(stacked), count)
            summed = apply(reductions.matmul, _transposed(a), b)
            outputs[at] = apply(elementwise.add, initial[at], summed)
        return outputs[: len(node.outputs)]

    def before_loop(self, loop: Node, product: Node, early: _Early, count: Value) -> _Precomputed:
        """Stages the first large product, and notes what is left of `product` for a trip."""

        def leftwards(x: Value) -> Value:
            return _transposed(x) if early.side else x

        weights = leftwards(self[product.inputs[1 - early.side]])
        m, n = shape_of(product.inputs[early.side])[early.side], shape_of(weights)[1]
        depths = [math.prod(shape_of(part)) // m for part in early.parts]
        first, depth = sum(depths[: early.position]), depths[early.position]
        inputs = apply(layout.reshape, self[early.sequence], count, m, depth)
        block = _Precomputed(loop, count, inputs, box(weights, (first, 0), (depth, n)))
        others = [
            (parts, leftwards(box(weights, (start, 0), (stop - start, n))))
            for parts, start, stop in (
                (early.parts[: early.position], 0, first),
                (early.parts[early.position + 1 :], first + depth, sum(depths)),
            )
            if parts
        ]

        def in_trip() -> Value:
            row = self[early.parts[early.position]]
            reshaped = maker(row, layout.reshape)
            self.proved.add(maker(reshaped.inputs[0] if reshaped else row, indexing.slice_))
            at = apply(elementwise.subtract, self[loop.regions[0].params[0]], block.first)
            total = leftwards(apply(layout.reshape, box(block.rows, (at, 0, 0), (1, m, n)), m, n))
            for parts, matrix in others:
                rows = [
                    apply(layout.reshape, self[part], m, math.prod(shape_of(part)) // m)
                    for part in parts
                ]
                thin = leftwards(apply(layout.concat, *rows, axis=1))
                operands = (matrix, thin) if early.side else (thin, matrix)
                total = apply(elementwise.add, total, apply(reductions.matmul, *operands))
            return total

        self.replacements[product] = in_trip
        return block


def _transposed(x: Value) -> Value:
    rows, columns = shape_of(x)
    if 1 in (rows, columns) and x.tensor_type.count is not None:
        return apply(layout.reshape, x, columns, rows)
    return apply(layout.transpose, x, axes=(1, 0))


def _rows_together(stacked: Value, count: Value) -> Value:
    _, rows, columns = shape_of(stacked)
    all_rows = apply(elementwise.multiply, count, rows) if rows > 1 else count
    return apply(layout.reshape, stacked, all_rows, columns)


def _is_plain_product(node: Node) -> bool:
    is_product = node.primitive is reductions.matmul
    if not is_product or node.may_fail:
        return False
    return node.outputs[0].tensor_type.rank == 2 and bool(node.outputs[0].tensor_type.count)


def _fits(loop: Node, elements_per_trip: int) -> bool:
    count = loop.inputs[0].constant
    return count is not None and int(count) * elements_per_trip <= _SPARE_ELEMENTS


def _find_early(loop: Node, product: Node) -> _Early | None:
    (body,) = loop.regions
    for side, (thin, weights) in enumerate((product.inputs, product.inputs[::-1])):
        m, n = shape_of(thin)[side], shape_of(weights)[1 - side]
        # A row of the sequence keeps its order as a column only if there is one column.
        if m > (1 if side else _THIN) or not _is_outside(weights, body):
            continue
        parts = _parts_along_depth(thin, side)
        for position, part in enumerate(parts):
            depth = math.prod(shape_of(part)) // m
            sequence = sequence_of(part, body.params[0], loop.inputs[0])
            if sequence is None or not _is_outside(sequence, body):
                continue
            is_modest = n <= _GROWTH * depth or _fits(loop, m * n)
            if depth * n >= _SMALLEST_MATRIX and is_modest:
                return _Early(side, parts, position, sequence)
    return None


def _parts_along_depth(thin: Value, side: int) -> Sequence[Value]:
    joined = maker(thin, layout.concat)
    if joined is not None:
        is_along_depth = joined.attrs["axis"] == 1 - side and not joined.may_fail
        return joined.inputs if is_along_depth else [thin]
    reshaped = maker(thin, layout.reshape)
    if reshaped is None or reshaped.may_fail or shape_of(thin)[side] > 1:
        return [thin]
    joined = maker(reshaped.inputs[0], layout.concat)
    return joined.inputs if joined and joined.outputs[0].tensor_type.rank == 1 else [thin]


def _is_outside(value: Value, body: Region) -> bool:
    return value.constant is not None or value in body.captures


def _find_late(loop: Node) -> dict[int, Node]:
    (body,) = loop.regions
    uses = use_counts(body.nodes, body.results)
    found = {}
    for at, (_, param, result, _) in enumerate(carried(loop)):
        node = maker(result, elementwise.add)
        if node is None or param not in node.inputs or node.may_fail:
            continue
        term = node.inputs[node.inputs[0] is param]
        product = maker(term, reductions.matmul)
        if product is None or not _is_plain_product(product) or term.type != param.type:
            continue
        (m, k), (_, n) = map(shape_of, product.inputs)
        # A backward loop or a map already holds something of this size for each trip.
        is_modest = (
            loop.primitive is regions.map_ or loop.attrs["reverse"] or _fits(loop, k * (m + n))
        )
        is_private = uses[param] == uses[result] == uses[term] == 1
        if (
            is_private
            and is_modest
            and k <= 2 * _THIN
            and m * n >= max(_SMALLEST_MATRIX, 4 * k * (m + n))
        ):
            found[at] = product
    return found
