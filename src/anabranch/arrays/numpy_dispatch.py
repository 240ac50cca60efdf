"""NumPy's functions called on our tensors.

On symbolic tensors a call becomes the matching array function, or is refused by name. On concrete
ones NumPy itself runs, so every function works; only a plain ufunc call stays ours, which makes
`ndarray + Tensor` a Tensor.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anabranch.arrays.numpy.table import implementation_of
from anabranch.ir.types import ALL_DTYPES
from anabranch.tracing.operators import Operators
from anabranch.tracing.recording import name_the_line, recording
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.tensor import Tensor


def _leaves(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _leaves(item)
        else:
            yield item


def _lacks_a_value(x: Any) -> bool:
    if isinstance(x, Tensor):
        return x._array is None
    return isinstance(x, Operators) and (
        is_tracing() or recording.recorder is not None or not hasattr(x, "numpy")
    )


def _to_numpy(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_to_numpy, item))
    return item._as_tensor().numpy() if isinstance(item, Operators) else item


def _run_in_numpy(fn: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(map(_lacks_a_value, _leaves([*args, *kwargs.values()]))):
        error = TypeError(
            f"numpy.{name} cannot write a symbolic tensor into a NumPy array. Write a = a + b in"
            " place of a += b."
            if "out" in kwargs
            else f"numpy.{name} cannot take a symbolic tensor in this way. Use ab functions."
        )
        name_the_line(error)
        raise error
    return fn(*_to_numpy(args), **{key: _to_numpy(value) for key, value in kwargs.items()})


def _is_ours(x: Any) -> bool:
    if type(x) is np.ndarray or isinstance(x, np.generic):
        return x.dtype.newbyteorder("=") in ALL_DTYPES
    return isinstance(x, Operators | int | float | complex | list | tuple)


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    ours = implementation_of(ufunc) if method == "__call__" else None
    if ours and not kwargs and all(map(_is_ours, inputs)):
        return ours(*inputs)
    if method == "at" and isinstance(inputs[0], Operators):  # it ignores that a view is read-only
        raise TypeError("a tensor never changes. Write x = x.at[index].add(value).")
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return _run_in_numpy(getattr(ufunc, method), name, inputs, kwargs)


def call_function(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    symbolic = any(map(_lacks_a_value, _leaves([*args, *kwargs.values()])))
    if symbolic and "out" not in kwargs and (ours := implementation_of(fn)):
        return ours(*args, **kwargs)
    return _run_in_numpy(getattr(fn, "_implementation", fn), fn.__name__, args, kwargs)
