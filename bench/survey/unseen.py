"""Ten programs that the compiler has not been tuned on, against the adapter of `workloads.py`.

python run.py -m survey/unseen.py
"""

import numpy as np
from common import get, integer, put, real, scaled, workload
from programs import count_up
from workloads import weights


def alignment_inputs(rng, size):
    return rng.integers(0, 4, scaled(12_000, size), np.int8), rng.integers(0, 4, 800, np.int8)


@workload(alignment_inputs)
def local_alignment(b, genome, read):
    """The best Smith-Waterman score that ends at each letter of a read, by anti-diagonals."""
    xp, n, m = b.np, genome.shape[0], read.shape[0]
    blank = xp.full((m,), -1, dtype=xp.int8)
    backwards = xp.concat([blank, xp.flip(genome, axis=0), blank])

    def shift(x):
        return xp.concat([xp.zeros((1,), dtype=xp.int32), x[:-1]])

    def diagonal(d, older, last, best):
        same = b.dynamic_slice(backwards, (n + m - 1 - d,), (m,)) == read
        paired = xp.where(same, shift(older) + 2, shift(older) - 3)
        new = xp.maximum(xp.maximum(paired, xp.maximum(last, shift(last)) - 4), 0)
        return last, new, xp.maximum(best, new)

    zero = xp.zeros((m,), dtype=xp.int32)
    return count_up(b, n + m - 1, diagonal, (zero, zero, zero))[2:]


def maze_inputs(rng, size):
    walls = rng.random((scaled(400, size) + 2, 400)) < 0.25
    walls[1, :] = False
    walls[[0, -1], :] = walls[:, [0, -1]] = True
    return (walls,)


@workload(maze_inputs)
def maze(b, walls):
    """Breadth-first search from a corner: steps to each cell, -1 if cut off and -2 for a wall."""
    xp, width = b.np, walls.shape[1]

    def reach(cell, distance, tail, queue, steps):
        return b.cond(
            get(b, steps, cell) == -1,
            lambda: (tail + 1, put(b, queue, tail, cell), put(b, steps, cell, distance)),
            lambda: (tail, queue, steps),
        )

    def visit(head, tail, queue, steps):
        cell = get(b, queue, head)
        distance, state = get(b, steps, cell) + 1, (tail, queue, steps)
        for offset in -width, -1, 1, width:
            state = reach(cell + offset, distance, *state)
        return head + 1, *state

    steps = -1 - xp.astype(xp.reshape(walls, (-1,)), xp.int32)
    steps = put(b, steps, width + 1, xp.zeros((), dtype=xp.int32))
    init = integer(b, 0), integer(b, 1), xp.full(steps.shape, width + 1, dtype=xp.int64), steps
    reached, *_, steps = b.while_loop(lambda head, tail, *_: head < tail, visit, init)
    return xp.reshape(steps, walls.shape), reached


def topic_inputs(rng, size):
    documents, words = np.sort(rng.integers(0, 200, 10_000)), rng.integers(0, 500, 10_000)
    topics = rng.integers(0, 16, 10_000)
    by_document, by_word = np.zeros((200, 16), np.int32), np.zeros((500, 16), np.int32)
    np.add.at(by_document, (documents, topics), 1)
    np.add.at(by_word, (words, topics), 1)
    return documents, words, topics, by_document, by_word, rng.random((scaled(8, size), 10_000))


@workload(topic_inputs)
def topic_gibbs(b, documents, words, topics, by_document, by_word, uniforms):
    """Collapsed Gibbs sampling of latent Dirichlet allocation with 16 topics."""
    xp = b.np

    def bump(table, row, topic, amount):
        entry = b.dynamic_slice(table, (row, topic), (1, 1))
        return b.dynamic_update_slice(table, entry + amount, (row, topic))

    def resample(counts, token):
        document, word, topic, uniform = token

        def tally(counts, topic, amount):
            rows = document, word, integer(b, 0)
            return tuple(bump(*pair, topic, amount) for pair in zip(counts, rows, strict=True))

        counts = tally(counts, topic, -1)
        rows = get(b, counts[0], document), get(b, counts[1], word), counts[2][0, :]
        in_document, of_word, overall = (xp.astype(row, xp.float64) for row in rows)
        odds = xp.cumulative_sum((in_document + 0.5) * (of_word + 0.1) / (overall + 50))
        topic = xp.sum(xp.astype(odds < uniform * odds[-1], xp.int64))
        return tally(counts, topic, 1), topic

    def sweep(state, uniform):
        return b.scan(resample, state[0], (documents, words, state[1], uniform)), None

    counts = by_document, by_word, xp.sum(by_word, axis=0, dtype=xp.int32, keepdims=True)
    (counts, topics), _ = b.scan(sweep, (counts, topics), uniforms)
    return topics, counts[1]


