"""The gamma function and its kin, which `math` and SciPy share."""

import math
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.tracing.tensor import Tensor

_SHIFT = 10  # from here on, the terms below leave an error under 1e-16
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_FACTORIALS = np.array([float(math.factorial(n)) for n in range(171)])


def _correction(z: Tensor) -> Tensor:
    """What Stirling's formula lacks of log(gamma(z))."""
    series = xp.zeros_like(z)
    for coefficient in _STIRLING:
        series = series / (z * z) + coefficient
    return series / z


def log_rising(a: Any, b: Any) -> Tensor:
    """lgamma(a + b) - lgamma(a) of positive numbers, without the cancellation at a large `a`."""
    is_small = a < _SHIFT
    z = xp.where(is_small, _SHIFT, a)
    far = (z + b - 0.5) * xp.log1p(b / z) - b + b * xp.log(z) + _correction(z + b) - _correction(z)
    return xp.where(is_small, xp.lgamma(a + b) - xp.lgamma(a), far)


def log_beta(a: Any, b: Any) -> Tensor:
    """Of positive numbers."""
    small, large = xp.where(a < b, a, b), xp.where(a < b, b, a)
    return xp.lgamma(small) - log_rising(large, small)


def _of_positive(x: Tensor) -> Tensor:
    """Stirling's series, after the recurrence has moved a small argument up."""
    is_small = x < _SHIFT
    small, z = xp.where(is_small, x, 1), xp.minimum(xp.where(is_small, x + _SHIFT, x), 200)
    rising = math.prod((small + step for step in range(1, _SHIFT)), start=small)
    root = xp.pow(z, z / 2 - 0.25)  # the whole power overflows before the result does
    value = root * xp.exp(-z) * xp.exp(_correction(z)) * math.sqrt(2 * math.pi) * root
    return xp.where(is_small, value / rising, value)


def sin_pi(x: Tensor) -> Tensor:
    """sin(pi x), exactly 0 at the integers."""
    whole = xp.round(x)
    return (1 - 2 * (whole % 2)) * xp.sin(math.pi * (x - whole))


def gamma(x: Tensor) -> Tensor:
    """Of float64. It is the nearest float at the positive integers, and NaN at the negative."""
    is_negative, is_whole = x < 0, x == xp.floor(x)
    value = _of_positive(xp.where(is_negative, -x, x))
    left = xp.where(is_negative, x, -0.5)
    reflected = -math.pi / (left * sin_pi(left)) / xp.where(is_negative, value, 1)
    index = xp.clip(xp.astype(x, np.int64) - 1, 0, len(_FACTORIALS) - 1)
    exact = xp.take(_FACTORIALS, index) + (value - xp.stop_gradient(value))
    value = xp.where(is_whole & (x >= 1) & (x <= len(_FACTORIALS)), exact, value)
    return xp.where(is_negative, xp.where(is_whole, math.nan, reflected), value)
