from pathlib import Path

import pytest
from click.testing import CliRunner

from anabranch.cli.main import main


@pytest.fixture
def anabranch(tmp_path, monkeypatch):
    """Runs a command in an empty folder. No exception may escape from it."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)


@pytest.fixture
def roman():
    """A trained V1 model with a loop, from `numbers` to `letters`."""
    return Path(__file__).parents[2] / "examples" / "roman.pb"
