"""The Numba twins of `sequence_models.py`."""

import numpy as np

from programs.common_numba import f32, inlined, inlined_dot_n, njit, tanh


@njit
def sigmoid(x):
    return f32(1) / (f32(1) + np.exp(-x))


@njit
def tanh_by_sigmoid(x):
    return f32(2) * sigmoid(f32(2) * x) - f32(1)  # expf is much faster than tanhf


@inlined
def lstm_cell(z, bias, c, h):
    """Turns `z` into the gates, and updates `c` and `h`."""
    n = len(c)
    for j in range(n):
        z[j] = i = sigmoid(z[j] + bias[j])
        z[n + j] = f = sigmoid(z[n + j] + bias[n + j])
        z[2 * n + j] = g = tanh_by_sigmoid(z[2 * n + j] + bias[2 * n + j])
        z[3 * n + j] = o = sigmoid(z[3 * n + j] + bias[3 * n + j])
        c[j] = f * c[j] + i * g
        h[j] = o * tanh_by_sigmoid(c[j])


@njit
def lstm(weights, bias, xs):
    (steps, _, m), n = xs.shape, len(bias) // 4
    hs, xh = np.empty((steps, 1, n), f32), np.zeros(m + n, f32)
    z, c = np.empty(4 * n, f32), np.zeros(n, f32)
    for t in range(steps):
        for j in range(m):
            xh[j] = xs[t, 0, j]
        np.dot(xh, weights, z)
        lstm_cell(z, bias, c, xh[m:])
        for j in range(n):
            hs[t, 0, j] = xh[m + j]
    return (hs,)


@njit
def lstm_grad(weights, bias, xs):
    (steps, batch, m), n = xs.shape, len(bias) // 4
    xh, cs = np.zeros((steps + 1, batch, m + n), f32), np.zeros((steps + 1, batch, n), f32)
    gates = np.empty((steps, batch, 4 * n), f32)
    for t, k, j in np.ndindex(xs.shape):  # slice assignment takes seconds to compile
        xh[t, k, j] = xs[t, k, j]
    for t in range(steps):
        np.dot(xh[t], weights, gates[t])
        for k in range(batch):
            for j in range(n):
                cs[t + 1, k, j] = cs[t, k, j]
            lstm_cell(gates[t, k], bias, cs[t + 1, k], xh[t + 1, k, m:])
    gh, gc, one = np.zeros((batch, n), f32), np.zeros((batch, n), f32), f32(1)
    for t in range(steps - 1, -1, -1):
        for k in range(batch):
            z = gates[t, k]  # overwritten by its gradient
            for j in range(n):
                i, f, g, o = z[j], z[n + j], z[2 * n + j], z[3 * n + j]
                squashed, dh = (
                    tanh_by_sigmoid(cs[t + 1, k, j]),
                    gh[k, j] + f32(2) * xh[t + 1, k, m + j],
                )
                dc = gc[k, j] + dh * o * (one - squashed * squashed)
                z[j], z[n + j] = dc * g * i * (one - i), dc * cs[t, k, j] * f * (one - f)
                z[2 * n + j], z[3 * n + j] = dc * i * (one - g * g), dh * squashed * o * (one - o)
                gc[k, j] = dc * f
        np.dot(gates[t], weights[m:].T, gh)
    return (xh[:steps].reshape(-1, m + n).T @ gates.reshape(-1, 4 * n),)


@njit
def gru_grad(w, u, xs, targets):
    (steps, n), one, two = targets.shape, f32(1), f32(2)
    gates, helds, hs = xs @ w.T, np.empty((steps, 3 * n), f32), np.zeros((steps + 1, n), f32)
    for t in range(steps):
        z, held = gates[t], helds[t]
        np.dot(u, hs[t], held)
        for j in range(2 * n):
            z[j] = sigmoid(z[j] + held[j])
        for j in range(n):  # expf is much faster than tanhf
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
def gru_ensemble(models, sequences):
    n, width = 19, 24
    out = np.zeros((len(models), len(sequences), n), f32)
    plain, reset = np.empty(width, f32), np.empty(width, f32)
    for m, w in enumerate(models):
        for s in range(len(sequences)):
            h = out[m, s]
            for t in range(sequences.shape[1]):
                for j in range(n):
                    plain[j] = h[j]
                for j in range(width - n):
                    plain[n + j] = reset[n + j] = sequences[s, t, j]
                for j in range(n):
                    reset[j] = h[j] * sigmoid(inlined_dot_n(w[0, j], plain, width))
                for j in range(n):
                    new = f32(2) * sigmoid(f32(2) * inlined_dot_n(w[2, j], reset, width)) - f32(1)
                    h[j] += sigmoid(inlined_dot_n(w[1, j], plain, width)) * (new - h[j])
    return (out,)


