"""Each program on two threads against one, in wall time. It needs two idle cores."""

import os
import time
from functools import partial

import numpy as np

from harness.adapters import Anabranch
from harness.timing import best_time, in_new_process
from harness.workloads import add_selection, catalogue, selected

add_arguments = add_selection


def best_times(names, threads):
    os.environ["ANABRANCH_NUM_THREADS"] = str(threads)
    b, workloads = Anabranch(), (catalogue()[name] for name in names)
    return [best_time(partial(w.jit(b), *w.arguments(1)), 60, time.perf_counter) for w in workloads]


def run(options):
    names = selected(options)
    rounds = [[in_new_process(best_times, names, threads) for threads in (1, 2)] for _ in range(2)]
    for name, one, two in zip(names, *np.min(rounds, axis=0), strict=True):
        print(f"{name:22}{1e3 * one:7.2f} ms{1e3 * two:7.2f} ms{one / two:6.2f} times as fast")
