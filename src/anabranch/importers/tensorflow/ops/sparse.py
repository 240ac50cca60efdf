"""Sparse tensors, which graphs pass around as their dense parts."""

from itertools import pairwise
from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, most, product
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.common import (
    Size,
    axis_of,
    ensure,
    entries,
    expect,
    expect_rank,
    one_past,
    or_else,
    scalar,
    single,
    take,
    vector,
)
from anabranch.importers.tensorflow.ops.indexing import scatter_nd
from anabranch.importers.tensorflow.ops.ragged import rows_and_columns
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.segments import combine
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor


def flat_indices(indices: Tensor, shape: list[Size]) -> Tensor:
    indices = ensure_sizes(indices, (*sizes(indices)[:1], len(shape)), "the indices")
    steps = vector([product(shape[axis + 1 :]) for axis in range(len(shape))], xp.int64)
    return xp.sum(xp.astype(indices, xp.int64) * steps, axis=1)


@op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T"
    " -> dense: T",
)
def sparse_to_dense(
    indices: Tensor,
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    *,
    validate_indices: bool = True,
) -> Tensor:
    if indices.ndim < 2:
        indices = xp.reshape(indices, (-1, 1))
    indices = ensure_sizes(indices, (sizes(indices)[0], len(entries(shape))), "the indices")
    if validate_indices:
        flat = flat_indices(indices, entries(shape))
        message = "the indices are out of order, or repeat"
        indices = ensure(xp.all(flat[1:] > flat[:-1]), indices, message)
    dense = xp.broadcast_to(single(default, "default_value"), tuple(entries(shape)))
    values = values if values.ndim else xp.broadcast_to(values, sizes(indices)[:1])
    return scatter_nd(dense, indices, values, "set")


