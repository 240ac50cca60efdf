"""Dynamic programming over tables."""

import numpy as np

from harness.workloads import workload
from programs.common import (
    HUGE,
    count_up,
    element,
    entry,
    get,
    integer,
    logsumexp,
    put,
    put_entry,
    real,
    scaled,
    weights,
)


@workload(lambda rng, size: (rng.integers(0, 4, scaled(1000, size)), rng.integers(0, 4, 1000)))
def edit_distance(b, first, second):
    """Levenshtein distance, one cell at a time, keeping one row."""
    xp, n = b.np, second.shape[0]

    def fill_row(i, row):
        def cell(j, row, diagonal):
            above = get(b, row, j + 1)
            differs = xp.astype(get(b, first, i) != get(b, second, j), xp.int64)
            best = xp.minimum(xp.minimum(above, get(b, row, j)) + 1, diagonal + differs)
            return put(b, row, j + 1, best), above

        return count_up(b, n, cell, (put(b, row, 0, i + 1), get(b, row, 0)))[:1]

    return (count_up(b, first.shape[0], fill_row, (xp.arange(n + 1, dtype=xp.int64),))[0][n],)


def spelling_inputs(rng, size):
    return rng.integers(0, 8, (scaled(60, size), 19), np.int32), rng.integers(
        0, 8, (90, 23), np.int32
    )


@workload(spelling_inputs)
def edit_matrix(b, words, lexicon):
    """Edit distances of all pairs by nested vmap, with each row's prefix minimum by doubling."""
    xp, m = b.np, lexicon.shape[1]

    def distance(word, other):
        def fill_row(row, letter):
            changed = row[:-1] + xp.astype(other != letter, xp.int32)
            row, gap = xp.concat([row[:1] + 1, xp.minimum(changed, row[1:] + 1)]), 1
            while gap <= m:
                row = xp.concat([row[:gap], xp.minimum(row[gap:], row[:-gap] + gap)])
                gap *= 2
            return row, None

        return b.scan(fill_row, xp.arange(m + 1, dtype=xp.int32), word)[0][-1]

    return (b.vmap(lambda word: b.vmap(lambda other: distance(word, other))(lexicon))(words),)


def subsequence_inputs(rng, size):
    return rng.integers(0, 6, scaled(1201, size), np.int32), rng.integers(0, 6, 997, np.int32)


@workload(subsequence_inputs)
def common_subsequence(b, first, second):
    """The longest common subsequence: a full table filled cell by cell, then walked back."""
    xp, n, m = b.np, first.shape[0], second.shape[0]

    def fill_row(i, table):
        def cell(j, table):
            value = b.cond(
                get(b, first, i) == get(b, second, j),
                lambda: element(b, table, i, j) + 1,
                lambda: xp.maximum(element(b, table, i, j + 1), element(b, table, i + 1, j)),
            )
            return (put_entry(b, table, i + 1, j + 1, value),)

        return count_up(b, m, cell, (table,))

    def back(i, j, used):
        same = get(b, first, i - 1) == get(b, second, j - 1)
        up = element(b, table, i - 1, j) >= element(b, table, i, j - 1)
        return (
            xp.where(same | up, i - 1, i),
            xp.where(same | ~up, j - 1, j),
            put(b, used, i - 1, same),
        )

    (table,) = count_up(b, n, fill_row, (xp.zeros((n + 1, m + 1), dtype=xp.int32),))
    init = integer(b, n), integer(b, m), xp.zeros((n,), dtype=xp.bool)
    *_, used = b.while_loop(lambda i, j, _: (i > 0) & (j > 0), back, init)
    return table[n, m], xp.astype(used, xp.int8)


def smith_waterman_inputs(rng, size):
    return rng.integers(0, 4, 2000, np.int32), rng.integers(0, 4, scaled(6000, size), np.int32)


