"""24 relatives of the workloads and the classics, against the adapter of `workloads.py`.

python run.py -m survey/cousins.py
"""

import numpy as np
from common import get, integer, put, real, scaled, workload
from programs import count_up
from workloads import weights

MODULUS = 2**31 - 1
HUGE = 1e30


def entry(b, x, i, j):
    """x[i, j]"""
    return b.dynamic_slice(x, (i, j), (1, 1))[0, 0]


def put_entry(b, x, i, j, value):
    """x with x[i, j] = value"""
    return b.dynamic_update_slice(x, b.np.reshape(value, (1, 1)), (i, j))


def logsumexp(xp, x, axis):
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.squeeze(top, axis=axis) + xp.log(xp.sum(xp.exp(x - top), axis=axis))


def alignment_inputs(rng, size):
    return rng.integers(0, 4, 2000, np.int32), rng.integers(0, 4, scaled(6000, size), np.int32)


@workload(alignment_inputs)
def smith_waterman(b, query, text):
    """The best local alignment score ending at each letter of the query, by anti-diagonals."""
    xp, n, m = b.np, query.shape[0], text.shape[0]
    zero = xp.zeros_like(query)
    backwards = xp.concat([zero - 1, xp.flip(text, axis=0), zero - 1])

    def shift(x):
        return xp.concat([zero[:1], x[:-1]])

    def diagonal(d, older, last, best):
        letters = b.dynamic_slice(backwards, (n + m - 1 - d,), (n,))
        paired = xp.where(letters == query, shift(older) + 2, shift(older) - 3)
        score = xp.maximum(xp.maximum(paired, 0), xp.maximum(last, shift(last)) - 4)
        score = xp.where(letters >= 0, score, 0)
        return last, score, xp.maximum(best, score)

    return (count_up(b, n + m - 1, diagonal, (zero, zero, zero))[2],)


def ctc_inputs(rng, size):
    states = np.zeros(121, np.int64)  # labels with blanks between them
    states[1::2] = rng.integers(1, 32, 60)
    return rng.standard_normal((scaled(800, size), 32)), states


@workload(ctc_inputs, tol=1e-7)
def ctc_grad(b, logits, states):
    """The gradient of the CTC loss of 60 labels with respect to the logits, in log space."""
    xp = b.np
    never, position = xp.full((2,), -HUGE, dtype=xp.float64), xp.arange(states.shape[0])
    may_skip = (position >= 2) & (states != xp.roll(states, 2))

    def step(alpha, log_p):
        padded = xp.concat([never, alpha])
        paths = xp.stack([alpha, padded[1:-1], xp.where(may_skip, padded[:-2], -HUGE)])
        return logsumexp(xp, paths, 0) + xp.take(log_p, states), None

    def loss(logits):
        start = xp.where(position == 0, real(b, 0), -HUGE)
        alpha, _ = b.scan(step, start, logits - logsumexp(xp, logits, 1)[:, None])
        return -logsumexp(xp, alpha[-2:], 0)

    return (b.grad(loss)(logits),)


@workload(lambda rng, size: (rng.integers(2, 100, scaled(250, size ** (1 / 3)) + 1),))
def matrix_chain(b, dims):
    """The fewest multiplications for every run of a chain of matrices."""
    xp, n = b.np, dims.shape[0] - 1

    def fill_span(shorter, cost):
        span = shorter + 1

        def fill_cell(i, cost):
            j = i + span
            ends = get(b, dims, i) * get(b, dims, j + 1)

            def split(k, best):
                parts = entry(b, cost, i, k) + entry(b, cost, k + 1, j)
                return k + 1, xp.minimum(best, parts + ends * get(b, dims, k + 1))

            _, best = b.while_loop(lambda k, _: k < j, split, (i, integer(b, 2**62)))
            return (put_entry(b, cost, i, j, best),)

        return count_up(b, n - span, fill_cell, (cost,))

    return count_up(b, n - 1, fill_span, (xp.zeros((n, n), dtype=xp.int64),))


