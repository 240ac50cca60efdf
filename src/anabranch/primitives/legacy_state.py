"""Where a `np.random.RandomState` keeps the second normal number of a pair.

NumPy does not promise the place, so it is found in a generator whose state has been set.
"""

import ctypes
import math
import struct
from functools import cache

import numpy as np

# A copy of the `bitgen_t`, of five words, is followed by a pointer to it, a flag and the number.
_POINTER_WORD, HAS_GAUSS_WORD, GAUSS_WORD = 5, 6, 7


@cache
def state_offset() -> int | None:
    """Of that `bitgen_t` in the object. None if native code could not draw just as NumPy does."""
    probe = np.random.RandomState(0)
    probe.set_state(probe.get_state(legacy=False) | {"has_gauss": 1, "gauss": math.pi})
    content = ctypes.string_at(id(probe), type(probe).__basicsize__)
    offset = content.find(struct.pack("d", math.pi)) - 8 * GAUSS_WORD
    if offset < 0 or not _rounds_each_product():
        return None
    found = struct.unpack_from("Pi", content, offset + 8 * _POINTER_WORD)
    return offset if found == (id(probe) + offset, 1) else None


def _rounds_each_product() -> bool:
    """A C compiler may have fused a product with a sum, as those for ARM do."""
    points = (2 * np.random.RandomState(0).random_sample((100, 2)) - 1).tolist()
    inside = [(y, square) for x, y in points if (square := x * x + y * y) < 1]
    expected = [math.sqrt(-2 * math.log(square) / square) * y for y, square in inside]
    return np.random.RandomState(0).randn(len(inside), 2)[:, 0].tolist() == expected
