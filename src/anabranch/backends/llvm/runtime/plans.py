"""Plans: all that a repeated call does round its program, run by one native routine.

A plan is a straight line of steps over registers, which hold Python objects. Its constants have
negative numbers, the arguments come next, and each value that a step makes takes the next one.
A check that fails makes the call return NotImplemented, so checks come before effects.
"""

from __future__ import annotations

import array
import enum
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.arrays.host import HostArray
from anabranch.backends.llvm.emit.emitter import I8, I32, I64, PTR, Function, Val, Variable
from anabranch.backends.llvm.runtime import objects
from anabranch.backends.llvm.runtime.entry import Status, run_program
from anabranch.backends.llvm.runtime.layout import Descriptor, Field, call_c, routine
from anabranch.backends.llvm.runtime.objects import (
    CLASS,
    CONTENT,
    drop,
    has_class,
    shared,
    tuple_item,
    vector_call,
)
from anabranch.backends.llvm.runtime.reporting import python_object

_MOST_ARGUMENTS = 4  # of a CALL
_STACK_WORDS = 384
_TP_DESCR_GET = 54  # for `PyType_GetSlot`
_UNDECIDED = -1


class Step(enum.IntEnum):
    """The comments give each step's operands, which are registers."""

    # These make one value.
    CALL = enum.auto()  # a function, and its arguments
    TUPLE = enum.auto()  # its items
    KEY = enum.auto()  # a mapping, a key, a default, and the function of two for all but a dict
    DICT = enum.auto()  # an instance that has one
    SLOT = enum.auto()  # an instance, the slot's descriptor and a default
    CELL = enum.auto()  # a cell and a default
    CHOOSE = enum.auto()  # a condition, and the values for true and for false
    HOST = enum.auto()  # any value, of which a plain array is viewed as a HostArray
    # These check.
    IS = enum.auto()
    IS_NOT = enum.auto()
    TYPE = enum.auto()  # a value and its exact class
    NOT_TYPE = enum.auto()
    EQUAL = enum.auto()  # two values, and the function that decides where `compare` cannot
    DISTINCT = enum.auto()  # any number of values
    # This checks the arguments, and makes the results.
    RUN = enum.auto()  # a descriptor, as bytes, and the arguments


class _Header:
    """The constants follow, last first. Then each step has its kind, a count and the operands."""

    ARGUMENTS, CONSTANTS, STEPS, RESULT = Field(0), Field(1), Field(2), Field(3)
    REGISTERS = Field(4)  # but for the constants
    FRAME_WORDS = Field(5)
    WORDS = 6


class Plan:
    def __init__(self, arguments: int) -> None:
        self._arguments = self._registers = arguments
        self._constants: dict[int, tuple[int, Any]] = {}
        self._steps: list[tuple[int, ...]] = []
        self._frame_words = 0

    def constant(self, value: Any) -> int:
        return self._constants.setdefault(id(value), (~len(self._constants), value))[0]

    def check(self, step: Step, *operands: int) -> None:
        self._steps.append((step, len(operands), *operands))

    def make(self, step: Step, *operands: int) -> int:
        self.check(step, *operands)
        self._registers += 1
        return self._registers - 1

    def call(self, fn: Callable[..., Any], *arguments: int) -> int:
        assert len(arguments) <= _MOST_ARGUMENTS
        return self.make(Step.CALL, self.constant(fn), *arguments)

    def run(self, descriptor: Sequence[int], arguments: Sequence[int]) -> range:
        """The registers of the program's results."""
        if len(arguments) != descriptor[Descriptor.PARAMETERS.word]:
            raise ValueError("a program needs one register for each of its parameters")
        self.check(Step.RUN, self.constant(array.array("q", descriptor).tobytes()), *arguments)
        self._frame_words = max(self._frame_words, descriptor[Descriptor.FRAME_WORDS.word])
        first = self._registers
        self._registers += descriptor[Descriptor.RESULTS.word]
        return range(first, self._registers)

    def returning(self, result: int, light: bool = False) -> Callable[..., Any]:
        """The native function that follows the plan. A `light` one may be unoptimised."""
        constants = tuple(value for _, value in self._constants.values())
        words = [self._arguments, len(constants), len(self._steps), result, self._registers]
        words += [self._frame_words, *map(id, reversed(constants))]
        words += [word for step in self._steps for word in step]
        return objects.native_callable(
            enter, (array.array("q", words).tobytes(), constants), light=light
        )


