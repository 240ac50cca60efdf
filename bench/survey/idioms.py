"""28 familiar algorithms in other idioms, against the adapter of `workloads.py`.

python run.py -m survey/idioms.py
"""

import numpy as np
from common import get, integer, put, real, scaled, workload
from programs import count_up
from workloads import weights

HUGE = 1e30


def at(b, x, i, j):
    """x[i, j]"""
    return b.np.reshape(b.dynamic_slice(x, (i, j), (1, 1)), ())


def put_at(b, x, i, j, value):
    """x with x[i, j] = value"""
    return b.dynamic_update_slice(x, b.np.reshape(value, (1, 1)), (i, j))


def scramble(x):
    """A 32-bit integer hash."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def uniform(xp, counter):
    return (xp.astype(scramble(counter), xp.float64) + 0.5) / 2**32


def subsequence_inputs(rng, size):
    return rng.integers(0, 6, scaled(1201, size), np.int32), rng.integers(0, 6, 997, np.int32)


@workload(subsequence_inputs)
def common_subsequence(b, first, second):
    """The longest common subsequence: a full table filled cell by cell, then walked back."""
    xp, n, m = b.np, first.shape[0], second.shape[0]

    def fill_row(i, table):
        def cell(j, table):
            value = b.cond(
                get(b, first, i) == get(b, second, j),
                lambda: at(b, table, i, j) + 1,
                lambda: xp.maximum(at(b, table, i, j + 1), at(b, table, i + 1, j)),
            )
            return (put_at(b, table, i + 1, j + 1, value),)

        return count_up(b, m, cell, (table,))

    def back(i, j, used):
        same = get(b, first, i - 1) == get(b, second, j - 1)
        up = at(b, table, i - 1, j) >= at(b, table, i, j - 1)
        return (
            xp.where(same | up, i - 1, i),
            xp.where(same | ~up, j - 1, j),
            put(b, used, i - 1, same),
        )

    (table,) = count_up(b, n, fill_row, (xp.zeros((n + 1, m + 1), dtype=xp.int32),))
    init = integer(b, n), integer(b, m), xp.zeros((n,), dtype=xp.bool)
    *_, used = b.while_loop(lambda i, j, _: (i > 0) & (j > 0), back, init)
    return table[n, m], xp.astype(used, xp.int8)


def spelling_inputs(rng, size):
    return rng.integers(0, 8, (scaled(60, size), 19), np.int32), rng.integers(
        0, 8, (90, 23), np.int32
    )


@workload(spelling_inputs)
def edit_matrix(b, words, lexicon):
    """Edit distances of all pairs by nested vmap, with each row's prefix minimum by doubling."""
    xp, m = b.np, lexicon.shape[1]

    def distance(word, other):
        def fill_row(row, letter):
            changed = row[:-1] + xp.astype(other != letter, xp.int32)
            row, gap = xp.concat([row[:1] + 1, xp.minimum(changed, row[1:] + 1)]), 1
            while gap <= m:
                row = xp.concat([row[:gap], xp.minimum(row[gap:], row[:-gap] + gap)])
                gap *= 2
            return row, None

        return b.scan(fill_row, xp.arange(m + 1, dtype=xp.int32), word)[0][-1]

    return (b.vmap(lambda word: b.vmap(lambda other: distance(word, other))(lexicon))(words),)


def tagging_inputs(rng, size):
    sentences = rng.integers(0, 50, (scaled(500, size), 101), np.int32)
    return rng.standard_normal((7, 7)), rng.standard_normal((7, 50)), sentences


@workload(tagging_inputs)
def viterbi_tags(b, transition, emission, sentences):
    """Viterbi for 7 tags on a whole batch at once, with take_along_axis and 32-bit pointers."""
    xp = b.np

    def forward(score, words):
        paths = score[:, None, :] + transition[None, :, :]
        source = xp.argmax(paths, axis=2, keepdims=True)
        best = xp.take_along_axis(paths, source, axis=2)[:, :, 0]
        return best + xp.take(emission, words, axis=1).T, xp.astype(source[:, :, 0], xp.int32)

    def backward(tags, sources):
        return xp.take_along_axis(sources, tags[:, None], axis=1)[:, 0], tags

    start = xp.zeros((sentences.shape[0], 7), dtype=xp.float64)
    score, sources = b.scan(forward, start, sentences.T)
    last = xp.astype(xp.argmax(score, axis=1), xp.int32)
    _, tags = b.scan(backward, last, xp.flip(sources, axis=0))
    return xp.flip(tags, axis=0).T, xp.max(score, axis=1)


