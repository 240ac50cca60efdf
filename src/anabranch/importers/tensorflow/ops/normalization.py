"""Batch normalization and local response normalization."""

from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, most, product
from anabranch.arrays.slices import pad_axis
from anabranch.importers.tensorflow.ops.common import expect_rank
from anabranch.importers.tensorflow.ops.derivatives import held
from anabranch.importers.tensorflow.ops.layout import channels_last, restore_channels
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Layout = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]

_EPSILON = 9.999999747378752e-05  # 1e-4, as an attribute's float32 holds it


def _signature(statistic: str, reserves: int) -> str:
    inputs = [f"{name}: {statistic}" for name in ("scale", "offset", "mean", "variance")]
    names = ["batch_mean", "batch_variance", *(f"reserve_space_{i + 1}" for i in range(reserves))]
    return f"x: T, {', '.join(inputs)} -> y: T, {', '.join(f'{n}: {statistic}' for n in names)}"


@op("FusedBatchNorm", _signature("T", 2))
@op("FusedBatchNormV2", _signature("U", 2))
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = _EPSILON,
    exponential_avg_factor: float = 1.0,
    data_format: Layout = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    """The result, the running statistics, and the statistics that were used."""
    x = channels_last(x, data_format)
    channels, axes = sizes(x)[-1:], tuple(range(x.ndim - 1))
    scale, offset = ensure_sizes(scale, channels, "scale"), ensure_sizes(offset, channels, "offset")
    if not is_training or exponential_avg_factor != 1:
        mean = ensure_sizes(mean, channels, "the mean")
        variance = ensure_sizes(variance, channels, "the variance")
    running: tuple[Tensor, ...]
    used = running = (mean, variance)
    if is_training:
        centre = xp.mean(x, axis=axes)
        used = (centre, xp.mean(xp.square(x - centre), axis=axes))
        count = product(sizes(x)[:-1])
        correction = xp.astype(xp.asarray(count / most(count - 1, 1)), x.dtype)
        running = (centre, used[1] * correction)
        if (share := exponential_avg_factor) != 1:
            running = tuple(
                (1 - share) * old + share * new
                for old, new in zip((mean, variance), running, strict=True)
            )
    y = (x - used[0]) * (scale / xp.sqrt(used[1] + epsilon)) + offset
    return restore_channels(y, data_format), *running, *used


@op("FusedBatchNormV3", _signature("U", 3), like=batch_norm)
def batch_norm_with_spare(*inputs: Tensor, **attrs: object) -> tuple[Tensor, ...]:
    outputs = batch_norm(*inputs, **attrs)  # type: ignore[arg-type]
    return *outputs, xp.zeros((), dtype=outputs[1].dtype)


def _gradient_signature(statistic: str, scale: str, reserves: int) -> str:
    inputs = ", ".join(f"reserve_space_{i + 1}: {statistic}" for i in range(reserves))
    names = [
        "scale_backprop",
        "offset_backprop",
        *(f"reserve_space_{reserves + i}" for i in (1, 2)),
    ]
    outputs = ", ".join(f"{name}: {statistic}" for name in names)
    return f"y_backprop: T, x: T, scale: {scale}, {inputs} -> x_backprop: T, {outputs}"


@op("FusedBatchNormGrad", _gradient_signature("T", "T", 2))
@op("FusedBatchNormGradV2", _gradient_signature("U", "float32", 2))
@op("FusedBatchNormGradV3", _gradient_signature("U", "float32", 3))
def batch_norm_gradient(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    spare: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    data_format: Layout = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    dy, x = channels_last(dy, data_format), channels_last(x, data_format)
    axes = tuple(range(x.ndim - 1))
    if not is_training:
        mean, variance = held([mean, variance])
    spread = xp.sqrt(variance + epsilon)
    normal = (x - mean) / spread
    dx = dy
    if is_training:
        dx = dy - xp.mean(dy, axis=axes) - normal * xp.mean(dy * normal, axis=axes)
    dx = restore_channels(dx * (scale / spread), data_format)
    unused = xp.zeros((0,), dtype=mean.dtype)
    return dx, xp.sum(dy * normal, axis=axes), xp.sum(dy, axis=axes), unused, unused


@op("BatchNormWithGlobalNormalization", "t: T, m: T, v: T, beta: T, gamma: T -> result: T")
def global_batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: Tensor,
    scale: Tensor,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    scale = scale if scale_after_normalization else xp.ones_like(variance)
    return batch_norm(
        x, scale, offset, mean, variance, epsilon=variance_epsilon, is_training=False
    )[0]


@op("LRN", "input: T=float32 -> output: T")
def local_response_norm(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    return x * (bias + alpha * _sum_nearby(x * x, depth_radius)) ** -beta


_LRN_GRADIENT = "input_grads: T=float32, input_image: T, output_image: T -> output: T"


@op("LRNGrad", _LRN_GRADIENT, like=local_response_norm)
def local_response_gradient(dy: Tensor, x: Tensor, y: Tensor, **attrs: Any) -> Tensor:
    radius, alpha, beta = attrs["depth_radius"], attrs["alpha"], attrs["beta"]
    norm = attrs["bias"] + alpha * _sum_nearby(x * x, radius)
    return dy * norm**-beta - 2 * alpha * beta * x * _sum_nearby(dy * y / norm, radius)


def _sum_nearby(x: Tensor, radius: int) -> Tensor:
    expect_rank(x, 4, "the input")
    return xp.sum(xp.windows(pad_axis(x, 3, radius, radius), 3, 2 * radius + 1), axis=-1)
