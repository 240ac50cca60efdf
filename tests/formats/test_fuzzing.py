"""A sample of what `tests/fuzz/files.py` tries. Any exception but an `ab.Error` fails the test."""

from collections import Counter

import pytest

pytest.importorskip("resource")

from fuzz.files import LIMITS, try_seed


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
