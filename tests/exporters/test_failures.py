"""What fails in our engines fails on a device and in ONNX Runtime, and the rest is reported."""

import re
import warnings

import numpy as np
import pytest

import anabranch as ab
from anabranch.tracing.lists import List
from helpers.arrays import assert_close
from helpers.exports import device_runner, onnx_runner, trace

X = np.arange(4.0)


def checked(x, i):
    def step(k, total):
        ab.check(total < 10, "total {} is too large at trip {}, of {}", total, k, x)
        return total + x[2] * 2

    return ab.fori_loop(0, i, step, 0.0)


def guarded_loop(x, i):
    ab.check(i > 0, "{} would never end", i)
    return ab.while_loop(lambda n: n != 0, lambda n: n - 1, i * 2**40 % 2**62 * (i < 0) + i)


def untaken(x, i):
    return ab.cond(i > 9, lambda: x[ab.constant(7) + i * 0] + 1 // ab.constant(0), lambda: x[0])


# The function, an `i` that works and one that does not.
FAILURES = {
    "index": (lambda x, i: x[i], -4, -5),
    "large index": (lambda x, i: x[i], 3, 2**32),
    "gather": (lambda x, i: x[ab.stack([i * 0, i, i + 1])], 2, 4),
    "second axis": (lambda x, i: ab.reshape(x, (2, 2))[ab.arange(1), i + ab.arange(1)], 1, 2),
    "update": (lambda x, i: x.at[i].set(1.0), -1, 4),
    "scatter": (lambda x, i: x.at[ab.stack([i, i])].add(1.0), 0, -9),
    "division": (lambda x, i: ab.floor_divide(ab.arange(3), i), -1, 0),
    "remainder": (lambda x, i: ab.remainder(5, i), 3, 0),
    "power": (lambda x, i: 2**i, 62, -1),
    "check in a loop": (checked, 3, 10**15),
    "check before a loop": (guarded_loop, 3, -1),
    "branch": (untaken, 0, 10),
    "array write": (lambda x, i: ab.TensorArray(x.dtype, 2).write(i, x).stack(), 1, 2),
    "array read": (lambda x, i: ab.TensorArray(x.dtype, 2).write(0, x).read(i), 1, -1),
    "list read": (lambda x, i: List.empty().set(2, x).get(i), 2, 3),
    "unwritten": (lambda x, i: List.empty().set(2, x).get(i), 2, 1),
}


@pytest.mark.peers
@pytest.mark.parametrize("name", FAILURES)
def test_failures_are_raised_elsewhere_too(name):
    fn, good, bad = FAILURES[name]
    computation = trace(fn, X, good)
    with pytest.raises(ab.ExecutionError) as expected:
        computation(X, bad)
    on_device, in_onnx = device_runner(computation), onnx_runner(computation)
    for run in on_device, in_onnx:
        assert_close(run(X, good)[0], computation(X, good))
    with pytest.raises(type(expected.value), match=re.escape(str(expected.value))):
        on_device(X, bad)
    with pytest.raises(Exception, match=r"Gather node\. Name:'v[0-9]+: check"):
        in_onnx(X, bad)


@pytest.mark.peers
@pytest.mark.parametrize(
    "fn", [lambda x, y: x + y, lambda x, y: ab.broadcast_to(x, ab.shape(y)[:1])[:0], ab.vecdot]
)
def test_sizes_that_do_not_fit_fail_in_onnx_runtime(fn):
    run = onnx_runner(trace(fn, X, X, unknown_sizes=True))
    run(X, X)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(X, X[:3])


def test_stablehlo_text_warns_of_each_check_and_print_that_it_leaves_out():
    def program(x, i):
        ab.check(x[0] >= 0, "{} is negative", x[0])
        ab.print("at", i)
        return x[i]

    with pytest.warns(UserWarning) as caught:
        text = trace(program, X, 0).stablehlo()
    checks, prints = (str(warning.message) for warning in caught)
    assert '"... is negative" at ' + __file__ in checks
    assert "index ... is out of bounds" in checks
    assert '"at ..."' in prints
    assert {warning.filename for warning in caught} == {__file__}
    assert "func.func public @main" in text


def test_indices_that_are_in_range_give_no_warning():
    def program(x, i):
        def loss(x):
            totals = ab.scan(lambda total, item: (total * item, total), 1.0, x)[1]
            return ab.fori_loop(1, 4, lambda k, v: v * x[k] + x[k - 1], ab.sum(totals))

        def step(k, array):
            return k + 1, array.write(k, x[k])

        array = ab.while_loop(lambda k, _: k < 4, step, (0, ab.TensorArray(x.dtype, 4)))[1]
        picks = x[i % 4], x[ab.argmax(x)], ab.sort(x), ab.dynamic_slice(x, [i], [2]), i // 2
        return ab.grad(loss)(x), array.stack(), picks

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "stablehlo.while" in trace(program, X, 0).stablehlo()


@pytest.mark.peers
def test_onnx_warns_of_checks_and_prints(tmp_path):
    pytest.importorskip("onnx")

    def program(x):
        ab.check(x > 0, "not positive")
        ab.print("x is", x)
        return x

    with pytest.warns(UserWarning) as caught:
        ab.export(trace(program, 1.0), tmp_path / "model.onnx")
    checks, prints = (str(warning.message) for warning in caught)
    assert "not positive" in checks
    assert "x is ..." in prints


def halve(x):
    return ab.while_loop(lambda v: v > 1, lambda v: ab.sqrt(v) * 0.9, x[3])


def grow(x):
    return ab.while_loop(lambda v: ab.sum(v) < 99, lambda v: ab.concat([v, v]), x)


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: x[x > 0], "unknown size.*ab.where"),
        (grow, "this loop gives float64.*unknown size"),
        (ab.grad(halve), "bound.*maximum_iterations"),
    ],
)
def test_what_xla_cannot_express_is_refused_at_its_line(fn, words, tmp_path):
    with pytest.raises(ab.UnsupportedError, match=f"(?s){words}.*at {re.escape(__file__)}:"):
        ab.export(trace(fn, X), tmp_path / "model.mlir")
    assert not list(tmp_path.iterdir())


def test_an_input_of_unknown_size_is_refused_by_name():
    with pytest.raises(ab.UnsupportedError, match=r"the input x is float64\[\?\]"):
        trace(lambda x: x, X, unknown_sizes=True).stablehlo()
