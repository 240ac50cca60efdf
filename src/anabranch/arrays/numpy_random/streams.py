"""NumPy's two kinds of generator under a trace."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import as_shape, flattened, one_axis, product
from anabranch.arrays.callbacks import stage_callback
from anabranch.arrays.control import cond, fori_loop
from anabranch.arrays.creation import positions
from anabranch.arrays.external import call_c
from anabranch.arrays.numpy_random.calls import Method, deferred, staged
from anabranch.arrays.numpy_random.distributions import C_LIBRARY, PLAIN, SCALED
from anabranch.ir.types import FLOAT64, INT64, is_complex, is_integer
from anabranch.primitives.external import METHOD, CFunction, Pass
from anabranch.primitives.legacy_state import state_offset
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.promotion import is_huge
from anabranch.tracing.shapes import (
    SizeLike,
    as_size,
    broadcast_shapes,
    broadcast_to,
    reshape_to,
    sizes,
)
from anabranch.tracing.tensor import Tensor, to_dtype, to_tensor, with_weakness

Shape = Sequence[SizeLike]
_UINT64 = np.dtype(np.uint64)
_BINOMIAL_WORDS = 32  # room for NumPy's `binomial_t`, which has 17


def _floats(x: Any) -> Tensor:
    x = to_tensor(float(x) if is_huge(x) else x)
    if is_complex(x.dtype):
        raise TypeError(f"the parameters of a distribution must be real, found {x.dtype}")
    return xp.astype(x, FLOAT64)


def _shape(size: Any, *parameters: Shape) -> list[SizeLike]:
    return list(broadcast_shapes(*parameters)) if size is None else as_shape(size)


def _number(x: Tensor, size: Any) -> Tensor:
    """One draw is a Python number."""
    return with_weakness(x, size is None and not x.ndim)


def _try_out(kind: type, name: str, *args: Any, **kwargs: Any) -> None:
    getattr(kind(np.random.PCG64(0)), name)(*args, **kwargs)


class Draws:
    """What a Generator and a RandomState share. `handle` is the `id` of one, as an int64 scalar."""

    kind: Any
    in_c: Callable[[str], bool]  # whether a distribution is drawn without Python
    copied: tuple[str, ...] = ()  # those of them that NumPy does not export

    def __init__(self, handle: Any) -> None:
        self.handle = with_weakness(to_tensor(handle), True)

    def __getattr__(self, name: str) -> Any:
        if name in PLAIN or name in SCALED:
            return functools.partial(self._distribution, name)
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        raise UnsupportedError(
            f"{self.kind.__name__}.{name} is not compiled. Use it before the call, or in"
            " ab.callback."
        )

    def _name(self, method: str) -> str:
        return f"{self.kind.__name__}.{method}"

    def _python(self, name: str, dtype: Any, shape: Shape, /, *args: Any, **kwargs: Any) -> Tensor:
        later = deferred(Method(name), self.handle, *args, **kwargs)
        return staged(self._name(name), later, dtype, shape)

    def _c(self, name: str, symbol: str, dtype: Any, shape: Shape, *values: Any) -> Tensor:
        passing, scratch = (Pass.STREAM, *[Pass.VALUE] * len(values)), []
        if name == "binomial":
            passing, values = (*passing, Pass.WRITE), values[::-1]
            scratch = [xp.zeros(_BINOMIAL_WORDS, dtype=INT64)]
        place = (METHOD, name) if name in self.copied else (C_LIBRARY, symbol)
        target = CFunction(self._name(name), *place, passing, np.dtype(dtype))
        return call_c(target, self.handle, *values, *scratch, shape=shape)[0]

    def _validate(self, is_usual: Any, name: str, *args: Any, **kwargs: Any) -> None:
        """Shows unusual parameters to a spare generator, so that errors are NumPy's own."""
        fn, operands = deferred(functools.partial(_try_out, self.kind, name), *args, **kwargs)

        def ask() -> None:
            stage_callback(fn, operands, [], self._name(name))

        cond(xp.all(is_usual), lambda: None, ask)

    # One number for each element of the parameters

    def _distribution(self, name: str, /, *args: Any, **kwargs: Any) -> Tensor:
        bound = inspect.signature(getattr(self.kind, name)).bind(None, *args, **kwargs)
        bound.apply_defaults()
        _, *names = bound.arguments
        count = names.index("size")
        parameters = [bound.arguments[each] for each in names[:count]]
        size, options = bound.arguments["size"], {k: bound.arguments[k] for k in names[count + 1 :]}
        if options.pop("out", None) is not None:
            raise UnsupportedError(
                f"{self._name(name)} is not compiled with out=. Assign its result to out[...]."
            )
        shape = _shape(size, *(sizes(_floats(x)) for x in parameters))
        if name in PLAIN:
            found = self._plain(name, parameters, shape, size, options)
            is_single = size is None and not shape and found.dtype == np.float32
            return _number(xp.astype(found, FLOAT64) if is_single else found, size)
        return _number(self._scaled(name, list(map(_floats, parameters)), shape), size)

    def _plain(
        self, name: str, given: list[Any], shape: Shape, size: Any, options: dict[str, Any]
    ) -> Tensor:
        dtype, is_usual = PLAIN[name]
        dtype = to_dtype(options.get("dtype", dtype))
        values = list(map(_floats, given))
        in_c = is_usual is not None and self.in_c(name) and options.get("method", "zig") == "zig"
        if name == "binomial":
            in_c &= np.can_cast(to_tensor(given[0]).dtype, INT64)
            values[0] = xp.astype(to_tensor(given[0]), INT64)
        if "dtype" in options:
            _try_out(self.kind, name, *[1.0] * len(given), **options)
        if not in_c or is_usual is None or (values and dtype == np.float32):
            size = None if size is None else shape
            if size is None and not options:
                return self._python(name, dtype, shape, *given)
            return self._python(name, dtype, shape, *given, size, **options)
        self._validate(is_usual(*values), name, *given)
        symbol = "random_standard_uniform" if name == "random" else f"random_{name}"
        return self._c(name, symbol + "_f" * (dtype == np.float32), dtype, shape, *values)

    def _scaled(self, name: str, values: list[Tensor], shape: Shape) -> Tensor:
        standard, formula, is_usual, shapes = SCALED[name]
        self._validate(is_usual(*values), name, *values)
        values = [broadcast_to(x, shape) if x.ndim else x for x in values]
        if standard != name:
            return formula(
                self._plain(standard, values[:shapes], shape, shape or None, {}), *values
            )
        units = [np.float64(0), np.float64(1)][-len(values) :]
        if self.in_c(name):
            return formula(self._c(name, f"random_{name}", FLOAT64, shape, *units), *values)
        return formula(self._python(name, FLOAT64, shape, *units, shape or None), *values)

    # Integers

    def _up_to(self, name: str, top: Tensor, shape: Shape) -> Tensor:
        """Numbers from 0 to `top`, as uint64."""
        raise NotImplementedError

    def _integers(
        self, name: str, low: Any, high: Any, size: Any, dtype: Any, **options: Any
    ) -> Tensor:
        is_python, given = dtype is int or dtype is bool, (low, high)
        dtype, closed = to_dtype(dtype), bool(options.get("endpoint"))
        _try_out(self.kind, name, 1, dtype=dtype)
        low, high = (0, low) if high is None else given
        shape = _shape(size, sizes(_floats(low)), sizes(_floats(high)))
        if dtype.itemsize < 4 or not all(_is_int64(x) for x in (low, high)):
            size = None if size is None else shape
            found = self._python(name, dtype, shape, *given, size, dtype=dtype, **options)
        else:
            low, high, limits = xp.astype(low, INT64), xp.astype(high, INT64), np.iinfo(dtype)
            top = high if closed else high - 1
            is_usual = (low <= high) & (low <= top) & (top <= high)
            is_usual &= (limits.min <= low) & (top <= limits.max)
            is_empty = product(shape) == 0
            self._validate(is_usual | is_empty, name, *given, dtype=dtype, **options)
            steps = self._up_to(name, xp.astype(top - low, _UINT64), shape)
            found = xp.astype(xp.astype(steps, INT64) + low, dtype)
        return _number(found, size) if is_python else found

    def _interval(self, name: str, top: Tensor, shape: Shape) -> Tensor:
        return self._c(name, "random_interval", _UINT64, shape, top)

    def _order(self, count: SizeLike) -> Tensor:
        """Fisher and Yates's shuffle of the numbers below `count`, from the last place down."""
        swaps = as_size(xp.maximum(count - 1, 0))
        places = swaps - positions(swaps)
        others = xp.astype(self._interval("shuffle", xp.astype(places, _UINT64), [swaps]), INT64)

        def swap(trip: Tensor, order: Tensor) -> Tensor:
            i, j = swaps - trip, others[trip]
            return order.at[i].set(order[j]).at[j].set(order[i])

        is_trivial = isinstance(swaps, int) and not swaps
        return positions(count) if is_trivial else fori_loop(0, swaps, swap, positions(count))

    def _permutation(self, x: Any, axis: int) -> Tensor:
        x = to_tensor(x)
        if x.ndim:
            return xp.take(x, self._order(sizes(x)[one_axis(axis, x.ndim)]), axis=axis)
        if not is_integer(x.dtype):
            raise np.exceptions.AxisError("x must be an integer or at least 1-dimensional")
        return self._order(as_size(xp.maximum(as_size(x), 0)))

    def _choice(self, a: Any, size: Any, replace: Any, p: Any, axis: int, **options: Any) -> Tensor:
        a = to_tensor(a)
        if not a.ndim and not is_integer(a.dtype):
            raise ValueError("a must be a sequence or an integer")
        count = sizes(a)[one_axis(axis, a.ndim)] if a.ndim else as_size(a)
        shape = _shape(size)
        size = None if size is None else shape
        if replace is not True or (p is not None and to_tensor(p).ndim != 1):
            found = self._python("choice", INT64, shape, count, size, replace, p, **options)
        elif p is None:
            self._validate(to_tensor(count > 0), "choice", count, size)
            top = xp.astype(to_tensor(count - 1), _UINT64)
            found = xp.astype(self._up_to("choice", top, shape), INT64)
        else:
            chances = _floats(p)
            is_usual = xp.all(chances >= 0) & (abs(xp.sum(chances) - 1) < 1e-9)
            self._validate(is_usual & (sizes(chances)[0] == count), "choice", count, size, p=p)
            totals = xp.cumulative_sum(chances)
            points = self._plain("random", [], shape, size, {})
            found = xp.searchsorted(totals / totals[-1], points, side="right")
        return xp.take(a, found, axis=axis) if a.ndim else _number(found, size)

    # Vectors

    def dirichlet(self, alpha: Any, size: Any = None) -> Tensor:
        shape = [*_shape(size), *sizes(_floats(alpha))]
        return self._python("dirichlet", FLOAT64, shape, alpha, _as_size(size))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Tensor:
        *batch, classes = sizes(xp.broadcast_arrays(_floats(pvals), np.ones(1))[0])
        shape = [*_shape(size, sizes(n), batch), classes]
        return self._python("multinomial", INT64, shape, n, pvals, _as_size(size))

    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        mean = _floats(mean)
        shape, origin = [*_shape(size), *sizes(mean)], xp.zeros_like(mean)
        arguments = origin, _floats(cov), _as_size(size), *args
        return mean + self._python("multivariate_normal", FLOAT64, shape, *arguments, **kwargs)


