"""SLP vectorisation: bundles of scalars that loops carry become vectors, if that is less work.

A bundle becomes one tensor with a last axis for its members. Every scalar op is staged as well, for
whatever still reads it, and the rest are then dead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch.analysis.cost import TYPICAL_TRIPS, instructions
from anabranch.analysis.loops import is_loop
from anabranch.analysis.queries import maker, shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.optimise.bundles import Bundle, Bundles, column, is_uniform
from anabranch.passes.rewriting import apply, box, size_operands
from anabranch.primitives import indexing, layout
from anabranch.tracing.replay import Replay, loop_widths
from anabranch.tracing.scopes import standing_for, unwrap
from anabranch.tracing.staging import stage_case, stage_loop
from anabranch.tracing.tensor import constant_value

_LANES = 4  # on a middling machine
_WORTHWHILE = 0.6


def vectorise_scalars(program: Region) -> Region:
    bundles = Bundles(program)
    if not bundles.outputs:
        return program
    packed = remove_harmless_dead_code(_Packer(bundles).program(program))
    return packed if _instructions(packed) < _WORTHWHILE * _instructions(program) else program


def _instructions(region: Region) -> float:
    total = 0.0
    for node in region.nodes:
        if node.regions:
            inside = sum(_instructions(inner) + len(inner.results) for inner in node.regions)
            total += inside * (TYPICAL_TRIPS if is_loop(node) else 1)
        elif node.primitive is layout.concat:
            total += len(node.inputs)
        else:  # a view costs something where it takes one lane out
            total += instructions(node, _LANES) or not any(
                map(shape_of, node.outputs[: node.primitive.view])
            )
    return total


class _Packer(Replay):
    def __init__(self, bundles: Bundles) -> None:
        super().__init__()
        self.bundles = bundles
        self.vectors: dict[Bundle, Value] = {}
        self.starting_with: dict[Value, list[Bundle]] = defaultdict(list)
        for bundle in bundles.found:
            self.starting_with[bundle[0]].append(bundle)

    def has(self, bundle: Bundle) -> bool:
        vector = self.vectors.get(bundle)
        return vector is not None and (vector.constant is not None or bool(vector.scope.entered))

    def vector(self, wanted: Bundle) -> Value:
        pending = [wanted]
        while pending:
            bundle = pending[-1]
            nodes = self.bundles.computed.get(bundle, ())
            operands = list(zip(*(node.inputs for node in nodes), strict=True))
            if self.has(bundle):
                pending.pop()
            elif missing := [b for b in operands if not is_uniform(b) and not self.has(b)]:
                pending += missing
            elif nodes:
                with standing_for(nodes[0]):
                    self.vectors[bundle] = self.compute(nodes[0], operands)
            else:
                self.vectors[bundle] = _gathered([self[value] for value in bundle])
        return self.vectors[wanted]

    def compute(self, node: Node, operands: list[Bundle]) -> Value:
        lanes = len(operands[0])
        if node.primitive.elementwise:
            inputs = [
                self[b[0]] if is_uniform(b) and not shape_of(b[0]) else self.spread(b, node)
                for b in operands
            ]
            result = apply(node.primitive, *inputs, **node.attrs)
            return result if shape_of(result) else apply(layout.broadcast, result, lanes)
        x, bounds = self.vector(operands[0]), [self[value] for value in node.inputs[1:]]
        if node.primitive is layout.reshape:
            return apply(layout.reshape, x, *bounds, lanes)
        rank, steps = len(bounds) // 2, (*node.attrs["steps"], 1)
        return apply(indexing.slice_, x, *bounds[:rank], 0, *bounds[rank:], lanes, steps=steps)

    def spread(self, operand: Bundle, node: Node) -> Value:
        sizes = size_operands(self[node.outputs[0]])
        return apply(layout.broadcast, self.vector(operand), *sizes, len(operand))

    def pack(self, values: Sequence[Value], groups: list[tuple[int, ...]]) -> list[Value]:
        return [
            self[values[at[0]]] if len(at) == 1 else self.vector(column(values, at))
            for at in groups
        ]

    def unpack(self, values: Sequence[Value], groups: list[tuple[int, ...]], parts: Any) -> None:
        for at, part in zip(groups, map(unwrap, parts), strict=True):
            if len(at) == 1:
                self.values[values[at[0]]] = part
                continue
            self.vectors[column(values, at)] = part
            *sizes, _ = size_operands(part)
            for lane, value in enumerate(column(values, at)):
                one = box(part, [*[0] * len(sizes), lane], [*sizes, 1])
                self.values[value] = apply(layout.reshape, one, *sizes)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if not node.regions:
            return super().node(node, inputs)
        read = dict.fromkeys(node.reads())
        for bundle in (bundle for value in read for bundle in self.starting_with.get(value, ())):
            if all(value in read or value.constant is not None for value in bundle):
                self.vector(bundle)  # once, and not in each trip
        packed = self.bundles.outputs.get(node)
        if not packed:
            return super().node(node, inputs)
        taken = {at for positions in packed for at in positions}
        groups = sorted([*packed, *((at,) for at in range(len(node.outputs)) if at not in taken)])

        def run(region: Region) -> list[Value]:
            self.nodes(region.nodes)
            return self.pack(region.results, groups)

        if node.primitive is regions.case:
            outputs = stage_case(inputs[0], [partial(run, branch) for branch in node.regions])
        else:
            (body,), known = node.regions, loop_widths(node)
            carried = [at for at in groups if at[0] < len(known)]

            def trip(index: Any, parts: list[Any]) -> list[Value]:
                self.values[body.params[0]] = unwrap(index)
                self.unpack(body.params[1:], carried, parts)
                return run(body)

            initial, widths = self.pack(node.inputs[1:], carried), [known[at[0]] for at in carried]
            outputs = stage_loop(inputs[0], initial, trip, widths=widths, site=node, **node.attrs)
        self.unpack(node.outputs, groups, outputs)
        return [self[output] for output in node.outputs]


def _gathered(members: list[Value]) -> Value:
    if all(member.constant is not None for member in members):
        return constant_value(np.stack([member.constant for member in members], -1))
    if (evenly_spaced := _slice_holding(members)) is not None:
        return evenly_spaced
    sizes = size_operands(members[0])
    columns = (apply(layout.reshape, member, *sizes, 1) for member in members)
    return apply(layout.concat, *columns, axis=len(sizes))


def _slice_holding(members: list[Value]) -> Value | None:
    """The slice of a vector, such as one off a gradient's tape, whose elements these are."""
    reads = [node for member in members if (node := maker(member, indexing.slice_))]
    if len(reads) < len(members) or any(node.may_fail for node in reads):
        return None
    source = reads[0].inputs[0]
    if shape_of(members[0]) != (1,) or any(node.inputs[0] is not source for node in reads):
        return None
    starts = [int(node.inputs[1].constant) for node in reads]
    step, *other_steps = set(np.diff(starts).tolist())
    if other_steps or not step:
        return None
    row = apply(indexing.slice_, source, starts[0], len(starts), steps=(step,))
    return apply(layout.reshape, row, 1, len(starts))
