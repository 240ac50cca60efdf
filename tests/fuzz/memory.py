"""Checks on native code's use of memory, for any program."""

import ctypes
import mmap
import os
from contextlib import contextmanager
from unittest import mock

import numpy as np

from anabranch.backends.llvm.emit.emitter import I8, I32, I64, PTR
from anabranch.backends.llvm.lower import code
from anabranch.backends.llvm.runtime import entry, heap, plans
from anabranch.backends.llvm.runtime.layout import Block, Context, call_c
from anabranch.backends.llvm.targets import jit

_GUARDED = 0  # a size class that the real heap does not use
_MAP_FIXED = 0x10
_UNWRITTEN = 0x7E  # a huge float, and an index far out of range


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


def heap_bytes():
    """The size of the heap that the last call left for the next."""
    return _word(entry._spare_contexts.value, Context.HEAP_BYTES)


def references_left():
    """The nonzero counts in the heap that the last call left for the next."""
    root, counts = entry._spare_contexts.value, []
    for worker in range(_word(root, Context.THREADS) if root else 0):
        context = block = root + worker * Context.BYTES
        while (block := _word(block, Block.NEXT)) != context:
            counts.append(_word(block, Block.REFERENCES))
    return [count for count in counts if count]


@contextmanager
def guarded_heap(lists_too=False):
    """Code compiled inside gets each block from the system, and never uses an address twice.

    A block starts as garbage and ends at a page that faults. Once released, all of it faults.
    Lists are made by the shared runtime, so `lists_too` holds only if nothing was compiled before,
    and then lasts as long as the process.
    """
    if os.name != "posix":
        yield
        return
    if not lists_too:
        jit.symbol_address(plans.enter.name)
    recycle = heap.release

    def allocate(context, size):
        f = context.function
        return f.call(f.module.helper("guard", PTR, [PTR, I64], _allocate), context, size)

    def release(context, block):
        recycle(context, block)
        _retire_released(context)

    with mock.patch.multiple(heap, allocate=allocate, release=release):
        yield


def full_stack():
    """Code compiled inside finds no room on the stack, so its small tensors go on the heap too."""
    return mock.patch.object(code, "_STACK_BYTES", -1)


def _reserve(f, address, size, flags=0):
    """Addresses that fault. Neighbours of this kind merge, so the system keeps few records."""
    flags = f.const(I32, flags | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return call_c(f, "mmap", PTR, address, size, f.const(I32, 0), flags, f.const(I32, -1), 0)


def _mapped_bytes(size):
    return (size + Block.BYTES + mmap.PAGESIZE - 1) & -mmap.PAGESIZE


def _allocate(f, context, size):
    _retire_released(context)
    mapped = _mapped_bytes(size)
    start = _reserve(f, f.const(PTR, 0), mapped + mmap.PAGESIZE)
    access = f.const(I32, mmap.PROT_READ | mmap.PROT_WRITE)
    with f.if_(call_c(f, "mprotect", I32, start, mapped, access) != 0):
        f.ret(0)
    block = f.offset(start, mapped - size - Block.BYTES, I8)
    call_c(f, "memset", PTR, heap.contents(block), f.const(I32, _UNWRITTEN), size)
    # It is on a ring of its own. A result that is handed to NumPy needs something to free.
    for field, value in [
        (Block.REFERENCES, 1),
        (Block.SIZE_CLASS, _GUARDED),
        (Block.NEXT, block),
        (Block.PREVIOUS, block),
        (Block.ALLOCATION, call_c(f, "malloc", PTR, 1)),
        (Block.CAPACITY, size),
    ]:
        field.set(block, value)
    return block


def _retire_released(context):
    def build(f, context):
        with f.while_() as loop:
            block = Context.FREE.get(context, _GUARDED)
            loop.leave_if(block == 0)
            Context.FREE.set(context, Block.NEXT_FREE.get(block), _GUARDED)
            with f.if_(Block.NEXT.get(block) != block):  # a result that was dropped
                heap.disown(context, block)
            call_c(f, "free", None, Block.ALLOCATION.get(block))
            start = f.offset(block, -(f.cast(block, I64) & (mmap.PAGESIZE - 1)), I8)
            _reserve(f, start, _mapped_bytes(Block.CAPACITY.get(block)), _MAP_FIXED)

    f = context.function
    f.call(f.module.helper("retire", None, [PTR], build), context)
