"""A call never gets a program, or a value, that was meant for another."""

import copy
import dataclasses
import functools
import gc
import pickle
import threading
import traceback
import weakref

import numpy as np
import pytest

import anabranch as ab

INTEGERS = np.arange(3)
VECTOR = ab.TensorSpec((None,), ab.float64)
SCALAR = ab.TensorSpec((), ab.float64)


@dataclasses.dataclass(unsafe_hash=True)
class Options:
    scale: float


@dataclasses.dataclass
class Line:
    slope: float

    def __post_init__(self):
        self.offset = 2 * self.slope

    @functools.cached_property
    def label(self):
        return object()

    @ab.function
    def at(self, x):
        return self.slope * x + self.offset


class Counter:
    def __init__(self):
        self.total = ab.Variable(0)

    @ab.function
    def add(self, amount):
        """Adds to the total."""
        return self.total.assign_add(amount)


def test_static_values_that_are_equal_but_trace_differently_are_told_apart(engine):
    scaled = ab.function(lambda x, o: x * o.scale, static_argnames="o", engine=engine)
    by_key = ab.function(lambda d: [key * x for key, x in d.items()][0], engine=engine)  # noqa: RUF015
    for _ in range(2):
        assert scaled(INTEGERS, Options(1)).dtype == np.int64
        assert scaled(INTEGERS, Options(1.0)).dtype == np.float64
        assert by_key({1: INTEGERS}).dtype == np.int64
        assert by_key({1.0: INTEGERS}).dtype == np.float64
    options = Options(2)
    assert scaled(1, options) == 2
    options.scale = 3
    assert scaled(1, options) == 3


def test_repeated_calls_follow_keywords_key_order_and_variables(engine):
    @ab.function(engine=engine, static_argnames="sign")
    def step(state, low=0, high=0, sign=1):
        first = next(iter(state["parts"].values()))
        return {"total": state["sum"].assign_add(sign * (first + low + 10 * high)), "name": "s"}

    def run(variable, parts, *args, **kwargs):
        variable.assign(0)
        result = step({"sum": variable, "parts": parts}, *args, **kwargs)
        assert result == {"total": variable.read_value(), "name": "s"}
        return int(variable)

    one, other = ab.Variable(0), ab.Variable(0)
    for _ in range(2):
        assert run(one, {"a": 100, "b": 200}, 1, 2) == 121
        assert run(one, {"b": 200, "a": 100}, 1, 2) == 221
        assert run(other, {"a": 100, "b": 200}, 1, 2) == 121
        assert run(one, {"a": 100, "b": 200}, low=1, high=2) == 121
        assert run(one, {"a": 100, "b": 200}, high=1, low=2) == 112
        assert run(one, {"a": 100, "b": 200}, 1, sign=-1) == -101
        assert run(one, {"a": 100, "b": 200}, 1, high=-1) == 91


def test_a_function_kept_in_a_class_still_takes_arrays_as_arguments(engine):
    total = ab.function(ab.sum, engine=engine)
    type("Settings", (), {"measure": total})
    x = np.ones(2)
    assert total(x) == 2
    x[0] = 5
    assert total(x) == 6


def test_a_dataclass_keeps_what_post_init_gave_it():
    line = Line(1.0)
    assert line.label is line.label
    assert line.at(1.0) == 3
    line.offset = 5.0
    assert line.at(1.0) == 6
    assert line.at.trace(1.0)(2.0) == 7


def test_a_method_is_like_any_other():
    counter = Counter()
    assert (counter.add.__name__, counter.add.__doc__) == ("add", "Adds to the total.")
    assert counter.add == counter.add != Counter().add
    assert [counter.add(1), counter.add(1), Counter.add(counter, 1)] == [1, 2, 3]
    assert copy.deepcopy(counter).add(1) == pickle.loads(pickle.dumps(counter.add))(1) == 4
    assert Counter().add.trace(1)(7) == 7
    alive = weakref.ref(counter)
    del counter
    gc.collect()
    assert alive() is None


def test_a_new_instance_at_an_old_address_gets_its_own_program(engine):
    class Scaler:
        @functools.partial(ab.function, engine=engine)
        def apply(self, x):
            return self.scale * x

    for scale in range(3):
        scaler = Scaler()
        scaler.scale = scale
        assert scaler.apply(2) == 2 * scale
        del scaler