def maze_inputs(rng, size):
    free = rng.random((scaled(400, size) + 8, 400)) < 0.75
    free[:8, :8] = True
    return (np.pad(free, 1),)


@workload(maze_inputs)
def maze_bfs(b, free):
    """Steps from a corner to each cell of a walled maze, or -1, with a first-in first-out queue."""
    xp, (rows, columns) = b.np, free.shape
    passable, start = xp.reshape(free, (-1,)), columns + 1

    def visit(cell, steps, tail, queue, distance):
        return b.cond(
            get(b, passable, cell) & (get(b, distance, cell) < 0),
            lambda: (tail + 1, put(b, queue, tail, cell), put(b, distance, cell, steps)),
            lambda: (tail, queue, distance),
        )

    def expand(head, tail, queue, distance):
        cell, state = get(b, queue, head), (tail, queue, distance)
        steps = get(b, distance, cell) + 1
        for offset in (-columns, -1, 1, columns):
            state = visit(cell + offset, steps, *state)
        return head + 1, *state

    queue = xp.full((rows * columns,), start, dtype=xp.int64)
    distance = xp.full((rows * columns,), -1, dtype=xp.int32)
    distance = put(b, distance, start, xp.asarray(0, dtype=xp.int32))
    init = integer(b, 0), integer(b, 1), queue, distance
    distance = b.while_loop(lambda head, tail, *_: head < tail, expand, init)[3]
    return (xp.reshape(distance, free.shape),)


def union_inputs(rng, size):
    n = scaled(80_000, size)
    return np.arange(n), rng.integers(0, n, (2 * n, 2))


@workload(union_inputs)
def union_find(b, nodes, edges):
    """Union by size with path halving, and the number of components after each edge."""
    xp = b.np

    def find(parent, x):
        def halve(parent, x):
            grandparent = get(b, parent, get(b, parent, x))
            return put(b, parent, x, grandparent), grandparent

        return b.while_loop(lambda parent, x: get(b, parent, x) != x, halve, (parent, x))

    def join(state, edge):
        parent, sizes, count = state
        parent, x = find(parent, edge[0])
        parent, y = find(parent, edge[1])

        def link():
            swap = get(b, sizes, x) < get(b, sizes, y)
            big, small = xp.where(swap, y, x), xp.where(swap, x, y)
            total = get(b, sizes, x) + get(b, sizes, y)
            return put(b, parent, small, big), put(b, sizes, big, total), count - 1

        state = b.cond(x != y, link, lambda: (parent, sizes, count))
        return state, state[2]

    init = nodes, xp.ones_like(nodes), integer(b, nodes.shape[0])
    (parent, *_), counts = b.scan(join, init, edges)
    return parent, counts


@workload(
    lambda rng, size: (rng.integers(1, MODULUS, 64), rng.exponential(1, (64, scaled(600, size)))),
    tol=1e-7,
)
def slice_sampler(b, seeds, drops):
    """vmap of slice sampling in a double well, with stepping out and shrinkage."""
    xp, width = b.np, 0.5

    def log_density(x):
        return 0.3 * x - (x * x - 1) ** 2

    def uniform(seed):
        seed = seed * 48271 % MODULUS
        return seed, xp.astype(seed, xp.float64) / MODULUS

    def draw(state, drop):
        x, seed = state
        level = log_density(x) - drop

        def step_out(edge, by):
            return b.while_loop(lambda e: log_density(e) > level, lambda e: (e + by,), (edge,))[0]

        def propose(left, right, seed):
            seed, u = uniform(seed)
            return left + u * (right - left), left, right, seed

        def shrink(y, left, right, seed):
            return propose(xp.where(y < x, y, left), xp.where(y < x, right, y), seed)

        seed, u = uniform(seed)
        left = x - width * u
        first = propose(step_out(left, -width), step_out(left + width, width), seed)
        y, *_, seed = b.while_loop(lambda y, *_: log_density(y) < level, shrink, first)
        return (y, seed), y

    return (b.vmap(lambda seed, drops: b.scan(draw, (real(b, 0), seed), drops)[1])(seeds, drops),)


