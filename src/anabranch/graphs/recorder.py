"""Records the calls made inside `with graph:`.

Branches and loops call their Python functions at once, to record them as bodies. What those
capture becomes inputs of the If, Case or While node. Any other call becomes a single node.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.graphs import nodes
from anabranch.graphs.calls import add_call
from anabranch.graphs.graph import Block, GraphTensor, op_of, tensor_of
from anabranch.graphs.nodes import Kind, Node, Operation, Output, Subgraph
from anabranch.graphs.references import is_reference
from anabranch.graphs.tables import empty_tables, put_row
from anabranch.graphs.wiring import as_output, common_shape, snapshot
from anabranch.ir.types import ListType, join
from anabranch.ops import arrays as xp
from anabranch.ops import control, devices, tree
from anabranch.ops.promotion import weak_fits
from anabranch.ops.recording import recording, unrecorded
from anabranch.ops.shapes import as_index, sizes
from anabranch.ops.tensor import Tensor, to_tensor, with_weakness


def record_call(block: Block, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if fn in _SPECIAL:
        return _SPECIAL[fn](block, *args, **kwargs)
    name = re.sub(r"[^A-Za-z0-9_]", "", getattr(fn, "__name__", "")).strip("_") or "call"
    if "name" in kwargs and "name" not in inspect.signature(fn).parameters:
        kwargs = dict(kwargs)
        name = kwargs.pop("name") or name
    return add_call(block, fn, name, args, kwargs)


class _Body(Block):
    def results(self, returned: Any) -> tuple[list[Output], tree.Structure]:
        if hasattr(returned, "control_inputs"):  # an op, such as a check, has no value to return
            returned = None
        leaves, structure = tree.flatten(returned)
        with self.active():
            outputs = [as_output(self, leaf) for leaf in leaves]
            return [_read(self, output) for output in outputs], structure

    def finish(
        self, name: str, own: list[Output], captured: list[Output], results: list[Output]
    ) -> Subgraph:
        for outer in captured:
            if outer not in self.captures:
                self.captures[outer] = self.parameter(outer, "unused", is_reference(outer))
        params = own + [self.captures[outer] for outer in captured]
        targets = [self.last_in_order] if self.last_in_order and self.has_effects else []
        return Subgraph(name, self.nodes, params, results, targets)


def _read(block: Block, output: Output) -> Output:
    return block.use(snapshot(tensor_of(output, block))) if is_reference(output) else output


def _meet(first: Output, second: Output, problem: str) -> Output:
    """A tensor with the type that both can take."""
    if isinstance(first.dtype, ListType) and isinstance(second.dtype, ListType):
        if (joined := join(first.dtype, second.dtype)) is None:
            raise TypeError(f"{problem}: {first.dtype} against {second.dtype}")
        return Output(first.node, 0, joined, ())
    pairs = (first, second), (second, first)
    adopted = next((b for a, b in pairs if a.weak and weak_fits(a.dtype, b.dtype)), None)
    ranks = {len(x.shape) for x in (first, second) if x.shape is not None}
    if (adopted is None and first.dtype != second.dtype) or len(ranks) > 1:
        shown = [f"{x.dtype} of shape {x.shape}" for x in (first, second)]
        raise TypeError(f"{problem}: {shown[0]} against {shown[1]}")
    met = Output(first.node, 0, (adopted or first).dtype, common_shape([first.shape, second.shape]))
    met.weak = first.weak and second.weak
    return met


def _conform(block: Block, output: Output, like: Output) -> Output:
    if output.dtype == like.dtype or isinstance(like.dtype, ListType):
        return output
    with block.active():
        return as_output(block, xp.astype(tensor_of(output, block), like.dtype))


def _add_structured(
    block: Block, node: Node, bodies: Sequence[Subgraph], recorded: Sequence[Block]
) -> list[Any]:
    effects_ = any(body.has_effects for body in recorded)
    node.operation = replace(node.operation, has_effects=effects_, writes=effects_)
    node.bodies = tuple(bodies)
    return [tensor_of(output, block) for output in block.add(node).outputs]


def _branches(block: Block, kind: Kind, index: Any, fns: Sequence[Any], name: str) -> Any:
    bodies = [_Body(block.graph, block) for _ in fns]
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
            likes[at] = _meet(likes[at], row[at], f"the branches disagree on the result{path}")
    captured = list(dict.fromkeys(outer for body in bodies for outer in body.captures))
    subgraphs = [
        body.finish(f"{name}/{at}", [], captured, [*map(_conform, [body] * len(row), row, likes)])
        for at, (body, row) in enumerate(zip(bodies, rows, strict=True))
    ]
    operation = Operation(kind, "If" if kind is Kind.IF else "Case", forwards_reference=True)
    node = nodes.node_like(name, operation, [as_output(block, index), *captured], likes)
    outputs = _add_structured(block, node, subgraphs, bodies)
    result = tree.unflatten(structures[0], outputs)
    return op_of(node, block) if result is None else result


def _predicate(block: Block, pred: Any) -> Any:
    """A scalar bool. An If node would take any non-empty array as true."""
    output = as_output(block, pred)
    tensor = tensor_of(output, block)
    if output.dtype == bool and output.shape == ():
        return tensor
    checked = add_call(block, control.as_predicate, "predicate", (tensor, "the predicate"), {})
    checked._output.shape = ()
    return checked


def _cond(block: Block, pred: Any, true_fn: Any, false_fn: Any, name: str | None = None) -> Any:
    if isinstance(pred, bool | np.bool_):
        return true_fn() if pred else false_fn()
    return _branches(block, Kind.IF, _predicate(block, pred), [true_fn, false_fn], name or "cond")


def _switch_case(
    block: Block, branch_index: Any, branch_fns: Any, default: Any = None, name: str = "switch_case"
) -> Any:
    if isinstance(branch_index, int):
        with unrecorded():
            control.switch_case(branch_index, branch_fns)  # which refuses it, with the remedy
    index = tensor_of(as_output(block, branch_index), block)
    if index.dtype.kind not in "iu":
        raise TypeError(f"branch_index must be an integer, found {index.dtype}")
    fns = control.ordered_branches(branch_fns) + ([] if default is None else [default])
    if index.shape not in (None, ()):
        raise ValueError(f"branch_index must be a scalar, found shape {index.shape}")
    if index.dtype != np.int32:

        def narrow(index: Tensor) -> Tensor:
            wide = xp.astype(index, np.int64)
            return xp.astype(xp.where(wide < len(fns), xp.maximum(wide, -1), -1), np.int32)

        index = add_call(block, narrow, f"{name}/index", (index,), {})
    return _branches(block, Kind.CASE, index, fns, name)


def _case(
    block: Block,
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

    index = add_call(block, first_true, f"{name}/index", [p for p, _ in pred_fn_pairs], {})
    return _branches(block, Kind.CASE, index, fns, name)


def _loop(
    block: Block,
    test: Callable[[Any], Any],
    step: Callable[[Any], Any],
    state: Any,
    name: str,
    parallel_iterations: int = 10,
) -> Any:
    leaves, structure = tree.flatten(state)
    starts = [_read(block, as_output(block, leaf)) for leaf in leaves]
    likes = starts

    def record(fn: Callable[[Any], Any]) -> tuple[_Body, list[Output], list[Output], Any]:
        body = _Body(block.graph, block)
        params = [body.parameter(like, f"{name}/variable") for like in likes]
        with body.active():
            returned = fn(tree.unflatten(structure, [tensor_of(x, body) for x in params]))
        return body, params, *body.results(returned)

    while True:
        stepping, step_params, results, returned = record(step)
        if returned != structure:
            where = tree.difference(structure, returned, "loop_vars")
            raise TypeError(f"the loop's body changes the structure of its variables{where}")
        problems = [f"loop_vars{x} changes type inside this loop" for x in tree.paths(structure)]
        before, likes = likes, [*map(_meet, likes, results, problems)]
        if [(x.dtype, x.shape, x.weak) for x in before] == [
            (x.dtype, x.shape, x.weak) for x in likes
        ]:
            break
    testing, test_params, holds, _ = record(lambda s: _predicate(_here(), test(s)))
    results = [*map(_conform, [stepping] * len(likes), results, likes)]
    captured = list({**testing.captures, **stepping.captures})
    bodies = (
        testing.finish(f"{name}/test", test_params, captured, holds),
        stepping.finish(f"{name}/step", step_params, captured, results),
    )
    results += bodies[1].params[len(likes) :]
    inputs = [*map(_conform, [block] * len(likes), starts, likes), *captured]
    attrs = {"parallel_iterations": parallel_iterations}
    operation = Operation(Kind.WHILE, "While", attrs, forwards_reference=True)
    node = nodes.node_like(name, operation, inputs, likes + captured)
    outputs = _add_structured(block, node, bodies, [testing, stepping])
    return tree.unflatten(structure, outputs)


def _here() -> Block:
    assert isinstance(recording.recorder, Block)
    return recording.recorder


def _while_loop(
    block: Block,
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """`shape_invariants` can only say early what recording the body finds out."""
    parallel_iterations = control.overlap(parallel_iterations)
    unpacked = isinstance(loop_vars, list | tuple)

    def test(state: Any) -> Any:
        holds = cond(*state[1]) if unpacked else cond(state[1])
        return holds if state[0] is None else xp.logical_and(holds, state[0] < maximum_iterations)

    def step(state: Any) -> Any:
        following = control.repack(body(*state[1]) if unpacked else body(state[1]), loop_vars)
        return None if state[0] is None else state[0] + 1, following

    trips = None if maximum_iterations is None else np.int64(0)
    return _loop(block, test, step, (trips, loop_vars), name or "while", parallel_iterations)[1]


def _fori_loop(block: Block, lower: Any, upper: Any, body: Any, init: Any) -> Any:
    first = add_call(block, lambda x: with_weakness(as_index(x), True), "lower", [lower], {})

    def step(state: Any) -> Any:
        return state[0] + 1, body(*state)

    return _loop(block, lambda state: state[0] < upper, step, (first, init), "fori_loop")[1]


def _scan(
    block: Block, f: Any, init: Any, xs: Any = None, *, length: Any = None, reverse: bool = False
) -> Any:
    def count_rows(xs: Any, length: Any) -> Tensor:
        leaves = control.flatten_operands(xs)[0]
        return xp.asarray(control.common_length(leaves, "xs", length), dtype=np.int64)

    count = add_call(block, count_rows, "scan/length", (xs, length), {})
    count._output.shape = ()
    xs = tree.map(lambda x: tensor_of(as_output(block, x), block), xs)
    rows = None

    def apply(carry: Any, index: Any) -> Any:
        result = f(carry, tree.map(lambda x: x[index], xs))
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise TypeError(f"f must return (carry, y), found {tree.flatten(result)[1]}")
        return result[0], tree.map(xp.asarray, result[1])

    def step(state: Any) -> Any:
        nonlocal rows
        trip, carry, tables = state
        index = count - 1 - trip if reverse else trip
        carry, rows = apply(carry, index)

        def put(table: Any, row: Any) -> Any:
            return add_call(_here(), put_row, "scan/store", (table, row, index, trip, count), {})

        return trip + 1, carry, None if tables is None else tree.map(put, tables, rows)

    def loop(block: Block, tables: Any) -> Any:
        return _loop(block, lambda s: s[0] < count, step, (np.int64(0), init, tables), "scan")[1:]

    # A trial recording, which is thrown away, shows the types of the rows.
    trial = _Body(block.graph, block)
    with trial.active():
        loop(trial, None)

    def first_rows(index: Any) -> Any:
        return apply(tree.map(lambda x: tensor_of(as_output(_here(), x), _here()), init), index)[1]

    return loop(block, _tables(block, count, rows, first_rows))


def _tables(block: Block, count: Any, rows: Any, first_rows: Callable[[Any], Any]) -> Any:
    leaves, structure = tree.flatten(rows)
    if any(row.shape is None for row in leaves):
        raise ValueError("in a graph, scan needs to know the rank of what it stacks")
    trip, captured = None, []
    if any(None in row.shape for row in leaves):
        body = _Body(block.graph, block)
        index = body.parameter(count._output, "scan/index")
        with body.active():
            results, _ = body.results(first_rows(tensor_of(index, body)))
        captured = list(body.captures)
        trip = body.finish("scan/trip", [index], captured, results)
    node = block.add(empty_tables(block.use(count), [x._output for x in leaves], trip, captured))
    return tree.unflatten(structure, [tensor_of(table, block) for table in node.outputs])


def _map_fn(block: Block, fn: Any, elems: Any) -> Any:
    return _scan(block, lambda _, x: (None, fn(x)), None, elems)[1]


def _shape(block: Block, x: Any) -> Any:
    """Even sizes that are known now are nodes, as a feed or a back edge may change them."""
    if not isinstance(x, GraphTensor):
        return np.shape(x)

    def entries(x: Tensor) -> tuple[Tensor, ...]:
        return tuple(with_weakness(to_tensor(size), True) for size in sizes(x))

    if x.shape is not None:
        return add_call(block, entries, "shape", [x], {})
    vector = add_call(block, lambda x: xp.asarray([*entries(x)], dtype=np.int64), "shape", [x], {})
    vector._output.shape = (None,)
    return vector


def _for_device(_: Block, device_branch_fns: Any, default_fn: Any, name: str = "execute_fn") -> Any:
    branches = devices.branches_by_type(device_branch_fns, default_fn)
    return tree.map(xp.asarray, branches.get(devices.device_type(), default_fn)())


_SPECIAL: dict[Any, Callable[..., Any]] = {
    xp.shape: _shape,
    devices.execute_fn_for_device: _for_device,
    control.cond: _cond,
    control.switch_case: _switch_case,
    control.case: _case,
    control.while_loop: _while_loop,
    control.fori_loop: _fori_loop,
    control.scan: _scan,
    control.map_fn: _map_fn,
}
