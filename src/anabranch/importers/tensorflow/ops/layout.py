"""Ops that join, split, pad, repeat and reorder."""

from itertools import accumulate
from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, interleave, product
from anabranch.arrays.convolution import Window, as_layer
from anabranch.arrays.creation import positions
from anabranch.arrays.signs import checked_size
from anabranch.arrays.slices import slice_axis
from anabranch.importers.tensorflow.ops.common import (
    Size,
    axis_of,
    ensure,
    entries,
    expect,
    expect_rank,
    or_else,
    pairs,
    single,
    take,
    vector,
)
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import known_entries, sizes
from anabranch.tracing.tensor import Tensor

Mirror = Literal["REFLECT", "SYMMETRIC"]
Layout = Literal["NHWC", "NCHW"]


@op("ConjugateTranspose", "x: T, perm: known Tperm=int32 -> y: T")
def adjoint(x: Tensor, order: list[int]) -> Tensor:
    return xp.conj(transpose(x, order))


@op("Transpose", "x: T, perm: known Tperm=int32 -> y: T")
def transpose(x: Tensor, order: list[int]) -> Tensor:
    return xp.permute_dims(x, tuple(axis_of(axis, x.ndim) for axis in order))


@op("Pack", "values: N*T -> output: T")
def pack(values: list[Tensor], *, axis: int = 0) -> Tensor:
    return xp.stack(values, axis=axis_of(axis, values[0].ndim + 1))


@op("Unpack", "value: T -> output: num*T")
def unpack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    x = ensure_sizes(x, (*sizes(x)[:axis], num, *sizes(x)[axis + 1 :]), "the input")
    return list(xp.unstack(x, axis=axis))


@op("ConcatV2", "values: N*T, axis: known Tidx=int32 -> output: T")
def concat(values: list[Tensor], axis: int) -> Tensor:
    return xp.concat(values, axis=axis_of(axis, values[0].ndim))


@op("Concat", "concat_dim: known int32, values: N*T -> output: T")
def concat_axis_first(axis: int, values: list[Tensor]) -> Tensor:
    return concat(values, axis)


@op("ConcatOffset", "concat_dim: known int32, shape: N*shape_type=int32 -> offset: N*shape_type")
def concat_offsets(axis: int, shapes: list[Tensor]) -> list[Tensor]:
    rank = len(entries(shapes[0]))
    axis = axis_of(axis, rank)
    starts = accumulate((entries(shape)[axis] for shape in shapes[:-1]), initial=0)
    dtype = shapes[0].dtype
    return [vector([start if i == axis else 0 for i in range(rank)], dtype) for start in starts]


@op("Split", "split_dim: known int32, value: T -> output: num_split*T")
def split(axis: int, x: Tensor, *, num_split: int) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    expect(num_split > 0, "num_split must be positive")
    length = sizes(x)[axis]
    x = ensure(length % num_split == 0, x, f"{{}} does not split evenly in {num_split}", length)
    part = length // num_split
    return [slice_axis(x, axis, i * part, part) for i in range(num_split)]


@op("SplitV", "value: T, size_splits: Tlen=int64, split_dim: known int32 -> output: num_split*T")
def split_unevenly(x: Tensor, size_splits: Tensor, axis: int, *, num_split: int) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    size_splits = ensure_sizes(size_splits, (num_split,), "size_splits")
    length, given = sizes(x)[axis], known_entries(size_splits)
    rest = length - sum(given) - 1  # what a size of -1 stands for
    parts = [checked_size(or_else(part, rest), "a size") for part in given]
    message = "the sizes {} do not add up to {}"
    x = ensure(sum(parts) == length, x, message, size_splits, length)
    starts = accumulate(parts[:-1], initial=0)
    return [slice_axis(x, axis, start, part) for start, part in zip(starts, parts, strict=True)]


@op("Tile", "input: T, multiples: Tmultiples=int32 -> output: T")
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    counts = entries(multiples)
    expect(len(counts) == x.ndim, f"{x.ndim} multiples are needed, not {len(counts)}")
    return xp.tile(x, counts)


@op("Pad", "input: T, paddings: Tpaddings=int32 -> output: T")
def pad_with_zeros(x: Tensor, paddings: Tensor) -> Tensor:
    return xp.pad(x, pairs(paddings, x.ndim))


