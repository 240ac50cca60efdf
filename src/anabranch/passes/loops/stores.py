"""Takes branches and memory off the critical path of a recurrence over elements.

`merge_stores` turns a small branch that stores to one place either way into a selection and one
store. `forward_stores` then carries in a register what a trip stores and the next one loads
(predictive commoning). The store stays, so a failure leaves the same elements behind.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from anabranch.analysis.accesses import Addressing, spans
from anabranch.analysis.affine import Affine
from anabranch.analysis.loops import carried, innermost_loops
from anabranch.analysis.queries import reachable, shape_of
from anabranch.analysis.ranges import Ranges
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import PREDICATE, TensorType
from anabranch.passes.batching.versioning import Addresses, all_of
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.loops.checks import is_safe_anywhere
from anabranch.passes.rewriting import apply, box, scalar, size_operands
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing, layout
from anabranch.tracing.replay import Replay, loop_widths
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_case, stage_loop

_MOST_BRANCH_NODES, _MOST_NODES, _MOST_CARRIED = 40, 400, 8
Place = tuple[Affine, ...]


def _is_element(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.count == 1


def _is_element_store(node: Node | None) -> bool:
    is_store = node is not None and node.primitive is indexing.update_slice
    return bool(node and is_store and node.attrs["mode"] == "set" and _is_element(node.inputs[1]))


def _is_element_load(node: Node) -> bool:
    return node.primitive is indexing.slice_ and _is_element(node.outputs[0])


def _place(node: Node, addressing: Addressing) -> Place | None:
    forms = [addressing.form(span.start) for span in spans(node)]
    return None if None in forms else tuple(form for form in forms if form)


def _storing_loops(program: Region) -> list[Node]:
    bodies = ((loop, list(loop.regions[0].walk())) for loop in innermost_loops(program))
    return [
        loop
        for loop, nodes in bodies
        if len(nodes) <= _MOST_NODES and any(map(_is_element_store, nodes))
    ]


def merge_stores(program: Region) -> Region:
    merger = _Merger(program)
    return remove_harmless_dead_code(merger.program(program)) if merger.merged else program


class _Merger(Replay):
    def __init__(self, program: Region) -> None:
        super().__init__()
        self.source, self.merged = program, set[Node]()
        for loop in _storing_loops(program):
            cases = [node for node in loop.regions[0].nodes if node.primitive is regions.case]
            addressing = Addressing(loop) if cases else None
            for case in cases:
                nodes = [case, *(node for branch in case.regions for node in branch.walk())]
                if addressing and self._can_merge(nodes, addressing):
                    self.merged.update(node for node in nodes if node.regions)

    @cached_property
    def _anywhere(self) -> Ranges:
        return Ranges.unconditional(self.source)

    def _can_merge(self, nodes: list[Node], addressing: Addressing) -> bool:
        """The first node is the branch, and the rest are all those inside it."""
        arrays = [output for output in nodes[0].outputs if not _is_element(output)]
        if len(nodes) > _MOST_BRANCH_NODES or len(arrays) != 1:
            return False
        makers = {output: node for node in nodes for output in node.outputs}
        ends, pending = [], arrays
        for version in pending:
            if (node := makers.get(version)) is not None and node.regions:
                pending += [branch.results[node.outputs.index(version)] for branch in node.regions]
            else:
                ends.append(node)
        stores = [node for node in ends if node and _is_element_store(node)]
        targets = {(node.inputs[0], _place(node, addressing)) for node in stores}
        if len(stores) < len(ends) or len(targets) > 1 or None in targets.pop():
            return False
        # No version is read before the branch ends, and no other array is made.
        made = {output for output in makers if not _is_element(output)}
        is_read = any(not made.isdisjoint(node.inputs) for node in nodes)
        return made == set(pending) and not is_read and all(map(self._is_harmless, nodes))

    def _is_harmless(self, node: Node) -> bool:
        """Whether it is cheap, and cannot fail in a trip that would not have reached it."""
        if node.regions:
            return node.primitive is regions.case and _is_two_way(node)
        if node.primitive in (indexing.slice_, indexing.update_slice):
            return is_safe_anywhere(node, self._anywhere)
        is_cheap = node.primitive.view or (node.primitive.elementwise and node.primitive.cost <= 1)
        return bool(node.attrs.get("assumed")) or (is_cheap and not node.may_fail)

    def case(self, node: Node, index: Value) -> Sequence[Any]:
        if node not in self.merged:
            return super().case(node, index)
        results = self._flattened(node)
        return [x if isinstance(x, Value) else self._stored(*x) for x in results]

    def _flattened(self, case: Node) -> list[Any]:
        """Its results. For the array, that is a store which is yet to be made, and its element."""
        sides = []
        for branch in case.regions:
            delayed: dict[Value, Any] = {}
            for node in branch.nodes:
                if node.regions:
                    found = dict(zip(node.outputs, self._flattened(node), strict=True))
                    self.values |= {k: v for k, v in found.items() if isinstance(v, Value)}
                    delayed |= found
                elif node.primitive.update and not _is_element(node.outputs[0]):
                    delayed[node.outputs[0]] = node, self[node.inputs[1]]
                else:
                    self.nodes([node])
            sides.append([delayed.get(result) or self[result] for result in branch.results])
        test = self[case.inputs[0]]
        return [_chosen(test, yes, no) for no, yes in zip(*sides, strict=True)]

    def _stored(self, store: Node, element: Value) -> Value:
        array, _, *starts = (self[value] for value in store.inputs)
        return apply(indexing.update_slice, array, element, *starts, **store.attrs)


def _is_two_way(case: Node) -> bool:
    return len(case.regions) == 2 and case.inputs[0].type == PREDICATE


def _chosen(test: Value, if_true: Any, if_false: Any) -> Any:
    if not isinstance(if_false, Value):
        return if_false[0], _chosen(test, if_true[1], if_false[1])
    scalars = (apply(layout.reshape, value) for value in (if_true, if_false))
    return apply(layout.reshape, apply(ew.select, test, *scalars), *shape_of(if_true))


def forward_stores(program: Region) -> Region:
    if additions := {node for loop in innermost_loops(program) for node in _read_additions(loop)}:
        program = _Adder(additions).program(program)
    plans = {loop: plan for loop in _storing_loops(program) if (plan := _Reuse(loop)).loads}
    return remove_harmless_dead_code(_Forwarder(plans).program(program)) if plans else program


def _read_additions(loop: Node) -> list[Node]:
    """Those into an element of an array that the loop also loads from, as a backward one does."""
    nodes = loop.regions[0].nodes
    steps = {node.outputs[0]: [node.inputs[0]] for node in nodes if node.primitive.update}
    loaded = reachable([node.inputs[0] for node in nodes if _is_element_load(node)], steps)
    updates = (node for node in nodes if node.primitive is indexing.update_slice)
    return [
        node
        for node in updates
        if node.attrs["mode"] == "add" and _is_element(node.inputs[1])
        if not loaded.isdisjoint(reachable(node.outputs, steps))
    ]


class _Adder(Replay):
    """Makes each addition a load and a store."""

    def __init__(self, additions: set[Node]) -> None:
        super().__init__()
        self.additions = additions

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node not in self.additions:
            return super().node(node, inputs)
        array, term, *place = inputs
        old = box(array, place, shape_of(term))
        total = apply(ew.add, apply(layout.reshape, old), apply(layout.reshape, term))
        new = apply(layout.reshape, total, *shape_of(term))
        return [apply(node.primitive, array, new, *place, **node.attrs | {"mode": "set"})]


class _Reuse:
    """`loads` has the store, in the trip before, whose element each load gets."""

    def __init__(self, loop: Node) -> None:
        self.addressing, self.step = Addressing(loop), -1 if loop.attrs["reverse"] else 1
        self.loads: dict[Node, Node] = {}
        self.firsts: dict[Node, tuple[Value, Node]] = {}  # by store: the initial array, and a load
        makers = {node.outputs[0]: node for node in loop.regions[0].nodes if node.primitive.update}
        for each in carried(loop):
            stores, version = [], each.result  # the last comes first
            while _is_element_store(store := makers.get(version)) and store:
                stores.append(store)
                version = store.inputs[0]
            if stores and version is each.param:
                self._search(each.start, stores)

    def _search(self, initial: Value, stores: list[Node]) -> None:
        earlier = {store.inputs[0]: stores[at + 1 :] for at, store in enumerate(stores)}
        for load in filter(_is_element_load, self.addressing.nodes):
            place = _place(load, self.addressing) if load.inputs[0] in earlier else None
            if place is None or not all(self._misses(s, place) for s in earlier[load.inputs[0]]):
                continue
            index = self.addressing.index
            following = tuple(form + self.step * form.terms.get(index, 0) for form in place)
            store = next((s for s in stores if not self._misses(s, following)), None)
            has_room = store in self.firsts or len(self.firsts) < _MOST_CARRIED
            if store and has_room and _place(store, self.addressing) == following:
                self.loads[load] = store
                self.firsts.setdefault(store, (initial, load))

    def _misses(self, store: Node, place: Place) -> bool:
        gaps = (a - b for a, b in zip(_place(store, self.addressing) or (), place, strict=False))
        return any(not gap.terms and gap.constant % 2**64 for gap in gaps)


class _Forwarder(Replay):
    def __init__(self, plans: dict[Node, _Reuse]) -> None:
        super().__init__()
        self.plans, self.known = plans, dict[Node, Any]()

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        if node not in self.plans:
            return super().loop(node, count, initial)
        plan, own = self.plans[node], len(initial)
        start = apply(ew.subtract, count, 1) if node.attrs["reverse"] else 0
        first = Addresses(self, node, plan.addressing, start)
        elements = [
            _element_or_zero(self[array], [first[span.start] for span in spans(load)])
            for array, load in plan.firsts.values()
        ]

        def body(index: Any, params: list[Any]) -> list[Value]:
            held = dict(zip(plan.firsts, params[own:], strict=True))
            self.known = {load: held[store] for load, store in plan.loads.items()}
            results = self.region(node.regions[0], [index, *params[:own]])
            stored = [apply(layout.reshape, self[store.inputs[1]]) for store in plan.firsts]
            return [*results[:own], *stored, *results[own:]]

        starts = [*initial, *elements]
        outputs = stage_loop(count, starts, body, widths=loop_widths(node), **node.attrs)
        return [*outputs[:own], *outputs[len(starts) :]]

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        outputs = super().node(node, inputs)  # a load that is replaced stays, for its check
        if node not in self.known:
            return outputs
        return [apply(layout.reshape, self.known[node], *shape_of(node.outputs[0]))]


def _element_or_zero(array: Value, place: list[Value]) -> Value:
    """Where there is no such element, the loop makes no trip, skips the load, or fails at it."""

    def load() -> list[Value]:
        return [apply(layout.reshape, box(array, place, [1] * len(place)))]

    pairs = zip(place, size_operands(array), strict=True)
    tests = (test for at, n in pairs for test in (apply(ew.less, -1, at), apply(ew.less, at, n)))
    zero = scalar(0, array.tensor_type.dtype)
    return unwrap(stage_case(all_of(tests), [lambda: [zero], load])[0])
