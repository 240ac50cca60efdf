"""Elementwise primitives. Where TensorFlow's op is missing or differs, a formula stands in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.exporters.graphdef.body import Body, Edge
from anabranch.exporters.graphdef.rules import Translation, rule
from anabranch.ir.graph import Node
from anabranch.ir.primitive import PRIMITIVES
from anabranch.ir.types import BOOL, FLOAT64, INT64
from anabranch.passes.legalise.formulas import FORMULAS
from anabranch.passes.legalise.terms import Term, Writer, where

_CAPITALISED = """
    floor ceil sqrt exp expm1 log log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
    atanh erfc lgamma maximum minimum equal less abs sign pow"""
_OPS = {
    **{name: name.capitalize() for name in _CAPITALISED.split()},
    "round": "Rint",
    "negative": "Neg",
    "add": "AddV2",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "RealDiv",
    "floor_divide": "FloorDiv",
    "remainder": "FloorMod",
    "not_equal": "NotEqual",
    "less_equal": "LessEqual",
    "not": "Invert",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
    "select": "SelectV2",
    "stop_gradient": "StopGradient",
}
# Steps of formulas. RightShift copies the sign bit, but the formulas shift nothing negative.
_STEPS = {"fmod": "Mod", "move_left": "LeftShift", "move_right": "RightShift", "plain_erf": "Erf"}
_BOOL_OPS = {"not": "LogicalNot", "and": "LogicalAnd", "or": "LogicalOr", "xor": "NotEqual"}

# By the kind of the operands. FloorDiv rounds x / y first, which makes 1 // 0.1 ten.
_UNFIT = {("abs", "u"), ("sign", "u"), ("floor_divide", "f")}
_WIDER = {
    ("negative", "u"): INT64,
    ("pow", "u"): INT64,
    ("less", "b"): np.dtype("int32"),
    ("less_equal", "b"): np.dtype("int32"),
}


def float_bits(body: Body, x: Edge) -> Edge:
    return body.op("Bitcast", x, type=np.dtype(f"i{x.dtype.itemsize}"))


def _in_float64(name: str) -> Callable[[Term], Term]:
    return lambda x: FORMULAS[name](x.cast(FLOAT64)).cast(x.dtype)


class _ElementwiseWriter(Writer):
    """Writes the steps of one node into a body."""

    formulas = FORMULAS | {
        # TensorFlow's float64 kernel gives NaN at the infinities.
        "erf": lambda x: where(abs(x).equals(math.inf), x("sign"), x("plain_erf")),
        "log2": _in_float64("log2"),
        "log10": _in_float64("log10"),
    }

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body
        self.edges: dict[Term, Edge] = {}

    def term(self, edge: Edge) -> Term:
        term = Term(self, edge.text, edge.dtype, ())
        self.edges[term] = edge
        return term

    def new_constant(self, array: np.ndarray[Any, Any]) -> Term:
        return self.term(self.body.constant(array))

    def elementwise(self, name: str, operands: list[Term], **attrs: Any) -> Term | None:
        edge = self._edge(name, [self.edges[operand] for operand in operands], **attrs)
        return None if edge is None else self.term(edge)

    def _edge(self, name: str, edges: list[Edge], dtype: Any = None, order: int = 0) -> Edge | None:
        body, x = self.body, edges[-1]
        if name == "cast":
            return body.cast(x, dtype)
        if name == "bitcast":
            return body.op("Bitcast", x, type=dtype)
        if name == "polygamma":
            return body.op("Polygamma", order, x) if order else body.op("Digamma", x)
        if x.dtype == BOOL and name in _BOOL_OPS:
            return body.op(_BOOL_OPS[name], *edges)
        op, form = _OPS.get(name) or _STEPS.get(name), (name, x.dtype.kind)
        if op is None or form in _UNFIT:
            return None
        if form in _WIDER:
            return body.cast(body.op(op, *(body.cast(e, _WIDER[form]) for e in edges)), x.dtype)
        return body.op(op, *edges)


def _elementwise(state: Translation, node: Node) -> Edge:
    writer = _ElementwiseWriter(state.body)
    operands = map(writer.term, state.inputs(node))
    return writer.edges[writer.apply(node.primitive.name, *operands, **node.attrs)]


rule(" ".join(name for name, each in PRIMITIVES.items() if each.elementwise))(_elementwise)
