"""The programs that captured Python turns into."""

import collections
import warnings

import numpy as np
import pytest

import anabranch as ab
from anabranch.capture.session import Trace


def nodes(fn, *args):
    return list(ab.function(fn).trace(*args)._region.walk())


def census(fn, *args):
    return collections.Counter(node.primitive.name for node in nodes(fn, *args))


def test_while_and_if_give_the_program_of_the_explicit_forms():
    def plain(n):
        steps = 0
        while n > 1:
            half = n // 2
            n = half if n & 1 == 0 else 3 * n + 1
            steps += 1
        return steps

    def explicit(n):
        def step(n, steps):
            half = n // 2
            return ab.cond(n & 1 == 0, lambda: half, lambda: 3 * n + 1), steps + 1

        return ab.while_loop(lambda n, _: n > 1, step, (n, 0))[1]

    assert census(plain, 7) == census(explicit, 7)


def test_a_range_is_a_counted_loop_that_carries_no_flags():
    def total(x, n):
        for i in range(n):
            if i % 2:
                continue
            temporary = x * i
            x = x + temporary
        return x

    (loop,) = [node for node in nodes(total, 1.0, 5) if node.primitive.name == "loop"]
    assert not loop.attrs["tested"]
    assert len(loop.outputs) == 1


def test_a_match_on_integers_is_one_case():
    def pick(k, x):
        match k:
            case 0:
                return x + 1
            case 1 | 5:
                return x * 2
            case 2:
                return x - 3
            case _:
                return x / 2

    (case,) = [node for node in nodes(pick, 1, 1.0) if node.primitive.name == "case"]
    assert len(case.regions) == 4


def over_a_range(x, trips):
    for _ in range(trips):
        x = ab.sin(x)
    return x


def by_a_counter(x, trips):
    while trips:
        x, trips = ab.sin(x), trips - 1
    return x


@pytest.mark.parametrize("loop", [over_a_range, by_a_counter])
def test_plain_loops_unroll_up_to_32_trips(loop):
    assert census(lambda x: loop(x, 32), 1.0) == {"sin": 32}
    longer = census(lambda x: loop(x, 34), 1.0)
    assert (longer["loop"], longer["sin"]) == (1, 1)


def test_a_long_loop_that_cannot_compile_unrolls_with_a_warning(engine):
    def powers(x):
        found = []
        for k in range(40):
            found.append(x * k if k else [x])
        return ab.stack(found[1:])

    with pytest.warns(UserWarning, match="(?s)40 trips were unrolled") as caught:
        np.testing.assert_array_equal(ab.function(powers, engine=engine)(2), 2 * np.arange(1, 40))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "header", ["for _ in range(n):", "for _ in range(50):", "while total < 5:"]
)
def test_tracing_nested_loops_does_not_cost_two_to_the_depth(header, load_source, monkeypatch):
    depth, calls = 9, []
    monkeypatch.setattr(Trace, "count_step", lambda trace: calls.append(None))
    lines = ["def nested(x, n):", " total = 0"]
    lines += [" " * level + header for level in range(1, depth + 1)]
    lines += [
        " " * (depth + 1) + text for text in ("total += x * count()", "if total > 9: return total")
    ]
    module = load_source("\n".join([*lines, " return total"]))
    module.count = lambda: 3
    with warnings.catch_warnings(action="error"):
        assert census(module.nested, 1.5, 2)["loop"] == depth
    assert len(calls) < 2**depth


def changes_its_own_list(x):
    steps = list(range(40))
    for step in steps:
        x, steps[-1] = x + step, steps[-1] + 1
    return x


def powers_of_two(x):
    for k in range(100):
        x = x + 1 / 2**k + 2**-k
    return x


@pytest.mark.parametrize("fn", [changes_its_own_list, powers_of_two])
def test_a_long_loop_unrolls_if_only_python_gets_it_right(fn):
    with pytest.warns(UserWarning, match="were unrolled"):
        assert ab.function(fn, engine="reference")(1.0) == fn(1.0)
