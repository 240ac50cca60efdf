"""The formulas of `scipy.stats`'s distributions, at location 0 and scale 1.

A formula takes the point and then the shape parameters, as float64. It is asked only about points
of the support, and about probabilities between 0 and 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.numpy.gamma import log_beta, log_rising
from anabranch.arrays.numpy.special_calls import call
from anabranch.arrays.numpy.special_formulas import log_expit, logit, ndtr, xlog1py, xlogy
from anabranch.tracing.tensor import Tensor

Formula = Callable[..., Tensor]
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def _positive(*shapes: Tensor) -> Any:
    return math.prod((shape > 0 for shape in shapes), start=xp.asarray(True))


@dataclass(frozen=True)
class Distribution:
    """A discrete one has no `ppf` or `isf`: those are found by searching."""

    log_density: Formula
    cdf: Formula
    sf: Formula
    ppf: Formula | None = None
    isf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    support: Callable[..., tuple[Any, Any]] = lambda *shapes: (0.0, math.inf)
    is_open: bool = False  # whether the density is 0 at the ends, where its formula fails
    is_valid: Formula = _positive


def _symmetric(
    log_density: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None
) -> Distribution:
    return Distribution(
        log_density,
        cdf,
        lambda x, *shapes: cdf(-x, *shapes),
        ppf,
        lambda q, *shapes: -ppf(q, *shapes),
        logcdf,
        logcdf and (lambda x, *shapes: logcdf(-x, *shapes)),
        lambda *shapes: (-math.inf, math.inf),
    )


def _by_hazard(
    log_density: Formula, hazard: Formula, inverse: Formula, **more: Any
) -> Distribution:
    """From the cumulative hazard, which is -log(sf), and its inverse."""
    return Distribution(
        log_density,
        lambda x, *shapes: -xp.expm1(-hazard(x, *shapes)),
        lambda x, *shapes: xp.exp(-hazard(x, *shapes)),
        lambda q, *shapes: inverse(-xp.log1p(-q), *shapes),
        lambda q, *shapes: inverse(-xp.log(q), *shapes),
        logsf=lambda x, *shapes: -hazard(x, *shapes),
        **more,
    )


def _log_normal(x: Tensor) -> Tensor:
    return -x * x / 2 - _LOG_ROOT_2PI


def _log_gamma(x: Tensor, a: Tensor) -> Tensor:
    return xlogy(a - 1, x) - x - xp.lgamma(a)


def _log_t(x: Tensor, df: Tensor) -> Tensor:
    v = xp.where(xp.isinf(df), 1, df)
    density = log_rising(v / 2, 0.5) - xp.log(v * math.pi) / 2 - (v + 1) / 2 * xp.log1p(x * x / v)
    return xp.where(xp.isinf(df), _log_normal(x), density)


def _log_f(x: Tensor, n: Tensor, m: Tensor) -> Tensor:
    powers = n / 2 * xp.log(n / m) + xlogy(n / 2 - 1, x) - (n + m) / 2 * xp.log1p(n * x / m)
    return powers - log_beta(n / 2, m / 2)


def _laplace_cdf(x: Tensor) -> Tensor:
    tail = xp.exp(xp.where(x > 0, -x, x)) / 2
    return xp.where(x > 0, 1 - tail, tail)


def _cauchy_ppf(q: Tensor) -> Tensor:
    tail = 1 / xp.tan(math.pi * xp.where(q < 0.5, q, 1 - q))
    return xp.where(
        abs(q - 0.5) < 0.25, xp.tan(math.pi * (q - 0.5)), xp.where(q < 0.5, -tail, tail)
    )


def _unit(*shapes: Tensor) -> tuple[float, float]:
    return 0.0, 1.0


CONTINUOUS = {
    "beta": Distribution(
        lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_beta(a, b),
        lambda x, a, b: call("betainc", a, b, x),
        lambda x, a, b: call("betaincc", a, b, x),
        lambda q, a, b: call("betaincinv", a, b, q),
        lambda q, a, b: call("betainccinv", a, b, q),
        support=_unit,
    ),
    "cauchy": _symmetric(
        lambda x: -math.log(math.pi) - 2 * xp.log(xp.hypot(1.0, x)),
        lambda x: xp.atan2(1.0, -x) / math.pi,
        _cauchy_ppf,
    ),
    "chi2": Distribution(
        lambda x, df: _log_gamma(x / 2, df / 2) - math.log(2),
        lambda x, df: call("gammainc", df / 2, x / 2),
        lambda x, df: call("gammaincc", df / 2, x / 2),
        lambda q, df: 2 * call("gammaincinv", df / 2, q),
        lambda q, df: 2 * call("gammainccinv", df / 2, q),
    ),
    "expon": _by_hazard(lambda x: -x, lambda x: x, lambda h: h),
    "f": Distribution(
        _log_f,
        lambda x, n, m: call("fdtr", n, m, x),
        lambda x, n, m: call("fdtrc", n, m, x),
        lambda q, n, m: call("fdtri", n, m, q),
        lambda q, n, m: 1 / call("fdtri", m, n, q),
    ),
    "gamma": Distribution(
        _log_gamma,
        lambda x, a: call("gammainc", a, x),
        lambda x, a: call("gammaincc", a, x),
        lambda q, a: call("gammaincinv", a, q),
        lambda q, a: call("gammainccinv", a, q),
    ),
    "gumbel_r": Distribution(
        lambda x: -x - xp.exp(-x),
        lambda x: xp.exp(-xp.exp(-x)),
        lambda x: -xp.expm1(-xp.exp(-x)),
        lambda q: -xp.log(-xp.log(q)),
        lambda q: -xp.log(-xp.log1p(-q)),
        logcdf=lambda x: -xp.exp(-x),
        support=lambda: (-math.inf, math.inf),
    ),
    "halfcauchy": Distribution(
        lambda x: math.log(2 / math.pi) - xp.log1p(x * x),
        lambda x: 2 / math.pi * xp.atan(x),
        lambda x: 2 / math.pi * xp.atan2(1.0, x),
        lambda q: xp.tan(math.pi / 2 * q),
        lambda q: 1 / xp.tan(math.pi / 2 * q),
    ),
    "halfnorm": Distribution(
        lambda x: _log_normal(x) + math.log(2),
        lambda x: xp.erf(x / math.sqrt(2)),
        lambda x: 2 * ndtr(-x),
        lambda q: math.sqrt(2) * call("erfinv", q),
        lambda q: -call("ndtri", q / 2),
    ),
    "invgamma": Distribution(
        lambda x, a: -(a + 1) * xp.log(x) - xp.lgamma(a) - 1 / x,
        lambda x, a: call("gammaincc", a, 1 / x),
        lambda x, a: call("gammainc", a, 1 / x),
        lambda q, a: 1 / call("gammainccinv", a, q),
        lambda q, a: 1 / call("gammaincinv", a, q),
        is_open=True,
    ),
    "laplace": _symmetric(
        lambda x: -abs(x) - math.log(2),
        _laplace_cdf,
        lambda q: xp.where(q > 0.5, -xp.log(2 * (1 - q)), xp.log(2 * q)),
    ),
    "logistic": _symmetric(lambda x: log_expit(x) + log_expit(-x), xp.sigmoid, logit, log_expit),
    "lognorm": Distribution(
        lambda x, s: _log_normal(xp.log(x) / s) - xp.log(s * x),
        lambda x, s: ndtr(xp.log(x) / s),
        lambda x, s: ndtr(-xp.log(x) / s),
        lambda q, s: xp.exp(s * call("ndtri", q)),
        lambda q, s: xp.exp(-s * call("ndtri", q)),
        lambda x, s: call("log_ndtr", xp.log(x) / s),
        lambda x, s: call("log_ndtr", -xp.log(x) / s),
        is_open=True,
    ),
    "norm": _symmetric(
        _log_normal, ndtr, lambda q: call("ndtri", q), lambda x: call("log_ndtr", x)
    ),
    "pareto": _by_hazard(
        lambda x, b: xp.log(b) - (b + 1) * xp.log(x),
        lambda x, b: b * xp.log(x),
        lambda h, b: xp.exp(h / b),
        support=lambda b: (1.0, math.inf),
    ),
    "rayleigh": _by_hazard(
        lambda x: xp.log(x) - x * x / 2, lambda x: x * x / 2, lambda h: xp.sqrt(2 * h), is_open=True
    ),
    "t": _symmetric(
        _log_t, lambda x, df: call("stdtr", df, x), lambda q, df: call("stdtrit", df, q)
    ),
    "uniform": Distribution(
        xp.zeros_like, lambda x: x, lambda x: 1 - x, lambda q: q, lambda q: 1 - q, support=_unit
    ),
    "weibull_min": _by_hazard(
        lambda x, c: xp.log(c) + xlogy(c - 1, x) - x**c,
        lambda x, c: x**c,
        lambda h, c: h ** (1 / c),
    ),
}


def _is_chance(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


def _log_binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    return -xp.log1p(n) - log_beta(k + 1, n - k + 1) + xlogy(k, p) + xlog1py(n - k, -p)


DISCRETE = {
    "bernoulli": Distribution(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        support=_unit,
        is_valid=_is_chance,
    ),
    "binom": Distribution(
        _log_binomial,
        lambda k, n, p: call("betaincc", k + 1, xp.floor(n) - k, p),
        lambda k, n, p: call("betainc", k + 1, xp.floor(n) - k, p),
        support=lambda n, p: (0.0, n),
        is_valid=lambda n, p: (n >= 0) & (n == xp.floor(n)) & _is_chance(p),
    ),
    "geom": Distribution(
        lambda k, p: xlog1py(k - 1, -p) + xp.log(p),
        lambda k, p: -xp.expm1(k * xp.log1p(-p)),
        lambda k, p: xp.exp(k * xp.log1p(-p)),
        logsf=lambda k, p: k * xp.log1p(-p),
        support=lambda p: (1.0, math.inf),
        is_valid=lambda p: (p > 0) & (p <= 1),
    ),
    "nbinom": Distribution(
        lambda k, n, p: -xp.log(n + k) - log_beta(k + 1, n) + n * xp.log(p) + xlog1py(k, -p),
        lambda k, n, p: call("betainc", n, k + 1, p),
        lambda k, n, p: call("betaincc", n, k + 1, p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "poisson": Distribution(
        lambda k, mu: xlogy(k, mu) - xp.lgamma(k + 1) - mu,
        lambda k, mu: call("gammaincc", k + 1, mu),
        lambda k, mu: call("gammainc", k + 1, mu),
        is_valid=lambda mu: mu >= 0,
    ),
}
