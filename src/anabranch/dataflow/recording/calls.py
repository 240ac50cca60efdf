"""Turns a call of an anabranch function, made inside `with graph:`, into a node that holds it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import Kind, Node, Operation, Output
from anabranch.dataflow.recording.handles import GraphTensor, Recorder, op_of, tensor_of
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import DTYPES, ListType, TensorType, Type, forget_sizes
from anabranch.primitives import communication
from anabranch.support import tree
from anabranch.tracing.lists import List
from anabranch.tracing.recording import unrecorded
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import Program, to_operand, trace_program
from anabranch.tracing.tensor import Tensor, with_weakness

_RANKS_TO_TRY = range(6)


class _Hole:
    """Where an input of the node goes among the arguments of its function."""

    def __init__(self, position: int) -> None:
        self.position = position


def _substitute(item: Any, change: Callable[[Any], Any]) -> Any:
    def visit(leaf: Any) -> Any:
        if isinstance(leaf, slice):
            return slice(change(leaf.start), change(leaf.stop), change(leaf.step))
        return change(leaf)

    return tree.map(visit, item)


def add_call(recorder: Recorder, fn: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    inputs: list[Output] = []

    def take_out(leaf: Any) -> Any:
        if isinstance(leaf, GraphTensor):
            inputs.append(recorder.use(leaf))
            return _Hole(len(inputs) - 1)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    template = _substitute((args, kwargs), take_out)
    weak = [tensor.weak for tensor in inputs]

    def call(values: Sequence[Any]) -> Any:
        pairs = zip(values, weak, strict=True)
        values = [with_weakness(x, True) if is_weak and not x.ndim else x for x, is_weak in pairs]
        filled = _substitute(template, lambda x: values[x.position] if type(x) is _Hole else x)
        with unrecorded():
            return fn(*filled[0], **filled[1])

    def pure(*values: Any) -> list[Any]:
        """Known sizes may make a Python number of what was a tensor when it was recorded."""
        leaves = tree.leaves(call(values))
        if len(leaves) != len(recorded):
            raise ValueError(
                f"{name} gives {len(leaves)} results here, but was recorded with {len(recorded)}."
                " Declare the shapes of the placeholders that it depends on."
            )
        return [to_operand(x) for x, old in zip(leaves, recorded, strict=True) if _operands(old)]

    result, program = _infer(call, inputs)
    recorded = tree.leaves(result)
    operands, primitives = _operands(result), _primitives(program)
    has_effects = bool(program.writes) or any(primitive.effect for primitive in primitives)
    if result is not None and not operands and not has_effects:
        return result  # a question about types, such as finfo
    if isinstance(result, Tensor) and not (inputs or has_effects or program.reads):
        name = "Const" if name in ("constant", "asarray") else name
        node = nodes.constant_node(name, pure()[0].numpy())
        node.outputs[0].weak = result._weak
    else:
        operation = Operation(
            Kind.COMPUTE,
            getattr(fn, "__name__", name),
            function=lambda _, __, values: pure(*values),
            pure=pure,
            has_effects=has_effects,
            communicates=communication.collective in primitives,
        )
        node = Node(name, operation, inputs, [None] * len(operands))
        knows_ranks = all(tensor.shape is not None for tensor in inputs)
        for output, operand in zip(node.outputs, operands, strict=True):
            if isinstance(operand, List):
                output.dtype, output.shape = forget_sizes(unwrap(operand).type), ()
            else:
                output.dtype, output.shape = operand.dtype, operand.shape if knows_ranks else None
                output.weak = operand._weak
    recorder.add(node)
    if result is None:
        return op_of(node, recorder)
    handles = (tensor_of(output, recorder) for output in node.outputs)
    return tree.map(lambda x: next(handles) if isinstance(x, Tensor | List) else x, result)


def _operands(result: Any) -> list[Any]:
    return [leaf for leaf in tree.leaves(result) if isinstance(leaf, Tensor | List)]


def type_for_tracing(tensor: Output, rank: int = 0) -> Type:
    """`rank` stands in for one that is unknown."""
    if isinstance(tensor.dtype, ListType):
        return tensor.dtype
    return TensorType(tensor.dtype, (None,) * rank if tensor.shape is None else tensor.shape)


def _infer(call: Callable[[Sequence[Any]], Any], inputs: list[Output]) -> tuple[Any, Program]:
    """Traces the call for its types. A tensor of unknown rank gets the first rank that works."""
    results, failures = [], []

    def trace(values: list[Any]) -> list[Any]:
        results.append(call(values))
        return _operands(results[-1])

    for tensor in inputs:
        if not isinstance(tensor.dtype, ListType) and tensor.dtype not in DTYPES:
            raise TypeError(f"{tensor.name!r} is not numeric, so anabranch's ops cannot take it")
    for rank in _RANKS_TO_TRY if any(x.shape is None for x in inputs) else [0]:
        try:
            program = trace_program(trace, [type_for_tracing(x, rank) for x in inputs])
        except (ValueError, IndexError) as error:
            failures.append(error)
        else:
            return results[-1], program
    raise failures[0]


def _primitives(program: Program) -> set[Primitive]:
    found, regions = set(), [program.region]
    for region in regions:
        for node in region.nodes:
            found.add(node.primitive)
            regions += node.regions
    return found
