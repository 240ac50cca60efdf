"""Python's side of a failure or a print: it turns the words that native code left into values."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anabranch.ir.primitive import Fault
from anabranch.ir.types import TensorType
from anabranch.support.deadline import check_deadline

OUT_OF_MEMORY = "a compiled function asked for more memory than there is"


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _out_of_memory(address: int) -> None:
    raise MemoryError(OUT_OF_MEMORY)


def _deadline(address: int) -> None:
    check_deadline()


def _callback(address: int) -> None:
    """The words are the address of a Python callable, and an integer for it."""
    target, argument = _words(address, 2)
    ctypes.cast(target, ctypes.py_object).value(argument)


@dataclass(frozen=True)
class Raise:
    """Takes the details of a fault, and raises its error."""

    fault: Fault
    origin: str

    def __call__(self, *details: Any) -> None:
        raise self.fault.error(self.origin, details)


def _with_integers(count: int, receive: Callable[..., Any], address: int) -> None:
    receive(*_words(address, count))


def _with_tensors(types: Sequence[TensorType], receive: Callable[..., Any], address: int) -> None:
    arrays = []
    for type_ in types:
        data, *shape = _words(address, 1 + type_.rank)
        content = ctypes.string_at(data, math.prod(shape) * type_.dtype.itemsize)
        arrays.append(np.frombuffer(content, type_.dtype).reshape(shape))
        address += 8 * (1 + type_.rank)
    receive(*arrays)


class Reporter:
    """Native code calls it with a site's number and the address of that site's words.

    It goes into the disk cache, so what a site calls must be something that pickles.
    """

    def __init__(self) -> None:
        self._sites: list[Callable[[int], None]] = [_out_of_memory, _deadline, _callback]
        self.faults: dict[int, Raise] = {}  # by site
        # The number of each mark of profiled code, by its origins and their shares of the time.
        self.marks: dict[tuple[tuple[str, float], ...], int] = {(): 0}

    def __call__(self, site: int, address: int) -> None:
        self._sites[site](address)

    def add(self, site: Callable[[int], None]) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    def _add_reader(self, read: Callable[..., None], receive: Callable[..., Any]) -> int:
        site = self.add(partial(read, receive))
        if isinstance(receive, Raise):
            self.faults[site] = receive
        return site

    def integer_fault(self, fault: Fault, origin: str, count: int) -> int:
        return self._add_reader(partial(_with_integers, count), Raise(fault, origin))

    def tensors(self, types: Sequence[TensorType], receive: Callable[..., Any]) -> int:
        """A site whose words are, for each tensor, the address of its elements and its sizes."""
        plain = [TensorType(type_.dtype, type_.known_shape) for type_ in types]
        return self._add_reader(partial(_with_tensors, plain), receive)
