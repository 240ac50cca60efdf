"""The Numba twins of `decoders.py`."""

import numpy as np

from programs.common_numba import dot, f32, njit, uniform
from programs.decoders import HEADS


@njit
def decode(embed, position, qkv, unembed, prompts):
    longest, width = position.shape
    text, total = np.zeros((len(prompts), longest), np.int64), 0
    keys, values = np.empty((longest, width), f32), np.empty((longest, width), f32)
    for p, token in enumerate(prompts):
        t = 0
        while t < longest and token != 0:
            x = embed[token] + position[t]
            z = qkv @ x
            for j in range(width):
                keys[t, j], values[t, j] = z[width + j], z[2 * width + j]
            scores = keys[: t + 1] @ z[:width]
            attention = np.exp((scores - scores.max()) * f32(width**-0.5))
            x += attention @ values[: t + 1] / attention.sum()
            token = text[p, t] = np.argmax(unembed @ x)
            t += 1
        total += t
    return total, text


@njit
def sampled_decode(embed, qkv, out, unembed, noise):
    (texts, longest, _), width = noise.shape, embed.shape[1]
    depth, text = width // HEADS, np.empty((texts, longest), np.int64)
    keys, values = np.empty((HEADS, longest, depth), f32), np.empty((HEADS, longest, depth), f32)
    mixed = np.empty((HEADS, depth), f32)
    for k in range(texts):
        token = 0
        for t in range(longest):
            x = embed[token]
            z = (qkv @ (x / np.sqrt(dot(x, x) / f32(width) + f32(1e-6)))).reshape(3, HEADS, depth)
            for h in range(HEADS):
                for j in range(depth):
                    keys[h, t, j], values[h, t, j] = z[1, h, j], z[2, h, j]
                scores = keys[h, : t + 1] @ z[0, h]
                top, total = scores.max(), f32(0)
                for s in range(t + 1):
                    scores[s] = np.exp((scores[s] - top) * f32(depth**-0.5))
                    total += scores[s]
                np.dot(scores, values[h, : t + 1], mixed[h])
                for j in range(depth):
                    mixed[h, j] /= total
            token = text[k, t] = np.argmax(unembed @ (x + out @ mixed.ravel()) + noise[k, t])
    return (text,)


@njit
def nucleus_decode(embed, unembed, seeds):
    (vocabulary, width), text = embed.shape, np.empty((len(seeds), 100), np.int64)
    costs, mass = np.empty(vocabulary), np.empty(vocabulary)
    for s, seed in enumerate(seeds):
        h, token, seen = np.zeros(width), 0, np.zeros(vocabulary, np.bool_)
        for t in range(100):
            for j in range(vocabulary):
                costs[j] = 1.5 * seen[j]
            before, total = h[-1], 0.0
            for i in range(width):
                before, h[i] = h[i], 1 - 2 / (1 + np.exp(before + 2 * embed[token, i]))
                for j in range(vocabulary):
                    costs[j] -= h[i] * unembed[i, j]
            order = np.argsort(costs)
            for j in range(vocabulary):
                mass[j] = total = total + np.exp(costs[order[0]] - costs[order[j]])
            kept = mass[np.searchsorted(mass, 0.9 * total)]
            text[s, t] = token = order[np.searchsorted(mass, uniform(seed + t) * kept)]
            seen[token] = True
    return (text,)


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
