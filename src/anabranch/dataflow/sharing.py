"""Traces the copies of a part of a graph as calls of one subroutine, which is compiled once."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from anabranch.dataflow.evaluation import Run, evaluate_nodes
from anabranch.dataflow.nodes import Output, Subgraph
from anabranch.dataflow.repeats import Copy, in_steps
from anabranch.dataflow.values import read
from anabranch.ir.graph import Region, Value
from anabranch.ir.types import DTYPES, Size, is_integer
from anabranch.passes.pipeline import simplify
from anabranch.primitives.subroutines import Subroutine, subroutine
from anabranch.support.errors import Error
from anabranch.tracing.scopes import FOLDED_ELEMENTS, bind_all, context, unwrap, wrap
from anabranch.tracing.staging import trace_program
from anabranch.tracing.tensor import Tensor

_HIGHEST_RANK = 8
_ALL_COPIES = ", or its like in another copy of that part of the graph"


class _Traced(NamedTuple):
    target: Subroutine
    constants: list[Value | None]  # for each output of the copy; the others are its results


class _Unfit(Exception):
    pass


class Sharing:
    """An engine like `in_order`, for traces of a graph that writes no variable."""

    def __init__(self) -> None:
        self._steps = cache(in_steps)
        # The first copy with each pattern. Its inputs keep the pattern's constants alive.
        self._first: dict[Hashable, tuple[Copy, list[Value]]] = {}
        self._traced: dict[Hashable, _Traced | None] = {}

    def __call__(self, run: Run, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(subgraph.params, arguments, strict=True))
        for step in self._steps(subgraph):
            if not isinstance(step, Copy):
                evaluate_nodes(run, [step], values)
            elif (outputs := self._call(run, step, [values[x] for x in step.inputs])) is not None:
                values.update(zip(step.outputs, outputs, strict=True))
            else:
                evaluate_nodes(run, step.nodes, values)
        return [values[tensor] for tensor in subgraph.results]

    def _call(self, run: Run, copy: Copy, inputs: list[Any]) -> list[Any] | None:
        """None if it is better traced in line, as it is where no other copy has its constants."""
        inputs = [read(x) for x in inputs]
        if not all(map(_may_cross, inputs)):
            return None
        given = [unwrap(x) for x in inputs]
        operands = list(dict.fromkeys(x for x in given if x.constant is None))
        key = copy.part, _pattern(given)
        if not operands or self._first.setdefault(key, (copy, given))[0] is copy:
            return None
        if key not in self._traced:
            self._traced[key] = _trace(run, copy, given, operands)
        if (traced := self._traced[key]) is None:
            return None
        outer = run.enter(copy.nodes[0])
        try:
            results = iter(bind_all(subroutine, operands, {"target": traced.target}))
        finally:
            context.origin, context.device = outer
        return [wrap(constant or next(results)) for constant in traced.constants]


def _trace(run: Run, copy: Copy, given: list[Value], operands: list[Value]) -> _Traced | None:
    def body(params: list[Any]) -> list[Any]:
        inner = dict(zip(operands, params, strict=True))
        pairs = zip(copy.inputs, given, strict=True)
        values: dict[Output, Any] = {x: inner[v] if v in inner else wrap(v) for x, v in pairs}
        evaluate_nodes(run, copy.nodes, values)
        results = [values[tensor] for tensor in copy.outputs]
        if not all(map(_may_cross, results)):
            raise _Unfit
        return results

    try:
        whole = trace_program(body, [operand.type for operand in operands]).region
    except (Error, _Unfit) as error:  # in line it may do better, or else fails as it should
        if isinstance(error, TimeoutError):
            raise
        return None
    if whole.has_effects:
        return None
    for node in whole.walk():
        node.origin += _ALL_COPIES
    varying = [result for result in whole.results if result.constant is None]
    target = Subroutine(simplify(Region(whole.params, whole.nodes, varying)))
    return _Traced(target, [None if x.constant is None else x for x in whole.results])


def _may_cross(item: Any) -> bool:
    """A short vector of integers may be a shape, of which some sizes are known only in line."""
    if not isinstance(item, Tensor):
        return False
    is_short = item.ndim == 1 and item.shape[0] is not None and item.shape[0] <= _HIGHEST_RANK
    is_shape = is_short and is_integer(item.dtype)
    return unwrap(item).constant is not None or (item.dtype in DTYPES and not is_shape)


def _pattern(values: Sequence[Value]) -> Hashable:
    """Their constants and types, and which values and which sizes are the same."""
    numbers: dict[Value | Size, int] = {}

    def describe(value: Value) -> Hashable:
        if (array := value.constant) is not None:
            return value.type, array.tobytes() if array.size <= FOLDED_ELEMENTS else id(array)
        dtype, shape = value.tensor_type.dtype, value.tensor_type.shape
        sizes = [~numbers.setdefault(n, len(numbers)) if isinstance(n, Size) else n for n in shape]
        return numbers.setdefault(value, len(numbers)), dtype, *sizes

    return tuple(map(describe, values))
