"""Python's and NumPy's objects as native code sees them, and native code as Python calls it.

Arrays are read through the fields of NumPy's `PyArrayObject`, which are part of its ABI: the buffer
protocol alone costs more than the rest of a call.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p, py_object
from functools import cache, partial
from typing import Any

import numpy as np

from anabranch.arrays.host import HostArray, WeakScalar
from anabranch.backends.llvm.emit.emitter import I32, PTR, Function, Val
from anabranch.backends.llvm.runtime.layout import Field, Routine, call_c
from anabranch.backends.llvm.runtime.reporting import python_object
from anabranch.backends.llvm.targets import jit

_HEAD = object.__basicsize__ // 8
CLASS = Field(_HEAD - 1, PTR)
CONTENT = Field(_HEAD, PTR)  # the value of a float or a NumPy scalar, or a mappingproxy's mapping
FASTCALL, KEYWORDS = 0x80, 0x2  # CPython's METH_ flags


class Array:
    DATA, RANK, SIZES = Field(_HEAD, PTR), Field(_HEAD + 1, I32), Field(_HEAD + 2, PTR)
    DTYPE, FLAGS = Field(_HEAD + 5, PTR), Field(_HEAD + 6, I32)
    ALIGNED, CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x100, 0x101, 0x400

    @staticmethod
    def type_number(array: Val) -> Val:
        """Its `dtype.num`, which follows the scalar class and four characters."""
        return array.function.load(Field(_HEAD + 1).address(Array.DTYPE.get(array)), I32, 1)


_NUMPY_API = {
    "PyArray_DescrFromScalar": 57,
    "PyArray_Scalar": 60,
    "PyArray_ScalarAsCtype": 62,
    "PyArray_New": 93,
    "PyArray_NewFromDescr": 94,
    "PyArray_View": 137,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
    "PyArray_Partition": 296,
    "PyArray_ArgPartition": 297,
}


def numpy_function(index: int) -> int:
    unwrap = jit.c_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return ctypes.c_uint64.from_address(unwrap(capsule, None) + 8 * index).value


for _name, _index in _NUMPY_API.items():
    jit.provide_symbol(_name, partial(numpy_function, _index))
for _class in np.ndarray, np.float64, HostArray, WeakScalar:
    jit.provide_symbol(f"anabranch_{_class.__name__}", partial(id, _class))
for _name in "float64", "int64":
    jit.provide_symbol(f"anabranch_{_name}_dtype", partial(id, np.dtype(_name)))


def array_class(f: Function, kind: type) -> Val:
    return python_object(f, f"anabranch_{kind.__name__}")


def has_class(item: Val, name: str) -> Val:
    """Whether its class is exactly the one that CPython exports by that name."""
    return CLASS.get(item) == python_object(item.function, name)


def shared(item: Val) -> Val:
    """A new reference to it. Null stays null, and `drop` ignores it."""
    call_c(item.function, "Py_IncRef", None, item)
    return item


def drop(item: Val) -> None:
    call_c(item.function, "Py_DecRef", None, item)


def not_implemented(f: Function) -> Val:
    return python_object(f, "_Py_NotImplementedStruct")


def tuple_item(items: Val, at: Val | int) -> Val:
    return call_c(items.function, "PyTuple_GetItem", PTR, items, at)


def dict_item(table: Val, key: Val) -> Val:
    """A new reference, or null if there is none or the lookup raised."""
    f = table.function
    if sys.version_info >= (3, 13):  # without a GIL, another thread could free a borrowed item
        call_c(f, "PyDict_GetItemRef", I32, table, key, found := f.alloca(PTR))
        return f.load(found, PTR)
    return shared(call_c(f, "PyDict_GetItemWithError", PTR, table, key))


def vector_call(callee: Val, arguments: Val, count: Val | int, names: Val | None = None) -> Val:
    f = callee.function
    names = f.const(PTR, 0) if names is None else names
    return call_c(f, "PyObject_Vectorcall", PTR, callee, arguments, count, names)


class _PyMethodDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


@cache
def _definition(symbol: str, flags: int, light: bool) -> _PyMethodDef:
    definition = _PyMethodDef(b"compiled", jit.symbol_address(symbol, light), flags, None)
    ctypes.pythonapi.Py_IncRef(py_object(definition))  # callables outlive us at exit
    return definition


def native_callable(
    code: Routine, this: Any, flags: int = FASTCALL, light: bool = False
) -> Callable[..., Any]:
    """A built-in function, which gets `this` before its arguments."""
    make = jit.c_api("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
    return make(ctypes.addressof(_definition(code.name, flags, light)), this, None)


def as_method(fn: Callable[..., Any]) -> Any:
    """As a member of a class, it gets the instance first, which a built-in function does not."""
    return jit.c_api("PyInstanceMethod_New", py_object, py_object)(fn)
