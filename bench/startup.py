"""The first call of each workload in a new process: with an empty disk cache, then a warm one.

Times are CPU seconds from after `import anabranch` to the result, at a small size.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import workloads
from adapters import Anabranch
from common import Workload


def first_call(name, cache_folder):
    b, workload = Anabranch(), getattr(workloads, name)
    os.environ["ANABRANCH_CACHE_DIR"] = cache_folder
    inputs = workload.inputs(np.random.default_rng(0), 0.1)
    start = time.process_time()
    b.jit(lambda *arrays: workload.program(b, *arrays))(*inputs)
    return time.process_time() - start


def main():
    ratios = []
    for name in (name for name, item in vars(workloads).items() if isinstance(item, Workload)):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, name, folder]
            cold, *warm = (float(subprocess.check_output(command)) for _ in range(3))
        ratios.append(min(warm) / cold)
        print(f"{name:12} cold {cold:5.2f} s  warm {min(warm):5.2f} s  ratio {ratios[-1]:.2f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    print(first_call(*sys.argv[1:])) if len(sys.argv) > 1 else main()
