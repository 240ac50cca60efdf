"""A compiler and runtime for tensor programs whose control flow depends on data.

What `__all__` lists is public. The folders of this package are its stages, and are private.
Importing it loads only the tensors. The compiler is loaded when one of its names is first used.
"""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

from anabranch.arrays import operators as _operators  # noqa: F401  (gives tensors their methods)
from anabranch.support.collector import rare_collections as _rare_collections

__version__ = "0.1.0"

# Running a model needs only these, and none of the front end for Python.
_LIGHT_NAMES = {"load": "anabranch.importers.tensorflow.loading"} | dict.fromkeys(
    ["Error", "ExecutionError", "GraphError", "UnsupportedError"], "anabranch.support.errors"
)

if _typing.TYPE_CHECKING:
    from anabranch import collective as collective
    from anabranch import dataflow as dataflow
    from anabranch import fft as fft
    from anabranch import linalg as linalg
    from anabranch import random as random
    from anabranch import tree as tree
    from anabranch.public import *
else:

    def __getattr__(name: str) -> object:
        if name.isidentifier() and _util.find_spec(f"anabranch.{name}"):
            return _importlib.import_module(f"anabranch.{name}")
        if name in _LIGHT_NAMES:
            globals()[name] = getattr(_importlib.import_module(_LIGHT_NAMES[name]), name)
        elif not name.startswith("_") or name.startswith(("__all__", "__array_")):
            with _rare_collections():
                globals().update(_importlib.import_module("anabranch.public").NAMESPACE)
        if name not in globals():
            raise AttributeError(f"module 'anabranch' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
