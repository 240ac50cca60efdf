"""Monte Carlo loops over the global generators of Python and NumPy."""

import math
import random

import numpy as np


def darts(throws):
    random.seed(0)
    hits = 0
    for _ in range(throws):
        if random.random() ** 2 + random.random() ** 2 < 1:
            hits += 1
    return 4 * hits / throws


def asian_option(paths, steps):
    np.random.seed(0)
    payoff = 0.0
    for _ in range(paths):
        price, total = 100.0, 0.0
        for _ in range(steps):
            price *= math.exp(0.001 + 0.02 * np.random.normal())
            total += price
        payoff += max(total / steps - 100, 0.0)
    return payoff / paths


def gibbs(count):
    np.random.seed(0)
    samples, y = np.empty((count, 2)), 0.0
    for i in range(count):
        x = np.random.gamma(3.0, 1 / (y * y + 4))
        y = np.random.normal(1 / (x + 1), 1 / math.sqrt(2 * x + 2))
        samples[i] = x, y
    return samples


INPUTS = {
    darts: lambda rng: (100_000,),
    asian_option: lambda rng: (500, 100),
    gibbs: lambda rng: (20_000,),
}
