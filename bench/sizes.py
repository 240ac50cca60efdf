"""Each workload at ten times its size, on one thread: its time, and the memory that a call needs.

    python bench/sizes.py [NAME...]

Memory is how far the first call raises a new process's resident size, beyond its results. It needs
Linux. Times are the best of several calls, in CPU time.
"""

import multiprocessing
import os
import re
import sys
from pathlib import Path

import numpy as np
import workloads
from adapters import Anabranch
from common import Workload
from timing import call_times


def status_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(name, size):
    b, workload = Anabranch(), getattr(workloads, name)
    inputs = workload.inputs(np.random.default_rng(0), size)
    f = b.jit(lambda *arrays: workload.program(b, *arrays))
    f.trace(*inputs).llvm_ir()  # compiles without running
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_mb("VmRSS")
    results = sum(np.asarray(result).nbytes for result in f(*inputs)) / 1e6
    megabytes = max(status_mb("VmHWM") - before - results, 0)
    return min(call_times(lambda: f(*inputs), 100 // size)), megabytes


def main():
    os.environ["ANABRANCH_NUM_THREADS"] = "1"
    names = sys.argv[1:] or [n for n, w in vars(workloads).items() if isinstance(w, Workload)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in names:
            (time, small), (longer, large) = (pool.apply(measure, (name, n)) for n in (1, 10))
            print(f"{name:12}{longer / time:6.1f} times as long,{small:6.1f} MB, then{large:6.1f}")


if __name__ == "__main__":
    main()
