"""The elementary functions of a complex number, as formulas in its parts x and y.

The branch cuts and the signs of zero are C99's. Most formulas are from W. Kahan, "Branch cuts for
complex elementary functions" (1987). They choose and scale, so they are not differentiated: each
function is a composite that states its complex derivative.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.ir.types import INT64, TensorType
from anabranch.primitives import elementwise as ew
from anabranch.primitives.complex_parts import from_parts, parts
from anabranch.primitives.composite import Composite
from anabranch.primitives.derivatives import where
from anabranch.tracing.promotion import promote
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor

Pair = tuple[Tensor, Tensor]
MULTIPLIED_POWERS = 100  # as in NumPy and Python, a whole power below this is a product


def _on_reals(primitive: Any) -> Callable[..., Tensor]:
    return lambda *operands: bind(primitive, *promote(*operands)[0])


exp, log, log1p, sqrt, sin, cos, sinh, cosh, asinh = map(
    _on_reals, (ew.exp, ew.log, ew.log1p, ew.sqrt, ew.sin, ew.cos, ew.sinh, ew.cosh, ew.asinh)
)
atan2, hypot, copysign, maximum, minimum = map(
    _on_reals, (ew.atan2, ew.hypot, ew.copysign, ew.maximum, ew.minimum)
)


def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def quotient(a: Pair, b: Pair) -> Pair:
    """Smith's method, which squares nothing."""
    is_flat = abs(b[0]) >= abs(b[1])
    large, small = where(is_flat, b[0], b[1]), where(is_flat, b[1], b[0])
    ratio = small / where(large == 0, 1, large)
    divisor = large + small * ratio + 0.0  # -0.0 divides as 0.0 does
    first, second = where(is_flat, a[0], a[1]), where(is_flat, a[1], a[0])
    cross = where(is_flat, second - first * ratio, first * ratio - second)
    return (first + second * ratio) / divisor, cross / divisor


def _scaled(size: Tensor, factor: Tensor) -> Tensor:
    """A product in which a factor of zero wins over an infinite size."""
    return where(factor == 0, factor * where(size < 0, -1, size.dtype.type(1)), size * factor)


def _is_lost(angle: Tensor) -> Tensor:
    """Whether it is infinite or NaN."""
    return angle - angle != 0


def _is_far(x: Tensor, y: Tensor) -> Tensor:
    return (abs(x) == math.inf) | (abs(y) == math.inf)


def _cosine(x: Tensor, y: Tensor) -> Tensor:
    """cos(y), but what an infinite x gives stays infinite whatever the angle."""
    return where((abs(x) == math.inf) & _is_lost(y), 1, cos(y))


def _exp(x: Tensor, y: Tensor) -> Pair:
    is_large = x > math.log(np.finfo(x.dtype).max) - 1  # the parts may fit where the size does not
    size = exp(where(is_large, x / 2, x))
    again, y = where(is_large, size, 1), where((x == -math.inf) & _is_lost(y), 0, y)
    return size * _cosine(x, y) * again, where(y == 0, y, size * sin(y) * again)


def _expm1(x: Tensor, y: Tensor) -> Pair:
    angle = where((abs(x) == math.inf) & _is_lost(y), 0, y)
    half = sin(angle / 2)
    real = bind(ew.expm1, x) * cos(angle) - 2 * half * half + 0.0
    return real, _scaled(exp(x), sin(where(x < 0, angle, y)))


def _rescaling(x: Tensor, y: Tensor) -> Tensor:
    """An even power of two by which the modulus neither overflows nor loses digits."""
    info, largest = np.finfo(x.dtype), maximum(abs(x), abs(y))
    enlarging = where(largest < info.smallest_normal * 4, x.dtype.type(2.0**54), 1)
    return where(largest > info.max / 4, 0.25, enlarging)


def _sqrt(x: Tensor, y: Tensor) -> Pair:
    scale = _rescaling(x, y)
    large = sqrt((abs(x) * scale + hypot(x * scale, y * scale)) / 2) / sqrt(scale)
    small = abs(y) / where(large == 0, 1, 2 * large)
    large, small = (where(abs(y) == math.inf, math.inf, each) for each in (large, small))
    return where(x < 0, small, large), copysign(where(x < 0, large, small), y)


