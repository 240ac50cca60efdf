from pathlib import Path

import pytest

import anabranch as ab


def _open_in_tensorflow(path):
    tf = pytest.importorskip("tensorflow").compat.v1
    from google.protobuf import text_format

    if Path(path).suffix == ".pbtxt":
        graph_def = text_format.Parse(Path(path).read_text(), tf.GraphDef())
    else:
        graph_def = tf.GraphDef.FromString(Path(path).read_bytes())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    config = tf.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=60_000)
    session = tf.Session(graph=graph, config=config)

    def run(fetches, feeds=None):
        try:
            return session.run(fetches, feeds)
        except (tf.errors.InvalidArgumentError, tf.errors.FailedPreconditionError) as error:
            raise ab.ExecutionError(error.message) from None

    return run


@pytest.fixture(params=["reference", "native", pytest.param("tensorflow", marks=pytest.mark.peers)])
def consumer(request):
    """Opens a GraphDef, in one of our engines or in TensorFlow, and gives its session's `run`."""
    if request.param == "tensorflow":
        return _open_in_tensorflow
    return lambda path: ab.load(path, engine=request.param).run
