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


def whole_shapes(x):
    kept, table = x[x > 0], x[:, None] * np.ones(3)
    tests = [kept.shape == x.shape, kept.shape != x.shape, x.shape == (2,), table.shape == x.shape]
    tests += [table.shape[:1] == kept.shape, tuple(x.shape) == tuple(kept.shape)]
    tests += [x.shape + (3,) == table.shape, (5, 3) == table.shape, x.shape in [(1,), (5,)]]  # noqa: RUF005, SIM300
    return [1 if test else 0 for test in [*tests, 0 in x[x > 9].shape]]


def rows_of(x):
    return x.shape[0]


def is_empty(shape):
    return shape[0] == 0


def through_helpers(x):
    large = x[x > 9]
    shape = large.shape if x[0] > 5 else x.shape
    (rows,) = shape
    flags = [rows_of(large) == 0, is_empty(large.shape), any(n == 0 for n in large.shape)]
    for mine, theirs in zip(x.shape, x[x > 0].shape, strict=True):
        rows += 10 * (mine == theirs)
    return rows, large.shape[0], *(1 if flag else 0 for flag in flags)


def as_a_shape(x):
    wide = np.ones((*x.shape, 2)).reshape((2, x.shape[0]))
    return np.zeros(x.shape).size, np.full(wide.shape, 2.0).sum(), *wide.shape


def through_builtins(x):
    kept = x[x > 2]
    listed, noted = list(kept.shape), {"count": kept.shape[0]}
    tests = listed == [], listed[0] == 2, all(kept.shape), noted["count"] == 2, np.isscalar(x[0])
    totals = np.prod(kept.shape), max(kept.shape), kept.shape[0] or -1
    return *totals, *(1 if test else 0 for test in tests)


PROGRAMS = [nothing_kept, through_names, by_size, over_a_range, as_an_argument]
PROGRAMS += [whole_shapes, through_helpers, as_a_shape, through_builtins]


@pytest.mark.parametrize("fn", PROGRAMS)
def test_it_gives_what_numpy_gives(fn, engine):
    compiled = ab.function(fn, engine=engine, input_signature=[ab.TensorSpec((None,), float)])
    for x in np.array([3.0, -1.0, 4.0, 1.0, 1.0]), np.array([12.0, 0.0]), np.array([1.0, 2.0]):
        np.testing.assert_allclose(np.array(compiled(x)), fn(x))


def test_a_shape_holds_the_real_sizes_and_static_shape_tells_which_are_known(engine):
    def inspect_sizes(x):
        rows, columns = ab.static_shape(x)
        return x.shape, x.shape[0] is None, isinstance(x.shape[0], int), rows is None, columns

    signature = [ab.TensorSpec((None, 3), float)]
    found = ab.function(inspect_sizes, engine=engine, input_signature=signature)(np.ones((2, 3)))
    assert found == ((2, 3), False, True, True, 3)


def test_an_assertion_on_shapes_is_made_when_the_code_runs(engine):
    @ab.function(engine=engine, input_signature=[ab.TensorSpec((None,), float)] * 2)
    def distance(a, b):
        assert a.shape == b.shape, f"{a.shape} against {b.shape}"
        return ab.sum(abs(a - b))

    assert distance(np.ones(3), np.zeros(3)) == 3
    with pytest.raises(AssertionError, match=r"\(3,\) against \(1,\)"):
        distance(np.ones(3), np.zeros(1))


@pytest.mark.parametrize("search", ["count", "index"])
def test_a_search_of_a_shape_looks_at_the_real_sizes(search, engine):
    def find(x):
        return getattr(x.shape, search)(3)

    compiled = ab.function(find, engine=engine, input_signature=[ab.TensorSpec((None, 3), float)])
    for x in np.ones((4, 3)), np.ones((3, 3)):
        assert compiled(x) == find(x)


def test_a_size_is_printed_and_may_stand_in_a_declared_shape(engine, capsys):
    def doubled(x):
        print(x.shape, x.shape[0], f"{x.shape[0]} rows")
        rows = ab.TensorArray(float, 1, element_shape=(x.shape[0],)).write(0, x).stack()
        assert ab.TensorSpec([2, x.shape[0]], float).shape == (2, None)
        return ab.concat([rows, rows])

    signature = [ab.TensorSpec((None,), float)]
    found = ab.function(doubled, engine=engine, input_signature=signature)(np.ones(3))
    np.testing.assert_array_equal(found, np.ones((2, 3)))
    assert capsys.readouterr().out == "(3,) 3 3 rows\n"


class Bag:
    def __init__(self, items):
        self.items = items
        self.count = items.shape[0]

    @property
    def rows(self):
        return self.items.shape[0]

    @property
    def total(self):
        if self.count == 0:
            return -1.0
        return self.items.sum()


def through_objects(x):
    bag, noted, counts = Bag(x[x > 9]), {}, []
    noted["n"] = x[x > 2].shape[0]
    counts.append(x[x > 1].shape[0])
    bag.spare = x[x > 0].shape[0]
    tests = bag.rows == 0, bag.count == 1, noted["n"] == 2, counts[0] == 1, bag.spare == 4
    return bag.total, *(1 if test else 0 for test in tests)


def test_a_size_that_is_kept_and_then_computed_with_is_the_size(engine):
    test_it_gives_what_numpy_gives(through_objects, engine)


def test_sizes_compare_rightly_without_source(engine):
    names = {}
    exec("def alike(a, b): return a.shape[0] == b.shape[0]", names)
    exec("def branches(a, b): return 1 if a.shape == b.shape else 0", names)
    options = {"engine": engine, "input_signature": [ab.TensorSpec((None,), float)] * 2}
    alike = ab.function(names["alike"], **options)
    assert [alike(np.ones(2), np.ones(n)) for n in (2, 3)] == [True, False]
    with pytest.raises(TypeError, match="source of branches is not available"):
        ab.function(names["branches"], **options)(np.ones(2), np.ones(3))


def in_every_way(x, limit=None):
    kept, log = x[x > 2], []
    if limit is None:
        limit = kept.shape[0]
    n = kept.shape[0]
    m = n
    *lead, _ = kept[:, None].shape
    counts = [y.shape[0] for y in (kept, x)]

    def note(size=kept.shape[0]):
        log.append(size == 2)

    def generate():
        yield kept.shape[0]

    note()
    note(kept.shape[0])
    tests = [m == 2, lead[0] == 2, counts[0] == counts[1], next(generate()) == 2, *log]
    tests += [next(iter(kept.shape)) == 2, (kept.shape * 2)[1] == 2]
    return x[limit:].sum(), *(1 if test else 0 for test in tests)


def test_a_size_stays_the_size_however_it_is_handed_on(engine):
    test_it_gives_what_numpy_gives(in_every_way, engine)
