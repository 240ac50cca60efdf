"""`einsum`, as batched matrix products of two operands at a time."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.arrays.arguments import demand, product
from anabranch.arrays.linalg.basics import diagonal
from anabranch.arrays.manipulation import moveaxis, permute_dims
from anabranch.arrays.products import matmul
from anabranch.arrays.reductions import reduce
from anabranch.ir.types import is_bool
from anabranch.tracing.promotion import promote
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import (
    SizeLike,
    broadcast_shapes,
    broadcast_to,
    reshape_to,
    same_size,
    sizes,
)
from anabranch.tracing.tensor import Tensor

__all__ = ["einsum"]

# An axis under `...` is labelled by its distance from the last of them.
Label = str | int

_TERM = re.compile(r"([^.,>-]*)(\.\.\.)?([^.,>-]*)")


@dataclass(frozen=True)
class _Operand:
    tensor: Tensor
    labels: list[Label]

    def size(self, label: Label) -> SizeLike:
        return sizes(self.tensor)[self.labels.index(label)] if label in self.labels else 1

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        order = tuple(self.labels.index(label) for label in labels if label in self.labels)
        return permute_dims(self.tensor, order)


@recordable
def einsum(subscripts: str, /, *operands: Any) -> Tensor:
    """Sums products of the operands over the labels that the result lacks, as NumPy's does."""
    tensors = promote(*operands)[0] if operands else []
    terms, wanted = parse_subscripts(subscripts, [x.ndim for x in tensors])
    if len(set(wanted)) < len(wanted):
        raise ValueError(f"the result of {subscripts!r} repeats a label")
    return contract(tensors, terms, wanted)


def parse_subscripts(text: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and those of the result."""
    left, arrow, right = text.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(ranks):
        raise ValueError(f"{text!r} is for {len(parts)} operands, found {len(ranks)}")
    terms = []
    for part, rank in zip(parts, ranks, strict=True):
        terms.append(_labels(part, rank - len(part.replace(".", ""))))
        if len(terms[-1]) != rank:
            raise ValueError(f"the subscripts {part!r} do not fit rank {rank}")
    counts = Counter(label for term in terms for label in term)
    unnamed = sum(isinstance(label, int) for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    if unnamed and "..." not in right:
        raise ValueError(f"the result of {text!r} needs '...'")
    wanted = _labels(right, unnamed)
    if not set(wanted) <= set(counts):
        raise ValueError(f"the result of {text!r} has a label that no input has")
    return terms, wanted


def _labels(term: str, unnamed: int) -> list[Label]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise ValueError(f"cannot read the subscripts {term!r}")
    before, dots, after = match.groups()
    return [*before, *(range(unnamed, 0, -1) if dots else ()), *after]


def contract(
    tensors: Sequence[Tensor],
    terms: Sequence[list[Label]],
    wanted: list[Label],
    broadcasts: bool = True,
) -> Tensor:
    """With `broadcasts`, a named axis of size 1 fits any size, as those under `...` always do."""
    result, *rest = map(_diagonals, tensors, terms)
    while rest:
        # An operand that shares a label goes first, so that no outer product is made needlessly.
        shares = [not set(x.labels).isdisjoint(result.labels) for x in rest]
        other = rest.pop(shares.index(max(shares)))
        kept = [*wanted, *(label for x in rest for label in x.labels)]
        result = _product(result, other, kept, broadcasts)
    return _summed(result, wanted).ordered(wanted)


def _diagonals(x: Tensor, labels: list[Label]) -> _Operand:
    """The operand with one axis for each label: a repeated label takes the diagonal."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [at for at, label in enumerate(labels) if label == repeated[0]][:2]
        x = _with_equal(x, sizes(x)[first], sizes(x)[second])
        x = diagonal(moveaxis(x, (first, second), (-2, -1)))
        labels = [x for at, x in enumerate(labels) if at not in (first, second)] + repeated[:1]
    return _Operand(x, labels)


def _with_equal(x: Tensor, first: SizeLike, second: SizeLike, broadcasts: bool = False) -> Tensor:
    if same_size(first, second):
        return x
    fits = (first == second) | (first == 1) | (second == 1) if broadcasts else first == second
    return demand(fits, x, "one label has the sizes {} and {}", first, second)


def _summed(x: _Operand, kept: Sequence[Label]) -> _Operand:
    axes = tuple(at for at, label in enumerate(x.labels) if label not in kept)
    if not axes:
        return x
    total = reduce(x.tensor, "max" if is_bool(x.tensor.dtype) else "sum", axes)
    return _Operand(total, [label for label in x.labels if label in kept])


def _product(a: _Operand, b: _Operand, kept: list[Label], broadcasts: bool) -> _Operand:
    a, b = _summed(a, kept + b.labels), _summed(b, kept + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    for label in shared:
        may_broadcast = broadcasts or isinstance(label, int)
        a = _Operand(_with_equal(a.tensor, a.size(label), b.size(label), may_broadcast), a.labels)
    batch = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    if broadcasts and summed:
        a, b = _stretched(a, b, summed), _stretched(b, a, summed)
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))

    def as_matrices(x: _Operand, first: list[Label], second: list[Label]) -> Tensor:
        height, width = (product([x.size(label) for label in side]) for side in (first, second))
        return reshape_to(x.ordered(batch + first + second), (*map(x.size, batch), height, width))

    left, right = as_matrices(a, rows, summed), as_matrices(b, summed, columns)
    result = matmul(left, right) if summed else left * right
    shape = (*sizes(result)[:-2], *map(a.size, rows), *map(b.size, columns))
    return _Operand(reshape_to(result, shape), batch + rows + columns)


def _stretched(x: _Operand, other: _Operand, labels: list[Label]) -> _Operand:
    """`x` broadcast to `other` along `labels`, which a matrix product would not do."""
    shape = [other.size(label) if label in labels else 1 for label in x.labels]
    return _Operand(broadcast_to(x.tensor, broadcast_shapes(sizes(x.tensor), shape)), x.labels)
