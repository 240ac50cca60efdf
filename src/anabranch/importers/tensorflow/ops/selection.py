"""Ops that rank, search, and find distinct values."""

from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.control import fori_loop, map_fn
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.common import axis_of, expect_rank, scalar, take
from anabranch.importers.tensorflow.ops.derivatives import with_tangent
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.segments import combine
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor


# Without `sorted` any order is right, and so the sorted one is.
@op("TopKV2", "input: T, k: Tk=int32 -> values: T, indices: index_type=int32", ignores="sorted")
def top(x: Tensor, k: Tensor, *, index_type: Any = xp.int32) -> tuple[Tensor, Tensor]:
    values, indices = xp.top_k(x, scalar(k))
    return values, xp.astype(indices, index_type)


@op("ApproxTopK", "input: T -> values: T, indices: int32", ignores="recall_target")
def top_along(
    x: Tensor,
    *,
    k: int,
    reduction_dimension: int = -1,
    is_max_k: bool = True,
    reduction_input_size_override: Literal[-1] = -1,
    aggregate_to_topk: Literal[True] = True,
) -> tuple[Tensor, Tensor]:
    """On a CPU the result is exact."""
    axis, sign = axis_of(reduction_dimension, x.ndim), 1 if is_max_k else -1
    values, indices = top(sign * xp.moveaxis(x, axis, -1), xp.asarray(k))
    return sign * xp.moveaxis(values, -1, axis), xp.moveaxis(indices, -1, axis)


@op("InTopK", "predictions: float32, targets: T=int32 -> precision: bool")
def in_top_fixed(predictions: Tensor, targets: Tensor, *, k: Any) -> Tensor:
    expect_rank(predictions, 2, "the predictions")
    batch, classes = sizes(predictions)
    targets = ensure_sizes(targets, (batch,), "the targets")
    valid = (targets >= 0) & (targets < classes)
    score = xp.gather(predictions, [positions(batch), xp.where(valid, targets, 0)])
    better = xp.count_nonzero(predictions > score[:, None], axis=1)
    return valid & xp.all(xp.isfinite(predictions), axis=1) & (better < k)


@op("InTopKV2", "predictions: float32, targets: T=int32, k: T -> precision: bool")
def in_top(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    return in_top_fixed(predictions, targets, k=scalar(k))


@op("NthElement", "input: T, n: int32 -> values: T")
def nth_element(x: Tensor, n: Tensor, *, reverse: bool = False) -> Tensor:
    expect_rank(n, 0, "n")

    def pick(x: Tensor, n: Tensor) -> Tensor:
        return take(xp.sort(x, axis=-1, descending=reverse), n, x.ndim - 1)

    def shared_by_ties(result: Tensor, x: Tensor, n: Tensor, dx: Tensor, _: Tensor) -> Tensor:
        ties = xp.astype(x == result[..., None], x.dtype)
        return xp.sum(ties / xp.sum(ties, axis=-1, keepdims=True) * dx, axis=-1)

    return with_tangent(pick, shared_by_ties)(x, n)


def _search_op(name: str, side: Any) -> None:
    @op(name, "sorted_inputs: T, values: T -> output: out_type=int32")
    def search(rows: Tensor, values: Tensor, *, out_type: Any = xp.int32) -> Tensor:
        expect_rank(rows, 2, "sorted_inputs")
        values = ensure_sizes(values, (sizes(rows)[0], *sizes(values)[-1:]), "the values")
        found = map_fn(lambda pair: xp.searchsorted(pair[0], pair[1], side), (rows, values))
        return xp.astype(found, out_type)


_search_op("LowerBound", "left")
_search_op("UpperBound", "right")


def _distinct(x: Tensor, axis: int, index_type: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct slices in order of first appearance, each slice's number, and their counts."""
    count = sizes(x)[axis]
    others = product([size for i, size in enumerate(sizes(x)) if i != axis])
    rows = xp.reshape(xp.moveaxis(x, axis, 0), (count, others))

    def sort_by(column: Any, order: Tensor) -> Tensor:
        return take(order, xp.argsort(take(rows[:, column], order, 0), stable=True), 0)

    order = positions(count)
    order = sort_by(0, order) if x.ndim == 1 else fori_loop(0, others, sort_by, order)
    ranked = take(rows, order, 0)
    previous = slice_axis(pad_axis(ranked, 0, 1, 0), 0, 0, count)
    opens = xp.any(ranked != previous, axis=1) | (positions(count) == 0)
    # A stable sort puts each value's first appearance at the head of its run.
    heads = take(order, xp.nonzero(opens)[0], 0)
    runs = xp.cumulative_sum(xp.astype(opens, xp.int64)) - 1
    numbers = xp.scatter(
        xp.zeros_like(order), [order], take(xp.argsort(xp.argsort(heads)), runs, 0)
    )
    counts = combine("Sum", xp.ones_like(numbers), numbers, sizes(heads)[0])
    return (
        take(x, xp.sort(heads), axis),
        xp.astype(numbers, index_type),
        xp.astype(counts, index_type),
    )


_UNIQUE = "y: T, idx: out_idx=int32"


@op("UniqueWithCounts", f"x: T -> {_UNIQUE}, count: out_idx")
@op("UniqueWithCountsV2", f"x: T, axis: known Taxis=int64 -> {_UNIQUE}, count: out_idx")
def unique_with_counts(
    x: Tensor, axis: list[int] | None = None, *, out_idx: Any = xp.int32
) -> tuple[Tensor, ...]:
    if not axis:
        expect_rank(x, 1, "the input")
    return _distinct(x, axis_of(axis or 0, x.ndim), out_idx)


@op("Unique", f"x: T -> {_UNIQUE}")
@op("UniqueV2", f"x: T, axis: known Taxis=int64 -> {_UNIQUE}")
def unique(
    x: Tensor, axis: list[int] | None = None, *, out_idx: Any = xp.int32
) -> tuple[Tensor, ...]:
    return unique_with_counts(x, axis, out_idx=out_idx)[:2]


@op("ListDiff", "x: T, y: T -> out: T, idx: out_idx=int32")
def difference(x: Tensor, y: Tensor, *, out_idx: Any = xp.int32) -> tuple[Tensor, Tensor]:
    expect_rank(x, 1, "x")
    expect_rank(y, 1, "y")
    kept = xp.nonzero(xp.all(x[:, None] != y, axis=1))[0]
    return take(x, kept, 0), xp.astype(kept, out_idx)
