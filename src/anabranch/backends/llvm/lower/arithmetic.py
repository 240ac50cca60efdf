"""What each elementwise primitive does to registers, for one element or a vector of them.

Nothing here traps or fails: the rules check divisors and exponents beforehand.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anabranch.backends.llvm.emit.emitter import Function, Type, Val
from anabranch.backends.llvm.kernels.math import MATH
from anabranch.backends.llvm.kernels.math.special import special
from anabranch.backends.llvm.lower import integers
from anabranch.passes.legalise.formulas import FORMULAS
from anabranch.passes.legalise.terms import Term, Writer

_DTYPE_CODES = {"bool": "b", "signed": "i", "unsigned": "u", "float": "f"}


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda *operands: operands[0].function.intrinsic(name, *operands)


def _power_of_two(y: Val) -> int | None:
    number = int(y.known or 0)
    return number.bit_length() - 1 if number > 0 and number & (number - 1) == 0 else None


def _truncated(x: Val, y: Val) -> tuple[Val, Val]:
    """The machine's quotient and remainder, without its traps on 0 and on the lowest over -1."""
    f = x.function
    if y.known not in (None, 0, -1):
        return x // y, x % y
    if x.type.kind == "unsigned":
        safe = f.maximum(y, 1)
        return x // safe, x % safe
    safe = f.select(f.cast(y + 1, x.type.unsigned) <= 1, 1, y)
    return f.select(y == -1, -x, x // safe), x % safe


def _rounds_down(rest: Val, y: Val) -> Val:
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _is_positive_constant(y: Val) -> bool:
    return y.type.kind == "signed" and y.known is not None and y.known > 0


def _floored(x: Val, y: Val) -> Val:
    """Below zero x // y is ~(~x // y), so an unsigned division serves, and needs no correction."""
    f, sign, unsigned = x.function, x >> x.type.bits - 1, x.type.unsigned
    return f.cast(_truncated(f.cast(x ^ sign, unsigned), f.cast(y, unsigned))[0], x.type) ^ sign


def _floor_divide(x: Val, y: Val) -> Val:
    f = x.function
    if x.type.is_float:
        rest = MATH["fmod"](x, y)
        quotient = (x - rest) / y
        quotient = f.select(_rounds_down(rest, y), quotient - 1, quotient)
        whole = f.intrinsic("floor", quotient)
        whole = f.select(quotient - whole > 0.5, whole + 1, whole)
        whole = f.select(quotient == 0, f.intrinsic("copysign", quotient, x / y), whole)
        return f.select(y == 0, x / y, whole)
    if (bits := _power_of_two(y)) is not None:
        return x >> bits
    if _is_positive_constant(y):
        return _floored(x, y)
    quotient, rest = _truncated(x, y)
    return quotient - f.cast(_rounds_down(rest, y), x.type)


def _remainder(x: Val, y: Val) -> Val:
    f = x.function
    if x.type.is_float:
        rest = MATH["fmod"](x, y)
        rest = f.select(_rounds_down(rest, y), rest + y, rest)
        return f.select(rest == 0, f.intrinsic("copysign", rest, y), rest)
    if _power_of_two(y) is not None:
        return x & (y - 1)
    if _is_positive_constant(y):
        return x - _floored(x, y) * y
    rest = _truncated(x, y)[1]
    return f.select(_rounds_down(rest, y), rest + y, rest)


def _power(x: Val, y: Val) -> Val:
    if x.type.is_float:
        return MATH["pow"](x, y)

    def by_squaring(f: Function, base: Val, exponent: Val) -> Val:
        bits = base.type.unsigned
        result, square = f.variable(base.type, 1), f.variable(base.type, base)
        left = f.variable(bits, f.cast(exponent, bits))
        with f.while_() as loop:
            loop.leave_unless(f.any(left.get() != 0))
            result.set(f.select(left.get() & 1 != 0, result.get() * square.get(), result.get()))
            square.set(square.get() * square.get())
            left.set(left.get() >> 1)
        return result.get()

    f = x.function
    return f.call(f.module.helper(("power", x.type), x.type, [x.type] * 2, by_squaring), x, y)


def _shift(left: bool, x: Val, y: Val) -> Val:
    f, last = x.function, x.type.bits - 1
    amount = f.cast(y, y.type.unsigned)
    limited = f.cast(f.minimum(amount, last), x.type)
    if not left and x.type.kind == "signed":
        return x >> limited
    return f.select(amount <= last, x << limited if left else x >> limited, 0)


def maximum(x: Val, y: Val) -> Val:
    return x | y if x.type.kind == "bool" else x.function.maximum(x, y)


def minimum(x: Val, y: Val) -> Val:
    return x & y if x.type.kind == "bool" else x.function.minimum(x, y)


def select(pred: Val, if_true: Val, if_false: Val) -> Val:
    return pred.function.select(pred, if_true, if_false)


def convert(x: Val, dtype: np.dtype[Any]) -> Val:
    return x.function.cast(x, Type.of(dtype), saturate=True)


OPERATIONS: dict[str, Callable[..., Val]] = {
    **MATH,
    **integers.OPERATIONS,
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "sqrt", "copysign")},
    "round": _intrinsic("roundeven"),
    "negative": operator.neg,
    "abs": operator.abs,
    "add": operator.add,
    "special": special,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "pow": _power,
    "maximum": maximum,
    "minimum": minimum,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": partial(_shift, True),
    "shift_right": partial(_shift, False),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "select": select,
    "convert": convert,
    "cast": convert,
    "bitcast": lambda x, dtype: x.function.bitcast(x, Type.of(dtype)),
}

# For each kind of reduction or scatter: how two values combine, and LLVM's name for that.
COMBINERS: dict[str, tuple[Callable[[Val, Val], Val], str]] = {
    "sum": (operator.add, "add"),
    "add": (operator.add, "add"),
    "prod": (operator.mul, "mul"),
    "mul": (operator.mul, "mul"),
    "max": (maximum, "max"),
    "min": (minimum, "min"),
}


class _Formulas(Writer):
    """Writes an op that has no kernel by the formula that the exporters use."""

    formulas = FORMULAS

    def __init__(self, f: Function) -> None:
        super().__init__()
        self.f, self.registers = f, dict[Term, Val]()

    def term(self, register: Val) -> Term:
        kind, size = register.type.kind, register.type.itemsize
        term = Term(self, register.text, np.dtype(f"{_DTYPE_CODES[kind]}{size}"), ())
        self.registers[term] = register
        return term

    def new_constant(self, array: np.ndarray[Any, Any]) -> Term:
        return self.term(self.f.const(Type.of(array.dtype), array.item()))

    def elementwise(self, name: str, operands: list[Term], **attrs: Any) -> Term | None:
        if name not in OPERATIONS:
            return None
        lanes = max(self.registers[term].type.lanes for term in operands)
        registers = (self.f.splat(self.registers[term], lanes) for term in operands)
        return self.term(OPERATIONS[name](*registers, **attrs))


def _by_formula(name: str, *operands: Val, **attrs: Any) -> Val:
    writer = _Formulas(operands[0].function)
    return writer.registers[writer.apply(name, *map(writer.term, operands), **attrs)]


def operation(name: str, attrs: dict[str, Any]) -> Callable[..., Val]:
    return partial(OPERATIONS.get(name) or partial(_by_formula, name), **attrs)
