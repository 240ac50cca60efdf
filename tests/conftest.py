import functools
import gc
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import anabranch as ab
from anabranch.cli.main import main

# Tests compile afresh, and check the IR after every pass.
os.environ["ANABRANCH_CACHE_DIR"] = ""
os.environ["ANABRANCH_VERIFY"] = "1"
# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Tracing makes many small objects, and looking for cycles took a sixth of the run."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def pytest_addoption(parser):
    parser.addoption("--guard-heap", action="store_true", help="put guard pages round heap blocks")


@pytest.fixture(scope="session", autouse=True)
def _heap(request):
    if not request.config.getoption("--guard-heap"):
        yield
        return
    from fuzz.memory import guarded_heap

    with guarded_heap(lists_too=True):
        yield


@pytest.fixture(params=["reference", "native"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's graphs, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "graphs").is_dir():
        pytest.skip("../shared is absent")
    return folder


def _any_size(x):
    return ab.TensorSpec((None,) * np.ndim(x), np.asarray(x).dtype)


@pytest.fixture(
    params=["eager", "reference", "reference-unknown-sizes", "native", "native-unknown-sizes"]
)
def run(request):
    """run(fn, *arrays): at once, or compiled for these sizes, or compiled for any sizes."""
    engine, _, unknown = request.param.partition("-")

    def run(fn, *args):
        if engine == "eager":
            return fn(*ab.tree.map(ab.asarray, args))
        signature = ab.tree.map(_any_size, args) if unknown else None
        args = ab.tree.map(np.asarray, args)
        return ab.function(fn, engine=engine, input_signature=signature)(*args)

    return run


@pytest.fixture(params=["eager", "reference", "native"])
def jit(request):
    """ab.function with one of the engines, or nothing at all."""
    if request.param == "eager":
        return lambda fn: lambda *args: fn(*ab.tree.map(_as_argument, args))
    return lambda fn: ab.function(fn, engine=request.param)


def _as_argument(x):
    return ab.asarray(x) if isinstance(x, np.ndarray | np.generic) else x


@pytest.fixture
def compiled(engine):
    """`ab.function` for the engine under test. A transform of its result keeps that engine."""
    return functools.partial(ab.function, engine=engine)


@pytest.fixture
def traces(monkeypatch):
    """A list that grows each time a call is traced."""
    found, module = [], sys.modules[ab.function.__module__]
    trace = module.trace_for_running
    monkeypatch.setattr(module, "trace_for_running", lambda *a: found.append(None) or trace(*a))
    return found


@pytest.fixture
def anabranch(tmp_path, monkeypatch):
    """Runs a command in an empty folder. No exception may escape from it."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)


@pytest.fixture
def roman():
    """A trained V1 model with a loop, from `numbers` to `letters`."""
    return Path(__file__).parents[1] / "examples" / "roman.pb"
