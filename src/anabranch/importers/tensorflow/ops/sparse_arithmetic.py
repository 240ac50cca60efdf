"""Sums, products and reductions of sparse tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.slices import pad_axis
from anabranch.importers.tensorflow.ops.arithmetic import divide
from anabranch.importers.tensorflow.ops.common import axis_of, ensure, entries, single, take, vector
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.segments import combine
from anabranch.importers.tensorflow.ops.sparse import SPARSE_RESULT, flat_indices
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_SPARSE = "sp_indices: int64, sp_values: T, sp_shape: int64"
_TWO = (
    "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
)
_REDUCED = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: known int32"


def _checked(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    indices = ensure_sizes(indices, (*sizes(values), len(entries(shape))), "the indices")
    message = "an index is outside the shape {}"
    return ensure(xp.all((indices >= 0) & (indices < shape)), indices, message, shape)


def _runs(keys: Tensor) -> tuple[Tensor, Tensor]:
    """For sorted keys that are not negative, each one's run and where each run starts."""
    is_first = keys != xp.concat([xp.full((1,), -1, dtype=keys.dtype), keys])[:-1]
    return xp.cumulative_sum(xp.astype(is_first, xp.int64)) - 1, xp.nonzero(is_first)[0]


def _declare_with_dense(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @op(f"SparseDenseCwise{name}", f"{_SPARSE}, dense: T -> output: T")
    def with_dense(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
        places = xp.unstack(_checked(indices, values, shape), axis=1)
        whole = entries(shape)[len(places) - dense.ndim :]
        if dense.ndim > len(places):
            raise ValueError(f"dense has {dense.ndim} axes, and the sparse tensor {len(places)}")
        pairs = list(zip(sizes(dense), whole, strict=True))
        for own, size in pairs:
            dense = ensure(
                (own == size) | (own == 1), dense, "cannot broadcast {} to {}", own, size
            )
        last = places[len(places) - dense.ndim :]
        at = [xp.minimum(x, own - 1) for x, (own, _) in zip(last, pairs, strict=True)]
        return function(values, xp.gather(dense, at) if at else dense)


_declare_with_dense("Add", xp.add)
_declare_with_dense("Mul", xp.multiply)
_declare_with_dense("Div", divide)


def _union(a: Sequence[Tensor], b: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted indices that either has. For each of them, the two values and how many exist."""
    shape = ensure(xp.all(a[2] == b[2]), a[2], "the shapes {} and {} differ", a[2], b[2])
    indices = xp.concat([_checked(*a), _checked(*b)])
    values = xp.concat([pad_axis(a[1][:, None], 1, 0, 1), pad_axis(b[1][:, None], 1, 1, 0)])
    keys = flat_indices(indices, entries(shape))
    order = xp.argsort(keys, stable=True)
    runs, starts = _runs(take(keys, order, 0))
    pairs, counts = (
        combine("Sum", x, runs, sizes(starts)[0])
        for x in (take(values, order, 0), xp.ones_like(runs))
    )
    return take(indices, take(order, starts, 0), 0), pairs, counts


@op("SparseAdd", f"{_TWO}, thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64")
def add(*inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The threshold applies only where both have an element."""
    indices, pairs, counts = _union(inputs[:3], inputs[3:6])
    sums = pairs[:, 0] + pairs[:, 1]
    kept = xp.nonzero((counts == 1) | (abs(sums) >= single(inputs[6], "thresh")))[0]
    return take(indices, kept, 0), take(sums, kept, 0), inputs[2]


def _declare_extreme(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @op(f"SparseSparse{name}", f"{_TWO} -> output_indices: int64, output_values: T")
    def extreme(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        indices, pairs, _ = _union(inputs[:3], inputs[3:])
        return indices, function(pairs[:, 0], pairs[:, 1])


_declare_extreme("Maximum", xp.maximum)
_declare_extreme("Minimum", xp.minimum)


def _values_at(wanted: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """The values of a sparse tensor with sorted indices at these places, or 0."""
    shape = entries(xp.reduce(pad_axis(xp.concat([wanted, indices]), 0, 0, 1), "max", (0,)) + 1)
    sought, keys = flat_indices(wanted, shape), flat_indices(indices, shape)
    at = xp.searchsorted(keys, sought)
    is_there = (take(pad_axis(keys, 0, 0, 1, -1), at, 0) == sought) & xp.all(wanted >= 0, axis=1)
    return xp.where(is_there, take(pad_axis(values, 0, 0, 1), at, 0), 0)


@op(
    "SparseAddGrad",
    "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64"
    " -> a_val_grad: T, b_val_grad: T",
)
def add_gradient(dy: Tensor, a: Tensor, b: Tensor, summed: Tensor) -> tuple[Tensor, Tensor]:
    return _values_at(a, summed, dy), _values_at(b, summed, dy)


@op(
    "SparseSliceGrad",
    "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64"
    " -> val_grad: T",
)
def slice_gradient(dy: Tensor, indices: Tensor, start: Tensor, sliced: Tensor) -> Tensor:
    return _values_at(indices - start, sliced, dy)


@op("SparseSoftmax", f"{_SPARSE} -> output: T")
def softmax(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """The results are in row-major order, whatever the order of the input."""
    keys = flat_indices(_checked(indices, values, shape), entries(shape))
    order = xp.argsort(keys, stable=True)
    rows, starts = _runs(take(keys, order, 0) // xp.maximum(shape[-1], 1))
    values, count = take(values, order, 0), sizes(starts)[0]
    powers = xp.exp(values - take(xp.stop_gradient(combine("Max", values, rows, count)), rows, 0))
    return powers / take(combine("Sum", powers, rows, count), rows, 0)


def _declare_reduction(kind: str) -> None:
    @op(f"SparseReduce{kind}Sparse", f"{_REDUCED} -> {SPARSE_RESULT}")
    def reduce(
        indices: Tensor,
        values: Tensor,
        shape: Tensor,
        axes: int | list[int],
        *,
        keep_dims: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        rank = len(entries(shape))
        gone = {axis_of(x, rank) for x in (axes if isinstance(axes, list) else [axes])}
        stays = xp.asarray([axis not in gone for axis in range(rank)])
        indices = xp.where(stays, _checked(indices, values, shape), 0)
        keys = flat_indices(indices, entries(shape))
        order = xp.argsort(keys, stable=True)
        runs, starts = _runs(take(keys, order, 0))
        left = [axis for axis in range(rank) if keep_dims or axis not in gone]
        return (
            take(take(indices, take(order, starts, 0), 0), vector(left, xp.int64), 1),
            combine(kind, take(values, order, 0), runs, sizes(starts)[0]),
            vector([1 if axis in gone else entries(shape)[axis] for axis in left], xp.int64),
        )

    @op(f"SparseReduce{kind}", f"{_REDUCED} -> output: T", like=reduce)
    def reduce_to_dense(*inputs: Any, keep_dims: bool) -> Tensor:
        """A line without elements gives 0."""
        indices, values, shape = reduce(*inputs, keep_dims=keep_dims)
        left = entries(shape)
        return xp.reshape(combine("Sum", values, flat_indices(indices, left), product(left)), left)


_declare_reduction("Sum")
_declare_reduction("Max")
