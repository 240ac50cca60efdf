"""Reading a GraphDef, a `.meta` file with its checkpoint, or a SavedModel into records.

Nothing in a file is run, and no file outside the model's folder is opened.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from anabranch.importers.tensorflow.files.attributes import (
    Repeats,
    StoredAttributes,
    decode_shape,
    decode_tensor,
    decode_type,
)
from anabranch.importers.tensorflow.files.checkpoint import Checkpoint
from anabranch.importers.tensorflow.files.messages import (
    decode_text,
    parse_binary,
    parse_text,
    read_file,
    read_message,
)
from anabranch.importers.tensorflow.files.records import (
    INITIALIZES,
    STRING,
    Argument,
    FunctionRecord,
    GradientRecord,
    Model,
    NodeRecord,
    Signature,
    TensorInfo,
    source_name,
)
from anabranch.importers.tensorflow.files.restoring import SAVED_OPS, restore
from anabranch.support import limits
from anabranch.support.errors import GraphError, UnsupportedError

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_ASSETS = "saved_model_assets"
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def read_model(path: str | os.PathLike[str], with_weights: bool = True) -> Model:
    """The model in a file, in a folder or under a checkpoint's prefix."""
    file = _graph_file(Path(path))
    message = read_message(file)
    match message.DESCRIPTOR.name:
        case "SavedModel":
            return _saved_model(message, file, with_weights)
        case "MetaGraphDef":
            prefix = _checkpoint_prefix(file, Path(path).is_dir()) if with_weights else None
            return _meta_graph(message, file, prefix)
    return _graph(message, file, Repeats())


def _graph_file(path: Path) -> Path:
    if not path.is_dir():
        prefix = path.with_suffix("") if path.suffix == ".index" else path
        meta = Path(f"{prefix}.meta")
        return meta if meta.is_file() and not prefix.is_file() else path
    for name in _SAVED_MODEL_FILES:
        if (path / name).exists():
            return path / name
    latest = _latest_checkpoint(path)
    if latest and Path(f"{latest}.meta").exists():
        return Path(f"{latest}.meta")
    metas = sorted(path.glob("*.meta"))
    if len(metas) == 1:
        return metas[0]
    if latest and (of_its_run := [meta for meta in metas if _run(meta.stem) == _run(latest.name)]):
        return max(of_its_run, key=lambda meta: (len(meta.name), meta.name))
    nearby = [*metas, *path.glob("*.pb"), *path.glob("*.pbtxt"), *path.glob("*/saved_model.pb")]
    hint = f" Did you mean {' or '.join(map(str, sorted(nearby)[:5]))}?" if nearby else ""
    raise GraphError(f"{path} is a folder, but not a SavedModel: it has no saved_model.pb.{hint}")


def _latest_checkpoint(folder: Path) -> Path | None:
    state = folder / "checkpoint"
    if not state.is_file():
        return None
    text = decode_text(read_file(_member(state, beside=folder / "graph")), state)
    stored = parse_text(text, "CheckpointState", state).model_checkpoint_path
    # The stored path is one of the machine that trained the model. Only its last part counts.
    name = PureWindowsPath(stored).name
    return folder / name if _is_plain_name(name) else None


def _is_plain_name(name: str) -> bool:
    return bool(name.strip(".")) and name.isprintable() and len(name) < 200


def _run(checkpoint: str) -> str:
    """The name without its step."""
    return re.sub(r"-\d+$", "", checkpoint)


def _checkpoint_prefix(meta: Path, wants_latest: bool) -> Path | None:
    own = meta.with_suffix("")
    latest = _latest_checkpoint(meta.parent) if wants_latest else None
    if latest and _run(latest.name) == _run(own.name) and Path(f"{latest}.index").exists():
        return latest
    if Path(f"{own}.index").exists():
        return own
    if own != meta and own.is_file():
        raise UnsupportedError(
            f"{own} is a checkpoint in the format of TensorFlow 0.11 and earlier."
            " Restore it and save it again with a later version."
        )
    # A training run often writes its graph once, and numbers its checkpoints by step.
    latest = _latest_checkpoint(meta.parent)
    if latest and latest.name.startswith(f"{own.name}-"):
        return latest
    return None


