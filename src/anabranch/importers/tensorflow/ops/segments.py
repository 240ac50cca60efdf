"""Reductions over segments, and counts."""

from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, most, product
from anabranch.arrays.control import while_loop
from anabranch.arrays.creation import positions
from anabranch.arrays.signs import checked_size
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.arithmetic import divide
from anabranch.importers.tensorflow.ops.common import (
    Size,
    ensure,
    expect,
    expect_rank,
    extremes,
    finite_range,
    one_past,
    scalar,
    take,
)
from anabranch.importers.tensorflow.ops.indexing import flatten_rows
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_MODES = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
_COUNT = "num_segments: Tnumsegments=int32"
_SPARSE = "indices: Tidx=int32, segment_ids: Tsegmentids=int32"


def combine(kind: str, rows: Tensor, ids: Tensor, count: Size, T: Any = None) -> Tensor:
    """Reduces the rows of each id. An empty segment gets the reduction's finite identity in `T`."""
    identity = int(kind == "Prod")
    if kind in ("Max", "Min"):
        identity = finite_range(rows.dtype if T is None else T)[kind == "Min"]
    start = xp.full((count, *sizes(rows)[1:]), identity, dtype=rows.dtype)
    return xp.scatter(start, [ids], rows, _MODES[kind])


def _lengths(ids: Tensor, count: Size, rank: int) -> Tensor:
    """How many rows each segment has, shaped to broadcast against the segments."""
    lengths = combine("Sum", xp.ones(sizes(ids), dtype=xp.int64), ids, count)
    return xp.reshape(lengths, (count, *[1] * (rank - 1)))


def _divisors(kind: str, ids: Tensor, count: Size, like: Tensor) -> Tensor:
    lengths = xp.astype(xp.maximum(_lengths(ids, count, like.ndim), 1), like.dtype)
    return xp.sqrt(lengths) if kind == "SqrtN" else lengths


def _reduce_sorted(
    kind: str, data: Tensor, ids: Tensor, given: Tensor | None = None, T: Any = None
) -> Tensor:
    expect_rank(ids, 1, "segment_ids")
    ids, rows = flatten_rows(ids, data)
    ids = ensure(xp.all(ids[1:] >= ids[:-1]), ids, "the segment ids must be sorted")
    count = one_past(ids) if given is None else scalar(given)
    count = checked_size(count, "the number of segments")
    if kind in ("Mean", "SqrtN"):
        return divide(combine("Sum", rows, ids, count), _divisors(kind, ids, count, rows))
    if kind in ("Max", "Min") and given is None:
        start = xp.full((count, *sizes(rows)[1:]), extremes(rows.dtype)[kind == "Min"], rows.dtype)
        result = xp.scatter(start, [ids], rows, _MODES[kind])
        return xp.where(_lengths(ids, count, rows.ndim) == 0, 0, result)
    return combine(kind, rows, ids, count, T)


def _reduce_unsorted(kind: str, data: Tensor, ids: Tensor, given: Tensor, T: Any) -> Tensor:
    """Rows with a negative id go to a spare segment, which is dropped."""
    ids, rows = flatten_rows(xp.astype(ids, xp.int64), data)
    count = checked_size(scalar(given), "num_segments")
    ids = ensure(xp.all(ids < count), ids, "a segment id is not below num_segments, {}", count)
    return slice_axis(combine(kind, rows, xp.where(ids < 0, count, ids), count + 1, T), 0, 0, count)


def _declare_dense(kind: str) -> None:
    inputs = "data: T, segment_ids: Tindices"
    op(f"Segment{kind}", f"{inputs} -> output: T")(lambda x, ids: _reduce_sorted(kind, x, ids))
    if kind != "Mean":
        counted = f"{inputs}, {_COUNT} -> output: T"
        op(f"Segment{kind}V2", counted)(lambda x, ids, n, *, T: _reduce_sorted(kind, x, ids, n, T))
        op(f"UnsortedSegment{kind}", counted)(
            lambda x, ids, n, *, T: _reduce_unsorted(kind, x, ids, n, T)
        )


