import pytest

from anabranch import dataflow as df


@pytest.fixture
def graph():
    """An empty graph, to which the test's ops add nodes."""
    with df.Graph() as graph:
        yield graph


@pytest.fixture
def traced_session():
    """Makes sessions that functionalize and trace as the native engine does, but skip LLVM."""

    def make(graph):
        session = df.Session(graph, engine="native")
        session._backend = "reference"
        return session

    return make
