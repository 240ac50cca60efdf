"""A composite calls C in both engines, and has a derivative of its own."""

from dataclasses import dataclass

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.external import call_c
from anabranch.ir.types import FLOAT64
from anabranch.primitives.composite import Composite
from anabranch.primitives.external import CFunction, Pass
from anabranch.tracing.shapes import sizes
from helpers.derivatives import check_derivatives

EXP = CFunction("exp", "numpy.random._generator", "exp", (Pass.VALUE,), FLOAT64)


@dataclass(frozen=True)
class Growth(Composite):
    """exp(rate) * x, which is linear in x."""

    linear_in = 1

    def types(self, rate, x):
        return [x]

    def stage(self, rate, x):
        return [call_c(EXP, rate, shape=sizes(x))[0] * x]

    def jvp(self, tangents, results, rate, x):
        terms = [None if tangents[0] is None else tangents[0] * x, tangents[1]]
        return self(rate, sum(term for term in terms if term is not None))

    def transpose(self, cotangent, rate):
        return self(rate, cotangent)[0]


def test_its_derivatives_to_second_order(engine):
    def f(rate, x):
        return ab.fori_loop(0, 2, lambda _, x: Growth()(rate, x)[0], x)

    check_derivatives(f, [[0.1, -0.4], [2, 3]], engine, oracle=lambda r, x: np.exp(2 * r) * x)


def test_one_with_no_inline_form_is_not_exported(tmp_path):
    traced = ab.function(lambda x: Growth()(x, x)[0]).trace(np.ones(2))
    with pytest.raises(ab.UnsupportedError, match=r"Growth\(\) runs only in this process"):
        ab.export(traced, tmp_path / "f.pb")
