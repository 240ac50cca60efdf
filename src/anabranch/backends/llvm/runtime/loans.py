"""What a call borrows from Python: objects that must outlive a callback, and generators' locks.

A lock is taken at the first draw, and kept until the next callback or the end of the call, so that
a draw costs one comparison. Locks are taken in one order by all threads, which rules out deadlock.
Taking and releasing are each one call of C code, which Ctrl-C cannot split.
"""

import ctypes
from collections import deque
from functools import partial
from itertools import chain, repeat
from operator import methodcaller
from random import Random
from typing import Any

import numpy as np

from anabranch.backends.llvm.emit.emitter import BOOL, PTR, Function, Val
from anabranch.backends.llvm.runtime.layout import Context, call_c, routine
from anabranch.backends.llvm.runtime.python_words import WordSupply
from anabranch.primitives.external import bit_generator_of, object_of, state_address
from anabranch.primitives.legacy_state import state_offset

_WRITEABLE = 0x200
_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_share = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
_ACQUIRE, _RELEASE = methodcaller("acquire"), methodcaller("release")


def memory_at(address: int, size: int) -> memoryview:
    return _memory(address, size, _WRITEABLE)


class Loans(partial):  # type: ignore[type-arg]
    """The context owns it, and calls it at the end to release the locks."""

    locks: list[Any]
    supplies: list[WordSupply]
    kept: dict[int, Any]
    streams: Any  # the context's pairs of a handle and a `bitgen_t`

    @staticmethod
    def of(context: int) -> "Loans":
        words = memory_at(context, Context.BYTES).cast("q")
        if words[Context.LOANS.word]:
            return ctypes.cast(words[Context.LOANS.word], ctypes.py_object).value
        locks: list[Any] = []
        supplies: list[WordSupply] = []
        loans = Loans(deque, map(_RELEASE, chain(locks, supplies)), 0)
        loans.supplies = supplies
        loans.locks, loans.kept, loans.streams = locks, {}, words[Context.STREAMS.word :]
        _share(loans)
        words[Context.LOANS.word] = id(loans)
        return loans

    def keep(self, item: Any) -> None:
        self.kept[id(item)] = item

    def release(self) -> None:
        for at in range(Context.MOST_STREAMS):
            self.streams[2 * at] = 0
        for held in self.locks, self.supplies:
            deque(map(_RELEASE, map(list.pop, repeat(held, len(held)))), 0)

    def take(self, handle: int) -> int:
        """The address of a generator's state, which is this call's until `release`."""
        if len(self.locks) + len(self.supplies) == Context.MOST_STREAMS:
            self.release()
        owner = object_of(handle)
        if isinstance(owner, Random):
            self.supplies.append(WordSupply(owner))
            address = ctypes.addressof(self.supplies[-1].words)
        else:
            source = bit_generator_of(handle)
            self.keep(source)
            if id(source.lock) <= max(map(id, self.locks), default=0):
                self.release()
            offset = state_offset() if isinstance(owner, np.random.RandomState) else None
            address = state_address(source) if offset is None else id(owner) + offset
            self.locks.extend(filter(_ACQUIRE, [source.lock]))
        at = 2 * (len(self.locks) + len(self.supplies) - 1)
        self.streams[at], self.streams[at + 1] = handle, address
        return address


def take_stream(address: int) -> None:
    """A site whose words are the context and a handle. It puts the state in place of the handle."""
    words = memory_at(address, 16).cast("q")
    words[1] = Loans.of(words[0]).take(words[1])


@routine(BOOL, PTR, BOOL)
def repay_loans(f: Function, context: Val, has_failed: Val) -> Val:
    """Whether the call has failed, as it also has if Ctrl-C stops a supply's release."""
    loans = Context.LOANS.get(context)
    Context.LOANS.set(context, 0)
    for at in range(Context.MOST_STREAMS):
        Context.STREAMS.set(context, 0, 2 * at)
    result = call_c(f, "PyObject_CallNoArgs", PTR, loans)
    with f.if_((result == 0) & has_failed):
        call_c(f, "PyErr_Clear", None)
    with f.if_((result == 0) & ~has_failed):
        call_c(f, "PyErr_Fetch", None, *(Context.ERROR.address(context, at) for at in range(3)))
    call_c(f, "Py_DecRef", None, result)
    call_c(f, "Py_DecRef", None, loans)
    return has_failed | (result == 0)
