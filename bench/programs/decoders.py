"""Decoders that write a text one token at a time."""

import numpy as np

from harness.workloads import workload
from programs.common import get, integer, put, real, scaled, uniform, weights


def decode_inputs(rng, size):
    vocab, width, longest = 256, 64, 128
    embed, position = weights(rng, vocab, width), weights(rng, longest, width)
    qkv = weights(rng, 3 * width, width, scale=0.1)
    unembed = weights(rng, vocab, width, scale=0.1)
    position[:, 0], unembed[0, 0] = np.linspace(0, 4, longest), 0.8  # token 0 grows likelier
    return embed, position, qkv, unembed, rng.integers(1, vocab, scaled(16, size))


@workload(decode_inputs)
def decode(b, embed, position, qkv, unembed, prompts):
    """Greedy decoding with one attention layer and a key-value cache, until token 0."""
    xp, (longest, width) = b.np, position.shape

    def step(t, token, keys, values, text):
        x = get(b, embed, token) + get(b, position, t)
        z = xp.matmul(qkv, x)
        keys, values = put(b, keys, t, z[width : 2 * width]), put(b, values, t, z[2 * width :])
        scores = xp.matmul(keys, z[:width]) * width**-0.5
        scores = xp.where(xp.arange(longest, dtype=xp.int64) <= t, scores, -np.inf)
        attention = xp.exp(scores - xp.max(scores))
        x = x + xp.matmul(attention, values) / xp.sum(attention)
        token = xp.argmax(xp.matmul(unembed, x))
        return t + 1, token, keys, values, put(b, text, t, token)

    def complete(total, prompt):
        cache = xp.zeros((longest, width), dtype=xp.float32)
        init = integer(b, 0), prompt, cache, cache, xp.zeros((longest,), dtype=xp.int64)
        t, *_, text = b.while_loop(lambda t, token, *_: (t < longest) & (token != 0), step, init)
        return total + t, text

    return b.scan(complete, integer(b, 0), prompts)


HEADS = 4


def sampling_inputs(rng, size):
    embed, qkv = weights(rng, 200, 96), weights(rng, 3 * 96, 96, scale=0.1)
    out, unembed = weights(rng, 96, 96, scale=0.1), weights(rng, 200, 96, scale=0.1)
    return embed, qkv, out, unembed, rng.gumbel(size=(scaled(3, size), 96, 200)).astype(np.float32)


@workload(sampling_inputs)
def sampled_decode(b, embed, qkv, out, unembed, noise):
    """Samples texts by the Gumbel trick from a four-head attention layer with a cache."""
    xp, longest, width = b.np, noise.shape[1], embed.shape[1]
    depth = width // HEADS

    def step(state, gumbel):
        t, token, keys, values = state
        x = get(b, embed, token)
        z = xp.reshape(qkv @ (x / xp.sqrt(xp.mean(x * x) + 1e-6)), (3, HEADS, 1, depth))
        keys = b.dynamic_update_slice(keys, z[1, ...], (0, t, 0))
        values = b.dynamic_update_slice(values, z[2, ...], (0, t, 0))
        scores = xp.where(xp.arange(longest) <= t, z[0, ...] @ keys.mT * depth**-0.5, -np.inf)
        attention = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
        attention = attention / xp.sum(attention, axis=-1, keepdims=True)
        x = x + out @ xp.reshape(attention @ values, (width,))
        token = xp.argmax(unembed @ x + gumbel)
        return (t + 1, token, keys, values), token

    def sample(noise):
        cache = xp.zeros((HEADS, longest, depth), dtype=xp.float32)
        return b.scan(step, (integer(b, 0), integer(b, 0), cache, cache), noise)[1]

    return (b.vmap(sample)(noise),)


def nucleus_inputs(rng, size):
    seeds = rng.integers(0, 2**31, scaled(10, size), np.uint32)
    return rng.standard_normal((67, 27)), 0.5 * rng.standard_normal((27, 67)), seeds


@workload(nucleus_inputs)
def nucleus_decode(b, embed, unembed, seeds):
    """vmap of top-p sampling over 67 tokens, with a penalty on those already seen."""
    xp, vocabulary = b.np, embed.shape[0]

    def step(state, key):
        h, token, seen = state
        h = xp.tanh(0.5 * xp.roll(h, 1) + get(b, embed, token))
        logits = h @ unembed - xp.where(seen, real(b, 1.5), 0.0)
        order = xp.argsort(logits, descending=True)
        ranked = xp.take(logits, order)
        mass = xp.cumulative_sum(xp.exp(ranked - ranked[0]))
        kept = get(b, mass, xp.count_nonzero(mass < 0.9 * mass[-1]))
        token = get(b, order, xp.searchsorted(mass, (uniform(xp, key) * kept)[None])[0])
        return (h, token, seen | (xp.arange(vocabulary) == token)), token

    def generate(seed):
        init = xp.zeros_like(embed[0, :]), integer(b, 0), xp.zeros((vocabulary,), dtype=xp.bool)
        return b.scan(step, init, seed + xp.arange(100, dtype=xp.uint32))[1]

    return (b.vmap(generate)(seeds),)


def beam_inputs(rng, size):
    return rng.standard_normal((64, 64)), rng.standard_normal((scaled(1500, size), 64))


@workload(beam_inputs)
def beam_search(b, bigrams, emissions):
    """The best text that a beam of 8 finds under a bigram model, and the beam's scores."""
    xp, vocab = b.np, bigrams.shape[0]

    def extend(beam, emission):
        scores, tokens = beam
        candidates = xp.reshape(
            scores[:, None] + xp.take(bigrams, tokens, axis=0) + emission, (-1,)
        )
        kept = xp.argsort(-candidates)[:8]
        return (xp.take(candidates, kept), kept % vocab), kept

    def back(slot, kept):
        choice = get(b, kept, slot)
        return choice // vocab, choice % vocab

    init = xp.zeros((8,), dtype=xp.float64), xp.arange(8, dtype=xp.int64)
    (scores, _), history = b.scan(extend, init, emissions)
    return xp.flip(b.scan(back, integer(b, 0), xp.flip(history, axis=0))[1], axis=0), scores
