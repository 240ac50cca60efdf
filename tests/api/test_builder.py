import numpy as np
import pytest

import anabranch as ab

SCALAR, VECTOR = ab.TensorSpec((), ab.float32), ab.TensorSpec((2,), ab.float32)


def computation(fn, *specs, engine="native"):
    """fn(builder, *parameters), built."""
    b = ab.Builder("example")
    return b.build(fn(b, *(b.parameter(at, spec) for at, spec in enumerate(specs))), engine=engine)


def literal(b, value):
    if isinstance(value, tuple):
        return b.tuple([literal(b, part) for part in value])
    return b.constant(value, ab.bool if isinstance(value, bool) else ab.float32)


def unary(op, spec=SCALAR):
    return computation(lambda b, x: op(x), spec)


def on_pair(op, spec):
    return computation(lambda b, p: op(*(b.get_tuple_element(p, i) for i in (0, 1))), (spec, spec))


def on_each(op, spec):
    return computation(lambda b, pair: b.tuple([op(x) for x in pair]), (spec, spec))


def giving(value):
    return computation(lambda b, _: literal(b, value), ())


def assert_values(found, expected):
    if isinstance(expected, tuple):
        assert type(found) is tuple
        for pair in zip(found, expected, strict=True):
            assert_values(*pair)
    else:
        assert found.dtype == (ab.bool if isinstance(expected, bool) else ab.float32)
        np.testing.assert_allclose(found, expected, 1e-6)


CEIL, FLOOR, SAME = unary(ab.ceil), unary(ab.floor), unary(lambda x: x)
PAIR, ARRAYS = (56, 12), ([24, 56], [10, 11])
FRACTIONS = [12.2, 15.8], [25.6, 29.2]
MIXED = (True, 12.2, [12.8, 14.6]), (False, 25.6, [26.4, 32.6])
NESTED = ((12.2, [12.8, 14.6]), ([25.4, 29.8], 35.6)), ((46.6, [54.4, 58.4]), ([62.1, 67.4], 9.3))
SUMS = on_pair(ab.add, SCALAR), on_pair(ab.subtract, SCALAR)
VECTOR_SUMS = on_pair(ab.add, VECTOR), on_pair(ab.subtract, VECTOR)

# The two branches, their operands, and the results for true and for false.
CONDITIONALS = {
    "no-parameters": ((giving(56), giving(12)), ((), ()), (56, 12)),
    "one-parameter": ((SAME, SAME), (56, 12), (56, 12)),
    "different-both": ((CEIL, FLOOR), (56.4, 12.6), (57, 12)),
    "shared-operand": ((CEIL, FLOOR), (12.6, 12.6), (13, 12)),
    "shared-computation": ((FLOOR, FLOOR), (56.4, 12.6), (56, 12)),
    "shared-both": ((FLOOR, FLOOR), (12.6, 12.6), (12, 12)),
    "two-instances": ((FLOOR, unary(ab.floor)), (56.4, 12.6), (56, 12)),
    "pair": (SUMS, (PAIR, PAIR), (68, 44)),
    "arrays": (VECTOR_SUMS, (ARRAYS, ARRAYS), ([34, 67], [14, 45])),
    "scalar-tuple": (
        (on_each(ab.ceil, SCALAR), on_each(ab.floor, SCALAR)),
        ((12.2, 25.6), (12.2, 25.6)),
        ((13, 26), (12, 25)),
    ),
    "array-tuple": (
        (on_each(ab.ceil, VECTOR), on_each(ab.floor, VECTOR)),
        (FRACTIONS, FRACTIONS),
        (([13, 16], [26, 30]), ([12, 15], [25, 29])),
    ),
    "mixed-tuple": (tuple(map(giving, MIXED)), ((), ()), MIXED),
    "nested-tuple": (tuple(map(giving, NESTED)), ((), ()), NESTED),
}


@pytest.mark.parametrize("name", CONDITIONALS)
def test_conditionals(engine, name):
    (if_true, if_false), (first, second), expected = CONDITIONALS[name]
    b = ab.Builder(name)
    pred, operand = b.parameter(0, (), ab.bool, "pred"), literal(b, first)
    other = operand if first == second else literal(b, second)
    built = b.build(b.conditional(pred, operand, if_true, other, if_false), engine=engine)
    assert_values((built(True), built(False)), expected)


PRED = ab.TensorSpec((), ab.bool)


def rounding(b, pred, up, down):
    spec = SCALAR if up.ndim == 0 else VECTOR
    return b.conditional(pred, up, unary(ab.ceil, spec), down, unary(ab.floor, spec))


def test_operands_that_are_parameters(engine):
    assert_values(computation(rounding, PRED, SCALAR, SCALAR, engine=engine)(True, 56.3, 12.7), 57)
    vectors = computation(rounding, PRED, VECTOR, VECTOR, engine=engine)
    assert_values(vectors(False, [24.3, 56.7], [10.2, 11.6]), [10, 11])


