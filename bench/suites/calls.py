"""What one call costs, beside Numba's, and what the use of its result costs, beside NumPy's.

The arrays have four elements, or four by four. Each time is the least CPU time over many batches,
and the two sides take turns. Numba freezes what it captures, and compiles no method of a plain
class, so its side of those rows is a function.
"""

from functools import partial
from time import process_time
from timeit import Timer

import numba
import numpy as np

import anabranch as ab

BATCH, ROUNDS = 2000, 40
a, b, c, d, e, f, g, h, i, j = (0.5 * n for n in range(1, 11))


def plain(x):
    return x + 1


def ten_captures(x):
    return x * (a + b + c + d + e + f + g + h + i + j)


def doubled(x):
    return x * 2.0


def bump(x):
    x[0] += 1


class Spring:
    def __init__(self):
        self.k = 2.0

    @ab.function
    def force(self, x):
        return x * self.k


def report(label, *sides):
    """Each side is a statement and its names."""
    timers = [Timer(text, timer=process_time, globals=names) for text, names in sides]
    rounds = [[timer.timeit(BATCH) / BATCH for timer in timers] for _ in range(ROUNDS)]
    ours, theirs = np.min(rounds, axis=0) * 1e9
    print(f"{label:24}{ours:10.0f}{theirs:10.0f}{ours / theirs:8.2f}", flush=True)


def call_of(fn, x, jit, is_fed_back=False):
    compiled = jit(fn)
    return "fn(x)", {"fn": compiled, "x": compiled(x) if is_fed_back else x}


def run(options):
    x = np.ones(4)
    print(f"{'ns':24}{'anabranch':>10}{'Numba':>10}{'ratio':>8}")
    for label, side in {
        "x + 1": partial(call_of, plain, x),
        "a result fed back": partial(call_of, plain, x, is_fed_back=True),
        "ten captured floats": partial(call_of, ten_captures, x),
        "a write in place": partial(call_of, bump, x.copy()),
        "x + 1 of a float": partial(call_of, plain, 1.0),
    }.items():
        report(label, side(ab.function), side(numba.njit))
    method = "spring.force(x)", {"spring": Spring(), "x": x}
    report("a method", method, call_of(doubled, x, numba.njit))

    print(f"\n{'ns':24}{'anabranch':>10}{'NumPy':>10}{'ratio':>8}")
    results = [jit(plain)(np.ones((4, 4))) for jit in (ab.function, lambda fn: fn)]
    for text in "y[i, 0] * 2", "y[i]", "y[i, 0] = 1.0", "y * 2", "y + y", "y.sum()":
        report(text, *((text, {"y": y, "i": 1}) for y in results))
