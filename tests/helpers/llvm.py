"""Runs hand-built LLVM functions on NumPy arrays."""

import ctypes

import numpy as np

from anabranch.backends.llvm.emit.emitter import I64, PTR, Module
from anabranch.backends.llvm.targets.host import named_host
from anabranch.backends.llvm.targets.jit import compile_module


def entry_point(library, name):
    """A Python function that passes arrays as pointers and integers as they are."""

    def call(*args):
        words = [arg.ctypes.data if isinstance(arg, np.ndarray) else arg for arg in args]
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))
        signature(library.address(name))(*words)

    return call


def run(build, *args, optimise=True):
    """Compiles `build(f, *params)` and calls it with `args`."""
    module = Module()
    types = [PTR if isinstance(arg, np.ndarray) else I64 for arg in args]
    f = module.function(None, types, name="main")
    build(f, *f.params)
    f.finish()
    entry_point(compile_module(module.text(), optimise), "main")(*args)


def runnable_cpus():
    """The values of ANABRANCH_CPU whose code this machine can run, one for each vector width."""
    real = named_host("")
    lesser = [
        name for name in ("avx2", "x86-64") if named_host(name).vector_bytes < real.vector_bytes
    ]
    return ["", *lesser] if real.is_x86 else [""]
