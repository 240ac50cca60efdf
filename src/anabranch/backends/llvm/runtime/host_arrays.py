"""Native indexing and arithmetic for `HostArray`, whose Python methods define what they mean.

NumPy takes a microsecond to compute on a subclass or on an array of rank 0. These methods hand it
plain arrays and scalars, and wrap what it gives. They leave to the Python methods all that could
come out differently, such as integers large enough to overflow, about which only scalars warn.
"""

import operator
from functools import cache

import numpy as np

from anabranch.arrays.host import HostArray, WeakScalar
from anabranch.backends.llvm.emit.emitter import BOOL, F64, I32, I64, PTR, Function, Val
from anabranch.backends.llvm.runtime import objects
from anabranch.backends.llvm.runtime.layout import Routine, call_c, routine
from anabranch.backends.llvm.runtime.objects import (
    CLASS,
    Array,
    array_class,
    drop,
    has_class,
    shared,
    tuple_item,
    vector_call,
)
from anabranch.backends.llvm.runtime.reporting import python_object

_MP_SUBSCRIPT = 5  # for `PyType_GetSlot`
_FLOAT32, _FIRST_NOT_A_NUMBER = np.dtype(np.float32).num, np.dtype(object).num


def _is_a(item: Val, kind: type) -> Val:
    return CLASS.get(item) == array_class(item.function, kind)


def _is_small(integer: Val) -> Val:
    return (integer > -(2**31)) & (integer < 2**31)


@routine(PTR, PTR, PTR)
def as_host_array(f: Function, item: Val, kind: Val) -> Val:
    """Takes the reference to a plain array or a NumPy number. Null stays null."""
    null, made = f.const(PTR, 0), f.variable(PTR, 0)
    with f.if_(item == 0, likely=False):
        f.ret(0)
    with f.if_(_is_a(item, np.ndarray)):
        made.set(call_c(f, "PyArray_View", PTR, item, null, kind))
    with f.else_():
        dtype, is_float = f.variable(PTR), _is_a(item, np.float64)
        with f.if_(is_float):
            dtype.set(shared(python_object(f, "anabranch_float64_dtype")))
        with f.else_():
            dtype.set(call_c(f, "PyArray_DescrFromScalar", PTR, item))
        layout = f.const(I32, 0), null, null, null, f.const(I32, 0), null
        made.set(call_c(f, "PyArray_NewFromDescr", PTR, kind, dtype.get(), *layout))
        with f.if_(made.get() != 0, likely=True):
            with f.if_(is_float):
                f.store(Array.DATA.get(made.get()), objects.CONTENT.get(item))
            with f.else_():
                call_c(f, "PyArray_ScalarAsCtype", None, item, Array.DATA.get(made.get()))
    drop(item)
    return made.get()


@routine(PTR, PTR, BOOL)
def plain_operand(f: Function, item: Val, meets_weak: Val) -> Val:
    """What NumPy computes on in its place, or null, with an error set if memory has run out."""
    with f.if_(has_class(item, "PyFloat_Type") | _is_a(item, np.float64)):
        f.ret(shared(item))
    with f.if_(has_class(item, "PyLong_Type")):
        number = call_c(f, "PyLong_AsLongLongAndOverflow", I64, item, overflow := f.alloca(I32))
        f.ret(shared(f.select(_is_small(number) & (f.load(overflow, I32) == 0), item, 0)))
    is_weak, is_plain = _is_a(item, WeakScalar), _is_a(item, np.ndarray)
    with f.if_(~(is_weak | is_plain | _is_a(item, HostArray))):
        f.ret(0)
    data, dtype, number = Array.DATA.get(item), Array.DTYPE.get(item), Array.type_number(item)
    with f.if_(number >= _FIRST_NOT_A_NUMBER):
        f.ret(0)
    with f.if_(is_plain):
        f.ret(shared(item))
    with f.if_((Array.RANK.get(item) == 0) & (Array.FLAGS.get(item) & Array.ALIGNED != 0)):
        is_float = dtype == python_object(f, "anabranch_float64_dtype")
        is_integer = f.variable(BOOL, False)
        with f.if_(dtype == python_object(f, "anabranch_int64_dtype")):
            is_integer.set(_is_small(f.load(data, I64)))
        with f.if_(is_weak & ~meets_weak & is_float):
            f.ret(call_c(f, "PyFloat_FromDouble", PTR, f.load(data, F64)))
        with f.if_(is_weak & ~meets_weak & is_integer.get()):
            f.ret(call_c(f, "PyLong_FromLongLong", PTR, f.load(data, I64)))
        with f.if_(is_float | is_integer.get() | ((number == _FLOAT32) & ~is_weak)):
            f.ret(call_c(f, "PyArray_Scalar", PTR, data, dtype, item))
    with f.if_(is_weak):
        f.ret(0)
    return call_c(f, "PyArray_View", PTR, item, f.const(PTR, 0), array_class(f, np.ndarray))


