"""The update rules of TensorFlow's optimizers, for graphs that go on training."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.control import fori_loop
from anabranch.dataflow.values import Reference, fit_shape
from anabranch.importers.tensorflow.ops.common import take
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.importers.tensorflow.state.variables import WRITES
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Rule = Callable[..., Sequence[Tensor]]


def _optimizer(
    name: str, variables: str, inputs: str, has_ref_form: bool = True, is_sparse_too: bool = True
) -> Any:
    """The rule takes the variables' values and then the inputs, and returns the new values."""
    count, labels = len(variables.split()), inputs.split()

    def declare(rule: Rule) -> Rule:
        def step(old: Sequence[Tensor], given: Sequence[Tensor], attrs: Any) -> list[Tensor]:
            fitted = [
                fit_shape(x, sizes(old[0]) if label in ("grad", "delta") else (), label)
                for x, label in zip(given, labels, strict=True)
            ]
            return list(rule(*old, *fitted, **attrs))

        def step_by_rows(old: Sequence[Tensor], given: Sequence[Tensor], attrs: Any) -> Any:
            """One row after another, since an index may repeat."""
            place = labels.index("grad")
            before, (grad, indices), after = (
                given[:place],
                given[place : place + 2],
                given[place + 2 :],
            )
            indices = fit_shape(indices, sizes(grad)[:1], "indices")

            def update(at: Tensor, values: list[Tensor]) -> list[Tensor]:
                rows = [take(x, indices[at], 0) for x in values]
                pairs = zip(values, step(rows, [*before, grad[at], *after], attrs), strict=True)
                return [x.at[indices[at]].set(row) for x, row in pairs]

            return fori_loop(0, sizes(indices)[0], update, list(old))

        def declare_forms(name: str, rest: str, compute: Any) -> None:
            def apply(*operands: Any, **attrs: Any) -> Reference:
                new = compute([x.read() for x in operands[:count]], operands[count:], attrs)
                for variable, value in zip(operands, new, strict=False):
                    variable.write(value)
                return operands[0]

            def apply_to_resources(*operands: Any, **attrs: Any) -> None:
                apply(*operands, **attrs)

            traits: dict[str, Any] = WRITES | {"reference_inputs": count, "like": rule}
            resources = ", ".join(f"{each}: resource" for each in variables.split())
            state_op(f"Resource{name}", f"{resources}{rest} ->", **traits)(apply_to_resources)
            if has_ref_form:
                signature = f"{resources.replace('resource', 'ref T')}{rest} -> out: ref T"
                state_op(name, signature, forwards_reference=True, **traits)(apply)

        rest = "".join(f", {each}: T" for each in labels)
        declare_forms(f"Apply{name}", rest, step)
        if is_sparse_too:
            rest = rest.replace("grad: T", "grad: T, indices: Tindices")
            declare_forms(f"SparseApply{name}", rest, step_by_rows)
        return rule

    return declare


@_optimizer("GradientDescent", "var", "alpha delta", is_sparse_too=False)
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


@_optimizer("CenteredRMSProp", "var mg ms mom", "lr rho momentum epsilon grad")
def centered_rms_prop(*operands: Tensor) -> Sequence[Tensor]:
    var, mean, squares, step, rate, rho, decay, epsilon, grad = operands
    mean, squares = mean + (grad - mean) * (1 - rho), squares + (grad * grad - squares) * (1 - rho)
    step = step * decay + grad * rate / xp.sqrt(squares - mean * mean + epsilon)
    return var - step, mean, squares, step


@_optimizer("ProximalGradientDescent", "var", "alpha l1 l2 grad")
def proximal_descent(*operands: Tensor) -> Sequence[Tensor]:
    var, rate, l1, l2, grad = operands
    moved = var - rate * grad
    return [xp.sign(moved) * xp.maximum(abs(moved) - rate * l1, 0) / (1 + rate * l2)]


@_optimizer("ProximalAdagrad", "var accum", "lr l1 l2 grad")
def proximal_adagrad(*operands: Tensor) -> Sequence[Tensor]:
    var, total, rate, l1, l2, grad = operands
    total = total + grad * grad
    return *proximal_descent(var, rate / xp.sqrt(total), l1, l2, grad), total


@_optimizer("FtrlV2", "var accum linear", "grad lr l1 l2 l2_shrinkage lr_power")
def shrinking_ftrl(*operands: Any, multiply_linear_by_lr: bool = False) -> Sequence[Tensor]:
    var, old, linear, grad, rate, l1, l2, shrinkage, power = operands
    total, scale = old + grad * grad, rate if multiply_linear_by_lr else 1
    slowing = (total**-power - old**-power) / rate
    linear = linear + (grad + 2 * shrinkage * var - slowing * var) * scale
    excess = xp.clip(linear, -l1 * scale, l1 * scale) - linear
    return (
        xp.where(excess == 0, 0, excess / ((total**-power / rate + 2 * l2) * scale)),
        total,
        linear,
    )


@_optimizer("Ftrl", "var accum linear", "grad lr l1 l2 lr_power")
def ftrl(*operands: Tensor, multiply_linear_by_lr: bool = False) -> Sequence[Tensor]:
    *others, power = operands
    return shrinking_ftrl(*others, 0, power, multiply_linear_by_lr=multiply_linear_by_lr)


@_optimizer(
    "Adam", "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", is_sparse_too=False
)
def adam(*operands: Tensor, use_nesterov: bool = False) -> Sequence[Tensor]:
    var, mean, squares, power1, power2, rate, beta1, beta2, epsilon, grad = operands
    mean = mean + (grad - mean) * (1 - beta1)
    squares = squares + (grad * grad - squares) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * mean if use_nesterov else mean
    rate = rate * xp.sqrt(1 - power2) / (1 - power1)
    return var - direction * rate / (xp.sqrt(squares) + epsilon), mean, squares
