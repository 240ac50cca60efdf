"""The calls of NVIDIA's driver. This is the one file that only a GPU can run.

It works in the device's primary context, which JAX, PyTorch and CuPy share, on the default stream.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from anabranch.backends.llvm.gpu.ptx import GPU, to_ptx
from anabranch.support.deadline import check_deadline
from anabranch.support.errors import ExecutionError

_BLOCK_THREADS = 128
_LONGEST_PAUSE = 0.01


def _checked(function: Any, *arguments: Any) -> Any:
    """Each call gives a status, and then its results."""
    status, *results = function(*arguments)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("a kernel asked for more memory than its GPU has")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise ExecutionError(f"the GPU's driver failed in {function.__name__}: {status.name}")
    return results[0] if results else None


def _is_busy() -> bool:
    return cu.cuStreamQuery(0)[0] == cu.CUresult.CUDA_ERROR_NOT_READY


class _Memory:
    def __init__(self) -> None:
        self.allocations: list[int] = []

    def free_bytes(self) -> int:
        return _checked(cu.cuMemGetInfo)

    def allocate(self, size: int) -> int:
        self.allocations.append(int(_checked(cu.cuMemAlloc, max(size, 1))))
        return self.allocations[-1]

    def upload(self, address: int, array: np.ndarray[Any, Any]) -> None:
        if array.size:
            _checked(cu.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: np.ndarray[Any, Any]) -> None:
        if array.size:
            _checked(cu.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)


class _Kernel:
    def __init__(self, function: Any) -> None:
        self.function = function


class CudaDriver:
    target = GPU

    def __init__(self, number: int) -> None:
        _checked(cu.cuInit, 0)
        self._context = _checked(cu.cuDevicePrimaryCtxRetain, _checked(cu.cuDeviceGet, number))

    @contextmanager
    def _current(self) -> Iterator[None]:
        _checked(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def load(self, text: str, name: str) -> _Kernel:
        image = to_ptx(text).encode() + b"\0"
        with self._current():
            module = _checked(cu.cuModuleLoadData, image)
            kernel = _Kernel(_checked(cu.cuModuleGetFunction, module, name.encode()))
        weakref.finalize(kernel, self._unload, module).atexit = False
        return kernel

    def _unload(self, module: Any) -> None:
        with self._current():
            cu.cuModuleUnload(module)

    @contextmanager
    def memory(self) -> Iterator[_Memory]:
        memory = _Memory()
        with self._current():
            try:
                yield memory
            except BaseException:
                if _is_busy():  # it was interrupted, and freeing would wait for the kernel
                    memory.allocations.clear()
                raise
            finally:
                for address in memory.allocations:
                    cu.cuMemFree(address)

    def launch(self, kernel: _Kernel, threads: int, words: Sequence[int]) -> None:
        """Polls, so that Ctrl-C and a deadline are heard. Nothing can stop the kernel itself."""
        values = np.array(words, np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        grid, block = (-(-threads // _BLOCK_THREADS), 1, 1), (_BLOCK_THREADS, 1, 1)
        with self._current():
            _checked(
                cu.cuLaunchKernel, kernel.function, *grid, *block, 0, 0, pointers.ctypes.data, 0
            )
            start = time.monotonic()
            while _is_busy():
                check_deadline()
                time.sleep(min((time.monotonic() - start) / 20, _LONGEST_PAUSE))
            _checked(cu.cuStreamSynchronize, 0)
