"""How much of an array a loop reads, for the choice of what to save.

A guess that is too high could have a whole array saved for a few elements. So nothing is assumed
of a count that depends on data.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from anabranch.analysis.loops import is_loop
from anabranch.analysis.queries import reachable, shape_of
from anabranch.analysis.ranges import Ranges
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Failure
from anabranch.ir.types import INDEX, PREDICATE, Extent, Size
from anabranch.primitives import effects, indexing

_MARGIN = 8  # the most that a stencil leaves out along an axis
_MOST_ROOM = 4  # times the trips
_LONGEST_BOUND = 1 << 27  # a higher one comes from the range of a dtype
_DEPTH = 24


class Volumes:
    def __init__(self, region: Region) -> None:
        self.ranges = Ranges.unconditional(region)
        self.forms = self.ranges.forms
        self._loops = {loop.regions[0].params[0]: loop for loop in filter(is_loop, region.walk())}
        self._middles: dict[Value, Any] = self._given_sizes(region)

    def _given_sizes(self, region: Region) -> dict[Value, Any]:
        """An integer from outside that counts the trips along an axis is taken for its length."""
        given = {value for value in (*region.params, *region.captures) if value.type == INDEX}
        nodes = list(region.walk()) if given else []
        sources = {node.outputs[0]: node.inputs for node in nodes if _is_arithmetic(node)}
        lengths: dict[Value, Any] = {}
        for check in (node for node in nodes if node.primitive is indexing.checked_index):
            terms, length = self.forms.of(check.inputs[0]).terms, check.inputs[1].constant
            index = next(iter(terms), None)
            if length is not None and index in self._loops and terms == {index: 1}:
                found = given & reachable(self._loops[index].inputs[:1], sources)
                for value in found if len(found) == 1 else ():
                    lengths[value] = min(length, lengths.get(value, length))
        return lengths

    def trips(self, loop: Node) -> int | None:
        """Its count in the middle trip of the loops around it, if no data decides that."""
        count = None if loop.attrs.get("tested") else self._middle(loop.inputs[0], _DEPTH)
        return None if count is None else max(int(count), 1)

    def is_bounded(self, loop: Node) -> bool:
        return bool(self.ranges.of(loop.inputs[0]).high < _LONGEST_BOUND)

    def room(self, loop: Node) -> int | None:
        """A bound on its trips, if one is known that they are seldom far below."""
        trips, most = self.trips(loop), self.ranges.of(loop.inputs[0]).high
        return max(int(most), 1) if trips and most <= _MOST_ROOM * trips else None

    def share(self, read: Node) -> float:
        """The part of its array that a slice takes, or 0 if that is not known."""
        if read.primitive is not indexing.slice_:
            return 0
        return math.prod(map(self._share_along, *map(shape_of, (read.inputs[0], *read.outputs))))

    def _share_along(self, whole: Extent, part: Extent) -> float:
        if not isinstance(whole, int):
            return self.forms.proves(self.forms.of(part) + _MARGIN - self.forms.of(whole))
        if isinstance(part, Size):
            part = part.integer and self._middle(part.integer, _DEPTH)
        return int(part or 0) / max(whole, 1)

    def _middle(self, value: Value, depth: int) -> Any:
        if value.constant is None and value not in self._middles:
            is_followed = depth and value.type in (INDEX, PREDICATE)
            self._middles[value] = self._computed(value, depth - 1) if is_followed else None
        return self._middles.get(value, value.constant)

    def _computed(self, value: Value, depth: int) -> Any:
        if value in self._loops:
            trips = self.trips(self._loops[value])
            return None if trips is None else np.int64(trips // 2)
        node = value.node
        if node is None or not _is_arithmetic(node):
            return None
        operands = [self._middle(x, depth) for x in node.inputs]
        if node.primitive is effects.require:
            return operands[0]
        if all(operand is not None for operand in operands):
            with suppress(Failure), np.errstate(all="ignore"):
                return node.primitive.evaluate(*operands, **node.attrs)
        return None


def _is_arithmetic(node: Node) -> bool:
    return node.primitive.elementwise or node.primitive is effects.require
