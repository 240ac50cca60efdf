"""Sixteen classic algorithms, against the adapter of `workloads.py`.

python run.py -m survey/classics.py
"""

import numpy as np
from common import get, integer, put, real, scaled, workload
from programs import count_up
from workloads import weights


@workload(lambda rng, size: (weights(rng, scaled(64, size), 128), weights(rng, 160)), tol=1e-5)
def time_warp(b, queries, template):
    """vmap of dynamic time warping: a scan along each row inside a scan over the rows."""
    xp = b.np
    far = xp.full((1,), 1e30, dtype=xp.float32)

    def cell(left, x):
        cost, up, diagonal = x
        best = cost + xp.minimum(left, xp.minimum(up, diagonal))
        return best, best

    def fill_row(above, sample):
        _, row = b.scan(cell, far[0], (xp.abs(template - sample), above[1:], above[:-1]))
        return xp.concat([far, row]), None

    def distance(query):
        top = xp.concat([xp.zeros_like(far), xp.full_like(template, 1e30)])
        return b.scan(fill_row, top, query)[0][-1]

    return (b.vmap(distance)(queries),)


def floyd_warshall_inputs(rng, size):
    n = scaled(300, size ** (1 / 3))
    lengths = np.where(rng.random((n, n)) < 0.05, rng.integers(1, 100, (n, n)), 10**6)
    np.fill_diagonal(lengths, 0)
    return (lengths.astype(np.int32),)


@workload(floyd_warshall_inputs)
def floyd_warshall(b, lengths):
    """Shortest paths between all pairs, in 32-bit integers."""
    xp, n = b.np, lengths.shape[0]

    def through(k, best):
        detour = b.dynamic_slice(best, (0, k), (n, 1)) + b.dynamic_slice(best, (k, 0), (1, n))
        return (xp.minimum(best, detour),)

    return count_up(b, n, through, (lengths,))


