"""Calling C functions from a compiled program."""

from collections.abc import Sequence
from typing import Any

from anabranch.primitives.external import CFunction, Pass, external, external_effect
from anabranch.tracing.scopes import bind, unwrap
from anabranch.tracing.shapes import SizeLike, broadcast_to
from anabranch.tracing.tensor import Tensor


def call_c(target: CFunction, *operands: Any, shape: Sequence[SizeLike] = ()) -> list[Tensor]:
    """What it returns, if anything, and then the operands that it writes.

    Operands must have the dtypes that C expects. It is called for each index of `shape`, to which
    the operands that it takes by value are broadcast.
    """
    given = [
        broadcast_to(x, shape) if how is Pass.VALUE and unwrap(x).tensor_type.rank else x
        for how, x in zip(target.passing, operands, strict=True)
    ]
    primitive = external_effect if Pass.STREAM in target.passing else external
    return bind(primitive, *given, *shape, target=target)
