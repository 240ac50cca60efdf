"""The only ways from a running program back to Python: a failure, a print, and the poll.

Each takes the GIL. An exception is parked in the caller's context, which cancels every thread of
the call; the entry raises it once they have all returned.
"""

from anabranch.backends.llvm.emit.emitter import BOOL, I32, I64, PTR, Function, Index, Val
from anabranch.backends.llvm.runtime import heap, system
from anabranch.backends.llvm.runtime.layout import Context, Descriptor, call_c, routine
from anabranch.backends.llvm.targets import jit
from anabranch.support import deadline

OUT_OF_MEMORY_SITE, DEADLINE_SITE, CALLBACK_SITE = range(3)
# Work between two looks at the clock, in simple instructions. It is some 50 microseconds, so an
# estimate may be a thousand times too low, as for subnormal numbers, before anyone could notice.
BUDGET = 1 << 17
_BYTES_FOR_ONE_WORK = 8
_POLL_NANOSECONDS = 40_000_000

jit.provide_symbol("anabranch_time_limit", lambda: id(deadline.time_limit))


def text(f: Function, ascii_text: str) -> Val:
    return f.address(f.module.constant_bytes(ascii_text.encode() + b"\0", align=1))


def python_object(f: Function, name: str) -> Val:
    return f.address(f.module.external_data(name))


def is_cancelled(context: Val) -> Val:
    root = Context.ROOT.get(context)
    return root.function.atomic_load(Context.CANCELLED.address(root), I64, "monotonic") != 0


def _park_error(f: Function, root: Val) -> None:
    with f.if_(is_cancelled(root)):  # the first error stands
        call_c(f, "PyErr_Clear", None)
    with f.else_():
        call_c(f, "PyErr_Fetch", None, *(Context.ERROR.address(root, at) for at in range(3)))
        f.atomic_store(Context.CANCELLED.address(root), f.const(I64, 1))


def report(context: Val, site: Index, words: Val) -> Val:
    """Hands `words` to the handler of `site`. True if the call must stop."""
    f = context.function
    return call_c(f, f.module.target.hooks.report, BOOL, context, site, words)


def poll(context: Val) -> Val:
    """True if the call must stop."""
    return call_c(context.function, context.function.module.target.hooks.poll, BOOL, context)


@routine(BOOL, PTR, I64, PTR)
def report_in_python(f: Function, context: Val, site: Val, words: Val) -> Val:
    root = Context.ROOT.get(context)
    state = call_c(f, "PyGILState_Ensure", I32)
    arguments = call_c(f, "PyTuple_New", PTR, 2)
    result = f.variable(PTR, 0)
    with f.if_(arguments != 0):
        for at, number in enumerate([site, f.cast(words, I64)]):
            item = call_c(f, "PyLong_FromLongLong", PTR, number)
            call_c(f, "PyTuple_SetItem", I32, arguments, at, item)
        with f.if_(call_c(f, "PyErr_Occurred", PTR) == 0):
            reporter = Descriptor.REPORTER.get(Context.DESCRIPTOR.get(root))
            result.set(call_c(f, "PyObject_CallObject", PTR, reporter, arguments))
    with f.if_(result.get() == 0):
        _park_error(f, root)
    for done in result.get(), arguments:
        call_c(f, "Py_DecRef", None, done)
    call_c(f, "PyGILState_Release", None, state)
    return is_cancelled(root)


@routine(None, PTR, I64, I64, I64, I64)
def fail(f: Function, context: Val, site: Val, *numbers: Val) -> None:
    """`report` for a fault whose details are a few integers, in less code at the site."""
    words = f.alloca(I64, len(numbers))
    for at, number in enumerate(numbers):
        f.store(words, number, at)
    report(context, site, words)


@routine(BOOL, PTR)
def poll_in_python(f: Function, context: Val) -> Val:
    """On the calling thread, it lets Ctrl-C and deadlines in."""
    root = Context.ROOT.get(context)
    with f.if_(root != context):
        f.ret(is_cancelled(root))
    now, due = system.nanoseconds(f), Context.NEXT_POLL.get(root)
    with f.if_(due == 0):
        Context.NEXT_POLL.set(root, now + _POLL_NANOSECONDS)
    with f.if_((due != 0) & (now >= due)):
        Context.NEXT_POLL.set(root, now + _POLL_NANOSECONDS)
        state = call_c(f, "PyGILState_Ensure", I32)
        with f.if_(call_c(f, "PyErr_CheckSignals", I32) != 0):
            _park_error(f, root)
        limit = python_object(f, "anabranch_time_limit")
        end = call_c(f, "PyObject_GetAttrString", PTR, limit, text(f, "end"))
        with f.if_(end == 0):
            _park_error(f, root)
        with f.if_((end != 0) & (end != python_object(f, "_Py_NoneStruct"))):
            report_in_python(root, DEADLINE_SITE, 0)
        call_c(f, "Py_DecRef", None, end)
        call_c(f, "PyGILState_Release", None, state)
    return is_cancelled(root)


@routine(BOOL, PTR, I64)
def poll_worker(f: Function, root: Val, worker: Val) -> Val:
    """`poll`, for the tasks of the thread pool."""
    return poll(heap.worker_context(root, worker))


@routine(BOOL, PTR, PTR, PTR, I64)
def copy_bytes(f: Function, context: Val, to: Val, source: Val, size: Val) -> Val:
    """A copy that is charged to the context's budget. True if the call must stop."""
    piece = BUDGET * _BYTES_FOR_ONE_WORK
    with f.loop(0, size, piece) as done:
        length = f.minimum(size - done, piece)
        f.copy_bytes(f.offset(to, done), f.offset(source, done), length)
        left = Context.BUDGET.get(context) - length // _BYTES_FOR_ONE_WORK
        Context.BUDGET.set(context, f.select(left < 0, BUDGET, left))
        with f.if_(left < 0), f.if_(poll(context)):
            f.ret(True)
    return f.const(BOOL, False)
