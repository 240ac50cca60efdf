"""Watches the word in which profiled code leaves the number of its current mark."""

import ctypes
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from anabranch.backends.llvm.targets import jit

SYMBOL = "anabranch_profile_mark"
_INTERVAL = 0.0002  # seconds
_words = (ctypes.c_int64 * 2)()  # the mark, and a sink for results
_one_at_a_time = threading.RLock()

jit.provide_symbol(SYMBOL, lambda: ctypes.addressof(_words))


@contextmanager
def sampled() -> Iterator[dict[int, float]]:
    """Gives the seconds spent under each mark, which are complete once the block has ended."""
    seconds: dict[int, float] = defaultdict(float)
    done = threading.Event()

    def sample() -> None:
        last = time.perf_counter()
        while not done.wait(_INTERVAL):
            mark, now = _words[0], time.perf_counter()
            seconds[mark] += now - last
            last = now

    with _one_at_a_time:
        _words[0] = 0
        sampler = threading.Thread(target=sample, name="anabranch profile")
        sampler.start()
        try:
            yield seconds
        finally:
            done.set()
            sampler.join()
