"""Rewrites a region into what the backward sweep takes: its parameters are the inputs to
differentiate by, plain calls are inlined, and forward rules are spliced in between markers.

A value that a loop or a case only hands on is read from where it came, so that it is never saved.
Index arithmetic is simplified, which lets later steps compare positions.
The insides of maps and checkpoints are left alone: they are prepared when they are run again.
Those that cannot be run again become plain loops and plain code.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from anabranch.analysis.aliases import Aliases
from anabranch.analysis.loops import carried
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import Type
from anabranch.passes.autodiff import markers
from anabranch.passes.autodiff.activity import Activity, has_rule, is_differentiable
from anabranch.passes.autodiff.custom import rule_of
from anabranch.passes.autodiff.extremes import sparse_extreme
from anabranch.passes.autodiff.linearity import RuleTrace
from anabranch.passes.autodiff.rules import derivative_of
from anabranch.passes.autodiff.winners import Winner, find_winner
from anabranch.passes.optimise.if_conversion import convert_ifs
from anabranch.passes.optimise.masks import Masker
from anabranch.passes.optimise.triangular_products import Completer
from anabranch.passes.rewriting import apply, trace_aside
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import elementwise, indexing
from anabranch.primitives.derivatives import Jvp, Operand, Tangent
from anabranch.tracing.replay import Replay, loop_widths
from anabranch.tracing.scopes import context, unwrap, wrap
from anabranch.tracing.staging import stage_case, stage_loop


def prepare(
    region: Region, bindings: dict[Value, Value], inputs: Sequence[Value], outputs: Sequence[int]
) -> tuple[Region, Activity]:
    """`bindings` gives the current value of each parameter, and of captures that have changed."""
    types = [bindings[value].type for value in inputs]
    for make in partial(Completer, only_finite=True), partial(Masker, pads=True):
        if (rewrite := make(region)).plans:
            rewrite.values.update(bindings)
            region = _traced(rewrite, region, inputs, types)
            inputs, bindings = region.params, {}
    activity = Activity(region, inputs, [region.results[at] for at in outputs])
    follows_rules = True
    while True:
        replay = _Preparation(region, activity, follows_rules)
        replay.values.update(bindings)
        region = _traced(replay, region, inputs, types)
        inputs, bindings = region.params, {}
        activity = Activity(region, inputs, [region.results[at] for at in outputs])
        if not replay.spliced:
            return region, activity
        # A rule may apply its own function to a tangent. Following it again would never end.
        follows_rules = False


def _traced(replay: Replay, region: Region, inputs: Sequence[Value], types: list[Type]) -> Region:
    def body(params: list[Value]) -> list[Value]:
        replay.values.update(zip(inputs, params, strict=True))
        return replay.region(region, [replay[param] for param in region.params])

    return trace_aside(body, types)


class _Preparation(markers.KeepingMarkers):
    def __init__(self, region: Region, activity: Activity, follows_rules: bool) -> None:
        super().__init__()
        self.activity = activity
        self.follows_rules = follows_rules
        self.spliced = False
        self.aliases = Aliases(region, through_calls=False)  # a call may have its own rule
        self.indices = Indices()

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if not node.regions:
            rule = derivative_of(node) if self.activity.reaches(node) else None
            if isinstance(rule, Tangent):
                if self.follows_rules and (sparse := sparse_extreme(node, inputs[0])):
                    self.spliced = True
                    return sparse
                return self.splice_tangent(node, inputs, rule)
            if isinstance(rule, Jvp):
                return self.splice_jvp(node, inputs, rule)
            if _replaces_all(node):
                return inputs[1:2]
            if decided := self.indices.decide(node, inputs):
                return [decided]
            return [self.indices.numbered(unwrap(x)) for x in super().node(node, inputs)]
        if selections := _as_selections(node):
            self.nodes(selections)
            return [self[output] for output in node.outputs]
        if not self.activity.reaches(node) or reruns(node):
            plain = markers.KeepingMarkers()
            plain.values = self.values
            return plain.node(node, inputs)
        if has_rule(node):
            return self.splice_custom(node, inputs)
        if node.primitive is regions.call:
            return self.region(node.regions[0], inputs)
        if winner := find_winner(node, self.activity):
            return self.through_winner(node, inputs, winner)
        self.values.update(zip(node.outputs, map(unwrap, super().node(node, inputs)), strict=True))
        sources = [*(each.param for each in carried(node)), *node.outputs[len(node.inputs) - 1 :]]
        pairs = zip(sources, node.outputs, strict=True)
        return [self[self.aliases[old] if self.is_alias(old) else own] for old, own in pairs]

    def is_alias(self, value: Value) -> bool:
        return value in self.aliases and self.aliases[value].type == value.type

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        unchanged = [at for at, each in enumerate(carried(node)) if self.is_alias(each.param)]

        def body(index: Any, params: list[Any]) -> list[Any]:
            self.indices.ranges.enter_loop(unwrap(index), count, node)
            arguments = list(params)
            for at in unchanged:
                arguments[at] = initial[at]
            results = self.region(node.regions[0], [index, *arguments])
            for at in unchanged:
                results[at] = params[at]
            return results

        return stage_loop(count, initial, body, widths=loop_widths(node), **node.attrs)

    def through_winner(self, loop: Node, inputs: list[Value], winner: Winner) -> Sequence[Any]:
        (body,), (count, *initial), search = loop.regions, inputs, markers.KeepingMarkers()
        for value in loop.reads():
            given = _held([self[value]])[0] if value in self.activity else self[value]
            search.values[value] = unwrap(given)

        def trip(index: Any, params: list[Any]) -> list[Any]:
            *state, best = params
            results = search.region(body, [index, *state])
            sides = (index, best) if winner.outcome else (best, index)
            best = apply(elementwise.select, search[winner.test], *sides)
            return [*results[: len(state)], best, *results[len(state) :]]

        starts = [*(search[value] for value in loop.inputs[1:]), unwrap(-1)]
        outputs = list(stage_loop(count, starts, trip, **loop.attrs))
        best = unwrap(outputs.pop(len(initial)))

        def again() -> list[Value]:
            self.values[body.params[0]] = best
            self.nodes(winner.nodes)
            return [self[term] for term in winner.terms.values()]

        unbeaten = [initial[at] for at in winner.terms]
        kept = stage_case(apply(elementwise.less_equal, 0, best), [lambda: unbeaten, again])
        for at, value in zip(winner.terms, kept, strict=True):
            (outputs[at],) = markers.joined(value, outputs[at])
        return outputs

    def splice_tangent(self, node: Node, inputs: list[Value], rule: Tangent) -> Sequence[Any]:
        self.spliced = True
        tangents = [markers.seed(x)[0] for x in inputs[rule.operands]]
        held = _held(inputs)
        (out,) = super().node(node, [unwrap(x) for x in held])
        return markers.joined(rule.jvp(*tangents, wrap(out), *held, **node.attrs), out)

    def splice_jvp(self, node: Node, inputs: list[Value], rule: Jvp) -> Sequence[Any]:
        active = [value in self.activity for value in node.inputs]
        if rule.is_linear(active):
            return super().node(node, inputs)
        self.spliced = True
        seeds = [
            markers.seed(x)[0] if moves else None for x, moves in zip(inputs, active, strict=True)
        ]
        held = _held(inputs)
        results = [wrap(x) for x in super().node(node, [unwrap(x) for x in held])]
        pairs = zip(rule.jvp(seeds, results, *held), results, strict=True)
        return [out if d is None else markers.joined(d, out)[0] for d, out in pairs]

    def splice_custom(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        rule = rule_of(node, self.activity)
        if rule.jvp is not None and not self.follows_rules:
            return self.region(node.regions[0], inputs)
        self.spliced = True
        if rule.jvp is not None:
            assert context.scope is not None
            seeds, start = [markers.seed(x)[0] for x in inputs], len(context.scope.nodes)
            results, tangents = rule.jvp(_held(inputs), seeds)
            trace = RuleTrace(rule.name, context.scope.nodes[start:], list(map(unwrap, seeds)))
            tangents = [
                trace.without_offset(tangent) if output in self.activity else tangent
                for tangent, output in zip(tangents, node.outputs, strict=True)
            ]
            return [markers.joined(*pair)[0] for pair in zip(tangents, results, strict=True)]
        assert rule.forward is not None
        results, residuals, pull = rule.forward(_held(inputs))
        own = len(inputs)
        pullback = markers.Pullback(pull, slice(own), slice(own, own + len(residuals)))
        return markers.pulled(*inputs, *residuals, *results, outputs=len(results), rule=pullback)


def _as_selections(node: Node) -> Sequence[Node]:
    """A test such as `i == 0 or j == 0` without its branches, so that it need not be saved."""
    values = (*node.reads(), *node.outputs)
    if node.primitive is not regions.case or any(is_differentiable(v.type) for v in values):
        return ()
    nodes = convert_ifs(Region((), [node], node.outputs), in_map=True).nodes
    return () if any(each.regions for each in nodes) else nodes


def _replaces_all(node: Node) -> bool:
    if node.primitive is not indexing.update_slice or node.attrs["mode"] != "set" or node.may_fail:
        return False
    return node.inputs[0].type == node.inputs[1].type and set(node.attrs["steps"]) <= {1}


def _held(inputs: Sequence[Value]) -> list[Operand]:
    return [wrap(x) if x.constant is not None else markers.held(x)[0] for x in inputs]


def reruns(node: Node) -> bool:
    """Whether the backward sweep runs the node's body again, and saves nothing from inside."""
    asks = node.primitive is regions.map_ or bool(node.attrs.get("checkpoint"))
    return asks and markers.can_rerun(node.regions[0])
