import numpy as np
import pytest

from anabranch.arrays.einsum import einsum

CASES = {
    "ij,jk": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "...ij, ...jk -> ...ki": [(3, 1, 2, 3), (2, 3, 4)],
    "ij,kl,jk->il": [(2, 3), (4, 2), (3, 4)],
    "bi,bi,bi->b": [(2, 3), (1, 3), (2, 1)],
    "i,j,->ji": [(2,), (3,), ()],
}


def test_einsum_gives_what_numpy_gives(run):
    rng = np.random.default_rng(0)
    operands = [[rng.integers(-4, 5, shape) for shape in shapes] for shapes in CASES.values()]

    def results(einsum, operands):
        return [einsum(text, *each) for text, each in zip(CASES, operands, strict=True)]

    found = run(lambda operands: results(einsum, operands), operands)
    for text, x, expected in zip(CASES, found, results(np.einsum, operands), strict=True):
        np.testing.assert_array_equal(np.asarray(x), expected, text, strict=True)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("ij", "is for 1 operands"),
        ("i,jk", "do not fit rank 2"),
        ("ij,jk->ik", "one label has the sizes 3 and 2"),
        ("ij,kl->m", "no input has"),
        ("ij,kl->ii", "repeats a label"),
        ("...j,kl->j", "needs '...'"),
    ],
)
def test_einsum_names_what_is_wrong(text, problem):
    with pytest.raises(ValueError, match=problem):
        einsum(text, np.ones((2, 3)), np.ones((2, 3)))
