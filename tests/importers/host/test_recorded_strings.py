"""Ops on strings and tables, against TensorFlow's recorded answers."""

import importlib.util

import numpy as np
import pytest

import anabranch as ab
from anabranch.importers.tensorflow.operations import OPS
from helpers.effort import EFFORT
from importers.host import answers

HOST_OPS = {name for name, op in OPS.items() if ".host." in op.function.__module__}
OPTIONAL = {
    "farmhash": [b"BucketFast", b"SparseCross", b"RaggedCross", b"Fingerprint"],
    "simplejpeg": [b"DecodeJpeg", b"DecodeImage"],
    "PIL": [b"DecodeJpeg", b"DecodePng"],
}


def runnable():
    """The recorded cases, but for those that may need a package which is not installed."""
    ops = [op for name, ops in OPTIONAL.items() if not importlib.util.find_spec(name) for op in ops]
    return [case for case in answers.load() if not any(op in case.graph for op in ops)]


@pytest.fixture
def session(tmp_path, engine):
    """Serialized messages, one after another, are one message with the nodes of all."""
    (tmp_path / "graph.pb").write_bytes(b"".join(case.graph for case in answers.load()))
    return ab.load(tmp_path / "graph.pb", engine)


def test_the_answers_are_tensorflows(session, engine):
    cases = [case for case in runnable() if not case.fails]
    cases = cases if engine == "reference" or EFFORT > 1 else cases[::-3] + cases[-3:]
    expected = {name: x for case in cases for name, x in case.answers.items()}
    feeds = {name: x for case in cases for name, x in case.feeds.items()}
    found = session.run({name: name for name in expected}, feeds)
    for name, answer in expected.items():
        np.testing.assert_array_equal(found[name], answer, name, strict=True)


def test_what_fails_in_tensorflow_fails_and_names_its_node(session):
    for case in [case for case in runnable() if case.fails]:
        with pytest.raises(ab.ExecutionError, match=f"at node '{case.name}/"):
            session.run(list(case.answers), case.feeds)


@pytest.mark.peers
def test_the_ops_are_declared_as_in_tensorflow():
    pytest.importorskip("tensorflow")
    from tensorflow.python.framework import op_def_registry

    for name in HOST_OPS:
        ours, theirs = OPS[name], op_def_registry.get(name)
        assert [x.name for x in ours.inputs] == [x.name for x in theirs.input_arg], name
        assert [x.name for x in ours.outputs] == [x.name for x in theirs.output_arg], name
        assert {*ours.defaults, *ours.ignored} >= {x.name for x in theirs.attr}, name
        for attr in theirs.attr:
            kind = attr.default_value.WhichOneof("value")
            if kind in ("i", "b", "s") and attr.name not in ours.ignored:
                default = getattr(attr.default_value, kind)
                assert ours.defaults[attr.name] == (default.decode() if kind == "s" else default)
