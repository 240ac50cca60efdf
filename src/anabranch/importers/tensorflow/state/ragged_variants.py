"""Ragged tensors as variants, in which form `tf.map_fn` passes them round its loop.

One such variant is a `Composite` of its splits and its values. A vector of them is a TensorList.
"""

from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.dataflow.values import Composite, Path
from anabranch.importers.tensorflow.ops.common import expect, scalar, vector
from anabranch.importers.tensorflow.state import elements
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.importers.tensorflow.state.lists import variants_of, vector_of_variants
from anabranch.importers.tensorflow.state.variants import (
    VARIANT_FORMS,
    parts_of,
    tensor_among,
    under,
)
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_RAGGED = ("ragged",)


def _parts(tensors: list[Tensor]) -> dict[Path, Any]:
    pairs = ((at, parts_of(x)) for at, x in enumerate(tensors))
    return {(*_RAGGED, at, *path): x for at, parts in pairs for path, x in parts.items()}


def _is_single(variant: Composite) -> bool:
    return bool(under(_RAGGED, variant.parts()))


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

    def part(variant: Composite, at: int) -> Tensor:
        dtype = Tvalues if at == depth else Tsplits
        found = tensor_among(under((*_RAGGED, at), variant.parts()), dtype, None)
        expect(found is not None, f"the variant is no ragged {Tvalues} of ragged rank {depth}")
        return found

    if _is_single(encoded):
        return [part(encoded, at) for at in range(depth)], part(encoded, depth)
    count, get = variants_of(encoded)

    def joined(at: int) -> tuple[Tensor, Tensor]:
        """The row lengths at one level, or at the last the values, and how many each has."""

        def own(index: Any) -> Tensor:
            x = part(get(index), at)
            return x if at == depth else x[1:] - x[:-1]

        dtype = Tvalues if at == depth else Tsplits
        return elements.concatenate(own, count, lambda: xp.zeros((), dtype=dtype))

    levels = [joined(at) for at in range(depth + 1)]
    lengths = [levels[0][1], *(level for level, _ in levels[:-1])]
    splits = [xp.astype(pad_axis(xp.cumulative_sum(x), 0, 1, 0), Tsplits) for x in lengths]
    return splits, levels[-1][0]


def _shape(variant: Composite, *, out_type: Any) -> Tensor:
    return vector([] if _is_single(variant) else [variants_of(variant)[0]], out_type)


VARIANT_FORMS["Shape"] = _shape
