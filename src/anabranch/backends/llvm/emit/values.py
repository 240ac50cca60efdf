"""SSA values, whose operators append instructions to the function that they belong to.

Operands are values of one element type, or Python numbers; a scalar that meets a vector is
splatted. Integers wrap around, and each float operation rounds by itself: only `fma` fuses.
`//` and `%` are the machine's: they round toward zero, and the divisor must be neither 0 nor, for
the lowest integer, -1. A shift count must be below the width.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from anabranch.backends.llvm.emit.types import I64, Number, Type

if TYPE_CHECKING:
    from anabranch.backends.llvm.emit.function import Function

_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


class Val:
    """A register or a constant. `known` is the number in every lane of a uniform constant."""

    __slots__ = ("function", "known", "text", "type")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to our operators

    def __init__(
        self, type: Type, text: str, function: Function, known: Number | None = None
    ) -> None:
        self.type, self.text, self.function, self.known = type, text, function, known

    def __str__(self) -> str:
        """The value as an operand, with its type."""
        return f"{self.type.text} {self.text}"

    def __repr__(self) -> str:
        return f"Val({self})"

    def __bool__(self) -> bool:
        raise TypeError("a Val has no truth value while code is generated; use known() or if_")

    __hash__ = object.__hash__

    def __add__(self, other: Operand) -> Val:
        return _arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> Val:
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Val:
        return _arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Val:
        return _arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> Val:
        return _float_divide(self, other)

    def __rtruediv__(self, other: Operand) -> Val:
        return _float_divide(other, self)

    def __floordiv__(self, other: Operand) -> Val:
        return _integer_divide("div", self, other)

    def __rfloordiv__(self, other: Operand) -> Val:
        return _integer_divide("div", other, self)

    def __mod__(self, other: Operand) -> Val:
        return _integer_divide("rem", self, other)

    def __rmod__(self, other: Operand) -> Val:
        return _integer_divide("rem", other, self)

    def __neg__(self) -> Val:
        if self.type.is_float:
            return self.function.assign(self.type, f"fneg {self}")
        return 0 - self

    def __abs__(self) -> Val:
        if self.type.is_float:
            return self.function.intrinsic("fabs", self)
        return self.function.select(self < 0, -self, self) if self.type.kind == "signed" else self

    def __and__(self, other: Operand) -> Val:
        return _bitwise("and", self, other)

    def __or__(self, other: Operand) -> Val:
        return _bitwise("or", self, other)

    def __xor__(self, other: Operand) -> Val:
        return _bitwise("xor", self, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __invert__(self) -> Val:
        return _bitwise("xor", self, -1)

    def __lshift__(self, other: Operand) -> Val:
        return _instruction("shl", *unify(self, other))

    def __rlshift__(self, other: Operand) -> Val:
        return _instruction("shl", *unify(other, self))

    def __rshift__(self, other: Operand) -> Val:
        return _instruction("ashr" if self.type.kind == "signed" else "lshr", *unify(self, other))

    def __eq__(self, other: Operand) -> Val:  # type: ignore[override]
        return _compare("eq", self, other)

    def __ne__(self, other: Operand) -> Val:  # type: ignore[override]
        return _compare("ne", self, other)

    def __lt__(self, other: Operand) -> Val:
        return _compare("lt", self, other)

    def __le__(self, other: Operand) -> Val:
        return _compare("le", self, other)

    def __gt__(self, other: Operand) -> Val:
        return _compare("gt", self, other)

    def __ge__(self, other: Operand) -> Val:
        return _compare("ge", self, other)


Operand = Val | Number
Index = int | Val


def known(index: Index) -> int | None:
    """The index as a Python integer, if it is a constant."""
    if not isinstance(index, Val):
        return int(index)
    return None if index.known is None else int(index.known)


def unify(a: Operand, b: Operand) -> tuple[Val, Val]:
    """Gives two operands, of which one at least is a Val, the same type."""
    if not isinstance(b, Val):
        assert isinstance(a, Val)
        return a, a.function.const(a.type, b)
    if not isinstance(a, Val):
        return b.function.const(b.type, a), b
    if a.type is b.type:
        return a, b
    lanes = max(a.type.lanes, b.type.lanes)
    if a.type.element is not b.type.element:
        raise TypeError(f"operands of types {a.type} and {b.type}")
    return a.function.splat(a, lanes), b.function.splat(b, lanes)


def _instruction(name: str, a: Val, b: Val, result: Type | None = None) -> Val:
    function = a.function if a.known is None else b.function
    text = f"{name} {a.type.text} {a.text}, {b.text}"
    if a.type is not I64:
        return function.assign(result or a.type, text)
    # Sizes and offsets are worked out again and again. Equal ones also come to look equal.
    found = function.facts.get(text)
    if found is None:
        found = function.facts.note(text, function.assign(result or I64, text))
    return found


def as_multiple(x: Val) -> tuple[Val, int]:
    """The value and the number that `x` is the product of, as far as that is known."""
    return x.function.multiples.get(x.text, (x, 1))


def _scaled(x: Val, number: int) -> Val:
    root, times = as_multiple(x)
    factor = x.function.const(I64, times * number)
    product = _instruction("mul", root, factor)
    x.function.multiples[product.text] = root, int(factor.known or 0)
    return product


def _arithmetic(name: str, left: Operand, right: Operand) -> Val:
    a, b = unify(left, right)
    if a.type.is_float:
        return _instruction(f"f{name}", a, b)
    if not a.type.is_integer:
        raise TypeError(f"cannot {name} values of type {a.type}")
    if a.known is not None and b.known is not None:
        return a.function.const(a.type, _FOLDS[name](a.known, b.known))
    if a.known is not None and name != "sub":
        a, b = b, a
    if b.known == 0:
        return b if name == "mul" else a
    if b.known == 1 and name == "mul":
        return a
    if b.known is not None and name == "mul" and a.type is I64:
        return _scaled(a, int(b.known))
    return _instruction(name, a, b)


def _float_divide(left: Operand, right: Operand) -> Val:
    a, b = unify(left, right)
    if not a.type.is_float:
        raise TypeError(f"/ needs floats, not {a.type}")
    return _instruction("fdiv", a, b)


def _integer_divide(name: str, left: Operand, right: Operand) -> Val:
    a, b = unify(left, right)
    if not a.type.is_integer:
        raise TypeError(f"// and % need integers, not {a.type}")
    if b.known == 1:
        return a if name == "div" else a.function.const(a.type, 0)
    if a.known is not None and b.known is not None and a.known >= 0 and b.known > 0:
        return a.function.const(a.type, a.known // b.known if name == "div" else a.known % b.known)
    return _instruction(("s" if a.type.kind == "signed" else "u") + name, a, b)


def _bitwise(name: str, left: Operand, right: Operand) -> Val:
    a, b = unify(left, right)
    if a.known is not None and b.known is not None:
        return a.function.const(a.type, _FOLDS[name](a.known, b.known))
    if a.known is not None:
        a, b = b, a
    if b.known == 0:
        return b if name == "and" else a
    if b.known is not None and name != "xor" and b.known == a.type.hold(-1):
        return a if name == "and" else b
    return _instruction(name, a, b)


def _compare(name: str, left: Operand, right: Operand) -> Val:
    a, b = unify(left, right)
    if a.known is not None and b.known is not None:
        return a.function.const(a.type.mask, _FOLDS[name](a.known, b.known))
    if a.type.is_float:
        test = "fcmp une" if name == "ne" else f"fcmp o{name}"
    elif a.text == b.text:
        return a.function.const(a.type.mask, _FOLDS[name](0, 0))
    elif name in ("eq", "ne"):
        test = f"icmp {name}"
    else:
        test = f"icmp {'s' if a.type.kind == 'signed' else 'u'}{name}"
    return _instruction(test, a, b, a.type.mask)
