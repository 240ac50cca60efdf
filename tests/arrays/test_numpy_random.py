"""Draws from NumPy's and Python's generators are the very ones that they would make."""

import gc
import random
import threading
import weakref
from contextlib import nullcontext, suppress

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays import numpy_random as nr
from anabranch.tracing.promotion import is_weak

# `x` is 1.5, `v` is [0.2, 0.3, 0.5] and `n` is 6, all known only at run time.
COMMON = """random(); random((2, n)); normal(); normal(x, v); normal(scale=0.0, size=()); uniform()
    uniform(-x, v, (2, 3)); standard_normal(n); exponential(x); gamma(v, x); gamma(0.0); beta(x, v)
    lognormal(x, 2, 9); laplace(x, v); gumbel(1, x); logistic(x, size=2); rayleigh(v); poisson(x)
    poisson(99 * v); binomial(n, v); binomial(1000, 0.4, 5); chisquare(x); f(x, 2); pareto(v)
    power(x); standard_t(n); wald(x, 2); weibull(v); noncentral_chisquare(x, 0); standard_cauchy()
    noncentral_f(n, x, v); standard_gamma(x); standard_exponential(); triangular(0, v, x); zipf(x)
    vonmises(x, v); geometric(v); hypergeometric(n, 9, 4); logseries(0.5); negative_binomial(x, v)
    choice(n); choice(v, 4); choice(3, n, p=v); choice(v, p=v); choice(n, 3, False); choice([4, 5])
    permutation(n); permutation(v); permutation(1); dirichlet(v, 2); multinomial(n, v)
    multivariate_normal(v, np.eye(3) + 1); multivariate_normal([0, x], [[2, 1], [1, 3]], n)"""
MODERN = """integers(-n, 2**62, 5); integers([1, 2], n, endpoint=True); integers(0, 0, 0)
    integers(n, dtype=int); integers(2**32, size=3, dtype=np.uint32); integers(n, None, 9, np.int8)
    integers(2**64, dtype=np.uint64); integers(-2**63, 2**63 - 1, endpoint=True); integers(2.5)
    random(dtype=np.float32); standard_normal(3, np.float32); standard_exponential(method="inv")
    standard_gamma(x, 2, dtype="f4"); choice(v[:, None] * v, 2, axis=1); multinomial([n, 2], v)
    permutation(v[:, None] + v * x, 1); permuted(v[:, None] + v * x, axis=0); permuted(v)
    multivariate_hypergeometric([3, n], 4); integers(n)"""
LEGACY = """rand(); rand(n, 2); randn(); randn(3); random_sample(2); randint(n); uniform(x, 0)
    randint(-n, 2**40, 4); randint(n, dtype=np.int32); randint(2, size=9, dtype=bool)"""
STANDARD = """random(); uniform(x, 4); gauss(); gauss(x, 2); normalvariate(1, x); expovariate(x)
    lognormvariate(x, 1); randint(1, n); randrange(0, 99, n); getrandbits(64); triangular(0, x)
    betavariate(x, 2); gammavariate(x, 2); choice([1.5, x, 4.0]); choice(range(3, 30, 4)); choice(v)
    sample(range(10), 2)[1]; choices([7, 8, 9], v, k=3)[2]"""
ARGUMENTS = 1.5, np.array([0.2, 0.3, 0.5]), 6


def compare(compiled, calls, ours, theirs):
    calls = [call.strip() for call in calls.replace("\n", ";").split(";")]

    def draw(rng, x, v, n):
        names = {"np": np, "rng": rng, "x": x, "v": v, "n": n}
        return [eval(f"rng.{call}", names) for call in calls]

    draw_ours = compiled(lambda *args: draw(ours, *args))
    for _ in range(2):
        rows = zip(calls, draw_ours(*ARGUMENTS), draw(theirs, *ARGUMENTS), strict=True)
        for call, found, expected in rows:
            np.testing.assert_array_equal(found, np.asarray(expected)[()], call)
            assert is_weak(found) == (type(expected) in (int, float, bool)), call
            assert is_weak(found) or found.dtype == expected.dtype, call
            assert found.shape == np.shape(expected), call


def test_a_generator(compiled):
    compare(compiled, f"{COMMON};{MODERN}", np.random.default_rng(3), np.random.default_rng(3))


def test_the_functions_of_the_module(compiled):
    np.random.seed(4)
    compare(compiled, f"{COMMON};{LEGACY}", np.random, np.random.RandomState(4))


