"""Python's side of a callback: it copies arrays out of native memory, and results back in.

The site's words hold the context and its loans, and then the address and the sizes of each operand
and of each result. Where the size of a result is unknown there is no room for it yet. Then the
first site only writes the sizes, native code allocates, and a second site copies. Nothing else runs
on the thread in between.
"""

import math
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


def _views(types: Sequence[TensorType], words: Sequence[int]) -> list[Array]:
    arrays, at = [], 0
    for type_ in types:
        end = at + 1 + len(type_.shape)
        shape = tuple(words[at + 1 : end])
        memory = memory_at(words[at], math.prod(shape) * type_.dtype.itemsize)
        arrays.append(np.ndarray(shape, type_.dtype, memory))
        at = end
    return arrays


class CallbackSite:
    def __init__(self, target: PythonFunction, operands: Sequence[TensorType], origin: str) -> None:
        self.target = target
        self.origin = origin
        self.operands = [TensorType(type_.dtype, type_.known_shape) for type_ in operands]
        self.first_result = FIRST_OPERAND + sum(1 + type_.rank for type_ in operands)
        self.word_count = self.first_result + sum(1 + type_.rank for type_ in target.results)
        self.has_room = all(type_.count is not None for type_ in target.results)

    def call(self, address: int) -> None:
        words = memory_at(address, 8 * self.word_count).cast("q")
        if words[1]:
            Loans.of(words[0]).release()
        operands = [view.copy() for view in _views(self.operands, words[FIRST_OPERAND:])]
        try:
            results = self.target(operands, Loans.of(words[0]).keep if self.target.lends else None)
        except Failure as failure:
            raise failure.at(self.origin) from None
        if self.has_room:
            self._store(results, words)
            return
        _waiting.results = results
        fields = [field for result in results for field in (0, *result.shape)]
        for at, field in enumerate(fields, self.first_result):
            words[at] = field

    def deliver(self, address: int) -> None:
        results, _waiting.results = _waiting.results, None
        self._store(results, memory_at(address, 8 * self.word_count).cast("q"))

    def _store(self, results: Sequence[Array], words: Any) -> None:
        views = _views(self.target.results, words[self.first_result :])
        for view, result in zip(views, results, strict=True):
            view[...] = result
