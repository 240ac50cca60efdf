"""New graphs from old: in the other form of control flow, or with other weights."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anabranch.dataflow import functionalizing, lowering
from anabranch.dataflow.graph import Graph, graph_of, table_of
from anabranch.dataflow.nodes import Slot, all_subgraphs
from anabranch.dataflow.pruning import copy_whole


def lower(graph: Graph) -> Graph:
    """A new graph with Switch, Merge and frames in place of If, Case, While and calls.

    Tensors outside loops and branches keep their names.
    """
    table = table_of(graph)
    return graph_of(table.replaced(lowering.lower(table.whole().nodes)))


def functionalize(graph: Graph) -> Graph:
    """A new graph with If and While nodes in place of Switch, Merge and frames.

    Tensors outside loops and branches keep their names. Raises UnsupportedError, with the node and
    the cause, if the graph has no such form.
    """
    table = table_of(graph)
    return graph_of(table.replaced(functionalizing.functionalize(table.whole(), whole=True).nodes))


def with_values(
    graph: Graph, constants: Mapping[str, np.ndarray], variables: Mapping[Slot, np.ndarray]
) -> Graph:
    """A copy with these values for constants, by node name, and for variables to start from."""
    table = table_of(graph)
    copy = copy_whole(table.whole())
    slots = {slot: replace(slot, initial=value.copy) for slot, value in variables.items()}
    for node in (node for part in all_subgraphs(copy) for node in part.nodes):
        if node.operation.slot in slots:
            node.operation = replace(node.operation, slot=slots[node.operation.slot])
    for node in copy.nodes:
        if node.name in constants:
            value, record = constants[node.name].copy(), node.operation.record
            record = record and record.with_attrs(value=value)
            node.operation = replace(node.operation, attrs={"value": value}, record=record)
    return graph_of(table.replaced(copy.nodes))
