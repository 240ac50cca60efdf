"""Linear algebra on stacks of matrices."""

from anabranch.ops.arrays.linalg import *  # noqa: F403
from anabranch.ops.arrays.linalg import __all__ as __all__
