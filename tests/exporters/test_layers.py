"""Convolutions and pools are written as ONNX's own ops, and give TensorFlow's recorded answers."""

import numpy as np
import pytest
import scipy.special

import anabranch as ab
from anabranch.arrays.convolution import Window, correlate
from anabranch.arrays.pooling import max_pool
from anabranch.arrays.slices import pad
from anabranch.importers.tensorflow.ops import OPS
from anabranch.importers.tensorflow.ops.layout import batch_to_space, space_to_batch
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
    "Softmax": "Softmax",
    "LogSoftmax": "LogSoftmax",
    "Exp": "Sigmoid Softplus",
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


def exported_op(name, x, path):
    kernel = OPS[name].configure({"T": x.dtype})
    return exported(as_importer(lambda x: kernel(x)), [x], True, path)[0][0]


@pytest.mark.parametrize(
    ("name", "oracle"), [("Softplus", lambda x: np.logaddexp(x, 0)), ("Erfc", scipy.special.erfc)]
)
def test_a_function_keeps_the_digits_of_small_results(name, oracle, tmp_path):
    edges = [np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 0.5]
    x = np.concatenate([edges, np.linspace(-110, 110, 100_001)]).astype("f")
    with np.errstate(invalid="ignore"):
        expected = oracle(x.astype("d"))
    np.testing.assert_allclose(exported_op(name, x, tmp_path / "m.onnx"), expected, 6e-7, 1e-44)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_a_softmax_keeps_nans_infinities_and_empty_rows(name, tmp_path):
    x = np.random.default_rng(0).normal(size=(5, 19)).astype("f")
    x[0, 3], x[1, 18], x[2, 0], x[3], x[4, 7] = np.nan, np.inf, -np.inf, -np.inf, -80
    with np.errstate(invalid="ignore"):
        shifted = x.astype("d") - x.max(1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    expected = np.exp(logs) if name == "Softmax" else logs
    np.testing.assert_allclose(exported_op(name, x, tmp_path / "m.onnx"), expected, 1e-5)
    for empty in x[:0], x[:, :0]:
        assert exported_op(name, empty, tmp_path / "m.onnx").shape == empty.shape


def dilations(path):
    nodes = pytest.importorskip("onnx").load(path).graph.node
    return next(list(x.ints) for node in nodes for x in node.attribute if x.name == "dilations")


@pytest.mark.parametrize(
    ("split", "join", "stride", "is_one_op"),
    [
        ([3], [3], 1, True),
        ([2, 3], [2, 3], 1, True),
        ([2, 3], [3, 2], 1, False),
        ([2], [2], 2, False),
    ],
)
def test_a_convolution_of_blocks_is_a_dilated_one(split, join, stride, is_one_op, tmp_path):
    random, rank = np.random.default_rng(0), len(split)
    x = random.normal(size=(2, *[16] * rank, 3)).astype("f")
    filter = random.normal(size=(*[1] * (2 - rank), *[2] * rank, 3, 4)).astype("f")

    @as_importer
    def layer(x):
        blocks = space_to_batch(x, split, ab.asarray([[2, 0]] * rank))
        blocks = blocks[:, None] if rank == 1 else blocks
        pairs = zip(blocks.shape[1:3], filter.shape, strict=False)
        y = correlate(blocks, ab.asarray(filter), [Window(*p, stride, 1, 0, 0) for p in pairs])
        y = ab.squeeze(y, 1) if rank == 1 else y
        return batch_to_space(y, join, ab.asarray([[0, 1]] * rank))

    [found], _ = exported(layer, [x], False, tmp_path / "m.onnx")
    np.testing.assert_allclose(found, ab.function(layer, engine="reference")(x), 1e-5, 1e-5)
    assert (dilations(tmp_path / "m.onnx")[-rank:] == split) == is_one_op


def test_groups_are_normalised_with_broadcasts_that_are_partly_written_out(tmp_path):
    def normalise(x):
        return (x - x.mean((1, 2, 4), keepdims=True)) * x.sum((0, 2, 4), keepdims=True)

    x = np.random.default_rng(0).normal(size=(2, 5, 16, 4, 3)).astype("f")
    [found], _ = exported(normalise, [x], False, tmp_path / "m.onnx")
    np.testing.assert_allclose(found, normalise(x), 1e-4, 1e-4)
