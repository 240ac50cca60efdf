"""The axis along which a batch's elements lie, and the small operations that batching needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from anabranch.ir.types import INT64
from anabranch.primitives import elementwise, layout, reductions
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import broadcast_to, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_tensor


def permuted(x: Any, axes: Sequence[int]) -> Tensor:
    return bind(layout.transpose, x, axes=tuple(axes))


def along(vector: Tensor, axis: int, shape: Sequence[Any]) -> Tensor:
    """A vector laid along one axis of `shape`, and repeated along the others."""
    lone = [size if at == axis else 1 for at, size in enumerate(shape)]
    return broadcast_to(reshape_to(vector, lone), shape)


def any_of(mask: Tensor) -> Tensor:
    return bind(reductions.reduce, mask, axes=tuple(range(mask.ndim)), kind="max")


def both(first: Tensor | None, second: Tensor) -> Tensor:
    return second if first is None else bind(elementwise.bitwise_and, first, second)


def positions_of(mask: Tensor) -> Tensor:
    return bind(reductions.true_positions, mask)


@dataclass(frozen=True)
class Batch:
    """`size` elements along the first axis of each value, or the last, where they fill vectors.

    Only the elements in `mask` count; the others hold anything, and must not fail. If the
    elements are consecutive, `start` is the index of the first.
    """

    size: Any
    is_last: bool
    mask: Tensor | None = None
    start: Tensor | None = None

    def under(self, mask: Tensor | None) -> Batch:
        return replace(self, mask=mask)

    def put(self, items: Sequence[Any], item: Any) -> list[Any]:
        """`items`, one for each of an element's axes, with `item` for the batch axis."""
        return [*items, item] if self.is_last else [item, *items]

    def axis(self, axis: int) -> int:
        """Where an element's axis is."""
        return axis + (not self.is_last)

    def shape_of(self, x: Tensor) -> list[Any]:
        """The sizes of one element."""
        return list(sizes(x)[:-1] if self.is_last else sizes(x)[1:])

    def repeated(self, x: Any) -> Tensor:
        shape = sizes(to_tensor(x))
        return broadcast_to(reshape_to(x, self.put(shape, 1)), self.put(shape, self.size))

    def expanded(self, x: Tensor, shape: Sequence[Any]) -> Tensor:
        """Each element broadcast to `shape`."""
        own = self.shape_of(x)
        aligned = reshape_to(x, self.put([1] * (len(shape) - len(own)) + own, self.size))
        return broadcast_to(aligned, self.put(shape, self.size))

    def to_first(self, x: Tensor) -> Tensor:
        return permuted(x, [x.ndim - 1, *range(x.ndim - 1)]) if self.is_last else x

    def from_first(self, x: Tensor) -> Tensor:
        return permuted(x, [*range(1, x.ndim), 0]) if self.is_last else x

    def choose(self, mask: Tensor, chosen: Tensor, other: Any) -> Tensor:
        return bind(elementwise.select, self.expanded(mask, self.shape_of(chosen)), chosen, other)

    def tamed(self, x: Tensor, harmless: int) -> Tensor:
        """`x`, with a harmless number in the elements that do not count."""
        return x if self.mask is None else self.choose(self.mask, x, x.dtype.type(harmless))

    def total(self, x: Tensor) -> Tensor:
        axis = x.ndim - 1 if self.is_last else 0
        return bind(reductions.reduce, self.tamed(x, 0), axes=(axis,), kind="sum")

    def positions(self) -> Tensor:
        return bind(layout.iota, INT64.type(self.size) if isinstance(self.size, int) else self.size)
