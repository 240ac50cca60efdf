"""Einsum of one or two operands, as at most one batched matrix product."""

import re
from dataclasses import dataclass

from anabranch import arrays as xp
from anabranch.arrays.arguments import product
from anabranch.importers.tensorflow.ops.common import ensure, expect
from anabranch.importers.tensorflow.ops.matrices import diagonal_matrix, matrix_diagonal
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

# An axis under `...` is labelled by its distance from the last of them.
Label = str | int

_TERM = re.compile(r"([^.,>-]*)(\.\.\.)?([^.,>-]*)")


@dataclass(frozen=True)
class _Labelled:
    tensor: Tensor
    labels: list[Label]

    def size(self, label: Label) -> int | Tensor:
        return sizes(self.tensor)[self.labels.index(label)] if label in self.labels else 1

    def ordered(self, labels: list[Label]) -> Tensor:
        order = tuple(self.labels.index(label) for label in labels if label in self.labels)
        return xp.permute_dims(self.tensor, order)


@op("Einsum", "inputs: N*T -> output: T")
def einsum(inputs: list[Tensor], *, equation: str) -> Tensor:
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    expect(bool(arrow) and len(terms) == len(inputs) <= 2, f"cannot read the equation {equation!r}")
    operands = [_label(x, term) for x, term in zip(inputs, terms, strict=True)]
    seen = [label for operand in operands for label in operand.labels]
    unnamed = len({label for label in seen if isinstance(label, int)})
    expect("..." in right or not unnamed, f"the result of {equation!r} needs '...'")
    wanted = _labels(right, unnamed)
    expect(set(wanted) <= set(seen), f"the result of {equation!r} has a label that no input has")
    operands = [
        _sum_out(operand, [x for x in operand.labels if x not in wanted and seen.count(x) == 1])
        for operand in operands
    ]
    result = operands[0] if len(operands) == 1 else _contract(*operands, wanted=wanted)
    return _spread(result, wanted)


def _labels(term: str, unnamed: int) -> list[Label]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise ValueError(f"cannot read the subscripts {term!r}")
    before, dots, after = match.groups()
    return [*before, *(range(unnamed, 0, -1) if dots else ()), *after]


def _label(x: Tensor, term: str) -> _Labelled:
    """The operand with one axis a label: a repeated label takes the diagonal."""
    labels = _labels(term, x.ndim - len(term.replace(".", "")))
    expect(len(labels) == x.ndim, f"the subscripts {term!r} do not fit rank {x.ndim}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [i for i, label in enumerate(labels) if label == repeated[0]][:2]
        x = _ensure_equal(x, sizes(x)[first], sizes(x)[second])
        x = matrix_diagonal(xp.moveaxis(x, (first, second), (-2, -1)))
        labels = [
            *(label for i, label in enumerate(labels) if i not in (first, second)),
            repeated[0],
        ]
    return _Labelled(x, labels)


def _ensure_equal(x: Tensor, first: int | Tensor, second: int | Tensor) -> Tensor:
    return ensure(first == second, x, "one label has the sizes {} and {}", first, second)


def _sum_out(operand: _Labelled, labels: list[Label]) -> _Labelled:
    if not labels:
        return operand
    axes = tuple(operand.labels.index(label) for label in labels)
    total = xp.sum(operand.tensor, axis=axes, dtype=operand.tensor.dtype)
    return _Labelled(total, [label for label in operand.labels if label not in labels])


def _contract(a: _Labelled, b: _Labelled, *, wanted: list[Label]) -> _Labelled:
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in wanted]
    summed = [label for label in shared if label not in wanted]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))

    def as_matrices(x: _Labelled, first: list[Label], second: list[Label]) -> Tensor:
        height, width = (product([x.size(label) for label in side]) for side in (first, second))
        return xp.reshape(x.ordered(batch + first + second), (*map(x.size, batch), height, width))

    left, right = as_matrices(a, rows, summed), as_matrices(b, summed, columns)
    for label in shared:
        if isinstance(label, str):  # only axes under `...` broadcast
            left = _ensure_equal(left, a.size(label), b.size(label))
    result = left @ right if summed else left * right
    shape = (*sizes(result)[:-2], *map(a.size, rows), *map(b.size, columns))
    return _Labelled(xp.reshape(result, shape), batch + rows + columns)


def _spread(result: _Labelled, wanted: list[Label]) -> Tensor:
    """Orders the axes. A label that the result repeats becomes a diagonal."""
    distinct = list(dict.fromkeys(wanted))
    x = result.ordered(distinct)
    for position, label in enumerate(wanted):
        first = wanted.index(label)
        if first != position:
            x = xp.moveaxis(diagonal_matrix(xp.moveaxis(x, first, -1)), (-2, -1), (first, position))
    return x
