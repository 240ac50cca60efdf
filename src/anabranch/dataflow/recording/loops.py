"""Records each kind of loop as a While node. A body is recorded until its types settle.

The ordinary tracing cannot serve. Its types have ranks, which a graph's tensors may lack until they
are fed, and a body may hold what the IR has no form for: Switch, Merge, control edges and names.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control.arguments import flatten_operands
from anabranch.arrays.control.loops import (
    carry_and_row,
    common_length,
    expect_like_entry,
    overlap,
    repack,
)
from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import Kind, Operation, Output
from anabranch.dataflow.recording.bodies import (
    Body,
    add_structured,
    conform,
    meet,
    predicate,
    value_in,
)
from anabranch.dataflow.recording.calls import add_call
from anabranch.dataflow.recording.handles import Recorder, output_of, tensor_of
from anabranch.dataflow.recording.tables import empty_tables, put_row
from anabranch.dataflow.recording.wiring import as_output, recorder_for
from anabranch.support import tree
from anabranch.tracing.shapes import as_index
from anabranch.tracing.tensor import Tensor, with_weakness


def _loop(
    recorder: Recorder,
    test: Callable[[Any], Any],
    step: Callable[[Any], Any],
    state: Any,
    name: str,
    parallel_iterations: int = 10,
) -> Any:
    leaves, structure = tree.flatten(state)
    starts = [value_in(recorder, as_output(recorder, leaf)) for leaf in leaves]
    likes = starts

    def record(fn: Callable[[Any], Any]) -> tuple[Body, list[Output], list[Output], Any]:
        body = Body(recorder)
        params = [body.parameter(like, f"{name}/variable") for like in likes]
        with body.active():
            returned = fn(tree.unflatten(structure, [tensor_of(x, body) for x in params]))
        return body, params, *body.results(returned)

    while True:
        stepping, step_params, results, returned = record(step)
        expect_like_entry(returned, structure, "loop_vars")
        problems = [f"loop_vars{x} changes type inside this loop" for x in tree.paths(structure)]
        before, likes = likes, [*map(meet, likes, results, problems)]
        if [(x.dtype, x.shape, x.weak) for x in before] == [
            (x.dtype, x.shape, x.weak) for x in likes
        ]:
            break
    testing, test_params, holds, _ = record(lambda s: predicate(recorder_for(), test(s)))
    results = [*map(conform, [stepping] * len(likes), results, likes)]
    captured = list({**testing.captures, **stepping.captures})
    bodies = (
        testing.finish(f"{name}/test", test_params, captured, holds),
        stepping.finish(f"{name}/step", step_params, captured, results),
    )
    results += bodies[1].params[len(likes) :]
    inputs = [*map(conform, [recorder] * len(likes), starts, likes), *captured]
    attrs = {"parallel_iterations": parallel_iterations}
    operation = Operation(Kind.WHILE, "While", attrs, forwards_reference=True)
    node = nodes.node_like(name, operation, inputs, likes + captured)
    outputs = add_structured(recorder, node, bodies, [testing, stepping])
    return tree.unflatten(structure, outputs)


def while_loop(
    recorder: Recorder,
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """`shape_invariants` can only say early what recording the body finds out."""
    parallel_iterations = overlap(parallel_iterations)
    unpacked = isinstance(loop_vars, list | tuple)

    def test(state: Any) -> Any:
        holds = cond(*state[1]) if unpacked else cond(state[1])
        return holds if state[0] is None else xp.logical_and(holds, state[0] < maximum_iterations)

    def step(state: Any) -> Any:
        following = repack(body(*state[1]) if unpacked else body(state[1]), loop_vars)
        return None if state[0] is None else state[0] + 1, following

    trips = None if maximum_iterations is None else np.int64(0)
    return _loop(recorder, test, step, (trips, loop_vars), name or "while", parallel_iterations)[1]


def fori_loop(recorder: Recorder, lower: Any, upper: Any, body: Any, init: Any) -> Any:
    first = add_call(recorder, lambda x: with_weakness(as_index(x), True), "lower", [lower], {})

    def step(state: Any) -> Any:
        return state[0] + 1, body(*state)

    return _loop(recorder, lambda state: state[0] < upper, step, (first, init), "fori_loop")[1]


def scan(
    recorder: Recorder,
    f: Any,
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> Any:
    def count_rows(xs: Any, length: Any) -> Tensor:
        leaves = flatten_operands(xs)[0]
        return xp.asarray(common_length(leaves, "xs", length), dtype=np.int64)

    count = add_call(recorder, count_rows, "scan/length", (xs, length), {})
    output_of(count).shape = ()
    xs = tree.map(lambda x: tensor_of(as_output(recorder, x), recorder), xs)
    rows = None

    def apply(carry: Any, index: Any) -> Any:
        result = carry_and_row(f(carry, tree.map(lambda x: x[index], xs)))
        return result[0], tree.map(xp.asarray, result[1])

    def step(state: Any) -> Any:
        nonlocal rows
        trip, carry, tables = state
        index = count - 1 - trip if reverse else trip
        carry, rows = apply(carry, index)

        def put(table: Any, row: Any) -> Any:
            return add_call(
                recorder_for(), put_row, "scan/store", (table, row, index, trip, count), {}
            )

        return trip + 1, carry, None if tables is None else tree.map(put, tables, rows)

    def loop(recorder: Recorder, tables: Any) -> Any:
        return _loop(recorder, lambda s: s[0] < count, step, (np.int64(0), init, tables), "scan")[
            1:
        ]

    # A trial recording, which is thrown away, shows the types of the rows.
    trial = Body(recorder)
    with trial.active():
        loop(trial, None)

    def first_rows(index: Any) -> Any:
        return apply(
            tree.map(lambda x: tensor_of(as_output(recorder_for(), x), recorder_for()), init),
            index,
        )[1]

    return loop(recorder, _tables(recorder, count, rows, first_rows))


def _tables(recorder: Recorder, count: Any, rows: Any, first_rows: Callable[[Any], Any]) -> Any:
    leaves, structure = tree.flatten(rows)
    if any(row.shape is None for row in leaves):
        raise ValueError("in a graph, scan needs to know the rank of what it stacks")
    trip, captured = None, []
    if any(None in row.shape for row in leaves):
        body = Body(recorder)
        index = body.parameter(output_of(count), "scan/index")
        with body.active():
            results, _ = body.results(first_rows(tensor_of(index, body)))
        captured = list(body.captures)
        trip = body.finish("scan/trip", [index], captured, results)
    node = recorder.add(
        empty_tables(recorder.use(count), [output_of(x) for x in leaves], trip, captured)
    )
    return tree.unflatten(structure, [tensor_of(table, recorder) for table in node.outputs])