@routine(I64, PTR, PTR)
def compare(f: Function, value: Val, expected: Val) -> Val:
    """1 if they are equal in type and value, floats in their bits, and 0 if not, or undecided."""
    with f.if_(value == expected):
        f.ret(1)
    with f.if_(CLASS.get(value) != CLASS.get(expected)):
        f.ret(0)
    with f.if_(has_class(value, "PyFloat_Type")):
        f.ret(f.cast(CONTENT.get(value) == CONTENT.get(expected), I64))
    with f.if_(has_class(value, "PyLong_Type") | has_class(value, "PyUnicode_Type")):
        equal = call_c(f, "PyObject_RichCompareBool", I32, value, expected, f.const(I32, 2))
        f.ret(f.cast(equal, I64))
    with f.if_(~has_class(value, "PyTuple_Type")):
        f.ret(_UNDECIDED)
    length = call_c(f, "PyTuple_Size", I64, value)
    with f.if_(length != call_c(f, "PyTuple_Size", I64, expected)):
        f.ret(0)
    with f.loop(0, length) as at:
        verdict = compare(tuple_item(value, at), tuple_item(expected, at))
        with f.if_(verdict != 1):
            f.ret(verdict)
    return f.const(I64, 1)


class _Steps:
    """Emits each kind of step, in the method of its name. `free` is the next register."""

    def __init__(self, step: Val, registers: Val, free: Variable, frame: Val) -> None:
        self.f = step.function
        self.step, self.registers, self.free, self.frame = step, registers, free, frame
        self.count = self.f.load(step, I64, 1)

    def __getitem__(self, at: Val | int) -> Val:
        return self.f.load(self.registers, PTR, self.f.load(self.step, I64, at + 2))

    def expect(self, condition: Val, otherwise: Status = Status.UNFIT) -> None:
        with self.f.if_(~condition, likely=False):
            self.f.ret(otherwise)

    def give(self, value: Val) -> None:
        """Takes a new reference, or null with an error set."""
        self.expect(value != 0, Status.FAILED)
        self.f.store(self.free.get(), value)
        self.free.set(self.f.offset(self.free.get(), 1, PTR))

    def called(self, fn: Val) -> Val:
        """`fn` of the first two operands."""
        pair = self.f.alloca(PTR, 2)
        for at in range(2):
            self.f.store(pair, self[at], at)
        return vector_call(fn, pair, 2)

    def truth(self, value: Val, is_owned: bool) -> Val:
        verdict = call_c(self.f, "PyObject_IsTrue", I32, value)
        if is_owned:
            drop(value)
        self.expect(verdict >= 0, Status.FAILED)
        return verdict != 0

    def call(self) -> None:
        arguments = self.f.alloca(PTR, _MOST_ARGUMENTS)
        with self.f.loop(1, self.count) as at:
            self.f.store(arguments, self[at], at - 1)
        self.give(vector_call(self[0], arguments, self.count - 1))

    def tuple(self) -> None:
        self.give(items := call_c(self.f, "PyTuple_New", PTR, self.count))
        with self.f.loop(0, self.count) as at:
            call_c(self.f, "PyTuple_SetItem", I32, items, at, shared(self[at]))

    def key(self) -> None:
        f = self.f
        mapping = f.variable(PTR, self[0])
        with f.if_(has_class(self[0], "PyDictProxy_Type")):
            mapping.set(CONTENT.get(self[0]))
        with f.if_(has_class(mapping.get(), "PyDict_Type"), likely=True):
            found = f.variable(PTR, objects.dict_item(mapping.get(), self[1]))
            with f.if_(found.get() == 0):
                self.expect(call_c(f, "PyErr_Occurred", PTR) == 0, Status.FAILED)
                found.set(shared(self[2]))
            self.give(found.get())
        with f.else_():
            self.give(self.called(self[3]))

    def dict(self) -> None:
        self.give(call_c(self.f, "PyObject_GenericGetDict", PTR, self[0], self.f.const(PTR, 0)))

    def slot(self) -> None:
        f = self.f
        get = call_c(f, "PyType_GetSlot", PTR, CLASS.get(self[1]), f.const(I32, _TP_DESCR_GET))
        found = f.variable(PTR, f.call_pointer(get, PTR, self[1], self[0], CLASS.get(self[0])))
        with f.if_(found.get() == 0):
            unset = f.load(python_object(f, "PyExc_AttributeError"), PTR)
            self.expect(call_c(f, "PyErr_ExceptionMatches", I32, unset) != 0, Status.FAILED)
            call_c(f, "PyErr_Clear", None)
            found.set(shared(self[2]))
        self.give(found.get())

    def cell(self) -> None:
        self.expect(has_class(self[0], "PyCell_Type"))
        found = self.f.variable(PTR, call_c(self.f, "PyCell_Get", PTR, self[0]))
        with self.f.if_(found.get() == 0):
            found.set(shared(self[1]))
        self.give(found.get())

    def choose(self) -> None:
        self.give(shared(self.f.select(self.truth(self[0], is_owned=False), self[1], self[2])))

    def host(self) -> None:
        f = self.f
        with f.if_(CLASS.get(self[0]) == objects.array_class(f, np.ndarray)):
            kind = objects.array_class(f, HostArray)
            self.give(call_c(f, "PyArray_View", PTR, self[0], f.const(PTR, 0), kind))
        with f.else_():
            self.give(shared(self[0]))

    def is_(self) -> None:
        self.expect(self[0] == self[1])

    def is_not(self) -> None:
        self.expect(self[0] != self[1])

    def type(self) -> None:
        self.expect(CLASS.get(self[0]) == self[1])

    def not_type(self) -> None:
        self.expect(CLASS.get(self[0]) != self[1])

    def equal(self) -> None:
        with self.f.if_(self[0] != self[1], likely=False):
            verdict = compare(self[0], self[1])
            self.expect(verdict != 0)
            with self.f.if_(verdict == _UNDECIDED):
                answer = self.called(self[2])
                self.expect(answer != 0, Status.FAILED)
                self.expect(self.truth(answer, is_owned=True))

    def distinct(self) -> None:
        with self.f.loop(0, self.count) as first, self.f.loop(0, first) as second:
            self.expect(self[first] != self[second])

    def run(self) -> None:
        f = self.f
        callee, places = call_c(f, "PyBytes_AsString", PTR, self[0]), f.offset(self.step, 3, I64)
        status = run_program(callee, self.registers, places, self.frame, self.free.get())
        with f.if_(status != Status.DONE, likely=False):
            f.ret(status)
        self.free.set(f.offset(self.free.get(), Descriptor.RESULTS.get(callee), PTR))


