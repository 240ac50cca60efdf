"""Special functions that are compositions, and so vectorise, batch and export like any other."""

import math
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.numpy.gamma import sin_pi
from anabranch.primitives import elementwise
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor

_ZETA_TERMS = 16
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def polygamma(order: int, x: Tensor) -> Tensor:
    return bind(elementwise.polygamma, x, order=order)


def hurwitz_zeta(x: Tensor, q: Tensor) -> Tensor:
    """For x > -1 and q > 0: the first terms, and the rest by Euler and Maclaurin's formula."""
    first = xp.sum((q[..., None] + xp.arange(_ZETA_TERMS)) ** -x[..., None], -1)
    z = q + _ZETA_TERMS
    factor, rest = x / z, z / (x - 1) + 0.5
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        rest = rest + bernoulli / math.factorial(2 * k) * factor
        factor = factor * (x + 2 * k - 1) * (x + 2 * k) / (z * z)
    return first + xp.where(z**-x == 0, 0, rest) * z**-x


def riemann_zeta(x: Tensor) -> Tensor:
    """On the left, where the terms of the sum would cancel, by the functional equation."""
    is_left = x < -0.5
    left = xp.where(is_left, x, -1)
    found = hurwitz_zeta(xp.where(is_left, 1 - x, x), xp.ones((), x.dtype))
    size, wave = xp.exp(xp.lgamma(1 - left) + (left - 1) * math.log(2 * math.pi)), sin_pi(left / 2)
    return xp.where(is_left, 2 * wave * xp.where(xp.isinf(size) & (wave == 0), 0, size), 1) * found


def ndtr(x: Tensor) -> Tensor:
    return xp.erfc(x * -math.sqrt(0.5)) / 2


def log_expit(x: Tensor) -> Tensor:
    return -xp.logaddexp(0, -x)


def logit(x: Tensor) -> Tensor:
    """Near 1/2 the quotient is near 1, whose logarithm loses digits."""
    is_central = abs(x - 0.5) < 0.2
    twice = xp.where(is_central, 2 * (x - 0.5), 0)
    return xp.where(is_central, xp.log1p(twice) - xp.log1p(-twice), xp.log(x / (1 - x)))


def xlogy(x: Any, y: Tensor) -> Tensor:
    return x * xp.log(xp.where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y))


def xlog1py(x: Any, y: Tensor) -> Tensor:
    return x * xp.log1p(xp.where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y))


def entr(x: Tensor) -> Tensor:
    return xp.where(x < 0, -math.inf, -xlogy(x, xp.where(x < 0, 1, x)))


def rel_entr(x: Tensor, y: Tensor) -> Tensor:
    inside = (x > 0) & (y > 0)
    a, b = xp.where(inside, x, 1), xp.where(inside, y, 1)
    is_near = (a < 2 * b) & (b < 2 * a)
    near = xp.log1p(xp.where(is_near, a - b, 0) / b)
    found = a * xp.where(is_near, near, xp.log(a) - xp.log(b))
    found = xp.where(inside | ((x == 0) & (y >= 0)), found, math.inf)
    return xp.where(xp.isnan(x) | xp.isnan(y), math.nan, found)


def kl_div(x: Tensor, y: Tensor) -> Tensor:
    return xp.where((x < 0) | (y <= 0), rel_entr(x, y), rel_entr(x, y) - x + y)


def huber(delta: Tensor, r: Tensor) -> Tensor:
    loss = xp.where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return xp.where(delta < 0, math.inf, loss)


def pseudo_huber(delta: Tensor, r: Tensor) -> Tensor:
    ratio = r / xp.where(delta == 0, 1, delta)
    loss = delta * delta * xp.expm1(xp.log1p(ratio * ratio) / 2)
    return xp.where(delta < 0, math.inf, xp.where(delta == 0, 0, loss))


def _quotient_near_zero(x: Tensor, fn: Any, series: Any) -> Tensor:
    """fn(x) / x. Near 0 the series gives the derivatives, which the quotient would lose."""
    is_small = abs(x) < 1e-3
    small, safe, total = xp.where(is_small, x, 0), xp.where(is_small, 1, x), xp.zeros_like(x)
    for power in range(6, -1, -1):
        total = total * small + series(power)
    return xp.where(is_small, total, fn(safe) / safe)


def exprel(x: Tensor) -> Tensor:
    found = _quotient_near_zero(x, xp.expm1, lambda power: 1 / math.factorial(power + 1))
    return xp.where(x == math.inf, x, found)


def boxcox_of_log(logarithm: Tensor, power: Tensor) -> Tensor:
    is_far = xp.isinf(logarithm)
    far = xp.where(power == 0, logarithm, xp.expm1(power * logarithm) / power)
    near = xp.where(is_far, 0, logarithm)
    return xp.where(is_far, xp.stop_gradient(far), near * exprel(power * near))


def log_of_inv_boxcox(y: Tensor, power: Tensor) -> Tensor:
    is_far = xp.isinf(y)
    far = xp.where(power == 0, y, xp.log1p(power * y) / power)
    near = xp.where(is_far, 0, y)
    ratio = _quotient_near_zero(power * near, xp.log1p, lambda n: (-1) ** n / (n + 1))
    return xp.where(is_far, xp.stop_gradient(far), near * ratio)
