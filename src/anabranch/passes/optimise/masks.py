"""Works under a mask on whole arrays, where a program would gather the elements that it selects.

In `x[mask].mean()` and `z[mask] = z[mask] ** 2 + c[mask]` the selections are only reduced, or put
back where they came from. A little arithmetic on every element is then quicker than finding the
positions, and it fuses with what is around it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from anabranch.analysis.loops import is_loop
from anabranch.analysis.queries import maker, shape_of
from anabranch.analysis.uses import all_uses
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import INT64, Size, is_complex, is_inexact
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import apply, scalar
from anabranch.primitives import complex_parts, effects, indexing, layout, reductions
from anabranch.primitives import elementwise as ew
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import wrap

_MOST_COST = 32  # of an element; beyond it, a mask that selects few would be much slower
_SMALL_MASK, _MOST_TAPED = 1 << 10, 1 << 22  # elements


def keep_masks(program: Region) -> Region:
    masker = Masker(program)
    return remove_harmless_dead_code(masker.program(program)) if masker.plans else program


def _plans(program: Region) -> dict[Node, _Selection]:
    searches = [node for node in program.walk() if node.primitive is reductions.true_positions]
    if not searches:
        return {}
    uses, plans = all_uses(program), dict[Node, _Selection]()
    for region in (program, *(inner for node in program.walk() for inner in node.regions)):
        for search in (node for node in region.nodes if node in searches):
            selection = _Selection(search, region, uses)
            if selection.is_closed and plans.keys().isdisjoint(selection.nodes):
                plans |= dict.fromkeys(selection.nodes, selection)
    return plans


def _trips_around(program: Region) -> dict[Node, float]:
    """At most how often each node runs."""
    trips: dict[Node, float] = dict.fromkeys(program.nodes, 1)
    for node in program.walk():
        count = node.inputs[0].constant if is_loop(node) else 1
        inside = trips[node] * (math.inf if count is None else max(int(count), 1))
        trips |= {each: inside for region in node.regions for each in region.nodes}
    return trips


class _Selection:
    """`nodes` read the positions, or elements at them. If it `is_closed`, all can do without."""

    def __init__(self, search: Node, region: Region, uses: dict[Value, list[Node | None]]) -> None:
        (flat,), (self.positions,) = search.inputs, search.outputs
        flattening = maker(flat, layout.reshape)
        is_grid = flattening is not None and flattening.inputs[0].tensor_type.rank == 2
        self.mask = flattening.inputs[0] if flattening and is_grid else flat
        self.indices: dict[Value, int] = {} if is_grid else {self.positions: 0}  # and their axes
        self.elements: set[Value] = set()
        self.nodes = [search]
        for node in region.nodes:
            if self._takes(node):
                self.nodes.append(node)
        readers = (n for v in (self.positions, *self.indices, *self.elements) for n in uses[v])
        steps = (node.primitive for node in self.nodes if node.outputs[0] in self.elements)
        cost = sum(step.cost for step in steps if step.elementwise)
        self.is_closed = cost <= _MOST_COST and set(self.nodes).issuperset(readers)

    def can_pad(self, trips: float) -> bool:
        """Whether it takes only floats, and a tape of whole arrays for these trips is modest."""
        gathers = (node for node in self.nodes if node.primitive is indexing.gather)
        count = self.mask.tensor_type.count or math.inf
        is_modest = trips <= 1 or count <= _SMALL_MASK or count * trips <= _MOST_TAPED
        return is_modest and all(is_inexact(n.outputs[0].tensor_type.dtype) for n in gathers)

    def _takes(self, node: Node) -> bool:
        primitive, inputs = node.primitive, node.inputs
        if node.regions or not inputs:
            return False
        is_selected = inputs[0] in self.elements
        if primitive is layout.size:
            return is_selected or inputs[0] is self.positions or inputs[0] in self.indices
        if primitive is reductions.reduce:
            return is_selected
        if primitive is indexing.scatter:
            is_update = inputs[1] in self.elements or self._fits(inputs[1])
            is_set = node.attrs["mode"] == "set"
            return is_set and is_update and self._is_at_mask(inputs[0], inputs[2:])
        if inputs[0] is self.positions and primitive in (ew.floor_divide, ew.remainder):
            if self.positions in self.indices or not _is_width(inputs[1], shape_of(self.mask)[1]):
                return False
            self.indices[node.outputs[0]] = int(primitive is ew.remainder)
            return True
        if primitive is indexing.gather:
            is_taken = self._is_at_mask(inputs[0], inputs[1:])
        elif primitive is effects.require:  # that there is an element, say
            is_taken = is_selected and self.elements.isdisjoint(inputs[1:])
        else:
            others = [value for value in inputs if value not in self.elements]
            is_plain = primitive.elementwise and not primitive.undefined
            is_taken = (is_plain or primitive in complex_parts.PARTS) and others != list(inputs)
            is_taken = is_taken and all(map(self._fits, others))
        self.elements.update(node.outputs if is_taken else ())
        return is_taken

    def _fits(self, value: Value) -> bool:
        return bool(_uniform(value)) and shape_of(value) in ((), shape_of(self.positions))

    def _is_at_mask(self, array: Value, indices: Sequence[Value]) -> bool:
        axes = [self.indices.get(index) for index in indices]
        shape = shape_of(self.mask)
        return shape_of(array) == shape and axes == list(range(len(shape)))


def _uniform(value: Value) -> Value | None:
    """The one element that fills a tensor, if it is plainly so."""
    while spread := maker(value, layout.broadcast):
        value = spread.inputs[0]
    return value if value.tensor_type.count == 1 else None


def _is_width(divisor: Value, width: Any) -> bool:
    """An axis of no elements is divided by as if it had one."""
    floor = maker(divisor, ew.maximum)
    number = floor.inputs[0] if floor and floor.inputs[1].constant == 1 else divisor
    if isinstance(width, Size):
        return number.size is width
    return number.constant is not None and int(number.constant) == width


class Masker(Replay):
    """With `pads`, for a derivative, NaN stands for the other elements.

    Checks for new NaNs and infinities come later then, and do not blame an op that is given one.
    """

    def __init__(self, region: Region, pads: bool = False) -> None:
        super().__init__()
        self.pads, plans = pads, _plans(region)
        trips = _trips_around(region) if pads and plans else {}
        self.plans = {n: s for n, s in plans.items() if not pads or s.can_pad(trips[s.nodes[0]])}

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node not in self.plans:
            return super().node(node, inputs)
        selection, primitive = self.plans[node], node.primitive
        mask = self[selection.mask]

        def whole(value: Value) -> Value:
            if value in selection.elements:
                return self[value]
            return apply(layout.reshape, self[_uniform(value) or value])

        if primitive is layout.size:
            return [_reduced(apply(ew.convert, mask, dtype=INT64), "sum")]
        if primitive is reductions.reduce:
            kind, dtype = node.attrs["kind"], node.outputs[0].tensor_type.dtype
            neutral = scalar(reductions.identity(kind, dtype), dtype)
            return [_reduced(apply(ew.select, mask, inputs[0], neutral), kind)]
        if primitive is indexing.scatter:
            new, rank = apply(ew.select, mask, whole(node.inputs[1]), inputs[0]), len(inputs) - 2
            steps = (1,) * rank
            return [
                apply(indexing.update_slice, inputs[0], new, *[0] * rank, steps=steps, mode="set")
            ]
        if primitive is indexing.gather:
            return [_padded(inputs[0], mask) if self.pads else inputs[0]]
        if primitive is effects.require:
            return super().node(node, inputs)
        if primitive is complex_parts.complex_:
            return [complex_parts.from_parts(*(wrap(whole(value)) for value in node.inputs))]
        if node.outputs[0] in selection.elements:
            return [apply(primitive, *map(whole, node.inputs), **node.attrs)]
        return [mask]  # for positions, which nothing will read


def _padded(x: Value, mask: Value) -> Value:
    dtype = x.tensor_type.dtype
    nan = complex(math.nan, math.nan) if is_complex(dtype) else math.nan
    return apply(ew.select, mask, x, scalar(nan, dtype))


def _reduced(x: Value, kind: str) -> Value:
    return apply(reductions.reduce, x, axes=tuple(range(x.tensor_type.rank)), kind=kind)
