"""Python's operators and NumPy's protocols, for tensors and for what stands in for one."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anabranch.ops.tensor import Tensor


class Operators:
    """The base of `Tensor` and `Variable`. Each operator calls a public array function."""

    __slots__ = ()

    def _as_tensor(self) -> Tensor:
        raise NotImplementedError
