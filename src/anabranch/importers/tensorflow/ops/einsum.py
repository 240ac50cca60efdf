"""Einsum, whose result may repeat a label, and whose named axes do not broadcast."""

from anabranch import arrays as xp
from anabranch.arrays.einsum import contract, parse_subscripts
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.importers.tensorflow.ops.matrices import diagonal_matrix
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.tensor import Tensor


@op("Einsum", "inputs: N*T -> output: T")
def einsum(inputs: list[Tensor], *, equation: str) -> Tensor:
    expect("->" in equation and 0 < len(inputs) <= 2, f"cannot read the equation {equation!r}")
    terms, wanted = parse_subscripts(equation, [x.ndim for x in inputs])
    x = contract(inputs, terms, list(dict.fromkeys(wanted)), broadcasts=False)
    for position, label in enumerate(wanted):
        if (first := wanted.index(label)) != position:
            x = xp.moveaxis(diagonal_matrix(xp.moveaxis(x, first, -1)), (-2, -1), (first, position))
    return x
