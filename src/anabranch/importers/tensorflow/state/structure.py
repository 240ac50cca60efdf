"""The ops that the executor and the compiler treat themselves: routing, bodies and sources.

Their functions compute nothing. Each checks a node's attributes, and gives the fields of its
`Operation`, with the functions that are its bodies.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.dataflow.nodes import Kind
from anabranch.importers.tensorflow.files.records import FunctionName, Shape
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.support.errors import GraphError

Fields = dict[str, Any]
STRUCTURAL: set[str] = set()
# How a server gathers requests into a batch. Here each request is a batch of its own.
_BATCHING = """
    num_batch_threads max_batch_size batch_timeout_micros max_enqueued_batches allowed_batch_sizes
    container shared_name batching_queue enable_large_batch_splitting low_priority_max_batch_size
    low_priority_batch_timeout_micros low_priority_allowed_batch_sizes mixed_priority_policy
    low_priority_max_enqueued_batches batch_padding_policy enable_priority_aware_batch_scheduler
    enable_priority_aware_batch_scheduler_resplit per_criticality_batch_timeout_micros
    enable_batching_task_lazy_cancellation num_warmup_batch_threads"""


def _structural(names: str, signature: str, ignores: str = "") -> Callable[[Any], Any]:
    STRUCTURAL.update(names.split())
    return op(names, signature, ignores=ignores)


def _plain(names: str, signature: str, kind: Kind, ignores: str = "", **fields: Any) -> None:
    _structural(names, signature, ignores)(lambda: {"kind": kind, **fields})


def _routing(name: str, signature: str, kind: Kind, always_forwards: bool = True) -> None:
    """TensorFlow's plain forms share the variable's buffer, so a later write shows through them."""
    _plain(name, signature, kind, forwards_reference=always_forwards)
    _plain(f"Ref{name}", signature.replace(": T", ": ref T"), kind, forwards_reference=True)


_routing("Identity", "input: T -> output: T", Kind.IDENTITY)
_routing("Switch", "data: T, pred: bool -> output_false: T, output_true: T", Kind.SWITCH)
_routing("Exit", "data: T -> output: T", Kind.EXIT)
_routing("NextIteration", "data: T -> output: T", Kind.NEXT_ITERATION, always_forwards=False)
_plain("Merge", "inputs: N*T -> output: T, value_index: int32", Kind.MERGE)
_plain(
    "RefMerge",
    "inputs: ref N*T -> output: ref T, value_index: int32",
    Kind.MERGE,
    forwards_reference=True,
)
_plain("IdentityN", "input: *T -> output: *T", Kind.IDENTITY)
_plain("NoOp", "->", Kind.IDENTITY)
_plain("ControlTrigger", "->", Kind.CONTROL_TRIGGER)
_plain("LoopCond", "input: bool -> output: bool", Kind.PREDICATE)
_plain("FakeParam", "-> output: dtype", Kind.ABSENT, ignores="shape")


@_structural("Enter", "data: T -> output: T")
@_structural("RefEnter", "data: ref T -> output: ref T")
def enter(*, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10) -> Fields:
    if not isinstance(frame_name, str) or not frame_name:
        raise GraphError(f"frame_name must be a name, found {frame_name!r}")
    _expect_parallelism(parallel_iterations)
    return {"kind": Kind.ENTER, "forwards_reference": True}


def _expect_parallelism(count: Any) -> None:
    if not isinstance(count, int) or count < 1:
        raise GraphError(f"parallel_iterations must be at least 1, found {count!r}")


@_structural("Const", "-> output: dtype")
def constant(*, value: np.ndarray, dtype: Any) -> Fields:
    if not isinstance(value, np.ndarray) or value.dtype != dtype:
        raise GraphError(f"its value is {getattr(value, 'dtype', 'no tensor')}, not {dtype}")
    return {"kind": Kind.CONSTANT, "shape": value.shape}


@_structural("Placeholder PlaceholderV2", "-> output: dtype")
def placeholder(*, shape: Shape = None) -> Fields:
    return {"kind": Kind.PLACEHOLDER, "shape": shape}


@_structural("PlaceholderWithDefault", "input: dtype -> output: dtype")
def placeholder_with_default(*, shape: Shape = None) -> Fields:
    return {"kind": Kind.IDENTITY, "shape": shape}


@_structural("Variable VariableV2", "-> ref: ref dtype")
def variable(*, shape: Shape = None, container: str = "", shared_name: str = "") -> Fields:
    return {"kind": Kind.VARIABLE, "shape": shape, "forwards_reference": True}


@_structural("VarHandleOp", "-> resource: resource", "debug_name allowed_devices")
def handle(*, dtype: Any, shape: Shape, container: str = "", shared_name: str = "") -> Fields:
    return {"kind": Kind.VARIABLE, "shape": shape}


@_structural("If StatelessIf", "cond: Tcond, input: *Tin -> output: *Tout", "output_shapes")
def conditional(*, then_branch: FunctionName, else_branch: FunctionName) -> Fields:
    return {"kind": Kind.IF, "bodies": [then_branch, else_branch]}


@_structural(
    "Case StatelessCase", "branch_index: int32, input: *Tin -> output: *Tout", "output_shapes"
)
def case(*, branches: list[FunctionName]) -> Fields:
    if not isinstance(branches, list) or not branches:
        raise GraphError("it has no branches")
    return {"kind": Kind.CASE, "bodies": branches}


@_structural("While StatelessWhile", "input: *T -> output: *T", "output_shapes")
def loop(*, cond: FunctionName, body: FunctionName, parallel_iterations: int = 10) -> Fields:
    _expect_parallelism(parallel_iterations)
    return {"kind": Kind.WHILE, "bodies": [cond, body]}


@_structural(
    "PartitionedCall StatefulPartitionedCall",
    "args: *Tin -> output: *Tout",
    "config config_proto executor_type",
)
@_structural(
    "BatchFunction",
    "in_tensors: *Tin, captured_tensors: *Tcaptured -> out_tensors: *Tout",
    _BATCHING,
)
def call(*, f: FunctionName) -> Fields:
    return {"kind": Kind.CALL, "bodies": [f]}
