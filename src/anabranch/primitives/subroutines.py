"""A call of a closed region that many nodes share, so that it is optimised and lowered once.

Passes do not look into it. It is for a program that is only going to be run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from anabranch.ir.graph import Region, Value
from anabranch.ir.primitive import Fault, Primitive, always
from anabranch.ir.types import Size, TensorType
from anabranch.tracing.replay import replay
from anabranch.tracing.scopes import wrap

_NOT_FOLDED = Fault("only an engine can run a subroutine")


@dataclass(frozen=True, eq=False, repr=False)
class Subroutine:
    """`body` is simplified, has no effects, and takes and gives real tensors."""

    body: Region

    def __repr__(self) -> str:
        return f"<{len(self.body.nodes)} nodes>"


def _types(*operands: Value, target: Subroutine) -> list[TensorType]:
    """A result has an operand's size where the body's has a parameter's."""
    given = {
        inner: outer
        for param, operand in zip(target.body.params, operands, strict=True)
        for inner, outer in zip(param.tensor_type.shape, operand.tensor_type.shape, strict=True)
    }
    return [
        TensorType(x.dtype, tuple(given.get(n) if isinstance(n, Size) else n for n in x.shape))
        for x in (result.tensor_type for result in target.body.results)
    ]


def _refuse_folding(*arrays: Any, target: Subroutine) -> Any:
    raise _NOT_FOLDED()


subroutine = Primitive(
    "subroutine",
    _types,
    _refuse_folding,
    may_fail=always,
    expansion=lambda *operands, target: [*map(wrap, replay(target.body, operands))],
    declines={
        "derivative": "it is made after differentiation",
        "batching": "it is called for each element",
    },
    multiple_results=True,
)