@workload(smith_waterman_inputs)
def smith_waterman(b, query, text):
    """The best local alignment score ending at each letter of the query, by anti-diagonals."""
    xp, n, m = b.np, query.shape[0], text.shape[0]
    zero = xp.zeros_like(query)
    backwards = xp.concat([zero - 1, xp.flip(text, axis=0), zero - 1])

    def shift(x):
        return xp.concat([zero[:1], x[:-1]])

    def diagonal(d, older, last, best):
        letters = b.dynamic_slice(backwards, (n + m - 1 - d,), (n,))
        paired = xp.where(letters == query, shift(older) + 2, shift(older) - 3)
        score = xp.maximum(xp.maximum(paired, 0), xp.maximum(last, shift(last)) - 4)
        score = xp.where(letters >= 0, score, 0)
        return last, score, xp.maximum(best, score)

    return (count_up(b, n + m - 1, diagonal, (zero, zero, zero))[2],)


def alignment_inputs(rng, size):
    return rng.integers(0, 4, scaled(12_000, size), np.int8), rng.integers(0, 4, 800, np.int8)


@workload(alignment_inputs)
def local_alignment(b, genome, read):
    """The best Smith-Waterman score that ends at each letter of a read, by anti-diagonals."""
    xp, n, m = b.np, genome.shape[0], read.shape[0]
    blank = xp.full((m,), -1, dtype=xp.int8)
    backwards = xp.concat([blank, xp.flip(genome, axis=0), blank])

    def shift(x):
        return xp.concat([xp.zeros((1,), dtype=xp.int32), x[:-1]])

    def diagonal(d, older, last, best):
        same = b.dynamic_slice(backwards, (n + m - 1 - d,), (m,)) == read
        paired = xp.where(same, shift(older) + 2, shift(older) - 3)
        new = xp.maximum(xp.maximum(paired, xp.maximum(last, shift(last)) - 4), 0)
        return last, new, xp.maximum(best, new)

    zero = xp.zeros((m,), dtype=xp.int32)
    return count_up(b, n + m - 1, diagonal, (zero, zero, zero))[2:]


@workload(lambda rng, size: (weights(rng, scaled(64, size), 128), weights(rng, 160)), tol=1e-5)
def time_warp(b, queries, template):
    """vmap of dynamic time warping: a scan along each row inside a scan over the rows."""
    xp = b.np
    far = xp.full((1,), 1e30, dtype=xp.float32)

    def cell(left, x):
        cost, up, diagonal = x
        best = cost + xp.minimum(left, xp.minimum(up, diagonal))
        return best, best

    def fill_row(above, sample):
        _, row = b.scan(cell, far[0], (xp.abs(template - sample), above[1:], above[:-1]))
        return xp.concat([far, row]), None

    def distance(query):
        top = xp.concat([xp.zeros_like(far), xp.full_like(template, 1e30)])
        return b.scan(fill_row, top, query)[0][-1]

    return (b.vmap(distance)(queries),)


def viterbi_inputs(rng, size):
    return rng.standard_normal((48, 48)), rng.standard_normal((scaled(2000, size), 48))


@workload(viterbi_inputs)
def viterbi(b, transition, emissions):
    """The likeliest path through 48 states, and its score."""
    xp = b.np

    def forward(score, emission):
        candidates = score[:, None] + transition
        return xp.max(candidates, axis=0) + emission, xp.argmax(candidates, axis=0)

    score, sources = b.scan(forward, xp.zeros((48,), dtype=xp.float64), emissions)
    back = lambda state, source: (get(b, source, state), state)  # noqa: E731
    return b.scan(back, xp.argmax(score), xp.flip(sources, axis=0))[1], xp.max(score)


def tagging_inputs(rng, size):
    sentences = rng.integers(0, 50, (scaled(500, size), 101), np.int32)
    return rng.standard_normal((7, 7)), rng.standard_normal((7, 50)), sentences


@workload(tagging_inputs)
def viterbi_tags(b, transition, emission, sentences):
    """Viterbi for 7 tags on a whole batch at once, with take_along_axis and 32-bit pointers."""
    xp = b.np

    def forward(score, words):
        paths = score[:, None, :] + transition[None, :, :]
        source = xp.argmax(paths, axis=2, keepdims=True)
        best = xp.take_along_axis(paths, source, axis=2)[:, :, 0]
        return best + xp.take(emission, words, axis=1).T, xp.astype(source[:, :, 0], xp.int32)

    def backward(tags, sources):
        return xp.take_along_axis(sources, tags[:, None], axis=1)[:, 0], tags

    start = xp.zeros((sentences.shape[0], 7), dtype=xp.float64)
    score, sources = b.scan(forward, start, sentences.T)
    last = xp.astype(xp.argmax(score, axis=1), xp.int32)
    _, tags = b.scan(backward, last, xp.flip(sources, axis=0))
    return xp.flip(tags, axis=0).T, xp.max(score, axis=1)


