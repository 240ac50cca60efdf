"""Divergence analysis: which values in a map's body differ between elements, and which are sums."""

from __future__ import annotations

from collections import defaultdict

from anabranch.analysis.affine import Affine, combine
from anabranch.analysis.loops import is_loop, region_flows, stacked
from anabranch.analysis.queries import reachable, shape_of
from anabranch.analysis.ranges import Ranges
from anabranch.analysis.uses import all_uses, makers
from anabranch.ir import regions
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import INDEX, TensorType
from anabranch.passes.batching.rules import rule_for
from anabranch.primitives import effects, elementwise, indexing, layout, reductions

LARGE_PART = 512  # elements: too many to copy for each element of a map


class Divergence:
    def __init__(self, node: Node) -> None:
        self.body = body = node.regions[0]
        self.nodes = list(body.walk())
        self.makers, self.read = makers(self.nodes), all_uses(body)
        carries: dict[Value, list[Value]] = defaultdict(list)  # where a total can go
        affects: dict[Value, list[Value]] = defaultdict(list)
        for each in self.nodes:
            _record_flows(each, carries, affects)
        # For each version of a total, which of the map's totals it is.
        self.totals = {
            value: number
            for number, param in enumerate(body.params[1:])
            for value in reachable([param], carries)
        }
        for source, targets in carries.items():
            affects[source] += targets
        self.varying = reachable(body.params[:1], affects, barred=self.totals)
        # The integers that go up or down evenly from element to element, and by how much.
        self.forms = self._affine_forms()
        self.steps = {
            v: k for v, form in self.forms.items() if (k := form.terms.get(body.params[0]))
        }
        self._map = node
        # Parts of arrays that all elements share. However large, they take no room of their own.
        self.views: set[Value] = set()
        for each in self.nodes:
            if _is_plain_view(each) and self._is_view(each):
                self.views.add(each.outputs[0])
        # Matrices that an element picks from a shared stack, with the slice and views that do it.
        self.picks: dict[Value, list[Node]] = {}
        for each in self.nodes:
            if each.primitive is indexing.slice_ and self._is_pick(each):
                self.picks[each.outputs[0]] = [each]
            elif _is_plain_view(each) and each.inputs[0] in self.picks and not each.may_fail:
                self.picks[each.outputs[0]] = [*self.picks[each.inputs[0]], each]

    def _affine_forms(self) -> dict[Value, Affine]:
        """Of varying integers, in terms of the index and of values that do not vary."""
        forms = {self.body.params[0]: Affine({self.body.params[0]: 1})}
        for node in self.nodes:
            moving = [value for value in node.inputs if value in self.varying]
            is_scalar = all(value.type == INDEX for value in node.inputs)
            if moving and is_scalar and all(value in forms for value in moving):
                operands = [forms.get(value) or Affine.of(value) for value in node.inputs]
                if (form := combine(node, operands)) is not None:
                    forms[node.outputs[0]] = form
        return forms

    def is_in_range(self, read: Node) -> bool:
        """Whether a slice lies within its array for every element, whatever branch that takes."""
        ranges = Ranges()
        ranges.enter_loop(self.body.params[0], self._map.inputs[0], self._map)
        return all(ranges.stays_inside(read, axis) for axis in range(len(read.attrs["steps"])))

    def is_contiguous(self, read: Node) -> bool:
        """Whether one slice holds what all elements take in a view or a read."""
        moving = [at for at, value in enumerate(read.inputs[1:]) if value in self.varying]
        if len(moving) != 1 or read.primitive is not indexing.slice_:
            return not moving
        (at,), shape = moving, shape_of(read.outputs[0])
        is_start = at < len(shape)  # the sizes follow the starts
        return is_start and read.inputs[1 + at] in self.steps and shape[at] == 1

    def _is_pick(self, node: Node) -> bool:
        (stack, *bounds), part = node.inputs, node.outputs[0].tensor_type
        return (
            stack not in self.varying
            and stack.tensor_type.count is not None
            and (part.count or 0) >= LARGE_PART
            and part.shape[0] == 1
            and bounds[0] in self.varying
            and node.outputs[0] not in self.views
            and all(bound.constant is not None for bound in bounds[1:])
        )

    def picked_by(self, node: Node) -> Value | None:
        """The picked matrix, if the node is a product with one."""
        if node.primitive is not reductions.matmul or node.outputs[0].tensor_type.count is None:
            return None
        picked = [value for value in node.inputs if value in self.picks]
        return picked[0] if len(picked) == 1 and picked[0].tensor_type.rank == 2 else None

    def is_only_multiplied(self, value: Value) -> bool:
        """Whether it is picked, and need never be built for each element."""
        return value in self.picks and all(
            reader is not None
            and len(reader.outputs) == 1
            and (self.picked_by(reader) is value or self.is_only_multiplied(reader.outputs[0]))
            for reader in self.read.get(value, ())
        )

    def _is_view(self, node: Node) -> bool:
        source = node.inputs[0]
        return self.is_contiguous(node) and (source in self.views or source not in self.varying)

    def diverges(self, node: Node) -> bool:
        """Whether elements may take different branches, or make different numbers of trips."""
        if not node.regions:
            return False
        is_tested = node.attrs.get("tested") and node.regions[0].params[1] in self.varying
        return bool(is_tested) or node.inputs[0] in self.varying

    def counts_evenly(self, loop: Node) -> bool:
        """Whether an innermost loop makes nearly as many trips for one element as for the next."""
        if loop.attrs.get("tested") or loop.attrs.get("reverse"):
            return False
        sources = {value: node.inputs for node in self.nodes for value in node.outputs}
        needed = reachable(loop.inputs[:1], sources) & self.varying
        is_arithmetic = all(v.node is None or v.node.primitive.elementwise for v in needed)
        return is_arithmetic and not any(map(is_loop, loop.regions[0].walk()))

    def is_only_summed(self, value: Value) -> bool:
        """Whether a value goes nowhere but into totals, perhaps rearranged."""
        return all(
            reader is not None
            and len(reader.outputs) == 1
            and (
                reader.outputs[0] in self.totals
                or (reader.primitive.rearranges and self.is_only_summed(reader.outputs[0]))
            )
            for reader in self.read.get(value, [None])
        )

    def can_batch(self) -> bool:
        """Whether every element's values have the same sizes, and nothing needs their order."""
        return all(map(self._allows, self.nodes)) and all(
            isinstance(value.type, TensorType) for value in self.varying
        )

    def _allows(self, node: Node) -> bool:
        primitive, inputs = node.primitive, node.inputs
        if primitive is regions.call or (primitive.effect and primitive is not effects.check):
            return False
        if node.regions:
            outputs = [value for value in node.outputs if value not in self.totals]
            is_ragged = any(getattr(value.type, "count", None) is None for value in outputs)
            return not (self.diverges(node) and is_ragged)
        if not rule_for(primitive) and not self.varying.isdisjoint(inputs):
            return False
        if any(value in self.totals for value in inputs):
            into_first = primitive.update and node.attrs.get("mode") == "add"
            own = [at for at, value in enumerate(inputs) if value in self.totals]
            if len(own) > 1 or not (primitive is elementwise.add or (into_first and own == [0])):
                return False
        steps = node.attrs.get("steps", ())
        if min(steps, default=1) < 0 and any(value in self.varying for value in inputs[1:]):
            return False
        return self.varying.isdisjoint(inputs[node.first_size :])


def _is_plain_view(node: Node) -> bool:
    return node.primitive.view and not node.primitive.repeats


def _record_flows(
    node: Node, carries: dict[Value, list[Value]], affects: dict[Value, list[Value]]
) -> None:
    rows = stacked(node)
    for source, target in region_flows(node):
        (affects if (source, target) in rows else carries)[source].append(target)
    if is_loop(node):
        (body,) = node.regions
        affects[node.inputs[0]] += [*body.params[not node.attrs.get("reverse") :], *node.outputs]
        if node.attrs.get("tested"):
            affects[body.params[1]] += body.params[1:]
    elif node.primitive is not layout.size:
        for at, value in enumerate(node.inputs):
            is_carried = node.primitive is elementwise.add or (node.primitive.update and at == 0)
            (carries if is_carried else affects)[value] += node.outputs
