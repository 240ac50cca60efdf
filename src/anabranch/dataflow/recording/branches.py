"""Records `cond`, `switch_case` and `case` as If and Case nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control.arguments import expect_callable
from anabranch.arrays.control.branches import (
    as_branch_index,
    expect_like_first_branch,
    first_true,
    guarded_branches,
    numbered_branches,
)
from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import Kind, Operation
from anabranch.dataflow.recording.bodies import Body, add_structured, conform, meet, predicate
from anabranch.dataflow.recording.calls import add_call
from anabranch.dataflow.recording.handles import GraphTensor, Recorder, op_of
from anabranch.dataflow.recording.wiring import as_output
from anabranch.support import tree
from anabranch.tracing.tensor import Tensor


def _branches(recorder: Recorder, kind: Kind, index: Any, fns: Sequence[Any], name: str) -> Any:
    bodies = [Body(recorder) for _ in fns]
    rows, structures = [], []
    for body, fn in zip(bodies, fns, strict=True):
        expect_callable(fn, "a branch")
        with body.active():
            row, structure = body.results(fn())
        rows.append(row)
        structures.append(structure)
        expect_like_first_branch(structure, structures[0])
    likes = list(rows[0])
    for row in rows[1:]:
        for at, path in enumerate(tree.paths(structures[0])):
            likes[at] = meet(likes[at], row[at], f"the branches disagree on the result{path}")
    captured = list(dict.fromkeys(outer for body in bodies for outer in body.captures))
    subgraphs = [
        body.finish(f"{name}/{at}", [], captured, [*map(conform, [body] * len(row), row, likes)])
        for at, (body, row) in enumerate(zip(bodies, rows, strict=True))
    ]
    operation = Operation(kind, "If" if kind is Kind.IF else "Case", forwards_reference=True)
    node = nodes.node_like(name, operation, [as_output(recorder, index), *captured], likes)
    outputs = add_structured(recorder, node, subgraphs, bodies)
    result = tree.unflatten(structures[0], outputs)
    return op_of(node, recorder) if result is None else result


def cond(
    recorder: Recorder, pred: Any, true_fn: Any, false_fn: Any, name: str | None = None
) -> Any:
    if isinstance(pred, bool | np.bool_):
        return true_fn() if pred else false_fn()
    return _branches(
        recorder, Kind.IF, predicate(recorder, pred), [true_fn, false_fn], name or "cond"
    )


def switch_case(
    recorder: Recorder,
    branch_index: Any,
    branch_fns: Any,
    default: Any = None,
    name: str = "switch_case",
) -> Any:
    fns = numbered_branches(branch_fns, default)

    def narrow(index: Any) -> Tensor:
        wide = xp.astype(as_branch_index(index), np.int64)
        return xp.astype(xp.where(wide < len(fns), xp.maximum(wide, -1), -1), np.int32)

    index = branch_index
    if not (isinstance(index, GraphTensor) and index.dtype == np.int32 and not index.shape):
        index = add_call(recorder, narrow, f"{name}/index", (index,), {})
    return _branches(recorder, Kind.CASE, index, fns, name)


def case(
    recorder: Recorder,
    pred_fn_pairs: Any,
    default: Any = None,
    exclusive: bool = False,
    name: str = "case",
) -> Any:
    preds, fns = guarded_branches(pred_fn_pairs, default)

    def choice(*preds: Tensor) -> Tensor:
        return xp.astype(first_true(preds, default is not None, exclusive, name), np.int32)

    index = add_call(recorder, choice, f"{name}/index", preds, {})
    return _branches(recorder, Kind.CASE, index, fns, name)