@routine(I64, PTR, PTR, PTR)
def follow(f: Function, plan: Val, registers: Val, free: Val) -> Val:
    """`free` holds the address of the next register, also when it returns."""
    cursor = f.variable(PTR, f.offset(plan, _Header.WORDS + _Header.CONSTANTS.get(plan), I64))
    frame = f.offset(registers, _Header.REGISTERS.get(plan), PTR)
    with f.loop(0, _Header.STEPS.get(plan)):
        steps = _Steps(cursor.get(), registers, Variable(f, PTR, free), frame)
        cursor.set(f.offset(steps.step, steps.count + 2, I64))
        blocks, after = {int(kind): f.block() for kind in Step}, f.block()
        f.switch(f.load(steps.step, I64), after, blocks)
        for kind in Step:
            f.enter(blocks[kind])
            getattr(steps, "is_" if kind is Step.IS else kind.name.lower())()
            f.branch(after)
        f.enter(after)
    return f.const(I64, Status.DONE)


@routine(PTR, PTR, PTR, I64)
def enter(f: Function, this: Val, arguments: Val, count: Val) -> Val:
    """The function of every plan. `this` is a tuple that starts with the plan, as bytes."""
    plan = call_c(f, "PyBytes_AsString", PTR, tuple_item(this, 0))
    with f.if_(count != _Header.ARGUMENTS.get(plan), likely=False):
        f.ret(shared(objects.not_implemented(f)))
    constants, stack = _Header.CONSTANTS.get(plan), f.alloca(I8, 8 * _STACK_WORDS)
    words = constants + _Header.REGISTERS.get(plan) + _Header.FRAME_WORDS.get(plan)
    room = f.variable(PTR, stack)
    with f.if_(words > _STACK_WORDS, likely=False):
        room.set(call_c(f, "malloc", PTR, 8 * words))
        with f.if_(room.get() == 0):
            f.ret(call_c(f, "PyErr_NoMemory", PTR))
    registers = f.offset(room.get(), constants, PTR)
    f.copy_bytes(room.get(), f.offset(plan, _Header.WORDS, I64), 8 * constants)
    with f.loop(0, count) as at:
        f.store(registers, f.load(arguments, PTR, at), at)

    first_made = f.offset(registers, count, PTR)
    free = f.variable(PTR, first_made)
    status, result = follow(plan, registers, free.pointer), f.variable(PTR, 0)
    with f.if_(status == Status.DONE, likely=True):
        result.set(f.load(registers, PTR, _Header.RESULT.get(plan)))
    with f.if_(status == Status.UNFIT, likely=False):
        result.set(objects.not_implemented(f))
    shared(result.get())
    with f.loop(0, (f.cast(free.get(), I64) - f.cast(first_made, I64)) >> 3) as at:
        drop(f.load(first_made, PTR, at))
    with f.if_(room.get() != stack, likely=False):
        call_c(f, "free", None, room.get())
    return result.get()


