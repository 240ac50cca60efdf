"""Linear algebra on stacks of matrices."""

from anabranch.arrays.host import expose_functions as _expose
from anabranch.arrays.linalg import *  # noqa: F403
from anabranch.arrays.linalg import __all__ as __all__

_expose(globals(), __all__)
