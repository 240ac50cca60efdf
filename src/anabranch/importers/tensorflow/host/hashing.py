"""Hashes of strings, and crosses of features."""

import itertools
import math
import struct
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from anabranch.dataflow.strings import BYTES_FOR_EACH, Array, expect_room, is_string
from anabranch.importers.tensorflow.host.declaring import (
    each,
    flat,
    host_op,
    row_splits,
    rows_of,
    single,
    sparse,
    sparse_shapes,
)
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import sizes

Rows = list[list[Any]]

_BUCKETS = "input: string -> output: int64"
_MASK = 2**64 - 1
_MURMUR_FACTOR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE


def _times(x: int) -> int:
    return x * _MURMUR_FACTOR & _MASK


def _mixed(x: int) -> int:
    return x ^ x >> 47


def _murmur(text: bytes) -> int:
    """MurmurHash64A."""
    whole, state = len(text) - len(text) % 8, _MURMUR_SEED ^ _times(len(text))
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        state = _times(state ^ _times(_mixed(_times(word))))
    if whole < len(text):
        state = _times(state ^ int.from_bytes(text[whole:], "little"))
    return _mixed(_times(_mixed(state)))


def _combined(first: int, second: int) -> int:
    """TensorFlow's fingerprint of two fingerprints."""
    state = _times(first ^ _MURMUR_FACTOR ^ _times(_mixed(_times(second))))
    return _mixed(_times(_mixed(state)))


def _buckets(x: Array, hash_of: Any, count: int) -> Array:
    expect(count > 0, f"num_buckets must be positive, not {count}")
    return each(lambda text: hash_of(text) % count, x)


def _fingerprint64() -> Callable[[bytes], int]:
    try:
        from farmhash import fingerprint64
    except ImportError:
        raise UnsupportedError(
            "this op needs FarmHash: pip install pyfarmhash, which takes a C++ compiler here"
        ) from None
    return fingerprint64


@host_op("StringToHashBucket", "string_tensor: string -> output: int64")
def bucket(x: Array, *, num_buckets: int) -> Array:
    return _buckets(x, _murmur, num_buckets)


@host_op("StringToHashBucketFast", _BUCKETS)
def fast_bucket(x: Array, *, num_buckets: int) -> Array:
    return _buckets(x, _fingerprint64(), num_buckets)


@host_op("StringToHashBucketStrong", _BUCKETS)
def keyed_bucket(x: Array, *, num_buckets: int, key: list[int]) -> Array:
    from siphash24 import siphash24

    expect(len(key) == 2, f"the key needs two numbers, found {len(key)}")
    secret = b"".join((part & _MASK).to_bytes(8, "little") for part in key)
    return _buckets(x, lambda text: siphash24(text, key=secret).intdigest() & _MASK, num_buckets)


@host_op(
    "Fingerprint",
    "data: T, method: string -> fingerprint: uint8",
    lambda x, _: [(*sizes(x)[:1], 8)],
)
def fingerprint(x: Array, method: Array) -> Array:
    """Of each row. Several strings are hashed one by one first."""
    expect(single(method, "method") == b"farmhash64", "the only method is farmhash64")
    expect(x.ndim > 0, "the data needs an axis")
    fingerprint64 = _fingerprint64()
    if is_string(x.dtype):
        x = each(fingerprint64, x).astype("<u8")
        if x.size == len(x):
            return x.reshape(-1, 1).view(np.uint8)
    found = [fingerprint64(row.tobytes()) for row in x[:, None]]
    return np.array(found, "<u8")[:, None].view(np.uint8)


_COLUMNS = (
    "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types{}"
    " -> output_indices: int64, output_values: {}, output_shape: int64"
)


def _columns(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> list[Rows]:
    columns = []
    for places, items, shape in zip(indices, values, shapes, strict=True):
        fits = places.shape == (*items.shape, 2) and shape.shape == (2,)
        expect(fits, "a sparse column's indices do not fit its values")
        expect_room(int(shape[0]) * len(values) * BYTES_FOR_EACH)
        columns.append(rows_of(items, np.searchsorted(places[:, 0], np.arange(shape[0] + 1))))
    expect(all(x.ndim == 2 for x in dense), "a dense column must be a matrix")
    expect_room(sum(map(len, dense)) * BYTES_FOR_EACH)
    return columns + [x.tolist() for x in dense]


def _crosses(columns: list[Rows]) -> list[list[tuple[Any, ...]]]:
    """For each row of the batch, every way to take one feature from each column."""
    expect(len({*map(len, columns)}) == 1, "the columns differ in length")
    rows = list(zip(*columns, strict=True))
    expect_room(sum(math.prod(map(len, row)) * len(row) for row in rows) * BYTES_FOR_EACH)
    return [list(itertools.product(*row)) for row in rows]


def _spelt(columns: list[Rows], separator: bytes = b"_X_") -> Rows:
    rows = _crosses(columns)
    texts = [[[x if isinstance(x, bytes) else b"%d" % x for x in c] for c in row] for row in rows]
    expect_room(sum(len(x) + len(separator) for cross in flat(texts) for x in cross))
    return [[*map(separator.join, row)] for row in texts]


def _crossed(columns: list[Rows], dtype: Any, is_hashed: bool, count: int, key: int) -> Rows:
    expect(is_hashed != is_string(dtype), "the type of the result does not fit hashed_output")
    if not is_hashed:
        return _spelt(columns)
    fingerprint64 = _fingerprint64()

    def hashed(features: tuple[Any, ...]) -> int:
        parts = (fingerprint64(x) if isinstance(x, bytes) else x & _MASK for x in features)
        return reduce(_combined, parts, key & _MASK) % (max(count, 0) or 2**63 - 1)

    return [[*map(hashed, row)] for row in _crosses(columns)]


@host_op(
    "SparseCross",
    _COLUMNS.format("", "out_type"),
    lambda *_, **__: sparse_shapes(2),
    ignores="internal_type",
)
def cross(*inputs: Any, hashed_output: bool, num_buckets: int, hash_key: int, out_type: Any) -> Any:
    return sparse(_crossed(_columns(*inputs), out_type, hashed_output, num_buckets, hash_key))


@host_op(
    "SparseCrossV2", _COLUMNS.format(", sep: string", "string"), lambda *_, **__: sparse_shapes(2)
)
def cross_with_separator(*inputs: Any) -> Any:
    return sparse(_spelt(_columns(*inputs[:-1]), single(inputs[-1], "sep")))


@host_op(
    "RaggedCross",
    "ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types,"
    " sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types,"
    " sparse_shape: Nsparse*int64, dense_inputs: *dense_types"
    " -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    lambda *_, **__: [(None,), (None,)],
)
def cross_ragged(
    *inputs: Any,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: Any,
) -> Any:
    """`input_order` has a letter for each column, which is ragged, sparse or dense."""
    kinds = {
        "R": [rows_of(*pair) for pair in zip(*inputs[:2], strict=True)],
        "S": _columns(inputs[2], inputs[3], inputs[4], []),
        "D": _columns([], [], [], inputs[5]),
    }
    letters = [kind for kind in sorted(kinds) for _ in kinds[kind]]
    expect(sorted(input_order) == letters, f"input_order={input_order!r} does not fit the inputs")
    columns = [kinds[kind].pop(0) for kind in input_order]
    rows = _crossed(columns, out_values_type, hashed_output, num_buckets, hash_key)
    return flat(rows), row_splits(rows)
