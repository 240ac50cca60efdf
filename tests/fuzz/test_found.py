"""The faults that random programs have found, each reduced by hand."""

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df


def through_a_list(x, other):
    array = ab.TensorArray(ab.float64, 3).unstack(ab.ones((3, 3)))
    return ab.fori_loop(0, 2, lambda i, a: a.write(i, x), array).read(0)


ROWS = [
    lambda x, other: ab.concat([x, other]),
    lambda x, other: x[1::2, None] * other[::-1],
    lambda x, other: ab.reshape(ab.concat([x, x]), (2, -1)),
    lambda x, other: ab.cond(ab.sum(x) > 0, lambda: x, lambda: ab.ones(3)),
    lambda x, other: ab.scan(lambda c, y: (c + y, c * other[1:]), 0.0, ab.concat([x, x]))[1],
    lambda x, other: ab.scan(lambda c, y: (c + y, c), 0.0, ab.ones(4))[1],
    lambda x, other: ab.fori_loop(0, 2, lambda _, c: c + other[:3], x),
    through_a_list,
]


def test_no_rows_have_the_sizes_that_some_would_have(engine):
    x, other = np.ones(3), np.ones(5)
    expected = [(0, *row(ab.asarray(x), ab.asarray(other)).shape) for row in ROWS]
    specs = [ab.TensorSpec([None, None], ab.float64), ab.TensorSpec([None], ab.float64)]

    def stacks(xs, other, each=ab.map_fn):
        return each(lambda x: [row(x, other) for row in ROWS], xs)

    def batched(xs, other):
        return stacks(xs, other, lambda fn, xs: ab.vmap(fn)(xs))

    with df.Graph() as graph:
        feeds = [df.placeholder(spec.dtype, spec.shape) for spec in specs]
        fetches = stacks(*feeds)
    session = df.Session(graph, engine)
    for run in [
        stacks,
        ab.function(stacks, input_signature=specs, engine=engine),
        ab.function(batched, input_signature=specs, engine=engine),
        lambda *values: session.run(fetches, dict(zip(feeds, values, strict=True))),
    ]:
        assert [y.shape for y in run(np.ones((0, 3)), other)] == expected
        assert [(0, *y.shape[1:]) for y in run(np.ones((2, 3)), other)] == expected


def test_no_rows_have_no_length_where_only_running_could_tell_it(engine):
    def grown(x):
        blank = ab.TensorArray(ab.float64, dynamic_size=True)
        return ab.fori_loop(0, 6, lambda i, a: a.write(i, x), blank).stack()

    batched = ab.function(ab.vmap(grown), engine=engine)
    assert [batched(np.ones(count)).shape for count in (2, 0)] == [(2, 6), (0, 0)]


@pytest.mark.parametrize("count", [0, 2])
def test_sizing_the_rows_of_a_scan_in_a_graph_runs_nothing(engine, count):
    with df.Graph() as graph:
        xs, trips = df.placeholder(ab.float64, [None, None]), ab.Variable(0)
        stacked = ab.map_fn(lambda x: ab.concat([x, x]) * trips.assign_add(1), xs)
        initializer = df.global_variables_initializer()
    session = df.Session(graph, engine)
    session.run(initializer)
    assert session.run(stacked, {xs: np.ones((count, 3))}).shape == (count, 6)
    assert session.run(trips) == count


def test_each_element_of_a_vmap_may_read_its_own_entry_of_a_shared_array(engine):
    def lookup(table, indices):
        array = ab.TensorArray(ab.float64, 3).unstack(table)
        return ab.vmap(lambda at: ab.sin(ab.exp(array.read(at))))(indices)

    table, indices = np.array([0.1, 0.2, 0.3]), np.arange(40) % 3
    found = ab.function(lookup, engine=engine)(table, indices)
    np.testing.assert_allclose(found, np.sin(np.exp(table[indices])))


def test_a_loop_sums_slices_whose_size_is_its_index(compiled):
    def total(x, start):
        return ab.fori_loop(0, 40, lambda i, t: t + ab.sum(x[:i] * x[:i]), start)

    x = np.arange(40)
    assert compiled(total)(x, np.int64(0)) == sum((x[:i] ** 2).sum() for i in range(40))
