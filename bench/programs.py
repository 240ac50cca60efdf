"""More programs, of the kinds that users write, against the same adapter as `workloads.py`.

python run.py -m programs.py
"""

import numpy as np
from common import get, integer, put, real, scaled, workload


def count_up(b, trips, body, state):
    """state = body(i, *state) for i below `trips`."""
    step = lambda i, *state: (i + 1, *body(i, *state))  # noqa: E731
    return b.while_loop(lambda i, *_: i < trips, step, (integer(b, 0), *state))[1:]


@workload(lambda rng, size: (rng.integers(0, 4, scaled(1000, size)), rng.integers(0, 4, 1000)))
def edit_distance(b, first, second):
    """Levenshtein distance, one cell at a time, keeping one row."""
    xp, n = b.np, second.shape[0]

    def fill_row(i, row):
        def cell(j, row, diagonal):
            above = get(b, row, j + 1)
            differs = xp.astype(get(b, first, i) != get(b, second, j), xp.int64)
            best = xp.minimum(xp.minimum(above, get(b, row, j)) + 1, diagonal + differs)
            return put(b, row, j + 1, best), above

        return count_up(b, n, cell, (put(b, row, 0, i + 1), get(b, row, 0)))[:1]

    return (count_up(b, first.shape[0], fill_row, (xp.arange(n + 1, dtype=xp.int64),))[0][n],)


def viterbi_inputs(rng, size):
    return rng.standard_normal((48, 48)), rng.standard_normal((scaled(2000, size), 48))


@workload(viterbi_inputs)
def viterbi(b, transition, emissions):
    """The likeliest path through 48 states, and its score."""
    xp = b.np

    def forward(score, emission):
        candidates = score[:, None] + transition
        return xp.max(candidates, axis=0) + emission, xp.argmax(candidates, axis=0)

    score, sources = b.scan(forward, xp.zeros((48,), dtype=xp.float64), emissions)
    back = lambda state, source: (get(b, source, state), state)  # noqa: E731
    return b.scan(back, xp.argmax(score), xp.flip(sources, axis=0))[1], xp.max(score)


