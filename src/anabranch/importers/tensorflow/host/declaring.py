"""How an op on strings is declared.

    @host_op("StringStrip", "input: string -> output: string")
    def strip(x: Array) -> Array: ...

The function takes and gives NumPy arrays, whose strings are `bytes`. `shapes` takes the same
arguments as tensors, and gives the shape of each output. By default there is one, like the first
input. An op with one output gives None for it if only running shows its rank.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from anabranch.dataflow.evaluation import Run
from anabranch.dataflow.halves import widened
from anabranch.dataflow.nodes import Node
from anabranch.dataflow.strings import Array, is_string, strings
from anabranch.importers.tensorflow.ops.common import Unranked, expect_ranks
from anabranch.importers.tensorflow.ops.registry import OPS, Kernel, Op
from anabranch.importers.tensorflow.state.declaring import TRAITS, state_op
from anabranch.ir.types import INT64
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Shapes = Callable[..., Sequence[Sequence[Any] | None]]

SHAPES: dict[str, Shapes] = {}
STRING_FORMS: dict[str, Op] = {}  # what a numeric op is when it has strings

# These only move elements or compare them for equality, so they serve the numbers of strings too.
MOVING_OPS = frozenset(
    """
    BroadcastTo Concat ConcatV2 DebugGradientIdentity DeepCopy DepthToSpace DynamicPartition
    DynamicStitch Empty EnsureShape Equal ExpandDims Fill Gather GatherNd GatherV2 GuaranteeConst
    InplaceUpdate ListDiff MirrorPad NotEqual OneHot Pack Pad PadV2 ParallelDynamicStitch
    PreventGradient RaggedFillEmptyRows RaggedGather RaggedTensorToSparse RaggedTensorToTensor
    RandomShuffle Rank Reshape Reverse ReverseSequence ReverseV2 Roll Select SelectV2 Shape ShapeN
    Size Slice Snapshot SpaceToDepth SparseConcat SparseFillEmptyRows SparseReorder SparseSlice
    SparseSplit SparseToDense Split SplitV Squeeze StatelessShuffle StopGradient StridedSlice
    TensorScatterUpdate TensorStridedSliceUpdate Tile Transpose Unique UniqueV2 UniqueWithCounts
    UniqueWithCountsV2 Unpack ZerosLike
    """.split()  # noqa: SIM905
)


def like_input(x: Tensor, *_: Any, **__: Any) -> list[Sequence[Any]]:
    return [sizes(x)]


def any_rank(*_: Any, **__: Any) -> list[None]:
    return [None]


def scalar_shape(*_: Any, **__: Any) -> list[Sequence[Any]]:
    return [()]


def sparse_shapes(rank: int | None) -> list[Sequence[Any]]:
    """Those of the indices, the values and the dense shape."""
    return [(None, rank), (None,), (rank,)]


def host_op(
    names: str, signature: str, shapes: Shapes = like_input, **options: Any
) -> Callable[[Any], Any]:
    SHAPES.update(dict.fromkeys(names.split(), shapes))
    return state_op(names, signature, on_host=True, **options)


def string_form(
    names: str, shapes: Shapes | None = None, context: str = "", **traits: Any
) -> Callable[[Any], Any]:
    """Declares what some ops that exist already do with strings."""

    def declare(function: Any) -> Any:
        for name in names.split():
            own = f"{name} on strings"
            STRING_FORMS[name] = replace(
                OPS[name], name=own, function=function, context=frozenset(context.split())
            )
            TRAITS[own] = {"on_host": True, **traits}
            if shapes:
                SHAPES[own] = shapes
        return function

    return declare


def on_numbers(kernel: Kernel) -> Kernel:
    """The op on what stands for its types: integers for strings, and float32 for half floats."""

    def numeric(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(numeric, value)]
        return INT64 if is_string(value) else widened(value)

    return Kernel(kernel.op, {name: numeric(value) for name, value in kernel.attrs.items()})


def on_host(kernel: Kernel) -> Callable[[Run, Node, list[Any]], Sequence[Any]]:
    def function(run: Run, node: Node, inputs: list[Any]) -> Sequence[Any]:
        expect_ranks(inputs)
        shapes = kernel.apply(SHAPES[kernel.op.name], inputs)
        taken = list(zip(inputs, kernel.input_types, strict=True))
        given = [*map(widened, kernel.output_types)]
        if shapes != [None] or not is_tracing():
            return run.host.call(compute, taken, list(zip(shapes, given, strict=True)))
        results = [((None,), given[0]), ((None,), INT64)]
        elements, shape = run.host.call(flat_with_shape, taken, results)
        found = Unranked(elements, f"the rank of the {node.type}", shape)
        noted = node.operation.record.attrs.get("_output_shapes")
        has_rank = isinstance(noted, list) and noted and isinstance(noted[0], tuple)
        return [found.with_rank(len(noted[0])) if has_rank else found]

    def compute(*arrays: Array) -> Sequence[Any]:
        dtypes: Any = kernel.input_types
        return kernel(*map(np.asarray, arrays, dtypes))

    def flat_with_shape(*arrays: Array) -> Sequence[Any]:
        [result] = compute(*arrays)
        return result.ravel(), result.shape

    return function


def each(function: Callable[[Any], Any], x: Array) -> Array:
    return strings(map(function, x.ravel().tolist()), x.shape)


def raw(text: str) -> bytes:
    """The bytes of an attribute."""
    return text.encode(errors="surrogateescape")


def single(x: Array, name: str) -> Any:
    if x.size != 1:
        raise ValueError(f"{name} must be a scalar, found shape {x.shape}")
    return x.item()


def sparse(rows: Sequence[Sequence[Any]]) -> tuple[Array, list[Any], list[int]]:
    """The indices, values and shape of a matrix whose rows start with these."""
    lengths = np.array([len(row) for row in rows], INT64)
    owners = np.repeat(np.arange(len(rows)), lengths)
    columns = np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]
    shape = [len(rows), lengths.max(initial=0)]
    return np.stack([owners, columns], axis=1), flat(rows), shape


def flat(rows: Sequence[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(rows))


def row_splits(rows: Sequence[Sequence[Any]]) -> list[int]:
    return list(accumulate(map(len, rows), initial=0))


def row_edges(values: Array, splits: Array) -> list[int]:
    if values.ndim != 1 or splits.ndim != 1:
        raise ValueError("the values and their splits must be vectors")
    edges = splits.tolist()
    if not edges or edges[0] or edges[-1] != len(values) or edges != sorted(edges):
        raise ValueError(f"the splits must rise from 0 to {len(values)}, found {splits}")
    return edges


def rows_of(values: Array, splits: Array) -> list[list[Any]]:
    edges, items = row_edges(values, splits), values.tolist()
    return [items[start:end] for start, end in pairwise(edges)]
