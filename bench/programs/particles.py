"""Particles that move under each other's forces."""

import numpy as np

from harness.workloads import workload
from programs.common import count_up, scaled


@workload(lambda rng, size: (rng.standard_normal((64, 3)), np.int64(scaled(200, size))), tol=1e-6)
def n_body(b, position, steps):
    """64 softened masses under their own gravity."""
    xp = b.np

    def step(_, position, velocity):
        gaps = position[None, :, :] - position[:, None, :]
        squares = xp.sum(gaps * gaps, axis=2) + 0.1
        pull = xp.sum(gaps / (squares * xp.sqrt(squares))[:, :, None], axis=1)
        velocity = velocity + 0.001 * pull
        return position + 0.001 * velocity, velocity

    return count_up(b, steps, step, (position, xp.zeros_like(position)))


BOX = 6.0


def lennard_jones_inputs(rng, size):
    lattice = BOX / 5 * np.indices((5, 5, 5)).reshape(3, -1).T.copy()
    return lattice, 0.5 * rng.standard_normal(lattice.shape), np.int64(scaled(150, size))


@workload(lennard_jones_inputs, tol=1e-6)
def lennard_jones(b, position, velocity, steps):
    """Velocity Verlet for 125 atoms in a periodic box, with a cutoff."""
    xp, dt = b.np, 0.001

    def force(x):
        apart = x[:, None, :] - x[None, :, :]
        apart = apart - BOX * xp.round(apart / BOX)
        r2 = xp.sum(apart * apart, axis=-1)
        near = (r2 > 0) & (r2 < 6.25)
        inverse = xp.where(near, 1 / xp.where(near, r2, 1.0), 0.0)
        sixth = inverse**3
        return xp.sum((24 * inverse * sixth * (2 * sixth - 1))[:, :, None] * apart, axis=1)

    def step(_, x, v, f):
        v = v + dt / 2 * f
        x = x + dt * v
        f = force(x)
        return x, v + dt / 2 * f, f

    return count_up(b, steps, step, (position, velocity, force(position)))[:2]


def planet_inputs(rng, size):
    return rng.standard_normal((2, 7, 3)), 0.5 + rng.random(7), np.full(scaled(8000, size), 2e-4)


@workload(planet_inputs, tol=1e-6)
def planets_grad(b, start, masses, steps):
    """The gradient of seven bodies' final spread for their stacked positions and velocities."""
    xp = b.np

    def step(state, dt):
        x, v = xp.unstack(state)
        gaps = x[None, :, :] - x[:, None, :]
        strength = masses * (xp.vecdot(gaps, gaps) + 0.2) ** -1.5
        v = v + dt * xp.sum(strength[..., None] * gaps, axis=1)
        return xp.stack([x + dt * v, v]), None

    return (b.grad(lambda start: xp.sum(b.scan(step, start, steps)[0][0, ...] ** 2))(start),)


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