@workload(lambda rng, size: (rng.standard_normal(scaled(20_000, size)),))
def heap_sort(b, keys):
    """Builds a binary heap, then pops it empty."""
    xp, n = b.np, keys.shape[0]

    def sift(heap, root, end):
        key = get(b, heap, root)

        def larger_child(heap, at):
            left = xp.minimum(2 * at + 1, n - 1)
            right = xp.minimum(left + 1, n - 1)
            return xp.where(
                (left + 1 < end) & (get(b, heap, right) > get(b, heap, left)), right, left
            )

        def sinks(heap, at, child):
            return (2 * at + 1 < end) & (get(b, heap, child) > key)

        def step(heap, at, child):
            heap = put(b, heap, at, get(b, heap, child))
            return heap, child, larger_child(heap, child)

        heap, at, _ = b.while_loop(sinks, step, (heap, root, larger_child(heap, root)))
        return put(b, heap, at, key)

    def pop(i, heap):
        last = n - 1 - i
        swapped = put(b, put(b, heap, 0, get(b, heap, last)), last, get(b, heap, 0))
        return (sift(swapped, integer(b, 0), last),)

    (heap,) = count_up(b, n // 2, lambda i, heap: (sift(heap, n // 2 - 1 - i, n),), (keys,))
    return count_up(b, n - 1, pop, (heap,))


def metropolis_inputs(rng, size):
    shape = scaled(256, size), 500
    return rng.standard_normal((*shape, 2)), rng.random(shape)


@workload(metropolis_inputs)
def metropolis(b, noise, uniforms):
    """vmap of a random-walk sampler on a banana-shaped density."""
    xp = b.np

    def log_density(x):
        return -0.5 * (x[0] * x[0] / 4 + (x[1] - x[0] * x[0] / 2) ** 2)

    def step(state, draws):
        x, density, total = state
        proposal = x + 0.8 * draws[0]
        proposed = log_density(proposal)
        accepted = draws[1] < xp.exp(proposed - density)
        x, density = b.cond(accepted, lambda: (proposal, proposed), lambda: (x, density))
        return (x, density, total + x), None

    def chain(noise, uniforms):
        origin = xp.zeros((2,), dtype=xp.float64)
        return b.scan(step, (origin, real(b, 0), origin), (noise, uniforms))[0][2]

    return (b.vmap(chain)(noise, uniforms),)


def equilibrium_inputs(rng, size):
    return rng.standard_normal((64, 64)) / 12, rng.standard_normal((scaled(50, size), 64))


@workload(equilibrium_inputs, tol=1e-6, bound=lambda size: 64)
def equilibrium_grad(b, w, inputs):
    """The gradient through z = tanh(w z + x), iterated until it settles, for each x in turn."""
    xp = b.np

    def loss(w):
        def settle(total, x):
            def step(z, _):
                new = xp.tanh(xp.matmul(w, z) + x)
                return new, xp.max(xp.abs(new - z))

            z, _ = b.while_loop(
                lambda _, change: change > 1e-9, step, (xp.zeros_like(x), real(b, 1))
            )
            return total + xp.sum(z * z), None

        return b.scan(settle, real(b, 0), inputs)[0]

    return (b.grad(loss)(w),)


@workload(lambda rng, size: (rng.standard_normal((64, 3)), np.int64(scaled(200, size))), tol=1e-6)
def n_body(b, position, steps):
    """64 softened masses under their own gravity."""
    xp = b.np

    def step(_, position, velocity):
        gaps = position[None, :, :] - position[:, None, :]
        squares = xp.sum(gaps * gaps, axis=2) + 0.1
        pull = xp.sum(gaps / (squares * xp.sqrt(squares))[:, :, None], axis=1)
        velocity = velocity + 0.001 * pull
        return position + 0.001 * velocity, velocity

    return count_up(b, steps, step, (position, xp.zeros_like(position)))


@workload(lambda rng, size: (rng.random(1000), 1 + rng.random(1000), np.int64(scaled(200, size))))
def implicit_heat(b, u, conductivity, steps):
    """Backward Euler on a rod: a tridiagonal solve by the Thomas algorithm at each step."""
    xp = b.np

    def eliminate(above, row):
        k, rhs = row
        pivot = 1 + 2 * k + k * above[0]
        factors = -k / pivot, (rhs + k * above[1]) / pivot
        return factors, factors

    def substitute(below, row):
        value = row[1] - row[0] * below
        return value, value

    def step(_, u):
        _, (upper, rhs) = b.scan(eliminate, (real(b, 0), real(b, 0)), (conductivity * (1 + u), u))
        rows = xp.flip(upper, axis=0), xp.flip(rhs, axis=0)
        return (xp.flip(b.scan(substitute, real(b, 0), rows)[1], axis=0),)

    return count_up(b, steps, step, (u,))


def k_means_inputs(rng, size):
    return (rng.standard_normal((scaled(2000, size), 8)).astype(np.float32),)


@workload(k_means_inputs, tol=1e-3)
def k_means(b, points):
    """Ten rounds of Lloyd's algorithm with 16 centres."""
    xp = b.np

    def step(_, centres):
        distances = xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2)
        nearest = xp.argmin(distances, axis=1)[:, None] == xp.arange(16, dtype=xp.int64)[None, :]
        members = xp.astype(nearest, xp.float32)
        return (xp.matmul(xp.matrix_transpose(members), points) / xp.sum(members, axis=0)[:, None],)

    return count_up(b, 10, step, (points[:16, :],))


def knapsack_inputs(rng, size):
    items = scaled(500, size)
    return rng.integers(1, 100, items), rng.integers(1, 1000, items)


@workload(knapsack_inputs)
def knapsack(b, weights, values):
    """The best value for each capacity up to 10,000, a row at a time."""
    xp, room = b.np, 10_000

    def consider(best, item):
        padded = xp.concat([xp.zeros((100,), dtype=xp.int64) - 10**9, best], axis=0)
        return xp.maximum(best, b.dynamic_slice(padded, (100 - item[0],), (room,)) + item[1]), None

    return (b.scan(consider, xp.zeros((room,), dtype=xp.int64), (weights, values))[0],)
