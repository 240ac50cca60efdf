import numpy as np
import pytest
from numpy.testing import assert_allclose

import anabranch as ab

pytestmark = pytest.mark.peers


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", before)


def halve(x):
    while x.sum() > 1:
        x /= 2
    return (x * x).sum()


def test_values_and_gradients_under_jit_and_vmap(jax, engine):
    f, x = ab.to_jax(ab.function(halve, engine=engine)), np.array([[1.0, 2], [0.25, 0.5], [9, 1]])
    scales = np.array([[4.0], [1], [16]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda x: 3 * f(x))))(x)
    assert_allclose(values, [3 * halve(row.copy()) for row in x])
    assert_allclose(gradients, 6 * x / scales**2)
    assert_allclose(jax.grad(lambda x: jax.vmap(f)(x).sum())(x), 2 * x / scales**2)
    assert_allclose(jax.jacrev(jax.grad(f))(x[0]), np.eye(2) / 8)
    assert isinstance(f(x[0]), jax.Array)
    assert x[0].tolist() == [1, 2]


def test_optax_fits_a_model_inside_jit(jax):
    optax = pytest.importorskip("optax")

    def decay(params, steps):
        path, level = np.zeros(8), params["start"]
        for at in range(steps):
            path[at] = level
            level = level * params["rate"]
        return path

    model, optimiser = ab.to_jax(decay), optax.adam(0.05)
    target = decay({"start": 2.0, "rate": 0.7}, 8)

    @jax.jit
    def step(params, state):
        gradient = jax.grad(lambda p: ((model(p, steps=8) - target) ** 2).sum())(params)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(params, updates), state

    params = {"start": np.float64(1), "rate": np.float64(0.5)}
    state = optimiser.init(params)
    for _ in range(300):
        params, state = step(params, state)
    assert_allclose([params["start"], params["rate"]], [2, 0.7], rtol=1e-3)


def test_structures_ints_and_static_arguments(jax):
    @ab.function(static_argnames="axis")
    def summary(x, power, axis, name):
        return {name: (x**power).sum(axis), "best": x.argmax(), "unused": np.sqrt(x - 1)}

    f, x = ab.to_jax(summary), np.arange(1.0, 7).reshape(2, 3)
    found = jax.jit(lambda x, power: f(x, power, 1, "total"))(x, 2)
    assert (found["total"].tolist(), found["best"]) == ([14, 77], 5)
    assert_allclose(jax.grad(lambda x: f(x, 2, axis=0, name="t")["t"].sum())(x), 2 * x)


def test_results_take_the_precision_that_jax_is_set_to(jax):
    jax.config.update("jax_enable_x64", False)
    weights = np.array([1.0, 2])
    value, gradient = jax.value_and_grad(ab.to_jax(lambda x: x @ weights))(jax.numpy.ones(2))
    assert (value, value.dtype, gradient.tolist()) == (3, np.float32, [1, 2])


def test_a_pullback_sees_what_its_call_captured(jax):
    weights, scale = np.array([1.0, 2]), ab.Variable(np.float64(1))
    f = ab.to_jax(lambda x: x @ weights * scale)
    _, pull = jax.vjp(f, np.ones(2))
    weights *= 10
    scale.assign(2.0)
    assert pull(1.0)[0].tolist() == [1, 2]
    assert f(np.ones(2)) == 60
    scale.assign(3.0)
    assert f(np.ones(2)) == 90


def test_what_jax_cannot_hold_is_refused(jax):
    count, seen, rng = ab.Variable(0), np.zeros(2), np.random.default_rng(0)
    for fn, reason in [
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: count.assign_add(1) * x, "changes a Variable"),
        (lambda x: np.add(seen, x, out=seen), "captures"),
        (lambda x: x * rng.normal(), "random"),
    ]:
        with pytest.raises(ab.UnsupportedError, match=reason):
            jax.jit(ab.to_jax(fn))(np.ones(2))
