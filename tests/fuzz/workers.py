"""Runs each seed in a child process, so that a crash or a hang is one more failure."""

import faulthandler
import gc
import multiprocessing
import multiprocessing.connection


def _work(pipe, judge, hang_seconds):
    faulthandler.enable()
    # Tracing makes so many objects that the usual collections would take a tenth of the time.
    gc.freeze()
    gc.set_threshold(100_000, 5, 5)
    while True:
        seed = pipe.recv()
        faulthandler.dump_traceback_later(hang_seconds, exit=True)
        report = judge(seed)
        faulthandler.cancel_dump_traceback_later()
        pipe.send(report)


def _start_worker(*args):
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.Process(target=_work, args=[other_end, *args], daemon=True).start()
    other_end.close()
    return pipe


def reports(judge, seeds, jobs, hang_seconds, lost):
    """Each seed with `judge(seed)`, as they finish, or with `lost(seed)` if its process died."""
    idle, busy = [], {}
    while True:
        while len(busy) < jobs and (seed := next(seeds, None)) is not None:
            pipe = idle.pop() if idle else _start_worker(judge, hang_seconds)
            pipe.send(seed)
            busy[pipe] = seed
        if not busy:
            return
        for pipe in multiprocessing.connection.wait(busy):
            try:
                report = pipe.recv()
                idle.append(pipe)
            except EOFError:
                report = lost(busy[pipe])
            yield busy.pop(pipe), report
