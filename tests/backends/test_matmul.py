"""Operands hold small integers, so that float results are exact in any order of summation."""

import itertools
import math
import mmap
import random
import sys
from ctypes import CDLL, c_size_t, c_void_p
from dataclasses import dataclass

import numpy as np
import pytest

from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Module
from anabranch.backends.llvm.kernels.matmul import Matrix, Unfolded, emit_matmul, pack, packed_size
from anabranch.backends.llvm.targets.jit import compile_module
from anabranch.backends.llvm.targets.target import host
from helpers.llvm import entry_point, run, runnable_cpus

LAYOUTS = ["rows", "columns", "padded", "strided", "reversed"]


@dataclass
class Case:
    m: int
    n: int
    k: int
    a: str = "rows"
    b: str = "rows"
    unknown: str = ""  # which of m, n, k and s (the strides) are given at run time
    accumulate: bool = False
    packed: bool = False


def fenced(count, dtype):
    """An array that ends where an unreadable page begins."""
    size = count * np.dtype(dtype).itemsize
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    if sys.platform != "win32":
        assert CDLL(None).mprotect(c_void_p(memory.ctypes.data + usable), c_size_t(1), 0) == 0
    return memory[usable - size : usable].view(dtype)


def operand(rng, rows, columns, layout, dtype):
    height, width = {
        "columns": (columns, rows),
        "padded": (rows, columns + 3),
        "strided": (2 * rows, 3 * columns),
    }.get(layout, (rows, columns))
    base = fenced(height * width, dtype).reshape(height, width)
    base[:] = rng.integers(-4, 5, base.shape).astype(dtype)
    views = {"columns": base.T, "padded": base[:, 3:], "strided": base[1::2, 2::3]}
    return {**views, "rows": base, "reversed": base[::-1, ::-1]}[layout], base


