"""New graphs from old: in the other form of control flow, or with other weights."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anabranch.dataflow import functionalizing, lowering
from anabranch.dataflow.graph import Graph, graph_like, nodes_of
from anabranch.dataflow.nodes import Slot, Subgraph, all_subgraphs
from anabranch.dataflow.pruning import copy_whole


def _whole(graph: Graph) -> Subgraph:
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, found {type(graph).__name__}")
    return Subgraph("", nodes_of(graph), [], [])


def lower(graph: Graph) -> Graph:
    """A new graph with Switch, Merge and frames in place of If, Case, While and calls.

    Tensors outside loops and branches keep their names.
    """
    return graph_like(graph, lowering.lower(_whole(graph).nodes))


def functionalize(graph: Graph) -> Graph:
    """A new graph with If and While nodes in place of Switch, Merge and frames.

    Tensors outside loops and branches keep their names. Raises UnsupportedError, with the node and
    the cause, if the graph has no such form.
    """
    return graph_like(graph, functionalizing.functionalize(_whole(graph), whole=True).nodes)


def with_values(
    graph: Graph, constants: Mapping[str, np.ndarray], variables: Mapping[Slot, np.ndarray]
) -> Graph:
    """A copy with these values for constants, by node name, and for variables to start from."""
    copy = copy_whole(_whole(graph))
    slots = {slot: replace(slot, initial=value.copy) for slot, value in variables.items()}
    for node in (node for part in all_subgraphs(copy) for node in part.nodes):
        if node.operation.slot in slots:
            node.operation = replace(node.operation, slot=slots[node.operation.slot])
    for node in copy.nodes:
        if node.name in constants:
            value, record = constants[node.name].copy(), node.operation.record
            record = record and record.with_attrs(value=value)
            node.operation = replace(node.operation, attrs={"value": value}, record=record)
    return graph_like(graph, copy.nodes)