def _as_size(size: Any) -> Any:
    return None if size is None else as_shape(size)


def _is_int64(x: Any) -> bool:
    return not is_huge(x) and np.can_cast(to_tensor(x).dtype, INT64)


class Stream(Draws):
    """Stands for a `np.random.Generator`, and has its methods."""

    kind = np.random.Generator

    def in_c(self, name: str) -> bool:
        return True

    def _up_to(self, name: str, top: Tensor, shape: Shape) -> Tensor:
        zero, unmasked = np.uint64(0), np.int32(False)
        return self._c(name, "random_bounded_uint64", _UINT64, shape, zero, top, zero, unmasked)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Tensor:
        return self._integers("integers", low, high, size, dtype, endpoint=endpoint)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: Any = True,
        p: Any = None,
        axis: int = 0,
        shuffle: Any = True,
    ) -> Tensor:
        return self._choice(a, size, replace, p, axis, shuffle=shuffle)

    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        return self._permutation(x, axis)

    def shuffled(self, x: Any, axis: int = 0) -> Tensor:
        """What `shuffle` would leave in `x`."""
        x = to_tensor(x)
        if not x.ndim:
            raise TypeError("len() of unsized object")
        return cond(product(sizes(x)) == 0, lambda: x, lambda: self._permutation(x, axis))

    def permuted(self, x: Any, *, axis: int | None = None) -> Tensor:
        x = to_tensor(x)
        if axis is None:
            return reshape_to(self._permutation(flattened(x), 0), sizes(x))
        axis = one_axis(axis, x.ndim)
        places = broadcast_to(positions(sizes(x)[axis], x.ndim - 1 - axis), sizes(x))
        order = self._python("permuted", INT64, sizes(x), places, axis=axis)
        return xp.take_along_axis(x, order, axis=axis)

    def multivariate_hypergeometric(
        self, colors: Any, nsample: Any, size: Any = None, method: str = "marginals"
    ) -> Tensor:
        shape, arguments = (
            [*_shape(size), *sizes(colors)],
            (colors, nsample, _as_size(size), method),
        )
        return self._python("multivariate_hypergeometric", INT64, shape, *arguments)


