"""The programs of `idioms.py` as explicit loops, with adjoints written by hand."""

import numba
import numpy as np
from idioms import HUGE, ROOM

njit = numba.njit(fastmath=True, error_model="numpy")
inline = numba.njit(fastmath=True, error_model="numpy", inline="always")
f32, i32, u32 = np.float32, np.int32, np.uint32


@njit
def scramble(x):
    x = u32(x)
    x = u32((x ^ (x >> u32(16))) * u32(0x7FEB352D))
    x = u32((x ^ (x >> u32(15))) * u32(0x846CA68B))
    return u32(x ^ (x >> u32(16)))


@njit
def uniform(counter):
    return (scramble(counter) + 0.5) / 2**32


@inline
def eliminate(a, x, n, m):
    """Overwrites the m columns of x with the solution of a y = x, with partial pivoting."""
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        if pivot != k:
            for j in range(n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            for j in range(m):
                x[k, j], x[pivot, j] = x[pivot, j], x[k, j]
        a[k, k] = 1 / a[k, k]
        for i in range(k + 1, n):
            factor = a[i, k] * a[k, k]
            for j in range(k + 1, n):
                a[i, u32(j)] -= factor * a[k, u32(j)]
            for j in range(m):
                x[i, j] -= factor * x[k, j]
    for k in range(n - 1, -1, -1):
        for j in range(m):
            total = x[k, j]
            for i in range(k + 1, n):
                total -= a[k, i] * x[i, j]
            x[k, j] = total * a[k, k]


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
def dense_dijkstra(lengths, origins):
    n = len(lengths)
    distances, parents = np.full((len(origins), n), HUGE), np.full((len(origins), n), -1, i32)
    for s, origin in enumerate(origins):
        distance, parent, done = distances[s], parents[s], np.zeros(n, np.bool_)
        distance[origin] = 0
        for _ in range(n):
            town, best = 0, 2 * HUGE
            for j in range(n):
                key = 2 * HUGE if done[j] else distance[j]
                if key < best:
                    town, best = j, key
            done[town] = True
            for j in range(n):
                through = best + lengths[town, j]
                if through < distance[j]:
                    distance[j], parent[j] = through, town
    return distances, parents


@njit
def heap_merge(runs):
    k, n = runs.shape
    heap, out = np.zeros((k, 3)), np.empty(k * n)
    for i, run in enumerate(np.argsort(runs[:, 0])):
        heap[i, 0], heap[i, 1] = runs[run, 0], run
    for t in range(k * n):
        out[t], position = heap[0, 0], int(heap[0, 2]) + 1
        heap[0, 0], heap[0, 2] = runs[int(heap[0, 1]), position] if position < n else HUGE, position
        i = 0
        while True:
            least = i
            for child in (2 * i + 1, 2 * i + 2):
                if child < k and heap[child, 0] < heap[least, 0]:
                    least = child
            if least == i:
                break
            for c in range(3):
                heap[i, c], heap[least, c] = heap[least, c], heap[i, c]
            i = least
    return (out,)


@njit
def call_centre(arrivals, durations):
    free, waits = np.zeros(21), np.empty(len(arrivals))
    for t in range(len(arrivals)):
        start = max(free[0], arrivals[t])
        end, place = start + durations[t], 0
        while place < 20 and free[place + 1] < end:
            free[place] = free[place + 1]
            place += 1
        free[place], waits[t] = end, start - arrivals[t]
    return free, waits


@inline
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
def topic_gibbs(documents, words, topics, by_document, by_word, uniforms):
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


@njit
def softmin(cost, g, f):
    for i in range(len(f)):
        least, total = f32(HUGE), f32(0)
        for j in range(len(g)):
            least = min(least, cost[i, j] - g[j])
        for j in range(len(g)):
            total += np.exp(f32(2) * (least - cost[i, j] + g[j]))
        f[i] = least - f32(0.5) * np.log(total / f32(len(g)))


@njit
def log_sinkhorn(sources, targets):
    n, m, out = sources.shape[1], targets.shape[1], np.empty(len(sources), f32)
    cost, flipped = np.empty((n, m), f32), np.empty((m, n), f32)
    for s in range(len(sources)):
        for i in range(n):
            for j in range(m):
                total = f32(0)
                for k in range(3):
                    total += (sources[s, i, k] - targets[s, j, k]) ** 2
                cost[i, j] = flipped[j, i] = np.sqrt(total)
        f, g = np.zeros(n, f32), np.zeros(m, f32)
        for _ in range(40):
            softmin(cost, g, f)
            softmin(flipped, f, g)
        out[s] = f.mean() + g.mean()
    return (out,)


@njit
def policy_iteration(transitions, rewards):
    count, n, actions = rewards.shape
    policies, values, a = np.zeros((count, n), np.int64), np.empty((count, n)), np.empty((n, n))
    for s in range(count):
        policy, value, changed = policies[s], values[s], True
        while changed:
            for i in range(n):
                value[i], moves = rewards[s, i, policy[i]], transitions[i, policy[i]]
                for j in range(n):
                    a[i, j] = -0.95 * moves[j]
                a[i, i] += 1
            eliminate(a, value.reshape(n, 1), n, 1)
            changed = False
            for i in range(n):
                best, choice = -HUGE, 0
                for k in range(actions):
                    total = 0.0
                    for j in range(n):
                        total += transitions[i, k, j] * value[j]
                    total = rewards[s, i, k] + 0.95 * total
                    if total > best:
                        best, choice = total, k
                changed |= choice != policy[i]
                policy[i] = choice
    return policies, values


@njit
def savings_policy(assets, incomes, chances):
    n, m, change = len(assets), len(incomes), 1.0
    cash = 1.03 * assets.reshape(1, n) + incomes.reshape(m, 1)
    spending, knots = cash.copy(), np.empty(n)
    while change > 1e-9:
        today, change = 1 / np.sqrt(0.96 * 1.03 * (chances @ (1 / (spending * spending)))), 0.0
        for s in range(m):
            for j in range(n):
                knots[j] = today[s, j] + assets[j]
            found = np.searchsorted(knots, cash[s])
            for j in range(n):
                i = min(max(found[j], 1), n - 1)
                share = (cash[s, j] - knots[i - 1]) / (knots[i] - knots[i - 1])
                new = min(today[s, i - 1] + (today[s, i] - today[s, i - 1]) * share, cash[s, j])
                change, spending[s, j] = max(change, abs(new - spending[s, j])), new
    return (spending,)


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


@inline
def gap(x, i, j):
    return x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]


