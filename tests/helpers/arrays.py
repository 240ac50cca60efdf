"""Comparing tensors with NumPy's arrays."""

import warnings

import numpy as np

import anabranch as ab


def assert_same(found, expected, note="", tolerance=None):
    """Equal dtypes, shapes and values. Floats may differ by rounding."""
    if isinstance(expected, tuple):
        assert len(found) == len(expected), note
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, note, tolerance)
        return
    assert isinstance(found, ab.Tensor), note
    assert_close(found, expected, note, tolerance=tolerance)


def assert_close(found, expected, note="", ulps=64, floor=1.0, tolerance=None):
    """Floats may differ by `ulps`, or a relative `tolerance`, of their size or a larger `floor`."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.kind in "fc":
        error = tolerance or ulps * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, error, error * floor, err_msg=note)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=note)


def evaluate(source, xp, inputs):
    return eval(source, {"xp": xp, "np": np, **inputs})


def assert_like_numpy(run, sources, tolerance=None, **inputs):
    """Runs every expression, one a line, in one program, and again with NumPy as `xp`.

    `ours => theirs` gives NumPy its own expression.
    """
    lines = sources.strip().splitlines() if isinstance(sources, str) else sources
    pairs = [(line.split("=>")[0].strip(), line.split("=>")[-1].strip()) for line in lines]
    results = run(lambda inputs: [evaluate(ours, ab, inputs) for ours, _ in pairs], inputs)
    with warnings.catch_warnings(action="ignore"):
        for result, (ours, theirs) in zip(results, pairs, strict=True):
            assert_same(result, evaluate(theirs, np, inputs), ours, tolerance)
