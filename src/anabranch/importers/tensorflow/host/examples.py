"""Parsing `tf.Example` and `tf.SequenceExample`.

A column holds one feature of each example: a list of its values, or None where it is absent. Each
op works on a batch, and drops that axis again if it was given one example.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from anabranch.dataflow.strings import STRING, Array, expect_room, is_string
from anabranch.importers.tensorflow.files.schema import new_message
from anabranch.importers.tensorflow.host.declaring import (
    each,
    flat,
    host_op,
    raw,
    row_splits,
    single,
    sparse,
    sparse_shapes,
)
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Column = list[list[Any] | None]
Shape = tuple[int | None, ...]

_KINDS = {"object": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def _parsed(serialized: Array, kind: str) -> list[Any]:
    expect(serialized.ndim < 2, f"the examples must be a scalar or a vector: {serialized.shape}")
    try:
        return [new_message(kind).FromString(text) for text in serialized.ravel().tolist()]
    except DecodeError:
        raise ValueError(f"a string is not a serialized tf.{kind}") from None


def _values(feature: Any, key: bytes, dtype: Any) -> list[Any] | None:
    found = None if feature is None else feature.WhichOneof("kind")
    wanted = _KINDS.get(dtype.name)
    expect(found in (None, wanted), f"the feature {key!r} must be a {wanted}, found {found}")
    return found and list(getattr(feature, found).value)


def _columns(examples: list[Any], keys: Any, dtypes: Sequence[Any]) -> list[tuple[bytes, Column]]:
    keys = np.asarray(keys, STRING).ravel().tolist()
    expect(len(keys) == len(dtypes), f"there are {len(keys)} keys for {len(dtypes)} types")
    maps = [example.features.feature for example in examples]
    return [
        (key, [_values(features.get(key.decode()), key, dtype) for features in maps])
        for key, dtype in zip(keys, dtypes, strict=True)
    ]


def _padded(key: bytes, column: Column, shape: Any, fill: Any, dtype: Any) -> Array:
    """`shape` is that of one step, of which each example may have any number."""
    step = math.prod(shape)
    rows = [row or [] for row in column]
    fits = all(len(row) % step == 0 if step else not row for row in rows)
    expect(fits, f"the values of {key!r} make no whole number of the shape {shape}")
    longest = max(map(len, rows), default=0)
    expect_room(8 * len(rows) * longest)
    dense = np.empty((len(rows), longest), dtype)
    dense.fill(fill)
    for at, row in enumerate(rows):
        dense[at, : len(row)] = row
    return dense.reshape(len(rows), longest // (step or 1), *shape)


def _dense(key: bytes, column: Column, shape: Any, default: Array) -> Array:
    if shape and shape[0] is None:
        return _padded(key, column, shape[1:], single(default, "the padding"), default.dtype)
    size = math.prod(shape)
    expect_room(8 * len(column) * size)
    if None in column:
        expect(default.size == size and (size > 0 or default.shape == shape), _REQUIRED % key)
    rows = [default.ravel().tolist() if row is None else row for row in column]
    if wrong := [row for row in rows if len(row) != size]:
        raise ValueError(f"the feature {key!r} needs {size} values, found {len(wrong[0])}")
    return np.array(flat(rows), default.dtype).reshape(len(rows), *shape)


_REQUIRED = "an example lacks the feature %r, which has no default"


def _transposed(groups: list[Any], count: int) -> list[list[Any]]:
    return [[group[at] for group in groups] for at in range(count)]


def _sparse(parts: Any, is_batch: bool) -> tuple[Any, Any, Any]:
    indices, values, shape = parts
    return parts if is_batch else (indices[:, 1:], values, shape[1:])


def _features(
    examples: list[Any],
    is_batch: bool,
    keys: Sequence[Any],
    defaults: list[Array],
    sparse_types: Sequence[Any],
    dense_shapes: Sequence[Shape],
    ragged_types: Sequence[Any] = (),
) -> list[list[Any]]:
    """The three parts of the sparse features, the dense ones, and the two parts of the ragged."""
    types = sparse_types, [x.dtype for x in defaults], ragged_types
    scattered, full, uneven = (_columns(examples, *pair) for pair in zip(keys, types, strict=True))
    triples = zip(full, dense_shapes, defaults, strict=True)
    dense = [_dense(key, column, shape, default) for (key, column), shape, default in triples]
    sparse_rows, ragged_rows = (
        [[row or [] for row in column] for _, column in group] for group in (scattered, uneven)
    )
    return [
        *_transposed([_sparse(sparse(rows), is_batch) for rows in sparse_rows], 3),
        dense if is_batch else [x[0, ...] for x in dense],
        *_transposed([(flat(rows), row_splits(rows)) for rows in ragged_rows], 2),
    ]


def _shapes(
    serialized: Tensor, sparse_count: int, dense: Sequence[Any], ragged_count: int, steps: int = 0
) -> list[Sequence[Any]]:
    expect(serialized.ndim < 2, f"the examples must be a scalar or a vector: {serialized.shape}")
    known = all(isinstance(shape, tuple) and None not in shape[1 - steps :] for shape in dense)
    expect(known, f"only the first size of a feature may be unknown, found {dense}")
    batch = sizes(serialized)
    return [
        *(shape for shape in sparse_shapes(len(batch) + steps + 1) for _ in range(sparse_count)),
        *((*batch, *[None] * steps, *shape) for shape in dense),
        *[batch] * (steps * len(dense)),
        *[(None,)] * (ragged_count * (2 + steps)),
    ]


def _outputs(prefix: str, count: str, sparse_types: str, dense_types: str) -> str:
    return (
        f"{prefix}sparse_indices: {count}*int64, {prefix}sparse_values: *{sparse_types},"
        f" {prefix}sparse_shapes: {count}*int64, {prefix}dense_values: *{dense_types}"
    )


def _plain_shapes(x: Tensor, *_: Any, **attrs: Any) -> list[Sequence[Any]]:
    ragged = attrs.get("ragged_value_types", ())
    return _shapes(x, len(attrs["sparse_types"]), attrs["dense_shapes"], len(ragged))


@host_op(
    "ParseExampleV2",
    "serialized: string, names: string, sparse_keys: string, dense_keys: string,"
    " ragged_keys: string, dense_defaults: *Tdense"
    f" -> {_outputs('', 'num_sparse', 'sparse_types', 'Tdense')},"
    " ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types",
    _plain_shapes,
)
def parse(
    x: Array,
    names: Array,
    *inputs: Any,
    sparse_types: list[Any],
    ragged_value_types: list[Any],
    dense_shapes: list[Shape],
) -> Any:
    *keys, defaults = inputs
    types = sparse_types, dense_shapes, ragged_value_types
    return _features(_parsed(x, "Example"), x.ndim > 0, keys, defaults, *types)


@host_op(
    "ParseExample",
    "serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string,"
    f" dense_defaults: *Tdense -> {_outputs('', 'Nsparse', 'sparse_types', 'Tdense')}",
    _plain_shapes,
)
def parse_batch(
    x: Array, names: Array, *inputs: Any, sparse_types: list[Any], dense_shapes: list[Shape]
) -> Any:
    keys = [*([single(key, "a key") for key in group] for group in inputs[:2]), []]
    examples = _parsed(x, "Example")
    return _features(examples, x.ndim > 0, keys, inputs[2], sparse_types, dense_shapes)[:4]


@host_op(
    "ParseSingleExample",
    "serialized: string, dense_defaults: *Tdense"
    f" -> {_outputs('', 'num_sparse', 'sparse_types', 'Tdense')}",
    _plain_shapes,
)
def parse_one(
    x: Array,
    defaults: list[Array],
    *,
    sparse_keys: list[str],
    dense_keys: list[str],
    sparse_types: list[Any],
    dense_shapes: list[Shape],
) -> Any:
    keys = [[raw(str(key)) for key in group] for group in (sparse_keys, dense_keys, [])]
    examples = _parsed(x, "Example")
    return _features(examples, x.ndim > 0, keys, defaults, sparse_types, dense_shapes)[:4]


def _steps(examples: list[Any], key: bytes, dtype: Any, may_lack: bool = True) -> list[list[Any]]:
    """For each example, the values of each step."""
    lists = [example.lists.feature_list.get(key.decode()) for example in examples]
    expect(may_lack or all(x is not None for x in lists), f"an example lacks the list {key!r}")
    return [[_values(step, key, dtype) or [] for step in x.feature] if x else [] for x in lists]


def _sequence_options(
    *,
    Ncontext_sparse: int = 0,
    Tcontext_dense: Any = (),
    context_sparse_types: Any = (),
    context_ragged_value_types: Any = (),
    context_ragged_split_types: Any = (),
    context_dense_shapes: Any = (),
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    feature_list_dense_types: Any = (),
    feature_list_sparse_types: Any = (),
    feature_list_ragged_value_types: Any = (),
    feature_list_ragged_split_types: Any = (),
    feature_list_dense_shapes: Any = (),
) -> None:
    """The attributes of ParseSequenceExampleV2."""


def _types(attrs: dict[str, Any], prefix: str) -> list[Any]:
    kinds = "sparse_types", "dense_shapes", "ragged_value_types"
    return [attrs.get(prefix + kind, ()) for kind in kinds]


def _sequence_shapes(x: Tensor, *_: Any, **attrs: Any) -> list[Sequence[Any]]:
    groups = enumerate(_types(attrs, prefix) for prefix in ("context_", "feature_list_"))
    return flat([_shapes(x, len(a), dense, len(b), steps) for steps, (a, dense, b) in groups])


_LISTS = "feature_list_"
_CONTEXT_OUTPUTS = _outputs("context_", "Ncontext_sparse", "context_sparse_types", "Tcontext_dense")
_LIST_OUTPUTS = _outputs(
    _LISTS, "Nfeature_list_sparse", f"{_LISTS}sparse_types", f"{_LISTS}dense_types"
)
_LENGTHS = "feature_list_dense_lengths: Nfeature_list_dense*int64"


@host_op(
    "ParseSequenceExampleV2",
    "serialized: string, debug_name: string, context_sparse_keys: string,"
    " context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string,"
    " feature_list_dense_keys: string, feature_list_ragged_keys: string,"
    " feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: *Tcontext_dense"
    f" -> {_CONTEXT_OUTPUTS}, context_ragged_values: *context_ragged_value_types,"
    f" context_ragged_row_splits: *context_ragged_split_types, {_LIST_OUTPUTS}, {_LENGTHS},"
    " feature_list_ragged_values: *feature_list_ragged_value_types,"
    " feature_list_ragged_outer_splits: *feature_list_ragged_split_types,"
    " feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    _sequence_shapes,
    like=_sequence_options,
)
def parse_sequences(x: Array, names: Array, *inputs: Any, **attrs: Any) -> Any:
    examples, is_batch = _parsed(x, "SequenceExample"), x.ndim > 0
    context = _features(examples, is_batch, inputs[:3], inputs[7], *_types(attrs, "context_"))
    sparse_keys, dense_keys, ragged_keys, may_lack = (x.ravel().tolist() for x in inputs[3:7])
    sparse_types, shapes, ragged_types = _types(attrs, _LISTS)
    scattered, full, uneven = [], [], []
    for key, dtype in zip(sparse_keys, sparse_types, strict=True):
        steps = _steps(examples, key, dtype)
        (places, _, outer), (indices, values, inner) = sparse(steps), sparse(flat(steps))
        indices = np.concatenate([places[indices[:, 0]], indices[:, 1:]], axis=1)
        scattered.append(_sparse((indices, values, [*outer, inner[1]]), is_batch))
    dense_types = attrs["feature_list_dense_types"]
    for key, dtype, shape, flag in zip(dense_keys, dense_types, shapes, may_lack, strict=True):
        steps, size = _steps(examples, key, dtype, flag), math.prod(shape)
        expect(all(len(x) == size for x in flat(steps)), f"a step of {key!r} needs {size} values")
        dense = _padded(key, [*map(flat, steps)], shape, b"" if is_string(dtype) else 0, dtype)
        lengths = [*map(len, steps)]
        full.append((dense, lengths) if is_batch else (dense[0], lengths[0]))
    for key, dtype in zip(ragged_keys, ragged_types, strict=True):
        steps = _steps(examples, key, dtype)
        uneven.append((flat(flat(steps)), row_splits(steps), row_splits(flat(steps))))
    return *context, *_transposed(scattered, 3), *_transposed(full, 2), *_transposed(uneven, 3)


# The first versions have no ragged features, and name the lists that may be missing.
_OLD_KEYS = "context_sparse", "context_dense", f"{_LISTS}sparse", f"{_LISTS}dense"


def _old_options(
    *,
    Ncontext_sparse: int = 0,
    Ncontext_dense: int = 0,
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    Tcontext_dense: Any = (),
    context_sparse_types: Any = (),
    context_dense_shapes: Any = (),
    feature_list_dense_types: Any = (),
    feature_list_sparse_types: Any = (),
    feature_list_dense_shapes: Any = (),
    context_sparse_keys: Any = (),
    context_dense_keys: Any = (),
    feature_list_sparse_keys: Any = (),
    feature_list_dense_keys: Any = (),
    feature_list_dense_missing_assumed_empty: Any = (),
) -> None:
    """The attributes of the first versions. That for one example has its keys as inputs."""


def _parse_old(x: Array, keys: list[Any], optional: Any, defaults: Any, attrs: Any) -> Any:
    lists = [*keys[:2], [], *keys[2:], [], [key in optional for key in keys[3]]]
    found = parse_sequences(x, x, *(np.array(items, object) for items in lists), defaults, **attrs)
    return *found[:4], *found[6:11]


@host_op(
    "ParseSequenceExample",
    "serialized: string, debug_name: string, context_dense_defaults: *Tcontext_dense"
    f" -> {_CONTEXT_OUTPUTS}, {_LIST_OUTPUTS}, {_LENGTHS}",
    _sequence_shapes,
    like=_old_options,
)
def parse_old_sequences(x: Array, names: Array, defaults: list[Array], **attrs: Any) -> Any:
    named = [*(f"{kind}_keys" for kind in _OLD_KEYS), f"{_LISTS}dense_missing_assumed_empty"]
    *keys, optional = ([raw(str(key)) for key in attrs[name]] for name in named)
    return _parse_old(x, keys, optional, defaults, attrs)


def _shapes_without_lengths(x: Tensor, *_: Any, **attrs: Any) -> list[Sequence[Any]]:
    shapes = _sequence_shapes(x, **attrs)
    return shapes[: len(shapes) - attrs["Nfeature_list_dense"]]


@host_op(
    "ParseSingleSequenceExample",
    "serialized: string, feature_list_dense_missing_assumed_empty: string, "
    + "".join(f"{kind}_keys: N{kind}*string, " for kind in _OLD_KEYS)
    + "context_dense_defaults: *Tcontext_dense, debug_name: string"
    f" -> {_CONTEXT_OUTPUTS}, {_LIST_OUTPUTS}",
    _shapes_without_lengths,
    like=_old_options,
)
def parse_one_sequence(x: Array, optional: Array, *inputs: Any, **attrs: Any) -> Any:
    keys = [[single(key, "a key") for key in group] for group in inputs[:4]]
    return _parse_old(x, keys, optional.ravel().tolist(), inputs[4], attrs)[:-1]


@host_op("DecodeJSONExample", "json_examples: string -> binary_examples: string")
def from_json(x: Array) -> Array:
    def binary(text: bytes) -> bytes:
        try:
            example = json_format.Parse(text, new_message("Example"))
        except (json_format.ParseError, RecursionError) as error:
            raise ValueError(f"a string is not a tf.Example in JSON: {error}") from None
        return example.SerializeToString(deterministic=True)

    return each(binary, x)
