"""Objectives as people write them: with loops, slices and writes in place.

`OBJECTIVES` maps each name to the function, how many of its first arguments it is differentiated
by, and what makes its arguments from a generator.
"""

import numpy as np

import anabranch as ab

OBJECTIVES = {}


def objective(count, inputs):
    def register(function):
        OBJECTIVES[function.__name__] = function, count, inputs
        return function

    return register


@objective(1, lambda rng: (rng.normal(size=(32, 16)), rng.normal(size=(4000, 16))))
def k_means(centres, points):
    cost = 0.0
    for i in range(len(points)):
        nearest = np.inf
        for k in range(len(centres)):
            distance = np.sum((points[i] - centres[k]) ** 2)
            if distance < nearest:
                nearest = distance
        cost += nearest
    return cost


def _mixture(rng):
    means, log_scales = rng.normal(size=(10, 16)), 0.1 * rng.normal(size=(10, 16))
    return rng.normal(size=10), means, log_scales, rng.normal(size=(4000, 16))


@objective(3, _mixture)
def gaussian_mixture(logits, means, log_scales, x):
    log_p = np.empty((len(x), len(means)))
    for k in range(len(means)):
        z = (x - means[k]) * np.exp(-log_scales[k])
        log_p[:, k] = logits[k] - log_scales[k].sum() - 0.5 * (z * z).sum(axis=1)
    top = log_p.max(axis=1)
    each = top + np.log(np.exp(log_p - top[:, None]).sum(axis=1))
    return len(x) * np.log(np.exp(logits).sum()) - each.sum()


def _labelled(rng):
    return 0.1 * rng.normal(size=50), rng.normal(size=(8000, 50)), 1.0 * (rng.random(8000) < 0.5)


@objective(1, _labelled)
def logistic_regression(w, x, y):
    loss = 0.0
    for i in range(len(x)):
        p = 1 / (1 + np.exp(-np.dot(x[i], w)))
        loss -= y[i] * np.log(p) + (1 - y[i]) * np.log(1 - p)
    return loss / len(x) + 0.01 * np.dot(w, w)


def _state_space(rng):
    a = 0.8 * np.eye(4) + 0.05 * rng.normal(size=(4, 4))
    return a, np.full(4, 0.1), rng.normal(size=4), rng.normal(size=3000)


@objective(2, _state_space)
def kalman_likelihood(a, q, h, ys):
    x, p, total = np.zeros(len(a)), np.eye(len(a)), 0.0
    for y in ys:
        x = a @ x
        p = a @ p @ a.T + np.diag(q)
        ph = p @ h
        s = h @ ph + 0.5
        v = y - h @ x
        x += ph * (v / s)
        p -= np.outer(ph, ph) / s
        total += 0.5 * (np.log(s) + v * v / s)
    return total


def _epidemic(y, rates):
    out = np.empty(4)
    infections = rates[0] * y[0] * y[2]
    out[0] = -infections
    out[1] = infections - rates[1] * y[1]
    out[2] = rates[1] * y[1] - rates[2] * y[2]
    out[3] = rates[2] * y[2]
    return out


@objective(1, lambda rng: (np.array([0.5, 0.2, 0.1]), 0.1 * rng.random(1000)))
def ode_fit(rates, cases):
    y, h, loss = np.array([0.99, 0.0, 0.01, 0.0]), 0.01, 0.0
    for day in range(len(cases)):
        for _ in range(10):
            k1 = _epidemic(y, rates)
            k2 = _epidemic(y + 0.5 * h * k1, rates)
            k3 = _epidemic(y + 0.5 * h * k2, rates)
            k4 = _epidemic(y + h * k3, rates)
            y += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        loss += (y[2] - cases[day]) ** 2
    return loss


def _survey(rng):
    return 0.4 + 0.1 * rng.random((80, 80)), rng.normal(size=150), rng.normal(size=(150, 80))


@objective(1, _survey)
def wave_inversion(speed, source, traces):
    before, u, misfit = np.zeros_like(speed), np.zeros_like(speed), 0.0
    for t in range(len(source)):
        after = np.zeros_like(u)
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after[1:-1, 1:-1] = (
            2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian
        )
        after[40, 40] += source[t]
        before, u = u, after
        misfit += np.sum((u[2] - traces[t]) ** 2)
    return misfit


