"""The oracle is NumPy in a wider type, or SciPy where NumPy lacks the function."""

import numpy as np
import pytest
import scipy.special

import anabranch as ab
from anabranch.backends.llvm.emit.emitter import Type
from anabranch.backends.llvm.kernels.math import MATH
from anabranch.backends.llvm.lower.arithmetic import operation
from helpers.llvm import run, runnable_cpus

COUNT = 48_000
BINARY = {"atan2", "pow", "hypot", "fmod"}
SCIPY = {"erf": scipy.special.erf, "erfc": scipy.special.erfc, "lgamma": scipy.special.gammaln}


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, info.eps, 0.5, 1 - info.epsneg]
    sizes += [1, 1 + info.eps, 2, 3, 10, 2.0**info.nmant + 1, info.max, np.inf]
    sizes += [np.log(info.max) + step for step in (-0.01, 0.01, 0.6, 0.7)]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def arguments(dtype, seed=0):
    rng, info, share = np.random.default_rng(seed), np.finfo(dtype), COUNT // 6
    reach = float(-np.log(info.smallest_subnormal)) + 1
    any_bits = np.frombuffer(rng.bytes(share * info.bits // 8), dtype)
    near_one = 1 + rng.uniform(-0.45, 0.45, share) * 2.0 ** -rng.integers(0, 12, share)
    near_zeros_of_sine = np.floor(2 ** rng.uniform(0, 32, share)) * (np.pi / 2)
    spreads = [rng.uniform(-limit, limit, share) for limit in (1.5, 8, reach)]
    with np.errstate(all="ignore"):
        x = np.concatenate([any_bits * 1, near_one, near_zeros_of_sine, *spreads]).astype(dtype)
        # Half of the second arguments take a power over its whole range.
        y = rng.permutation(x)
        y[::2] = (rng.uniform(-reach, reach, COUNT) / np.log(np.abs(x)))[::2]
        y[::6] = np.round(y[::6])
    pairs = [grid.ravel() for grid in np.meshgrid(special_values(dtype), special_values(dtype))]
    x[: len(pairs[0])], y[: len(pairs[1])] = pairs
    return x, y


def evaluate(functions, x, y, lanes):
    out, type = np.zeros((len(functions), len(x)), x.dtype), Type.of(x.dtype, lanes)

    def build(f, xs, ys, out):
        with f.loop(0, len(x), lanes) as i:
            for row, function in enumerate(functions):
                f.store(out, function(f.load(xs, type, i), f.load(ys, type, i)), i + row * len(x))

    run(build, x, y, out)
    return out


def ulps(found, exact):
    """The largest error, which is infinite if a NaN, an infinity or a sign is wrong."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        error = np.abs(found - exact) / np.spacing(np.abs(rounded) / 2) / 2
        error[np.abs(rounded) < 2 * np.finfo(found.dtype).tiny] *= 2
    error[(found == rounded) | (np.isnan(found) & np.isnan(rounded))] = 0
    error[np.isnan(error) | ((np.signbit(found) != np.signbit(rounded)) & ~np.isnan(rounded))] = (
        np.inf
    )
    return error.max()


def oracle(name, x, y):
    with np.errstate(all="ignore"):
        if name in SCIPY:
            return SCIPY[name](x.astype(np.float64))
        wide = np.float64 if x.dtype == np.float32 else np.longdouble
        return getattr(np, name)(*(arg.astype(wide) for arg in (x, y)[: 1 + (name in BINARY)]))


def caller(name):
    return MATH[name] if name in BINARY else lambda x, _: operation(name, {})(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("cpu", "lanes"), [("", 1), ("", 3), ("", 16), *((cpu, 8) for cpu in runnable_cpus())]
)
def test_errors_are_within_4_ulp(cpu, lanes, dtype, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CPU", cpu)
    names = sorted({*MATH, "atanh"} - {"lgamma", *["erfc"] * (dtype == np.float64)})
    x, y = arguments(dtype)
    results = evaluate([caller(name) for name in names], x, y, lanes)
    errors = {name: ulps(row, oracle(name, x, y)) for name, row in zip(names, results, strict=True)}
    assert {name: error for name, error in errors.items() if error > 4} == {}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erfc_and_lgamma_agree_with_scipy(dtype):
    x = np.linspace(-4.3, 8, 64, dtype=dtype)
    for name in ("erfc", "lgamma"):
        (found,) = evaluate([caller(name)], x, x, 4)
        np.testing.assert_allclose(found, oracle(name, x, x), rtol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lanes", [1, 8])
def test_constant_exponents(dtype, lanes):
    exponents = [0, 1, 2, 3, 4, -1, 0.5, -0.2, 1.5, 1 / 3, -4, 3.9, 300.5, 5, 6, 7, 12, 63, -5, -12]
    exponents, (x, y) = [*exponents, -0.5, -1.5, -2, -2.5, -3, 2.5], arguments(dtype)
    powers = [lambda x, _, exponent=exponent: MATH["pow"](x, exponent) for exponent in exponents]
    for exponent, found in zip(exponents, evaluate(powers, x, y, lanes), strict=True):
        assert ulps(found, oracle("pow", x, np.full_like(x, exponent))) <= 4, exponent


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_that_the_type_holds_are_exact(dtype):
    limit = 2 ** np.finfo(dtype).nmant
    pairs = [(b, e) for b in range(-200, 200) for e in range(54) if abs(b**e) < limit]
    x, y = np.resize(np.array(pairs, dtype), (8 * len(pairs), 2)).T.copy()
    (found,) = evaluate([MATH["pow"]], x, y, 8)
    assert found[: len(pairs)].tolist() == [b**e for b, e in pairs]
    roots = np.arange(1, 200, dtype=dtype)
    (found,) = evaluate([lambda x, _: MATH["pow"](x, 1.5)], roots**2, roots, 1)
    assert (found == roots**3).all()
    steps = np.arange(8, dtype=dtype)
    logs = [caller("log2"), lambda _, y: MATH["log10"](y)]
    assert (evaluate(logs, 2**steps, (10 ** np.arange(8)).astype(dtype), 8) == steps).all()
    zeros = np.zeros(8, dtype)
    assert (evaluate([caller(name) for name in ("exp", "cos", "cosh")], zeros, zeros, 8) == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_next_to_whole_quotients(dtype):
    rng, tiny = np.random.default_rng(0), np.finfo(dtype).smallest_subnormal
    y = (rng.normal(size=4000) * 2.0 ** rng.integers(-20, 20, 4000)).astype(dtype)
    y[:100] = tiny * rng.integers(1, 1000, 100)
    x = y * np.trunc(2.0 ** rng.uniform(-1, 60, 4000)).astype(dtype)
    x, y = np.concatenate([x, -x, np.nextafter(x, 0), np.nextafter(x, np.inf)]), np.tile(y, 4)
    found = ab.function(lambda x, y: (np.fmod(x, y), x % y))(x, y)
    assert [np.asarray(r).tobytes() for r in found] == [np.fmod(x, y).tobytes(), (x % y).tobytes()]