def bellman_inputs(rng, size):
    n = scaled(64, size**0.5)
    return rng.standard_normal((n, 6)), rng.dirichlet(np.full(n, 0.2), (n, 6))


@workload(bellman_inputs, tol=1e-6, bound=lambda size: 500)
def bellman_grad(b, rewards, transitions):
    """The gradient for the rewards through soft value iteration, run until it settles."""
    xp = b.np

    def loss(rewards):
        def backup(value, _):
            new = logsumexp(xp, rewards + 0.95 * (transitions @ value), 1)
            return new, xp.max(xp.abs(new - value))

        init = xp.zeros_like(rewards[:, 0]), real(b, 1)
        return xp.sum(b.while_loop(lambda _, change: change > 1e-8, backup, init)[0] ** 2)

    return (b.grad(loss)(rewards),)


BOX = 6.0


def lennard_jones_inputs(rng, size):
    lattice = BOX / 5 * np.indices((5, 5, 5)).reshape(3, -1).T.copy()
    return lattice, 0.5 * rng.standard_normal(lattice.shape), np.int64(scaled(150, size))


@workload(lennard_jones_inputs, tol=1e-6)
def lennard_jones(b, position, velocity, steps):
    """Velocity Verlet for 125 atoms in a periodic box, with a cutoff."""
    xp, dt = b.np, 0.001

    def force(x):
        apart = x[:, None, :] - x[None, :, :]
        apart = apart - BOX * xp.round(apart / BOX)
        r2 = xp.sum(apart * apart, axis=-1)
        near = (r2 > 0) & (r2 < 6.25)
        inverse = xp.where(near, 1 / xp.where(near, r2, 1.0), 0.0)
        sixth = inverse**3
        return xp.sum((24 * inverse * sixth * (2 * sixth - 1))[:, :, None] * apart, axis=1)

    def step(_, x, v, f):
        v = v + dt / 2 * f
        x = x + dt * v
        f = force(x)
        return x, v + dt / 2 * f, f

    return count_up(b, steps, step, (position, velocity, force(position)))[:2]


def wave_inputs(rng, size):
    courant = rng.uniform(0.1, 0.3, (40, 40, 64)).astype(np.float32)
    return np.pad(weights(rng, 40, 40, 64), 1), courant, np.int64(scaled(60, size))


@workload(wave_inputs, tol=1e-3)
def wave_3d(b, u, courant, steps):
    """Leapfrog steps of the wave equation in an uneven 3-D medium with fixed walls."""

    def step(_, old, u):
        inner = u[1:-1, 1:-1, 1:-1]
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        around = around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        new = 2 * inner - old[1:-1, 1:-1, 1:-1] + courant * (around - 6 * inner)
        return u, b.dynamic_update_slice(old, new, (1, 1, 1))

    return (count_up(b, steps, step, (u, u))[1],)


def network_inputs(rng, size):
    events = scaled(80_000, size)
    return rng.random(12), rng.integers(0, 12, events), rng.exponential(1, (events, 2))


