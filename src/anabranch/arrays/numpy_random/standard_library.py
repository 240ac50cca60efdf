"""The numeric functions of Python's `random` module. The common ones are drawn natively."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import static_int
from anabranch.arrays.callbacks import stage_callback
from anabranch.arrays.control import cond
from anabranch.arrays.external import call_c
from anabranch.arrays.numpy_random.calls import deferred, loan, staged
from anabranch.arrays.numpy_random.distributions import exact_exp
from anabranch.ir.types import FLOAT64, INT64
from anabranch.primitives.external import METHOD, PYTHONS_STREAM, CFunction, Pass, object_of
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.operators import Operators
from anabranch.tracing.promotion import is_huge, is_weak
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, known_value, to_tensor, with_weakness

_FLOATS = """betavariate expovariate gammavariate paretovariate random triangular vonmisesvariate
    weibullvariate"""
_DTYPES: dict[str, Any] = dict.fromkeys(_FLOATS.split(), FLOAT64)
_DTYPES |= dict.fromkeys(["binomialvariate", "getrandbits", "randint", "randrange"], INT64)
# How many arguments each takes where it is drawn natively.
_NATIVE = {"random": 0, "expovariate": 1, "gauss": 2, "normalvariate": 2}
_RANGES = {"choice": (1,), "randint": (2,), "randrange": (1, 2)}
# Each as a formula of its parameters and of a standard draw, which gives the pathwise derivative.
_SCALED: dict[str, tuple[tuple[Any, ...], Any]] = {
    "expovariate": (("expovariate", 1.0), lambda x, rate: x / rate),
    "gauss": (("gauss", 0.0, 1.0), lambda x, mu, sigma: mu + x * sigma),
    "lognormvariate": (
        ("normalvariate", 0.0, 1.0),
        lambda x, mu, s: exact_exp(xp.astype(mu + x * s, FLOAT64)),
    ),
    "normalvariate": (("normalvariate", 0.0, 1.0), lambda x, mu, sigma: mu + x * sigma),
    "uniform": (("random",), lambda x, a, b: a + (b - a) * x),
}


@dataclass(frozen=True)
class _Function:
    """The first argument is None for the module, a `random.Random`, or the `id` of one."""

    name: str

    def __call__(self, owner: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(owner, random.Random):
            owner = random if owner is None else object_of(int(owner))
        if self.name == "shuffle":
            owner.shuffle(order := list(range(*args)))
            return order
        if self.name in ("choice", "choices", "sample"):  # these are given the population's length
            args = range(args[0]), *args[1:]
        return getattr(owner, self.name)(*args, **kwargs)


def _draw(owner: Any, name: str, dtype: Any, shape: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    def in_python() -> Tensor:
        later = deferred(_Function(name), owner, *args, **kwargs)
        return staged(f"random.{name}", later, dtype, shape)

    is_plain = not kwargs and (type(owner) is random.Random or not isinstance(owner, random.Random))
    if is_plain and len(args) == _NATIVE.get(name):
        found = _native(owner, name, FLOAT64, *map(np.float64, args))
    elif is_plain and len(args) in _RANGES.get(name, ()) and all(map(_is_index, args)):
        found = _in_range(owner, name, args, in_python)
    else:
        found = in_python()
    return with_weakness(found, not shape)


def _native(owner: Any, name: str, dtype: Any, *parameters: Any) -> Tensor:
    owner = loan(owner, "a random.Random") if isinstance(owner, random.Random) else owner
    handle = to_tensor(PYTHONS_STREAM if owner is None else owner)
    passing = Pass.STREAM, *[Pass.VALUE] * len(parameters)
    return call_c(CFunction(f"random.{name}", METHOD, name, passing, dtype), handle, *parameters)[0]


def _is_index(x: Any) -> bool:
    if type(x) is int:
        return not is_huge(x)
    return isinstance(x, Operators) and to_tensor(x).dtype == INT64 and not to_tensor(x).ndim


def _in_range(owner: Any, name: str, ends: Any, in_python: Callable[[], Tensor]) -> Tensor:
    """An empty range and a huge one are left to Python."""
    low, high = (with_weakness(to_tensor(end), False) for end in (0, *ends)[-2:])
    count = high - low + int(name == "randint")
    is_usual = (low <= high) & (count > 0) & (count < 2**32)
    return cond(is_usual, lambda: low + _native(owner, "randrange", INT64, count), in_python)


def standard(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`random.<name>(...)` if `owner` is None. It may also be a `random.Random`, or the handle
    of one that is of no subclass.

    `shuffled(x)` gives what `shuffle` would leave in `x`.
    """
    if name == "seed":
        stage_callback(*deferred(_Function(name), owner, *args, **kwargs), [], "random.seed")
        return None
    if name in ("choice", "choices", "sample", "shuffled"):
        return _pick(owner, name, *args, **kwargs)
    if name not in _DTYPES | _SCALED or not hasattr(random, name):
        raise UnsupportedError(
            f"random.{name} is not compiled. Use it before the call, or in ab.callback."
        )
    if name in _SCALED:
        bound = inspect.signature(getattr(random, name)).bind(*args, **kwargs)
        bound.apply_defaults()
        (source, *units), formula = _SCALED[name]
        found = formula(_draw(owner, source, FLOAT64, (), *units), *bound.args)
        return with_weakness(found, all(is_weak(x) for x in bound.args))
    is_wide = name == "getrandbits" and len(args) == 1 and known_value(args[0]) == 64
    return _draw(owner, name, np.uint64 if is_wide else _DTYPES[name], (), *args, **kwargs)


def _pick(owner: Any, name: str, population: Any, *args: Any, **kwargs: Any) -> Any:
    """Draws places in the population. What Python gives as a list is a list of known length."""
    is_list = isinstance(population, list | tuple | range)
    count = len(population) if is_list else sizes(population)[0]

    def item(place: Tensor) -> Tensor:
        if isinstance(population, range):
            return population.start + with_weakness(place, True) * population.step
        items = [to_tensor(x) for x in population] if is_list else []
        if len({(x.dtype, x.shape, is_weak(x)) for x in items}) > 1:
            raise UnsupportedError(
                f"random.{name} is compiled only for numbers or arrays of one type. Draw an index"
                " with random.randrange, and branch on that."
            )
        return with_weakness(to_tensor(population)[place], bool(items) and is_weak(items[0]))

    if name == "choice":
        place = _draw(owner, name, INT64, (), count, *args, **kwargs)
        return place if count == 0 and is_list else item(place)
    if name == "shuffled":
        order = _draw(owner, "shuffle", INT64, [count], count)
        return list(map(item, xp.unstack(order))) if is_list else to_tensor(population)[order]
    bound = inspect.signature(getattr(random, name)).bind(population, *args, **kwargs)
    wanted = max(static_int(bound.arguments.get("k", 1), f"k of random.{name}"), 0)
    return list(map(item, xp.unstack(_draw(owner, name, INT64, [wanted], count, *args, **kwargs))))
