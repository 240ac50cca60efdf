"""No call of the table gives a wrong answer for complex or half operands. It may refuse them."""

import ast

import numpy as np
import pytest

import anabranch as ab
from anabranch.tracing.tensor import to_tensor
from helpers.library import INPUTS, SMOOTH, Call, calls_of, families, ours, theirs

RNG = np.random.default_rng(5)
ARRAYS = {name: INPUTS[name] for name in [*SMOOTH, "f", "empty"] if np.ndim(INPUTS[name])}
OPERANDS = {
    "complex": {k: x + 1j * RNG.normal(size=x.shape).astype(x.dtype) for k, x in ARRAYS.items()},
    "half": {name: x.astype(np.float16) for name, x in ARRAYS.items()},
}


def expressions(family):
    for call in calls_of(family):
        tree = ast.parse(call.source, mode="eval").body
        for each in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
            yield Call(ast.unparse(each), "", ())


@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("family", families())
def test_a_call_agrees_or_raises(family, kind):
    inputs = INPUTS | OPERANDS[kind]
    for call in expressions(family):
        # Which parts of a complex product with infinity are NaN depends on the BLAS.
        if call.names.isdisjoint(ARRAYS) or {"inf", "np"} <= call.names:
            continue
        try:
            expected = theirs(call, inputs)
            found = ours(call, {name: to_tensor(inputs[name]) for name in call.names & {*inputs}})
        except (ab.UnsupportedError, TypeError, ValueError, NotImplementedError):
            continue
        for pair in zip(*map(ab.tree.leaves, (found, expected)), strict=True):
            x, y = map(np.asarray, pair)
            assert x.dtype == y.dtype, call.source
            error = 1e-2 if kind == "half" else 1e-4 if "f" in call.names else 1e-9
            np.testing.assert_allclose(x, y, error, error, err_msg=call.source)