ROOM = 3001


def packing_inputs(rng, size):
    return tuple(rng.integers(1, top, scaled(1300, size), np.int32) for top in (60, 500))


@workload(packing_inputs)
def knapsack_items(b, sizes, values):
    """A knapsack's full table, written a row at a time by a gather, and the items to take."""
    xp, n = b.np, sizes.shape[0]
    capacity = xp.arange(ROOM, dtype=xp.int32)

    def consider(i, table):
        row, left = get(b, table, i), capacity - get(b, sizes, i)
        taken = xp.take(row, xp.maximum(left, 0)) + get(b, values, i)
        return (put(b, table, i + 1, xp.where(left >= 0, xp.maximum(row, taken), row)),)

    def choose(room, i):
        taken = at(b, table, i + 1, room) != at(b, table, i, room)
        return xp.where(taken, room - get(b, sizes, i), room), taken

    (table,) = count_up(b, n, consider, (xp.zeros((n + 1, ROOM), dtype=xp.int32),))
    _, taken = b.scan(choose, integer(b, ROOM - 1), xp.arange(n - 1, -1, -1))
    return table[-1, -1], xp.astype(xp.flip(taken), xp.int8)


def road_inputs(rng, size):
    return 0.01 + rng.random((83, 83)) ** 3, rng.integers(0, 83, scaled(200, size))


@workload(road_inputs)
def dense_dijkstra(b, lengths, origins):
    """vmap of Dijkstra on 83 towns, whose queue is an argmin over the unvisited."""
    xp, n = b.np, lengths.shape[0]
    towns = xp.arange(n)

    def visit(distance, parent, done):
        town = xp.argmin(xp.where(done, xp.inf, distance))
        through = get(b, distance, town) + get(b, lengths, town)
        closer = through < distance
        parent = xp.where(closer, xp.astype(town, xp.int32), parent)
        return xp.where(closer, through, distance), parent, done | (towns == town)

    def routes(origin):
        distance = xp.where(towns == origin, real(b, 0), HUGE)
        init = distance, xp.full((n,), -1, dtype=xp.int32), xp.zeros((n,), dtype=xp.bool)
        return b.while_loop(lambda d, p, done: ~xp.all(done), visit, init)[:2]

    return b.vmap(routes)(origins)


@workload(lambda rng, size: (rng.random((63, scaled(1000, size))).cumsum(axis=1),))
def heap_merge(b, runs):
    """Merges 63 sorted runs through a heap of (key, run, position) rows, swapping under cond."""
    xp, (k, n) = b.np, runs.shape
    padded = xp.concat([runs, xp.full((k, 1), HUGE, dtype=xp.float64)], axis=1)

    def sink(heap, i, _):
        least = i
        for child in (2 * i + 1, 2 * i + 2):
            smaller = at(b, heap, xp.minimum(child, k - 1), 0) < at(b, heap, least, 0)
            least = xp.where((child < k) & smaller, child, least)
        heap = b.cond(
            least != i,
            lambda: put(b, put(b, heap, i, get(b, heap, least)), least, get(b, heap, i)),
            lambda: heap,
        )
        return heap, least, least != i

    def pop(heap, _):
        run, position = xp.astype(heap[0, 1], xp.int64), xp.astype(heap[0, 2], xp.int64)
        top = xp.stack([at(b, padded, run, position + 1), heap[0, 1], heap[0, 2] + 1])
        init = put(b, heap, 0, top), integer(b, 0), xp.asarray(True)
        return b.while_loop(lambda heap, i, moved: moved, sink, init)[0], heap[0, 0]

    order = xp.argsort(runs[:, 0])
    columns = xp.take(runs[:, 0], order), xp.astype(order, xp.float64), xp.zeros_like(runs[:, 0])
    return (b.scan(pop, xp.stack(columns, axis=1), xp.arange(k * n))[1],)


def call_inputs(rng, size):
    n = scaled(80_000, size)
    return rng.exponential(1, n).cumsum(), rng.exponential(19, n)


