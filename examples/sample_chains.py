"""Runs many Markov chains at once under `vmap`, each making its own number of trips.

The sampler is Neal's slice sampler along random directions: it widens an interval until both ends
leave the slice, and then shrinks it until a draw falls inside. Under `vmap` no chain waits for
another's loops. The target is a banana whose moments are known, so the answer can be checked.

    python examples/sample_chains.py
"""

import time

import numpy as np

import anabranch as ab

CHAINS, DRAWS, WARM_UP = 256, 2_000, 200


def log_density(point):
    """x is standard normal, and y is normal around x squared."""
    x, y = point
    return -(x**2 + (y - x**2) ** 2) / 2


def slice_step(point, key):
    """The next point, and how many draws it took."""
    direction_key, slice_key, draw_key = ab.random.split(key, 3)
    direction = ab.random.normal(direction_key, (2,))
    depth, offset = ab.random.uniform(slice_key, (2,))
    level = log_density(point) + ab.log(depth)

    def inside(distance):
        return log_density(point + distance * direction) >= level

    low, high = -offset, 1 - offset
    while inside(low):
        low -= 1
    while inside(high):
        high += 1
    tries = 0
    while True:
        tries += 1
        distance = low + (high - low) * ab.random.uniform(ab.random.fold_in(draw_key, tries))
        if inside(distance):
            return point + distance * direction, tries
        low, high = (distance, high) if distance < 0 else (low, distance)


def chain(key):
    def step(point, key):
        point, tries = slice_step(point, key)
        return point, (point, tries)

    return ab.scan(step, ab.zeros(2), ab.random.split(key, DRAWS))[1]


sample = ab.vmap(chain)
keys = ab.random.split(ab.random.key(0), CHAINS)
sample(keys)  # compiles
start = time.perf_counter()
points, tries = (np.array(each) for each in sample(keys))
seconds = time.perf_counter() - start

kept = points[:, WARM_UP:]
print(f"{CHAINS} chains of {DRAWS:,} draws in {seconds:.2f} s")
print(f"a draw took {tries.min()} to {tries.max()} tries, {tries.mean():.1f} on average")
print(f"mean     {kept.mean(axis=(0, 1)).round(2)}, exactly [0 1]")
print(f"variance {kept.var(axis=(0, 1)).round(2)}, exactly [1 3]")
