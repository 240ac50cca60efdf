"""The stopwatch of the smaller benchmarks."""

import time


def call_times(call, repeats, clock=time.process_time):
    """The seconds that each of `repeats` calls takes."""
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return times