@workload(call_inputs)
def call_centre(b, arrivals, durations):
    """Waits for 21 servers, whose free times are a sorted array with searchsorted insertion."""
    xp, slots = b.np, b.np.arange(21)

    def serve(free, call):
        arrival, duration = call
        start = xp.maximum(free[0], arrival)
        end = start + duration
        place = xp.searchsorted(free[1:], end[None])[0]
        free = xp.where(slots < place, xp.roll(free, -1), xp.where(slots == place, end, free))
        return free, start - arrival

    return b.scan(serve, xp.zeros((21,), dtype=xp.float64), (arrivals, durations))


def school_inputs(rng, size):
    seeds = rng.integers(0, 2**31, scaled(24, size), np.uint32)
    return rng.normal(1, 2, 9), rng.uniform(1, 2, 9), seeds


@workload(school_inputs, tol=1e-6)
def hmc_schools(b, effects, errors, seeds):
    """vmap of HMC on a hierarchical model, with hashed Box-Muller draws and random path lengths."""
    xp, n = b.np, effects.shape[0] + 2
    lanes = xp.arange(n, dtype=xp.uint32)

    def energy(q):
        misfit = (q[0] + xp.exp(0.3 * q[1]) * q[2:] - effects) / errors
        return 0.5 * (xp.sum(q**2) + xp.sum(misfit**2))

    def leapfrog(_, z):
        q = z[0, :] + 0.05 * z[1, :]
        p = z[1, :] - 0.1 * b.grad(energy)(q)
        return (xp.stack([q + 0.05 * p, p]),)

    def draw(q, key):
        radius = xp.sqrt(-2 * xp.log(uniform(xp, key + lanes)))
        p = radius * xp.cos(2 * xp.pi * uniform(xp, key + 16 + lanes))
        steps = xp.astype(5 + scramble(key + 32) % 11, xp.int64)
        (z,) = count_up(b, steps, leapfrog, (xp.stack([q, p]),))
        gain = energy(q) - energy(z[0, :]) + 0.5 * xp.sum(p**2 - z[1, :] ** 2)
        q = xp.where(xp.log(uniform(xp, key + 33)) < gain, z[0, :], q)
        return q, q

    def chain(seed):
        keys = seed + 64 * xp.arange(150, dtype=xp.uint32)
        return xp.mean(b.scan(draw, xp.zeros((n,), dtype=xp.float64), keys)[1], axis=0)

    return (b.vmap(chain)(seeds),)


def topic_inputs(rng, size):
    documents, words, topics = (rng.integers(0, top, 5000, np.int32) for top in (45, 300, 13))
    by_document, by_word = np.zeros((45, 13), np.int32), np.zeros((300, 13), np.int32)
    np.add.at(by_document, (documents, topics), 1)
    np.add.at(by_word, (words, topics), 1)
    return documents, words, topics, by_document, by_word, rng.random((scaled(12, size), 5000))


@workload(topic_inputs)
def topic_gibbs(b, documents, words, topics, by_document, by_word, uniforms):
    """Collapsed Gibbs sampling of 13 topics, with one-hot updates of 32-bit counts."""
    xp = b.np

    def one_hot(topic):
        return xp.astype(xp.arange(13) == topic, xp.int32)

    def resample(counts, token):
        (by_document, by_word, totals), (document, word, topic, u) = counts, token
        rows = get(b, by_document, document), get(b, by_word, word), totals
        d, w, t = (row - one_hot(topic) for row in rows)
        mass = xp.cumulative_sum((d + 0.5) * (w + 0.1) / (t + 30.0))
        topic = xp.astype(xp.argmax(xp.astype(mass >= u * mass[-1], xp.int32)), xp.int32)
        d, w, t = (row + one_hot(topic) for row in (d, w, t))
        return (put(b, by_document, document, d), put(b, by_word, word, w), t), topic

    def sweep(state, uniforms):
        return b.scan(resample, state[0], (documents, words, state[1], uniforms)), None

    counts = by_document, by_word, xp.sum(by_word, axis=0, dtype=xp.int32)
    (counts, topics), _ = b.scan(sweep, (counts, topics), uniforms)
    return counts[1], topics


def cloud_inputs(rng, size):
    return weights(rng, scaled(12, size), 23, 3), weights(rng, scaled(12, size), 37, 3)


