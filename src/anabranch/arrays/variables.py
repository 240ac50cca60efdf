"""`Variable`: a tensor that can be assigned to, and that keeps its value between calls."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import operators  # noqa: F401  (the methods that are exposed below)
from anabranch.arrays.arguments import may_be_equal, with_sizes
from anabranch.arrays.host import exposed, on_host
from anabranch.tracing.cells import Cell, Exclusive
from anabranch.tracing.operators import Operators
from anabranch.tracing.promotion import of_dtype, promoted_type
from anabranch.tracing.recording import recordable, recording
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, to_tensor


class Variable(Operators):
    """Usable wherever a tensor is. Its dtype and shape are those of its first value.

    In a compiled function, reads and writes happen in program order, and a read is a snapshot.
    """

    __slots__ = ("__weakref__", "_cell", "name")

    def __new__(cls, value: Any, name: str | None = None) -> Any:
        if recording.recorder is not None:
            return recording.recorder.record(Variable, (value, name), {})
        return super().__new__(cls)

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.name = name
        self._cell = Cell(xp.constant(value), f"the variable {name!r}" if name else "a variable")

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self._cell.content.tensor_type.known_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._cell.content.tensor_type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _as_tensor(self) -> Tensor:
        return self._cell.read()

    @recordable
    def read_value(self) -> Tensor:
        """The value now. Later assignments do not change it."""
        return self._cell.read()

    @recordable
    def assign(self, value: Any) -> Tensor:
        """Stores `value`, and returns it."""
        what = f"a value for {self._cell.name}"
        if not isinstance(value, list | tuple):
            value = to_tensor(value)
            if promoted_type(value, to_tensor(self.dtype.type()))[0] == self.dtype:
                value = xp.constant(value, self.dtype)
        value = of_dtype(value, self.dtype, what)
        if not may_be_equal(value.shape, self.shape):
            raise ValueError(f"{what} must have shape {self.shape}, found {value.shape}")
        wanted = sizes(self) if None in self.shape else self.shape
        value = with_sizes(value, wanted, "cannot assign size {} to a variable of size {}")
        with self._in_turn():
            self._cell.write(value)
        return value

    @recordable
    def assign_add(self, delta: Any) -> Tensor:
        """Adds `delta`, and returns the new value."""
        with self._in_turn():
            return self.assign(self + self._literal(delta))

    @recordable
    def assign_sub(self, delta: Any) -> Tensor:
        """Subtracts `delta`, and returns the new value."""
        with self._in_turn():
            return self.assign(self - self._literal(delta))

    def _in_turn(self) -> Exclusive:
        return Exclusive([] if is_tracing() else [self._cell])

    def _literal(self, delta: Any) -> Any:
        is_list = isinstance(delta, list | tuple)
        return of_dtype(delta, self.dtype, f"a value for {self._cell.name}") if is_list else delta

    def __iter__(self) -> Iterator[Tensor]:
        return iter(on_host(self._cell.read()))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a variable is assigned whole. Write v.assign(v.at[index].set(value)).")

    def _in_place(self, other: Any) -> NoReturn:
        raise TypeError(
            "an operator such as += would put a tensor in this variable's place. Use its assign,"
            " assign_add or assign_sub."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _in_place
    __ipow__ = __imatmul__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _in_place

    def numpy(self) -> np.ndarray[Any, Any]:
        """A read-only view of the value now."""
        return self._as_tensor().numpy()

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        if is_tracing() or self._cell.home is not None:
            return f"Variable({self._cell.content.type}{name})"
        body = np.array2string(self.numpy(), separator=", ", prefix="Variable(")
        return f"Variable({body}, dtype={self.dtype}{name})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self._as_tensor(), self.name)


def cell_of(variable: Variable) -> Cell:
    return variable._cell


for _name, _member in {**vars(Operators), **vars(Variable)}.items():
    if _name in ("T", "mT"):
        setattr(Variable, _name, property(exposed(_member.fget)))
    elif inspect.isfunction(_member) and (_name[0] != "_" or _name[1] == "_"):
        setattr(Variable, _name, exposed(_member))
