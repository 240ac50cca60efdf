"""Finds the nodes next to a matrix product that the product can do the work of."""

from __future__ import annotations

import math

from anabranch.analysis.uses import use_counts
from anabranch.ir.graph import Node, Region, Value
from anabranch.primitives import elementwise, layout, reductions

_SMALLEST_TOTAL = 256


class Contractions:
    def __init__(self, nodes: list[Node], program: Region) -> None:
        # Left operands whose reshape is left undone, and the first axis of their columns.
        self.unfolded: dict[Value, int] = {}
        # Products that are added into a region's parameter in place, and that parameter.
        self.totals: dict[Value, Value] = {}
        for region in (program, *(region for node in nodes for region in node.regions)):
            if any(node.primitive is reductions.matmul for node in region.nodes):
                self._search(region)

    def _search(self, region: Region) -> None:
        uses = use_counts(region.nodes, region.results)
        private = {
            node.outputs[0]: node
            for node in region.nodes
            if node.outputs and uses[node.outputs[0]] == 1
        }
        for node in region.nodes:
            if node.primitive is reductions.matmul and node.inputs[0] in private:
                self._note_reshape(private[node.inputs[0]], node.inputs[1])
            elif node.primitive is elementwise.add:
                for total, term in (node.inputs, node.inputs[::-1]):
                    is_product = term in private and private[term].primitive is reductions.matmul
                    is_total = (
                        total in region.params and uses[total] == 1 and total.type == term.type
                    )
                    if is_product and is_total and (term.tensor_type.count or 0) >= _SMALLEST_TOTAL:
                        self.totals[term] = total

    def _note_reshape(self, node: Node, right: Value) -> None:
        if node.primitive is not layout.reshape:
            return
        *batch, _, depth = node.outputs[0].tensor_type.known_shape
        shape = node.inputs[0].tensor_type.known_shape
        if not depth or depth != right.tensor_type.shape[-2] or len(shape) <= len(batch) + 2:
            return
        if not all(batch) or tuple(batch) != shape[: len(batch)]:
            return
        for split in range(len(batch) + 1, len(shape)):
            if math.prod(size or 0 for size in shape[split:]) == depth:
                self.unfolded[node.outputs[0]] = split
