"""Linear algebra on stacks of matrices."""

from anabranch.arrays.linalg import *  # noqa: F403
from anabranch.arrays.linalg import __all__ as __all__