@workload(cloud_inputs, tol=1e-3)
def log_sinkhorn(b, sources, targets):
    """vmap of 40 log-domain Sinkhorn rounds between clouds of 23 and 37 points, in float32."""
    xp = b.np

    def softmin(x, axis):
        least = xp.min(x, axis=axis, keepdims=True)
        return least - 0.5 * xp.log(xp.mean(xp.exp((least - x) / 0.5), axis=axis, keepdims=True))

    def divergence(x, y):
        cost = xp.linalg.vector_norm(x[:, None, :] - y[None, :, :], axis=-1)

        def update(_, f, g):
            f = softmin(cost - g, 1)
            return f, softmin(cost - f, 0)

        f, g = count_up(b, 40, update, (xp.zeros_like(cost[:, :1]), xp.zeros_like(cost[:1, :])))
        return xp.mean(f) + xp.mean(g)

    return (b.vmap(divergence)(sources, targets),)


def policy_inputs(rng, size):
    rewards = rng.standard_normal((scaled(60, size), 29, 5))
    return rng.dirichlet(np.full(29, 0.1), (29, 5)), rewards


@workload(policy_inputs, tol=1e-8)
def policy_iteration(b, transitions, rewards):
    """vmap of policy iteration on 29 states, with a linear solve until the policy holds."""
    xp, n = b.np, transitions.shape[0]

    def plan(reward):
        def improve(policy, value, _):
            moves = xp.take_along_axis(transitions, policy[:, None, None], axis=1)[:, 0, :]
            gains = xp.take_along_axis(reward, policy[:, None], axis=1)[:, 0]
            value = xp.linalg.solve(xp.eye(n, dtype=xp.float64) - 0.95 * moves, gains)
            new = xp.argmax(reward + 0.95 * xp.tensordot(transitions, value, axes=1), axis=1)
            return new, value, xp.any(new != policy)

        init = xp.zeros((n,), dtype=xp.int64), xp.zeros((n,), dtype=xp.float64), xp.asarray(True)
        return b.while_loop(lambda p, v, changed: changed, improve, init)[:2]

    return b.vmap(plan)(rewards)


def savings_inputs(rng, size):
    assets = np.linspace(0, 1, scaled(201, size)) ** 2 * 30
    return assets, np.linspace(0.5, 2, 7), rng.dirichlet(np.ones(7), 7)


@workload(savings_inputs, tol=1e-6)
def savings_policy(b, assets, incomes, chances):
    """The endogenous grid method: a fixed point of interpolation by searchsorted."""
    xp, n = b.np, assets.shape[0]
    cash = 1.03 * assets[None, :] + incomes[:, None]

    def interpolate(x, knots, values):
        i = xp.clip(xp.searchsorted(knots, x), 1, n - 1)
        x0, x1, y0, y1 = (xp.take(a, j) for a in (knots, values) for j in (i - 1, i))
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    def update(spending, _):
        today = (0.96 * 1.03 * (chances @ spending**-2.0)) ** -0.5
        new = xp.minimum(b.vmap(interpolate)(cash, today + assets, today), cash)
        return new, xp.max(xp.abs(new - spending))

    return b.while_loop(lambda _, change: change > 1e-9, update, (cash, real(b, 1)))[:1]


def mixture_inputs(rng, size):
    centres, n = 2 * rng.standard_normal((5, 3)), scaled(1001, size)
    return centres[np.arange(n) % 5] + rng.standard_normal((n, 3)), centres


@workload(mixture_inputs, tol=1e-7)
def gaussian_mixture(b, points, means):
    """Thirty rounds of EM for five full Gaussians in 3-D, with cholesky and inv in the loop."""
    xp, eye = b.np, b.np.eye(3, dtype=b.np.float64)

    def update(_, shares, means, covs):
        low = xp.linalg.cholesky(covs)
        white = (points[None, :, :] - means[:, None, :]) @ xp.linalg.inv(low).mT
        offset = xp.log(shares) - xp.sum(xp.log(xp.linalg.diagonal(low)), axis=1)
        log_p = offset[:, None] - 0.5 * xp.sum(white**2, axis=2)
        p = xp.exp(log_p - xp.max(log_p, axis=0))
        p = p / xp.sum(p, axis=0)
        mass = xp.sum(p, axis=1)
        means = p @ points / mass[:, None]
        gaps = points[None, :, :] - means[:, None, :]
        outer = p[:, :, None, None] * gaps[:, :, :, None] * gaps[:, :, None, :]
        return (
            mass / points.shape[0],
            means,
            xp.sum(outer, axis=1) / mass[:, None, None] + 1e-3 * eye,
        )

    init = xp.full((5,), 0.2, dtype=xp.float64), means, xp.broadcast_to(eye, (5, 3, 3))
    return count_up(b, 30, update, init)


