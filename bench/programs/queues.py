"""Heaps, priority queues and event simulations."""

from harness.workloads import workload
from programs.common import HUGE, count_up, element, get, integer, put, real, scaled


@workload(lambda rng, size: (rng.standard_normal(scaled(20_000, size)),))
def heap_sort(b, keys):
    """Builds a binary heap, then pops it empty."""
    xp, n = b.np, keys.shape[0]

    def sift(heap, root, end):
        key = get(b, heap, root)

        def larger_child(heap, at):
            left = xp.minimum(2 * at + 1, n - 1)
            right = xp.minimum(left + 1, n - 1)
            return xp.where(
                (left + 1 < end) & (get(b, heap, right) > get(b, heap, left)), right, left
            )

        def sinks(heap, at, child):
            return (2 * at + 1 < end) & (get(b, heap, child) > key)

        def step(heap, at, child):
            heap = put(b, heap, at, get(b, heap, child))
            return heap, child, larger_child(heap, child)

        heap, at, _ = b.while_loop(sinks, step, (heap, root, larger_child(heap, root)))
        return put(b, heap, at, key)

    def pop(i, heap):
        last = n - 1 - i
        swapped = put(b, put(b, heap, 0, get(b, heap, last)), last, get(b, heap, 0))
        return (sift(swapped, integer(b, 0), last),)

    (heap,) = count_up(b, n // 2, lambda i, heap: (sift(heap, n // 2 - 1 - i, n),), (keys,))
    return count_up(b, n - 1, pop, (heap,))


@workload(lambda rng, size: (rng.random((63, scaled(1000, size))).cumsum(axis=1),))
def heap_merge(b, runs):
    """Merges 63 sorted runs through a heap of (key, run, position) rows, swapping under cond."""
    xp, (k, n) = b.np, runs.shape
    padded = xp.concat([runs, xp.full((k, 1), HUGE, dtype=xp.float64)], axis=1)

    def sink(heap, i, _):
        least = i
        for child in (2 * i + 1, 2 * i + 2):
            smaller = element(b, heap, xp.minimum(child, k - 1), 0) < element(b, heap, least, 0)
            least = xp.where((child < k) & smaller, child, least)
        heap = b.cond(
            least != i,
            lambda: put(b, put(b, heap, i, get(b, heap, least)), least, get(b, heap, i)),
            lambda: heap,
        )
        return heap, least, least != i

    def pop(heap, _):
        run, position = xp.astype(heap[0, 1], xp.int64), xp.astype(heap[0, 2], xp.int64)
        top = xp.stack([element(b, padded, run, position + 1), heap[0, 1], heap[0, 2] + 1])
        init = put(b, heap, 0, top), integer(b, 0), xp.asarray(True)
        return b.while_loop(lambda heap, i, moved: moved, sink, init)[0], heap[0, 0]

    order = xp.argsort(runs[:, 0])
    columns = xp.take(runs[:, 0], order), xp.astype(order, xp.float64), xp.zeros_like(runs[:, 0])
    return (b.scan(pop, xp.stack(columns, axis=1), xp.arange(k * n))[1],)


def call_inputs(rng, size):
    n = scaled(80_000, size)
    return rng.exponential(1, n).cumsum(), rng.exponential(19, n)


@workload(call_inputs)
def call_centre(b, arrivals, durations):
    """Waits for 21 servers, whose free times are a sorted array with searchsorted insertion."""
    xp, slots = b.np, b.np.arange(21)

    def serve(free, call):
        arrival, duration = call
        start = xp.maximum(free[0], arrival)
        end = start + duration
        place = xp.searchsorted(free[1:], end[None])[0]
        free = xp.where(slots < place, xp.roll(free, -1), xp.where(slots == place, end, free))
        return free, start - arrival

    return b.scan(serve, xp.zeros((21,), dtype=xp.float64), (arrivals, durations))


def network_inputs(rng, size):
    events = scaled(80_000, size)
    return rng.random(12), rng.integers(0, 12, events), rng.exponential(1, (events, 2))


@workload(network_inputs)
def queue_network(b, clocks, routes, services):
    """An event simulation of 24 jobs among 12 stations, and each station's mean queue length."""
    xp = b.np

    def event(state, x):
        (before, clocks, jobs, area), (target, service) = state, x
        source = xp.argmin(clocks)
        now, left = get(b, clocks, source), get(b, jobs, source) - 1
        area = area + (now - before) * xp.astype(jobs, xp.float64)
        jobs = put(b, jobs, source, left)
        clocks = put(b, clocks, source, xp.where(left > 0, now + service[0], HUGE))
        waiting = get(b, jobs, target)
        clocks = b.cond(
            waiting == 0, lambda: put(b, clocks, target, now + service[1]), lambda: clocks
        )
        return (now, clocks, put(b, jobs, target, waiting + 1), area), None

    init = real(b, 0), clocks, xp.full(clocks.shape, 2, dtype=xp.int64), xp.zeros_like(clocks)
    (now, _, jobs, area), _ = b.scan(event, init, (routes, services))
    return area / now, jobs
