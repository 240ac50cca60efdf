"""Random integer programs: the bounds hold, and guards and buffers change no answer."""

import random

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.reference import _Interpreter, interpret
from anabranch.ir.types import ListType
from anabranch.passes.legalise.buffers import lists_to_fixed_buffers, lists_to_growing_buffers
from anabranch.passes.legalise.families import ListRanges
from anabranch.passes.legalise.guards import add_guards
from anabranch.tracing.lists import List
from helpers.exports import RUNNERS, trace

TABLE = np.arange(12) * 7 % 5


def number(rng, dtype, depth=2):
    """A function of the variables and the list."""
    at, constant = rng.randrange(3), dtype(rng.choice([0, 1, 1, 2, 3, 5, 11, 60, 127]))
    if depth == 0:
        return lambda v, items: v[at]
    a, b = number(rng, dtype, depth - 1), number(rng, dtype, rng.randrange(depth))
    return rng.choice(
        [
            lambda *s: ab.constant(constant),
            lambda *s: a(*s) + constant,
            lambda *s: a(*s) - constant,
            lambda *s: a(*s) + b(*s),
            lambda *s: a(*s) - b(*s),
            lambda *s: -a(*s) * constant,
            lambda *s: ab.minimum(a(*s), constant),
            lambda *s: ab.maximum(a(*s), b(*s)),
            lambda *s: a(*s) % max(constant, dtype(1)),
            lambda *s: a(*s) // (b(*s) | 1),
            lambda *s: a(*s) & constant,
            lambda *s: ab.where(a(*s) < constant, b(*s), constant),
            lambda *s: ab.astype(ab.astype(a(*s), ab.int64) // 2, dtype),
            lambda *s: ab.astype(s[1].length(), dtype),
            lambda *s: ab.constant(TABLE.astype(dtype))[a(*s) // 8],
            lambda *s: ab.cond(s[1].has(a(*s)), lambda: s[1].get(a(*s)), lambda: b(*s)),
        ]
    )


def statement(rng, dtype, depth):
    """A function from the variables and the list to new ones."""
    at, a, b = rng.randrange(3), number(rng, dtype), number(rng, dtype, 1)
    step, limit = dtype(rng.choice([1, 1, 2, 50, 100])), dtype(rng.choice([2, 4, 9, 120]))

    def assign(v, value):
        return (*v[:at], value, *v[at + 1 :])

    simple = [
        lambda v, items: (assign(v, a(v, items)), items),
        lambda v, items: (assign(v, v[at] + step), items),
        lambda v, items: (assign(v, v[at] - step), items),
        lambda v, items: (assign(v, ab.maximum(v[at] + step, b(v, items))), items),
        lambda v, items: (v, items.append(a(v, items))),
        lambda v, items: (v, items.set(ab.clip(b(v, items), 0, limit), v[at])),
        lambda v, items: (v, items.resize(b(v, items) % limit).clear(v[at])),
    ]
    if depth == 0:
        return rng.choice(simple)
    first, second = (statement(rng, dtype, rng.randrange(depth)) for _ in range(2))

    def counting(v, items):
        def body(w, items):
            return assign((after := first(w, items))[0], w[at] + step), after[1]

        return ab.while_loop(lambda w, _: w[at] < limit, body, (v, items), maximum_iterations=6)

    def indexed(i, state):
        return second(*first((ab.astype(i, dtype), *state[0][1:]), state[1]))

    return rng.choice(
        [
            lambda *s: second(*first(*s)),
            lambda *s: ab.cond(s[0][at] < b(*s), lambda: first(*s), lambda: second(*s)),
            lambda *s: ab.fori_loop(0, 3, lambda _, state: second(*first(*state)), s),
            lambda *s: ab.fori_loop(0, b(*s) % 4, indexed, s),
            counting,
        ]
    )


def random_program(seed):
    rng = random.Random(seed)
    dtype = rng.choice([np.int8, np.uint8, np.int32, np.int64])
    parts = [statement(rng, dtype, 3) for _ in range(2)]

    def program(x):
        start = (x, x % 3, ab.constant(dtype(0))), List.empty().append(x)
        variables, items = parts[1](*parts[0](*start))
        read = [ab.cond(items.has(i), lambda i=i: items.get(i), lambda: -x) for i in (0, 2, 5)]
        return variables, items.length(), read

    inputs = [np.array(x, dtype) for x in (0, 1, 7, np.iinfo(dtype).max, np.iinfo(dtype).min)]
    return trace(program, inputs[0]), inputs


def answer(run, *args):
    try:
        return [np.asarray(result).tolist() for result in run(*args)]
    except ab.ExecutionError as error:
        return str(error)


class _Watching(_Interpreter):
    def __init__(self, ranges):
        super().__init__()
        self.ranges = ranges

    def node(self, node, inputs):
        for value, content, bounds in zip(node.inputs, inputs, self.ranges.at(node), strict=True):
            found = (
                [content.length] if isinstance(value.type, ListType) else content.ravel().tolist()
            )
            assert all(bounds.low <= each <= bounds.high for each in found), (node, found, bounds)
        return super().node(node, inputs)


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_and_rewrites_keep_answers_and_errors(seed):
    computation, inputs = random_program(seed)
    region = computation._region
    ranges, guarded = ListRanges(region), add_guards(region)
    rewritten = lists_to_fixed_buffers(guarded), lists_to_growing_buffers(guarded)
    for x in inputs:
        with np.errstate(all="ignore"):
            expected = answer(_Watching(ranges).region, region, [x])
        assert [answer(interpret, each, [x]) for each in rewritten] == [expected] * 2


@pytest.mark.peers
@pytest.mark.parametrize("target", ["onnx", "device"])
@pytest.mark.parametrize("seed", range(100, 110))
def test_random_programs_give_the_same_answers_elsewhere(target, seed):
    computation, inputs = random_program(seed)
    run = RUNNERS[target](computation)
    for x in inputs:
        expected = answer(interpret, computation._region, [x])
        if isinstance(expected, str) and target == "onnx":
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                run(x)
        else:
            assert answer(run, x) == expected
