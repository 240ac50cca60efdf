"""The three primitives that relate a complex tensor to its real and imaginary parts.

They are linear over the reals, and all arithmetic lies between them. So differentiation sees a
complex number as a pair, and its cotangent is dL/dx + i dL/dy, also where nothing is holomorphic.
"""

from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.primitive import Primitive, never
from anabranch.ir.types import COMPLEXES, FLOATS, TensorType, common_shape, complex_of, real_of
from anabranch.primitives.derivatives import FIRST_TWO, Linear
from anabranch.primitives.rules import common_dtype
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import broadcast_operands, broadcast_to, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

Array = np.ndarray[Any, Any]
_DECLINED = dict.fromkeys(["batching", "export"], "complex values are split into parts first")


def parts(z: Any) -> tuple[Tensor, Tensor]:
    return bind(real, z), bind(imag, z)


def from_parts(x: Any, y: Any) -> Tensor:
    """x + iy. One of them may be a Python number, and they are broadcast."""
    x = x if isinstance(x, Tensor) else y.dtype.type(x)
    y = y if isinstance(y, Tensor) else x.dtype.type(y)
    x, y = broadcast_operands(to_tensor(x), to_tensor(y))
    shape = sizes(x if x.ndim else y)
    return bind(complex_, *(each if each.ndim else broadcast_to(each, shape) for each in (x, y)))


def joined(x: Array, y: Array) -> Array:
    """x + iy in NumPy, where the product would turn an infinity into NaN."""
    z = np.empty(np.shape(x), complex_of(x.dtype))
    z.real, z.imag = x, y
    return z


def _part(name: str, at: int, transpose: Any) -> Primitive:
    def infer(z: Value) -> TensorType:
        return TensorType(real_of(common_dtype(name, [z], COMPLEXES)), z.tensor_type.shape)

    def source(z: Value) -> Value | None:
        is_made = z.node is not None and z.node.primitive is complex_ and not z.node.may_fail
        return z.node.inputs[at] if z.node and is_made else None

    derivative = Linear(lambda d, z: [transpose(d)])
    kernel = getattr(np, name)
    return Primitive(name, infer, kernel, source, derivative, never, declines=_DECLINED, cost=0)


def _complex_type(x: Value, y: Value) -> TensorType:
    dtype = complex_of(common_dtype("complex", [x, y], FLOATS))
    return TensorType(dtype, common_shape(x.tensor_type.shape, y.tensor_type.shape))


def _taken_apart(x: Value, y: Value) -> Value | None:
    if x.node is None or y.node is None or (x.node.primitive, y.node.primitive) != (real, imag):
        return None
    return x.node.inputs[0] if x.node.inputs[0] is y.node.inputs[0] else None


real: Primitive = _part("real", 0, lambda d: from_parts(d, 0))
imag: Primitive = _part("imag", 1, lambda d: from_parts(0, d))
complex_: Primitive = Primitive(
    "complex",
    _complex_type,
    joined,
    _taken_apart,
    derivative=Linear(lambda d, x, y: list(parts(d)), FIRST_TWO),
    may_fail=lambda node: node.inputs[0].type != node.inputs[1].type,
    declines=_DECLINED,
    cost=0,
)
PARTS = real, imag, complex_  # they work on each element alone, and compute nothing
