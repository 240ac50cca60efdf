"""Loops, branches and effects, as While, If, Case, Assert and PrintV2."""

import string
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from anabranch.dataflow.nodes import INT32
from anabranch.exporters.graphdef.body import Body, Edge
from anabranch.exporters.graphdef.lists import from_parts, part_types, reserve, to_parts
from anabranch.exporters.graphdef.rules import Translation, rule
from anabranch.importers.tensorflow.files.records import STRING, DataType, FunctionName, Shape
from anabranch.ir.graph import Node, Value
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import BOOL, INT64

_PARALLEL_ITERATIONS = 10


def _flatten(
    state: Translation,
    contents: Sequence[Any],
    sources: Sequence[Value],
    targets: Sequence[Value],
    node: Node,
) -> list[Edge]:
    """The edges of values that flow from `sources` into `targets`."""
    return [
        state.body.local(part)
        for content, source, target in zip(contents, sources, targets, strict=True)
        for part in to_parts(state, content, source.type, target.type, node)
    ]


def _unflatten(edges: Sequence[Edge], values: Sequence[Value]) -> list[Any]:
    remaining = iter(edges)
    return [from_parts(tuple(islice(remaining, len(part_types(v.type)))), v.type) for v in values]


def _types(values: Sequence[Value]) -> list[tuple[DataType, Shape]]:
    return [part for value in values for part in part_types(value.type)]


def _functional_op(
    state: Translation,
    node: Node,
    op: str,
    inputs: Sequence[Edge],
    results: Sequence[tuple[DataType, Shape]],
    attrs: dict[str, Any],
    callee: Sequence[FunctionName],
) -> list[Edge]:
    body = state.body
    is_stateful = any(state.file.functions[each.name].is_stateful for each in callee)
    # Without the shapes, TensorFlow takes a loop variable to keep the shape that it starts with.
    attrs |= {"output_shapes": [shape for _, shape in results], "_lower_using_switch_merge": True}
    name = body.add(op if is_stateful else f"Stateless{op}", inputs, attrs)
    if node.has_effects:
        body.last_effect = [name]
    return [body.output(name, at, f"output:{at}", *result) for at, result in enumerate(results)]


@rule("case")
def _case(state: Translation, node: Node) -> list[Any]:
    body, (index,) = state.body, state.inputs(node)
    captures: dict[Edge, str] = {}
    built = []
    for region in node.regions:
        with Body(state.file, body, captures) as branch:
            results = _flatten(state, state.region(region, []), region.results, node.outputs, node)
        built.append((branch, results))
    branches = [branch.finish("branch", results, branch.last_effect) for branch, results in built]
    types = _types(node.outputs)
    attrs: dict[str, Any] = {
        "Tin": [edge.dtype for edge in captures],
        "Tout": [dtype for dtype, _ in types],
    }
    if index.dtype == BOOL and len(branches) == 2:
        op = "If"
        attrs |= {"Tcond": BOOL, "else_branch": branches[0], "then_branch": branches[1]}
    else:
        op = "Case"
        attrs["branches"] = branches
        if not np.can_cast(index.dtype, INT32):
            index = body.where((index >= 0) & (index < len(branches)), index, len(branches))
        index = body.cast(index, INT32)
    outputs = _functional_op(state, node, op, [index, *captures], types, attrs, branches)
    return _unflatten(outputs, node.outputs)


