"""Records `cond`, `switch_case` and `case` as If and Case nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import Kind, Operation
from anabranch.dataflow.recording.bodies import Body, add_structured, conform, meet, predicate
from anabranch.dataflow.recording.calls import add_call
from anabranch.dataflow.recording.handles import Recorder, op_of, tensor_of
from anabranch.dataflow.recording.wiring import as_output
from anabranch.ir.types import is_integer
from anabranch.support import tree
from anabranch.tracing.recording import unrecorded
from anabranch.tracing.tensor import Tensor


def _branches(recorder: Recorder, kind: Kind, index: Any, fns: Sequence[Any], name: str) -> Any:
    bodies = [Body(recorder) for _ in fns]
    rows, structures = [], []
    for body, fn in zip(bodies, fns, strict=True):
        if not callable(fn):
            raise TypeError(f"a branch must be callable, found {type(fn).__name__}")
        with body.active():
            row, structure = body.results(fn())
        rows.append(row)
        structures.append(structure)
        if structure != structures[0]:
            where = tree.difference(structures[0], structure)
            raise TypeError(f"the branches return different structures{where}")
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
    if isinstance(branch_index, int):
        with unrecorded():
            control.switch_case(branch_index, branch_fns)  # which refuses it, with the remedy
    index = tensor_of(as_output(recorder, branch_index), recorder)
    if not is_integer(index.dtype):
        raise TypeError(f"branch_index must be an integer, found {index.dtype}")
    fns = control.ordered_branches(branch_fns) + ([] if default is None else [default])
    if index.shape not in (None, ()):
        raise ValueError(f"branch_index must be a scalar, found shape {index.shape}")
    if index.dtype != np.int32:

        def narrow(index: Tensor) -> Tensor:
            wide = xp.astype(index, np.int64)
            return xp.astype(xp.where(wide < len(fns), xp.maximum(wide, -1), -1), np.int32)

        index = add_call(recorder, narrow, f"{name}/index", (index,), {})
    return _branches(recorder, Kind.CASE, index, fns, name)


def case(
    recorder: Recorder,
    pred_fn_pairs: Any,
    default: Any = None,
    exclusive: bool = False,
    name: str = "case",
) -> Any:
    fns = [fn for _, fn in pred_fn_pairs] + ([] if default is None else [default])

    def first_true(*preds: Tensor) -> Tensor:
        numbers = [lambda at=at: np.int32(at) for at in range(len(preds) + 1)]
        pairs = list(zip(preds, numbers, strict=False))
        return control.case(pairs, default and numbers[-1], exclusive, name)

    index = add_call(recorder, first_true, f"{name}/index", [p for p, _ in pred_fn_pairs], {})
    return _branches(recorder, Kind.CASE, index, fns, name)
