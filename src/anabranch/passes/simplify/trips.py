"""Stages a simplified loop, which carries only what changes and does not follow from its index."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from anabranch.analysis.aliases import keep_list_types
from anabranch.ir import regions
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import BOOL, TensorType
from anabranch.passes.rewriting import apply, scalar, sequence_of, size_operands
from anabranch.passes.simplify.counting import Counter
from anabranch.passes.simplify.filling import NotFilledInOrderError
from anabranch.primitives import elementwise, layout
from anabranch.tracing.replay import loop_widths
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_loop, stage_map

if TYPE_CHECKING:
    from anabranch.passes.simplify.simplifier import Simplifier

_SHORT_LOOP = 1 << 24


class LoopSimplifier:
    """Carried values are known by their positions in the old loop, `node`."""

    def __init__(
        self,
        simplifier: Simplifier,
        node: Node,
        count: Value,
        initial: list[Value],
        counters: dict[int, Counter],
        tested: bool,
    ) -> None:
        self.simplifier, self.node, self.count = simplifier, node, count
        self.initial, self.counters, self.tested = initial, counters, tested
        (self.body,), aliases = node.regions, simplifier.aliases
        self.fixed = {at: initial[at] for at, p in enumerate(self.body.params[1:]) if p in aliases}
        dropped = {at for at in self.fixed if node.outputs[at] in aliases}
        if node.attrs.get("tested") and not tested:
            self.fixed[0] = scalar(True, BOOL)
            dropped.add(0)
        # A longer loop may be meant to take time, as in a test of timeouts, so it is left to run.
        if not tested and count.constant is not None and count.constant <= _SHORT_LOOP:
            dropped.update(counters)
        self.kept = [at for at in range(len(initial)) if at not in dropped]
        self.blank_lengths: dict[int, Value] = {}
        # The last trace's findings: the lists whose elements are stacked after the loop's own
        # rows, and for each row of either kind, the tensor that it only copies.
        self.stacked_lists: list[int] = []
        self.copied: list[Value | None] = []

    def stage(self) -> list[Value]:
        """What replaces the old loop's outputs."""
        node, own = self.node, len(self.node.outputs) - len(self.initial)
        is_single = self.count.constant == 1 and not self.tested
        if is_single and keep_list_types(self.initial, node.outputs):
            outputs = self.trip(0, [self.initial[at] for at in self.kept])
            rows = [
                apply(layout.reshape, x, 1, *size_operands(x)) for x in outputs[len(self.kept) :]
            ]
        else:
            outputs = list(map(unwrap, self.loop()))
            pairs = zip(self.copied, outputs[len(self.kept) :], strict=True)
            rows = [source or stacked for source, stacked in pairs]
        last = self.derived(self.count) | dict(zip(self.kept, outputs, strict=False))
        for at, stacked in zip(self.stacked_lists, rows[own:], strict=True):
            self.simplifier.fillings.record(last[at], stacked, self.count, self.blank_lengths[at])
        return [*(last[at] for at in range(len(self.initial))), *rows[:own]]

    def loop(self) -> list[Any]:
        node, inputs = self.node, [self.initial[at] for at in self.kept]
        if node.primitive is regions.map_:
            return stage_map(self.count, inputs, self.trip, site=node)
        attrs: dict[str, Any] = node.attrs | {"tested": self.tested}
        all_widths = loop_widths(node)
        widths = [all_widths[at] for at in self.kept]
        while True:
            self.blank_lengths = self.simplifier.fillings.candidates(self.body, self.initial)
            with suppress(NotFilledInOrderError):
                return stage_loop(self.count, inputs, self.trip, widths=widths, site=node, **attrs)

    def derived(self, done: Value) -> dict[int, Value]:
        return self.fixed | {at: counter.after(done) for at, counter in self.counters.items()}

    def trip(self, index: Any, carried: Sequence[Any]) -> list[Value]:
        index, own = unwrap(index), dict(zip(self.kept, map(unwrap, carried), strict=True))
        fillings, reverse, done = self.simplifier.fillings, self.node.attrs.get("reverse"), index
        if index.constant is None:
            self.simplifier.indices.ranges.enter_loop(index, self.count, self.node)
        for at, length in self.blank_lengths.items():
            fillings.assume(own[at], index, None if reverse else length)
        if reverse and self.counters:
            done = apply(elementwise.subtract, apply(elementwise.subtract, self.count, 1), index)
        seen = own | self.derived(done)
        arguments = [index, *(seen[at] for at in range(len(self.initial)))]
        results = self.simplifier.region(self.body, arguments)
        for at, param in own.items():
            if at in self.counters:
                results[at] = apply(elementwise.add, param, self.counters[at].step)
            elif at in self.fixed:
                results[at] = param

        rows, self.stacked_lists = results[len(self.initial) :], []
        may_stack = not self.tested and self.count.constant != regions.UNBOUNDED
        for at in self.blank_lengths:
            element = fillings.confirm(self.body.params[at + 1], own[at], results[at])
            if (
                may_stack
                and isinstance(element.type, TensorType)
                and element.type.count is not None
            ):
                self.stacked_lists.append(at)
                rows.append(element)
        self.copied = [self.source_of(row, index) for row in rows]
        return [*(results[at] for at in self.kept), *rows]

    def source_of(self, row: Value, index: Value) -> Value | None:
        sequence = sequence_of(row, index, self.count)
        if sequence is None or sequence.scope is index.scope:
            return None
        return sequence if sequence.tensor_type.shape[1:] == row.tensor_type.shape else None
