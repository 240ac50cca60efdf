"""Python's side of a callback: it copies arrays out of native memory, and results back in.

The site's words hold the address and the sizes of each operand, and then of each result. Where the
size of a result is unknown there is no room for it yet. Then the first site only writes the sizes,
native code allocates, and a second site copies. Nothing else runs on the thread in between.
"""

import ctypes
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ir.primitive import Failure
from anabranch.ir.types import TensorType
from anabranch.primitives.foreign import PythonFunction

Array = np.ndarray[Any, Any]

_WRITEABLE = 0x200
_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_waiting = threading.local()


def _views(types: Sequence[TensorType], words: Sequence[int]) -> list[Array]:
    arrays, at = [], 0
    for type_ in types:
        end = at + 1 + len(type_.shape)
        shape = tuple(words[at + 1 : end])
        memory = _memory(words[at], math.prod(shape) * type_.dtype.itemsize, _WRITEABLE)
        arrays.append(np.ndarray(shape, type_.dtype, memory))
        at = end
    return arrays


class CallbackSite:
    def __init__(self, target: PythonFunction, operands: Sequence[TensorType], origin: str) -> None:
        self.target = target
        self.origin = origin
        self.operands = [TensorType(type_.dtype, type_.known_shape) for type_ in operands]
        self.first_result = sum(1 + type_.rank for type_ in operands)
        self.word_count = self.first_result + sum(1 + type_.rank for type_ in target.results)
        self.has_room = all(type_.count is not None for type_ in target.results)

    def call(self, address: int) -> None:
        words = _memory(address, 8 * self.word_count, _WRITEABLE).cast("q")
        try:
            results = self.target([view.copy() for view in _views(self.operands, words)])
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
        self._store(results, _memory(address, 8 * self.word_count, _WRITEABLE).cast("q"))

    def _store(self, results: Sequence[Array], words: Any) -> None:
        views = _views(self.target.results, words[self.first_result :])
        for view, result in zip(views, results, strict=True):
            view[...] = result
