"""Functions of exponentials, in forms whose values and derivatives do not overflow."""

from typing import Any

from anabranch.arrays.arguments import Axes
from anabranch.arrays.arithmetic import as_floats, exp, log, log1p, stop_gradient
from anabranch.arrays.logic import isfinite, isinf, where
from anabranch.arrays.reductions import reduce
from anabranch.ir.types import is_complex
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor

__all__ = ["log_softmax", "logaddexp", "logsumexp", "sigmoid", "softmax"]


def _reals(*operands: Any) -> list[Tensor]:
    tensors = as_floats(*operands)
    if is_complex(tensors[0].dtype):
        raise TypeError(f"expected real numbers, found {tensors[0].dtype}")
    return tensors


@recordable
def sigmoid(x: Any, /) -> Tensor:
    """1 / (1 + exp(-x))."""
    (x,) = _reals(x)
    negative = x < 0
    small = exp(where(negative, x, -x))  # not -abs(x), whose derivative at 0 is 0
    return where(negative, small, 1) / (1 + small)


@recordable
def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    """log(exp(x1) + exp(x2))."""
    x1, x2 = _reals(x1, x2)
    larger, smaller = where(x1 < x2, x2, x1), where(x1 < x2, x1, x2)
    gap = where((x1 == x2) & isinf(x1), 0, smaller - larger)
    return larger + log1p(exp(gap))


def _peak(x: Tensor, axis: Axes) -> Tensor:
    return reduce(stop_gradient(x), "max", axis, keepdims=True)


@recordable
def logsumexp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) over these axes, or over all."""
    (x,) = _reals(x)
    peak = _peak(x, axis)
    peak = where(isfinite(peak), peak, 0)
    total = reduce(exp(x - peak), "sum", axis, keepdims)
    return log(total) + reshape_to(peak, sizes(total))


@recordable
def softmax(x: Any, /, axis: Axes = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    (x,) = _reals(x)
    weights = exp(x - _peak(x, axis))
    return weights / reduce(weights, "sum", axis, keepdims=True)


@recordable
def log_softmax(x: Any, /, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`."""
    (x,) = _reals(x)
    shifted = x - _peak(x, axis)
    return shifted - log(reduce(exp(shifted), "sum", axis, keepdims=True))
