"""`write_graph`. It imports the writers only when called, as they are slow to import."""

import os

from anabranch.dataflow.graph import Graph


def write_graph(graph: Graph, path: str | os.PathLike[str], as_text: bool = False) -> None:
    """Writes a GraphDef that TensorFlow runs, in which tensors keep their names.

    It is text if `as_text` is set or the path ends in `.pbtxt`, as TensorFlow's tools expect.
    """
    from anabranch.exporters.graphdef.dataflow import write_dataflow

    write_dataflow(graph, path, as_text or os.fspath(path).lower().endswith(".pbtxt"))
