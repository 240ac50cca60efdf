"""Arguments that native code writes in place."""

import pickle
import random
from contextlib import nullcontext

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.llvm.executable import Executable
from anabranch.backends.reference import interpret
from anabranch.primitives.indexing import update_slice
from anabranch.tracing.scopes import bind
from fuzz.memory import guarded_heap, heap_bytes, references_left
from helpers.effort import EFFORT

SIZE = 5000  # large enough for a result to be handed to NumPy without a copy


def compiled(fn, in_place, *examples):
    traced = ab.function(fn).trace(*examples)
    return Executable(traced._program.region, lambda: traced._region, in_place=in_place)


def entry(executable, parameters, results):
    return executable.entry([None] * parameters, [np.ndarray] * results)


def overwrite(x, new):
    """A write of the whole, staged as an update, which `.at[:]` would not be."""
    return bind(update_slice, x, new, 0, steps=(1,), mode="set")


def ramp(start=0):
    return np.arange(start, start + SIZE, dtype=float)


def one_write(x, i):
    return x.at[i].set(7.0)


def write_and_scale(x, i):
    x = x.at[i].set(7.0)
    return overwrite(x, x * 2)


@pytest.mark.parametrize("fn", [one_write, write_and_scale])
def test_writes_allocate_nothing(fn):
    x = np.zeros(10**6)
    call = entry(compiled(fn, {0: 0}, x, 3), 2, 0)
    with pytest.raises(IndexError):  # a failure drops the heap that earlier calls left
        call(x, len(x))
    assert call(x, 0) == call(x, 5) == ()
    assert np.flatnonzero(x).tolist() == [0, 5]
    assert heap_bytes() == 0


def empty_the_heap():
    with pytest.raises(IndexError):
        ab.function(lambda x, at: x[at])(np.zeros(1), np.array(1))


def test_a_result_that_is_dropped_is_used_again_and_one_that_is_held_is_not():
    double, x = ab.function(lambda x: x * 2), np.arange(1e5)
    empty_the_heap()
    held, address = double(x), double(x + 1).ctypes.data
    assert x.nbytes <= heap_bytes() < 2 * x.nbytes
    again = double(x + 2)
    assert again.ctypes.data == address and heap_bytes() == 0
    assert np.array_equal(held, x * 2) and np.array_equal(again, x * 2 + 4)


def test_arrays_that_shrink_reuse_their_blocks():
    def sift(x):
        while len(x) > 10:
            x = x[x < 0.9 * x.max()]
        return x.sum()

    x = np.arange(1e5)
    empty_the_heap()
    assert ab.function(sift)(x) == sift(x)
    assert heap_bytes() < 7 * x.nbytes


def test_writes_in_loops_and_branches_reach_the_buffer_at_once():
    def fill(x, indices):
        for i in indices:
            x = x.at[i].set(1.0) if i % 2 else x.at[i].add(2.0)
        return x

    x, indices = np.zeros(SIZE), np.array([1, 2, 2, 7] * 20 + [SIZE])
    with pytest.raises(IndexError):
        compiled(fill, {0: 0}, x, indices).run([x, indices])
    assert x[[1, 2, 7]].tolist() == [1, 80, 1] and x.sum() == 82


def scratch_copy(x, i):
    work = x.at[0].set(99.0)
    return ab.full(SIZE, work[i] + work.sum())


def scratch_in_a_loop(x, i):
    for k in range(40):
        x = x.at[k].set(99.0) * 1.5
    return ab.full(SIZE, x[i])


def scratch_expression(x, i):
    return ab.full(SIZE, ab.cumulative_sum(ab.sort(ab.exp(x) + 99))[i])


def rewound(x, i):
    def loss(x):
        for k in range(1, 40):
            x = x.at[k].set(ab.sin(x[k - 1] + x[k]) + 99)
        return x[i] ** 2

    return ab.grad(loss)(x)


