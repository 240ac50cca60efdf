"""Records TensorFlow's answers for the table of cases. It needs TensorFlow; the tests do not.

PYTHONPATH=src:tests python tests/importers/ops/record.py
"""

import os
import sys

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import op_def_library, op_def_registry

from anabranch.importers.tensorflow.ops import OPS
from importers.ops.cases import CASES
from importers.ops.table import Setting, Several, array_of, save_answers, weights_of


def plain(attr):
    kind = attr.WhichOneof("value")
    if kind == "type":
        return {"type": tf.as_dtype(attr.type).name.removeprefix("q")}
    if kind == "shape":
        shape = tf.TensorShape(attr.shape)
        return None if shape.rank is None else shape.as_list()
    if kind == "list":
        return [*attr.list.i, *attr.list.f, *(text.decode() for text in attr.list.s)]
    return attr.s.decode() if kind == "s" else getattr(attr, kind)


def definition(name):
    found = op_def_registry.get(name)

    def arguments(listed):
        return [[a.name, a.type_attr or tf.as_dtype(a.type).name, a.number_attr] for a in listed]

    return {
        "inputs": arguments(found.input_arg),
        "outputs": arguments(found.output_arg),
        "attrs": [attr.name for attr in found.attr],
        "defaults": {
            a.name: plain(a.default_value) for a in found.attr if a.HasField("default_value")
        },
    }


def run(case):
    """The node's attributes, less those that a file would omit, its outputs and its gradients."""
    declared = definition(case.op)
    names = [name for name, _, _ in declared["inputs"]]
    with tf.Graph().as_default() as graph:
        feeds = {}

        def feed(x):
            if type(x) is Several:
                return [feed(each) for each in x]
            if type(x) is Setting and not case.fails:
                return tf.constant(x.array)
            # Without a shape, a mistake shows when the kernel runs.
            dtype = array_of(x).dtype
            is_quantized = case.attrs.get("T") == f"q{dtype}"
            placeholder = tf.compat.v1.placeholder(
                case.attrs["T"] if is_quantized else dtype,
                array_of(x).shape if is_quantized else None,
            )
            feeds[placeholder] = array_of(x).copy()  # some ops write into their input
            return placeholder

        inputs = dict(zip(names, map(feed, case.arguments), strict=True))
        kinds = {attr.name: attr.type for attr in op_def_registry.get(case.op).attr}
        unset = {name: None for name in declared["defaults"] if kinds[name] != "type"}
        inferred = {argument.type_attr for argument in op_def_registry.get(case.op).input_arg}
        given = {name: value for name, value in case.attrs.items() if name not in inferred}
        op_def_library.apply_op(case.op, "node", **inputs, **(unset | given))
        node = graph.get_operation_by_name("node")
        attrs = {name: plain(value) for name, value in node.node_def.attr.items()}
        attrs = {k: v for k, v in attrs.items() if (k, v) not in declared["defaults"].items()}
    if case.xla:
        arrays = dict(zip(names, map(array_of, case.arguments), strict=True))
        raw_op = getattr(gen_xla_ops if case.op.startswith("Xla") else tf.raw_ops, case.op)
        call = tf.function(lambda: raw_op(**arrays, **case.attrs), jit_compile=True)
        return attrs, [x.numpy() for x in tf.nest.flatten(call())], {}
    with tf.compat.v1.Session(graph=graph) as session:
        try:
            outputs = session.run(node.outputs, feeds)
            if "seed" in case.attrs:  # a second run shows how the state moves on
                outputs += session.run(node.outputs, feeds)
        except tf.errors.OpError:
            if not case.fails:
                raise
            return attrs, [], {}
        if case.fails:
            raise AssertionError(f"TensorFlow does not fail, but gives {outputs}")
        is_random = "seed" in case.attrs
        return attrs, outputs, {} if is_random else gradients(session, node, outputs, feeds)


def gradients(session, node, outputs, feeds):
    """By the position of each input of floats, where TensorFlow has a gradient that runs."""
    weights = weights_of(node.type, outputs)
    wanted = {at: x for at, x in enumerate(node.inputs) if x in feeds and x.dtype.is_floating}
    if not weights or not wanted or not all(np.isfinite(feeds[x]).all() for x in wanted.values()):
        return {}
    try:
        for tensor, value in [*feeds.items(), *zip(node.outputs, outputs, strict=True)]:
            tensor.set_shape(value.shape)
        ys = [node.outputs[at] for at in weights]
        found = tf.gradients(
            ys, list(wanted.values()), list(weights.values()), unconnected_gradients="zero"
        )
        pairs = zip(wanted, found, strict=True)
        return session.run({at: tf.convert_to_tensor(x) for at, x in pairs}, feeds)
    except (
        LookupError,
        AssertionError,
        NotImplementedError,
        TypeError,
        ValueError,
        tf.errors.OpError,
    ):
        return {}


def main():
    answers, arrays, offset, mistakes = {}, [], 0, 0

    def stored(array):
        nonlocal offset
        arrays.append(array)
        offset += array.nbytes
        return [array.dtype.name, array.shape, offset - array.nbytes]

    for case in CASES:
        try:
            attrs, outputs, slopes = run(case)
        except Exception as error:
            print(f"{case}: {' '.join(str(error).split())[:500]}")
            mistakes += 1
            continue
        answers[case.key] = {
            "attrs": attrs,
            "outputs": [*map(stored, outputs)],
            "gradients": {at: stored(x) for at, x in slopes.items()},
        }
    ours = [name for name, op in OPS.items() if ".tensorflow.ops." in op.function.__module__]
    save_answers(
        {"definitions": {name: definition(name) for name in ours}, "answers": answers}, arrays
    )
    return 1 if mistakes else 0


if __name__ == "__main__":
    sys.exit(main())