@workload(network_inputs)
def queue_network(b, clocks, routes, services):
    """An event simulation of 24 jobs among 12 stations, and each station's mean queue length."""
    xp = b.np

    def event(state, x):
        (before, clocks, jobs, area), (target, service) = state, x
        source = xp.argmin(clocks)
        now, left = get(b, clocks, source), get(b, jobs, source) - 1
        area = area + (now - before) * xp.astype(jobs, xp.float64)
        jobs = put(b, jobs, source, left)
        clocks = put(b, clocks, source, xp.where(left > 0, now + service[0], HUGE))
        waiting = get(b, jobs, target)
        clocks = b.cond(
            waiting == 0, lambda: put(b, clocks, target, now + service[1]), lambda: clocks
        )
        return (now, clocks, put(b, jobs, target, waiting + 1), area), None

    init = real(b, 0), clocks, xp.full(clocks.shape, 2, dtype=xp.int64), xp.zeros_like(clocks)
    (now, _, jobs, area), _ = b.scan(event, init, (routes, services))
    return area / now, jobs


def pentadiagonal_inputs(rng, size):
    bands = rng.uniform(-1, 1, (scaled(800, size), 200, 5))
    bands[:, :, 2] += 6
    return bands, rng.standard_normal(bands.shape[:2])


@workload(pentadiagonal_inputs)
def pentadiagonal(b, bands, rhs):
    """vmap of a pentadiagonal solver: one scan eliminates, and another substitutes back."""
    xp = b.np

    def eliminate(state, x):
        (older, last), (row, value) = state, x
        lower = row[1] - row[0] * older[0]
        pivot = row[2] - row[0] * older[1] - lower * last[0]
        value = value - row[0] * older[2] - lower * last[2]
        new = xp.stack([row[3] - lower * last[1], row[4], value]) / pivot
        return (last, new), new

    def substitute(state, row):
        x = row[2] - row[0] * state[0] - row[1] * state[1]
        return (x, state[0]), x

    def solve(bands, rhs):
        zero = xp.zeros((3,), dtype=xp.float64)
        _, rows = b.scan(eliminate, (zero, zero), (bands, rhs))
        _, x = b.scan(substitute, (real(b, 0), real(b, 0)), xp.flip(rows, axis=0))
        return xp.flip(x, axis=0)

    return (b.vmap(solve)(bands, rhs),)


@workload(lambda rng, size: (rng.standard_normal((scaled(80, size) + 2, 82)),))
def gauss_seidel(b, source):
    """Over-relaxed Gauss-Seidel in place, a cell at a time, until the changes are small."""
    xp, (rows, columns) = b.np, source.shape

    def relax_row(i, u, change):
        def relax(j, u, change):
            patch = b.dynamic_slice(u, (i, j), (3, 3))
            around = patch[0, 1] + patch[2, 1] + patch[1, 2] + entry(b, source, i + 1, j + 1)
            delta = 1.9 * (0.25 * (around + patch[1, 0]) - patch[1, 1])
            u = put_entry(b, u, i + 1, j + 1, patch[1, 1] + delta)
            return u, xp.maximum(change, xp.abs(delta))

        return count_up(b, columns - 2, relax, (u, change))

    def sweep(n, u, _):
        return n + 1, *count_up(b, rows - 2, relax_row, (u, real(b, 0)))

    init = integer(b, 0), xp.zeros_like(source), real(b, 1)
    return b.while_loop(lambda n, u, change: change > 1e-5, sweep, init)[:2]


PUSH, LOAD, STORE, ADD, SUB, MUL, DIV, DUP, SWAP, NEG, JPOS = range(11)

# Leibniz's series. The variables are the terms left, the sum, the sign and the denominator.
# fmt: off
STACK_CODE = [
    (LOAD, 3), (LOAD, 2), (SWAP, 0), (DIV, 0), (PUSH, 4), (MUL, 0), (LOAD, 1), (ADD, 0), (STORE, 1),
    (LOAD, 2), (NEG, 0), (STORE, 2), (LOAD, 3), (PUSH, 2), (ADD, 0), (STORE, 3),
    (LOAD, 0), (PUSH, 1), (SUB, 0), (DUP, 0), (STORE, 0), (JPOS, 0),
]
# fmt: on


def stack_inputs(rng, size):
    return np.array(STACK_CODE, np.int32), np.array([scaled(50_000, size), 0.0, 1.0, 1.0])


