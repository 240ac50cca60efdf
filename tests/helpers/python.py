"""Comparing a compiled function with the same function run by Python."""

import contextlib
import copy
import io
import random

import numpy as np
import pytest

import anabranch as ab


def flattened(value):
    """Its structure and its numbers, in one list."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        return [np.asarray(value)]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, dict):
        return [type(value), *flattened(list(value.items()))]
    if isinstance(value, list | tuple):
        return [type(value), len(value), *(leaf for item in value for leaf in flattened(item))]
    is_plain = (
        type(value).__module__.startswith(("capture", "test_")) and type(value.__class__) is type
    )
    return [type(value), *flattened(vars(value))] if is_plain else [value]


def _two_calls(fn, arguments):
    arguments, seen = copy.deepcopy(arguments), []
    np.random.seed(0)
    random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for _ in range(2):
            seen += copy.deepcopy(flattened([fn(*arguments), arguments]))
    return [*seen, printed.getvalue()]


def assert_like_python(fn, *arguments, engine):
    """It returns, changes and prints the same, on two calls in a row."""
    found = _two_calls(ab.function(fn, engine=engine), arguments)
    for ours, theirs in zip(found, _two_calls(fn, arguments), strict=True):
        if isinstance(theirs, np.ndarray):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-13)
        else:
            assert ours == theirs


def assert_slope_agrees(fn, x, *rest, engine):
    """`ab.grad` agrees with central differences of the plain function, and leaves `x` alone."""
    x, step = np.array(x, float), 1e-6
    expected, given = np.empty_like(x), x.copy()
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        above, below = (fn(x + each, *copy.deepcopy(rest)) for each in (nudge, -nudge))
        expected[index] = (above - below) / (2 * step)
    found = ab.grad(ab.function(fn, engine=engine))(given, *rest)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5 * np.abs(expected).max())
    np.testing.assert_array_equal(given, x)


class Cases(list):
    """`@cases.of(*arguments)` lists a function, for `parametrize(("fn", "arguments"), cases)`."""

    def of(self, *arguments):
        def register(fn):
            self.append(pytest.param(fn, arguments, id=f"{fn.__name__}-{len(self)}"))
            return fn

        return register
