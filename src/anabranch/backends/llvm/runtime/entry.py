"""The way from Python's objects into a program: one routine for all, driven by a `Descriptor`.

It checks each argument against its `Port`, so that Python need look at nothing on a repeated call.

The program gets a frame of words: for each parameter, pointers to its data and to its sizes, and a
spare word; then for each returned result, its owner, its data and its sizes.
"""

import ctypes
import enum
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from anabranch.arrays.host import HostArray, WeakScalar
from anabranch.backends.llvm.emit.emitter import BOOL, F64, I8, I32, I64, PTR, Function, Val
from anabranch.backends.llvm.runtime import heap
from anabranch.backends.llvm.runtime.layout import (
    Block,
    Context,
    Descriptor,
    Field,
    Port,
    call_c,
    routine,
)
from anabranch.backends.llvm.runtime.loans import repay_loans
from anabranch.backends.llvm.runtime.objects import CLASS, CONTENT, Array, array_class, drop, shared
from anabranch.backends.llvm.runtime.reporting import BUDGET, python_object
from anabranch.backends.llvm.targets import jit

PARAMETER_WORDS = 3
RESULT_OWNER, RESULT_DATA, RESULT_SIZES = Field(0, PTR), Field(1, PTR), Field(2)

_HANDED_OVER_BYTES = 1 << 15  # a smaller result is copied, and its block is used again
KEPT_HEAP_BYTES = 1 << 26  # unless a program asks for more
_spare_contexts = ctypes.c_void_p()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_spare_contexts))  # results may outlive this module
jit.provide_symbol("anabranch_spare", lambda: ctypes.addressof(_spare_contexts))


class Status(enum.IntEnum):
    DONE = 0
    UNFIT = 1  # the arguments are not those that it is for, and nothing has happened
    FAILED = 2  # a Python error is set


def _next_port(port: Val) -> Val:
    return Port.SIZES.address(port, Port.RANK.get(port))


@routine(BOOL, PTR, PTR, PTR)
def read_argument(f: Function, argument: Val, port: Val, words: Val) -> Val:
    def expect(condition: Val) -> None:
        with f.if_(~condition, likely=False):
            f.ret(False)

    kind, spare = CLASS.get(argument), f.offset(words, 2, I64)
    with f.if_(kind == Port.PYTHON_CLASS.get(port)):
        with f.if_(Port.ITEMSIZE.get(port) == 16):  # a complex holds its parts as NumPy's does
            f.store(words, CONTENT.address(argument))
            f.ret(True)
        f.store(words, spare)
        with f.if_(kind == python_object(f, "PyFloat_Type")):
            f.store(spare, call_c(f, "PyFloat_AsDouble", F64, argument))
            f.ret(True)
        overflow = f.alloca(I32)
        number = call_c(f, "PyLong_AsLongLongAndOverflow", I64, argument, overflow)
        f.store(spare, number)
        with f.if_(Port.ITEMSIZE.get(port) == 1):
            f.store(spare, number != 0)
        f.ret(f.load(overflow, I32) == 0)
    is_weak, weak = kind == array_class(f, WeakScalar), Port.WEAK.get(port)
    expect((weak < 0) | (weak == f.cast(is_weak, I64)))
    with f.if_(kind == Port.SCALAR_CLASS.get(port)):
        f.store(words, CONTENT.address(argument))
        f.ret(True)
    rank = Port.RANK.get(port)
    expect(is_weak | (kind == array_class(f, np.ndarray)) | (kind == array_class(f, HostArray)))
    expect(f.cast(Array.RANK.get(argument), I64) == rank)
    dtypes = Array.DTYPE.get(argument), Port.DTYPE.get(port)
    with f.if_(dtypes[0] != dtypes[1], likely=False):  # an unpickled array has a dtype of its own
        expect(call_c(f, "PyArray_EquivTypes", I8, *dtypes) != 0)
    flags = f.cast(Port.IS_WRITTEN.get(port), I32) * Array.WRITEABLE | Array.CONTIGUOUS_AND_ALIGNED
    expect(Array.FLAGS.get(argument) & flags == flags)
    with f.loop(0, rank) as axis:
        size = Port.SIZES.get(port, axis)
        expect((size < 0) | (size == f.load(Array.SIZES.get(argument), I64, axis)))
    f.store(words, Array.DATA.get(argument))
    f.store(words, Array.SIZES.get(argument), 1)
    return f.const(BOOL, True)