def committed_at_the_end(x, i):
    work = x.at[0].set(99.0)
    return overwrite(x, work.at[i].set(1.0))


@pytest.mark.parametrize(
    "fn", [scratch_copy, scratch_in_a_loop, scratch_expression, rewound, committed_at_the_end]
)
def test_a_failure_leaves_no_scratch_values(fn):
    x = ramp() / SIZE
    executable = compiled(fn, {0: 0}, x, np.array(0))
    with pytest.raises(IndexError):
        executable.run([x, np.array(SIZE)])
    assert np.array_equal(x, ramp() / SIZE)
    expected = ab.function(fn, engine="reference")(x, 3)
    assert executable.run([x, np.array(3)]) == []
    np.testing.assert_allclose(x, expected)


def test_one_arguments_buffer_is_not_anothers_scratch():
    def move(a, b, i):
        return b.at[0].set(99.0).at[i].set(1.0), ab.zeros(SIZE)

    a, b = ramp(), ramp(1)
    with pytest.raises(IndexError):
        compiled(move, {0: 0, 1: 1}, a, b, np.array(0)).run([a, b, np.array(SIZE)])
    assert np.array_equal(b, ramp(1))


@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_buffers_may_end_up_swapped_and_shared_with_other_results(steps):
    def swap(a, b, steps):
        for _ in range(steps):
            a, b = b.at[1:].set(a[:-1] + 1), a
        return a, b, a, b[::-1], b[1:]

    a, b = ramp(), ramp(7)
    expected = ab.function(swap, engine="reference")(a.copy(), b.copy(), steps)
    others = compiled(swap, {0: 0, 1: 1}, a, b, np.array(0)).run([a, b, np.array(steps)])
    for found, wanted in zip([a, b, *others], expected, strict=True):
        assert np.array_equal(found, wanted)
    assert not any(np.shares_memory(other, x) for other in others for x in (a, b))
    assert not references_left()


def test_the_old_value_can_be_returned():
    x = ramp()
    (old,) = compiled(lambda x: (x, x.at[0].set(5.0)), {0: 1}, x).run([x])
    assert (old[0], x[0]) == (0, 5)


def test_the_entry_declines_what_it_cannot_write():
    room = ramp()
    x, y = room[:100], room[100:200]
    call = entry(compiled(lambda x, y: x.at[0].set(y[0]), {0: 0}, x, y), 2, 0)
    frozen = x.copy()
    frozen.flags.writeable = False
    for arguments in (frozen, y), (x, x), (x, room[99:199]), (room[1:101], x), (room[:200:2], y):
        assert call(*arguments) is NotImplemented
    assert np.array_equal(room, ramp())
    assert call(x, y) == () and x[0] == 100
    assert call(y, frozen) == () and y[0] == 0


def test_a_scalar_is_written_only_if_it_is_an_array():
    call = entry(compiled(lambda x: x + 1, {0: 0}, np.array(1.0)), 1, 0)
    assert call(1.0) is NotImplemented and call(np.float64(1)) is NotImplemented
    x = np.array(1.0)
    assert call(x) == () and x == 2


def test_run_writes_strided_arguments_back_and_refuses_the_rest():
    room = np.zeros(8)
    executable = compiled(lambda x, y: x + y + 1, {0: 0}, room[:4], room[:4])
    executable.run([room[::2], room[1::2]])
    assert room.tolist() == [1, 0] * 4
    with pytest.raises(ValueError, match="shares memory"):
        executable.run([room[::2], room[:4]])
    with pytest.raises(ValueError, match="read-only"):
        executable.run([np.broadcast_to(0.0, 4), room[:4]])


