import itertools
import math
import operator

import numpy as np
import pytest
import scipy.special

import anabranch as ab
from helpers.arrays import assert_like_numpy, assert_same

DTYPES = list(ab.__array_namespace_info__().dtypes().values())
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -7.25, 30.0, np.inf, -np.inf, np.nan]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_functions_at_special_values(run, dtype):
    unary = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite
        isinf isnan log log10 log1p log2 logical_not negative positive real reciprocal round sign
        signbit sin sinh sqrt square tan tanh trunc"""
    binary = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less
        less_equal logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter
        not_equal pow remainder subtract"""
    sources = [f"xp.{name}(x)" for name in unary.split()]
    sources += [f"xp.{name}(x[:, None], x)" for name in binary.split()]
    sources += ["xp.clip(x, -1, 2)", "xp.clip(x, max=0.25)", "xp.round(x / 3, 2)", "x**2", "2**x"]
    assert_like_numpy(run, sources, x=np.array(SPECIAL, dtype))


def test_nextafter_moves_by_exactly_one_float(run):
    x = np.array([*SPECIAL, 5e-324, -5e-324])
    np.testing.assert_array_equal(run(ab.nextafter, x[:, None], x), np.nextafter(x[:, None], x))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_integer_operators_wrap_and_round_down(run, dtype):
    info = np.iinfo(dtype)
    x = np.array([info.min, info.min + 1, 0, 1, 7, info.max], dtype)
    y = np.array([1, 2, 3, 7, -1 if info.min else 5], dtype)[:, None]
    sources = [f"x {symbol} y" for symbol in ["+", "-", "*", "/", "//", "%", "&", "|", "^"]]
    sources += ["x << abs(y)", "x >> abs(y)", "x ** abs(y)", "-x", "~x", "abs(x)", "xp.sign(x)"]
    sources += ["divmod(x, y)", "xp.floor(x)", "xp.isnan(x)", "xp.clip(x, -1000, 100)", "x / 1000"]
    assert_like_numpy(run, sources, x=x, y=y)


def test_arithmetic_on_bools(run):
    sources = """x + y; x * y; x / y; x & y; x | y; x ^ y; ~x; x < y; x + 1; x * 2.5; x ** y; abs(x)
        xp.maximum(x, y); xp.minimum(x, y); x << y; xp.where(x, 1, 2); xp.where(x, y, 2.0)"""
    x = np.array([False, True])
    assert_like_numpy(run, sources.replace(";", "\n"), x=x, y=x[:, None])


def test_every_pair_of_dtypes_promotes_as_in_numpy():
    for first, second in itertools.product(DTYPES, [*DTYPES, True, 1, 1.0, 1j]):
        x = np.ones(2, first)
        y = np.ones((), second) if isinstance(second, np.dtype) else second
        assert ab.result_type(first, second) == np.result_type(first, second)
        for name in ["add", "divide", "floor_divide", "maximum", "less"]:
            if name == "floor_divide" and np.iscomplexobj(x + y):
                continue
            assert_same(
                getattr(ab, name)(x, y), getattr(np, name)(x, y), f"{name} {first} {second}"
            )


def test_integers_of_different_types_compare_by_value(run):
    sources = [
        f"{left} {symbol} {right}"
        for symbol in COMPARISONS
        for left, right in [
            ("signed", "unsigned"),
            ("unsigned", "signed"),
            ("small", "300"),
            ("small", "-1"),
            ("unsigned", "-1"),
            ("signed", "2**63"),
            ("unsigned", "2**64"),
            ("-(2**63) - 1", "signed"),
            ("signed", "10**400"),
        ]
    ]
    assert_like_numpy(
        run,
        sources,
        signed=np.array([-(2**63), -1, 0, 2**53 + 1, 2**63 - 1])[:, None],
        unsigned=np.array([0, 2**53, 2**53 + 1, 2**63, 2**64 - 1], np.uint64),
        small=np.array([0, 44, 255], np.uint8),
    )


def test_a_python_argument_is_compared_exactly_but_must_fit_for_arithmetic(engine):
    x = np.array([0, 44, 255], np.uint8)
    assert_same(ab.function(operator.lt, engine=engine)(x, 300), x < 300)
    add = ab.function(operator.add, engine=engine)
    assert_same(add(x, 3), x + 3)
    with pytest.raises(OverflowError, match="300 is out of bounds for uint8"):
        add(x, 300)


