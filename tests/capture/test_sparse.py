"""Products with `scipy.sparse` matrices."""

import numpy as np
import pytest
import scipy.sparse

import anabranch as ab

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(5, 4)) * (RNG.random((5, 4)) < 0.6) * [[0], [1], [0], [1], [0]]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_products_on_either_side_read_the_matrix_on_each_call(engine, form):
    def products(a, x, y):
        return a @ x, a @ x[:, 0], y @ a, y[0] @ a, a.T @ y[0], a.dot(x)

    compiled, a = ab.function(products, engine=engine), scipy.sparse.coo_array(DENSE).asformat(form)
    x, y = RNG.normal(size=(4, 2)), RNG.normal(size=(3, 5))
    for _ in range(2):
        for found, expected in zip(compiled(a, x, y), products(a, x, y), strict=True):
            np.testing.assert_allclose(found, expected, 1e-13)
        a.data += 1


def test_another_matrix_is_seen_also_where_one_was_passed_twice():
    def products(a, b, x):
        return a @ x - 2 * (b @ x) + b.sum() + (a is b)

    compiled, x = ab.function(products, engine="reference"), RNG.normal(size=4)
    a, b = scipy.sparse.csr_array(DENSE), scipy.sparse.csr_array(DENSE[::-1] * 3)
    for pair in (a, a), (a, b), (b, b), (b, a), (b, b * 2):
        np.testing.assert_allclose(compiled(*pair, x), products(*pair, x))

    seen = []
    hand_on = ab.function(lambda a, x: (seen.append(a), a @ x, a)[1:], engine="reference")
    for each in a, b, a:
        y, same = hand_on(each, x)
        assert same is each and seen.pop() is each
        np.testing.assert_allclose(y, each @ x)


def test_the_older_classes_and_the_gradient():
    a, x = scipy.sparse.csr_matrix(DENSE), RNG.normal(size=4)
    found = ab.grad(lambda x: np.sum((a * x) ** 2))(x)
    np.testing.assert_allclose(found, 2 * DENSE.T @ DENSE @ x)


def test_misfits_and_other_forms():
    product = ab.function(lambda a, x: a @ x, engine="reference")
    with pytest.raises(ValueError, match="sizes 5 and 4"):
        product(scipy.sparse.csr_array(DENSE), np.ones(5))
    with pytest.raises(ab.UnsupportedError, match="tocsr"):
        product(scipy.sparse.lil_array(DENSE), np.ones(4))
