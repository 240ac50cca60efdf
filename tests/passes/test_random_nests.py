"""Random nests, against Python: they must give the same bits, errors and stores."""

import linecache
import math
import random
from contextlib import nullcontext

import numpy as np
import pytest

import anabranch as ab
from fuzz.thresholds import low_thresholds
from helpers.effort import EFFORT

COUNTS = ["m", "m", "9", "3", "i", "n - i", "i + 1, n", "min(i, m)", "max(0, i - 2), i + m", "p[i]"]
TERMS = ["a[i, k]", "a[k, i]", "x[k]", "x[i + k]", "x[i - k]", "a[i + 1, k]", "x[i]", "x[p[k]]"]
STEPS = ["{s} += {a} * {b}", "{s} += ({a} - {b}) * 0.5", "{s} = max({s}, abs({a} - {b}))"]
STEPS += ["{s} += {a} if {a} > {b} else -1.0", "{s} += math.sqrt({a} + {b} - 0.01)"]
USES = [
    "y[i] = {s}",
    "y[i] = {s} + x[p[i]]",
    "y[i] = y[i - 1] * 0.5 + {s}",
    "best = min(best, {s})",
    "y[p[i]] += {s}",
]
USES += ["count += {s} > 2", "b[i, :] = a[i, :] - {s}", "if {s} > 2: count += 1", "x[0] = {s}"]


def inner_sums(rng):
    around = rng.choice([" for _ in range(5):", " if True:"])
    lines = ["def nest(a, b, x, y, p, n, m):", " best, count = 9.0, 0", around]
    lines.append(
        f"  for i in range({rng.choice(['n', 'n', '1, n', '37', '20', 'n - 1, -1, -1'])}):"
    )
    terms = list(TERMS)
    for name in "st"[: rng.randint(1, 2)]:
        step = rng.choice(STEPS).format(s=name, a=rng.choice(terms), b=rng.choice(terms))
        lines += [f"   {name} = 0.0", f"   for k in range({rng.choice(COUNTS)}):", f"    {step}"]
        lines.append("   " + rng.choice(USES).format(s=name))
        terms += [name] * 3
    return "\n".join([*lines, " return best, count\n"])


PLACES = ["a[i, j]", "b[i, j]", "b[i, j]", "b[i - 1, j]", "a[i, j + 1]", "b[0, j]", "x[j]", "y[i]"]
ROWS = ["n", "1, n", "1, n", "1, 30", "n - 1, 0, -1"]


def by_columns(rng):
    def store(target, places=PLACES):
        first, second = rng.choices(places, k=2)
        test = rng.choice(["", "", f"if {first} > 0.5: "])
        return f"{test}{target} {rng.choice(['=', '+='])} {first} * 0.5 - {second}"

    columns = rng.choice(["m", "1, m", "20", "m - 1, -1, -1", "0, m, 2"])
    lines = ["def nest(a, b, x, y, p, n, m):", f" for j in range({columns}):", "  t = a[2, j]"]
    for _ in range(rng.randint(1, 2)):
        edge = store(rng.choice(["b[0, j]", "x[j]", "b[n - 1, j]"]), ["b[1, j]", "x[j]", "t"])
        lines += ["  " + edge] * rng.randint(0, 1) + [f"  for i in range({rng.choice(ROWS)}):"]
        targets = rng.choices(["b[i, j]"] * 5 + ["a[i, j]", "x[j]"], k=rng.randint(1, 2))
        lines += ["   " + store(target, [*PLACES, "t"]) for target in targets]
    return "\n".join([*lines, " return ()\n"])


def outcome(fn, seed, n, m):
    rng = np.random.default_rng(seed)
    arrays = [*rng.random((2, 41, 43)), *rng.random((2, 90)), rng.integers(40, size=90)]
    arrays = [array.copy() for array in arrays]
    arrays[-1][rng.integers(60)] = rng.choice([-3, 0, 0, 95])
    try:
        result = [float(each) for each in fn(*arrays, n, m)]
    except (IndexError, ValueError) as raised:
        result = isinstance(raised, IndexError)
    return result, [array.tobytes() for array in arrays]


@pytest.mark.parametrize("seed", range(8 * EFFORT))
@pytest.mark.parametrize("source", [inner_sums, by_columns])
def test_random_nests_do_what_python_does(source, seed):
    rng, name, names = random.Random(seed), f"<{source.__name__} {seed}>", {"math": math}
    text = source(rng)
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names)
    compiled = ab.function(names["nest"])
    sizes = [(40, 35), (33, 4), (16, 4), (0, 4), (5, 0), (41, 43), (42, 9), (19, 44)]
    with low_thresholds() if seed % 2 else nullcontext():
        for n, m in rng.sample(sizes, len(sizes)):
            found, expected = (outcome(f, seed + n, n, m) for f in (compiled, names["nest"]))
            assert found == expected, text
