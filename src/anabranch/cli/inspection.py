"""`inspect`: the facts about a model, as data and as text."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anabranch.api.runner import Runner
from anabranch.cli.interface import Interface, Port
from anabranch.cli.terminal import table
from anabranch.dataflow.drawing import changing_variables
from anabranch.dataflow.frames import analyse
from anabranch.dataflow.functionalizing import functionalize
from anabranch.dataflow.halves import widened
from anabranch.dataflow.missing import find_missing
from anabranch.dataflow.nodes import Kind, Node, Output, Shape, Slot, Subgraph, all_subgraphs
from anabranch.dataflow.pruning import prune
from anabranch.dataflow.running import PrunedGraph
from anabranch.dataflow.session import state_of
from anabranch.dataflow.strings import STRING
from anabranch.drawing.picture import type_text
from anabranch.ir.types import ALL_DTYPES, is_float
from anabranch.support.errors import Error, UnsupportedError

Facts = dict[str, Any]
_HIGHEST_GUESSED_RANK = 4
_MOST_GUESSES = 25
_SHOWN_ROWS = 40


def inspect_model(interface: Interface, shapes: Mapping[Port, Shape]) -> Facts:
    """`shapes` holds the inputs that the user has described."""
    cuts = interface.cuts([port.tensor for port in shapes])
    shapes = {**shapes, **{port: port.shape for port in cuts}}
    fed = [port.tensor for port in shapes]
    needed = interface.needed(fed)
    inputs = {**shapes, **{port: port.shape for port in interface.inputs(fed)}}
    nodes = _all_nodes(needed)
    unset = _fill_variables(interface, nodes)
    missing = find_missing(needed)
    runner = None
    compiles: bool | None
    try:
        control = list(_control_flow(functionalize(needed)))
    except UnsupportedError as error:
        control = list(_frames(needed))
        compiles, note = False, f"it has no structured form, so it is interpreted: {error}"
    else:
        compiles, note = False, "it has no outputs; name one with --fetch"
        if interface.outputs and not missing:
            compiles, note, runner = _try_compiling(interface, inputs)
    if missing:
        note = f"it needs ops that are not implemented; {_cutting_advice(needed)}"
    outputs = [_port(port, port.shape) for port in interface.outputs]
    if runner and not note:
        types = [result.tensor_type for result in runner.program.region.results]
        pairs = zip(interface.outputs, types, strict=False)
        outputs = [_port(port, type_.known_shape) for port, type_ in pairs]
    model = interface.table.model
    in_functions = sum(len(function.nodes) for function in model.functions.values())
    return {
        "nodes": len(model.nodes) + in_functions,
        "nodes_in_functions": in_functions,
        "signatures": list(interface.signatures),
        "signature": interface.signature,
        "inputs": [
            _port(port, shape) | {"optional": port.is_optional} for port, shape in inputs.items()
        ],
        "outputs": outputs,
        "loops": [entry for entry in control if entry["kind"] == "loop"],
        "branches": [entry for entry in control if entry["kind"] == "branch"],
        "ops": dict(Counter(n.type for n in nodes if n.kind is not Kind.PARAMETER).most_common()),
        "missing_ops": [{"op": op, "node": node.origin} for op, node in missing.items()],
        "variables_without_values": unset,
        "compiles": compiles,
        "note": note,
    }


def _cutting_advice(needed: Subgraph) -> str:
    """Names the tensors to feed, if that gets rid of the missing ops and leaves some work."""
    blocked = {
        node
        for node in needed.nodes
        if node.kind is Kind.MISSING or any(map(find_missing, node.bodies))
    }
    feeds = [x for node in needed.nodes if node not in blocked for x in node.inputs]
    cuts = list(dict.fromkeys(x for x in [*feeds, *needed.results] if x.node in blocked))
    rest = prune([*needed.params, *cuts], needed.results, needed.targets)
    has_work = any(node.kind not in (Kind.IDENTITY, Kind.PARAMETER) for node in rest.nodes)
    if has_work and not find_missing(rest):
        return f"to run the rest, give --input or --feed {', '.join(x.name for x in cuts)}"
    why = ", and one inside a function cannot be fed" * any(node.bodies for node in blocked)
    return (
        f"no tensor after them leaves anything to run{why}. Export the model again, so that it"
        " starts after these ops or ends before them"
    )


def _fill_variables(interface: Interface, nodes: list[Node]) -> list[str]:
    """Names the variables that the file has no values for. Zeros will do to try compiling.

    They also stand in for what an init op computes, as that may never end.
    """
    state = state_of(interface.session)
    initialized = _variables(_all_nodes(prune([], [], state.init_ops)))
    state.init_ops.clear()
    unset = [slot for slot in _variables(nodes) if state.cell(slot) is None]
    for slot in unset:
        if widened(slot.dtype) in ALL_DTYPES and slot.shape is not None:
            state.set(slot, np.zeros([size or 0 for size in slot.shape], slot.dtype))
    return [slot.name for slot in unset if slot not in initialized]


def _all_nodes(subgraph: Subgraph) -> list[Node]:
    return [node for part in all_subgraphs(subgraph) for node in part.nodes]


def _variables(nodes: list[Node]) -> dict[Slot, None]:
    slots = (node.operation.slot for node in nodes if node.kind is Kind.VARIABLE)
    return dict.fromkeys(slot for slot in slots if slot)


def _port(port: Port, shape: Shape) -> Facts:
    name = type_text(port.tensor.dtype, ()).removesuffix("[]")
    return {"name": port.name, "tensor": port.tensor.name, "dtype": name, "shape": shape}


def _control_flow(top: Subgraph) -> Iterator[Facts]:
    """Each loop and branch, outer ones first.

    A body that several nodes share is listed once, and so are the branches that were made from
    Switch nodes on one predicate.
    """
    stack: list[tuple[Node, int]] = [(node, 0) for node in reversed(top.nodes)]
    seen: set[Subgraph | Output] = set()
    for order in itertools.count():
        if not stack:
            return
        node, depth = stack.pop()
        entry = {"name": node.name, "depth": depth, "order": order}
        if node.kind is Kind.WHILE:
            yield {"kind": "loop", **entry, "variables": len(changing_variables(node))}
        elif node.kind in (Kind.IF, Kind.CASE) and node.inputs[0] not in seen:
            seen.update(node.inputs[: node.operation.record is None])
            yield {"kind": "branch", **entry, "ways": len(node.bodies)}
        for body in reversed([body for body in node.bodies if body not in seen]):
            seen.add(body)
            inner = depth + (node.kind is not Kind.CALL)
            stack += [(each, inner) for each in reversed(body.nodes) if each.bodies]


def _frames(top: Subgraph) -> Iterator[Facts]:
    frames = analyse(top.nodes)
    for order, frame in enumerate(dict.fromkeys(frames.sends_to.values())):
        if frame.parent:
            entry = {"name": frame.name, "depth": frame.depth - 1, "order": order}
            yield {"kind": "loop", **entry, "variables": len(frame.next_iterations)}
    predicates = {node.inputs[1]: node for node in top.nodes if node.kind is Kind.SWITCH}
    for order, (tensor, node) in enumerate(predicates.items(), len(top.nodes)):
        if tensor.node.type != "LoopCond":
            yield {"kind": "branch", "name": node.name, "depth": 0, "order": order, "ways": 2}


def _try_compiling(
    interface: Interface, inputs: Mapping[Port, Shape]
) -> tuple[bool | None, str, Runner | None]:
    """Compiles it for inputs of any size. None means that it depends on the feeds."""
    ports = [port for port in inputs if not port.is_optional or inputs[port] != port.shape]
    dtypes: Any = {port: port.tensor.dtype for port in ports}
    if not all(x is not None and widened(x) in (*ALL_DTYPES, STRING) for x in dtypes.values()):
        return None, "an input is neither numbers nor strings, or its type is unknown", None
    fed, fetches = ([port.tensor for port in group] for group in (ports, interface.outputs))
    pruned = PrunedGraph(fed, fetches, [], state_of(interface.session), "native")
    unranked = [port for port in ports if inputs[port] is None]
    guesses = itertools.product(range(_HIGHEST_GUESSED_RANK + 1), repeat=len(unranked))
    failures: list[Exception] = []
    for ranks in itertools.islice(guesses, _MOST_GUESSES):
        guessed = {port: (None,) * rank for port, rank in zip(unranked, ranks, strict=True)}
        shapes: Any = {**inputs, **guessed}
        try:
            runner = pruned.trace([(dtypes[port], shapes[port]) for port in ports])
            runner.native()
        except (Error, TypeError, ValueError) as error:
            failures.append(error)
            continue
        tried = ", ".join(f"{port.name} of rank {len(shape)}" for port, shape in guessed.items())
        return True, tried and f"tried with {tried}", runner
    if unranked:
        advice = f"give the shape of {unranked[0].name} with --input to find out"
        return None, f"{advice}. As a scalar: {failures[0]}", None
    is_fixed = all(None not in (inputs[p] or ()) and is_float(dtypes[p]) for p in ports)
    if is_fixed:
        return False, str(failures[0]), None
    return None, f"not once for all feeds, but it may for each: {failures[0]}", None


def as_text(path: str, facts: Facts) -> str:
    def ports(entries: list[Facts]) -> list[list[str]]:
        return [
            [each["name"], type_text(each["dtype"], each["shape"]), "optional" * optional]
            for each in entries
            for optional in [each.get("optional", False)]
        ]

    control = [
        ["  " * min(each["depth"], 20) + each["kind"], each["name"], _size(each)]
        for each in sorted(facts["loops"] + facts["branches"], key=lambda each: each["order"])
    ]
    sections = {
        "Inputs": ports(facts["inputs"]),
        "Outputs": ports(facts["outputs"]),
        "Loops and branches": control,
        "Missing ops": [[each["op"], f"in {each['node']}"] for each in facts["missing_ops"]],
    }
    lines = [f"{path}: {facts['nodes']:,} nodes"]
    if facts["nodes_in_functions"]:
        lines[0] += f", {facts['nodes_in_functions']:,} of them in functions"
    if facts["signatures"]:
        shown = (name + " (shown)" * (name == facts["signature"]) for name in facts["signatures"])
        lines.append(f"Signatures: {', '.join(shown)}")
    for title, rows in sections.items():
        lines.append(f"{title}\n{table(rows[:_SHOWN_ROWS])}" if rows else f"{title}: none")
        if len(rows) > _SHOWN_ROWS:
            lines.append(f"  and {len(rows) - _SHOWN_ROWS:,} more; --json lists them all")
    if unset := facts["variables_without_values"]:
        lines.append(
            f"Variables without values: {len(unset):,}, such as {unset[0]}. To run it, use the"
            " model's .meta file and checkpoint, its SavedModel or a frozen graph."
        )
    verdict = {True: "yes", False: "no", None: "it depends"}[facts["compiles"]]
    lines.append(f"Compiles: {verdict}" + (f" ({facts['note']})" if facts["note"] else ""))
    return "\n".join(lines)


def _size(entry: Facts) -> str:
    if entry["kind"] == "branch":
        return f"{entry['ways']} ways"
    return f"{entry['variables']} variable{'s' * (entry['variables'] != 1)}"
