"""What every compiled program shares: the heap, lists, failures and the entry from Python.

It is LLVM code too, compiled once a process, since there is no C compiler to build it with.
"""

from functools import cache, partial

from anabranch.backends.native.llvm import jit
from anabranch.backends.native.llvm.emitter import Module
from anabranch.backends.native.runtime import entry, heap, lists, reporting
from anabranch.backends.native.runtime.layout import ROUTINES

__all__ = ["entry", "heap", "library", "lists", "reporting"]


@cache
def library() -> jit.Library:
    module = Module()
    for routine in ROUTINES:
        routine.define(module)
    return jit.compile_module(module.text())


def _address(name: str) -> int:
    return library().address(name)


for _routine in ROUTINES:
    jit.provide_symbol(_routine.name, partial(_address, _routine.name))
