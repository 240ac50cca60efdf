"""What a call borrows from Python: objects that must outlive a callback, and generators' locks.

A lock is taken at the first draw, and kept until the next callback or the end of the call, so that
a draw costs one comparison. Locks are taken in one order by all threads, which rules out deadlock.
Taking and releasing are each one call of C code, which Ctrl-C cannot split.
"""

import ctypes
from collections import deque
from functools import partial
from itertools import repeat
from operator import methodcaller
from typing import Any

from anabranch.backends.llvm.emit.emitter import PTR, Function, Val
from anabranch.backends.llvm.runtime.layout import Context, call_c, routine
from anabranch.primitives.external import bit_generator_of, state_address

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
    kept: dict[int, Any]
    streams: Any  # the context's pairs of a handle and a `bitgen_t`

    @staticmethod
    def of(context: int) -> "Loans":
        words = memory_at(context, Context.BYTES).cast("q")
        if words[Context.LOANS.word]:
            return ctypes.cast(words[Context.LOANS.word], ctypes.py_object).value
        locks: list[Any] = []
        loans = Loans(deque, map(_RELEASE, locks), 0)
        loans.locks, loans.kept, loans.streams = locks, {}, words[Context.STREAMS.word :]
        _share(loans)
        words[Context.LOANS.word] = id(loans)
        return loans

    def keep(self, item: Any) -> None:
        self.kept[id(item)] = item

    def release(self) -> None:
        for at in range(len(self.locks)):
            self.streams[2 * at] = 0
        deque(map(_RELEASE, map(list.pop, repeat(self.locks, len(self.locks)))), 0)

    def take(self, handle: int) -> int:
        """The address of a generator's state, which is this call's until `release`."""
        source = bit_generator_of(handle)
        self.keep(source)
        if len(self.locks) == Context.MOST_STREAMS or id(source.lock) <= max(
            map(id, self.locks), default=0
        ):
            self.release()
        at, address = 2 * len(self.locks), state_address(source)
        self.locks.extend(filter(_ACQUIRE, [source.lock]))
        self.streams[at], self.streams[at + 1] = handle, address
        return address


def take_stream(address: int) -> None:
    """A site whose words are the context and a handle. It puts the state in place of the handle."""
    words = memory_at(address, 16).cast("q")
    words[1] = Loans.of(words[0]).take(words[1])


@routine(None, PTR)
def repay_loans(f: Function, context: Val) -> None:
    loans = Context.LOANS.get(context)
    Context.LOANS.set(context, 0)
    for at in range(Context.MOST_STREAMS):
        Context.STREAMS.set(context, 0, 2 * at)
    call_c(f, "Py_DecRef", None, call_c(f, "PyObject_CallNoArgs", PTR, loans))
    call_c(f, "Py_DecRef", None, loans)