@workload(stack_inputs)
def stack_machine(b, code, variables):
    """A stack machine with 32-bit code, a stack of floats and separate variables."""
    xp = b.np

    def step(pc, top, stack, variables):
        op, argument = get(b, code, pc)[0], xp.astype(get(b, code, pc)[1], xp.int64)

        def peek(depth):
            return get(b, stack, top - depth)

        def replace(popped, *values):
            new = stack
            for k, value in enumerate(values):
                new = put(b, new, top - popped + k, value)
            return pc + 1, top - popped + len(values), new, variables

        handlers = [
            lambda: replace(0, xp.astype(argument, xp.float64)),
            lambda: replace(0, get(b, variables, argument)),
            lambda: (pc + 1, top - 1, stack, put(b, variables, argument, peek(1))),
            lambda: replace(2, peek(2) + peek(1)),
            lambda: replace(2, peek(2) - peek(1)),
            lambda: replace(2, peek(2) * peek(1)),
            lambda: replace(2, peek(2) / peek(1)),
            lambda: replace(0, peek(1)),
            lambda: replace(2, peek(1), peek(2)),
            lambda: replace(1, -peek(1)),
            lambda: (xp.where(peek(1) > 0, argument, pc + 1), top - 1, stack, variables),
        ]
        return b.switch_case(op, handlers)

    init = integer(b, 0), integer(b, 0), xp.zeros((64,), dtype=xp.float64), variables
    return (b.while_loop(lambda pc, *_: pc < code.shape[0], step, init)[3],)


@workload(
    lambda rng, size: (rng.uniform(0.3, 0.7, 40), rng.random((scaled(8000, size), 40))), tol=1e-7
)
def lorenz96_grad(b, forcing, observations):
    """The gradient of a fit of 40 Lorenz-96 forcings, through the midpoint rule."""
    xp, dt = b.np, 0.01

    def loss(forcing):
        def slope(x):
            return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + forcing

        def step(x, seen):
            x = x + dt * slope(x + dt / 2 * slope(x))
            return x, xp.sum((x - seen) ** 2)

        return xp.sum(b.scan(step, observations[0, :], observations)[1])

    return (b.grad(loss)(forcing),)


def radar_inputs(rng, size):
    tracks = scaled(80, size)
    starts = np.hstack([rng.uniform(40, 60, (tracks, 2)), rng.uniform(-0.5, 0.5, (tracks, 2))])
    path = starts[:, None, :2] + 0.1 * np.arange(1, 301)[:, None] * starts[:, None, 2:]
    x, y = path[..., 0], path[..., 1]
    exact = np.stack([np.hypot(x, y), np.arctan2(y, x)], axis=-1)
    return starts, exact + rng.standard_normal(exact.shape) * [0.5, 0.01]


MOTION = np.eye(4) + 0.1 * np.eye(4, k=2)


@workload(radar_inputs, tol=1e-7)
def radar_tracks(b, starts, readings):
    """vmap of an extended Kalman filter with 4 states that sees range and bearing."""
    xp = b.np
    motion, eye = xp.asarray(MOTION), xp.eye(4, dtype=xp.float64)
    noise = xp.asarray(np.diag([0.25, 1e-4]))

    def matrix(*rows):
        return xp.stack([xp.stack(row) for row in rows])

    def step(state, reading):
        mean, cov = motion @ state[0], motion @ state[1] @ motion.mT + 0.01 * eye
        x, y, zero = mean[0], mean[1], real(b, 0)
        r = xp.sqrt(x * x + y * y)
        jacobian = matrix([x / r, y / r, zero, zero], [-y / r**2, x / r**2, zero, zero])
        s = jacobian @ cov @ jacobian.mT + noise
        adjugate = matrix([s[1, 1], -s[0, 1]], [-s[1, 0], s[0, 0]])
        gain = cov @ jacobian.mT @ adjugate / (s[0, 0] * s[1, 1] - s[0, 1] * s[1, 0])
        mean = mean + gain @ (reading - xp.stack([r, xp.atan2(y, x)]))
        return (mean, (eye - gain @ jacobian) @ cov), mean

    return (b.vmap(lambda start, seen: b.scan(step, (start, eye), seen)[1])(starts, readings),)


