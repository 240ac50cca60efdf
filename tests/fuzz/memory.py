"""Checks on native code's use of memory, for any program."""

import ctypes
import mmap
import os

import numpy as np

from anabranch.backends.native.runtime import entry
from anabranch.backends.native.runtime.layout import Block, Context


def fenced(array, at_end):
    """A read-only copy that touches a page which faults, so that a stray access is a crash."""
    if os.name != "posix":
        return array
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    room = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    start = page + (inner - array.nbytes) * at_end
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    assert protect(room.ctypes.data, len(room), 0) == 0
    assert protect(room.ctypes.data + page, inner, mmap.PROT_READ) == 0
    return copy


def _word(record, field):
    return ctypes.c_int64.from_address(record + 8 * field.word).value


def references_left():
    """The nonzero counts in the heap that the last call left for the next."""
    root, counts = entry._spare_contexts().value, []
    for worker in range(_word(root, Context.THREADS) if root else 0):
        context = block = root + worker * Context.BYTES
        while (block := _word(block, Block.NEXT)) != context:
            counts.append(_word(block, Block.REFERENCES))
    return [count for count in counts if count]
