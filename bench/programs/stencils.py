"""Time steps on grids."""

import numpy as np

from harness.workloads import workload
from programs.common import count_up, real, scaled, weights


@workload(lambda rng, size: (rng.random(1000), 1 + rng.random(1000), np.int64(scaled(200, size))))
def implicit_heat(b, u, conductivity, steps):
    """Backward Euler on a rod: a tridiagonal solve by the Thomas algorithm at each step."""
    xp = b.np

    def eliminate(above, row):
        k, rhs = row
        pivot = 1 + 2 * k + k * above[0]
        factors = -k / pivot, (rhs + k * above[1]) / pivot
        return factors, factors

    def substitute(below, row):
        value = row[1] - row[0] * below
        return value, value

    def step(_, u):
        _, (upper, rhs) = b.scan(eliminate, (real(b, 0), real(b, 0)), (conductivity * (1 + u), u))
        rows = xp.flip(upper, axis=0), xp.flip(rhs, axis=0)
        return (xp.flip(b.scan(substitute, real(b, 0), rows)[1], axis=0),)

    return count_up(b, steps, step, (u,))


def plate_inputs(rng, size):
    steps = scaled(1000, size)
    return rng.uniform(0.1, 0.2, (31, 45)), rng.integers(1, 29, (steps, 2)), rng.random(steps)


@workload(plate_inputs, tol=1e-8)
def heat_plate_grad(b, conductivity, spots, readings):
    """The gradient for a plate's conductivity, with a moving torch and one thermometer."""
    xp = b.np

    def loss(conductivity):
        def step(u, x):
            spot, reading = x
            corner = spot[0], spot[1]
            u = b.dynamic_update_slice(u, b.dynamic_slice(u, corner, (3, 3)) + 1, corner)
            curvature = xp.diff(u[:, 1:-1], axis=0, n=2) + xp.diff(u[1:-1, :], axis=1, n=2)
            u = b.dynamic_update_slice(u, u[1:-1, 1:-1] + conductivity * curvature, (1, 1))
            return u, (u[16, 23] - reading) ** 2

        return xp.sum(b.scan(step, xp.zeros((33, 47), dtype=xp.float64), (spots, readings))[1])

    return (b.grad(loss)(conductivity),)


def gray_scott_inputs(rng, size):
    u, v = (level + weights(rng, 96, 96, scale=0.05) for level in (0.4, 0.25))
    return u, v, np.int64(scaled(400, size))


@workload(gray_scott_inputs, tol=1e-3)
def gray_scott(b, u, v, steps):
    """Two chemicals that react and diffuse on a 96 x 96 torus."""
    xp = b.np

    def laplacian(x):
        return sum(xp.roll(x, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * x

    def step(_, u, v):
        reaction = u * v * v
        du = 0.16 * laplacian(u) - reaction + 0.04 * (1 - u)
        return u + du, v + 0.08 * laplacian(v) + reaction - 0.098 * v

    return count_up(b, steps, step, (u, v))


def wave_inputs(rng, size):
    courant = rng.uniform(0.1, 0.3, (40, 40, 64)).astype(np.float32)
    return np.pad(weights(rng, 40, 40, 64), 1), courant, np.int64(scaled(60, size))


@workload(wave_inputs, tol=1e-3)
def wave_3d(b, u, courant, steps):
    """Leapfrog steps of the wave equation in an uneven 3-D medium with fixed walls."""

    def step(_, old, u):
        inner = u[1:-1, 1:-1, 1:-1]
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        around = around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        new = 2 * inner - old[1:-1, 1:-1, 1:-1] + courant * (around - 6 * inner)
        return u, b.dynamic_update_slice(old, new, (1, 1, 1))

    return (count_up(b, steps, step, (u, u))[1],)


def life_inputs(rng, size):
    return rng.random((45, 71)) < 0.35, np.int64(scaled(3000, size))


@workload(life_inputs)
def life(b, board, generations):
    """Conway's Life on a boolean torus, with 32-bit counts of each cell's living generations."""
    xp = b.np

    def step(_, board, ages):
        cells = xp.astype(board, xp.uint8)
        columns = cells + xp.roll(cells, 1, axis=0) + xp.roll(cells, -1, axis=0)
        block = columns + xp.roll(columns, 1, axis=1) + xp.roll(columns, -1, axis=1)
        board = (block == 3) | (board & (block == 4))
        return board, ages + xp.astype(board, xp.uint32)

    board, ages = count_up(b, generations, step, (board, xp.zeros(board.shape, dtype=xp.uint32)))
    return xp.astype(board, xp.int8), ages
