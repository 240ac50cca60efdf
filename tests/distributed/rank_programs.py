"""What each rank runs in test_ranks.py. The argument names the scenario."""

import os
import signal
import sys

import numpy as np
import pytest

import anabranch as ab
from anabranch.collective import all_gather, all_reduce, broadcast_recv, broadcast_send, rank, size

ENGINES = ("native", "reference")


def collectives():
    def meet(x, sender):
        shared = ab.cond(
            sender == rank(),
            lambda: broadcast_send(x, ab.shape(x), x.dtype, size(), 1, 1),
            lambda: broadcast_recv(ab.shape(x), x.dtype, size(), 1, 1),
        )
        return shared, all_reduce(x, size(), 1, 2), all_gather(x, size(), 1, 3)

    specs = [ab.TensorSpec([None], ab.float64), ab.TensorSpec([], ab.int64)]
    for engine in ENGINES:
        run = ab.function(meet, input_signature=specs, engine=engine)
        for length in 0, 3, 512, 513, 100_001:
            rows = np.random.default_rng(length).normal(size=(size(), length))
            shared, total, gathered = run(rows[rank()], length % size())
            np.testing.assert_array_equal(shared, rows[length % size()])
            np.testing.assert_allclose(total, rows.sum(axis=0), atol=1e-14)
            np.testing.assert_array_equal(gathered, rows.ravel())
        with pytest.raises(ab.ExecutionError, match=r"instance_key=1.*differ in shape"):
            run(np.ones(5000 + rank()), 0)
        with pytest.raises(ab.ExecutionError, match=f"has {size()} senders"):
            run(np.ones(2), rank())

    @ab.function
    def two_devices_a_rank(x):
        with ab.device("/cpu:1"):
            across, within = all_gather(x + 1, 2 * size(), 2, 1), all_reduce(x + 1, 2, 3, 1)
        return across, all_gather(x, 2 * size(), 2, 1), within, all_reduce(x, 2, 3, 1)

    found = two_devices_a_rank(2 * rank())
    np.testing.assert_array_equal(found[:2], [range(2 * size())] * 2)
    np.testing.assert_array_equal(found[2:], [4 * rank() + 1] * 2)
    if rank() > 0:  # a group that leaves a rank out
        assert int(all_reduce(rank(), size() - 1, 4, 1)) == sum(range(size()))
    else:
        with pytest.raises(ab.ExecutionError, match=r"group_key=5.*timed out after 0.2 s"):
            all_reduce(1.0, size(), 5, 1, timeout=0.2)


def split(x, n, table):
    for i in range(n):
        with ab.device("/task:1"):
            y = ab.sin(x) * table[i]
        with ab.device("/task:0/cpu:1"):
            if ab.sum(y) > 0:
                y = y * 0.5
        x = x + y
    return ab.sum(x)


def tasks():
    table = np.linspace(-1, 1, 30)
    for engine, length in zip(ENGINES, (20_000, 2), strict=True):
        x = np.linspace(0.1, 1, length)
        run = ab.function(ab.value_and_grad(split), engine=engine)
        expected, slope = x, np.ones(length)
        for factor in table:
            factor *= 0.5 if (np.sin(expected) * factor).sum() > 0 else 1
            slope = slope * (1 + np.cos(expected) * factor)
            expected = expected + np.sin(expected) * factor
        for _ in range(2):
            value, gradient = run(x, 30, table)
            np.testing.assert_allclose(value, expected.sum())
            np.testing.assert_allclose(gradient, slope)
            with pytest.raises(ab.ExecutionError, match="index 30 is out of bounds"):
                run(x, 31, table)


def own_tasks():
    with ab.device(f"/task:{rank()}"):
        assert int(ab.function(lambda x: all_reduce(x, 2, 1, 1))(rank() + 1)) == 3

    def different(x):
        with ab.device("/task:1"):
            return x + 1

    with pytest.raises(ab.ExecutionError, match="the same on every rank"):
        ab.function(different)(np.ones(rank() + 1))

    @ab.function
    def add_up(n):
        total = 0.0
        for i in range(n):
            with ab.device("/task:1"):
                square = i * i
            with ab.device("/task:0"):
                total += square
        return total

    with pytest.raises(ab.ExecutionError, match="took different paths"):
        add_up(3 + rank())
    assert float(add_up(3)) == 5


def ends_early(end):
    all_reduce(1.0, 2, 1, 1)
    if rank() == 1:
        end()
    all_reduce(1.0, 2, 1, 1, timeout=1000)


def killed():
    ends_early(lambda: os.kill(os.getpid(), signal.SIGKILL))


def raises():
    ends_early(lambda: 1 / 0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
