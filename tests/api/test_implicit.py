"""`ab.implicit` gives a root the derivative of the exact root, however it was found."""

import numpy as np
import pytest
import scipy.optimize

import anabranch as ab
from helpers.derivatives import check_derivatives


def cubic_root(y):
    def halve(low, high):
        middle = (low + high) / 2
        is_low = middle**3 + middle < y
        return ab.where(is_low, middle, low), ab.where(is_low, high, middle)

    low, _ = ab.while_loop(lambda low, high: high - low > 1e-14, halve, (0.0, 5.0))
    return ab.implicit(lambda x: x**3 + x - y, low)


def test_a_bisection_has_derivatives_of_every_order(compiled):
    f = compiled(cubic_root)
    found = ab.vmap(ab.grad(f))(np.array([10.0, 2.0])), ab.hessian(f)(10.0)
    np.testing.assert_allclose([*found[0], found[1]], [1 / 13, 1 / 4, -12 / 13**3])
    assert float(ab.grad(ab.grad(ab.grad(f)))(10.0)) == pytest.approx(3 * 144 / 13**5 - 6 / 13**4)
    assert float(cubic_root(10.0)) == pytest.approx(2)


def equations(v, s, w, xp):
    return v + 0.3 * xp.tanh(w @ v) - s, s**3 + s - xp.sum(w * w) - v[0]


def exact(w):
    def flat(x):
        return np.hstack(equations(x[:2], x[2], w, np))

    x = scipy.optimize.root(flat, np.ones(3), tol=1e-15).x
    return x[:2], x[2]


@pytest.mark.parametrize(("engine", "order"), [("reference", 2), ("native", 1)])
def test_a_structure_that_a_callback_found(engine, order):
    def f(w):
        specs = ab.TensorSpec((2,), ab.float64), ab.TensorSpec((), ab.float64)
        return ab.implicit(lambda x: equations(*x, w, ab), ab.callback(exact, w, result=specs))

    check_derivatives(f, [[[0.5, -1.0], [0.3, 0.8]]], engine, order=order, oracle=exact)


def test_sizes_may_be_unknown_and_a_loop_may_hold_it():
    def f(y):
        def step(i, y):
            return ab.implicit(lambda x: x * x - y - i, ab.sqrt(y + i))

        return ab.fori_loop(0, 2, step, y)

    check_derivatives(f, [[2.0, 3.0]], "reference", order=1, any_size=True)


def test_mistakes_are_named():
    total = ab.Variable(0.0)
    for residual, x, message in [
        (lambda x: x, 1, "x of ab.implicit must hold floats, found int64"),
        (ab.sum, np.ones(2), "x has 2 elements, but the residual has 1"),
        (total.assign_add, 1.0, "cannot write"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ab.function(lambda x, residual=residual: ab.implicit(residual, x))(x)
