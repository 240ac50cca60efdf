"""`convert`: a part of a loaded graph, written in another format under its own tensor names."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from anabranch.api.computation import TensorSpec
from anabranch.api.function import function
from anabranch.dataflow.feeding import declared, feed_array, feedable
from anabranch.dataflow.graph import table_of
from anabranch.dataflow.halves import widened
from anabranch.dataflow.missing import find_missing
from anabranch.dataflow.nodes import Kind, Output, Subgraph, all_subgraphs
from anabranch.dataflow.pruning import prune
from anabranch.dataflow.session import Session
from anabranch.exporters.exporting import format_suffix, write_computation
from anabranch.ir.types import DTYPES
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.tensor import Tensor

Shape = Sequence[int | None]

_CUT_LATER = (
    "Cut the graph at a later tensor that is numeric. If that is inside a function, export the"
    " numeric part from TensorFlow as a signature of its own."
)


def convert(
    session: Session,
    path: str | os.PathLike[str],
    inputs: Mapping[str, Shape],
    fetches: Sequence[str],
    target: str | None = None,
    feeds: Mapping[str, Any] = {},
    names: Mapping[str, str] = {},
) -> None:
    """Writes what computes `fetches`, in the format that the suffix of `path` names.

    `inputs` gives shapes and `feeds` values by tensor name, and both cut the graph there.
    The placeholders that are still needed become inputs too. Variables become constants. `names`
    has the name in the new file for each input, and for each fetch, that does not keep its own.
    """
    format_suffix(path)
    if not fetches:
        raise ValueError("there is nothing to convert: name a tensor to fetch")
    table = table_of(session.graph)
    outputs = list(dict.fromkeys(map(table.tensor, fetches)))
    shapes: dict[Output, Shape | None] = {table.tensor(x): shape for x, shape in inputs.items()}
    fixed = {table.tensor(name): value for name, value in feeds.items()}
    needed = prune(feedable([*shapes, *fixed]), outputs, [])
    for node in needed.nodes:
        if node.kind is Kind.PLACEHOLDER:
            shapes[table.tensor(node.name)] = None
    specs = [_spec(tensor, shape) for tensor, shape in shapes.items()]
    _expect_no_strings(needed)
    values = [feed_array(value, x.name, *declared(x)) for x, value in fixed.items()]
    input_names, output_names = ([tensor.name for tensor in group] for group in (shapes, outputs))
    whole = session.function([*input_names, *(x.name for x in fixed)], output_names)

    def graph(*arguments: Tensor) -> Any:
        return whole(*arguments, *values)

    try:
        computation = (function(graph) if values else whole).trace(*specs)
    except UnsupportedError as error:
        vague = [name for name, spec in zip(input_names, specs, strict=True) if None in spec.shape]
        if not vague or find_missing(needed):
            raise
        advice = f"It may help to give every size of {', '.join(map(repr, vague))}."
        raise UnsupportedError(f"{error}\n{advice}") from None
    output_names = [names.get(name, name) for name in output_names]
    input_names = [names.get(name, name) for name in input_names]
    pairs = zip(input_names, shapes, strict=True)
    input_names = [x + "_in" * (x in output_names and y not in outputs) for x, y in pairs]
    write_computation(computation, path, input_names, output_names, target)


def _expect_no_strings(subgraph: Subgraph) -> None:
    for node in (node for part in all_subgraphs(subgraph) for node in part.nodes):
        if node.operation.makes_strings:
            raise UnsupportedError(
                f"node {node.origin!r} ({node.type}) makes strings, which only a session can do."
                f" {_CUT_LATER}"
            )


def _spec(tensor: Output, shape: Shape | None) -> TensorSpec:
    dtype, own = declared(tensor)
    dtype = widened(dtype)
    if dtype is None:
        raise UnsupportedError(
            f"the dtype of {tensor.name!r} is unknown, as its op is not implemented. Cut the graph"
            " at a later tensor."
        )
    if dtype not in DTYPES:
        raise UnsupportedError(f"the input {tensor.name!r} is not numeric. {_CUT_LATER}")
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
