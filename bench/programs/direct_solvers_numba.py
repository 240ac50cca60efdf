"""The Numba twins of `direct_solvers.py`."""

import numpy as np

from programs.common_numba import dot_n, eliminate, f32, inlined, inlined_dot_n, njit, u64


@njit
def cholesky(a, rhs):
    low, x, n = np.zeros_like(a), np.empty_like(rhs), a.shape[1]
    for k in range(len(a)):
        m, y = low[k], x[k].reshape(n)
        for j in range(n):
            m[j, j] = np.sqrt(a[k, j, j] - dot_n(m[j], m[j], j))
            scale = f32(1) / m[j, j]
            for i in range(j + 1, n):
                m[i, j] = (a[k, i, j] - dot_n(m[i], m[j], j)) * scale
            y[j] = (rhs[k, j, 0] - dot_n(m[j], y, j)) * scale
    return low, x


@njit
def pivoted_lu(matrices):
    factors, n = matrices.copy(), matrices.shape[1]
    orders = np.empty((len(matrices), n), np.int64)
    for m in range(len(factors)):
        a, order = factors[m], orders[m]
        for i in range(n):
            order[i] = i
        for k in range(n - 1):
            pivot, largest = k, abs(a[k, k])
            for i in range(k + 1, n):
                if abs(a[i, k]) > largest:
                    pivot, largest = i, abs(a[i, k])
            order[k], order[pivot] = order[pivot], order[k]
            for j in range(n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            scale = 1 / a[k, k]
            for i in range(u64(k + 1), u64(n)):
                a[i, k] = factor = a[i, k] * scale
                for j in range(u64(k + 1), u64(n)):
                    a[i, j] -= factor * a[k, j]
    return factors, orders


@njit
def pivoted_solves(systems):
    n = 12  # a constant, so that LLVM unrolls the loops
    a, row, xs = np.empty((n, n + 1)), np.empty(n + 1), np.empty((len(systems), n))
    log_size = 0.0
    for s in range(len(systems)):
        for i in range(n):
            for j in range(n + 1):
                a[i, j] = systems[s, i, j]
        for k in range(n):
            pivot, largest = k, abs(a[k, k])
            for i in range(k + 1, n):
                if abs(a[i, k]) > largest:
                    pivot, largest = i, abs(a[i, k])
            scale = 1 / a[pivot, k]
            log_size += np.log(largest)
            for j in range(n + 1):
                row[j], a[pivot, j] = a[pivot, j] * scale, a[k, j]
            for i in range(k + 1, n):  # only below the pivot, then back substitution
                factor = a[i, k]
                for j in range(n + 1):
                    a[i, j] -= factor * row[j]
            for j in range(n + 1):
                a[k, j] = row[j]
        for i in range(n - 1, -1, -1):
            value = a[i, n]
            for j in range(i + 1, n):
                value -= a[i, j] * xs[s, j]
            xs[s, i] = value
    return log_size, xs


@njit
def banded_solve(band, rhs):
    n, width = len(rhs), 9  # a constant, so that LLVM unrolls the loops
    rows, x = np.zeros((n + width, width)), np.zeros(n + width)  # with room past the end
    for i in range(n):
        for k in range(width):
            rows[i, k] += band[i, k]
        scale, y = 1 / rows[i, 0], x[i] + rhs[i]
        for k in range(1, width):
            factor = rows[i, k] * scale
            for j in range(width - k):
                rows[i + k, j] -= factor * rows[i, k + j]
            x[i + k] -= factor * y
            rows[i, k] = factor
        x[i] = y * scale
    x[n:] = 0
    for i in range(n - 1, -1, -1):
        value = x[i]
        for k in range(width - 1, 0, -1):
            value -= rows[i, k] * x[i + k]
        x[i] = value
    return (x[:n],)


@njit
def pentadiagonal(bands, rhs):
    x, n = np.empty_like(rhs), rhs.shape[1]
    rows = np.empty((n, 3))
    for k in range(len(rhs)):
        older = last = (0.0, 0.0, 0.0)
        for i in range(n):
            row = bands[k, i]
            lower = row[1] - row[0] * older[0]
            scale = 1 / (row[2] - row[0] * older[1] - lower * last[0])
            value = rhs[k, i] - row[0] * older[2] - lower * last[2]
            older, last = last, ((row[3] - lower * last[1]) * scale, row[4] * scale, value * scale)
            rows[i, 0], rows[i, 1], rows[i, 2] = last
        near = far = 0.0
        for i in range(n - 1, -1, -1):
            near, far = rows[i, 2] - rows[i, 1] * far - rows[i, 0] * near, near
            x[k, i] = near
    return (x,)


@njit
def cyclic_reduction(lower, diagonal, upper, rhs):
    count, n = rhs.shape
    out, old, new = np.empty((count, n)), np.zeros((4, 3 * n)), np.zeros((4, 3 * n))
    old[1] = new[1] = 1  # identity rows on either side
    for s in range(count):
        for i in range(n):
            old[0, n + i], old[1, n + i] = lower[s, i], diagonal[s, i]
            old[2, n + i], old[3, n + i] = upper[s, i], rhs[s, i]
        stride = 1
        while stride < n:
            for k in range(n):
                i, before, after = (
                    np.uint64(n + k),
                    np.uint64(n + k - stride),
                    np.uint64(n + k + stride),
                )
                p, q = -old[0, i] / old[1, before], -old[2, i] / old[1, after]
                new[0, i], new[2, i] = p * old[0, before], q * old[2, after]
                new[1, i] = old[1, i] + p * old[2, before] + q * old[0, after]
                new[3, i] = old[3, i] + p * old[3, before] + q * old[3, after]
            old, new, stride = new, old, 2 * stride
        for i in range(n):
            out[s, i] = old[3, n + i] / old[1, n + i]
    return (out,)


@inlined
def thomas(inverse, r, x):
    x[0] = value = r[0]
    for i in range(1, len(r)):
        x[i] = value = r[i] + inverse[i - 1] * value
    value = 0.0
    for i in range(len(r) - 1, -1, -1):
        x[i] = value = (x[i] + value) * inverse[i]


@njit
def thomas_grad(diagonal, loads):
    """Each load is factored afresh, as in the program; its adjoint is a second solve."""
    n = len(diagonal)
    inverse, x, adjoint, gradient = np.empty(n), np.empty(n), np.empty(n), np.zeros(n)
    for load in loads:
        factor = 0.0
        for i in range(n):
            inverse[i] = factor = 1 / (diagonal[i] - factor)
        thomas(inverse, load, x)
        thomas(inverse, x, adjoint)
        for i in range(n):
            gradient[i] -= 2 * adjoint[i] * x[i]
    return (gradient,)


@njit
def block_thomas(blocks, rhs):
    n = len(blocks)
    rows, a, x = np.zeros((n + 1, 3, 4)), np.empty((3, 3)), np.zeros((n + 1, 3))
    for t in range(n):
        for i in range(3):
            for j in range(4):
                carried = 0.0
                for k in range(3):
                    carried += blocks[t, 0, i, k] * rows[t, k, j]
                if j < 3:
                    a[i, j], rows[t + 1, i, j] = blocks[t, 1, i, j] - carried, blocks[t, 2, i, j]
                else:
                    rows[t + 1, i, j] = rhs[t, i, 0] - carried
        eliminate(a, rows[t + 1], 3, 4)
    for t in range(n - 1, -1, -1):
        for i in range(3):
            x[t, i] = rows[t + 1, i, 3] - inlined_dot_n(rows[t + 1, i], x[t + 1], 3)
    return (x[:n],)
