"""Ragged and sparse tensors as variants, in which form `tf.map_fn` passes them round its loop.

One such variant is a `Composite` of the tensor's parts. A vector of them is a TensorList.
"""

from collections.abc import Callable
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.dataflow.values import Composite, Path
from anabranch.importers.tensorflow.files.records import VARIANT
from anabranch.importers.tensorflow.ops.common import ensure, expect, scalar, vector
from anabranch.importers.tensorflow.state import elements
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.importers.tensorflow.state.lists import variants_of, vector_of_variants
from anabranch.importers.tensorflow.state.variants import (
    VARIANT_FORMS,
    parts_of,
    tensor_among,
    under,
)
from anabranch.ir.types import INT64, TensorType
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_RAGGED, _SPARSE = "ragged", "sparse"
_SERIALIZED = (
    "sparse_indices: int64, sparse_values: T, sparse_shape: int64"
    " -> serialized_sparse: out_type=string"
)


def _parts(tensors: list[Tensor], kind: str = _RAGGED) -> dict[Path, Any]:
    pairs = ((at, parts_of(x)) for at, x in enumerate(tensors))
    return {(kind, at, *path): x for at, parts in pairs for path, x in parts.items()}


def _is_single(variant: Composite) -> bool:
    return any(path[0] in (_RAGGED, _SPARSE) for path in variant.parts())


def _part(variant: Composite, place: Path, dtype: Any) -> Tensor:
    found = tensor_among(under(place, variant.parts()), dtype, None)
    expect(found is not None, f"the variant is no {place[0]} tensor of this type and rank")
    return found


def _joined(
    variants: Composite, place: Path, dtype: Any, own: Callable[[Tensor], Tensor] = lambda x: x
) -> tuple[Tensor, Tensor]:
    """What `own` makes of one part of each variant, end to end, and how long each piece is."""
    count, get = variants_of(variants)
    types = [path[0] for path in under(("items", *place), variants.parts())]
    rank = max((each.rank for each in types if isinstance(each, TensorType)), default=1)

    def empty_row() -> Tensor:
        return xp.zeros(own(xp.zeros((0,) * rank, dtype=dtype)).shape[1:], dtype=dtype)

    return elements.concatenate(lambda at: own(_part(get(at), place, dtype)), count, empty_row)


@state_op(
    "RaggedTensorToVariant",
    "rt_nested_splits: RAGGED_RANK*Tsplits=int64, rt_dense_values: Tvalues"
    " -> encoded_ragged: variant",
)
def to_variant(nested: list[Tensor], values: Tensor, *, batched_input: bool) -> Composite:
    if not batched_input:
        return Composite(_parts([*nested, values]))
    expect(bool(nested), "a batch of ragged tensors needs row splits")

    def row(at: Any) -> dict[Path, Any]:
        start, end, own = nested[0][at], nested[0][at + 1], []
        for splits in nested[1:]:
            own.append(
                slice_axis(splits, 0, scalar(start), scalar(end - start) + 1) - splits[start]
            )
            start, end = splits[start], splits[end]
        return _parts([*own, slice_axis(values, 0, scalar(start), scalar(end - start))])

    paths = list(_parts([*nested[1:], values]))
    return vector_of_variants(sizes(nested[0])[0] - 1, paths, row)


@state_op(
    "RaggedTensorFromVariant",
    "encoded_ragged: variant"
    " -> output_nested_splits: output_ragged_rank*Tsplits=int64, output_dense_values: Tvalues",
)
def from_variant(
    encoded: Composite,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: Any,
    Tsplits: Any = xp.int64,
) -> tuple[list[Tensor], Tensor]:
    depth = output_ragged_rank - (not _is_single(encoded))
    if depth < 0 or input_ragged_rank not in (-1, depth):
        raise UnsupportedError("only a scalar or a vector of ragged variants is implemented")

    if _is_single(encoded):
        nested = [_part(encoded, (_RAGGED, at), Tsplits) for at in range(depth)]
        return nested, _part(encoded, (_RAGGED, depth), Tvalues)
    levels = [
        _joined(encoded, (_RAGGED, at), Tsplits, lambda x: x[1:] - x[:-1]) for at in range(depth)
    ]
    levels.append(_joined(encoded, (_RAGGED, depth), Tvalues))
    lengths = [levels[0][1], *(level for level, _ in levels[:-1])]
    splits = [xp.astype(pad_axis(xp.cumulative_sum(x), 0, 1, 0), Tsplits) for x in lengths]
    return splits, levels[-1][0]


def _expect_variants(dtype: Any) -> None:
    if dtype != VARIANT:
        raise UnsupportedError("a sparse tensor as strings is not implemented")


@state_op("SerializeSparse", _SERIALIZED)
def sparse_to_variant(*parts: Tensor, out_type: Any) -> Composite:
    _expect_variants(out_type)
    return Composite(_parts([*parts], _SPARSE))


@state_op("SerializeManySparse", _SERIALIZED)
def rows_to_variants(indices: Tensor, values: Tensor, shape: Tensor, *, out_type: Any) -> Composite:
    _expect_variants(out_type)
    rows = indices[:, 0]
    is_sound = xp.all(rows[1:] >= rows[:-1]) & xp.all((rows >= 0) & (rows < shape[0]))
    rows = ensure(is_sound, rows, "the rows must be sorted, and within {}", shape)
    splits = xp.searchsorted(rows, positions(scalar(shape[0]) + 1))

    def row(at: Any) -> dict[Path, Any]:
        start, count = scalar(splits[at]), scalar(splits[at + 1] - splits[at])
        own = [slice_axis(x, 0, start, count) for x in (indices[:, 1:], values)]
        return _parts([*own, shape[1:]], _SPARSE)

    paths = list(_parts([indices, values, shape], _SPARSE))
    return vector_of_variants(scalar(shape[0]), paths, row)


@state_op(
    "DeserializeSparse",
    "serialized_sparse: Tserialized=string"
    " -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
)
def sparse_from_variant(encoded: Composite, *, dtype: Any, Tserialized: Any) -> Any:
    _expect_variants(Tserialized)
    typed = [((_SPARSE, at), each) for at, each in enumerate((INT64, dtype, INT64))]
    if _is_single(encoded):
        return [_part(encoded, *each) for each in typed]
    (indices, lengths), (values, _) = (_joined(encoded, *each) for each in typed[:2])
    count = sizes(lengths)[0]
    rows = xp.repeat(positions(count), lengths)[:, None]
    largest = xp.max(_joined(encoded, *typed[2], lambda shape: shape[None])[0], axis=0)
    return (
        xp.concat([rows, indices], axis=1),
        values,
        xp.concat([vector([count], xp.int64), largest]),
    )


def _shape(variant: Composite, *, out_type: Any) -> Tensor:
    """TensorFlow keeps the three parts of a sparse tensor along a last axis."""
    inner = [3] * any(_SPARSE in path for path in variant.parts())
    return vector(inner if _is_single(variant) else [variants_of(variant)[0], *inner], out_type)


VARIANT_FORMS["Shape"] = _shape
