"""Searches, shortest paths and other algorithms on graphs."""

import numpy as np

from harness.workloads import workload
from programs.common import (
    HUGE,
    count_up,
    element,
    get,
    integer,
    put,
    real,
    scaled,
    scramble,
    uniform,
)


def maze_inputs(rng, size):
    walls = rng.random((scaled(400, size) + 2, 400)) < 0.25
    walls[1, :] = False
    walls[[0, -1], :] = walls[:, [0, -1]] = True
    return (walls,)


@workload(maze_inputs)
def maze(b, walls):
    """Breadth-first search from a corner: steps to each cell, -1 if cut off and -2 for a wall."""
    xp, width = b.np, walls.shape[1]

    def reach(cell, distance, tail, queue, steps):
        return b.cond(
            get(b, steps, cell) == -1,
            lambda: (tail + 1, put(b, queue, tail, cell), put(b, steps, cell, distance)),
            lambda: (tail, queue, steps),
        )

    def visit(head, tail, queue, steps):
        cell = get(b, queue, head)
        distance, state = get(b, steps, cell) + 1, (tail, queue, steps)
        for offset in -width, -1, 1, width:
            state = reach(cell + offset, distance, *state)
        return head + 1, *state

    steps = -1 - xp.astype(xp.reshape(walls, (-1,)), xp.int32)
    steps = put(b, steps, width + 1, xp.zeros((), dtype=xp.int32))
    init = integer(b, 0), integer(b, 1), xp.full(steps.shape, width + 1, dtype=xp.int64), steps
    reached, *_, steps = b.while_loop(lambda head, tail, *_: head < tail, visit, init)
    return xp.reshape(steps, walls.shape), reached


def maze_bfs_inputs(rng, size):
    free = rng.random((scaled(400, size) + 8, 400)) < 0.75
    free[:8, :8] = True
    return (np.pad(free, 1),)


@workload(maze_bfs_inputs)
def maze_bfs(b, free):
    """Steps from a corner to each cell of a walled maze, or -1, with a first-in first-out queue."""
    xp, (rows, columns) = b.np, free.shape
    passable, start = xp.reshape(free, (-1,)), columns + 1

    def visit(cell, steps, tail, queue, distance):
        return b.cond(
            get(b, passable, cell) & (get(b, distance, cell) < 0),
            lambda: (tail + 1, put(b, queue, tail, cell), put(b, distance, cell, steps)),
            lambda: (tail, queue, distance),
        )

    def expand(head, tail, queue, distance):
        cell, state = get(b, queue, head), (tail, queue, distance)
        steps = get(b, distance, cell) + 1
        for offset in (-columns, -1, 1, columns):
            state = visit(cell + offset, steps, *state)
        return head + 1, *state

    queue = xp.full((rows * columns,), start, dtype=xp.int64)
    distance = xp.full((rows * columns,), -1, dtype=xp.int32)
    distance = put(b, distance, start, xp.asarray(0, dtype=xp.int32))
    init = integer(b, 0), integer(b, 1), queue, distance
    distance = b.while_loop(lambda head, tail, *_: head < tail, expand, init)[3]
    return (xp.reshape(distance, free.shape),)