def planet_inputs(rng, size):
    return rng.standard_normal((2, 7, 3)), 0.5 + rng.random(7), np.full(scaled(8000, size), 2e-4)


@workload(planet_inputs, tol=1e-6)
def planets_grad(b, start, masses, steps):
    """The gradient of seven bodies' final spread for their stacked positions and velocities."""
    xp = b.np

    def step(state, dt):
        x, v = xp.unstack(state)
        gaps = x[None, :, :] - x[:, None, :]
        strength = masses * (xp.vecdot(gaps, gaps) + 0.2) ** -1.5
        v = v + dt * xp.sum(strength[..., None] * gaps, axis=1)
        return xp.stack([x + dt * v, v]), None

    return (b.grad(lambda start: xp.sum(b.scan(step, start, steps)[0][0, ...] ** 2))(start),)


def tridiagonal_inputs(rng, size):
    lower, diagonal, upper, rhs = rng.uniform(-1, 1, (4, scaled(2000, size), 63))
    lower[:, 0] = upper[:, -1] = 0
    return lower, diagonal + 3.5, upper, rhs


@workload(tridiagonal_inputs)
def cyclic_reduction(b, lower, diagonal, upper, rhs):
    """vmap of parallel cyclic reduction on 63 unknowns, with a stride that doubles in a loop."""
    xp, n = b.np, rhs.shape[1]
    index = xp.arange(n)

    def halve(stride, a, d, c, r):
        before, after = xp.maximum(index - stride, 0), xp.minimum(index + stride, n - 1)
        p, q = -a / xp.take(d, before), -c / xp.take(d, after)
        d = d + p * xp.take(c, before) + q * xp.take(a, after)
        r = r + p * xp.take(r, before) + q * xp.take(r, after)
        return 2 * stride, p * xp.take(a, before), d, q * xp.take(c, after), r

    def solve(*system):
        _, _, d, _, r = b.while_loop(lambda stride, *_: stride < n, halve, (integer(b, 1), *system))
        return r / d

    return (b.vmap(solve)(lower, diagonal, upper, rhs),)


@workload(lambda rng, size: (2.5 + rng.random(97), rng.standard_normal((scaled(2000, size), 97))))
def thomas_grad(b, diagonal, loads):
    """The gradient for a diagonal through Thomas solves that update their arrays in place."""
    xp, n = b.np, diagonal.shape[0]

    def eliminate(state, i):
        d, r = state
        factor = 1 / get(b, d, i - 1)
        d = put(b, d, i, get(b, d, i) - factor)
        return (d, put(b, r, i, get(b, r, i) + factor * get(b, r, i - 1))), None

    def loss(diagonal):
        def solve(total, load):
            (d, r), _ = b.scan(eliminate, (diagonal, load), xp.arange(1, n))

            def substitute(x, i):
                return put(b, x, i, (get(b, x, i) + get(b, x, i + 1)) / get(b, d, i)), None

            x, _ = b.scan(substitute, put(b, r, n - 1, r[-1] / d[-1]), xp.arange(n - 2, -1, -1))
            return total + xp.sum(x**2), None

        return b.scan(solve, real(b, 0), loads)[0]

    return (b.grad(loss)(diagonal),)


def plate_inputs(rng, size):
    steps = scaled(1000, size)
    return rng.uniform(0.1, 0.2, (31, 45)), rng.integers(1, 29, (steps, 2)), rng.random(steps)


