"""The native transports between devices: shared memory for threads, and MPI for ranks.

A program reaches either through the function pointers in a link's record, so its code does not
depend on where its partners are. The transports are compiled when a program first needs them.
"""

from functools import cache

from anabranch.backends.llvm.emit.emitter import I64, PTR, Module
from anabranch.backends.llvm.links import mpi, threads
from anabranch.backends.llvm.targets import jit
from anabranch.backends.llvm.targets.target import host

# A channel's sender reserves room for a message and commits it. Its receiver peeks at the next
# message and releases it. `exchange` is a collective. Each takes the context and the link first.
OPERATIONS = {
    "reserve": (PTR, [I64]),
    "commit": (None, []),
    "peek": (PTR, []),
    "release": (None, []),
    "exchange": (None, [PTR, PTR]),
}
_TRANSPORTS = {"threads": threads, "mpi": mpi}


@cache
def operations(transport: str) -> tuple[list[int], jit.Library]:
    """The first words of a link that uses "threads" or "mpi", and the code that they point to."""
    module = Module(host())
    for name, (returns, params) in OPERATIONS.items():
        f = module.function(returns, [PTR, PTR, *params], name=name)
        getattr(_TRANSPORTS[transport], name)(f, *f.params)
        f.finish()
    library = jit.compile_module(module.text(), module.target)
    return [library.address(name) for name in OPERATIONS], library
