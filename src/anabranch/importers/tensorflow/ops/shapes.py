"""Ops that read shapes, make tensors of a shape, or pass their input on."""

from collections.abc import Sequence
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, most, product
from anabranch.arrays.creation import positions
from anabranch.arrays.effects import check
from anabranch.arrays.signs import checked_size, is_natural
from anabranch.importers.tensorflow.ops.common import (
    Size,
    axis_of,
    choose,
    ensure,
    entries,
    expect,
    expect_rank,
    factors_of,
    or_else,
    scalar,
    single,
    vector,
)
from anabranch.importers.tensorflow.ops.registry import UnknownInputError, op
from anabranch.ir.types import is_float
from anabranch.tracing.shapes import reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor, known_value


@op("Snapshot GuaranteeConst DebugGradientIdentity", "input: T -> output: T")
# TensorFlow guards with this what it cannot differentiate twice. Our ops all can be.
@op("PreventGradient", "input: T -> output: T", ignores="message")
@op("DeepCopy", "x: T -> y: T")
def copy(x: Tensor) -> Tensor:
    return x


@op("EnsureShape", "input: T -> output: T")
def ensure_shape(x: Tensor, *, shape: tuple[int | None, ...] | None) -> Tensor:
    if shape is None:
        return x
    expect_rank(x, len(shape), "the input")
    wanted = [size if want is None else want for size, want in zip(sizes(x), shape, strict=True)]
    return ensure_sizes(x, wanted, "the input")


@op("CheckNumerics CheckNumericsV2", "tensor: T -> output: T")
def check_numerics(x: Tensor, *, message: str) -> Tensor:
    check(xp.isfinite(x), f"{message}: the tensor holds NaN or infinity")
    return x


@op("Shape", "input: T -> output: out_type=int32")
def shape(x: Tensor, *, out_type: Any = xp.int32) -> Tensor:
    return vector(sizes(x), out_type)


@op("ShapeN", "input: N*T -> output: N*out_type=int32")
def shapes(inputs: list[Tensor], *, out_type: Any = xp.int32) -> list[Tensor]:
    return [vector(sizes(x), out_type) for x in inputs]


@op("Size", "input: T -> output: out_type=int32")
def size(x: Tensor, *, out_type: Any = xp.int32) -> Tensor:
    return xp.astype(xp.asarray(product(sizes(x))), out_type)


@op("Rank", "input: T -> output: int32")
def rank(x: Tensor) -> Tensor:
    return xp.asarray(x.ndim, dtype=xp.int32)


@op("Reshape", "tensor: T, shape: Tshape=int32 -> output: T")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    asked = entries(shape)
    unsure = [i for i, size in enumerate(asked) if not is_natural(size)]
    stated = [i for i in unsure if isinstance(asked[i], int)]
    expect(
        [asked[i] for i in stated] in ([], [-1]), "a shape may have one -1 and no other negative"
    )
    wanted = list(asked)
    for i in stated or unsure:
        wanted[i] = or_else(asked[i], _missing_size(sizes(x), asked[:i] + asked[i + 1 :]))
    if len(unsure) > 1 and not stated:
        x = ensure(xp.count_nonzero(shape == -1) < 2, x, "the shape {} has two of -1", shape)
    return reshape_to(x, wanted)


