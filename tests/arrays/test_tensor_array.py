import numpy as np
import pytest

import anabranch as ab
from helpers.arrays import assert_same

ROWS = np.arange(8, dtype=np.float32).reshape(4, 2)


def test_a_loop_appends_to_an_array_that_starts_empty(jit):
    def collect(n):
        start = ab.TensorArray(ab.int32, dynamic_size=True)
        array = ab.fori_loop(1, n + 1, lambda i, array: array.write(array.size(), i), start)
        return array.stack(), array.size()

    assert_same(jit(collect)(3), (np.array([1, 2, 3], np.int32), 3))


def test_branches_write_different_values(jit):
    def pick(i):
        array = ab.TensorArray(ab.int32, size=1)
        branches = [lambda value=value: array.write(0, value) for value in (5, 10, 15)]
        return ab.switch_case(ab.constant(1), branches).stack(), ab.switch_case(i, branches).stack()

    assert [each.tolist() for each in jit(pick)(np.int32(2))] == [[10], [15]]


def test_an_array_is_a_value_that_may_be_rewritten_and_read_again(run):
    def versions(rows):
        old = ab.TensorArray(ab.float32, size=4).unstack(rows)
        new = old.write(1, -old.read(1)).write(2, old.read(1))
        return new.stack(), old.stack(), new.gather([1, 1, 0]), new.concat()

    changed = np.stack([ROWS[0], -ROWS[1], ROWS[1], ROWS[3]])
    assert_same(run(versions, ROWS), (changed, ROWS, changed[[1, 1, 0]], changed.ravel()))


def test_unwritten_elements_are_zeros_once_their_shape_is_known(run):
    def sparse(rows, places):
        declared = ab.TensorArray(ab.float32, size=2, element_shape=(3,))
        inferred = ab.TensorArray(ab.float32, dynamic_size=True).scatter(places, rows[2:])
        nothing = ab.TensorArray(ab.float32, element_shape=(3,))
        return declared.read(1), inferred.stack(), nothing.stack()

    expected = np.zeros(3), [[0, 0], ROWS[3], [0, 0], ROWS[2]], np.zeros((0, 3))
    assert_same(run(sparse, ROWS, np.array([3, 1])), tuple(map(np.float32, expected)))


def test_a_body_may_read_before_any_write_has_been_traced(jit):
    def doubling(n):
        def step(i, array):
            return array.write(i, ab.cond(i == 0, lambda: 1.0, lambda: 2 * array.read(i - 1)))

        return ab.fori_loop(0, n, step, ab.TensorArray(ab.float64, size=n)).stack()

    assert jit(doubling)(4).tolist() == [1, 2, 4, 8]


def test_pieces_of_different_lengths(run):
    def pieces(rows, lengths):
        array = ab.TensorArray(ab.float32, size=3, infer_shape=False).split(rows, lengths)
        return array.read(1), array.read(2), array.write(1, rows).concat()

    expected = ROWS[:0], ROWS[1:], np.concatenate([ROWS[:1], ROWS, ROWS[1:]])
    assert_same(run(pieces, ROWS, np.array([1, 0, 3])), expected)
    with pytest.raises(ValueError, match="do not divide up 4 rows"):
        run(pieces, ROWS, np.array([1, 1, 1]))


def test_the_gradients_of_repeated_reads_add_up(engine):
    def total(x):
        array = ab.TensorArray(x.dtype, size=4).scatter([0, 2], x)
        return ab.sum(array.gather([2, 2, 1]) ** 2) + ab.sum(array.stack())

    assert ab.function(ab.grad(total), engine=engine)(np.array([3.0, 5.0])).tolist() == [1, 21]


def test_a_fixed_size_stays_known_round_a_loop():
    def fill(x):
        array = ab.fori_loop(0, 4, lambda i, a: a.write(i, x[i]), ab.TensorArray(x.dtype, size=4))
        return ab.static_shape(array.stack())

    assert ab.function(fill, engine="reference")(ROWS) == (4, 2)


def test_an_array_is_an_argument_and_a_result(engine):
    @ab.function(engine=engine)
    def append(array, rows):
        return {"array": array.write(array.size() + 1, rows)}

    array = ab.TensorArray(ab.float32, dynamic_size=True, infer_shape=False)
    for rows in ROWS, ROWS, ROWS[:1]:
        array = append(array, rows)["array"]
    array = append.trace(array, ROWS[:0])(array, ROWS[:0])["array"]
    assert array.size() == 8
    assert_same(tuple(array.read(at) for at in (1, 3, 5, 7)), (ROWS, ROWS, ROWS[:1], ROWS[:0]))
    with pytest.raises(ab.ExecutionError, match="never written"):
        array.read(2)
    make = ab.function(lambda x: two().write(1, x), engine=engine)
    assert [make(x).stack().tolist() for x in (1.0, 2.0)] == [[0, 1], [0, 2]]


def two(**options):
    return ab.TensorArray(ab.float32, size=2, **options)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda i: two().write(i + 2, 1.0).stack(), IndexError, "index 2 is out of bounds"),
        (lambda i: two(dynamic_size=True).write(i - 1, 1.0).stack(), IndexError, "index -1"),
        (lambda i: two().write(0, 1.0).read(i - 1), IndexError, "index -1 is out of bounds"),
        (lambda i: two(element_shape=()).read(i + 2), IndexError, "index 2 is out of bounds"),
        (lambda i: two().read(i), ab.ExecutionError, "never written"),
        (
            lambda i: two(infer_shape=False).write(i, 1.0).stack(),
            ab.ExecutionError,
            "never written",
        ),
        (lambda i: ab.TensorArray(ab.int8, i).stack(), ab.ExecutionError, "no element_shape"),
        (lambda i: ab.TensorArray(ab.int8, i - 1).size(), ValueError, "negative"),
        (lambda i: two().write(i, np.float64(1)), TypeError, "must be float32, found float64"),
        (lambda i: two().write(0, ROWS).write(1, ROWS[1:]), ValueError, "infer_shape=False"),
        (lambda i: two(element_shape=(None, 3)).write(i, ROWS), ValueError, "element_shape"),
        (
            lambda i: two(infer_shape=False).write(i, ROWS).write(1, ROWS[1:]).stack(),
            ab.ExecutionError,
            "differ in size",
        ),
        (
            lambda i: two(infer_shape=False).write(i, ROWS).write(1, ROWS[:, 1:]).concat(),
            ValueError,
            "cannot join",
        ),
    ],
)
def test_misuses_raise(jit, misuse, error, message):
    with pytest.raises(error, match=message):
        jit(misuse)(0)
