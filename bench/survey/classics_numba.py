"""The programs of `classics.py` as a Numba programmer would write them."""

import numba
import numpy as np
from classics import MODULUS

njit = numba.njit(fastmath=True, error_model="numpy")
inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")
f32, u64 = np.float32, np.uint64  # unsigned indices skip the wraparound check


@njit
def time_warp(queries, template):
    distances, row = np.empty(len(queries), f32), np.empty(len(template), f32)
    for k, query in enumerate(queries):
        row.fill(1e30)
        for i, sample in enumerate(query):
            left, diagonal = f32(1e30), f32(1e30 if i else 0)
            for j in range(len(template)):
                left = abs(template[j] - sample) + min(left, min(row[j], diagonal))
                diagonal, row[j] = row[j], left
        distances[k] = row[-1]
    return (distances,)


@njit
def floyd_warshall(lengths):
    best, n = lengths.copy(), len(lengths)
    for k in range(n):
        onward = best[k].copy()
        for i in range(n):
            row, first = best[i], best[i, k]
            for j in range(n):
                row[j] = min(row[j], np.int32(first + onward[j]))
    return (best,)


@inlined
def push(keys, nodes, at, key, node):
    """Adds an entry to a heap that starts at index 1 and has `at` as its first free place."""
    while at > 1 and keys[u64(at >> 1)] > key:
        keys[u64(at)], nodes[u64(at)] = keys[u64(at >> 1)], nodes[u64(at >> 1)]
        at >>= 1
    keys[at], nodes[at] = key, node


@inlined
def pop(keys, nodes, count):
    key, node, at = keys[count], nodes[count], 1
    while 2 * at < count:
        child = 2 * at
        child += (child + 1 < count) & (keys[u64(child + 1)] < keys[u64(child)])
        if keys[u64(child)] >= key:
            break
        keys[u64(at)], nodes[u64(at)] = keys[u64(child)], nodes[u64(child)]
        at = child
    keys[at], nodes[at] = key, node


@njit
def dijkstra(starts, targets, lengths):
    best = np.full(len(starts) - 1, 1e30)
    keys, nodes = np.empty(len(targets) + 2), np.empty(len(targets) + 2, np.int64)
    best[0], keys[1], nodes[1], count = 0, 0, 0, 1
    while count:
        distance, node = keys[1], nodes[1]
        pop(keys, nodes, count)
        count -= 1
        if distance <= best[node]:
            for edge in range(starts[node], starts[node + 1]):
                target, new = targets[edge], distance + lengths[edge]
                if new < best[target]:
                    best[target] = new
                    count += 1
                    push(keys, nodes, count, new, target)
    return (np.where(best < 1e30, best, -1.0),)


@njit
def dot(x, y):
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@njit
def potential(features, labels, q, logits):
    np.dot(features, q, logits)
    total = 0.5 * dot(q, q)
    for i in range(len(logits)):
        total += np.log1p(np.exp(logits[i])) - labels[i] * logits[i]
    return total


@njit
def potential_slope(features, labels, q, logits, slope):
    np.dot(features, q, logits)
    for i in range(len(logits)):
        logits[i] = 1 / (1 + np.exp(-logits[i])) - labels[i]
    np.dot(logits, features, slope)
    for j in range(len(q)):
        slope[j] += q[j]


@njit
def hamiltonian(features, labels, momenta, uniforms):
    n, logits, draws = features.shape[1], np.empty(len(labels)), np.empty_like(momenta)
    q, slope = np.zeros(n), np.empty(n)
    energy = potential(features, labels, q, logits)
    potential_slope(features, labels, q, logits, slope)
    for t in range(len(momenta)):
        new, p, new_slope = q.copy(), momenta[t].copy(), slope.copy()
        for _ in range(10):
            for j in range(n):
                p[j] -= 0.025 * new_slope[j]
                new[j] += 0.05 * p[j]
            potential_slope(features, labels, new, logits, new_slope)
            for j in range(n):
                p[j] -= 0.025 * new_slope[j]
        new_energy = potential(features, labels, new, logits)
        gain = energy - new_energy + 0.5 * (dot(momenta[t], momenta[t]) - dot(p, p))
        if np.log(uniforms[t]) < gain:
            q, energy, slope = new, new_energy, new_slope
        for j in range(n):
            draws[t, j] = q[j]
    return (draws,)


