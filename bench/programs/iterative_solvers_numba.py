"""The Numba twins of `iterative_solvers.py`."""

import numpy as np

from programs.common import HUGE
from programs.common_numba import dot, dot_n, f32, njit, u64


@njit
def cg(rhs):
    rows, columns = rhs.shape
    x, r, q = np.zeros_like(rhs), rhs.copy(), np.empty_like(rhs)
    p = np.zeros((rows + 2, columns + 2))  # with a border of zeros
    start = rr = dot_n(r.ravel(), r.ravel(), r.size)
    n, beta = 0, 0.0
    while rr > 1e-16 * start:
        for i in range(rows):
            inner = p[i + 1, 1:]  # views run faster than p[i + 1, j + 1]
            for j in range(columns):
                inner[j] = r[i, j] + beta * inner[j]
        pq = new = 0.0
        for i in range(rows):
            north, south, west, east = p[i, 1:], p[i + 2, 1:], p[i + 1], p[i + 1, 2:]
            inner = p[i + 1, 1:]
            for j in range(columns):
                q[i, j] = 4.05 * inner[j] - (north[j] + south[j] + west[j] + east[j])
                pq += inner[j] * q[i, j]
        alpha = rr / pq
        for i in range(rows):
            inner = p[i + 1, 1:]
            for j in range(columns):
                x[i, j] += alpha * inner[j]
                r[i, j] -= alpha * q[i, j]
                new += r[i, j] * r[i, j]
        n, beta, rr = n + 1, new / rr, new
    return x, n


@njit
def sparse_cg(columns, values, rhs):
    inverse, x, r, q = 1 / values[:, 0], np.zeros_like(rhs), rhs.copy(), np.empty_like(rhs)
    p, n = inverse * rhs, 0
    start = rz = dot(r, p)
    while rz > 1e-18 * start:
        pq = new = 0.0
        for i in range(len(p)):
            total = 0.0
            for k in range(7):  # a constant, so that LLVM unrolls the loop
                total += values[i, k] * p[np.uint32(columns[i, k])]
            q[i] = total
            pq += p[i] * total
        alpha = rz / pq
        for i in range(len(p)):
            x[i] += alpha * p[i]
            r[i] -= alpha * q[i]
            new += inverse[i] * r[i] * r[i]
        for i in range(len(p)):
            p[i] = inverse[i] * r[i] + new / rz * p[i]
        n, rz = n + 1, new
    return n, x


@njit
def gauss_seidel(source):
    u, n, change = np.zeros_like(source), 0, 1.0
    while change > 1e-5:
        n, change = n + 1, 0.0
        for i in range(1, len(u) - 1):
            north, row, south, f, west = u[i - 1], u[i], u[i + 1], source[i], 0.0
            for j in range(len(row) - 2):
                old = row[j + 1]
                rest = 0.475 * (north[j + 1] + south[j + 1] + row[j + 2] + f[j + 1]) - 0.9 * old
                row[j + 1] = west = rest + 0.475 * west
                change = max(change, abs(west - old))
    return n, u


@njit
def relax(u, f, keep, rate, out):
    """out = keep u + rate residual, away from the border."""
    for i in range(1, len(u) - 1):
        north, row, south, source, new = u[i - 1], u[i], u[i + 1], f[i], out[i]
        for j in range(len(row) - 2):
            around = north[j + 1] + south[j + 1] + row[j] + row[j + 2]
            new[j + 1] = (keep - 4 * rate) * row[j + 1] + rate * (source[j + 1] + around)


@njit
def smooth(u, f, spare):
    relax(u, f, 1.0, 0.2, spare)
    relax(spare, f, 1.0, 0.2, u)


@njit
def restrict(r, coarse, line):
    for i in range(1, len(coarse) - 1):
        north, row, south, out = r[2 * i - 1], r[2 * i], r[2 * i + 1], coarse[i]
        for j in range(len(r)):
            line[j] = 0.5 * (north[j] + south[j]) + row[j]
        for j in range(len(coarse) - 2):
            out[j + 1] = 0.5 * (line[u64(2 * j + 1)] + line[u64(2 * j + 3)]) + line[u64(2 * j + 2)]


