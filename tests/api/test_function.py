import collections
import concurrent.futures
import enum
import gc
import pickle
import weakref

import numpy as np
import pytest

import anabranch as ab
from helpers.arrays import assert_same


def test_it_compiles_once_for_each_structure_type_and_shape(engine, traces):
    double = ab.function(lambda x: ab.tree.map(lambda leaf: 2 * leaf, x), engine=engine)
    arguments = [1, 2, 1.5, np.float32(1), np.ones(2), ab.zeros(2), np.ones(3), (1,), [1], [2], 3]
    counts = []
    for x in arguments:
        found = double(x)
        ab.tree.map(lambda new, old: assert_same(new, 2 * np.asarray(old)), found, x)
        counts.append(len(traces))
    assert counts == [1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 7]


def test_a_signature_compiles_once_and_checks_arguments(engine, traces):
    signature = [ab.TensorSpec((None, 2), ab.float32)]
    total = ab.function(ab.sum, engine=engine, input_signature=signature)
    assert [total(np.ones((n, 2), np.float32)) for n in (0, 1, 5)] == [0, 2, 10]
    assert total([[1, 2]]) == 3
    assert len(traces) == 1
    with pytest.raises(TypeError, match=r"float32\[\?,2\], found float64\[1,2\]"):
        total(np.ones((1, 2)))
    with pytest.raises(ValueError, match=r"found float32\[3\]"):
        total(np.ones(3, np.float32))


def test_static_arguments_stay_python_values(engine):
    @ab.function(static_argnames="fill", engine=engine)
    def filled(n, *, fill=0):
        return ab.full(n, fill)

    for fill in 1, 1.0, True, -0.0, 0.0:
        found = filled(2, fill=fill)
        assert found.numpy().tobytes() == np.full(2, fill).tobytes()
    assert filled(n=1).tolist() == [0]
    with pytest.raises(TypeError, match="hashable"):
        filled(1, fill=[])


def test_any_layout_is_accepted_and_no_argument_is_changed(engine):
    bump = ab.function(lambda x: (x.at[:1].add(1), x), engine=engine)
    base = np.arange(24.0).reshape(4, 6)
    unaligned = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    layouts = [
        base[:2, :3].copy(),
        base[::-2, ::2],
        np.asfortranarray(base[:2, :3]),
        base[:2, :3].astype(base.dtype.newbyteorder()),
        np.broadcast_to(base[0, :3], (2, 3)),
        unaligned,
        base[:0],
    ]
    for x in layouts:
        before, expected = x.astype(float), x.astype(float)
        expected[:1] += 1
        bumped, same = bump(x)
        assert_same(bumped, expected)
        assert (same.__array_interface__, same.dtype) == (x.__array_interface__, x.dtype)
        np.testing.assert_array_equal(x, before)


def test_views_and_captures_follow_later_changes(engine):
    captured, x = np.ones(2), np.ones(2)
    compiled = ab.function(lambda x: (x, x[::-1], x + captured), engine=engine)
    first = compiled(x)
    captured[:], x[:] = 5, 7
    assert compiled(x)[2].tolist() == [12, 12]
    assert [each.tolist() for each in first] == [[7, 7], [7, 7], [2, 2]]


def test_dicts_keep_their_order_and_kind(engine):
    compiled = ab.function(lambda d: (d, ab.stack(list(d.values()))), engine=engine)
    for d in {"b": 1, "a": 2}, {"a": 2, "b": 1}, collections.OrderedDict(b=1, a=2):
        same, stacked = compiled(d)
        assert (type(same), list(same.items())) == (type(d), list(d.items()))
        assert stacked.tolist() == list(d.values())


def test_functions_methods_and_computations_call_each_other(engine):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @ab.function(engine=engine)
        def apply(self, x):
            return self.factor * x

    twice, thrice = Scaler(2), Scaler(3)
    traced = thrice.apply.trace(ab.TensorSpec((), ab.int64))
    assert (twice.apply(1), thrice.apply(1), traced(5)) == (2, 3, 15)
    assert ab.function(lambda x: traced(twice.apply(x)), engine=engine)(1) == 6