def dijkstra_inputs(rng, size):
    n = scaled(10_000, size)
    starts = np.concatenate([[0], np.cumsum(rng.integers(2, 11, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1])


@workload(dijkstra_inputs)
def dijkstra(b, starts, targets, lengths):
    """Distances from node 0 of a sparse graph, or -1, with a binary heap that keeps stale keys."""
    xp, n, room = b.np, starts.shape[0] - 1, 2 * targets.shape[0] + 3

    def move(keys, nodes, at, source):
        keys, nodes = (
            put(b, keys, at, get(b, keys, source)),
            put(b, nodes, at, get(b, nodes, source)),
        )
        return keys, nodes, source

    def push(keys, nodes, count, key, node):
        keys, nodes, at = b.while_loop(
            lambda keys, _, at: (at > 1) & (get(b, keys, at // 2) > key),
            lambda keys, nodes, at: move(keys, nodes, at, at // 2),
            (keys, nodes, count + 1),
        )
        return put(b, keys, at, key), put(b, nodes, at, node), count + 1

    def pop(keys, nodes, count):
        key, node = get(b, keys, count), get(b, nodes, count)

        def child(keys, at):
            right = (2 * at + 1 < count) & (get(b, keys, 2 * at + 1) < get(b, keys, 2 * at))
            return xp.where(right, 2 * at + 1, 2 * at)

        keys, nodes, at = b.while_loop(
            lambda keys, _, at: (2 * at < count) & (get(b, keys, child(keys, at)) < key),
            lambda keys, nodes, at: move(keys, nodes, at, child(keys, at)),
            (keys, nodes, integer(b, 1)),
        )
        return put(b, keys, at, key), put(b, nodes, at, node), count - 1

    def visit(best, keys, nodes, count):
        distance, node = keys[1], nodes[1]

        def relax(edge, best, *heap):
            target, new = get(b, targets, edge), distance + get(b, lengths, edge)
            return edge + 1, *b.cond(
                new < get(b, best, target),
                lambda: (put(b, best, target, new), *push(*heap, new, target)),
                lambda: (best, *heap),
            )

        def expand():
            first, end = get(b, starts, node), get(b, starts, node + 1)
            return b.while_loop(lambda edge, *_: edge < end, relax, (first, *state))[1:]

        state = best, *pop(keys, nodes, count)
        return b.cond(distance > get(b, best, node), lambda: state, expand)

    best = put(b, xp.full((n,), 1e30, dtype=xp.float64), 0, real(b, 0))
    heap = xp.zeros((room,), dtype=xp.float64), xp.zeros((room,), dtype=xp.int64), integer(b, 1)
    best, *_ = b.while_loop(lambda *state: state[-1] > 0, visit, (best, *heap))
    return (xp.where(best < 1e30, best, -1.0),)


def road_inputs(rng, size):
    return 0.01 + rng.random((83, 83)) ** 3, rng.integers(0, 83, scaled(200, size))


@workload(road_inputs)
def dense_dijkstra(b, lengths, origins):
    """vmap of Dijkstra on 83 towns, whose queue is an argmin over the unvisited."""
    xp, n = b.np, lengths.shape[0]
    towns = xp.arange(n)

    def visit(distance, parent, done):
        town = xp.argmin(xp.where(done, xp.inf, distance))
        through = get(b, distance, town) + get(b, lengths, town)
        closer = through < distance
        parent = xp.where(closer, xp.astype(town, xp.int32), parent)
        return xp.where(closer, through, distance), parent, done | (towns == town)

    def routes(origin):
        distance = xp.where(towns == origin, real(b, 0), HUGE)
        init = distance, xp.full((n,), -1, dtype=xp.int32), xp.zeros((n,), dtype=xp.bool)
        return b.while_loop(lambda d, p, done: ~xp.all(done), visit, init)[:2]

    return b.vmap(routes)(origins)


def floyd_warshall_inputs(rng, size):
    n = scaled(300, size ** (1 / 3))
    lengths = np.where(rng.random((n, n)) < 0.05, rng.integers(1, 100, (n, n)), 10**6)
    np.fill_diagonal(lengths, 0)
    return (lengths.astype(np.int32),)


@workload(floyd_warshall_inputs)
def floyd_warshall(b, lengths):
    """Shortest paths between all pairs, in 32-bit integers."""
    xp, n = b.np, lengths.shape[0]

    def through(k, best):
        detour = b.dynamic_slice(best, (0, k), (n, 1)) + b.dynamic_slice(best, (k, 0), (1, n))
        return (xp.minimum(best, detour),)

    return count_up(b, n, through, (lengths,))


def union_inputs(rng, size):
    n = scaled(80_000, size)
    return np.arange(n), rng.integers(0, n, (2 * n, 2))


@workload(union_inputs)
def union_find(b, nodes, edges):
    """Union by size with path halving, and the number of components after each edge."""
    xp = b.np

    def find(parent, x):
        def halve(parent, x):
            grandparent = get(b, parent, get(b, parent, x))
            return put(b, parent, x, grandparent), grandparent

        return b.while_loop(lambda parent, x: get(b, parent, x) != x, halve, (parent, x))

    def join(state, edge):
        parent, sizes, count = state
        parent, x = find(parent, edge[0])
        parent, y = find(parent, edge[1])

        def link():
            swap = get(b, sizes, x) < get(b, sizes, y)
            big, small = xp.where(swap, y, x), xp.where(swap, x, y)
            total = get(b, sizes, x) + get(b, sizes, y)
            return put(b, parent, small, big), put(b, sizes, big, total), count - 1

        state = b.cond(x != y, link, lambda: (parent, sizes, count))
        return state, state[2]

    init = nodes, xp.ones_like(nodes), integer(b, nodes.shape[0])
    (parent, *_), counts = b.scan(join, init, edges)
    return parent, counts


def pagerank_inputs(rng, size):
    degrees = rng.integers(1, 20, scaled(4000, size))
    sources = np.repeat(np.arange(len(degrees)), degrees).astype(np.int32)
    targets = (len(degrees) * rng.random(len(sources)) ** 2).astype(np.int32)
    return sources, targets, degrees.astype(np.float32)


@workload(pagerank_inputs, tol=1e-4)
def pagerank(b, sources, targets, degrees):
    """Fifty rounds of PageRank on a list of edges: a gather, then a scatter an edge at a time."""
    xp, n = b.np, degrees.shape[0]

    def deposit(received, edge):
        target, share = edge
        return put(b, received, target, get(b, received, target) + share), None

    def step(_, rank):
        shares = xp.take(rank / degrees, sources)
        return (0.15 / n + 0.85 * b.scan(deposit, xp.zeros_like(rank), (targets, shares))[0],)

    return count_up(b, 50, step, (xp.full_like(degrees, 1 / n),))


def tour_inputs(rng, size):
    towns = rng.random((53, 2))
    distances = (1000 * np.linalg.norm(towns[:, None] - towns, axis=2)).astype(np.int32)
    return distances, np.geomspace(200, 5, scaled(150_000, size))


@workload(tour_inputs)
def tour_annealing(b, distances, temperatures):
    """Simulated annealing of a 53-town tour by hashed 2-opt moves, reversed under cond."""
    xp, n = b.np, distances.shape[0]
    places = xp.arange(n, dtype=xp.int32)

    def move(state, temperature):
        tour, key = state
        first, second = (xp.astype(scramble(key + k) % n, xp.int32) for k in range(2))
        i, j = xp.minimum(first, second), xp.maximum(first, second)
        p, q, r, s = (get(b, tour, k % n) for k in (i, i + 1, j, j + 1))
        added = element(b, distances, p, r) + element(b, distances, q, s)
        change = added - element(b, distances, p, q) - element(b, distances, r, s)
        tour = b.cond(
            change < -temperature * xp.log(uniform(xp, key + 2)),
            lambda: xp.take(
                tour, xp.where((places > i) & (places <= j), i + 1 + j - places, places)
            ),
            lambda: tour,
        )
        return (tour, key + 3), None

    return b.scan(move, (places, xp.asarray(1, dtype=xp.uint32)), temperatures)[0][:1]
