"""The thread count is fixed for a process, so each scenario below runs in a new one."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anabranch.backends.llvm.emit.emitter import I64, PTR, Module
from anabranch.backends.llvm.runtime import pool
from anabranch.backends.llvm.targets import jit, target
from anabranch.backends.llvm.targets.target import host
from helpers.llvm import entry_point


def counting_job(nested=False):
    """`job(tallies, count, repeats)` adds 1 to each tally in every repeat, without atomics."""
    module = Module(host())

    def tally(f, tallies, chunk, worker):
        f.store(tallies, f.load(tallies, I64, chunk) + 1, chunk)

    task = leaf = module.helper("tally", None, [PTR, I64, I64], tally)
    if nested:

        def tally_ten(f, tallies, chunk, worker):
            pool.parallel_for(f, leaf, f.offset(tallies, 10 * chunk, I64), 10)

        task = module.helper("nested", None, [PTR, I64, I64], tally_ten)
    f = module.function(None, [PTR, I64, I64], name="job")
    with f.loop(0, f.params[2]):
        pool.parallel_for(f, task, f.params[0], f.params[1])
    f.finish()
    return entry_point(jit.compile_module(module.text(), host()), "job")


def python_job(task, poll, count):
    """Runs Python callbacks as a job."""
    callbacks = {
        "task": ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(lambda _, *args: task(*args)),
        "poll": ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda _: poll()),
    }
    module, symbols = Module(host()), []
    for name, callback in callbacks.items():
        name += os.urandom(4).hex()
        jit.provide_symbol(name, lambda c=callback: ctypes.cast(c, ctypes.c_void_p).value)
        symbols.append(module.external(name, None, [PTR, I64, I64][: len(callback.argtypes)]))
    f = module.function(None, [], name="job")
    pool.parallel_for(f, symbols[0], f.const(PTR, 0), count, symbols[1])
    f.finish()
    entry_point(jit.compile_module(module.text(), host()), "job")()


def check_tallies(job, count, repeats, width=1):
    tallies = np.zeros(count * width + 1, np.int64)
    job(tallies, count, repeats)
    assert tallies.tolist() == [repeats] * count * width + [0]


def every_chunk_runs_once():
    job, nested = counting_job(), counting_job(nested=True)
    for count in (0, 1, 2, 3, 5, 64):
        check_tallies(job, count, 5000)
        time.sleep(0.005)  # long enough for the workers to fall asleep
    check_tallies(nested, 7, 500, width=10)
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(lambda count: check_tallies(job, count, 2000), range(2, 14)))


def all_threads_work_at_once_and_the_caller_polls():
    everyone, polled, workers = threading.Barrier(3, timeout=30), threading.Event(), {}

    def task(chunk, worker):
        everyone.wait()
        if worker == 0 or polled.wait(30):
            workers[worker] = threading.get_ident()

    python_job(task, polled.set, 3)
    assert sorted(workers) == [0, 1, 2] and workers[0] == threading.get_ident()


def a_forked_child_has_its_own_threads():
    all_threads_work_at_once_and_the_caller_polls()
    if (child := os.fork()) == 0:
        all_threads_work_at_once_and_the_caller_polls()
    else:
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("scenario", "threads"),
    [
        (every_chunk_runs_once, 1),
        (every_chunk_runs_once, 4),
        (all_threads_work_at_once_and_the_caller_polls, 3),
        *[(a_forked_child_has_its_own_threads, 3)] * hasattr(os, "fork"),
    ],
)
def test_the_pool(scenario, threads):
    settings = {"ANABRANCH_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, scenario.__name__]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=120)


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("ANABRANCH_NUM_THREADS", setting)
    with pytest.raises(ValueError, match="ANABRANCH_NUM_THREADS"):
        target._thread_count.__wrapped__()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
