"""The Numba twins of `queues.py`."""

import numpy as np

from programs.common import HUGE
from programs.common_numba import njit, u64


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


@njit
def queue_network(first, routes, services):
    clocks, n, now = first.copy(), len(first), 0.0
    jobs, area = np.full(n, 2), np.zeros(n)
    for t in range(len(routes)):
        source, soonest, target = 0, clocks[0], u64(routes[t])
        for s in range(1, n):
            if clocks[s] < soonest:
                source, soonest = s, clocks[s]
        for s in range(n):
            area[s] += (soonest - now) * jobs[s]
        now = soonest
        jobs[source] -= 1
        clocks[source] = now + services[t, 0] if jobs[source] > 0 else HUGE
        if jobs[target] == 0:
            clocks[target] = now + services[t, 1]
        jobs[target] += 1
    return area / now, jobs
