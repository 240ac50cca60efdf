"""Primitives that make or rearrange shapes. Sizes are int64 scalar operands."""

import math
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import (
    BAD_RESHAPE,
    BAD_SLICE,
    Primitive,
    always,
    has_unknown_sizes,
    never,
)
from anabranch.ir.types import ALL_DTYPES, INDEX, INT64, TensorType, common_shape
from anabranch.primitives.derivatives import (
    ALL,
    CONSTANT,
    FIRST,
    Addition,
    Blank,
    Linear,
    repeat,
    shape_of,
    where,
)
from anabranch.primitives.rules import (
    common_dtype,
    concrete_shape,
    expect_axis,
    result_rank,
    shape_from,
)
from anabranch.tracing.intrinsics import gather, reduce, require, slice_, update_slice
from anabranch.tracing.scopes import bind, bind_values, unwrap
from anabranch.tracing.shapes import size_value

Array = np.ndarray[Any, Any]
_VIEW: dict[str, Any] = {"view": True, "moves": FIRST, "cost": 0}


def _size_type(x: Value, *, axis: int) -> TensorType:
    expect_axis(axis, x.tensor_type.rank)
    return INDEX


size = Primitive(
    "size",
    _size_type,
    lambda x, *, axis: np.int64(x.shape[axis]),
    lambda x, *, axis: size_value(x.tensor_type.shape[axis]),
    CONSTANT,
    may_fail=never,
    along_axis=True,
    reads_part=True,
    cost=0,
)

iota = Primitive(
    "iota",
    lambda count: TensorType(INT64, shape_from([count])),
    lambda count: np.arange(*concrete_shape([count]), dtype=INT64),
    derivative=CONSTANT,
    size_count=result_rank,
    declines={"batching": "each element would have a size of its own"},
)


def _unchanged(x: Value, *sizes: Value) -> Value | None:
    return x if shape_from(sizes) == x.tensor_type.shape else None


def _broadcast_type(x: Value, *sizes: Value) -> TensorType:
    source, shape = x.tensor_type.shape, shape_from(sizes)
    if len(source) > len(shape) or any(
        isinstance(old, int) and isinstance(new, int) and old not in (1, new)
        for old, new in zip(reversed(source), reversed(shape), strict=False)
    ):
        raise ValueError(f"cannot broadcast shape {source} to {shape}")
    return TensorType(x.tensor_type.dtype, shape)


def _unbroadcast(d: Any, x: Blank, *sizes: Any) -> list[Any]:
    """Sums what was stretched. An axis that may have been is split in two, one of length 1."""
    added = len(sizes) - len(x.shape)
    split, summed = list(sizes[:added]), list(range(added))
    for old, new in zip(x.shape, sizes[added:], strict=True):
        if unwrap(old).as_extent() == unwrap(new).as_extent():
            split.append(old)
        elif isinstance(old, int):
            summed += [len(split)] * (old == 1)
            split.append(new if old == 1 else old)
        else:
            summed.append(len(split))
            split += [where(old == 1, new, 1), old]
    axes = tuple(axis for axis in summed if unwrap(split[axis]).constant != 1)
    total = bind(reduce, bind(reshape, d, *split), axes=axes, kind="sum")
    return [bind(reshape, total, *x.shape)]


# As in NumPy: axes align at the end, and each is 1 or already of the size asked for.
broadcast = Primitive(
    "broadcast",
    _broadcast_type,
    lambda x, *sizes: np.broadcast_to(x, concrete_shape(sizes)),
    _unchanged,
    Linear(_unbroadcast),
    repeats=True,
    size_count=result_rank,
    **_VIEW,
)


def _reshape_type(x: Value, *sizes: Value) -> TensorType:
    result = TensorType(x.tensor_type.dtype, shape_from(sizes))
    if None not in (result.count, x.tensor_type.count) and result.count != x.tensor_type.count:
        raise ValueError(f"cannot reshape {x.tensor_type.shape} into {result.shape}")
    return result


def _reshape(x: Array, *sizes: Array) -> Array:
    shape = concrete_shape(sizes)
    if math.prod(shape) != x.size:
        raise BAD_RESHAPE(x.size, math.prod(shape))
    return x.reshape(shape)


def _reshape_may_fail(node: Node) -> bool:
    old, new = ([n for n in v.tensor_type.shape if n != 1] for v in (node.inputs[0], *node.outputs))
    return old != new and has_unknown_sizes(node)


def _reshape_source(x: Value, *sizes: Value) -> Value | None:
    if x.node and x.node.primitive is reshape and not x.node.may_fail:
        return bind_values(reshape, [x.node.inputs[0], *sizes], {})
    return _unchanged(x, *sizes)


reshape: Primitive = Primitive(
    "reshape",
    _reshape_type,
    _reshape,
    _reshape_source,
    Linear(lambda d, x, *sizes: [bind(reshape, d, *x.shape)]),
    may_fail=_reshape_may_fail,
    size_count=result_rank,
    **_VIEW,
)


def _transpose_type(x: Value, *, axes: tuple[int, ...]) -> TensorType:
    shape = x.tensor_type.shape
    if sorted(axes) != list(range(len(shape))):
        raise ValueError(f"{axes} is not a permutation of the axes of {x.type}")
    return TensorType(x.tensor_type.dtype, tuple(shape[axis] for axis in axes))


