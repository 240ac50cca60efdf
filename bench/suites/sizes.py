"""Each program at ten times its size, on one thread: its time, and the memory that a call needs.

Memory is how far the first call raises a new process's resident size, beyond its results. It needs
Linux. Times are the best of several calls, in CPU time.
"""

import re
from pathlib import Path

import numpy as np

from harness.adapters import Anabranch
from harness.timing import call_times, in_new_process
from harness.workloads import add_selection, catalogue, selected

add_arguments = add_selection


def status_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(name, size):
    workload = catalogue()[name]
    f, inputs = workload.jit(Anabranch()), workload.arguments(size)
    f.trace(*inputs).llvm_ir()  # compiles without running
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_mb("VmRSS")
    results = sum(np.asarray(result).nbytes for result in f(*inputs)) / 1e6
    megabytes = max(status_mb("VmHWM") - before - results, 0)
    return min(call_times(lambda: f(*inputs), 100 // size)), megabytes


def run(options):
    for name in selected(options):
        (time, small), (longer, large) = (in_new_process(measure, name, n) for n in (1, 10))
        print(f"{name:22}{longer / time:6.1f} times as long,{small:6.1f} MB, then{large:6.1f}")
