"""The primitives behind Python's ints: tests of overflow, and a quotient that is rounded once."""

from collections.abc import Callable
from functools import partial

from anabranch.backends.llvm.emit.emitter import F64, U64, Function, Val

_EXACT_FLOATS = 2**53


def _fits(operation: str, x: Val, y: Val) -> Val:
    return ~x.function.with_overflow(operation, x, y)[1]


def _true_divide(x: Val, y: Val) -> Val:
    f, lanes = x.function, x.type.lanes
    result = f.variable(F64.vector(lanes), f.cast(x, F64) / f.cast(y, F64))
    offset = _EXACT_FLOATS if x.type.kind == "signed" else 0
    is_large = f.cast((x + offset) | (y + offset), U64) >= _EXACT_FLOATS + offset
    with f.if_(f.any(is_large), likely=False):
        divide = f.module.helper("long division", F64, [F64, U64, U64], _long_division)
        operands = result.get(), *(f.cast(abs(v) if offset else v, U64) for v in (x, y))
        if lanes == 1:
            result.set(f.call(divide, *operands))
        for lane in range(lanes) if lanes > 1 else ():
            exact = f.call(divide, *(f.extract(operand, lane) for operand in operands))
            result.set(f.insert(result.get(), lane, exact))
    return result.get()


def _long_division(f: Function, rough: Val, x: Val, y: Val) -> Val:
    """Finds three bits more than a float has. The last also says whether anything is left."""
    with f.if_((x == 0) | (y == 0)):
        f.ret(rough)
    digits, rest, scale = f.variable(U64, x // y), f.variable(U64, x % y), f.variable(F64, 1)
    with f.while_() as loop:
        loop.leave_if(digits.get() >= 4 * _EXACT_FLOATS)
        goes = rest.get() >= y - rest.get()
        digits.set(2 * digits.get() + f.cast(goes, U64))
        rest.set(2 * rest.get() - f.select(goes, y, 0))
        scale.set(0.5 * scale.get())
    size = f.cast(digits.get() | f.cast(rest.get() != 0, U64), F64) * scale.get()
    return f.intrinsic("copysign", size, rough)


OPERATIONS: dict[str, Callable[..., Val]] = {
    "add_fits": partial(_fits, "add"),
    "subtract_fits": partial(_fits, "sub"),
    "multiply_fits": partial(_fits, "mul"),
    "true_divide": _true_divide,
}