@rule("loop map")
def _loop(state: Translation, node: Node) -> list[Any]:
    """The While carries the trip's number, our carried values, the rows so far and the captures."""
    body, (region,) = state.body, node.regions
    count, initial, params = state.index(node.inputs[0]), node.inputs[1:], region.params[1:]
    own, flat = len(params), len(_types(params))
    stacked = [output.tensor_type for output in node.outputs[own:]]
    starts = [
        body.edge(0),
        *_flatten(state, [state.read(value) for value in initial], initial, params, node),
        *(reserve(body, type_.dtype, count) for type_ in stacked),
    ]
    types = [(INT64, ()), *_types(params), *((edge.dtype, ()) for edge in starts[1 + flat :])]
    # Without rows, only the sizes that exist before the loop can be known.
    empty_shapes = [[state.size_so_far(size) for size in type_.shape[1:]] for type_ in stacked]

    captures: dict[Edge, str] = {}
    with Body(state.file, body, captures) as test:
        trip, *carried = (test.parameter(*type_) for type_ in types)
        goes_on = carried[0] if node.attrs.get("tested") else None
        if goes_on is None or count != UNBOUNDED:
            goes_on = trip < count if goes_on is None else goes_on & (trip < count)
    with Body(state.file, body, captures) as step:
        trip, *carried = (step.parameter(*type_) for type_ in types)
        index = count - 1 - trip if node.attrs.get("reverse") else trip
        results = state.region(region, [index, *_unflatten(carried, params)])
        updated = [trip + 1, *_flatten(state, results[:own], region.results[:own], params, node)]
        for rows, row in zip(carried[flat:], results[own:], strict=True):
            updated.append(step.op("TensorListSetItem", rows, step.narrow(index), row))
        updated += [step.local(edge) for edge in captures]

    functions = [test.finish("test", [goes_on], []), step.finish("step", updated, step.last_effect)]
    types += [(edge.dtype, edge.shape) for edge in captures]
    attrs = {
        "T": [dtype for dtype, _ in types],
        "cond": functions[0],
        "body": functions[1],
        "parallel_iterations": node.attrs.get("parallel_iterations") or _PARALLEL_ITERATIONS,
    }
    _, *outputs = _functional_op(
        state, node, "While", [*starts, *captures], types, attrs, functions
    )
    finals = _unflatten(outputs, params)
    finals = _unflatten(
        _flatten(state, finals, params, node.outputs[:own], node), node.outputs[:own]
    )
    for rows, type_, empty in zip(outputs[flat:], stacked, empty_shapes, strict=False):
        row_shape = [
            size if known is not None else body.where(count > 0, -1, size)
            for known, size in zip(type_.known_shape[1:], empty, strict=True)
        ]
        shape = body.cast(body.vector(row_shape), INT32)
        finals.append(body.op("TensorListStack", rows, shape, element_dtype=type_.dtype))
    return finals


@rule("call")
def _call(state: Translation, node: Node) -> list[Any]:
    (region,) = node.regions
    arguments = _flatten(state, state.inputs(node), node.inputs, region.params, node)
    results = state.region(region, _unflatten(arguments, region.params))
    return _unflatten(_flatten(state, results, region.results, node.outputs, node), node.outputs)


@rule("check")
def _check(state: Translation, node: Node) -> list[Any]:
    holds, *details = state.inputs(node)
    state.body.last_effect = state.body.check(holds, node.attrs["fault"], *details)
    return []


@rule("require")
def _require(state: Translation, node: Node) -> Any:
    body, (content, holds, *details) = state.body, state.inputs(node)
    checks = body.check(holds, node.attrs["fault"], *details)
    if isinstance(content, Edge):
        return body.identity(content, checks)
    return tuple(body.identity(part, checks) for part in content)


@rule("print")
def _print(state: Translation, node: Node) -> list[Any]:
    body, values = state.body, state.inputs(node)
    pieces = list(string.Formatter().parse(node.attrs["template"]))
    slot = "{}"
    while slot in "".join(text for text, *_ in pieces):
        slot = f"{{{slot}}}"
    template = "".join(text + ("" if field is None else slot) for text, field, _, _ in pieces)
    attrs = {"T": [x.dtype for x in values], "template": template, "placeholder": slot}
    line = body.output(body.add("StringFormat", values, attrs), 0, "output:0", STRING)
    body.is_stateful = True
    body.last_effect = [body.add("PrintV2", [line], {"output_stream": "stdout", "end": ""})]
    return []
