"""The programs of `unseen.py` as a Numba programmer would write them."""

import numba
import numpy as np

njit = numba.njit(fastmath=True, error_model="numpy")
f32, i32, u64 = np.float32, np.int32, np.uint64  # unsigned indices skip the wraparound check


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
def maze(walls):
    width, flat = walls.shape[1], walls.ravel()
    steps, queue = np.empty(walls.size, i32), np.empty(walls.size, np.int64)
    for cell in range(walls.size):
        steps[cell] = -1 - flat[cell]
    steps[width + 1], queue[0], head, tail = 0, width + 1, 0, 1
    while head < tail:
        cell = queue[head]
        distance = steps[u64(cell)] + 1
        for near in cell - width, cell - 1, cell + 1, cell + width:
            if steps[u64(near)] == -1:
                steps[u64(near)], queue[u64(tail)] = distance, near
                tail += 1
        head += 1
    return steps.reshape(walls.shape), head


@njit
def topic_gibbs(documents, words, topics, by_document, by_word, uniforms):
    topics, by_document, by_word = topics.copy(), by_document.copy(), by_word.copy()
    n = 16  # a constant, so that LLVM unrolls the loops
    overall, odds = by_word.sum(axis=0), np.empty(n)
    scales = 1 / (overall + 50)
    for uniform in uniforms:
        for i in range(len(words)):
            document, word, topic = u64(documents[i]), u64(words[i]), topics[i]
            by_document[document, topic] -= 1
            by_word[word, topic] -= 1
            overall[topic] -= 1
            scales[topic], total = 1 / (overall[topic] + 50), 0.0
            for k in range(n):
                total += (by_document[document, k] + 0.5) * (by_word[word, k] + 0.1) * scales[k]
                odds[k] = total
            topic, mark = 0, uniform[i] * total
            for k in range(n):
                topic += odds[k] < mark
            by_document[document, topic] += 1
            by_word[word, topic] += 1
            overall[topic] += 1
            scales[topic], topics[i] = 1 / (overall[topic] + 50), topic
    return topics, by_word


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def action_value(rewards, successors, chances, value, state, action):
    later = 0.0
    for k in range(5):
        later += chances[state, action, k] * value[u64(successors[state, action, k])]
    return rewards[state, action] + 0.95 * later


@njit
def value_iteration(rewards, successors, chances):
    n, change = len(rewards), 1.0
    value, new, policy = np.zeros(n), np.empty(n), np.empty(n, np.int64)
    while change > 1e-6:
        change = 0.0
        for state in range(n):
            best = -1e30
            for action in range(4):
                best = max(best, action_value(rewards, successors, chances, value, state, action))
            new[state], change = best, max(change, abs(best - value[state]))
        value, new = new, value
    for state in range(n):
        best = -1e30
        for action in range(4):
            worth = action_value(rewards, successors, chances, value, state, action)
            if worth > best:
                best, policy[state] = worth, action
    return value, policy


