"""The public names of this stage."""

from anabranch.ir.errors import Error, ExecutionError, GraphError, UnsupportedError
from anabranch.ops.control import case, cond, fori_loop, map_fn, scan, switch_case, while_loop
from anabranch.ops.effects import check, print
from anabranch.ops.tensor import Tensor
from anabranch.ops.tensor_array import TensorArray
from anabranch.ops.variables import Variable

__all__ = [
    "Error", "ExecutionError", "GraphError", "Tensor", "TensorArray", "UnsupportedError",
    "Variable", "case", "check", "cond",
    "fori_loop", "map_fn", "print", "scan", "switch_case", "while_loop",
]  # fmt: skip