def dijkstra_inputs(rng, size):
    n = scaled(10_000, size)
    starts = np.concatenate([[0], np.cumsum(rng.integers(2, 11, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1])


@workload(dijkstra_inputs)
def dijkstra(b, starts, targets, lengths):
    """Distances from node 0 of a sparse graph, or -1, with a binary heap that keeps stale keys."""
    xp, n, room = b.np, starts.shape[0] - 1, 2 * targets.shape[0] + 3

    def move(keys, nodes, at, source):
        keys, nodes = (
            put(b, keys, at, get(b, keys, source)),
            put(b, nodes, at, get(b, nodes, source)),
        )
        return keys, nodes, source

    def push(keys, nodes, count, key, node):
        keys, nodes, at = b.while_loop(
            lambda keys, _, at: (at > 1) & (get(b, keys, at // 2) > key),
            lambda keys, nodes, at: move(keys, nodes, at, at // 2),
            (keys, nodes, count + 1),
        )
        return put(b, keys, at, key), put(b, nodes, at, node), count + 1

    def pop(keys, nodes, count):
        key, node = get(b, keys, count), get(b, nodes, count)

        def child(keys, at):
            right = (2 * at + 1 < count) & (get(b, keys, 2 * at + 1) < get(b, keys, 2 * at))
            return xp.where(right, 2 * at + 1, 2 * at)

        keys, nodes, at = b.while_loop(
            lambda keys, _, at: (2 * at < count) & (get(b, keys, child(keys, at)) < key),
            lambda keys, nodes, at: move(keys, nodes, at, child(keys, at)),
            (keys, nodes, integer(b, 1)),
        )
        return put(b, keys, at, key), put(b, nodes, at, node), count - 1

    def visit(best, keys, nodes, count):
        distance, node = keys[1], nodes[1]

        def relax(edge, best, *heap):
            target, new = get(b, targets, edge), distance + get(b, lengths, edge)
            return edge + 1, *b.cond(
                new < get(b, best, target),
                lambda: (put(b, best, target, new), *push(*heap, new, target)),
                lambda: (best, *heap),
            )

        def expand():
            first, end = get(b, starts, node), get(b, starts, node + 1)
            return b.while_loop(lambda edge, *_: edge < end, relax, (first, *state))[1:]

        state = best, *pop(keys, nodes, count)
        return b.cond(distance > get(b, best, node), lambda: state, expand)

    best = put(b, xp.full((n,), 1e30, dtype=xp.float64), 0, real(b, 0))
    heap = xp.zeros((room,), dtype=xp.float64), xp.zeros((room,), dtype=xp.int64), integer(b, 1)
    best, *_ = b.while_loop(lambda *state: state[-1] > 0, visit, (best, *heap))
    return (xp.where(best < 1e30, best, -1.0),)


def hamiltonian_inputs(rng, size):
    features, draws = rng.standard_normal((200, 10)), scaled(100, size)
    labels = (features[:, 0] + 2 * rng.standard_normal(200) > 0).astype(np.float64)
    return features, labels, rng.standard_normal((draws, 10)), rng.random(draws)


@workload(hamiltonian_inputs, tol=1e-6)
def hamiltonian(b, features, labels, momenta, uniforms):
    """Hamiltonian Monte Carlo for logistic regression, with ten leapfrog steps a draw."""
    xp = b.np

    def potential(q):
        logits = xp.matmul(features, q)
        return xp.sum(xp.log1p(xp.exp(logits)) - labels * logits) + 0.5 * xp.vecdot(q, q)

    def leapfrog(_, q, p, slope):
        p = p - 0.025 * slope
        q = q + 0.05 * p
        slope = b.grad(potential)(q)
        return q, p - 0.025 * slope, slope

    def draw(state, x):
        (q, energy, slope), (p, uniform) = state, x
        new, final, new_slope = count_up(b, 10, leapfrog, (q, p, slope))
        new_energy = potential(new)
        gain = energy - new_energy + 0.5 * (xp.vecdot(p, p) - xp.vecdot(final, final))
        state = b.cond(xp.log(uniform) < gain, lambda: (new, new_energy, new_slope), lambda: state)
        return state, state[0]

    q = xp.zeros((10,), dtype=xp.float64)
    return (b.scan(draw, (q, potential(q), b.grad(potential)(q)), (momenta, uniforms))[1],)


def ising_inputs(rng, size):
    return rng.choice(np.array([-1, 1], np.int8), (64, 64)), rng.random((scaled(200, size), 64, 64))


@workload(ising_inputs)
def ising(b, spins, uniforms):
    """Checkerboard Metropolis sweeps of 8-bit spins on a torus, and each sweep's magnetisation."""
    xp, index = b.np, b.np.arange(spins.shape[0])
    colours = (index[:, None] + index[None, :]) % 2

    def sweep(spins, uniform):
        for colour in range(2):
            field = sum(xp.roll(spins, shift, axis=axis) for shift in (1, -1) for axis in (0, 1))
            chance = xp.exp(-0.8 * xp.astype(spins * field, xp.float64))
            spins = xp.where((colours == colour) & (uniform < chance), -spins, spins)
        return spins, xp.sum(spins, dtype=xp.int64)

    return b.scan(sweep, spins, uniforms)


def sinkhorn_inputs(rng, size):
    return rng.random((64, 96)), rng.dirichlet(np.ones(96), scaled(12, size))


@workload(sinkhorn_inputs, tol=1e-6, bound=lambda size: 200)
def sinkhorn_grad(b, cost, histograms):
    """The gradient of entropic transport costs, through scalings iterated until they settle."""
    xp, n = b.np, cost.shape[0]

    def loss(cost):
        kernel = xp.exp(-cost / 0.02)

        def transport(total, histogram):
            def rescale(u, v, _):
                v = histogram / xp.matmul(u, kernel)
                new = 1 / (n * xp.matmul(kernel, v))
                return new, v, xp.max(xp.abs(new / u - 1))

            init = xp.ones((n,), dtype=xp.float64), xp.ones_like(histogram), real(b, 1)
            u, v, _ = b.while_loop(lambda u, v, change: change > 1e-6, rescale, init)
            return total + xp.sum(u[:, None] * kernel * v[None, :] * cost), None

        return b.scan(transport, real(b, 0), histograms)[0]

    return (b.grad(loss)(cost),)


MODULUS = 2**31 - 1


@workload(lambda rng, size: (rng.integers(1, MODULUS, scaled(400, size)),))
def gillespie(b, seeds):
    """vmap of a stochastic epidemic that draws its own numbers; many runs die out at once."""
    xp = b.np

    def uniform(seed):
        seed = seed * 48271 % MODULUS
        return seed, xp.astype(seed, xp.float64) / MODULUS

    def event(t, seed, counts):
        s, i, r = (xp.astype(counts[k], xp.float64) for k in range(3))
        rates = xp.cumulative_sum(xp.stack([0.01 * s * i, i, 0.2 * r]))
        seed, wait = uniform(seed)
        seed, pick = uniform(seed)
        changes = [-1, 1, 0], [0, -1, 1], [1, 0, -1]
        reactions = [lambda c=c: counts + xp.asarray(c, dtype=xp.int32) for c in changes]
        reaction = xp.sum(xp.astype(rates[:2] < pick * rates[2], xp.int64))
        return t - xp.log(wait) / rates[2], seed, b.switch_case(reaction, reactions)

    def run(seed):
        init = real(b, 0), seed, xp.asarray([199, 1, 0], dtype=xp.int32)
        t, _, counts = b.while_loop(lambda t, _, counts: (t < 20) & (counts[1] > 0), event, init)
        return t, counts

    return b.vmap(run)(seeds)


def banded_inputs(rng, size):
    band = rng.uniform(-1, 1, (scaled(30_000, size), 9))
    band[:, 0] += 17
    return band, rng.standard_normal(len(band))


@workload(banded_inputs)
def banded_solve(b, band, rhs):
    """Solves a symmetric system stored as band[i, k] = a[i, i + k], with a sliding window."""
    xp, width = b.np, band.shape[1]

    def shift(x):
        return xp.concat([x[1:, ...], xp.zeros_like(x[:1, ...])], axis=0)

    def eliminate(pending, x):
        row, y = x[0] - pending[0][0, :], x[1] - pending[1][0]
        factors = row / row[0]
        block = shift(shift(pending[0] + factors[:, None] * row[None, :]).T).T
        return (block, shift(pending[1] + factors * y)), (factors[1:], y / row[0])

    def substitute(below, x):
        value = x[1] - xp.vecdot(x[0], below)
        return xp.concat([value[None], below[:-1]]), value

    zero = xp.zeros((width, width), dtype=xp.float64)
    _, rows = b.scan(eliminate, (zero, zero[0, :]), (band, rhs))
    _, x = b.scan(substitute, zero[0, 1:], tuple(xp.flip(row, axis=0) for row in rows))
    return (xp.flip(x, axis=0),)


def particle_inputs(rng, size):
    steps = scaled(150, size)
    return rng.standard_normal(steps), rng.standard_normal((steps, 1000)), rng.random(steps)


@workload(particle_inputs, tol=1e-7)
def particle_filter(b, returns, noise, offsets):
    """A bootstrap filter for stochastic volatility, with 1,000 systematically drawn particles."""
    xp, n = b.np, noise.shape[1]

    def step(particles, x):
        observed, shocks, offset = x
        particles = 0.95 * particles + 0.3 * shocks
        likelihood = xp.exp(-0.5 * (particles + observed**2 * xp.exp(-particles)))
        shares = likelihood / xp.sum(likelihood)
        marks = (xp.arange(n, dtype=xp.float64) + offset) / n
        parents = xp.minimum(xp.searchsorted(xp.cumulative_sum(shares), marks), n - 1)
        return xp.take(particles, parents), xp.vecdot(shares, particles)

    return b.scan(step, xp.zeros((n,), dtype=xp.float64), (returns, noise, offsets))


def beam_inputs(rng, size):
    return rng.standard_normal((64, 64)), rng.standard_normal((scaled(1500, size), 64))


@workload(beam_inputs)
def beam_search(b, bigrams, emissions):
    """The best text that a beam of 8 finds under a bigram model, and the beam's scores."""
    xp, vocab = b.np, bigrams.shape[0]

    def extend(beam, emission):
        scores, tokens = beam
        candidates = xp.reshape(
            scores[:, None] + xp.take(bigrams, tokens, axis=0) + emission, (-1,)
        )
        kept = xp.argsort(-candidates)[:8]
        return (xp.take(candidates, kept), kept % vocab), kept

    def back(slot, kept):
        choice = get(b, kept, slot)
        return choice // vocab, choice % vocab

    init = xp.zeros((8,), dtype=xp.float64), xp.arange(8, dtype=xp.int64)
    (scores, _), history = b.scan(extend, init, emissions)
    return xp.flip(b.scan(back, integer(b, 0), xp.flip(history, axis=0))[1], axis=0), scores


def predator_inputs(rng, size):
    return np.array([1.1, 0.4, 0.1, 0.4]), 3 + rng.random((scaled(30_000, size), 2))


@workload(predator_inputs, tol=1e-6)
def predator_prey_grad(b, rates, observations):
    """The gradient of a least-squares fit of Lotka-Volterra rates, through classical RK4."""
    xp, h = b.np, 0.01

    def loss(rates):
        def slope(y):
            meetings = y[0] * y[1]
            prey = rates[0] * y[0] - rates[1] * meetings
            return xp.stack([prey, rates[2] * meetings - rates[3] * y[1]])

        def step(y, _):
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            k4 = slope(y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        _, path = b.scan(step, xp.full((2,), 5.0, dtype=xp.float64), observations)
        return xp.sum((path - observations) ** 2)

    return (b.grad(loss)(rates),)


def gru_inputs(rng, size):
    steps = scaled(1000, size)
    w, u = weights(rng, 3 * 48, 16, scale=0.2), weights(rng, 3 * 48, 48, scale=0.1)
    return w, u, weights(rng, steps, 16), weights(rng, steps, 48, scale=0.3)


@workload(gru_inputs, tol=1e-4)
def gru_grad(b, w, u, xs, targets):
    """The gradient of a 48-unit GRU's squared error at batch 1, for its recurrent weights."""
    xp, n = b.np, u.shape[1]

    def loss(u):
        def step(h, x):
            given, held = xp.matmul(w, x), xp.matmul(u, h)
            gates = 1 / (1 + xp.exp(-(given[: 2 * n] + held[: 2 * n])))
            candidate = xp.tanh(given[2 * n :] + gates[:n] * held[2 * n :])
            h = (1 - gates[n:]) * candidate + gates[n:] * h
            return h, h

        return xp.sum((b.scan(step, xp.zeros((n,), dtype=xp.float32), xs)[1] - targets) ** 2)

    return (b.grad(loss)(u),)


def ray_inputs(rng, size):
    rays = rng.uniform(-0.4, 0.4, (scaled(10_000, size), 3)) + np.array([0, 0, 1])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True), rng.integers(0, 3, len(rays))


@workload(ray_inputs, tol=1e-7)
def ray_march(b, directions, shapes):
    """vmap of sphere tracing, where each ray looks at a ball, a box or a ring."""
    xp = b.np

    def length(x):
        return xp.sqrt(xp.sum(x * x))

    def box(point):
        q = xp.abs(point) - 0.7
        return length(xp.maximum(q, 0.0)) + xp.minimum(xp.max(q), 0.0)

    def ring(point):
        return length(xp.stack([length(point[:2]) - 0.8, point[2]])) - 0.25

    def trace(direction, shape):
        def advance(steps, depth, _):
            point = xp.asarray([0.0, 0.0, -3.0], dtype=xp.float64) + depth * direction
            fields = [lambda: length(point) - 1, lambda: box(point), lambda: ring(point)]
            gap = b.switch_case(shape, fields)
            return steps + 1, depth + gap, gap

        def flying(steps, depth, gap):
            return (steps < 100) & (depth < 10) & (gap > 1e-5)

        return b.while_loop(flying, advance, (integer(b, 0), real(b, 0), real(b, 1)))[:2]

    return b.vmap(trace)(directions, shapes)


def riccati_inputs(rng, size):
    dynamics = np.eye(12) + 0.05 * rng.standard_normal((12, 12))
    return dynamics, 0.3 * rng.standard_normal((12, 4)), 1 + rng.random((scaled(1500, size), 12))


@workload(riccati_inputs, tol=1e-7)
def riccati(b, dynamics, controls, penalties):
    """The gains of a linear-quadratic regulator with 12 states and 4 controls."""
    xp = b.np

    def step(value, penalty):
        reach = xp.matmul(controls.T, value)
        curvature = xp.eye(4, dtype=xp.float64) + xp.matmul(reach, controls)
        gain = xp.linalg.solve(curvature, xp.matmul(reach, dynamics))
        closed = dynamics - xp.matmul(controls, gain)
        value = xp.matmul(dynamics.T, xp.matmul(value, closed))
        return 0.5 * (value + value.T) + xp.eye(12, dtype=xp.float64) * penalty, gain

    return b.scan(step, xp.eye(12, dtype=xp.float64), penalties)


def pagerank_inputs(rng, size):
    degrees = rng.integers(1, 20, scaled(4000, size))
    sources = np.repeat(np.arange(len(degrees)), degrees).astype(np.int32)
    targets = (len(degrees) * rng.random(len(sources)) ** 2).astype(np.int32)
    return sources, targets, degrees.astype(np.float32)


@workload(pagerank_inputs, tol=1e-4)
def pagerank(b, sources, targets, degrees):
    """Fifty rounds of PageRank on a list of edges: a gather, then a scatter an edge at a time."""
    xp, n = b.np, degrees.shape[0]

    def deposit(received, edge):
        target, share = edge
        return put(b, received, target, get(b, received, target) + share), None

    def step(_, rank):
        shares = xp.take(rank / degrees, sources)
        return (0.15 / n + 0.85 * b.scan(deposit, xp.zeros_like(rank), (targets, shares))[0],)

    return count_up(b, 50, step, (xp.full_like(degrees, 1 / n),))


def gray_scott_inputs(rng, size):
    u, v = (level + weights(rng, 96, 96, scale=0.05) for level in (0.4, 0.25))
    return u, v, np.int64(scaled(400, size))


@workload(gray_scott_inputs, tol=1e-3)
def gray_scott(b, u, v, steps):
    """Two chemicals that react and diffuse on a 96 x 96 torus."""
    xp = b.np

    def laplacian(x):
        return sum(xp.roll(x, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * x

    def step(_, u, v):
        reaction = u * v * v
        du = 0.16 * laplacian(u) - reaction + 0.04 * (1 - u)
        return u + du, v + 0.08 * laplacian(v) + reaction - 0.098 * v

    return count_up(b, steps, step, (u, v))
