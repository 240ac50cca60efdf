"""The Numba twins of `stencils.py`."""

import numpy as np

from programs.common_numba import f32, inlined, njit, u32


@njit
def implicit_heat(start, conductivity, steps):
    u, n = start.copy(), len(start)
    upper, rhs = np.empty(n), np.empty(n)
    for _ in range(steps):
        above = value = 0.0
        for i in range(n):
            k = conductivity[i] * (1 + u[i])
            scale = 1 / (1 + 2 * k + k * above)
            upper[i] = above = -k * scale
            rhs[i] = value = (u[i] + k * value) * scale
        value = 0.0
        for i in range(n - 1, -1, -1):
            u[i] = value = rhs[i] - upper[i] * value
    return (u,)


@njit
def heat_plate_grad(conductivity, spots, readings):
    steps, (rows, columns) = len(readings), conductivity.shape
    u, tape, misfit = np.zeros((33, 47)), np.empty((steps, rows, columns)), np.empty(steps)
    for t in range(steps):
        for i, j in np.ndindex(3, 3):
            u[spots[t, 0] + i, spots[t, 1] + j] += 1
        for i in range(rows):
            for j in range(columns):
                around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
                tape[t, i, j] = around - 4 * u[i + 1, j + 1]
        for i in range(rows):
            for j in range(columns):
                u[i + 1, j + 1] += conductivity[i, j] * tape[t, i, j]
        misfit[t] = u[16, 23] - readings[t]
    g, flux, gradient = np.zeros((rows, columns)), np.zeros((33, 47)), np.zeros((rows, columns))
    for t in range(steps - 1, -1, -1):
        g[15, 22] += 2 * misfit[t]
        for i in range(rows):
            for j in range(columns):
                gradient[i, j] += g[i, j] * tape[t, i, j]
                flux[i + 1, j + 1] = g[i, j] * conductivity[i, j]
        for i in range(rows):
            for j in range(columns):
                around = flux[i, j + 1] + flux[i + 2, j + 1] + flux[i + 1, j] + flux[i + 1, j + 2]
                g[i, j] += around - 4 * flux[i + 1, j + 1]
    return (gradient,)


@njit
def wrap_border(x):
    n = len(x) - 2
    for i in range(1, n + 1):
        x[0, i], x[n + 1, i], x[i, 0], x[i, n + 1] = x[n, i], x[1, i], x[i, n], x[i, 1]


@inlined
def laplacian(x, i, j):
    return x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2] - f32(4) * x[i + 1, j + 1]


@njit
def react(u, v, new_u, new_v):
    n = len(u) - 2
    for i in range(n):  # a loop for each output, so that both vectorise
        for j in range(n):
            a, c = u[i + 1, j + 1], v[i + 1, j + 1]
            change = f32(0.16) * laplacian(u, i, j) - a * c * c + f32(0.04) * (f32(1) - a)
            new_u[i + 1, j + 1] = a + change
        for j in range(n):
            a, c = u[i + 1, j + 1], v[i + 1, j + 1]
            new_v[i + 1, j + 1] = c + f32(0.08) * laplacian(v, i, j) + a * c * c - f32(0.098) * c


@njit
def gray_scott(start_u, start_v, steps):
    n = len(start_u)
    u, v = np.zeros((n + 2, n + 2), f32), np.zeros((n + 2, n + 2), f32)  # with a border
    new_u, new_v = u.copy(), v.copy()
    for i, j in np.ndindex(n, n):
        u[i + 1, j + 1], v[i + 1, j + 1] = start_u[i, j], start_v[i, j]
    for _ in range(steps):
        wrap_border(u)
        wrap_border(v)
        react(u, v, new_u, new_v)
        u, v, new_u, new_v = new_u, new_v, u, v
    return u[1:-1, 1:-1], v[1:-1, 1:-1]


@njit
def wave_3d(start, courant, steps):
    old, u = start.copy(), start.copy()
    for _ in range(steps):
        for i in range(courant.shape[0]):
            for j in range(courant.shape[1]):
                row, out, speed = u[i + 1, j + 1], old[i + 1, j + 1], courant[i, j]
                up, down, north, south = u[i, j + 1], u[i + 2, j + 1], u[i + 1, j], u[i + 1, j + 2]
                for k in range(len(speed)):
                    around = up[k + 1] + down[k + 1] + north[k + 1] + south[k + 1]
                    curve = around + row[k] + row[k + 2] - f32(6) * row[k + 1]
                    out[k + 1] = f32(2) * row[k + 1] - out[k + 1] + speed[k] * curve
        old, u = u, old
    return (u,)


@njit
def life(board, generations):
    (n, m), u8 = board.shape, np.uint8
    cells, ages, columns = board.astype(u8), np.zeros((n, m), u32), np.empty((n, m + 2), u8)
    for _ in range(generations):
        for i in range(n):
            above, below = cells[i - 1], cells[i + 1 - n]
            for j in range(m):
                columns[i, j + 1] = above[j] + cells[i, j] + below[j]
            columns[i, 0], columns[i, m + 1] = columns[i, m], columns[i, 1]
        for i in range(n):
            for j in range(m):
                block = u8(columns[i, j] + columns[i, j + 1] + columns[i, j + 2])
                cells[i, j] = (block == 3) | ((cells[i, j] != 0) & (block == 4))
        flat, total = cells.ravel(), ages.ravel()
        for k in range(n * m):
            total[k] += flat[k]
    return cells.astype(np.int8), ages
