"""A primitive without regions may have several outputs."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.llvm.executable import Executable
from anabranch.backends.llvm.lower.regions import RULES
from anabranch.backends.reference import interpret
from anabranch.ir.graph import Node, Region
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import common_shape
from anabranch.ir.verifier import verify
from anabranch.support.errors import GraphError
from anabranch.tracing.scopes import bind
from helpers.passes import names, only, rewritten, staged


class Private(Primitive):
    """It stays out of the registry."""


def _types(a, b):
    common_shape(a.type.shape, b.type.shape)
    return b.type, a.type


swap = Private("swap", _types, lambda a, b: (b, a), multiple_results=True)
X, Y = np.arange(3.0), np.array([5, 7, 9])


@pytest.fixture(autouse=True)
def _lowering(monkeypatch):
    monkeypatch.setitem(RULES, swap, lambda frame, node: [frame[v] for v in node.inputs[::-1]])


@pytest.mark.parametrize("size", [3, None])
def test_each_output_has_its_own_type_and_value(size, engine):
    def f(x, y):
        def trip(_, pair):
            second, first = bind(swap, *pair)
            return first * 2, second + 1

        return ab.fori_loop(0, y[0], trip, (x, y))

    program = staged(f, *(ab.TensorSpec((size,), each.dtype) for each in (X, Y)))
    x, y = Executable(program).run([X, Y]) if engine == "native" else interpret(program, [X, Y])
    np.testing.assert_array_equal(x, X * 32, strict=True)
    np.testing.assert_array_equal(y, Y + 5, strict=True)


def test_equal_nodes_are_shared_and_constants_are_folded():
    def f(x, y):
        return bind(swap, x, y)[0], bind(swap, x, y)[1], bind(swap, X, Y)[0]

    assert names(staged(f, X, Y)) == ["swap"]


def test_a_node_stays_whole_while_any_output_is_used():
    assert (
        len(only(rewritten(lambda x, y: bind(swap, x, y)[1], X, Y, trace=staged), "swap").outputs)
        == 2
    )
    assert not names(rewritten(lambda x, y: (bind(swap, x, y), x)[1], X, Y, trace=staged))


def test_the_verifier_checks_every_output():
    program = staged(lambda x, y: bind(swap, x, y)[0], X, Y)
    (node,) = program.nodes
    short = Node(swap, node.inputs, node.outputs[:1], {})
    with pytest.raises(GraphError, match=r"swap gives int64\[3\], float64\[3\]"):
        verify(Region(program.params, [short], program.results))
