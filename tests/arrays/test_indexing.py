import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies

import anabranch as ab
from helpers.arrays import assert_like_numpy, assert_same, evaluate

X = np.arange(60.0).reshape(3, 4, 5)
INPUTS = {"x": X, "i": np.int32(-2), "rows": np.array([2, 0, -1]), "mask": X[..., 0] % 10 == 0}
KEYS = """
i
1, i, -1
..., None, i
()
i:
:i, 1:-1, ::-2
-i::-1, 9:, :-9:-3
::i
1, 4:0:i, -i::-i
rows
rows[:, None], :, rows
:, rows, rows
1, :, rows
rows, ..., 0
:, rows, ..., i
None, rows, None, [1, 1, 3]
mask
mask, 1:3
:, mask[0], i
x > 50
[], 1
True
:, i > 0
""".strip().splitlines()


def test_reading_agrees_with_numpy(run):
    assert_like_numpy(run, [f"x[{key}]" for key in KEYS], **INPUTS)


@pytest.mark.parametrize("mode", ["set", "add"])
def test_writing_agrees_with_numpy(run, mode):
    def write(inputs):
        return [evaluate(f"x.at[{key}].{mode}(-3 * x[{key}] - 1)", ab, inputs) for key in KEYS]

    for found, key in zip(run(write, INPUTS), KEYS, strict=True):
        expected, index = X.copy(), evaluate(f"np.s_[{key}]", np, INPUTS)
        if mode == "set":
            expected[index] = -3 * X[index] - 1
        else:
            np.add.at(expected, index, -3 * X[index] - 1)
        assert_same(found, expected, key)


def test_repeated_indices_and_broadcast_values(run):
    def write(x, at, values):
        place = x.at[at]
        return (
            *(place.set(values), place.add(values), place.multiply(values)),
            *(place.min(values), place.max(values), x.at[x > 2].set(0), x.at[x > 2].add(1)),
            *(x.at[1:].max(3), x.at[:2].set(values[None, :2]), (x > 3).at[at].add(values > 5)),
        )

    found = run(write, np.array([2, 3, 4]), np.array([1, 0, 1]), np.array([5, 6, 1]))
    assert [each.tolist() for each in found] == [
        *([6, 1, 4], [8, 9, 4], [12, 15, 4], [2, 1, 4], [6, 5, 4], [2, 0, 0], [2, 4, 5]),
        *([2, 3, 4], [5, 6, 4], [True, False, True]),
    ]


def test_every_slice_with_run_time_bounds(engine):
    def cut(x, start, stop, step):
        return x[start:stop], x[start:stop:-2], x[start:stop:step], x[start:], x[:stop:-1]

    scalar = ab.TensorSpec((), int)
    signature = [ab.TensorSpec([None], int), scalar, scalar, scalar]
    compiled = ab.function(cut, engine=engine, input_signature=signature)
    bounds = [-(2**63), -5, -4, -1, 0, 2, 4, 2**63 - 1]
    for x in np.arange(0), np.arange(4):
        for start in bounds:
            for stop, step in zip(bounds * 2, [3, -1, 2**63 - 1, -(2**63), 1] * 4, strict=False):
                assert_same(compiled(x, start, stop, step), cut(x, start, stop, step))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_basic_index_with_unknown_sizes(data):
    shape = data.draw(strategies.array_shapes(min_dims=0, max_dims=3, min_side=0))
    key = data.draw(strategies.basic_indices(shape, allow_newaxis=True))
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    written = x.copy()
    written[key] = -1

    def use(x):
        return x[key], x.at[key].set(-1)

    signature = [ab.TensorSpec([None] * x.ndim, x.dtype)]
    assert_same(use(ab.asarray(x)), (x[key], written))
    assert_same(
        ab.function(use, engine="reference", input_signature=signature)(x), (x[key], written)
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x[3]", "index 3 is out of bounds for an axis of size 3"),
        ("x[2 * i]", "index -4 is out of bounds"),
        ("x[:, rows + 2]", "index 4 is out of bounds for an axis of size 4"),
        ("x[rows.astype(xp.uint64)]", "out of bounds"),
        ("x.at[0, 0, 5].set(1)", "index 5 is out of bounds"),
        ("x.at[rows * 2].add(1)", "index 4 is out of bounds"),
        ("x[mask.T]", "a mask of size 4 does not match an axis of size 3"),
        ("x.at[mask[:1]].set(0)", "a mask of size 1"),
        ("x[0, 0, 0, 0]", "found 4 indices|too many indices"),
        ("x[..., ...]", "one ellipsis"),
        ("x[1.0]", "must be an integer"),
    ],
)
def test_a_bad_index_raises(compiled, source, message):
    with pytest.raises(IndexError, match=message):
        compiled(lambda inputs: evaluate(source, ab, inputs))(INPUTS)
    # Outside a compiled function, plain indexing is NumPy's own.
    eager = source if ".at[" in source else f"x.at{source[1:]}.get()"
    with pytest.raises(IndexError, match=message):
        evaluate(eager, ab, {name: ab.asarray(value) for name, value in INPUTS.items()})


def test_a_bad_constant_index_fails_only_where_control_reaches_it(engine):
    pick = ab.function(lambda x, p: ab.cond(p, lambda: x[5], lambda: x[0]), engine=engine)
    assert pick(np.arange(1, 4), False) == 1
    with pytest.raises(ab.ExecutionError, match="index 5"):
        pick(np.arange(1, 4), True)


def test_floats_are_not_cut_down_to_fit_an_integer_tensor():
    with pytest.raises(TypeError, match="float64 values into a tensor of int64"):
        ab.arange(3).at[0].set(0.5)


def test_scalar_indices_need_no_gather_or_scatter():
    def use(x, i):
        return x[i, 1:], x.at[i, i].add(1), ab.take(x, i, axis=1)

    text = str(ab.function(use).trace(X, 1))
    assert "update_slice" in text
    assert "gather" not in text
    assert "scatter" not in text
