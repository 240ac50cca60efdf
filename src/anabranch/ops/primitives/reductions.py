"""Primitives that combine elements: reductions, running totals, sorting and matrix products."""

from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import DTYPES, INT64, NUMBERS, TensorType, common_shape, common_size
from anabranch.ops.primitives.rules import common_dtype, expect_axis

Array = np.ndarray[Any, Any]
_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(kind: str, dtype: np.dtype[Any]) -> Any:
    """What a reduction of no elements gives."""
    if kind in ("sum", "prod"):
        return dtype.type(kind == "prod")
    if dtype.kind == "f":
        return dtype.type(np.inf if kind == "min" else -np.inf)
    if dtype.kind == "b":
        return dtype.type(kind == "min")
    return dtype.type(np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min)


def _reduce_type(x: Value, *, axes: tuple[int, ...], kind: str) -> TensorType:
    dtype = common_dtype(kind, [x], DTYPES if kind in ("max", "min") else NUMBERS)
    shape = x.tensor_type.shape
    for axis in axes:
        expect_axis(axis, len(shape))
    if list(axes) != sorted(set(axes)):
        raise ValueError(f"the axes of a reduction must be distinct and in order, found {axes}")
    return TensorType(dtype, tuple(size for axis, size in enumerate(shape) if axis not in axes))


def _reduce(x: Array, *, axes: tuple[int, ...], kind: str) -> Any:
    return _UFUNCS[kind].reduce(x, axis=axes, dtype=x.dtype, initial=identity(kind, x.dtype))


# `kind` is "sum", "prod", "max" or "min". On booleans, max is any and min is all.
reduce = Primitive(
    "reduce",
    _reduce_type,
    _reduce,
    lambda x, *, axes, kind: None if axes else x,
    may_fail=lambda node: False,
)


def _arg_reduce(x: Array, *, axis: int, kind: str) -> Any:
    if x.shape[axis] == 0:
        return np.zeros(x.shape[:axis] + x.shape[axis + 1 :], INT64)
    return (x.argmax(axis) if kind == "max" else x.argmin(axis)).astype(INT64)


# The position of the first NaN, or else of the first "max" or "min". An empty axis gives 0.
arg_reduce = Primitive(
    "arg_reduce",
    lambda x, *, axis, kind: TensorType(INT64, _reduce_type(x, axes=(axis,), kind=kind).shape),
    _arg_reduce,
    may_fail=lambda node: False,
)


def _cumulate_type(x: Value, *, axis: int, kind: str) -> TensorType:
    _reduce_type(x, axes=(axis,), kind=kind)
    return x.tensor_type


cumulate = Primitive(
    "cumulate",
    _cumulate_type,
    lambda x, *, axis, kind: _UFUNCS[kind].accumulate(x, axis=axis, dtype=x.dtype),
    may_fail=lambda node: False,
)


def _argsort_type(x: Value) -> TensorType:
    expect_axis(0, x.tensor_type.rank)
    return TensorType(INT64, x.tensor_type.shape)


# Along the last axis: ascending, stable, with NaN last.
argsort = Primitive(
    "argsort",
    _argsort_type,
    lambda x: np.argsort(x, axis=-1, kind="stable").astype(INT64),
    may_fail=lambda node: False,
)


def _matmul_type(a: Value, b: Value) -> TensorType:
    dtype = common_dtype("matmul", [a, b], NUMBERS)
    left, right = a.tensor_type.shape, b.tensor_type.shape
    try:
        common_size(left[-1], right[-2])
        return TensorType(dtype, (*common_shape(left[:-2], right[:-2]), left[-2], right[-1]))
    except (IndexError, ValueError):
        raise ValueError(f"cannot multiply matrices of shapes {left} and {right}") from None


# [..., m, k] times [..., k, n], with equal batch axes.
matmul = Primitive("matmul", _matmul_type, np.matmul)
