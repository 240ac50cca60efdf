"""Matrix and tensor products."""

from typing import Any

from anabranch.arrays import arithmetic
from anabranch.arrays.arguments import flattened, many_axes, product, static_int, with_sizes
from anabranch.arrays.dtypes import astype
from anabranch.arrays.manipulation import expand_dims, moveaxis, permute_dims
from anabranch.arrays.reductions import reduce
from anabranch.ir.types import BOOL, INT64
from anabranch.primitives import reductions
from anabranch.tracing.promotion import promote
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import broadcast_shapes, broadcast_to, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

__all__ = ["matmul", "tensordot", "vecdot"]

_MISMATCH = "cannot multiply along axes of sizes {} and {}"


@recordable
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """x1 @ x2. Leading axes are broadcast, and a vector counts as one row or one column."""
    a, b = promote(x1, x2)[0]
    inner = (a.shape[-1], b.shape[-min(b.ndim, 2)]) if a.ndim and b.ndim else (0, 1)
    if None not in inner and inner[0] != inner[1]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.dtype == BOOL:
        return matmul(astype(a, INT64), astype(b, INT64)) != 0
    if a.ndim == b.ndim == 1:
        return vecdot(arithmetic.conj(a), b)
    if b.ndim == 1:
        return reshape_to(matmul(a, expand_dims(b, 1)), sizes(a)[:-1])
    *rows, depth = sizes(a)
    columns = sizes(b)[-1]
    if b.ndim == 2:  # one large product is faster than a batch of small ones
        result = bind(reductions.matmul, reshape_to(a, [product(rows), depth]), b)
        return reshape_to(result, [*rows, columns])
    if a.ndim == 1:
        return reshape_to(matmul(expand_dims(a, 0), b), [*sizes(b)[:-2], columns])
    batch = broadcast_shapes(sizes(a)[:-2], sizes(b)[:-2])
    return bind(reductions.matmul, *(broadcast_to(x, [*batch, *sizes(x)[-2:]]) for x in (a, b)))


@recordable
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The dot products along an axis, with `x1` conjugated. The other axes are broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in promote(x1, x2)[0])
    b = with_sizes(b, [*sizes(b)[:-1], sizes(a)[-1]], _MISMATCH)
    a = reshape_to(a, [*sizes(a)[:-1], sizes(b)[-1]])
    return reduce(arithmetic.conj(a) * b, "max" if a.dtype == BOOL else "sum", -1)


@recordable
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """Sums products over the last `axes` of `x1` and the first of `x2`, or over two lists."""
    a, b = promote(x1, x2)[0]
    if not isinstance(axes, list | tuple):
        count = static_int(axes, "axes")
        if count < 0:
            raise ValueError(f"axes cannot be negative, found {count}")
        axes = range(-count, 0), range(count)
    left, right = many_axes(axes[0], a.ndim), many_axes(axes[1], b.ndim)
    if len(left) != len(right):
        raise ValueError(f"cannot pair {len(left)} axes with {len(right)}")
    a = permute_dims(a, [*(at for at in range(a.ndim) if at not in left), *left])
    b = permute_dims(b, [*right, *(at for at in range(b.ndim) if at not in right)])
    rows, inner = sizes(a)[: a.ndim - len(left)], sizes(a)[a.ndim - len(left) :]
    columns = sizes(b)[len(right) :]
    b = with_sizes(b, [*inner, *columns], _MISMATCH)
    a = reshape_to(a, [product(rows), product(inner)])
    b = reshape_to(b, [product(inner), product(columns)])
    return reshape_to(matmul(a, b), [*rows, *columns])


@recordable
def dot(x1: Any, x2: Any, /) -> Tensor:
    """NumPy's `dot`: over the last axis of `x1` and the last but one, or only, axis of `x2`."""
    a, b = to_tensor(x1), to_tensor(x2)
    if a.ndim == 0 or b.ndim == 0:
        return arithmetic.multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, ([-1], [-2]))


@recordable
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of all products of an element of `x1` and one of `x2`."""
    return expand_dims(flattened(to_tensor(x1)), 1) * flattened(to_tensor(x2))
