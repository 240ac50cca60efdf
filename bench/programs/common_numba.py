"""What the Numba twins share.

A twin is its program as a Numba programmer would write it: loops, mutation and adjoints by hand.
"""

import numba
import numpy as np

njit = numba.njit(fastmath=True, error_model="numpy")
inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")
f32, i32 = np.float32, np.int32
u32, u64 = np.uint32, np.uint64  # unsigned indices skip the wraparound check


@inlined
def eliminate(a, x, n, m):
    """Overwrites the m columns of x with the solution of a y = x, with partial pivoting."""
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        if pivot != k:
            for j in range(n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            for j in range(m):
                x[k, j], x[pivot, j] = x[pivot, j], x[k, j]
        a[k, k] = 1 / a[k, k]
        for i in range(k + 1, n):
            factor = a[i, k] * a[k, k]
            for j in range(k + 1, n):
                a[i, u32(j)] -= factor * a[k, u32(j)]
            for j in range(m):
                x[i, j] -= factor * x[k, j]
    for k in range(n - 1, -1, -1):
        for j in range(m):
            total = x[k, j]
            for i in range(k + 1, n):
                total -= a[k, i] * x[i, j]
            x[k, j] = total * a[k, k]


@njit
def dot(x, y):
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@njit
def scramble(x):
    x = u32(x)
    x = u32((x ^ (x >> u32(16))) * u32(0x7FEB352D))
    x = u32((x ^ (x >> u32(15))) * u32(0x846CA68B))
    return u32(x ^ (x >> u32(16)))


@njit
def uniform(counter):
    return (scramble(counter) + 0.5) / 2**32


@njit
def dot_n(x, y, n):
    total = x.dtype.type(0)
    for i in range(n):
        total += x[i] * y[i]
    return total


@inlined
def inlined_dot_n(x, y, n):
    total = x.dtype.type(0)
    for i in range(n):
        total += x[i] * y[i]
    return total


@njit
def tanh(x):
    return f32(2) / (f32(1) + np.exp(f32(-2) * x)) - f32(1)  # expf is much faster than tanhf