def _log(x: Tensor, y: Tensor) -> Pair:
    large, small, scale = maximum(abs(x), abs(y)), minimum(abs(x), abs(y)), _rescaling(x, y)
    near_one = log1p((large - 1) * (large + 1) + small * small) / 2
    far = log(hypot(x * scale, y * scale)) - log(scale)
    return where((large > 0.5) & (large < 2), near_one, far), atan2(y, x)


def _log1p(x: Tensor, y: Tensor) -> Pair:
    size, angle = _log(1 + x, y)
    return where(abs(x) + abs(y) < 0.5, log1p(x * (2 + x) + y * y) / 2, size), angle


def _log_to(base: float) -> Callable[[Tensor, Tensor], Sequence[Tensor]]:
    return lambda x, y: [part / math.log(base) for part in _log(x, y)]


def _sinh(x: Tensor, y: Tensor) -> Pair:
    return where(x == 0, x, sinh(x) * _cosine(x, y)), _scaled(cosh(x), sin(y))


def _cosh(x: Tensor, y: Tensor) -> Pair:
    return cosh(x) * _cosine(x, y), where((x == 0) & _is_lost(y), 0, _scaled(sinh(x), sin(y)))


def _tanh(x: Tensor, y: Tensor) -> Pair:
    is_far = abs(x) > 20
    y = where((abs(x) == math.inf) & _is_lost(y), 0, y)
    s, c = sinh(x), cos(y)
    divisor, product = s * s + c * c, sin(y) * c
    imaginary = where(is_far, 4 * product * exp(-2 * abs(x)), product / divisor)
    real = where(is_far & ~_is_lost(y), copysign(1, x), s * cosh(x) / divisor)
    return where(x == 0, x, real), where(y == 0, y, imaginary)


