"""`OpenShape`: a shape that shows None for some sizes, and still knows what they are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

from anabranch.ops import tree
from anabranch.ops.shapes import SizeLike, as_size, same_size
from anabranch.ops.tensor import Tensor, is_symbolic_tensor
from anabranch.ops.tracing import is_tracing


class OpenShape(tuple[int | None, ...]):
    """What `x.shape` is in the user's traced code. Two Nones are not taken for equal sizes."""

    _sizes: tuple[SizeLike, ...]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return open_shape(self._sizes[index])
        return super().__getitem__(index)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, tuple):
            return NotImplemented
        return open_shape(self._sizes + with_real_sizes(other))

    def __radd__(self, other: Any) -> Any:
        return open_shape(other + self._sizes) if isinstance(other, tuple) else NotImplemented

    def __eq__(self, other: object) -> Any:
        """A None that the user wrote asks whether that size is unknown."""
        if not is_tracing() or not isinstance(other, tuple) or len(other) != len(self):
            return super().__eq__(other)
        tests = []
        for shown, size, wanted in zip(self, self._sizes, with_real_sizes(other), strict=True):
            if wanted is None:
                tests.append(shown is None)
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

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def open_shape(sizes: Iterable[Any]) -> tuple[Any, ...]:
    """A plain tuple, unless these are sizes of which some are unknown."""
    entries = tuple(sizes)
    if not all(isinstance(size, int) or _is_integer_scalar(size) for size in entries):
        return entries
    entries = tuple(map(as_size, entries))
    if not any(map(is_symbolic_tensor, entries)):
        return entries
    shape = OpenShape(size if isinstance(size, int) else None for size in entries)
    shape._sizes = entries
    return shape


def _is_integer_scalar(size: Any) -> bool:
    return isinstance(size, Tensor) and size.ndim == 0 and size.dtype.kind == "i"


def with_real_sizes(value: Any) -> Any:
    """An OpenShape with its sizes in place of its Nones, and anything else as it is."""
    return value._sizes if type(value) is OpenShape else value


tree.register(OpenShape, lambda shape: (shape._sizes, None), lambda _, sizes: open_shape(sizes))