def value_inputs(rng, size):
    n = scaled(600, size)
    return rng.random((n, 4)), rng.integers(0, n, (n, 4, 5)), rng.dirichlet(np.ones(5), (n, 4))


@workload(value_inputs, tol=1e-7)
def value_iteration(b, rewards, successors, chances):
    """Solves a Markov decision process whose 4 actions each lead to one of 5 states."""
    xp = b.np

    def action_values(value):
        later = xp.reshape(xp.take(value, xp.reshape(successors, (-1,))), successors.shape)
        return rewards + 0.95 * xp.sum(chances * later, axis=2)

    def improve(value, _):
        new = xp.max(action_values(value), axis=1)
        return new, xp.max(xp.abs(new - value))

    init = xp.zeros(rewards.shape[:1], dtype=xp.float64), real(b, 1)
    value, _ = b.while_loop(lambda _, change: change > 1e-6, improve, init)
    return value, xp.argmax(action_values(value), axis=1)


def spring_inputs(rng, size):
    return 1 + 0.2 * rng.random(201), np.sin(0.03 * np.arange(scaled(4000, size)))


@workload(spring_inputs, tol=1e-6)
def spring_chain_grad(b, stiffness, drive):
    """The gradient of the motion at the middle of a shaken chain of 200 hardening springs."""
    xp, n = b.np, stiffness.shape[0] - 1

    def loss(stiffness):
        def step(state, end):
            x, v = state
            chain = xp.concat([end[None], x, xp.zeros((1,), dtype=xp.float64)])
            stretch = chain[1:] - chain[:-1]
            tension = stiffness * stretch + 0.1 * stretch**3
            v = 0.999 * v + 0.1 * (tension[1:] - tension[:-1])
            x = x + 0.1 * v
            return (x, v), x[n // 2]

        rest = xp.zeros((n,), dtype=xp.float64)
        return xp.sum(b.scan(step, (rest, rest), drive)[1] ** 2)

    return (b.grad(loss)(stiffness),)


def echo_inputs(rng, size):
    played = weights(rng, scaled(60_000, size))
    heard = np.convolve(played, weights(rng, 64, scale=0.1))[: len(played)]
    return played, heard + weights(rng, len(played), scale=0.05)


@workload(echo_inputs, tol=1e-3)
def echo_canceller(b, played, heard):
    """A normalised least-mean-squares filter with 64 taps: the taps, and what is left over."""
    xp = b.np

    def adapt(state, samples):
        taps, recent = state
        recent = xp.concat([samples[0][None], recent[:-1]])
        error = samples[1] - xp.vecdot(taps, recent)
        return (taps + 0.5 * error / (1 + xp.vecdot(recent, recent)) * recent, recent), error

    zero = xp.zeros((64,), dtype=xp.float32)
    (taps, _), errors = b.scan(adapt, (zero, zero), (played, heard))
    return taps, errors


def ldpc_inputs(rng, size):
    bits = rng.permutation(np.repeat(np.arange(504), 3))
    received = 8 * (1 + 0.74 * rng.standard_normal((scaled(80, size), 504)))
    return bits.reshape(-1, 6), np.argsort(bits).reshape(-1, 3), received.round().astype(np.int16)


@workload(ldpc_inputs)
def ldpc(b, check_bits, bit_edges, received):
    """vmap of min-sum decoding in 16-bit integers, until every parity holds or for 30 rounds."""
    xp = b.np

    def gather(x, indices):
        return xp.reshape(xp.take(xp.reshape(x, (-1,)), xp.reshape(indices, (-1,))), indices.shape)

    def odd(flags):
        return xp.sum(xp.astype(flags, xp.int32), axis=1, keepdims=True) % 2 == 1

    def unsolved(rounds, beliefs, _):
        return (rounds < 30) & xp.any(odd(gather(beliefs, check_bits) < 0))

    def decode(channel):
        def exchange(rounds, beliefs, messages):
            inward = gather(beliefs, check_bits) - messages
            sizes = xp.minimum(xp.abs(inward), 127)
            weakest = xp.arange(6)[None, :] == xp.argmin(sizes, axis=1)[:, None]
            second = xp.min(xp.where(weakest, 127, sizes), axis=1, keepdims=True)
            others = xp.where(weakest, second, xp.min(sizes, axis=1, keepdims=True))
            messages = xp.where(odd(inward < 0) != (inward < 0), -others, others)
            beliefs = channel + xp.sum(gather(messages, bit_edges), axis=1, dtype=xp.int16)
            return rounds + 1, beliefs, messages

        init = integer(b, 0), channel, xp.zeros(check_bits.shape, dtype=xp.int16)
        return b.while_loop(unsolved, exchange, init)[:2]

    return b.vmap(decode)(received)


def language_inputs(rng, size):
    matrices = (
        weights(rng, 64, 64, scale=0.1),
        weights(rng, 32, 64),
        weights(rng, 64, 32, scale=0.2),
    )
    return *matrices, rng.integers(0, 32, (scaled(150, size) + 1, 16))


@workload(language_inputs, tol=1e-4)
def language_model_grad(b, recurrent, embed, unembed, text):
    """The gradient of an Elman network's cross-entropy on 16 texts, for its recurrent weights."""
    xp = b.np

    def loss(recurrent):
        def step(h, tokens):
            h = xp.tanh(xp.take(embed, tokens[0], axis=0) + h @ recurrent)
            logits = h @ unembed
            logits = logits - xp.max(logits, axis=1, keepdims=True)
            right = xp.take_along_axis(logits, tokens[1][:, None], axis=1)[:, 0]
            return h, xp.sum(xp.log(xp.sum(xp.exp(logits), axis=1)) - right)

        start = xp.zeros((text.shape[1], 64), dtype=xp.float32)
        return xp.sum(b.scan(step, start, (text[:-1, :], text[1:, :]))[1])

    return (b.grad(loss)(recurrent),)


def rocket_inputs(rng, size):
    n = scaled(400, size)
    return rng.uniform(30, 90, n), rng.uniform(0.5, 3, n), 3 * rng.standard_normal(n)


@workload(rocket_inputs, tol=1e-7)
def rockets(b, thrusts, burns, winds):
    """vmap of flights that boost, coast and hang from a parachute: when and where they land."""
    xp, dt = b.np, 0.05
    gravity = xp.asarray([0.0, -9.81], dtype=xp.float64)

    def fly(thrust, burn, wind):
        def step(t, phase, position, velocity):
            air = velocity - xp.stack([wind, real(b, 0)])
            speed = xp.sqrt(xp.vecdot(air, air))

            def boost():
                push = thrust * xp.asarray([0.1, 1.0], dtype=xp.float64)
                return push - 0.002 * speed * air, xp.where(t < burn, phase, phase + 1)

            def coast():
                return -0.002 * speed * air, xp.where(velocity[1] > 0, phase, phase + 1)

            def hang():
                return -0.15 * xp.exp(-position[1] / 8000) * speed * air, phase

            force, after = b.switch_case(phase, [boost, coast, hang])
            new = velocity + dt * (force + gravity)
            return t + dt, after, position + dt * new, new

        pad = xp.zeros((2,), dtype=xp.float64)
        init = real(b, 0), integer(b, 0), pad, pad
        t, _, position, _ = b.while_loop(lambda t, phase, position, _: position[1] >= 0, step, init)
        return t, position[0]

    return b.vmap(fly)(thrusts, burns, winds)


@workload(lambda rng, size: (rng.standard_normal((scaled(2000, size), 12, 13)),), tol=1e-7)
def pivoted_solves(b, systems):
    """Gauss-Jordan elimination with partial pivoting on each 12 x 12 system in turn."""
    xp, n = b.np, systems.shape[1]
    rows = xp.arange(n, dtype=xp.int64)

    def column(a, k):
        return b.dynamic_slice(a, (0, k), (n, 1))[:, 0]

    def eliminate(k, a, log_size):
        pivot = xp.argmax(xp.where(rows >= k, xp.abs(column(a, k)), -1.0))
        row = get(b, a, pivot)
        a, head = put(b, a, pivot, get(b, a, k)), get(b, row, k)
        a = a - column(a, k)[:, None] * (row / head)[None, :]
        return put(b, a, k, row / head), log_size + xp.log(xp.abs(head))

    def solve(log_size, a):
        a, log_size = count_up(b, n, eliminate, (a, log_size))
        return log_size, a[:, n]

    return b.scan(solve, real(b, 0), systems)