def _missing_size(given: Sequence[Size], others: Sequence[Size]) -> Size:
    """What -1 stands for. Common factors cancel, so that it is often known, and zeros do too."""
    above = [factor for size in given for factor in factors_of(size)]
    below = []
    for factor in (factor for size in others for factor in factors_of(size)):
        twin = next((i for i, other in enumerate(above) if same_size(factor, other)), None)
        if twin is None or same_size(factor, 0):
            below.append(factor)
        else:
            del above[twin]
    divisor = product(below)
    known = product([factor for factor in above if isinstance(factor, int)])
    if isinstance(divisor, int) and divisor > 0 and known % divisor == 0:
        return product([known // divisor, *(f for f in above if not isinstance(f, int))])
    without_zeros = [[most(factor, 1) for factor in side] for side in (above, below)]
    dividend = choose(divisor == 0, product(without_zeros[0]), product(above))
    return dividend // product(without_zeros[1])


@op("ExpandDims", "input: T, dim: known Tdim=int32 -> output: T")
def expand_dims(x: Tensor, axis: int | list[int]) -> Tensor:
    return xp.expand_dims(x, axis=axis_of(axis, x.ndim + 1))


@op("Squeeze", "input: T -> output: T")
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    axes = {axis_of(axis, x.ndim) for axis in squeeze_dims}
    if not axes:
        if None in x.shape:
            raise UnknownInputError("Squeeze without axes needs sizes known when compiling")
        axes = {axis for axis, size in enumerate(x.shape) if size == 1}
    wanted = [1 if axis in axes else size for axis, size in enumerate(sizes(x))]
    return xp.squeeze(ensure_sizes(x, wanted, "the input"), axis=tuple(sorted(axes)))


@op("BroadcastTo", "input: T, shape: Tidx=int32 -> output: T")
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return xp.broadcast_to(x, tuple(entries(shape)))


def _aligned(s0: Tensor, s1: Tensor) -> tuple[list[Size], list[Size], Any]:
    """Two shapes padded with ones to the same rank, and whether they broadcast."""
    first, second = entries(s0), entries(s1)
    first, second = ([1] * (len(b) - len(a)) + a for a, b in [(first, second), (second, first)])
    compatible: Any = True
    for a, b in zip(first, second, strict=True):
        compatible = compatible & ((a == b) | (a == 1) | (b == 1))
    return first, second, compatible


_CLASH = "the shapes {} and {} do not broadcast"


@op("BroadcastArgs", "s0: T=int32, s1: T -> r0: T")
def broadcast_shape(s0: Tensor, s1: Tensor) -> Tensor:
    first, second, compatible = _aligned(s0, s1)
    joint = [
        a if isinstance(a, int) and a != 1 else choose(b == 1, a, b)
        for a, b in zip(first, second, strict=True)
    ]
    return ensure(compatible, vector(joint, s0.dtype), _CLASH, s0, s1)


@op("BroadcastGradientArgs", "s0: T=int32, s1: T -> r0: T, r1: T")
def broadcast_axes(s0: Tensor, s1: Tensor) -> tuple[Tensor, ...]:
    """The axes that each operand's gradient sums over: those of size 1, unless all are equal."""
    first, second, compatible = _aligned(s0, s1)
    differ: Any = s0.shape != s1.shape
    for a, b in zip(first, second, strict=True):
        differ = differ | (a != b)

    def axes(shape: list[Size]) -> Tensor:
        summed = vector([_both(size == 1, differ) for size in shape], xp.bool)
        return ensure(compatible, xp.astype(xp.nonzero(summed)[0], s0.dtype), _CLASH, s0, s1)

    return axes(first), axes(second)


def _both(first: Any, second: Any) -> Any:
    return False if first is False or second is False else first & second


@op("Fill", "dims: index_type=int32, value: T -> output: T")
def fill(dims: Tensor, value: Tensor) -> Tensor:
    return xp.broadcast_to(single(value, "the value"), tuple(entries(dims)))


@op("Empty", "shape: int32 -> output: dtype", ignores="init")
def empty(shape: Tensor, *, dtype: Any) -> Tensor:
    return xp.zeros(tuple(entries(shape)), dtype=dtype)


op("ZerosLike", "x: T -> y: T")(lambda x: xp.zeros_like(x))
op("OnesLike", "x: T -> y: T")(lambda x: xp.ones_like(x))
op("StopGradient", "input: T -> output: T")(lambda x: xp.stop_gradient(x))


def range_length(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """How many steps of a nonzero `delta` stay short of `limit`; negative if it leads away."""
    if is_float(start.dtype):
        return xp.astype(xp.ceil((limit - start) / delta), xp.int64)
    start, limit, delta = (xp.astype(x, xp.int64) for x in (start, limit, delta))
    return -((start - limit) // delta)


@op("Range", "start: Tidx=int32, limit: Tidx, delta: Tidx -> output: Tidx")
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = single(start, "start"), single(limit, "limit"), single(delta, "delta")
    if not is_float(start.dtype) and known_value(start) == 0 and known_value(delta) == 1:
        # The commonest range keeps its limit as its size, which it may share with other tensors.
        return xp.astype(positions(checked_size(scalar(limit), "the limit")), start.dtype)
    sound = ((delta > 0) & (start <= limit)) | ((delta < 0) & (start >= limit))
    delta = ensure(sound, delta, "steps of {} never lead from {} to {}", delta, start, limit)
    steps = positions(scalar(range_length(start, limit, delta)))
    return start + xp.astype(steps, start.dtype) * delta


@op("LinSpace", "start: T, stop: T, num: Tidx=int32 -> output: T")
def linspace(start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    start, stop, count = single(start, "start"), single(stop, "stop"), scalar(num)
    start = ensure(count > 0, start, "num must be positive, not {}", count)
    steps = positions(count)
    step = (stop - start) / xp.astype(xp.maximum(xp.asarray(count) - 1, 1), start.dtype)
    between = start + xp.astype(steps, start.dtype) * step
    return xp.where((steps == count - 1) & (steps > 0), stop, between)


@op("OneHot", "indices: TI=int64, depth: int32, on_value: T, off_value: T -> output: T")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    expect(axis >= -1, f"the axis must be -1 or more, not {axis}")
    hot = xp.astype(indices, xp.int64)[..., None] == positions(
        checked_size(scalar(depth), "the depth")
    )
    result = xp.where(hot, single(on, "on_value"), single(off, "off_value"))
    return xp.moveaxis(result, -1, axis_of(axis, result.ndim))


@op("InvertPermutation", "x: T=int32 -> y: T")
def invert_permutation(x: Tensor) -> Tensor:
    expect_rank(x, 1, "the permutation")
    places = xp.astype(positions(sizes(x)[0]), x.dtype)
    inverse = xp.scatter(xp.full_like(x, -1), [x], places)
    return ensure(xp.all(inverse >= 0), inverse, "{} is not a permutation", x)


@op("UnravelIndex", "indices: Tidx=int32, dims: Tidx -> output: Tidx")
def unravel_index(indices: Tensor, dims: Tensor) -> Tensor:
    shape = entries(dims)
    valid = xp.all((indices >= 0) & (indices < product(shape)))
    indices = ensure(valid, indices, "an index is out of range for the shape {}", dims)
    digits = [indices // product(shape[i + 1 :]) % size for i, size in enumerate(shape)]
    return xp.astype(xp.stack(digits), indices.dtype)
