"""Prints, logs, warnings, draws and errors happen on each call, where control reaches them."""

import contextlib
import io
import logging
import random
import warnings

import numpy as np
import pytest

import anabranch as ab
from helpers.python import Cases, assert_like_python

cases = Cases()


@cases.of(np.random.default_rng(5), 40)
def walk(rng, n):
    x, order = rng.normal(), np.arange(5)
    for _ in range(n):
        x += rng.normal() if rng.random() < 0.5 else rng.exponential(2.0)
    rng.shuffle(order)
    return x, order


@cases.of(3)
def global_streams(n):
    return np.random.rand(n) + np.random.normal(0, 2) + np.random.randint(5), random.random()


@cases.of(np.array([0.25, 1.5, 2.0]), 3)
def prints(x, n):
    for i in range(n):
        if x[i] > 1:
            print(f"{i:3d} {x[i]:.3f}", x[:2], "x=%g" % x[i], sep="|")  # noqa: UP031


@contextlib.contextmanager
def announced():
    print("start", flush=True)
    yield
    print("end", flush=True)


@cases.of(np.float32(1))
def prints_under_a_manager(x):
    with announced():
        print(x / 3, str(x / 7))
    print(f"{x / 3}")


@cases.of(np.array([0.285, 2.675, 0.125, -0.001, 1e300, 0.375]), 37)
def methods_of_pythons_numbers(x, n):
    return [round(float(v), 2) for v in x], n.bit_length(), n.bit_count(), round(n, 1)


@pytest.mark.parametrize(("fn", "arguments"), cases)
def test_it_does_what_python_does(fn, arguments, engine):
    assert_like_python(fn, *arguments, engine=engine)


def test_a_warning_fires_where_control_reaches_it(compiled):
    @compiled
    def report(residual):
        if residual > 1:
            warnings.warn(f"stopped at {residual}", stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as seen:
        for residual in 0.0, 9.0, 8.0:
            report(residual)
    assert [(str(w.message), w.filename) for w in seen] == [
        (f"stopped at {x}", __file__) for x in (9.0, 8.0)
    ]


def test_a_log_record_names_the_users_line(compiled, caplog):
    logger = logging.getLogger("solver")

    def halve(x):
        while x > 1:
            logger.warning("x is %s", x)
            x /= 2

    compiled(halve)(4.0)
    line = halve.__code__.co_firstlineno + 2
    found = [(r.getMessage(), r.funcName, r.lineno) for r in caplog.records]
    assert found == [("x is 4.0", "halve", line), ("x is 2.0", "halve", line)]


@pytest.mark.peers
def test_a_progress_bar_follows_the_loop(compiled):
    tqdm, screen = pytest.importorskip("tqdm"), io.StringIO()

    def total(n):
        found = 0
        for i in tqdm.tqdm(range(n), file=screen, mininterval=0):
            found += i
        return found

    assert compiled(total)(50) == sum(range(50))
    assert "25/50" in screen.getvalue() and "50/50" in screen.getvalue()


def test_an_error_keeps_what_it_holds(compiled):
    class Diverged(Exception):
        def __init__(self, size):
            super().__init__("it diverged", size)
            self.size = size

    def solve(x):
        if x > 1:
            raise Diverged(2 * x)
        return x

    assert compiled(solve)(0.5) == 0.5
    with pytest.raises(Diverged) as caught:
        compiled(solve)(2.0)
    assert (caught.value.args, caught.value.size) == (("it diverged", 4.0), 4.0)


def test_an_error_that_is_always_raised_shows_its_value(compiled):
    def fail(x):
        raise ValueError(x)

    with pytest.raises(ValueError, match=r"2\.5"):
        compiled(fail)(2.5)


def test_numpy_raises_for_a_bad_matrix(compiled):
    with pytest.raises(np.linalg.LinAlgError):
        compiled(lambda a: np.linalg.cholesky(a))(np.array([[1.0, 2], [2, 1]]))
    assert np.isnan(compiled(ab.linalg.cholesky)(np.array([[1.0, 2], [2, 1]]))).any()
