"""The four primitives with regions. `tracing/staging.py` builds them, and engines run them.

case(index)
    One region a branch, without parameters. `index` is a bool or an integer scalar, and one out
    of range takes the last branch.

loop(count, *carried; tested, reverse, parallel_iterations, adjoint)
    body(index, *carried) -> (*carried, *rows), giving (*carried, *stacked).
    `index` goes from 0 to count - 1, or back with `reverse`; row `index` of each stacked output
    comes from that trip; with no trips, a row's unknown sizes are 0.
    `count` is at least 0. If `tested`, the first carried value is a bool,
    the loop also ends when it is false before a trip, and there are no stacked outputs.
    An `adjoint` loop is part of a backward sweep, so its sums have no order to keep.

map(count, *totals)
    A loop whose trips are independent. The body only ever adds into the carried `totals`, so an
    engine may give each thread zeros and sum them. Running it as a loop is always right.

call(*arguments; ...)
    One region with a parameter for each argument. The attributes are for the transforms.

A parameter or an output may have a wider type than what flows into it: see `ir.types.join`.
"""

from typing import Any

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import INDEX, PREDICATE, TensorType, is_float
from anabranch.ir.verifier import expect_holds

UNBOUNDED = 2**63 - 1  # the count of a loop that only its test ends
MOST_TRIPS = 2**52  # no loop gets this far: at a trip each nanosecond, it would take 52 days


def _expect_flow(targets: tuple[Value, ...], sources: tuple[Value, ...], what: str) -> None:
    for number, (target, source) in enumerate(zip(targets, sources, strict=True)):
        expect_holds(target.type, source.type, f"{what} {number}")


def _verify_case(node: Node) -> None:
    (index,) = node.inputs
    if index.tensor_type.rank or is_float(index.tensor_type.dtype):
        raise TypeError(f"a case's index is {index.type}")
    for branch in node.regions:
        _expect_flow(branch.params, (), "a branch's parameter")
        _expect_flow(node.outputs, branch.results, "a branch's result")


def _verify_loop(node: Node) -> None:
    (body,) = node.regions
    carried = len(node.inputs) - 1
    if node.inputs[0].type != INDEX or body.params[0].type != INDEX:
        raise TypeError("a loop's count and index must be int64 scalars")
    _expect_flow(body.params[1:], node.inputs[1:], "initial value")
    _expect_flow(body.params[1:], body.results[:carried], "next value")
    _expect_flow(node.outputs[:carried], body.params[1:], "carried value")
    for output, row in zip(node.outputs[carried:], body.results[carried:], strict=True):
        stacked = output.tensor_type
        expect_holds(TensorType(stacked.dtype, stacked.shape[1:]), row.type, "a row")
    if node.attrs.get("tested") and (
        body.params[1].type != PREDICATE or len(node.outputs) > carried or node.attrs["reverse"]
    ):
        raise TypeError("a tested loop carries a bool first, goes forward and stacks nothing")


def _verify_call(node: Node) -> None:
    (body,) = node.regions
    _expect_flow(body.params, node.inputs, "argument")
    _expect_flow(node.outputs, body.results, "result")


def _has_no_kernel(*inputs: Any, **attrs: Any) -> None:
    raise TypeError("a primitive with regions is run by an engine")


case = Primitive("case", _verify_case, _has_no_kernel)
loop = Primitive("loop", _verify_loop, _has_no_kernel)
map_ = Primitive("map", _verify_loop, _has_no_kernel)
call = Primitive("call", _verify_call, _has_no_kernel)
