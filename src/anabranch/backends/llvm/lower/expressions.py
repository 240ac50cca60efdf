"""Tensors while code is generated: views of memory, and computations not yet done.

An expression never fails and has no effect, so it may be computed late, in part or not at all.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from anabranch.analysis.cost import guessed_count
from anabranch.backends.llvm.emit.emitter import Index, Val, as_multiple

Shape = tuple[Index, ...]
_SHORT_ROW_BYTES = 56


def index_key(index: Index) -> Hashable:
    """Equal keys mean equal numbers. Comparing two Vals would emit an instruction."""
    return index if isinstance(index, int) else index.text


def shape_key(shape: Sequence[Index]) -> tuple[Hashable, ...]:
    return tuple(map(index_key, shape))


def root_of(pointer: Val) -> tuple[Val, int]:
    """The pointer that it is a known number of bytes from, and that number."""
    return pointer.function.shifts.get(pointer.text, (pointer, 0))


def is_one(size: Index) -> bool:
    return isinstance(size, int) and size == 1


def count(shape: Sequence[Index]) -> Index:
    """The numbers come last, so that equal products are the same value."""
    number = 1
    product: Index = 1
    for size in shape:
        if isinstance(size, Val):
            size, times = as_multiple(size)
            product, number = size * product, number * times
        else:
            number *= size
    return product * number


def static_count(shape: Sequence[Index]) -> int | None:
    sizes = [size for size in shape if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None


class Stride:
    """A number of elements, kept as a product so that equal run-time strides can be recognised."""

    __slots__ = ("coefficient", "factors", "key")

    def __init__(self, coefficient: int, factors: Sequence[Val] = ()) -> None:
        self.coefficient = coefficient
        self.factors = tuple(sorted(factors, key=lambda factor: factor.text)) if coefficient else ()
        self.key = (coefficient, *(factor.text for factor in self.factors))

    def __mul__(self, size: Index) -> Stride:
        if isinstance(size, int):
            return self if size == 1 else Stride(self.coefficient * size, self.factors)
        return Stride(self.coefficient, (*self.factors, size))

    @property
    def known(self) -> int | None:
        return None if self.factors else self.coefficient

    def value(self) -> Index:
        return count([self.coefficient, *self.factors])


ZERO, UNIT = Stride(0), Stride(1)


def dense_strides(shape: Shape) -> tuple[Stride, ...]:
    strides, stride = [], UNIT
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


@dataclass(eq=False)
class Storage:
    """A piece of memory. `owner` is its counted heap block; without one it is on the stack, or it
    outlives the call. `unshared` says that the block is known to have no other reference. Such
    a block may still be the caller's buffer for one of the parameters `donors`."""

    owner: Val | None = None
    on_stack: bool = False
    unshared: bool = False
    donors: frozenset[int] = frozenset()


@dataclass(eq=False)
class Expression:
    dtype: np.dtype[Any]
    shape: Shape

    def operands(self) -> Sequence[Expression]:
        return ()

    @cached_property
    def _below(self) -> dict[Expression, None]:
        found = dict.fromkeys(self.operands())
        for operand in self.operands():
            found |= operand._below
        return found

    @cached_property
    def _arrays_below(self) -> dict[Array, None]:
        return {array: None for operand in self.operands() for array in operand.arrays()}

    @cached_property
    def is_joined(self) -> bool:
        """Whether a concatenation is part of it."""
        return isinstance(self, Concat) or any(operand.is_joined for operand in self.operands())

    def walk(self) -> list[Expression]:
        """This expression and each one inside it, once."""
        return [self, *self._below]

    def arrays(self) -> list[Array]:
        return [self] if isinstance(self, Array) else list(self._arrays_below)


@dataclass(eq=False)
class Splat(Expression):
    """One scalar everywhere."""

    value: Val


