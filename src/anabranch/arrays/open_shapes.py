"""Shapes that show None for some sizes, and still know what those are."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from anabranch.arrays.effects import check
from anabranch.ir.types import is_signed
from anabranch.support import tree
from anabranch.tracing.scopes import PACKAGE_FOLDER, is_tracing
from anabranch.tracing.shapes import SizeLike, as_size, same_size, sizes
from anabranch.tracing.tensor import Tensor, is_symbolic_tensor

_FOUND_TOO_LATE = (
    "a shape's count and index see only the sizes that are known when compiling, but another one"
    " is {} too. Compare the sizes with ==."
)


class OpenSize(Tensor):
    """An entry of a shape, in the place of a None."""

    __slots__ = ()


class OpenShape(tuple[int | None, ...]):
    """What `x.shape` is in the user's traced code. Two Nones are not taken for equal sizes."""

    _sizes: tuple[SizeLike, ...]

    @classmethod
    def of(cls, sizes: Iterable[Any]) -> tuple[Any, ...]:
        """A plain tuple, unless these are sizes of which some are unknown."""
        entries = tuple(sizes)
        if not all(isinstance(size, int) or _is_integer_scalar(size) for size in entries):
            return entries
        entries = tuple(map(as_size, entries))
        if not any(map(is_symbolic_tensor, entries)):
            return entries
        shape = cls(size if isinstance(size, int) else None for size in entries)
        shape._sizes = tuple(map(_as_entry, entries))
        return shape

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.of(self._sizes[index])
        return super().__getitem__(index)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, tuple):
            return NotImplemented
        return self.of(self._sizes + with_real_sizes(other))

    def __radd__(self, other: Any) -> Any:
        return self.of(other + self._sizes) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return self.of(self._sizes * count)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> Any:
        """A None that the user wrote asks whether that size is unknown."""
        if not is_tracing() or not isinstance(other, tuple) or len(other) != len(self):
            return super().__eq__(other)
        tests = []
        for size, wanted in zip(self._sizes, with_real_sizes(other), strict=True):
            if wanted is None:
                tests.append(not isinstance(size, int))
            elif not (isinstance(wanted, int | Tensor) and same_size(size, wanted)):
                tests.append(size == wanted)
        if any(test is False for test in tests):
            return False
        tests = [test for test in tests if test is not True]
        return functools.reduce(operator.and_, tests) if tests else True

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return ~equal if isinstance(equal, Tensor) else not equal

    __hash__ = tuple.__hash__

    def count(self, value: Any) -> int:
        self._rule_out(value, slice(None))
        return super().count(value)

    def index(self, value: Any, start: Any = 0, stop: Any = sys.maxsize) -> int:
        found = super().index(value, start, stop)
        self._rule_out(value, slice(start, found))
        return found

    def _rule_out(self, value: Any, searched: slice) -> None:
        """A search gives a plain int, which may serve as an axis. So a run has to confirm it."""
        for size in self._sizes[searched] if is_tracing() and value is not None else ():
            if not isinstance(size, int):
                check(size != value, _FOUND_TOO_LATE, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(super().__iter__()),)


class LiveShape(OpenShape):
    """Under a trace its entries are the sizes. For code whose tests for None are rewritten."""

    def __getitem__(self, index: Any) -> Any:
        is_live = is_tracing() and not isinstance(index, slice)
        return self._sizes[index] if is_live else super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sizes) if is_tracing() else super().__iter__()


def _is_integer_scalar(size: Any) -> bool:
    return isinstance(size, Tensor) and size.ndim == 0 and is_signed(size.dtype)


def _as_entry(size: SizeLike) -> SizeLike:
    if isinstance(size, int):
        return size
    entry = object.__new__(OpenSize)
    entry._array, entry._value, entry._weak = None, size._value, True
    return entry


def shape_for(reader: FrameType, x: Any, shape: tuple[int | None, ...]) -> tuple[Any, ...]:
    """Our own code asks what is known when compiling. Any other means the sizes themselves."""
    is_ours = reader.f_code.co_filename.startswith(PACKAGE_FOLDER)
    return shape if is_ours or not is_tracing() else OpenShape.of(sizes(x))


def with_real_sizes(value: Any) -> Any:
    """An OpenShape with its sizes in place of its Nones, and anything else as it is."""
    return value._sizes if isinstance(value, OpenShape) else value


def _register(kind: type[OpenShape]) -> None:
    tree.register(kind, lambda shape: (shape._sizes, None), lambda _, sizes: kind.of(sizes))


_register(OpenShape)
_register(LiveShape)
