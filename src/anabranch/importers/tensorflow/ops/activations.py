"""Activations, biases, losses, and their gradients."""

from collections.abc import Callable
from functools import partial

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.convolution import as_layer
from anabranch.arrays.creation import positions
from anabranch.importers.tensorflow.ops.common import ensure, expect, expect_rank
from anabranch.importers.tensorflow.ops.layout import Layout
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


def _activation(
    name: str,
    function: Callable[[Tensor], Tensor],
    gradient: Callable[[Tensor, Tensor], Tensor],
    reads: str = "features",
) -> None:
    op(name, "features: T -> activations: T")(lambda x: function(x))
    op(f"{name}Grad", f"gradients: T, {reads}: T -> backprops: T")(
        lambda dy, x: gradient(ensure_sizes(dy, sizes(x), "the gradients"), x)
    )


def relu(x: Tensor) -> Tensor:
    """Keeps NaN, and has slope 0 at 0, as TensorFlow's does."""
    return xp.where(x <= 0, 0, x)


def _elu(x: Tensor, floor: float, slope: float) -> Tensor:
    negative = x < 0
    return xp.where(negative, floor * xp.expm1(xp.where(negative, x, 0)), slope * x)


_activation("Relu", partial(as_layer, "relu", [], relu), lambda dy, x: xp.where(x > 0, dy, 0))
_activation(
    "Relu6",
    partial(as_layer, "relu6", [], lambda x: xp.where(x >= 6, 6, relu(x))),
    lambda dy, x: xp.where((x > 0) & (x < 6), dy, 0),
)
_activation(
    "Elu", lambda x: _elu(x, 1, 1), lambda dy, y: xp.where(y < 0, dy * (y + 1), dy), "outputs"
)
_activation(
    "Selu",
    lambda x: _elu(x, _SELU_FLOOR, _SELU_SCALE),
    lambda dy, y: dy * xp.where(y < 0, y + _SELU_FLOOR, _SELU_SCALE),
    "outputs",
)
_activation(
    "Softplus",
    partial(as_layer, "softplus", [], lambda x: xp.logaddexp(x, 0)),
    lambda dy, x: dy * xp.sigmoid(x),
)
_activation("Softsign", lambda x: x / (1 + abs(x)), lambda dy, x: dy / xp.square(1 + abs(x)))


@op("LeakyRelu", "features: T=float32 -> activations: T")
def leaky_relu(x: Tensor, *, alpha: float = 0.20000000298023224) -> Tensor:
    return xp.where(x > 0, x, alpha * x)


@op("LeakyReluGrad", "gradients: T=float32, features: T -> backprops: T")
def leaky_relu_gradient(dy: Tensor, x: Tensor, *, alpha: float = 0.20000000298023224) -> Tensor:
    return xp.where(x > 0, dy, alpha * dy)


@op("Softmax", "logits: T -> softmax: T")
def softmax(logits: Tensor) -> Tensor:
    return as_layer("softmax", [], xp.softmax, logits)


@op("LogSoftmax", "logits: T -> logsoftmax: T")
def log_softmax(logits: Tensor) -> Tensor:
    return as_layer("log_softmax", [], xp.log_softmax, logits)


@op("BiasAdd", "value: T, bias: T -> output: T")
def add_bias(x: Tensor, bias: Tensor, *, data_format: Layout = "NHWC") -> Tensor:
    axis = _channel_axis(x, data_format)
    bias = ensure_sizes(bias, (sizes(x)[axis],), "the bias")
    return x + xp.reshape(bias, (*sizes(bias), *[1] * (x.ndim - 1 - axis)))


@op("BiasAddV1", "value: T, bias: T -> output: T")
def add_bias_to_last_axis(x: Tensor, bias: Tensor) -> Tensor:
    return add_bias(x, bias)


@op("BiasAddGrad", "out_backprop: T -> output: T")
def bias_gradient(dy: Tensor, *, data_format: Layout = "NHWC") -> Tensor:
    channels = _channel_axis(dy, data_format)
    return xp.sum(dy, axis=tuple(i for i in range(dy.ndim) if i != channels), dtype=dy.dtype)


def _channel_axis(x: Tensor, data_format: str) -> int:
    expect(x.ndim >= 2, f"the input needs at least two axes, not {x.ndim}")
    return 1 if data_format == "NCHW" else x.ndim - 1


@op("L2Loss", "t: T -> output: T")
def l2_loss(x: Tensor) -> Tensor:
    return xp.sum(x * x) / 2


@op("SoftmaxCrossEntropyWithLogits", "features: T, labels: T -> loss: T, backprop: T")
def cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logits, labels = xp.broadcast_arrays(logits, labels)
    expect_rank(logits, 2, "the logits")
    return xp.sum(labels * -log_softmax(logits), axis=-1), softmax(logits) - labels


@op(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels=int64 -> loss: T, backprop: T",
)
def sparse_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    expect_rank(logits, 2, "the logits")
    batch, classes = sizes(logits)
    labels = ensure_sizes(labels, (batch,), "the labels")
    valid = xp.all((labels >= 0) & (labels < classes))
    labels = ensure(valid, labels, "a label is not one of the {} classes", classes)
    chosen = labels[:, None] == positions(classes)
    loss = xp.sum(xp.where(chosen, -log_softmax(logits), 0), axis=-1)
    return loss, softmax(logits) - xp.astype(chosen, logits.dtype)
