"""Dataflow graphs: `from anabranch import dataflow as df`."""

from anabranch.dataflow.conversion import functionalize, lower
from anabranch.dataflow.graph import Graph
from anabranch.dataflow.recording.variables import (
    assign,
    assign_add,
    assign_sub,
    global_variables_initializer,
)
from anabranch.dataflow.recording.wiring import (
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
from anabranch.dataflow.session import Session
from anabranch.exporters.saving import write_graph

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


def __dir__() -> list[str]:
    """The files of this package are private."""
    return __all__