def rnn_inputs(rng, size):
    w, u = weights(rng, 96, 96, scale=0.1), weights(rng, 20, 96, scale=0.2)
    return w, u, weights(rng, scaled(200, size), 8, 20), weights(rng, 8, 96)


@workload(rnn_inputs, tol=1e-3)
def rnn_last_grad(b, w, u, xs, target):
    """The gradient of a leaky RNN at batch 8, with a loss on the last state only."""
    xp = b.np

    def loss(w):
        def step(h, x):
            return 0.9 * h + 0.1 * xp.tanh(h @ w + x @ u), None

        return xp.sum((b.scan(step, xp.zeros_like(target), xs)[0] - target) ** 2)

    return (b.grad(loss)(w),)


def clipping_inputs(rng, size):
    n = scaled(2048, size)
    w, head = weights(rng, 64, 48, scale=0.15), weights(rng, 10, 64, scale=0.15)
    return w, head, weights(rng, n, 48), rng.integers(0, 10, n)


@workload(clipping_inputs, tol=1e-3)
def clipped_grads(b, w, head, xs, labels):
    """Per-example gradients of a classifier, each clipped to a norm of 5 and then averaged."""
    xp = b.np

    def gradient(x, label):
        def loss(w):
            logits = head @ xp.tanh(w @ x)
            return logsumexp(xp, logits, 0) - get(b, logits, label)

        return b.grad(loss)(w)

    grads = b.vmap(gradient)(xs, labels)
    norms = xp.sqrt(xp.sum(grads * grads, axis=(1, 2)))
    return xp.mean(grads * xp.minimum(5 / norms, 1.0)[:, None, None], axis=0), norms


def kepler_inputs(rng, size):
    n = scaled(20_000, size)
    return np.array([0.6, 1.3]), rng.uniform(0, 2 * np.pi, n), rng.standard_normal(n)


@workload(kepler_inputs, tol=1e-7, bound=lambda size: 32)
def kepler_grad(b, orbit, phases, observations):
    """grad of a vmap of Newton's method on Kepler's equation, for eccentricity and axis."""
    xp = b.np

    def loss(orbit):
        e, axis = orbit[0], orbit[1]

        def predict(phase):
            def newton(angle, _):
                step = (angle - e * xp.sin(angle) - phase) / (1 - e * xp.cos(angle))
                return angle - step, xp.abs(step)

            angle, _ = b.while_loop(lambda _, step: step > 1e-10, newton, (phase, real(b, 1)))
            return axis * (xp.cos(angle) - e)

        return xp.sum((b.vmap(predict)(phases) - observations) ** 2)

    return (b.grad(loss)(orbit),)


HEADS = 4


def sampling_inputs(rng, size):
    embed, qkv = weights(rng, 200, 96), weights(rng, 3 * 96, 96, scale=0.1)
    out, unembed = weights(rng, 96, 96, scale=0.1), weights(rng, 200, 96, scale=0.1)
    return embed, qkv, out, unembed, rng.gumbel(size=(scaled(3, size), 96, 200)).astype(np.float32)


