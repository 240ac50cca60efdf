"""Complex matrices, against NumPy, SciPy and finite differences."""

import numpy as np
import pytest
import scipy.linalg as la

import anabranch as ab

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


def positive(a):
    return a @ a.conj().T


CALLS = {
    "solve": lambda a: (np.linalg.solve(a[:, :3], a[:, 3]), la.solve(a[:, 1:], a, assume_a="her")),
    "det": lambda a: np.linalg.slogdet(a[:, 1:]),
    "cholesky": lambda a: (np.linalg.cholesky(positive(a)), la.cholesky(positive(a))),
    "positive": lambda a: la.solve(positive(a), a, assume_a="pos"),
    "lu": lambda a: la.lu_solve(la.lu_factor(a[:, :3]), a, 2),
    "triangular": lambda a: la.solve_triangular(a[:, :3], a[:, 3], "C"),
    "banded": lambda a: la.solve_banded((1, 1), a, a[0]),
    "qr": lambda a: (np.linalg.qr(a), np.linalg.qr(a.T, "complete")),
    "eigh": lambda a: (np.linalg.eigh(a[:, :3]), np.linalg.eigh(a[:, 1:], "U")),
    "scipy's eigh": lambda a: (la.eigh(a[:, :3]), la.eigvalsh(a[:, 1:], positive(a), lower=False)),
    "eig": lambda a: (np.linalg.eig(a[:, :3]), np.linalg.eigvals(a[:, 1:])),
    "svd": lambda a: (np.linalg.svd(a, False), np.linalg.svd(a.T, False)),
    "lstsq": lambda a: np.linalg.lstsq(a[1:].T, a[0])[:2],
    "expm": lambda a: la.expm(a[:2, :2]),
}
A, DIRECTION = normal(3, 4), normal(3, 4)


def assert_near(found, expected, tolerance=1e-11):
    for x, y in zip(ab.tree.leaves(found), ab.tree.leaves(expected), strict=True):
        assert x.dtype == y.dtype
        np.testing.assert_allclose(x, y, tolerance, tolerance)


def signed_like(x, near):
    """On some processors, LAPACK flips a vector's sign between two matrices that nearly agree."""
    return np.where(np.sum(x * near.conj(), axis=0).real < 0, -x, x) if np.ndim(x) == 2 else x


@pytest.mark.parametrize("name", CALLS)
def test_values_and_both_modes_of_differentiation(name):
    """The vectors have LAPACK's phases, and the derivatives follow those."""
    fn, step = CALLS[name], 1e-6

    @ab.function(engine="reference")
    def derivatives(a):
        values, tangents = ab.jvp(fn, (a,), (DIRECTION,))
        return values, tangents, ab.vjp(fn, a)[1](tangents)[0]

    values, tangents, pulled = derivatives(A)
    assert_near(values, fn(A))
    ahead, behind = (ab.tree.map(signed_like, fn(A + h * DIRECTION), fn(A)) for h in (step, -step))
    assert_near(tangents, ab.tree.map(lambda x, y: (x - y) / (2 * step), ahead, behind), 1e-6)
    size = sum(np.vdot(each, each).real for each in ab.tree.leaves(tangents))
    assert np.vdot(pulled, DIRECTION).real == pytest.approx(size, 1e-9)


def test_native_code_calls_lapack_in_both_precisions():
    def factor(a, b):
        return la.solve(a[0], a[1]), np.linalg.eigvalsh(a), la.svdvals(b), la.qr(b)

    a, b = normal(2, 20, 20), normal(5, 3).astype(np.complex64)
    assert_near(ab.function(factor)(a, b), factor(a, b), 1e-5)


def test_the_standards_eig_is_complex_for_a_real_matrix():
    turn = np.array([[0.0, -2], [2, 0]], np.float32)
    values, vectors = ab.linalg.eig(turn)
    assert_near(turn @ vectors, vectors * values, 1e-6)
    assert_near(np.sort(ab.linalg.eigvals(turn).imag), np.float32([-2, 2]), 1e-6)
