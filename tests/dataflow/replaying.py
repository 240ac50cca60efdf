"""Replays a recorded case: a graph, its runs in order, and the answers that TensorFlow gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab

RECORDED = Path(__file__).parent / "recorded"


def graph_path(folder):
    return folder / json.loads((folder / "case.json").read_text())["graph"]


def replay(folder, session):
    case = json.loads((folder / "case.json").read_text())
    arrays = np.load(folder / "arrays.npz")
    for run in case["runs"]:
        feeds = {name: arrays[key] for name, key in run.get("feeds", {}).items()}
        if "error" in run:
            with pytest.raises(ab.ExecutionError):
                _run(session, run, feeds)
            continue
        results = _run(session, run, feeds)
        for name, key in run["fetches"].items():
            found, expected = results[name], arrays[key]
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, case["rtol"], case["atol"], strict=True)
            else:
                np.testing.assert_array_equal(found, expected, strict=True)


def _run(session, run, feeds):
    if "signature" in run:
        return session.signatures[run["signature"]](**feeds)
    names = list(run["fetches"])
    return dict(zip(names, session.run(names + run.get("targets", []), feeds), strict=False))
