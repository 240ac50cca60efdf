"""Runs a map as a kernel. A launch whose arenas prove too small is made again with larger ones."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from anabranch.arrays.effects import escape
from anabranch.backends.llvm.executable import Executable
from anabranch.backends.llvm.freestanding import unknown_axes
from anabranch.backends.llvm.gpu.elements import element_program
from anabranch.backends.llvm.gpu.kernels import SMALLEST_ARENA, Record, kernel_name, lower_kernels
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.runtime.reporting import OUT_OF_MEMORY_SITE
from anabranch.backends.llvm.targets.target import Target
from anabranch.ir.graph import Node
from anabranch.ir.primitive import Fault
from anabranch.ir.types import is_float
from anabranch.passes.legalise.reports import without_values

Array = np.ndarray[Any, Any]

_MOST_THREADS = 1 << 17
_FIRST_HEAP_BYTES, _GROWTH = 1 << 12, 4


class Memory(Protocol):
    """The device's memory during one run. All that is allocated is freed when that ends."""

    def free_bytes(self) -> int: ...
    def allocate(self, size: int) -> int: ...
    def upload(self, address: int, array: Array) -> None: ...
    def download(self, address: int, array: Array) -> None: ...


class Driver(Protocol):
    target: Target

    def load(self, text: str, name: str) -> Any: ...
    def memory(self) -> AbstractContextManager[Memory]: ...
    def launch(self, kernel: Any, threads: int, words: Sequence[int]) -> None:
        """Runs at least `threads` threads, and waits for them."""


class MapKernel:
    """Takes what the node reads, and gives its outputs. `obstacle(node)` must be None."""

    def __init__(self, node: Node, driver: Driver, options: Options) -> None:
        self._node, self._driver, self._options = node, driver, options
        self._element = element_program(node)
        lowered = lower_kernels([self._element], driver.target, options)
        self._kernel, (self._faults,) = driver.load(lowered.text, kernel_name(0)), lowered.faults
        self._heap_bytes = _FIRST_HEAP_BYTES  # what the last run needed

    def __call__(self, reads: Sequence[Any]) -> list[Array]:
        arrays, own = (
            [np.require(item, requirements=["C", "A"]) for item in reads],
            len(self._node.inputs),
        )
        count, starts, captures = int(arrays[0]), arrays[1:own], arrays[own:]
        types = [result.tensor_type for result in self._node.regions[0].results]
        rows = [np.empty((count, *type_.known_shape), type_.dtype) for type_ in types]  # type: ignore[type-var]
        if count:
            self._fill(rows, captures, count)
        return [*map(_total, starts, rows), *rows[len(starts) :]]

    def _fill(self, rows: list[Array], captures: list[Array], count: int) -> None:
        with self._driver.memory() as memory:
            words = []
            for array, param in zip(captures, self._element.params, strict=False):
                words.append(memory.allocate(array.nbytes))
                memory.upload(words[-1], array)
                words += [array.shape[axis] for axis in unknown_axes(param.tensor_type)]
            outputs = [memory.allocate(array.nbytes) for array in rows]
            heap_bytes, room = self._heap_bytes, memory.free_bytes() // 2
            while True:
                code, element = self._launch(count, heap_bytes, room, [*words, *outputs])
                if code != OUT_OF_MEMORY_SITE + 1:
                    break
                heap_bytes *= _GROWTH
            if code:
                self._raise(code - 1, captures, element)
            self._heap_bytes = heap_bytes
            for address, array in zip(outputs, rows, strict=True):
                memory.download(address, array)

    def _launch(self, count: int, heap_bytes: int, room: int, words: list[int]) -> list[int]:
        """The record's words. Larger arenas leave room for fewer threads, which then take turns."""
        arena = SMALLEST_ARENA + heap_bytes
        threads, record = min(count, _MOST_THREADS, room // arena), np.zeros(Record.WORDS, np.int64)
        if not threads:
            raise MemoryError("an element of a vmap needs more memory than its GPU has")
        with self._driver.memory() as memory:
            place, arenas = memory.allocate(record.nbytes), memory.allocate(threads * arena)
            memory.upload(place, record)
            self._driver.launch(
                self._kernel, threads, [place, arenas, arena, threads, count, *words]
            )
            memory.download(place, record)
        return record.tolist()

    def _raise(self, site: int, captures: list[Array], element: int) -> None:
        """The CPU runs the element again, for the values in its message."""
        Executable(self._element, fastmath=self._options.fastmath).run(
            [*captures, np.array(element)]
        )
        # The CPU rounded differently, and did not fail.
        raised = self._faults[site]
        wording = escape(without_values(raised.fault.message))
        raise Fault(wording, raised.fault.also).error(raised.origin, ())


def _total(start: Array, terms: Array) -> Array:
    wide = np.float64 if is_float(start.dtype) else start.dtype
    with np.errstate(all="ignore"):
        return np.asarray(start + terms.sum(0, wide), start.dtype)
