"""Each workload on two threads against one, in wall time. It needs two idle cores.

python bench/cores.py [NAME...]
"""

import os
import subprocess
import sys
import timeit

import numpy as np
import workloads
from adapters import Anabranch
from common import Workload


def print_best_times(names):
    b = Anabranch()
    for workload in (getattr(workloads, name) for name in names):
        inputs = workload.inputs(np.random.default_rng(0), 1)
        f = b.jit(lambda *arrays, workload=workload: workload.program(b, *arrays))
        print(min(timeit.repeat(lambda f=f, inputs=inputs: f(*inputs), number=1, repeat=60)))


def best_times(names, threads):
    environment = os.environ | {"ANABRANCH_NUM_THREADS": str(threads)}
    output = subprocess.check_output([sys.executable, __file__, "--child", *names], env=environment)
    return np.array(output.split(), float)


def main():
    names = sys.argv[1:] or [n for n, w in vars(workloads).items() if isinstance(w, Workload)]
    rounds = [[best_times(names, threads) for threads in (1, 2)] for _ in range(2)]
    for name, one, two in zip(names, *np.min(rounds, axis=0), strict=True):
        print(f"{name:12}{1e3 * one:7.2f} ms{1e3 * two:7.2f} ms{one / two:6.2f} times as fast")


if __name__ == "__main__":
    print_best_times(sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
