"""Short ways to write the nodes of a file."""

import numpy as np

from anabranch import dataflow as df
from anabranch.importers.tensorflow.files.records import NodeRecord

F32, I32 = np.dtype("float32"), np.dtype("int32")


def node(name, op, *inputs, **attrs):
    return NodeRecord(name, op, inputs, attrs)


def const(name, value, dtype=F32):
    return node(name, "Const", value=np.array(value, dtype), dtype=dtype)


def write_with_init_op(graph, folder):
    """Makes `folder` a SavedModel, whose init op is the graph's node `init`."""
    path = folder / "saved_model.pbtxt"
    df.write_graph(graph, path)
    init = 'collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }'
    path.write_text(f"meta_graphs {{ graph_def {{ {path.read_text()} }} {init} }}")
    return folder