@op(
    "SparseTensorDenseAdd", "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T"
)
def add_sparse(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    indices = ensure_sizes(indices, (*sizes(values), dense.ndim), "a_indices")
    return scatter_nd(ensure_sizes(dense, entries(shape), "b"), indices, values, "add")


@op(
    "SparseTensorDenseMatMul",
    "a_indices: Tindices=int64, a_values: T, a_shape: int64, b: T -> product: T",
)
def multiply_sparse(
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    expect_rank(b, 2, "b")
    order = -1 if adjoint_a else 1
    height, width = entries(shape)[::order]
    rows, columns = xp.unstack(ensure_sizes(indices, (*sizes(values), 2), "a"), axis=1)[::order]
    values, b = xp.conj(values) if adjoint_a else values, xp.conj(b).T if adjoint_b else b
    b = ensure_sizes(b, (width, sizes(b)[1]), "b")
    return combine("Sum", values[:, None] * take(b, columns, 0), rows, height)


@op(
    "SparseReorder",
    "input_indices: int64, input_values: T, input_shape: int64"
    " -> output_indices: int64, output_values: T",
)
def reorder(indices: Tensor, values: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    order = xp.argsort(flat_indices(indices, entries(shape)), stable=True)
    return take(indices, order, 0), take(values, order, 0)


@op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64"
    " -> output_indices: int64, output_shape: int64",
)
def reshape_sparse(indices: Tensor, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    count, asked = product(entries(old)), entries(new)
    missing = count // most(-product(asked), 1)
    shape = [or_else(size, missing) for size in asked]
    flat = flat_indices(indices, entries(old))
    digits = [flat // product(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    fits, message = product(shape) == count, "the shape {} cannot become {}"
    result = xp.stack(digits, axis=1), vector(shape, xp.int64)
    return ensure(fits, result[0], message, old, new), ensure(fits, result[1], message, old, new)


@op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64,"
    " output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
)
def fill_empty_rows(
    indices: Tensor, values: Tensor, shape: Tensor, default: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    expect_rank(indices, 2, "the indices")
    rows = indices[:, 0]
    empty = combine("Sum", xp.ones_like(rows), rows, entries(shape)[0]) == 0
    added = xp.nonzero(empty)[0]
    indices = xp.concat([indices, pad_axis(added[:, None], 1, 0, sizes(indices)[1] - 1)])
    values = xp.concat([values, xp.broadcast_to(single(default, "default_value"), sizes(added))])
    order = xp.argsort(indices[:, 0], stable=True)
    places = slice_axis(xp.argsort(order), 0, 0, sizes(rows)[0])
    return take(indices, order, 0), take(values, order, 0), empty, places


@op(
    "RaggedFillEmptyRows",
    "value_rowids: int64, values: T, nrows: int64, default_value: T -> output_value_rowids: int64,"
    " output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
)
def fill_empty_ragged(
    rows: Tensor, values: Tensor, count: Tensor, default: Tensor
) -> tuple[Tensor, ...]:
    expect_rank(rows, 1, "value_rowids")
    indices, *others = fill_empty_rows(rows[:, None], values, single(count, "nrows")[None], default)
    return indices[:, 0], *others


@op(
    "SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad",
    "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
)
def fill_empty_gradient(places: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    return take(dy, places, 0), xp.sum(xp.scatter(dy, [places], 0), dtype=dy.dtype)


SPARSE_RESULT = "output_indices: int64, output_values: T, output_shape: int64"


@op(
    "SparseSlice",
    f"indices: int64, values: T, shape: int64, start: int64, size: int64 -> {SPARSE_RESULT}",
)
def slice_sparse(
    indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    indices = ensure_sizes(indices, (*sizes(values), *sizes(shape)), "the indices")
    start, size = (ensure_sizes(x, sizes(shape), "start or size") for x in (start, size))
    kept = xp.nonzero(xp.all((indices >= start) & (indices - start < size), axis=1))[0]
    return take(indices, kept, 0) - start, take(values, kept, 0), xp.clip(shape - start, 0, size)


@op(
    "SparseSplit",
    "split_dim: known int64, indices: int64, values: T, shape: int64 -> output_indices:"
    " num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
)
def split_sparse(
    axis: int, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
) -> list[Any]:
    """The first parts are longer by one, where the size is no multiple of their number."""
    rank = len(entries(shape))
    is_along, size = positions(rank) == axis_of(axis, rank), shape[axis]
    size = ensure(size >= num_split, size, "{} rows make no {} parts", size, num_split)
    ends = [
        at * (size // num_split) + xp.minimum(size % num_split, at) for at in range(num_split + 1)
    ]
    parts = [
        slice_sparse(
            indices, values, shape, xp.where(is_along, a, 0), xp.where(is_along, b - a, shape)
        )
        for a, b in pairwise(ends)
    ]
    return [*zip(*parts, strict=True)]


@op("SparseConcat", f"indices: N*int64, values: N*T, shapes: N*int64 -> {SPARSE_RESULT}")
def concat_sparse(
    indices: list[Tensor], values: list[Tensor], shapes: list[Tensor], *, concat_dim: int
) -> tuple[Tensor, Tensor, Tensor]:
    rank = len(entries(shapes[0]))
    is_along = positions(rank) == axis_of(concat_dim, rank)
    offset, moved = xp.zeros(rank, dtype=xp.int64), []
    for own, shape in zip(indices, shapes, strict=True):
        fits, message = xp.all(is_along | (shape == shapes[0])), "the shapes {} and {} do not join"
        moved.append(ensure(fits, own + offset, message, shapes[0], shape))
        offset = offset + xp.where(is_along, shape, 0)
    joined = xp.where(is_along, offset, shapes[0])
    return *reorder(xp.concat(moved), xp.concat(values), joined), joined


def _count_rows(
    rows: Tensor, height: Size, values: Tensor, size: Tensor, weights: Tensor, is_binary: bool
) -> Tensor:
    """For each row, how often it has each value below `size`. No weights count as ones."""
    values, width = xp.astype(xp.reshape(values, (-1,)), xp.int64), scalar(size)
    values = ensure(xp.all(values >= 0) & (width >= 0), values, "a value or the size is negative")
    count, given = sizes(values)[0], product(sizes(weights))
    weights = ensure((given == 0) | (given == count), weights, "the weights do not fit the values")
    shares = slice_axis(pad_axis(xp.reshape(weights, (given,)), 0, 0, count, 1), 0, 0, count)
    zeros = xp.zeros((height, width + 1), dtype=weights.dtype)
    counts = xp.scatter(
        zeros, [rows, xp.minimum(values, width)], *((1, "set") if is_binary else (shares, "add"))
    )
    return slice_axis(counts, 1, 0, width)


@op("RaggedBincount", "splits: int64, values: Tidx, size: Tidx, weights: T -> output: T")
def count_ragged(
    splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    rows, _ = rows_and_columns(splits)
    return _count_rows(rows, sizes(splits)[0] - 1, values, size, weights, binary_output)


@op(
    "SparseBincount",
    "indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T -> output: T",
)
def count_sparse(
    indices: Tensor, values: Tensor, shape: Tensor, *rest: Tensor, binary_output: bool = False
) -> Tensor:
    expect_rank(indices, 2, "the indices")
    height, *others = entries(shape)
    rows = indices[:, 0] if others else xp.zeros_like(indices[:, 0])
    counts = _count_rows(rows, height if others else 1, values, rest[0], rest[1], binary_output)
    return counts if others else counts[0]


def packed_left(values: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sparse tensor whose lines start with the values that are kept from each line."""
    columns = xp.cumulative_sum(xp.astype(kept, xp.int64), axis=-1) - 1
    places = xp.nonzero(kept)
    indices = xp.stack([*places[:-1], xp.gather(columns, places)], axis=1)
    shape = vector([*sizes(values)[:-1], one_past(columns)], xp.int64)
    return indices, xp.gather(values, places), shape


@op(
    "DenseToDenseSetOperation",
    "set1: T, set2: T -> result_indices: int64, result_values: T, result_shape: int64",
    ignores="validate_indices",
)
def combine_sets(
    a: Tensor, b: Tensor, *, set_operation: Literal["a-b", "b-a", "intersection", "union"]
) -> tuple[Tensor, Tensor, Tensor]:
    """Each line is a set. Weighted losses use this to check the shape of their weights."""
    expect(a.ndim >= 2, f"the sets need at least two axes, found shape {a.shape}")
    b = ensure_sizes(b, (*sizes(a)[:-1], *sizes(b)[-1:]), "set2")
    values, last = xp.sort(xp.concat([a, b], axis=-1)), a.ndim - 1
    count = sizes(values)[-1]
    previous = slice_axis(pad_axis(values, last, 1, 0), last, 0, count)
    in_a, in_b = (xp.any(values[..., None] == x[..., None, :], axis=-1) for x in (a, b))
    wanted = {"a-b": ~in_b, "b-a": ~in_a, "intersection": in_a & in_b, "union": True}
    is_first = (values != previous) | (positions(count) == 0)
    return packed_left(values, is_first & wanted[set_operation])
