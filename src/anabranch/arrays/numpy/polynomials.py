"""Polynomials as vectors of coefficients, the highest power first."""

import operator
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.arrays.arguments import demand, most, static_int, with_sizes
from anabranch.arrays.creation import positions
from anabranch.arrays.numpy.calculus import convolve
from anabranch.arrays.numpy.common import array, at_least, cast, inexact, length, refusal, vector
from anabranch.arrays.numpy.linalg import inv, lstsq
from anabranch.arrays.numpy.table import implements
from anabranch.ir.types import INT64
from anabranch.tracing.shapes import as_size, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_tensor

_UNROLLED_DEGREE = 32


def _coefficients(p: Any) -> Tensor:
    if isinstance(p, np.poly1d):
        raise refusal("an np.poly1d", "Pass its coefficients, p.coeffs.")
    return at_least(p, 1)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Tensor:
    p, x = _coefficients(p.coeffs if isinstance(p, np.poly1d) else p), array(x)
    if isinstance(length(p), int) and length(p) <= _UNROLLED_DEGREE:
        value = xp.zeros_like(x)
        for coefficient in xp.unstack(p):
            value = value * x + coefficient
        return value
    shape = xp.broadcast_shapes(sizes(x), sizes(p)[1:])
    value = xp.zeros(shape, np.result_type(p.dtype, x.dtype))
    return reshape_to(control.scan(lambda total, c: (total * x + c, None), value, p)[0], shape)


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Tensor:
    x = vector(x, "x")
    x = cast(x, np.promote_types(x.dtype, INT64))
    factors = xp.where(positions(length(x) if N is None else as_size(N)) == 0, 1, x[:, None])
    powers = xp.cumulative_prod(factors, 1)
    return powers if increasing else xp.flip(powers, 1)


def _aligned(a1: Any, a2: Any) -> list[Tensor]:
    a, b = (vector(_coefficients(p), "a polynomial") for p in (a1, a2))
    size = most(length(a), length(b))
    return [reshape_to(xp.pad(p, [(size - length(p), 0)]), [size]) for p in (a, b)]


implements(np.polyadd)(lambda a1, a2: xp.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: xp.subtract(*_aligned(a1, a2)))


def _trimmed(p: Any) -> Tensor:
    """Without leading zeros, but for the last coefficient."""
    p = vector(_coefficients(p), "a polynomial")
    p = xp.pad(p, [(most(1 - length(p), 0), 0)])
    return p[xp.argmax((p != 0) | (positions(length(p)) == length(p) - 1)) :]


implements(np.polymul)(lambda a1, a2: convolve(_trimmed(a1), _trimmed(a2)))


def _order(m: Any) -> int:
    if (m := operator.index(m)) < 0:
        raise ValueError(f"the order cannot be negative, found {m}")
    return m


@implements(np.polyder)
def _polyder(p: Any, m: Any = 1) -> Tensor:
    p = _coefficients(p)
    for _ in range(_order(m)):
        p = p[:-1]
        p = p * (length(p) - positions(length(p)))
    return p


@implements(np.polyint)
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Tensor:
    p, m = _coefficients(p), _order(m)
    constants = at_least(0.0 if k is None else k, 1)
    if 1 < operator.index(length(constants)) < m:
        raise ValueError("k must be a scalar, or have an entry for each integration")
    for step in range(m):
        constant = constants[step if length(constants) > 1 else 0]
        p = xp.concat([p / (length(p) - positions(length(p))), constant[None]])
    return p


@implements(np.poly)
def _poly(seq_of_zeros: Any) -> Tensor:
    roots = at_least(seq_of_zeros, 1)
    if roots.ndim != 1 or roots.dtype.kind == "c":
        raise refusal("the polynomial of a matrix or of complex roots")
    roots = cast(roots, np.mintypecode(roots.dtype.char))
    size = length(roots) + 1

    def times_factor(p: Tensor, root: Tensor) -> tuple[Tensor, None]:
        return xp.update(p, slice(1, None), -root * p[:-1], "add"), None

    one = cast(positions(size) == 0, roots.dtype)
    return reshape_to(control.scan(times_factor, one, roots)[0], [size])


@implements(np.polydiv)
def _polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    u, v = (vector(_coefficients(p), "a polynomial") + 0.0 for p in (u, v))
    dtype, steps = np.result_type(u.dtype, v.dtype), most(length(u) - length(v) + 1, 0)

    def step(k: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        factor = (1.0 / v[0]) * state[1][k]
        rest = xp.update(state[1], slice(k, k + length(v)), -factor * v, "add")
        return xp.update(state[0], k, factor), rest

    start = xp.zeros([most(steps, 1)], dtype), cast(u, dtype)
    quotient, rest = control.fori_loop(0, steps, step, start)
    is_kept = ~(xp.abs(rest) <= 1e-8) | (positions(length(rest)) == length(rest) - 1)
    return quotient, rest[xp.argmax(is_kept) :]


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    """It gives no RankWarning."""
    x, y, terms = inexact(x), inexact(y), static_int(deg, "deg") + 1
    weights = xp.ones_like(x) if w is None else inexact(w)
    if terms <= 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or weights.ndim != 1 or y.ndim not in (1, 2):
        raise TypeError("expected vectors for x and w, and a vector or a matrix for y")
    points = demand(length(x) > 0, length(x), "expected non-empty vector for x", error=TypeError)
    message = "found {} values for {} points"
    y = with_sizes(y, [points, *sizes(y)[1:]], message, error=TypeError)
    weights = with_sizes(weights, [points], message, error=TypeError)
    rcond = points * np.finfo(x.dtype).eps if rcond is None else rcond
    design = vander(x, terms) * weights[:, None]
    lengths = xp.linalg.vector_norm(design, axis=0)  # columns of one length are better conditioned
    design = design / lengths
    found, residuals, rank, s = lstsq(design, (y.T * weights).T, rcond)
    coefficients = (found.T / lengths).T
    if full:
        return coefficients, residuals, rank, s, to_tensor(rcond)
    if not cov:
        return coefficients
    spread = inv(design.T @ design) / (lengths[:, None] * lengths)
    if cov == "unscaled":
        return coefficients, spread if y.ndim == 1 else spread[..., None]
    spread = demand(points > terms, spread, "the covariance needs more points than coefficients")
    variances = with_sizes(residuals, sizes(y)[1:] or [1]) / (points - terms)
    return coefficients, (spread if y.ndim == 1 else spread[..., None]) * variances
