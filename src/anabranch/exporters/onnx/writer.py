"""Builds ONNX graphs node by node, and writes the elementwise primitives.

ONNX Runtime has kernels for few dtypes, so ops work in float32, float64, int32 or int64 wherever
they can, and what it has only for float32 comes from a formula in float64.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from anabranch.exporters.onnx.rules import RULES, unbroadcast, widened
from anabranch.ir.graph import Node
from anabranch.ir.types import BOOL, INT64, is_exact, is_float
from anabranch.passes.legalise.formulas import FORMULAS
from anabranch.passes.legalise.special import erfc_in_float32
from anabranch.passes.legalise.terms import Shape, Term, Writer
from anabranch.primitives import elementwise
from anabranch.support.errors import UnsupportedError

OPSET = 18
_BITCAST_OPSET = 26
_SHORT_RUN, _LONG_RUN = 32, 128  # elements
_DEEPEST = 30  # protobuf reads messages 100 deep, and a subgraph takes three levels

_COMPARISONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_LOGIC = {"not": "Not", "and": "And", "or": "Or", "xor": "Xor"}
_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}
_INTEGER_OPS = _ARITHMETIC | {"quotient": "Div"} | {k: f"Bitwise{v}" for k, v in _LOGIC.items()}
_FLOAT64_NAMES = "Abs Floor Ceil Round Sqrt Exp Log Sin Cos Tanh Pow"
_FLOAT32_NAMES = "Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf"
_FLOAT64_OPS = _ARITHMETIC | {op.lower(): op for op in _FLOAT64_NAMES.split()}
_FLOAT64_OPS |= {"divide": "Div", "negative": "Neg", "maximum": "Max", "minimum": "Min"}
_FLOAT32_OPS = _FLOAT64_OPS | {op.lower(): op for op in _FLOAT32_NAMES.split()}
_BROADCASTING = (elementwise.add, elementwise.subtract, elementwise.multiply, elementwise.divide)


def element_type(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def value_info(name: str, dtype: np.dtype[Any], shape: Sequence[int | str | None]) -> Any:
    return helper.make_tensor_value_info(name, element_type(dtype), list(shape))


def names_read(nodes: Iterable[Any]) -> set[str]:
    """Those that these nodes read, and the nodes of their subgraphs."""
    found: set[str] = set()
    for node in nodes:
        found.update(node.input, *(names_read(attr.g.node) for attr in node.attribute))
    return found


def needed_nodes(nodes: Sequence[Any], outputs: Iterable[str]) -> list[Any]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed |= names_read([node])
            kept.append(node)
    return kept[::-1]


class OnnxWriter(Writer):
    """A term's shape has the right rank. It may leave out sizes that the program knows."""

    format = "ONNX"
    rules = RULES
    # Reading the bit itself would need a far later opset.
    formulas = FORMULAS | {"signbit": lambda x: (x < 0) | (1 / x < 0)}

    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__()
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.opset = OPSET
        self._reserved = set(reserved)
        self._numbers = itertools.count()
        self._depth = 0

    def term(self, dtype: Any, shape: Shape) -> Term:
        names = (f"v{number}" for number in self._numbers)
        name = next(name for name in names if name not in self._reserved)
        return Term(self, name, np.dtype(dtype), tuple(shape))

    def new_constant(self, array: np.ndarray[Any, Any]) -> Term:
        term = self.term(array.dtype, array.shape)
        term.constant = array
        self.initializers.append(numpy_helper.from_array(array, term.name))
        return term

    def emit(
        self, op: str, inputs: Sequence[Any], like: Sequence[Term], label: str = "", **attrs: Any
    ) -> list[Term]:
        """An input is a term, None, or int64 numbers. The outputs have the types of `like`."""
        terms = [
            item if item is None or isinstance(item, Term) else self.constant(np.array(item, INT64))
            for item in inputs
        ]
        outputs = [self.term(model.dtype, model.shape) for model in like]
        names = [[term.name if term else "" for term in group] for group in (terms, outputs)]
        name = f"{outputs[0].name}: {label}" if label else outputs[0].name
        self.nodes.append(helper.make_node(op, *names, name=name, **attrs))
        return outputs

    def op(self, op: str, x: Term, *others: Any, rank: int | None = None, **attrs: Any) -> Term:
        """An op with one output, of the dtype and the rank of `x` unless told otherwise."""
        shape = (None,) * (len(x.shape) if rank is None else rank)
        model = Term(self, "", attrs.pop("dtype", x.dtype), shape)
        return self.emit(op, [x, *others], [model], **attrs)[0]

    def graph(self, like: Sequence[Term], build: Callable[..., Sequence[Term]]) -> Any:
        """A subgraph whose inputs have the types of `like`."""
        if self._depth == _DEEPEST:
            raise UnsupportedError(
                f"ONNX readers take loops and branches nested at most {_DEEPEST} deep. Nest them"
                " less, or export a GraphDef."
            )
        params = [self.term(model.dtype, model.shape) for model in like]
        outer, self.nodes, self._depth = self.nodes, [], self._depth + 1
        # Each output must be made inside the subgraph, and be a different name.
        results = [self.emit("Identity", [result], [result])[0] for result in build(*params)]
        inner, self.nodes, self._depth = self.nodes, outer, self._depth - 1
        inputs, outputs = (
            [value_info(term.name, term.dtype, term.shape) for term in group]
            for group in (params, results)
        )
        inner = needed_nodes(inner, (result.name for result in results))
        return helper.make_graph(inner, f"graph{next(self._numbers)}", inputs, outputs)

    def node(self, node: Node, inputs: list[Term]) -> Term | Sequence[Term]:
        """ONNX's arithmetic broadcasts by itself, and a runtime fuses only what is left to it."""
        if node.primitive in _BROADCASTING:
            shape, sources = node.outputs[0].tensor_type.shape, [*map(unbroadcast, node.inputs)]
            shapes = [source.tensor_type.shape for source in sources]
            given = {pair for own in shapes for pair in enumerate(reversed(own))}
            if given.issuperset(enumerate(reversed(shape))):
                whole = node.outputs[0].tensor_type.known_shape
                inputs = [self._in_long_runs(self.read(source), whole) for source in sources]
        return super().node(node, inputs)

    def _in_long_runs(self, x: Term, whole: Shape) -> Term:
        """ONNX Runtime makes a call for each run of a broadcast, so short ones are written out.

        That pays only if `x` is still repeated along an earlier axis.
        """
        sizes = [size or 0 for size in whole]
        if x.constant is not None or len(x.shape) != len(whole) or len(whole) < 3:
            return x
        if x.shape[-1] != 1 or x.shape[-2] == 1 or not 1 < sizes[-1] < _SHORT_RUN:
            return x
        for first in reversed(range(len(sizes))):
            if math.prod(sizes[first:]) >= _LONG_RUN:
                is_repeated = any(x.shape[axis] == 1 < sizes[axis] for axis in range(first))
                return self.op("Expand", x, sizes[first:]) if is_repeated else x
        return x

    def elementwise(self, name: str, operands: list[Term], **attrs: Any) -> Term | None:
        x, rank = operands[-1], max(len(operand.shape) for operand in operands)
        if name in ("cast", "bitcast"):
            return self._cast(x, attrs["dtype"], keeps_bits=name == "bitcast")
        if name == "select":
            values = [widened(value) for value in operands[1:]]
            chosen = self.op("Where", operands[0], *values, rank=rank, dtype=values[0].dtype)
            return chosen.cast(x.dtype)
        if name in ("move_left", "move_right"):
            direction = name.removeprefix("move_").upper()
            unsigned = [operand.cast(np.uint64) for operand in operands]
            return self.op("BitShift", *unsigned, rank=rank, direction=direction).cast(x.dtype)
        if name == "erfc" and x.dtype == np.float32:
            return erfc_in_float32(x)
        if name == "fmod":
            return self.op("Mod", *operands, rank=rank, fmod=1)
        if x.dtype == BOOL and name in _LOGIC:
            return self.op(_LOGIC[name], *operands, rank=rank)
        if x.dtype != np.uint64:
            operands = [
                widened(operand) if name in _COMPARISONS else operand for operand in operands
            ]
        if name in _COMPARISONS:
            return self.op(_COMPARISONS[name], *operands, rank=rank, dtype=BOOL)
        if is_float(x.dtype):
            op = (_FLOAT32_OPS if x.dtype == np.float32 else _FLOAT64_OPS).get(name)
            return self.op(op, *operands, rank=rank) if op else None
        if name not in _INTEGER_OPS:
            return None
        if x.dtype != np.uint64:
            operands = [widened(operand) for operand in operands]
        return self.op(_INTEGER_OPS[name], *operands, rank=rank).cast(x.dtype)

    def _cast(self, x: Term, dtype: np.dtype[Any], keeps_bits: bool) -> Term:
        if x.constant is not None and not x.shape and not keeps_bits and is_exact(x.dtype):
            return self.constant(x.constant.astype(dtype))
        op = "Cast"
        if keeps_bits and (is_float(x.dtype) or is_float(dtype)):
            op, self.opset = "BitCast", _BITCAST_OPSET
        return self.op(op, x, dtype=dtype, to=element_type(dtype))
