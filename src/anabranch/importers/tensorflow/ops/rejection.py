"""Gamma and Poisson numbers, which are drawn until one is accepted.

Each result has its own stretch of the stream, and all of them take their trials side by side.
"""

from collections.abc import Callable
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, product
from anabranch.arrays.control import while_loop
from anabranch.arrays.creation import positions
from anabranch.dataflow.halves import widened
from anabranch.importers.tensorflow.ops import philox
from anabranch.importers.tensorflow.ops.common import Size, ensure, finite_range
from anabranch.importers.tensorflow.ops.derivatives import with_tangent
from anabranch.importers.tensorflow.ops.philox import Stream
from anabranch.importers.tensorflow.ops.special import sample_by_shape
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_LEAST_REJECTED_RATE = 10


def _spread(shape: tuple[Size, ...], parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Each result's parameter and first block. The results of one parameter are neighbours."""
    outer = shape[: max(len(shape) - parameters.ndim, 0)]
    parameters = ensure_sizes(parameters, shape[len(outer) :], "the parameters")
    samples, inner = product(outer), sizes(parameters)
    numbers = positions(samples, 1) + positions(product(inner)) * samples
    every = xp.broadcast_to(xp.astype(parameters, xp.float64), shape)
    return every, xp.reshape(numbers, shape) * philox.RESERVED_WORDS


def _next(
    stream: Stream, convert: Callable[..., Tensor], wanted: Tensor, block: Tensor, spare: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A number, the next block and the spare number, or NaN. A block's second is used first."""
    first, second = xp.unstack(convert(stream.blocks(block), xp.float64), axis=-1)
    is_out = xp.isnan(spare)
    left = xp.where(wanted, xp.where(is_out, first, xp.nan), spare)
    return xp.where(is_out, second, spare), xp.where(wanted & is_out, block + 1, block), left


def _repeated(trial: Callable[..., Any], pending: Tensor, *state: Tensor) -> Any:
    return while_loop(lambda pending, *_: xp.any(pending), trial, [pending, *state])[1:]


def gamma(stream: Stream, shape: tuple[Size, ...], parameters: Tensor, dtype: Any) -> Tensor:
    """Marsaglia and Tsang's method (2000). A shape of 1 is the exponential distribution."""
    moving, start = _spread(shape, parameters)
    alpha = xp.stop_gradient(moving)
    d = alpha + xp.where(alpha < 1, 2 / 3, -1 / 3)
    d = ensure(xp.all(d > 0), d, "alpha must be positive")

    def trial(pending: Tensor, found: Tensor, block: Tensor, *spares: Tensor) -> Any:
        x, block, normal = _next(stream, philox.box_muller, pending, block, spares[0])
        v = (1 + x / (3 * xp.sqrt(d))) ** 3
        u, block, uniform = _next(stream, philox.unit_interval, pending & (v > 0), block, spares[1])
        is_near = (u < 1 - 0.0331 * x**4) | (xp.log(u) < x * x / 2 + d * (1 - v + xp.log(v)))
        accepted = pending & (v > 0) & is_near
        return pending & ~accepted, xp.where(accepted, d * v, found), block, normal, uniform

    none = xp.full_like(alpha, xp.nan)
    found, block, _, spare = _repeated(trial, alpha != 1, none, start, none, none)
    u = _next(stream, philox.unit_interval, alpha <= 1, block, spare)[0]
    found = xp.where(alpha == 1, -xp.log1p(-u), found * xp.where(alpha < 1, u ** (1 / alpha), 1))
    moved = with_tangent(lambda x, _: x, lambda x, _, a, __, da: sample_by_shape(a, x) * da)
    return xp.astype(moved(found, moving), dtype)


def poisson(stream: Stream, shape: tuple[Size, ...], parameters: Tensor, dtype: Any) -> Tensor:
    """Knuth's product of uniform numbers, or for a high rate Hormann's method (1993)."""
    rate, start = _spread(shape, xp.stop_gradient(parameters))
    largest = float(finite_range(dtype)[1])
    rate = ensure(xp.all(rate < largest), rate, f"a rate is NaN, or too large for {dtype}")
    is_low, b = rate < _LEAST_REJECTED_RATE, 0.931 + 2.53 * xp.sqrt(rate)
    a = 0.02483 * b - 0.059

    def trial(pending: Tensor, found: Tensor, left: Tensor, block: Tensor, spare: Tensor) -> Any:
        u, block, spare = _next(stream, philox.unit_interval, pending, block, spare)
        v, block, spare = _next(stream, philox.unit_interval, pending & ~is_low, block, spare)
        margin = 0.5 - abs(u - 0.5)
        k = xp.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        is_inside = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_outside = (k < 0) | ((margin < 0.013) & (v > margin))
        height = xp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
        is_under = height <= k * xp.log(rate) - rate - xp.lgamma(k + 1)
        fits = (k <= largest) & (is_inside | (is_under & ~is_outside))
        accepted = xp.where(is_low, left * u <= xp.exp(-rate), fits)
        found = xp.where(pending, xp.where(is_low, found + 1, k), found)
        return pending & ~accepted, found, left * u, block, spare

    ones = xp.ones_like(rate)
    return xp.astype(
        _repeated(trial, ones > 0, -ones, ones, start, ones * xp.nan)[0], widened(dtype)
    )
