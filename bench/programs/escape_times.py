"""Short loops that run until a value escapes or converges."""

import numpy as np

from harness.workloads import workload
from programs.common import integer, real, scaled


@workload(lambda rng, size: (np.int64(scaled(20_000, size)),))
def collatz(b, limit):
    """Total Collatz steps of every start from 1 to `limit`."""

    def step(n, steps):
        return b.cond(n & 1 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def next_start(start, steps):
        return start + 1, b.while_loop(lambda n, _: n > 1, step, (start, steps))[1]

    init = integer(b, 1), integer(b, 0)
    return (b.while_loop(lambda start, _: start <= limit, next_start, init)[1],)


def mandelbrot_inputs(rng, size):
    re, im = np.meshgrid(np.linspace(-2.1, 0.9, 128), np.linspace(-1.5, 1.5, scaled(128, size)))
    return re.ravel(), im.ravel(), np.int64(500)


@workload(mandelbrot_inputs)
def mandelbrot(b, re, im, limit):
    """vmap of a while loop where most points take under ten trips and a sixth take 500."""

    def escape_time(re, im):
        return b.while_loop(
            lambda n, x, y: (n < limit) & (x * x + y * y <= 4),
            lambda n, x, y: (n + 1, x * x - y * y + re, 2 * x * y + im),
            (integer(b, 0), re, im),
        )[0]

    return (b.vmap(escape_time)(re, im),)


def fractal_inputs(rng, size):
    re, im = np.meshgrid(np.linspace(-2, 2, 256), np.linspace(-2, 2, 2 * scaled(100, size)))
    return re.ravel().astype(np.float32), im.ravel().astype(np.float32)


@workload(fractal_inputs, tol=2e-3)
def newton_fractal(b, re, im):
    """Newton's method for z^3 = 1 in float32: the share of each basin, and the mean steps."""
    xp = b.np

    def unsettled(n, x, y):
        real_part, imaginary = x * (x * x - 3 * y * y) - 1, y * (3 * x * x - y * y)
        return (n < 40) & (real_part**2 + imaginary**2 > 1e-8)

    def newton(n, x, y):
        scale = 1 / (3 * (x * x + y * y) ** 2)
        return n + 1, 2 / 3 * x + (x * x - y * y) * scale, 2 / 3 * y - 2 * x * y * scale

    def basin(x, y):
        n, x, y = b.while_loop(unsettled, newton, (xp.asarray(0, dtype=xp.int32), x, y))
        return xp.where(x > 0, integer(b, 0), xp.where(y > 0, integer(b, 1), 2)), n

    roots, steps = b.vmap(basin)(re, im)
    shares = xp.mean(xp.astype(roots[:, None] == xp.arange(3), xp.float64), axis=0)
    return shares, xp.mean(xp.astype(steps, xp.float64))


def ray_inputs(rng, size):
    rays = rng.uniform(-0.4, 0.4, (scaled(10_000, size), 3)) + np.array([0, 0, 1])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True), rng.integers(0, 3, len(rays))


@workload(ray_inputs, tol=1e-7)
def ray_march(b, directions, shapes):
    """vmap of sphere tracing, where each ray looks at a ball, a box or a ring."""
    xp = b.np

    def length(x):
        return xp.sqrt(xp.sum(x * x))

    def box(point):
        q = xp.abs(point) - 0.7
        return length(xp.maximum(q, 0.0)) + xp.minimum(xp.max(q), 0.0)

    def ring(point):
        return length(xp.stack([length(point[:2]) - 0.8, point[2]])) - 0.25

    def trace(direction, shape):
        def advance(steps, depth, _):
            point = xp.asarray([0.0, 0.0, -3.0], dtype=xp.float64) + depth * direction
            fields = [lambda: length(point) - 1, lambda: box(point), lambda: ring(point)]
            gap = b.switch_case(shape, fields)
            return steps + 1, depth + gap, gap

        def flying(steps, depth, gap):
            return (steps < 100) & (depth < 10) & (gap > 1e-5)

        return b.while_loop(flying, advance, (integer(b, 0), real(b, 0), real(b, 1)))[:2]

    return b.vmap(trace)(directions, shapes)
