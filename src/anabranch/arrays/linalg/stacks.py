"""Reading stacks of matrices, and applying to each what takes only one."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch.arrays import arithmetic, control
from anabranch.arrays.arguments import as_matrices, product, with_sizes
from anabranch.arrays.dtypes import astype
from anabranch.ir.types import FLOAT16, FLOAT32, FLOAT64
from anabranch.tracing.shapes import broadcast_shapes, broadcast_to, reshape_to, sizes
from anabranch.tracing.tensor import Tensor


def floats(*operands: Any) -> list[Tensor]:
    tensors = arithmetic.as_floats(*operands, smallest=FLOAT64)
    return [astype(x, FLOAT32) if x.dtype == FLOAT16 else x for x in tensors]


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose."""
    return arithmetic.conj(x).mT


def square(x: Any, *, error: type[Exception] = ValueError) -> Tensor:
    """`x`, whose last two sizes are then known to be one and the same."""
    x = as_matrices(x)
    *batch, rows, _ = sizes(x)
    message = "expected square matrices, found {} columns and {} rows"
    x = with_sizes(x, [*batch, rows, rows], message, error=error)
    size = sizes(x)[-1]
    return reshape_to(x, [*batch, size, size])


def each_matrix(fn: Callable[..., Sequence[Tensor]], *stacks: Tensor) -> list[Tensor]:
    """`fn` on each matrix, or on each tuple of them, with its results stacked alike."""
    batch = broadcast_shapes(*(sizes(x)[:-2] for x in stacks))
    if not batch:
        return list(fn(*stacks))
    whole = (broadcast_to(x, [*batch, *sizes(x)[-2:]]) for x in stacks)
    rows = [reshape_to(x, [product(batch), *sizes(x)[-2:]]) for x in whole]
    found = control.map_fn(lambda matrices: list(fn(*matrices)), rows)
    return [reshape_to(x, [*batch, *sizes(x)[1:]]) for x in found]
