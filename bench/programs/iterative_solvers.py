"""Iterative solvers and fixed points."""

import numpy as np

from harness.workloads import workload
from programs.common import count_up, entry, integer, put_entry, real, scaled, weights


@workload(lambda rng, size: (rng.standard_normal((scaled(256, size), 256)),))
def cg(b, rhs):
    """Conjugate gradient on a screened Poisson equation with a 5-point stencil."""
    xp, (rows, columns) = b.np, rhs.shape

    def stencil(u):
        row, column = xp.zeros((1, columns), dtype=u.dtype), xp.zeros((rows, 1), dtype=u.dtype)
        north, south = xp.concat([row, u[:-1, :]], axis=0), xp.concat([u[1:, :], row], axis=0)
        west, east = xp.concat([column, u[:, :-1]], axis=1), xp.concat([u[:, 1:], column], axis=1)
        return 4.05 * u - north - south - west - east

    def step(n, x, r, p, rr):
        q = stencil(p)
        alpha = rr / xp.sum(p * q)
        x, r = x + alpha * p, r - alpha * q
        new = xp.sum(r * r)
        return n + 1, x, r, r + new / rr * p, new

    start = xp.sum(rhs * rhs)
    init = integer(b, 0), xp.zeros_like(rhs), rhs, rhs, start
    n, x, *_ = b.while_loop(lambda n, x, r, p, rr: rr > 1e-16 * start, step, init)
    return x, n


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