class LegacyStream(Draws):
    """Stands for a `np.random.RandomState`, or for the module `np.random`."""

    kind = np.random.RandomState
    copied = "standard_exponential", "standard_gamma", "standard_normal"

    def in_c(self, name: str) -> bool:
        """The others have algorithms of their own, which NumPy does not export."""
        is_exported = name in ("random", "gumbel", "laplace", "logistic", "poisson", "triangular")
        return is_exported or (name in self.copied and state_offset() is not None)

    _up_to = Draws._interval

    def random_sample(self, size: Any = None) -> Tensor:
        return self.random(size)

    ranf = sample = random_sample

    def rand(self, *shape: Any) -> Tensor:
        return self.random(shape or None)

    def randn(self, *shape: Any) -> Tensor:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Tensor:
        return self._integers("randint", low, high, size, dtype)

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Tensor:
        if to_tensor(a).ndim > 1:
            raise ValueError("a must be 1-dimensional")
        return self._choice(a, size, replace, p, 0)

    def permutation(self, x: Any) -> Tensor:
        return self._permutation(x, 0)

    def shuffled(self, x: Any) -> Tensor:
        """What `shuffle` would leave in `x`."""
        if not to_tensor(x).ndim:
            raise TypeError("len() of unsized object")
        return self._permutation(x, 0)

    def seed(self, seed: Any = None) -> None:
        stage_callback(*deferred(Method("seed"), self.handle, seed), [], self._name("seed"))
