"""The Numba twins of `dynamic_programming.py`."""

import numpy as np

from programs.common import HUGE
from programs.common_numba import f32, i32, njit, u64
from programs.dynamic_programming import ROOM


@njit
def edit_distance(first, second):
    row = np.arange(len(second) + 1)
    for i in range(len(first)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(second)):
            best = min(min(row[j + 1], row[j]) + 1, diagonal + (first[i] != second[j]))
            diagonal, row[j + 1] = row[j + 1], best
    return (row[-1],)


@njit
def edit_matrix(words, lexicon):
    """The prefix minimum is a running one, as loops allow."""
    m = lexicon.shape[1]
    out, row = np.empty((len(words), len(lexicon)), i32), np.empty(m + 1, i32)
    for a in range(len(words)):
        for c in range(len(lexicon)):
            for j in range(m + 1):
                row[j] = j
            for i in range(words.shape[1]):
                diagonal, left, letter = i, i + 1, words[a, i]
                for j in range(m):
                    above = row[j + 1]
                    left = min(min(diagonal + (letter != lexicon[c, j]), above + 1), left + 1)
                    row[j + 1], diagonal = left, above
            out[a, c] = row[m]
    return (out,)


@njit
def common_subsequence(first, second):
    n, m = len(first), len(second)
    table, used = np.zeros((n + 1, m + 1), i32), np.zeros(n, np.int8)
    for i in range(n):
        above, row, left, letter = table[i], table[i + 1], 0, first[i]
        for j in range(m):
            paired, skipped = above[j] + 1, max(above[j + 1], left)
            row[j + 1] = left = paired if letter == second[j] else skipped
    i, j = n, m
    while i > 0 and j > 0:
        if first[i - 1] == second[j - 1]:
            used[i - 1] = True
            i, j = i - 1, j - 1
        elif table[i - 1, j] >= table[i, j - 1]:
            i -= 1
        else:
            j -= 1
    return np.array(table[n, m]), used


@njit
def fill_diagonal(mine, theirs, older, last, out):
    for i in range(len(out)):
        paired = i32(older[i] + 5 * i32(mine[i] == theirs[i]) - 3)
        out[i] = max(max(paired, i32(0)), i32(max(last[i], last[i + 1]) - 4))


@njit
def smith_waterman(query, text):
    n, m, backwards = len(query), len(text), text[::-1].copy()
    older, last, new = np.zeros(n + 1, i32), np.zeros(n + 1, i32), np.zeros(n + 1, i32)
    best = np.zeros(n, i32)
    for d in range(n + m - 1):
        low, high = max(0, d - m + 1), min(n, d + 1)
        letters, out = backwards[m - 1 - d + low :], new[low + 1 : high + 1]
        fill_diagonal(query[low:], letters, older[low:], last[low:], out)
        record = best[low:]
        for i in range(len(out)):
            record[i] = max(record[i], out[i])
        older, last, new = last, new, older
    return (best,)


@njit
def local_alignment(genome, read):
    n, m = len(genome), len(read)
    backwards, best = np.full(n + 2 * m, -1, np.int8), np.zeros(m, i32)
    for i in range(n):
        backwards[m + i] = genome[n - 1 - i]
    older, last, new = np.zeros(m + 1, i32), np.zeros(m + 1, i32), np.zeros(m + 1, i32)
    for d in range(n + m - 1):
        letters = backwards[n + m - 1 - d :]
        for j in range(m):  # the casts keep the vectors in 32 bits
            paired = i32(older[j] + (i32(2) if letters[j] == read[j] else i32(-3)))
            new[j + 1] = score = max(paired, i32(max(last[j], last[j + 1]) - 4), i32(0))
            best[j] = max(best[j], score)
        older, last, new = last, new, older
    return (best,)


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
def viterbi(transition, emissions):
    steps, n = emissions.shape
    score, best, sources = np.zeros(n), np.empty(n), np.zeros((steps, n), np.int64)
    for t in range(steps):
        source = sources[t]
        for j in range(n):
            best[j] = score[0] + transition[0, j]
        for i in range(1, n):
            for j in range(n):
                candidate = score[i] + transition[i, j]
                source[j] = i if candidate > best[j] else source[j]
                best[j] = max(best[j], candidate)
        for j in range(n):
            score[j] = best[j] + emissions[t, j]
    path, state = np.empty(steps, np.int64), np.argmax(score)
    for t in range(steps):
        path[t], state = state, sources[steps - 1 - t, state]
    return path, score.max()


