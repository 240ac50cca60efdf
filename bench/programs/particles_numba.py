"""The Numba twins of `particles.py`."""

import numpy as np

from programs.common_numba import inlined, njit
from programs.particles import BOX


@njit
def n_body(start, steps):
    position = start.T.copy()
    velocity, (x, y, z) = np.zeros_like(position), (position[0], position[1], position[2])
    for _ in range(steps):
        for i in range(len(x)):
            ax = ay = az = 0.0
            for j in range(len(x)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                square = dx * dx + dy * dy + dz * dz + 0.1
                scale = 1 / (square * np.sqrt(square))
                ax, ay, az = ax + dx * scale, ay + dy * scale, az + dz * scale
            velocity[0, i] += 0.001 * ax
            velocity[1, i] += 0.001 * ay
            velocity[2, i] += 0.001 * az
        position += 0.001 * velocity
    return position.T.copy(), velocity.T.copy()


@njit
def nearest_image(d):
    return d - BOX * np.rint(d / BOX)


@njit
def forces(position):
    """Takes one row for each coordinate, so that the inner loop runs in vectors."""
    f, x, y, z = np.empty_like(position), position[0], position[1], position[2]
    for i in range(len(x)):
        fx = fy = fz = 0.0
        for j in range(len(x)):
            dx, dy = nearest_image(x[i] - x[j]), nearest_image(y[i] - y[j])
            dz = nearest_image(z[i] - z[j])
            r2 = dx * dx + dy * dy + dz * dz
            inverse = 1 / r2 if (r2 > 0) & (r2 < 6.25) else 0.0
            sixth = inverse * inverse * inverse
            push = 24 * inverse * sixth * (2 * sixth - 1)
            fx, fy, fz = fx + push * dx, fy + push * dy, fz + push * dz
        f[0, i], f[1, i], f[2, i] = fx, fy, fz
    return f


@njit
def lennard_jones(position, velocity, steps):
    x, v, dt = position.T.copy(), velocity.T.copy(), 0.001
    f = forces(x)
    for _ in range(steps):
        for k, i in np.ndindex(x.shape):
            v[k, i] += dt / 2 * f[k, i]
            x[k, i] += dt * v[k, i]
        f = forces(x)
        for k, i in np.ndindex(x.shape):
            v[k, i] += dt / 2 * f[k, i]
    return x.T, v.T


@inlined
def gap(x, i, j):
    return x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]


@njit
def planets_grad(start, masses, steps):
    n, x, v = 7, start[0].copy(), start[1].copy()
    tape = np.empty((len(steps), n, 3))
    for t, dt in enumerate(steps):
        for i in range(n):
            for j in range(i):
                d = gap(x, i, j)
                r2 = d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.2
                s = dt / (r2 * np.sqrt(r2))
                for k in range(3):
                    v[i, k] += s * masses[j] * d[k]
                    v[j, k] -= s * masses[i] * d[k]
        for i in range(n):
            for k in range(3):
                tape[t, i, k] = x[i, k]
                x[i, k] += dt * v[i, k]
    gx, gv = 2 * x, np.zeros((n, 3))
    for t in range(len(steps) - 1, -1, -1):
        x, dt = tape[t], steps[t]
        for i in range(n):
            for k in range(3):
                gv[i, k] += dt * gx[i, k]
        for i in range(n):
            for j in range(i):
                d, along = gap(x, i, j), 0.0
                inverse = 1 / (d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.2)
                s = dt * inverse * np.sqrt(inverse)
                for k in range(3):
                    along += (masses[j] * gv[i, k] - masses[i] * gv[j, k]) * d[k]
                for k in range(3):
                    g = masses[j] * gv[i, k] - masses[i] * gv[j, k] - 3 * inverse * along * d[k]
                    gx[j, k] += s * g
                    gx[i, k] -= s * g
    return (np.stack((gx, gv)),)


@njit
def spring_chain_grad(stiffness, drive):
    n, steps = len(stiffness) - 1, len(drive)
    chain, v, tension = np.zeros(n + 2), np.zeros(n), np.empty(n + 1)
    stretches, middle = np.empty((steps, n + 1)), np.empty(steps)
    for t in range(steps):
        chain[0], stretch = drive[t], stretches[t]
        for i in range(n + 1):
            stretch[i] = s = chain[i + 1] - chain[i]
            tension[i] = stiffness[i] * s + 0.1 * s * s * s
        for i in range(n):
            v[i] = 0.999 * v[i] + 0.1 * (tension[i + 1] - tension[i])
            chain[i + 1] += 0.1 * v[i]
        middle[t] = chain[n // 2 + 1]
    gx, gv, gstretch, total = np.zeros(n), np.zeros(n + 2), np.empty(n + 1), np.zeros(n + 1)
    for t in range(steps - 1, -1, -1):
        gx[n // 2] += 2 * middle[t]
        stretch = stretches[t]
        for i in range(n):
            gv[i + 1] = 0.999 * gv[i + 1] + 0.1 * gx[i]
        for i in range(n + 1):
            gtension, s = 0.1 * (gv[i] - gv[i + 1]), stretch[i]
            total[i] += gtension * s
            gstretch[i] = gtension * (stiffness[i] + 0.3 * s * s)
        for i in range(n):
            gx[i] += gstretch[i] - gstretch[i + 1]
    return (total,)
