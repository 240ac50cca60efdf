"""An operation that engines carry out by calling libraries, and that transforms see as a whole."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from anabranch.ir.graph import Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import TensorType
from anabranch.primitives.derivatives import ALL, Jvp
from anabranch.tracing.scopes import bind, context
from anabranch.tracing.tensor import Tensor, from_array, known_value


class Composite(abc.ABC):
    """A subclass is a frozen dataclass, whose `repr` tells the disk cache all its options.

    It must not fail: it gives NaN or a status. `str` is what errors call it.
    """

    is_portable = False  # whether it has `inline`
    linear_in: int | None = None  # the operand for which it has `transpose`

    def __call__(self, *operands: Any) -> list[Tensor]:
        return bind(composite, *operands, target=self)

    @abc.abstractmethod
    def types(self, *operands: Any, **_: Any) -> Sequence[TensorType]:
        """Those of the results, from those of the operands."""

    @abc.abstractmethod
    def stage(self, *operands: Any, **_: Any) -> Sequence[Tensor]:
        """The results, from external calls and any other primitives but composites."""

    @abc.abstractmethod
    def jvp(
        self, tangents: Sequence[Any], results: Sequence[Tensor], *operands: Any, **_: Any
    ) -> Any:
        """The results' tangents. None stands for zero, there and among those of the operands."""

    def inline(self, *operands: Any, **_: Any) -> Sequence[Tensor]:
        """The results with no library, for exporters and accelerators."""
        raise NotImplementedError

    def transpose(self, cotangent: Tensor, *others: Any, **_: Any) -> Tensor:
        """The cotangent of the operand `linear_in`, for one result. Then `jvp` may use it too."""
        raise NotImplementedError


def _composite_types(*operands: Value, target: Composite) -> Sequence[TensorType]:
    return target.types(*(operand.tensor_type for operand in operands))


def _composite(*arrays: Any, target: Composite) -> list[Any]:
    outer, context.scope = context.scope, None  # constants are folded under a trace
    try:
        return [known_value(result) for result in target.stage(*map(from_array, arrays))]
    finally:
        context.scope = outer


def _derivative(attrs: dict[str, Any]) -> Jvp:
    target = attrs["target"]
    return Jvp(target.jvp, ALL, target.linear_in, target.transpose)


composite: Primitive = Primitive(
    "composite",
    _composite_types,
    _composite,
    derivative=_derivative,
    expansion=lambda *operands, target: target.inline(*operands),
    declines={"batching": "a library is called for each element"},
    multiple_results=True,
)
