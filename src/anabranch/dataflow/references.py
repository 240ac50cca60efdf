"""Which tensors stand for a variable itself, and are read only by the node that uses them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anabranch.analysis.queries import reachable
from anabranch.dataflow.nodes import Kind, Node, Output


def reference_tensors(nodes: Sequence[Node]) -> set[Output]:
    """A Merge gives a reference only if all of its inputs are references."""
    sources = [node.outputs[0] for node in nodes if _makes_reference(node)]
    if not sources:
        return set()
    forwards: defaultdict[Output, list[Output]] = defaultdict(list)
    for node in nodes:
        for source, output in _forwardings(node):
            forwards[source].append(output)
    possible = reachable(sources, forwards)
    mixed = [
        node.outputs[0]
        for node in nodes
        if node.kind is Kind.MERGE and not possible.issuperset(node.inputs)
    ]
    return possible - reachable(mixed, forwards)


def settle_merges(nodes: Sequence[Node]) -> None:
    """Makes each Merge that joins a variable and a plain value read the variable."""
    references = reference_tensors(nodes)
    for merge in nodes if references else ():
        if merge.kind is Kind.MERGE and merge.outputs[0] not in references:
            back = [x.node for x in merge.inputs if x.node.kind is Kind.NEXT_ITERATION]
            for node in (merge, *back):
                node.operation = replace(node.operation, forwards_reference=False)


def _makes_reference(node: Node) -> bool:
    if node.kind is Kind.VARIABLE:
        return isinstance(node.outputs[0].dtype, np.dtype)  # a resource is a handle, a plain value
    return node.kind is Kind.PARAMETER and node.operation.forwards_reference


def _forwardings(node: Node) -> list[tuple[Output, Output]]:
    if not node.operation.forwards_reference or node.bodies or not node.inputs:
        return []
    if node.kind is Kind.MERGE:
        return [(source, node.outputs[0]) for source in node.inputs]
    if node.kind is Kind.SWITCH:
        return [(node.inputs[0], output) for output in node.outputs]
    if node.kind is Kind.IDENTITY:
        return list(zip(node.inputs, node.outputs, strict=True))
    return [(node.inputs[0], node.outputs[0])]


def is_reference(tensor: Output) -> bool:
    """Whether `tensor` may be a reference, as far as the graph is wired yet."""
    seen = set()
    while tensor not in seen and not _makes_reference(tensor.node):
        seen.add(tensor)
        sources = [source for source, output in _forwardings(tensor.node) if output is tensor]
        if not sources:
            return False
        tensor = sources[0]
    return tensor not in seen
