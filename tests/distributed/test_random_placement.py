"""Random programs give the same answers wherever their ops are placed."""

import random

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.devices import Device
from fuzz.programs import Generator
from helpers.effort import EFFORT


def outcome(program, inputs, specs, engine, seed=None):
    computation = ab.function(program, input_signature=specs, engine=engine).trace()
    if seed is not None:
        rng, device = random.Random(seed), None
        for node in computation._region.walk():
            device = Device(number=rng.randrange(3)) if rng.random() < 0.4 else device
            node.device = device
        computation._runner.is_distributed = True
    try:
        return [np.asarray(result) for result in computation(*inputs)]
    except ab.ExecutionError:
        return None


@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_placement_changes_no_result(seed, engine):
    generator = Generator(seed)
    arguments = generator.program(), list(generator.inputs.values()), generator.specs()

    expected = outcome(*arguments, "reference")
    found = outcome(*arguments, engine, seed)

    assert (found is None) == (expected is None)
    for a, b, kind in zip(found or (), expected or (), generator.outputs, strict=False):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if kind.smooth:
            tolerance = 2e-4 if kind.dtype == "float32" else 1e-10
            np.testing.assert_allclose(a, b, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(a, b)
