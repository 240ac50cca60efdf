"""Forward mode. Loops carry, and branches return, a tangent for each of their active values."""

from collections.abc import Sequence
from typing import Any

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import locate
from anabranch.passes.autodiff.activity import Activity, has_rule
from anabranch.passes.autodiff.custom import rule_of
from anabranch.passes.autodiff.markers import Rerun
from anabranch.passes.autodiff.rules import derivative_of, push_forward
from anabranch.primitives.derivatives import Blank, Jvp, Operand
from anabranch.tracing.scopes import wrap
from anabranch.tracing.staging import stage_call, stage_case, stage_loop, stage_map


def push_tangents(
    region: Region,
    arguments: Sequence[Any],
    tangents: Sequence[Operand | None],
    outputs: Sequence[int],
    quiet: bool = False,
) -> tuple[list[Value], list[Operand]]:
    """Stages the region, and returns its results and the tangents of those at `outputs`."""
    given = {param: d for param, d in zip(region.params, tangents, strict=True) if d is not None}
    wanted = [region.results[at] for at in outputs]
    replay = _Tangents(Activity(region, given, wanted), quiet)
    replay.tangents.update(given)
    return replay.region(region, arguments), replay.tangents_of(wanted)


class _Tangents(Rerun):
    def __init__(self, activity: Activity, quiet: bool) -> None:
        super().__init__(quiet)
        self.activity = activity
        self.tangents: dict[Value, Operand] = {}

    def tangents_of(self, values: Sequence[Value]) -> list[Operand]:
        return [
            self.tangents[value]
            if value in self.tangents
            else Blank.like(wrap(self[value])).zeros()
            for value in values
        ]

    def active_in(self, values: Sequence[Value], guides: Sequence[Value]) -> list[Value]:
        """Those of `values` whose counterpart in `guides` is active."""
        return [
            value for value, guide in zip(values, guides, strict=True) if guide in self.activity
        ]

    def keep(self, values: Sequence[Value], tangents: Sequence[Operand]) -> None:
        self.tangents.update(zip(self.active_in(values, values), tangents, strict=True))

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if not self.activity.reaches(node):
            return super().node(node, inputs)
        if has_rule(node):
            return self.custom(node, inputs)
        if node.primitive is regions.case:
            return self.dual_case(node, inputs[0])
        if node.primitive is regions.call:
            return self.dual_call(node, inputs)
        if node.regions:
            return self.dual_loop(node, inputs[0], inputs[1:])
        outputs = super().node(node, inputs)
        self.values.update(zip(node.outputs, outputs, strict=True))
        if isinstance(rule := derivative_of(node), Jvp):
            given = [self.tangents.get(value) for value in node.inputs]
            found = rule.jvp(given, [wrap(self[v]) for v in node.outputs], *map(wrap, inputs))
            pairs = zip(node.outputs, found, strict=True)
            self.tangents.update((v, d) for v, d in pairs if d is not None and v in self.activity)
            self.keep(node.outputs, self.tangents_of(self.active_in(node.outputs, node.outputs)))
            return outputs
        self.keep(node.outputs, [push_forward(node, lambda v: wrap(self[v]), self.tangents.get)])
        return outputs

    def dual_results(self, node: Node, region: Region, arguments: Sequence[Any]) -> list[Any]:
        results = self.region(region, arguments)
        return results + self.tangents_of(self.active_in(region.results, node.outputs))

    def split(self, node: Node, outputs: Sequence[Operand]) -> Sequence[Operand]:
        self.keep(node.outputs, outputs[len(node.outputs) :])
        return outputs[: len(node.outputs)]

    def dual_case(self, node: Node, index: Value) -> Sequence[Any]:
        def branch(region: Region) -> Any:
            return lambda: self.dual_results(node, region, ())

        return self.split(node, stage_case(index, [branch(region) for region in node.regions]))

    def dual_call(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        (region,) = node.regions

        def body(params: list[Operand]) -> list[Any]:
            self.keep(region.params, params[len(inputs) :])
            return self.dual_results(node, region, params[: len(inputs)])

        tangents = self.tangents_of(self.active_in(node.inputs, region.params))
        return self.split(node, stage_call([*inputs, *tangents], body, **node.attrs))

    def dual_loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        (region,) = node.regions
        own, params = len(initial), region.params[1:]
        starts = self.tangents_of(self.active_in(node.inputs[1:], params))
        nexts = self.active_in(region.results[:own], params)
        rows = self.active_in(region.results[own:], node.outputs[own:])

        def body(index: Any, carried: list[Operand]) -> list[Any]:
            self.keep(params, carried[own:])
            results = self.region(region, [index, *carried[:own]])
            return results[:own] + self.tangents_of(nexts) + results[own:] + self.tangents_of(rows)

        if node.primitive is regions.map_:
            outputs = stage_map(count, initial + starts, body)
        else:
            outputs = stage_loop(count, initial + starts, body, **node.attrs)
        carried, end = own + len(starts), len(outputs) - len(rows)
        finals = self.active_in(node.outputs[:own], params)
        self.tangents.update(zip(finals, outputs[own:carried], strict=True))
        self.keep(node.outputs[own:], outputs[end:])
        return outputs[:own] + outputs[carried:end]

    def custom(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        rule = rule_of(node, self.activity)
        if rule.jvp is None:
            message = f"{rule} has a custom_vjp, which serves reverse mode only. Use custom_jvp."
            raise TypeError(locate(message, node.origin))
        results, tangents = rule.jvp([wrap(x) for x in inputs], self.tangents_of(node.inputs))
        self.keep(node.outputs, self.active_in(tangents, node.outputs))
        return results