@dataclass(eq=False)
class Strided(Expression):
    """`base` plus the sum of each index times its stride."""

    base: Any
    strides: tuple[Stride, ...]

    @property
    def place(self) -> Hashable:
        return index_key(self.base)

    @cached_property
    def key(self) -> Hashable:
        """Equal for two of one shape that have the same element at every index."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self.place, *(stride.key for size, stride in pairs if not is_one(size))

    @property
    def is_dense(self) -> bool:
        return self.key == replace(self, strides=dense_strides(self.shape)).key


@dataclass(eq=False)
class Ramp(Strided):
    """Integers that are their own address: `iota` and its views."""


@dataclass(eq=False)
class Array(Strided):
    """Elements in memory, from the pointer `base`. `cut_by` is the slice that they lie within."""

    storage: Storage
    cut_by: Any = None

    @property
    def place(self) -> Hashable:
        """Equal for pointers that were computed alike."""
        root, distance = root_of(self.base)
        return root.function.places.get(root.text, root.text), distance


@dataclass(eq=False)
class Address(Array):
    """The pointer itself at every index, for an operation that looks things up from there."""

    @property
    def place(self) -> Hashable:
        return "address", super().place


@dataclass(eq=False)
class Apply(Expression):
    """`operation(*vectors)` on operands of this shape. `cost` is in simple instructions."""

    operation: Callable[..., Val]
    arguments: tuple[Expression, ...]
    cost: int = 1
    origin: str = ""  # in profiled code

    def operands(self) -> Sequence[Expression]:
        return self.arguments


@dataclass(eq=False)
class Concat(Expression):
    """Parts along `axis`, each from its entry in `edges` to the next.

    Edges that are not known cannot be ordered against others, so an expression that has them has
    no other cut along that axis.
    """

    axis: int
    parts: tuple[Expression, ...]
    edges: tuple[Any, ...]

    @staticmethod
    def of(shape: Shape, axis: int, parts: Sequence[Expression]) -> Concat:
        edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
        return Concat(parts[0].dtype, shape, axis, tuple(parts), tuple(edges))

    @property
    def is_static(self) -> bool:
        return all(isinstance(edge, int) for edge in self.edges)

    def operands(self) -> Sequence[Expression]:
        return self.parts

    def spans(self) -> Iterator[tuple[Any, Any, Expression]]:
        return zip(self.edges, self.edges[1:], self.parts, strict=False)


@dataclass(eq=False)
class ListRef:
    """A list, which is one heap block."""

    storage: Storage


Handle = Val | Expression | ListRef


def storages(handle: Handle) -> list[Storage]:
    if isinstance(handle, Val):
        return []
    if isinstance(handle, Array | ListRef):
        return [handle.storage]
    return list(dict.fromkeys(array.storage for array in handle.arrays()))


def cost(*expressions: Expression) -> int:
    """Roughly the instructions for one vector of elements of each."""
    parts = {part for expression in expressions for part in expression.walk()}
    return sum(part.cost if isinstance(part, Apply) else 1 for part in parts)


def distinct_cost(expression: Expression) -> int:
    """Like `cost`, but parts that compute the same from the same places count once."""
    numbers: dict[Hashable, tuple[int, int]] = {}  # for each distinct part, a number and its cost

    @cache
    def number(part: Expression) -> int:
        key: Hashable = part
        if isinstance(part, Apply):
            key = part.operation, *map(number, part.arguments)
        elif isinstance(part, Strided):
            key = part.dtype, part.key
        own = part.cost if isinstance(part, Apply) else cost(part) * (not isinstance(part, Splat))
        return numbers.setdefault(key, (len(numbers), own))[0]

    number(expression)
    return sum(own for _, own in numbers.values())


def cuts(expression: Expression) -> dict[tuple[int, Hashable], Index]:
    """The places where concatenated parts meet, by axis and key."""
    found: dict[tuple[int, Hashable], Index] = {}
    if not expression.is_joined:
        return found
    pending, seen = [expression], {expression}
    while pending:
        part = pending.pop()
        if not isinstance(part, Concat):
            fresh = [operand for operand in dict.fromkeys(part.operands()) if operand not in seen]
            seen.update(fresh)
            pending += fresh
            continue
        for number, (start, _, piece) in enumerate(part.spans()):
            if number:
                found[part.axis, index_key(start)] = start
            for (axis, _), at in cuts(piece).items():
                at = at + start if axis == part.axis else at
                found[axis, index_key(at)] = at
    return found


def is_interleaved(expression: Expression) -> bool:
    """Whether it is many short rows in memory, such as points in space, which fill no vector."""
    *rows, last = expression.shape or (1,)
    is_short = isinstance(last, int) and 1 < last <= _SHORT_ROW_BYTES // max(
        expression.dtype.itemsize, 4
    )
    return is_short and guessed_count(rows) >= 16 and bool(expression.arrays())


def has_unknown_cuts(expression: Expression) -> bool:
    return any(isinstance(part, Concat) and not part.is_static for part in expression.walk())


class Transplant:
    """Copies handles into another function, given how to bring each register there."""

    def __init__(self, bring: Callable[[Val], Val], *, owners: bool) -> None:
        """Without `owners`, the memory looks as if it outlived the call."""
        self.bring = bring
        self.owners = owners
        self.copies: dict[Any, Any] = {}

    def index(self, index: Index) -> Index:
        return index if isinstance(index, int) else self.bring(index)

    def storage(self, storage: Storage) -> Storage:
        if storage not in self.copies:
            if self.owners and storage.owner is not None:
                self.copies[storage] = replace(storage, owner=self.bring(storage.owner))
                storage.unshared = False  # the other function may share it
            else:
                self.copies[storage] = Storage(on_stack=storage.on_stack)
        return self.copies[storage]

    def __call__(self, handle: Any) -> Any:
        if isinstance(handle, Val):
            return self.bring(handle)
        if handle not in self.copies:
            self.copies[handle] = replace(handle, **self._fields(handle))
        return self.copies[handle]

    def _fields(self, handle: Expression | ListRef) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if isinstance(handle, Expression):
            fields["shape"] = tuple(map(self.index, handle.shape))
        if isinstance(handle, Strided):
            fields["base"] = self.index(handle.base)
            fields["strides"] = tuple(
                Stride(stride.coefficient, [*map(self.bring, stride.factors)])
                for stride in handle.strides
            )
        if isinstance(handle, Array | ListRef):
            fields["storage"] = self.storage(handle.storage)
        elif isinstance(handle, Splat):
            fields["value"] = self.bring(handle.value)
        elif isinstance(handle, Apply):
            fields["arguments"] = tuple(map(self, handle.arguments))
        elif isinstance(handle, Concat):
            fields["parts"] = tuple(map(self, handle.parts))
            fields["edges"] = tuple(map(self.index, handle.edges))
        return fields
