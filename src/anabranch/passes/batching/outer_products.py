"""Moves an outer product that a map stacks out of the map, which then stacks only its factors.

The gradient of a matrix for each example is one. Outside, it fuses with whatever reduces it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.queries import maker, shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import apply, scalar
from anabranch.primitives import elementwise, layout, reductions
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_map

_SMALLEST = 256


def stack_factors(program: Region) -> Region:
    if not any(map(_outer_products, program.walk())):
        return program
    return remove_harmless_dead_code(_Factoriser().program(program))


def _outer_products(node: Node) -> dict[int, Node]:
    """By the position of the map's output."""
    if node.primitive is not regions.map_:
        return {}
    rows = list(enumerate(node.regions[0].results))[len(node.inputs) - 1 :]
    return {
        at: product
        for at, row in rows
        if (product := maker(row, reductions.matmul)) and not product.may_fail
        if row.tensor_type.rank == 2 and (row.tensor_type.count or 0) >= _SMALLEST
        if shape_of(product.inputs[0])[1] == 1
    }


class _Factoriser(Replay):
    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        products = _outer_products(node)
        if not products:
            return super().loop(node, count, initial)

        def element(index: Any, totals: list[Any]) -> list[Value]:
            results = self.region(node.regions[0], [index, *totals])
            return results + [self[factor] for each in products.values() for factor in each.inputs]

        outputs = list(map(unwrap, stage_map(count, initial, element, site=node)))
        factors = iter(outputs[len(node.outputs) :])
        for at, product in products.items():
            type_ = product.outputs[0].tensor_type
            a, b = (apply(layout.broadcast, next(factors), count, *type_.shape) for _ in range(2))
            terms = apply(elementwise.multiply, a, b)
            outputs[at] = apply(elementwise.add, terms, scalar(0, type_.dtype))  # as a sum starts
        return outputs[: len(node.outputs)]
