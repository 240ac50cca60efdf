"""Python's own arithmetic, for operands that are all Python numbers or weak scalars.

An int is an int64, or a uint64 where a mask or a constant calls for that. One that outgrows its
type raises OverflowError when it is used, unless a mask or a modulus brings it back first. Floats
follow IEEE. Results are weak scalars, but a known int of more than 64 bits stays a Python int.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch.arrays import arithmetic, logic
from anabranch.arrays.python_numbers import quotients
from anabranch.arrays.python_numbers.bounded import (
    HIGHEST,
    LOWEST,
    Int,
    Operator,
    constant,
    converted,
    from_number,
    held,
    required,
    to_number,
)
from anabranch.arrays.python_numbers.checked import COUNTED, LOGIC, checked, masked
from anabranch.arrays.python_numbers.quotients import as_float, is_exact_float
from anabranch.ir.primitive import INT_OVERFLOW, Fault
from anabranch.ir.types import FLOAT64, is_bool, is_complex, is_float
from anabranch.primitives import elementwise as ew
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.promotion import is_huge
from anabranch.tracing.scopes import bind, is_tracing, scope_for
from anabranch.tracing.tensor import Tensor, known_value, to_tensor, with_weakness

_NEGATIVE_SHIFT = Fault("negative shift count", ValueError)
_ZERO_BASE = Fault("0 cannot be raised to a negative power", ZeroDivisionError)
_EITHER_TYPE = Fault(
    "this power of ints is an int or a float, by the sign of an exponent that is known only at run"
    " time. Make the base a float, as in 2.0 ** n.",
    UnsupportedError,
)
_COMPLEX = Fault(
    "a negative number to a fractional power is complex. Take abs() of the base, or make it"
    " complex first.",
    UnsupportedError,
)
_LARGEST_COUNT = 1 << 16  # of a shift or a power that is worked out while tracing
_OF_FLOATS: dict[Operator, Callable[..., Tensor]] = {
    operator.add: arithmetic.add,
    operator.sub: arithmetic.subtract,
    operator.mul: arithmetic.multiply,
    operator.truediv: arithmetic.divide,
    operator.floordiv: arithmetic.floor_divide,
    operator.mod: arithmetic.remainder,
    operator.neg: arithmetic.negative,
    operator.pos: arithmetic.positive,
    operator.abs: arithmetic.abs,
}
_OF_BOOLS = {
    operator.and_: ew.bitwise_and,
    operator.or_: ew.bitwise_or,
    operator.xor: ew.bitwise_xor,
}
# Each comparison, and the one that says the same of swapped operands.
_COMPARISONS: dict[Operator, tuple[Callable[..., Tensor], Operator]] = {
    operator.lt: (logic.less, operator.gt),
    operator.le: (logic.less_equal, operator.ge),
    operator.gt: (logic.greater, operator.lt),
    operator.ge: (logic.greater_equal, operator.le),
    operator.eq: (logic.equal, operator.eq),
    operator.ne: (logic.not_equal, operator.ne),
}


def binary(op: Operator, a: Any, b: Any) -> Any:
    """`op(a, b)`, for a function of the `operator` module."""
    if (known := _known(op, a, b)) is not None:
        return known
    with scope_for([a, b]):
        if _is_complex(a) or _is_complex(b):
            return _weak(_of_complex(op, a, b))
        if op in _COMPARISONS:
            return _weak(_compare(op, a, b))
        if _is_float(a) or _is_float(b):
            return _weak(_of_floats(op, a, b))
        if op in LOGIC and _is_bool(a) and _is_bool(b):
            return _weak(bind(_OF_BOOLS[op], a, b))
        found = _of_ints(op, from_number(a), from_number(b))
        return to_number(found) if isinstance(found, Int) else _weak(found)


def unary(op: Operator, a: Any) -> Any:
    """`op(a)`, for `neg`, `pos`, `abs` and `invert` of the `operator` module."""
    if (known := _known(op, a)) is not None:
        return known
    with scope_for([a]):
        if _is_complex(a):
            return _weak(_of_complex(op, a))
        if _is_float(a):
            return _weak(_of_floats(op, a))
        x = from_number(a)
        if op is operator.pos or (op is operator.abs and x.low >= 0):
            return to_number(x)
        if op is operator.abs:
            size = required(bind(ew.absolute, x.value), x.differs(LOWEST), INT_OVERFLOW)
            return to_number(held(size, 0, min(x.largest, HIGHEST)))
        return to_number(checked(operator.sub, constant(-1 if op is operator.invert else 0), x))


def power_mod(a: Any, b: Any, m: Any) -> Any:
    """`pow(a, b, m)`."""
    if any(map(_is_float, (a, b, m))):
        raise TypeError("pow() 3rd argument not allowed unless all arguments are integers")
    with scope_for([a, b, m]):
        operands = [from_number(x) for x in (a, b, m)]
        if not is_tracing():
            return _as_result(pow(*(x.value for x in operands)))
        known = _known(pow, a, b, m)
        return to_number(quotients.modular_power(*operands)) if known is None else known


def _weak(x: Any) -> Tensor:
    return with_weakness(to_tensor(x), True)


def _is_float(x: Any) -> bool:
    return is_float(x.dtype) if isinstance(x, Tensor) else isinstance(x, float)


def _is_complex(x: Any) -> bool:
    return is_complex(x.dtype) if isinstance(x, Tensor) else isinstance(x, complex)


def _is_bool(x: Any) -> bool:
    return is_bool(x.dtype) if isinstance(x, Tensor) else isinstance(x, bool)


def _as_result(number: Any) -> Any:
    return number if is_huge(number) else to_tensor(number)


def _number(x: Any) -> Any:
    """The Python number, or None if it is known only at run time."""
    if not isinstance(x, Tensor):
        return x
    array = known_value(x)
    return None if array is None else array.item()


def _known(op: Operator, *operands: Any) -> Any:
    """Python's own answer, if the operands are known. An error waits for control to reach it."""
    numbers = [_number(x) for x in operands]
    if None in numbers or (op in COUNTED and abs(numbers[1]) > _LARGEST_COUNT):
        return None
    try:
        found = op(*numbers)
    except (ArithmeticError, ValueError):
        return None
    return _as_result(found)


