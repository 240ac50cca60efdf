"""The native callable that Python calls: one function for all programs, driven by a `Descriptor`.

It checks each argument against its `Port`, and returns NotImplemented if one does not fit, so that
Python need look at nothing on a repeated call. Arrays are read through the fields of NumPy's
`PyArrayObject`, which are part of its ABI: the buffer protocol alone costs more than the rest.

The program gets a frame of words: for each parameter, pointers to its data and to its sizes, and a
spare word; then for each returned result, its owner, its data and its sizes.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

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
from anabranch.backends.llvm.runtime.reporting import BUDGET, python_object
from anabranch.backends.llvm.targets import jit
from anabranch.tracing.tensor import Tensor

PARAMETER_WORDS = 3
RESULT_OWNER, RESULT_DATA, RESULT_SIZES = Field(0, PTR), Field(1, PTR), Field(2)

_HEAD = object.__basicsize__ // 8
_CLASS = Field(_HEAD - 1, PTR)
_DATA, _RANK, _SIZES = Field(_HEAD, PTR), Field(_HEAD + 1, I32), Field(_HEAD + 2, PTR)
_DTYPE, _FLAGS = Field(_HEAD + 5, PTR), Field(_HEAD + 6, I32)
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
# CPython lays out slots in the order of their names.
_ARRAY, _VALUE, _WEAK = (
    Field(_HEAD + sorted(Tensor.__slots__).index(name), PTR)
    for name in ("_array", "_value", "_weak")
)
_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182, "PyArray_SetBaseObject": 282}

_HANDED_OVER_BYTES = 1 << 15  # a smaller result is copied, and its block is used again
_KEPT_HEAP_BYTES = 1 << 26  # a larger heap is not kept for the next call
_STACK_WORDS = 256
_spare_contexts = ctypes.c_void_p()


def _numpy_function(index: int) -> int:
    unwrap = jit.c_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return ctypes.c_uint64.from_address(unwrap(capsule, None) + 8 * index).value


for _name, _index in _NUMPY_API.items():
    jit.provide_symbol(_name, partial(_numpy_function, _index))
jit.provide_symbol("anabranch_spare", lambda: ctypes.addressof(_spare_contexts))
jit.provide_symbol("anabranch_ndarray", lambda: id(np.ndarray))
jit.provide_symbol("anabranch_tensor", lambda: id(Tensor))


def _shared(f: Function, item: Val) -> Val:
    call_c(f, "Py_IncRef", None, item)
    return item


def _next_port(port: Val) -> Val:
    return Port.SIZES.address(port, Port.RANK.get(port))


@routine(BOOL, PTR, PTR, PTR)
def read_argument(f: Function, argument: Val, port: Val, words: Val) -> Val:
    def expect(condition: Val) -> None:
        with f.if_(~condition, likely=False):
            f.ret(False)

    def expect_weak(weak: Val) -> None:
        expect((Port.WEAK.get(port) == weak) | (Port.WEAK.get(port) == 0))

    kind, spare = _CLASS.get(argument), f.offset(words, 2, I64)
    with f.if_(kind == Port.PYTHON_CLASS.get(port)):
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
    array = f.variable(PTR, argument)
    with f.if_(kind == python_object(f, "anabranch_tensor")):
        expect((_ARRAY.get(argument) != 0) & (_WEAK.get(argument) != 0))
        expect_weak(_WEAK.get(argument))
        array.set(_ARRAY.get(argument))
    with f.else_():
        expect_weak(python_object(f, "_Py_FalseStruct"))
    with f.if_(kind == Port.SCALAR_CLASS.get(port)):
        f.store(words, _DATA.address(argument))
        f.ret(True)
    found, rank = array.get(), Port.RANK.get(port)
    expect(_CLASS.get(found) == python_object(f, "anabranch_ndarray"))
    expect(f.cast(_RANK.get(found), I64) == rank)
    dtypes = _DTYPE.get(found), Port.DTYPE.get(port)
    with f.if_(dtypes[0] != dtypes[1], likely=False):  # an unpickled array has a dtype of its own
        expect(call_c(f, "PyArray_EquivTypes", I8, *dtypes) != 0)
    flags = f.cast(Port.IS_WRITTEN.get(port), I32) * _WRITEABLE | _CONTIGUOUS_AND_ALIGNED
    expect(_FLAGS.get(found) & flags == flags)
    with f.loop(0, rank) as axis:
        size = Port.SIZES.get(port, axis)
        expect((size < 0) | (size == f.load(_SIZES.get(found), I64, axis)))
    f.store(words, _DATA.get(found))
    f.store(words, _SIZES.get(found), 1)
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
    call_c(f, "free", None, call_c(f, "PyCapsule_GetPointer", PTR, capsule, f.const(PTR, 0)))


@routine(PTR, PTR, PTR, PTR)
def make_result(f: Function, context: Val, port: Val, words: Val) -> Val:
    """A Tensor for one result, or null with a Python error set."""

    def made(item: Val, *abandoned: Val) -> Val:
        with f.if_(item == 0, likely=False):
            for other in abandoned:
                call_c(f, "Py_DecRef", None, other)
            f.ret(0)
        return item

    data, owner, rank = RESULT_DATA.get(words), RESULT_OWNER.get(words), Port.RANK.get(port)
    null, size = f.const(PTR, 0), f.variable(I64, Port.ITEMSIZE.get(port))
    with f.loop(0, rank) as axis:
        size.set(size.get() * RESULT_SIZES.get(words, axis))
    is_large = (size.get() >= _HANDED_OVER_BYTES) & (2 * size.get() >= Block.CAPACITY.get(owner))
    hands_over = is_large & heap.is_unshared(owner)
    flags = f.select(hands_over, f.const(I32, _CONTIGUOUS_AND_ALIGNED | _WRITEABLE), 0)
    array = made(
        call_c(
            f,
            "PyArray_NewFromDescr",
            PTR,
            python_object(f, "anabranch_ndarray"),
            _shared(f, Port.DTYPE.get(port)),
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
        allocation = Block.ALLOCATION.get(owner)
        capsule = made(call_c(f, "PyCapsule_New", PTR, allocation, null, destructor), array)
        heap.disown(context, owner)
        call_c(f, "PyArray_SetBaseObject", I32, array, capsule)
    with f.else_():
        f.copy_bytes(_DATA.get(array), data, size.get())
        heap.release(context, owner)
    tensor_class = python_object(f, "anabranch_tensor")
    tensor = made(call_c(f, "PyType_GenericAlloc", PTR, tensor_class, 0), array)
    _ARRAY.set(tensor, array)
    _VALUE.set(tensor, _shared(f, python_object(f, "_Py_NoneStruct")))
    _WEAK.set(tensor, _shared(f, Port.WEAK.get(port)))
    return tensor


@routine(PTR, PTR, PTR, PTR)
def make_results(f: Function, context: Val, first_port: Val, first_words: Val) -> Val:
    callee = Context.DESCRIPTOR.get(context)
    with f.if_(Descriptor.IS_BARE.get(callee) != 0):
        f.ret(make_result(context, first_port, first_words))
    results = call_c(f, "PyTuple_New", PTR, Descriptor.RESULTS.get(callee))
    port, words = f.variable(PTR, first_port), f.variable(PTR, first_words)
    with f.if_(results != 0), f.loop(0, Descriptor.RESULTS.get(callee)) as at:
        tensor = make_result(context, port.get(), words.get())
        with f.if_(tensor == 0, likely=False):
            call_c(f, "Py_DecRef", None, results)
            f.ret(0)
        call_c(f, "PyTuple_SetItem", I32, results, at, tensor)
        words.set(RESULT_SIZES.address(words.get(), Port.RANK.get(port.get())))
        port.set(_next_port(port.get()))
    return results


@routine(PTR, PTR, PTR, PTR)
def run_program(f: Function, callee: Val, arguments: Val, frame: Val) -> Val:
    port = f.variable(PTR, f.offset(callee, Descriptor.WORDS, I64))
    parameters = Descriptor.PARAMETERS.get(callee)
    with f.loop(0, parameters) as at:
        words = f.offset(frame, at * PARAMETER_WORDS, I64)
        with f.if_(~read_argument(f.load(arguments, PTR, at), port.get(), words), likely=False):
            f.ret(_shared(f, python_object(f, "_Py_NotImplementedStruct")))
        port.set(_next_port(port.get()))
    with f.if_(Descriptor.WRITES_ARGUMENTS.get(callee) != 0), f.if_(writes_overlap(callee, frame)):
        f.ret(_shared(f, python_object(f, "_Py_NotImplementedStruct")))

    # The last call's heap is kept, since fresh pages cost more than most programs do.
    spare = python_object(f, "anabranch_spare")
    opened = f.variable(PTR, f.atomic_update("xchg", spare, f.const(PTR, 0)))
    with f.if_(opened.get() == 0, likely=False):
        opened.set(heap.open_contexts(Descriptor.THREADS.get(callee)))
        with f.if_(opened.get() == 0):
            f.ret(call_c(f, "PyErr_NoMemory", PTR))
    context = opened.get()
    Context.DESCRIPTOR.set(context, callee)
    Context.CONSTANTS.set(context, Descriptor.CONSTANTS.get(callee))
    Context.BUDGET.set(context, BUDGET)
    Context.NEXT_POLL.set(context, 0)

    thread = f.variable(PTR, 0)
    with f.if_(Descriptor.KEEPS_GIL.get(callee) == 0):
        thread.set(call_c(f, "PyEval_SaveThread", PTR))
    failed = f.call_pointer(Descriptor.MAIN.get(callee), BOOL, context, frame)
    with f.if_(thread.get() != 0):
        call_c(f, "PyEval_RestoreThread", None, thread.get())
    with f.if_(Context.LOANS.get(context) != 0, likely=False):
        repay_loans(context)

    result = f.variable(PTR, 0)
    with f.if_(failed, likely=False):
        call_c(f, "PyErr_Restore", None, *(Context.ERROR.get(context, at) for at in range(3)))
    with f.else_():
        first_words = f.offset(frame, parameters * PARAMETER_WORDS, I64)
        result.set(make_results(context, port.get(), first_words))
    with f.if_((result.get() != 0) & (Context.HEAP_BYTES.get(context) <= _KEPT_HEAP_BYTES)):
        opened.set(f.atomic_update("xchg", spare, context))
    with f.if_(opened.get() != 0, likely=False):
        heap.close_contexts(opened.get())
    return result.get()


@routine(PTR, PTR, PTR, I64)
def enter(f: Function, this: Val, arguments: Val, count: Val) -> Val:
    """A METH_FASTCALL function. `this` is a tuple that starts with the descriptor, as bytes."""
    callee = call_c(f, "PyBytes_AsString", PTR, call_c(f, "PyTuple_GetItem", PTR, this, 0))
    with f.if_(count != Descriptor.PARAMETERS.get(callee), likely=False):
        f.ret(_shared(f, python_object(f, "_Py_NotImplementedStruct")))
    words = Descriptor.FRAME_WORDS.get(callee)
    with f.if_(words <= _STACK_WORDS, likely=True):
        f.ret(run_program(callee, arguments, f.alloca(I8, 8 * _STACK_WORDS)))
    frame = call_c(f, "malloc", PTR, 8 * words)
    with f.if_(frame == 0):
        f.ret(call_c(f, "PyErr_NoMemory", PTR))
    result = run_program(callee, arguments, frame)
    call_c(f, "free", None, frame)
    return result
