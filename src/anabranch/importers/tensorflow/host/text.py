"""Cutting, joining and the case of strings."""

import math
import re
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from typing import Any, Literal

import numpy as np

from anabranch.dataflow.strings import BYTES_FOR_EACH, STRING, Array, expect_room, strings
from anabranch.importers.tensorflow.host.declaring import (
    each,
    flat,
    host_op,
    raw,
    row_splits,
    rows_of,
    single,
    sparse,
    sparse_shapes,
    string_form,
)
from anabranch.importers.tensorflow.ops.common import axis_of, expect, expect_rank
from anabranch.importers.tensorflow.ops.registry import UnknownInputError
from anabranch.tracing.shapes import broadcast_shapes, sizes
from anabranch.tracing.tensor import Tensor, known_value

Unit = Literal["BYTE", "UTF8_CHAR"]
CaseEncoding = Literal["", "utf-8"]

_UNARY = "input: string -> output: string"
_TOKENS = "indices: int64, values: string, shape: int64"
_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")


def _for_icu(text: bytes) -> str:
    """TensorFlow passes a C string, which a byte of zero ends."""
    return text.partition(b"\0")[0].decode(errors="replace")


@host_op("StringLower", _UNARY)
def lower(x: Array, *, encoding: CaseEncoding = "") -> Array:
    return each(lambda s: _for_icu(s).lower().encode() if encoding else s.lower(), x)


@host_op("StringUpper", _UNARY)
def upper(x: Array, *, encoding: CaseEncoding = "") -> Array:
    return each(lambda s: _for_icu(s).upper().encode() if encoding else s.upper(), x)


@host_op("StringStrip", _UNARY)
def strip(x: Array) -> Array:
    return each(bytes.strip, x)


@host_op("StringLength", "input: string -> output: int32")
def length(x: Array, *, unit: Unit = "BYTE") -> Array:
    return each(len if unit == "BYTE" else lambda text: len(_CHARACTER.findall(text)), x)


def _broadcast(*inputs: Tensor, **_: Any) -> list[Sequence[Any]]:
    return [reduce(broadcast_shapes, map(sizes, inputs))]


@host_op("Substr", "input: string, pos: T, len: T -> output: string", _broadcast)
def substring(x: Array, starts: Array, counts: Array, *, unit: Unit = "BYTE") -> Any:
    expect(starts.shape == counts.shape, "pos and len must have one shape")

    def cut(text: bytes, start: int, count: int) -> bytes:
        units: Any = text if unit == "BYTE" else _CHARACTER.findall(text)
        if abs(start) > len(units):
            raise ValueError(f"pos {start} is out of range for the string {text!r:.80}")
        rest = units[start:]
        if unit == "BYTE":
            return rest if count < 0 else rest[:count]
        return b"".join(rest[: max(count, 0)])

    return np.frompyfunc(cut, 3, 1)(x, starts, counts)


def _joined(rows: Sequence[Sequence[bytes]], separator: bytes) -> Array:
    """Repeating a string costs nothing until it is joined, so the room is checked first."""
    content = sum(map(len, chain.from_iterable(rows)))
    expect_room(content + sum(map(len, rows)) * len(separator))
    return strings(map(separator.join, rows))


