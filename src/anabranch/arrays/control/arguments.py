"""Checks and conversions that branches and loops share."""

from __future__ import annotations

from typing import Any

from anabranch.ir.types import BOOL
from anabranch.support import tree
from anabranch.tracing.shapes import reshape_to
from anabranch.tracing.staging import Operand, to_operand
from anabranch.tracing.tensor import Tensor, to_tensor


def flatten_operands(structure: Any) -> tuple[list[Operand], tree.Structure]:
    leaves, layout_ = tree.flatten(structure)
    return [to_operand(leaf) for leaf in leaves], layout_


def expect_callable(fn: Any, what: str) -> None:
    if not callable(fn):
        raise TypeError(f"{what} must be callable, found {type(fn).__name__}")


def as_predicate(pred: Any, what: str) -> Tensor:
    tensor = to_tensor(pred)
    if tensor.dtype != BOOL:
        raise TypeError(f"{what} must be a bool, found {tensor.dtype}. Compare it, as in x != 0.")
    if tensor.shape not in ((), (1,)):
        raise ValueError(
            f"{what} must be a scalar, found shape {tensor.shape}. Reduce it with ab.any or"
            " ab.all, or choose element by element with ab.where."
        )
    return reshape_to(tensor, ()) if tensor.ndim else tensor
