"""Dataflow graphs: `from anabranch import dataflow as df`."""

from anabranch.formats.saving import write_graph
from anabranch.graphs.conversion import functionalize, lower
from anabranch.graphs.graph import Graph
from anabranch.graphs.session import Session
from anabranch.graphs.variables import assign, assign_add, assign_sub, global_variables_initializer
from anabranch.graphs.wiring import (
    control_dependencies,
    control_trigger,
    enter,
    exit,
    group,
    identity,
    loop_cond,
    merge,
    next_iteration,
    placeholder,
    switch,
    with_dependencies,
)

__all__ = [
    "Graph",
    "Session",
    "assign",
    "assign_add",
    "assign_sub",
    "control_dependencies",
    "control_trigger",
    "enter",
    "exit",
    "functionalize",
    "global_variables_initializer",
    "group",
    "identity",
    "loop_cond",
    "lower",
    "merge",
    "next_iteration",
    "placeholder",
    "switch",
    "with_dependencies",
    "write_graph",
]
