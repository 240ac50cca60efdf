"""Direct solvers for dense and banded linear systems."""

import numpy as np

from harness.workloads import workload
from programs.common import count_up, get, integer, put, real, scaled, weights


def cholesky_inputs(rng, size):
    m = weights(rng, scaled(256, size), 32, 32, scale=32**-0.5)
    return m @ m.mT + np.eye(32, dtype=np.float32), weights(rng, len(m), 32, 1)


@workload(cholesky_inputs, tol=1e-4)
def cholesky(b, a, rhs):
    """Batched left-looking Cholesky and forward substitution, slicing the minor dimensions."""
    xp, (batch, n, _) = b.np, a.shape
    rows = xp.reshape(xp.arange(n, dtype=xp.int64), (n, 1))

    def entry(x, i, j):
        return b.dynamic_slice(x, (0, i, j), (batch, 1, 1))

    def factor(j, low):
        row = b.dynamic_slice(low, (0, j, 0), (batch, 1, n))
        column = b.dynamic_slice(a, (0, 0, j), (batch, n, 1)) - low @ xp.matrix_transpose(row)
        column = xp.where(rows >= j, column / xp.sqrt(entry(column, j, 0)), 0.0)
        return j + 1, b.dynamic_update_slice(low, column, (0, 0, j))

    def substitute(j, x):
        row = b.dynamic_slice(low, (0, j, 0), (batch, 1, n))
        value = (entry(rhs, j, 0) - row @ x) / entry(low, j, j)
        return j + 1, b.dynamic_update_slice(x, value, (0, j, 0))

    _, low = b.while_loop(lambda j, _: j < n, factor, (integer(b, 0), xp.zeros_like(a)))
    _, x = b.while_loop(lambda j, _: j < n, substitute, (integer(b, 0), xp.zeros_like(rhs)))
    return low, x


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
