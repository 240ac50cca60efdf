"""The Numba twins of `escape_times.py`."""

import numpy as np

from programs.common_numba import f32, njit


@njit
def collatz(limit):
    steps = 0
    for n in range(1, limit + 1):
        while n > 1:
            n = n // 2 if n & 1 == 0 else 3 * n + 1
            steps += 1
    return (steps,)


@njit
def mandelbrot(re, im, limit):
    counts = np.empty(len(re), np.int64)
    for i in range(len(re)):
        n, x, y = 0, re[i], im[i]
        while n < limit and x * x + y * y <= 4:
            n, x, y = n + 1, x * x - y * y + re[i], 2 * x * y + im[i]
        counts[i] = n
    return (counts,)


@njit
def newton_fractal(re, im):
    counts, steps, three = np.zeros(3), 0, f32(3)
    for i in range(len(re)):
        x, y = re[i], im[i]
        for _ in range(40):
            real, imaginary = x * (x * x - three * y * y) - f32(1), y * (three * x * x - y * y)
            if real * real + imaginary * imaginary <= f32(1e-8):
                break
            r2 = x * x + y * y
            scale = f32(1) / (three * r2 * r2)
            x, y = f32(2 / 3) * x + (x * x - y * y) * scale, y * (f32(2 / 3) - f32(2) * x * scale)
            steps += 1
        counts[0 if x > 0 else 1 if y > 0 else 2] += 1
    return counts / len(re), steps / len(re)


@njit
def ray_march(directions, shapes):
    counts, depths = np.empty(len(shapes), np.int64), np.empty(len(shapes))
    for k, shape in enumerate(shapes):
        steps, depth, gap = 0, 0.0, 1.0
        while steps < 100 and depth < 10 and gap > 1e-5:
            x, y, z = (
                depth * directions[k, 0],
                depth * directions[k, 1],
                depth * directions[k, 2] - 3,
            )
            if shape == 0:
                gap = np.sqrt(x * x + y * y + z * z) - 1
            elif shape == 1:
                x, y, z = abs(x) - 0.7, abs(y) - 0.7, abs(z) - 0.7
                gap = np.sqrt(max(x, 0.0) ** 2 + max(y, 0.0) ** 2 + max(z, 0.0) ** 2)
                gap += min(max(x, y, z), 0.0)
            else:
                gap = np.sqrt((np.sqrt(x * x + y * y) - 0.8) ** 2 + z * z) - 0.25
            steps, depth = steps + 1, depth + gap
        counts[k], depths[k] = steps, depth
    return counts, depths
