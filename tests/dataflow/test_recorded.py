"""Graphs that TensorFlow wrote give the answers that TensorFlow gave."""

import pytest

import anabranch as ab
from anabranch import dataflow as df
from dataflow.replaying import RECORDED, graph_path, replay

CASES = sorted(RECORDED.iterdir())
ROUTING = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "RefSwitch", "RefMerge", "RefEnter"}
BODIES = {"If", "Case", "While", "StatelessIf", "StatelessCase", "StatelessWhile"}


def types(graph):
    return {op.type for op in graph.get_operations()}


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_recorded_answers(folder, engine):
    replay(folder, ab.load(graph_path(folder), engine=engine))


@pytest.mark.parametrize(
    "folder",
    # cond_basic_v1 fetches from inside a branch, where names are not kept.
    [
        x
        for x in CASES
        if x.name.endswith("_v1") and not x.name.startswith(("random", "cond_basic"))
    ],
    ids=lambda folder: folder.name,
)
def test_functionalized_graphs_keep_their_names_and_answers(folder):
    structured = df.functionalize(ab.load(graph_path(folder)).graph)
    assert not types(structured) & ROUTING
    replay(folder, df.Session(structured, engine="reference"))


@pytest.mark.parametrize(
    "folder",
    [x for x in CASES if x.name.endswith("_v2") and not x.name.startswith("random")],
    ids=lambda folder: folder.name,
)
def test_lowered_graphs_keep_their_names_and_answers(folder, traced_session):
    lowered = df.lower(ab.load(graph_path(folder)).graph)
    assert not types(lowered) & BODIES
    replay(folder, df.Session(lowered, engine="reference"))
    replay(folder, traced_session(lowered))


@pytest.mark.parametrize(
    "name", ["app-dtln-denoiser", "app-kws-basic-lstm", "app-precise-wake-word"]
)
def test_trained_recurrent_models(shared, name):
    folder = shared / "graphs" / "public" / name
    replay(folder, ab.load(graph_path(folder), engine="native"))
