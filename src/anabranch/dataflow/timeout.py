"""When a run's time limit also ends the compiling that comes before the run."""

import time

from anabranch.support.deadline import check_deadline, time_limit

# What is given up starts again from nothing, so a short limit must not keep a graph from compiling.
_SECONDS = 2


def check_while_compiling() -> None:
    if time_limit.end is not None:
        start = time_limit.end - time_limit.seconds
        if time.monotonic() > start + _SECONDS:
            check_deadline()