def ctc_inputs(rng, size):
    states = np.zeros(121, np.int64)  # labels with blanks between them
    states[1::2] = rng.integers(1, 32, 60)
    return rng.standard_normal((scaled(800, size), 32)), states


@workload(ctc_inputs, tol=1e-7)
def ctc_grad(b, logits, states):
    """The gradient of the CTC loss of 60 labels with respect to the logits, in log space."""
    xp = b.np
    never, position = xp.full((2,), -HUGE, dtype=xp.float64), xp.arange(states.shape[0])
    may_skip = (position >= 2) & (states != xp.roll(states, 2))

    def step(alpha, log_p):
        padded = xp.concat([never, alpha])
        paths = xp.stack([alpha, padded[1:-1], xp.where(may_skip, padded[:-2], -HUGE)])
        return logsumexp(xp, paths, 0) + xp.take(log_p, states), None

    def loss(logits):
        start = xp.where(position == 0, real(b, 0), -HUGE)
        alpha, _ = b.scan(step, start, logits - logsumexp(xp, logits, 1)[:, None])
        return -logsumexp(xp, alpha[-2:], 0)

    return (b.grad(loss)(logits),)


def knapsack_inputs(rng, size):
    items = scaled(500, size)
    return rng.integers(1, 100, items), rng.integers(1, 1000, items)


@workload(knapsack_inputs)
def knapsack(b, weights, values):
    """The best value for each capacity up to 10,000, a row at a time."""
    xp, room = b.np, 10_000

    def consider(best, item):
        padded = xp.concat([xp.zeros((100,), dtype=xp.int64) - 10**9, best], axis=0)
        return xp.maximum(best, b.dynamic_slice(padded, (100 - item[0],), (room,)) + item[1]), None

    return (b.scan(consider, xp.zeros((room,), dtype=xp.int64), (weights, values))[0],)


ROOM = 3001


def packing_inputs(rng, size):
    return tuple(rng.integers(1, top, scaled(1300, size), np.int32) for top in (60, 500))


@workload(packing_inputs)
def knapsack_items(b, sizes, values):
    """A knapsack's full table, written a row at a time by a gather, and the items to take."""
    xp, n = b.np, sizes.shape[0]
    capacity = xp.arange(ROOM, dtype=xp.int32)

    def consider(i, table):
        row, left = get(b, table, i), capacity - get(b, sizes, i)
        taken = xp.take(row, xp.maximum(left, 0)) + get(b, values, i)
        return (put(b, table, i + 1, xp.where(left >= 0, xp.maximum(row, taken), row)),)

    def choose(room, i):
        taken = element(b, table, i + 1, room) != element(b, table, i, room)
        return xp.where(taken, room - get(b, sizes, i), room), taken

    (table,) = count_up(b, n, consider, (xp.zeros((n + 1, ROOM), dtype=xp.int32),))
    _, taken = b.scan(choose, integer(b, ROOM - 1), xp.arange(n - 1, -1, -1))
    return table[-1, -1], xp.astype(xp.flip(taken), xp.int8)


@workload(lambda rng, size: (rng.integers(2, 100, scaled(250, size ** (1 / 3)) + 1),))
def matrix_chain(b, dims):
    """The fewest multiplications for every run of a chain of matrices."""
    xp, n = b.np, dims.shape[0] - 1

    def fill_span(shorter, cost):
        span = shorter + 1

        def fill_cell(i, cost):
            j = i + span
            ends = get(b, dims, i) * get(b, dims, j + 1)

            def split(k, best):
                parts = entry(b, cost, i, k) + entry(b, cost, k + 1, j)
                return k + 1, xp.minimum(best, parts + ends * get(b, dims, k + 1))

            _, best = b.while_loop(lambda k, _: k < j, split, (i, integer(b, 2**62)))
            return (put_entry(b, cost, i, j, best),)

        return count_up(b, n - span, fill_cell, (cost,))

    return count_up(b, n - 1, fill_span, (xp.zeros((n, n), dtype=xp.int64),))