@njit
def planets_grad(start, masses, steps):
    n, x, v = 7, start[0].copy(), start[1].copy()
    tape = np.empty((len(steps), n, 3))
    for t, dt in enumerate(steps):
        for i in range(n):
            for j in range(i):
                d = gap(x, i, j)
                r2 = d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.2
                s = dt / (r2 * np.sqrt(r2))
                for k in range(3):
                    v[i, k] += s * masses[j] * d[k]
                    v[j, k] -= s * masses[i] * d[k]
        for i in range(n):
            for k in range(3):
                tape[t, i, k] = x[i, k]
                x[i, k] += dt * v[i, k]
    gx, gv = 2 * x, np.zeros((n, 3))
    for t in range(len(steps) - 1, -1, -1):
        x, dt = tape[t], steps[t]
        for i in range(n):
            for k in range(3):
                gv[i, k] += dt * gx[i, k]
        for i in range(n):
            for j in range(i):
                d, along = gap(x, i, j), 0.0
                inverse = 1 / (d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.2)
                s = dt * inverse * np.sqrt(inverse)
                for k in range(3):
                    along += (masses[j] * gv[i, k] - masses[i] * gv[j, k]) * d[k]
                for k in range(3):
                    g = masses[j] * gv[i, k] - masses[i] * gv[j, k] - 3 * inverse * along * d[k]
                    gx[j, k] += s * g
                    gx[i, k] -= s * g
    return (np.stack((gx, gv)),)


