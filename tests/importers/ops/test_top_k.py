"""`top_k` narrows long lines down by blocks, which must not change who wins a tie."""

import numpy as np

import anabranch as ab


def test_top_k_of_long_lines_agrees_with_a_stable_sort(engine):
    random = np.random.default_rng(0)
    floats = random.normal(size=(4, 3301))
    floats[1] = np.round(floats[1])
    floats[2, [3300, 17]] = np.nan
    floats[3, :-2] = -np.inf
    for x in (floats, random.integers(-128, -126, (2, 200), np.int8), floats[:1] > 3):
        values, indices = ab.function(lambda x: ab.top_k(x.T, 3, axis=0), engine=engine)(x)
        keys = np.nan_to_num(x.astype(float), nan=np.inf, neginf=-np.inf)
        expected = np.argsort(-keys, kind="stable")[:, :3]
        np.testing.assert_array_equal(indices.T, expected)
        np.testing.assert_array_equal(values.T, np.take_along_axis(x, expected, 1))
