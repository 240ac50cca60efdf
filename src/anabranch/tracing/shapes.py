"""Sizes as values, and the shape changes that everything else is built on.

A size is a Python int where it is known, and otherwise a weak int64 scalar tensor.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.types import INDEX, INT64, Extent, Size, is_inexact, is_integer
from anabranch.tracing import intrinsics
from anabranch.tracing.scopes import bind, bind_values, context, unwrap
from anabranch.tracing.tensor import Tensor, from_array, from_value, to_tensor, type_of, value_of

SizeLike = Any  # int | Tensor
_LONGEST_SHAPE = 32


def sizes(x: Any) -> tuple[SizeLike, ...]:
    x = to_tensor(x)
    return tuple(
        extent
        if isinstance(extent, int)
        else from_value(bind_values(intrinsics.size, [value_of(x)], {"axis": axis}), weak=True)
        for axis, extent in enumerate(type_of(x).shape)
    )


def size_value(extent: Extent) -> Value:
    """The integer for a size in a type. Under a trace, equal sizes give the same one."""
    if not isinstance(extent, Size):
        return unwrap(extent)
    scope = context.scope
    assert scope is not None
    if extent.integer is None or not scope.sees(extent.integer.scope):
        attrs = {"axis": extent.holder.type.shape.index(extent)}
        (extent.integer,) = scope.add_node(intrinsics.size, [extent.holder], [INDEX], attrs)
        extent.integer.size = extent
    return extent.integer


def as_index(index: Any, what: str = "an index") -> Tensor:
    """An integer scalar of any type as an int64. A uint64 too large for that stays too large."""
    tensor = to_tensor(index)
    if not is_integer(tensor.dtype):
        raise TypeError(f"{what} must be an integer, found {tensor.dtype}")
    if tensor.ndim:
        raise ValueError(f"{what} must be a scalar, found shape {tensor.shape}")
    return widen_indices(tensor)


def widen_indices(indices: Tensor) -> Tensor:
    """Integers as int64, without letting a huge uint64 turn into a negative index."""
    if indices.dtype == np.uint64:
        indices = bind(intrinsics.minimum, indices, np.uint64(2**63 - 1))
    return indices if indices.dtype == INT64 else bind(intrinsics.convert, indices, dtype=INT64)


def as_size(size: Any) -> SizeLike:
    if type(size) is int:
        return size
    value = value_of(to_tensor(size))
    # Imported graphs pass sizes through int32. Finding the source keeps equal sizes equal.
    source = value
    while (
        source.node
        and source.node.primitive is intrinsics.convert
        and source.tensor_type.dtype in (np.int32, INT64)
    ):
        source = source.node.inputs[0]
    if source.type != INDEX or source.size is None:
        source = value_of(as_index(from_value(value), "a size"))
    return from_value(source, weak=True) if source.constant is None else int(source.constant)


def same_size(first: SizeLike, second: SizeLike) -> bool:
    """Whether two sizes are known to be equal."""
    return _extent(first) == _extent(second)


def _extent(size: SizeLike) -> int | Size:
    return size if isinstance(size, int) else unwrap(size).as_extent()


def _checked_sizes(shape: Sequence[Any]) -> list[SizeLike]:
    checked = [as_size(size) for size in shape]
    if any(isinstance(size, int) and size < 0 for size in checked):
        raise ValueError(f"a size cannot be negative, found shape {tuple(checked)}")
    return checked


def reshape_to(x: Any, shape: Sequence[Any]) -> Tensor:
    return bind(intrinsics.reshape, x, *_checked_sizes(shape))


def broadcast_to(x: Any, shape: Sequence[Any]) -> Tensor:
    return bind(intrinsics.broadcast, x, *_checked_sizes(shape))


def filled(shape: Sequence[Any], fill: Any, dtype: np.dtype[Any]) -> Tensor:
    return broadcast_to(from_array(np.array(fill, dtype)), shape)


def broadcast_shapes(*shapes: Sequence[SizeLike]) -> tuple[SizeLike, ...]:
    """NumPy's rule. Unknown sizes that do not fit fail in the `broadcast_to` that follows."""
    result: list[SizeLike] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            so_far = result[axis]
            if same_size(so_far, size) or same_size(size, 1):
                continue
            if isinstance(so_far, int) and so_far != 1:
                if isinstance(size, int):
                    shown = " and ".join(str(tuple(map(_extent, each))) for each in shapes)
                    raise ValueError(f"shapes {shown} cannot be broadcast together")
            elif isinstance(so_far, int) or isinstance(size, int):
                result[axis] = size
            else:
                is_one = bind(intrinsics.equal, so_far, 1)
                result[axis] = bind(intrinsics.select, is_one, size, so_far)
    return tuple(result)


