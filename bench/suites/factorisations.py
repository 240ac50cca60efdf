"""Compiled calls of scipy.linalg, as a multiple of SciPy's own time, on one core."""

from functools import partial

import numpy as np
import scipy.linalg

import anabranch as ab
from anabranch.arrays.numpy.table import implementation_of
from harness.timing import best_time_within

# Each takes the function, a general matrix and a positive definite one.
CALLS = {
    "solve": lambda fn, a, s: fn(a, s[0]),
    "lu_factor": lambda fn, a, s: fn(a),
    "cholesky": lambda fn, a, s: fn(s),
    "qr": lambda fn, a, s: fn(a),
    "eigh": lambda fn, a, s: fn(s),
    "svd": lambda fn, a, s: fn(a),
    "expm": lambda fn, a, s: fn(a),
}


def add_arguments(parser):
    parser.add_argument("rows", nargs="*", type=int, default=[100, 500, 2000])


def run(options):
    print(f"{'rows':12}" + "".join(f"{rows:8}" for rows in options.rows))
    for name, call in CALLS.items():
        theirs, ratios = getattr(scipy.linalg, name), []
        ours = ab.function(lambda a, s, call=call, fn=theirs: call(implementation_of(fn), a, s))
        for rows in options.rows:
            a = np.random.default_rng(0).normal(size=(rows, rows)) / rows**0.5
            s = a @ a.T + np.eye(rows)
            ours(a, s)  # compiles it
            times = [
                best_time_within(f, rows / 2000)
                for f in (partial(ours, a, s), partial(call, theirs, a, s))
            ]
            ratios.append(times[0] / times[1])
        print(f"{name:12}" + "".join(f"{ratio:8.2f}" for ratio in ratios))
