"""The example model, and the models that TensorFlow saved, from file to answer."""

import runpy
import sys
from pathlib import Path

import numpy as np

import anabranch as ab

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS = Path(__file__).parent / "models"


def test_the_example_prints_numerals(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["run_model.py", "9", "1994", "3888"])
    runpy.run_path(str(EXAMPLES / "run_model.py"))
    assert capsys.readouterr().out.split() == [
        "9",
        "IX",
        "1994",
        "MCMXCIV",
        "3888",
        "MMMDCCCLXXXVIII",
    ]


def test_the_example_loop_stops_with_the_longest_numeral(engine):
    model = ab.load(EXAMPLES / "roman.pb", engine)
    rows = model.run("letters:0", {"numbers:0": [10, 14]})
    assert [bytes(row.tolist()) for row in rows] == [b"X\0\0\0", b"XIV\0"]


def test_saved_models_run_with_their_variables_and_init_ops(engine):
    x, expected = np.eye(1, 140, 100, "float32"), np.float32([[200.5, 200]])
    old, new = (ab.load(MODELS / name, engine) for name in ("v1_text", "v2"))
    np.testing.assert_equal(ab.load(MODELS / "checkpoint", engine).run("y:0", {"x:0": x}), expected)
    np.testing.assert_equal(new.signatures["serving_default"](x=x), {"y": expected})
    found = old.signatures["serving_default"](x=x)
    np.testing.assert_equal(found, {"y": expected, "scaled": 3 * expected})
