"""Unrolls the loops of a few known trips over scalars, inside other loops.

Indices then become constants, so small arrays stay in registers and the loop around can be
vectorised. Inner loops count with all their trips, which bounds the growth of a nest.
"""

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.cost import has_at_most
from anabranch.analysis.loops import is_loop
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import Rewrite
from anabranch.passes.simplify.algebra import simplified

_MOST_TRIPS, _MOST_CODE = 7, 300


def unroll_short_loops(program: Region) -> Region:
    short: set[Node] = set()
    _unrolled_size(program, short, in_loop=False)
    return remove_harmless_dead_code(_Unroller(short).program(program)) if short else program


def _unrolled_size(region: Region, short: set[Node], in_loop: bool) -> int:
    """Adds the loops to unroll to `short`. What is not worth repeating counts as too large."""
    total = 0
    for node in region.nodes:
        inside = sum(_unrolled_size(r, short, in_loop or is_loop(node)) for r in node.regions)
        if is_loop(node):
            trips = node.inputs[0].constant
            is_plain = node.primitive is regions.loop and len(node.outputs) < len(node.inputs)
            is_short = (
                trips is not None and 0 < trips <= _MOST_TRIPS and not node.attrs.get("tested")
            )
            inside = inside * int(trips) if is_plain and is_short and in_loop else _MOST_CODE
            short.update([node] if inside < _MOST_CODE else [])
        elif not node.regions:
            worked_on = node.inputs[1:] if node.primitive.update else node.outputs
            inside = 0 if all(has_at_most(value, 1) for value in worked_on) else _MOST_CODE
        total += inside + 1
    return total


class _Unroller(Rewrite):
    def __init__(self, short: set[Node]) -> None:
        super().__init__()
        self.short = short

    def operation(self, node: Node, inputs: list[Value]) -> Value:
        return simplified(node.primitive, inputs, node.attrs)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        if node not in self.short:
            return super().loop(node, count, initial)
        for index in range(int(count.constant))[:: -1 if node.attrs["reverse"] else 1]:
            initial = self.region(node.regions[0], [index, *initial])
        return initial
