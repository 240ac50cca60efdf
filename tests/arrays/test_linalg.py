import numpy as np
import pytest
import scipy.linalg

import anabranch as ab
from anabranch import linalg
from helpers.arrays import assert_like_numpy, assert_same

RNG = np.random.default_rng(1)
GENERAL = RNG.normal(size=(2, 4, 4))
DEFINITE = GENERAL @ GENERAL.mT + np.eye(4)
RIGHT = RNG.normal(size=(3, 1, 4, 2))
A = np.array([[2, 0, 1, 2], [3, 6, 0, 1], [4, 7, 9, 0], [5, 8, 10, 11]], np.float32)
B = np.array([[16, 24, 8, 12], [24, 61, 82, 48], [8, 82, 456, 106], [12, 48, 106, 62]], np.float32)
AA = np.stack([A, B])


def test_solvers_agree_with_numpy(run):
    sources = """
    xp.linalg.cholesky(s + xp.triu(s * np.nan, k=1)) => np.linalg.cholesky(s)
    xp.linalg.solve(a, b)
    xp.linalg.det(a)
    xp.linalg.triangular_solve(a, b, False, True) => np.linalg.solve(np.triu(a).mT, b)
    """
    assert_like_numpy(run, sources, 1e-11, a=GENERAL, s=DEFINITE, b=RIGHT)


@pytest.mark.parametrize("size", [1, 2, 5, 7])
def test_one_small_matrix_is_pivoted_too(jit, size):
    a = np.random.default_rng(size).normal(size=(size, size))
    a[0, 0] *= size == 1
    sources = """
    xp.linalg.cholesky(s + xp.triu(s * np.nan, k=1)) => np.linalg.cholesky(s)
    xp.linalg.solve(a, s[0])
    xp.linalg.solve(a, xp.stack([s, a])[..., :2])
    xp.linalg.triangular_solve(s, a[0], False) => np.linalg.solve(np.triu(s), a[0])
    """
    assert_like_numpy(lambda fn, x: jit(fn)(x), sources, 1e-10, a=a, s=a @ a.T + np.eye(size))


def test_other_forms_of_the_solvers_agree_with_numpy(jit):
    sources = """
    xp.linalg.cholesky(s[0], upper=True)
    xp.linalg.solve(a, b[0, 0, :, 0])
    xp.linalg.inv(s[0].astype(xp.float32))
    xp.linalg.det(a[:, :0, :0])
    xp.linalg.slogdet(a)
    xp.linalg.triangular_solve(s, b) => np.linalg.solve(np.tril(s), b)
    """
    assert_like_numpy(lambda fn, x: jit(fn)(x), sources, 1e-5, a=GENERAL, s=DEFINITE, b=RIGHT)


def test_diagonals_and_norms_agree_with_numpy(run):
    sources = """
    xp.linalg.diagonal(b, offset=-1)
    xp.linalg.diagonal(a, offset=5)
    xp.linalg.trace(a, offset=1)
    xp.linalg.outer(a[0, 0], b[0, 0, 0])
    xp.linalg.cross(a[:, :3], a[0, 1:], axis=-2)
    xp.linalg.matrix_power(a, 0)
    xp.linalg.matrix_power(a, 5)
    xp.linalg.vector_norm(a)
    xp.linalg.matrix_norm(b, keepdims=True)
    xp.linalg.norm(a, 1, (2, 0), True)
    """.strip().splitlines()
    sources += [
        f"xp.linalg.vector_norm(a, axis=1, ord={n})" for n in (0, 1, 3, "np.inf", "-np.inf")
    ]
    sources += [f"xp.linalg.matrix_norm(b, ord={n})" for n in (1, -1, "np.inf", "-np.inf")]
    assert_like_numpy(run, sources, 1e-12, a=GENERAL, b=RIGHT)


def test_lu_has_the_factors_and_pivots_of_scipy(jit):
    def factor(a, b):
        square, wide, tall = (linalg.lu_factor(x) for x in (a, a[:2], a[:, :2]))
        return square, wide, tall, linalg.lu_solve(square, b), linalg.matrix_power(a, -2)

    a, b = GENERAL[0], RIGHT[0, 0]
    *factored, solution, power = jit(factor)(a, b)
    for found, matrix in zip(factored, (a, a[:2], a[:, :2]), strict=True):
        lu, pivots = scipy.linalg.lu_factor(matrix)
        assert_same(found, (lu, pivots.astype(np.int64)))
    assert_same(
        (solution, power), (np.linalg.solve(a, b), np.linalg.matrix_power(a, -2)), "", 1e-11
    )


