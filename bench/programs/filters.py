"""Filters and smoothers that recover a signal from noisy readings."""

import numpy as np

from harness.workloads import workload
from programs.common import integer, real, scaled, weights


def kalman_inputs(rng, size):
    steps = scaled(10_000, size)
    transition = 0.99 * np.linalg.qr(rng.standard_normal((6, 6)))[0]
    sensors, readings = rng.standard_normal((3, 6)), rng.standard_normal((steps, 3))
    return transition, 0.1 * np.eye(6), sensors, readings, rng.random(steps) < 0.7


@workload(kalman_inputs)
def kalman(b, transition, noise, sensors, readings, present):
    """A Kalman filter with 6 states and 3 unit-variance sensors; 30% of readings are missing."""
    xp = b.np

    def correct(mean, cov, reading):
        for i in range(sensors.shape[0]):
            row = sensors[i, :]
            cross = xp.matmul(cov, row)
            gain = cross / (xp.vecdot(row, cross) + 1)
            mean = mean + gain * (reading[i] - xp.vecdot(row, mean))
            cov = cov - gain[:, None] * cross[None, :]
        return mean, cov

    def step(state, x):
        reading, seen = x
        mean = xp.matmul(transition, state[0])
        cov = xp.matmul(xp.matmul(transition, state[1]), xp.matrix_transpose(transition)) + noise
        state = b.cond(seen, lambda: correct(mean, cov, reading), lambda: (mean, cov))
        return state, state[0]

    (_, cov), means = b.scan(step, (xp.zeros((6,), dtype=xp.float64), noise), (readings, present))
    return means, cov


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
