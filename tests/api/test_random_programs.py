"""Seeded programs of nested control flow, against the same programs in plain Python and NumPy."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import anabranch as ab
from helpers.derivatives import check_derivatives
from helpers.effort import EFFORT

LONG = 70  # large enough for its updates to be undone, and not saved


def python_while(test, body, state):
    while test(*state):
        state = body(*state)
    return state


def python_scan(f, carry, xs, reverse=False):
    rows = [None] * len(xs)
    for at in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, rows[at] = f(carry, xs[at])
    return carry, np.array(rows)


def python_put(array, at, value):
    array = array.copy()
    array[at] = value
    return array


PYTHON = SimpleNamespace(
    xp=np,
    cond=lambda pred, yes, no: yes() if pred else no(),
    switch_case=lambda index, branches: branches[index](),
    while_loop=python_while,
    scan=python_scan,
    put=python_put,
    vmap=lambda f: lambda xs: np.array([f(x) for x in xs]),
    checkpoint=lambda f: f,
    new_list=lambda: [],
    append=lambda items, item: [*items, item],
    read=lambda items, at: items[at],
)
STAGED = SimpleNamespace(
    xp=ab,
    cond=ab.cond,
    switch_case=ab.switch_case,
    while_loop=ab.while_loop,
    scan=ab.scan,
    put=lambda array, at, value: array.at[at].set(value),
    vmap=ab.vmap,
    checkpoint=ab.checkpoint,
    new_list=lambda: ab.TensorArray(ab.float64, dynamic_size=True),
    append=lambda items, item: items.write(items.size(), item),
    read=lambda items, at: items.read(at),
)


def whole_number(b, x, below):
    """An integer that depends on the data."""
    return b.xp.astype(b.xp.floor(b.xp.abs(x) * 7.3 + 0.37), b.xp.int64) % below


# A step is step(b, state, w) -> state, where state is (scalar, short, long, growing).
SIMPLE_STEPS = [
    lambda b, s, v, a, g, w: (b.xp.sin(s * w[0] + v[1]), v, a, g),
    lambda b, s, v, a, g, w: (s, b.xp.tanh(v * w + s), a, g),
    lambda b, s, v, a, g, w: (s * v[whole_number(b, s, 3)] + 0.5, v[::-1], a, g),
    lambda b, s, v, a, g, w: (s, v, b.put(a, whole_number(b, s, LONG), s * a[3] + w[1]), g),
    lambda b, s, v, a, g, w: (s, v, b.put(a, np.array([3, 5, 3]), v * b.xp.mean(a * a)), g),
    lambda b, s, v, a, g, w: (
        s,
        v,
        b.put(a, whole_number(b, v[0], 6), b.xp.mean(b.xp.sin(a) * s)),
        g,
    ),
    lambda b, s, v, a, g, w: (b.xp.cos(s + b.xp.mean(a * a)), v + a[3:6], a, g),
    lambda b, s, v, a, g, w: (s, v, a, b.xp.concat([b.xp.sin(g * s), v[:1]])),
    lambda b, s, v, a, g, w: (b.xp.mean(g * g) * w[2], v, a, g),
    lambda b, s, v, a, g, w: (b.xp.max(v), w * 0.5, a, g),
]


def branch(first, second):
    return lambda b, state, w: b.cond(
        b.xp.sin(9 * state[0]) > 0.1, lambda: first(b, state, w), lambda: second(b, state, w)
    )


def switch(first, second):
    return lambda b, state, w: b.switch_case(
        whole_number(b, state[1][0], 3),
        [lambda: first(b, state, w), lambda: state, lambda: second(b, state, w)],
    )


def loop(first, second):
    """Makes zero to three trips."""

    def step(b, state, w):
        trips = whole_number(b, state[0], 4)
        body = lambda n, state: (n + 1, second(b, first(b, state, w), w))  # noqa: E731
        return b.while_loop(lambda n, _: n < trips, body, (0, state))[1]

    return step


def scan(reverse):
    def make(first, second):
        def step(b, state, w):
            def body(state, x):
                s, *rest = first(b, (state[0] + x, *state[1:]), w)
                return (s, *rest), s * x

            (s, _, a, g), rows = b.scan(body, state, state[1], reverse=reverse)
            return second(b, (s, b.xp.tanh(rows), a, g), w)

        return step

    return make


def listing(first, second):
    def step(b, state, w):
        def body(n, items, state):
            return n + 1, b.append(items, state[1] * b.read(items, n // 2)), first(b, state, w)

        trips, start = whole_number(b, state[0], 3), b.append(b.new_list(), w)
        n, items, (s, _, a, g) = b.while_loop(lambda n, *_: n < trips, body, (0, start, state))
        return second(b, (s, b.read(items, n), a, g), w)

    return step


def mapped(first, second):
    def step(b, state, w):
        s, v, a, g = state
        return second(b, (s, b.vmap(lambda x: first(b, (x, v, a, g), w)[0])(v), a, g), w)

    return step


def checkpointed(first, second):
    return lambda b, state, w: second(b, b.checkpoint(lambda state: first(b, state, w))(state), w)


COMPOUND_STEPS = [
    branch,
    switch,
    loop,
    loop,
    scan(False),
    scan(True),
    listing,
    mapped,
    checkpointed,
]


def random_step(rng, depth):
    if depth == 0:
        first, second = rng.choices(SIMPLE_STEPS, k=2)
        return lambda b, state, w: second(b, *first(b, *state, w), w)
    first, second = random_step(rng, depth - 1), random_step(rng, rng.randrange(depth))
    return rng.choice(COMPOUND_STEPS)(first, second)


def random_program(seed, depth):
    """The staged program, the plain one, and their arguments."""
    step, rng = random_step(random.Random(seed), depth), np.random.default_rng(seed)

    def run_on(b):
        return lambda s, v, a, w: step(b, (s, v, a, v[:2]), w)

    args = [rng.uniform(-1, 1, shape) for shape in [(), (3,), (LONG,), (3,)]]
    return run_on(STAGED), run_on(PYTHON), args


@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_derivatives_match_finite_differences(seed):
    staged, plain, args = random_program(seed, depth=3)
    check_derivatives(staged, args, "reference", order=1, oracle=plain)


@pytest.mark.parametrize("seed", range(100, 104))
def test_second_derivatives_match_finite_differences(seed):
    staged, plain, args = random_program(seed, depth=2)
    check_derivatives(staged, args, "reference", oracle=plain)


@pytest.mark.parametrize("seed", range(200, 204))
def test_native_derivatives_match_finite_differences(seed):
    staged, plain, args = random_program(seed, depth=2)
    check_derivatives(staged, args, "native", order=1, oracle=plain)


@pytest.mark.parametrize("seed", range(300, 304))
def test_vmap_matches_a_python_loop(seed, engine):
    staged, plain, (_, _, a, w) = random_program(seed, depth=3)
    rng = np.random.default_rng(seed)
    scalars, vectors = rng.uniform(-1, 1, 9), rng.uniform(-1, 1, (9, 3))
    f = ab.function(lambda *args: staged(*args)[:3], engine=engine)
    found = ab.vmap(f, in_axes=(0, 0, None, None))(scalars, vectors, a, w)
    expected = [plain(s, v, a, w)[:3] for s, v in zip(scalars, vectors, strict=True)]
    for stack, rows in zip(found, zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(stack, rows, rtol=1e-9, atol=1e-12)