@workload(plate_inputs, tol=1e-8)
def heat_plate_grad(b, conductivity, spots, readings):
    """The gradient for a plate's conductivity, with a moving torch and one thermometer."""
    xp = b.np

    def loss(conductivity):
        def step(u, x):
            spot, reading = x
            corner = spot[0], spot[1]
            u = b.dynamic_update_slice(u, b.dynamic_slice(u, corner, (3, 3)) + 1, corner)
            curvature = xp.diff(u[:, 1:-1], axis=0, n=2) + xp.diff(u[1:-1, :], axis=1, n=2)
            u = b.dynamic_update_slice(u, u[1:-1, 1:-1] + conductivity * curvature, (1, 1))
            return u, (u[16, 23] - reading) ** 2

        return xp.sum(b.scan(step, xp.zeros((33, 47), dtype=xp.float64), (spots, readings))[1])

    return (b.grad(loss)(conductivity),)


def smoother_inputs(rng, size):
    motion = 0.95 * np.linalg.qr(rng.standard_normal((5, 5)))[0]
    return motion, rng.standard_normal((2, 5)), rng.standard_normal((scaled(5000, size), 2))


@workload(smoother_inputs, tol=1e-8)
def rts_smoother(b, motion, sensors, readings):
    """A Kalman filter with inv and a Rauch-Tung-Striebel pass with solve, on five states."""
    xp, eye = b.np, b.np.eye(5, dtype=b.np.float64)

    def forward(prior, reading):
        mean, cov = prior
        innovation = sensors @ cov @ sensors.T + xp.eye(2, dtype=xp.float64)
        gain = cov @ sensors.T @ xp.linalg.inv(innovation)
        mean, cov = mean + gain @ (reading - sensors @ mean), cov - gain @ innovation @ gain.T
        cov = (cov + cov.T) / 2
        prior = motion @ mean, motion @ cov @ motion.T + 0.1 * eye
        return prior, (mean, cov, *prior)

    def backward(later, x):
        mean, cov, next_mean, next_cov = x
        gain = xp.linalg.solve(next_cov, motion @ cov).T
        mean, cov = (
            mean + gain @ (later[0] - next_mean),
            cov + gain @ (later[1] - next_cov) @ gain.T,
        )
        return (mean, cov), (mean, xp.linalg.trace(cov))

    last, history = b.scan(forward, (xp.zeros((5,), dtype=xp.float64), eye), readings)
    _, smoothed = b.scan(backward, last, tuple(xp.flip(x, axis=0) for x in history))
    return tuple(xp.flip(x, axis=0) for x in smoothed)


def ensemble_inputs(rng, size):
    return weights(rng, 6, 3, 19, 24, scale=0.2), weights(rng, scaled(11, size), 100, 5)


@workload(ensemble_inputs, tol=1e-4)
def gru_ensemble(b, models, sequences):
    """Nested vmap of six 19-unit GRUs, each with its own stacked weights, over sequences."""
    xp = b.np

    def encode(w, sequence):
        def step(h, x):
            gates = 0.5 + 0.5 * xp.tanh(0.5 * xp.tensordot(w[:2, ...], xp.concat([h, x]), axes=1))
            reset, update = xp.unstack(gates)
            return h + update * (xp.tanh(w[2, ...] @ xp.concat([reset * h, x])) - h), None

        return b.scan(step, xp.zeros((19,), dtype=xp.float32), sequence)[0]

    return (b.vmap(lambda w: b.vmap(lambda sequence: encode(w, sequence))(sequences))(models),)


def nucleus_inputs(rng, size):
    seeds = rng.integers(0, 2**31, scaled(10, size), np.uint32)
    return rng.standard_normal((67, 27)), 0.5 * rng.standard_normal((27, 67)), seeds


@workload(nucleus_inputs)
def nucleus_decode(b, embed, unembed, seeds):
    """vmap of top-p sampling over 67 tokens, with a penalty on those already seen."""
    xp, vocabulary = b.np, embed.shape[0]

    def step(state, key):
        h, token, seen = state
        h = xp.tanh(0.5 * xp.roll(h, 1) + get(b, embed, token))
        logits = h @ unembed - xp.where(seen, real(b, 1.5), 0.0)
        order = xp.argsort(logits, descending=True)
        ranked = xp.take(logits, order)
        mass = xp.cumulative_sum(xp.exp(ranked - ranked[0]))
        kept = get(b, mass, xp.count_nonzero(mass < 0.9 * mass[-1]))
        token = get(b, order, xp.searchsorted(mass, (uniform(xp, key) * kept)[None])[0])
        return (h, token, seen | (xp.arange(vocabulary) == token)), token

    def generate(seed):
        init = xp.zeros_like(embed[0, :]), integer(b, 0), xp.zeros((vocabulary,), dtype=xp.bool)
        return b.scan(step, init, seed + xp.arange(100, dtype=xp.uint32))[1]

    return (b.vmap(generate)(seeds),)


