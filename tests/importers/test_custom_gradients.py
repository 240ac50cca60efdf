"""The derivatives that a file states are honoured or refused."""

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import Model
from importers.records import F32, node

X = np.float32([-1.5, 0.5, 2])


def slope(session, x, y):
    function = session.function(x, y)
    return np.asarray(ab.grad(function)(X))


@pytest.mark.parametrize(("op", "types"), [("IdentityN", [F32]), ("Round", F32)])
def test_a_gradient_that_the_file_only_names_is_refused(tmp_path, engine, op, types):
    nodes = (
        node("x", "Placeholder", dtype=F32),
        node("y", op, "x", T=types, _gradient_op_type="Mine"),
    )
    write_model(Model(nodes), tmp_path / "graph.pb")
    function = ab.load(tmp_path / "graph.pb", engine).function("x:0", "y:0")
    assert function(np.float32(2)) == 2
    with pytest.raises(ab.UnsupportedError, match="'y' has a custom gradient, but the file does"):
        ab.grad(function)(np.float32(2))


@pytest.mark.peers
def test_a_saved_gradient_is_honoured_in_loops_and_with_what_it_captures(tmp_path, engine):
    tf = pytest.importorskip("tensorflow")

    @tf.custom_gradient
    def strange(x, scale, count):
        grown = tf.exp(x)
        return tf.floor(x) * scale, lambda d: (d * grown + x, None, None)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def model(x):
        for count in tf.range(2):
            x = 0.5 * x + strange(x, tf.reduce_sum(x) / 4, count)
        return {"y": tf.reduce_sum(tf.nn.silu(x))}

    options = tf.saved_model.SaveOptions(experimental_custom_gradients=True)
    tf.saved_model.save(tf.Module(), str(tmp_path), model, options)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(X))
        y = model(x)["y"]
    expected, session = tape.gradient(y, x), ab.load(tmp_path, engine)
    signature = session.signatures["serving_default"]
    for each in session, df.Session(df.lower(session.graph), engine):
        found = slope(each, signature.inputs["x"], signature.outputs["y"])
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.peers
def test_the_gradient_function_of_a_defun_is_honoured(tmp_path, engine):
    tf = pytest.importorskip("tensorflow")
    from tensorflow.python.framework.function import Defun

    backward = Defun(tf.float32, tf.float32, func_name="backward")(lambda x, d: -d * x)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3], "x")
        twice = Defun(tf.float32, grad_func=backward, func_name="twice")(lambda x: 2 * x)
        tf.reduce_sum(twice(x), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    session = ab.load(tmp_path / "graph.pb", engine)
    np.testing.assert_array_equal(slope(session, "x:0", "y:0"), -X)
    with pytest.raises(ab.UnsupportedError, match="`lower` has removed the call"):
        slope(df.Session(df.lower(session.graph), engine), "x:0", "y:0")