@workload(sampling_inputs)
def sampled_decode(b, embed, qkv, out, unembed, noise):
    """Samples texts by the Gumbel trick from a four-head attention layer with a cache."""
    xp, longest, width = b.np, noise.shape[1], embed.shape[1]
    depth = width // HEADS

    def step(state, gumbel):
        t, token, keys, values = state
        x = get(b, embed, token)
        z = xp.reshape(qkv @ (x / xp.sqrt(xp.mean(x * x) + 1e-6)), (3, HEADS, 1, depth))
        keys = b.dynamic_update_slice(keys, z[1, ...], (0, t, 0))
        values = b.dynamic_update_slice(values, z[2, ...], (0, t, 0))
        scores = xp.where(xp.arange(longest) <= t, z[0, ...] @ keys.mT * depth**-0.5, -np.inf)
        attention = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
        attention = attention / xp.sum(attention, axis=-1, keepdims=True)
        x = x + out @ xp.reshape(attention @ values, (width,))
        token = xp.argmax(unembed @ x + gumbel)
        return (t + 1, token, keys, values), token

    def sample(noise):
        cache = xp.zeros((HEADS, longest, depth), dtype=xp.float32)
        return b.scan(step, (integer(b, 0), integer(b, 0), cache, cache), noise)[1]

    return (b.vmap(sample)(noise),)


@workload(lambda rng, size: (rng.standard_normal((scaled(1000, size), 16, 16)),))
def pivoted_lu(b, matrices):
    """vmap of LU factorisation with partial pivoting, on 16 x 16 matrices."""
    xp, n = b.np, matrices.shape[1]
    index = xp.arange(n, dtype=xp.int64)

    def swap(x, i, j):
        return put(b, put(b, x, i, get(b, x, j)), j, get(b, x, i))

    def column(a, k):
        return b.dynamic_slice(a, (0, k), (n, 1))[:, 0]

    def eliminate(k, a, order):
        pivot = xp.argmax(xp.where(index >= k, xp.abs(column(a, k)), -1.0))
        a, order = swap(a, k, pivot), swap(order, k, pivot)
        row, below = get(b, a, k), index > k
        factors = xp.where(below, column(a, k) / get(b, row, k), 0.0)
        a = a - factors[:, None] * xp.where(below, row, 0.0)[None, :]
        return xp.where(below[:, None] & (index == k)[None, :], factors[:, None], a), order

    return b.vmap(lambda a: count_up(b, n - 1, eliminate, (a, index)))(matrices)


def fractal_inputs(rng, size):
    re, im = np.meshgrid(np.linspace(-2, 2, 256), np.linspace(-2, 2, 2 * scaled(100, size)))
    return re.ravel().astype(np.float32), im.ravel().astype(np.float32)


@workload(fractal_inputs, tol=2e-3)
def newton_fractal(b, re, im):
    """Newton's method for z^3 = 1 in float32: the share of each basin, and the mean steps."""
    xp = b.np

    def unsettled(n, x, y):
        real_part, imaginary = x * (x * x - 3 * y * y) - 1, y * (3 * x * x - y * y)
        return (n < 40) & (real_part**2 + imaginary**2 > 1e-8)

    def newton(n, x, y):
        scale = 1 / (3 * (x * x + y * y) ** 2)
        return n + 1, 2 / 3 * x + (x * x - y * y) * scale, 2 / 3 * y - 2 * x * y * scale

    def basin(x, y):
        n, x, y = b.while_loop(unsettled, newton, (xp.asarray(0, dtype=xp.int32), x, y))
        return xp.where(x > 0, integer(b, 0), xp.where(y > 0, integer(b, 1), 2)), n

    roots, steps = b.vmap(basin)(re, im)
    shares = xp.mean(xp.astype(roots[:, None] == xp.arange(3), xp.float64), axis=0)
    return shares, xp.mean(xp.astype(steps, xp.float64))


def top2_inputs(rng, size):
    up, down = weights(rng, 16, 48, 128, scale=0.1), weights(rng, 16, 128, 48, scale=0.1)
    return weights(rng, 48, 16, scale=0.2), up, down, weights(rng, scaled(1500, size), 48)


