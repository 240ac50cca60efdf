"""Finds the scalars of a loop that are all computed alike, and so could be the lanes of a vector.

The search starts from carried scalars whose updates have the same form, and follows their operands
back, also into branches and earlier loops. Later loops go first, so that a gradient's backward
loop decides the order in which the forward loop stacks what it saves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from anabranch.analysis import loops
from anabranch.analysis.queries import same_value
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.primitives import indexing, layout

Bundle = tuple[Value, ...]
_FEWEST_LANES = 8


def is_uniform(bundle: Bundle) -> bool:
    return all(same_value(bundle[0], other) for other in bundle)


def column(values: Sequence[Value], positions: Sequence[int]) -> Bundle:
    return tuple(values[at] for at in positions)


class Bundles:
    def __init__(self, program: Region) -> None:
        self.found: dict[Bundle, None] = {}
        self.computed: dict[Bundle, list[Node]] = {}  # those that one op on vectors would give
        self.outputs: dict[Node, list[tuple[int, ...]]] = defaultdict(list)  # by their positions
        self._makers: dict[Value, tuple[Node, int]] = {}  # a carried parameter counts as its output
        self._taken: set[tuple[Node, int]] = set()
        self._forms: dict[Value, int] = {}
        self._form_numbers: dict[Hashable, int] = {}
        found = [node for node in program.walk() if node.primitive is regions.loop]
        if any(len(loop.inputs) > _FEWEST_LANES for loop in found):
            self._survey(program)
            for loop in reversed(found):
                self._seed(loop)

    def _form(self, value: Value) -> Hashable:
        return self._forms.get(value, value.type)

    def _survey(self, region: Region) -> None:
        """Numbers the forms of expressions. One that contains another gets a higher number."""
        for node in region.nodes:
            for inner in node.regions:
                self._survey(inner)
            if node.primitive is regions.loop:
                params = node.regions[0].params[1:]
                self._makers.update((param, (node, at)) for at, param in enumerate(params))
            for at, output in enumerate(node.outputs):
                self._makers[output] = node, at
                sources = [inner.results[at] for inner in node.regions] or node.inputs
                form = node.primitive, output.type, *map(self._form, sources)
                self._forms[output] = self._form_numbers.setdefault(form, len(self._form_numbers))

    def _seed(self, loop: Node) -> None:
        alike = defaultdict(list)
        for _, param, result, _ in loops.carried(loop):
            if isinstance(param.type, TensorType) and not param.type.rank and result in self._forms:
                alike[self._forms[result]].append(param)
        for _, params in sorted(alike.items(), reverse=True):
            pending = [tuple(params)] if len(params) >= _FEWEST_LANES else []
            while pending:
                bundle = pending.pop()
                if bundle not in self.found and not is_uniform(bundle):
                    self.found[bundle] = None
                    pending += self._sources(bundle)

    def _sources(self, bundle: Bundle) -> list[Bundle]:
        """What the bundle is computed from, or nothing if it must be gathered from its members."""
        if len(set(bundle)) < len(bundle) or not all(value in self._makers for value in bundle):
            return []
        nodes, positions = zip(*map(self._makers.__getitem__, bundle), strict=True)
        if nodes[0].regions:
            is_one_node = all(node is nodes[0] for node in nodes)
            return self._take_outputs(nodes[0], positions) if is_one_node else []
        if not all(_is_like(nodes[0], node) for node in nodes):
            return []
        self.computed[bundle] = list(nodes)
        return list(zip(*(node.inputs for node in nodes), strict=True))

    def _take_outputs(self, node: Node, positions: tuple[int, ...]) -> list[Bundle]:
        places = {(node, at) for at in positions}
        carried = [at for at in positions if at < len(node.inputs) - 1]
        if (
            node.primitive not in (regions.loop, regions.case)
            or len(places) < len(positions)
            or not places.isdisjoint(self._taken)
            or len(carried) not in (0, len(positions))
            or (node.attrs.get("tested") and 0 in positions)
        ):
            return []
        self._taken |= places
        self.outputs[node].append(positions)
        results = [column(inner.results, positions) for inner in node.regions]
        return [column(node.inputs[1:], carried), *results] if carried else results


def _is_like(first: Node, other: Node) -> bool:
    types, other_types = ([value.type for value in node.inputs] for node in (first, other))
    if first.primitive is not other.primitive or first.attrs != other.attrs or types != other_types:
        return False
    if first.primitive.elementwise:
        return not other.may_fail and other.outputs[0].tensor_type.count is not None
    is_view = first.primitive in (layout.reshape, indexing.slice_)
    is_fixed = is_view and first.inputs[0].tensor_type.count is not None
    return is_fixed and all(map(same_value, first.inputs[1:], other.inputs[1:]))
