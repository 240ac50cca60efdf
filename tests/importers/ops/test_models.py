"""Whole models of many kinds, against the answers that TensorFlow gave for five sizes of input."""

import json
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from importers.ops.table import THOROUGH

MODELS = sorted((Path(__file__).parent / "models").glob("*/case.json"))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.parent.name)
def test_a_model_answers_as_tensorflow_does(path, engine):
    case = json.loads(path.read_text())
    session = ab.load(path.parent / case["graph"], engine=engine)
    with np.load(path.parent / "arrays.npz") as stored:
        arrays = dict(stored)
    # Each of the first few sizes is compiled apart, and then all sizes at once.
    every_size = THOROUGH or engine == "reference" or path in MODELS[2::5]
    for run in case["runs"] if every_size else case["runs"][:1]:
        feeds = {name: arrays[key] for name, key in run["feeds"].items()}
        if "signature" in run:
            results = session.signatures[run["signature"]](**feeds)
        else:
            results = session.run({name: name for name in run["fetches"]}, feeds)
        for name, key in run["fetches"].items():
            np.testing.assert_allclose(
                results[name], arrays[key], case["rtol"], case["atol"], err_msg=name, strict=True
            )
