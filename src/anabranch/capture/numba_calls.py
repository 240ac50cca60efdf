"""Code that was written for Numba. A function under `@njit` is traced from its Python source."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from anabranch.capture.errors import Refusal, as_python
from anabranch.capture.heap import active
from anabranch.capture.objects import is_tuple, lower
from anabranch.capture.values import Array
from anabranch.tracing.tensor import to_tensor


def numpy_type(value: Any) -> Any:
    """NumPy's scalar type for one of Numba's, and anything else as it is."""
    if not type(value).__module__.startswith("numba."):
        return value
    types = sys.modules["numba"].types
    return np.dtype(str(value)).type if isinstance(value, types.Number | types.Boolean) else value


def call_numba(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented for what is an opaque call like any other."""
    numba = sys.modules["numba"]
    if isinstance(fn, numba.core.dispatcher.Dispatcher):
        return _call_jitted(fn, args, kwargs)
    if fn is numba.prange:
        return active.call(range, args, kwargs)
    if fn is numba.literal_unroll:
        return as_python(fn, *args, **kwargs)
    if (scalar_type := numpy_type(fn)) is not fn:
        return active.call(scalar_type, args, kwargs)
    if decorator := _DECORATORS.get(type(fn).__name__):
        raise Refusal(
            f"{active.trace.call_text('this function')} was made by `numba.{decorator}`, which is"
            " not compiled. Write it with a loop under `numba.njit`, or use ab.callback."
        )
    return NotImplemented


_DECORATORS = {
    "DUFunc": "vectorize", "GUFunc": "guvectorize", "StencilFunc": "stencil", "CFunc": "cfunc"
}  # fmt: skip


def _call_jitted(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Declared types convert the numbers that go in and come out, as they do in Numba."""
    if fn.locals:
        raise Refusal(
            f"{fn.__name__} declares `locals` to Numba, which is not compiled. Convert the values"
            " where they are assigned, as in `np.float32(x)`."
        )
    # Numba stops compiling a function once it has compiled the signatures that it was given.
    if fn._can_compile or not fn.nopython_signatures:
        return active.call(fn.py_func, args, kwargs)
    bound = as_python(inspect.signature(fn.py_func).bind, *args, **kwargs)
    bound.apply_defaults()
    given = [_numba_type(fn, value) for value in bound.args]
    signature = fn.typingctx.resolve_overload(fn.__name__, fn.nopython_signatures, given, {})
    if signature is None:
        raise TypeError(f"{fn.__name__} has no signature for ({', '.join(map(str, given))})")
    result = active.call(fn.py_func, tuple(map(_converted, bound.args, signature.args)), {})
    return _converted(result, signature.return_type)


def _numba_type(fn: Any, value: Any) -> Any:
    numba = sys.modules["numba"]
    if is_tuple(value):
        return numba.types.BaseTuple.from_types([_numba_type(fn, x) for x in value], type(value))
    if value is None or isinstance(value, str):
        return numba.typeof(value)
    if not isinstance(value, int | float | complex) and not hasattr(lower(value), "dtype"):
        raise Refusal(
            f"{fn.__name__} declares its types to Numba, and a {type(value).__name__} cannot be"
            " matched with them. Leave the signature out."
        )
    tensor = to_tensor(lower(value))
    element = numba.from_dtype(tensor.dtype)
    is_array = isinstance(value, Array) and tensor.ndim
    return numba.types.Array(element, tensor.ndim, "C") if is_array else element


def _converted(value: Any, declared: Any) -> Any:
    types = sys.modules["numba"].types
    if isinstance(declared, types.Optional) and value is not None:
        declared = declared.type
    if isinstance(declared, types.BaseTuple) and type(value) is tuple:
        return tuple(map(_converted, value, declared))
    scalar_type = numpy_type(declared)
    return value if scalar_type is declared else active.call(scalar_type, (value,), {})