@njit
def viterbi_tags(transition, emission, sentences):
    (count, steps), n = sentences.shape, 7
    tags, scores = np.empty((count, steps), i32), np.empty(count)
    sources, score = np.empty((steps, n), i32), np.empty((steps + 1, n))
    score[0] = 0
    for s in range(count):
        for t in range(steps):
            for i in range(n):
                best, source = score[t, 0] + transition[i, 0], 0
                for j in range(1, n):
                    path = score[t, j] + transition[i, j]
                    source, best = j if path > best else source, max(path, best)
                score[t + 1, i], sources[t, i] = best + emission[i, sentences[s, t]], source
        tag = np.argmax(score[steps])
        scores[s] = score[steps, tag]
        for t in range(steps - 1, -1, -1):
            tags[s, t], tag = tag, sources[t, tag]
    return tags, scores


@njit
def ctc_grad(logits, states):
    (steps, letters), n = logits.shape, len(states)
    shares, grad = np.empty((steps, n, 3)), np.empty_like(logits)
    alpha = np.full(n + 2, -HUGE)
    alpha[2] = 0
    for t in range(steps):
        top, total = logits[t].max(), 0.0
        for k in range(letters):
            grad[t, k] = np.exp(logits[t, k] - top)
            total += grad[t, k]
        for k in range(letters):
            grad[t, k] /= total
        norm = top + np.log(total)
        for s in range(n - 1, -1, -1):
            skip = s >= 2 and states[s] != states[s - 2]
            top = max(alpha[s + 2], alpha[s + 1], alpha[s] if skip else -HUGE)
            p, q = np.exp(alpha[s + 2] - top), np.exp(alpha[s + 1] - top)
            r = np.exp(alpha[s] - top) if skip else 0.0
            total = p + q + r
            shares[t, s, 0], shares[t, s, 1], shares[t, s, 2] = p / total, q / total, r / total
            alpha[s + 2] = top + np.log(total) + logits[t, states[s]] - norm
    g = np.zeros(n + 2)
    g[n + 1] = 1 / (1 + np.exp(alpha[n] - alpha[n + 1]))
    g[n] = 1 - g[n + 1]
    for t in range(steps - 1, -1, -1):
        for s in range(n):
            mass = g[s + 2]
            grad[t, states[s]] -= mass
            g[s + 2] = mass * shares[t, s, 0]
            g[s + 1] += mass * shares[t, s, 1]
            g[s] += mass * shares[t, s, 2]
    return (grad,)


@njit
def knapsack(weights, values):
    best, following = np.zeros(10_000, np.int64), np.zeros(10_000, np.int64)
    for item in range(len(weights)):
        weight = weights[item]
        following[:weight] = best[:weight]
        kept, result = best[weight:], following[weight:]
        for c in range(len(kept)):
            result[c] = max(kept[c], best[c] + values[item])
        best, following = following, best
    return (best,)


@njit
def knapsack_items(sizes, values):
    n = len(sizes)
    table, taken = np.zeros((n + 1, ROOM), i32), np.empty(n, np.int8)
    for i in range(n):
        size, value, row = sizes[i], values[i], table[i]
        for c in range(size):
            table[i + 1, c] = row[c]
        kept, new = row[size:], table[i + 1, size:]
        for c in range(len(new)):
            new[c] = max(kept[c], i32(row[c] + value))
    room = ROOM - 1
    for i in range(n - 1, -1, -1):
        taken[i] = table[i + 1, room] != table[i, room]
        room -= sizes[i] * taken[i]
    return np.array(table[n, ROOM - 1]), taken


@njit
def matrix_chain(dims):
    n = len(dims) - 1
    cost = np.zeros((n, n), np.int64)
    for span in range(1, n):
        for i in range(n - span):
            j, best = i + span, 2**62
            ends = dims[i] * dims[j + 1]
            for k in range(i, j):
                best = min(best, cost[i, u64(k)] + cost[u64(k + 1), j] + ends * dims[u64(k + 1)])
            cost[i, j] = best
    return (cost,)
