"""Loops, branches, lists and gradients, run by the real consumers against the reference engine."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.tracing.lists import List
from helpers.exports import assert_agrees

pytestmark = pytest.mark.peers
everywhere = pytest.mark.parametrize("target", ["onnx", "stablehlo", "device"])
RNG = np.random.default_rng(0)


@everywhere
def test_nested_loops_and_branches(target):
    def collatz(n):
        def step(n, steps):
            return ab.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return ab.while_loop(lambda n, _: n != 1, step, (n, 0))[1]

    def total(limit):
        return ab.fori_loop(1, limit, lambda i, total: total + collatz(i), 0)

    assert_agrees(target, total, (28,), (0,), (2,))


def scans(xs):
    def step(carry, x):
        return carry * 0.5 + x, (carry, ab.sum(x))

    start = ab.ones(ab.shape(xs)[1:])
    return (
        ab.scan(step, start, xs),
        ab.scan(step, start, xs, reverse=True),
        ab.scan(lambda _, i: (None, i), None, ab.arange(ab.shape(xs)[0])),
        ab.vmap(lambda x: ab.while_loop(lambda v: v < 9, lambda v: v * 2 + 1, abs(x[0])))(xs),
    )


@everywhere
@pytest.mark.parametrize("length", [0, 5])
def test_stacked_outputs(target, length):
    assert_agrees(target, scans, (RNG.normal(size=(length, 3)),))


def test_one_onnx_model_serves_every_size():
    def evens_and_a_growing_vector(xs):
        grown = ab.while_loop(
            lambda v: ab.shape(v)[0] < 9, lambda v: ab.concat([v, v + 1]), ab.zeros(1)
        )
        return scans(xs), xs[xs[:, 0] > 0], ab.nonzero(xs > 1), grown, xs[:, :1] + xs[:1]

    calls = [(RNG.normal(size=shape),) for shape in [(4, 3), (1, 1), (7, 2), (0, 3)]]
    assert_agrees("onnx", evens_and_a_growing_vector, *calls, unknown_sizes=True)


def rnn(w, xs):
    def step(t, h, outputs):
        h = ab.tanh(h @ w + inputs.read(t))
        return t + 1, h, outputs.write(t, h)

    count = ab.shape(xs)[0]
    inputs = ab.TensorArray(xs.dtype, count).unstack(xs)
    start = np.int32(0), ab.zeros_like(xs[0]), ab.TensorArray(xs.dtype, count)
    return ab.while_loop(lambda t, *_: t < count, step, start)[2].stack()


@everywhere
def test_a_tensor_array_rnn_and_its_gradient(target):
    def both(w, xs):
        return rnn(w, xs), ab.grad(lambda w, xs: ab.sum(rnn(w, xs) ** 2), (0, 1))(w, xs)

    assert_agrees(target, both, (RNG.normal(size=(3, 3)), RNG.normal(size=(6, 2, 3))))


def wander(x, most=None):
    def inner(v):
        return ab.fori_loop(0, 3, lambda i, v: ab.cond(v > i, lambda: ab.sin(v), lambda: v * v), v)

    return ab.while_loop(
        lambda v, _: v < 6, lambda v, s: (v + 1.1, s * inner(v)), (x, x), maximum_iterations=most
    )[1]


@everywhere
def test_gradients_of_bounded_loops(target):
    def counted(x):
        def step(i, v):
            return i + 2, ab.sin(v) * x

        return ab.while_loop(lambda i, v: (i < 11) & (v > 0.3), step, (0, x))[1]

    def derivatives(x):
        first = ab.grad(lambda x: wander(x, 5))
        count = ab.minimum(ab.astype(x, ab.int64), 6)
        clipped = ab.grad(lambda x: ab.fori_loop(0, count, lambda _, v: ab.sin(v) * x, x))
        return first(x), ab.grad(first)(x), ab.grad(counted)(x), clipped(x)

    assert_agrees(target, derivatives, (0.3,), (4.0,), (7.0,), (1.2,))


def test_onnx_needs_no_bound_on_a_tape():
    first = ab.grad(wander)
    assert_agrees("onnx", lambda x: (first(x), ab.grad(first)(x)), (0.3,), (-9.0,), (7.0,))


@everywhere
def test_lists_keep_gaps_and_nest(target):
    def program(x, k):
        k = ab.clip(k, 0, 5)
        items = List.empty().resize(2).set(k, x).append(x * 2).clear(k - 7)
        shrunk = items.resize(k).resize(8)
        nested = ab.fori_loop(
            0,
            3,
            lambda i, outer: outer.append(
                ab.fori_loop(0, i + 1, lambda j, inner: inner.append(x * j + i), List.empty())
            ),
            List.empty(),
        )
        row = nested.get(k % 3)
        return (
            [items.length(), items.get(k), items.clear(k).has(k), row.length(), row.get(k % 3)],
            [[each.has(i) for i in range(-1, 9)] for each in (items, shrunk)],
        )

    assert_agrees(target, program, *[(np.array([1.0, 2.0]), k) for k in (0, 1, 5)])


def test_onnx_lists_hold_elements_of_different_sizes():
    def pieces(x, lengths):
        array = ab.TensorArray(x.dtype, dynamic_size=True, infer_shape=False).split(x, lengths)
        return array.read(1), array.write(0, x[:1, :]).concat(), array.size()

    calls = [(RNG.normal(size=(6, 2)), np.array(lengths)) for lengths in ([1, 3, 2], [6, 0])]
    assert_agrees("onnx", pieces, *calls, unknown_sizes=True)


@everywhere
def test_library_functions(target):
    def program(a, key):
        square = a @ a.T + ab.eye(4)
        return (
            ab.linalg.cholesky(square),
            ab.linalg.solve(square, a),
            ab.top_k(a, 2),
            ab.softmax(a),
            ab.random.normal(key, (3,)),
            ab.random.randint(key, (3,), 0, 10),
        )

    assert_agrees(target, program, (RNG.normal(size=(4, 3)), np.asarray(ab.random.key(1))))