def _declare_sparse(kind: str) -> None:
    name, hint = f"SparseSegment{kind}", "sparse_gradient"

    @op(name, f"data: T, {_SPARSE} -> output: T", ignores=hint)
    @op(f"{name}WithNumSegments", f"data: T, {_SPARSE}, {_COUNT} -> output: T", ignores=hint)
    def reduce(data: Tensor, indices: Tensor, ids: Tensor, count: Tensor | None = None) -> Tensor:
        return _reduce_sorted(kind, take(data, indices, 0), ids, count)

    @op(f"{name}Grad", f"grad: T, {_SPARSE}, output_dim0: int32 -> output: T")
    def gradient(grad: Tensor, indices: Tensor, ids: Tensor, count: Tensor) -> Tensor:
        if kind != "Sum":
            grad = grad / _divisors(kind, ids, sizes(grad)[0], grad)
        return combine("Sum", take(grad, ids, 0), indices, scalar(count))

    @op(
        f"{name}GradV2",
        f"grad: T, {_SPARSE}, dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx",
    )
    def gradient_of_used_rows(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        grad, indices, ids, count = inputs
        ranked = xp.sort(indices)
        ranked = ensure(
            xp.all((ranked >= 0) & (ranked < count)), ranked, "an index is out of range"
        )
        used = take(ranked, xp.nonzero(ranked != pad_axis(ranked, 0, 1, 0, -1)[:-1])[0], 0)
        places = xp.searchsorted(used, indices)
        return gradient(grad, places, ids, xp.asarray(sizes(used)[0])), used


for _kind in (*_MODES, "Mean"):
    _declare_dense(_kind)
for _kind in ("Sum", "Mean", "SqrtN"):
    _declare_sparse(_kind)


def _count_rows(values: Tensor, size: Tensor, weights: Tensor, binary: bool) -> Tensor:
    """A row of bins for each row of values. Values past the last bin are dropped."""
    bins = checked_size(scalar(size), "the size")
    values = ensure(xp.all(values >= 0), xp.astype(values, xp.int64), "a value is negative")
    # No weights means ones. Appending a one serves both cases, whatever the run-time size.
    given, count = product(sizes(weights)), product(sizes(values))
    padded = xp.concat([xp.reshape(weights, (given,)), xp.ones((1,), dtype=weights.dtype)])
    padded = ensure((given == 0) | (given == count), padded, "each value needs one weight")
    shares = xp.reshape(take(padded, xp.minimum(positions(count), given), 0), sizes(values))
    rows = sizes(values)[0]
    places = [positions(rows, 1), xp.minimum(values, bins)]
    zeros = xp.zeros((rows, bins + 1), dtype=weights.dtype)
    totals = xp.scatter(
        zeros, places, *((xp.ones_like(shares), "set") if binary else (shares, "add"))
    )
    return slice_axis(totals, 1, 0, bins)


@op("Bincount", "arr: int32, size: int32, weights: T -> bins: T")
def bincount(values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return _count_rows(xp.reshape(values, (1, product(sizes(values)))), size, weights, False)[0]


@op("DenseBincount", "input: Tidx, size: Tidx, weights: T -> output: T")
def bincount_rows(
    values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    expect(values.ndim <= 2, "the input may have two axes at most")
    if values.ndim == 2:
        return _count_rows(values, size, weights, binary_output)
    row = xp.reshape(values, (1, product(sizes(values))))
    return _count_rows(row, size, weights, binary_output)[0]


@op("HistogramFixedWidth", "values: T, value_range: T, nbins: int32 -> out: dtype=int32")
def histogram(values: Tensor, limits: Tensor, nbins: Tensor, *, dtype: Any = xp.int32) -> Tensor:
    low, high = xp.unstack(xp.astype(ensure_sizes(limits, (2,), "value_range"), xp.float64))
    bins = scalar(nbins)
    flat = xp.astype(xp.reshape(values, (product(sizes(values)),)), xp.float64)
    flat = ensure((low < high) & (bins > 0), flat, "the range and nbins must not be empty")
    flat = ensure(~xp.any(xp.isnan(flat)), flat, "the values hold NaN")
    ids = xp.astype(xp.clip((flat - low) / ((high - low) / bins), 0, bins - 1), xp.int64)
    return combine("Sum", xp.ones(sizes(ids), dtype=dtype), ids, bins)


@op("IsotonicRegression", "input: T -> output: output_dtype=float32, segments: int32")
def falling_fit(x: Tensor, *, output_dtype: Any = xp.float32) -> tuple[Tensor, Tensor]:
    """The nearest rows that never rise. Runs are pooled until no mean rises."""
    expect(x.ndim > 0, "the input needs an axis")
    flat = xp.reshape(xp.astype(x, output_dtype), (product(sizes(x)),))
    count = sizes(flat)[0]
    is_first = positions(count) % most(sizes(x)[-1], 1) == 0

    def means(starts: Tensor, values: Tensor) -> Tensor:
        runs = xp.cumulative_sum(xp.astype(starts, xp.int64)) - 1
        sums = combine("Sum", values, runs, count)
        return take(sums / _divisors("Mean", runs, count, sums), runs, 0)

    def pool(starts: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        fit = means(starts, xp.stop_gradient(flat))
        kept = starts & (is_first | ~(xp.roll(fit, 1) < fit))
        return kept, xp.any(kept != starts)

    starts, _ = while_loop(lambda _, goes: goes, pool, [xp.ones_like(is_first), xp.asarray(True)])
    segments = xp.cumulative_sum(xp.astype(xp.reshape(starts, sizes(x)), xp.int32), axis=-1) - 1
    return xp.reshape(means(starts, flat), sizes(x)), xp.astype(segments, xp.int32)
