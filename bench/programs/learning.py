"""Mixtures of experts, clustering and per-example gradients."""

import numpy as np

from harness.workloads import workload
from programs.common import count_up, get, logsumexp, scaled, weights

EXPERT_ROWS = (0, 32, 96, 192, 320, 480, 672, 896, 1152)  # expert e has 32 (e + 1) hidden units


def experts_inputs(rng, size):
    up, down = (weights(rng, EXPERT_ROWS[-1], 64, scale=0.1) for _ in range(2))
    return weights(rng, 8, 64), up, down, weights(rng, scaled(2048, size), 64)


@workload(experts_inputs, tol=1e-4)
def experts(b, router, up, down, tokens):
    """vmap of a switch that sends each token to one of 8 perceptrons of different widths."""
    xp = b.np

    def route(x):
        def expert(e):
            rows = slice(EXPERT_ROWS[e], EXPERT_ROWS[e + 1])
            return lambda: xp.matmul(xp.maximum(xp.matmul(up[rows, :], x), 0.0), down[rows, :])

        return b.switch_case(xp.argmax(xp.matmul(router, x)), [expert(e) for e in range(8)])

    return (b.vmap(route)(tokens),)


def top2_inputs(rng, size):
    up, down = weights(rng, 16, 48, 128, scale=0.1), weights(rng, 16, 128, 48, scale=0.1)
    return weights(rng, 48, 16, scale=0.2), up, down, weights(rng, scaled(1500, size), 48)


@workload(top2_inputs, tol=1e-4)
def top2_experts(b, router, up, down, tokens):
    """vmap of a gated mix of each token's best two of 16 experts, whose weights are stacked."""
    xp = b.np

    def mix(x):
        def expert(e):
            return xp.maximum(x @ get(b, up, e), 0.0) @ get(b, down, e)

        scores = x @ router
        first = xp.argmax(scores)
        second = xp.argmax(xp.where(xp.arange(scores.shape[0]) == first, -np.inf, scores))
        gate = 1 / (1 + xp.exp(get(b, scores, second) - get(b, scores, first)))
        return gate * expert(first) + (1 - gate) * expert(second)

    return (b.vmap(mix)(tokens),)


def clipping_inputs(rng, size):
    n = scaled(2048, size)
    w, head = weights(rng, 64, 48, scale=0.15), weights(rng, 10, 64, scale=0.15)
    return w, head, weights(rng, n, 48), rng.integers(0, 10, n)


@workload(clipping_inputs, tol=1e-3)
def clipped_grads(b, w, head, xs, labels):
    """Per-example gradients of a classifier, each clipped to a norm of 5 and then averaged."""
    xp = b.np

    def gradient(x, label):
        def loss(w):
            logits = head @ xp.tanh(w @ x)
            return logsumexp(xp, logits, 0) - get(b, logits, label)

        return b.grad(loss)(w)

    grads = b.vmap(gradient)(xs, labels)
    norms = xp.sqrt(xp.sum(grads * grads, axis=(1, 2)))
    return xp.mean(grads * xp.minimum(5 / norms, 1.0)[:, None, None], axis=0), norms


def k_means_inputs(rng, size):
    return (rng.standard_normal((scaled(2000, size), 8)).astype(np.float32),)


@workload(k_means_inputs, tol=1e-3)
def k_means(b, points):
    """Ten rounds of Lloyd's algorithm with 16 centres."""
    xp = b.np

    def step(_, centres):
        distances = xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2)
        nearest = xp.argmin(distances, axis=1)[:, None] == xp.arange(16, dtype=xp.int64)[None, :]
        members = xp.astype(nearest, xp.float32)
        return (xp.matmul(xp.matrix_transpose(members), points) / xp.sum(members, axis=0)[:, None],)

    return count_up(b, 10, step, (points[:16, :],))


@workload(lambda rng, size: (rng.standard_normal((scaled(400, size), 99)),))
def codebooks(b, rows):
    """vmap of 1-D k-means with six levels, by sort, prefix sums and searchsorted until settled."""
    xp, n = b.np, rows.shape[1]

    def fit(row):
        ordered = xp.sort(row)
        sums = xp.cumulative_sum(ordered, include_initial=True)

        def update(levels, _):
            cuts = xp.searchsorted(ordered, (levels[:-1] + levels[1:]) / 2)
            cuts = xp.concat([xp.asarray([0]), cuts, xp.asarray([n])])
            counts = xp.diff(cuts)
            new = xp.diff(xp.take(sums, cuts)) / xp.maximum(counts, 1)
            new = xp.where(counts > 0, new, levels)
            return new, xp.any(xp.abs(new - levels) > 1e-12)

        levels, _ = b.while_loop(lambda _, moved: moved, update, (ordered[8::16], xp.asarray(True)))
        return levels, xp.astype(xp.argmin(xp.abs(row[:, None] - levels), axis=1), xp.int32)

    return b.vmap(fit)(rows)


def mixture_inputs(rng, size):
    centres, n = 2 * rng.standard_normal((5, 3)), scaled(1001, size)
    return centres[np.arange(n) % 5] + rng.standard_normal((n, 3)), centres


@workload(mixture_inputs, tol=1e-7)
def gaussian_mixture(b, points, means):
    """Thirty rounds of EM for five full Gaussians in 3-D, with cholesky and inv in the loop."""
    xp, eye = b.np, b.np.eye(3, dtype=b.np.float64)

    def update(_, shares, means, covs):
        low = xp.linalg.cholesky(covs)
        white = (points[None, :, :] - means[:, None, :]) @ xp.linalg.inv(low).mT
        offset = xp.log(shares) - xp.sum(xp.log(xp.linalg.diagonal(low)), axis=1)
        log_p = offset[:, None] - 0.5 * xp.sum(white**2, axis=2)
        p = xp.exp(log_p - xp.max(log_p, axis=0))
        p = p / xp.sum(p, axis=0)
        mass = xp.sum(p, axis=1)
        means = p @ points / mass[:, None]
        gaps = points[None, :, :] - means[:, None, :]
        outer = p[:, :, None, None] * gaps[:, :, :, None] * gaps[:, :, None, :]
        return (
            mass / points.shape[0],
            means,
            xp.sum(outer, axis=1) / mass[:, None, None] + 1e-3 * eye,
        )

    init = xp.full((5,), 0.2, dtype=xp.float64), means, xp.broadcast_to(eye, (5, 3, 3))
    return count_up(b, 30, update, init)
