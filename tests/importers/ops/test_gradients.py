"""The gradient of each op against the recorded result of `tf.gradients`."""

import numpy as np
import pytest

import anabranch as ab
from anabranch import arrays as xp
from importers.ops.table import THOROUGH, array_of, weights_of
from importers.ops.test_ops import ANSWERS, FAMILIES, apply, as_importer

# TensorFlow's gradient of these is not the derivative by each input, so differences are the oracle.
BY_DIFFERENCES = (
    "FusedBatchNormGrad",  # it takes the saved mean and variance to be those of x
    "FusedBatchNormGradV3",
    "TensorScatterUpdate",  # it credits an update that a later one replaces
)
REFUSED = ("BlockLSTMV2", "MatrixDiagV2", "MatrixDiagPartV2", "MatrixSetDiagV2")
MADE_UP = ("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")  # their maxima are not the input's


def weighted_sum(case):
    weights = weights_of(case.op, ANSWERS[case.key]["outputs"])

    def total(varied):
        outputs = apply(case, [varied.get(at, array_of(x)) for at, x in enumerate(case.inputs)])
        return sum(xp.sum(outputs[at] * weight) for at, weight in weights.items())

    return as_importer(total)


def differences(total, at, x, step=1 / 64):
    moves = step * np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)
    changes = [float(total({at: x + move}) - total({at: x - move})) for move in moves]
    return np.reshape(changes, x.shape) / (2 * step)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_are_tensorflows_wherever_those_are_finite(family, engine):
    cases = [case for case in FAMILIES[family] if ANSWERS[case.key]["gradients"]]
    for case in cases if THOROUGH or engine == "reference" else cases[3::16]:
        recorded, total = ANSWERS[case.key]["gradients"], weighted_sum(case)
        varied = {at: array_of(case.inputs[at]) for at in recorded}
        if case.op in REFUSED:
            with pytest.raises(ab.UnsupportedError, match="is not its derivative"):
                ab.grad(ab.function(total, engine=engine))(varied)
            continue
        for at, found in ab.grad(ab.function(total, engine=engine))(varied).items():
            expected, tolerance = recorded[at], 2e-4
            if case.op in BY_DIFFERENCES:
                expected, tolerance = differences(total, at, varied[at]), 1e-2
            if case.op not in MADE_UP:
                finite = np.isfinite(expected)
                pair = np.asarray(found)[finite], expected[finite]
                np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=f"{case}, {at}")