@njit
def ising(start, uniforms):
    spins, n, totals = start.copy(), len(start), np.empty(len(uniforms), np.int64)
    chances, total = np.exp(-0.8 * np.arange(-4, 5)), start.sum()
    for t in range(len(uniforms)):
        for colour in range(2):
            for i in range(n):
                row, north, south = spins[i], spins[i - 1], spins[i + 1 - n]
                for j in range((i + colour) & 1, n, 2):
                    spin, field = row[j], north[j] + south[j] + row[j - 1] + row[j + 1 - n]
                    change = 2 * spin * (uniforms[t, i, j] < chances[u64(spin * field + 4)])
                    row[j], total = spin - change, total - change
        totals[t] = total
    return spins, totals


@njit
def sinkhorn_grad(cost, histograms):
    (n, m), kernel = cost.shape, np.exp(-cost / 0.02)
    weighted, plans, gkernel = kernel * cost, np.zeros((n, m)), np.zeros((n, m))
    for histogram in histograms:
        us, vs, change = [np.ones(n)], [np.ones(m)], 1.0
        while change > 1e-6:
            vs.append(histogram / (us[-1] @ kernel))
            us.append(1 / (n * (kernel @ vs[-1])))
            change = np.abs(us[-1] / us[-2] - 1).max()
        u, v, trips = us[-1], vs[-1], len(us) - 1
        for i in range(n):
            for j in range(m):
                plans[i, j] += u[i] * v[j]
        gu, gv = weighted @ v, u @ weighted
        left, right = np.empty((2 * trips, n)), np.empty((2 * trips, m))  # of the outer products
        for t in range(trips - 1, -1, -1):
            before, u, v = us[t], us[t + 1], vs[t + 1]
            for i in range(n):
                left[2 * t, i], left[2 * t + 1, i] = -gu[i] * n * u[i] * u[i], before[i]
            back = left[2 * t] @ kernel
            for j in range(m):
                right[2 * t, j] = v[j]
                right[2 * t + 1, j], gv[j] = -(gv[j] + back[j]) * v[j] * v[j] / histogram[j], 0
            np.dot(kernel, right[2 * t + 1], gu)
        gkernel += left.T @ right
    return (plans * kernel - (gkernel * kernel + plans * weighted) / 0.02,)


@njit
def gillespie(seeds):
    times, counts = np.empty(len(seeds)), np.empty((len(seeds), 3), np.int32)
    for k in range(len(seeds)):
        t, seed, s, i, r = 0.0, u64(seeds[k]), 199, 1, 0
        while t < 20 and i > 0:
            infection = 0.01 * s * i
            total = infection + i + 0.2 * r
            seed = seed * u64(48271) % u64(MODULUS)
            t -= np.log(seed / MODULUS) / total
            seed = seed * u64(48271) % u64(MODULUS)
            pick = seed / MODULUS * total
            if pick <= infection:
                s, i = s - 1, i + 1
            elif pick <= infection + i:
                i, r = i - 1, r + 1
            else:
                r, s = r - 1, s + 1
        times[k], counts[k, 0], counts[k, 1], counts[k, 2] = t, s, i, r
    return times, counts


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
def particle_filter(returns, noise, offsets):
    steps, n = noise.shape
    particles, moved, likelihood, means = np.zeros(n), np.empty(n), np.empty(n), np.empty(steps)
    for t in range(steps):
        total = 0.0
        for i in range(n):
            moved[i] = x = 0.95 * particles[i] + 0.3 * noise[t, i]
            likelihood[i] = np.exp(-0.5 * (x + returns[t] ** 2 * np.exp(-x)))
            total += likelihood[i]
        means[t] = dot(likelihood, moved) / total
        parent, reached = 0, likelihood[0]
        for i in range(n):
            mark = (i + offsets[t]) * (total / n)
            while reached < mark and parent < n - 1:
                parent += 1
                reached += likelihood[parent]
            particles[i] = moved[parent]
    return particles, means


