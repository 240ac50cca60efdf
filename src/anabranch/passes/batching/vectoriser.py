"""Vectorises a map's body, control flow included: each element still follows its own path.

Where elements part ways, a light branch or loop runs under a mask, and is skipped if no element
takes it. A heavy branch runs once, on just the elements that take it, gathered together. A heavy
loop runs element by element. The map's totals are cells, so branches add to them one after another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from anabranch.analysis.loops import is_long_float32_sum
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import is_bool
from anabranch.passes.batching import rules
from anabranch.passes.batching.axis import Batch, any_of, both, permuted, positions_of
from anabranch.passes.batching.divergence import Divergence
from anabranch.passes.batching.grouped_products import grouped_product
from anabranch.passes.simplify.algebra import simplified
from anabranch.primitives import elementwise, indexing, reductions
from anabranch.tracing.cells import Cell
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import UNSET, bind, unwrap, wrap
from anabranch.tracing.shapes import filled, row, sizes, widen_indices
from anabranch.tracing.staging import stage_case, stage_loop, stage_map
from anabranch.tracing.tensor import Tensor

_UNGUARDED_NODES = 12  # a branch this short is quicker to run than to ask whether anyone needs it


class Vectoriser(Replay):
    def __init__(
        self,
        outer: Replay,
        divergence: Divergence,
        batch: Batch,
        totals: Sequence[Any],
        is_heavy: Callable[[Node], bool],
    ) -> None:
        super().__init__()
        self.values.update((value, outer[value]) for value in divergence.body.captures)
        self.divergence, self.batch, self.is_heavy = divergence, batch, is_heavy
        self.group: set[Node] | None = (
            None  # the nodes of the branch being run on gathered elements
        )
        self.cells = [Cell(total) for total in totals]

    def run(self) -> list[Any]:
        """The totals, and then each stacked output's rows."""
        body, batch = self.divergence.body, self.batch
        self.values[body.params[0]] = unwrap(bind(elementwise.add, batch.positions(), batch.start))
        self.nodes(body.nodes)
        rows = [batch.to_first(self.full(result)) for result in body.results[len(self.cells) :]]
        return [cell.read() for cell in self.cells] + rows

    def operand(self, value: Value) -> rules.Operand:
        return rules.Operand(wrap(self[value]), value in self.divergence.varying)

    def full(self, value: Value) -> Tensor:
        return rules.full(self.batch, self.operand(value))

    def passed(self, values: Sequence[Value], targets: Sequence[Value]) -> list[Any]:
        """`values` in the form of the parameters or outputs that they flow into."""
        varying, totals = self.divergence.varying, self.divergence.totals
        return [
            UNSET if target in totals else self.full(value) if target in varying else self[value]
            for value, target in zip(values, targets, strict=True)
        ]

    def results(self, region: Region, arguments: Sequence[Any], targets: Any) -> list[Any]:
        self.region(region, arguments)
        return self.passed(region.results, targets)

    @contextmanager
    def as_batch(self, batch: Batch) -> Iterator[None]:
        outer, self.batch = self.batch, batch
        yield
        self.batch = outer

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.primitive is regions.case:
            return self.branch(node)
        if node.regions:
            return self.repeat(node)
        if any(value in self.divergence.totals for value in node.inputs):
            self.add_to_total(node)
            return [UNSET]
        if not any(value in self.divergence.varying for value in node.inputs):
            return super().node(node, inputs)
        matrix = self.divergence.picked_by(node)
        if matrix and not self.batch.is_last and self.is_at_hand(self.divergence.picks[matrix][0]):
            return [grouped_product(self, node, matrix)]
        if self.reads_in_one_piece(node):
            (start,) = (value for value in node.inputs if value in self.divergence.varying)
            first, step = self.first(start), self.divergence.steps[start]
            operands = [*map(self.operand, node.inputs)]
            return [rules.contiguous_slice(self.batch, node, operands, first, step)]
        result = rules.apply(self.batch, node, [*map(self.operand, node.inputs)])
        return result if node.primitive.multiple_results else [result] * len(node.outputs)

    def reads_in_one_piece(self, node: Node) -> bool:
        divergence, batch = self.divergence, self.batch
        is_shared = node.primitive is indexing.slice_ and node.inputs[0] not in divergence.varying
        if not is_shared or batch.start is None or not divergence.is_contiguous(node):
            return False
        return batch.mask is None or divergence.is_in_range(node)

    def first(self, value: Value) -> Tensor:
        """What an integer with an affine form is in the first element."""
        form, index = self.divergence.forms[value], self.divergence.body.params[0]
        total = unwrap(form.constant)
        for atom, factor in form.terms.items():
            assert isinstance(atom, Value)
            term = unwrap(self.batch.start) if atom is index else self[atom]
            term = simplified(elementwise.multiply, [term, unwrap(factor)], {})
            total = simplified(elementwise.add, [total, term], {})
        return wrap(total)

    def add_to_total(self, node: Node) -> None:
        cell = self.cells[self.divergence.totals[node.outputs[0]]]
        others = [value for value in node.inputs if value not in self.divergence.totals]
        summed = partial(self.summed, others[0])
        cell.write(
            rules.add_into(self.batch, node, cell.read(), [*map(self.operand, others)], summed)
        )

    def summed(self, value: Value) -> Tensor:
        """The sum over the elements. Of matrix products, it never builds one for each element."""
        maker = self.divergence.makers.get(value)
        if maker is not None and value in self.divergence.varying and self.is_at_hand(maker):
            source, *others = maker.inputs
            if maker.primitive is reductions.matmul and value.tensor_type.rank == 2:
                return rules.summed_product(self.batch, *map(self.full, maker.inputs))
            if maker.primitive.rearranges:
                others = [self[other] for other in others]
                return bind(maker.primitive, self.summed(source), *others, **maker.attrs)
        return self.batch.total(self.full(value))

    def is_at_hand(self, node: Node) -> bool:
        """Whether a node's operands hold the present batch, and not one it was gathered from."""
        return self.group is None or node in self.group

    # Branches

    def branch(self, node: Node) -> Sequence[Any]:
        selector = wrap(self[node.inputs[0]])
        if not self.divergence.diverges(node):
            branches = [partial(self.results, region, [], node.outputs) for region in node.regions]
            return stage_case(selector, branches)
        outputs = [
            UNSET
            if output in self.divergence.totals
            else filled(
                self.batch.put(output.tensor_type.shape, self.batch.size),
                0,
                output.tensor_type.dtype,
            )
            for output in node.outputs
        ]
        run = self.gathered if self.is_heavy(node) and not self.batch.is_last else self.masked
        for number, region in enumerate(node.regions):
            takes = both(self.batch.mask, _takes(selector, number, len(node.regions)))
            taken = partial(run, node, region, takes, outputs)
            is_harmless = not any(each.may_fail for each in region.nodes)
            if is_harmless and len(region.nodes) <= _UNGUARDED_NODES and run == self.masked:
                outputs = taken()
            else:
                outputs = stage_case(any_of(takes), [partial(list, outputs), taken])
        return outputs

    def masked(self, node: Node, region: Region, takes: Tensor, outputs: Any) -> list[Any]:
        with self.as_batch(self.batch.under(takes)):
            return self.merged(takes, self.results(region, [], node.outputs), outputs)

    def merged(self, mask: Tensor, new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
        pairs = zip(new, old, strict=True)
        return [UNSET if a is UNSET else self.batch.choose(mask, a, b) for a, b in pairs]

    def gathered(self, node: Node, region: Region, takes: Tensor, outputs: Any) -> list[Any]:
        chosen = positions_of(takes)
        whole = {
            value: self[value] for value in region.captures if value in self.divergence.varying
        }
        for value, tensor in whole.items():
            self.values[value] = unwrap(bind(indexing.gather, tensor, chosen, wrap=False))
        outer, self.group = self.group, set(region.walk())
        with self.as_batch(Batch(sizes(chosen)[0], is_last=False)):
            results = self.results(region, [], node.outputs)
        self.group = outer
        self.values.update(whole)
        return [
            UNSET
            if new is UNSET
            else bind(indexing.scatter, old, new, chosen, mode="set", wrap=False)
            for new, old in zip(results, outputs, strict=True)
        ]

    # Loops

    def repeat(self, node: Node) -> Sequence[Any]:
        (body,), carried = node.regions, len(node.inputs) - 1
        if self.divergence.diverges(node):
            has_totals = any(value in self.divergence.totals for value in node.outputs)
            if self.is_heavy(node) and self.batch.mask is None and not has_totals:
                return self.one_by_one(node)
            return self.masked_loop(node)
        targets = [*body.params[1:], *node.outputs[carried:]]
        stage = self.inner_map if is_long_float32_sum(node) else stage_loop
        outputs = stage(
            self[node.inputs[0]],
            self.passed(node.inputs[1:], body.params[1:]),
            lambda index, values: self.results(body, [index, *values], targets),
            site=node,
            **node.attrs,
        )
        for at in range(carried, len(outputs)):
            if node.outputs[at] in self.divergence.varying and not self.batch.is_last:
                outputs[at] = permuted(outputs[at], [1, 0, *range(2, outputs[at].ndim)])
        return outputs

    def inner_map(self, count: Value, initial: list[Any], body: Any, site: Node) -> list[Any]:
        """It stays a map, whose sums are blocked, and so carries the batch's totals itself."""
        cells, own = self.cells, len(self.cells)

        def element(index: Tensor, totals: list[Any]) -> list[Any]:
            self.cells = [Cell(total) for total in totals[:own]]
            results = body(index, totals[own:])
            return [*(cell.read() for cell in self.cells), *results]

        outputs = stage_map(count, [*(cell.read() for cell in cells), *initial], element, site)
        self.cells = cells
        for cell, total in zip(cells, outputs, strict=False):
            cell.write(total)
        return outputs[own:]

    def masked_loop(self, node: Node) -> Sequence[Any]:
        (body,), count = node.regions, self.operand(node.inputs[0])
        is_bounded = node.inputs[0].constant != regions.UNBOUNDED
        initial, shared = self.passed(node.inputs[1:], body.params[1:]), 0
        if self.batch.mask is None and self.divergence.counts_evenly(node):
            # The trips that every element makes need no mask, and so read whole vectors.
            shared = bind(reductions.reduce, count.tensor, axes=(0,), kind="min")
            initial = stage_loop(
                shared,
                initial,
                lambda at, values: self.results(body, [at, *values], body.params[1:]),
            )

        def going_on(active: Tensor | None, done: Any, values: Sequence[Any]) -> list[Any]:
            if node.attrs.get("tested"):
                active = both(active, values[0])
            if is_bounded:
                active = both(active, bind(elementwise.less, done, rules.full(self.batch, count)))
            assert active is not None
            return [any_of(active), active, *values]

        def trip(done: Tensor, state: list[Any]) -> list[Any]:
            _, active, *values = state
            index = done = wrap(simplified(elementwise.add, [unwrap(done), unwrap(shared)], {}))
            following = bind(elementwise.add, done, 1)
            if node.attrs.get("reverse"):
                index = bind(elementwise.subtract, count.tensor, following)
            with self.as_batch(self.batch.under(active)):
                results = self.results(body, [index, *values], body.params[1:])
            # What nothing reads after the loop may run on in the elements that have finished.
            kept = [
                self.merged(active, [new], [old])[0] if output in self.divergence.read else new
                for new, old, output in zip(results, values, node.outputs, strict=True)
            ]
            return going_on(active, following, kept)

        initial = going_on(self.batch.mask, shared, initial)
        return stage_loop(regions.UNBOUNDED, initial, trip, tested=True, site=node)[2:]

    def one_by_one(self, node: Node) -> Sequence[Any]:
        def element(index: Tensor, _: list[Any]) -> Sequence[Any]:
            alone = Replay()
            for value in node.reads():
                tensor, varies = self.operand(value)
                alone.values[value] = unwrap(
                    row(self.batch.to_first(tensor), index) if varies else tensor
                )
            return alone.node(node, [alone[value] for value in node.inputs])

        return [*map(self.batch.from_first, stage_map(self.batch.size, [], element, site=node))]


def _takes(selector: Tensor, number: int, count: int) -> Tensor:
    """Which elements take a branch. The last takes every index that is out of range."""
    if is_bool(selector.dtype) and count == 2:
        return selector if number else bind(elementwise.invert, selector)
    index = widen_indices(selector)
    if number < count - 1:
        return bind(elementwise.equal, index, number)
    is_negative = bind(elementwise.less, index, 0)
    return bind(elementwise.bitwise_or, is_negative, bind(elementwise.less_equal, number, index))