def test_a_result_of_another_type_or_size_is_refused():
    with pytest.raises(TypeError, match="cannot be left"):
        compiled(lambda x: x > 0, {0: 0}, ramp())
    with pytest.raises(ValueError, match="of its own"):
        compiled(lambda x, y: x + y, {0: 0, 1: 0}, ramp(), ramp())
    doubled = compiled(lambda x: ab.concat([x, x]), {0: 0}, ab.TensorSpec([None], float))
    with pytest.raises(ab.ExecutionError):
        doubled.run([ramp()])
    assert doubled.run([np.zeros(0)]) == []


def test_the_disk_cache_tells_the_options_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path))
    x = np.zeros(3)
    traced = ab.function(lambda x: x + 1).trace(x)
    for _ in range(2):
        assert Executable(traced._region).run([x])[0][0] == x[0] + 1
        assert Executable(traced._region, in_place={0: 0}).run([x]) == []
    assert x[0] == 2


def test_an_unpickled_array_takes_the_fast_entry():
    x = pickle.loads(pickle.dumps(np.arange(3)))
    assert x.dtype is not np.dtype(np.int64)
    call = entry(compiled(lambda x: x * 2, {}, np.arange(3)), 1, 1)
    assert np.array_equal(call(x)[0], [0, 2, 4])
    for other in ">i8", "u8", "f8", "m8[s]":
        assert call(x.astype(other)) is NotImplemented


def random_steps(rng, depth=0):
    """A function from three arrays and a count to three arrays."""
    kinds = ["set", "add", "shift", "scale", "swap", "alias"] + ["loop", "branch"] * 2 * (depth < 2)
    steps = []
    for _ in range(rng.randint(1, 4)):
        kind, (i, j) = rng.choice(kinds), rng.sample(range(3), 2)
        inner = [random_steps(rng, depth + 1) for _ in range(2 * (kind in ("loop", "branch")))]
        steps.append((kind, i, j, rng.randrange(5), inner))

    def run(arrays, n):
        xs = list(arrays)
        for kind, i, j, at, inner in steps:
            if kind == "set":
                xs[i] = xs[i].at[n + at].set(xs[j][at] + 1)
            elif kind == "add":
                xs[i] = xs[i].at[np.array([at, 0])].add(xs[j][:2])
            elif kind == "shift":
                xs[i] = xs[i].at[1:].set(xs[(i, j)[at % 2]][:-1])
            elif kind == "scale":
                scaled = xs[i] * 0.5 - xs[j]
                xs[i] = overwrite(xs[i], scaled) if at % 2 else scaled
            elif kind == "swap":
                xs[i], xs[j] = xs[j], xs[i]
            elif kind == "alias":
                xs[i] = xs[j]
            elif kind == "loop":
                xs = ab.fori_loop(0, n, lambda _, xs, inner=inner: inner[0](xs, n), xs)
            else:
                xs = ab.cond(n > at % 3, *(lambda f=f, xs=xs: f(xs, n) for f in inner))
        return xs

    return run


@pytest.mark.parametrize("seed", range(20 * EFFORT))
def test_random_updates_swaps_and_aliases_agree_with_the_reference(seed):
    rng = random.Random(seed)
    run, size = random_steps(rng), rng.choice([10, SIZE])
    spec = ab.TensorSpec([rng.choice([size, None])], float)
    traced = ab.function(lambda xs, n: run(xs, n)).trace([spec] * 3, ab.TensorSpec([], int))
    in_place = {at: at for at in rng.sample(range(3), rng.randint(1, 3))}
    with guarded_heap() if seed % 2 else nullcontext():
        executable = Executable(traced._region, in_place=in_place)
    for n in range(4):
        given = [*(ramp(at)[:size].copy() for at in range(3)), np.array(n)]
        before = [x.copy() for x in given]
        returned = iter(executable.run(given))
        for at, wanted in enumerate(interpret(traced._region, before)):
            found = given[at] if at in in_place else next(returned)
            assert np.array_equal(found, wanted)
            assert at in in_place or np.array_equal(given[at], before[at])
            assert at in in_place or not any(np.shares_memory(found, x) for x in given)
        assert not references_left()
