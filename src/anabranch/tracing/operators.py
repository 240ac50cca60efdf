"""The base of all that acts as a tensor. `arrays/operators.py` gives it its methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anabranch.tracing.tensor import Tensor


class Operators:
    """Python's operators and NumPy's methods, each of which calls an array function."""

    __slots__ = ()

    def _as_tensor(self) -> Tensor:
        raise NotImplementedError

    if TYPE_CHECKING:

        @property
        def shape(self) -> Any: ...
        @property
        def dtype(self) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...
        def _operator(self, *operands: Any) -> Any: ...

        _stack: Callable[[list[Tensor]], Tensor]
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _operator
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _operator
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __lshift__ = __rlshift__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __rshift__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __neg__ = __invert__ = _operator
        __abs__ = __getitem__ = __iter__ = __len__ = __int__ = __float__ = __index__ = _operator


def methods_of(owner: type) -> Callable[[type], type]:
    """Adds the members of the decorated class to `owner`, which lies in a lower layer."""

    def install(members: type) -> type:
        for name, member in vars(members).items():
            if name not in ("__module__", "__doc__", "__slots__"):
                setattr(owner, name, member)
        return members

    return install