def test_a_random_state(compiled):
    compare(compiled, LEGACY, np.random.RandomState(5), np.random.RandomState(5))


def test_pythons_own_module(compiled):
    random.seed(6)
    compare(compiled, STANDARD, random, random.Random(6))


def test_seeding_and_shuffling(compiled):
    @compiled
    def f(seed, x):
        nr.legacy(None, "rand"), nr.legacy(None, "seed", seed), nr.standard(None, "seed", seed)
        modern = nr.default_rng([seed, 1]).shuffled(x, axis=1)
        legacy = nr.legacy(None, "shuffled", x), nr.random_state(seed).shuffled(x)
        return modern, *legacy, nr.standard(None, "shuffled", x[0])

    x = np.arange(20.0).reshape(4, 5)
    for seed in 1, 1, 2:
        expected = [x.copy(), x.copy(), x.copy(), x[0].copy()]
        np.random.default_rng([seed, 1]).shuffle(expected[0], axis=1)
        [np.random.RandomState(seed).shuffle(each) for each in expected[1:3]]
        random.Random(seed).shuffle(expected[3])
        assert [each.tolist() for each in f(seed, x)] == [each.tolist() for each in expected]


def pythons_draws(rng, out, n):
    for i in range(n):
        out[i, :4] = rng.random(), rng.gauss(1, 2), rng.normalvariate(0, 1), rng.expovariate(3)
        out[i, 4:] = rng.randint(-3, i), rng.randrange(2**32 - 3 + i % 5)
        if i % 700 == 699:
            out[i, 0] += rng.betavariate(2, 3)  # a callback, which must go on from the same word
    return out[len(out) - 1 + (n == 77), 0]


def numpys_draws(rng, out, n):
    for i in range(n):
        out[i, :4] = rng.randn(), rng.gamma(i % 7 / 4), rng.exponential(2), rng.poisson(i % 40)
        out[i, 4:] = rng.normal(size=3)[1:]
        if i % 700 == 699:
            out[i, 0] += rng.standard_t(3)  # a callback, which shares the spare normal number
    return out[len(out) - 1 + (n == 77), 0]


@pytest.mark.parametrize("is_global", [True, False])
@pytest.mark.parametrize("draws", [pythons_draws, numpys_draws])
def test_long_streams_have_the_same_bits_and_end_in_the_same_state(draws, is_global, engine):
    module, kind = (random, random.Random)
    if draws is numpys_draws:
        module, kind = np.random, np.random.RandomState
    ours, theirs = module if is_global else kind(), kind(5)
    ours.seed(5)
    compiled = ab.function(lambda out, n: draws(ours, out, n), engine=engine)
    for n in 1501 if engine == "native" else 41, 1, 0, 77, 2:
        found, expected = np.zeros((2, 1501, 6))
        with pytest.raises(IndexError) if n == 77 else nullcontext():
            compiled(found, n)
        with suppress(IndexError):
            draws(theirs, expected, n)
        assert n == 77 or found.tobytes() == expected.tobytes()
        assert ours.random() == theirs.random()


def test_threads_never_get_the_same_number_from_pythons_module():
    @ab.function
    def fill(out):
        for i in range(len(out)):
            out[i] = random.random()

    def work(rows):
        for row in rows:
            fill(row[1:])
            row[0] = random.random()

    numbers = np.zeros((3, 100, 1000))
    threads = [threading.Thread(target=work, args=[rows]) for rows in numbers]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(np.unique(numbers)) == numbers.size


def test_draws_follow_the_control_flow_of_any_generator(compiled):
    def walk(rng, n, cond, loop):
        def step(_, x):
            return x + cond(rng.random() < 0.5, rng.normal, lambda: rng.exponential(2.0))

        rng.random()  # unused
        return loop(0, n, step, 0.0)

    def loop(start, stop, step, x):
        return x if start == stop else loop(start + 1, stop, step, step(start, x))

    f = compiled(lambda handle, n: walk(nr.Stream(handle), n, ab.cond, ab.fori_loop))
    for kind in np.random.PCG64, np.random.MT19937, np.random.Philox:
        rng, twin = np.random.Generator(kind(7)), np.random.Generator(kind(7))
        assert f(id(rng), 30) == walk(twin, 30, lambda p, a, b: a() if p else b(), loop)
        assert rng.random() == twin.random()


