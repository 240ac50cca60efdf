"""Finds the C functions that extension modules, such as NumPy's and SciPy's, offer."""

import ctypes
import importlib
from functools import cache

LINK_PREFIX = "anabranch_in_"

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def address_of(module_name: str, symbol: str) -> int:
    """Of a function that the module offers to Cython, or else that its shared library can see."""
    module = importlib.import_module(module_name)
    capsule = getattr(module, "__pyx_capi__", {}).get(symbol)
    if capsule is not None:
        return capsule_pointer(capsule, _capsule_name(capsule))
    return ctypes.cast(ctypes.CDLL(module.__file__)[symbol], ctypes.c_void_p).value or 0


def link_name(module_name: str, symbol: str) -> str:
    """A symbol that says where it is, so that cached code can be loaded with no other record."""
    return f"{LINK_PREFIX}{module_name.encode().hex()}_{symbol}"


def linked_address(name: str) -> int:
    module, _, symbol = name.removeprefix(LINK_PREFIX).partition("_")
    return address_of(bytes.fromhex(module).decode(), symbol)
