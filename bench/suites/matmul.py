"""Our matrix kernels against NumPy's BLAS and the machine's peak, on one core.

NumPy's times include about a microsecond of call overhead. Operands start 16 bytes into a cache
line, as NumPy's arrays often do.
"""

import numpy as np

from anabranch.backends.llvm.emit.emitter import PTR, Type
from anabranch.backends.llvm.kernels.matmul import Matrix, emit_matmul, pack
from harness.timing import time_per_repeat, timed
from suites.peak import aligned, peak_gflops, repeater

# Purpose, m, n, k, dtype, and the layouts of a and b: Normal, Transposed or Packed beforehand.
PRODUCTS = [
    ("tiny", 6, 6, 6, "f8", "NN"),
    ("tiny", 6, 6, 6, "f8", "NT"),
    ("tiny", 6, 1, 6, "f8", "NN"),
    ("small", 16, 16, 16, "f4", "NN"),
    ("small", 32, 32, 32, "f8", "NT"),
    ("vector", 1, 512, 160, "f4", "NN"),
    ("vector", 1, 512, 160, "f4", "NP"),
    ("vector", 192, 1, 64, "f4", "NN"),
    ("vector", 1, 192, 64, "f4", "NP"),
    ("vector", 1, 64, 128, "f4", "NN"),
    ("vector", 32, 1, 32, "f4", "NN"),
    ("vector", 2000, 1, 2000, "f8", "NN"),
    ("vector", 1, 2000, 2000, "f8", "NN"),
    ("skinny", 32, 512, 160, "f4", "NN"),
    ("skinny", 32, 512, 160, "f4", "NP"),
    ("skinny", 32, 160, 512, "f4", "NT"),
    ("skinny", 32, 160, 512, "f4", "NP"),
    ("skinny", 160, 512, 32, "f4", "TN"),
    ("skinny", 160, 512, 1024, "f4", "TN"),
    ("skinny", 8, 2048, 2048, "f4", "NN"),
    ("convolution", 10000, 10, 27, "f4", "NN"),
    ("convolution", 3000, 8, 56, "f4", "NN"),
    ("convolution", 5000, 32, 144, "f4", "NN"),
    ("convolution", 5000, 2, 32, "f4", "NN"),
    ("convolution", 1000, 48, 252, "f4", "NN"),
    ("convolution", 1000, 128, 576, "f4", "NN"),
    ("square", 128, 128, 128, "f4", "NN"),
    ("square", 512, 512, 512, "f4", "NN"),
    ("square", 1000, 1000, 1000, "f8", "NN"),
    ("square", 2048, 2048, 2048, "f4", "NN"),
    ("square", 2048, 2048, 2048, "f4", "TT"),
]


def operand(rows, columns, dtype, layout):
    if layout == "T":
        return aligned((columns, rows), dtype, 16).T
    return aligned((rows, columns), dtype, 16)


def measure(m, n, k, dtype, layouts):
    """Our time, NumPy's time and our compile time, in seconds."""
    a, b = operand(m, k, dtype, layouts[0]), operand(k, n, dtype, layouts[1])
    out, buffer = aligned((m, n), dtype), aligned((n + 128, k), dtype)

    def build(f, repeats, *pointers):
        result, left, right = (
            Matrix(pointer, *(stride // array.itemsize for stride in array.strides))
            for pointer, array in zip(pointers, (out, a, b), strict=False)
        )
        if layouts[1] == "P":
            right = pack(f, pointers[3], right, m, n, k, dtype)
        with f.loop(0, repeats):
            emit_matmul(f, f.const(PTR, 0), result, left, right, m, n, k, dtype)

    def numpy(repeats):
        for _ in range(repeats):
            np.matmul(a, b, out)

    compiling, ours = timed(lambda: repeater(build, out, a, b, buffer))
    our_time = time_per_repeat(ours)
    assert (out == k).all()
    return our_time, time_per_repeat(numpy), compiling


def add_arguments(parser):
    parser.add_argument("words", nargs="*", help="only the rows that contain all of these")


def run(options):
    peaks = {dtype: peak_gflops(Type.of(dtype)) for dtype in ("f4", "f8")}
    print(f"{'product':42}{'ours, us':>11}{'NumPy, us':>11}{'of peak':>9}{'compile, ms':>13}")
    for purpose, m, n, k, dtype, layouts in PRODUCTS:
        label = f"{purpose} {m} x {n} x {k} {dtype} {layouts}"
        if all(word in label for word in options.words):
            ours, theirs, compiling = measure(m, n, k, dtype, layouts)
            share = 2 * m * n * k / ours / 1e9 / peaks[dtype]
            times = f"{ours * 1e6:11.3f}{theirs * 1e6:11.3f}"
            print(f"{label:42}{times}{share:9.0%}{compiling * 1e3:13.0f}")