@workload(lambda rng, size: tuple(rng.standard_normal((2, scaled(60_000, size)))), tol=1e-7)
def pendulum_hessian(b, torques, direction):
    """grad of grad: a Hessian-vector product of a damped pendulum's cost for its torques."""
    xp = b.np

    def step(state, torque):
        angle, speed = state
        speed = 0.98 * speed + 0.05 * (torque - xp.sin(angle))
        return (angle + 0.05 * speed, speed), 1 - xp.cos(angle) + 0.1 * torque**2

    def cost(torques):
        return xp.sum(b.scan(step, (real(b, 1), real(b, 0)), torques)[1])

    return (b.grad(lambda torques: xp.vecdot(b.grad(cost)(torques), direction))(torques),)


@workload(lambda rng, size: (rng.uniform(1, 3, scaled(21, size)), rng.uniform(-3, 3, 27)), tol=1e-6)
def double_pendulums(b, firsts, seconds):
    """Nested vmap of the steps until a double pendulum flips, with a long tuple as its state."""
    xp, dt = b.np, 0.01

    def step(n, x, y, u, v, fastest, travelled):
        s, c = xp.sin(x - y), xp.cos(x - y)
        f, g = -s * v**2 - 19.6 * xp.sin(x), s * u**2 - 9.8 * xp.sin(y)
        u, v = u + dt * (f - c * g) / (2 - c**2), v + dt * (2 * g - c * f) / (2 - c**2)
        fastest, travelled = xp.maximum(fastest, xp.abs(v)), travelled + dt * xp.abs(u)
        return n + 1, x + dt * u, y + dt * v, u, v, fastest, travelled

    def swing(x, y):
        init = xp.asarray(0, dtype=xp.int32), x, y, *[real(b, 0)] * 4
        n, *rest = b.while_loop(lambda n, x, y, *_: (n < 250) & (xp.abs(y) < xp.pi), step, init)
        return n, *rest[-2:]

    return b.vmap(lambda x: b.vmap(lambda y: swing(x, y))(seconds))(firsts)


def life_inputs(rng, size):
    return rng.random((45, 71)) < 0.35, np.int64(scaled(3000, size))


@workload(life_inputs)
def life(b, board, generations):
    """Conway's Life on a boolean torus, with 32-bit counts of each cell's living generations."""
    xp = b.np

    def step(_, board, ages):
        cells = xp.astype(board, xp.uint8)
        columns = cells + xp.roll(cells, 1, axis=0) + xp.roll(cells, -1, axis=0)
        block = columns + xp.roll(columns, 1, axis=1) + xp.roll(columns, -1, axis=1)
        board = (block == 3) | (board & (block == 4))
        return board, ages + xp.astype(board, xp.uint32)

    board, ages = count_up(b, generations, step, (board, xp.zeros(board.shape, dtype=xp.uint32)))
    return xp.astype(board, xp.int8), ages


def block_inputs(rng, size):
    blocks = rng.uniform(-1, 1, (scaled(30_000, size), 3, 3, 3))
    blocks[:, 1] += 10 * np.eye(3)
    return blocks, rng.standard_normal((len(blocks), 3, 1))


@workload(block_inputs)
def block_thomas(b, blocks, rhs):
    """A block-tridiagonal system of 3 x 3 blocks, with one augmented solve a row."""
    xp = b.np

    def eliminate(above, x):
        (lower, middle, upper), r = xp.unstack(x[0]), x[1]
        carried = lower @ above
        row = xp.linalg.solve(
            middle - carried[:, :3], xp.concat([upper, r - carried[:, 3:]], axis=1)
        )
        return row, row

    def substitute(below, row):
        x = row[:, 3] - row[:, :3] @ below
        return x, x

    _, rows = b.scan(eliminate, xp.zeros((3, 4), dtype=xp.float64), (blocks, rhs))
    _, x = b.scan(substitute, xp.zeros((3,), dtype=xp.float64), xp.flip(rows, axis=0))
    return (xp.flip(x, axis=0),)


