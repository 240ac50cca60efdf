"""Small programs on which other systems fall off a cliff, on one thread in CPU time.

A step that touches a few elements of a carried array must not cost more as the array grows. Its
time is the difference between two trip counts, which leaves out making and returning the array.
The exit status is 1 if it does grow.
"""

from functools import partial

import numpy as np

import anabranch as ab
from harness.timing import best_time

MOST_GROWTH = 4  # for 100 times the elements
TRIPS = 2_000_000


def walk(table):
    at = largest = 0
    while largest != table.shape[0] - 1:
        largest, at = max(largest, table[at]), at + 1
    return at


def add_on_even_steps(buffer, trips, *, update_first):
    def step(i, buffer):
        branches = [lambda: buffer.at[i % 1000].add(1), lambda: buffer]
        if update_first:
            return ab.cond(i % 2 == 0, *branches)
        return ab.cond(i % 2 != 0, *branches[::-1])

    return ab.fori_loop(0, trips, step, buffer)[0]


def emit_and_shift(buffer, trips):
    def step(i, state):
        buffer, total = state
        at = i % 1000
        moved = ab.dynamic_update_slice(buffer, ab.dynamic_slice(buffer, [at + 1], [4]), [at])
        return moved, total + buffer[at]

    return ab.fori_loop(0, trips, step, (buffer, 0))[1]


def powers(factors):
    def step(_, values):
        return ab.tree.map(ab.multiply, values, factors)

    values = ab.fori_loop(0, 600, step, ab.tree.map(ab.ones_like, factors))
    return sum(ab.sum(value) for value in ab.tree.leaves(values))


def time_of(f, *args):
    return best_time(partial(f, *args), 7)


def run(options):
    seconds = time_of(ab.function(walk), np.arange(4_000_000))
    print(f"walking a table: {seconds / 4e-3:.2f} ns a trip")
    is_flat = True
    for name, program in {
        "adding in the first branch": partial(add_on_even_steps, update_first=True),
        "adding in the second branch": partial(add_on_even_steps, update_first=False),
        "emitting and shifting": emit_and_shift,
    }.items():
        f, buffers = ab.function(program), (np.arange(2_000), np.arange(200_000))
        small, large = ((time_of(f, x, TRIPS) - time_of(f, x, 1)) / TRIPS for x in buffers)
        print(f"{name}: {1e9 * small:.1f} ns a step in 2,000, {1e9 * large:.1f} in 200,000")
        is_flat &= large < MOST_GROWTH * small
    apart, together = (time_of(ab.grad(powers), x) for x in ([1.0] * 60, np.ones(60)))
    print(f"a gradient: {1e6 * apart:.0f} us for 60 scalars, {1e6 * together:.0f} for a vector")
    return not is_flat
