"""The declarations, against TensorFlow's recorded definitions."""

import inspect

import numpy as np
import pytest

import anabranch as ab
from anabranch.importers.tensorflow.ops import OPS, initial_random_state
from anabranch.tracing.cells import Cell
from importers.ops import document
from importers.ops.cases import CASES
from importers.ops.table import attribute, data, load_answers

DEFINITIONS, ANSWERS = load_answers()
FLOAT = {"T": np.dtype("float32")}
CONVOLUTION = {**FLOAT, "strides": [1, 1, 1, 1], "padding": "SAME"}


def test_the_recording_is_current_and_covers_every_op():
    ours = {name for name, op in OPS.items() if ".tensorflow.ops." in op.function.__module__}
    assert set(DEFINITIONS) == ours
    assert set(ANSWERS) == {case.key for case in CASES}
    # TensorFlow no longer runs this op, which has its own test below.
    assert ours - {case.op for case in CASES} == {"BatchNormWithGlobalNormalization"}


def test_arguments_have_tensorflows_names_types_and_counts():
    for name, definition in DEFINITIONS.items():
        for side in ("inputs", "outputs"):
            declared = [[a.name, a.type, a.count or ""] for a in getattr(OPS[name], side)]
            assert declared == definition[side], name


def test_attributes_have_tensorflows_names_and_defaults():
    for name, definition in DEFINITIONS.items():
        op = OPS[name]
        assert set(op.defaults) | op.ignored >= set(definition["attrs"]), name
        for attr, default in op.defaults.items():
            want = attribute(definition["defaults"].get(attr, inspect.Parameter.empty))
            if isinstance(default, float):
                default = float(np.float32(default))
            assert (list(default) if isinstance(default, tuple) else default) == want, (name, attr)


@pytest.mark.parametrize(
    ("attrs", "named"),
    [({"data_format": "NCHW_VECT_C"}, "data_format='NCHW_VECT_C'"), ({"groups": 2}, "'groups'")],
)
def test_an_attribute_that_is_not_implemented_is_refused(attrs, named):
    kernel = OPS["Conv2D"].configure(CONVOLUTION | attrs)
    assert named in kernel.refusal
    with pytest.raises(ab.UnsupportedError, match=named):
        kernel(ab.ones((1, 1, 1, 1)), ab.ones((1, 1, 1, 1)))


def test_strides_across_the_batch_are_refused():
    kernel = OPS["Conv2D"].configure(CONVOLUTION | {"strides": [2, 1, 1, 1]})
    with pytest.raises(ab.UnsupportedError, match="across the batch"):
        kernel(ab.ones((2, 1, 1, 1)), ab.ones((1, 1, 1, 1)))


def test_notes_and_hints_are_accepted():
    attrs = CONVOLUTION | {"_output_shapes": [None], "use_cudnn_on_gpu": False}
    assert OPS["Conv2D"].configure(attrs).refusal is None


def test_a_missing_attribute_is_named():
    with pytest.raises(ab.GraphError, match="Conv2D lacks its attribute 'strides'"):
        OPS["Conv2D"].configure({**FLOAT, "padding": "SAME"})


def test_outputs_are_found_by_the_names_that_functions_use():
    attrs = {"Tvalues": FLOAT["T"], "Tindices": np.dtype("int32"), "PARAMS_RAGGED_RANK": 2}
    kernel = OPS["RaggedGather"].configure(attrs | {"OUTPUT_RAGGED_RANK": 2})
    assert kernel.output_index("output_nested_splits", 1) == 1
    assert kernel.output_index("output_dense_values", 0) == 2
    with pytest.raises(ab.GraphError, match="output_dense_values:1"):
        kernel.output_index("output_dense_values", 1)


def test_an_axis_that_only_running_shows_is_refused_when_compiling(engine):
    expand = ab.function(OPS["ExpandDims"].configure(FLOAT).__call__, engine=engine)
    with pytest.raises(ab.UnsupportedError, match="'dim' of ExpandDims must be known"):
        expand(data(2), np.int32(0))


@pytest.mark.parametrize("scaled", [False, True])
def test_the_oldest_batch_norm(scaled):
    attrs = FLOAT | {"variance_epsilon": 0.5, "scale_after_normalization": scaled}
    x, mean, variance, beta, gamma = data(1, 2, 2, 3), data(3), data(3, low=1), -data(3), data(3)
    kernel = OPS["BatchNormWithGlobalNormalization"].configure(attrs)
    [y] = kernel(*map(ab.asarray, (x, mean, variance, beta, gamma)))
    expected = (x - mean) / np.sqrt(variance + 0.5) * (gamma if scaled else 1) + beta
    np.testing.assert_allclose(y, expected, rtol=1e-5)


def test_random_ops_without_a_seed_differ_between_sessions():
    kernel = OPS["RandomUniform"].configure({"T": np.dtype("int32"), "dtype": FLOAT["T"]})
    first, second = (
        kernel(ab.asarray([8], ab.int32), state=Cell(initial_random_state(kernel.attrs)))[0]
        for _ in range(2)
    )
    assert not np.array_equal(first, second)


def test_the_page_that_lists_the_ops_is_current():
    assert document.PAGE.read_text() == document.page(), "run tests/importers/ops/document.py"