@njit
def add_prolonged(e, u):
    for i in range(1, len(u) - 1):
        above, below, row = e[i // 2], e[(i + 1) // 2], u[i]
        for j in range(len(e) - 1):
            here = above[j] + below[j]
            row[u64(2 * j)] += 0.5 * here
            row[u64(2 * j + 1)] += 0.25 * (here + above[j + 1] + below[j + 1])


@njit
def multigrid(source, cycles):
    us, fs, spares = [np.zeros_like(source)], [source], [np.zeros_like(source)]
    while len(us[-1]) > 9:
        n = len(us[-1]) // 2 + 1
        us.append(np.zeros((n, n)))
        fs.append(np.zeros((n, n)))
        spares.append(np.zeros((n, n)))
    line, last = np.empty(len(source)), len(us) - 1
    for _ in range(cycles):
        for k in range(last + 1):
            smooth(us[k], fs[k], spares[k])
            if k < last:
                relax(us[k], fs[k], 0.0, 1.0, spares[k])
                restrict(spares[k], fs[k + 1], line)
                us[k + 1].fill(0)
        for k in range(last, -1, -1):
            if k < last:
                add_prolonged(us[k + 1], us[k])
            smooth(us[k], fs[k], spares[k])
    return (us[0],)


@njit
def kepler_grad(orbit, phases, observations):
    (e, axis), tape, g_e, g_axis = orbit, np.empty((64, 3)), 0.0, 0.0
    for k, phase in enumerate(phases):
        angle, step, n = phase, 1.0, 0
        while abs(step) > 1e-10 and n < len(tape):
            sin, cos = np.sin(angle), np.cos(angle)
            step = (angle - e * sin - phase) / (1 - e * cos)
            tape[n, 0], tape[n, 1], tape[n, 2] = sin, cos, step
            angle, n = angle - step, n + 1
        sin, cos = np.sin(angle), np.cos(angle)
        error = 2 * (axis * (cos - e) - observations[k])
        g, g_e, g_axis = -error * axis * sin, g_e - error * axis, g_axis + error * (cos - e)
        for i in range(n - 1, -1, -1):
            sin, cos, step = tape[i, 0], tape[i, 1], tape[i, 2]
            g /= 1 - e * cos
            g_e += g * (sin - step * cos)
            g *= step * e * sin
    return (np.array([g_e, g_axis]),)


@njit
def equilibrium_grad(w, inputs):
    n = len(w)
    gradient, states, sums = np.zeros_like(w), np.zeros((200, n)), np.empty((200, n))
    for x in inputs:
        steps, change = 0, 1.0
        while change > 1e-9:
            np.dot(w, states[steps], states[steps + 1])
            change = 0.0
            for i in range(n):
                states[steps + 1, i] = 1 - 2 / (np.exp(2 * (states[steps + 1, i] + x[i])) + 1)
                change = max(change, abs(states[steps + 1, i] - states[steps, i]))
            steps += 1
        adjoint = 2 * states[steps]
        for t in range(steps - 1, -1, -1):
            for i in range(n):
                sums[t, i] = adjoint[i] * (1 - states[t + 1, i] ** 2)
            np.dot(sums[t], w, adjoint)
        gradient += sums[:steps].T @ states[:steps]
    return (gradient,)


@njit
def sinkhorn_grad(cost, histograms):
    (n, m), kernel = cost.shape, np.exp(-cost / 0.02)
    weighted, plans, gkernel = kernel * cost, np.zeros((n, m)), np.zeros((n, m))
    for histogram in histograms:
        us, vs, change = [np.ones(n)], [np.ones(m)], 1.0
        while change > 1e-6:
            vs.append(histogram / (us[-1] @ kernel))
            us.append(1 / (n * (kernel @ vs[-1])))
            change = np.abs(us[-1] / us[-2] - 1).max()
        u, v, trips = us[-1], vs[-1], len(us) - 1
        for i in range(n):
            for j in range(m):
                plans[i, j] += u[i] * v[j]
        gu, gv = weighted @ v, u @ weighted
        left, right = np.empty((2 * trips, n)), np.empty((2 * trips, m))  # of the outer products
        for t in range(trips - 1, -1, -1):
            before, u, v = us[t], us[t + 1], vs[t + 1]
            for i in range(n):
                left[2 * t, i], left[2 * t + 1, i] = -gu[i] * n * u[i] * u[i], before[i]
            back = left[2 * t] @ kernel
            for j in range(m):
                right[2 * t, j] = v[j]
                right[2 * t + 1, j], gv[j] = -(gv[j] + back[j]) * v[j] * v[j] / histogram[j], 0
            np.dot(kernel, right[2 * t + 1], gu)
        gkernel += left.T @ right
    return (plans * kernel - (gkernel * kernel + plans * weighted) / 0.02,)


@njit
def softmin(cost, g, f):
    for i in range(len(f)):
        least, total = f32(HUGE), f32(0)
        for j in range(len(g)):
            least = min(least, cost[i, j] - g[j])
        for j in range(len(g)):
            total += np.exp(f32(2) * (least - cost[i, j] + g[j]))
        f[i] = least - f32(0.5) * np.log(total / f32(len(g)))


@njit
def log_sinkhorn(sources, targets):
    n, m, out = sources.shape[1], targets.shape[1], np.empty(len(sources), f32)
    cost, flipped = np.empty((n, m), f32), np.empty((m, n), f32)
    for s in range(len(sources)):
        for i in range(n):
            for j in range(m):
                total = f32(0)
                for k in range(3):
                    total += (sources[s, i, k] - targets[s, j, k]) ** 2
                cost[i, j] = flipped[j, i] = np.sqrt(total)
        f, g = np.zeros(n, f32), np.zeros(m, f32)
        for _ in range(40):
            softmin(cost, g, f)
            softmin(flipped, f, g)
        out[s] = f.mean() + g.mean()
    return (out,)