def _transpose_source(x: Value, *, axes: tuple[int, ...]) -> Value | None:
    if x.node and x.node.primitive is transpose:
        composed = tuple(x.node.attrs["axes"][axis] for axis in axes)
        return bind_values(transpose, x.node.inputs, {"axes": composed})
    return x if list(axes) == sorted(axes) else None


transpose: Primitive = Primitive(
    "transpose",
    _transpose_type,
    lambda x, *, axes: x.transpose(axes),
    _transpose_source,
    Linear(lambda d, x, *, axes: [bind(transpose, d, axes=tuple(np.argsort(axes).tolist()))]),
    may_fail=never,
    **_VIEW,
)


def _concat_type(*parts: Value, axis: int) -> TensorType:
    dtype = common_dtype("concat", parts, ALL_DTYPES)
    shapes = [part.tensor_type.shape for part in parts]
    others = shapes[0][:axis] + shapes[0][axis + 1 :]
    for shape in shapes:
        expect_axis(axis, len(shape))
        try:
            others = common_shape(others, shape[:axis] + shape[axis + 1 :])
        except ValueError:
            message = f"cannot join shapes {shapes[0]} and {shape} along axis {axis}"
            raise ValueError(message) from None
    lengths = [length for shape in shapes if isinstance(length := shape[axis], int)]
    total = sum(lengths) if len(lengths) == len(parts) else None
    return TensorType(dtype, (*others[:axis], total, *others[axis:]))


def _split(d: Any, *parts: Blank, axis: int) -> list[Any]:
    starts, pieces = [0] * d.ndim, []
    for part in parts:
        pieces.append(bind(slice_, d, *starts, *part.shape, steps=(1,) * d.ndim))
        starts[axis] += part.shape[axis]
    return pieces


concat = Primitive(
    "concat",
    _concat_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    lambda *parts, axis: parts[0] if len(parts) == 1 else None,
    Linear(_split, ALL),
    along_axis=True,
    moves=ALL,
)


def _windows_type(
    x: Value, count: Value, *, axis: int, width: int, stride: int, dilation: int
) -> TensorType:
    shape = x.tensor_type.shape
    expect_axis(axis, len(shape))
    if min(width, stride, dilation) < 1:
        raise ValueError("a window's width, stride and dilation must be positive")
    result = (*shape[:axis], *shape_from([count]), width, *shape[axis + 1 :])
    return TensorType(x.tensor_type.dtype, result)


def _windows(x: Array, count: Array, *, axis: int, width: int, stride: int, dilation: int) -> Array:
    (windows,) = concrete_shape([count])
    span = (windows - 1) * stride + (width - 1) * dilation + 1
    if windows and span > x.shape[axis]:
        raise BAD_SLICE(span, 0, x.shape[axis])
    shape = (*x.shape[:axis], windows, width, *x.shape[axis + 1 :])
    step = x.strides[axis]
    strides = (*x.strides[:axis], step * stride, step * dilation, *x.strides[axis + 1 :])
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _overlap(
    d: Any, x: Blank, count: Any, *, axis: int, width: int, stride: int, dilation: int
) -> list[Addition]:
    """Adds the same place of all windows at once, for one place after another."""
    before, after = shape_of(d)[: axis + 1], shape_of(d)[axis + 2 :]
    steps = (1,) * axis + (stride,) + (1,) * len(after)

    def add_place(place: Any, total: Any) -> list[Any]:
        starts = [0] * len(before) + [place] + [0] * len(after)
        column = bind(slice_, d, *starts, *before, 1, *after, steps=(1,) * d.ndim)
        starts = [0] * axis + [place * dilation] + [0] * len(after)
        update = bind(reshape, column, *before, *after)
        return [bind(update_slice, total, update, *starts, steps=steps, mode="add")]

    return [Addition(lambda total: repeat(width, [total], add_place)[0])]


def _gathered_windows(
    x: Any, count: Any, *, axis: int, width: int, stride: int, dilation: int
) -> Any:
    span, extent = (count - 1) * stride + (width - 1) * dilation + 1, shape_of(x)[axis]
    x = bind(require, x, (count == 0) | (span <= extent), span, 0, extent, fault=BAD_SLICE)
    starts = bind(broadcast, bind(reshape, bind(iota, count) * stride, count, 1), count, width)
    positions = starts + bind(broadcast, np.arange(width) * dilation, count, width)
    rows = bind(transpose, x, axes=(axis, *range(axis), *range(axis + 1, x.ndim)))
    order = (*range(2, axis + 2), 0, 1, *range(axis + 2, x.ndim + 1))
    return bind(transpose, bind(gather, rows, positions, wrap=False), axes=order)


# `axis` becomes two: out[..., i, j, ...] = x[..., i * stride + j * dilation, ...].
windows = Primitive(
    "windows",
    _windows_type,
    _windows,
    derivative=Linear(_overlap),
    may_fail=always,
    expansion=_gathered_windows,
    along_axis=True,
    repeats=True,
    size_count=lambda node: 1,
    **_VIEW,
)
