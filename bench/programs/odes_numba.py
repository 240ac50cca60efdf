"""The Numba twins of `odes.py`."""

import numpy as np

from programs.common_numba import i32, inlined, njit
from programs.odes import DOPRI_A, DOPRI_ERROR, DOPRI_TOL

A = np.array([row + [0] * (6 - len(row)) for row in [[], *DOPRI_A]])
ERROR = np.array(DOPRI_ERROR)


@njit
def slope(x, v, mu):
    return v, mu * (1 - x * x) * v - x


@inlined
def stages(x, v, h, mu, ys, ks):
    """Fills stages 1 to 6 of `ys` and `ks`, given ks[0]."""
    for s in range(1, 7):
        dx = dv = 0.0
        for j in range(s):
            dx += A[s, j] * ks[j, 0]
            dv += A[s, j] * ks[j, 1]
        ys[s, 0], ys[s, 1] = x + h * dx, v + h * dv
        ks[s, 0], ks[s, 1] = slope(x + h * dx, v + h * dv, mu)


@njit
def van_der_pol(theta, end, tape):
    x, v, mu = theta
    t, h, tries = 0.0, 0.01, 0
    ys, ks = np.empty((7, 2)), np.empty((7, 2))
    ks[0, 0], ks[0, 1] = slope(x, v, mu)
    while t < end:
        h = min(h, end - t)
        stages(x, v, h, mu, ys, ks)
        ex = ev = 0.0
        for j in range(7):
            ex += ERROR[j] * ks[j, 0]
            ev += ERROR[j] * ks[j, 1]
        error = h * max(abs(ex), abs(ev)) / DOPRI_TOL
        if error <= 1:
            if tape is not None:
                tape.append((x, v, h))
            t, x, v = t + h, ys[6, 0], ys[6, 1]
            ks[0, 0], ks[0, 1] = ks[6, 0], ks[6, 1]
        h *= np.floor(64 * min(max(0.9 * (error + 1e-10) ** -0.2, 0.2), 5.0)) / 64
        tries += 1
    return x, v, tries


@njit
def rk45(theta, end):
    x, v, tries = van_der_pol(theta, end, None)
    return np.array([x, v]), tries


@njit
def rk45_grad(theta, end):
    tape = [(0.0, 0.0, 0.0) for _ in range(0)]
    x, v, _ = van_der_pol(theta, end, tape)
    mu, gx, gv, gmu = theta[2], 2 * x, 2 * v, 0.0
    ys, ks, gks = np.empty((7, 2)), np.empty((7, 2)), np.empty((6, 2))
    while tape:
        x, v, h = tape.pop()
        ys[0, 0], ys[0, 1] = x, v
        ks[0, 0], ks[0, 1] = slope(x, v, mu)
        stages(x, v, h, mu, ys, ks)
        for j in range(6):
            gks[j, 0], gks[j, 1] = h * A[6, j] * gx, h * A[6, j] * gv
        for s in range(5, -1, -1):
            x, v, g = ys[s, 0], ys[s, 1], gks[s, 1]
            sx, sv = -g * (2 * mu * x * v + 1), gks[s, 0] + g * mu * (1 - x * x)
            gx, gv, gmu = gx + sx, gv + sv, gmu + g * (1 - x * x) * v
            for j in range(s):
                gks[j, 0] += h * A[s, j] * sx
                gks[j, 1] += h * A[s, j] * sv
    return (np.array([gx, gv, gmu]),)


@inlined
def growth(rates, x, y):
    return rates[0] * x - rates[1] * x * y, rates[2] * x * y - rates[3] * y


@inlined
def growth_adjoint(rates, point, gx, gy, total):
    """The adjoints of `point`, and `total` plus those of the rates."""
    x, y = point
    shared = rates[2] * gy - rates[1] * gx
    total = total[0] + gx * x, total[1] - gx * x * y, total[2] + gy * x * y, total[3] - gy * y
    return rates[0] * gx + shared * y, shared * x - rates[3] * gy, total


@inlined
def rk4_step(rates, x, y, h):
    """The next state, and the three inner points at which the slope was taken."""
    a1, b1 = growth(rates, x, y)
    second = x + h / 2 * a1, y + h / 2 * b1
    a2, b2 = growth(rates, second[0], second[1])
    third = x + h / 2 * a2, y + h / 2 * b2
    a3, b3 = growth(rates, third[0], third[1])
    fourth = x + h * a3, y + h * b3
    a4, b4 = growth(rates, fourth[0], fourth[1])
    new = x + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4), y + h / 6 * (b1 + 2 * b2 + 2 * b3 + b4)
    return new, second, third, fourth