def test_a_variable_made_on_first_use_is_refused_and_not_reset_on_each_call(engine):
    kept = []

    @ab.function(engine=engine)
    def count(x):
        if not kept:
            kept.append(ab.Variable(0))
        return kept[0].assign_add(x)

    with pytest.raises(ab.UnsupportedError, match="Make it outside"):
        count(1)


def test_threads_lose_no_update(engine):
    total = ab.Variable(0)
    trips = 20_000 if engine == "native" else 50

    @ab.function(engine=engine)
    def slowly_count(n):
        total.assign_add(ab.minimum(ab.fori_loop(0, n, lambda i, c: (7 * c + i) % 5 + 1, 0), 1))

    def work():
        for _ in range(40):
            slowly_count(trips)
            total.assign_add(1)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total == 240


def test_an_input_signature_goes_by_parameter(engine):
    @ab.function(engine=engine, input_signature=[{"x": VECTOR}, SCALAR])
    def shifted(data, shift=1, scale=2):
        return data["x"] * scale + shift

    assert shifted({"x": [1, 2]}).tolist() == [3, 5]
    assert shifted({"x": [1]}, shift=0).tolist() == [2]
    with pytest.raises(TypeError, match="input_signature of 2 arguments, found 3"):
        shifted({"x": [1]}, scale=3)
    with pytest.raises(TypeError, match="another structure at data"):
        shifted({"y": [1]})


def test_an_argument_that_is_no_tensor_is_named():
    with pytest.raises(TypeError, match=r"b\['k'\] of .*dtype"):
        ab.function(lambda v, a, b: a)(ab.Variable(0), 1, {"k": np.array(["two"])})
    with pytest.raises(TypeError, match=r"static argument shape .* found list"):
        ab.function(ab.zeros, static_argnames="shape")([2])


def test_modules_and_built_in_functions_are_accepted(engine):
    assert ab.function(lambda xp, x: xp.abs(x), engine=engine)(np, -2) == 2
    assert ab.function(max, engine=engine)(1, 2) == 2


def test_a_result_shares_no_memory_with_a_constant_or_a_variable(engine):
    variable = ab.Variable(np.ones(3))
    both = ab.function(lambda: (np.arange(3.0), variable.read_value()), engine=engine)
    for _ in range(3):
        constant, held = both()
        assert (constant.tolist(), held.tolist()) == ([0, 1, 2], [1, 1, 1])
        constant[:] = held[:] = 9


def test_a_scalar_index_is_checked_beside_an_empty_one(engine):
    none = np.zeros(0, int)
    for use in (lambda x, i: x[i, none], lambda x, i: x.at[i, none].set(1)):
        with pytest.raises(IndexError, match="5"):
            ab.function(use, engine=engine)(np.ones((2, 2)), 5)


def test_a_bare_loop_variable_may_come_back_in_a_tuple(engine):
    count = ab.function(
        lambda n: ab.while_loop(lambda i: i < n, lambda i: (i + 1,), 0), engine=engine
    )
    assert count(3) == 3


def test_uniform_has_the_same_bits_in_every_engine(engine):
    def draw(seed):
        key = ab.random.key(seed)
        return [ab.random.uniform(key, (300,), t, -0.7, 2.9) for t in (ab.float32, ab.float64)]

    for found, expected in zip(ab.function(draw, engine=engine)(1), draw(1), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_long_loop_over_variables_sees_what_earlier_trips_wrote(engine):
    variables = [ab.Variable(0) for _ in range(33)]

    def add_up(x):
        total = 0
        for variable in variables:
            variables[-1].assign_add(x)
            total = total + variable
        return total

    assert ab.function(add_up, engine=engine)(1) == 33


def test_a_traceback_holds_the_users_lines_alone(engine, monkeypatch):
    monkeypatch.delenv("ANABRANCH_VERIFY")
    for mistake in lambda x: x @ x[:2], lambda x: x[x[2] + 1], ab.grad(ab.sin):
        with pytest.raises((TypeError, ValueError, IndexError)) as caught:
            ab.function(mistake, engine=engine)(INTEGERS)
        assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_the_leaves_of_a_dict_come_in_the_order_of_its_keys():
    assert ab.tree.leaves([{10: 2, 9: 1}, {"a b": 4, "a": 3}]) == [1, 2, 3, 4]
