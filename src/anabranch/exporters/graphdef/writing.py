"""Writing records as a GraphDef, binary or text."""

import os
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import EncodeError

from anabranch.importers.tensorflow.files.attributes import encode_attributes, encode_type
from anabranch.importers.tensorflow.files.records import Argument, FunctionRecord, Model, NodeRecord
from anabranch.importers.tensorflow.files.schema import new_message
from anabranch.support.errors import UnsupportedError
from anabranch.support.files import write_whole

_LARGEST_MESSAGE = 2**31 - 1


def write_model(model: Model, path: str | os.PathLike[str], as_text: bool = False) -> None:
    """Writes the nodes and functions. A GraphDef has no place for signatures or saved values."""
    graph = new_message("GraphDef")
    _add_nodes(model.nodes, graph.node)
    for function in model.functions.values():
        _fill_function(function, graph.library.function.add())
    graph.versions.producer = model.producer
    write_whole(path, text_format.MessageToBytes(graph) if as_text else _serialize(graph))


def _serialize(graph: Any) -> bytes:
    try:
        content: bytes = graph.SerializeToString(deterministic=True)
        if len(content) <= _LARGEST_MESSAGE:
            return content
    except EncodeError:
        pass
    raise UnsupportedError("the graph does not fit in a GraphDef, which holds at most 2 GiB")


def _add_nodes(nodes: Iterable[NodeRecord], messages: Any) -> None:
    for node in nodes:
        message = messages.add(name=node.name, op=node.op, input=node.inputs, device=node.device)
        encode_attributes(node.attrs, message.attr)


def _fill_function(function: FunctionRecord, message: Any) -> None:
    signature = message.signature
    signature.name = function.name
    signature.is_stateful = function.is_stateful
    _add_arguments(function.inputs, signature.input_arg)
    _add_arguments(function.outputs, signature.output_arg)
    for name in sorted({each.type_attr for each in function.inputs + function.outputs} - {""}):
        signature.attr.add(name=name, type="type")
    signature.control_output.extend(function.control_returns)
    _add_nodes(function.nodes, message.node_def)
    message.ret.update(function.returns)
    message.control_ret.update({name: name for name in function.control_returns})
    encode_attributes(function.attrs, message.attr)


def _add_arguments(arguments: Iterable[Argument], messages: Any) -> None:
    for argument in arguments:
        code = 0 if argument.dtype is None else encode_type(argument.dtype)
        messages.add(name=argument.name, type=code, type_attr=argument.type_attr)