@njit
def predator_prey_grad(theta, observations):
    rates, h, steps = (theta[0], theta[1], theta[2], theta[3]), 0.01, len(observations)
    path = np.empty((steps + 1, 2))
    path[0, 0] = path[0, 1] = x = y = 5.0
    for t in range(steps):
        x, y = rk4_step(rates, x, y, h)[0]
        path[t + 1, 0], path[t + 1, 1] = x, y
    gx, gy, total = 0.0, 0.0, (0.0, 0.0, 0.0, 0.0)
    for t in range(steps - 1, -1, -1):
        gx += 2 * (path[t + 1, 0] - observations[t, 0])
        gy += 2 * (path[t + 1, 1] - observations[t, 1])
        first, sx, sy = (path[t, 0], path[t, 1]), h / 6 * gx, h / 6 * gy
        _, second, third, fourth = rk4_step(rates, first[0], first[1], h)
        x4, y4, total = growth_adjoint(rates, fourth, sx, sy, total)
        x3, y3, total = growth_adjoint(rates, third, 2 * sx + h * x4, 2 * sy + h * y4, total)
        x2, y2, total = growth_adjoint(
            rates, second, 2 * sx + h / 2 * x3, 2 * sy + h / 2 * y3, total
        )
        x1, y1, total = growth_adjoint(rates, first, sx + h / 2 * x2, sy + h / 2 * y2, total)
        gx, gy = gx + x1 + x2 + x3 + x4, gy + y1 + y2 + y3 + y4
    return (np.array(total),)


@inlined
def wrap(x, n):
    """Fills the two ghost cells at each end of a ring of n."""
    x[0], x[1], x[n + 2], x[n + 3] = x[n], x[n + 1], x[2], x[3]


@inlined
def advance(base, x, h, forcing, out):
    """out = base + h slope(x)"""
    for i in range(len(forcing)):
        out[i + 2] = base[i + 2] + h * ((x[i + 3] - x[i]) * x[i + 1] - x[i + 2] + forcing[i])
    wrap(out, len(forcing))


@inlined
def pull_back(x, g, i):
    """Entry i of the slope's transposed Jacobian times g."""
    return g[i + 1] * x[i] - g[i + 4] * x[i + 3] + g[i + 3] * (x[i + 4] - x[i + 1]) - g[i + 2]


@njit
def lorenz96_grad(forcing, observations):
    (steps, n), dt = observations.shape, 0.01
    xs, half = np.empty((steps + 1, n + 4)), np.empty(n + 4)
    for i in range(n):
        xs[0, i + 2] = observations[0, i]
    wrap(xs[0], n)
    for t in range(steps):
        advance(xs[t], xs[t], dt / 2, forcing, half)
        advance(xs[t], half, dt, forcing, xs[t + 1])
    g, g_half, grad = np.zeros(n + 4), np.empty(n + 4), np.zeros(n)
    for t in range(steps - 1, -1, -1):
        x = xs[t]
        for i in range(n):
            g[i + 2] += 2 * (xs[t + 1, i + 2] - observations[t, i])
        wrap(g, n)
        advance(x, x, dt / 2, forcing, half)
        for i in range(n):
            g_half[i + 2] = dt * pull_back(half, g, i)
            grad[i] += dt * g[i + 2] + dt / 2 * g_half[i + 2]
        wrap(g_half, n)
        for i in range(n):
            g[i + 2] += g_half[i + 2] + dt / 2 * pull_back(x, g_half, i)
    return (grad,)


