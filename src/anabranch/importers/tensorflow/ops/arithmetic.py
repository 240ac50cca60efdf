"""Elementwise arithmetic, comparisons, logic, bits and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.convolution import as_layer
from anabranch.dataflow.halves import FLOAT16, is_half, rounded_to
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.importers.tensorflow.ops.derivatives import maximum, minimum, with_tangent
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.ir.types import is_bool, is_complex, is_float, is_inexact
from anabranch.primitives import elementwise
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, known_value

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]

UNARY = "x: T -> y: T"
BINARY = "x: T, y: T -> z: T"
COMPARISON = "x: T, y: T -> z: bool"


def _unary(names: str, function: Unary, signature: str = UNARY) -> None:
    op(names, signature)(lambda x: function(x))


def _binary(names: str, function: Binary, signature: str = BINARY) -> None:
    op(names, signature)(lambda x, y: function(x, y))


_SAME_NAMES = """
    Abs Sign Square Sqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Acosh Atanh Erf Lgamma Floor Ceil"""
for _name in _SAME_NAMES.split():
    _unary(_name, getattr(xp, _name.lower()))
_real_sigmoid = partial(as_layer, "sigmoid", [], xp.sigmoid)
_unary("Sigmoid", lambda x: 1 / (1 + xp.exp(-x)) if is_complex(x.dtype) else _real_sigmoid(x))
_unary("Neg", xp.negative)
_unary("Rsqrt", lambda x: 1 / xp.sqrt(x))
_unary("Erfc", lambda x: bind(elementwise.erfc, x))
_unary("Digamma", lambda x: bind(elementwise.polygamma, x, order=0))
_unary("Round Rint", xp.round)
_unary("Invert", xp.bitwise_invert)
_unary("IsFinite", xp.isfinite, "x: T -> y: bool")
_unary("IsInf", xp.isinf, "x: T -> y: bool")
_unary("IsNan", xp.isnan, "x: T -> y: bool")
_unary("LogicalNot", xp.logical_not, "x: bool -> y: bool")

_binary("Add AddV2", xp.add)
_binary("Sub", xp.subtract)
_binary("Mul", xp.multiply)
_binary("Maximum", maximum)
_binary("Minimum", minimum)
_binary("FloorMod", with_tangent(xp.remainder, lambda _, x, y, dx, dy: dx - xp.floor(x / y) * dy))
_binary(
    "SquaredDifference",
    lambda x, y: xp.conj(x - y) * (x - y) if is_complex(x.dtype) else xp.square(x - y),
)
_binary("Atan2", xp.atan2, "y: T, x: T -> z: T")
_binary(
    "NextAfter",
    with_tangent(xp.nextafter, lambda _, x, y, dx, dy: dx),
    "x1: T=float32, x2: T -> output: T",
)
_binary("BitwiseAnd", xp.bitwise_and)
_binary("BitwiseOr", xp.bitwise_or)
_binary("BitwiseXor", xp.bitwise_xor)
_binary("LeftShift", lambda x, y: x << _shift(y))
_binary("RightShift", lambda x, y: x >> _shift(y))
_binary("Less", xp.less, COMPARISON)
_binary("LessEqual", xp.less_equal, COMPARISON)
_binary("Greater", xp.greater, COMPARISON)
_binary("GreaterEqual", xp.greater_equal, COMPARISON)
_binary("LogicalAnd", xp.logical_and, "x: bool, y: bool -> z: bool")
_binary("LogicalOr", xp.logical_or, "x: bool, y: bool -> z: bool")

# The discarded side of each of these is kept finite, so that no NaN reaches a gradient.
_binary("DivNoNan", lambda x, y: xp.where(y == 0, 0, x / xp.where(y == 0, 1, y)))
_binary("MulNoNan", lambda x, y: xp.where((y == 0) & ~xp.isfinite(x), 0, x) * y)
_binary("Xdivy", lambda x, y: xp.where(x == 0, 0, x / xp.where(x == 0, 1, y)))
_binary("Xlogy", lambda x, y: x * xp.log(xp.where((x == 0) & ~_has_logarithm(0, y), 1, y)))
_binary("Xlog1py", lambda x, y: x * xp.log1p(xp.where((x == 0) & ~_has_logarithm(-1, y), 0, y)))

_GRADIENT = "y: T, dy: T -> z: T"
_binary("TanhGrad", lambda y, dy: dy * (1 - y * y), _GRADIENT)
_binary("SigmoidGrad", lambda y, dy: dy * y * (1 - y), _GRADIENT)
_binary("SqrtGrad", lambda y, dy: 0.5 * dy / xp.conj(y), _GRADIENT)
_binary("RsqrtGrad", lambda y, dy: -0.5 * (dy * xp.conj(y)) * xp.conj(y * y), _GRADIENT)
_binary("ReciprocalGrad InvGrad", lambda y, dy: -dy * xp.conj(y) * xp.conj(y), _GRADIENT)


def _has_logarithm(bound: int, x: Tensor) -> Tensor:
    return xp.isfinite(x) & (x != bound if is_complex(x.dtype) else x > bound)


@op("Pow", BINARY)
def power(x: Tensor, y: Tensor) -> Tensor:
    """The exponent gets no gradient where the base has no logarithm."""
    if is_float(y.dtype) and known_value(y) is None:
        y = xp.where(x > 0, y, xp.stop_gradient(y))
    return xp.pow(x, y)


def _shift(count: Tensor) -> Tensor:
    return xp.clip(count, 0, 8 * count.dtype.itemsize - 1)


@op("Div RealDiv", BINARY)
def divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if is_inexact(x.dtype) else truncate_divide(x, y, T=x.dtype)


@op("Reciprocal Inv", UNARY)
def reciprocal(x: Tensor) -> Tensor:
    return divide(xp.ones_like(x), x)


@op("TruncateDiv", BINARY)
def truncate_divide(x: Tensor, y: Tensor, *, T: Any) -> Tensor:
    if is_float(x.dtype):
        return xp.trunc(rounded_to(x / y, T))
    rounded_down = x // y
    return xp.where((x % y != 0) & ((x < 0) != (y < 0)), rounded_down + 1, rounded_down)


@op("FloorDiv", BINARY)
def floor_divide(x: Tensor, y: Tensor, *, T: Any) -> Tensor:
    # TensorFlow rounds the quotient first, so that 1 // 0.1 is 10, where NumPy gives 9.
    return xp.floor(rounded_to(x / y, T)) if is_float(x.dtype) else xp.floor_divide(x, y)


@op("Mod TruncateMod", BINARY)
def truncate_remainder(x: Tensor, y: Tensor) -> Tensor:
    if is_float(x.dtype):
        return xp.copysign(xp.abs(x) % xp.abs(y), x)
    remainder = x % y
    return xp.where((remainder != 0) & ((x < 0) != (y < 0)), remainder - y, remainder)


@op("AddN", "inputs: N*T -> sum: T")
@op("AccumulateNV2", "inputs: N*T -> sum: T", ignores="shape")
def add_all(inputs: list[Tensor]) -> Tensor:
    first, *others = inputs
    return reduce(xp.add, [ensure_sizes(x, sizes(first), "an input") for x in others], first)


@op("Equal", COMPARISON)
def equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    if not incompatible_shape_error and _cannot_broadcast(x, y):
        return xp.asarray(False)
    return xp.equal(x, y)


@op("NotEqual", COMPARISON)
def not_equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    if not incompatible_shape_error and _cannot_broadcast(x, y):
        return xp.asarray(True)
    return xp.not_equal(x, y)


def _cannot_broadcast(x: Tensor, y: Tensor) -> bool:
    """Only known sizes can tell. Unknown ones that turn out to clash fail the run."""
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    return any(a != b and a not in (1, None) and b not in (1, None) for a, b in pairs)


@op("ApproximateEqual", COMPARISON)
def approximately_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return xp.abs(x - ensure_sizes(y, sizes(x), "y")) < tolerance


@op("Select", "condition: bool, t: T, e: T -> output: T")
def select_rows(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    """The first version does not broadcast, but a vector of conditions picks whole rows."""
    e = ensure_sizes(e, sizes(t), "the 'else' value")
    if condition.ndim == 1 and t.ndim > 1:
        condition = ensure_sizes(condition, sizes(t)[:1], "the condition")
        condition = xp.reshape(condition, (sizes(t)[0], *[1] * (t.ndim - 1)))
    elif condition.ndim:
        condition = ensure_sizes(condition, sizes(t), "the condition")
    return xp.where(condition, t, e)


@op("SelectV2", "condition: bool, t: T, e: T -> output: T")
def select(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    return xp.where(condition, t, e)


@op("ClipByValue", "t: T, clip_value_min: T, clip_value_max: T -> output: T")
def clip(t: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return maximum(minimum(t, high), low)


@op("Cast", "x: SrcT -> y: DstT")
def cast(x: Tensor, *, DstT: Any, Truncate: Literal[False] = False) -> Tensor:
    if is_complex(x.dtype) and is_bool(DstT):
        return x != 0
    return xp.astype(x if is_complex(DstT) else xp.real(x), DstT)


@op("Bitcast", "input: T -> output: type")
def bitcast(x: Tensor, *, T: Any, type: Any) -> Tensor:
    """Narrow values are the parts of a wide one along a last axis, the lowest bits first."""
    if is_bool(x.dtype) or is_bool(type):
        raise UnsupportedError("Bitcast to or from bool is not implemented")
    source, target = (np.dtype(f"u{dtype.itemsize}") for dtype in (T, type))
    bits = _bits_of_half(x, T) if is_half(T) else xp.bitcast(x, source)
    narrow, wide = sorted((source, target), key=lambda dtype: dtype.itemsize)
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
    if source.itemsize > target.itemsize:
        bits = xp.astype(bits[..., None] >> shifts, target)
    elif source.itemsize < target.itemsize:
        bits = ensure_sizes(bits, (*sizes(x)[:-1], len(shifts)), "the input")
        bits = xp.sum(xp.astype(bits, target) << shifts, axis=-1, dtype=target)
    return _half_of_bits(bits, type) if is_half(type) else xp.bitcast(bits, type)


def _bits_of_half(x: Tensor, dtype: Any) -> Tensor:
    if dtype == FLOAT16:
        return xp.bitcast(xp.astype(x, dtype), xp.uint16)
    return xp.astype(xp.bitcast(x, xp.uint32) >> 16, xp.uint16)


def _half_of_bits(bits: Tensor, dtype: Any) -> Tensor:
    if dtype == FLOAT16:
        return xp.astype(xp.bitcast(bits, dtype), xp.float32)
    return xp.bitcast(xp.astype(bits, xp.uint32) << 16, xp.float32)


@op("PopulationCount", "x: T -> y: uint8")
def count_bits(x: Tensor) -> Tensor:
    bits = (x[..., None] >> np.arange(8 * x.dtype.itemsize, dtype=x.dtype)) & 1
    return xp.sum(xp.astype(bits, xp.uint8), axis=-1, dtype=xp.uint8)


@op("Bucketize", "input: T -> output: int32")
def bucketize(x: Tensor, *, boundaries: list[float]) -> Tensor:
    expect(sorted(boundaries) == list(boundaries), "the boundaries must be sorted")
    x = x if is_float(x.dtype) else xp.astype(x, xp.float32)  # as C++ compares them
    passed = ~(x[..., None] < np.array(boundaries, np.float32))
    return xp.sum(xp.astype(passed, xp.int32), axis=-1, dtype=xp.int32)


@op("Cross", "a: T, b: T -> product: T")
def cross(a: Tensor, b: Tensor) -> Tensor:
    a = ensure_sizes(a, (*sizes(a)[:-1], 3), "a")
    return xp.linalg.cross(a, ensure_sizes(b, sizes(a), "b"))


def _inverse_erf(y: Tensor, rest: Tensor) -> Tensor:
    """Solves erf(z) = y in float64, given also 1 - |y|, which is exact in the tails.

    Newton's method starts from formula 26.2.23 of Abramowitz and Stegun.
    """
    t = xp.sqrt(-2 * xp.log(rest / 2))
    above = 2.515517 + t * (0.802853 + t * 0.010328)
    z = (t - above / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))) / math.sqrt(2)
    for _ in range(4):
        error = xp.where(rest > 0.5, xp.erf(z) - abs(y), rest - bind(elementwise.erfc, z))
        z = z - error * xp.exp(z * z) * (math.sqrt(math.pi) / 2)
    return xp.sign(y) * xp.where(rest == 0, math.inf, z)


_erfinv = with_tangent(
    _inverse_erf, lambda z, y, rest, dy, _: xp.exp(z * z) * (math.sqrt(math.pi) / 2) * dy
)


@op("Erfinv", UNARY)
def erfinv(x: Tensor) -> Tensor:
    y = xp.astype(x, xp.float64)
    return xp.astype(_erfinv(y, 1 - abs(y)), x.dtype)


@op("Ndtri", UNARY)
def normal_quantile(x: Tensor) -> Tensor:
    p = xp.astype(x, xp.float64)
    return xp.astype(math.sqrt(2) * _erfinv(2 * p - 1, 2 * xp.minimum(p, 1 - p)), x.dtype)
