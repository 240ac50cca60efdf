"""Helpers and constants that programs of several kinds use."""

import numpy as np

HUGE = 1e30


def scaled(count, size):
    return max(1, round(count * size))


def integer(b, value):
    return b.np.asarray(value, dtype=b.np.int64)


def real(b, value):
    return b.np.asarray(value, dtype=b.np.float64)


def get(b, x, i):
    """x[i]"""
    rest = tuple(x.shape[1:])
    return b.np.reshape(b.dynamic_slice(x, (i,) + (0,) * len(rest), (1, *rest)), rest)


def put(b, x, i, value):
    """x with x[i] = value"""
    rest = tuple(x.shape[1:])
    return b.dynamic_update_slice(x, b.np.reshape(value, (1, *rest)), (i,) + (0,) * len(rest))


def logsumexp(xp, x, axis):
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.squeeze(top, axis=axis) + xp.log(xp.sum(xp.exp(x - top), axis=axis))


def weights(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def scramble(x):
    """A 32-bit integer hash."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def uniform(xp, counter):
    return (xp.astype(scramble(counter), xp.float64) + 0.5) / 2**32


def count_up(b, trips, body, state):
    """state = body(i, *state) for i below `trips`."""
    step = lambda i, *state: (i + 1, *body(i, *state))  # noqa: E731
    return b.while_loop(lambda i, *_: i < trips, step, (integer(b, 0), *state))[1:]


def element(b, x, i, j):
    """x[i, j]"""
    return b.np.reshape(b.dynamic_slice(x, (i, j), (1, 1)), ())


def put_entry(b, x, i, j, value):
    """x with x[i, j] = value"""
    return b.dynamic_update_slice(x, b.np.reshape(value, (1, 1)), (i, j))


def entry(b, x, i, j):
    """x[i, j]"""
    return b.dynamic_slice(x, (i, j), (1, 1))[0, 0]
