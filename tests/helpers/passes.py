"""Runs a function's IR before and after the passes."""

import numpy as np

import anabranch as ab
from anabranch.backends.reference import interpret
from anabranch.ir.types import TensorType
from anabranch.passes.pipeline import optimise, simplify
from anabranch.tracing.staging import trace_program


def traced(fn, *args):
    return ab.function(fn, engine="reference").trace(*args)._program.region


def staged(fn, *args):
    """Like `traced`, but Python itself runs `fn`, which may then use anything."""
    types = [TensorType(x.dtype, x.shape) for x in args]
    return trace_program(lambda params: ab.tree.leaves(fn(*params)), types).region


def names(region):
    return [node.primitive.name for node in region.walk()]


def only(region, name):
    (node,) = [node for node in region.walk() if node.primitive.name == name]
    return node


def assert_same_bits(found, expected):
    assert len(found) == len(expected)
    for first, second in zip(found, expected, strict=True):
        np.testing.assert_array_equal(first, second, strict=True)
        if first.dtype.kind == "f":
            assert (np.signbit(first) == np.signbit(second))[~np.isnan(first)].all()


def rewritten(fn, *args, specs=None, native=False, trace=traced):
    """The IR after the passes, which is checked to give what the IR before them does."""
    before = trace(fn, *(specs or args))
    after = optimise(simplify(before)) if native else simplify(before)
    assert_same_bits(interpret(after, args), interpret(before, args))
    return after
