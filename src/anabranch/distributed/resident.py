"""A result that stays on its accelerator until the CPU reads it."""

from typing import Any

import numpy as np

from anabranch.tracing.tensor import Tensor, from_array


class Resident(Tensor):
    """Passed to a function that runs on the same device, it is never copied."""

    __slots__ = ("_buffer", "_fetched")

    def __init__(self, buffer: Any, weak: bool) -> None:
        self._buffer, self._value, self._weak = buffer, None, weak
        self._fetched: np.ndarray[Any, Any] | None = None

    @property
    def _array(self) -> np.ndarray[Any, Any]:  # type: ignore[override]
        if self._fetched is None:
            self._fetched = on_host(self._buffer)
        return self._fetched

    @property
    def shape(self) -> tuple[int, ...]:
        return self._buffer.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._buffer.dtype


def on_host(buffer: Any) -> np.ndarray[Any, Any]:
    return buffer if isinstance(buffer, np.ndarray) else np.array(buffer, order="C")


def result_tensor(buffer: Any, weak: bool) -> Tensor:
    return from_array(buffer, weak) if isinstance(buffer, np.ndarray) else Resident(buffer, weak)


def buffer_of(tensor: Resident) -> Any:
    return tensor._buffer