@objective(2, lambda rng: (0.1 + 0.1 * rng.random(500), rng.random(500), rng.random(500)))
def diffusion_in_loops(conductivity, start, measured):
    u, flux = start.copy(), np.zeros(len(start) - 1)
    for _ in range(400):
        for i in range(len(flux)):
            flux[i] = conductivity[i] * (u[i + 1] - u[i])
        for i in range(1, len(flux)):
            u[i] += flux[i] - flux[i - 1]
    return np.sum((u - measured) ** 2)


def _hidden_markov(rng):
    return rng.dirichlet(np.ones(12), 12), rng.dirichlet(np.ones(20), 12), rng.integers(0, 20, 3000)


@objective(2, _hidden_markov)
def hmm_forward(transition, emission, observed):
    states = len(transition)
    alpha, log_likelihood = np.zeros((len(observed) + 1, states)), 0.0
    alpha[0] = 1 / states
    for t in range(len(observed)):
        for j in range(states):
            alpha[t + 1, j] = np.dot(alpha[t], transition[:, j]) * emission[j, observed[t]]
        scale = alpha[t + 1].sum()
        alpha[t + 1] /= scale
        log_likelihood += np.log(scale)
    return log_likelihood


def _lattice(rng):
    return (1.1 * np.indices((7, 7, 7)).reshape(3, -1).T.copy() + 0.1 * rng.random((343, 3)),)


@objective(1, _lattice)
def lennard_jones(positions):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            r2 = 0.0
            for axis in range(3):
                r2 += (positions[i, axis] - positions[j, axis]) ** 2
            inverse6 = 1 / r2**3
            energy += 4 * (inverse6 * inverse6 - inverse6)
    return energy


def _scene(rng):
    cameras = rng.normal(size=(20, 9)) * 0.1 + [0, 0, 0, 0, 0, 8, 2, 0, 0]
    seen = rng.integers(0, 20, 8000), rng.integers(0, 1000, 8000)
    return cameras, rng.normal(size=(1000, 3)), *seen, rng.normal(size=(8000, 2))


@objective(2, _scene)
def bundle_adjustment(cameras, points, camera_of, point_of, pixels):
    error = 0.0
    for n in range(len(pixels)):
        camera, x = cameras[camera_of[n]], points[point_of[n]]
        angle = np.sqrt(np.sum(camera[:3] ** 2))
        axis, c, s = camera[:3] / angle, np.cos(angle), np.sin(angle)
        moved = x * c + np.cross(axis, x) * s + axis * (np.dot(axis, x) * (1 - c)) + camera[3:6]
        flat = moved[:2] / moved[2]
        r2 = np.sum(flat**2)
        residual = camera[6] * (1 + r2 * (camera[7] + r2 * camera[8])) * flat - pixels[n]
        error += np.sum(residual**2)
    return error


def _text(rng):
    weights = (0.1 * rng.normal(size=shape) for shape in ((64, 40), (64, 64), (40, 64)))
    return *weights, rng.integers(0, 40, 400)


@objective(3, _text)
def character_rnn(embed, recur, unembed, text):
    states, loss = np.zeros((len(text), len(recur))), 0.0
    for t in range(1, len(text)):
        states[t] = np.tanh(embed[:, text[t - 1]] + recur @ states[t - 1])
        p = np.exp(unembed @ states[t])
        p /= p.sum()
        loss -= np.log(p[text[t]])
    return loss


@objective(1, lambda rng: (np.array([0.05, 0.1, 0.1, 0.8]), rng.normal(size=30_000)))
def garch(theta, returns):
    mean, omega, alpha, beta = theta
    errors, variance = returns - mean, np.ones(len(returns))
    for t in range(1, len(returns)):
        variance[t] = omega + alpha * errors[t - 1] ** 2 + beta * variance[t - 1]
    return 0.5 * np.sum(np.log(variance) + errors**2 / variance)


def _ratings(rng):
    rated = rng.integers(0, 500, 30_000), rng.integers(0, 300, 30_000)
    return rng.normal(size=(500, 16)), rng.normal(size=(300, 16)), *rated, rng.random(30_000)


@objective(2, _ratings)
def matrix_factorisation(users, items, user_of, item_of, ratings):
    loss = 0.0
    for u, i, rating in zip(user_of, item_of, ratings, strict=True):
        loss += (rating - users[u] @ items[i]) ** 2
    return loss + 0.1 * (np.sum(users**2) + np.sum(items**2))


