"""What the families share: arithmetic on sizes, checks, and indexing that never wraps.

A size is a Python int where it is known, and otherwise an int64 scalar tensor. A mistake that the
ranks show raises ValueError at once. One that depends on values fails when the op runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, most
from anabranch.arrays.effects import require
from anabranch.arrays.signs import checked_size, is_natural
from anabranch.dataflow.halves import is_half
from anabranch.importers.tensorflow.ops.registry import UnknownInputError
from anabranch.ir.graph import Node
from anabranch.ir.types import is_float
from anabranch.primitives import elementwise, reductions
from anabranch.tracing.shapes import as_size, known_entries, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, from_value, known_value, value_of

Size = Any  # int | Tensor

_LONGEST_SHAPE = 8
_MOST_ENTRIES = 128  # two paddings for each of NumPy's 64 axes
_SIZE_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


@dataclass(frozen=True)
class Unranked:
    """A result whose rank only running shows. `tensor` has its elements, and `shape` its sizes.

    That does no harm before a Reshape, such as follows each sum of TensorFlow 1's gradients.
    """

    tensor: Tensor
    cause: str
    shape: Tensor | None = None

    def with_rank(self, rank: int) -> "Tensor | Unranked":
        if self.shape is None:
            return self
        found = sizes(self.shape)[0]
        shape = ensure(found == rank, self.shape, "the rank must be {}, found {}", rank, found)
        return reshape_to(self.tensor, entries(reshape_to(shape, (rank,))))


def expect_ranks(values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, Unranked):
            raise UnknownInputError(f"{value.cause} before it must be known when compiling")


def expect(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def expect_rank(x: Tensor, rank: int, name: str) -> None:
    expect(x.ndim == rank, f"{name} must have rank {rank}, found shape {x.shape}")


def ensure(condition: Any, value: Any, message: str, *details: Any) -> Any:
    """`value`, once `condition` holds. `details` fill the message's `{}`."""
    return value if condition is True else require(condition, value, message, *details)


def is_size_vector(x: Tensor) -> bool:
    """Whether `x` may be a partly known shape, which is best handled entry by entry."""
    is_short = x.ndim == 1 and 0 < (x.shape[0] or 0) <= _LONGEST_SHAPE
    return is_short and x.dtype in _SIZE_TYPES and known_value(x) is None


def rounded(product: Tensor) -> Tensor:
    """A product that is rounded before anything is added to it.

    Native code may fuse the two steps. Where the sum meets a threshold, that last bit decides
    between answers that are far apart.
    """
    return xp.minimum(product, np.finfo(product.dtype).max)


def round_half_up(x: Tensor) -> Tensor:
    floor = xp.floor(x)
    return xp.where(x - floor >= 0.5, floor + 1, floor)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    return reductions.identity("max", dtype), reductions.identity("min", dtype)


def finite_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if is_half(dtype):
        largest = float(np.nextafter(np.array(np.inf, dtype), np.zeros((), dtype)))
        return -largest, largest
    limits: Any = np.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    return limits.min, limits.max


def passing_over_nan(x: Tensor, mode: str) -> Tensor:
    """Operands for a `max` or a `min` that compares as TensorFlow's do, so that NaN never wins."""
    if mode not in ("max", "min") or not is_float(x.dtype):
        return x
    return xp.where(xp.isnan(x), reductions.identity(mode, x.dtype), x)


def above_lowest(x: Tensor) -> Tensor:
    """Operands for a maximum that starts from the lowest finite number, and that NaN never wins."""
    if not is_float(x.dtype):
        return x
    lowest = np.finfo(x.dtype).min
    return xp.where(x > lowest, x, lowest)


def one_past(indices: Tensor) -> Size:
    """The least size that holds these indices."""
    return most(scalar(xp.reduce(indices, "max", None)), -1) + 1


def axis_of(axis: int | list[int], rank: int) -> int:
    if isinstance(axis, list):
        expect(len(axis) == 1, f"one axis is needed, found {axis}")
        return axis_of(axis[0], rank)
    expect(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def single(x: Tensor, name: str) -> Tensor:
    """A scalar. Old graphs give vectors of one element in its place."""
    expect(x.shape in ((), (1,), (None,)), f"{name} must be a scalar, found shape {x.shape}")
    return reshape_to(x, ()) if x.ndim else x


def scalar(x: Tensor) -> Size:
    return as_size(single(x, "a size"))


def entries(x: Tensor) -> list[Size]:
    """The entries of a shape, or of a like vector whose length decides a rank."""
    if x.ndim == 0:
        return [as_size(x)]
    expect_rank(x, 1, "a list of sizes")
    if x.shape[0] is None:
        raise UnknownInputError("the length of a shape must be known when compiling")
    expect(x.shape[0] <= _MOST_ENTRIES, f"a list of {x.shape[0]} sizes is too long for any rank")
    return known_entries(x)


def pairs(x: Tensor, count: int) -> list[tuple[Size, Size]]:
    """How much to add or remove before and after each of `count` axes."""
    flat = entries(reshape_to(ensure_sizes(x, (count, 2), "the padding"), (2 * count,)))
    widths = [checked_size(width, "a padding") for width in flat]
    return list(zip(widths[::2], widths[1::2], strict=True))


def vector(items: Sequence[Any], dtype: Any) -> Tensor:
    if all(isinstance(item, int) for item in items):
        return xp.asarray(np.array(items, dtype))
    return xp.stack([xp.astype(xp.asarray(item), dtype) for item in items])


def _casts_size(node: Node) -> bool:
    if node.primitive is not elementwise.convert:
        return False
    return all(value.tensor_type.dtype in _SIZE_TYPES for value in (*node.inputs, *node.outputs))


def factors_of(size: Size) -> list[Size]:
    """The sizes that were multiplied to make this one."""
    found: list[Size] = []
    pending = [size]
    while pending:
        size = as_size(pending.pop())
        node = None if isinstance(size, int) else value_of(size).node
        while node and _casts_size(node):
            node = node.inputs[0].node
        if node and node.primitive is elementwise.multiply and len(found) < _LONGEST_SHAPE:
            pending += map(from_value, node.inputs)
        else:
            found.append(size)
    return found


def choose(condition: Any, a: Size, b: Size) -> Size:
    return (a if condition else b) if isinstance(condition, bool) else xp.where(condition, a, b)


def or_else(size: Size, rest: Size) -> Size:
    """`size`, in which -1 stands for `rest`."""
    return size if is_natural(size) else choose(size == -1, rest, size)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As in NumPy, but a negative index is an error."""
    if axis == 0:
        return xp.gather(x, [indices])
    picked = xp.gather(xp.moveaxis(x, axis, 0), [indices])
    count = indices.ndim
    return xp.moveaxis(picked, tuple(range(count)), tuple(range(axis, axis + count)))
