"""The types of IR values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
INTEGERS = tuple(np.dtype(f"{kind}{width}") for kind in "iu" for width in (1, 2, 4, 8))
FLOATS = (FLOAT32, FLOAT64)
NUMBERS = INTEGERS + FLOATS
DTYPES = (BOOL, *NUMBERS)  # those that engines compute in
COMPLEX64, COMPLEX128 = COMPLEXES = np.dtype(np.complex64), np.dtype(np.complex128)
EMULATED = frozenset((FLOAT16, *COMPLEXES))
ALL_DTYPES = (*DTYPES, FLOAT16, *COMPLEXES)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is a real floating-point type."""
    return dtype.kind == "f"


def is_complex(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc"


def real_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def complex_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest complex dtype that holds a float one."""
    return np.promote_types(dtype, COMPLEX64)


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu"


def is_signed(dtype: np.dtype[Any]) -> bool:
    """Whether it is a signed integer type."""
    return dtype.kind == "i"


def is_unsigned(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "u"


def is_bool(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "b"


def is_exact(dtype: np.dtype[Any]) -> bool:
    """Whether it is bool or an integer type: one that never rounds, and has no NaN."""
    return dtype.kind in "biu"


class Size:
    """A size known only at run time. Axes that share a Size are equally long.

    `scope` is the tracing scope in which the size first exists; outside it, the size means nothing.
    `integer` is an SSA value that holds the size, once there is one. Until then it can be read
    from `holder`, the first tensor that had it.
    """

    __slots__ = ("holder", "integer", "scope")

    def __init__(self, scope: Any, integer: Any = None) -> None:
        self.scope = scope
        self.integer = integer
        self.holder: Any = None

    def __repr__(self) -> str:
        return "?"


# None is a size that equals no other. A list's elements may keep it; a value gets a new Size.
Extent = int | Size | None


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: np.dtype[Any]
    shape: tuple[Extent, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def known_shape(self) -> tuple[int | None, ...]:
        return tuple([size if isinstance(size, int) else None for size in self.shape])

    @property
    def count(self) -> int | None:
        """The number of elements, if every size is known."""
        count = 1
        for size in self.shape:
            if not isinstance(size, int):
                return None
            count *= size
        return count

    def __str__(self) -> str:
        sizes = ",".join(str(size) if isinstance(size, int) else "?" for size in self.shape)
        return f"{self.dtype}[{sizes}]"


@dataclass(frozen=True, slots=True)
class ListType:
    """A growable list. `element` is None until something is written."""

    element: Type | None = None

    def __str__(self) -> str:
        return f"list<{self.element or ''}>"


Type = TensorType | ListType
INDEX = TensorType(INT64, ())
PREDICATE = TensorType(BOOL, ())


def join(first: Type, second: Type) -> Type | None:
    """The narrowest type that holds both, or None if they differ in more than sizes."""
    if isinstance(first, TensorType) and isinstance(second, TensorType):
        if first.dtype != second.dtype or first.rank != second.rank:
            return None
        pairs = zip(first.shape, second.shape, strict=True)
        return TensorType(first.dtype, tuple(a if a == b else None for a, b in pairs))
    if isinstance(first, ListType) and isinstance(second, ListType):
        if first.element is None or second.element is None:
            return ListType(first.element or second.element)
        element = join(first.element, second.element)
        return element and ListType(element)
    return None


def forget_sizes(type_: Type, forget: Callable[[Size], bool] = lambda size: True) -> Type:
    """`type_` with None in place of each Size that `forget` picks."""
    if isinstance(type_, ListType):
        return ListType(type_.element and forget_sizes(type_.element, forget))
    shape = tuple(None if isinstance(s, Size) and forget(s) else s for s in type_.shape)
    return TensorType(type_.dtype, shape)


def common_size(first: Extent, second: Extent) -> Extent:
    """The better known of two sizes that have to be equal. The engines check unknown ones."""
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise ValueError(f"sizes {first} and {second} do not match")
    return second if isinstance(second, int) or first is None else first


def common_shape(first: tuple[Extent, ...], second: tuple[Extent, ...]) -> tuple[Extent, ...]:
    if first == second:
        return first
    try:
        return tuple(common_size(a, b) for a, b in zip(first, second, strict=True))
    except ValueError:
        raise ValueError(f"shapes {first} and {second} do not match") from None
