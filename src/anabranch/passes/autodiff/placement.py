"""Chooses how each saved value gets to the backward sweep.

A saved value leaves counted loops as a stacked output, and cases as a result. Where trips or sizes
vary, or a large value exists in only some trips, it is pushed on a tape: one flat list for the
whole run, however deep the nesting. Small values share a tape, packed into a vector. Those of a
long counted loop are stacked first and pushed at once, which leaves that loop free to get vectors.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from anabranch.analysis.cost import has_at_most
from anabranch.analysis.queries import shape_of
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import ListType, Size, TensorType
from anabranch.passes.autodiff.mirrors import MirroredRegion, Tape
from anabranch.passes.autodiff.volumes import Volumes

SMALL = 16  # elements: such values are packed, and their parts are cheap
_PADDED_ELEMENTS = 256  # the most that a branch not taken stacks as padding
_SHORTEST_STACK = 24  # trips, below which an array for them costs more than pushing each


class Placement:
    """`varying` values may differ between trips, and so may the sizes of `loop_scopes`."""

    def __init__(
        self,
        volumes: Volumes,
        homes: Mapping[Value, MirroredRegion],
        varying: Container[Value],
        loop_scopes: Container[object],
    ) -> None:
        self._volumes, self._homes = volumes, homes
        self._varying, self._loop_scopes = varying, loop_scopes
        self.stacks: dict[Value, Value] = {}  # those of all the regions

    def place(self, mirror: MirroredRegion, saved: list[Value]) -> dict[Value, MirroredRegion]:
        """Gives each new stack with the region that has to save it in turn."""
        taped, savers = [], {}
        for value in saved:
            loops, gets_out = self._way_out(mirror, value)
            if gets_out:
                mirror.exported.append(value)
            elif is_small(value) and (rows := self._rows(loops)):
                *_, last = rows
                shape = *reversed(rows.values()), *shape_of(value)
                stack = Value(TensorType(value.tensor_type.dtype, shape))
                self.stacks[value] = last.stacks[value] = stack
                mirror.exported.append(value)
                assert last.parent is not None
                savers[stack] = last.parent
            else:
                taped.append(value)
        mirror.tapes = _pack(taped)
        return savers

    def _way_out(
        self, home: MirroredRegion, value: Value
    ) -> tuple[dict[MirroredRegion, Node], bool]:
        """The loops that can stack it, innermost first, and whether those are all."""
        loops: dict[MirroredRegion, Node] = {}
        if not home.in_loop:
            return loops, True
        if isinstance(value.type, ListType) or any(
            size is None or (isinstance(size, Size) and size.scope in self._loop_scopes)
            for size in value.type.shape
        ):
            return loops, False
        elements = value.type.count
        for mirror, node in home.within(None):
            count = node.inputs[0]
            if not mirror.in_loop:
                break
            if not mirror.is_loop:
                if elements is None or elements > _PADDED_ELEMENTS:
                    return loops, False
                continue
            if not node.attrs["tested"]:
                loops[mirror] = node
            if node.attrs["tested"] or self._is_ragged(node):
                return loops, False
            if elements is not None:
                elements = None if count.constant is None else elements * int(count.constant)
        return loops, True

    def _is_ragged(self, loop: Node) -> bool:
        """Whether its count may differ from one run of it to the next."""
        return loop.inputs[0] in self._homes and self._homes[loop.inputs[0]].in_loop

    def _rows(self, loops: dict[MirroredRegion, Node]) -> dict[MirroredRegion, int | None]:
        """How many each loop gives a stack, if that is long.

        XLA takes a loop with a bound, but no stack of unknown size. So such a loop fills part of a
        fixed one.
        """
        rows: dict[MirroredRegion, int | None] = {}
        length = 1.0
        for mirror, loop in loops.items():
            count, trips = loop.inputs[0], self._volumes.trips(loop)
            if count.constant is not None:
                rows[mirror] = max(int(count.constant), 0)
            elif not self._volumes.is_bounded(loop) and (trips or count not in self._varying):
                rows[mirror] = None
            elif self._is_ragged(loop) and None not in rows.values() and self._volumes.room(loop):
                rows[mirror] = self._volumes.room(loop)
            else:
                break
            length *= trips or math.inf  # it is the same every time, as an array's size is
        return rows if length >= _SHORTEST_STACK else {}


def is_small(value: Value) -> bool:
    return has_at_most(value, SMALL)


def _pack(values: Iterable[Value]) -> list[Tape]:
    tapes: dict[object, list[Value]] = defaultdict(list)
    for value in values:
        tapes[value.tensor_type.dtype if is_small(value) else value].append(value)
    return [tuple(tape) for tape in tapes.values()]
