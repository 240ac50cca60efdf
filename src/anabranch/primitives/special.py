"""SciPy's special functions as one elementwise primitive, so that they fuse and batch."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.primitive import MATH_COST, Primitive
from anabranch.ir.types import FLOAT64, TensorType, common_shape
from anabranch.primitives.derivatives import OPERAND_NAMES, Partials

MODULE = "scipy.special.cython_special"


@dataclass(frozen=True)
class SpecialFunction:
    """One result of the ufunc `scipy.special.<name>`, whose C function is `symbol` in `MODULE`.

    slope(target, at, out, *operands) is the partial derivative by operand `at`.
    """

    name: str
    symbol: str
    dtypes: tuple[np.dtype[Any], ...]
    result: int
    result_count: int  # C returns a single result, and writes several through pointers
    slope: Callable[..., Any] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"scipy.special.{self.name}"


def _special_type(*operands: Value, target: SpecialFunction) -> TensorType:
    if tuple(x.tensor_type.dtype for x in operands) != target.dtypes:
        raise TypeError(f"{target} takes operands of {', '.join(map(str, target.dtypes))}")
    shapes = [x.tensor_type.shape for x in operands if x.tensor_type.rank]
    return TensorType(FLOAT64, functools.reduce(common_shape, shapes or [()]))


def _special(*operands: np.ndarray[Any, Any], target: SpecialFunction) -> Any:
    found = getattr(importlib.import_module("scipy.special"), target.name)(*operands)
    return found[target.result] if target.result_count > 1 else found


class _Slopes(Partials):
    def __init__(self, attrs: dict[str, Any]) -> None:
        self.target = attrs["target"]
        dtypes = enumerate(self.target.dtypes)
        super().__init__(
            *(functools.partial(self._rule, at) if d == FLOAT64 else None for at, d in dtypes)
        )

    def reads(self, at: int) -> tuple[str, ...]:
        return "out", *OPERAND_NAMES[: len(self.rules)]

    def _rule(self, at: int, d: Any, **read: Any) -> Any:
        return d * self.target.slope(self.target, at, *(read[name] for name in self.reads(at)))


special = Primitive(
    "special",
    _special_type,
    _special,
    derivative=_Slopes,
    elementwise=True,
    cost=4 * MATH_COST,
    vectorises=False,
    declines={"export": "it calls SciPy's compiled code"},
)
