"""Gathers and scatters. Unlike NumPy's, their indices may not be negative."""

from collections.abc import Callable
from typing import Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.creation import positions
from anabranch.importers.tensorflow.ops.common import (
    axis_of,
    ensure,
    entries,
    expect,
    expect_rank,
    is_size_vector,
    one_past,
    passing_over_nan,
    scalar,
    take,
    vector,
)
from anabranch.importers.tensorflow.ops.registry import UnknownInputError, op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, known_value

Policy = Literal["", "DEFAULT", "ERROR"]


@op("GatherV2", "params: Tparams, indices: Tindices, axis: known Taxis -> output: Tparams")
def gather_along(x: Tensor, indices: Tensor, axis: int, *, batch_dims: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    expect(0 <= batch <= min(axis, indices.ndim), f"batch_dims={batch_dims} is out of range")
    if batch == 0:
        return _pick_sizes(x, indices) if is_size_vector(x) else take(x, indices, axis)
    indices = ensure_sizes(indices, (*sizes(x)[:batch], *sizes(indices)[batch:]), "the indices")
    rows = [positions(sizes(x)[i], indices.ndim - 1 - i) for i in range(batch)]
    picked = xp.gather(xp.moveaxis(x, axis, batch), [*rows, indices])
    source = tuple(range(batch, indices.ndim))
    return xp.moveaxis(picked, source, tuple(i + axis - batch for i in source))


def _pick_sizes(x: Tensor, indices: Tensor) -> Tensor:
    """Picks from a shape entry by entry where it can, so that known sizes stay known."""
    known, shape = known_value(indices), entries(x)
    if known is None or known.size > len(shape) or ((known < 0) | (known >= len(shape))).any():
        return take(x, indices, 0)
    return xp.reshape(vector([shape[i] for i in known.ravel()], x.dtype), known.shape)


@op("Gather", "params: Tparams, indices: Tindices -> output: Tparams", ignores="validate_indices")
def gather_rows(x: Tensor, indices: Tensor) -> Tensor:
    return gather_along(x, indices, 0)


def _coordinates(x: Tensor, indices: Tensor) -> tuple[Tensor, list[Tensor]]:
    """`x`, and one index for each of its leading axes, from the last axis of `indices`."""
    expect(indices.ndim > 0, "the indices must have at least one axis")
    depth = indices.shape[-1]
    if depth is None:
        raise UnknownInputError("the last size of the indices must be known when compiling")
    expect(depth <= x.ndim, f"an index of {depth} entries is too long for rank {x.ndim}")
    if depth == 0:
        return x[None], [xp.zeros(sizes(indices)[:-1], dtype=indices.dtype)]
    return x, list(xp.unstack(indices, axis=-1))


@op("GatherNd", "params: Tparams, indices: Tindices -> output: Tparams")
def gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: Policy = "") -> Tensor:
    return xp.gather(*_coordinates(x, indices))


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    """`mode` is set, add, mul, min or max."""
    target, coordinates = _coordinates(x, indices)
    wanted = (*sizes(indices)[:-1], *sizes(target)[len(coordinates) :])
    updates = passing_over_nan(ensure_sizes(updates, wanted, "the updates"), mode)
    return xp.reshape(xp.scatter(target, coordinates, updates, mode), sizes(x))


def _scatter_op(name: str, mode: str, prepare: Callable[[Tensor], Tensor] = lambda x: x) -> None:
    first = "tensor" if name.startswith("Tensor") else "input"

    @op(name, f"{first}: T, indices: Tindices, updates: T -> output: T")
    def update(
        x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: Policy = ""
    ) -> Tensor:
        return scatter_nd(x, indices, prepare(updates), mode)


_scatter_op("TensorScatterUpdate", "set")
_scatter_op("TensorScatterAdd", "add")
_scatter_op("TensorScatterSub", "add", xp.negative)
_scatter_op("TensorScatterMin", "min")
_scatter_op("TensorScatterMax", "max")
_scatter_op("ScatterNdNonAliasingAdd", "add")


@op("ScatterNd", "indices: Tindices, updates: T, shape: Tindices -> output: T")
def scatter_into_zeros(
    indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: Policy = ""
) -> Tensor:
    zeros = xp.zeros(tuple(entries(shape)), dtype=updates.dtype)
    return scatter_nd(zeros, indices, updates, "add")


def _row_update(name: str, mode: str, prepare: Callable[[Tensor], Tensor] = lambda x: x) -> None:
    @op(name, "x: T, i: int32, v: T -> y: T")
    def update(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        expect_rank(rows, 1, "i")
        expect(x.ndim > 0, "x must have at least one axis")
        # These ops alone wrap their indices.
        return scatter_nd(x, (rows % sizes(x)[0])[:, None], prepare(values), mode)


_row_update("InplaceUpdate", "set")
_row_update("InplaceAdd", "add")
_row_update("InplaceSub", "add", xp.negative)


@op("Where", "input: T=bool -> index: int64")
def where(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return xp.zeros((scalar(xp.astype(x != 0, xp.int64)), 0), dtype=xp.int64)
    return xp.astype(xp.stack(xp.nonzero(x), axis=1), xp.int64)


@op("DynamicPartition", "data: T, partitions: int32 -> outputs: num_partitions*T")
def partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    labels, rows = flatten_rows(partitions, data)
    valid = xp.all((labels >= 0) & (labels < num_partitions))
    labels = ensure(valid, labels, f"the partitions must be from 0 to {num_partitions - 1}")
    return [take(rows, xp.nonzero(labels == label)[0], 0) for label in range(num_partitions)]


def flatten_rows(labels: Tensor, data: Tensor) -> tuple[Tensor, Tensor]:
    """A vector of labels and one row of data for each, where labels span data's leading axes."""
    count, row = product(sizes(labels)), sizes(data)[labels.ndim :]
    data = ensure_sizes(data, (*sizes(labels), *row), "the data")
    return xp.reshape(labels, (count,)), xp.reshape(data, (count, *row))


@op("DynamicStitch ParallelDynamicStitch", "indices: N*int32, data: N*T -> merged: T")
def stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    parts = [flatten_rows(*part) for part in zip(indices, data, strict=True)]
    places, rows = (xp.concat(side) for side in zip(*parts, strict=True))
    count = one_past(places)
    known = known_value(places)
    if known is not None and is_size_vector(rows) and set(known.tolist()) == set(range(count)):
        latest = dict(zip(known.tolist(), entries(rows), strict=True))
        return vector([latest[place] for place in sorted(latest)], rows.dtype)
    return xp.scatter(xp.zeros((count, *sizes(rows)[1:]), dtype=rows.dtype), [places], rows)
