"""Dataflow graphs: `from anabranch import dataflow as df`."""

from anabranch.dataflow.conversion import functionalize, lower
from anabranch.dataflow.graph import Graph
from anabranch.dataflow.recording import variables, wiring
from anabranch.dataflow.recording.variables import *
from anabranch.dataflow.recording.wiring import *
from anabranch.dataflow.session import Session
from anabranch.exporters.saving import write_graph

__all__ = ["Graph", "Session", "functionalize", "lower", "write_graph"]
__all__ += variables.__all__
__all__ += wiring.__all__


def __dir__() -> list[str]:
    """The files of this package are private."""
    return __all__
