"""The Numba twins of `filters.py`."""

import numpy as np

from programs.common_numba import dot, dot_n, eliminate, f32, inlined_dot_n, njit, u64
from programs.filters import MOTION


@njit
def kalman(transition, noise, sensors, readings, present):
    n = 6  # a constant, so that LLVM unrolls the loops
    means, cov = np.empty((len(readings), n)), noise.copy()
    mean, cross, half = np.zeros(n), np.empty(n), np.empty((n, n))
    for t in range(len(readings)):
        for i in range(n):
            cross[i] = dot_n(transition[i], mean, n)
            for j in range(n):
                half[i, j] = dot_n(transition[i], cov[j], n)  # cov is symmetric
        for i in range(n):
            mean[i] = cross[i]
            for j in range(i + 1):
                cov[i, j] = cov[j, i] = dot_n(half[i], transition[j], n) + noise[i, j]
        if present[t]:
            for s in range(len(sensors)):
                for i in range(n):
                    cross[i] = dot_n(cov[i], sensors[s], n)
                scale = 1 / (dot_n(sensors[s], cross, n) + 1)
                residual = readings[t, s] - dot_n(sensors[s], mean, n)
                for i in range(n):
                    gain = cross[i] * scale
                    mean[i] += gain * residual
                    for j in range(n):
                        cov[i, j] -= gain * cross[j]
        for i in range(n):
            means[t, i] = mean[i]
    return means, cov


@njit
def radar_tracks(starts, readings):
    means, dt = np.empty((len(starts), readings.shape[1], 4)), MOTION[0, 2]
    cross = np.empty((2, 4))
    for k in range(len(starts)):
        mean, cov = starts[k].copy(), np.eye(4)
        for t in range(readings.shape[1]):
            for i in range(2):
                mean[i] += dt * mean[i + 2]
                for j in range(4):
                    cov[i, j] += dt * cov[i + 2, j]
            for i in range(4):
                for j in range(2):
                    cov[i, j] += dt * cov[i, j + 2]
                cov[i, i] += 0.01
            x, y = mean[0], mean[1]
            r = np.sqrt(x * x + y * y)
            rx, ry, bx, by = x / r, y / r, -y / (r * r), x / (r * r)
            for i in range(4):
                cross[0, i] = rx * cov[0, i] + ry * cov[1, i]
                cross[1, i] = bx * cov[0, i] + by * cov[1, i]
            s00 = rx * cross[0, 0] + ry * cross[0, 1] + 0.25
            s01 = bx * cross[0, 0] + by * cross[0, 1]
            s11 = bx * cross[1, 0] + by * cross[1, 1] + 1e-4
            scale = 1 / (s00 * s11 - s01 * s01)
            farther, turned = readings[k, t, 0] - r, readings[k, t, 1] - np.arctan2(y, x)
            for i in range(4):
                first = (cross[0, i] * s11 - cross[1, i] * s01) * scale
                second = (cross[1, i] * s00 - cross[0, i] * s01) * scale
                means[k, t, i] = mean[i] = mean[i] + first * farther + second * turned
                for j in range(i + 1):
                    cov[i, j] = cov[j, i] = cov[i, j] - first * cross[0, j] - second * cross[1, j]
    return (means,)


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
                cross[s, i] = inlined_dot_n(sensors[s], next_covs[t, i], n)
        p, q = inlined_dot_n(cross[0], sensors[0], n) + 1, inlined_dot_n(cross[0], sensors[1], n)
        r = inlined_dot_n(cross[1], sensors[1], n) + 1
        scale = 1 / (p * r - q * q)
        e0 = readings[t, 0] - inlined_dot_n(sensors[0], next_means[t], n)
        e1 = readings[t, 1] - inlined_dot_n(sensors[1], next_means[t], n)
        for i in range(n):
            g0 = (r * cross[0, i] - q * cross[1, i]) * scale
            g1 = (p * cross[1, i] - q * cross[0, i]) * scale
            means[t, i] = next_means[t, i] + g0 * e0 + g1 * e1
            for j in range(i + 1):
                value = next_covs[t, i, j] - g0 * cross[0, j] - g1 * cross[1, j]
                covs[t, i, j] = covs[t, j, i] = value
        for i in range(n):
            next_means[t + 1, i] = inlined_dot_n(motion[i], means[t], n)
            for j in range(n):
                moved[t, i, j] = inlined_dot_n(motion[i], covs[t, j], n)
            for j in range(i + 1):
                value = inlined_dot_n(moved[t, i], motion[j], n) + 0.1 * (i == j)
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
            means[t, i] += inlined_dot_n(a[i], later, n)
            for j in range(n):
                half[i, j] = inlined_dot_n(a[i], later_cov[j], n)
        for i in range(n):
            later[i] = means[t, i]
            for j in range(i + 1):
                later_cov[i, j] = later_cov[j, i] = covs[t, i, j] + inlined_dot_n(half[i], a[j], n)
            traces[t] += later_cov[i, i]
    return means, traces


@njit
def particle_filter(returns, noise, offsets):
    steps, n = noise.shape
    particles, moved, likelihood, means = np.zeros(n), np.empty(n), np.empty(n), np.empty(steps)
    for t in range(steps):
        total = 0.0
        for i in range(n):
            moved[i] = x = 0.95 * particles[i] + 0.3 * noise[t, i]
            likelihood[i] = np.exp(-0.5 * (x + returns[t] ** 2 * np.exp(-x)))
            total += likelihood[i]
        means[t] = dot(likelihood, moved) / total
        parent, reached = 0, likelihood[0]
        for i in range(n):
            mark = (i + offsets[t]) * (total / n)
            while reached < mark and parent < n - 1:
                parent += 1
                reached += likelihood[parent]
            particles[i] = moved[parent]
    return particles, means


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
