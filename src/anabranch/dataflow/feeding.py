"""What may be fed, and how a value is fitted to the tensor that it is fed for."""

from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.effects import require
from anabranch.dataflow.compiling import Array
from anabranch.dataflow.halves import rounded_to, widened
from anabranch.dataflow.nodes import Kind, Output, Shape
from anabranch.dataflow.strings import STRING, is_string, strings
from anabranch.dataflow.values import fit_shape
from anabranch.ir.types import ALL_DTYPES, is_exact, is_float
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.promotion import weak_fits
from anabranch.tracing.tensor import Tensor, to_tensor


def declared(tensor: Output) -> tuple[Any, Shape]:
    """The dtype and the shape that a feed of `tensor` must have."""
    operation = tensor.node.operation
    if operation.kind is Kind.VARIABLE and operation.slot is not None:
        return operation.slot.dtype, operation.slot.shape
    is_placeholder = operation.type.startswith("Placeholder")
    return tensor.dtype, tensor.shape if is_placeholder else None


def feedable(fed: list[Output]) -> list[Output]:
    for tensor in fed:
        if not tensor.node.operation.is_feedable:
            raise ValueError(
                f"since functionalize, branches do not read {tensor.name!r} but the predicate"
                f" that it copies. Feed {tensor.node.inputs[0].name!r}."
            )
    if len(set(fed)) < len(fed):
        twice = next(tensor for tensor in fed if fed.count(tensor) > 1)
        raise ValueError(f"{twice.name!r} is fed twice")
    return fed


def feed_array(value: Any, name: str, dtype: Any, shape: Shape) -> Array:
    is_ready = type(value) is np.ndarray and value.dtype == dtype and dtype in ALL_DTYPES
    array = value if is_ready else _converted(value, name, dtype)
    if shape is not None and array.shape != shape:
        pairs = zip(shape, array.shape, strict=False)
        if len(shape) != array.ndim or any(a is not None and a != b for a, b in pairs):
            raise ValueError(f"{name!r} has shape {shape}, but the value has shape {array.shape}")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _converted(value: Any, name: str, dtype: Any) -> Array:
    """Floats are rounded to fit, but an integer or a bool is never changed."""
    if is_string(dtype):
        array = np.asarray(value, STRING)  # NumPy's own strings would lose a last byte of zero
        texts = [x.encode() if isinstance(x, str) else x for x in array.ravel().tolist()]
        if wrong := [x for x in texts if not isinstance(x, bytes)]:
            raise TypeError(f"{name!r} takes strings, found {type(wrong[0]).__name__}")
        return strings(texts, array.shape)
    array = np.asarray(value.read_value() if hasattr(value, "read_value") else value)
    if dtype is None:  # an output of an op that is not implemented
        dtype = array.dtype
    if widened(dtype) not in ALL_DTYPES:
        raise UnsupportedError(f"{name!r} is a {dtype}, which cannot be fed")
    if not (
        is_exact(array.dtype) or is_float(widened(array.dtype)) or array.dtype.kind == dtype.kind
    ):
        raise TypeError(f"{name!r} takes {dtype}, found {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if is_exact(dtype) and not np.array_equal(converted, array):
        raise TypeError(f"{name!r} takes {dtype}, which cannot hold the {array.dtype} values given")
    return converted


def feed_tensor(value: Any, fed: Output) -> Tensor:
    own, shape = declared(fed)
    dtype, tensor = widened(own), to_tensor(value)
    if dtype is None:
        dtype = tensor.dtype
    if dtype not in ALL_DTYPES:
        raise UnsupportedError(f"{fed.name!r} is not numeric, so it cannot be an input")
    if not weak_fits(tensor.dtype, dtype):
        raise TypeError(f"{fed.name!r} takes {dtype}, found {tensor.dtype}")
    converted = xp.astype(tensor, dtype)
    if is_exact(dtype) and dtype != tensor.dtype:
        message = "{} takes {}, which cannot hold the values given"
        converted = require(converted == tensor, converted, message, repr(fed.name), str(dtype))
    return fit_shape(rounded_to(converted, own), shape, repr(fed.name))