@objective(1, lambda rng: (rng.normal(size=250), rng.normal(size=250)))
def soft_time_warping(x, y):
    r = np.full((len(x) + 1, len(y) + 1), 1e30)
    r[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            a, b, c = r[i - 1, j], r[i, j - 1], r[i - 1, j - 1]
            least = min(a, b, c)
            soft = least - np.log(np.exp(least - a) + np.exp(least - b) + np.exp(least - c))
            r[i, j] = (x[i - 1] - y[j - 1]) ** 2 + soft
    return r[-1, -1]


@objective(1, lambda rng: (rng.normal(size=128), np.linspace(-1, 1, 2000)))
def polynomial_fit(coefficients, ts):
    total = 0.0
    for t in ts:
        miss, power = np.sign(t), 1.0
        for c in coefficients:
            miss -= c * power
            power *= t
        total += miss * miss
    return 0.5 * total


@objective(1, lambda rng: (rng.normal(size=(120, 120)), rng.normal(size=(40, 120))))
def triangular_solves(lower, loads):
    total = 0.0
    for load in loads:
        x = np.zeros(len(load))
        for i in range(len(load)):
            rest = load[i]
            for j in range(i):
                rest -= lower[i, j] * x[j]
            x[i] = rest / (20 + lower[i, i])
            total += x[i] ** 2
    return total


def _potential(x, y, w):
    return 1 / np.sqrt((x - 10) ** 2 + (y - 10 + w) ** 2) + 1 / np.sqrt((x - 10) ** 2 + y**2)


@objective(1, lambda rng: (np.array(0.1), np.array(20_000)))
def charged_particle(w, steps):
    """A derivative of a derivative."""
    x, y, vx, vy, dt = 0.0, 8.0, 0.75, 0.0, 1e-3
    for _ in range(steps):
        fx, fy = ab.grad(_potential, (0, 1))(x, y, w)
        x, y, vx, vy = x + dt * vx, y + dt * vy, vx - dt * fx, vy - dt * fy
    return x * x + y * y


@objective(1, lambda rng: (rng.normal(size=200_000),))
def log_sum_exp(x):
    top = x.max()
    return top + np.log(np.exp(x - top).sum())


def _classes(rng):
    return 0.1 * rng.normal(size=(10, 40)), rng.normal(size=(3000, 40)), rng.integers(0, 10, 3000)


@objective(1, _classes)
def hinge_loss(w, x, labels):
    loss = 0.0
    for i in range(len(x)):
        scores = w @ x[i]
        for j in range(len(w)):
            margin = scores[j] - scores[labels[i]] + 1
            if j != labels[i] and margin > 0:
                loss += margin
    return loss


def _survival(rng):
    return 0.1 * rng.normal(size=20), rng.normal(size=(10_000, 20)), rng.random(10_000) < 0.7


@objective(1, _survival)
def cox_regression(beta, x, died):
    """The patients are in order of falling survival time."""
    at_risk, log_likelihood = 0.0, 0.0
    for i in range(len(x)):
        eta = 0.0
        for j in range(len(beta)):
            eta += x[i, j] * beta[j]
        at_risk += np.exp(eta)
        if died[i]:
            log_likelihood += eta - np.log(at_risk)
    return -log_likelihood


def _sales(rng):
    return np.array([0.3, 0.05, 0.2]), 1 + 0.1 * rng.random(24), 10 + rng.random(20_000)


@objective(2, _sales)
def holt_winters(smoothing, first_season, sales):
    alpha, beta, gamma = smoothing
    season, level, trend, errors = first_season.copy(), sales[0], 0.0, 0.0
    for t, y in enumerate(sales):
        s = season[t % len(season)]
        errors += (y - (level + trend) * s) ** 2
        previous = level
        level = alpha * y / s + (1 - alpha) * (level + trend)
        trend = beta * (level - previous) + (1 - beta) * trend
        season[t % len(season)] = gamma * y / level + (1 - gamma) * s
    return errors


def _lorenz(x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


@objective(1, lambda rng: (rng.normal(size=200), rng.normal(size=(100, 100))))
def lorenz_assimilation(start, observed):
    x, dt, cost = start, 0.002, 0.5 * np.sum(start**2)
    for seen in observed:
        for _ in range(5):
            x = x + dt * _lorenz(x + 0.5 * dt * _lorenz(x))
        cost += 0.5 * np.sum((x[::2] - seen) ** 2)
    return cost


def _mesh(rng):
    grid = np.arange(70 * 70).reshape(70, 70)
    a, b, c, d = (x.ravel() for x in (grid[:-1, :-1], grid[1:, :-1], grid[:-1, 1:], grid[1:, 1:]))
    triangles = np.concatenate([np.stack([a, b, c], axis=1), np.stack([d, c, b], axis=1)])
    rest = np.indices((70, 70)).reshape(2, -1).T + 0.1 * rng.random((4900, 2))
    edges = (rest[triangles[:, 1:]] - rest[triangles[:, :1]]).transpose(0, 2, 1)
    return rest + 0.1 * rng.random((4900, 2)), triangles, np.linalg.inv(edges)


@objective(1, _mesh)
def elastic_mesh(nodes, triangles, rest_inverse):
    energy = 0.0
    for e, (a, b, c) in enumerate(triangles):
        f = np.column_stack((nodes[b] - nodes[a], nodes[c] - nodes[a])) @ rest_inverse[e]
        log_area = np.log(f[0, 0] * f[1, 1] - f[0, 1] * f[1, 0])
        energy += 0.5 * (np.sum(f * f) - 2) - log_area + 2 * log_area**2
    return energy


@objective(1, lambda rng: tuple(rng.random((2, 300, 300))))
def total_variation(image, noisy):
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return 0.5 * np.sum((image - noisy) ** 2) + 0.2 * np.sum(np.sqrt(down**2 + across**2 + 1e-4))


def _market(rng):
    return np.array([100.0, 0.03]), 0.2 + 0.05 * rng.random(50), rng.normal(size=(2000, 50))


@objective(2, _market)
def asian_option(market, volatility, shocks):
    spot, rate = market
    paths, steps = shocks.shape
    dt, payoff = 1 / steps, 0.0
    for p in range(paths):
        price, average = spot, 0.0
        for t in range(steps):
            drift = (rate - 0.5 * volatility[t] ** 2) * dt
            price *= np.exp(drift + volatility[t] * np.sqrt(dt) * shocks[p, t])
            average += price / steps
        payoff += max(average - 100, 0.0)
    return np.exp(-rate) * payoff / paths


def _tagged(rng):
    return rng.normal(size=(16, 16)), rng.normal(size=(500, 16)), rng.integers(0, 16, 500)


@objective(2, _tagged)
def random_field(transition, scores, tags):
    alpha, gold = scores[0], scores[0, tags[0]]
    for t in range(1, len(scores)):
        paths = alpha[:, None] + transition
        top = paths.max(axis=0)
        alpha = scores[t] + top + np.log(np.exp(paths - top).sum(axis=0))
        gold += transition[tags[t - 1], tags[t]] + scores[t, tags[t]]
    return alpha.max() + np.log(np.exp(alpha - alpha.max()).sum()) - gold


def _recording(rng):
    return rng.normal(size=12), 0.05 * rng.normal(size=8), *rng.normal(size=(2, 10_000))


@objective(2, _recording)
def recursive_filter(b, a, x, wanted):
    y = np.zeros(len(x))
    for n in range(len(b), len(x)):
        for k in range(len(b)):
            y[n] += b[k] * x[n - k]
        for k in range(len(a)):
            y[n] -= a[k] * y[n - 1 - k]
    return np.mean((y - wanted) ** 2)


def _thomas(lower, diagonal, upper, load):
    n = len(load)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], load[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        x[i] = (load[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@objective(1, lambda rng: (1 + rng.random(301), *rng.random((2, 300))))
def implicit_heat(conductivity, start, measured):
    u, left, right = start, conductivity[:-1], conductivity[1:]
    for _ in range(100):
        u = _thomas(-left, 1 + left + right + 0.1 * u**2, -right, u)
    return np.sum((u - measured) ** 2)


def _neighbours(rng):
    affinity = rng.random((300, 300)) * (1 - np.eye(300))
    return rng.normal(size=(300, 2)), (affinity + affinity.T) / (2 * affinity.sum())


@objective(1, _neighbours)
def neighbour_embedding(y, p):
    kernel = 1 / (1 + np.sum((y[:, None] - y[None]) ** 2, axis=-1))
    np.fill_diagonal(kernel, 0)
    return -np.sum(p * np.log(np.maximum(kernel / kernel.sum(), 1e-12)))
