"""The Numba twins of `learning.py`."""

import numpy as np

from programs.common import HUGE
from programs.common_numba import dot, f32, i32, njit, tanh
from programs.learning import EXPERT_ROWS


@njit
def experts(router, up, down, tokens):
    """Groups the tokens by expert, so that each expert is two matrix products."""
    scores, out = tokens @ router.T, np.empty_like(tokens)
    choice = np.array([np.argmax(row) for row in scores])
    for e in range(8):
        rows, mine = slice(EXPERT_ROWS[e], EXPERT_ROWS[e + 1]), np.flatnonzero(choice == e)
        group = np.empty((len(mine), tokens.shape[1]), f32)
        for i, token in enumerate(mine):
            for j in range(tokens.shape[1]):
                group[i, j] = tokens[token, j]
        group = np.maximum(group @ up[rows].T, f32(0)) @ down[rows]
        for i, token in enumerate(mine):
            for j in range(tokens.shape[1]):
                out[token, j] = group[i, j]
    return (out,)


@njit
def top2_experts(router, up, down, tokens):
    """Groups the tokens by expert, so that each expert is two matrix products."""
    (n, width), scores, out = tokens.shape, tokens @ router, np.zeros_like(tokens)
    members, gates = np.empty((len(up), n), np.int64), np.empty((len(up), n), f32)
    counts = np.zeros(len(up), np.int64)
    for token, row in enumerate(scores):
        first = np.argmax(row)
        top, row[first] = row[first], -HUGE
        second = np.argmax(row)
        gate = f32(1) / (f32(1) + np.exp(row[second] - top))
        for e, share in ((first, gate), (second, f32(1) - gate)):
            members[e, counts[e]], gates[e, counts[e]] = token, share
            counts[e] += 1
    for e in range(len(up)):
        group = np.empty((counts[e], width), f32)
        for i in range(counts[e]):
            source = tokens[members[e, i]]
            for j in range(width):
                group[i, j] = source[j]
        group = np.maximum(group @ up[e], f32(0)) @ down[e]
        for i in range(counts[e]):
            target, gate = out[members[e, i]], gates[e, i]
            for j in range(width):
                target[j] += gate * group[i, j]
    return (out,)


@njit
def clipped_grads(w, head, xs, labels):
    """Each gradient is an outer product, so none has to be stored."""
    hidden, norms = xs @ w.T, np.empty(len(xs), f32)
    for k, j in np.ndindex(hidden.shape):
        hidden[k, j] = tanh(hidden[k, j])
    errors = hidden @ head.T
    for k, row in enumerate(errors):
        top, total = row.max(), f32(0)
        for j in range(len(row)):
            row[j] = np.exp(row[j] - top)
            total += row[j]
        for j in range(len(row)):
            row[j] /= total
        row[labels[k]] -= f32(1)
    deltas = errors @ head
    for k in range(len(xs)):
        row = deltas[k]
        for j in range(len(row)):
            row[j] *= f32(1) - hidden[k, j] * hidden[k, j]
        norms[k] = np.sqrt(dot(row, row) * dot(xs[k], xs[k]))
        scale = min(f32(5) / norms[k], f32(1)) / f32(len(xs))
        for j in range(len(row)):
            row[j] *= scale
    return deltas.T @ xs, norms


@njit
def k_means(points):
    centres, distances = points[:16].T.copy(), np.empty(16, np.float32)
    for _ in range(10):
        sums, counts = np.zeros((16, 8), np.float32), np.zeros(16, np.float32)
        for point in points:
            distances[:] = 0
            for d in range(8):
                for c in range(16):
                    distances[c] += (point[d] - centres[d, c]) ** 2
            nearest = np.argmin(distances)
            counts[nearest] += 1
            for d in range(8):
                sums[nearest, d] += point[d]
        centres = (sums.T / counts).copy()
    return (centres.T.copy(),)


@njit
def codebooks(rows):
    count, n = rows.shape
    books, codes = np.empty((count, 6)), np.empty((count, n), i32)
    sums, cuts = np.zeros(n + 1), np.array([0, 0, 0, 0, 0, 0, n])
    for r in range(count):
        ordered, levels, moved = np.sort(rows[r]), books[r], True
        for i in range(n):
            sums[i + 1] = sums[i] + ordered[i]
        for k in range(6):
            levels[k] = ordered[8 + 16 * k]
        while moved:
            moved = False
            for k in range(5):
                cuts[k + 1] = np.searchsorted(ordered, (levels[k] + levels[k + 1]) / 2)
            for k in range(6):
                if cuts[k + 1] > cuts[k]:
                    new = (sums[cuts[k + 1]] - sums[cuts[k]]) / (cuts[k + 1] - cuts[k])
                    moved, levels[k] = moved or abs(new - levels[k]) > 1e-12, new
        for i in range(n):
            best, code = HUGE, 0
            for k in range(6):
                distance = abs(rows[r, i] - levels[k])
                code, best = k if distance < best else code, min(distance, best)
            codes[r, i] = code
    return books, codes


@njit
def gaussian_mixture(points, means):
    n, means, shares, covs = len(points), means.copy(), np.full(5, 0.2), np.zeros((5, 3, 3))
    p, x = np.empty((5, n)), points.T.copy()
    for k, i in np.ndindex(5, 3):
        covs[k, i, i] = 1
    for _ in range(30):
        for k in range(5):
            w = np.linalg.inv(np.linalg.cholesky(covs[k]))
            offset = np.log(shares[k] * w[0, 0] * w[1, 1] * w[2, 2])
            for t in range(n):
                a, c, d = x[0, t] - means[k, 0], x[1, t] - means[k, 1], x[2, t] - means[k, 2]
                square = (w[0, 0] * a) ** 2 + (w[1, 0] * a + w[1, 1] * c) ** 2
                p[k, t] = offset - 0.5 * (square + (w[2, 0] * a + w[2, 1] * c + w[2, 2] * d) ** 2)
        for t in range(n):
            top, total = max(p[0, t], p[1, t], p[2, t], p[3, t], p[4, t]), 0.0
            for k in range(5):
                p[k, t] = np.exp(p[k, t] - top)
                total += p[k, t]
            for k in range(5):
                p[k, t] /= total
        for k in range(5):
            mass = p[k].sum()
            shares[k] = mass / n
            for i in range(3):
                means[k, i] = np.dot(p[k], x[i]) / mass
                for j in range(i + 1):
                    total = 0.0
                    for t in range(n):
                        total += p[k, t] * (x[i, t] - means[k, i]) * (x[j, t] - means[k, j])
                    covs[k, i, j] = covs[k, j, i] = total / mass + 1e-3 * (i == j)
    return shares, means, covs
