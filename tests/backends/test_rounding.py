"""Which bits arithmetic gives, with and without `fastmath`."""

import pickle
from fractions import Fraction

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.llvm.lower.program import lower_program
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.passes import prepare
from anabranch.backends.llvm.targets.jit import assembly
from anabranch.backends.llvm.targets.target import host, named_target

fuses = pytest.mark.skipif(not host().has_fma, reason="this CPU has no fused multiply-add")


def operands(shape, dtype=float):
    return np.random.default_rng(0).uniform(0.5, 2, (3, *shape)).astype(dtype)


def mixed(a, b, c):
    d = a * b + c / b - (c * a - b * b) / 3
    return np.sqrt(d * d + a) / (b + 1) - a * (c / (b + 1)) + -(a * c) / (b + 1)


def iterated(a, b, c):
    for _ in range(40):
        a = a * 0.25 + b / c
    return a


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(), (3,), (1001,)])
def test_elementwise_arithmetic_has_numpys_bits(shape, dtype, engine):
    def both(*xs):
        return mixed(*xs), iterated(*xs)

    compiled = ab.function(both, engine=engine)
    for xs in np.moveaxis(operands((20, *shape), dtype), 1, 0):
        assert np.array_equal(compiled(*xs), both(*xs))


def test_so_it_has_under_vmap_and_with_shared_divisors(engine):
    a, b, c = operands((64, 40))
    for f in mixed, iterated:
        found = ab.vmap(ab.function(f, engine=engine))(a[:, 0], b[:, 0], c[:, 0])
        assert np.array_equal(found, f(a[:, 0], b[:, 0], c[:, 0]))
    assert np.array_equal(ab.function(mixed, engine=engine)(a, b[0], c), mixed(a, b[0], c))


@pytest.mark.parametrize(("cpu", "fused"), [("aarch64", ("fmla", "fmadd")), ("avx2", ("vfmadd",))])
@pytest.mark.parametrize("fastmath", [False, True])
@pytest.mark.parametrize("shape", [(), (64,)])
def test_only_fastmath_fuses_on_any_cpu(cpu, fused, fastmath, shape):
    target = named_target(cpu)
    region = ab.function(lambda a, b, c: a * b + c).trace(*operands(shape))._region
    module = lower_program(prepare(region, target), target, Options(fastmath)).module
    text = assembly(module.text(), True, target)
    assert any(name in text for name in fused) == fastmath


def forms(a, b, c):
    return a * b + c, a - b * c, a * c - b


@fuses
@pytest.mark.parametrize("shape", [(), (1,), (50,)])
def test_fastmath_rounds_a_product_and_a_sum_once(shape):
    compiled = ab.function(forms, fastmath=True)
    for xs in np.moveaxis(operands((10, *shape)), 1, 0):
        exact = forms(*np.vectorize(Fraction, [object])(xs))
        assert np.array_equal(compiled(*xs), np.array(exact, float))


def residual(x, y):
    return x * x - y


@fuses
def test_transforms_and_pickles_inherit_fastmath():
    x = 1 + 2.0**-30
    for fastmath, lost in (True, 2.0**-60), (False, 0):
        f = ab.function(residual, fastmath=fastmath)
        found = [
            pickle.loads(pickle.dumps(f))(x, x * x),
            ab.vmap(f)(np.array([x]), np.array([x * x]))[0],
            ab.value_and_grad(f)(x, x * x)[0],
            ab.jvp(f, (x, x * x), (1.0, 1.0))[0],
            ab.vjp(f, x, x * x)[0],
        ]
        assert [*map(float, found)] == [lost] * 5


@pytest.mark.parametrize("fastmath", [False, True])
@pytest.mark.parametrize("shape", [(3,), (1000,), (64, 4)])
def test_terms_that_cancel_still_do(fastmath, shape):
    x = operands(shape, "float32")[0]

    def peaked(x, s):
        return ab.softmax(x * s).sum() + ab.exp(ab.log_softmax(x * s + 1)).sum()

    value, slope = ab.value_and_grad(ab.function(peaked, fastmath=fastmath))(x, 1e10)
    assert value == 2 * x.size // shape[-1] and np.isfinite(slope).all()
    assert not np.any(
        ab.function(lambda e, m: np.sqrt(e * e - m * m), fastmath=fastmath)(x, x.copy())
    )


def test_fastmath_keeps_nan_and_infinity():
    def f(x, y):
        return x * 0 + y, x - x, np.isnan(x * y + 1), x / y[0], x / y[1], y[2] / y

    x = np.resize([np.nan, np.inf, -np.inf, 0, 1, 5e-324, 1e308], 301)
    y = np.resize([0, 5e-324, 3, np.inf], 301)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ab.function(f, fastmath=True)(x, y), f(x, y))


def long_gradient(w, x):
    return ab.sum(ab.vmap(lambda t: ab.sum((w * t) ** 2))(x))


def nested_gradient(w, x):
    return ab.sum(ab.vmap(lambda row: long_gradient(w, row))(x.reshape(-1, 100)))


def gradient_of_long_rows(w, x):
    return ab.sum(ab.vmap(lambda row: long_gradient(w, row))(x.reshape(20, -1)))


@pytest.mark.parametrize("loss", [long_gradient, nested_gradient, gradient_of_long_rows])
@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("shape", [(), (3,), (200,)])
def test_long_float32_totals_are_as_accurate_as_sum(loss, is_known, shape):
    w, x = np.ones(shape, "float32"), np.full(200_000 if shape else 2_000_000, 100.1, "float32")
    specs = [ab.TensorSpec(a.shape if is_known else [None] * a.ndim, a.dtype) for a in (w, x)]
    gradient = ab.function(ab.grad(loss), input_signature=specs)
    for part in [x] if is_known else [x, x[:100], x[:0]]:
        np.testing.assert_allclose(gradient(w, part), 2 * np.sum(part.astype(float) ** 2) * w, 1e-5)


def test_the_reference_engines_totals_are_too():
    x = np.full(4000, 100.1, "float32")
    found = ab.grad(ab.function(long_gradient, engine="reference"))(np.float32(1), x)
    np.testing.assert_allclose(found, 2 * np.sum(x.astype(float) ** 2), 2e-6)
