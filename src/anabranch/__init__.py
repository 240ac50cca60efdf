"""A compiler and runtime for tensor programs whose control flow depends on data.

What `__all__` lists is public. The folders of this package are its stages, and are private.
"""

import importlib as _importlib
import typing as _typing

from anabranch import collective, linalg, random, tree
from anabranch.distributed import public as _distributed
from anabranch.distributed.public import *
from anabranch.formats import public as _formats
from anabranch.formats.public import *
from anabranch.frontend import public as _frontend
from anabranch.frontend.public import *
from anabranch.ops import public as _ops
from anabranch.ops.arrays import public as _arrays
from anabranch.ops.arrays.public import *
from anabranch.ops.public import *

__version__ = "0.1.0"

__all__ = ["collective", "dataflow", "linalg", "random", "tree"]
__all__ += _arrays.__all__
__all__ += _distributed.__all__
__all__ += _formats.__all__
__all__ += _frontend.__all__
__all__ += _ops.__all__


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
