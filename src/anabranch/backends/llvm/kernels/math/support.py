"""What the math functions share: float bits, polynomials, and the C library."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anabranch.backends.llvm.emit.emitter import Function, Type, Val

_FRACTION_BITS = {32: 23, 64: 52}


def fraction_bits(type: Type) -> int:
    return _FRACTION_BITS[type.bits]


def exponent_bias(type: Type) -> int:
    return (1 << (type.bits - fraction_bits(type) - 2)) - 1


def bits_of(x: Val) -> Val:
    return x.function.bitcast(x, x.type.signed)


def float_from(bits: Val) -> Val:
    return bits.function.bitcast(bits, Type.make("float", bits.type.bits))


def with_sign_of(magnitude: Val, x: Val) -> Val:
    return x.function.intrinsic("copysign", magnitude, x)


def at_most(x: Val, limit: float) -> Val:
    """Clamps `x`, and keeps NaN."""
    return x.function.select(x > limit, limit, x)


def nearest_integer(x: Val, scale: float) -> tuple[Val, Val]:
    """Rounds a small `x * scale`. Gives it as a float, and in the low bits of an integer."""
    shifter = 1.5 * 2.0 ** fraction_bits(x.type)
    shifted = x.function.fma(x, scale, shifter)
    return shifted - shifter, bits_of(shifted)


def polynomial(x: Val, table: dict[int, tuple[float, ...]]) -> Val:
    """Evaluates the polynomial that `table` gives for the width of `x`."""
    coefficients, f = table[x.type.bits], x.function
    if len(coefficients) < 6:
        return _horner(x, coefficients)
    # Two chains of half the length run side by side.
    square = x * x
    even, odd = _horner(square, coefficients[2::2]), _horner(square, coefficients[1::2])
    return f.fma(f.fma(even, x, odd), x, coefficients[0])


def _horner(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.function.const(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.function.fma(x, total, coefficient)
    return total


def outlined(build: Callable[..., Val], *args: Val) -> Val:
    """Calls a function of the module that computes `build(*args)`, one for each type."""

    f, types = _function_of(args), tuple(arg.type for arg in args)
    # A call would spill a scalar loop's state. In line, a sine and a cosine also share their work.
    attributes = ["alwaysinline"] if types[0].lanes == 1 and f.is_hot else []
    helper = f.module.helper(
        (build, types, *attributes),
        types[0],
        types,
        lambda _, *params: build(*params),
        attributes=attributes,
    )
    return f.call(helper, *args)


def libm(name: str, *args: Val) -> Val:
    """Calls the C library's function on each lane."""
    f, type = _function_of(args), args[0].type
    if type.lanes == 1:
        symbol = name if type.bits == 64 else f"{name}f"
        platform = f.module.target.platform
        symbol = platform.math_prefix + dict(platform.spellings).get(symbol, symbol)
        return f.call(f.module.external(symbol, type, [type] * len(args)), *args)

    def each_lane(f: Function, *vectors: Val) -> Val:
        slots = [f.alloca(type) for _ in vectors]
        for slot, vector in zip(slots, vectors, strict=True):
            f.store(slot, vector)
        with f.loop(0, type.lanes) as lane:
            f.store(slots[0], libm(name, *(f.load(s, type.element, lane) for s in slots)), lane)
        return f.load(slots[0], type)

    return f.call(f.module.helper(("libm", name, type), type, [type] * len(args), each_lane), *args)


def libm_where(rare: Val, usual: Val, name: str, *args: Val) -> Val:
    """`usual`, except that the lanes in `rare` take the C library's answer."""
    f = usual.function
    result = f.variable(usual.type, usual)
    with f.if_(f.any(rare), likely=False):
        result.set(f.select(rare, libm(name, *args), usual))
    return result.get()


def _function_of(args: Sequence[Val]) -> Function:
    return next((arg for arg in args if arg.known is None), args[0]).function
