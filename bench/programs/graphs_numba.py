"""The Numba twins of `graphs.py`."""

import numpy as np

from programs.common import HUGE
from programs.common_numba import f32, i32, inlined, njit, scramble, u64, uniform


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
def maze_bfs(free):
    passable, columns = free.ravel(), free.shape[1]
    queue, distance = np.empty(free.size, u64), np.full(free.size, -1, i32)
    queue[0], distance[columns + 1], head, tail = columns + 1, 0, 0, 1
    while head < tail:
        cell = queue[u64(head)]
        head, steps = head + 1, distance[cell] + 1
        for other in (cell - u64(columns), cell - u64(1), cell + u64(1), cell + u64(columns)):
            if passable[other] and distance[other] < 0:
                queue[u64(tail)], distance[other] = other, steps
                tail += 1
    return (distance.reshape(free.shape),)


@inlined
def push(keys, nodes, at, key, node):
    """Adds an entry to a heap that starts at index 1 and has `at` as its first free place."""
    while at > 1 and keys[u64(at >> 1)] > key:
        keys[u64(at)], nodes[u64(at)] = keys[u64(at >> 1)], nodes[u64(at >> 1)]
        at >>= 1
    keys[at], nodes[at] = key, node


@inlined
def pop(keys, nodes, count):
    key, node, at = keys[count], nodes[count], 1
    while 2 * at < count:
        child = 2 * at
        child += (child + 1 < count) & (keys[u64(child + 1)] < keys[u64(child)])
        if keys[u64(child)] >= key:
            break
        keys[u64(at)], nodes[u64(at)] = keys[u64(child)], nodes[u64(child)]
        at = child
    keys[at], nodes[at] = key, node


@njit
def dijkstra(starts, targets, lengths):
    best = np.full(len(starts) - 1, 1e30)
    keys, nodes = np.empty(len(targets) + 2), np.empty(len(targets) + 2, np.int64)
    best[0], keys[1], nodes[1], count = 0, 0, 0, 1
    while count:
        distance, node = keys[1], nodes[1]
        pop(keys, nodes, count)
        count -= 1
        if distance <= best[node]:
            for edge in range(starts[node], starts[node + 1]):
                target, new = targets[edge], distance + lengths[edge]
                if new < best[target]:
                    best[target] = new
                    count += 1
                    push(keys, nodes, count, new, target)
    return (np.where(best < 1e30, best, -1.0),)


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
def floyd_warshall(lengths):
    best, n = lengths.copy(), len(lengths)
    for k in range(n):
        onward = best[k].copy()
        for i in range(n):
            row, first = best[i], best[i, k]
            for j in range(n):
                row[j] = min(row[j], np.int32(first + onward[j]))
    return (best,)


@inlined
def find(parent, x):
    while parent[u64(x)] != x:
        grandparent = parent[u64(parent[u64(x)])]
        parent[u64(x)] = grandparent
        x = grandparent
    return u64(x)


@njit
def union_find(nodes, edges):
    parent, sizes, count = nodes.copy(), np.ones_like(nodes), len(nodes)
    counts = np.empty(len(edges), np.int64)
    for k in range(len(edges)):
        x, y = find(parent, edges[k, 0]), find(parent, edges[k, 1])
        if x != y:
            if sizes[x] < sizes[y]:
                x, y = y, x
            parent[y] = x
            sizes[x] += sizes[y]
            count -= 1
        counts[k] = count
    return parent, counts


@njit
def pagerank(sources, targets, degrees):
    n = len(degrees)
    rank, shares = np.full(n, 1 / n, f32), np.empty(n, f32)
    for _ in range(50):
        for i in range(n):
            shares[i], rank[i] = rank[i] / degrees[i], 0
        for edge in range(len(sources)):
            rank[np.uint32(targets[edge])] += shares[np.uint32(sources[edge])]
        for i in range(n):
            rank[i] = f32(0.15 / n) + f32(0.85) * rank[i]
    return (rank,)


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