def test_concurrent_calls_do_not_mix(engine):
    total = ab.function(lambda n: ab.fori_loop(0, n, ab.add, 0), engine=engine)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(40))) == [sum(range(n)) for n in range(40)]


@ab.function(engine="reference")
def lookup(table, index):
    return table[index]


def test_a_function_pickles():
    assert pickle.loads(pickle.dumps(lookup))(np.arange(3), 2) == 2


def test_errors_name_the_users_line(engine):
    def faulty(x, i):
        y = x[i]
        return y + np.ones(3)

    line = faulty.__code__.co_firstlineno
    compiled = ab.function(faulty, engine=engine)
    with pytest.raises(IndexError, match=rf"(?s)index 7 .*test_function.py:{line + 1}$"):
        compiled(np.ones(2), 7)
    with pytest.raises(ValueError, match=rf"(?s)\(2,\) and \(3,\).*test_function.py:{line + 2}$"):
        compiled(np.ones((2, 2)), 0)
    with pytest.raises(TypeError, match="missing a required argument: 'i'"):
        compiled(np.ones(2))
    with pytest.raises(TypeError, match="datetime64"):
        compiled(np.ones(2, "M8[s]"), 0)
    with pytest.raises(ValueError, match="engine must be"):
        ab.function(faulty, engine="fast")


def test_structures_that_differ_are_not_mapped_together():
    assert ab.tree.map(max, {"a": [1, None, "s"]}, {"a": [2, None, "s"]}) == {"a": [2, None, "s"]}
    with pytest.raises(ValueError, match=r"differ at \['a'\]: \[tensor\] against \(tensor,\)"):
        ab.tree.map(max, {"a": [1]}, {"a": (2,)})


def test_a_python_number_equals_no_sequence(engine):
    def compare(n, x):
        return n == (3,), n != (3,), n == (), n == [], n == range(3, 4), n == "3", x == (3, 4)

    *found, items = ab.function(compare, engine=engine)(3, np.int64(3))
    assert found == [False, True, False, False, False, False]
    assert items.tolist() == [True, False]
    assert not ab.function(lambda n: n == [3], engine=engine)(3)
    assert ab.function(lambda n: n == 3 + 0j, engine=engine)(3)


def test_an_instance_that_is_dropped_takes_its_programs_and_variables_along(engine):
    class Model:
        def __init__(self):
            self.weights = ab.Variable(np.ones(3))

        @ab.function(engine=engine)
        def step(self, x):
            return self.weights.assign_add(x)

    kept, dropped = Model(), Model()
    for model in kept, dropped, dropped:
        model.step(1.0)
    held = weakref.ref(dropped.weights._cell), weakref.ref(Model.step.trace(dropped, 1.0))
    del model, dropped
    for _ in "the instance", "its programs":
        gc.collect()
    assert [each() for each in held] == [None, None]
    assert kept.step(1.0).tolist() == [3, 3, 3]


def test_a_list_of_integers_must_fit_the_dtype_that_it_takes(engine):
    same = ab.function(lambda x: x, input_signature=[ab.TensorSpec((2,), ab.int8)], engine=engine)
    assert same([127, -128]).tolist() == [127, -128]
    for call in same, ab.zeros(2, dtype=ab.int8).at[:].set:
        with pytest.raises(OverflowError, match="300"):
            call([300, 1])


def test_static_values_that_are_equal_but_of_other_classes_compile_apart(engine):
    class Mode(enum.StrEnum):
        FAST = "fast"

    is_member = ab.function(lambda mode: mode is Mode.FAST, engine=engine)
    assert [is_member(mode) for mode in ("fast", Mode.FAST, "fast")] == [False, True, False]
