"""Words from a `random.Random`, drawn ahead for native code.

Its state has no lock but the GIL, so native code cannot step it. The words that are left over are
given back by winding the generator back, unless another thread has drawn meanwhile.
"""

import _random
import ctypes
from collections import deque
from functools import partial
from itertools import compress
from random import Random
from typing import Any

from anabranch.backends.llvm.emit.emitter import F64, PTR
from anabranch.backends.llvm.runtime.layout import Field

_SINGLE_WORDS = 4  # a few draws are not worth saving the state for
_SMALLEST_BLOCK, _LARGEST_BLOCK = 1 << 8, 1 << 14


class Words(ctypes.Structure):
    """The first two fields are what `reporting.CALLBACK_SITE` takes."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in ("refill", "argument", "used", "count", "failed")),
        ("data", ctypes.c_char_p),
        ("has_gauss", ctypes.c_int64),
        ("gauss", ctypes.c_double),
    ]
    USED, COUNT, FAILED, DATA = Field(2), Field(3), Field(4), Field(5, PTR)
    HAS_GAUSS, GAUSS = Field(6), Field(7, F64)


class WordSupply:
    def __init__(self, owner: Random) -> None:
        self.owner, self.words = owner, Words(refill=id(self))
        self.refills = 0
        self.before: Any = None  # the state before the last block
        spare, owner.gauss_next = owner.gauss_next, None  # type: ignore[attr-defined]
        self.words.has_gauss, self.words.gauss = spare is not None, spare or 0.0

    def __call__(self, _: int) -> None:
        words, self.refills = self.words, self.refills + 1
        count = 1
        if self.refills > _SINGLE_WORDS:
            count = min(max(2 * words.count, _SMALLEST_BLOCK), _LARGEST_BLOCK)
            self.before = _random.Random.getstate(self.owner)
        words.data = self.owner.getrandbits(32 * count).to_bytes(4 * count, "little")
        words.used, words.count = 0, count

    def release(self) -> None:
        words = self.words
        if words.has_gauss:
            self.owner.gauss_next = words.gauss  # type: ignore[attr-defined]
        if words.used == words.count or self.before is None:
            return
        replica = _random.Random(0)
        replica.setstate(self.before)
        replica.getrandbits(32 * words.used)
        wanted = replica.getstate()
        replica.getrandbits(32 * (words.count - words.used))
        # One call of C code, so that no thread can draw between the test and the change.
        is_untouched = map(replica.getstate().__eq__, map(_random.Random.getstate, [self.owner]))
        restore = partial(_random.Random.setstate, self.owner)
        deque(map(restore, compress([wanted], is_untouched)), 0)