@njit
def beam_search(bigrams, emissions):
    (steps, vocab), width = emissions.shape, 8
    scores, best, tokens = np.zeros(width), np.empty(width), np.arange(width)
    history, text = np.zeros((steps, width), np.int64), np.empty(steps, np.int64)
    for t in range(steps):
        kept, emission = history[t], emissions[t]
        best.fill(-1e30)
        for slot in range(width):
            following, score = bigrams[tokens[slot]], scores[slot]
            for token in range(vocab):
                candidate, at = score + following[token] + emission[token], width - 1
                if candidate > best[at]:
                    while at > 0 and candidate > best[at - 1]:
                        best[at], kept[at] = best[at - 1], kept[at - 1]
                        at -= 1
                    best[at], kept[at] = candidate, slot * vocab + token
        for slot in range(width):
            scores[slot], tokens[slot] = best[slot], kept[slot] % vocab
    slot = 0
    for t in range(steps - 1, -1, -1):
        slot, text[t] = divmod(history[t, slot], vocab)
    return text, scores


@inlined
def growth(rates, x, y):
    return rates[0] * x - rates[1] * x * y, rates[2] * x * y - rates[3] * y


@inlined
def growth_adjoint(rates, point, gx, gy, total):
    """The adjoints of `point`, and `total` plus those of the rates."""
    x, y = point
    shared = rates[2] * gy - rates[1] * gx
    total = total[0] + gx * x, total[1] - gx * x * y, total[2] + gy * x * y, total[3] - gy * y
    return rates[0] * gx + shared * y, shared * x - rates[3] * gy, total


@inlined
def rk4_step(rates, x, y, h):
    """The next state, and the three inner points at which the slope was taken."""
    a1, b1 = growth(rates, x, y)
    second = x + h / 2 * a1, y + h / 2 * b1
    a2, b2 = growth(rates, second[0], second[1])
    third = x + h / 2 * a2, y + h / 2 * b2
    a3, b3 = growth(rates, third[0], third[1])
    fourth = x + h * a3, y + h * b3
    a4, b4 = growth(rates, fourth[0], fourth[1])
    new = x + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4), y + h / 6 * (b1 + 2 * b2 + 2 * b3 + b4)
    return new, second, third, fourth


@njit
def predator_prey_grad(theta, observations):
    rates, h, steps = (theta[0], theta[1], theta[2], theta[3]), 0.01, len(observations)
    path = np.empty((steps + 1, 2))
    path[0, 0] = path[0, 1] = x = y = 5.0
    for t in range(steps):
        x, y = rk4_step(rates, x, y, h)[0]
        path[t + 1, 0], path[t + 1, 1] = x, y
    gx, gy, total = 0.0, 0.0, (0.0, 0.0, 0.0, 0.0)
    for t in range(steps - 1, -1, -1):
        gx += 2 * (path[t + 1, 0] - observations[t, 0])
        gy += 2 * (path[t + 1, 1] - observations[t, 1])
        first, sx, sy = (path[t, 0], path[t, 1]), h / 6 * gx, h / 6 * gy
        _, second, third, fourth = rk4_step(rates, first[0], first[1], h)
        x4, y4, total = growth_adjoint(rates, fourth, sx, sy, total)
        x3, y3, total = growth_adjoint(rates, third, 2 * sx + h * x4, 2 * sy + h * y4, total)
        x2, y2, total = growth_adjoint(
            rates, second, 2 * sx + h / 2 * x3, 2 * sy + h / 2 * y3, total
        )
        x1, y1, total = growth_adjoint(rates, first, sx + h / 2 * x2, sy + h / 2 * y2, total)
        gx, gy = gx + x1 + x2 + x3 + x4, gy + y1 + y2 + y3 + y4
    return (np.array(total),)


