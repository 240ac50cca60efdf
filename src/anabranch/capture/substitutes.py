"""Built-in functions and `math`, for symbolic arguments. On plain ones they are Python's own."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from anabranch import arrays
from anabranch.arrays.effects import require
from anabranch.arrays.open_shapes import OpenShape
from anabranch.capture.activity import ITERATOR_USE, Refusal, about_to_change, activity, is_symbolic
from anabranch.capture.branches import choose, not_, truth
from anabranch.capture.containers import holds_symbolic
from anabranch.capture.iterables import Range, range_
from anabranch.capture.text import formatting, print_
from anabranch.ir.types import DTYPES, FLOAT64, INT64, is_float
from anabranch.support import tree
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

Function = Callable[..., Any]
SUBSTITUTES: dict[Any, Function] = {range: range_, print: print_}
SUBSTITUTES |= {function: formatting(function) for function in (str, repr, format)}


def _for_symbolic(original: Function) -> Callable[[Function], Function]:
    """Registers what to call in place of `original` if an argument is symbolic."""

    def register(symbolic: Function) -> Function:
        def substitute(*args: Any, **kwargs: Any) -> Any:
            return (symbolic if any(map(is_symbolic, args)) else original)(*args, **kwargs)

        SUBSTITUTES[original] = substitute
        return symbolic

    return register


def _scalar(value: Any) -> Tensor:
    tensor = to_tensor(value)
    if any(size != 1 for size in tensor.shape):
        raise TypeError(f"expected a scalar, found shape {tensor.shape}. Use ab's array functions.")
    return reshape_to(tensor, ()) if tensor.ndim else tensor


def _python(value: Any) -> Any:
    """A Python number is weak."""
    return value if isinstance(value, bool) else with_weakness(to_tensor(value), True)


@_for_symbolic(float)
def _float(value: Any) -> Tensor:
    return _python(arrays.astype(_scalar(value), FLOAT64))


@_for_symbolic(int)
def _int(value: Any) -> Tensor:
    return arrays.whole_number(_scalar(value))


@_for_symbolic(round)
def _round(value: Any, digits: Any = None) -> Tensor:
    if digits is not None:
        raise Refusal("round(x, n) is not compiled. ab.round(x * 10**n) / 10**n comes close.")
    return round(value)


@_for_symbolic(sum)
def _sum(values: Any, start: Any = 0) -> Any:
    if not is_symbolic(values):
        return sum(values, start)
    dtype = arrays.add(start, values.dtype.type()).dtype
    return start + arrays.sum(values, axis=0, dtype=dtype)


@_for_symbolic(pow)
def _pow(base: Any, exponent: Any, modulus: Any = None) -> Any:
    if modulus is not None:
        raise Refusal("pow with a modulus is not compiled. Square and multiply in a loop.")
    return power(base, exponent)


_for_symbolic(bool)(lambda value: _python(truth(value)))
_for_symbolic(operator.not_)(not_)
_for_symbolic(np.isscalar)(lambda value: value.ndim == 0)


def power(base: Any, exponent: Any) -> Any:
    """A power of Python integers with a run-time exponent fails, and does not wrap.

    In `for k in range(100)`, 2**k leaves int64 and 2**-k is a float, so that loop is unrolled.
    """
    if activity.prefers_exact and is_symbolic(exponent):
        is_index = to_tensor(exponent)._weak and exponent.dtype == INT64
        if is_index and isinstance(base, int) and abs(base) > 1:
            raise Refusal(f"a power of {base} may not be an int64. Write {base}.0 for a float.")
    result = base**exponent
    if not (is_symbolic(exponent) and getattr(result, "_weak", False) and result.dtype == INT64):
        return result
    if isinstance(base, int) and abs(base) <= 1:
        return result
    if isinstance(base, int):
        fits = exponent <= max(n for n in range(63) if abs(base) ** n < 2**63)
    else:
        fits = abs(_float(base) ** exponent - _float(result)) < 2.0**63
    message = "{} ** {} outgrows the 64 bits of a compiled integer. Make the base a float."
    return require(fits, result, message, base, exponent, also=OverflowError)


def _for_nested_symbolic(original: Function, symbolic: Function) -> None:
    def substitute(*args: Any, **kwargs: Any) -> Any:
        return (symbolic if holds_symbolic(args) else original)(*args, **kwargs)

    SUBSTITUTES[original] = substitute


# NumPy has no dispatch protocol for the functions that make arrays.
def _array(value: Any, dtype: Any = None, copy: Any = None) -> Tensor:
    return with_weakness(arrays.asarray(value, dtype=dtype), False)


def _filled(name: str, shape: Any, dtype: Any = None) -> Tensor:
    return getattr(arrays, name)(shape, dtype=dtype)


_for_nested_symbolic(np.array, _array)
_for_nested_symbolic(np.asarray, _array)
_for_nested_symbolic(np.zeros, functools.partial(_filled, "zeros"))
_for_nested_symbolic(np.ones, functools.partial(_filled, "ones"))
_for_nested_symbolic(np.full, arrays.full)
_for_nested_symbolic(np.arange, arrays.arange)
_for_nested_symbolic(np.prod, arrays.prod)
for _dtype in DTYPES:
    _for_symbolic(_dtype.type)(functools.partial(_array, dtype=_dtype))


def _len(value: Any) -> Any:
    if isinstance(value, Range):
        return value.items.length
    return sizes(value)[0] if is_symbolic(value) and value.ndim else len(value)


def _isinstance(value: Any, classes: Any) -> bool:
    """A weak tensor stands for a Python number."""
    value = range(0) if isinstance(value, Range) else value
    is_number = isinstance(value, Tensor) and value._weak
    return isinstance(value, classes) or (
        is_number and isinstance(value.dtype.type(0).item(), classes)
    )


def _next(iterator: Any, *default: Any) -> Any:
    about_to_change(iterator, ITERATOR_USE)
    return next(iterator, *default)


def _extreme(name: str, beats: Function, *args: Any, key: Any = None, **default: Any) -> Any:
    """As in Python, the first of equals wins, and so does a NaN that comes first."""
    if len(args) == 1 and is_symbolic(args[0]) and key is None and args[0].ndim == 1:
        vector = to_tensor(args[0])
        if default:
            found = functools.partial(_extreme, name, beats, vector)
            return choose(None, _len(vector), found, lambda: default["default"], _extreme)
        if is_float(vector.dtype) and vector.shape != (0,):
            vector = arrays.where(vector != vector, vector[0], vector)
        return getattr(arrays, name)(vector)
    items = list(args[0]) if len(args) == 1 else list(args)
    keys = items if key is None else [key(item) for item in items]
    if not any(map(is_symbolic, keys)):
        pick = getattr(builtins, name)
        return items[pick(range(len(keys)), key=keys.__getitem__)] if items else pick((), **default)
    best = keys[0], items[0]
    for candidate in zip(keys[1:], items[1:], strict=True):
        wins = truth(beats(candidate[0], best[0]))
        if isinstance(wins, bool):
            best = candidate if wins else best
        else:
            best = tree.map(functools.partial(_select, wins), candidate, best)
    return best[1]


def _select(wins: Tensor, first: Any, second: Any) -> Tensor:
    weak = to_tensor(first)._weak and to_tensor(second)._weak
    return with_weakness(arrays.where(wins, first, second), weak)


def _any(values: Iterable[Any], decisive: bool = True) -> Any:
    """Whether some value has the truth `decisive`. Later values are made only if none had."""
    if is_symbolic(values) and to_tensor(values).ndim == 1:
        holds = arrays.astype(values, bool)
        return _python(arrays.any(holds if decisive else ~holds))
    iterator, ended = iter(values), []

    def following() -> Any:
        for value in iterator:
            return truth(value) if decisive else not_(value)
        ended.append(True)
        return False

    found = False
    while not ended and found is not True:
        found = choose(None, found, lambda: True, following, following)
    return found


SUBSTITUTES |= {
    len: _len,
    tuple: lambda items=(), /: items if isinstance(items, OpenShape) else tuple(items),
    isinstance: _isinstance,
    next: _next,
    min: functools.partial(_extreme, "min", operator.lt),
    max: functools.partial(_extreme, "max", operator.gt),
    any: _any,
    all: lambda values: not_(_any(values, decisive=False)),
}

# Where a function of `math` raises ValueError. A NaN goes through.
_OUTSIDE_DOMAIN: dict[str, Function] = {
    "sqrt": lambda x: x < 0,
    **dict.fromkeys(["log", "log2", "log10"], lambda x: x <= 0),
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(["asin", "acos"], lambda x: abs(x) > 1),
    "acosh": lambda x: x < 1,
    "atanh": lambda x: abs(x) >= 1,
    "pow": lambda x, y: (x < 0) & (x > -math.inf) & (arrays.floor(y) < y),
}
_EVERYWHERE = "exp expm1 sin cos tan atan sinh cosh tanh asinh atan2 hypot copysign erf lgamma"


def _math(name: str, *args: Any) -> Tensor:
    if name == "log" and len(args) == 2:
        return _math(name, args[0]) / _math(name, args[1])
    first, *rest = map(_float, args)
    if name in _OUTSIDE_DOMAIN:
        inside = not_(_OUTSIDE_DOMAIN[name](first, *rest))
        first = require(inside, first, "math domain error", also=ValueError)
    return _python(getattr(arrays, name)(first, *rest))


for _name in [*_OUTSIDE_DOMAIN, *_EVERYWHERE.split(), "isnan", "isinf", "isfinite"]:
    _for_symbolic(getattr(math, _name))(functools.partial(_math, _name))
_for_symbolic(math.fabs)(functools.partial(_math, "abs"))