@string_form("Add", _broadcast)
def add(x: Array, y: Array) -> Array:
    if count := np.broadcast(x, y).size:
        expect_room(sum(sum(map(len, z.ravel().tolist())) * (count // z.size) for z in (x, y)))
    return np.asarray(x + y, STRING)


@host_op("StringJoin", "inputs: N*string -> output: string", lambda xs, **_: _broadcast(*xs))
def join(inputs: list[Array], *, separator: str = "") -> Array:
    shapes = {x.shape for x in inputs if x.ndim}
    expect(len(shapes) <= 1, f"the inputs must be scalars or of one shape, found {sorted(shapes)}")
    columns = np.broadcast_arrays(*inputs)
    rows = list(zip(*(column.ravel().tolist() for column in columns), strict=True))
    return _joined(rows, raw(separator)).reshape(columns[0].shape)


def _reduced(shape: Sequence[Any], given: Any, keeps: bool) -> tuple[list[int], list[Any]]:
    """The axes to join, the slowest first, and the shape that results."""
    if given is None:
        raise UnknownInputError("the axes of ReduceJoin must be known when compiling")
    axes = [axis_of(axis, len(shape)) for axis in given.ravel().tolist()]
    expect(len(set(axes)) == len(axes), f"the axes {axes} repeat")
    kept = [1 if at in axes else size for at, size in enumerate(shape) if keeps or at not in axes]
    return axes[::-1], kept


@host_op(
    "ReduceJoin",
    "inputs: string, reduction_indices: int32 -> output: string",
    lambda x, axes, keep_dims, **_: [_reduced(sizes(x), known_value(axes), keep_dims)[1]],
)
def join_along(x: Array, given: Array, *, keep_dims: bool = False, separator: str = "") -> Array:
    axes, shape = _reduced(x.shape, given, keep_dims)
    moved = x.transpose([*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    rows = moved.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in axes))
    return _joined(rows.tolist(), raw(separator)).reshape(shape)


@host_op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments=int32 -> output: string",
    lambda x, ids, count, **_: [(None, *sizes(x)[ids.ndim :])],
)
def join_segments(x: Array, ids: Array, given: Array, *, separator: str = "") -> Array:
    count, rest = single(given, "num_segments"), x.shape[ids.ndim :]
    expect(x.shape[: ids.ndim] == ids.shape, f"ids of shape {ids.shape} do not fit {x.shape}")
    expect(count >= 0 and bool(((ids >= 0) & (ids < count)).all()), f"an id is not below {count}")
    width = math.prod(rest)
    expect_room(count * width * BYTES_FOR_EACH)
    groups: list[list[bytes]] = [[] for _ in range(count * width)]
    for owner, row in zip(ids.ravel().tolist(), x.reshape(ids.size, width).tolist(), strict=True):
        for column, text in enumerate(row):
            groups[owner * width + column].append(text)
    for group in groups:  # TensorFlow puts no separator after a start that is still empty
        del group[: next((at for at, text in enumerate(group) if text), len(group))]
    return _joined(groups, raw(separator)).reshape(count, *rest)


def _token_shapes(x: Tensor, *_: Any, **__: Any) -> list[Sequence[Any]]:
    expect_rank(x, 1, "the input")
    return sparse_shapes(2)


@host_op("StringSplit", f"input: string, delimiter: string -> {_TOKENS}", _token_shapes)
def split_at_any(x: Array, delimiter: Array, *, skip_empty: bool = True) -> Any:
    marks = single(delimiter, "the delimiter")
    alike = bytes.maketrans(marks, marks[:1] * len(marks))

    def tokens(text: bytes) -> list[bytes]:
        if not marks or not text:
            return [text[at : at + 1] for at in range(len(text))]
        parts = text.translate(alike).split(marks[:1])
        return [part for part in parts if part] if skip_empty else parts

    return sparse([*map(tokens, x.tolist())])


@host_op("StringSplitV2", f"input: string, sep: string -> {_TOKENS}", _token_shapes)
def split(x: Array, sep: Array, *, maxsplit: int = -1) -> Any:
    separator = single(sep, "sep")

    def tokens(text: bytes) -> list[bytes]:
        parts = text.split(separator or None, maxsplit) if maxsplit else [text]
        # After its last split at white space, TensorFlow keeps even an empty remainder.
        return [*parts, b""] if not separator and len(parts) == maxsplit else parts

    return sparse([*map(tokens, x.tolist())])


@host_op(
    "StringNGrams",
    "data: string, data_splits: Tsplits=int64 -> ngrams: string, ngrams_splits: Tsplits",
    lambda _, splits, **__: [(None,), sizes(splits)],
)
def ngrams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: list[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Any]:
    expect(all(width > 0 for width in ngram_widths), "the widths must be positive")
    if not data.size or not splits.size:
        return strings(()), np.zeros_like(splits)
    rows, spent = rows_of(data, splits), 0

    def windows(row: list[bytes], width: int) -> list[list[bytes]]:
        nonlocal spent
        pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        count = len(row) + 2 * pad - width + 1
        if count <= 0:
            return []
        spent += count * (8 * width + BYTES_FOR_EACH)
        expect_room(spent)
        padded = [raw(left_pad)] * pad + row + [raw(right_pad)] * pad
        return [padded[at : at + width] for at in range(count)]

    def grams(row: list[bytes]) -> list[list[bytes]]:
        found = flat([windows(row, width) for width in ngram_widths])
        if found or not row or not preserve_short_sequences:
            return found
        expect(pad_width >= 0, "to preserve short sequences, pad_width cannot be negative")
        return windows(row, len(row) + 2 * pad_width)

    found = [*map(grams, rows)]
    return _joined(flat(found), raw(separator)), row_splits(found)
