"""Ragged tensors, which graphs pass around as their values and row splits."""

from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import most, product
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.common import (
    Size,
    ensure,
    entries,
    expect,
    expect_rank,
    one_past,
    or_else,
    scalar,
    take,
    vector,
)
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.segments import combine
from anabranch.importers.tensorflow.ops.shapes import range_length
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor


def _splits_of(lengths: Tensor) -> Tensor:
    return pad_axis(xp.cumulative_sum(xp.astype(lengths, xp.int64)), 0, 1, 0)


def rows_and_columns(splits: Tensor) -> tuple[Tensor, Tensor]:
    """For each element of a ragged tensor, its row and its place in that row."""
    expect_rank(splits, 1, "row splits")
    splits = xp.astype(splits, xp.int64)
    sound = (splits[0] == 0) & xp.all(splits[1:] >= splits[:-1])
    splits = ensure(sound, splits, "row splits must start at 0 and be sorted: {}", splits)
    count, ends = scalar(splits[-1]), splits[1:]
    rows_ending = combine("Sum", xp.ones_like(ends), ends, count + 1)
    rows = slice_axis(xp.cumulative_sum(rows_ending), 0, 0, count)
    return rows, positions(count) - take(splits, rows, 0)


@op(
    "RaggedRange",
    "starts: T=int32, limits: T, deltas: T -> rt_nested_splits: Tsplits=int64, rt_dense_values: T",
)
def ragged_range(
    starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: Any = xp.int64
) -> tuple[Tensor, Tensor]:
    expect(max(x.ndim for x in (starts, limits, deltas)) <= 1, "inputs must be scalars or vectors")
    starts, limits, deltas = xp.broadcast_arrays(xp.reshape(starts, (-1,)), limits, deltas)
    deltas = ensure(xp.all(deltas != 0), deltas, "a delta is zero")
    splits = _splits_of(xp.maximum(range_length(starts, limits, deltas), 0))
    rows, columns = rows_and_columns(splits)
    values = take(starts, rows, 0) + xp.astype(columns, starts.dtype) * take(deltas, rows, 0)
    return xp.astype(splits, Tsplits), values


@op(
    "RaggedGather",
    "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits=int64, params_dense_values: Tvalues,"
    " indices: Tindices"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
)
def ragged_gather(
    nested: list[Tensor], values: Tensor, indices: Tensor
) -> tuple[list[Tensor], Tensor]:
    shape = sizes(indices)
    result = [positions(product(shape[:i]) + 1) * shape[i] for i in range(1, len(shape))]
    chosen = xp.reshape(indices, (product(shape),))
    for splits in nested:
        starts = take(splits[:-1], chosen, 0)
        result.append(_splits_of(take(splits[1:], chosen, 0) - starts))
        rows, columns = rows_and_columns(result[-1])
        chosen = take(starts, rows, 0) + columns
    return [xp.astype(splits, nested[0].dtype) for splits in result], take(values, chosen, 0)


def _ragged_coordinates(nested: list[Tensor]) -> tuple[list[Tensor], list[Size]]:
    """Each innermost element's index along every ragged axis, and the shape that bounds them."""
    shape: list[Size] = [sizes(nested[0])[0] - 1]
    coordinates = [positions(shape[0])]
    for splits in nested:
        rows, columns = rows_and_columns(splits)
        coordinates = [*(take(outer, rows, 0) for outer in coordinates), columns]
        shape.append(one_past(columns))
    return coordinates, shape


@op(
    "RaggedTensorToSparse",
    "rt_nested_splits: RAGGED_RANK*Tsplits=int64, rt_dense_values: T"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
)
def ragged_to_sparse(nested: list[Tensor], values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    nested = list(nested)
    for axis, size in enumerate(sizes(values)[1:], start=1):
        nested.append(positions(product(sizes(values)[:axis]) + 1) * size)
    coordinates, shape = _ragged_coordinates(nested)
    shape[len(shape) - values.ndim + 1 :] = sizes(values)[1:]
    return xp.stack(coordinates, axis=1), xp.reshape(values, (-1,)), vector(shape, xp.int64)


def _as_splits(kinds: list[str], partitions: list[Tensor]) -> list[Tensor]:
    nested: list[Tensor] = []
    count: Size | None = None
    for kind, partition in zip(kinds, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = scalar(partition)
            continue
        if kind == "VALUE_ROWIDS" and count is not None:
            partition = _splits_of(combine("Sum", xp.ones_like(partition), partition, count))
        elif kind != "ROW_SPLITS":
            raise UnsupportedError(f"the row partitions {kinds} are not implemented")
        nested.append(partition)
        count = scalar(partition[-1])
    return nested


@op(
    "RaggedTensorToTensor",
    "shape: Tshape, values: T, default_value: T,"
    " row_partition_tensors: num_row_partition_tensors*Tindex -> result: T",
)
def ragged_to_dense(
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    partitions: list[Tensor],
    *,
    row_partition_types: list[str],
) -> Tensor:
    coordinates, bounds = _ragged_coordinates(_as_splits(row_partition_types, partitions))
    natural = [*bounds, *sizes(values)[1:]]
    asked = entries(shape) if shape.ndim else [-1] * len(natural)
    wanted = [or_else(a, size) for a, size in zip(asked, natural, strict=True)]
    room = tuple(most(a, size) for a, size in zip(wanted, natural, strict=True))
    inner = [xp.reshape(positions(size), (-1, *[1] * i)) for i, size in enumerate(natural[::-1])]
    inner = inner[: values.ndim - 1][::-1]
    outer = [xp.reshape(index, (-1, *[1] * len(inner))) for index in coordinates]
    dense = xp.scatter(xp.broadcast_to(default, room), [*outer, *inner], values)
    for axis, size in enumerate(wanted):
        dense = slice_axis(dense, axis, 0, size)
    return dense