@njit
def sigmoid(x):
    return f32(1) / (f32(1) + np.exp(-x))


@njit
def gru_grad(w, u, xs, targets):
    (steps, n), one, two = targets.shape, f32(1), f32(2)
    gates, helds, hs = xs @ w.T, np.empty((steps, 3 * n), f32), np.zeros((steps + 1, n), f32)
    for t in range(steps):
        z, held = gates[t], helds[t]
        np.dot(u, hs[t], held)
        for j in range(2 * n):
            z[j] = sigmoid(z[j] + held[j])
        for j in range(n):  # libm's expf is much faster than its tanhf
            z[2 * n + j] = new = two * sigmoid(two * (z[2 * n + j] + z[j] * held[2 * n + j])) - one
            hs[t + 1, j] = new + z[n + j] * (hs[t, j] - new)
    gh, back = np.zeros(n, f32), np.zeros(n, f32)
    for t in range(steps - 1, -1, -1):
        z, held = gates[t], helds[t]  # `held` is overwritten by its gradient
        for j in range(n):
            reset, keep, new = z[j], z[n + j], z[2 * n + j]
            dh = gh[j] + back[j] + two * (hs[t + 1, j] - targets[t, j])
            inner = dh * (one - keep) * (one - new * new)
            held[j] = inner * held[2 * n + j] * reset * (one - reset)
            held[n + j] = dh * (hs[t, j] - new) * keep * (one - keep)
            held[2 * n + j], gh[j] = inner * reset, dh * keep
        np.dot(held, u, back)
    return (helds.T @ hs[:steps],)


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


@njit
def riccati(dynamics, controls, penalties):
    n, m = 12, 4  # constants, so that LLVM unrolls the loops
    value, gains = np.eye(n), np.empty((len(penalties), m, n))
    reach, curvature = np.empty((m, n)), np.empty((m, m))
    closed, half = np.empty((n, n)), np.empty((n, n))
    controls_t, dynamics_t = controls.T.copy(), dynamics.T.copy()
    for t in range(len(penalties)):
        gain = gains[t]
        np.dot(controls_t, value, reach)
        np.dot(reach, controls, curvature)
        np.dot(reach, dynamics, gain)
        for k in range(m):  # Gauss-Jordan; a positive definite matrix needs no pivoting
            scale = 1 / (curvature[k, k] + 1)
            for j in range(m):
                curvature[k, j] *= scale
            for j in range(n):
                gain[k, j] *= scale
            for i in range(m):
                if i != k:
                    factor = curvature[i, k]
                    for j in range(k + 1, m):
                        curvature[i, j] -= factor * curvature[k, j]
                    for j in range(n):
                        gain[i, j] -= factor * gain[k, j]
        np.dot(controls, gain, closed)
        for i in range(n):
            for j in range(n):
                closed[i, j] = dynamics[i, j] - closed[i, j]
        np.dot(value, closed, half)
        np.dot(dynamics_t, half, value)
        for i in range(n):
            value[i, i] += penalties[t, i]
            for j in range(i):
                value[i, j] = value[j, i] = 0.5 * (value[i, j] + value[j, i])
    return value, gains


@njit
def pagerank(sources, targets, degrees):
    n = len(degrees)
    rank, shares = np.full(n, 1 / n, f32), np.empty(n, f32)
    for _ in range(50):
        for i in range(n):
            shares[i], rank[i] = rank[i] / degrees[i], 0
        for edge in range(len(sources)):
            rank[np.uint32(targets[edge])] += shares[np.uint32(sources[edge])]
        for i in range(n):
            rank[i] = f32(0.15 / n) + f32(0.85) * rank[i]
    return (rank,)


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
