"""The public names of this stage."""

from anabranch.frontend.computation import Computation, TensorSpec
from anabranch.frontend.function import Function, function

__all__ = ["Computation", "Function", "TensorSpec", "function"]