@workload(top2_inputs, tol=1e-4)
def top2_experts(b, router, up, down, tokens):
    """vmap of a gated mix of each token's best two of 16 experts, whose weights are stacked."""
    xp = b.np

    def mix(x):
        def expert(e):
            return xp.maximum(x @ get(b, up, e), 0.0) @ get(b, down, e)

        scores = x @ router
        first = xp.argmax(scores)
        second = xp.argmax(xp.where(xp.arange(scores.shape[0]) == first, -np.inf, scores))
        gate = 1 / (1 + xp.exp(get(b, scores, second) - get(b, scores, first)))
        return gate * expert(first) + (1 - gate) * expert(second)

    return (b.vmap(mix)(tokens),)


def sparse_inputs(rng, size):
    n, columns, values = scaled(10_000, size), [], []
    for _ in range(3):  # a permutation and its inverse keep the matrix symmetric
        there, strength = rng.permutation(n), rng.random(n)
        back = np.argsort(there)
        columns += [there, back]
        values += [-strength, -strength[back]]
    columns, values = [np.arange(n), *columns], [0.02 - sum(values), *values]
    return np.stack(columns, 1).astype(np.int32), np.stack(values, 1), rng.standard_normal(n)


@workload(sparse_inputs, tol=1e-7)
def sparse_cg(b, columns, values, rhs):
    """Jacobi-preconditioned conjugate gradient on an ELL matrix that stores its diagonal first."""
    xp = b.np
    inverse = 1 / values[:, 0]

    def step(n, x, r, p, rz):
        gathered = xp.reshape(xp.take(p, xp.reshape(columns, (-1,))), columns.shape)
        q = xp.sum(values * gathered, axis=1)
        alpha = rz / xp.vecdot(p, q)
        x, r = x + alpha * p, r - alpha * q
        z = inverse * r
        new = xp.vecdot(r, z)
        return n + 1, x, r, z + new / rz * p, new

    start = xp.vecdot(rhs, inverse * rhs)
    init = integer(b, 0), xp.zeros_like(rhs), rhs, inverse * rhs, start
    return b.while_loop(lambda n, x, r, p, rz: rz > 1e-18 * start, step, init)[:2]


@workload(lambda rng, size: (rng.standard_normal((257, 257)), np.int64(scaled(8, size))))
def multigrid(b, source, cycles):
    """V-cycles for Poisson's equation on six grids, with strided slices between them."""
    xp = b.np

    def framed(inner):
        frame = xp.zeros(tuple(n + 2 for n in inner.shape), dtype=inner.dtype)
        return b.dynamic_update_slice(frame, inner, (1, 1))

    def residual(u, f):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return framed(f[1:-1, 1:-1] + around - 4 * u[1:-1, 1:-1])

    def smooth(u, f):
        for _ in range(2):
            u = u + 0.2 * residual(u, f)
        return u

    def restrict(r):
        r = 0.5 * (r[1:-2:2, :] + r[3::2, :]) + r[2:-1:2, :]
        return framed(0.5 * (r[:, 1:-2:2] + r[:, 3::2]) + r[:, 2:-1:2])

    def prolong(e):
        n = e.shape[0]
        pairs = xp.stack([e[:-1, :], 0.5 * (e[:-1, :] + e[1:, :])], axis=1)
        e = xp.concat([xp.reshape(pairs, (2 * n - 2, n)), e[-1:, :]], axis=0)
        pairs = xp.stack([e[:, :-1], 0.5 * (e[:, :-1] + e[:, 1:])], axis=2)
        return xp.concat([xp.reshape(pairs, (2 * n - 1, 2 * n - 2)), e[:, -1:]], axis=1)

    def cycle(u, f):
        u = smooth(u, f)
        if u.shape[0] > 9:
            coarse = restrict(residual(u, f))
            u = u + prolong(cycle(xp.zeros_like(coarse), coarse))
        return smooth(u, f)

    return count_up(b, cycles, lambda _, u: (cycle(u, source),), (xp.zeros_like(source),))
