"""Between the two forms of control flow, a whole graph at a time."""

from anabranch.graphs import functionalizing, lowering
from anabranch.graphs.graph import Graph, graph_like, nodes_of
from anabranch.graphs.nodes import Subgraph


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