@contextmanager
def _each_argument(f: Function, callee: Val, frame: Val) -> Iterator[tuple[Val, Val, Val]]:
    """The port of each argument that has been read, and where its bytes start and end."""
    cursor = f.variable(PTR, f.offset(callee, Descriptor.WORDS, I64))
    with f.loop(0, Descriptor.PARAMETERS.get(callee)) as at:
        port, words = cursor.get(), f.offset(frame, at * PARAMETER_WORDS, I64)
        start, size = f.load(words, PTR), f.variable(I64, Port.ITEMSIZE.get(port))
        with f.loop(0, Port.RANK.get(port)) as axis:
            size.set(size.get() * f.load(f.load(words, PTR, 1), I64, axis))
        yield port, start, f.offset(start, size.get())
        cursor.set(_next_port(port))


@routine(BOOL, PTR, PTR)
def writes_overlap(f: Function, callee: Val, frame: Val) -> Val:
    """Whether an argument that is written shares a byte with another."""
    with (
        _each_argument(f, callee, frame) as (port, start, end),
        f.if_((Port.IS_WRITTEN.get(port) != 0) & (start != end)),
        _each_argument(f, callee, frame) as (other, low, high),
        f.if_((other != port) & (low != high) & (low < end) & (start < high)),
    ):
        f.ret(True)
    return f.const(BOOL, False)


@routine(None, PTR)
def free_capsule(f: Function, capsule: Val) -> None:
    """A result's block goes back to the kept heap if there is room, for the next result."""
    block = call_c(f, "PyCapsule_GetPointer", PTR, capsule, f.const(PTR, 0))
    context, is_kept = _swap_spare(f.const(PTR, 0)), f.variable(BOOL, False)
    with f.if_(context != 0):
        with f.if_(Context.HEAP_BYTES.get(context) + Block.CAPACITY.get(block) <= KEPT_HEAP_BYTES):
            heap.adopt(context, block)
            heap.release(context, block)
            is_kept.set(True)
        other = _swap_spare(context)
        with f.if_(other != 0, likely=False):
            heap.close_contexts(other)
    with f.if_(~is_kept.get()):
        heap.free(Block.ALLOCATION.get(block))


@routine(None, I64)
def free_heap_over(f: Function, size: Val) -> None:
    """Frees the kept heap, if it is larger than this."""
    context = f.variable(PTR, _swap_spare(f.const(PTR, 0)))
    with f.if_(context.get() != 0), f.if_(Context.HEAP_BYTES.get(context.get()) <= size):
        context.set(_swap_spare(context.get()))
    with f.if_(context.get() != 0):
        heap.close_contexts(context.get())


def _swap_spare(context: Val) -> Val:
    f = context.function
    return f.atomic_update("xchg", python_object(f, "anabranch_spare"), context)


@routine(PTR, PTR, PTR, PTR)
def make_result(f: Function, context: Val, port: Val, words: Val) -> Val:
    """An array for one result, or null with a Python error set."""

    def made(item: Val, *abandoned: Val) -> Val:
        with f.if_(item == 0, likely=False):
            for other in abandoned:
                drop(other)
            f.ret(0)
        return item

    data, owner, rank = RESULT_DATA.get(words), RESULT_OWNER.get(words), Port.RANK.get(port)
    null, size = f.const(PTR, 0), f.variable(I64, Port.ITEMSIZE.get(port))
    with f.loop(0, rank) as axis:
        size.set(size.get() * RESULT_SIZES.get(words, axis))
    is_large = (size.get() >= _HANDED_OVER_BYTES) & (3 * size.get() >= Block.CAPACITY.get(owner))
    hands_over = is_large & heap.is_unshared(owner)
    flags = f.select(hands_over, f.const(I32, Array.CONTIGUOUS_AND_ALIGNED | Array.WRITEABLE), 0)
    array = made(
        call_c(
            f,
            "PyArray_NewFromDescr",
            PTR,
            Port.ARRAY_CLASS.get(port),
            shared(Port.DTYPE.get(port)),
            f.cast(rank, I32),
            RESULT_SIZES.address(words),
            null,
            f.select(hands_over, data, null),
            flags,
            null,
        )
    )
    with f.if_(hands_over):
        destructor = f.address(free_capsule.symbol(f.module))
        capsule = made(call_c(f, "PyCapsule_New", PTR, owner, null, destructor), array)
        heap.disown(context, owner)
        call_c(f, "PyArray_SetBaseObject", I32, array, capsule)
    with f.else_():
        f.copy_bytes(Array.DATA.get(array), data, size.get())
        heap.release(context, owner)
    return array


