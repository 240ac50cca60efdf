import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.peers
def test_the_fit_finds_the_true_rates_and_draws_them(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("sys.argv", ["fit_ode.py", str(tmp_path / "fit.png")])
    found = runpy.run_path(str(EXAMPLES / "fit_ode.py"))
    assert_allclose(found["rates"], found["TRUE_RATES"], rtol=0.1)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.peers
def test_the_recursive_sampler_draws_what_python_does(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("sys.argv", ["sample_nuts.py", str(tmp_path / "nuts.png")])
    found = runpy.run_path(str(EXAMPLES / "sample_nuts.py"))
    assert_allclose(found["points"][0, :50], found["plain_points"][0], atol=1e-6)
    assert_allclose(found["kept"].mean(axis=0), [0, 1], atol=0.1)
    assert_allclose(found["kept"].var(axis=0), [1, 3], rtol=0.15)
    assert (tmp_path / "nuts.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.peers
def test_the_inversion_finds_the_flaw_with_a_solver_that_is_plain_numpy(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("sys.argv", ["invert_heat.py", str(tmp_path / "heat.png")])
    found = runpy.run_path(str(EXAMPLES / "invert_heat.py"))
    assert_allclose(found["recovered"], found["truth"], atol=0.1)
    assert_allclose(found["best"].fun, found["misfit"](found["best"].x, found["measured"]))
    assert (tmp_path / "heat.png").read_bytes().startswith(b"\x89PNG")


def test_the_chains_have_the_moments_of_their_target():
    kept = runpy.run_path(str(EXAMPLES / "sample_chains.py"))["kept"]
    assert_allclose(kept.mean(axis=(0, 1)), [0, 1], atol=0.05)
    assert_allclose(kept.var(axis=(0, 1)), [1, 3], rtol=0.1)