def test_conditionals_inside_calls_and_conditionals(engine):
    spread = computation(rounding, PRED, SCALAR, SCALAR)
    packed = computation(lambda b, triple: rounding(b, *triple), (PRED, SCALAR, SCALAR))

    def uses(b, outer, inner):
        triple = b.tuple([inner, b.constant(1.1), b.constant(12.2)])
        in_call = b.call(spread, [inner, b.constant(56.4), b.constant(12.6)])
        nested = b.conditional(outer, triple, packed, b.constant(43.3), SAME)
        return b.tuple([in_call, b.call(packed, [triple]), nested])

    built = computation(uses, PRED, PRED, engine=engine)
    assert_values(built(True, False), (12, 12, 12))
    assert_values(built(False, True), (57, 2, 43.3))


def test_swapping_twice_changes_nothing(engine):
    keep = computation(lambda b, pair: pair, (SCALAR, SCALAR))
    swap = computation(lambda b, pair: b.tuple([pair[1], pair[0]]), (SCALAR, SCALAR))

    def twice(b, pair):
        once = b.conditional(pair[0] < pair[1], pair, keep, pair, swap)
        return b.conditional(pair[0] >= pair[1], once, swap, once, keep)

    built = computation(twice, (SCALAR, SCALAR), engine=engine)
    for pair in (3.11, 9.4), (11.24, 5.55):
        assert_values(built(pair), pair)


def test_an_index_out_of_range_takes_the_last_computation(engine):
    def pick(b, index):
        operands = [b.constant(1.5), literal(b, PAIR), b.tuple([])]
        return b.indexed_conditional(index, [CEIL, SUMS[0], giving(7)], operands)

    built = computation(pick, ab.TensorSpec((), ab.int32), engine=engine)
    assert [built(index) for index in (0, 1, 2, 3, -1)] == [2, 68, 7, 7, 7]


def test_a_while_loop_over_a_tuple(engine):
    state = SCALAR, VECTOR
    test = computation(lambda b, s: s[0] > 0, state)
    step = ab.function(lambda s: (s[0] - 1, s[1] * 2)).trace(state)
    b = ab.Builder("double")
    x, n = b.parameter(1, (2,), ab.float32, "x"), b.parameter(0, SCALAR, name="n")
    built = b.build(b.while_loop(test, step, b.tuple([n, x + 1])), engine=engine)
    assert_values(built(3, [0, 1]), (0, [8, 16]))
    assert_values(built(0, [0, 1]), (0, [1, 2]))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (
            lambda b, p: b.conditional(
                p, literal(b, PAIR), VECTOR_SUMS[0], literal(b, PAIR), SUMS[1]
            ),
            r"operand \(float32\[\], float32\[\]\).*true branch.*\(float32\[2\], float32\[2\]\)",
        ),
        (lambda b, p: b.conditional(True, (), giving(1), (), giving([1, 2])), "returns"),
        (lambda b, p: b.conditional(1, (), giving(1), (), giving(2)), "scalar bool"),
        (lambda b, p: b.indexed_conditional(p, [CEIL], [1.0]), "scalar integer"),
        (lambda b, p: b.indexed_conditional(0, [CEIL], []), "1 branches and 0 operands"),
        (lambda b, p: b.call(CEIL, [1.0, 2.0]), "has the parameters"),
        (lambda b, p: b.call(CEIL, [np.float64(1)]), r"operand float64\[\]"),
        (lambda b, p: b.while_loop(CEIL, CEIL, 1.0), "must return a scalar bool"),
        (lambda b, p: b.while_loop(unary(ab.isnan), unary(ab.isnan), 1.0), "the body takes"),
        (lambda b, p: b.get_tuple_element(b.tuple([p]), 1), "element 1"),
        (lambda b, p: b.get_tuple_element(p, 0), "not a tuple"),
        (lambda b, p: b.parameter(0, SCALAR), "already taken"),
        (lambda b, p: b.parameter(2, SCALAR), "no gap"),
        (lambda b, p: p & ab.Builder("other").parameter(0, PRED), "used outside"),
        (lambda b, p: b.build(p) and p, "already built"),
    ],
)
def test_a_malformed_computation_is_refused_as_it_is_built(misuse, message):
    with pytest.raises(ab.GraphError, match=f"(?s){message}.*test_builder.py"):
        computation(misuse, PRED)


def test_library_loops_stay_loops_and_variables_stay_live(engine):
    scale = ab.Variable(1.0)
    b = ab.Builder()
    matrix = b.parameter(0, (50, 50), ab.float64)
    built = b.build(ab.linalg.cholesky(scale * matrix)[0, 0], engine=engine)
    assert str(built).count("\n") < 50
    scale.assign(9)
    assert built(np.eye(50)) == 3


def test_arithmetic_rejects_tuples():
    pair = ab.Builder().parameter(0, (SCALAR, SCALAR))
    for use in lambda: ab.add(pair, pair), lambda: pair + pair, lambda: pair[0] * pair:
        with pytest.raises(TypeError):
            use()
