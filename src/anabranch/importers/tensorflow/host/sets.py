"""Sparse tensors as sets or sequences along their last axis, and counts of values."""

import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from anabranch.dataflow.strings import Array, expect_room
from anabranch.importers.tensorflow.host.declaring import (
    flat,
    host_op,
    rows_of,
    sparse_shapes,
    string_form,
)
from anabranch.importers.tensorflow.ops.common import entries, expect
from anabranch.tracing.tensor import Tensor

Lines = Mapping[tuple[int, ...], list[Any]]  # by the index along all axes but the last
Operation = Literal["a-b", "b-a", "intersection", "union"]

_OPERATIONS = {
    "a-b": operator.sub,
    "b-a": lambda a, b: b - a,
    "intersection": operator.and_,
    "union": operator.or_,
}
_RESULT = "result_indices: int64, result_values: T, result_shape: int64"
_COUNTS = (
    "weights: output_type"
    " -> output_indices: int64, output_values: output_type, output_dense_shape: int64"
)


def _parts(name: str) -> str:
    return f"{name}_indices: int64, {name}_values: T, {name}_shape: int64"


def _expect_sparse(indices: Array, values: Array, shape: Array) -> None:
    fits = values.ndim == shape.ndim == 1 and indices.shape == (values.size, shape.size)
    expect(fits and shape.size > 0, "the indices, values and shape of a sparse tensor do not fit")
    expect(bool(((indices >= 0) & (indices < shape)).all()), f"an index is outside {shape}")


def _lines(indices: Array, values: Array, shape: Array) -> Lines:
    _expect_sparse(indices, values, shape)
    lines = defaultdict(list)
    for place, value in zip(indices[:, :-1].tolist(), values.tolist(), strict=True):
        lines[tuple(place)].append(value)
    return lines


def _sets(parts: Sequence[Array]) -> tuple[Lines, list[int]]:
    """The lines of a dense or a sparse tensor, and the shape that they make."""
    shape = [*parts[0].shape] if len(parts) == 1 else parts[2].ravel().tolist()
    expect(len(shape) >= 2, f"the sets need at least two axes, found shape {shape}")
    if len(parts) > 1:
        return _lines(*parts), shape[:-1]
    places = np.ndindex(*shape[:-1]) if parts[0].size else ()
    return {place: parts[0][place].tolist() for place in places}, shape[:-1]


def _combined(a: Sequence[Array], b: Sequence[Array], operation: str) -> Any:
    (first, shape), (second, other) = _sets(a), _sets(b)
    expect(shape == other, f"the sets are arranged as {shape} and {other}")
    places = sorted({*first, *second})
    pairs = ((set(first.get(place, ())), set(second.get(place, ()))) for place in places)
    rows = [sorted(_OPERATIONS[operation](*pair)) for pair in pairs]
    indices = [
        (*place, at) for place, row in zip(places, rows, strict=True) for at in range(len(row))
    ]
    longest = max(map(len, rows), default=0)
    return np.reshape(indices, (-1, len(shape) + 1)), flat(rows), [*shape, longest]


def _set_shapes(*inputs: Tensor, **_: Any) -> list[Sequence[Any]]:
    return sparse_shapes(inputs[0].ndim if len(inputs) < 6 else len(entries(inputs[-1])))


@string_form("DenseToDenseSetOperation", _set_shapes)
@host_op(
    "DenseToSparseSetOperation",
    f"set1: T, {_parts('set2')} -> {_RESULT}",
    _set_shapes,
    ignores="validate_indices",
)
def combine_dense(a: Array, *b: Array, set_operation: Operation) -> Any:
    return _combined([a], b, set_operation)


@host_op(
    "SparseToSparseSetOperation",
    f"{_parts('set1')}, {_parts('set2')} -> {_RESULT}",
    _set_shapes,
    ignores="validate_indices",
)
def combine_sparse(*parts: Array, set_operation: Operation) -> Any:
    return _combined(parts[:3], parts[3:], set_operation)


def _per_line(*inputs: Tensor, **_: Any) -> list[Sequence[Any]]:
    return [[None] * (len(entries(inputs[2])) - 1)]


