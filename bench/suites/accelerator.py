"""One loop of matrix products on the CPU and on an accelerator, in wall time."""

import time

import numpy as np

import anabranch as ab
from harness.timing import best_time


@ab.function
def iterate(x, w):
    return ab.fori_loop(0, 50, lambda _, x: ab.tanh(x @ w), x)


def add_arguments(parser):
    parser.add_argument("--device", default="/gpu:0")


def run(options):
    x = np.random.default_rng(0).normal(size=(1024, 1024)).astype("f4") / 32
    for name in "/cpu:0", options.device:
        with ab.device(name, strict=True):
            seconds = best_time(lambda: iterate(x, x), 3, time.perf_counter)
        print(f"{seconds * 1e3:.0f} ms on {name}")