def oscillator_inputs(rng, size):
    return rng.random((17, 17)) / 8, rng.uniform(-2, 2, 17), weights(rng, scaled(800, size), 17)


@workload(oscillator_inputs, tol=1e-7)
def kuramoto_grad(b, coupling, phases, kicks):
    """The gradient of 17 noisy oscillators' mean synchrony for their coupling matrix."""
    xp = b.np

    def synchrony(coupling):
        def step(theta, kick):
            pull = xp.sum(coupling * xp.sin(theta[None, :] - theta[:, None]), axis=1)
            theta = theta + 0.05 * (pull + kick)
            return theta, theta

        _, path = b.scan(step, phases, kicks)
        return xp.mean(xp.mean(xp.cos(path), axis=1) ** 2 + xp.mean(xp.sin(path), axis=1) ** 2)

    return (b.grad(synchrony)(coupling),)


@workload(lambda rng, size: (rng.random((scaled(1000, size), 14, 3, 14)), rng.random((3, 3))))
def tensor_train(b, cores, operator):
    """An operator's log expectation in a matrix product state, by tensordot along the chain."""
    xp = b.np

    def absorb(edge, core):
        half = xp.tensordot(edge, core, axes=([1], [0]))
        half = xp.tensordot(half, operator, axes=([1], [1]))
        edge = xp.tensordot(core, half, axes=([0, 1], [0, 2]))
        norm = xp.linalg.matrix_norm(edge)
        return edge / norm, xp.log(norm)

    edge, logs = b.scan(absorb, xp.eye(14, dtype=xp.float64), cores)
    return edge, xp.sum(logs)


@workload(lambda rng, size: (rng.standard_normal((scaled(400, size), 99)),))
def codebooks(b, rows):
    """vmap of 1-D k-means with six levels, by sort, prefix sums and searchsorted until settled."""
    xp, n = b.np, rows.shape[1]

    def fit(row):
        ordered = xp.sort(row)
        sums = xp.cumulative_sum(ordered, include_initial=True)

        def update(levels, _):
            cuts = xp.searchsorted(ordered, (levels[:-1] + levels[1:]) / 2)
            cuts = xp.concat([xp.asarray([0]), cuts, xp.asarray([n])])
            counts = xp.diff(cuts)
            new = xp.diff(xp.take(sums, cuts)) / xp.maximum(counts, 1)
            new = xp.where(counts > 0, new, levels)
            return new, xp.any(xp.abs(new - levels) > 1e-12)

        levels, _ = b.while_loop(lambda _, moved: moved, update, (ordered[8::16], xp.asarray(True)))
        return levels, xp.astype(xp.argmin(xp.abs(row[:, None] - levels), axis=1), xp.int32)

    return b.vmap(fit)(rows)


def tour_inputs(rng, size):
    towns = rng.random((53, 2))
    distances = (1000 * np.linalg.norm(towns[:, None] - towns, axis=2)).astype(np.int32)
    return distances, np.geomspace(200, 5, scaled(150_000, size))


@workload(tour_inputs)
def tour_annealing(b, distances, temperatures):
    """Simulated annealing of a 53-town tour by hashed 2-opt moves, reversed under cond."""
    xp, n = b.np, distances.shape[0]
    places = xp.arange(n, dtype=xp.int32)

    def move(state, temperature):
        tour, key = state
        first, second = (xp.astype(scramble(key + k) % n, xp.int32) for k in range(2))
        i, j = xp.minimum(first, second), xp.maximum(first, second)
        p, q, r, s = (get(b, tour, k % n) for k in (i, i + 1, j, j + 1))
        added = at(b, distances, p, r) + at(b, distances, q, s)
        change = added - at(b, distances, p, q) - at(b, distances, r, s)
        tour = b.cond(
            change < -temperature * xp.log(uniform(xp, key + 2)),
            lambda: xp.take(
                tour, xp.where((places > i) & (places <= j), i + 1 + j - places, places)
            ),
            lambda: tour,
        )
        return (tour, key + 3), None

    return b.scan(move, (places, xp.asarray(1, dtype=xp.uint32)), temperatures)[0][:1]