def _dense(values: Mapping[tuple[int, ...], Any], shape: Any) -> Array:
    expect_room(8 * int(np.prod(shape, dtype=object)))
    found = np.zeros(shape)
    for place, value in values.items():
        found[place] = value
    return found


@host_op("SetSize", f"{_parts('set')} -> size: int32", _per_line, ignores="validate_indices")
def size(*parts: Array) -> Array:
    lines, shape = _sets(parts)
    return _dense({place: len(set(line)) for place, line in lines.items()}, shape)


def _levenshtein(a: list[Any], b: list[Any]) -> int:
    """A row of the table at a time. Insertions are a running minimum."""
    steps, items = np.arange(len(b) + 1), np.array(b, object)
    row = steps
    for at, item in enumerate(a, 1):
        row = np.append(at, np.minimum(row[1:] + 1, row[:-1] + (items != np.array(item, object))))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])


@host_op("EditDistance", f"{_parts('hypothesis')}, {_parts('truth')} -> output: float32", _per_line)
def edit_distance(*parts: Array, normalize: bool = True) -> Array:
    (guesses, shape), (truths, other) = _sets(parts[:3]), _sets(parts[3:])
    expect(len(shape) == len(other), "the hypothesis and the truth differ in rank")

    def distance(guess: list[Any], truth: list[Any]) -> float:
        edits = _levenshtein(guess, truth)
        return edits if not normalize else edits / len(truth) if truth else np.inf

    places = {*guesses, *truths}
    found = {at: distance(guesses.get(at, []), truths.get(at, [])) for at in places}
    return _dense(found, np.maximum(shape, other))


def _count_options(*, binary_output: bool, minlength: int = -1, maxlength: int = -1) -> None:
    """The attributes of the ops that count."""


def _counts(rows: Any, height: int | None, values: Array, weights: Array, attrs: Any) -> Any:
    """`rows` has the row of each value. Without a height, the result is a vector."""
    expect(weights.size == 0 or weights.shape == values.shape, "the weights do not fit the values")
    expect(not (values < 0).any(), "a value is negative")
    shares = weights.ravel().tolist() or [1] * values.size
    totals: Counter[tuple[int, int]] = Counter()
    for row, value, share in zip(rows, values.ravel().tolist(), shares, strict=True):
        if not 0 <= attrs["maxlength"] <= value:
            totals[row, value] = 1 if attrs["binary_output"] else totals[row, value] + share
    places = sorted(totals)
    indices = np.array(places, np.int64).reshape(-1, 2)
    width = max(indices[:, 1].max(initial=0) + 1, attrs["minlength"])
    shape = [height, width if attrs["maxlength"] < 0 else attrs["maxlength"]]
    first = int(height is None)
    return indices[:, first:], [totals[place] for place in places], shape[first:]


@host_op(
    "DenseCountSparseOutput",
    f"values: T, {_COUNTS}",
    lambda x, *_, **__: sparse_shapes(x.ndim),
    like=_count_options,
)
def count_dense(x: Array, weights: Array, **attrs: Any) -> Any:
    expect(x.ndim in (1, 2), f"the values must have one axis or two, found shape {x.shape}")
    rows = np.indices(np.atleast_2d(x).shape)[0].ravel().tolist()
    return _counts(rows, len(x) if x.ndim == 2 else None, x, weights, attrs)


@host_op(
    "SparseCountSparseOutput",
    f"indices: int64, values: T, dense_shape: int64, {_COUNTS}",
    lambda _, __, shape, *___, **____: sparse_shapes(min(len(entries(shape)), 2)),
    like=_count_options,
)
def count_sparse(indices: Array, x: Array, shape: Array, weights: Array, **attrs: Any) -> Any:
    _expect_sparse(indices, x, shape)
    if len(shape) == 1:
        return _counts([0] * len(x), None, x, weights, attrs)
    return _counts(indices[:, 0].tolist(), shape[0], x, weights, attrs)


@host_op(
    "RaggedCountSparseOutput",
    f"splits: int64, values: T, {_COUNTS}",
    lambda *_, **__: sparse_shapes(2),
    like=_count_options,
)
def count_ragged(splits: Array, x: Array, weights: Array, **attrs: Any) -> Any:
    rows = [at for at, row in enumerate(rows_of(x, splits)) for _ in row]
    return _counts(rows, len(splits) - 1, x, weights, attrs)