@njit
def spring_chain_grad(stiffness, drive):
    n, steps = len(stiffness) - 1, len(drive)
    chain, v, tension = np.zeros(n + 2), np.zeros(n), np.empty(n + 1)
    stretches, middle = np.empty((steps, n + 1)), np.empty(steps)
    for t in range(steps):
        chain[0], stretch = drive[t], stretches[t]
        for i in range(n + 1):
            stretch[i] = s = chain[i + 1] - chain[i]
            tension[i] = stiffness[i] * s + 0.1 * s * s * s
        for i in range(n):
            v[i] = 0.999 * v[i] + 0.1 * (tension[i + 1] - tension[i])
            chain[i + 1] += 0.1 * v[i]
        middle[t] = chain[n // 2 + 1]
    gx, gv, gstretch, total = np.zeros(n), np.zeros(n + 2), np.empty(n + 1), np.zeros(n + 1)
    for t in range(steps - 1, -1, -1):
        gx[n // 2] += 2 * middle[t]
        stretch = stretches[t]
        for i in range(n):
            gv[i + 1] = 0.999 * gv[i + 1] + 0.1 * gx[i]
        for i in range(n + 1):
            gtension, s = 0.1 * (gv[i] - gv[i + 1]), stretch[i]
            total[i] += gtension * s
            gstretch[i] = gtension * (stiffness[i] + 0.3 * s * s)
        for i in range(n):
            gx[i] += gstretch[i] - gstretch[i + 1]
    return (total,)


@njit
def echo_canceller(played, heard):
    n, steps = 64, len(played)
    taps, errors, backwards = np.zeros(n, f32), np.empty(steps, f32), np.zeros(steps + n, f32)
    for t in range(steps):
        backwards[t] = played[steps - 1 - t]
    for t in range(steps):
        recent, echo, power = backwards[steps - 1 - t :], f32(0), f32(1)
        for k in range(n):
            echo += taps[k] * recent[k]
            power += recent[k] * recent[k]
        errors[t] = error = heard[t] - echo
        gain = f32(0.5) * error / power
        for k in range(n):
            taps[k] += gain * recent[k]
    return taps, errors


@njit
def unsolved(check_bits, beliefs):
    for check in range(len(check_bits)):
        odd = False
        for k in range(6):
            odd ^= beliefs[u64(check_bits[check, k])] < 0
        if odd:
            return True
    return False


@njit
def ldpc(check_bits, bit_edges, received):
    rounds, decoded = np.zeros(len(received), np.int64), received.copy()
    messages, inward = np.empty(check_bits.size, np.int16), np.empty(6, np.int64)
    for word, beliefs in enumerate(decoded):
        messages.fill(0)
        while rounds[word] < 30 and unsolved(check_bits, beliefs):
            for check in range(len(check_bits)):
                least, second, signs = 127, 127, 0
                for k in range(6):
                    inward[k] = x = beliefs[u64(check_bits[check, k])] - messages[6 * check + k]
                    least, second = min(least, abs(x)), min(second, max(least, abs(x)))
                    signs ^= x
                for k in range(6):  # without branches, which would be mispredicted
                    size = least + (second - least) * (abs(inward[k]) == least)
                    flip = (signs ^ inward[k]) >> 63
                    messages[6 * check + k] = (size ^ flip) - flip
            for bit in range(len(beliefs)):
                total = received[word, bit]
                for k in range(3):
                    total += messages[u64(bit_edges[bit, k])]
                beliefs[bit] = total
            rounds[word] += 1
    return rounds, decoded


@njit
def language_model_grad(recurrent, embed, unembed, text):
    steps, batch, n, one, two = len(text) - 1, text.shape[1], len(recurrent), f32(1), f32(2)
    hs = np.zeros((steps + 1, batch, n), f32)
    for t in range(steps):
        np.dot(hs[t], recurrent, hs[t + 1])
        for k in range(batch):
            h, given = hs[t + 1, k], embed[text[t, k]]
            for j in range(n):  # libm's expf is much faster than its tanhf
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
def rockets(thrusts, burns, winds):
    times, ranges, dt = np.empty(len(winds)), np.empty(len(winds)), 0.05
    for k, wind in enumerate(winds):
        t, phase, x, y, vx, vy = 0.0, 0, 0.0, 0.0, 0.0, 0.0
        while y >= 0:
            speed, thrust, drag = np.sqrt((vx - wind) ** 2 + vy * vy), 0.0, 0.002
            if phase == 0:
                thrust, phase = thrusts[k], 0 if t < burns[k] else 1
            elif phase == 1:
                phase = 1 if vy > 0 else 2
            else:
                drag = 0.15 * np.exp(-y / 8000)
            vx += dt * (0.1 * thrust - drag * speed * (vx - wind))
            vy += dt * (thrust - drag * speed * vy - 9.81)
            t, x, y = t + dt, x + dt * vx, y + dt * vy
        times[k], ranges[k] = t, x
    return times, ranges


@njit
def pivoted_solves(systems):
    n = 12  # a constant, so that LLVM unrolls the loops
    a, row, xs = np.empty((n, n + 1)), np.empty(n + 1), np.empty((len(systems), n))
    log_size = 0.0
    for s in range(len(systems)):
        for i in range(n):
            for j in range(n + 1):
                a[i, j] = systems[s, i, j]
        for k in range(n):
            pivot, largest = k, abs(a[k, k])
            for i in range(k + 1, n):
                if abs(a[i, k]) > largest:
                    pivot, largest = i, abs(a[i, k])
            scale = 1 / a[pivot, k]
            log_size += np.log(largest)
            for j in range(n + 1):
                row[j], a[pivot, j] = a[pivot, j] * scale, a[k, j]
            for i in range(k + 1, n):  # only below the pivot, then back substitution
                factor = a[i, k]
                for j in range(n + 1):
                    a[i, j] -= factor * row[j]
            for j in range(n + 1):
                a[k, j] = row[j]
        for i in range(n - 1, -1, -1):
            value = a[i, n]
            for j in range(i + 1, n):
                value -= a[i, j] * xs[s, j]
            xs[s, i] = value
    return log_size, xs
