"""With `fastmath`, many numbers are divided by the same few through one reciprocal for each.

A vector with a divisor whose reciprocal might overflow or underflow is divided as usual.
"""

import math

from anabranch.backends.llvm.emit.emitter import Val
from anabranch.backends.llvm.lower import views
from anabranch.backends.llvm.lower.expressions import Apply, Array, Expression, Splat, guessed_count
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.ir.graph import Value
from anabranch.ir.types import FLOAT64

_FEWEST_ELEMENTS, _FEWEST_REPEATS = 256, 3
_LEAST_DIVISOR = 2.0**-1000
_COST = 8


def shared_quotient(
    frame: Frame, divisor: Value, x: Expression, y: Expression
) -> Expression | None:
    """None if it would not pay. Dividing `float32` is quick enough as it is."""
    count = guessed_count(x.shape)
    if x.dtype != FLOAT64 or not frame.code.unit.options.fastmath or count < _FEWEST_ELEMENTS:
        return None
    inverse: Expression
    if isinstance(y, Splat):
        if y.value.known is not None and abs(math.frexp(y.value.known)[0]) == 0.5:
            return None  # LLVM multiplies by a power of two
        inverse = Splat(y.dtype, y.shape, _reciprocal(y.value))
    elif isinstance(y, Array):
        kept = [axis for axis, stride in enumerate(y.strides) if stride.coefficient]
        shape, repeated = tuple(y.shape[a] for a in kept), set(range(len(y.shape))) - set(kept)
        if count < _FEWEST_REPEATS * guessed_count(shape) or not _has_elements(y, repeated):
            return None
        divisors = views.view(y, shape, [(axis, 1) for axis in kept])
        stored = frame.copy(Apply(y.dtype, shape, _reciprocal, (divisors,), _COST))
        inverse = views.spread(stored, y.shape, sorted(repeated))
    elif isinstance(y, Apply) and frame.analysis.divisions[divisor] >= _FEWEST_REPEATS:
        # It was not stored, so all these divisions are in one nest.
        fresh = Apply(y.dtype, y.shape, _reciprocal, (y,), _COST)
        inverse = frame.code.reciprocals.setdefault(y, fresh)
    else:
        return None
    return Apply(x.dtype, x.shape, _quotient, (x, y, inverse), _COST)


def _has_elements(y: Array, axes: set[int]) -> bool:
    """If not, the divisors need not lie in memory at all."""
    return all(isinstance(size := y.shape[axis], int) and size > 0 for axis in axes)


def _reciprocal(y: Val) -> Val:
    is_moderate = (abs(y) >= _LEAST_DIVISOR) & (abs(y) <= 1 / _LEAST_DIVISOR)
    return y.function.select(is_moderate, 1 / y, math.nan)


def _quotient(x: Val, y: Val, inverse: Val) -> Val:
    f = x.function
    if x.type.lanes == 1:
        return x / y
    result = f.variable(x.type, x * inverse)
    with f.if_(f.any(inverse != inverse), likely=False):
        result.set(x / y)
    return result.get()
