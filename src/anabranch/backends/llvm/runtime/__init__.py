"""What every compiled program shares: the heap, lists, failures and the entry from Python.

It is LLVM code too, compiled once a process, since there is no C compiler to build it with.
"""

from functools import cache, partial

from anabranch.backends.llvm.emit.emitter import Module

# All that provide symbols, since a program from the disk cache is linked without the lowering.
from anabranch.backends.llvm.runtime import (  # noqa: F401
    entry,
    heap,
    host_arrays,
    lists,
    numpy_sorts,
    plans,
    pool,
    reporting,
    sampling,
)
from anabranch.backends.llvm.runtime.layout import ROUTINES
from anabranch.backends.llvm.targets import cache as disk_cache
from anabranch.backends.llvm.targets import jit
from anabranch.backends.llvm.targets.target import host

_libraries: dict[jit.Effort, jit.Library] = {}


def is_optimised() -> bool:
    """Whether the optimised runtime is loaded, which takes longer than most programs do."""
    return jit.Effort.FULL in _libraries


def _address(name: str, effort: jit.Effort) -> int:
    """The routines keep no state of their own, so the two versions work side by side."""
    library = _libraries.get(jit.Effort.FULL) or _libraries.get(effort)
    if library is None:
        library = jit.compile_module(_text(), host(), effort)
        _libraries[library.effort] = library
    return library.address(name)


@cache
def _text() -> str:
    path = disk_cache.entry_path("runtime", disk_cache.environment(), repr(host()))
    text = path and disk_cache.read(path)
    if not text:
        module = Module(host())
        for routine in ROUTINES:
            routine.define(module)
        text = module.text().encode()
        if path:
            disk_cache.write(path, text)
    return text.decode()


for _name in (routine.name for routine in ROUTINES):
    jit.provide_symbol(_name, partial(_address, _name, jit.Effort.FULL))
    jit.provide_symbol(_name, partial(_address, _name, jit.Effort.NONE), light=True)
