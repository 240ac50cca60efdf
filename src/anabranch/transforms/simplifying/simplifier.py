"""One replay that removes needless control flow, applies the identities and folds constants."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Failure
from anabranch.ir.types import BOOL, INT64, TensorType
from anabranch.ops.primitives import elementwise, indexing, layout, regions
from anabranch.ops.replay import loop_widths
from anabranch.ops.staging import stage_loop, stage_map
from anabranch.ops.tracing import FOLDED_ELEMENTS, evaluate, standing_for, unwrap
from anabranch.transforms.rewriting import Rewrite, apply, maker, scalar, size_operands
from anabranch.transforms.simplifying.algebra import simplified
from anabranch.transforms.simplifying.aliases import Aliases, can_stand_for
from anabranch.transforms.simplifying.counting import Counter, Outside, find_counters, trips_by_test

# How many nodes deep a loop's limit or step may be computed inside its body.
_LIMIT_DEPTH = 5
_SHORT_LOOP = 1 << 24


def simplify_nodes(program: Region) -> Region:
    return _Simplifier(program).program(program)


class _Simplifier(Rewrite):
    def __init__(self, program: Region) -> None:
        super().__init__()
        self.aliases = Aliases(program)
        self.folded: dict[Hashable, Value | None] = {}
        self.counts: dict[Value, Value] = {}  # the count of each new loop, by its index

    def operation(self, node: Node, inputs: list[Value]) -> Value:
        equal = self.fold(node, inputs) or self.index_itself(node, inputs)
        return equal or simplified(node.primitive, inputs, node.attrs)

    def index_itself(self, node: Node, inputs: list[Value]) -> Value | None:
        """A loop's index, where its count shows that a check or a narrower type leaves it be."""
        if node.primitive is indexing.checked_index:
            index, limit = inputs
        elif node.primitive is elementwise.convert and node.attrs["dtype"] == INT64:
            narrowing = maker(inputs[0], elementwise.convert)
            if narrowing is None or inputs[0].tensor_type.dtype.kind not in "iu":
                return None
            highest = min(np.iinfo(inputs[0].tensor_type.dtype).max, regions.UNBOUNDED)
            index, limit = narrowing.inputs[0], unwrap(highest)
        else:
            return None
        count = self.counts.get(index)
        if count is None or count.constant is None or limit.constant is None:
            return index if count is limit else None
        return index if count.constant <= limit.constant else None

    def fold(self, node: Node, inputs: list[Value]) -> Value | None:
        """Evaluates an op on large constants, unless that would make a larger one."""
        if node.primitive.effect or any(value.constant is None for value in inputs):
            return None
        room = sum(value.constant.size for value in inputs)
        if room <= FOLDED_ELEMENTS:
            return None
        type_ = node.primitive.infer(*inputs, **node.attrs)
        if not isinstance(type_, TensorType) or type_.count is None or type_.count > room:
            return None
        key = node, *inputs
        if key not in self.folded:
            try:
                self.folded[key] = evaluate(node.primitive, inputs, node.attrs, type_)
            except Failure:
                self.folded[key] = None  # it must fail only if control reaches it
        return self.folded[key]

    def call(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        return self.region(node.regions[0], inputs)

    def case(self, node: Node, index: Value) -> Sequence[Any]:
        if index.constant is not None or len(node.regions) == 1:
            number = 0 if index.constant is None else int(index.constant)
            branch = node.regions[number if 0 <= number < len(node.regions) else -1]
            if _keeps_list_types(branch.results, node.outputs):
                return self.region(branch)
        outputs = super().case(node, index)
        self.values.update(zip(node.outputs, map(unwrap, outputs), strict=True))
        return [self[self.aliases[output]] for output in node.outputs]

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        (body,), tested = node.regions, node.attrs.get("tested", False)
        self.values.update(zip(body.params[1:], initial, strict=True))
        counters = {} if node.primitive is regions.map_ else self.counters(node, initial)
        goes_on = None
        if tested:
            allowed = trips_by_test(node, initial[0], counters, self.aliases, self.outside(body))
            if initial[0].constant is not None and not initial[0].constant:
                allowed = unwrap(0)
            if allowed is not None:
                goes_on = apply(elementwise.less, count, allowed)
                endless = count.constant == regions.UNBOUNDED
                count = allowed if endless else apply(elementwise.minimum, count, allowed)
        if count.constant == 0 and _keeps_list_types(initial, node.outputs):
            outputs = [*initial, *map(_no_rows, node.outputs[len(initial) :])]
        else:
            outputs = self.trips(node, count, initial, counters, tested and goes_on is None)
        return outputs if goes_on is None else [goes_on, *outputs[1:]]

    def counters(self, node: Node, initial: list[Value]) -> dict[int, Counter]:
        return find_counters(node, initial, self.aliases, self.outside(node.regions[0]))

    def trips(
        self,
        node: Node,
        count: Value,
        initial: list[Value],
        counters: dict[int, Counter],
        tested: bool,
    ) -> list[Any]:
        """Stages the loop. Its body reads what follows from the index without carrying it."""
        (body,) = node.regions
        fixed = {at: initial[at] for at, p in enumerate(body.params[1:]) if p in self.aliases}
        dropped = {at for at in fixed if node.outputs[at] in self.aliases}
        if node.attrs.get("tested") and not tested:
            fixed[0] = scalar(True, BOOL)
            dropped.add(0)
        # A longer loop may be meant to take time, as in a test of timeouts, so it is left to run.
        if not tested and count.constant is not None and count.constant <= _SHORT_LOOP:
            dropped.update(counters)
        kept = [at for at in range(len(initial)) if at not in dropped]

        def derived(done: Value) -> dict[int, Any]:
            return fixed | {at: counter.after(done) for at, counter in counters.items()}

        def trip(index: Any, carried: Sequence[Any]) -> list[Value]:
            done, own = unwrap(index), dict(zip(kept, map(unwrap, carried), strict=True))
            self.counts[done] = count
            if node.attrs.get("reverse") and counters:
                done = apply(elementwise.subtract, apply(elementwise.subtract, count, 1), done)
            seen = own | derived(done)
            results = self.region(body, [index, *(seen[at] for at in range(len(initial)))])
            for at in own.keys() & fixed.keys():
                results[at] = own[at]
            for at in sorted(own.keys() & counters.keys()):
                results[at] = apply(elementwise.add, own[at], counters[at].step)
            return [*(results[at] for at in kept), *results[len(initial) :]]

        inputs = [initial[at] for at in kept]
        if count.constant == 1 and not tested and _keeps_list_types(initial, node.outputs):
            outputs: list[Any] = trip(0, inputs)
            rows = outputs[len(kept) :]
            outputs[len(kept) :] = [apply(layout.reshape, r, 1, *size_operands(r)) for r in rows]
        elif node.primitive is regions.map_:
            outputs = stage_map(count, inputs, trip, site=node)
        else:
            widths, attrs = loop_widths(node), node.attrs | {"tested": tested}
            widths = [widths[at] for at in kept]
            outputs = stage_loop(count, inputs, trip, widths=widths, site=node, **attrs)
        last = derived(count) | dict(zip(kept, outputs, strict=False))
        return [*(last[at] for at in range(len(initial))), *outputs[len(kept) :]]

    def outside(self, body: Region) -> Outside:
        visible = {self.aliases[value]: value for value in body.captures}
        visible |= {self.aliases[p]: p for p in body.params if p in self.aliases}

        def before_loop(value: Value, depth: int = _LIMIT_DEPTH) -> Value | None:
            value = self.aliases[value]
            if value.constant is not None or value in visible:
                return self[visible.get(value, value)]
            node = value.node
            if (
                node is None
                or not depth
                or node.has_effects
                or node.may_fail
                or len(node.inputs) > 5
            ):
                return None
            inputs = [before_loop(operand, depth - 1) for operand in node.inputs]
            if None in inputs:
                return None
            with standing_for(node):
                return self.operation(node, [operand for operand in inputs if operand])

        return before_loop


def _keeps_list_types(sources: Sequence[Value], values: Sequence[Value]) -> bool:
    return all(can_stand_for(source, value) for source, value in zip(sources, values, strict=False))


def _no_rows(stacked: Value) -> Value:
    type_ = stacked.tensor_type
    shape = [size or 0 for size in type_.known_shape[1:]]
    return apply(layout.broadcast, scalar(0, type_.dtype), 0, *shape)
