"""Finds the parts that a graph holds many copies of, such as a detector's work for each class.

Nodes that do the same are seeds. The copies grow from them in step, a reader at a time, for as long
as enough of them have that reader. No path may leave a copy and come back, so that each can run
as one step.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.dataflow.nodes import Kind, Node, Output, Subgraph, forwarded
from anabranch.dataflow.strings import is_string
from anabranch.tracing.scopes import FOLDED_ELEMENTS

_FEWEST_COPIES, _FEWEST_NODES, _FEWEST_IN_ALL = 8, 8, 300
_QUORUM = 1 / 3  # of the seeds, as a part may hold several like nodes


@dataclass(eq=False)
class Copy:
    """The copies of one part have like nodes, inputs and outputs, in the same order."""

    part: Hashable
    nodes: list[Node]
    inputs: list[Output]  # one for each edge from outside
    outputs: list[Output]


def in_steps(subgraph: Subgraph) -> Sequence[Node | Copy]:
    """Its nodes in an order to run them in, with each copy in place of its own.

    No node of the graph may write a variable, since reads can move.
    """
    if len(subgraph.nodes) < _FEWEST_IN_ALL:
        return subgraph.nodes
    finder = _Finder(subgraph)
    copies: list[Copy] = []
    for seeds in finder.alike.values():
        while found := finder.copies_from(seeds):
            copies += found
    return (copies and _ordered(subgraph.nodes, copies)) or subgraph.nodes


class _Finder:
    def __init__(self, subgraph: Subgraph) -> None:
        self._results = set(subgraph.results)
        self._position = {node: at for at, node in enumerate(subgraph.nodes)}
        self._readers: dict[Output, list[Node]] = defaultdict(list)
        self._free: dict[Node, int] = {}  # those that may join a copy, and what each does
        self.alike: dict[int, list[Node]] = defaultdict(list)
        numbers: dict[Hashable, int] = {}
        constants: dict[Node, int] = {}  # with all that is computed from constants alone
        for node in subgraph.nodes:
            for tensor in node.inputs:
                self._readers[tensor].append(node)
            if node.kind is Kind.CONSTANT or _is_plain(node):
                given = [
                    (constants[x.node], x.index) if x.node in constants else None
                    for x in node.inputs
                ]
                attrs = node.operation.attrs
                names = ["value"] if node.kind is Kind.CONSTANT else attrs
                key = node.type, node.device, *given, *[(x, _hashable(attrs[x])) for x in names]
                number = numbers.setdefault(key, len(numbers))
                if None not in given:
                    constants[node] = number
                elif node.kind is Kind.COMPUTE or _is_computed(node.inputs):
                    self._free[node] = number
                    self.alike[number].append(node)

    def copies_from(self, seeds: list[Node]) -> list[Copy]:
        seeds = [node for node in seeds if node in self._free]
        if len(seeds) < _FEWEST_COPIES:
            return []
        growing = self._grown(seeds)
        size = len(growing[0].places)
        if size < _FEWEST_NODES or size * len(growing) < _FEWEST_IN_ALL:
            return []
        escaping = {
            (at, tensor.index)
            for each in growing
            for node, at in each.places.items()
            for tensor in node.outputs
            if tensor in self._results or any(x not in each.places for x in self._readers[tensor])
        }
        copies, part = [], object()
        for each in growing:
            nodes = list(each.places)
            outputs = [nodes[at].outputs[index] for at, index in sorted(escaping)]
            copies.append(Copy(part, nodes, each.inputs, outputs))
            for node in nodes:
                del self._free[node]
        return copies

    def _grown(self, seeds: list[Node]) -> list["_Growing"]:
        growing, taken = [_Growing(seed, self._position) for seed in seeds], set(seeds)
        model = growing[len(growing) // 2]  # the first and the last are the likeliest to differ
        pending: list[tuple[int, Node]] = []
        seen: set[Node] = set()

        def add_readers(node: Node) -> None:
            for reader in (x for tensor in node.outputs for x in self._readers[tensor]):
                if reader not in seen and reader in self._free and reader.device == node.device:
                    seen.add(reader)
                    heapq.heappush(pending, (self._position[reader], reader))

        add_readers(model.nodes[0])
        while pending:
            _, node = heapq.heappop(pending)
            if node in taken or not model.may_take(node):
                continue
            found, wiring = {node: model}, model.wiring(node)
            for each in growing:
                if each is not model:
                    likes = self._like(node, wiring, each)
                    if like := next((x for x in likes if x not in taken and x not in found), None):
                        found[like] = each
            if len(found) >= max(_QUORUM * len(seeds), _FEWEST_COPIES):
                if len(found) < len(growing):
                    growing = list(found.values())
                    taken = {member for each in growing for member in each.nodes}
                taken.update(found)
                for like, each in found.items():
                    each.take(like)
                add_readers(node)
        return growing

    def _like(self, node: Node, wiring: list[Any], copy: "_Growing") -> Iterable[Node]:
        at, index = next(filter(None, wiring))
        for reader in self._readers[copy.nodes[at].outputs[index]]:
            is_alike = self._free.get(reader) == self._free[node] and copy.wiring(reader) == wiring
            if is_alike and copy.may_take(reader):
                yield reader


class _Growing:
    def __init__(self, seed: Node, position: dict[Node, int]) -> None:
        self.nodes: list[Node] = []
        self.places: dict[Node, int] = {}
        self.inputs: list[Output] = []
        self._position = position
        self._independent: set[Node] = set()
        self.take(seed)

    def take(self, node: Node) -> None:
        self.inputs += [tensor for tensor in node.inputs if tensor.node not in self.places]
        self.places[node] = len(self.nodes)
        self.nodes.append(node)

    def wiring(self, node: Node) -> list[tuple[int, int] | None]:
        return [
            (self.places[x.node], x.index) if x.node in self.places else None for x in node.inputs
        ]

    def may_take(self, node: Node) -> bool:
        """Whether nothing that it needs from outside depends on this copy."""
        start, seen = self._position[self.nodes[0]], set()
        pending = [x for x in node.predecessors() if x not in self.places]
        while pending:
            other = pending.pop()
            if other in self.places:
                return False
            is_new = other not in seen and other not in self._independent
            if is_new and self._position.get(other, -1) > start:
                seen.add(other)
                pending += other.predecessors()
        self._independent |= seen
        return True


def _is_plain(node: Node) -> bool:
    """Whether its numbers depend only on its type, its attributes and the numbers that it reads."""
    operation = node.operation
    if operation.kind is Kind.COMPUTE:
        has_state = operation.slot or operation.reference_inputs or operation.communicates
        if operation.record is None or has_state or operation.has_effects or operation.prints:
            return False
    elif not node.is_copy:
        return False
    dtypes = [tensor.dtype for tensor in (*node.inputs, *node.outputs)]
    return bool(node.inputs) and all(isinstance(x, np.dtype) and not is_string(x) for x in dtypes)


def _is_computed(tensors: Sequence[Output]) -> bool:
    """An Identity of anything else may pass a variable on, and not its value."""
    return all(forwarded(tensor).node.kind is Kind.COMPUTE for tensor in tensors)


def _hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        is_small = value.size <= FOLDED_ELEMENTS and not is_string(value.dtype)
        return (value.dtype, value.shape, value.tobytes()) if is_small else id(value)
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, float):
        return float, repr(value)  # -0.0 equals 0.0
    is_plain = isinstance(value, int | str | bytes | np.dtype)
    return (type(value).__name__, value) if is_plain else id(value)


def _ordered(nodes: Sequence[Node], copies: Sequence[Copy]) -> list[Node | Copy] | None:
    """Each step as early as its first node was, if it can be. Effects keep their order.

    None if the copies wait for each other.
    """
    step_of: dict[Node, Any] = {node: node for node in nodes}
    step_of |= {node: copy for copy in copies for node in copy.nodes}
    steps = list(dict.fromkeys(step_of.values()))
    number = {step: at for at, step in enumerate(steps)}
    followers: list[list[int]] = [[] for _ in steps]
    waits, last_effect = [], list[Node]()
    for at, step in enumerate(steps):
        if isinstance(step, Copy):
            needed = [x for node in step.nodes for x in node.after if step_of.get(x) is not step]
            needed += [tensor.node for tensor in step.inputs]
        else:
            needed = step.predecessors()
            if step.kind not in (Kind.CONSTANT, Kind.PARAMETER) and not _is_plain(step):
                needed, last_effect = needed + last_effect, [step]
        before = {number[step_of[x]] for x in needed if x in step_of}
        waits.append(len(before))
        for earlier in before:
            followers[earlier].append(at)
    ready, ordered = [at for at, count in enumerate(waits) if not count], []
    while ready:
        at = heapq.heappop(ready)
        ordered.append(steps[at])
        for later in followers[at]:
            waits[later] -= 1
            if not waits[later]:
                heapq.heappush(ready, later)
    return ordered if len(ordered) == len(steps) else None
