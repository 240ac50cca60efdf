"""Scalar replacement of aggregates: tensors of a few elements become scalars, kept in registers.

Such a tensor is held as a list of scalars for as long as ops with known positions work on it,
through loops and branches too. It is put together only where another op needs it whole.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.analysis.queries import shape_of
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import BOOL, TensorType, is_float
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import Rewrite, apply, box, scalar
from anabranch.passes.simplify.algebra import simplified
from anabranch.primitives import elementwise, indexing, layout, reductions
from anabranch.tracing.replay import loop_widths
from anabranch.tracing.scopes import standing_for, unwrap
from anabranch.tracing.staging import stage_case, stage_loop
from anabranch.tracing.tensor import constant_value

_MOST_ELEMENTS = 4
_COMBINE = {
    "sum": elementwise.add,
    "prod": elementwise.multiply,
    "max": elementwise.maximum,
    "min": elementwise.minimum,
}


def scalarise(program: Region) -> Region:
    """Leaves alone a program with no control flow, or nothing to gain."""
    if not any(node.regions for node in program.nodes) or not any(
        _is_tiny(value) and value.tensor_type.rank and (node.regions or node.primitive.elementwise)
        for node in program.walk()
        for value in node.outputs
    ):
        return program
    return remove_harmless_dead_code(_Scalariser(program).program(program))


def _is_tiny(value: Value) -> bool:
    return isinstance(value.type, TensorType) and 0 < (value.type.count or 0) <= _MOST_ELEMENTS


class _Scalariser(Rewrite):
    def __init__(self, program: Region) -> None:
        super().__init__()
        self.parts: dict[Value, list[Value]] = {}
        # What is indexed at run time is better off in memory.
        self.indexed: set[Value] = set()
        for node in program.walk():
            if (node.primitive.reads_part or node.primitive.update) and node.may_fail:
                self.indexed.update(node.inputs[:1], node.outputs if node.primitive.update else ())

    def __getitem__(self, value: Value) -> Value:
        if value not in self.parts:
            return super().__getitem__(value)
        return _assembled(self.parts[value], shape_of(value))

    def elements(self, value: Value) -> list[Value]:
        if value in self.parts:
            return self.parts[value]
        whole, shape = self[value], shape_of(value)
        if not shape:
            return [whole]
        ones = [1] * len(shape)
        return [apply(layout.reshape, box(whole, at, ones)) for at in np.ndindex(shape)]

    def define(self, value: Value, elements: Sequence[Any]) -> None:
        if shape_of(value):
            self.parts[value] = list(map(unwrap, elements))
        else:
            self.values[value] = unwrap(elements[0])

    def nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            with standing_for(node):
                if node.primitive is regions.case:
                    self.split_case(node)
                elif node.primitive is regions.loop:
                    self.split_loop(node)
                elif (elements := self.compute(node)) is not None:
                    self.define(node.outputs[0], elements)
                else:
                    super().nodes([node])

    def compute(self, node: Node) -> list[Value] | None:
        """The elements of the node's result, if they can be found one by one."""
        values = (*node.inputs, *node.outputs)
        if node.regions or not all(map(_is_tiny, values)) or not any(map(shape_of, values)):
            return None
        if node.primitive.elementwise:
            operands = [self.elements(value) for value in node.inputs]
            return [
                simplified(node.primitive, [each[at % len(each)] for each in operands], node.attrs)
                for at in range(node.outputs[0].tensor_type.count or 0)
            ]
        if node.may_fail:
            return None
        if node.inputs[node.primitive.moves]:
            return self.moved(node)
        if node.primitive is reductions.reduce:
            x, axes = node.inputs[0], node.attrs["axes"]
            grid = np.moveaxis(self.grid(x), axes, range(-len(axes), 0))
            rows = grid.reshape(node.outputs[0].tensor_type.count or 0, -1)
            return [combined(node.attrs["kind"], list(row)) for row in rows]
        if node.primitive is reductions.matmul and node.inputs[0].tensor_type.rank == 2:
            a, b = map(self.grid, node.inputs)
            times = functools.partial(apply, elementwise.multiply)
            return [combined("sum", list(map(times, row, column))) for row in a for column in b.T]
        return None

    def grid(self, value: Value) -> np.ndarray[Any, Any]:
        return np.array(self.elements(value), object).reshape(shape_of(value))

    def moved(self, node: Node) -> list[Value]:
        """The op's own kernel shows where each element goes."""
        held = node.inputs[node.primitive.moves]
        bounds = [value.constant for value in node.inputs[len(held) :]]
        grids = [self.grid(value) for value in held]
        if node.attrs.get("mode") == "add":
            old = indexing.slice_.evaluate(
                grids[0], *bounds, *grids[1].shape, steps=node.attrs["steps"]
            )
            sums = [
                apply(elementwise.add, *pair) for pair in zip(old.flat, grids[1].flat, strict=True)
            ]
            grids[1] = np.array(sums, object).reshape(old.shape)
            return list(
                node.primitive.evaluate(*grids, *bounds, **node.attrs | {"mode": "set"}).flat
            )
        return list(node.primitive.evaluate(*grids, *bounds, **node.attrs).flat)

    def splits(self, *values: Value) -> bool:
        return all(_is_tiny(value) and value not in self.indexed for value in values)

    def spread(self, values: Sequence[Value], split: Sequence[bool]) -> list[Value]:
        pairs = zip(values, split, strict=True)
        return [part for v, apart in pairs for part in (self.elements(v) if apart else [self[v]])]

    def gather(self, values: Sequence[Value], split: Sequence[bool], parts: Sequence[Any]) -> None:
        remaining = iter(parts)
        for value, apart in zip(values, split, strict=True):
            if apart:
                self.define(value, [next(remaining) for _ in range(value.tensor_type.count or 0)])
            else:
                self.values[value] = unwrap(next(remaining))

    def split_case(self, node: Node) -> None:
        columns = zip(node.outputs, *(branch.results for branch in node.regions), strict=True)
        split = [self.splits(*column) for column in columns]

        def run(branch: Region) -> list[Value]:
            self.nodes(branch.nodes)
            return self.spread(branch.results, split)

        branches = [functools.partial(run, branch) for branch in node.regions]
        self.gather(node.outputs, split, stage_case(self[node.inputs[0]], branches))

    def split_loop(self, node: Node) -> None:
        (body,), carried = node.regions, len(node.inputs) - 1
        split = [self.splits(*pair) for pair in zip(body.params[1:], body.results, strict=False)]
        with_rows = split + [False] * (len(node.outputs) - carried)

        def trip(index: Any, parts: Sequence[Any]) -> list[Value]:
            self.gather(body.params, [False, *split], [index, *parts])
            self.nodes(body.nodes)
            return self.spread(body.results, with_rows)

        widths = [
            width
            for width, param, apart in zip(loop_widths(node), body.params[1:], split, strict=True)
            for _ in range((param.tensor_type.count or 0) if apart else 1)
        ]
        count, initial = self[node.inputs[0]], self.spread(node.inputs[1:], split)
        outputs = stage_loop(count, initial, trip, widths=widths, site=node, **node.attrs)
        self.gather(node.outputs, with_rows, outputs)


def _assembled(elements: list[Value], shape: tuple[int, ...]) -> Value:
    if all(element.constant is not None for element in elements):
        return constant_value(np.array([element.constant for element in elements]).reshape(shape))
    if all(element is elements[0] for element in elements):
        return apply(layout.broadcast, elements[0], *shape)
    joined = apply(layout.concat, *(apply(layout.reshape, item, 1) for item in elements), axis=0)
    return apply(layout.reshape, joined, *shape)


def combined(kind: str, terms: list[Value]) -> Value:
    dtype, combine = terms[0].tensor_type.dtype, _COMBINE[kind]
    if dtype == BOOL:
        combine = elementwise.bitwise_or if kind == "max" else elementwise.bitwise_and
    if kind == "sum" and is_float(dtype):
        terms = [scalar(0, dtype), *terms]  # a sum of negative zeros is positive
    return functools.reduce(functools.partial(apply, combine), terms)
