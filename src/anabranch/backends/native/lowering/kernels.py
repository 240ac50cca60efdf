"""Puts a nest where it belongs: in line, in a function of its own, or on the thread pool."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from anabranch.backends.native import pool
from anabranch.backends.native.llvm.emitter import I64, PTR, Function, Index, Type, Val
from anabranch.backends.native.lowering import views
from anabranch.backends.native.lowering.code import Code, Outline
from anabranch.backends.native.lowering.expressions import UNIT, Array, Storage, count, static_count
from anabranch.backends.native.lowering.nests import emit_nest
from anabranch.backends.native.lowering.schedules import Job, Nest, Schedule
from anabranch.backends.native.runtime import heap, reporting

# In vector instructions. Less work than this is not worth waking a thread for.
_WORK_PER_CHUNK = 1536
_MOST_CHUNKS = 1024


def run_nest(code: Code, nest: Nest) -> None:
    """Identical functions become one, so equal nests share their code."""
    if (
        static_count([size for axis, size in enumerate(nest.shape) if axis not in nest.reduced])
        == 0
    ):
        return
    f, vector_bytes = code.f, code.unit.module.target.vector_bytes
    schedule = Schedule(nest, vector_bytes)
    if schedule.is_unrolled:
        emit_nest(f, schedule)
        return
    work = count(nest.shape) * schedule.cost // schedule.lanes
    is_long = isinstance(work, int) and work > reporting.BUDGET
    is_short = isinstance(work, int) and work < 2 * _WORK_PER_CHUNK
    code.poll(work) if is_long else code.spend(work)
    # On one thread too, chunks let Ctrl-C into a long nest.
    if (code.may_use_threads or is_long) and not is_short and schedule.can_split:
        _run_in_chunks(code, nest, schedule, work // _WORK_PER_CHUNK)
        return
    if isinstance(work, Val) and schedule.can_split:
        outermost = schedule.loops[0]
        if outermost.axis not in nest.reduced and static_count(outermost.sizes) is None:
            _run_in_stretches(code, nest, schedule, work)
            return
    outline = Outline(code.unit.module.function(None, []))
    emit_nest(outline.f, Schedule(nest.transplanted(outline.copy), vector_bytes))
    f.call(outline.f.finish(), *outline.arguments)


def _run_in_stretches(code: Code, nest: Nest, schedule: Schedule, work: Val) -> None:
    """Polls if a nest turns out to be long, at less cost than chunks if it does not."""
    f, module, size = code.f, code.unit.module, schedule.loops[0].size
    outline = Outline(module.function(None, [I64, I64]))
    low, high = outline.f.params[:2]
    inner = Schedule(nest.transplanted(outline.copy), module.target.vector_bytes)
    emit_nest(outline.f, inner, (low, high))
    kernel, done = outline.f.finish(), f.variable(I64, 0)
    with f.if_(work > reporting.BUDGET, likely=False):
        grain = schedule.lanes if schedule.vectorised == 0 else 1
        stretch = (size // (work // reporting.BUDGET * grain) + 1) * grain
        with f.loop(stretch, size, stretch) as end:
            f.call(kernel, done.get(), end, *outline.arguments)
            done.set(end)
            code.stop_if(reporting.poll(code.context))
    f.call(kernel, done.get(), size, *outline.arguments)


def _run_in_chunks(code: Code, nest: Nest, schedule: Schedule, chunks: Index) -> None:
    """Where the chunks divide a reduction, each leaves a partial result, and those are combined."""
    f, module, last = code.f, code.unit.module, nest.jobs[-1]
    outline = Outline(module.function(None, [I64, I64, I64]))
    chunk, low, high = outline.f.params[:3]
    inner, partials = nest.transplanted(outline.copy), None
    if schedule.loops[0].axis in nest.reduced:
        type_ = Type.of(last.target.dtype)
        partials = code.partial_results(_MOST_CHUNKS)
        place = outline.f.offset(outline.bring(partials), chunk, type_)
        inner.jobs[-1] = replace(inner.jobs[-1], target=replace(inner.jobs[-1].target, base=place))
    emit_nest(outline.f, Schedule(inner, module.target.vector_bytes), (low, high))
    kernel = outline.f.finish()

    def task(g: Function, context: Val, *arguments: Val) -> None:
        g.call(kernel, *arguments)

    grain = schedule.lanes if schedule.vectorised == 0 else 1
    made = share_out(code, schedule.loops[0].size, chunks, grain, task, outline.arguments)
    if partials is not None:
        source = Array(last.target.dtype, (f.value(I64, made),), partials, (UNIT,), Storage())
        total = views.view(last.target, source.shape, [(None, 1)])
        combining = Nest(source.shape, [Job(total, source, last.kind, reduces=True)], (0,))
        emit_nest(f, Schedule(combining, module.target.vector_bytes))


def share_out(
    code: Code,
    size: Index,
    chunks: Index,
    grain: int,
    task: Callable[..., None],
    arguments: Sequence[Val],
) -> Index:
    """Has threads run `task(f, context, chunk, low, high, *arguments)` from 0 to `size`.

    Gives the number of chunks, which is at most `chunks`.
    """
    f, module = code.f, code.unit.module
    chunks = f.maximum(f.minimum(chunks, _MOST_CHUNKS), 1)
    step = f.maximum((size + chunks * grain - 1) // (chunks * grain), 1) * grain
    values = [code.context, f.value(I64, size), f.value(I64, step), *arguments]
    record = f.alloca(I64, len(values))
    for at, value in enumerate(values):
        f.store(f.offset(record, at, I64), value)

    g = module.function(None, [PTR, I64, I64])
    packed, chunk, worker = g.params
    root, end, stride, *unpacked = (
        g.load(g.offset(packed, at, I64), value.type) for at, value in enumerate(values)
    )
    with g.if_(chunk != 0):  # most small nests have just the one chunk, and no time for a clock
        reporting.poll_worker(root, worker)
    with g.if_(~reporting.is_cancelled(root)):
        high = g.minimum(chunk * stride + stride, end)
        task(g, heap.worker_context(root, worker), chunk, chunk * stride, high, *unpacked)

    def poll(h: Function, packed: Val) -> None:
        reporting.poll(h.load(packed, PTR))

    made = (size + step - 1) // step
    pool.parallel_for(f, g.finish(), record, made, module.helper("waiting", None, [PTR], poll))
    code.stop_if(reporting.is_cancelled(code.context))
    return made
