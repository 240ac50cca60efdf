"""A SavedModel's init op waits for the first use of its session, so loading always ends."""

import _thread
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import anabranch as ab
from anabranch import dataflow as df
from importers.records import write_with_init_op


@pytest.fixture
def counting(tmp_path):
    """Its init op prints, and sets `v` to 5."""
    with df.Graph() as graph:
        v = ab.Variable(0, name="v")
        with df.control_dependencies([v.initializer]):
            added = df.assign_add(v, 5)
        df.group(added, ab.print("init"), name="init")
        df.identity(v + 1, name="y")
    return write_with_init_op(graph, tmp_path)


@pytest.mark.parametrize(
    "use",
    [
        lambda session: session.run("y:0"),
        lambda session: session.weights()["v:0"] + 1,
        lambda session: session.with_weights({}).run("y:0"),
        lambda session: session.function([], "y:0")(),
    ],
    ids=["run", "weights", "with_weights", "function"],
)
def test_the_first_use_runs_the_init_op_once(counting, engine, capsys, use):
    session = ab.load(counting, engine)
    assert capsys.readouterr().out == ""
    with ThreadPoolExecutor(3) as pool:
        assert [*map(int, pool.map(use, [session] * 3))] == [6, 6, 6]
    assert capsys.readouterr().out == "init\n"


def test_an_endless_init_op_is_stopped_like_any_run(tmp_path, engine):
    with df.Graph() as graph:
        df.identity(ab.while_loop(lambda x: x >= 0, abs, ab.constant(1.0)), name="init")
        df.identity(ab.constant(2.0), name="y")
    session = ab.load(write_with_init_op(graph, tmp_path), engine)
    with pytest.raises(TimeoutError):
        session.run("y:0", timeout=0.05)
    gc.collect()  # Python drops a Ctrl-C that lands in a finalizer, such as earlier tests leave
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        session.run("y:0", timeout=30)
