"""Plain Python control flow beside the same programs in the explicit forms, in CPU time."""

from functools import partial

import numpy as np

import anabranch as ab
from harness.timing import call_times


def collatz(limit):
    steps = 0
    for n in range(1, limit + 1):
        while n > 1:
            n = n // 2 if n & 1 == 0 else 3 * n + 1
            steps += 1
    return steps


def explicit_collatz(limit):
    def step(n, steps):
        return ab.cond(n & 1 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def start(n, steps):
        return ab.while_loop(lambda n, _: n > 1, step, (n, steps))[1]

    return ab.fori_loop(1, limit + 1, start, 0)


def escape(a, b):
    x, y, i = 0.0, 0.0, 0
    while i < 200 and x * x + y * y <= 4:
        x, y, i = x * x - y * y + a, 2 * x * y + b, i + 1
    return i


def escape_by_return(a, b):
    x = y = 0.0
    for i in range(200):
        if x * x + y * y > 4:
            return i
        x, y = x * x - y * y + a, 2 * x * y + b
    return 200


def explicit_escape(a, b):
    def step(x, y, i):
        return x * x - y * y + a, 2 * x * y + b, i + 1

    return ab.while_loop(lambda x, y, i: (i < 200) & (x * x + y * y <= 4), step, (0.0, 0.0, 0))[2]


def report(name, compiled, *args):
    times = [1e3 * seconds for seconds in call_times(partial(compiled, *args), 20)]
    result = compiled(*args)
    print(f"{name:18} first {times[0]:6.0f} ms   best {min(times):6.2f} ms   sum {ab.sum(result)}")


def run(options):
    ab.function(lambda x: x + 1)(1)  # loads the compiler
    for fn in collatz, explicit_collatz:
        report(fn.__name__, ab.function(fn), 20_000)
    points = np.random.default_rng(0).uniform(-1.5, 1, (2, 40_000))
    for fn in escape, escape_by_return, explicit_escape:
        report(fn.__name__, ab.vmap(fn), *points)
