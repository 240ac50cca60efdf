"""Monte Carlo samplers."""

import numpy as np

from harness.workloads import workload
from programs.common import count_up, get, integer, put, real, scaled, scramble, uniform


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


MODULUS = 2**31 - 1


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


def one_hot_topic_inputs(rng, size):
    documents, words, topics = (rng.integers(0, top, 5000, np.int32) for top in (45, 300, 13))
    by_document, by_word = np.zeros((45, 13), np.int32), np.zeros((300, 13), np.int32)
    np.add.at(by_document, (documents, topics), 1)
    np.add.at(by_word, (words, topics), 1)
    return documents, words, topics, by_document, by_word, rng.random((scaled(12, size), 5000))


@workload(one_hot_topic_inputs)
def topic_gibbs_one_hot(b, documents, words, topics, by_document, by_word, uniforms):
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
