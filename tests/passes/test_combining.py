"""Programs that make very many values, and only then join them or add them up."""

from itertools import accumulate

import numpy as np
import pytest

import anabranch as ab
from anabranch.passes.combining import combine_early
from helpers.passes import names, staged

X = np.arange(20.0)


def stacked(xp, x, count):
    return xp.stack([x * k for k in range(count)])


def joined(xp, x, count):
    return xp.concat([x[k % 3 :] + k for k in range(count)])


def added(xp, x, count):
    return sum([x * k for k in range(count)])  # a generator would add as it goes


def most_waiting(region):
    last = {value: at for at, node in enumerate(region.nodes) for value in node.reads()}
    changes = [0] * len(region.nodes)
    for at, node in enumerate(region.nodes):
        for value in node.outputs:
            changes[at] += 1
            changes[last.get(value, -1)] -= 1
    return max(accumulate(changes))


@pytest.mark.parametrize("program", [stacked, added])
def test_the_values_that_wait_do_not_grow_with_the_program(program):
    before = staged(lambda x: program(ab, x, 2000), X)
    assert most_waiting(before) >= 2000
    assert most_waiting(combine_early(before)) < 300


@pytest.mark.parametrize(
    ("program", "size"), [(stacked, 20), (stacked, None), (joined, None), (added, 20)]
)
def test_the_parts_keep_their_order(program, size, engine):
    function = ab.function(lambda x: program(ab, x, 385), engine=engine)
    compiled = function.trace(ab.TensorSpec((size,), "float64"))
    np.testing.assert_array_equal(compiled(X), program(np, X, 385))


def test_a_division_that_may_fail_stays_behind_a_check():
    def f(x, divisors):
        early = x + 1
        others = [x * k for k in range(200)]
        ab.check(divisors[0] != 0, "no divisor")
        return others, early // divisors

    found = names(combine_early(staged(f, np.arange(20), np.arange(20))))
    assert found.index("check") < found.index("floor_divide")
