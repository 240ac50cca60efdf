"""`ab.export` and `convert`: names, variables, and what they refuse."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.exporters.converting import convert
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import Model, NodeRecord
from helpers.exports import onnx_session, text_runner, trace

ROMAN = Path(__file__).parents[2] / "examples" / "roman.pb"
FLOAT = np.dtype(np.float32)


@pytest.fixture
def onnx_path(tmp_path):
    pytest.importorskip("onnx")
    return tmp_path / "model.onnx"


def names(model):
    return [[item.name for item in group] for group in (model.get_inputs(), model.get_outputs())]


@pytest.mark.peers
def test_onnx_names_come_from_the_parameters(onnx_path):
    def step(v0, state, output_0):
        return v0 + state["h"], v0, v0, output_0

    spec = ab.TensorSpec([None, 2], ab.float64)
    ab.export(ab.function(step).trace(spec, {"h": 1.0}, 2), onnx_path)
    model = onnx_session(onnx_path)
    inputs, outputs = names(model)
    assert inputs == ["v0", "state['h']", "output_0_in"]
    assert outputs == ["output_0", "output_1", "output_2", "output_3"]
    results = model.run(None, dict(zip(inputs, map(np.array, ([[1.0, 2]], 1.0, 7)), strict=True)))
    assert [result.tolist() for result in results] == [[[2, 3]], [[1, 2]], [[1, 2]], 7]


@pytest.mark.peers
def test_variables_are_written_with_their_present_values(onnx_path):
    weight = ab.Variable(np.array([1.0, 2.0]))
    computation = trace(lambda x: x * weight, 0.0)
    weight.assign(np.array([3.0, 4.0]))
    ab.export(computation, onnx_path)
    assert onnx_session(onnx_path).run(None, {"x": np.array(2.0)})[0].tolist() == [6, 8]
    assert np.asarray(text_runner(computation.stablehlo())(2.0)[0]).tolist() == [6, 8]


@pytest.mark.peers
def test_odd_names_stay_text_in_stablehlo(tmp_path):
    def program(größe):
        return größe['a"}\\\n'] + 1

    program.__name__ = 'sly" {'
    ab.export(ab.function(program).trace({'a"}\\\n': 1}), tmp_path / "model.mlir")
    assert int(text_runner((tmp_path / "model.mlir").read_text())(4)[0]) == 5


def test_an_assignment_is_refused_by_the_variables_name(tmp_path):
    count = ab.Variable(0, name="count")
    with pytest.raises(ab.UnsupportedError, match=r"assigns to .*count.* keep no state"):
        ab.export(trace(lambda: count.assign_add(1)), tmp_path / "model.mlir")


def test_wrong_calls_say_what_is_expected(tmp_path):
    with pytest.raises(TypeError, match=r"needs a Computation, found Function.*trace"):
        ab.export(ab.function(lambda x: x), tmp_path / "model.mlir")
    with pytest.raises(ValueError, match=r"must end in \.onnx, \.mlir, \.pb, \.pbtxt, \.o or \.so"):
        ab.export(trace(lambda x: x, 1.0), tmp_path / "model.txt")


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt"])
def test_a_graphdef_is_picked_by_its_suffix(name, tmp_path):
    ab.export(trace(lambda x: x * 2, 1.0), tmp_path / name)
    assert ab.load(tmp_path / name, "reference").run("output_0:0", {"x:0": 4.0}) == 8


@pytest.mark.peers
def test_onnx_nests_as_deep_as_its_readers_go(onnx_path):
    def nested(depth):
        def level(x, left):
            return ab.cond(x > left, lambda: level(x, left - 1) + 1, lambda: x) if left else x

        return trace(lambda x: level(x, depth), 0)

    ab.export(nested(30), onnx_path)
    assert onnx_session(onnx_path).run(None, {"x": np.array(100)}) == [130]
    with pytest.raises(ab.UnsupportedError, match="nested at most 30 deep"):
        ab.export(nested(31), onnx_path)


@pytest.mark.peers
def test_a_v1_model_converts_under_its_own_names_without_a_warning(onnx_path):
    session = ab.load(ROMAN, "reference")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        convert(session, onnx_path, {}, ["letters"])
    model = onnx_session(onnx_path)
    assert names(model) == [["numbers:0"], ["letters:0"]]
    for numbers in [1994], [4, 3888, 42]:
        feeds = {"numbers:0": np.array(numbers, np.int32)}
        np.testing.assert_array_equal(model.run(None, feeds)[0], session.run("letters:0", feeds))


@pytest.mark.peers
def test_convert_cuts_at_a_missing_op_and_reports_frozen_random_numbers(onnx_path):
    shape = {"dtype": np.dtype(np.int32), "value": np.array([2], np.int32)}
    nodes = (
        NodeRecord("features", "Mystery", (), {}),
        NodeRecord("shape", "Const", (), shape),
        NodeRecord("noise", "RandomUniform", ("shape",), {"T": shape["dtype"], "dtype": FLOAT}),
        NodeRecord("sum", "AddV2", ("features:1", "noise"), {"T": FLOAT}),
    )
    write_model(Model(nodes), onnx_path.with_suffix(".pb"))
    session = ab.load(onnx_path.with_suffix(".pb"))
    with pytest.raises(ab.UnsupportedError, match="Mystery"):
        convert(session, onnx_path, {}, ["sum:0"])
    with pytest.warns(UserWarning, match="the same random numbers at node 'noise'"):
        convert(session, onnx_path, {"features:1": (2,)}, ["sum:0", "noise:0", "features:1"])
    features = np.array([10, 20], FLOAT)
    total, noise, fed = onnx_session(onnx_path).run(None, {"features:1": features})
    np.testing.assert_array_equal([total, fed], [features + noise, features])


def test_convert_checks_the_shapes_that_it_is_given(tmp_path):
    with df.Graph() as graph:
        df.identity(df.placeholder(ab.float32, (None, 3), "x"), name="y")
        df.identity(df.placeholder(ab.float32, None, "unranked"), name="z")
    session, path = df.Session(graph), tmp_path / "model.mlir"
    with pytest.raises(ValueError, match=r"'x:0' has shape \(None, 3\)"):
        convert(session, path, {"x": (2, 4)}, ["y"])
    with pytest.raises(ValueError, match="no rank for 'unranked:0'"):
        convert(session, path, {}, ["z"])
    convert(session, path, {"x": (2, None)}, ["y"])
    assert 'tensor<2x3xf32> {anabranch.name = "x:0"}' in path.read_text()


def test_export_stops_the_counter_of_a_random_op_as_convert_does(tmp_path):
    shape = {"dtype": np.dtype(np.int32), "value": np.array([2], np.int32)}
    nodes = (
        NodeRecord("x", "Placeholder", (), {"dtype": FLOAT}),
        NodeRecord("shape", "Const", (), shape),
        NodeRecord("noise", "RandomUniform", ("shape",), {"T": shape["dtype"], "dtype": FLOAT}),
        NodeRecord("y", "AddV2", ("x", "noise"), {"T": FLOAT}),
    )
    write_model(Model(nodes), tmp_path / "m.pb")
    computation = ab.load(tmp_path / "m.pb").function("x:0", "y:0").trace(np.ones(2, FLOAT))
    with pytest.warns(UserWarning, match="the same random numbers at node 'noise'"):
        ab.export(computation, tmp_path / "m.mlir")
    assert "tensor<2xf32>" in (tmp_path / "m.mlir").read_text()
