"""Checks that the type rules of several families share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import NEGATIVE_SIZE
from anabranch.ir.types import INDEX, Extent


def result_rank(node: Node) -> int:
    return node.outputs[0].tensor_type.rank


def expect_indices(values: Sequence[Value], count: int | None = None) -> None:
    if count is not None and len(values) != count:
        raise ValueError(f"expected {count} indices or sizes, found {len(values)}")
    for value in values:
        if value.type != INDEX:
            raise TypeError(f"expected an int64 scalar, found {value.type}")


def shape_from(sizes: Sequence[Value]) -> tuple[Extent, ...]:
    """The shape that size operands describe. A negative one fails when it runs."""
    expect_indices(sizes)
    extents = [size.as_extent() for size in sizes]
    return tuple(None if isinstance(size, int) and size < 0 else size for size in extents)


def concrete_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    shape = tuple(int(size) for size in sizes)
    for size in shape:
        if size < 0:
            raise NEGATIVE_SIZE(size)
    return shape


def common_dtype(name: str, values: Sequence[Value], accepts: Sequence[Any]) -> np.dtype[Any]:
    dtype = values[0].tensor_type.dtype
    for value in values:
        if value.tensor_type.dtype != dtype:
            raise TypeError(f"{name} needs operands of one dtype, found {dtype} and {value.type}")
    if dtype not in accepts:
        raise TypeError(f"{name} is not defined for {dtype}")
    return dtype


def expect_axis(axis: int, rank: int) -> None:
    if not 0 <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
