"""Ordinary differential equations, and gradients through their solvers."""

import numpy as np

from harness.workloads import workload
from programs.common import integer, real, scaled, weights

# Dormand-Prince 5(4). The last stage is the new state, and its slope starts the next step.
DOPRI_A = [
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
DOPRI_ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
DOPRI_TOL = 1e-8


def van_der_pol(b, theta, end):
    """The state at time `end` and the steps tried, from theta = (position, velocity, mu)."""
    xp = b.np

    def slope(y):
        return xp.stack([y[1], theta[2] * (1 - y[0] * y[0]) * y[1] - y[0]])

    def combine(coefficients, ks):
        first, *rest = (c * k for c, k in zip(coefficients, ks, strict=True) if c)
        return sum(rest, first)

    def step(t, h, y, k, tries):
        h, ks = xp.minimum(h, end - t), [k]
        for row in DOPRI_A:
            new = y + h * combine(row, ks)
            ks.append(slope(new))
        error = xp.max(xp.abs(h * combine(DOPRI_ERROR, ks))) / DOPRI_TOL
        t, y, k = b.cond(error <= 1, lambda: (t + h, new, ks[-1]), lambda: (t, y, k))
        # Rounding the factor keeps the step size out of the gradient, as ODE solvers do.
        factor = xp.floor(64 * xp.clip(0.9 * (error + 1e-10) ** -0.2, 0.2, 5.0)) / 64
        return t, h * factor, y, k, tries + 1

    init = real(b, 0), real(b, 0.01), theta[:2], slope(theta[:2]), integer(b, 0)
    _, _, y, _, tries = b.while_loop(lambda t, *_: t < end, step, init)
    return y, tries


def rk45_inputs(rng, size):
    return np.array([2.0, 0.0, 2.0]), np.float64(600 * size)


@workload(rk45_inputs, tol=1e-6)
def rk45(b, theta, end):
    """Adaptive Dormand-Prince on the Van der Pol oscillator."""
    return van_der_pol(b, theta, end)


@workload(rk45_inputs, tol=1e-6, bound=lambda size: scaled(17_500, size) + 50)
def rk45_grad(b, theta, end):
    """Reverse mode through the adaptive loop."""
    return (b.grad(lambda theta: b.np.sum(van_der_pol(b, theta, end)[0] ** 2))(theta),)


def predator_inputs(rng, size):
    return np.array([1.1, 0.4, 0.1, 0.4]), 3 + rng.random((scaled(30_000, size), 2))


@workload(predator_inputs, tol=1e-6)
def predator_prey_grad(b, rates, observations):
    """The gradient of a least-squares fit of Lotka-Volterra rates, through classical RK4."""
    xp, h = b.np, 0.01

    def loss(rates):
        def slope(y):
            meetings = y[0] * y[1]
            prey = rates[0] * y[0] - rates[1] * meetings
            return xp.stack([prey, rates[2] * meetings - rates[3] * y[1]])

        def step(y, _):
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            k4 = slope(y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        _, path = b.scan(step, xp.full((2,), 5.0, dtype=xp.float64), observations)
        return xp.sum((path - observations) ** 2)

    return (b.grad(loss)(rates),)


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


def oscillator_inputs(rng, size):
    return rng.random((17, 17)) / 8, rng.uniform(-2, 2, 17), weights(rng, scaled(800, size), 17)


@workload(oscillator_inputs, tol=1e-7)
def kuramoto_grad(b, coupling, phases, kicks):
    """The gradient of 17 noisy oscillators' mean synchrony for their coupling matrix."""
    xp = b.np

    def synchrony(coupling):
        def step(theta, kick):
            pull = xp.sum(coupling * xp.sin(theta[None, :] - theta[:, None]), axis=1)
            theta = theta + 0.05 * (pull + kick)
            return theta, theta

        _, path = b.scan(step, phases, kicks)
        return xp.mean(xp.mean(xp.cos(path), axis=1) ** 2 + xp.mean(xp.sin(path), axis=1) ** 2)

    return (b.grad(synchrony)(coupling),)


@workload(lambda rng, size: tuple(rng.standard_normal((2, scaled(60_000, size)))), tol=1e-7)
def pendulum_hessian(b, torques, direction):
    """grad of grad: a Hessian-vector product of a damped pendulum's cost for its torques."""
    xp = b.np

    def step(state, torque):
        angle, speed = state
        speed = 0.98 * speed + 0.05 * (torque - xp.sin(angle))
        return (angle + 0.05 * speed, speed), 1 - xp.cos(angle) + 0.1 * torque**2

    def cost(torques):
        return xp.sum(b.scan(step, (real(b, 1), real(b, 0)), torques)[1])

    return (b.grad(lambda torques: xp.vecdot(b.grad(cost)(torques), direction))(torques),)


@workload(lambda rng, size: (rng.uniform(1, 3, scaled(21, size)), rng.uniform(-3, 3, 27)), tol=1e-6)
def double_pendulums(b, firsts, seconds):
    """Nested vmap of the steps until a double pendulum flips, with a long tuple as its state."""
    xp, dt = b.np, 0.01

    def step(n, x, y, u, v, fastest, travelled):
        s, c = xp.sin(x - y), xp.cos(x - y)
        f, g = -s * v**2 - 19.6 * xp.sin(x), s * u**2 - 9.8 * xp.sin(y)
        u, v = u + dt * (f - c * g) / (2 - c**2), v + dt * (2 * g - c * f) / (2 - c**2)
        fastest, travelled = xp.maximum(fastest, xp.abs(v)), travelled + dt * xp.abs(u)
        return n + 1, x + dt * u, y + dt * v, u, v, fastest, travelled

    def swing(x, y):
        init = xp.asarray(0, dtype=xp.int32), x, y, *[real(b, 0)] * 4
        n, *rest = b.while_loop(lambda n, x, y, *_: (n < 250) & (xp.abs(y) < xp.pi), step, init)
        return n, *rest[-2:]

    return b.vmap(lambda x: b.vmap(lambda y: swing(x, y))(seconds))(firsts)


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
