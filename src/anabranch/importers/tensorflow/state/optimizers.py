"""The dense update rules of TensorFlow's optimizers, for graphs that go on training."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch import arrays as xp
from anabranch.dataflow.values import Reference, fit_shape
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.importers.tensorflow.state.variables import WRITES
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Rule = Callable[..., Sequence[Tensor]]


def _optimizer(name: str, variables: str, inputs: str, has_ref_form: bool = True) -> Any:
    """The rule takes the variables' values and then the inputs, and returns the new values."""
    count = len(variables.split())
    rest = "".join(f", {each}: T" for each in inputs.split())

    def declare(rule: Rule) -> Rule:
        def apply(*operands: Any, **attrs: Any) -> Reference:
            old = [variable.read() for variable in operands[:count]]
            given = [
                fit_shape(x, sizes(old[0]) if label in ("grad", "delta") else (), label)
                for x, label in zip(operands[count:], inputs.split(), strict=True)
            ]
            for variable, value in zip(operands, rule(*old, *given, **attrs), strict=False):
                variable.write(value)
            return operands[0]

        def apply_to_resources(*operands: Any, **attrs: Any) -> None:
            apply(*operands, **attrs)

        traits: dict[str, Any] = WRITES | {"reference_inputs": count, "like": rule}
        resources = ", ".join(f"{each}: resource" for each in variables.split())
        state_op(f"ResourceApply{name}", f"{resources}{rest} ->", **traits)(apply_to_resources)
        if has_ref_form:
            signature = f"{resources.replace('resource', 'ref T')}{rest} -> out: ref T"
            state_op(f"Apply{name}", signature, forwards_reference=True, **traits)(apply)
        return rule

    return declare


@_optimizer("GradientDescent", "var", "alpha delta")
def gradient_descent(var: Tensor, rate: Tensor, grad: Tensor) -> Sequence[Tensor]:
    return [var - rate * grad]


@_optimizer("Momentum", "var accum", "lr grad momentum")
def momentum(*operands: Tensor, use_nesterov: bool = False) -> Sequence[Tensor]:
    var, total, rate, grad, decay = operands
    total = total * decay + grad
    return var - rate * (grad + decay * total if use_nesterov else total), total


@_optimizer("KerasMomentum", "var accum", "lr grad momentum", has_ref_form=False)
def keras_momentum(*operands: Tensor, use_nesterov: bool = False) -> Sequence[Tensor]:
    var, total, rate, grad, decay = operands
    total = total * decay - rate * grad
    return var + (total * decay - rate * grad if use_nesterov else total), total


@_optimizer("Adagrad", "var accum", "lr grad")
def adagrad(
    var: Tensor, total: Tensor, rate: Tensor, grad: Tensor, *, update_slots: bool = True
) -> Sequence[Tensor]:
    total = total + grad * grad if update_slots else total
    return var - rate * grad / xp.sqrt(total), total


@_optimizer("AdagradV2", "var accum", "lr epsilon grad")
def adagrad_with_epsilon(*operands: Tensor, update_slots: bool = True) -> Sequence[Tensor]:
    var, total, rate, epsilon, grad = operands
    total = total + grad * grad if update_slots else total
    return var - rate * grad / (xp.sqrt(total) + epsilon), total


@_optimizer("Adadelta", "var accum accum_update", "lr rho epsilon grad")
def adadelta(*operands: Tensor) -> Sequence[Tensor]:
    var, squares, steps, rate, rho, epsilon, grad = operands
    squares = squares * rho + grad * grad * (1 - rho)
    step = xp.sqrt(steps + epsilon) / xp.sqrt(squares + epsilon) * grad
    return var - step * rate, squares, steps * rho + step * step * (1 - rho)


@_optimizer("RMSProp", "var ms mom", "lr rho momentum epsilon grad")
def rms_prop(*operands: Tensor) -> Sequence[Tensor]:
    var, squares, step, rate, rho, decay, epsilon, grad = operands
    squares = squares + (grad * grad - squares) * (1 - rho)
    step = step * decay + grad * rate / xp.sqrt(squares + epsilon)
    return var - step, squares, step


@_optimizer("Adam", "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad")
def adam(*operands: Tensor, use_nesterov: bool = False) -> Sequence[Tensor]:
    var, mean, squares, power1, power2, rate, beta1, beta2, epsilon, grad = operands
    mean = mean + (grad - mean) * (1 - beta1)
    squares = squares + (grad * grad - squares) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * mean if use_nesterov else mean
    rate = rate * xp.sqrt(1 - power2) / (1 - power1)
    return var - direction * rate / (xp.sqrt(squares) + epsilon), mean, squares
