"""A sample of what `tests/fuzz/files.py` tries. Any exception but an `ab.Error` fails the test."""

from collections import Counter

import numpy as np
import pytest

import anabranch as ab
from anabranch.formats.records import Model, NodeRecord
from anabranch.formats.writing import write_model

pytest.importorskip("resource")

from fuzz.files import LIMITS, try_seed


def test_an_attribute_of_the_wrong_kind_is_refused(tmp_path):
    int32 = np.dtype("int32")
    attrs = {"T": int32, "frame_name": "frame", "is_constant": np.zeros(2, int32)}
    nodes = (
        NodeRecord("x", "Placeholder", (), {"dtype": int32}),
        NodeRecord("in", "Enter", ("x",), attrs),
        NodeRecord("y", "Exit", ("in",), {"T": int32}),
    )
    write_model(Model(nodes), tmp_path / "graph.pb")
    with pytest.raises(ab.GraphError, match=r"'in'.*is_constant"):
        ab.load(tmp_path / "graph.pb").run("y:0", {"x:0": 1})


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