def test_a_bad_matrix_spoils_only_its_own_result(jit):
    def factor(x):
        return linalg.cholesky(x), linalg.inv(x), linalg.det(x)

    x = np.array([[[4.0, 2], [2, 2]], [[1, 2], [2, 1]], [[0, 1], [0, 2]]])
    lower, inverse, determinant = map(np.asarray, jit(factor)(x))
    np.testing.assert_allclose(lower[0], [[2, 0], [1, 1]])
    assert np.isnan(lower[1]).any()
    assert np.isfinite(inverse).all(axis=(1, 2)).tolist() == [True, True, False]
    np.testing.assert_allclose(determinant, [4, -3, 0])


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (linalg.cholesky, DEFINITE),
        (lambda a: linalg.solve(a, RIGHT[0]), GENERAL),
        (lambda a: linalg.solve(linalg.cholesky(a @ a.T) + 2 * a, a[0]), GENERAL[0]),
        (lambda a: linalg.slogdet(a).logabsdet, GENERAL),
        (linalg.det, np.array([[[0.0, 1, 3], [0, 2, 1], [0, 5, 4]], GENERAL[0, :3, :3]])),
    ],
    ids=["cholesky", "solve", "one-small-matrix", "slogdet", "det-of-a-singular-matrix"],
)
def test_gradients_match_finite_differences(engine, fn, x):
    def loss(x):
        return ab.sum(ab.sin(fn(x)))

    direction = np.random.default_rng(2).normal(size=x.shape)
    slope = float(loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    gradient = ab.function(ab.grad(loss), engine=engine)(x)
    assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-6)


def test_the_program_does_not_grow_with_the_matrix():
    def factor(x):
        return linalg.cholesky(x), linalg.inv(x)

    small, large = (
        str(ab.function(factor).trace(ab.TensorSpec((n, n), float))) for n in (400, 4000)
    )
    assert small.count("\n") == large.count("\n")


def test_slices_in_minor_dimensions(run):
    def scenarios(a, aa, zero, one, two):
        row = linalg.dynamic_slice_in_minor_dims(aa, [one, zero], [1, 4])
        weights = np.array([[[9, 1, 0, 0]], [[2, 4, 0, 0]]], np.float32)
        patch = np.array([[9, 1, -10]], np.float32)
        return {
            "lookup-2d": linalg.dynamic_slice_in_minor_dims(
                ab.arange(1, 13).reshape(3, 4), [two, one], [1, 1]
            ),
            "lookup-3d": row,
            "slice-update": linalg.dynamic_update_slice_in_minor_dims(a, patch, [two, one])[2],
            "row-batch-dot": linalg.batch_dot(row, weights, transpose_y=True),
            "static": linalg.slice_in_minor_dims(aa, [2], [3])[1],
            "static-update": linalg.update_slice(a, patch, [2, 1])[2],
            "minor-update": linalg.update_slice_in_minor_dims(aa, row, [3, 0])[:, 3],
            "transpose": linalg.transpose_in_minor_dims(aa)[0, 0],
            "no-depth": linalg.batch_dot(aa[:, :0, :1], aa[:, :0, :1], transpose_x=True),
        }

    found = run(scenarios, A, AA, *np.arange(3, dtype=np.int32))
    assert {name: value.tolist() for name, value in found.items()} == {
        "lookup-2d": [[10]],
        "lookup-3d": [[[3, 6, 0, 1]], [[24, 61, 82, 48]]],
        "slice-update": [4, 9, 1, -10],
        "row-batch-dot": [[[33]], [[292]]],
        "static": [[8], [82], [456], [106]],
        "static-update": [4, 9, 1, -10],
        "minor-update": [[3, 6, 0, 1], [24, 61, 82, 48]],
        "transpose": [2, 3, 4, 5],
        "no-depth": [[[0]], [[0]]],
    }


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: linalg.batch_dot(AA, AA[:1]), "equal batch dimensions"),
        (lambda: linalg.batch_dot(AA, A), "one rank"),
        (lambda: linalg.dynamic_slice_in_minor_dims(A, [0], [1, 1]), "equally long"),
        (lambda: linalg.dynamic_slice_in_minor_dims(A, [0] * 3, [1] * 3), "3 minor dimensions"),
        (lambda: linalg.slice_in_minor_dims(A, [1], [5]), "from 1 to 5"),
        (lambda: linalg.update_slice(A, A, [0]), "needs 2 starts"),
        (lambda: linalg.cholesky(A[:3]), "square"),
        (lambda: linalg.solve(A, A[:1]), "1 right-hand rows"),
    ],
)
def test_wrong_shapes_are_refused(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()
