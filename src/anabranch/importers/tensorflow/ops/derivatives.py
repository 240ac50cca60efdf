"""TensorFlow's conventions for derivatives, where differentiating our formula would give another.

They differ at ties and at the ends of ranges, and where TensorFlow looks through a rounding.
"""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import product
from anabranch.arrays.creation import positions
from anabranch.ir.types import is_float, is_inexact
from anabranch.passes.autodiff.custom import CustomRule
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.shapes import broadcast_to, reshape_to, sizes
from anabranch.tracing.staging import stage_call
from anabranch.tracing.tensor import Tensor, is_symbolic_tensor, known_value

Function = Callable[..., Tensor]

# TensorFlow passes no gradient to these inputs, although the result depends on them.
_HELD = {
    "Betainc LinSpace": (0, 1),
    "CTCBeamSearchDecoder CTCGreedyDecoder HSVToRGB RandomShuffle ResizeBilinearGrad": (0,),
    "FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient": (0,),
    "FakeQuantWithMinMaxVarsPerChannelGradient SparseAddGrad": (0,),
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": (3, 4),
    "MatrixDiagPartV2 MatrixDiagPartV3 MatrixSolveLs PadV2": (2,),
    "MatrixDiagV2 MatrixDiagV3": (4,),
    "OneHot": (2, 3),
    "RaggedRange Range SparseConcat": (0, 1, 2),
}
HELD_INPUTS = {name: places for names, places in _HELD.items() for name in names.split()}


def held(x: Any) -> Any:
    """A tensor, or a list of them, through which no derivative passes."""
    if isinstance(x, list):
        return [*map(held, x)]
    is_moving = is_symbolic_tensor(x) and is_inexact(x.dtype) and known_value(x) is None
    return xp.stop_gradient(x) if is_moving else x


def with_tangent(function: Function, tangent: Function) -> Function:
    """`function`, whose derivative is `tangent(result, *inputs, *their tangents)`.

    It costs nothing unless it is differentiated.
    """

    def jvp(inputs: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        result = call(*inputs)
        return [result], [broadcast_to(tangent(result, *inputs, *tangents), sizes(result))]

    call = _with_rule(function, CustomRule("an op", jvp=jvp))
    return call


def straight_through(function: Function) -> Function:
    return with_tangent(function, lambda result, x, dx: dx)


def without_derivative(x: Tensor, name: str) -> Tensor:
    """For an op whose gradient in TensorFlow is a mistake, so that no answer would be right."""

    def refuse(*_: Tensor) -> Tensor:
        raise UnsupportedError(f"TensorFlow's gradient of {name} is not its derivative")

    return with_tangent(lambda x: x, refuse)(x)


def with_gradient(function: Function, gradient: Function) -> Function:
    """`function`, whose first input alone gets a cotangent: `gradient(dy, *inputs)`."""

    def pull(inputs: list[Any], cotangents: list[Any], _: Any) -> list[Any]:
        return [gradient(cotangents[0], *inputs), *[None] * (len(inputs) - 1)]

    rule = CustomRule("an op", forward=lambda xs: ([function(*xs)], list(xs), pull))
    return _with_rule(function, rule)


def _with_rule(function: Function, rule: CustomRule) -> Function:
    def call(*inputs: Tensor) -> Tensor:
        if not any(is_symbolic_tensor(x) and is_float(x.dtype) for x in inputs):
            return function(*inputs)
        return stage_call(inputs, lambda xs: [function(*xs)], rule=rule)[0]

    return call


# At a tie, the first operand gets the whole gradient.
maximum = with_tangent(xp.maximum, lambda _, x, y, dx, dy: xp.where(x >= y, dx, dy))
minimum = with_tangent(xp.minimum, lambda _, x, y, dx, dy: xp.where(x <= y, dx, dy))


def at_first_largest(windows: Tensor, values: Tensor) -> Tensor:
    """For each window of `patches`, the one of `values` where its first largest element is."""
    outer, shape = windows.ndim // 2, sizes(windows)
    flat = [*shape[:outer], product(shape[outer:-1]), shape[-1]]
    first = xp.argmax(reshape_to(windows, flat), axis=-2, keepdims=True)
    chosen = xp.where(positions(flat[-2], 1) == first, reshape_to(values, flat), 0)
    return xp.sum(chosen, axis=-2, dtype=values.dtype)
