"""The public names of this stage."""

from anabranch.frontend.builder import Builder
from anabranch.frontend.computation import Computation, TensorSpec
from anabranch.frontend.function import Function, function
from anabranch.frontend.transforms.batching import vmap
from anabranch.frontend.transforms.custom import checkpoint, custom_jvp, custom_vjp
from anabranch.frontend.transforms.gradients import (
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)

__all__ = [
    "Builder",
    "Computation",
    "Function",
    "TensorSpec",
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "function",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