@routine(PTR, PTR, PTR, I64, PTR)
def try_plans(f: Function, this: Val, arguments: Val, count: Val, names: Val) -> Val:
    """The code of `dispatcher`."""
    null = f.const(PTR, 0)

    def made(item: Val) -> Val:
        with f.if_(item == 0, likely=False):
            f.ret(0)
        return item

    def give_up_if(condition: Val) -> None:
        with f.if_(condition, likely=False):
            f.ret(vector_call(tuple_item(this, 0), arguments, count, names))

    give_up_if(count == 0)
    with f.loop(2, call_c(f, "PyTuple_Size", I64, this), 2) as at:
        holder, name = tuple_item(this, at), tuple_item(this, at + 1)
        drop(mode := made(call_c(f, "PyObject_GetAttr", PTR, holder, name)))
        give_up_if(mode != python_object(f, "_Py_NoneStruct"))

    given = f.variable(I64, count - 1)
    form = f.variable(PTR, made(call_c(f, "PyLong_FromSsize_t", PTR, count - 1)))
    with f.if_(names != 0):
        given.set(count - 1 + call_c(f, "PyTuple_Size", I64, names))
        pair = call_c(f, "PyTuple_New", PTR, 2)
        with f.if_(pair == 0, likely=False):
            drop(form.get())
            f.ret(0)
        for place, item in enumerate((form.get(), shared(names))):
            call_c(f, "PyTuple_SetItem", I32, pair, place, item)
        form.set(pair)
    table = call_c(f, "PyObject_GetAttr", PTR, f.load(arguments, PTR), tuple_item(this, 1))
    found = f.variable(PTR, null)
    with f.if_(table != 0, likely=True):
        found.set(objects.dict_item(table, form.get()))
    drop(form.get())
    drop(made(table))

    plans = found.get()
    with f.if_(plans != 0, likely=True):
        with f.loop(0, call_c(f, "PyTuple_Size", I64, plans)) as at:
            result = vector_call(tuple_item(plans, at), f.offset(arguments, 1, PTR), given.get())
            with f.if_(result != objects.not_implemented(f), likely=True):
                drop(plans)
                f.ret(result)
            drop(result)
        drop(plans)
    return vector_call(tuple_item(this, 0), arguments, count, names)


def dispatcher(general: Callable[..., Any], table: str, modes: Sequence[tuple[Any, str]]) -> Any:
    """A method that tries its instance's plans in turn, and calls `general` if none serves.

    The attribute `table` is a dict of tuples of plans. Its key is the number of positional
    arguments, or a pair of that and the names of the others. No plan is tried unless each of
    `modes`, an object and the name of an attribute, is None.
    """
    pairs = [part for holder, name in modes for part in (holder, sys.intern(name))]
    this, flags = (general, sys.intern(table), *pairs), objects.FASTCALL | objects.KEYWORDS
    return objects.as_method(objects.native_callable(try_plans, this, flags))
