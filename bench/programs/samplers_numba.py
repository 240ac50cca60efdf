"""The Numba twins of `samplers.py`."""

import numpy as np

from programs.common_numba import dot, i32, inlined, njit, scramble, u64, uniform
from programs.samplers import MODULUS


@njit
def metropolis(noise, uniforms):
    totals = np.zeros((len(noise), 2))
    for chain in range(len(noise)):
        x = y = density = total_x = total_y = 0.0
        for t in range(noise.shape[1]):
            new_x, new_y = x + 0.8 * noise[chain, t, 0], y + 0.8 * noise[chain, t, 1]
            proposed = -0.5 * (new_x * new_x / 4 + (new_y - new_x * new_x / 2) ** 2)
            if uniforms[chain, t] < np.exp(proposed - density):
                x, y, density = new_x, new_y, proposed
            total_x, total_y = total_x + x, total_y + y
        totals[chain, 0], totals[chain, 1] = total_x, total_y
    return (totals,)


@njit
def log_density(x):
    return 0.3 * x - (x * x - 1) ** 2


@njit
def slice_sampler(seeds, drops):
    samples, width = np.empty_like(drops), 0.5
    for k in range(len(seeds)):
        x, seed = 0.0, u64(seeds[k])
        for t in range(drops.shape[1]):
            level, seed = log_density(x) - drops[k, t], seed * u64(48271) % u64(MODULUS)
            left = x - width * (seed / MODULUS)
            right = left + width
            while log_density(left) > level:
                left -= width
            while log_density(right) > level:
                right += width
            while True:
                seed = seed * u64(48271) % u64(MODULUS)
                y = left + seed / MODULUS * (right - left)
                if log_density(y) >= level:
                    break
                left, right = (y, right) if y < x else (left, y)
            samples[k, t] = x = y
    return (samples,)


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


@inlined
def school_energy(q, effects, errors):
    scale, total = np.exp(0.3 * q[1]), q[0] ** 2 + q[1] ** 2
    for j in range(len(effects)):
        total += q[j + 2] ** 2 + ((q[0] + scale * q[j + 2] - effects[j]) / errors[j]) ** 2
    return 0.5 * total


@njit
def hmc_schools(effects, errors, seeds):
    n, precision = len(effects) + 2, 1 / errors**2
    means, z, p = np.zeros((len(seeds), n)), np.empty(n), np.empty(n)
    for c, seed in enumerate(seeds):
        q = np.zeros(n)
        for t in range(150):
            key, gain = seed + 64 * t, school_energy(q, effects, errors)
            for j in range(n):
                radius = np.sqrt(-2 * np.log(uniform(key + j)))
                z[j], p[j] = q[j], radius * np.cos(2 * np.pi * uniform(key + 16 + j))
                gain += 0.5 * p[j] ** 2
            for _ in range(5 + scramble(key + 32) % 11):
                for j in range(n):
                    z[j] += 0.05 * p[j]
                scale, centre, spread = np.exp(0.3 * z[1]), z[0], z[1]
                for j in range(n - 2):
                    pull = (z[0] + scale * z[j + 2] - effects[j]) * precision[j]
                    centre, spread = centre + pull, spread + 0.3 * scale * z[j + 2] * pull
                    p[j + 2] -= 0.1 * (z[j + 2] + scale * pull)
                p[0], p[1] = p[0] - 0.1 * centre, p[1] - 0.1 * spread
                for j in range(n):
                    z[j] += 0.05 * p[j]
            gain -= school_energy(z, effects, errors)
            for j in range(n):
                gain -= 0.5 * p[j] ** 2
            accepted = np.log(uniform(key + 33)) < gain
            for j in range(n):
                q[j] = z[j] if accepted else q[j]
                means[c, j] += q[j] / 150
    return (means,)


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
def topic_gibbs(documents, words, topics, by_document, by_word, uniforms):
    topics, by_document, by_word = topics.copy(), by_document.copy(), by_word.copy()
    n = 16  # a constant, so that LLVM unrolls the loops
    overall, odds = by_word.sum(axis=0), np.empty(n)
    scales = 1 / (overall + 50)
    for draw in uniforms:
        for i in range(len(words)):
            document, word, topic = u64(documents[i]), u64(words[i]), topics[i]
            by_document[document, topic] -= 1
            by_word[word, topic] -= 1
            overall[topic] -= 1
            scales[topic], total = 1 / (overall[topic] + 50), 0.0
            for k in range(n):
                total += (by_document[document, k] + 0.5) * (by_word[word, k] + 0.1) * scales[k]
                odds[k] = total
            topic, mark = 0, draw[i] * total
            for k in range(n):
                topic += odds[k] < mark
            by_document[document, topic] += 1
            by_word[word, topic] += 1
            overall[topic] += 1
            scales[topic], topics[i] = 1 / (overall[topic] + 50), topic
    return topics, by_word


@njit
def topic_gibbs_one_hot(documents, words, topics, by_document, by_word, uniforms):
    topics, by_document, by_word = topics.copy(), by_document.copy(), by_word.copy()
    totals, mass = np.zeros(13, i32), np.empty(13)
    for topic in topics:
        totals[topic] += 1
    for s in range(len(uniforms)):
        for i in range(len(words)):
            d, w, topic, total = documents[i], words[i], topics[i], 0.0
            by_document[d, topic] -= 1
            by_word[w, topic] -= 1
            totals[topic] -= 1
            for k in range(13):
                total += (by_document[d, k] + 0.5) * (by_word[w, k] + 0.1) / (totals[k] + 30.0)
                mass[k] = total
            new = 0
            for k in range(12):
                new += mass[k] < uniforms[s, i] * total
            topics[i] = new
            by_document[d, new] += 1
            by_word[w, new] += 1
            totals[new] += 1
    return by_word, topics
