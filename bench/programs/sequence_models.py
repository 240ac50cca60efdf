"""Recurrent networks and other models of sequences."""

from harness.workloads import workload
from programs.common import scaled, weights


def lstm_inputs(steps, batch):
    def inputs(rng, size):
        xs = weights(rng, scaled(steps, size), batch, 32)
        return weights(rng, 32 + 128, 4 * 128, scale=0.08), weights(rng, 4 * 128, scale=0.1), xs

    return inputs


def lstm_states(b, w, bias, xs):
    xp, n = b.np, w.shape[1] // 4

    def sigmoid(x):
        return 1 / (1 + xp.exp(-x))

    def step(state, x):
        h, c = state
        z = xp.concat([x, h], axis=1) @ w + bias
        i, f, g, o = (z[:, k * n : (k + 1) * n] for k in range(4))
        c = sigmoid(f) * c + sigmoid(i) * xp.tanh(g)
        h = sigmoid(o) * xp.tanh(c)
        return (h, c), h

    zero = xp.zeros((xs.shape[1], n), dtype=xp.float32)
    return b.scan(step, (zero, zero), xs)[1]


@workload(lstm_inputs(steps=500, batch=1), tol=1e-4)
def lstm(b, w, bias, xs):
    """An LSTM with 128 hidden units at batch 1."""
    return (lstm_states(b, w, bias, xs),)


@workload(lstm_inputs(steps=32, batch=32), tol=1e-4)
def lstm_grad(b, w, bias, xs):
    """Its gradient with respect to the weights at batch 32."""
    return (b.grad(lambda w: b.np.sum(lstm_states(b, w, bias, xs) ** 2))(w),)


def gru_inputs(rng, size):
    steps = scaled(1000, size)
    w, u = weights(rng, 3 * 48, 16, scale=0.2), weights(rng, 3 * 48, 48, scale=0.1)
    return w, u, weights(rng, steps, 16), weights(rng, steps, 48, scale=0.3)


@workload(gru_inputs, tol=1e-4)
def gru_grad(b, w, u, xs, targets):
    """The gradient of a 48-unit GRU's squared error at batch 1, for its recurrent weights."""
    xp, n = b.np, u.shape[1]

    def loss(u):
        def step(h, x):
            given, held = xp.matmul(w, x), xp.matmul(u, h)
            gates = 1 / (1 + xp.exp(-(given[: 2 * n] + held[: 2 * n])))
            candidate = xp.tanh(given[2 * n :] + gates[:n] * held[2 * n :])
            h = (1 - gates[n:]) * candidate + gates[n:] * h
            return h, h

        return xp.sum((b.scan(step, xp.zeros((n,), dtype=xp.float32), xs)[1] - targets) ** 2)

    return (b.grad(loss)(u),)


def ensemble_inputs(rng, size):
    return weights(rng, 6, 3, 19, 24, scale=0.2), weights(rng, scaled(11, size), 100, 5)


@workload(ensemble_inputs, tol=1e-4)
def gru_ensemble(b, models, sequences):
    """Nested vmap of six 19-unit GRUs, each with its own stacked weights, over sequences."""
    xp = b.np

    def encode(w, sequence):
        def step(h, x):
            gates = 0.5 + 0.5 * xp.tanh(0.5 * xp.tensordot(w[:2, ...], xp.concat([h, x]), axes=1))
            reset, update = xp.unstack(gates)
            return h + update * (xp.tanh(w[2, ...] @ xp.concat([reset * h, x])) - h), None

        return b.scan(step, xp.zeros((19,), dtype=xp.float32), sequence)[0]

    return (b.vmap(lambda w: b.vmap(lambda sequence: encode(w, sequence))(sequences))(models),)


def rnn_inputs(rng, size):
    w, u = weights(rng, 96, 96, scale=0.1), weights(rng, 20, 96, scale=0.2)
    return w, u, weights(rng, scaled(200, size), 8, 20), weights(rng, 8, 96)


@workload(rnn_inputs, tol=1e-3)
def rnn_last_grad(b, w, u, xs, target):
    """The gradient of a leaky RNN at batch 8, with a loss on the last state only."""
    xp = b.np

    def loss(w):
        def step(h, x):
            return 0.9 * h + 0.1 * xp.tanh(h @ w + x @ u), None

        return xp.sum((b.scan(step, xp.zeros_like(target), xs)[0] - target) ** 2)

    return (b.grad(loss)(w),)


def language_inputs(rng, size):
    matrices = (
        weights(rng, 64, 64, scale=0.1),
        weights(rng, 32, 64),
        weights(rng, 64, 32, scale=0.2),
    )
    return *matrices, rng.integers(0, 32, (scaled(150, size) + 1, 16))


@workload(language_inputs, tol=1e-4)
def language_model_grad(b, recurrent, embed, unembed, text):
    """The gradient of an Elman network's cross-entropy on 16 texts, for its recurrent weights."""
    xp = b.np

    def loss(recurrent):
        def step(h, tokens):
            h = xp.tanh(xp.take(embed, tokens[0], axis=0) + h @ recurrent)
            logits = h @ unembed
            logits = logits - xp.max(logits, axis=1, keepdims=True)
            right = xp.take_along_axis(logits, tokens[1][:, None], axis=1)[:, 0]
            return h, xp.sum(xp.log(xp.sum(xp.exp(logits), axis=1)) - right)

        start = xp.zeros((text.shape[1], 64), dtype=xp.float32)
        return xp.sum(b.scan(step, start, (text[:-1, :], text[1:, :]))[1])

    return (b.grad(loss)(recurrent),)


@workload(lambda rng, size: (rng.random((scaled(1000, size), 14, 3, 14)), rng.random((3, 3))))
def tensor_train(b, cores, operator):
    """An operator's log expectation in a matrix product state, by tensordot along the chain."""
    xp = b.np

    def absorb(edge, core):
        half = xp.tensordot(edge, core, axes=([1], [0]))
        half = xp.tensordot(half, operator, axes=([1], [1]))
        edge = xp.tensordot(core, half, axes=([0, 1], [0, 2]))
        norm = xp.linalg.matrix_norm(edge)
        return edge / norm, xp.log(norm)

    edge, logs = b.scan(absorb, xp.eye(14, dtype=xp.float64), cores)
    return edge, xp.sum(logs)
