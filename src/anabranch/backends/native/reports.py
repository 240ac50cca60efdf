"""Python's side of a failure or a print: it turns the words that native code left into values."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.ir.deadline import check_deadline
from anabranch.ir.primitive import Fault
from anabranch.ir.types import TensorType


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _out_of_memory(address: int) -> None:
    raise MemoryError("a compiled function asked for more memory than there is")


class Reporter:
    """Native code calls it with a site's number and the address of that site's words."""

    def __init__(self) -> None:
        self._sites: list[Callable[[int], None]] = [_out_of_memory, lambda _: check_deadline()]

    def __call__(self, site: int, address: int) -> None:
        self._sites[site](address)

    def _add(self, site: Callable[[int], None]) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    def integer_fault(self, fault: Fault, origin: str, count: int) -> int:
        def site(address: int) -> None:
            raise fault.error(origin, tuple(_words(address, count)))

        return self._add(site)

    def tensors(self, types: Sequence[TensorType], receive: Callable[..., Any]) -> int:
        """A site whose words are, for each tensor, the address of its elements and its sizes."""

        def site(address: int) -> None:
            arrays = []
            for type_ in types:
                data, *shape = _words(address, 1 + type_.rank)
                content = ctypes.string_at(data, math.prod(shape) * type_.dtype.itemsize)
                arrays.append(np.frombuffer(content, type_.dtype).reshape(shape))
                address += 8 * (1 + type_.rank)
            receive(*arrays)

        return self._add(site)