@op("PadV2", "input: T, paddings: Tpaddings=int32, constant_values: T -> output: T")
def pad_with_value(x: Tensor, paddings: Tensor, value: Tensor) -> Tensor:
    return xp.pad(x, pairs(paddings, x.ndim), single(value, "constant_values"))


def _mirror_sources(length: Size, before: Size, after: Size, mode: Mirror) -> Tensor:
    """Where each position of a padded axis comes from."""
    edge = int(mode == "SYMMETRIC")
    position = positions(before + length + after) - before
    source = xp.where(position < 0, -position - edge, position)
    source = xp.where(position >= length, 2 * (length - 1) + edge - position, source)
    fits = (before < length + edge) & (after < length + edge)
    return ensure(fits, source, "the padding ({}, {}) is too wide for {}", before, after, length)


def _padded_axes(x: Tensor, paddings: Tensor) -> list[tuple[int, Size, Size]]:
    return [
        (axis, before, after)
        for axis, (before, after) in enumerate(pairs(paddings, x.ndim))
        if any(not isinstance(width, int) or width for width in (before, after))
    ]


@op("MirrorPad", "input: T, paddings: Tpaddings=int32 -> output: T")
def mirror_pad(x: Tensor, paddings: Tensor, *, mode: Mirror) -> Tensor:
    for axis, before, after in _padded_axes(x, paddings):
        x = take(x, _mirror_sources(sizes(x)[axis], before, after, mode), axis)
    return x


@op("MirrorPadGrad", "input: T, paddings: Tpaddings=int32 -> output: T")
def mirror_pad_gradient(x: Tensor, paddings: Tensor, *, mode: Mirror) -> Tensor:
    for axis, before, after in _padded_axes(x, paddings):
        rows = xp.moveaxis(x, axis, 0)
        length = sizes(rows)[0] - before - after
        zeros = xp.zeros((length, *sizes(rows)[1:]), dtype=x.dtype)
        summed = xp.scatter(zeros, [_mirror_sources(length, before, after, mode)], rows, "add")
        x = xp.moveaxis(summed, 0, axis)
    return x


@op("ReverseV2", "tensor: T, axis: known Tidx=int32 -> output: T")
def reverse(x: Tensor, axes: list[int]) -> Tensor:
    expect(isinstance(axes, list), "the axes must be a vector")
    return xp.flip(x, axis=tuple(axis_of(axis, x.ndim) for axis in axes))


@op("Reverse", "tensor: T, dims: known bool -> output: T")
def reverse_flagged(x: Tensor, flags: list[bool]) -> Tensor:
    expect(isinstance(flags, list) and len(flags) == x.ndim, "each axis needs one flag")
    return reverse(x, [axis for axis, flag in enumerate(flags) if flag])


@op("ReverseSequence", "input: T, seq_lengths: Tlen=int64 -> output: T")
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    axes = (axis_of(batch_dim, x.ndim), axis_of(seq_dim, x.ndim))
    rows = xp.moveaxis(x, axes, (0, 1))
    batch, steps = sizes(rows)[:2]
    lengths = xp.astype(ensure_sizes(lengths, (batch,), "seq_lengths"), xp.int64)
    valid = xp.all((lengths >= 0) & (lengths <= steps))
    ends = ensure(valid, lengths, "the lengths {} must be from 0 to {}", lengths, steps)[:, None]
    step = positions(steps)
    source = xp.where(step < ends, ends - 1 - step, step)
    return xp.moveaxis(xp.gather(rows, [positions(batch)[:, None], source]), (0, 1), axes)


@op("Roll", "input: T, shift: Tshift, axis: known Taxis -> output: T")
def roll(x: Tensor, shifts: Tensor, axes: int | list[int]) -> Tensor:
    return xp.roll(x, entries(shifts), axes)


