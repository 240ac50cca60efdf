"""Products that take over a neighbour's work. Small integers keep every result exact."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.convolution import Window, correlate


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


@pytest.mark.parametrize("batch", [3, 0])
@pytest.mark.parametrize("known", [True, False])
def test_a_reshaped_view_times_constant_weights(engine, batch, known):
    x, weights = integers(batch, 6, 5, 8), integers(48, 70)

    def f(x):
        rows = ab.reshape(ab.permute_dims(x + 1, (0, 2, 3, 1))[:, ::-1], (-1, 48))
        return rows @ weights, ab.reshape(x[:, :, 1:2], (-1, 48)) @ weights[:, :3]

    spec = ab.TensorSpec((batch if known else None, 6, 5, 8), x.dtype)
    first, second = ab.function(f, engine=engine, input_signature=[spec])(x)
    rows = (x + 1).transpose(0, 2, 3, 1)[:, ::-1].reshape(-1, 48)
    assert np.array_equal(first, rows @ weights)
    assert np.array_equal(second, x[:, :, 1:2].reshape(-1, 48) @ weights[:, :3])


def test_products_added_into_a_total_leave_its_first_value_alone(engine):
    def f(start, xs):
        def step(state, x):
            total, other = state
            return (total + x.T @ other, total * 0 + other), None

        def plain(total, x):
            return (x.T @ start)[:, ::-1][:20] @ x + total, None

        return ab.scan(step, (start, start), xs)[0][0], ab.scan(plain, start, xs)[0], start

    start, xs = integers(20, 20), integers(5, 20, 20)
    first, second, same = ab.function(f, engine=engine)(start, xs)
    assert np.array_equal(first, start + sum(x.T @ start for x in xs))
    assert np.array_equal(second, start + sum((x.T @ start)[:, ::-1] @ x for x in xs))
    assert np.array_equal(same, integers(20, 20)) and np.array_equal(start, same)


@pytest.mark.parametrize("constant", [False, True])
def test_weights_on_either_side_in_nested_loops(engine, constant):
    weights, x = integers(70, 70), integers(70)

    def trips(w, x, loop):
        def inner(_, x):
            return (w @ x + x @ w.T[::-1]) % 3

        return loop(0, 5, lambda i, x: loop(0, i, inner, x) + (w @ x) % 2, x)

    def plain_loop(start, stop, body, x):
        for i in range(start, stop):
            x = body(i, x)
        return x

    f = ab.function(lambda w, x: trips(weights if constant else w, x, ab.fori_loop), engine=engine)
    assert np.array_equal(f(weights, x), trips(weights, x, plain_loop))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("groups", "depth", "outputs"), [(3, 2, 5), (3, 1, 8), (24, 1, 1)])
def test_grouped_and_depthwise_convolutions(engine, groups, depth, outputs, known):
    x, weights = integers(2, 90, groups * depth), integers(17, depth, groups * outputs)

    def f(x):
        return correlate(x, ab.asarray(weights), [Window(90, 17, 1, 1, 16, 0)])

    spec = ab.TensorSpec((2 if known else None, *x.shape[1:]), x.dtype)
    found = ab.function(f, engine=engine, input_signature=[spec])(x)
    padded = np.pad(x, ((0, 0), (16, 0), (0, 0))).reshape(2, -1, groups, depth)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 17, axis=1)
    expected = np.einsum("bpgdw,wdgo->bpgo", windows, weights.reshape(17, depth, groups, -1))
    assert np.array_equal(found, expected.reshape(2, 90, -1))