@njit
def cyclic_reduction(lower, diagonal, upper, rhs):
    count, n = rhs.shape
    out, old, new = np.empty((count, n)), np.zeros((4, 3 * n)), np.zeros((4, 3 * n))
    old[1] = new[1] = 1  # identity rows on either side
    for s in range(count):
        for i in range(n):
            old[0, n + i], old[1, n + i] = lower[s, i], diagonal[s, i]
            old[2, n + i], old[3, n + i] = upper[s, i], rhs[s, i]
        stride = 1
        while stride < n:
            for k in range(n):
                i, before, after = (
                    np.uint64(n + k),
                    np.uint64(n + k - stride),
                    np.uint64(n + k + stride),
                )
                p, q = -old[0, i] / old[1, before], -old[2, i] / old[1, after]
                new[0, i], new[2, i] = p * old[0, before], q * old[2, after]
                new[1, i] = old[1, i] + p * old[2, before] + q * old[0, after]
                new[3, i] = old[3, i] + p * old[3, before] + q * old[3, after]
            old, new, stride = new, old, 2 * stride
        for i in range(n):
            out[s, i] = old[3, n + i] / old[1, n + i]
    return (out,)


@inline
def thomas(inverse, r, x):
    x[0] = value = r[0]
    for i in range(1, len(r)):
        x[i] = value = r[i] + inverse[i - 1] * value
    value = 0.0
    for i in range(len(r) - 1, -1, -1):
        x[i] = value = (x[i] + value) * inverse[i]


@njit
def thomas_grad(diagonal, loads):
    """Each load is factored afresh, as in the program; its adjoint is a second solve."""
    n = len(diagonal)
    inverse, x, adjoint, gradient = np.empty(n), np.empty(n), np.empty(n), np.zeros(n)
    for load in loads:
        factor = 0.0
        for i in range(n):
            inverse[i] = factor = 1 / (diagonal[i] - factor)
        thomas(inverse, load, x)
        thomas(inverse, x, adjoint)
        for i in range(n):
            gradient[i] -= 2 * adjoint[i] * x[i]
    return (gradient,)


@njit
def heat_plate_grad(conductivity, spots, readings):
    steps, (rows, columns) = len(readings), conductivity.shape
    u, tape, misfit = np.zeros((33, 47)), np.empty((steps, rows, columns)), np.empty(steps)
    for t in range(steps):
        for i, j in np.ndindex(3, 3):
            u[spots[t, 0] + i, spots[t, 1] + j] += 1
        for i in range(rows):
            for j in range(columns):
                around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
                tape[t, i, j] = around - 4 * u[i + 1, j + 1]
        for i in range(rows):
            for j in range(columns):
                u[i + 1, j + 1] += conductivity[i, j] * tape[t, i, j]
        misfit[t] = u[16, 23] - readings[t]
    g, flux, gradient = np.zeros((rows, columns)), np.zeros((33, 47)), np.zeros((rows, columns))
    for t in range(steps - 1, -1, -1):
        g[15, 22] += 2 * misfit[t]
        for i in range(rows):
            for j in range(columns):
                gradient[i, j] += g[i, j] * tape[t, i, j]
                flux[i + 1, j + 1] = g[i, j] * conductivity[i, j]
        for i in range(rows):
            for j in range(columns):
                around = flux[i, j + 1] + flux[i + 2, j + 1] + flux[i + 1, j] + flux[i + 1, j + 2]
                g[i, j] += around - 4 * flux[i + 1, j + 1]
    return (gradient,)


@inline
def dot(x, y, n):
    total = x.dtype.type(0)
    for i in range(n):
        total += x[i] * y[i]
    return total


