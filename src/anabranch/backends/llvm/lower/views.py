"""Slices, transposes, broadcasts and reshapes, pushed down to an expression's strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from anabranch.analysis.cost import guessed_count
from anabranch.backends.llvm.emit.emitter import Index, Type, Val
from anabranch.backends.llvm.lower.expressions import (
    UNIT,
    ZERO,
    Apply,
    Array,
    Concat,
    Expression,
    Shape,
    Stride,
    Strided,
    dense_strides,
    index_key,
    is_one,
    root_of,
    static_count,
)

E = TypeVar("E", bound=Expression)
# For an axis of a view, the axis of the source that it walks (None for none) and by what step.
Walk = tuple[int | None, Index]
_LONG_SLICE = 128  # a shorter slice of a concatenation, from an unknown start, is not worth cutting


class NeedsMemory(Exception):
    """The view cannot be had without computing the expression first."""


def advanced(source: Strided, index: Sequence[Index]) -> Any:
    """The `base` of the element at `index`."""
    offset: Index = 0
    terms = []
    for at, stride in zip(index, source.strides, strict=True):
        if stride.coefficient and not (isinstance(at, int) and at == 0):
            offset = offset + at * stride.value()
            terms.append((index_key(at), stride.key))
    if not isinstance(source, Array):
        return source.base + offset
    f = source.base.function
    if isinstance(offset, int):
        return shifted_pointer(source.base, offset * source.dtype.itemsize)
    pointer = f.offset(source.base, offset, Type.of(source.dtype))
    if pointer is not source.base:
        f.places[pointer.text] = source.place, source.dtype, *terms
    return pointer


def shifted_pointer(pointer: Val, distance: int) -> Val:
    """`distance` bytes further on, in a way that `root_of` sees through."""
    root, before = root_of(pointer)
    result = pointer.function.offset(root, before + distance) if distance else pointer
    if result is not root:
        pointer.function.shifts[result.text] = root, before + distance
    return result


def _rebuilt(
    root: E,
    shape: Shape,
    strided: Callable[[Strided], Expression],
    concat: Callable[[Concat], Expression],
) -> E:
    done: dict[Expression, Any] = {}

    def visit(expression: Expression) -> Any:
        if expression not in done:
            if isinstance(expression, Strided):
                done[expression] = strided(expression)
            elif isinstance(expression, Concat):
                done[expression] = concat(expression)
            elif isinstance(expression, Apply):
                arguments = tuple(map(visit, expression.arguments))
                done[expression] = replace(expression, shape=shape, arguments=arguments)
            else:
                done[expression] = replace(expression, shape=shape)
        return done[expression]

    return visit(root)


def view(source: E, shape: Shape, walks: Sequence[Walk], starts: Sequence[Index] = ()) -> E:
    """The elements at `starts` plus, for each axis of `shape`, its index times its walk."""
    starts = starts or [0] * len(source.shape)

    def strided(old: Strided) -> Expression:
        strides = tuple(ZERO if axis is None else old.strides[axis] * step for axis, step in walks)
        return replace(old, shape=shape, base=advanced(old, starts), strides=strides)

    def piece(old: Concat, part: Expression, along: Any, first: Index, length: Index) -> Any:
        part_shape = tuple(length if at in along else size for at, size in enumerate(shape))
        part_starts = [first if at == old.axis else start for at, start in enumerate(starts)]
        return view(part, part_shape, walks, part_starts)

    def concat(old: Concat) -> Expression:
        along = [at for at, (axis, _) in enumerate(walks) if axis == old.axis]
        first, length = starts[old.axis], shape[along[0]] if along else 1
        if len(along) > 1 or (along and not is_one(length) and not is_one(walks[along[0]][1])):
            raise NeedsMemory
        if not old.is_static:
            if not along or not _same(first, 0) or not _same(length, old.shape[old.axis]):
                raise NeedsMemory
            parts = [piece(old, part, along, 0, part.shape[old.axis]) for part in old.parts]
            return replace(old, shape=shape, axis=along[0], parts=tuple(parts))
        if (
            isinstance(first, Val)
            and guessed_count([length]) >= _LONG_SLICE
            and not has_other_cuts()
        ):
            return shifted(old, along, first, length)
        if not isinstance(first, int) or not isinstance(length, int):
            raise NeedsMemory
        if length == 0 or not 0 <= first <= old.edges[-1] - length:  # a check refuses the second
            raise NeedsMemory
        bounds = [(max(a, first), min(b, first + length), a, part) for a, b, part in old.spans()]
        parts = [
            piece(old, p, along, low - a, high - low) for low, high, a, p in bounds if low < high
        ]
        return parts[0] if len(parts) == 1 else Concat.of(shape, along[0], parts)

    def has_other_cuts() -> bool:
        return sum(isinstance(part, Concat) for part in source.walk()) > 1

    def shifted(old: Concat, along: list[int], first: Val, length: Index) -> Concat:
        f = first.function
        inner = [f.minimum(f.maximum(edge - first, 0), length) for edge in old.edges[1:-1]]
        edges = (0, *inner, length)
        parts = [
            piece(old, part, along, first + low - start, high - low)
            for (start, _, part), low, high in zip(old.spans(), edges, edges[1:], strict=False)
        ]
        return Concat(old.dtype, shape, along[0], tuple(parts), edges)

    return _rebuilt(source, shape, strided, concat)


def box(source: E, starts: Sequence[Index], shape: Shape, steps: Sequence[int] = ()) -> E:
    return view(source, shape, list(enumerate(steps or [1] * len(shape))), starts)


def transposed(source: E, axes: Sequence[int]) -> E:
    return view(source, tuple(source.shape[axis] for axis in axes), [(axis, 1) for axis in axes])


def picked(source: E, index: Sequence[Index]) -> E:
    """source[index], for the leading axes."""
    rest = range(len(index), len(source.shape))
    starts = [*index, *[0] * len(rest)]
    return view(source, source.shape[len(index) :], [(axis, 1) for axis in rest], starts)


def spread(source: E, shape: Shape, new_axes: Sequence[int]) -> E:
    """`source` repeated along `new_axes` of `shape`."""
    old = iter(range(len(source.shape)))
    return view(
        source, shape, [(None if at in new_axes else next(old), 1) for at in range(len(shape))]
    )


def reshaped(source: E, shape: Shape) -> E:
    """The same elements in row-major order. The counts must be equal."""
    old = [axis for axis, size in enumerate(source.shape) if not is_one(size)]
    new = [axis for axis, size in enumerate(shape) if not is_one(size)]
    if len(old) == len(new) and (
        len(old) <= 1
        or all(_same(source.shape[a], shape[b]) for a, b in zip(old, new, strict=True))
    ):
        walked = dict(zip(new, old, strict=True))
        return view(source, shape, [(walked.get(axis), 1) for axis in range(len(shape))])

    def strided(old: Strided) -> Expression:
        return replace(old, shape=shape, strides=_regrouped(old, shape))

    def concat(old: Concat) -> Expression:
        raise NeedsMemory

    return _rebuilt(source, shape, strided, concat)


def _same(first: Index, second: Index) -> bool:
    return first is second or (
        isinstance(first, int) and isinstance(second, int) and first == second
    )


def _regrouped(old: Strided, shape: Shape) -> tuple[Stride, ...]:
    if old.is_dense or static_count(shape) == 0:
        return dense_strides(shape)
    # Runs of axes that are evenly spaced, innermost first, as (elements, stride).
    runs: list[tuple[Stride, Stride, Stride]] = []
    for size, stride in zip(reversed(old.shape), reversed(old.strides), strict=True):
        if is_one(size):
            continue
        if runs and runs[-1][2].key == stride.key:
            runs[-1] = runs[-1][0] * size, runs[-1][1], stride * size
        else:
            runs.append((UNIT * size, stride, stride * size))
    strides, covered, stride = [], UNIT, ZERO
    for size in reversed(shape):
        if covered is UNIT and runs:
            stride = runs[0][1]
        strides.append(stride)
        covered, stride = covered * size, stride * size
        if len(runs) > 1 and covered.key == runs[0][0].key:
            runs, covered = runs[1:], UNIT
    if len(runs) > 1:
        raise NeedsMemory
    return tuple(reversed(strides))