def emit_case(module, name, case, arrays):
    """Defines the function of one case, and gives its integer arguments."""
    f, numbers = module.function(None, [PTR] * 4, name=name), []

    def index(letter, number):
        if letter not in case.unknown:
            return number
        numbers.append(number)
        return f.add_param(I64)

    out, a, b = (
        Matrix(pointer, *(index("s", stride // array.itemsize) for stride in array.strides))
        for pointer, array in zip(f.params[:3], arrays, strict=True)
    )
    sizes, dtype = [index(letter, getattr(case, letter)) for letter in "mnk"], arrays[0].dtype
    if case.packed:
        b = pack(f, f.params[3], b, None if "m" in case.unknown else case.m, *sizes[1:], dtype)
    out = Matrix(out.pointer, out.row_stride)
    emit_matmul(f, f.const(PTR, 0), out, a, b, *sizes, dtype, case.accumulate)
    f.finish()
    return numbers


def check(cases, dtype):
    rng, module, calls = np.random.default_rng(0), Module(host()), []
    for number, case in enumerate(cases):
        (a, _), (b, _) = (
            operand(rng, case.m, case.k, case.a, dtype),
            operand(rng, case.k, case.n, case.b, dtype),
        )
        out, base = operand(rng, case.m, case.n, "padded" if number % 3 == 0 else "rows", dtype)
        calls.append((out, base, a, b, emit_case(module, f"case{number}", case, (out, a, b))))
    library = compile_module(module.text(), host())
    for number, (case, (out, base, a, b, numbers)) in enumerate(zip(cases, calls, strict=True)):
        expected = base.copy()
        expected[:, base.shape[1] - case.n :] = a @ b + (out if case.accumulate else 0)
        buffer = fenced((case.n + 512) * case.k, dtype)
        if not case.unknown:
            buffer = fenced(packed_size(module.target, case.m, case.n, case.k, dtype), dtype)
        entry_point(library, f"case{number}")(out, a, b, buffer, *numbers)
        assert np.array_equal(base, expected), case


def random_cases(seed, count):
    pick = random.Random(seed).choice
    sizes = [0, 1, 1, 1, 2, 3, 4, 6, 7, 8, 9, 16, 17, 31, 32, 50, 64, 100, 129, 300, 530]
    return [
        Case(
            *(pick(sizes) for _ in range(3)),
            *(pick(LAYOUTS + LAYOUTS[:2] * 2) for _ in range(2)),
            unknown=pick(["", "", "", "m", "n", "k", "mk", "s", "mnks"]),
            accumulate=pick([False, True]),
            packed=pick([False, False, False, True]),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("cpu", runnable_cpus())
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_float_products(cpu, dtype, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CPU", cpu)
    check(random_cases(cpu + dtype, 50), dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_random_integer_products(dtype):
    check(random_cases(dtype, 15), dtype)


def test_tiny_and_vector_products_in_every_layout():
    shapes = [(1, 1, 1), (2, 2, 2), (6, 6, 6), (6, 1, 6), (1, 6, 6), (1, 1, 7), (3, 5, 0)]
    shapes += [(1, 70, 45), (70, 1, 45), (1, 1, 1000), (2, 70, 45), (70, 2, 32)]
    layouts = itertools.product(LAYOUTS[:2], repeat=2)
    check([Case(*shape, *pair) for pair in layouts for shape in shapes], "float64")


def test_products_of_many_chunks():
    shapes = [(900, 900, 300), (3000, 1, 3000), (1, 3000, 1000), (5001, 10, 27)]
    check([Case(*shape, unknown=unknown) for shape in shapes for unknown in ("", "mnk")], "float32")


@pytest.mark.parametrize("cpu", runnable_cpus())
@pytest.mark.parametrize(
    ("image", "window", "stride", "filters", "known_sizes"),
    [
        ((2, 30, 41, 3), (3, 3), 1, 10, True),
        ((3, 9, 9, 40), (3, 4), 2, 70, False),
        ((1, 50, 1, 8), (7, 1), 4, 8, True),
        ((2, 5, 5, 0), (2, 2), 1, 3, False),
        ((0, 5, 5, 2), (2, 2), 1, 1, False),
    ],
)
def test_convolutions_need_no_copy(cpu, image, window, stride, filters, known_sizes, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CPU", cpu)
    rng = np.random.default_rng(0)
    x = operand(rng, 1, math.prod(image), "rows", "float32")[0].reshape(image)
    windows = np.lib.stride_tricks.sliding_window_view(x, window, (1, 2))
    windows = np.moveaxis(windows[:, ::stride, ::stride], 3, 5)
    m, k = math.prod(windows.shape[:3]), math.prod(windows.shape[3:])
    weights, out = (operand(rng, rows, filters, "rows", "float32")[0] for rows in (k, m))

    def build(f, x, weights, out, zero):
        hidden = 0 if known_sizes else zero
        axes = [(s + hidden, t // 4) for s, t in zip(windows.shape, windows.strides, strict=True)]
        a, b = Unfolded(x, tuple(axes[:3]), tuple(axes[3:])), Matrix(weights, filters)
        emit_matmul(f, x, Matrix(out, filters), a, b, m + hidden, filters, k + hidden, "float32")

    run(build, x, weights, out, 0)
    assert np.array_equal(out, windows.reshape(m, k) @ weights)


def test_padding_lanes_make_no_nan_out_of_infinity():
    for m, n, k in [(3, 1, 5), (20, 1, 21), (20, 21, 19)]:
        arrays = np.zeros((m, n)), np.full((m, k), np.inf), np.full((k, n), np.inf)
        emit_case(module := Module(host()), "main", Case(m, n, k), arrays)
        entry_point(compile_module(module.text(), host()), "main")(*arrays, 0)
        assert (arrays[0] == np.inf).all()


def test_an_interrupted_product_skips_its_later_chunks():
    module, size = Module(host()), 1000
    stop = module.helper("stop", BOOL, [PTR, I64], lambda f, flag, _: f.load(flag, BOOL))
    f = module.function(None, [PTR] * 3, name="main")
    out, ones = Matrix(f.params[1], size), Matrix(f.params[2], size)
    emit_matmul(f, f.params[0], out, ones, ones, size, size, 4, "float32", interrupted=stop)
    f.finish()
    product = entry_point(compile_module(module.text(), host()), "main")
    for flag in (False, True):
        result = np.zeros((size, size), np.float32)
        product(np.array(flag), result, np.ones_like(result))
        assert (result == 4).all() != flag
