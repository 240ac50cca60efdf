"""In each function one line has nearly all the work, so no test depends on the machine's speed."""

import inspect
import math

import numpy as np
import pytest

import anabranch as ab

RNG = np.random.default_rng(0)


def products(x, n):
    for _ in range(n):
        total = x[0] + 1
        x = np.sin(x @ x / total)[0] + x * 0.5
    return x


def fused(x):
    y = np.exp(np.sin(np.cos(np.tanh(x))))
    z = y + 1
    return z.sum()


def scalars(x, n):
    for _ in range(n):
        y = math.exp(math.sin(math.cos(math.tanh(x))))
        x = y - 1
    return x


@pytest.mark.parametrize(
    ("fn", "args", "offset"),
    [
        (products, (RNG.random((150, 150)), 100), 3),
        (fused, (RNG.random(1_000_000),), 1),
        (scalars, (0.5, 200_000), 2),
    ],
)
def test_the_line_with_the_work_comes_first(fn, args, offset):
    report, (source, first) = ab.profile(fn, *args), inspect.getsourcelines(fn)
    assert report.lines[0][:2] == (__file__, first + offset)
    assert sum(line.seconds for line in report.lines) == pytest.approx(report.seconds)
    row = str(report).splitlines()[2]
    assert f"test_profile.py:{first + offset}" in row
    assert row.endswith(source[offset].strip())


def test_a_gradient_is_charged_to_the_lines_of_its_function():
    report = ab.profile(ab.grad(fused), RNG.random(500_000))
    assert report.lines[0].line == inspect.getsourcelines(fused)[1] + 1


def test_what_the_function_writes_is_left_alone():
    count, captured, x = ab.Variable(0), np.zeros(3), np.ones(3)

    def step(x):
        x += 1
        captured[:] += x
        count.assign_add(1)

    assert ab.profile(step, x).lines
    assert (x.tolist(), captured.tolist(), count.numpy()) == ([1, 1, 1], [0, 0, 0], 0)


def test_effects_happen_once(capsys):
    ab.profile(lambda x: print("sum", x.sum()), x=np.ones(3))
    assert capsys.readouterr().out == "sum 3.0\n"


def test_a_failure_reaches_the_caller():
    with pytest.raises(IndexError, match=r"test_profile\.py"):
        ab.profile(lambda x, at: x[at], np.ones(3), 7)
    with pytest.raises(TypeError, match="needs a function"):
        ab.profile(3)
