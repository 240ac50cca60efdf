"""Python's operators and NumPy's methods, for tensors and for what stands in for one."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import numpy_dispatch
from anabranch.arrays.dtypes import API_VERSIONS
from anabranch.arrays.host import At
from anabranch.arrays.numpy.table import method_of
from anabranch.ir.types import is_integer
from anabranch.tracing.operators import Operators, methods_of
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.tensor import Tensor


def _is_operand(x: Any) -> bool:
    return isinstance(x, Operators | int | float | complex | list | tuple | range) or hasattr(
        x, "__array__"
    )


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Any, other: Any) -> Tensor:
        if not _is_operand(other):
            return NotImplemented
        fn = getattr(xp, name)
        return fn(other, self) if reflected else fn(self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return _operator(name), _operator(name, reflected=True)


def _times(reflected: bool) -> Callable[[Any, Any], Any]:
    """`[0.0] * n` repeats the list, as it does for a Python or a NumPy integer."""
    multiply = _operator("multiply", reflected)

    def method(self: Any, other: Any) -> Any:
        is_count = isinstance(other, list | tuple) and self.shape == () and is_integer(self.dtype)
        if not (is_count and (reflected or getattr(self, "_weak", False))):
            return multiply(self, other)
        count = self._as_tensor()._array
        if count is None:
            raise TypeError(
                f"a {type(other).__name__} cannot be repeated a number of times that is known only"
                " at run time. Make a tensor with ab.zeros, ab.full or ab.tile, or name the count"
                " in static_argnames."
            )
        return other * int(count)

    return method


def _equality(name: str) -> Callable[[Any, Any], Any]:
    """What Python makes of NotImplemented here is "unequal", and not an error."""
    compare = _operator(name)

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, numbers.Number) and not _is_operand(other):
            raise TypeError(f"a tensor cannot be compared with a {type(other).__name__}")
        stands_for_a_number = getattr(self, "_weak", False) and is_tracing()
        if not (stands_for_a_number and isinstance(other, list | tuple | range)):
            return compare(self, other)
        if isinstance(other, list) and other:
            raise TypeError(
                "a Python number never equals a list, but a tensor is compared with its items."
                " Write np.array([...]) for that, or use `in`."
            )
        return NotImplemented

    return method


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        return getattr(xp, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"The same as ab.{name}."
    return method


def _numpy_method(name: str) -> Callable[..., Tensor]:
    """A method whose arguments are NumPy's where those differ from the standard's."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        ours = method_of(name)
        assert ours is not None
        return ours(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As numpy.{name}."
    return method


def _whole(rounded: Tensor) -> Any:
    """What `round` and `math.floor` give: a Python int, or the tensor that stands for one."""
    if rounded.ndim:
        raise TypeError(
            f"expected a scalar, found shape {rounded.shape}. Use ab.round or ab.floor."
        )
    return xp.whole_number(rounded) if rounded._array is None else int(rounded)


def _unpacked(entries: tuple[Any, ...]) -> Any:
    return entries[0] if len(entries) == 1 else entries


@methods_of(Operators)
class _Methods(Operators):
    __slots__ = ()

    _stack = staticmethod(xp.stack)
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _times(reflected=False), _times(reflected=True)
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _equality("equal")  # type: ignore[assignment]
    __ne__ = _equality("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __neg__ = _method("negative")
    __pos__ = _method("positive")
    __abs__ = _method("abs")
    __invert__ = _method("bitwise_invert")
    __getitem__ = _method("getitem")

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    astype = _method("astype")
    clip = _method("clip")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    repeat = _method("repeat")
    round = _method("round")
    squeeze = _method("squeeze")
    sum = _method("sum")
    take = _method("take")
    copy = _numpy_method("copy")
    cumprod = _numpy_method("cumprod")
    cumsum = _numpy_method("cumsum")
    flatten = _numpy_method("ravel")
    ravel = _numpy_method("ravel")
    std = _numpy_method("std")
    swapaxes = _numpy_method("swapaxes")
    var = _numpy_method("var")

    def _known(self, purpose: str) -> np.ndarray[Any, Any]:
        return self._as_tensor()._concrete(purpose)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._as_tensor().numpy(), dtype=dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._known("tell whether it is true"))

    def __int__(self) -> int:
        return int(self._known("convert it to an int"))

    def __float__(self) -> float:
        return float(self._known("convert it to a float"))

    def __complex__(self) -> complex:
        return complex(self._known("convert it to a complex number"))

    def __index__(self) -> int:
        return self._known("use it as an index").__index__()

    def __format__(self, spec: str) -> str:
        return format(self._known("format it"), spec) if spec else str(self)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._known("convert it to a number").item()

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
        return self._known("convert it to a list").tolist()

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is not None:
            return xp.round(self, ndigits)
        return _whole(xp.round(self))

    def __floor__(self) -> Any:
        return _whole(xp.floor(self))

    def __ceil__(self) -> Any:
        return _whole(xp.ceil(self))

    def __trunc__(self) -> Any:
        return _whole(xp.trunc(self))

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a tensor never changes. Write x = x.at[index].set(value).")

    def __len__(self) -> int:
        if self.shape == ():
            raise TypeError("a scalar has no length")
        if self.shape is None or self.shape[0] is None:
            raise TypeError(
                "the length of this tensor is known only at run time. Use ab.shape(x)[0]."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if self.shape and self.shape[0] is None:
            raise TypeError(
                "the length of this tensor is known only at run time, so Python cannot unpack it"
                " or list its items. Use a `for` statement, ab.map_fn or an array function."
            )
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(xp.any(self == item))

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape, given as a tuple or size by size."""
        return xp.reshape(self, _unpacked(shape))

    def transpose(self, *axes: Any) -> Tensor:
        """The tensor with its axes in this order, or reversed."""
        return xp.transpose(self, _unpacked(axes) if axes else None)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return xp.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return xp.matrix_transpose(self)

    @property
    def size(self) -> Any:
        """The number of elements: an int, or a tensor if it is known only at run time."""
        if self.shape is None:
            return None
        return math.prod(xp.shape(self) if None in self.shape else self.shape)

    @property
    def at(self) -> At:
        """`x.at[index].set(value)` is a copy of `x` with `value` at `index`."""
        return At(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"unknown version {api_version!r} of the Array API standard")
        return sys.modules["anabranch"]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return numpy_dispatch.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, fn: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_dispatch.call_function(fn, args, kwargs)
