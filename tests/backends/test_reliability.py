"""What a running program owes the process: memory, Ctrl-C, threads, forks and the disk cache."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch.support.deadline import deadline
from anabranch.tracing.scopes import Scope

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, fork or rlimits")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(tmp_path, source, statuses=(0,), **environment):
    script = tmp_path / "script.py"
    script.write_text("import numpy as np, anabranch as ab\n" + textwrap.dedent(source))
    paths = [str(Path(ab.__file__).parents[1]), str(Path(__file__).parents[1])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment}
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode in statuses, done.stderr
    return done.stdout.split()


@linux
def test_calls_and_failures_do_not_grow_the_process(tmp_path):
    grown = run(
        tmp_path,
        """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        @ab.function
        def f(x, i):
            rows = ab.TensorArray(ab.float64, dynamic_size=True).write(0, x[x > 0])
            return ab.cumulative_sum(rows.read(0))[i], x * 2

        def calls(good, bad):
            for _ in range(good):
                f(small, 3)
            for _ in range(bad):
                f(large, 3)
                try:
                    f(large, 10**6)
                except IndexError:
                    pass

        small, large = np.ones(8), np.ones(5000)
        calls(1000, 100)
        before = resident()
        calls(1_000_000, 10_000)
        print(resident() - before)
        """,
    )
    assert int(grown[0]) < 2 << 20


def test_dropping_a_function_frees_its_code():
    f = ab.function(lambda x: x + 1)
    result = f(np.ones(10_000))
    library = weakref.ref(f.trace(np.ones(10_000))._runner.native()._library)
    del f
    gc.collect()
    assert library() is None
    assert float(ab.sum(result)) == 20_000


def test_a_function_keeps_a_bounded_number_of_programs():
    f = ab.function(lambda x: x + 1, engine="reference")
    first = weakref.ref(f.trace(np.ones(1)))
    for size in range(2, 200):
        f.trace(np.ones(size))
        f(np.ones(size))
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("size", [2**45, 2**62])
def test_running_out_of_memory_raises(size):
    f = ab.function(lambda n: ab.cumulative_sum(ab.ones((n, 3)), axis=0))
    with pytest.raises(MemoryError):
        f(size)
    np.testing.assert_array_equal(f(2), [[1, 1, 1], [2, 2, 2]])


def test_many_temporaries_fit_a_small_stack():
    def chain(x):
        for _ in range(30):
            for _ in range(30):
                x = ab.cumulative_sum(x) / 64
        return x

    f, x, results = ab.function(chain), np.ones(64), []
    expected = f(x)
    usual = threading.stack_size(256 << 10)
    thread = threading.Thread(target=lambda: results.append(f(x)))
    thread.start()
    thread.join()
    threading.stack_size(usual)
    np.testing.assert_array_equal(results[0], expected)


@linux
def test_ctrl_c_stops_any_loop_within_a_fifth_of_a_second_and_the_function_works_afterwards(
    tmp_path,
):
    trips = run(
        tmp_path,
        """
        import os, signal, threading, time

        # The calling thread's own clock, which a busy machine does not advance.
        clock, sent = time.pthread_getcpuclockid(threading.get_ident()), []

        def interrupt():
            sent.append(time.clock_gettime(clock))
            os.kill(os.getpid(), signal.SIGINT)

        def spin(x):
            return ab.while_loop(lambda x: x != 0, lambda x: x - 1, (x,))[0]

        def products(x):
            step = lambda n, m: (n - 1, ab.tanh(m @ m))
            return ab.while_loop(lambda n, _: n != 0, step, (x[0], ab.ones((300, 300))))[1]

        def heavy(x):
            step = lambda n, v: (n - 1, ab.cumulative_sum(v) / 100)
            return ab.while_loop(lambda n, _: n != 0, step, (x, ab.ones(100)))[1]

        def long_elements(x):
            large = lambda x: ab.broadcast_to(ab.arange(4000.0) + x, (4000, 4000))
            product = lambda x: ab.sum(large(x) @ large(x))
            waves = lambda x: ab.sum(ab.sin(large(x) * large(x).T) ** ab.cos(large(x).T))
            slow = lambda x: [lambda: product(x), lambda: waves(x), lambda: x]
            return ab.vmap(lambda x: ab.switch_case(ab.astype(4 * x - 1, ab.int64), slow(x)))(x)

        def repeated(step, *start):
            trip = lambda n, *state: (n - 1, *step(*state))
            return lambda x: ab.while_loop(lambda n, *_: n != 0, trip, (x[0], *start))[1:]

        def keeping_the_best(x, best):  # so that each update has to copy
            return x.at[0].add(1), ab.cond(x[0] >= 0, lambda: x, lambda: best)

        def long_branch(x):
            def waves(x=x):
                for _ in range(30):
                    for _ in range(30):
                        x = ab.sin(x) + 1
                return x

            return (ab.cond(x > -5, waves, lambda: x),)

        def copied_lists(x):
            items = ab.TensorArray(ab.float64, 100_000).unstack(ab.ones(100_000))
            step = lambda new, old: (new.write(0, old.read(1) + 1), new)
            return repeated(step, items, items)(x)[0].read(0)

        def taped(x):
            loop = lambda v: ab.sum(repeated(lambda v: (ab.sin(v),), v)(x)[0])
            return ab.grad(loop)(ab.ones(400))

        last_only = np.array([1.0] * 63 + [0.5])
        for fn, endless in [
            (lambda x: spin(x[0]), np.full(64, 0.5)),
            (products, np.full(64, 0.5)),
            (ab.vmap(spin), last_only),
            (ab.vmap(heavy), last_only),
            (long_elements, np.full(64, 0.25)),
            (long_elements, np.full(64, 0.5)),
            (repeated(keeping_the_best, ab.ones(100_000), ab.ones(100_000)), last_only[::-1]),
            (repeated(long_branch, 1.0), last_only[::-1]),
            (repeated(lambda v: (ab.sin(v) * 1e200 + 1e201,), ab.ones(32)), last_only[::-1]),
            (copied_lists, last_only[::-1]),
            (taped, last_only[::-1]),
        ]:
            f = ab.function(fn)
            expected = f(np.ones(64))
            threading.Timer(0.1, interrupt).start()
            try:
                f(endless)
            except KeyboardInterrupt:
                print(time.clock_gettime(clock) - sent[-1] < 0.2)
                print(np.array_equal(f(np.ones(64)), expected))
        """,
        ANABRANCH_NUM_THREADS="2",
    )
    assert trips == ["True"] * 22


def test_one_long_pass_over_an_array_can_be_stopped(tmp_path):
    stopped = run(
        tmp_path,
        """
        from anabranch.backends.llvm.runtime import reporting
        from anabranch.support.deadline import deadline

        reporting._POLL_NANOSECONDS = 1  # so that the second poll of a call ends it
        long = np.arange(5_000_000)
        for fn, x in [
            (lambda x: x[0], long),
            (ab.argsort, long),
            (ab.cumulative_sum, long),
            (lambda x: ab.cumulative_sum(x, axis=0), long.reshape(-1, 2)),
            (lambda x: ab.cumulative_sum(x, axis=1), long.reshape(-1, 2)),
            (lambda x: x[x[x[x]]], long),
            (lambda x: ab.sin(x[:, ::-1]), long.reshape(-1, 5)),
            (lambda x: x.at[x].add(1), long),
            (lambda x: ab.argmax(ab.atan(x * 1e-9)), long),
            (lambda x: ab.sum(ab.atan(x)), long),
            (ab.argmax, long),
            (ab.sum, long),
            (lambda x: ab.sum(x[:, None] ^ x), long[:3000]),
            (lambda x: ab.max(x, axis=1), long.reshape(1, -1)),
            (lambda x: x.T @ x, long.reshape(-1, 20) % 3.0),
        ]:
            spec = ab.TensorSpec([None] * x.ndim, x.dtype)
            f = ab.function(lambda x: fn(x), input_signature=[spec])
            assert np.allclose(f(x), fn(ab.asarray(x)), rtol=1e-12)
            try:
                with deadline(1e-9):
                    f(x)
                print("finished")
            except TimeoutError:
                print("stopped")
        """,
        ANABRANCH_NUM_THREADS="1",
    )
    assert stopped == ["finished"] + ["stopped"] * 14


def test_a_run_that_fails_or_times_out_leaves_variables_untouched(engine):
    total = ab.Variable(np.zeros(100))

    @ab.function(engine=engine)
    def f(x, i):
        total.assign_add(ab.ones(100))
        return ab.while_loop(lambda x: x != 0, lambda x: x - 1, (x,))[0] + total[i]

    with pytest.raises(IndexError):
        f(1.0, 100)
    with pytest.raises(TimeoutError), deadline(0.05):
        f(0.5, 0)
    assert float(f(1.0, 0)) == 1


def test_a_worker_can_fail_in_a_program_that_is_brief(tmp_path):
    failures = run(
        tmp_path,
        """
        import faulthandler
        from fuzz.thresholds import low_thresholds

        faulthandler.dump_traceback_later(100, exit=True)
        def element(at):
            return ab.sort(ab.cumulative_sum(ab.arange(9.0) * at))[at]

        f, failures = ab.function(ab.vmap(element)), 0
        with low_thresholds():
            for _ in range(2000):
                try:
                    f(np.array([0] * 63 + [99]))
                except IndexError:
                    failures += 1
        print(failures)
        """,
        ANABRANCH_NUM_THREADS="2",
    )
    assert failures == ["2000"]


def test_many_threads_compile_and_call_at_once():
    shared = ab.function(lambda x: ab.sum(ab.tanh(x) * 0 + x))

    def work(number):
        own = ab.function(lambda x: ab.fori_loop(0, 50, lambda _, x: x + number, x))
        x = np.ones(100_000 + number % 3)
        return [float(shared(own(x))) / x.size for _ in range(10)]

    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(work, range(12)))
    assert results == [[1 + 50 * number] * 10 for number in range(12)]


@posix
def test_functions_work_after_fork_and_under_multiprocessing(tmp_path):
    totals = run(
        tmp_path,
        """
        import multiprocessing

        @ab.function
        def total(x):
            return ab.sum(ab.cumulative_sum(ab.cos(x - x))[-1:])

        if __name__ == "__main__":
            total(np.ones(10**6))
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(*map(int, pool.map(total, [np.ones(10**6), np.ones(7)])))
        """,
        ANABRANCH_NUM_THREADS="2",
    )
    assert totals == ["1000000", "7"] * 2


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_call_a_function_that_a_thread_was_compiling_at_the_fork(monkeypatch):
    tracing, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(scope, results, finish=Scope.finish):
        if os.getpid() == parent:
            tracing.set()
            forked.wait()
        return finish(scope, results)

    monkeypatch.setattr(Scope, "finish", pause)
    f = ab.function(lambda x: x + 1, engine="reference")
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(f, 1)
        assert tracing.wait(60)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(int(f(6)))
        forked.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert int(result.result()) == 2


@posix
def test_a_file_that_cannot_be_finished_leaves_the_old_one_whole(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    for name in "f.pb", "f.mlir", "graph.pbtxt":
        (folder / name).write_text("old")
    refused = run(
        tmp_path,
        """
        import errno, os, resource
        from anabranch import dataflow as df

        weights = np.arange(5000.0)
        f = ab.function(lambda x: x * weights).trace(weights)
        with df.Graph() as graph:
            ab.constant(weights)
        os.chdir(os.environ["FOLDER"])
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for write in [
            lambda: ab.export(f, "f.pb"),
            lambda: ab.export(f, "f.mlir"),
            lambda: df.write_graph(graph, "graph.pbtxt", as_text=True),
        ]:
            try:
                write()
            except OSError as error:
                print(errno.errorcode[error.errno])
        """,
        FOLDER=str(folder),
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert refused == ["EFBIG"] * 3
    assert [path.read_text() for path in folder.iterdir()] == ["old"] * 3


@posix
def test_a_file_is_written_through_its_link_and_stays_private(tmp_path):
    real, link = tmp_path / ("long" * 62 + ".mlir"), tmp_path / "latest.mlir"
    real.touch(0o600)
    link.symlink_to(real.name)
    ab.export(ab.function(lambda x: x + 1).trace(1.0), link)
    assert link.is_symlink() and "stablehlo.add" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600


CACHED = """
import os, sys

