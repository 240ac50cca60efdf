"""Code that computes with a size gets the size, also when it is known only at run time."""

import numpy as np
import pytest

import anabranch as ab


def nothing_kept(x):
    kept = x[x > 9]
    if kept.shape[0] == 0:
        return -1.0
    return kept.sum()


def through_names(x):
    rows, columns = x[x > 0][:, None].shape
    n = x[x > 2].shape[0]
    return x[rows:].sum() + columns, x[:n].sum(), 1 if n else 0


def by_size(x):
    trips = 0
    while x.size > 0:
        x, trips = x[x < x.max()], trips + 1
    return trips, 1 if x.size else 0


def over_a_range(x):
    total = 0.0
    for i in range(x.shape[0]):
        total += i * x[i] / x.shape[-1]
    return total


def as_an_argument(x):
    small = x[x < 1]
    return np.clip(x, 0, x.shape[0]).sum(), x[small.shape[0]], min(x.shape[0], 3)


@pytest.mark.parametrize("fn", [nothing_kept, through_names, by_size, over_a_range, as_an_argument])
def test_it_gives_what_numpy_gives(fn, engine):
    compiled = ab.function(fn, engine=engine, input_signature=[ab.TensorSpec((None,), float)])
    for x in np.array([3.0, -1.0, 4.0, 1.0, 1.0]), np.array([12.0, 0.0]):
        np.testing.assert_allclose(np.array(compiled(x)), fn(x))


def test_code_that_asks_still_finds_none():
    seen = []

    def inspect_sizes(x):
        n = x.shape[0]
        seen.extend([x.shape, x.shape[0], x.shape[0] is None, 0 if n is None else n + 1])
        seen.append(x.shape[0])
        seen.append(isinstance(x.shape[0], int))

    ab.function(inspect_sizes).trace(ab.TensorSpec((None,), float))
    assert seen == [(None,), None, True, 0, None, False]
