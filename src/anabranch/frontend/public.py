"""The public names of this stage."""

from anabranch.frontend.builder import Builder
from anabranch.frontend.computation import Computation, TensorSpec
from anabranch.frontend.function import Function, function
from anabranch.frontend.transforms.batching import vmap

__all__ = ["Builder", "Computation", "Function", "TensorSpec", "function", "vmap"]
