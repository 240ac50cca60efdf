import importlib.util
import itertools

import pytest


@pytest.fixture
def load_source(tmp_path):
    """Imports a text as a module, from a file of its own."""
    numbers = itertools.count()

    def load(text, encoding="utf-8"):
        path = tmp_path / f"program{next(numbers)}.py"
        path.write_bytes(text.encode(encoding))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load
