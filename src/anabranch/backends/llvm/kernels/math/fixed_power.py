"""One float64 to a constant power, at half the latency of the C library's `pow`.

Step-size control and force laws put such a power on a loop's critical path. With x = 2^k c (1 + r)
and c one of 64 points, x^y is two table entries times a short binomial series in r. The tables
hold pairs of floats, so the error stays near half an ulp and exact powers come out exactly.
"""

import struct
from decimal import Context, Decimal, localcontext
from functools import cache, partial

from anabranch.backends.llvm.emit.emitter import F64, U64, Function, Val
from anabranch.backends.llvm.kernels.math.support import bits_of, float_from, libm

LARGEST_EXPONENT = 4
_POINT_BITS = 6
_POINTS = [1 + (i + 0.5) / 2**_POINT_BITS for i in range(2**_POINT_BITS)]
_SCALES = range(-64, 64)
_ONE = 1023 << 52
_DIGITS = Context(prec=24)


def fixed_power(x: Val, y: float) -> Val:
    f = x.function
    helper = f.module.helper(
        ("fixed power", y), F64, [F64], partial(_build, y), attributes=["alwaysinline"]
    )
    return f.call(helper, x)


def _build(y: float, f: Function, x: Val) -> Val:
    bits, low_bits = bits_of(x), 52 - _POINT_BITS
    scale = (bits >> 52) - (1023 + _SCALES.start)
    with f.if_(f.cast(scale, U64) >= len(_SCALES), likely=False):
        f.ret(libm("pow", x, f.const(F64, y)))
    point = (bits >> low_bits) & (len(_POINTS) - 1)
    columns = [f.address(f.module.constant_bytes(table, 8)) for table in _tables(y)]
    inverse, b, b_low = (f.load(column, F64, point) for column in columns[:3])
    a, a_low = (f.load(column, F64, scale) for column in columns[3:])
    # The fraction's low bits, less half their range, are the exact distance from the point.
    distance = float_from(bits & ((1 << low_bits) - 1) | _ONE) - _POINTS[0]
    r, product = distance * inverse, a * b
    error = f.fma(a, b_low, f.fma(a_low, b, f.fma(a, b, -product)))

    binomials = [y]
    for n in range(1, 8):
        binomials.append(binomials[-1] * (y - n) / (n + 1))
    terms, power = [f.const(F64, binomial) for binomial in binomials], r
    while len(terms) > 1:  # Estrin's scheme
        terms = [f.fma(power, odd, even) for even, odd in zip(terms[::2], terms[1::2], strict=True)]
        power = power * power
    return product + f.fma(product * r, terms[0], error)


def _tables(y: float) -> list[bytes]:
    """1 / c, and then c^y and 2^(ky) as high and low parts."""
    columns = [[1 / point for point in _POINTS]]
    with localcontext(_DIGITS):
        doubling = (Decimal(2).ln() * Decimal(y)).exp()
        of_points = [(log * Decimal(y)).exp() for log in _logs_of_points()]
        for exact in (of_points, [doubling**k for k in _SCALES]):
            columns.append([float(number) for number in exact])
            columns.append([float(number - Decimal(float(number))) for number in exact])
    return [struct.pack(f"{len(column)}d", *column) for column in columns]


@cache
def _logs_of_points() -> list[Decimal]:
    return [Decimal(point).ln(_DIGITS) for point in _POINTS]
