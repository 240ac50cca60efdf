"""TensorFlow's random bits, and the distributions that it draws from them.

The generator is Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3",
2011): each value of a 128-bit counter gives one block of four 32-bit words. Words are held in
uint64, where their products fit.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import product
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import slice_axis
from anabranch.dataflow.halves import FLOAT16, widened
from anabranch.importers.tensorflow.ops.common import Size, ensure
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_WORD = 0xFFFFFFFF

# Draws that may be rejected get this many words for each result, so as not to meet the next.
RESERVED_WORDS = 256
# Of this many normal numbers, fewer than four lie within two deviations once in 10**19 times.
_CANDIDATES = 20


@dataclass(frozen=True)
class Stream:
    """A key and the two halves of the first counter, each a uint64 scalar."""

    key: Tensor
    low: Tensor
    high: Tensor

    def blocks(self, offsets: Tensor) -> Tensor:
        """The words of the blocks at these offsets, along a new last axis."""
        low = self.low + xp.astype(offsets, xp.uint64)
        high = self.high + xp.astype(low < self.low, xp.uint64)
        a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
        first, second = self.key & _WORD, self.key >> 32
        for _ in range(10):
            p, q = a * 0xD2511F53, c * 0xCD9E8D57
            a, b, c, d = (q >> 32) ^ b ^ first, q & _WORD, (p >> 32) ^ d ^ second, p & _WORD
            first, second = (first + 0x9E3779B9) & _WORD, (second + 0xBB67AE85) & _WORD
        return xp.stack([a, b, c, d], axis=-1)

    def enough_for(self, count: Size, dtype: Any) -> Tensor:
        """Blocks for `count` values. A half float takes a whole word."""
        each = _per_block(dtype)
        return self.blocks(positions((count + each - 1) // each))


def _per_block(dtype: Any) -> int:
    return 16 // max(np.dtype(dtype).itemsize, 4)


def join(low: Tensor, high: Tensor) -> Tensor:
    return low | (high << 32)


def _first(values: Tensor, shape: tuple[Size, ...]) -> Tensor:
    flat = xp.reshape(values, (product(sizes(values)),))
    return xp.reshape(slice_axis(flat, 0, 0, product(shape)), shape)


def unit_interval(words: Tensor, dtype: Any) -> Tensor:
    if dtype != xp.float64:
        steps = 1 << (23 if dtype == xp.float32 else 10 if dtype == FLOAT16 else 7)
        return xp.astype(xp.astype(words & (steps - 1), xp.int32), xp.float32) / steps
    mantissa = join(words[..., 1::2], words[..., 0::2] & 0xFFFFF)
    return xp.astype(xp.astype(mantissa, xp.int64), dtype) * 2.0**-52


def box_muller(words: Tensor, dtype: Any) -> Tensor:
    uniform = unit_interval(words, widened(dtype))
    radius = xp.sqrt(-2 * xp.log(xp.maximum(uniform[..., 0::2], 1e-7)))
    angle = 2 * math.pi * uniform[..., 1::2]
    pairs = xp.stack([xp.sin(angle) * radius, xp.cos(angle) * radius], axis=-1)
    return xp.reshape(pairs, sizes(uniform))


def uniform(stream: Stream, shape: tuple[Size, ...], dtype: Any) -> Tensor:
    return _first(unit_interval(stream.enough_for(product(shape), dtype), dtype), shape)


def normal(stream: Stream, shape: tuple[Size, ...], dtype: Any) -> Tensor:
    return _first(box_muller(stream.enough_for(product(shape), dtype), dtype), shape)


def truncated_normal(stream: Stream, shape: tuple[Size, ...], dtype: Any) -> Tensor:
    """Each group of results takes the first normal numbers within 2 from its own stretch."""
    each = _per_block(dtype)
    groups = (product(shape) + each - 1) // each
    offsets = positions(groups)[:, None] * (each * RESERVED_WORDS // 4) + positions(
        _CANDIDATES // each
    )
    candidates = xp.reshape(box_muller(stream.blocks(offsets), dtype), (groups, 1, _CANDIDATES))
    accepted = xp.abs(candidates) < 2
    rank = xp.cumulative_sum(xp.astype(accepted, xp.int32), axis=2)
    chosen = accepted & (rank == xp.arange(1, each + 1)[:, None])
    return _first(xp.sum(xp.where(chosen, candidates, 0), axis=2), shape)


def bits(stream: Stream, shape: tuple[Size, ...], dtype: Any) -> Tensor:
    words = stream.enough_for(product(shape), dtype)
    values = words if np.dtype(dtype).itemsize == 4 else join(words[..., 0::2], words[..., 1::2])
    return xp.astype(_first(values, shape), dtype)


def integers(stream: Stream, shape: tuple[Size, ...], low: Tensor, high: Tensor) -> Tensor:
    unsigned = np.dtype(f"u{low.dtype.itemsize}")
    width = xp.astype(high, unsigned) - xp.astype(low, unsigned)
    width = ensure((low < high) | (product(shape) == 0), width, "{} is not below {}", low, high)
    return low + xp.astype(bits(stream, shape, unsigned) % width, low.dtype)
