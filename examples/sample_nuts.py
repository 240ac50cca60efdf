"""Runs many chains of the No-U-Turn Sampler, written as the recursion of Hoffman and Gelman (2014).

The sampler is plain NumPy. Compiled, it takes the same numbers from the generator and gives the
same draws. The target is a banana whose moments are known. The plot needs matplotlib.

    python examples/sample_nuts.py [nuts.png]
"""

import sys
import time
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import anabranch as ab

CHAINS, DRAWS, WARM_UP = 64, 1_000, 100
STEP, DEEPEST, DIVERGENCE = 0.15, 10, 1000.0


def log_density(point):
    """x is standard normal, and y is normal around x squared."""
    x, y = point
    return -(x**2 + (y - x**2) ** 2) / 2


def slope(point):
    x, y = point
    return np.array([2 * x * (y - x**2) - x, x**2 - y])


class State(NamedTuple):
    position: np.ndarray
    momentum: np.ndarray


class Tree(NamedTuple):
    """A stretch of a trajectory, with one of its `count` points that lie in the slice."""

    first: State
    last: State
    chosen: np.ndarray
    count: int
    may_grow: bool


def leapfrog(state, step):
    momentum = state.momentum + step / 2 * slope(state.position)
    position = state.position + step * momentum
    return State(position, momentum + step / 2 * slope(position))


def log_joint(state):
    return log_density(state.position) - state.momentum @ state.momentum / 2


def doubled(rng, tree, level, step, depth):
    """`tree` with 2**depth more points, which come before it if `step` is negative."""
    new = build_tree(rng, tree.last if step > 0 else tree.first, level, step, depth)
    first, last = (tree.first, new.last) if step > 0 else (new.first, tree.last)
    count, span = tree.count + new.count, last.position - first.position
    chosen = new.chosen if new.may_grow and rng.random() * count < new.count else tree.chosen
    may_grow = new.may_grow and span @ first.momentum >= 0 and span @ last.momentum >= 0
    return Tree(first, last, chosen, count, may_grow)


def build_tree(rng, start, level, step, depth):
    if depth == 0:
        state = leapfrog(start, step)
        height = log_joint(state) - level
        return Tree(state, state, state.position, int(height >= 0), height > -DIVERGENCE)
    half = build_tree(rng, start, level, step, depth - 1)
    return doubled(rng, half, level, step, depth - 1) if half.may_grow else half


def transition(rng, position):
    state = State(position, rng.normal(size=2))
    level = log_joint(state) - rng.exponential()
    tree, depth = Tree(state, state, position, 1, True), 0
    while tree.may_grow and depth < DEEPEST:
        tree = doubled(rng, tree, level, STEP if rng.random() < 0.5 else -STEP, depth)
        depth += 1
    return tree.chosen


def sample(rng, chains, draws):
    points = np.zeros((chains, draws, 2))
    for chain in range(chains):
        position = rng.normal(size=2)
        for draw in range(draws):
            position = transition(rng, position)
            points[chain, draw] = position
    return points


def timed(sampler, chains, draws):
    start = time.perf_counter()
    points = sampler(np.random.default_rng(0), chains, draws)
    return points, 1e6 * (time.perf_counter() - start) / (chains * draws)


compiled = ab.function(sample)
timed(compiled, 1, 1)
plain_points, plain_time = timed(sample, 1, 50)
points, compiled_time = timed(compiled, CHAINS, DRAWS)
kept = np.asarray(points)[:, WARM_UP:].reshape(-1, 2)
print(f"a draw takes {plain_time:,.0f} µs in Python and {compiled_time:.1f} µs compiled")
print(f"their first draws differ by {abs(points[0, :50] - plain_points[0]).max():.1g} at most")
print(f"mean     {kept.mean(axis=0).round(2)}, exactly [0 1]")
print(f"variance {kept.var(axis=0).round(2)}, exactly [1 3]")

figure, axes = plt.subplots(layout="constrained")
axes.hexbin(*kept.T, gridsize=80, bins="log", cmap="Blues")
axes.plot(
    *plain_points[0].T, "o-", color="C1", linewidth=0.5, markersize=3, label="the first draws"
)
axes.set(xlabel="x", ylabel="y", title=f"{CHAINS} chains of {DRAWS:,} draws")
axes.legend()
path = sys.argv[1] if len(sys.argv) > 1 else "nuts.png"
figure.savefig(path)
print(f"wrote {path}")
