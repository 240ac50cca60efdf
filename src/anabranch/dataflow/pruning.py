"""Copies the part of a graph that some fetches need, down into its branches and loop bodies.

Need spreads backwards from the fetches in one pass over all the subgraphs at once. A body that
several nodes share keeps what any of them needs. Signatures stay as they are: an argument or a
result that nothing needs is replaced by an ABSENT node.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from anabranch.dataflow.nodes import (
    ABSENT,
    PARAMETER,
    Kind,
    Names,
    Node,
    Output,
    Subgraph,
    all_subgraphs,
    node_like,
)
from anabranch.dataflow.references import settle_merges


def prune(fed: Sequence[Output], fetches: Sequence[Output], targets: Sequence[Node]) -> Subgraph:
    """A closed copy, whose parameters are the fed tensors."""
    need = _Need(fed)
    need.spread([*fetches, *targets])
    bodies = {body: Subgraph(body.name, [], [], []) for body in need.callers}
    top = set(need.nodes)
    for body, copy in bodies.items():
        top.difference_update(body.nodes)
        nodes = [node for node in body.nodes if node in need.nodes]
        _fill(copy, replace(body, nodes=nodes), need.tensors, bodies)
    nodes = sorted(top, key=lambda node: node.position)
    pruned = Subgraph("", [], [], [])
    _fill(pruned, Subgraph("", nodes, [*fed], [*fetches], [*targets]), need.tensors, bodies)
    return pruned


def copy_whole(subgraph: Subgraph) -> Subgraph:
    """A copy that shares no node with the original."""
    copies: dict[Subgraph, Subgraph] = {}
    for original in all_subgraphs(subgraph):
        copies[original] = Subgraph(original.name, [], [], [], record=original.record)
        _fill(copies[original], original, None, copies)
    return copies[subgraph]


def argument_offset(node: Node) -> int:
    """How many inputs of a node with bodies come before the arguments of those."""
    return int(node.kind in (Kind.IF, Kind.CASE))


def result_bodies(node: Node) -> Sequence[Subgraph]:
    """The bodies whose results become the node's outputs."""
    return node.bodies[1:] if node.kind is Kind.WHILE else node.bodies


class _Need:
    def __init__(self, fed: Iterable[Output]) -> None:
        self.fed = set(fed)
        self.nodes: set[Node] = set()
        self.tensors: set[Output] = set()
        self.callers: defaultdict[Subgraph, list[Node]] = defaultdict(list)
        self._owners: dict[Output, tuple[Subgraph, int]] = {}

    def spread(self, stack: list[Output | Node]) -> None:
        while stack:
            item = stack.pop()
            if isinstance(item, Node):
                is_fed = item.kind is Kind.PLACEHOLDER and item.outputs[0] in self.fed
                if item not in self.nodes and not is_fed:
                    self.nodes.add(item)
                    stack += self._needs_of_node(item)
            elif item not in self.tensors:
                self.tensors.add(item)
                if item not in self.fed:
                    stack += self._needs_of_tensor(item)

    def _needs_of_tensor(self, tensor: Output) -> list[Output | Node]:
        needs: list[Output | Node] = [tensor.node]
        needs += [body.results[tensor.index] for body in result_bodies(tensor.node)]
        if tensor.node.kind is Kind.WHILE:
            needs.append(tensor.node.inputs[tensor.index])
        elif tensor in self._owners:
            body, index = self._owners[tensor]
            for caller in self.callers[body]:
                needs += _sources_of_parameter(caller, index)
        return needs

    def _needs_of_node(self, node: Node) -> list[Output | Node]:
        eager = argument_offset(node) if node.operation.lazy_inputs else len(node.inputs)
        needs: list[Output | Node] = [*node.inputs[:eager], *node.after]
        if node.kind is Kind.WHILE:
            needs += node.bodies[0].results
        for body in node.bodies:
            self.callers[body].append(node)
            needs += body.targets
            for index, param in enumerate(body.params):
                self._owners[param] = body, index
                if param in self.tensors:
                    needs += _sources_of_parameter(node, index)
        return needs


def _sources_of_parameter(caller: Node, index: int) -> list[Output]:
    argument = caller.inputs[argument_offset(caller) + index]
    return [argument, caller.bodies[1].results[index]] if caller.kind is Kind.WHILE else [argument]


def _fill(
    copy: Subgraph,
    original: Subgraph,
    needed: set[Output] | None,
    bodies: Mapping[Subgraph, Subgraph],
) -> None:
    nodes = {node: node.copy() for node in original.nodes if node.kind is not Kind.PARAMETER}
    names = Names(node.name for node in nodes)
    tensors: dict[Output, Output] = {}
    for param in original.params:
        is_parameter = param.node.kind is Kind.PARAMETER
        operation = param.node.operation if is_parameter else PARAMETER
        name = param.node.name if param.index == 0 else f"{param.node.name}_{param.index}"
        stand_in = node_like(names.unique(name), operation, (), [param])
        tensors[param] = stand_in.outputs[0]
        copy.params.append(stand_in.outputs[0])
        copy.nodes.append(stand_in)

    def tensor(source: Output) -> Output:
        if source in tensors:
            return tensors[source]
        if needed is None or source in needed:
            return nodes[source.node].outputs[source.index]
        copy.nodes.append(node_like(names.unique("unneeded"), ABSENT, (), [source]))
        return copy.nodes[-1].outputs[0]

    def control(source: Node) -> Node:
        return nodes.get(source) or tensors[source.outputs[0]].node

    for node, twin in nodes.items():
        twin.inputs = [tensor(source) for source in node.inputs]
        twin.after = [control(source) for source in node.after]
        twin.bodies = tuple(bodies[body] for body in node.bodies)
        copy.nodes.append(twin)
    copy.results = [tensor(result) for result in original.results]
    copy.targets = [control(target) for target in original.targets]
    settle_merges(copy.nodes)
