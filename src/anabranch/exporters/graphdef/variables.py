"""Variables that start with a value.

A GraphDef has no checkpoint, so each assigns itself when it is first used, and needs no init op.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anabranch.exporters.graphdef.body import Body, Edge
from anabranch.importers.tensorflow.files.records import INITIALIZES, RESOURCE
from anabranch.ir.types import BOOL

_NOTE = {INITIALIZES: True}


def add_resource_variable(
    graph: Body, attrs: Mapping[str, Any], value: np.ndarray, name: str | None = None
) -> Edge:
    """`attrs` are those of a VarHandleOp. The node `name` gives the handle, ready to be read."""
    handle = Edge(graph, graph.add("VarHandleOp", [], attrs), RESOURCE)
    captures: dict[Edge, str] = {}
    with Body(graph.file, graph, captures) as assigning:
        operands = [handle, assigning.constant(value)]
        assignment = assigning.add("AssignVariableOp", operands, {"dtype": value.dtype})
        assigning.is_stateful = True
    branches = {
        "then_branch": Body(graph.file, graph, captures).finish("keep", [], []),
        "else_branch": assigning.finish("initialize", [], [assignment]),
    }
    types = {"Tcond": BOOL, "Tin": [edge.dtype for edge in captures], "Tout": []}
    ready = graph.add(
        "If", [graph.op("VarIsInitializedOp", handle), *captures], branches | types | _NOTE
    )
    return Edge(graph, graph.add("Identity", [handle], {"T": RESOURCE}, [ready], name), RESOURCE)


def add_reference_variable(
    graph: Body, op: str, attrs: Mapping[str, Any], value: np.ndarray, name: str
) -> None:
    """The same for a Variable or VariableV2, whose reference no function can take."""
    dtype = value.dtype
    variable = Edge(graph, graph.add(op, [], attrs), dtype)
    is_ready = graph.op("IsVariableInitialized", variable)
    unready, ready = graph.op("RefSwitch", variable, is_ready)
    assigned = graph.op("Assign", unready, value, validate_shape=False)
    graph.add("RefMerge", [assigned, ready], {"T": dtype, "N": 2, **_NOTE}, name=name)
