"""A compiler and runtime for tensor programs whose control flow depends on data.

What `__all__` lists is public. The folders of this package are its stages, and are private.
"""

import importlib as _importlib
import typing as _typing

from anabranch import collective, fft, linalg, random, tree
from anabranch.api import public as _api
from anabranch.api.public import *
from anabranch.arrays import operators as _operators  # noqa: F401  (gives tensors their methods)
from anabranch.arrays import public as _arrays
from anabranch.arrays.dtypes import __array_api_version__, __array_namespace_info__
from anabranch.arrays.host import expose_functions as _expose
from anabranch.arrays.public import *
from anabranch.exporters.exporting import export
from anabranch.importers.tensorflow.loading import load

__version__ = "0.1.0"

__all__ = ["collective", "dataflow", "export", "fft", "linalg", "load", "random", "tree"]
__all__ += _api.__all__
_ARRAY_NAMES = [name for name in dir(_arrays) if not name.startswith("_")]
__all__ += ["__array_api_version__", "__array_namespace_info__"]
__all__ += _ARRAY_NAMES
_expose(globals(), [*_ARRAY_NAMES, "callback", "implicit", "stop_gradient"])
_expose(globals(), _api.CONTROL_FLOW, calls_back=True)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if _typing.TYPE_CHECKING:
    from anabranch import dataflow
else:

    def __getattr__(name: str) -> object:
        """Only those who use `dataflow` wait for it to be imported."""
        if name != "dataflow":
            raise AttributeError(f"module 'anabranch' has no attribute {name!r}")
        return _importlib.import_module("anabranch.dataflow")
