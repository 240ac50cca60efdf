"""What every compiled program shares: the heap, lists, failures and the entry from Python.

It is LLVM code too, compiled once a process, since there is no C compiler to build it with.
"""

from functools import cache, partial

from anabranch.backends.llvm.emit.emitter import Module
from anabranch.backends.llvm.runtime import entry, heap, host_arrays, lists, plans, pool, reporting  # noqa: F401
from anabranch.backends.llvm.runtime.layout import ROUTINES
from anabranch.backends.llvm.targets import cache as disk_cache
from anabranch.backends.llvm.targets import jit
from anabranch.backends.llvm.targets.target import host


@cache
def _library() -> jit.Library:
    path = disk_cache.entry_path("runtime", disk_cache.environment(), repr(host()))
    text = path and disk_cache.read(path)
    if not text:
        module = Module(host())
        for routine in ROUTINES:
            routine.define(module)
        text = module.text().encode()
        if path:
            disk_cache.write(path, text)
    return jit.compile_module(text.decode(), host())


for _routine in ROUTINES:
    jit.provide_symbol(_routine.name, partial(lambda name: _library().address(name), _routine.name))