@njit
def rnn_last_grad(w, u, xs, target):
    (steps, batch, m), n = xs.shape, len(w)
    zs = (xs.reshape(-1, m) @ u).reshape(steps, batch, n)
    hs, product = np.zeros((steps + 1, batch, n), f32), np.empty((batch, n), f32)
    for t in range(steps):
        np.dot(hs[t], w, product)
        for k in range(batch):
            for j in range(n):
                zs[t, k, j] = z = tanh(zs[t, k, j] + product[k, j])
                hs[t + 1, k, j] = f32(0.9) * hs[t, k, j] + f32(0.1) * z
    g, back = f32(2) * (hs[steps] - target), w.T.copy()
    for t in range(steps - 1, -1, -1):
        for k in range(batch):
            for j in range(n):
                zs[t, k, j] = f32(0.1) * g[k, j] * (f32(1) - zs[t, k, j] * zs[t, k, j])
        np.dot(zs[t], back, product)
        for k in range(batch):
            for j in range(n):
                g[k, j] = f32(0.9) * g[k, j] + product[k, j]
    return (hs[:steps].reshape(-1, n).T @ zs.reshape(-1, n),)


@njit
def language_model_grad(recurrent, embed, unembed, text):
    steps, batch, n, one, two = len(text) - 1, text.shape[1], len(recurrent), f32(1), f32(2)
    hs = np.zeros((steps + 1, batch, n), f32)
    for t in range(steps):
        np.dot(hs[t], recurrent, hs[t + 1])
        for k in range(batch):
            h, given = hs[t + 1, k], embed[text[t, k]]
            for j in range(n):  # expf is much faster than tanhf
                h[j] = two / (one + np.exp(-two * (h[j] + given[j]))) - one
    logits, following = hs[1:].reshape(-1, n) @ unembed, text[1:].ravel()
    for i, row in enumerate(logits):  # overwritten by their gradient
        top, total = row[0], f32(0)
        for j in range(len(row)):
            top = max(top, row[j])
        for j in range(len(row)):
            row[j] = np.exp(row[j] - top)
            total += row[j]
        for j in range(len(row)):
            row[j] *= one / total
        row[following[i]] -= one
    gs, back = (logits @ unembed.T).reshape(steps, batch, n), np.zeros((batch, n), f32)
    for t in range(steps - 1, -1, -1):
        for k in range(batch):
            g, h = gs[t, k], hs[t + 1, k]
            for j in range(n):
                g[j] = (g[j] + back[k, j]) * (one - h[j] * h[j])
        np.dot(gs[t], recurrent.T, back)
    return (hs[:steps].reshape(-1, n).T @ gs.reshape(-1, n),)


@njit
def tensor_train(cores, operator):
    n, total = 14, 0.0
    edge, half, mixed = np.eye(n), np.empty((n, 3 * n)), np.empty((3 * n, n))
    for t in range(len(cores)):
        core = cores[t]
        np.dot(edge, core.reshape(n, 3 * n), half)
        for a in range(n):
            for s in range(3):
                p, q, r = operator[s, 0], operator[s, 1], operator[s, 2]
                for c in range(n):
                    mixed[3 * a + s, c] = (
                        p * half[a, c] + q * half[a, n + c] + r * half[a, 2 * n + c]
                    )
        np.dot(core.reshape(3 * n, n).T, mixed, edge)
        flat = edge.ravel()
        norm = np.sqrt(inlined_dot_n(flat, flat, n * n))
        for k in range(n * n):
            flat[k] /= norm
        total += np.log(norm)
    return edge, total
