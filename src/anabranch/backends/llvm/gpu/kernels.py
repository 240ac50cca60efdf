"""Kernels as LLVM text. The same text runs on a CPU, given the thread's number, to test it.

    kernel_N(record, arenas, arena_bytes, threads, count, *captures, *outputs)

Thread t runs the elements t, t + threads, ... below `count`. A capture is a pointer followed by its
unknown sizes, and an output has a row for each element. A thread's arena holds its context and then
its heap. The first thread to fail writes the `Record`, which starts as zeros, and the others stop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from anabranch.backends.llvm.emit.emitter import BOOL, I32, I64, PTR, Function, Module, Symbol, Val
from anabranch.backends.llvm.freestanding import ArgumentFrame, define_routines, note_first_failure
from anabranch.backends.llvm.lower.program import lower_into
from anabranch.backends.llvm.lower.slots import DATA, OWNER
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.runtime import heap, reporting
from anabranch.backends.llvm.runtime.layout import Context, Field
from anabranch.backends.llvm.runtime.reports import Raise
from anabranch.backends.llvm.targets.target import Hooks, Target
from anabranch.ir.graph import Region
from anabranch.passes.outlining import outline
from anabranch.passes.pipeline import optimise, run_passes
from anabranch.support.limits import deep_recursion

_HOOKS = Hooks(
    allocate="anabranch_allocate_from_arena",
    free="anabranch_leave_in_arena",
    report="anabranch_report_by_code",
    poll="anabranch_poll_on_device",
)


class Record:
    CODE = Field(0)  # one more than the number of the site that failed
    ELEMENT = Field(1)
    WORDS = 2


class _Arena:
    """What follows a thread's context."""

    RECORD, NEXT, END = (Field(Context.BYTES // 8 + word, PTR) for word in range(3))
    HEAP = Context.BYTES + 64


SMALLEST_ARENA = _Arena.HEAP


@dataclass(frozen=True)
class Kernels:
    text: str
    faults: list[dict[int, Raise]]  # of each kernel, by site


def kernel_name(number: int) -> str:
    return f"kernel_{number}"


def lower_kernels(elements: Sequence[Region], target: Target, options: Options) -> Kernels:
    module = Module(replace(target, threads=1, hooks=_HOOKS, embeds_constants=True))
    bodies, faults = [], []
    for number, element in enumerate(elements):
        with deep_recursion():
            prepared = run_passes(optimise(element), [outline])
            unit = lower_into(module, f"element_{number}", prepared, options)
        faults.append(unit.reporter.faults)
        bodies.append(
            _thread(module, element, module.external(f"element_{number}", BOOL, [PTR] * 2))
        )
    _define_hooks(module)
    define_routines(module)
    module.internalise()
    for number, body in enumerate(bodies):
        is_gpu = target.is_gpu
        f = module.function(None, body.params[is_gpu:], name=kernel_name(number))
        f.call(body, *([_thread_number(f)] if is_gpu else []), *f.params)
        kernel = f.finish()
        if is_gpu:
            module.mark_kernel(kernel)
    return Kernels(module.text(), faults)


def _thread_number(f: Function) -> Val:
    block, width, place = (
        f.cast(f.intrinsic(f"nvvm.read.ptx.sreg.{name}.x", returns=I32, overloads=()), I64)
        for name in ("ctaid", "ntid", "tid")
    )
    return block * width + place


def _thread(module: Module, element: Region, run: Symbol) -> Symbol:
    f = module.function(None, [I64, PTR, PTR, I64, I64, I64], attributes=["alwaysinline"])
    thread, record, arenas, arena_bytes, threads, count = f.params
    *captures, _ = params = [value.tensor_type for value in element.params]
    frame = ArgumentFrame(f, params, [value.tensor_type for value in element.results])
    frame.add_parameters(captures)
    outputs, index = [f.add_param(PTR) for _ in element.results], f.alloca(I64)
    frame.set_data(len(captures), index)
    with f.if_(thread >= threads):  # the last block is not full
        f.ret()
    context = f.offset(arenas, thread * arena_bytes)
    with f.loop(0, Context.BYTES // 8) as word:
        f.store(context, f.const(I64, 0), word)
    heap.start_context(context, context)
    Context.BUDGET.set(context, reporting.BUDGET)
    _Arena.RECORD.set(context, record)
    _Arena.NEXT.set(context, f.offset(context, _Arena.HEAP))
    _Arena.END.set(context, f.offset(context, arena_bytes))
    with f.loop(thread, count, threads) as at:
        with f.if_(reporting.poll(context), likely=False):
            f.ret()
        f.store(index, at)
        with f.if_(f.call(run, context, frame.words), likely=False):
            code = Context.CANCELLED.get(context)
            with (
                f.if_(code != 0),
                f.if_(f.compare_exchange(Record.CODE.address(record), 0, code)[1]),
            ):
                Record.ELEMENT.set(record, at)
            f.ret()
        for output, (words, size) in zip(outputs, frame.each_result(), strict=True):
            f.copy_bytes(f.offset(output, at * size), DATA.get(words), size)
            heap.release(context, OWNER.get(words))
    return f.finish()


def _define_hooks(module: Module) -> None:
    f = module.function(PTR, [PTR, I64], name=_HOOKS.allocate)
    context, size = f.params
    start = _Arena.NEXT.get(context)
    with f.if_(size > f.cast(_Arena.END.get(context), I64) - f.cast(start, I64), likely=False):
        f.ret(0)
    _Arena.NEXT.set(context, f.offset(start, size))
    f.ret(start)
    f.finish()

    module.function(None, [PTR], name=_HOOKS.free).finish()

    f = module.function(BOOL, [PTR], name=_HOOKS.poll)
    code = Record.CODE.address(_Arena.RECORD.get(f.params[0]))
    f.ret(f.atomic_load(code, I64, "monotonic") != 0)
    f.finish()
    note_first_failure(module)
