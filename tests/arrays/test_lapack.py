"""What LAPACK computes: large matrices, second derivatives, and the edges of the decompositions."""

import numpy as np
import pytest
import scipy.linalg

import anabranch as ab
from anabranch import linalg
from anabranch.arrays.linalg import factoring
from anabranch.arrays.numpy.table import implementation_of
from anabranch.backends.llvm.passes import prepare
from anabranch.backends.llvm.targets.target import host
from fuzz.memory import guarded_heap
from helpers.arrays import assert_like_numpy
from helpers.derivatives import check_derivatives
from helpers.exports import assert_agrees
from helpers.passes import names, only

RNG = np.random.default_rng(2)
GENERAL, RIGHT = RNG.normal(size=(2, 70, 70)), RNG.normal(size=(2, 70, 3))
DEFINITE = GENERAL @ GENERAL.mT + np.eye(70)
SQUARE, TALL = RNG.normal(size=(3, 3)), RNG.normal(size=(5, 3))


@pytest.fixture
def _all_large(monkeypatch):
    monkeypatch.setattr(factoring, "_MOST_INLINE_ROWS", 0)


def test_every_array_that_lapack_writes_lives_until_the_call():
    a, b = GENERAL[0, :30], RIGHT[0, :30]
    with guarded_heap():
        found = ab.function(lambda a, b: ab.linalg.lstsq(a, b)[0])(a, b)
    np.testing.assert_allclose(found, np.linalg.lstsq(a, b)[0], atol=1e-10)


def test_large_matrices_agree_with_numpy(compiled):
    sources = """
    xp.linalg.cholesky(s + xp.triu(s * np.nan, k=1)) => np.linalg.cholesky(s)
    xp.linalg.solve(a[0], b)
    xp.linalg.slogdet(a[0])
    xp.linalg.triangular_solve(s[0], b[0], False, True) => np.linalg.solve(np.triu(s[0]).T, b[0])
    xp.linalg.lu_solve(xp.linalg.lu_factor(a[0]), b[0, :, 0]) => np.linalg.solve(a[0], b[0, :, 0])
    xp.linalg.qr(a[0, :, :40], mode="complete")
    xp.linalg.eigh(s[0])
    xp.linalg.svd(a[0, :30])
    xp.linalg.lstsq(a[0, :30], b[0, :30])[0]
    """
    assert_like_numpy(lambda f, x: compiled(f)(x), sources, 1e-8, a=GENERAL, s=DEFINITE, b=RIGHT)


def test_empty_and_bad_matrices(compiled):
    def f(empty, bad):
        spoilt = linalg.svdvals(bad), linalg.pinv(bad), linalg.lstsq(bad, bad).x, linalg.expm(bad)
        return linalg.qr(empty, mode="complete").Q, linalg.svd(empty).U, linalg.pinv(empty), spoilt

    q, u, inverse, spoilt = compiled(f)(np.zeros((2, 0)), np.array([[1, np.inf], [0, 1]]))
    assert q.tolist() == u.tolist() == [[1, 0], [0, 1]] and inverse.shape == (0, 2)
    assert all(np.isnan(np.asarray(x)).any() for x in spoilt)


def test_singular_matrices_raise_though_the_result_is_unused(compiled):
    f = compiled(lambda a: [implementation_of(np.linalg.inv)(a), None][1])
    f(np.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        f(np.arange(1.0, 10).reshape(3, 3))


SMOOTH = {
    "cholesky": (lambda a: linalg.cholesky(a + 4 * np.eye(3), upper=True), SQUARE),
    "solve": (lambda a: linalg.solve(a, a[0] ** 2), SQUARE),
    "det": (linalg.det, SQUARE),
    "qr": (lambda a: linalg.qr(a, mode="complete"), TALL),
    "eigh": (linalg.eigh, SQUARE),
    "svd": (lambda a: linalg.svd(a[:4].T), TALL),
    "lstsq": (lambda a: linalg.lstsq(a[:, :2], a[:, 2]).x, TALL),
}


@pytest.mark.usefixtures("_all_large")
@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives(name):
    check_derivatives(SMOOTH[name][0], SMOOTH[name][1:], "reference")


def test_derivatives_in_native_code_for_any_size():
    def f(a):
        return linalg.solve(linalg.cholesky(a.T @ a), linalg.qr(a).R), linalg.pinv(a, rtol=0.6)

    check_derivatives(f, [TALL], "native", order=1, any_size=True)


@pytest.mark.usefixtures("_all_large")
def test_derivatives_where_values_repeat_or_vanish(compiled):
    def gradient(f, x):
        return np.asarray(ab.grad(compiled(f))(x))

    repeated = np.diag([1.0, 3, 3])
    found = gradient(lambda a: ab.sum(linalg.eigh(a).eigenvalues ** 2), repeated)
    np.testing.assert_allclose(found, 2 * repeated)
    found = gradient(lambda a: linalg.eigh(a).eigenvectors[1, 0], repeated)
    np.testing.assert_allclose(found, [[0, 0, 0], [-0.5, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(
        gradient(lambda a: linalg.pinv(a)[0, 1], np.eye(2)), [[0, -1], [0, 0]]
    )
    np.testing.assert_allclose(
        gradient(linalg.det, np.array([[0.0, 1], [0, 2]])), [[2, 0], [-1, 0]]
    )
    assert not gradient(lambda x: linalg.norm(x) + linalg.norm(x, 3), np.zeros(2)).any()
    with pytest.raises(ab.UnsupportedError, match="full_matrices=False"):
        gradient(lambda a: ab.sum(linalg.svd(a).U), TALL)


def test_the_exponential_of_hard_matrices():
    hard = [[[1, 1e8], [0, -1]], [[-49, 24], [-64, 31]], [[0, 0], [0, 0]], [[50, -50], [50, -50.0]]]
    np.testing.assert_allclose(linalg.expm(hard), scipy.linalg.expm(np.array(hard)), 1e-11)


def test_a_loop_factors_a_fixed_matrix_once():
    f = ab.function(lambda a, x, n: ab.fori_loop(0, n, lambda _, x: linalg.solve(a, x), x))
    program = prepare(f.trace(GENERAL[0], RIGHT[0], 3)._region, host())
    assert names(only(program, "loop").regions[0]).count("external") == 1
    assert names(program).count("external") == 2


@pytest.mark.peers
@pytest.mark.usefixtures("_all_large")
def test_solvers_are_exported_without_lapack(tmp_path):
    f = ab.grad(lambda a: ab.sum(linalg.solve(a, linalg.cholesky(a @ a.T))))
    assert_agrees("onnx", f, (SQUARE,))
    with pytest.raises(ab.UnsupportedError, match="eigh runs only in this process"):
        ab.export(ab.function(linalg.eigvalsh).trace(SQUARE), tmp_path / "f.onnx")
