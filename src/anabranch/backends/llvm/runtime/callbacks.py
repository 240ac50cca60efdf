"""Python's side of a callback: it copies arrays out of native memory, and results back in.

The site's words hold the context and its loans, and then the address and the sizes of each operand
and of each result. Where the size of a result is unknown there is no room for it yet. Then the
first site only writes the sizes, native code allocates, and a second site copies. Nothing else runs
on the thread in between.
"""

import struct
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.backends.llvm.runtime.loans import Loans, memory_at
from anabranch.ir.primitive import Failure
from anabranch.ir.types import TensorType
from anabranch.primitives.foreign import PythonFunction

Array = np.ndarray[Any, Any]

FIRST_OPERAND = 2
_waiting = threading.local()

# One view of all memory, since a view for each array costs more than most callbacks do.
# It starts above 0, which NumPy takes to mean that there is no buffer.
_LOWEST = 1
_MEMORY = memory_at(_LOWEST, sys.maxsize)

Place = tuple[np.dtype[Any], int, slice]  # an array's dtype, and the words of its address and sizes


def _places(types: Sequence[TensorType], at: int) -> list[Place]:
    places = []
    for type_ in types:
        places.append((type_.dtype, at, slice(at + 1, at + 1 + type_.rank)))
        at += 1 + type_.rank
    return places


def _view(place: Place, words: tuple[int, ...]) -> Array:
    dtype, at, sizes = place
    if 0 in (shape := words[sizes]):  # then its address may be anything
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _MEMORY, words[at] - _LOWEST)


class CallbackSite:
    def __init__(self, target: PythonFunction, operands: Sequence[TensorType], origin: str) -> None:
        self.target = target
        self.origin = origin
        self.first_result = FIRST_OPERAND + sum(1 + type_.rank for type_ in operands)
        self.word_count = self.first_result + sum(1 + type_.rank for type_ in target.results)
        self.has_room = all(type_.count is not None for type_ in target.results)
        self._operands = _places(operands, FIRST_OPERAND)
        self._results = _places(target.results, self.first_result)
        self._all_words = f"{self.word_count}q"
        self._result_words = f"{self.word_count - self.first_result}q"

    def call(self, address: int) -> None:
        words = struct.unpack_from(self._all_words, _MEMORY, address - _LOWEST)
        if words[1]:
            Loans.of(words[0]).release()
        operands = [_view(place, words).copy() for place in self._operands]
        try:
            results = self.target(operands, Loans.of(words[0]).keep if self.target.lends else None)
        except Failure as failure:
            raise failure.at(self.origin) from None
        if self.has_room:
            self._store(results, words)
            return
        _waiting.results = results
        fields: list[int] = []
        for result in results:
            fields += 0, *result.shape
        start = address + 8 * self.first_result
        struct.pack_into(self._result_words, _MEMORY, start - _LOWEST, *fields)

    def deliver(self, address: int) -> None:
        results, _waiting.results = _waiting.results, None
        self._store(results, struct.unpack_from(self._all_words, _MEMORY, address - _LOWEST))

    def _store(self, results: Sequence[Array], words: tuple[int, ...]) -> None:
        for at, place in enumerate(self._results):
            _view(place, words)[...] = results[at]
