"""The large constants of loaded programs. Programs that have equal weights share them."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_LINE_BYTES, _SAMPLES = 64, 256
_held: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def held(array: Array) -> Array:
    """A dense copy that nothing changes. It starts on a cache line, so no vector straddles two."""
    sample = array.flat[:: array.size // _SAMPLES + 1]
    key = array.dtype, array.shape, sample.tobytes()
    if (earlier := _held.get(key)) is array:
        return array
    room = np.empty(array.nbytes + _LINE_BYTES, np.uint8)
    start = -room.ctypes.data % _LINE_BYTES
    content = room[start : start + array.nbytes]
    copy = content.view(array.dtype).reshape(array.shape)
    copy[...] = array
    if earlier is not None and np.array_equal(earlier.reshape(-1).view(np.uint8), content):
        return earlier
    _held[key] = copy
    return copy