@njit
def kuramoto_grad(coupling, phases, kicks):
    """Takes the sine of every pair, as the program does, but once for both orders."""
    steps, n = kicks.shape
    path, pairs = np.empty((steps + 1, n)), np.empty((steps, n, n))
    for i in range(n):
        path[0, i] = phases[i]
    for t in range(steps):
        for i in range(n):
            path[t + 1, i] = path[t, i] + 0.05 * kicks[t, i]
            for j in range(i):
                angle = path[t, j] - path[t, i]
                s = np.sin(angle)
                pairs[t, i, j], pairs[t, j, i] = s, np.cos(angle)
                path[t + 1, i] += 0.05 * coupling[i, j] * s
                path[t + 1, j] -= 0.05 * coupling[j, i] * s
    sines, cosines = np.sin(path), np.cos(path)
    g, later, gradient = np.zeros(n), np.empty(n), np.zeros((n, n))
    for t in range(steps - 1, -1, -1):
        x, y = cosines[t + 1].sum(), sines[t + 1].sum()
        for i in range(n):
            g[i] += 2 * (y * cosines[t + 1, i] - x * sines[t + 1, i]) / (steps * n * n)
            later[i] = 0.05 * g[i]
            for j in range(i):
                gradient[i, j] += later[i] * pairs[t, i, j]
                gradient[j, i] -= later[j] * pairs[t, i, j]
                flow = (later[i] * coupling[i, j] - later[j] * coupling[j, i]) * pairs[t, j, i]
                g[j] += flow
                g[i] -= flow
    return (gradient,)


@njit
def pendulum_hessian(torques, direction):
    """Tangents run forward, then adjoints and their tangents run back."""
    n = len(torques)
    tape, out = np.empty((n, 3)), np.empty(n)
    angle, speed, d_angle, d_speed = 1.0, 0.0, 0.0, 0.0
    for t in range(n):
        s, c = np.sin(angle), np.cos(angle)
        tape[t, 0], tape[t, 1], tape[t, 2] = s, c, d_angle
        speed = 0.98 * speed + 0.05 * (torques[t] - s)
        d_speed = 0.98 * d_speed + 0.05 * (direction[t] - c * d_angle)
        angle, d_angle = angle + 0.05 * speed, d_angle + 0.05 * d_speed
    ga = gs = d_ga = d_gs = 0.0
    for t in range(n - 1, -1, -1):
        s, c, d_angle = tape[t, 0], tape[t, 1], tape[t, 2]
        gs, d_gs = gs + 0.05 * ga, d_gs + 0.05 * d_ga
        out[t] = 0.05 * d_gs + 0.2 * direction[t]
        d_ga += c * d_angle - 0.05 * (c * d_gs - s * d_angle * gs)
        ga, gs, d_gs = ga + s - 0.05 * c * gs, 0.98 * gs, 0.98 * d_gs
    return (out,)


@njit
def double_pendulums(firsts, seconds):
    shape, dt = (len(firsts), len(seconds)), 0.01
    steps, fastest, travelled = np.empty(shape, i32), np.empty(shape), np.empty(shape)
    for i, j in np.ndindex(shape):
        n, x, y, u, v, top, total = 0, firsts[i], seconds[j], 0.0, 0.0, 0.0, 0.0
        while n < 250 and abs(y) < np.pi:
            s, c = np.sin(x - y), np.cos(x - y)
            f, g = -s * v**2 - 19.6 * np.sin(x), s * u**2 - 9.8 * np.sin(y)
            u, v = u + dt * (f - c * g) / (2 - c**2), v + dt * (2 * g - c * f) / (2 - c**2)
            n, x, y, top, total = (
                n + 1,
                x + dt * u,
                y + dt * v,
                max(top, abs(v)),
                total + dt * abs(u),
            )
        steps[i, j], fastest[i, j], travelled[i, j] = n, top, total
    return steps, fastest, travelled


@njit
def rockets(thrusts, burns, winds):
    times, ranges, dt = np.empty(len(winds)), np.empty(len(winds)), 0.05
    for k, wind in enumerate(winds):
        t, phase, x, y, vx, vy = 0.0, 0, 0.0, 0.0, 0.0, 0.0
        while y >= 0:
            speed, thrust, drag = np.sqrt((vx - wind) ** 2 + vy * vy), 0.0, 0.002
            if phase == 0:
                thrust, phase = thrusts[k], 0 if t < burns[k] else 1
            elif phase == 1:
                phase = 1 if vy > 0 else 2
            else:
                drag = 0.15 * np.exp(-y / 8000)
            vx += dt * (0.1 * thrust - drag * speed * (vx - wind))
            vy += dt * (thrust - drag * speed * vy - 9.81)
            t, x, y = t + dt, x + dt * vx, y + dt * vy
        times[k], ranges[k] = t, x
    return times, ranges