def _member(path: Path, beside: Path) -> Path:
    """A further file of the model whose graph is the file `beside`."""
    if not path.is_file():
        raise GraphError(f"{path} is missing, and the model's variables are stored in it")
    # Download caches make each file of a model a link into one other folder.
    folders = (beside.parent.resolve(), beside.resolve().parent)
    if not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise GraphError(f"{path} is a link that leaves the model's folder. Copy the file there.")
    return path


def _saved_model(message: Any, file: Path, with_weights: bool) -> Model:
    if file.name not in _SAVED_MODEL_FILES:
        raise GraphError(
            f"{file} is a SavedModel, not a GraphDef. Name it saved_model.pb, put it in a folder"
            " with its `variables` folder, and load that folder."
        )
    graphs = list(message.meta_graphs)
    if not graphs:
        raise GraphError(f"{file} has no graph")
    serving = [graph for graph in graphs if "serve" in graph.meta_info_def.tags]
    if len(graphs) > 1 and not serving:
        tags = [list(graph.meta_info_def.tags) for graph in graphs]
        raise UnsupportedError(f"{file} has graphs with the tags {tags}, and none with 'serve'")
    # Further tags, such as 'gpu' or 'tpu', mark the variants for special hardware.
    chosen = min(serving or graphs, key=lambda graph: len(graph.meta_info_def.tags))
    prefix = file.parent / "variables" / "variables"
    saved = chosen.saver_def.restore_op_name or Path(f"{prefix}.index").exists()
    return _with_assets(
        _meta_graph(chosen, file, prefix if saved and with_weights else None), chosen, file
    )


def _with_assets(model: Model, message: Any, file: Path) -> Model:
    """The nodes for which TensorFlow's loader feeds the paths of assets become constants."""
    folder, assets = file.parent / "assets", list(message.asset_file_def)
    if _ASSETS in message.collection_def:
        packed = message.collection_def[_ASSETS].any_list.value
        assets += [parse_binary(each.value, "Asset", f"an asset of {file}") for each in packed]
    paths = {
        source_name(asset.tensor_info.name): np.array(os.fsencode(folder / asset.filename), STRING)
        for asset in assets
    }

    def fed(node: NodeRecord) -> NodeRecord:
        return NodeRecord(node.name, "Const", (), {"dtype": STRING, "value": paths[node.name]})

    def read_asset(path: str) -> bytes:
        name = PureWindowsPath(path).name
        if not _is_plain_name(name) or not os.path.isfile(folder / name):
            raise GraphError(f"the model needs the file {name!r}, which is not in {folder}")
        return read_file(_member(folder / name, file))

    nodes = tuple(fed(node) if node.name in paths else node for node in model.nodes)
    return replace(model, nodes=nodes, read_asset=read_asset)


def _meta_graph(message: Any, file: Path, prefix: Path | None) -> Model:
    repeats = Repeats()
    model = _graph(message.graph_def, file, repeats)
    variables: dict[str, Any] = {}
    tables: dict[str, Any] = {}
    if prefix and any(node.op in SAVED_OPS for node in model.nodes):
        checkpoint = Checkpoint(prefix, partial(_member, beside=file))
        restore_op = message.saver_def.restore_op_name
        variables, tables = restore(model.nodes, model.functions, restore_op, checkpoint)
    signatures = {
        name: _signature(message.signature_def[name], f"{file}, signature {name!r}", repeats)
        for name in sorted(message.signature_def)
        if not name.startswith("__saved_model_")
    }
    return replace(
        model,
        signatures=signatures,
        variables=variables,
        tables=tables,
        init_ops=model.init_ops + _init_ops(message),
        gradients=_gradients(message),
    )