@njit
def rts_smoother(motion, sensors, readings):
    steps, n = len(readings), 5
    means, covs, moved = np.empty((steps, n)), np.empty((steps, n, n)), np.empty((steps, n, n))
    next_means, next_covs = np.zeros((steps + 1, n)), np.empty((steps + 1, n, n))
    cross, a, half, traces = np.empty((2, n)), np.empty((n, n)), np.empty((n, n)), np.zeros(steps)
    for i, j in np.ndindex(n, n):
        next_covs[0, i, j] = i == j
    for t in range(steps):
        for s in range(2):
            for i in range(n):
                cross[s, i] = dot(sensors[s], next_covs[t, i], n)
        p, q = dot(cross[0], sensors[0], n) + 1, dot(cross[0], sensors[1], n)
        r = dot(cross[1], sensors[1], n) + 1
        scale = 1 / (p * r - q * q)
        e0 = readings[t, 0] - dot(sensors[0], next_means[t], n)
        e1 = readings[t, 1] - dot(sensors[1], next_means[t], n)
        for i in range(n):
            g0 = (r * cross[0, i] - q * cross[1, i]) * scale
            g1 = (p * cross[1, i] - q * cross[0, i]) * scale
            means[t, i] = next_means[t, i] + g0 * e0 + g1 * e1
            for j in range(i + 1):
                value = next_covs[t, i, j] - g0 * cross[0, j] - g1 * cross[1, j]
                covs[t, i, j] = covs[t, j, i] = value
        for i in range(n):
            next_means[t + 1, i] = dot(motion[i], means[t], n)
            for j in range(n):
                moved[t, i, j] = dot(motion[i], covs[t, j], n)
            for j in range(i + 1):
                value = dot(moved[t, i], motion[j], n) + 0.1 * (i == j)
                next_covs[t + 1, i, j] = next_covs[t + 1, j, i] = value
    later, later_cov = next_means[steps].copy(), next_covs[steps].copy()
    for t in range(steps - 1, -1, -1):
        for i in range(n):
            later[i] -= next_means[t + 1, i]
            for j in range(n):
                a[i, j] = next_covs[t + 1, i, j]
                later_cov[i, j] -= a[i, j]
        eliminate(a, moved[t], n, n)
        for i in range(n):
            for j in range(n):
                a[i, j] = moved[t, j, i]
            means[t, i] += dot(a[i], later, n)
            for j in range(n):
                half[i, j] = dot(a[i], later_cov[j], n)
        for i in range(n):
            later[i] = means[t, i]
            for j in range(i + 1):
                later_cov[i, j] = later_cov[j, i] = covs[t, i, j] + dot(half[i], a[j], n)
            traces[t] += later_cov[i, i]
    return means, traces


@njit
def sigmoid(x):
    return f32(1) / (f32(1) + np.exp(-x))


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
                    reset[j] = h[j] * sigmoid(dot(w[0, j], plain, width))
                for j in range(n):
                    new = f32(2) * sigmoid(f32(2) * dot(w[2, j], reset, width)) - f32(1)
                    h[j] += sigmoid(dot(w[1, j], plain, width)) * (new - h[j])
    return (out,)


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
def pendulum_hessian(torques, direction):
    """Tangents run forward, then adjoints and their tangents run back."""
    n = len(torques)
    tape, out = np.empty((n, 3)), np.empty(n)
    angle, speed, d_angle, d_speed = 1.0, 0.0, 0.0, 0.0
    for t in range(n):
        s, c = np.sin(angle), np.cos(angle)
        tape[t, 0], tape[t, 1], tape[t, 2] = s, c, d_angle
        speed = 0.98 * speed + 0.05 * (torques[t] - s)
        d_speed = 0.98 * d_speed + 0.05 * (direction[t] - c * d_angle)
        angle, d_angle = angle + 0.05 * speed, d_angle + 0.05 * d_speed
    ga = gs = d_ga = d_gs = 0.0
    for t in range(n - 1, -1, -1):
        s, c, d_angle = tape[t, 0], tape[t, 1], tape[t, 2]
        gs, d_gs = gs + 0.05 * ga, d_gs + 0.05 * d_ga
        out[t] = 0.05 * d_gs + 0.2 * direction[t]
        d_ga += c * d_angle - 0.05 * (c * d_gs - s * d_angle * gs)
        ga, gs, d_gs = ga + s - 0.05 * c * gs, 0.98 * gs, 0.98 * d_gs
    return (out,)


@njit
def double_pendulums(firsts, seconds):
    shape, dt = (len(firsts), len(seconds)), 0.01
    steps, fastest, travelled = np.empty(shape, i32), np.empty(shape), np.empty(shape)
    for i, j in np.ndindex(shape):
        n, x, y, u, v, top, total = 0, firsts[i], seconds[j], 0.0, 0.0, 0.0, 0.0
        while n < 250 and abs(y) < np.pi:
            s, c = np.sin(x - y), np.cos(x - y)
            f, g = -s * v**2 - 19.6 * np.sin(x), s * u**2 - 9.8 * np.sin(y)
            u, v = u + dt * (f - c * g) / (2 - c**2), v + dt * (2 * g - c * f) / (2 - c**2)
            n, x, y, top, total = (
                n + 1,
                x + dt * u,
                y + dt * v,
                max(top, abs(v)),
                total + dt * abs(u),
            )
        steps[i, j], fastest[i, j], travelled[i, j] = n, top, total
    return steps, fastest, travelled