@routine(PTR, PTR, PTR, I64, I64)
def operate(f: Function, this: Val, arguments: Val, count: Val, place: Val) -> Val:
    """`this` holds the Python method and the operator, of which `self` is the operand `place`."""

    def give_up_if(condition: Val, *abandoned: Val) -> None:
        with f.if_(condition, likely=False):
            for item in abandoned:
                drop(item)
            with f.if_(call_c(f, "PyErr_Occurred", PTR) != 0):
                f.ret(0)
            f.ret(vector_call(tuple_item(this, 0), arguments, count))

    give_up_if(count != 2)
    own, other = (f.load(arguments, PTR, at) for at in range(2))
    give_up_if(~(_is_a(own, HostArray) | _is_a(own, WeakScalar)))
    is_number = has_class(other, "PyFloat_Type") | has_class(other, "PyLong_Type")
    is_weak = _is_a(own, WeakScalar) & (is_number | _is_a(other, WeakScalar))
    give_up_if((second := plain_operand(other, is_weak)) == 0)
    give_up_if((first := plain_operand(own, is_weak)) == 0, second)
    operands = f.alloca(PTR, 2)
    f.store(operands, first, place)
    f.store(operands, second, 1 - place)
    result, is_array = vector_call(tuple_item(this, 1), operands, 2), _is_a(first, np.ndarray)
    drop(first)
    drop(second)
    with f.if_((result == first) & is_array):  # it worked in place
        drop(result)
        f.ret(shared(own))
    kind = f.select(is_weak, array_class(f, WeakScalar), array_class(f, HostArray))
    return as_host_array(result, kind)


@routine(PTR, PTR, PTR, I64)
def operate_forward(f: Function, this: Val, arguments: Val, count: Val) -> Val:
    return operate(this, arguments, count, 0)


@routine(PTR, PTR, PTR, I64)
def operate_reflected(f: Function, this: Val, arguments: Val, count: Val) -> Val:
    return operate(this, arguments, count, 1)


@routine(PTR, PTR, PTR, I64)
def operate_in_place(f: Function, this: Val, arguments: Val, count: Val) -> Val:
    with f.if_(count == 2), f.if_(_is_a(own := f.load(arguments, PTR), HostArray)):
        with f.if_(Array.RANK.get(own) == 0):
            f.ret(shared(objects.not_implemented(f)))
        f.ret(operate(this, arguments, count, 0))
    return vector_call(tuple_item(this, 0), arguments, count)


@routine(PTR, PTR, PTR, I64)
def get_item(f: Function, this: Val, arguments: Val, count: Val) -> Val:
    with (
        f.if_(count == 2),
        f.if_(_is_a(own := f.load(arguments, PTR), HostArray)),
        f.if_(Array.type_number(own) < _FIRST_NOT_A_NUMBER),
    ):
        slot = array_class(f, np.ndarray), f.const(I32, _MP_SUBSCRIPT)
        subscript = call_c(f, "PyType_GetSlot", PTR, *slot)
        item = f.call_pointer(subscript, PTR, own, f.load(arguments, PTR, 1))
        with f.if_(item != 0, likely=True):
            with f.if_(_is_a(item, HostArray)):
                f.ret(item)
            f.ret(as_host_array(item, array_class(f, HostArray)))
        # The Python method takes more kinds of key, or raises the error again.
        error = f.load(python_object(f, "PyExc_Exception"), PTR)
        with f.if_(call_c(f, "PyErr_ExceptionMatches", I32, error) == 0):
            f.ret(0)
        call_c(f, "PyErr_Clear", None)
    return vector_call(tuple_item(this, 0), arguments, count)


def _methods() -> dict[str, tuple[Routine, object]]:
    found: dict[str, tuple[Routine, object]] = {"__getitem__": (get_item, None)}
    for name in "lt", "le", "gt", "ge", "eq", "ne":
        found[f"__{name}__"] = operate_forward, getattr(operator, name)
    for name in "add", "sub", "mul", "truediv":
        found[f"__{name}__"] = operate_forward, getattr(operator, name)
        found[f"__r{name}__"] = operate_reflected, getattr(operator, name)
        found[f"__i{name}__"] = operate_in_place, getattr(operator, f"i{name}")
    return found


# Each class's methods as Python defines them.
GENERAL = {
    (kind, name): getattr(kind, name)
    for kind in (HostArray, WeakScalar)
    for name in _methods()
    if kind is HostArray or name in vars(kind)
}


@cache
def install() -> None:
    """The classes cannot start with these methods, as importing the package must not load LLVM."""
    methods = _methods()
    for (kind, name), general in GENERAL.items():
        code, operation = methods[name]
        setattr(kind, name, objects.as_method(objects.native_callable(code, (general, operation))))
