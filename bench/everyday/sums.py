"""Nests whose inner loops sum floats, which must keep their order, and nests in Fortran's order."""

import math

import numpy as np


def autocorrelation(x, lags):
    result = np.zeros(lags)
    for lag in range(lags):
        total = 0.0
        for i in range(len(x) - lag):
            total += x[i] * x[i + lag]
        result[lag] = total / (len(x) - lag)
    return result


def standardise(x):
    rows, columns = x.shape
    result = np.empty_like(x)
    for i in range(rows):
        mean = variance = 0.0
        for j in range(columns):
            mean += x[i, j]
        mean /= columns
        for j in range(columns):
            variance += (x[i, j] - mean) ** 2
        deviation = math.sqrt(variance / columns)
        for j in range(columns):
            result[i, j] = (x[i, j] - mean) / deviation
    return result


def factorise(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            total = 0.0
            for k in range(j):
                total += lower[i, k] * lower[j, k]
            rest = a[i, j] - total
            lower[i, j] = math.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


def grand_total(a):
    total = 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j]
    return total


def similar_windows(x, width, radius):
    count = 0
    for i in range(len(x) - width):
        for j in range(i + 1, len(x) - width):
            gap = 0.0
            for k in range(width):
                gap = max(gap, abs(x[i + k] - x[j + k]))
            if gap < radius:
                count += 1
    return count


def diffuse_by_columns(u, v, nx, ny, steps):
    for _ in range(steps):
        for j in range(1, ny - 1):
            for i in range(1, nx - 1):
                around = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]
                v[i, j] = u[i, j] + 0.1 * (around - 4 * u[i, j])
        for j in range(ny):
            for i in range(nx):
                u[i, j] = v[i, j]


INPUTS = {
    autocorrelation: lambda rng: (rng.random(5000), 100),
    standardise: lambda rng: (rng.random((1000, 100)),),
    factorise: lambda rng: (np.cov(rng.random((150, 300))) + np.eye(150),),
    grand_total: lambda rng: (rng.random((300, 300)),),
    similar_windows: lambda rng: (rng.random(600), 2, 0.2),
    diffuse_by_columns: lambda rng: (rng.random((100, 120)), np.zeros((100, 120)), 100, 120, 20),
}
