"""Elementwise primitives. Where TensorFlow's op differs at the edges, the difference is mended."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anabranch.formats.graphdef.body import Body, Edge
from anabranch.formats.graphdef.rules import RULES
from anabranch.ir.types import BOOL, FLOAT64, INT64

_SAME_IN_TENSORFLOW = {
    **{
        name: name.capitalize()
        for name in ("floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p")
    },
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: name.capitalize() for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: name.capitalize() for name in ("erfc", "lgamma", "maximum", "minimum", "equal")},
    "round": "Rint",
    "add": "AddV2",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "RealDiv",
    "remainder": "FloorMod",
    "not_equal": "NotEqual",
    "select": "SelectV2",
    "stop_gradient": "StopGradient",
}


def _declare(name: str, write: Callable[..., Edge]) -> None:
    RULES[name] = lambda state, node: write(state.body, *state.inputs(node), **node.attrs)


def _same(op: str, body: Body, *operands: Edge) -> Edge:
    return body.op(op, *operands)


def _wrapping(op: str, body: Body, *operands: Edge) -> Edge:
    """An op that lacks unsigned types, and gives the same low bits in int64."""
    dtype = operands[0].dtype
    widened = [body.cast(x, INT64) if dtype.kind == "u" else x for x in operands]
    return body.cast(body.op(op, *widened), dtype)


def _ordering(op: str, body: Body, *operands: Edge) -> Edge:
    return body.op(op, *(body.cast(x, np.int32) if x.dtype == BOOL else x for x in operands))


def _logic(for_bools: str, for_integers: str, body: Body, *operands: Edge) -> Edge:
    return body.op(for_bools if operands[0].dtype == BOOL else for_integers, *operands)


def _absolute(body: Body, x: Edge) -> Edge:
    return x if x.dtype.kind == "u" else body.op("Abs", x)


def _sign(body: Body, x: Edge) -> Edge:
    return body.op("Minimum", x, 1) if x.dtype.kind == "u" else body.op("Sign", x)


def _truncate(body: Body, x: Edge) -> Edge:
    return body.where(x < 0, body.op("Ceil", x), body.op("Floor", x))


def _logarithm(base: int, body: Body, x: Edge) -> Edge:
    """Exact at the powers of the base, where users round it."""
    wide = body.cast(x, FLOAT64)
    estimate = body.op("Log", wide) / math.log(base)
    whole = body.op("Rint", estimate)
    is_power = body.op("Equal", body.op("Pow", base, whole), wide)
    return body.cast(body.where(is_power, whole, estimate), x.dtype)


def _erf(body: Body, x: Edge) -> Edge:
    """TensorFlow's float64 kernel gives NaN at the infinities."""
    return body.where(body.op("IsInf", x), body.op("Sign", x), body.op("Erf", x))


def _polygamma(body: Body, x: Edge, *, order: int) -> Edge:
    return body.op("Polygamma", order, x) if order else body.op("Digamma", x)


def float_bits(body: Body, x: Edge) -> Edge:
    return body.op("Bitcast", x, type=np.dtype(f"i{x.dtype.itemsize}"))


def _copysign(body: Body, x: Edge, y: Edge) -> Edge:
    magnitude = body.op("Abs", x)
    return body.where(float_bits(body, y) < 0, body.op("Neg", magnitude), magnitude)


def _floor_divide(body: Body, x: Edge, y: Edge) -> Edge:
    if x.dtype.kind != "f":
        return body.op("FloorDiv", x, y)
    # FloorDiv rounds x / y first, which makes 1 // 0.1 ten. Python takes the remainder off first.
    rest = body.op("Mod", x, y)
    quotient = (x - rest) / y
    overshot = body.op("NotEqual", rest, 0) & body.op("NotEqual", y < 0, rest < 0)
    quotient = body.where(overshot, quotient - 1, quotient)
    floor = body.op("Floor", quotient)
    floor = body.where(quotient - floor > 0.5, floor + 1, floor)
    plain = x / y
    return body.where(body.op("Equal", y, 0), plain, _copysign(body, floor, plain))


def _hypot(body: Body, x: Edge, y: Edge) -> Edge:
    x, y = body.op("Abs", x), body.op("Abs", y)
    large, small = body.op("Maximum", x, y), body.op("Minimum", x, y)
    ratio = small / body.where(large > 0, large, 1)
    result = large * body.op("Sqrt", 1 + ratio * ratio)
    return body.where(body.op("IsInf", x) | body.op("IsInf", y), math.inf, result)


def _shift(op: str, body: Body, x: Edge, count: Edge) -> Edge:
    """TensorFlow clamps a count out of range, where we shift everything out."""
    width = 8 * x.dtype.itemsize
    inside = (count >= 0) & (count < width)
    if op == "RightShift" and x.dtype.kind == "i":
        return body.op(op, x, body.where(inside, count, width - 1))
    return body.where(inside, body.op(op, x, count), 0)


def _convert(body: Body, x: Edge, *, dtype: np.dtype[Any]) -> Edge:
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return body.cast(x, dtype)
    # Cast is undefined for a float that the integer type cannot hold, where we saturate.
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    above = x >= float(highest + 1)
    inside = body.where(above | body.op("IsNan", x), 0, body.op("Maximum", x, float(lowest)))
    return body.where(above, highest, body.cast(inside, dtype))


_MENDED: dict[str, Callable[..., Edge]] = {
    "negative": partial(_wrapping, "Neg"),
    "pow": partial(_wrapping, "Pow"),
    "less": partial(_ordering, "Less"),
    "less_equal": partial(_ordering, "LessEqual"),
    "not": partial(_logic, "LogicalNot", "Invert"),
    "and": partial(_logic, "LogicalAnd", "BitwiseAnd"),
    "or": partial(_logic, "LogicalOr", "BitwiseOr"),
    "xor": partial(_logic, "NotEqual", "BitwiseXor"),
    "abs": _absolute,
    "sign": _sign,
    "trunc": _truncate,
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "erf": _erf,
    "polygamma": _polygamma,
    "copysign": _copysign,
    "floor_divide": _floor_divide,
    "hypot": _hypot,
    "shift_left": partial(_shift, "LeftShift"),
    "shift_right": partial(_shift, "RightShift"),
    "convert": _convert,
    "bitcast": lambda body, x, *, dtype: body.op("Bitcast", x, type=dtype),
}
for _name, _op in _SAME_IN_TENSORFLOW.items():
    _declare(_name, partial(_same, _op))
for _name, _write in _MENDED.items():
    _declare(_name, _write)
