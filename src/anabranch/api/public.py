"""The public names, other than the array functions and the files."""

from anabranch.api import in_trace  # noqa: F401  (it tells the tracer about some of these)
from anabranch.api.bridges import to_jax, to_torch
from anabranch.api.builder import Builder
from anabranch.api.callbacks import callback
from anabranch.api.computation import Computation, TensorSpec
from anabranch.api.custom_rules import checkpoint, custom_jvp, custom_vjp
from anabranch.api.function import Function, function
from anabranch.api.gradients import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp
from anabranch.api.implicit import implicit
from anabranch.api.profiling import profile
from anabranch.api.vmap import vmap
from anabranch.arrays.control import case, cond, fori_loop, map_fn, scan, switch_case, while_loop
from anabranch.arrays.devices import execute_fn_for_device
from anabranch.arrays.effects import check, print
from anabranch.arrays.tensor_array import TensorArray
from anabranch.arrays.variables import Variable
from anabranch.distributed.placement import device, devices
from anabranch.support.errors import Error, ExecutionError, GraphError, UnsupportedError
from anabranch.tracing.tensor import AnyTensor as Tensor

CONTROL_FLOW = (
    "case", "cond", "execute_fn_for_device", "fori_loop", "map_fn", "scan", "switch_case",
    "while_loop",
)  # fmt: skip
__all__ = [
    "Builder",
    "Computation",
    "Error",
    "ExecutionError",
    "Function",
    "GraphError",
    "Tensor",
    "TensorArray",
    "TensorSpec",
    "UnsupportedError",
    "Variable",
    "callback",
    "case",
    "check",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "device",
    "devices",
    "execute_fn_for_device",
    "fori_loop",
    "function",
    "grad",
    "hessian",
    "implicit",
    "jacobian",
    "jvp",
    "map_fn",
    "print",
    "profile",
    "scan",
    "stop_gradient",
    "switch_case",
    "to_jax",
    "to_torch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]  # fmt: skip
