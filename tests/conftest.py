import os
import signal
from pathlib import Path

import pytest

# Tests compile afresh, and check the IR after every pass.
os.environ["ANABRANCH_CACHE_DIR"] = ""
os.environ["ANABRANCH_VERIFY"] = "1"
# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
