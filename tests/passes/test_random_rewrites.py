"""Random programs, rich in what the passes look for, give the same bits after them."""

import random

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.reference import interpret
from anabranch.passes.pipeline import optimise, simplify
from helpers.effort import EFFORT
from helpers.passes import assert_same_bits, staged


def new_number(rng, n, m, x, y):
    steps = [
        lambda: n + 1, lambda: n - 2, lambda: n + m, lambda: n * 1, lambda: n // (m | 1),
        lambda: n % m, lambda: ab.asarray(np.int64(2)), lambda: m, lambda: x[n % 3],
        lambda: x[1], lambda: ab.sum(x), lambda: ab.max(y), lambda: x @ y,
        lambda: ab.astype(ab.astype(n, np.int32), np.int64), lambda: ab.concat([x, y])[3],
    ]  # fmt: skip
    return rng.choice(steps)()


def new_vector(rng, n, m, x, y):
    steps = [
        lambda: x + y, lambda: x * n, lambda: y, lambda: x[::-1], lambda: x + 0,
        lambda: x.at[n % 3].set(m), lambda: x.at[2].add(n), lambda: x.at[n].add(y[m % 2]),
        lambda: ab.full_like(x, 1) * y, lambda: ab.zeros_like(x) + n, lambda: ~(~x),
        lambda: ab.concat([x[1:], y[:1]]), lambda: ab.where(x < y, x, n),
    ]  # fmt: skip
    return rng.choice(steps)()


def run_block(seed, depth, numbers, vectors):
    """Applies random steps to lists of int64 scalars and of vectors of one length."""
    rng = random.Random(seed)
    numbers, vectors = list(numbers), list(vectors)
    for _ in range(rng.randint(1, 6)):
        at, others = rng.randrange(len(numbers)), (rng.choice(numbers), *rng.choices(vectors, k=2))
        if depth and rng.random() < 0.4:
            numbers, vectors = run_control(rng, depth - 1, numbers, vectors)
        elif rng.random() < 0.5:
            numbers[at] = new_number(rng, numbers[at], *others)
        else:
            vectors[rng.randrange(len(vectors))] = new_vector(rng, numbers[at], *others)
    return numbers, vectors


def run_control(rng, depth, numbers, vectors):
    seed, kind, state = rng.random(), rng.randrange(5), (numbers, vectors)
    count = rng.choice([0, 1, 2, 3, rng.choice(numbers) % 4])

    def block(state, salt=0):
        return run_block(seed + salt, depth, *state)

    if kind == 0:
        branches = [lambda: block(state), lambda: state, lambda: block(state, 1)]
        return ab.switch_case(rng.choice(numbers) % 4, branches)
    if kind == 1:
        return ab.fori_loop(0, count, lambda i, s: block(([*s[0][:2], i + s[0][2]], s[1])), state)
    if kind == 2:

        def step(state, _):
            return block(state), state[0][0]

        (numbers, vectors), rows = ab.scan(step, state, length=count, reverse=rng.random() < 0.5)
        return [numbers[0] + ab.sum(ab.cumulative_sum(rows)), *numbers[1:]], vectors
    if kind == 3:
        i, _, state = ab.while_loop(
            lambda i, end, _: i < end, lambda i, end, s: (i + 1, end, block(s)), (0, count, state)
        )
        return [state[0][0] + i, *state[0][1:]], state[1]
    return ab.while_loop(lambda n, _: n[0] < n[1], lambda *s: block(s), state, maximum_iterations=4)


def outcome(region, args):
    try:
        return interpret(region, args)
    except ab.ExecutionError:
        return None


def check_seed(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.choice([3, 5]))
    spec = ab.TensorSpec((None if seed % 4 == 0 else length,), np.int64)

    def f(a, b, c, x, y):
        return run_control(random.Random(seed), 2, [a, b, c], [x, y])

    before = staged(f, *np.zeros(3, np.int64), spec, spec)
    simplified = simplify(before)
    optimised = optimise(simplified)
    for _ in range(3):
        args = [*rng.integers(-1, 5, 3), *rng.integers(-3, 4, (2, length))]
        first, second, third = (outcome(region, args) for region in (before, simplified, optimised))
        # Simplifying may show that a failing node is unused. Optimising may not.
        assert (second is None) == (third is None)
        if first is not None:
            assert_same_bits(second, first)
        if second is not None:
            assert_same_bits(third, second)


@pytest.mark.parametrize("batch", range(4 * EFFORT))
def test_random_programs(batch):
    for seed in range(50 * batch, 50 * batch + 50):
        check_seed(seed)
