import numpy as np
import pytest
import scipy.stats

import anabranch as ab
from anabranch import random
from anabranch.arrays.random import threefry


def test_the_cipher_gives_the_published_answers(jit):
    # The known-answer vectors of Random123 for Threefry-2x32 with 20 rounds.
    keys = np.array([[0, 0xFFFFFFFF, 0x13198A2E], [0, 0xFFFFFFFF, 0x03707344]], np.uint32)
    counters = np.array([[0, 0xFFFFFFFF, 0x243F6A88], [0, 0xFFFFFFFF, 0x85A308D3]], np.uint32)
    left, right = jit(lambda k, c: threefry((k[0], k[1]), (c[0], c[1])))(keys, counters)
    assert left.tolist() == [0x6B200159, 0x1CB996FC, 0xC4923A9C]
    assert right.tolist() == [0x99BA4EFE, 0xBB002BE7, 0x483DF7A0]


def draw(seed, n):
    key = random.fold_in(random.split(random.key(seed), 3)[2], n)
    exact = key, random.uniform(key, [n]), random.uniform(key, (), ab.float32)
    exact += random.randint(key, [n], -5, 2**62), random.categorical(key, ab.zeros(9), shape=[n])
    return exact, (random.normal(key, [n]), random.normal(key, [n], ab.float32))


def test_a_seed_gives_the_same_numbers_in_every_engine_and_release(jit):
    exact, rounded = jit(draw)(2**40 + 7, 2)
    assert [each.tolist() for each in exact] == [
        [1249917305, 2609501505],
        [0.05208209004336095, 0.1799137742179151],
        0.052082061767578125,
        [240186246463444266, 829705837083261303],
        [8, 6],
    ]
    np.testing.assert_allclose(
        rounded, [[1.75951977, -0.24485815], [-2.27977252, -1.23247397]], 1e-6
    )


@pytest.mark.parametrize("dtype", [ab.float32, ab.float64])
def test_floats_have_their_distributions(dtype):
    first, second = random.split(random.key(0))
    uniform = random.uniform(first, (20_000,), dtype, -1, 3)
    normal = random.normal(second, (200, 100), dtype)
    assert uniform.dtype == normal.dtype == dtype
    assert scipy.stats.kstest(np.array(uniform), "uniform", (-1, 4)).pvalue > 0.01
    assert scipy.stats.kstest(np.array(normal).ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(uniform, normal.ravel())[0, 1]) < 0.03


def test_integers_may_span_all_of_int64():
    values = np.asarray(random.randint(random.key(1), (1000,), -(2**63), 2**63))
    assert scipy.stats.kstest(values / 2.0**63, "uniform", (-1, 2)).pvalue > 0.01


def test_uniform_never_reaches_its_upper_end():
    high = np.nextafter(np.float32(1), np.float32(2))
    assert ab.all(random.uniform(random.key(0), (100,), ab.float32, 1, high) == 1)


@pytest.mark.parametrize(("low", "width"), [(-1, 1), (-(2**63), 2**62)])
def test_integers_are_even_over_narrow_and_wide_spans(low, width):
    values = random.randint(random.key(1), (9000,), low, low + 3 * width).tolist()
    for bins in [(value - low) // width for value in values], [value % 3 for value in values]:
        counts = np.bincount(bins)
        assert len(counts) == 3
        assert scipy.stats.chisquare(counts).pvalue > 0.01


def test_categorical_follows_the_logits_of_each_row():
    odds = np.array([[0.2, 0.0], [0.5, 0.9], [0.3, 0.1]])
    picks = np.array(random.categorical(random.key(2), ab.log(odds), axis=0, shape=(10_000, 2)))
    shares = (picks == np.arange(3)[:, None, None]).mean(axis=1)
    np.testing.assert_allclose(shares, odds, atol=0.02)
    assert shares[0, 1] == 0


def test_keys_that_derive_from_one_key_all_differ():
    key = random.key(3)
    keys = [key, *random.split(key, 8), *(random.fold_in(key, i) for i in [-1, 0, 1, 2**32])]
    assert len({tuple(each.tolist()) for each in keys}) == 13


def test_misuses_are_refused():
    key = random.key(0)
    with pytest.raises(TypeError, match=r"one key from ab\.random\.key"):
        random.normal(random.split(key))
    with pytest.raises(TypeError, match="seed must be an integer"):
        random.key(0.5)
    with pytest.raises(ValueError, match="found 3 and 3"):
        random.randint(key, (), 3, 3)
    with pytest.raises(ValueError, match="broadcast"):
        random.uniform(key, (), minval=np.zeros(3), maxval=1)