def _drawn_in(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A point in the same direction whose square is finite, and the log of how much nearer."""
    largest, limit = maximum(abs(x), abs(y)), float(np.finfo(x.dtype).max) ** 0.25
    excess = where(largest > limit, largest / limit, 1)
    x, y = (where(abs(each) == math.inf, copysign(limit, each), each / excess) for each in (x, y))
    return x, y, log(excess)


def _arc(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The real parts of asin and acos, and the imaginary part of asin."""
    u, v, growth = _drawn_in(x, y)
    (a, b), (c, d) = _sqrt(1 - u, -v), _sqrt(1 + u, v)
    size = where(_is_far(x, y), math.inf, asinh(abs(a * d - b * c)) + growth)
    sine, cosine = atan2(u, a * c - b * d), 2 * atan2(a, c)
    return where(x == 0, x, sine), where(x == 0, math.pi / 2, cosine), copysign(size, y)


def _asin(x: Tensor, y: Tensor) -> Pair:
    angle, _, size = _arc(x, y)
    return angle, size


def _acos(x: Tensor, y: Tensor) -> Pair:
    _, angle, size = _arc(x, y)
    return angle, -size


def _acosh(x: Tensor, y: Tensor) -> Pair:
    _, angle, size = _arc(x, y)
    return abs(size), copysign(angle, y)


def _atanh(x: Tensor, y: Tensor) -> Pair:
    u, v, growth = _drawn_in(x, y)
    distance = hypot(1 - abs(u), v)
    near_pole = (math.log(2) - log(distance)) / 2
    size = where(distance < 1e-17, near_pole, log1p(4 * abs(u) / distance / distance) / 4)
    size = where((x == 0) | _is_far(x, y), 0, size * exp(-growth))
    angle = atan2(2 * v, (1 - u) * (1 + u) - v * v) / 2
    return copysign(size, x), where(abs(y) == math.inf, copysign(math.pi / 2, y), angle)


def _turned(formula: Callable[[Tensor, Tensor], Pair]) -> Callable[[Tensor, Tensor], Pair]:
    """f(iz) / i, for an odd f that is real on the real axis."""
    return lambda x, y: formula(y, x)[::-1]


def _power(x: Tensor, y: Tensor, u: Tensor, v: Tensor) -> Sequence[Tensor]:
    general = _exp(*times(_log(x, y), (u, v)))
    is_whole = (v == 0) & (abs(u) < MULTIPLIED_POWERS) & (bind(ew.floor, u) == u)
    count = bind(ew.convert, where(is_whole, abs(u), 0), dtype=INT64)
    one: Any = x.dtype.type(1), x.dtype.type(0)
    product, square = one, (x, y)
    for bit in range(MULTIPLIED_POWERS.bit_length()):
        product = _chosen((count >> bit) & 1 == 1, times(square, product), product)
        square = times(square, square)
    found = _chosen(is_whole, _chosen(u < 0, quotient(one, product), product), general)
    of_zero = where(u > 0, x.dtype.type(0), math.nan)
    return _chosen((x == 0) & (y == 0) & ((u != 0) | (v != 0)), (of_zero, of_zero), found)


def _chosen(pred: Tensor, if_true: Pair, if_false: Pair) -> Pair:
    return where(pred, if_true[0], if_false[0]), where(pred, if_true[1], if_false[1])


def _shifted(z: Tensor, sign: int, by: int) -> Tensor:
    """sign * z + by, which keeps the side of a branch cut that a zero is on."""
    x, y = parts(z)
    return from_parts(sign * x + by, sign * y)


def _arc_slope(z: Tensor) -> Tensor:
    return 1 / (sqrt(_shifted(z, -1, 1)) * sqrt(_shifted(z, 1, 1)))


def _by_base(z: Tensor, w: Tensor, out: Tensor) -> Tensor:
    return w * z ** where((w == 0) & (z == 0), 1, w - 1)


# For each function its formula, and its derivatives as functions of the operands and the result.
FUNCTIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "exp": (_exp, lambda z, out: out),
    "expm1": (_expm1, lambda z, out: exp(z)),
    "sqrt": (_sqrt, lambda z, out: 0.5 / out),
    "log": (_log, lambda z, out: 1 / z),
    "log1p": (_log1p, lambda z, out: 1 / (1 + z)),
    "log2": (_log_to(2), lambda z, out: 1 / (z * math.log(2))),
    "log10": (_log_to(10), lambda z, out: 1 / (z * math.log(10))),
    "sinh": (_sinh, lambda z, out: cosh(z)),
    "cosh": (_cosh, lambda z, out: sinh(z)),
    "tanh": (_tanh, lambda z, out: (1 - out) * (1 + out)),
    "sin": (_turned(_sinh), lambda z, out: cos(z)),
    "cos": (lambda x, y: _cosh(-y, x), lambda z, out: -sin(z)),
    "tan": (_turned(_tanh), lambda z, out: 1 + out * out),
    "asin": (_asin, lambda z, out: _arc_slope(z)),
    "acos": (_acos, lambda z, out: -_arc_slope(z)),
    "atan": (_turned(_atanh), lambda z, out: 1 / (1 + z * z)),
    "asinh": (_turned(_asin), lambda z, out: _arc_slope(from_parts(-parts(z)[1], parts(z)[0]))),
    "acosh": (_acosh, lambda z, out: 1 / (sqrt(_shifted(z, 1, -1)) * sqrt(_shifted(z, 1, 1)))),
    "atanh": (_atanh, lambda z, out: 1 / ((1 - z) * (1 + z))),
    "pow": (_power, _by_base, lambda z, w, out: out * log(where(z == 0, 1, z))),
}


@dataclass(frozen=True)
class Holomorphic(Composite):
    """Takes the parts of each operand, and gives those of the result."""

    name: str
    is_portable = True

    def __str__(self) -> str:
        return f"the complex {self.name}"

    def types(self, *operands: TensorType, **_: Any) -> Sequence[TensorType]:
        return [max(operands, key=lambda type_: type_.rank)] * 2

    def stage(self, *operands: Any, **_: Any) -> Sequence[Tensor]:
        return FUNCTIONS[self.name][0](*operands)

    inline = stage

    def jvp(
        self, tangents: Sequence[Any], results: Sequence[Tensor], *operands: Any, **_: Any
    ) -> Any:
        points = list(map(from_parts, (*operands[::2], results[0]), (*operands[1::2], results[1])))
        terms = []
        for slope, dx, dy in zip(
            FUNCTIONS[self.name][1:], tangents[::2], tangents[1::2], strict=True
        ):
            if dx is not None or dy is not None:
                a, b = parts(slope(*points))
                terms += [] if dx is None else [(dx * a, dx * b)]
                terms += [] if dy is None else [(-(dy * b), dy * a)]
        columns = list(zip(*terms, strict=True))
        return [functools.reduce(Tensor.__add__, each) for each in columns] or [None, None]
