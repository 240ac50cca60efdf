"""`convert`: a part of a loaded graph, written in another format under its own tensor names."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from anabranch.api.computation import Computation, TensorSpec
from anabranch.api.function import function
from anabranch.dataflow.feeding import declared
from anabranch.dataflow.graph import table_of
from anabranch.dataflow.missing import find_missing
from anabranch.dataflow.nodes import Kind, Output, Subgraph
from anabranch.dataflow.pruning import prune
from anabranch.dataflow.session import Session, state_of
from anabranch.exporters.exporting import format_suffix, write_computation
from anabranch.importers.tensorflow.operations import RANDOM_STATE
from anabranch.importers.tensorflow.ops.registry import OPS
from anabranch.ir.graph import Region
from anabranch.ir.types import DTYPES
from anabranch.passes.dead_code import remove_dead_code
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.replay import replay
from anabranch.tracing.scopes import wrap
from anabranch.tracing.tensor import Tensor

Shape = Sequence[int | None]


def convert(
    session: Session,
    path: str | os.PathLike[str],
    inputs: Mapping[str, Shape],
    fetches: Sequence[str],
    target: str | None = None,
) -> None:
    """Writes what computes `fetches`, in the format that the suffix of `path` names.

    `inputs` gives shapes by tensor name, and cuts the graph at those tensors. The placeholders
    that are still needed become inputs too. Variables become constants.
    """
    keeps_state = format_suffix(path) in (".pb", ".pbtxt")
    if not fetches:
        raise ValueError("there is nothing to convert: name a tensor to fetch")
    table = table_of(session.graph)
    outputs = list(dict.fromkeys(table.tensor(name) for name in fetches))
    shapes: dict[Output, Shape | None] = {
        table.tensor(name): shape for name, shape in inputs.items()
    }
    needed = prune(list(shapes), outputs, [])
    taken_as = dict(zip(shapes, dtypes_taken(needed), strict=True))
    for node in needed.nodes:
        if node.kind is Kind.PLACEHOLDER:
            shapes[table.tensor(node.name)] = None
    specs = [_spec(tensor, shape, taken_as.get(tensor)) for tensor, shape in shapes.items()]
    input_names, output_names = ([tensor.name for tensor in group] for group in (shapes, outputs))
    graph = session.function(input_names, output_names)
    try:
        computation = graph.trace(*specs)
    except UnsupportedError as error:
        vague = [name for name, spec in zip(input_names, specs, strict=True) if None in spec.shape]
        if not vague or find_missing(needed):
            raise
        advice = f"It may help to give every size of {', '.join(map(repr, vague))}."
        raise UnsupportedError(f"{error}\n{advice}") from None
    if not keeps_state:
        computation = _without_counters(session, computation, specs)
    write_computation(computation, path, input_names, output_names, target)


def dtypes_taken(subgraph: Subgraph) -> list[Any]:
    """The dtype that its readers declare for each parameter, which a missing op cannot tell."""
    dtypes: dict[Output, Any] = dict.fromkeys(subgraph.params)
    for node in subgraph.nodes:
        record = node.operation.record
        if record and record.op in OPS and any(tensor in dtypes for tensor in node.inputs):
            types = OPS[record.op].configure(record.attrs).input_types
            pairs = zip(node.inputs, types, strict=False)
            dtypes |= {tensor: dtype for tensor, dtype in pairs if tensor in dtypes}
    return list(dtypes.values())


def _spec(tensor: Output, shape: Shape | None, taken_as: Any) -> TensorSpec:
    dtype, own = declared(tensor)
    dtype = taken_as if dtype is None else dtype
    if dtype is None:
        raise UnsupportedError(
            f"the dtype of {tensor.name!r} is unknown, as its op is not implemented. Cut the graph"
            " at a later tensor."
        )
    if dtype not in DTYPES:
        raise UnsupportedError(
            f"the input {tensor.name!r} is not numeric. Cut the graph at a later tensor that is."
        )
    if shape is None:
        if own is None:
            raise ValueError(f"the graph declares no rank for {tensor.name!r}: give its shape")
        return TensorSpec(own, dtype)
    if own is not None:
        pairs = list(zip(own, shape, strict=False))
        if len(own) != len(shape) or any(None not in pair and len({*pair}) > 1 for pair in pairs):
            raise ValueError(f"{tensor.name!r} has shape {own}, which {tuple(shape)} does not fit")
        shape = [given if size is None else size for size, given in pairs]
    return TensorSpec(shape, dtype)


def _without_counters(
    session: Session, computation: Computation, specs: Sequence[TensorSpec]
) -> Computation:
    """Stops the counters of random ops and prints, for a format that has no state."""
    program, region = computation._program, computation._program.region
    counters = {cell: slot for slot, cell in state_of(session).cells.items() if slot.hidden}
    if not program.writes or not counters.keys() >= {*program.writes}:
        return computation
    results = region.results[: -len(program.writes)]
    pure = remove_dead_code(Region(region.params, region.nodes, results))
    used = {*results, *(value for node in pure.nodes for value in node.reads())}
    pairs = zip(program.reads, region.params[len(specs) :], strict=True)
    stopped = [counters[cell] for cell, param in pairs if cell in counters and param in used]
    if names := [repr(slot.name) for slot in stopped if slot.dtype == RANDOM_STATE]:
        warnings.warn(
            f"this format keeps no state, so every run draws the same random numbers at"
            f" {', '.join(names)}",
            stacklevel=3,
        )

    def graph(*arguments: Tensor) -> list[Any]:
        values = [cell.content for cell in program.reads]
        return [wrap(result) for result in replay(pure, [*arguments, *values])]

    return function(graph).trace(*specs)
