"""The programs of `programs.py` as a Numba programmer would write them."""

import numba
import numpy as np

njit = numba.njit(fastmath=True, error_model="numpy")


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
def sift(heap, at, end):
    key = heap[at]
    while 2 * at + 1 < end:
        child = 2 * at + 1
        child += child + 1 < end and heap[child + 1] > heap[child]
        if heap[child] <= key:
            break
        heap[at], at = heap[child], child
    heap[at] = key


@njit
def heap_sort(keys):
    heap, n = keys.copy(), len(keys)
    for root in range(n // 2 - 1, -1, -1):
        sift(heap, root, n)
    for last in range(n - 1, 0, -1):
        heap[0], heap[last] = heap[last], heap[0]
        sift(heap, 0, last)
    return (heap,)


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
def equilibrium_grad(w, inputs):
    n = len(w)
    gradient, states, sums = np.zeros_like(w), np.zeros((200, n)), np.empty((200, n))
    for x in inputs:
        steps, change = 0, 1.0
        while change > 1e-9:
            np.dot(w, states[steps], states[steps + 1])
            change = 0.0
            for i in range(n):
                states[steps + 1, i] = 1 - 2 / (np.exp(2 * (states[steps + 1, i] + x[i])) + 1)
                change = max(change, abs(states[steps + 1, i] - states[steps, i]))
            steps += 1
        adjoint = 2 * states[steps]
        for t in range(steps - 1, -1, -1):
            for i in range(n):
                sums[t, i] = adjoint[i] * (1 - states[t + 1, i] ** 2)
            np.dot(sums[t], w, adjoint)
        gradient += sums[:steps].T @ states[:steps]
    return (gradient,)


@njit
def n_body(start, steps):
    position = start.T.copy()
    velocity, (x, y, z) = np.zeros_like(position), (position[0], position[1], position[2])
    for _ in range(steps):
        for i in range(len(x)):
            ax = ay = az = 0.0
            for j in range(len(x)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                square = dx * dx + dy * dy + dz * dz + 0.1
                scale = 1 / (square * np.sqrt(square))
                ax, ay, az = ax + dx * scale, ay + dy * scale, az + dz * scale
            velocity[0, i] += 0.001 * ax
            velocity[1, i] += 0.001 * ay
            velocity[2, i] += 0.001 * az
        position += 0.001 * velocity
    return position.T.copy(), velocity.T.copy()


@njit
def implicit_heat(start, conductivity, steps):
    u, n = start.copy(), len(start)
    upper, rhs = np.empty(n), np.empty(n)
    for _ in range(steps):
        above = value = 0.0
        for i in range(n):
            k = conductivity[i] * (1 + u[i])
            scale = 1 / (1 + 2 * k + k * above)
            upper[i] = above = -k * scale
            rhs[i] = value = (u[i] + k * value) * scale
        value = 0.0
        for i in range(n - 1, -1, -1):
            u[i] = value = rhs[i] - upper[i] * value
    return (u,)


@njit
def k_means(points):
    centres, distances = points[:16].T.copy(), np.empty(16, np.float32)
    for _ in range(10):
        sums, counts = np.zeros((16, 8), np.float32), np.zeros(16, np.float32)
        for point in points:
            distances[:] = 0
            for d in range(8):
                for c in range(16):
                    distances[c] += (point[d] - centres[d, c]) ** 2
            nearest = np.argmin(distances)
            counts[nearest] += 1
            for d in range(8):
                sums[nearest, d] += point[d]
        centres = (sums.T / counts).copy()
    return (centres.T.copy(),)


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
