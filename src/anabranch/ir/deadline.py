"""A time limit on what the calling thread runs, in any engine."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from anabranch.ir.errors import execution_error


class _Limit(threading.local):
    end: float | None = None
    seconds = 0.0


time_limit = _Limit()


@contextmanager
def deadline(seconds: float | None) -> Iterator[None]:
    """Makes loops fail once `seconds` have passed. An earlier deadline stays in force."""
    outer = time_limit.end, time_limit.seconds
    if seconds is not None:
        end = time.monotonic() + seconds
        if time_limit.end is None or end < time_limit.end:
            time_limit.end, time_limit.seconds = end, seconds
    try:
        yield
    finally:
        time_limit.end, time_limit.seconds = outer


def check_deadline() -> None:
    """Engines call this regularly while they run."""
    if time_limit.end is not None and time.monotonic() > time_limit.end:
        raise execution_error(TimeoutError)(f"the run timed out after {time_limit.seconds:g} s")