def _gradients(message: Any) -> dict[str, GradientRecord]:
    objects, found = message.object_graph_def, {}
    for entry in message.graph_def.library.registered_gradients:
        if entry.gradient_func in objects.concrete_functions:
            function = objects.concrete_functions[entry.gradient_func]
            results = function.output_signature
            if all(0 <= at < len(objects.nodes) for at in function.bound_inputs):
                captures = [objects.nodes[at].captured_tensor for at in function.bound_inputs]
                parts = [*results.list_value.values, *results.tuple_value.values] or [results]
                found[entry.registered_op_type] = GradientRecord(
                    entry.gradient_func,
                    tuple((tensor.concrete_function, tensor.name) for tensor in captures),
                    tuple(not part.HasField("none_value") for part in parts),
                )
    return found


def _init_ops(message: Any) -> tuple[str, ...]:
    names = []
    if _INIT_SIGNATURE in message.signature_def:
        names = [info.name for info in message.signature_def[_INIT_SIGNATURE].outputs.values()]
    for collection in _INIT_COLLECTIONS:
        if not names and collection in message.collection_def:
            names = message.collection_def[collection].node_list.value
    return tuple(name.partition(":")[0] for name in names)


def _tensor_names(info: Any) -> Any:
    if info.HasField("coo_sparse"):
        parts = info.coo_sparse
        return parts.indices_tensor_name, parts.values_tensor_name, parts.dense_shape_tensor_name
    return tuple(part.name for part in info.composite_tensor.components) or info.name


def _signature(message: Any, where: str, repeats: Repeats) -> Signature:
    def tensors(infos: Any) -> dict[str, TensorInfo]:
        return {
            key: TensorInfo(
                _tensor_names(info),
                decode_type(info.dtype) if info.dtype else None,
                decode_shape(info.tensor_shape, where) if info.HasField("tensor_shape") else None,
            )
            for key, info in sorted(infos.items())
        }

    defaults = {key: decode_tensor(x, where, repeats) for key, x in message.defaults.items()}
    return Signature(tensors(message.inputs), tensors(message.outputs), defaults)


def _graph(message: Any, file: Path, repeats: Repeats) -> Model:
    if not message.node:
        raise GraphError(f"{file} has no nodes" + ("" if file.stat().st_size else ": it is empty"))
    count = len(message.node) + sum(len(each.node_def) + 1 for each in message.library.function)
    limits.enforce("NODES", count, f"{file} has {count:,} nodes")
    functions: dict[str, FunctionRecord] = {}
    originals: dict[str, Any] = {}
    for function in message.library.function:
        name = function.signature.name
        if originals.setdefault(name, function) != function:
            raise GraphError(f"{file} has two different functions called {name!r}")
        functions[name] = _function(function, repeats)
    producer = message.versions.producer or message.version
    gradients = {each.function_name: each.gradient_func for each in message.library.gradient}
    nodes = _nodes(message.node, "", repeats)
    init_ops = tuple(x.name for x in nodes if x.op in ("If", "RefMerge") and INITIALIZES in x.attrs)
    return Model(
        nodes,
        functions,
        init_ops=init_ops,
        function_gradients=gradients,
        producer=producer,
        path=str(file),
    )


def _nodes(messages: Iterable[Any], scope: str, repeats: Repeats) -> tuple[NodeRecord, ...]:
    return tuple(
        NodeRecord(
            node.name,
            node.op,
            tuple(node.input),
            StoredAttributes(node, f"node {node.name!r}{scope}", repeats),
            node.device,
        )
        for node in messages
    )


def _function(message: Any, repeats: Repeats) -> FunctionRecord:
    def arguments(declared: Iterable[Any]) -> tuple[Argument, ...]:
        return tuple(
            Argument(each.name, decode_type(each.type) if each.type else None, each.type_attr)
            for each in declared
        )

    signature = message.signature
    where = f"function {signature.name!r}"
    return FunctionRecord(
        signature.name,
        arguments(signature.input_arg),
        arguments(signature.output_arg),
        _nodes(message.node_def, f" of {where}", repeats),
        dict(message.ret),
        tuple(sorted(message.control_ret.values())),
        StoredAttributes(message, where, repeats),
        signature.is_stateful,
    )
