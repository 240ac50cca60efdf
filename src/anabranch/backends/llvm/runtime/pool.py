"""A thread pool that is cheap enough to use inside a compiled loop.

A job's chunks are dealt out in equal runs, one to each thread, so that a job that is repeated
finds its data in the same core's cache. A thread claims chunks by counting its run down, and then
helps with the other runs. A job cannot end while a claimed chunk is unfinished, so a thread reads
the job only after a claim, and the caller never waits for a thread that has made none.

Idle threads spin briefly and then sleep on one of CPython's portable locks. The pool runs one job
at a time; a caller that finds it busy runs all its chunks itself.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache

from anabranch.backends.llvm.emit.emitter import I32, I64, PTR, Function, Index, Module, Symbol, Val
from anabranch.backends.llvm.targets import jit
from anabranch.backends.llvm.targets.target import Target, host

# The state is an array of 64-bit words. Words that different threads write lie a line apart.
_LINE = 16
_THREADS, _TASK, _ARGUMENT, _COUNT = range(4)
_BUSY, _STARTED = _LINE, _LINE + 1
_UNFINISHED = 2 * _LINE
_SLOTS = 3 * _LINE
# Each thread's slot. The caller is thread 0.
_UNCLAIMED, _ASLEEP, _LOCK = range(3)

_SPINS = 4096
_POLL_MICROSECONDS = 20_000
_FOR_EVER = -1
_SIGNATURE = [PTR, PTR, I64, PTR]


def parallel_for(
    f: Function, task: Symbol, argument: Val, count: Index, poll: Symbol | None = None
) -> None:
    """Emits code that calls `task(argument, chunk, worker)` for each chunk below `count`.

    Chunks run in any order. `worker` is below `Target.threads`, is 0 on the calling thread, and
    differs between chunks that run at once. While the caller waits for others it calls
    `poll(argument)` about every 20 ms.
    """
    if f.module.target.threads == 1:
        with f.loop(0, count) as chunk:
            f.call(task, argument, chunk, 0)
    else:
        run = f.module.external(f.module.target.hooks.parallel_for, None, _SIGNATURE)
        f.call(run, f.address(task), argument, count, f.address(poll) if poll else 0)


def runtime_module(target: Target) -> Module:
    module = Module(target)
    work = module.helper("work", None, [I64], _work)
    worker = module.helper("worker", None, [PTR], lambda f, number: _worker(f, number, work))
    f = module.function(None, _SIGNATURE, name="parallel_for")
    _run_job(f, work, worker)
    f.finish()
    return module


def _word(f: Function, index: Index) -> Val:
    return f.offset(f.address(f.module.external_data("anabranch_pool")), index, I64)


def _slot(f: Function, thread: Index, field: int) -> Val:
    return _word(f, thread * _LINE + (_SLOTS + field))


def _run_start(thread: Val, count: Val, threads: Val) -> Val:
    return (thread * count + threads - 1) // threads


def _run_job(f: Function, work: Symbol, worker: Symbol) -> None:
    task, argument, count, poll = f.params
    zero, one = f.const(I64, 0), f.const(I64, 1)
    alone, shared, claim = f.block(), f.block(), f.block()
    f.cbranch(count > 1, claim, alone)
    f.enter(claim)
    f.cbranch(f.compare_exchange(_word(f, _BUSY), zero, one)[1], shared, alone)

    f.enter(alone)
    with f.loop(0, count) as chunk:
        f.call_pointer(task, None, argument, chunk, zero)
    f.ret()

    f.enter(shared)
    threads = f.load(_word(f, _THREADS), I64)
    with f.if_(f.load(_word(f, _STARTED), I64) == 0, likely=False):
        f.store(_word(f, _STARTED), one)
        # A thread that fails to start leaves its runs to the others.
        start = f.module.external("PyThread_start_new_thread", I64, [PTR, PTR])
        with f.loop(1, threads) as thread:
            f.call(start, f.address(worker), f.cast(thread, PTR))
    for field, value in ((_TASK, task), (_ARGUMENT, argument), (_COUNT, count)):
        f.store(_word(f, field), value)
    f.atomic_store(_word(f, _UNFINISHED), count, "monotonic")
    with f.loop(0, threads) as thread:
        run = _run_start(thread + 1, count, threads) - _run_start(thread, count, threads)
        f.atomic_store(_slot(f, thread, _UNCLAIMED), run, "release")
    f.emit("fence seq_cst")
    with f.loop(1, threads) as thread, f.if_(_has_work(f, thread)):
        _wake(f, thread)
    f.call(work, 0)

    def finished() -> Val:
        return f.atomic_load(_word(f, _UNFINISHED), I64) == 0

    with f.while_() as waiting:
        _wait(f, zero, finished, _POLL_MICROSECONDS)
        waiting.leave_if(finished(), likely=True)
        with f.if_(poll != 0):
            f.call_pointer(poll, None, argument)
    f.atomic_store(_word(f, _BUSY), zero, "release")


def _worker(f: Function, number: Val, work: Symbol) -> None:
    me = f.cast(number, I64)
    with f.while_():
        _wait(f, me, lambda: _has_work(f, me), _FOR_EVER)
        f.call(work, me)


def _has_work(f: Function, thread: Val) -> Val:
    return f.atomic_load(_slot(f, thread, _UNCLAIMED), I64) > 0


def _work(f: Function, me: Val) -> None:
    """Runs chunks until none is left to claim."""
    threads, done = f.load(_word(f, _THREADS), I64), f.variable(I64, 0)
    with f.loop(me, me + threads) as turn, f.while_() as claiming:
        owner = f.select(turn < threads, turn, turn - threads)
        unclaimed = _slot(f, owner, _UNCLAIMED)
        left = f.atomic_load(unclaimed, I64)
        claiming.leave_unless(left > 0)
        with f.if_(f.compare_exchange(unclaimed, left, left - 1)[1]):
            task, argument = (f.load(_word(f, field), PTR) for field in (_TASK, _ARGUMENT))
            chunk = _run_start(owner + 1, f.load(_word(f, _COUNT), I64), threads) - left
            f.call_pointer(task, None, argument, chunk, me)
            done.set(done.get() + 1)
    with f.if_(done.get() > 0):
        before = f.atomic_update("sub", _word(f, _UNFINISHED), done.get())
        with f.if_(before == done.get()):
            _wake(f, 0)


def _wait(f: Function, me: Val, ready: Callable[[], Val], microseconds: int) -> None:
    """Spins and then sleeps until `ready()`, a wake-up or the timeout."""
    acquire = f.module.external("PyThread_acquire_lock_timed", I32, [PTR, I64, I32])
    over, asleep = f.block(), _slot(f, me, _ASLEEP)
    with f.loop(0, _SPINS):
        with f.if_(ready()):
            f.branch(over)
        pause(f)
    lock = f.load(_slot(f, me, _LOCK), PTR)
    f.atomic_store(asleep, f.const(I64, 1))
    with f.if_(~ready()), f.if_(f.call(acquire, lock, microseconds, 0) == 1):
        f.branch(over)
    # Whoever clears the flag releases the lock once, and that release must be used up.
    with f.if_(f.atomic_update("xchg", asleep, f.const(I64, 0)) == 0):
        f.call(acquire, lock, _FOR_EVER, 0)
    f.branch(over)
    f.enter(over)


def _wake(f: Function, thread: Index) -> None:
    asleep = _slot(f, thread, _ASLEEP)
    with (
        f.if_(f.atomic_load(asleep, I64) != 0, likely=False),
        f.if_(f.atomic_update("xchg", asleep, f.const(I64, 0)) != 0),
    ):
        release = f.module.external("PyThread_release_lock", None, [PTR])
        f.call(release, f.load(_slot(f, thread, _LOCK), PTR))


def pause(f: Function) -> None:
    if f.module.target.is_x86:
        f.void_intrinsic("x86.sse2.pause")
    elif f.module.target.architecture == "aarch64":
        f.void_intrinsic("aarch64.isb", f.const(I32, 15))


def _reset(state: int, threads: int) -> None:
    """Makes the pool idle and without threads, as a forked child finds it."""
    allocate_lock = jit.c_api("PyThread_allocate_lock", ctypes.c_void_p)
    acquire = jit.c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    words = (ctypes.c_uint64 * (_SLOTS + threads * _LINE)).from_address(state)
    ctypes.memset(words, 0, ctypes.sizeof(words))
    words[_THREADS] = threads
    for thread in range(threads):
        lock = words[_SLOTS + thread * _LINE + _LOCK] = allocate_lock()
        acquire(lock, 0)


def _new_state() -> int:
    # Never freed, because the threads outlive the interpreter.
    allocate = jit.c_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)
    line = 8 * _LINE
    threads = host().threads
    state = (allocate(8 * _SLOTS + (threads + 1) * line) + line - 1) & -line
    _reset(state, threads)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _reset(state, threads))
    return state


@cache
def _runtime() -> jit.Library:
    return jit.compile_module(runtime_module(host()).text(), host())


jit.provide_symbol("anabranch_pool", _new_state)
jit.provide_symbol("anabranch_parallel_for", lambda: _runtime().address("parallel_for"))