weights = np.arange(1000.0) * float(os.environ["SCALE"])
weights.flags.writeable = False  # so that it is a constant of the program

def main():
    class Refused(Exception):
        pass

    @ab.function
    def f(i):
        if i == 7:
            raise Refused("seven")
        return ab.asarray(weights)[i]

    print(float(f(2)))
    for i, error in (7, Refused), (1000, IndexError):
        try:
            f(i)
        except error:
            print(error.__name__)
    print("anabranch.backends.llvm.lower" in sys.modules)

main()
"""


def test_the_disk_cache_serves_only_the_same_program_and_survives_damage(tmp_path):
    folder = tmp_path / "cache"

    def attempt(scale):
        *results, lowered = run(tmp_path, CACHED, ANABRANCH_CACHE_DIR=str(folder), SCALE=scale)
        assert results == [str(2.0 * float(scale)), "Refused", "IndexError"]
        return lowered == "True"

    assert [attempt("1"), attempt("1"), attempt("3")] == [True, False, True]
    for path in folder.rglob("*.code"):
        path.write_bytes(path.read_bytes()[:-9])
    assert attempt("1")


def test_a_program_with_threads_runs_from_the_disk_cache(tmp_path):
    source = "print(int(ab.function(ab.vmap(ab.cos))(np.zeros(1_000_000)).sum()))"
    settings = {"ANABRANCH_CACHE_DIR": str(tmp_path / "cache"), "ANABRANCH_NUM_THREADS": "2"}
    assert [run(tmp_path, source, **settings) for _ in range(2)] == [["1000000"]] * 2


def test_a_program_from_the_disk_cache_finds_every_symbol_that_the_lowering_knows(tmp_path):
    source = """
        import anabranch.backends.llvm.executable
        from anabranch.backends.llvm.targets import jit

        known = set(jit._providers)
        import anabranch.backends.llvm.lower.program

        print(len(known) > 9, *set(jit._providers) - known)
    """
    assert run(tmp_path, source) == ["True"]


def test_processes_fill_one_disk_cache_at_once(tmp_path):
    folder = tmp_path / "cache"
    # Through exec, since a program's key holds the name of its file.
    source = "exec('print(*(int(ab.function(lambda x: x + n)(1)) for n in range(12)))')"

    def attempt(name):
        (tmp_path / name).mkdir()
        return run(tmp_path / name, source, ANABRANCH_CACHE_DIR=str(folder))

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(attempt, "abc"))
    entries = {path: path.stat().st_ino for path in folder.glob("*/*")}
    assert [*results, attempt("later")] == [[str(n + 1) for n in range(12)]] * 4
    assert entries and {path: path.stat().st_ino for path in folder.glob("*/*")} == entries


MISUSE = """
from anabranch.backends.llvm.runtime import heap
from fuzz.memory import guarded_heap

def run():
    x = np.arange(1001.0)
    return ab.function(lambda x: ab.cumulative_sum(ab.cumulative_sum(x)))(x)

def too_short(context, size):
    return allocate(context, size - 8)

def released_early(context, size):
    block = allocate(context, size)
    heap.release(context, block)
    return block

with guarded_heap():
    allocate = heap.allocate
    print(float(run()[3]), flush=True)
    heap.allocate = {}
    run()
"""


@posix
@pytest.mark.parametrize("misuse", ["too_short", "released_early"])
def test_the_guarded_heap_faults_on_a_stray_access(tmp_path, misuse):
    ends = -signal.SIGSEGV, -signal.SIGBUS
    assert run(tmp_path, MISUSE.format(misuse), ends) == ["10.0"]