@routine(BOOL, PTR, PTR, PTR, PTR)
def make_results(f: Function, context: Val, first_port: Val, first_words: Val, results: Val) -> Val:
    """Makes all or none."""
    port, words = f.variable(PTR, first_port), f.variable(PTR, first_words)
    with f.loop(0, Descriptor.RESULTS.get(Context.DESCRIPTOR.get(context))) as at:
        array = make_result(context, port.get(), words.get())
        with f.if_(array == 0, likely=False):
            with f.loop(0, at) as earlier:
                drop(f.load(results, PTR, earlier))
            f.ret(False)
        f.store(results, array, at)
        words.set(RESULT_SIZES.address(words.get(), Port.RANK.get(port.get())))
        port.set(_next_port(port.get()))
    return f.const(BOOL, True)


@routine(I64, PTR, PTR, PTR, PTR, PTR)
def run_program(f: Function, callee: Val, values: Val, places: Val, frame: Val, out: Val) -> Val:
    """The arguments are the `values` at `places`, and results go to `out`. Gives a `Status`."""
    port = f.variable(PTR, f.offset(callee, Descriptor.WORDS, I64))
    parameters = Descriptor.PARAMETERS.get(callee)
    with f.loop(0, parameters) as at:
        argument = f.load(values, PTR, f.load(places, I64, at))
        words = f.offset(frame, at * PARAMETER_WORDS, I64)
        with f.if_(~read_argument(argument, port.get(), words), likely=False):
            f.ret(Status.UNFIT)
        port.set(_next_port(port.get()))
    with f.if_(Descriptor.WRITES_ARGUMENTS.get(callee) != 0), f.if_(writes_overlap(callee, frame)):
        f.ret(Status.UNFIT)

    # The last call's heap is kept, since fresh pages cost more than most programs do.
    opened = f.variable(PTR, _swap_spare(f.const(PTR, 0)))
    with f.if_(opened.get() == 0, likely=False):
        opened.set(heap.open_contexts(Descriptor.THREADS.get(callee)))
        with f.if_(opened.get() == 0):
            call_c(f, "PyErr_NoMemory", PTR)
            f.ret(Status.FAILED)
    context = opened.get()
    Context.DESCRIPTOR.set(context, callee)
    Context.CONSTANTS.set(context, Descriptor.CONSTANTS.get(callee))
    Context.BUDGET.set(context, BUDGET)
    Context.NEXT_POLL.set(context, 0)

    thread = f.variable(PTR, 0)
    with f.if_(Descriptor.KEEPS_GIL.get(callee) == 0):
        thread.set(call_c(f, "PyEval_SaveThread", PTR))
    failed = f.variable(BOOL, f.call_pointer(Descriptor.MAIN.get(callee), BOOL, context, frame))
    with f.if_(thread.get() != 0):
        call_c(f, "PyEval_RestoreThread", None, thread.get())
    with f.if_(Context.LOANS.get(context) != 0, likely=False):
        failed.set(repay_loans(context, failed.get()))

    is_done = f.variable(BOOL, False)
    with f.if_(failed.get(), likely=False):
        call_c(f, "PyErr_Restore", None, *(Context.ERROR.get(context, at) for at in range(3)))
    with f.else_():
        first_words = f.offset(frame, parameters * PARAMETER_WORDS, I64)
        is_done.set(make_results(context, port.get(), first_words, out))
    is_small = Context.HEAP_BYTES.get(context) <= Descriptor.KEPT_HEAP_BYTES.get(callee)
    with f.if_(is_done.get() & is_small):
        opened.set(_swap_spare(context))
    with f.if_(opened.get() != 0, likely=False):
        heap.close_contexts(opened.get())
    return f.select(is_done.get(), Status.DONE, Status.FAILED)
