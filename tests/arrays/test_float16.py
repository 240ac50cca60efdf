"""Half floats give NumPy's bits, which also computes them in float32."""

import numpy as np
import pytest

import anabranch as ab

EVERY = np.arange(2**16, dtype=np.uint16).view(np.float16)


def assert_same_bits(fn, *args, engine):
    ours, theirs = ([np.copy(x) for x in args] for _ in range(2))
    with np.errstate(all="ignore"):
        expected = [*fn(*theirs), *theirs]
    for x, y in zip([*ab.function(fn, engine=engine)(*ours), *ours], expected, strict=True):
        assert x.dtype == y.dtype
        np.testing.assert_array_equal(x, y)
        np.testing.assert_array_equal(np.signbit(x) & (x == x), np.signbit(y) & (y == y))


def test_every_value_passes_through_arithmetic(engine):
    def compute(x, y):
        return x[::-1], x + y, x * y - x, x / y, np.sqrt(x), x * 0.1, x < y, x.astype(float)

    assert_same_bits(compute, EVERY, np.random.default_rng(0).permutation(EVERY), engine=engine)


def test_conversions_round_once_and_ties_go_to_even(engine):
    finite = np.append(EVERY[:0x7C00].astype(float), 65536)
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([ties, -np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e300, np.nan]])

    def narrow(x, bits):
        halves = x.astype(np.float16), x.astype(np.float32).astype(np.float16)
        return *halves, halves[0][:-1].view(np.int16), bits.view("f2"), bits.astype("f2")

    assert_same_bits(narrow, x, EVERY.view(np.int16), engine=engine)


def test_loops_round_each_trip_and_means_do_not_overflow(engine):
    def accumulate(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] / 64
            x[i] = total
        return total, x.mean(), np.sort(x)

    assert_same_bits(accumulate, np.full(3000, 64, np.float16), engine=engine)


def test_gradients_are_half_floats(engine):
    x = np.array([0.5, -1, 2], np.float16)
    found = ab.grad(ab.function(lambda x: np.sin(x[[0, 0, 2]]) @ x, engine=engine))(x)
    expected = ab.grad(lambda x: np.sin(x[[0, 0, 2]]) @ x)(x.astype(float))
    assert found.dtype == np.float16 and found == pytest.approx(expected, abs=2e-3)
