"""The forward sweep of reverse mode: the region as it is, saving what the plan says."""

from collections.abc import Sequence
from typing import Any

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType, Type
from anabranch.passes.autodiff.journal import Journal
from anabranch.passes.autodiff.markers import Rerun
from anabranch.passes.autodiff.mirrors import MirroredRegion, Tape
from anabranch.passes.autodiff.residuals import Residuals
from anabranch.passes.legalise.buffers import write_row
from anabranch.primitives import elementwise, indexing, layout
from anabranch.primitives.derivatives import Operand
from anabranch.tracing.lists import List
from anabranch.tracing.replay import loop_widths
from anabranch.tracing.scopes import UNSET, bind, unwrap, wrap
from anabranch.tracing.shapes import filled, sizes
from anabranch.tracing.staging import stage_case, stage_loop


def _element_type(tape: Tape) -> Type:
    if len(tape) == 1:
        return tape[0].type
    count = sum(value.tensor_type.count or 0 for value in tape)
    return TensorType(tape[0].tensor_type.dtype, (count,))


def _pack(items: Sequence[Operand]) -> Operand:
    if len(items) == 1:
        return items[0]
    flat = [bind(layout.reshape, item, unwrap(item).tensor_type.count) for item in items]
    return bind(layout.concat, *flat, axis=0)


def unpack(tape: Tape, element: Operand) -> list[Operand]:
    if len(tape) == 1:
        return [element]
    items, start = [], 0
    for type_ in (value.tensor_type for value in tape):
        part = bind(indexing.slice_, element, start, type_.count, steps=(1,))
        items.append(bind(layout.reshape, part, *type_.shape))
        start += type_.count or 0
    return items


def _overwritten(node: Node, inputs: Sequence[Value]) -> Operand:
    x, update, *place = inputs
    if node.primitive is indexing.scatter:
        return bind(indexing.gather, x, *place, wrap=node.attrs["wrap"])
    return bind(indexing.slice_, x, *place, *sizes(wrap(update)), steps=node.attrs["steps"])


class ForwardSweep(Rerun):
    """Afterwards `exported` holds each such value with an axis for every loop around it."""

    def __init__(self, plan: Residuals, quiet: bool, journal: Journal | None) -> None:
        super().__init__(quiet, journal)
        self.plan = plan
        self.exported: dict[Value, Operand] = {}
        self.tapes = {tape: List.empty(_element_type(tape)) for tape in plan.root.all_tapes}

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Value]:
        mirror = self.plan.mirrors.get(region)
        if mirror is None:
            return super().region(region, arguments)
        self.values.update(zip(region.params, map(unwrap, arguments), strict=True))
        self.measure(region.params)
        for node in region.nodes:
            self.nodes([node])
            self.measure(node.outputs)
        for tape in mirror.tapes:
            self.tapes[tape] = self.tapes[tape].append(_pack([wrap(self[v]) for v in tape]))
        self.exported.update((value, self[value]) for value in mirror.exported)
        return [self[result] for result in region.results]

    def measure(self, values: Sequence[Value]) -> None:
        for value in values:
            self.nodes(self.plan.measures.get(value, ()))

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node in self.plan.overwritten:
            self.values[self.plan.overwritten[node]] = unwrap(_overwritten(node, inputs))
        if not self.plan.is_mirrored(node):
            return super().node(node, inputs)
        mirrors = [self.plan.mirrors[region] for region in node.regions]
        if node.primitive is regions.case:
            return self.saving_case(node, inputs[0], mirrors)
        return self.saving_loop(node, inputs[0], inputs[1:], mirrors[0])

    def saving_case(self, node: Node, index: Value, mirrors: list[MirroredRegion]) -> Sequence[Any]:
        before = {tape: self.tapes[tape] for mirror in mirrors for tape in mirror.all_tapes}
        exported = [(mirror, value) for mirror in mirrors for value in mirror.all_exported]

        def branch(mirror: MirroredRegion) -> Any:
            def run() -> list[Any]:
                self.tapes.update(before)
                results = self.region(mirror.region)
                saved = [self.exported[v] if home is mirror else UNSET for home, v in exported]
                return [*results, *(self.tapes[tape] for tape in before), *saved]

            return run

        outputs = iter(stage_case(index, [branch(mirror) for mirror in mirrors]))
        results = [next(outputs) for _ in node.outputs]
        self.tapes.update(zip(before, outputs, strict=False))
        self.exported.update((value, next(outputs)) for _, value in exported)
        return results

    def saving_loop(
        self, node: Node, count: Value, initial: list[Value], mirror: MirroredRegion
    ) -> Sequence[Any]:
        own, tapes, tested = len(initial), mirror.all_tapes, node.attrs["tested"]
        fixed = {v: s for v, s in mirror.stacks.items() if s.tensor_type.shape[0] is not None}
        padded = fixed if node.inputs[0].constant is None else {}
        stacked = [value for value in mirror.all_exported if value not in padded]

        def body(index: Any, carried: list[Operand]) -> list[Any]:
            self.tapes.update(zip(tapes, carried[own:], strict=False))
            results = self.region(mirror.region, [index, *carried[:own]])
            state: list[Operand] = [self.tapes[tape] for tape in tapes]
            for value, buffer in zip(padded, carried[own + len(tapes) :], strict=False):
                state.append(write_row(buffer, index, wrap(unwrap(self.exported[value]))))
            state += [bind(elementwise.add, index, 1)] if tested else []
            return results[:own] + state + results[own:] + [self.exported[v] for v in stacked]

        types = (stack.tensor_type for stack in padded.values())
        buffers = [filled(type_.shape, 0, type_.dtype) for type_ in types]
        starts = [*initial, *(self.tapes[tape] for tape in tapes), *buffers, *[unwrap(0)] * tested]
        outputs = iter(stage_loop(count, starts, body, widths=loop_widths(node), **node.attrs))
        results = [next(outputs) for _ in initial]
        self.tapes.update(zip(tapes, outputs, strict=False))
        self.exported.update(zip(padded, outputs, strict=False))
        if tested:
            self.values[self.plan.trips[node]] = unwrap(next(outputs))
        results += [next(outputs) for _ in node.outputs[own:]]
        self.exported.update(zip(stacked, outputs, strict=True))
        self.values.update((stack, unwrap(self.exported[v])) for v, stack in mirror.stacks.items())
        return results
