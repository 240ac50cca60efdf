"""Writes the saved models in this folder. Needs TensorFlow.

Each computes y = x @ table + bias, with the table's entries 0, 1, 2, ... and the bias [0.5, -1].
"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as v1

HERE = Path(__file__).parent
ROWS = 140  # slices that start past row 63 have longer keys
TABLE = np.arange(2 * ROWS, dtype="float32").reshape(ROWS, 2)
BIAS = np.array([0.5, -1], "float32")


def build_v1(use_resource):
    """The table is saved in three slices, and the bias goes to a shard of its own."""

    def rows(shape, dtype, partition_info):
        start = partition_info.var_offset[0]
        return tf.constant(TABLE[start : start + shape[0]])

    x = v1.placeholder(tf.float32, [None, ROWS], name="x")
    with tf.device("/cpu:0"):
        parts = v1.fixed_size_partitioner(3)
        table = v1.get_variable(
            "table", TABLE.shape, initializer=rows, partitioner=parts, use_resource=use_resource
        )
    with tf.device("/cpu:1"):
        bias = v1.get_variable("bias", initializer=BIAS, use_resource=use_resource)
    session = v1.Session(config=v1.ConfigProto(device_count={"CPU": 2}))
    session.run(v1.global_variables_initializer())
    return session, x, tf.add(tf.matmul(x, table), bias, name="y")


def save_checkpoint(folder):
    folder.mkdir()
    with tf.Graph().as_default():
        session, _, _ = build_v1(use_resource=False)
        saver = v1.train.Saver(sharded=True, save_relative_paths=True)
        saver.save(session, str(folder / "model.ckpt"), global_step=7)


def save_v1(folder):
    with tf.Graph().as_default():
        session, x, y = build_v1(use_resource=True)
        # A local variable is not saved: the init op gives it its value.
        scale = v1.get_variable("scale", initializer=3.0, collections=["local_variables"])
        outputs = {"y": y, "scaled": y * scale}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.predict_signature_def({"x": x}, outputs)},
            main_op=v1.local_variables_initializer(),
        )
        builder.save(as_text=True)


def save_v2(folder):
    module = tf.Module()
    # Both variables have the same name, so only the restore op tells them apart.
    module.table, module.bias = tf.Variable(TABLE, name="w"), tf.Variable(BIAS, name="w")

    @tf.function(input_signature=[tf.TensorSpec([None, ROWS], name="x")])
    def serve(x):
        return {"y": x @ module.table + module.bias}

    tf.saved_model.save(module, str(folder), signatures=serve)
    (folder / "fingerprint.pb").unlink()
    (folder / "assets").rmdir()


if __name__ == "__main__":
    for name, save in ("checkpoint", save_checkpoint), ("v1_text", save_v1), ("v2", save_v2):
        shutil.rmtree(HERE / name, ignore_errors=True)
        save(HERE / name)