@njit
def life(board, generations):
    (n, m), u8 = board.shape, np.uint8
    cells, ages, columns = board.astype(u8), np.zeros((n, m), u32), np.empty((n, m + 2), u8)
    for _ in range(generations):
        for i in range(n):
            above, below = cells[i - 1], cells[i + 1 - n]
            for j in range(m):
                columns[i, j + 1] = above[j] + cells[i, j] + below[j]
            columns[i, 0], columns[i, m + 1] = columns[i, m], columns[i, 1]
        for i in range(n):
            for j in range(m):
                block = u8(columns[i, j] + columns[i, j + 1] + columns[i, j + 2])
                cells[i, j] = (block == 3) | ((cells[i, j] != 0) & (block == 4))
        flat, total = cells.ravel(), ages.ravel()
        for k in range(n * m):
            total[k] += flat[k]
    return cells.astype(np.int8), ages


@njit
def block_thomas(blocks, rhs):
    n = len(blocks)
    rows, a, x = np.zeros((n + 1, 3, 4)), np.empty((3, 3)), np.zeros((n + 1, 3))
    for t in range(n):
        for i in range(3):
            for j in range(4):
                carried = 0.0
                for k in range(3):
                    carried += blocks[t, 0, i, k] * rows[t, k, j]
                if j < 3:
                    a[i, j], rows[t + 1, i, j] = blocks[t, 1, i, j] - carried, blocks[t, 2, i, j]
                else:
                    rows[t + 1, i, j] = rhs[t, i, 0] - carried
        eliminate(a, rows[t + 1], 3, 4)
    for t in range(n - 1, -1, -1):
        for i in range(3):
            x[t, i] = rows[t + 1, i, 3] - dot(rows[t + 1, i], x[t + 1], 3)
    return (x[:n],)


@njit
def kuramoto_grad(coupling, phases, kicks):
    """Takes the sine of every pair, as the program does, but once for both orders."""
    steps, n = kicks.shape
    path, pairs = np.empty((steps + 1, n)), np.empty((steps, n, n))
    for i in range(n):
        path[0, i] = phases[i]
    for t in range(steps):
        for i in range(n):
            path[t + 1, i] = path[t, i] + 0.05 * kicks[t, i]
            for j in range(i):
                angle = path[t, j] - path[t, i]
                s = np.sin(angle)
                pairs[t, i, j], pairs[t, j, i] = s, np.cos(angle)
                path[t + 1, i] += 0.05 * coupling[i, j] * s
                path[t + 1, j] -= 0.05 * coupling[j, i] * s
    sines, cosines = np.sin(path), np.cos(path)
    g, later, gradient = np.zeros(n), np.empty(n), np.zeros((n, n))
    for t in range(steps - 1, -1, -1):
        x, y = cosines[t + 1].sum(), sines[t + 1].sum()
        for i in range(n):
            g[i] += 2 * (y * cosines[t + 1, i] - x * sines[t + 1, i]) / (steps * n * n)
            later[i] = 0.05 * g[i]
            for j in range(i):
                gradient[i, j] += later[i] * pairs[t, i, j]
                gradient[j, i] -= later[j] * pairs[t, i, j]
                flow = (later[i] * coupling[i, j] - later[j] * coupling[j, i]) * pairs[t, j, i]
                g[j] += flow
                g[i] -= flow
    return (gradient,)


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
        norm = np.sqrt(dot(flat, flat, n * n))
        for k in range(n * n):
            flat[k] /= norm
        total += np.log(norm)
    return edge, total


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
def tour_annealing(distances, temperatures):
    n = 53
    tour = np.arange(n).astype(i32)
    for t, temperature in enumerate(temperatures):
        first, second = scramble(3 * t + 1) % n, scramble(3 * t + 2) % n
        i, j = min(first, second), max(first, second)
        p, q, r, s = tour[i], tour[(i + 1) % n], tour[j], tour[(j + 1) % n]
        change = distances[p, r] + distances[q, s] - distances[p, q] - distances[r, s]
        if change < -temperature * np.log(uniform(3 * t + 3)):
            for k in range((j - i) // 2):
                tour[i + 1 + k], tour[j - k] = tour[j - k], tour[i + 1 + k]
    return (tour,)