def test_arithmetic_among_python_numbers_follows_python_and_stays_weak(engine):
    def compute(yes, n, x, single):
        plain = yes + yes, -yes, n / 2, n // 2, n % -4, n**-1, x * n, abs(-n), (n > 1) + (x > 1)
        whole = round(x), math.floor(-x), math.ceil(x), math.trunc(-x)
        return plain + whole, [single * value for value in plain + whole]

    expected, _ = compute(True, 7, 2.5, np.float32(1))
    found, scaled = ab.function(compute, engine=engine)(True, 7, 2.5, np.float32(1))
    assert_same(found, expected)
    assert {value.dtype for value in scaled} == {ab.float32}


def test_only_scalars_are_weak_and_constants_are_not():
    single = np.float32(1)
    assert (ab.constant(1.0) * single).dtype == ab.float64
    assert (ab.where(np.array([True]), 1.0, 2.0) * single).dtype == ab.float64
    assert (ab.where(True, 1.0, 2.0) * single).dtype == ab.float32
    assert_same(ab.constant(single) * 10**30, single * 10**30)


def test_functions_of_exponentials_do_not_overflow(run):
    x = np.array([[-1000.0, -30, 0, 30, 1000], [-np.inf, 1, 2, 3, 4]])

    def compute(x):
        return (
            *(ab.sigmoid(x), ab.erf(x), ab.erfc(x), ab.lgamma(x[1, 1:] / 3), ab.softmax(x)),
            *(ab.log_softmax(x, axis=0), ab.logsumexp(x), ab.logsumexp(x, axis=0, keepdims=True)),
            ab.logsumexp(x[1, :1]),
        )

    s = scipy.special
    expected = (
        *(s.expit(x), s.erf(x), s.erfc(x), s.gammaln(x[1, 1:] / 3), s.softmax(x, -1)),
        *(s.log_softmax(x, 0), s.logsumexp(x), s.logsumexp(x, 0, keepdims=True), -np.inf),
    )
    found = run(compute, x)
    assert_same(found, expected)
    assert float(found[0][0, 1]) == pytest.approx(s.expit(-30), rel=1e-14, abs=0)


def test_functions_of_exponentials_have_derivatives_everywhere():
    def slopes(x):
        return ab.grad(lambda x: ab.sum(ab.sigmoid(x)))(x), ab.grad(ab.logaddexp)(x[1], 0.0)

    found = ab.function(slopes, engine="reference")(np.array([-1000.0, 0, 1000]))
    assert_same(found, (np.array([0, 0.25, 0]), 0.5))


def test_a_float_that_an_integer_cannot_hold_saturates(run):
    x = np.array([np.nan, -1e30, -1.9, 1.9, 1e30])
    found = run(lambda x: [ab.astype(x, dtype) for dtype in (ab.int8, ab.uint8, ab.bool)], x)
    assert [each.tolist() for each in found] == [
        [0, -128, -1, 1, 127],
        [0, 0, 0, 1, 255],
        [True] * 5,
    ]


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_vectors_saturate_at_the_very_edges(run, source):
    kinds = [np.iinfo(kind) for kind in ("i1", "u1", "i4", "u4", "i8", "u8")]
    edges = np.array([edge for kind in kinds for edge in (kind.min, kind.max + 1)], source)
    x = np.concatenate([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)])
    found = run(lambda x: [ab.astype(x, kind.dtype) for kind in kinds], x)
    for kind, whole in zip(kinds, found, strict=True):
        assert whole.tolist() == [min(max(int(each), kind.min), kind.max) for each in x]


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_division_by_a_constant_rounds_down(run, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, divisors = np.array([least, least + 1, -11, -10, -1, 0, 9, 10, most], dtype), [3, 10, most]
    found = run(lambda x: [[y // d, y % d] for d in divisors for y in (x, x[0], x[3])], x)
    expected = [divmod(y, d) for d in divisors for y in (x, x[0], x[3])]
    for pair, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(pair, wanted)


def test_integer_division_by_zero_raises_even_if_it_is_unused(engine):
    with pytest.raises(ZeroDivisionError) as caught:
        ab.function(lambda n: 1 // n, engine=engine)(0)
    assert isinstance(caught.value, ab.ExecutionError)
    with pytest.raises(ZeroDivisionError):
        ab.function(lambda n: (1 // n, n + 1)[1], engine=engine)(0)


def test_an_unknown_size_of_one_broadcasts_and_other_sizes_must_match(engine):
    add = ab.function(ab.add, engine=engine, input_signature=[ab.TensorSpec([None], int)] * 2)
    for first, second in [(1, 3), (3, 1), (3, 3), (0, 1)]:
        x, y = np.arange(first), np.arange(second)
        assert_same(add(x, y), x + y)
    with pytest.raises(ValueError):
        add(np.arange(2), np.arange(3))
