import math

import numpy as np
import pytest

import anabranch as ab
from anabranch.analysis import cost, loops, uses
from anabranch.analysis.ranges import Ranges
from anabranch.backends.llvm.lower.program import lower_program
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.passes import prepare
from anabranch.backends.llvm.targets.target import host
from anabranch.passes.pipeline import simplify
from helpers.passes import names, only, traced

X = np.arange(8.0)
ANY_LENGTH = ab.TensorSpec((None,), np.float64)


def simplified(fn, *args):
    return simplify(traced(fn, *args))


def proved_slices(region):
    ranges = Ranges(region)
    slices = [node for node in region.walk() if "steps" in node.attrs]
    return [ranges.stays_inside(node, 0) for node in slices]


def test_a_loops_variables_rows_and_uses():
    region = simplified(lambda x, w: ab.scan(lambda h, a: (h * w + a, h), w, x), X, X[1])
    loop = only(region, "loop")
    ((start, param, result, output),), ((row, rows),) = loops.carried(loop), loops.stacked(loop)
    assert (start, row, (output, rows)) == (region.params[1], param, region.results)
    assert set(loops.region_flows(loop)) == {
        *((start, param), (result, param), (param, output), (row, rows))
    }
    assert uses.all_uses(region)[start] == [loop, only(region, "multiply")]
    assert uses.all_uses(region)[param] == [only(region, "multiply"), None]
    assert uses.readers(region.nodes)[region.params[0]] == [loop]


def test_work_counts_trips_and_only_the_part_that_is_read():
    def f(x):
        return ab.fori_loop(0, 8, lambda i, total: total + x[i], 0.0)

    small, large, unknown = (
        cost.Work().of_region(simplified(f, x)) for x in (X, np.ones(10**6), ANY_LENGTH)
    )
    assert 8 < small == large <= unknown < 100
    assert cost.Work().of_region(simplified(ab.sum, ANY_LENGTH)) == math.inf


@pytest.mark.parametrize(("shift", "is_proved"), [(0, True), (1, True), (2, False), (-1, False)])
def test_an_index_is_bounded_by_a_size_that_is_not_known(shift, is_proved):
    def f(x):
        return ab.fori_loop(0, x.size - 1, lambda i, total: total + x[i + shift], 0.0)

    region = simplified(f, ANY_LENGTH)
    assert ("checked_index" not in names(region)) == is_proved
    assert proved_slices(region) == [True]


def test_native_code_drops_the_check_of_a_carried_index_that_stays_in_range():
    def failures(modulus):
        def f(x, n):
            def step(_, state):
                return (5 * state[0] + 1) % modulus, state[1] + x[state[0]]

            return ab.fori_loop(0, n, step, (0, 0.0))

        return (
            lower_program(prepare(simplified(f, X, 3), host()), host(), Options())
            .module.text()
            .count("_fail(")
        )

    assert failures(8) < failures(9)


def test_two_elements_of_a_carried_array_are_not_taken_for_one(engine):
    def f(pair, n):
        def step(_, pair):
            ab.check(pair[0] - 1 < pair[1], "out of order")
            return pair

        return ab.fori_loop(0, n, lambda i, p: step(i, p)[::-1], pair % 8)

    region = simplified(f, np.array([5, 0]), 1)
    assert Ranges(region).at(only(region, "check"))[0].low == 0
    with pytest.raises(ab.ExecutionError, match="out of order"):
        ab.function(f, engine=engine)(np.array([5, 0]), np.int64(1))
