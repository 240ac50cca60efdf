"""Runs GPU kernels on the CPU, one thread after another, through the real launcher."""

import ctypes
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from anabranch.backends.llvm.gpu.elements import obstacle
from anabranch.backends.llvm.gpu.launcher import MapKernel
from anabranch.backends.llvm.gpu.ptx import GPU
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.targets import jit
from anabranch.backends.llvm.targets.target import host
from anabranch.backends.reference import _Interpreter
from anabranch.ir import regions
from fuzz.memory import _UNWRITTEN

_GUARD = 64


class SimulatedDriver:
    """Its memory starts as garbage, and each allocation is checked for writes past its end."""

    def __init__(self, size=1 << 24):
        cpu = host()
        self.target = replace(
            GPU, triple=cpu.triple, cpu=cpu.cpu, features=cpu.features, has_fma=cpu.has_fma
        )
        self.size, self.rooms, self.launches = size, [], []

    def load(self, text, name):
        library = jit.compile_module(text, self.target)
        return library, library.address(name)

    @contextmanager
    def memory(self):
        before = len(self.rooms)
        try:
            yield self
        finally:
            assert all((room[-_GUARD:] == _UNWRITTEN).all() for room in self.rooms)
            del self.rooms[before:]

    def free_bytes(self):
        return self.size - sum(map(len, self.rooms))

    def allocate(self, size):
        assert size <= self.free_bytes()
        self.rooms.append(np.full(size + _GUARD, _UNWRITTEN, np.uint8))
        return self.rooms[-1].ctypes.data

    def upload(self, address, array):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address, array):
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def launch(self, kernel, threads, words):
        """Backwards, and with a few threads too many, as a GPU promises no order and rounds up."""
        self.launches.append(threads)
        run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + len(words)))(kernel[1])
        for thread in reversed(range(threads + 3)):
            run(thread, *words)


class OnDriver(_Interpreter):
    """The reference engine, but for the maps at the top level that can be kernels."""

    def __init__(self, program, driver):
        super().__init__()
        maps = [node for node in program.nodes if node.primitive is regions.map_]
        self.program = program
        self.kernels = {n: MapKernel(n, driver, Options()) for n in maps if not obstacle(n)}

    def node(self, node, inputs):
        if node in self.kernels:
            return self.kernels[node](self.read(node.reads()))
        return super().node(node, inputs)

    def __call__(self, *arguments):
        with np.errstate(all="ignore"):
            return self.region(self.program, arguments)