def broadcast_operands(*operands: Tensor) -> list[Tensor]:
    """The operands of an elementwise primitive: of one shape, with scalars left as they are."""
    shapes = {type_of(operand).shape for operand in operands} - {()}
    if len(shapes) <= 1:
        return list(operands)
    shape = broadcast_shapes(*map(sizes, operands))
    return [broadcast_to(operand, shape) if operand.ndim else operand for operand in operands]


def row(x: Any, index: Any) -> Tensor:
    """x[index], for an int64 index that does not count from the end."""
    rest = sizes(x)[1:]
    starts = [index] + [0] * len(rest)
    return reshape_to(bind(intrinsics.slice_, x, *starts, 1, *rest, steps=(1,) * len(starts)), rest)


def known_entries(vector: Any) -> list[SizeLike]:
    """The entries of an integer vector of known length: Python ints wherever they are known."""
    vector = to_tensor(vector)
    if vector.ndim != 1 or not is_integer(vector.dtype):
        raise TypeError(f"expected a vector of integers, found {type_of(vector)}")
    if vector._array is not None:
        return vector._array.tolist()
    if vector.shape[0] is None:
        raise ValueError("the length of this vector must be known when compiling")
    return [as_size(row(vector, index)) for index in range(operator.index(vector.shape[0]))]


def slice_of_entries(vector: Value, positions: range) -> Value | None:
    """A slice of a short integer vector, taken from the scalars that it was built from.

    This is what keeps the known entries of a partly known shape known.
    """
    entries = _entries(vector, depth=8)
    if entries is None or not positions or not all(0 <= at < len(entries) for at in positions):
        return None
    parts = [bind_values(intrinsics.reshape, [entries[at], unwrap(1)], {}) for at in positions]
    return bind_values(intrinsics.concat, parts, {"axis": 0})


def _entries(value: Value, depth: int) -> list[Value] | None:
    """The scalars of a small tensor, such as a shape or a table of paddings, in row-major order."""
    type_, node = value.tensor_type, value.node
    if type_.rank == 0:
        return [value]
    if type_.count == 0:
        return None if node and node.may_fail else []
    if is_inexact(type_.dtype) or type_.count is None or type_.count > _LONGEST_SHAPE:
        return None
    if value.constant is not None:
        return [unwrap(entry) for entry in value.constant.ravel()]
    if node is None or depth == 0 or node.may_fail:
        return None
    if node.primitive is intrinsics.reshape:
        return _entries(node.inputs[0], depth - 1)
    joins_rows = node.primitive is intrinsics.concat and node.attrs["axis"] == 0
    if not joins_rows and not node.primitive.elementwise:
        return None
    operands = []
    for operand in node.inputs:
        if (entries := _entries(operand, depth - 1)) is None:
            return None
        operands.append(entries)
    if joins_rows:
        return [entry for entries in operands for entry in entries]
    return [
        bind_values(node.primitive, [each[at % len(each)] for each in operands], node.attrs)
        for at in range(type_.count)
    ]