def _float(x: Any) -> Tensor:
    return converted(x, FLOAT64) if isinstance(x, Tensor) else to_tensor(np.float64(float(x)))


def _of_floats(op: Operator, *operands: Any) -> Tensor:
    if op is operator.pow:
        x, y = map(_float, operands)
        is_whole = not _is_float(operands[1]) or ~(arithmetic.floor(y) < y)
        if _number(is_whole):
            return arithmetic.pow(x, y)
        return required(arithmetic.pow(x, y), ~((x < 0) & (x > -math.inf)) | is_whole, _COMPLEX)
    if op not in _OF_FLOATS:
        raise TypeError(f"operator.{op.__name__} is not defined for a float")
    return _OF_FLOATS[op](*map(_float, operands))


def _of_complex(op: Operator, *operands: Any) -> Tensor:
    is_ordering = op in _COMPARISONS and op not in (operator.eq, operator.ne)
    if is_ordering or op in (operator.floordiv, operator.mod):
        raise TypeError(f"operator.{op.__name__} is not defined for a complex number")
    return op(*(to_tensor(x) if _is_complex(x) else _float(x) for x in operands))


def _of_ints(op: Operator, a: Int, b: Int) -> Int | Tensor:
    if op is operator.truediv:
        return quotients.true_quotient(a, b)
    if op is operator.floordiv:
        return quotients.quotient(a, b)
    if op is operator.mod:
        return quotients.remainder(a, b)
    if op is operator.and_:
        is_left_mask = (a.op is not None, a.low < 0) < (b.op is not None, b.low < 0)
        return masked(b, a) if is_left_mask else masked(a, b)
    if op is operator.pow and b.low < 0 and (b.high <= 0 or _is_negated(b)):
        found = required(bind(ew.power, as_float(a), as_float(b)), b.at_most(0), _EITHER_TYPE)
        return required(found, _weak(a.differs(0)) | b.at_least(0), _ZERO_BASE)
    if op in COUNTED:
        b = _count(b, _EITHER_TYPE if op is operator.pow else _NEGATIVE_SHIFT)
    return checked(op, a, b)


def _is_negated(x: Int) -> bool:
    """Whether it was written as -n. `10 ** -n` is meant to be a float."""
    return x.op is operator.sub and x.operands[0].is_constant and x.operands[0].value <= 0


def _count(x: Int, if_negative: Fault) -> Int:
    if x.low >= 0 and not x.is_wide:
        return x
    bits = required(
        required(x.bits(), x.at_least(0), if_negative), x.at_most(HIGHEST), INT_OVERFLOW
    )
    return Int(bits, min(max(x.low, 0), HIGHEST), max(min(x.high, HIGHEST), 0))


def _compare(op: Operator, a: Any, b: Any) -> Any:
    compare, swapped = _COMPARISONS[op]
    if _is_float(a) == _is_float(b):
        return compare(a, b)
    if _is_float(a):
        return _compare(swapped, b, a)
    x, number = from_number(a), _number(b)
    if is_exact_float(x) or (number is not None and not 2**53 <= abs(number) <= 2**64):
        return compare(as_float(x), _float(b))
    if x.is_constant:  # it lies strictly between two floats
        nearest = quotients.nearest_float(x.value)
        return logic.where(_float(b) == nearest, op(x.value, nearest), compare(nearest, b))
    # Rounding keeps the order, so only a float that the int rounds to needs a closer look.
    rounded, y = as_float(x), _float(b)
    is_beyond = y > np.nextafter(float(np.iinfo(x.value.dtype).max), 0)
    closer = logic.where(is_beyond, op(0, 1), compare(x.value, converted(y, x.value.dtype)))
    return logic.where(rounded == y, closer, compare(rounded, y))
