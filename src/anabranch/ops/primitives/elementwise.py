"""Primitives that work on each element alone.

Operands have one shape, except that a scalar may meet anything. Integers wrap.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import DIVISION_BY_ZERO, NEGATIVE_POWER, Primitive
from anabranch.ir.types import (
    BOOL,
    DTYPES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Extent,
    TensorType,
    common_shape,
)
from anabranch.ops.primitives.rules import common_dtype

Array = np.ndarray[Any, Any]
_BITS = (BOOL, *INTEGERS)


def _shape(values: Sequence[Value]) -> tuple[Extent, ...]:
    shape: tuple[Extent, ...] = ()
    for value in values:
        if other := value.tensor_type.shape:
            shape = common_shape(shape, other) if shape else other
    return shape


def _shapes_differ(node: Node) -> bool:
    return len({value.tensor_type.shape for value in node.inputs} - {()}) > 1


def _elementwise(
    name: str,
    accepts: Sequence[Any],
    evaluate: Callable[..., Any],
    *,
    gives: np.dtype[Any] | None = None,
    rejects: Callable[[Array], Any] | None = None,
) -> Primitive:
    """`rejects` marks the values of an integer second operand on which the kernel fails."""

    def infer(*values: Value, **attrs: Any) -> TensorType:
        dtype = common_dtype(name, values, accepts)
        return TensorType(dtype if gives is None else gives, _shape(values))

    def may_fail(node: Node) -> bool:
        right = node.inputs[-1]
        if rejects is None or right.tensor_type.dtype in FLOATS:
            return _shapes_differ(node)
        return right.constant is None or bool(rejects(right.constant).any()) or _shapes_differ(node)

    return Primitive(name, infer, evaluate, may_fail=may_fail, elementwise=True)


def _partial(name: str, kernel: Any, rejects: Callable[[Array], Any], fault: Any) -> Primitive:
    """A binary op that is undefined for some integers."""

    def evaluate(x: Array, y: Array) -> Any:
        if y.dtype.kind != "f" and x.size and rejects(y).any():
            raise fault()
        return kernel(x, y)

    return _elementwise(name, NUMBERS, evaluate, rejects=rejects)


def _special(name: str) -> Callable[..., Any]:
    def evaluate(x: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return evaluate


def _polygamma(x: Array, *, order: int) -> Any:
    import scipy.special

    return np.asarray(scipy.special.polygamma(order, x.astype(np.float64))).astype(x.dtype)


def _power(x: Array, y: Array) -> Any:
    # Whole arrays, as NumPy swaps in sqrt for a scalar 0.5, which differs at -0.0 and -inf.
    x, y = np.broadcast_arrays(x, y)
    return np.power(x.flatten(), y.flatten()).reshape(x.shape)


negative = _elementwise("negative", NUMBERS, np.negative)
absolute = _elementwise("abs", NUMBERS, np.abs)
sign = _elementwise("sign", NUMBERS, np.sign)
floor = _elementwise("floor", FLOATS, np.floor)
ceil = _elementwise("ceil", FLOATS, np.ceil)
trunc = _elementwise("trunc", FLOATS, np.trunc)
round_even = _elementwise("round", FLOATS, np.rint)
sqrt = _elementwise("sqrt", FLOATS, np.sqrt)
exp = _elementwise("exp", FLOATS, np.exp)
expm1 = _elementwise("expm1", FLOATS, np.expm1)
log = _elementwise("log", FLOATS, np.log)
log1p = _elementwise("log1p", FLOATS, np.log1p)
log2 = _elementwise("log2", FLOATS, np.log2)
log10 = _elementwise("log10", FLOATS, np.log10)
sin = _elementwise("sin", FLOATS, np.sin)
cos = _elementwise("cos", FLOATS, np.cos)
tan = _elementwise("tan", FLOATS, np.tan)
asin = _elementwise("asin", FLOATS, np.arcsin)
acos = _elementwise("acos", FLOATS, np.arccos)
atan = _elementwise("atan", FLOATS, np.arctan)
sinh = _elementwise("sinh", FLOATS, np.sinh)
cosh = _elementwise("cosh", FLOATS, np.cosh)
tanh = _elementwise("tanh", FLOATS, np.tanh)
asinh = _elementwise("asinh", FLOATS, np.arcsinh)
acosh = _elementwise("acosh", FLOATS, np.arccosh)
atanh = _elementwise("atanh", FLOATS, np.arctanh)
erf = _elementwise("erf", FLOATS, _special("erf"))
erfc = _elementwise("erfc", FLOATS, _special("erfc"))
lgamma = _elementwise("lgamma", FLOATS, _special("gammaln"))
polygamma = _elementwise("polygamma", FLOATS, _polygamma)  # order=0 is digamma

add = _elementwise("add", NUMBERS, np.add)
subtract = _elementwise("subtract", NUMBERS, np.subtract)
multiply = _elementwise("multiply", NUMBERS, np.multiply)
divide = _elementwise("divide", FLOATS, np.divide)
floor_divide = _partial("floor_divide", np.floor_divide, lambda y: y == 0, DIVISION_BY_ZERO)
remainder = _partial("remainder", np.remainder, lambda y: y == 0, DIVISION_BY_ZERO)
power = _partial("pow", _power, lambda y: y < 0, NEGATIVE_POWER)
atan2 = _elementwise("atan2", FLOATS, np.arctan2)
hypot = _elementwise("hypot", FLOATS, np.hypot)
copysign = _elementwise("copysign", FLOATS, np.copysign)
# NaN wins. Of two zeros, either may be returned.
maximum = _elementwise("maximum", NUMBERS, np.maximum)
minimum = _elementwise("minimum", NUMBERS, np.minimum)

invert = _elementwise("not", _BITS, np.invert)
bitwise_and = _elementwise("and", _BITS, np.bitwise_and)
bitwise_or = _elementwise("or", _BITS, np.bitwise_or)
bitwise_xor = _elementwise("xor", _BITS, np.bitwise_xor)
# A count that is negative or as large as the width shifts everything out.
shift_left = _elementwise("shift_left", INTEGERS, np.left_shift)
shift_right = _elementwise("shift_right", INTEGERS, np.right_shift)

equal = _elementwise("equal", DTYPES, np.equal, gives=BOOL)
not_equal = _elementwise("not_equal", DTYPES, np.not_equal, gives=BOOL)
less = _elementwise("less", DTYPES, np.less, gives=BOOL)
less_equal = _elementwise("less_equal", DTYPES, np.less_equal, gives=BOOL)

# The identity, through which no derivative passes.
stop_gradient = _elementwise("stop_gradient", DTYPES, lambda x: x)


def _select_type(pred: Value, if_true: Value, if_false: Value) -> TensorType:
    common_dtype("a selection's condition", [pred], [BOOL])
    dtype = common_dtype("select", [if_true, if_false], DTYPES)
    return TensorType(dtype, _shape([pred, if_true, if_false]))


def _known_choice(pred: Value, if_true: Value, if_false: Value) -> Value | None:
    if if_true.type != if_false.type or pred.tensor_type.rank:
        return None
    if pred.constant is not None:
        return if_true if pred.constant else if_false
    return if_true if if_true is if_false else None


select = Primitive(
    "select", _select_type, np.where, _known_choice, may_fail=_shapes_differ, elementwise=True
)


def _convert(x: Array, *, dtype: np.dtype[Any]) -> Any:
    """A float that an integer type cannot hold saturates, and NaN gives 0, on every machine."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    above = x >= float(highest + 1)
    inside = np.where(above | np.isnan(x), 0, np.maximum(x, lowest)).astype(dtype)
    return np.where(above, np.array(highest, dtype), inside)


def _bitcast_type(x: Value, *, dtype: np.dtype[Any]) -> TensorType:
    if common_dtype("bitcast", [x], NUMBERS).itemsize != dtype.itemsize or dtype == BOOL:
        raise TypeError(f"cannot read the bits of {x.type} as {dtype}")
    return TensorType(dtype, x.tensor_type.shape)


def _same_dtype(x: Value, *, dtype: np.dtype[Any]) -> Value | None:
    return x if x.tensor_type.dtype == dtype else None


convert = Primitive(
    "convert",
    lambda x, *, dtype: TensorType(dtype, x.tensor_type.shape),
    _convert,
    _same_dtype,
    may_fail=_shapes_differ,
    elementwise=True,
)
bitcast = Primitive(
    "bitcast",
    _bitcast_type,
    lambda x, *, dtype: x.view(dtype),
    _same_dtype,
    may_fail=_shapes_differ,
    elementwise=True,
)
