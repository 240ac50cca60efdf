"""Short ways to write the nodes of a file."""

import numpy as np

from anabranch.formats.records import NodeRecord

F32, I32 = np.dtype("float32"), np.dtype("int32")


def node(name, op, *inputs, **attrs):
    return NodeRecord(name, op, inputs, attrs)


def const(name, value, dtype=F32):
    return node(name, "Const", value=np.array(value, dtype), dtype=dtype)