def _cut_into_blocks(x: Tensor, block: list[int]) -> Tensor:
    """Splits each axis after the first in two: which block, and where in the block."""
    batch, *others = sizes(x)
    spatial, rest = others[: len(block)], others[len(block) :]
    expect(all(width > 0 for width in block), f"the block {block} must be positive")
    for size, width in zip(spatial, block, strict=True):
        x = ensure(size % width == 0, x, f"{{}} is not a multiple of the block, {width}", size)
    counts = [size // width for size, width in zip(spatial, block, strict=True)]
    return xp.reshape(x, (batch, *interleave(counts, block), *rest))


@op(
    "SpaceToBatchND",
    "input: T, block_shape: known Tblock_shape=int32, paddings: Tpaddings=int32 -> output: T",
)
def space_to_batch(x: Tensor, block: list[int], paddings: Tensor) -> Tensor:
    rank = len(block)
    padded = xp.pad(x, [(0, 0), *pairs(paddings, rank), *[(0, 0)] * (x.ndim - rank - 1)])
    within = tuple(range(2, 2 * rank + 1, 2))

    def split(x: Tensor) -> Tensor:
        moved = xp.moveaxis(_cut_into_blocks(x, block), within, tuple(range(rank)))
        return xp.reshape(moved, (product(sizes(moved)[: rank + 1]), *sizes(moved)[rank + 1 :]))

    return as_layer("space_to_batch", _dilations(block), split, padded)


def _dilations(block: list[int]) -> list[Window]:
    """TensorFlow dilates a convolution by moving blocks to the batch before it, and back after."""
    return [Window(1, 1, 1, width, 0, 0) for width in block]


@op(
    "BatchToSpaceND",
    "input: T, block_shape: known Tblock_shape=int32, crops: Tcrops=int32 -> output: T",
)
def batch_to_space(x: Tensor, block: list[int], crops: Tensor) -> Tensor:
    rank = len(block)
    expect(all(width > 0 for width in block), f"the block {block} must be positive")

    def join(x: Tensor) -> Tensor:
        batch, others = sizes(x)[0] // product(block), sizes(x)[1:]
        blocks = xp.reshape(x, (*block, batch, *others))
        moved = xp.moveaxis(blocks, tuple(range(rank)), tuple(range(2, 2 * rank + 1, 2)))
        spatial = [size * width for size, width in zip(others[:rank], block, strict=True)]
        return xp.reshape(moved, (batch, *spatial, *others[rank:]))

    x = as_layer("batch_to_space", _dilations(block), join, x)
    for axis, (before, after) in enumerate(pairs(crops, rank), start=1):
        x = slice_axis(x, axis, before, checked_size(sizes(x)[axis] - before - after, "a size"))
    return x


@op("SpaceToBatch", "input: T, paddings: Tpaddings=int32 -> output: T")
def image_to_batch(x: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return space_to_batch(x, [block_size] * 2, paddings)


@op("BatchToSpace", "input: T, crops: Tidx=int32 -> output: T")
def batch_to_image(x: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return batch_to_space(x, [block_size] * 2, crops)


def channels_last(x: Tensor, data_format: str) -> Tensor:
    return xp.moveaxis(x, 1, -1) if data_format.startswith("NC") else x


def restore_channels(x: Tensor, data_format: str) -> Tensor:
    return xp.moveaxis(x, -1, 1) if data_format.startswith("NC") else x


@op("SpaceToDepth", "input: T -> output: T")
def space_to_depth(x: Tensor, *, block_size: int, data_format: Layout = "NHWC") -> Tensor:
    expect_rank(x, 4, "the input")
    blocks = _cut_into_blocks(channels_last(x, data_format), [block_size] * 2)
    moved = xp.moveaxis(blocks, 2, 3)
    result = xp.reshape(moved, (*sizes(moved)[:3], product(sizes(moved)[3:])))
    return restore_channels(result, data_format)


@op("DepthToSpace", "input: T -> output: T")
def depth_to_space(x: Tensor, *, block_size: int, data_format: Layout = "NHWC") -> Tensor:
    expect_rank(x, 4, "the input")
    expect(block_size > 0, "block_size must be positive")
    x = channels_last(x, data_format)
    batch, height, width, depth = sizes(x)
    channels: Any = depth // block_size**2
    blocks = xp.reshape(x, (batch, height, width, block_size, block_size, channels))
    shape = (batch, height * block_size, width * block_size, channels)
    return restore_channels(xp.reshape(xp.moveaxis(blocks, 3, 2), shape), data_format)
