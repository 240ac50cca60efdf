"""Measures one core's peak arithmetic and its read bandwidth at each level of cache."""

import ctypes

import numpy as np

from anabranch.backends.llvm.emit.emitter import F32, F64, I64, PTR, Module
from anabranch.backends.llvm.targets.jit import compile_module
from anabranch.backends.llvm.targets.target import host
from harness.timing import time_per_repeat


def repeater(build, *arrays):
    """Compiles `build(f, repeats, *pointers)` into a function of the number of repeats."""
    module = Module(host())
    f = module.function(None, [I64] + [PTR] * len(arrays), name="main")
    build(f, *f.params)
    f.finish()
    library = compile_module(module.text(), host())
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    return lambda repeats: signature(library.address("main"))(
        repeats, *(array.ctypes.data for array in arrays)
    )


def aligned(shape, dtype, offset=0):
    """Ones that start `offset` bytes into a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + 128, np.uint8)
    array = memory[-memory.ctypes.data % 64 + offset :][:size].view(dtype).reshape(shape)
    array[...] = 1
    return array


def peak_gflops(element):
    target = host()
    type, chains = element.vector(target.lanes(element)), 12

    def build(f, repeats, data):
        factor = f.load(data, type)
        sums = [f.variable(type, chain) for chain in range(chains)]
        with f.loop(0, repeats):
            for total in sums:
                total.set(f.fma(total.get(), factor, factor))
        f.store(data, f.minimum(sum(total.get() for total in sums), 1))

    kernel = repeater(build, aligned(type.lanes, f"f{type.itemsize}"))
    return 2 * chains * type.lanes / time_per_repeat(kernel) / 1e9


def read_gigabytes_per_second(size):
    type = I64.vector(host().lanes(I64))

    def build(f, repeats, data):
        with f.loop(0, repeats):
            sums = [f.variable(type, 0) for _ in range(8)]
            with f.loop(0, size // 8, len(sums) * type.lanes) as i:
                for position, total in enumerate(sums):
                    total.set(total.get() + f.load(data, type, i + position * type.lanes))
            f.store(data, sum(total.get() for total in sums))

    return size / time_per_repeat(repeater(build, aligned(size // 8, np.int64))) / 1e9


def run(options):
    print(f"float32 {peak_gflops(F32):6.1f} GFLOP/s\nfloat64 {peak_gflops(F64):6.1f} GFLOP/s")
    for kilobytes in (16, 320, 8192, 262144):
        print(f"reading {kilobytes:6} KB {read_gigabytes_per_second(kilobytes << 10):6.1f} GB/s")