def test_a_fresh_generator_lasts_for_the_run_and_no_longer(compiled):
    locks = []

    def peek(handle):
        gc.collect(0)
        locks.append(weakref.ref(nr.calls.object_of(int(handle)).bit_generator.lock))
        assert all(lock() for lock in locks)

    def element(seed):
        rng = nr.default_rng(seed)
        ab.callback(peek, rng.handle)
        return rng.normal()

    found = compiled(ab.vmap(element))(np.arange(5))
    assert found.tolist() == [np.random.default_rng(seed).normal() for seed in range(5)]
    assert not any(lock() for lock in locks)
    unseeded = compiled(lambda: nr.default_rng().random())
    assert unseeded() != unseeded()


BAD = """normal(0, -x); uniform(x, 0); uniform(0, x * np.inf); poisson(-v); binomial(-n, 0.5)
    binomial(n, x); integers(n, 2); integers(n * 2**40, dtype=np.int32); choice(n - 6); gamma(-x)
    choice(3, p=v * x); choice(n, p=v); beta(0, x); choice(n, 7, False); hypergeometric(1, 1, n)"""


def test_bad_parameters_raise_numpys_own_errors(compiled):
    calls = [call.strip() for call in BAD.replace("\n", ";").split(";")]
    rng = np.random.default_rng(0)

    def attempt(call, rng, x, v, n):
        eval(f"rng.{call}", {"np": np, "rng": rng, "x": x, "v": v, "n": n})

    @compiled
    def f(number, handle, *args):
        ab.switch_case(number, [lambda c=c: attempt(c, nr.Stream(handle), *args) for c in calls])

    for number, call in enumerate(calls):
        with pytest.raises((ValueError, OverflowError)) as expected:
            attempt(call, rng, *ARGUMENTS)
        with pytest.raises(expected.type) as found:
            f(number, id(rng), *ARGUMENTS)
        assert str(found.value) == str(expected.value)


def test_threads_share_generators_without_losing_a_draw():
    def total(*handles):
        streams = [nr.Stream(handle) for handle in handles]

        def step(i, sums):
            ab.cond(i % 999 == 0, lambda: ab.callback(rngs[0].integers, 1), lambda: None)
            return sums + ab.stack([stream.integers(2**40) for stream in streams])

        sums = ab.fori_loop(0, 5000, step, np.zeros(4, np.int64))
        ab.check(sums[0] < 0, "the locks are released after a failure too, {}", ab.sum(sums))

    def work(order):
        with pytest.raises(ab.ExecutionError) as caught:
            f(*(id(rngs[at]) for at in order))
        found.append(int(str(caught.value).split("\n")[0].split()[-1]))

    rngs, twins = ([np.random.Generator(np.random.MT19937(n)) for n in range(4)] for _ in "ab")
    f, found = ab.function(total), []
    threads = [threading.Thread(target=work, args=[o]) for o in [(0, 1, 2, 3), (3, 2, 1, 0)] * 2]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sum(found) == sum(twin.integers(2**40, size=20_000).sum() for twin in twins)
    assert all(rng.bit_generator.lock.acquire(blocking=False) for rng in rngs)


def test_location_and_scale_have_the_pathwise_derivative(compiled):
    def f(p, rng):
        draws = rng.normal(p[0], p[1], 3), rng.uniform(p[0], 2 + p[1]), rng.gamma(2.0, p[1])
        draws += (
            rng.lognormal(p[0], p[1]),
            rng.laplace(p[0], p[1]),
            rng.choice(p, 3) * rng.beta(1, 2),
        )
        return sum((x * x).sum() if np.ndim(x) else x * x for x in draws)

    p = np.array([0.3, 0.8])
    nudged = [[f(p + s * d, np.random.default_rng(8)) for s in (1e-6, -1e-6)] for d in np.eye(2)]
    found = ab.grad(compiled(lambda p: f(p, nr.default_rng(8))))(p)
    np.testing.assert_allclose(found, [(a - b) / 2e-6 for a, b in nudged], rtol=1e-6)
    pullback = ab.vjp(ab.function(lambda p: f(p, nr.default_rng(8)), engine="reference"), p)[1]
    np.testing.assert_allclose(pullback(1.0)[0], found)
    with pytest.raises(ab.UnsupportedError, match=r"Generator\.beta has no derivative"):
        ab.grad(compiled(lambda a: nr.default_rng(8).beta(a, 2.0)))(1.0)
