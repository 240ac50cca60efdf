"""Special functions, most of which SciPy computes."""

from functools import partial
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.control import while_loop
from anabranch.importers.tensorflow.ops.derivatives import with_tangent
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.primitives import elementwise
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor, known_value


def _scipy(name: str, *operands: Tensor, result: int | None = None) -> Tensor:
    # Imported here, as SciPy takes longer to import than most graphs take to answer.
    from anabranch.arrays.numpy.special_calls import call

    found = call(name, *operands)
    return xp.astype(found if result is None else found[result], operands[0].dtype)


def _declare(name: str, function: str, result: int | None = None, negative: Any = None) -> None:
    """`negative` is what TensorFlow gives below 0, if the function is not defined there."""

    @op(name, "x: T -> y: T")
    def apply(x: Tensor) -> Tensor:
        found = _scipy(function, x, result=result)
        return found if negative is None else xp.where(x < 0, negative, found)


for _name in "I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1":
    _declare(f"Bessel{_name}", _name.lower(), negative={"K": xp.inf, "Y": -xp.inf}.get(_name[0]))
op("Expint", "x: T -> y: T")(
    lambda x: xp.where(x < 0, xp.nan, xp.zeros_like(x)) + _scipy("expi", x)
)
_declare("Dawsn", "dawsn")
_declare("Spence", "spence")
_declare("FresnelSin", "fresnel", 0)
_declare("FresnelCos", "fresnel", 1)


def _slopes_of_lower_gamma(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """By a and by x, in float64.

    The first has no closed form. The logarithm of the smaller tail is so smooth that a difference
    of the fourth order gives it to ten digits.
    """
    a, x = xp.astype(a, xp.float64), xp.astype(x, xp.float64)
    is_lower, step = _scipy("gammainc", a, x) < 0.5, 2e-3 * xp.minimum(a, xp.sqrt(a))

    def tail(a: Tensor) -> Tensor:
        return xp.where(is_lower, _scipy("gammainc", a, x), _scipy("gammaincc", a, x))

    near, far = (xp.log(tail(a + h) / tail(a - h)) for h in (step, 2 * step))
    by_a = xp.where(is_lower, 1, -1) * tail(a) * (8 * near - far) / (12 * step)
    is_flat = (tail(a - 2 * step) == 0) | (tail(a + 2 * step) == 0)
    return xp.where(is_flat, 0, by_a), xp.exp((a - 1) * xp.log(x) - x - xp.lgamma(a))


@op("IgammaGradA", "a: T, x: T -> z: T")
def lower_gamma_by_shape(a: Tensor, x: Tensor) -> Tensor:
    return xp.astype(_slopes_of_lower_gamma(a, x)[0], x.dtype)


@op("RandomGammaGrad", "alpha: T, sample: T -> output: T")
def sample_by_shape(a: Tensor, x: Tensor) -> Tensor:
    """How a draw from a gamma distribution moves, if its quantile stays."""
    by_a, by_x = _slopes_of_lower_gamma(a, x)
    return xp.astype(xp.where(x == 0, 0, -by_a / by_x), x.dtype)


def _gamma_tail(name: str, sign: int, a: Tensor, x: Tensor) -> Tensor:
    def tangent(_: Tensor, a: Tensor, x: Tensor, da: Tensor, dx: Tensor) -> Tensor:
        by_a, by_x = (xp.astype(slope, x.dtype) for slope in _slopes_of_lower_gamma(a, x))
        return sign * (by_a * da + by_x * dx)

    return xp.where(a > 0, with_tangent(partial(_scipy, name), tangent)(a, x), xp.nan)


@op("Igamma", "a: T, x: T -> z: T")
def lower_gamma(a: Tensor, x: Tensor) -> Tensor:
    return xp.where(x == 0, 0, _gamma_tail("gammainc", 1, a, x))


@op("Igammac", "a: T, x: T -> z: T")
def upper_gamma(a: Tensor, x: Tensor) -> Tensor:
    return _gamma_tail("gammaincc", -1, a, x)


@op("Betainc", "a: T, b: T, x: T -> z: T")
def incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """Older versions of SciPy give NaN where one of the parameters is 0."""
    is_limit = (x > 0) & (x < 1) & (xp.minimum(a, b) == 0) & (xp.maximum(a, b) > 0)
    return xp.where(is_limit, xp.astype(a == 0, x.dtype), _scipy("betainc", a, b, x))


def _hurwitz(x: Tensor, q: Tensor) -> Tensor:
    """The terms up to a positive q are added one by one."""
    from anabranch.arrays.numpy.special_formulas import hurwitz_zeta

    x, q = xp.broadcast_arrays(x, q)
    is_pole = (q <= 0) & (q == xp.floor(q))
    is_undefined = (x < 1) | ((q <= 0) & (x != xp.floor(x))) | (is_pole & (x % 2 != 0))
    total, q = while_loop(
        lambda _, q: xp.any(q < 0),
        lambda total, q: (total + xp.where(q < 0, q**-x, 0), xp.where(q < 0, q + 1, q)),
        [xp.zeros_like(q), xp.where(is_pole, 1, q)],
    )
    found = xp.where(is_undefined, xp.nan, xp.where(is_pole, xp.inf, total + hurwitz_zeta(x, q)))
    return xp.where(x == 1, xp.inf, found)


def _zeta(x: Tensor, q: Tensor) -> Tensor:
    return with_tangent(_hurwitz, lambda _, x, q, dx, dq: -x * _zeta(x + 1, q) * dq)(x, q)


@op("Zeta", "x: T, q: T -> z: T")
def zeta(x: Tensor, q: Tensor) -> Tensor:
    """As in TensorFlow, x has no gradient."""
    return xp.astype(_zeta(xp.astype(x, xp.float64), xp.astype(q, xp.float64)), x.dtype)


@op("Polygamma", "a: T, x: T -> z: T")
def polygamma(order: Tensor, x: Tensor) -> Tensor:
    known = known_value(order)
    if known is not None and not known.ndim and known >= 0 and not known % 1:
        is_pole = (x <= 0) & (x == xp.floor(x)) & (known % 2 == 0)  # its two sides differ in sign
        return xp.where(is_pole, xp.nan, bind(elementwise.polygamma, x, order=int(known)))
    n = xp.astype(xp.stop_gradient(order), xp.float64)
    factor = xp.where(n % 2 == 0, -1, 1) * xp.exp(xp.lgamma(n + 1))
    higher = xp.astype(factor * _zeta(xp.maximum(n, 1) + 1, xp.astype(x, xp.float64)), x.dtype)
    found = xp.where(n == 0, bind(elementwise.polygamma, x, order=0), higher)
    return xp.where((n >= 0) & (n % 1 == 0), found, xp.nan)
