"""Lists, heaps, deques, dicts and sets whose sizes are known only at run time."""

import bisect
import collections
import dataclasses
import heapq

import numpy as np
import pytest

import anabranch as ab
from helpers.python import Cases, assert_like_python, assert_slope_agrees

RNG = np.random.default_rng(0)
V, LABELS = RNG.random(40), RNG.integers(0, 25, 60)
cases = Cases()


@cases.of(0.5, 2.0)
def trajectory(rate, until):
    times, states = [0.0], [np.ones(2)]
    while times[-1] < until:
        step = 0.1 / (1 + times[-1])
        states.append(states[-1] * (1 - rate * step))
        times.append(times[-1] + step)
    return (np.array(states)[:, 0] * np.array(times)).sum()


@dataclasses.dataclass
class Event:
    time: float
    kind: str


@cases.of(V, 0.5)
@cases.of(V, 2.0)
def returned_as_lists(x, limit):
    pairs, events, rows = [], [], []
    for i, v in enumerate(x):
        if v > limit:
            pairs.append((i, v))
            events.append(Event(v, "high" if v > 0.8 else "low"))
            rows += [x[:2] * v]
    return pairs, events, rows, len(rows), bool(rows)


@cases.of(V)
def methods_of_a_list(x):
    kept = [v for v in x if v > 0.3]
    kept.insert(2, kept.pop())
    kept.extend(kept[1:9:3])
    del kept[0]
    kept.reverse()
    return kept[::-2] + kept[:1], sum(kept), max(kept), x[3] in kept, kept.index(kept[-1])


@cases.of(V.reshape(20, 2))
def joined(a):
    rows = [row for row in a if row[0] > 0.5]
    return np.stack(rows, axis=1), np.concatenate(rows), np.vstack(rows), np.mean(rows, axis=0)


@cases.of(V, 30)
def table_in_a_list(x, n):
    best = [0.0] * (n + 1)
    for i in range(1, n + 1):
        best[i] = max(best[i - 1], best[max(i - 2, 0)] + float(x[i]))
    return best


@cases.of(LABELS)
def sorted_by_a_key(labels):
    return sorted(range(len(labels)), key=lambda i: labels[i], reverse=True)


@cases.of(V)
def kept_in_order(x):
    ordered = []
    for v in x:
        bisect.insort(ordered, v)
    return ordered, bisect.bisect_left(ordered, x[0])


@cases.of(RNG.random((12, 12)), 3)
def shortest_paths(weights, start):
    best, queue = {start: 0.0}, [(0.0, start)]
    while queue:
        far, node = heapq.heappop(queue)
        for other in range(len(weights)):
            if far + weights[node, other] < best.get(other, np.inf):
                best[other] = far + weights[node, other]
                heapq.heappush(queue, (best[other], other))
    return np.array([best[node] for node in range(len(weights))])


@cases.of(V)
def heap_as_it_lies(x):
    heap = [v for v in x if v > 0.1]
    heapq.heapify(heap)
    return heapq.heappushpop(heap, 0.5), heapq.heappop(heap), heap


@cases.of(RNG.random((9, 9)) < 0.7)
def flood(is_open):
    seen, queue, order = {(0, 0)}, collections.deque([(0, 0)]), 0
    while queue:
        i, j = queue.popleft()
        order = (3 * order + i + 2 * j) % 1009
        for a, b in (i + 1, j), (i, j + 1):
            if a < 9 and b < 9 and is_open[a, b] and (a, b) not in seen:
                seen.add((a, b))
                queue.append((a, b))
    return order, len(seen), seen


@cases.of(V)
def sliding_window(x):
    window, total = collections.deque(maxlen=11), 0.0
    for v in x:
        window.append(v) if v > 0.3 else window.appendleft(v)
        total += sum(window) * window[0]
    return total, list(window)


@cases.of(LABELS)
def counted(labels):
    counts, sums = {}, collections.defaultdict(int)
    for at, label in enumerate(labels):
        counts[label] = counts.get(label, 0) + 1
        sums[label % 3, label % 2] += at
        if counts[label] == 3:
            del counts[label]
    return counts, sums, sum(key * count for key, count in counts.items())


@cases.of(27)
def frontiers_that_swap(n):
    frontier, steps = [1], 0
    while n not in frontier:
        following = []
        for x in frontier:
            following.append(2 * x)
            following.append(2 * x + 1)
        frontier, steps = following, steps + 1
    return steps, frontier


@cases.of(RNG.integers(0, 4, (40, 2)))
def lists_in_a_list(edges):
    neighbours = [[] for _ in range(4)]
    for u, v in edges:
        neighbours[u].append(v)
    return neighbours


@cases.of(27)
def list_that_grows_under_its_loop(n):
    found = [n]
    for k in found:
        if k > 1:
            found.append(k // 2)
    return found


@cases.of(V)
def arrays_of_several_sizes(x):
    parts = [x[:i] for i in range(len(x)) if x[i] > 0.8]
    return parts, np.concatenate(parts)


@cases.of(LABELS)
def made_from_an_array(labels):
    return collections.Counter(labels), sorted(set(labels % 7))


@pytest.mark.parametrize(("fn", "arguments"), cases)
@pytest.mark.filterwarnings("error")
def test_it_does_what_python_does(fn, arguments, engine, traces):
    assert_like_python(fn, *arguments, engine=engine)
    assert len(traces) == 1


def test_gradients_go_through_them(engine):
    assert_slope_agrees(trajectory, 0.5, 2.0, engine=engine)
    assert_slope_agrees(lambda w: shortest_paths(w, 0).sum(), V[:16].reshape(4, 4), engine=engine)


def test_each_element_of_a_vmap_has_its_own(compiled):
    ends = np.array([0.0, 0.5, 2.0])
    found = ab.vmap(compiled(trajectory), in_axes=(None, 0))(0.5, ends)
    np.testing.assert_allclose(found, [trajectory(0.5, until) for until in ends])


def test_a_length_needs_no_program_of_its_own(compiled, traces):
    fn = compiled(table_in_a_list)
    assert [len(fn(V, n)) for n in (0, 5, 30)] == [1, 6, 31]
    assert len(traces) == 1


def test_they_fail_as_pythons_do(compiled):
    def take(x, at):
        kept = {i: v for i, v in enumerate(x) if v > 0.5}
        return kept[at] + [v for v in x if v > 0.5][at]

    fn, present = compiled(take), np.flatnonzero(V > 0.5)
    assert fn(V, present[0]) == take(V, present[0])
    for at, error in (np.argmin(V), KeyError), (present[-1], IndexError):
        with pytest.raises(error, match="test_containers"):
            fn(V, at)


def test_an_item_that_is_changed_afterwards_is_refused():
    def halvings(x):
        seen = []
        while x[0] > 1:
            x /= 2
            seen.append(x)
        return np.array(seen)

    with pytest.raises(ab.UnsupportedError, match="Store a copy"):
        ab.function(halvings)(np.array([9.0]))
