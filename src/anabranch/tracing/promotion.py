"""NumPy 2's type promotion, in which Python numbers and what derives from them are weak."""

from typing import Any

import numpy as np

from anabranch.ir.primitive import Fault
from anabranch.ir.types import INT64, complex_of, is_float, is_inexact, is_integer, is_unsigned
from anabranch.tracing import intrinsics
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor, from_array, holds_tensor, to_tensor, with_weakness

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def is_weak(x: Any) -> bool:
    """Whether it is a Python number, or stands for one."""
    return to_tensor(x)._weak


def promoted_type(*tensors: Tensor) -> tuple[np.dtype[Any], bool]:
    """The dtype in which the tensors meet, and whether it is still weak."""
    strong = [tensor.dtype for tensor in tensors if not tensor._weak]
    weak = [tensor.dtype for tensor in tensors if tensor._weak]
    if not strong:
        return max(weak, key=lambda dtype: (_KIND_ORDER[dtype.kind], is_unsigned(dtype))), True
    dtype = np.result_type(*strong)
    for other in weak:
        if not weak_fits(other, dtype):
            dtype = complex_of(dtype) if is_float(dtype) else other
    return dtype, False


def weak_fits(weak: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """Whether a weak value of dtype `weak` can take `dtype`: a float never becomes an integer."""
    return _KIND_ORDER[weak.kind] <= _KIND_ORDER[dtype.kind]


def adopt(x: Tensor, dtype: np.dtype[Any], weak: bool = False) -> Tensor:
    """`x` promoted to `dtype`. As in NumPy, a weak integer that does not fit is an error."""
    if x.dtype == dtype:
        return with_weakness(x, weak)
    if x._weak and is_integer(x.dtype) and is_integer(dtype):
        if x._array is not None:
            return from_array(np.array(x._array.tolist(), dtype).reshape(x._array.shape), weak)
        x = _require_fit(x, dtype)
    return with_weakness(bind(intrinsics.convert, x, dtype=dtype), weak)


def to_adopt(value: Any) -> Tensor:
    """`value` as a tensor for `adopt`, which then treats a list of Python's numbers as weak."""
    is_literal = isinstance(value, list | tuple) and not holds_tensor(value)
    return with_weakness(to_tensor(value), True) if is_literal else to_tensor(value)


def of_dtype(value: Any, dtype: np.dtype[Any], what: str) -> Tensor:
    """`value`, which must be of `dtype`. Python's numbers and lists of them take it."""
    tensor = to_adopt(value)
    if tensor._weak and (weak_fits(tensor.dtype, dtype) or 0 in tensor.shape):
        return adopt(tensor, dtype)
    if tensor.dtype != dtype:
        raise TypeError(f"{what} must be {dtype}, found {tensor.dtype}. Convert it with ab.astype.")
    return tensor


def _require_fit(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    lowest, highest = np.iinfo(dtype).min, min(np.iinfo(dtype).max, np.iinfo(x.dtype).max)
    fits = bind(intrinsics.less_equal, x, x.dtype.type(highest))
    if x.dtype == INT64:
        fits = bind(intrinsics.bitwise_and, fits, bind(intrinsics.less_equal, lowest, x))
    fault = Fault(f"the Python integer {{}} is out of bounds for {dtype}", OverflowError)
    return bind(intrinsics.require, x, fits, x, fault=fault)


def is_huge(x: Any) -> bool:
    """Whether `x` is a Python int that no integer dtype holds."""
    return isinstance(x, int) and not -(2**63) <= x < 2**64


def meeting(*operands: Any) -> list[Tensor]:
    """The operands as tensors. Beside a float, a Python int of any size is a float."""
    tensors = [None if is_huge(operand) else to_tensor(operand) for operand in operands]
    has_float = any(tensor is not None and is_inexact(tensor.dtype) for tensor in tensors)
    return [
        to_tensor(float(operand) if has_float else operand) if tensor is None else tensor
        for operand, tensor in zip(operands, tensors, strict=True)
    ]


def promote(*operands: Any) -> tuple[list[Tensor], bool]:
    """The operands in one dtype, and whether a result computed from them is weak.

    Only scalars are ever weak.
    """
    tensors = meeting(*operands)
    dtype, weak = promoted_type(*tensors)
    return [adopt(tensor, dtype, weak) for tensor in tensors], weak
