"""A value that is None, a string, an enum's member or a function, depending on the path taken.

So too an array or a number that is real or complex, as the eigenvalues of a real matrix are.
"""

from __future__ import annotations

import enum
import functools
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.effects import check_as, require
from anabranch.arrays.indexing import BEYOND_ANY_AXIS
from anabranch.arrays.numpy.table import NOT_REAL
from anabranch.capture.errors import Refusal, genuine
from anabranch.capture.guards import is_equal
from anabranch.capture.heap import ABSENT, active
from anabranch.capture.libraries import is_plain_class
from anabranch.capture.values import Array, Scalar
from anabranch.capture.views import Part
from anabranch.ir.types import is_integer
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, is_weak, value_of, with_weakness

_IS_NONE = "this is None on the path that was taken, and cannot be used here"


class Narrowed(enum.Enum):
    """Among the constants of a union, it stands for a part of the other value."""

    REAL = "a real value"


class NoneError(UnsupportedError, TypeError):
    """Python raises a TypeError for most uses of None, and the others are not compiled."""


def is_tag_worthy(value: Any) -> bool:
    """Whether a number can stand for it, as it holds nothing of the trace's."""
    if value is None or isinstance(value, str | bytes | enum.Enum | type | ModuleType | np.dtype):
        return True
    if not callable(value) or is_plain_class(type(value)) or isinstance(value, functools.partial):
        return False
    return isinstance(getattr(value, "__self__", None), ModuleType | None)


def tag_of(constants: tuple[Any, ...], value: Any) -> int | None:
    return next((at for at, each in enumerate(constants, 1) if is_equal(each, value)), None)


class Union:
    """`constants[tag - 1]`, or where the tag is 0, `other`. That is ABSENT if it never is."""

    def __init__(self, tag: Tensor, constants: tuple[Any, ...], other: Any) -> None:
        self.tag, self.constants, self.other = tag, constants, other

    @property
    def may_be_real(self) -> bool:
        return any(each is Narrowed.REAL for each in self.constants)

    def option(self, constant: Any) -> Any:
        """What it is where its tag picks this constant."""
        if constant is not Narrowed.REAL:
            return constant
        whole = self.other
        if isinstance(whole, Scalar):
            return Scalar(with_weakness(xp.real(whole.tensor), is_weak(whole.tensor)))
        part = Part("real", sizes(whole.buffer.model))
        return Array(whole.buffer, (part, *whole.steps), whole.is_writeable)

    def tag_among(self, constants: tuple[Any, ...]) -> Tensor:
        tag = self.tag
        for old, each in enumerate(self.constants, 1):
            if (new := tag_of(constants, each) or 0) != old:
                tag = xp.where(self.tag == old, new, tag)
        return tag

    def without_none(self) -> Any:
        """For a use that None does not have. The run fails there if it is None."""
        none = tag_of(self.constants, None)
        if none is None:
            return self
        rest = tuple(each for each in self.constants if each is not None)
        if not rest and self.other is ABSENT:
            raise genuine(TypeError(_IS_NONE), is_stated=True)
        if not rest and isinstance(self.other, Scalar):
            tensor = require(self.tag != none, self.other.tensor, _IS_NONE, also=NoneError)
            return Scalar(tensor, self.other.was_python)
        check_as(NoneError, self.tag != none, _IS_NONE)
        return Union(self.tag_among(rest), rest, self.other) if rest else self.other

    def settled(self) -> Any:
        """For a library, which takes one kind of value. Specialising is better where it can be."""
        if self.constants == (Narrowed.REAL,):
            check_as(UnsupportedError, self.tag != 0, NOT_REAL)
            return self.option(Narrowed.REAL)
        if self.constants != (None,) or active.trace.fixes_for([value_of(self.tag)]):
            self.refuse()
        return self.without_none()

    def refuse(self, *others: Any) -> NoReturn:
        shown = [getattr(each, "__name__", None) or repr(each) for each in self.constants]
        options = " or ".join(shown + ["another value"] * (self.other is not ABSENT))
        raise Refusal(
            f"this is {options}, depending on the path taken, which is not compiled here. Use it"
            " inside each branch.",
            needs=[value_of(self.tag)],
        )

    __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = __hash__ = __len__ = refuse
    __str__ = __format__ = __contains__ = __getitem__ = __iter__ = __bool__ = __call__ = refuse


def real_where(is_real: Any, value: Array | Scalar) -> Union:
    """A complex value, or its real part where `is_real`."""
    return Union(with_weakness(xp.astype(is_real, np.int64), True), (Narrowed.REAL,), value)


def slice_parts(part: slice) -> tuple[Any, Any, Any]:
    """Start, stop and step. One that is None on some paths is there the number that None means."""

    def defaulted(bound: Any, default: Any) -> Any:
        is_optional = type(bound) is Union and bound.constants == (None,)
        if not (is_optional and isinstance(bound.other, Scalar) and is_integer(bound.other.dtype)):
            return bound
        return Scalar(xp.where(bound.tag == 0, xp.astype(bound.other.tensor, np.int64), default()))

    def far(sign: int) -> Any:
        is_backward = step is not None and (step.tensor if isinstance(step, Scalar) else step) < 0
        return xp.where(is_backward, -sign * BEYOND_ANY_AXIS, sign * BEYOND_ANY_AXIS)

    step = defaulted(part.step, lambda: 1)
    return defaulted(part.start, lambda: far(-1)), defaulted(part.stop, lambda: far(1)), step
