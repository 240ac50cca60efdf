"""Convolutions and pools are written as ONNX's own ops, and give TensorFlow's recorded answers."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.convolution import Window
from anabranch.arrays.pooling import max_pool
from anabranch.arrays.slices import pad
from anabranch.tracing.shapes import sizes
from helpers.exports import onnx_session
from importers.ops.cases import CASES
from importers.ops.table import Fixed, Setting, array_of
from importers.ops.test_ops import ANSWERS, apply, as_importer, compare

pytestmark = pytest.mark.peers

LAYERS = {
    "Conv": "Conv Conv2D Conv3D DepthwiseConv2dNative",
    "ConvTranspose": "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
    "MaxPool": "MaxPool MaxPool3D",
    "AveragePool": "AvgPool AvgPool3D",
    "Relu": "Relu",
    "Clip": "Relu6",
    "Softplus": "Softplus",
    "Exp": "Sigmoid",
}


def exported(function, inputs, unknown_sizes, path):
    """The results in ONNX Runtime, and the names of the ops."""
    specs = [ab.TensorSpec([None] * x.ndim if unknown_sizes else x.shape, x.dtype) for x in inputs]
    ab.export(ab.function(function).trace(*specs), path)
    session = onnx_session(path)
    results = session.run(
        None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)}
    )
    return results, {node.op_type for node in pytest.importorskip("onnx").load(path).graph.node}


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_one_op_with_the_same_answer(layer, unknown_sizes, tmp_path):
    written = set()
    for case in [case for case in CASES if case.op in LAYERS[layer].split() and not case.fails]:
        at = next(at for at, x in enumerate(case.inputs) if not isinstance(x, Setting | Fixed))
        inputs = [*map(array_of, case.inputs)]
        if inputs[at].dtype.kind == "c":
            continue

        def function(x, case=case, at=at, inputs=inputs):
            return apply(case, [*inputs[:at], x, *inputs[at + 1 :]])

        unknown = unknown_sizes and not case.static and ANSWERS[case.key]["outputs"][0].size > 0
        results, ops = exported(as_importer(function), [inputs[at]], unknown, tmp_path / "m.onnx")
        compare(case, results)
        written |= ops
    assert layer in written


def test_the_derivatives_of_a_layer_are_exported_too(tmp_path):
    case = next(case for case in CASES if case.op == "Conv2D")
    x, filter = map(array_of, case.inputs)

    @as_importer
    def layer(x):
        return apply(case, [x, filter])[0]

    def derivatives(x):
        return *ab.jvp(layer, (x,), (x * x,)), ab.grad(lambda x: ab.sum(layer(x) ** 2))(x)

    results, _ = exported(derivatives, [x], False, tmp_path / "m.onnx")
    for found, expected in zip(results, ab.function(derivatives)(x), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


def test_padding_is_one_op(tmp_path):
    x, widths = np.arange(60, dtype="f").reshape(3, 4, 5), [(0, 0), (30, 1), (2, 40)]
    [found], ops = exported(lambda x: pad(x, widths, 7), [x], False, tmp_path / "m.onnx")
    np.testing.assert_array_equal(found, np.pad(x, widths, constant_values=7))
    assert ops == {"Pad", "Identity"}


def test_an_input_that_is_smaller_than_the_window_fails_and_gives_no_wrong_shape(tmp_path):
    def pool(x):
        return max_pool(x, [Window(sizes(x)[1], 3, 2, 1, 0, 0)])

    with pytest.raises(Exception, match="too small for a window of 3"):
        exported(as_importer(pool), [np.ones((1, 2, 1), "f")], True, tmp_path / "m.onnx")
