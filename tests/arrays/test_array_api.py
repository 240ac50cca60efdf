"""Generated arrays, against the standard's own strict implementation."""

import inspect
import warnings
from operator import attrgetter

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import array_api

import anabranch as ab
from helpers.arrays import assert_same
from helpers.effort import EFFORT

xps = array_api.make_strategies_namespace(ab, api_version="2021.12")
quick = settings(max_examples=40 * EFFORT, deadline=None, derandomize=True, database=None)
LEFT_OUT = {"Device", "__version__"}
DECOMPOSITIONS = {"eigh", "eigvalsh", "matrix_rank", "pinv", "qr", "svd", "svdvals"}


@pytest.mark.parametrize(
    ("ours", "theirs"), [(ab, strict), (ab.linalg, strict.linalg), (ab.fft, strict.fft)]
)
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


def standard(name, *arguments, **options):
    def convert(x):
        return strict.asarray(np.array(x)) if isinstance(x, ab.Tensor) else x

    with warnings.catch_warnings(action="ignore"):
        result = attrgetter(name)(strict)(*ab.tree.map(convert, arguments), **options)
    result = ab.tree.map(np.from_dlpack, result)
    return tuple(result) if isinstance(result, list) else result


def assert_like_strict(name, *arguments, **options):
    found = attrgetter(name)(ab)(*arguments, **options)
    assert_same(found, standard(name, *arguments, **options), f"{name} {options}")


def elementwise(*parameters):
    functions = inspect.getmembers(strict._elementwise_functions, inspect.isfunction)
    return [
        name
        for name, function in functions
        if name in strict.__all__ and tuple(inspect.signature(function).parameters) == parameters
    ]


def assert_like_strict_where_defined(names, *tensors):
    """The standard says which dtypes a function takes, and its implementation refuses the rest."""
    for name in names:
        try:
            expected = standard(name, *tensors)
        except (TypeError, ValueError):
            continue
        assert_same(getattr(ab, name)(*tensors), expected, name)


FAMILIES = st.sampled_from([xps.floating_dtypes(), xps.integer_dtypes(), xps.boolean_dtypes()])
MATRICES = xps.array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=3)
UNARY, BINARY = elementwise("x"), elementwise("x1", "x2")


@quick
@given(
    FAMILIES.flatmap(lambda dtypes: xps.arrays(dtypes, xps.array_shapes(min_side=0, max_side=3)))
)
def test_unary_functions(x):
    assert len(UNARY) > 35
    assert_like_strict_where_defined(UNARY, x)


@quick
@given(FAMILIES, st.data())
def test_binary_functions(dtypes, data):
    shapes = data.draw(xps.mutually_broadcastable_shapes(2, min_side=0, max_side=3)).input_shapes
    x, y = (data.draw(xps.arrays(dtypes, shape)) for shape in shapes)
    divides_by_zero = y.dtype.kind != "f" and not ab.all(y)  # which raises here
    names = set(BINARY) - ({"floor_divide", "remainder"} if divides_by_zero else set())
    assert len(names) > 25
    assert_like_strict_where_defined(sorted(names), x, y)
    assert_like_strict("where", x != y, x, y)


def small_numbers(shapes, dtypes):
    return xps.arrays(dtypes, shapes, elements=st.integers(0, 9))


@quick
@given(small_numbers(MATRICES, xps.numeric_dtypes()), st.data())
def test_rearranging_and_products(x, data):
    axis, other = (data.draw(st.integers(-x.ndim, x.ndim - 1)) for _ in range(2))
    order = tuple(data.draw(st.permutations(range(x.ndim))))
    count, diagonal = data.draw(st.integers(0, 3)), data.draw(st.integers(-3, 3))
    y = data.draw(small_numbers(x.shape, x.dtype))
    for name, *arguments, options in [
        ("concat", [x, y], {"axis": axis}),
        ("stack", [x, y], {"axis": axis}),
        ("moveaxis", x, axis, other, {}),
        ("permute_dims", x, order, {}),
        ("reshape", x, x.shape[::-1], {}),
        ("broadcast_to", x, (count, *x.shape), {}),
        ("repeat", x, count, {"axis": axis}),
        ("tile", x, (count, 2), {}),
        ("tril", x, {"k": diagonal}),
        ("triu", x, {"k": diagonal}),
        ("clip", x, {"min": 2, "max": 2 + count}),
        ("take_along_axis", x, ab.argsort(y, axis=axis), {"axis": axis}),
        ("searchsorted", ab.sort(ab.reshape(x, (-1,))), y, {"side": "right" if count else "left"}),
        ("matmul", x, y.mT, {}),
        ("vecdot", x, y, {}),
        ("tensordot", x, y, {"axes": ((axis,), (axis,))}),
        ("linalg.diagonal", x, {"offset": diagonal}),
        ("linalg.trace", x, {"offset": diagonal}),
    ]:
        assert_like_strict(name, *arguments, **options)


@quick
@given(small_numbers(st.sampled_from([(1, 1), (3, 3), (2, 4, 4)]), xps.floating_dtypes()))
def test_statistics_and_linear_algebra(x):
    definite = x @ x.mT / 400 + ab.eye(x.shape[-1], dtype=x.dtype)
    for name in "mean", "std", "var", "linalg.vector_norm":
        assert_like_strict(name, x, axis=-1)
    for name in "cholesky", "inv", "det", "slogdet", "matrix_norm":
        assert_like_strict(f"linalg.{name}", definite)
    assert_like_strict("linalg.solve", definite, x)
    assert_like_strict("linalg.matrix_power", definite, -2)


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
