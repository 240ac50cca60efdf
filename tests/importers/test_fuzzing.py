"""A sample of what `tests/fuzz/files.py` tries. Any exception but an `ab.Error` fails the test."""

from collections import Counter

import numpy as np
import pytest

import anabranch as ab
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import Model
from importers.records import F32, I32, const, node

pytest.importorskip("resource")

from fuzz.files import LIMITS, try_seed


def test_an_attribute_of_the_wrong_kind_is_refused(tmp_path):
    nodes = (
        node("x", "Placeholder", dtype=I32),
        node("in", "Enter", "x", T=I32, frame_name="frame", is_constant=np.zeros(2, I32)),
        node("y", "Exit", "in", T=I32),
    )
    write_model(Model(nodes), tmp_path / "graph.pb")
    with pytest.raises(ab.GraphError, match=r"'in'.*is_constant"):
        ab.load(tmp_path / "graph.pb").run("y:0", {"x:0": 1})


def test_a_seed_of_the_wrong_kind_is_refused(tmp_path):
    draw = node("y", "RandomUniform", "shape", T=I32, dtype=F32, seed="7")
    write_model(Model((const("shape", [2], I32), draw)), tmp_path / "graph.pb")
    with pytest.raises(ab.GraphError, match=r"'y'.*seed"):
        ab.load(tmp_path / "graph.pb").run("y:0")


def test_a_count_of_outputs_that_the_inputs_contradict_is_refused(tmp_path, engine):
    attrs = {"Tsplits": I32, "Tvalues": F32, "Tindices": I32, "PARAMS_RAGGED_RANK": 1}
    nodes = (
        const("splits", [0, 1], I32),
        const("values", [5]),
        const("rows", [0], I32),
        node("y", "RaggedGather", "splits", "values", "rows", OUTPUT_RAGGED_RANK=0, **attrs),
    )
    write_model(Model(nodes), tmp_path / "graph.pb")
    with pytest.raises(ab.GraphError, match=r"(?s)declares 0 .* make 1.*'y'"):
        ab.load(tmp_path / "graph.pb", engine).run("y:0")


@pytest.mark.parametrize(("engine", "count"), [("reference", 400), ("auto", 60)])
def test_mutated_files_give_a_result_or_an_error(tmp_path, monkeypatch, engine, count):
    for name, value in LIMITS.items():
        monkeypatch.setenv(name, value)
    outcomes = Counter()
    for seed in range(count):
        (tmp_path / str(seed)).mkdir()
        outcomes[try_seed(seed, tmp_path / str(seed), engine)] += 1
    # The mutations must neither all be harmless nor all stop at the parser.
    for outcome in "result", "GraphError when loading", "GraphError when running":
        assert outcomes[outcome] > count / 10
