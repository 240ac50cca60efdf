"""What NumPy's distributions take and give. Parameters are in the order of NumPy's signatures."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.external import call_c
from anabranch.ir.types import FLOAT64, INT64
from anabranch.primitives.external import CFunction, Pass
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Test = Callable[..., Any]


class Plain(NamedTuple):
    """One number for each element of the parameters, from the C function `random_<name>`.

    `is_usual` picks parameters that NumPy certainly accepts. About any others NumPy is asked.
    """

    dtype: np.dtype[Any]
    is_usual: Test | None  # None if it is always drawn in Python


class Scaled(NamedTuple):
    """`formula(x, *parameters)`, where x comes from the distribution `standard`.

    That takes the first `shapes` parameters. The others have the pathwise derivative.
    """

    standard: str
    formula: Callable[..., Tensor]
    is_usual: Test
    shapes: int = 0


def _positive(*parameters: Tensor) -> Any:
    holds: Any = True
    for parameter in parameters:
        holds = (parameter > 0) & holds
    return holds


def _has_scale(*parameters: Tensor) -> Tensor:
    return ~xp.signbit(parameters[-1])


def _is_chance(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


def _has_modest_mean(n: Tensor, p: Tensor) -> Tensor:
    return _positive(n, p) & (p <= 1) & ((n + 10 * xp.sqrt(n)) / p < 1e18)


def _moved(x: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    return loc + scale * x


def _stretched(x: Tensor, *parameters: Tensor) -> Tensor:
    return parameters[-1] * x


PLAIN = {
    **dict.fromkeys(
        ["beta", "chisquare", "f", "pareto", "power", "standard_t", "wald", "weibull"],
        Plain(FLOAT64, _positive),
    ),
    **dict.fromkeys(
        ["noncentral_chisquare", "noncentral_f", "standard_gamma"], Plain(FLOAT64, _positive)
    ),
    **dict.fromkeys(
        ["random", "standard_cauchy", "standard_exponential", "standard_normal"],
        Plain(FLOAT64, _positive),
    ),
    "triangular": Plain(FLOAT64, lambda a, mode, b: (a <= mode) & (mode <= b) & (a < b)),
    "vonmises": Plain(FLOAT64, lambda mu, kappa: ~xp.signbit(kappa)),
    "binomial": Plain(INT64, lambda n, p: (n >= 0) & _is_chance(p)),
    "geometric": Plain(INT64, lambda p: (p > 0) & (p <= 1)),
    "hypergeometric": Plain(INT64, None),
    "logseries": Plain(INT64, lambda p: (p >= 0) & (p < 1)),
    "negative_binomial": Plain(INT64, _has_modest_mean),
    "poisson": Plain(INT64, lambda lam: (lam >= 0) & (lam < 1e18)),
    "zipf": Plain(INT64, lambda a: a > 1),
}

# A distribution that is its own standard is drawn with a location of 0 and a scale of 1.
SCALED = {
    "exponential": Scaled("standard_exponential", _stretched, _has_scale),
    "gamma": Scaled(
        "standard_gamma", _stretched, lambda shape, scale: (shape > 0) & _has_scale(scale), 1
    ),
    "gumbel": Scaled("gumbel", _moved, _has_scale),
    "laplace": Scaled("laplace", _moved, _has_scale),
    "logistic": Scaled("logistic", _moved, _has_scale),
    "lognormal": Scaled("standard_normal", lambda *args: exact_exp(_moved(*args)), _has_scale),
    "normal": Scaled("standard_normal", _moved, _has_scale),
    "rayleigh": Scaled("rayleigh", _stretched, _has_scale),
    "uniform": Scaled(
        "random",
        lambda x, low, high: low + (high - low) * x,
        lambda low, high: ~xp.signbit(high - low) & (high - low < math.inf),
    ),
}

C_LIBRARY = "numpy.random._generator"
_EXP = CFunction("exp", C_LIBRARY, "exp", (Pass.VALUE,), FLOAT64)


def exact_exp(x: Tensor) -> Tensor:
    """The C library's `exp`, which NumPy's draws use, times a 1 that carries the derivatives."""
    fixed = xp.stop_gradient(x)
    (power,) = call_c(_EXP, fixed, shape=sizes(x))
    return power * xp.exp(xp.where(xp.isfinite(x), x - fixed, 0))
