"""Lists the ops that a graph needs and that are not implemented."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from anabranch.dataflow.evaluation import MissingOpsError
from anabranch.dataflow.functionalizing import functionalize
from anabranch.dataflow.nodes import Kind, Node, Output, Subgraph
from anabranch.dataflow.pruning import argument_offset
from anabranch.support.errors import Error, UnsupportedError


def find_missing(subgraph: Subgraph) -> dict[str, Node]:
    """The first node for each refusal, but for those in branches that a constant rules out."""
    with suppress(Error):  # without a structured form, each side of a Switch counts
        subgraph = functionalize(subgraph)
    found: dict[str, Node] = {}
    seen = set()
    stack: list[tuple[Subgraph, dict[Output, int]]] = [(subgraph, {})]
    while stack:
        body, known = stack.pop()
        if (key := (body, frozenset(known.items()))) in seen:
            continue
        seen.add(key)
        for node in body.nodes:
            if node.kind is Kind.MISSING:
                found.setdefault(node.operation.refusal, node)
            arguments = node.inputs[argument_offset(node) :] if node.kind is not Kind.WHILE else []
            for inner in _possible_bodies(node, known):
                pairs = zip(inner.params, (_index(x, known) for x in arguments), strict=False)
                stack.append((inner, {param: x for param, x in pairs if x is not None}))
    return dict(sorted(found.items()))


def missing_error(subgraph: Subgraph, first: MissingOpsError) -> UnsupportedError:
    found = find_missing(subgraph)
    lines = "".join(f"\n  {refusal}, in node {node.origin!r}" for refusal, node in found.items())
    message = f"the fetches need what is not implemented:{lines}"
    return UnsupportedError(message if found else str(first))


def _possible_bodies(node: Node, known: Mapping[Output, int]) -> tuple[Subgraph, ...]:
    index = _index(node.inputs[0], known) if argument_offset(node) else None
    if index is None:
        return node.bodies
    if node.kind is Kind.IF:
        return (node.bodies[not index],)
    return (node.bodies[index if 0 <= index < len(node.bodies) else -1],)


def _index(tensor: Output, known: Mapping[Output, int]) -> int | None:
    for _ in range(64):
        if tensor.node.kind not in (Kind.IDENTITY, Kind.PREDICATE):
            break
        tensor = tensor.node.inputs[tensor.index]
    if tensor.node.kind is Kind.CONSTANT and tensor.dtype in (np.bool_, np.int32):
        value = tensor.node.operation.attrs["value"]
        return None if value.ndim else int(value)
    return known.get(tensor)
