"""Times loops that span devices and ranks. It needs two idle cores.

stages       a two-stage loop on one device and on two, each device being one thread
crossings    a scalar passed back and forth between two devices, here and in TensorFlow
all_reduce   a compiled loop on two ranks, and the same loop in Python over mpi4py

A figure comes from the least wall time of several runs, after one that compiles.
"""

import importlib.util
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import anabranch as ab
from harness.timing import best_time


def seconds(call, repeats=9):
    return best_time(call, repeats, time.perf_counter)


@ab.function(static_argnames=("steps", "second"))
def two_stages(a, w, trips, steps, second):
    """Each stage is `steps` steps of a recurrent layer, and the second reads the first's state."""
    b = a
    for _ in range(trips):
        a = ab.fori_loop(0, steps, lambda _, x: ab.tanh(x @ w + 0.1), a)
        with ab.device(second):
            b = ab.fori_loop(0, steps, lambda _, x: ab.tanh(x @ w - 0.1), a + b)
    return b


def stages():
    rng = np.random.default_rng(0)
    # The second shows what a crossing costs: it sends 32 kB for each product.
    for rows, width, steps in (1, 64, 200), (32, 256, 1):
        w = (rng.normal(size=(width, width)) / width**0.5).astype("f4")
        start = rng.normal(size=(rows, width)).astype("f4")
        one, two = (
            seconds(partial(two_stages, start, w, 2000, steps, second)) * 1e3
            for second in ("/cpu:0", "/cpu:1")
        )
        shown = f"{steps} x [{rows}, {width}]"
        print(f"stages of {shown}: {one:.0f} ms on one device, {two:.0f} on two: {one / two:.2f}x")


def crossings():
    @ab.function
    def bounce(x, trips):
        for _ in range(trips):
            with ab.device("/cpu:1"):
                x = x * 0.5
            x = x + 1
        return x

    ours = 100_000 / seconds(lambda: bounce(np.float32(0), 100_000))
    print(f"crossings: {ours:,.0f} iterations a second")
    if importlib.util.find_spec("tensorflow"):
        theirs = 5000 / seconds(tensorflow_bounce(5000), 5)
        print(f"crossings: TensorFlow makes {theirs:,.0f}: {ours / theirs:.0f}x")


def tensorflow_bounce(trips):
    import tensorflow.compat.v1 as tf

    def body(i, x):
        with tf.device("/cpu:1"):
            x = x * 0.5
        with tf.device("/cpu:0"):
            return i + 1, x + 1

    with tf.Graph().as_default():
        start = tf.placeholder(tf.float32, ())
        _, end = tf.while_loop(lambda i, x: i < trips, body, (0, start))
        session = tf.Session(config=tf.ConfigProto(device_count={"CPU": 2}))
    return lambda: session.run(end, {start: 0})


def all_reduce():
    if ab.collective.size() == 1:
        launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
        command = [sys.executable, sys.argv[0], "devices", "--only", "all_reduce"]
        subprocess.run([launcher, "-n", "2", *command], check=True)
        return
    from mpi4py import MPI

    @ab.function
    def compiled(x, trips):
        for _ in range(trips):
            x = ab.collective.all_reduce(x, 2, 1, 1) * 0.5
        return x

    def by_hand(x, trips):
        x, total = x.copy(), np.empty_like(x)
        for _ in range(trips):
            MPI.COMM_WORLD.Allreduce(x, total)
            np.multiply(total, 0.5, out=x)
        return x

    for length, trips in (1, 20_000), (1000, 10_000), (10_000, 2000), (100_000, 300), (10**6, 30):
        x = np.full(length, float(ab.collective.rank()))
        np.testing.assert_array_equal(compiled(x, 3), by_hand(x, 3))
        ours, theirs = (seconds(partial(f, x, trips), 5) / trips * 1e6 for f in (compiled, by_hand))
        if ab.collective.rank() == 0:
            print(f"all_reduce of {length:>9,} float64: {ours:8.1f} us, mpi4py {theirs:8.1f} us")


BENCHMARKS = {"stages": stages, "crossings": crossings, "all_reduce": all_reduce}


def add_arguments(parser):
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))


def run(options):
    for name in options.only:
        BENCHMARKS[name]()
