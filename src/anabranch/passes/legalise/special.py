"""The error and gamma functions, from arithmetic, `exp`, `log`, `sin` and `cos`.

The gamma family works in float64: it steps its argument up until Stirling's series converges, and
reflects a negative one. Near its zeros the error is absolute, about 1e-14, and not relative.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from anabranch.passes.legalise.terms import Term, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4..
_STEPS = 10
_FAR = (0.5, 10.5)  # 1 - erf loses digits from the first; at the second erfc is 0 in float32
_MIDDLE = 3.75  # (x - _MIDDLE) / (x + _MIDDLE) maps the positive numbers onto -1 to 1


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@cache
def _scaled_erfc(degree: int) -> list[float]:
    """(1 + 2x) exp(x * x) erfc(x) as a polynomial, after Shepherd and Laframboise (1981)."""
    import scipy.special

    def sample(t: Any) -> Any:
        x = _MIDDLE * (1 + t) / (1 - t)
        return (1 + 2 * x) * scipy.special.erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(sample, degree)))


def _tail(size: Term) -> Term:
    """erfc of a number that is not negative."""
    x = size("minimum", 30)
    scaled = _polynomial((x - _MIDDLE) / (x + _MIDDLE), _scaled_erfc(3 * x.dtype.itemsize))
    return _damped(scaled / (1 + 2 * x), x)


def _damped(factor: Term, x: Term) -> Term:
    """factor * exp(-x * x)."""
    head = (x * 64)("floor") * (1 / 64)  # its square is exact
    return factor * (-(head * head))("exp") * ((head - x) * (head + x))("exp")


def _erf_series(x: Term) -> Term:
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(2 * x.dtype.itemsize)]
    return x * _polynomial(x * x, [term * 2 / math.sqrt(math.pi) for term in terms])


def erf(x: Term) -> Term:
    return where(abs(x) >= 0.75, (1 - _tail(abs(x)))("copysign", x), _erf_series(x))


def erfc(x: Term) -> Term:
    """Without `where`, which ONNX Runtime takes ten times as long over as over arithmetic."""
    tail, is_near = _tail(abs(x)), (abs(x) < 0.5).cast(x.dtype)
    far = tail + (x < 0).cast(x.dtype) * (2 - 2 * tail)
    return is_near * (1 - _erf_series(x("maximum", -1)("minimum", 1))) + (1 - is_near) * far


@cache
def _far_erfc() -> list[float]:
    """exp(x * x) erfc(x) / t as a polynomial in t = 1 / (x + 2), for x in `_FAR`."""
    import scipy.special

    ends = sorted(1 / (x + 2) for x in _FAR)
    fit = np.polynomial.Chebyshev.interpolate(lambda t: scipy.special.erfcx(1 / t - 2) / t, 7, ends)
    return list(fit.convert(kind=np.polynomial.Polynomial).coef)


def erfc_in_float32(x: Term) -> Term:
    """Half the ops of `erfc`, for a format that has `erf`."""
    far = x("maximum", _FAR[0])("minimum", _FAR[1])
    shifted, is_far = far + 2, (x >= _FAR[0]).cast(x.dtype)
    tail = _damped(_polynomial(1 / shifted, _far_erfc()) / shifted, far)
    return (1 - is_far) * (1 - x("erf")) + is_far * tail


def _angle(x: Term) -> Term:
    """pi * x, less a multiple of pi."""
    return (x - x("round")) * math.pi


def lgamma(narrow: Term) -> Term:
    x = narrow.cast(np.float64)
    z = where(x < 0, -x, x)
    is_small = z < _STEPS
    product = z
    for step in range(1, _STEPS):
        product = product * (z + step)
    far = where(is_small, z + _STEPS, z)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = _polynomial(1 / (far * far), terms) / far + (math.log(2 * math.pi) - 1) / 2
    value = (far - 0.5) * (far("log") - 1) + series - where(is_small, product, 1)("log")
    value = where(z.equals(1) | z.equals(2), 0, value)
    reflected = math.log(math.pi) - abs(_angle(x)("sin"))("log") - z("log") - value
    return where(z.equals(math.inf), z, where(x < 0, reflected, value)).cast(narrow.dtype)


def polygamma(narrow: Term, order: int) -> Term:
    x = narrow.cast(np.float64)
    z = where(x < 0, 1 - x, x)
    steps, sign = _STEPS + order, (-1) ** (order + 1)
    inverse = 1 / (z + steps)
    terms = [
        b * math.factorial(2 * k + order - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    series = (_polynomial(inverse * inverse, terms) * inverse + math.factorial(order) / 2) * inverse
    if order:
        value = (series + float(math.factorial(order - 1))) * inverse("pow", order)
    else:
        value = series + inverse("log")
    for step in reversed(range(steps)):
        value = value + float(math.factorial(order)) / (z + step if step else z)("pow", order + 1)
    value = value * sign

    # Each derivative of pi * cot(pi * x) is a polynomial in the cotangent.
    derivative = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        derivative = derivative.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    angle = _angle(x)
    reflected = value * -sign - _polynomial(angle("cos") / angle("sin"), list(derivative.coef))
    at_pole = sign * math.inf if order else math.nan
    is_pole = x.equals(x("floor")) & (x <= 0 if order else x < 0)
    return where(is_pole, at_pole, where(x < 0, reflected, value)).cast(narrow.dtype)
