"""Generated arrays, against the standard's own strict implementation."""

import inspect
import warnings

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import array_api

import anabranch as ab
from support.arrays import assert_same

xps = array_api.make_strategies_namespace(ab, api_version="2021.12")
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
LEFT_OUT = {"complex128", "complex64", "fft", "Device", "__version__"}
DECOMPOSITIONS = {"eigh", "eigvalsh", "matrix_rank", "pinv", "qr", "svd", "svdvals"}


@pytest.mark.parametrize(("ours", "theirs"), [(ab, strict), (ab.linalg, strict.linalg)])
def test_every_function_of_the_standard_takes_the_standard_keywords(ours, theirs):
    for name in set(theirs.__all__) - LEFT_OUT - DECOMPOSITIONS:
        if "strict" in name.lower():
            continue
        function = getattr(ours, name)
        if inspect.isfunction(getattr(theirs, name)):
            wanted = inspect.signature(getattr(theirs, name)).parameters.values()
            keywords = {
                p.name for p in wanted if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
            }
            assert keywords <= set(inspect.signature(function).parameters), name


def assert_like_strict(name, *tensors, **options):
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(strict, name)(*(strict.asarray(np.array(x)) for x in tensors), **options)
    found = getattr(ab, name)(*tensors, **options)
    assert_same(found, ab.tree.map(np.from_dlpack, expected), f"{name} {options}")


@quick
@given(st.data())
def test_binary_functions(data):
    dtypes = data.draw(st.sampled_from([xps.floating_dtypes(), xps.integer_dtypes()]))
    shapes = data.draw(xps.mutually_broadcastable_shapes(2, min_side=0, max_side=3)).input_shapes
    x, y = (data.draw(xps.arrays(dtypes, shape)) for shape in shapes)
    for name in [
        "add",
        "subtract",
        "multiply",
        "maximum",
        "minimum",
        "equal",
        "less",
        "greater_equal",
    ]:
        assert_like_strict(name, x, y)


@quick
@given(st.data())
def test_functions_along_an_axis(data):
    shapes = xps.array_shapes(min_side=0, max_side=3)
    x = data.draw(
        xps.arrays(xps.numeric_dtypes(), shapes, elements={"min_value": 0, "max_value": 9})
    )
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    keepdims, descending = data.draw(st.booleans()), data.draw(st.booleans())
    extremes = ["max", "min", "argmax", "argmin"] if x.shape[axis] else []
    for name in ["sum", "prod", "all", "any", "count_nonzero", *extremes]:
        assert_like_strict(name, x, axis=axis, keepdims=keepdims)
    for name in ["cumulative_sum", "cumulative_prod", "flip", "unstack", "expand_dims", "diff"]:
        assert_like_strict(name, x, axis=axis)
    for name in "sort", "argsort":
        assert_like_strict(name, x, axis=axis, descending=descending)
    assert_like_strict("roll", x, shift=data.draw(st.integers(-9, 9)), axis=axis)
    assert_like_strict("nonzero", x)
    assert_like_strict("unique_all", x)


@quick
@given(st.data())
def test_indexing(data):
    x = data.draw(xps.arrays(xps.scalar_dtypes(), xps.array_shapes(min_side=0, max_side=3)))
    key = data.draw(xps.indices(x.shape, allow_newaxis=True))
    assert_same(x[key], np.from_dlpack(strict.asarray(np.array(x))[key]))
