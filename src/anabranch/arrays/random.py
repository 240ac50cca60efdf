"""Random numbers that are a pure function of a key.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as
1, 2, 3", 2011), written in integer ops, so that every engine gives the same bits. Element i of a
draw encrypts the counter i. Each purpose changes the key in its own way first, so that a key's
draws, its splits and what is folded into it are unrelated. None of this may change: users rely on
a seed giving the same numbers in every release.
"""

import math
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import as_shape, demand, one_axis, product, with_sizes
from anabranch.arrays.arithmetic import as_floats
from anabranch.arrays.creation import positions
from anabranch.ir.types import FLOATS, is_integer
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import SizeLike, as_size, broadcast_to, reshape_to, sizes
from anabranch.tracing.tensor import Tensor, to_dtype, to_tensor, type_of

Words = tuple[Tensor, Tensor]

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_DRAW, _SECOND_DRAW, _SPLIT, _FOLD = 0, 0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35
_INNER = 0x27D4EB2F
_LOW = 0xFFFFFFFF


def threefry(key: Words, counter: Words) -> Words:
    """The block cipher, on pairs of uint32 tensors."""
    schedule = *key, key[0] ^ key[1] ^ _PARITY
    left, right = counter[0] + key[0], counter[1] + key[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = ((right << rotation) | (right >> (32 - rotation))) ^ left
        left, right = left + schedule[group % 3], right + (schedule[(group + 1) % 3] + group)
    return left, right


def _words(integers: Tensor) -> Words:
    wide = xp.astype(integers, np.uint64)
    return xp.astype(wide >> 32, np.uint32), xp.astype(wide, np.uint32)


def _encrypt(key: Any, purpose: int, counters: Tensor) -> Words:
    key = to_tensor(key)
    if key.dtype != np.uint32 or key.shape not in ((2,), (None,)):
        raise TypeError(
            f"expected one key from ab.random.key, which is uint32[2], found {type_of(key)}"
        )
    key = with_sizes(key, [2], "found a key of {} words, where {} are needed")
    return threefry((key[0] ^ purpose if purpose else key[0], key[1]), _words(counters))


def _draw(key: Any, shape: list[SizeLike], purpose: int = _DRAW) -> Words:
    return _encrypt(key, purpose, reshape_to(positions(product(shape)), shape))


def _draw_64_bits(key: Any, shape: list[SizeLike], purpose: int = _DRAW) -> Tensor:
    high, low = (xp.astype(word, np.uint64) for word in _draw(key, shape, purpose))
    return (high << 32) | low


def _fraction(bits: Tensor, kept: int, dtype: Any) -> Tensor:
    """The top `kept` bits as a number in [0, 1). Signed integers convert faster."""
    width = 8 * bits.dtype.itemsize
    return xp.astype(xp.bitcast(bits >> (width - kept), f"int{width}"), dtype) * 2.0**-kept


def _integer_scalar(x: Any, what: str) -> Tensor:
    x = to_tensor(x)
    if not is_integer(x.dtype) or x.ndim:
        raise TypeError(f"{what} must be an integer scalar, found {type_of(x)}")
    return x


def float_dtype(dtype: Any) -> np.dtype[Any]:
    if to_dtype(dtype) not in FLOATS:
        raise TypeError(f"expected float32 or float64, found {to_dtype(dtype)}")
    return to_dtype(dtype)


@recordable
def key(seed: Any) -> Tensor:
    """A key made from an integer."""
    return xp.stack(_words(_integer_scalar(seed, "a seed")))


@recordable
def split(key: Any, n: Any = 2) -> Tensor:
    """`n` new keys, as the rows of a tensor."""
    return xp.stack(_encrypt(key, _SPLIT, positions(as_size(n))), axis=1)


@recordable
def fold_in(key: Any, i: Any) -> Tensor:
    """A new key for each integer `i`."""
    return xp.stack(_encrypt(key, _FOLD, _integer_scalar(i, "what is folded into a key")))


def inner_key(key: Any, number: Any) -> Tensor:
    """Like `fold_in`, for a distribution that makes several draws."""
    return xp.stack(_encrypt(key, _INNER, to_tensor(number)))


def open_uniform(key: Any, shape: list[SizeLike]) -> Tensor:
    """float64 between 0 and 1, and neither of them."""
    return _fraction(_draw_64_bits(key, shape), 52, np.float64) + 2.0**-53


@recordable
def uniform(
    key: Any, shape: Any = (), dtype: Any = np.float64, minval: Any = 0, maxval: Any = 1
) -> Tensor:
    """Floats from `minval` up to, but without, `maxval`."""
    shape, dtype = as_shape(shape), float_dtype(dtype)
    if dtype == np.float32:
        unit = _fraction(_draw(key, shape)[0], 24, dtype)
    else:
        unit = _fraction(_draw_64_bits(key, shape), 53, dtype)
    if type(minval) is type(maxval) is int and (minval, maxval) == (0, 1):
        return unit
    low, high = xp.constant(minval, dtype), xp.constant(maxval, dtype)
    # The minimum changes no value. It keeps native code from fusing the product and the sum, which
    # would round differently.
    offset = xp.minimum(unit * (high - low), xp.abs(high - low))
    scaled = broadcast_to(low + offset, shape)
    return xp.where(scaled == high, low, scaled)  # rounding may reach the open end


@recordable
def normal(key: Any, shape: Any = (), dtype: Any = np.float64) -> Tensor:
    """Floats of mean 0 and variance 1, by the Box-Muller transform."""
    shape, dtype = as_shape(shape), float_dtype(dtype)
    if dtype == np.float32:
        first, second = _draw(key, shape)
        tail, turn = _fraction(first, 31, dtype) + 2.0**-32, _fraction(second, 24, dtype)
    else:
        tail = open_uniform(key, shape)
        turn = _fraction(_draw_64_bits(key, shape, _SECOND_DRAW), 53, dtype)
    return xp.sqrt(-2 * xp.log(tail)) * xp.cos(2 * math.pi * turn)


def _high_product(x: Tensor, y: Tensor) -> Tensor:
    """The upper half of the 128-bit product of two uint64 tensors."""
    middle = (x >> 32) * (y & _LOW) + (((x & _LOW) * (y & _LOW)) >> 32)
    carry = ((x & _LOW) * (y >> 32) + (middle & _LOW)) >> 32
    return (x >> 32) * (y >> 32) + (middle >> 32) + carry


@recordable
def randint(key: Any, shape: Any, minval: Any, maxval: Any) -> Tensor:
    """int64 values from `minval` up to, but without, `maxval`."""
    shape, low, high = as_shape(shape), to_tensor(minval), to_tensor(maxval)
    if not is_integer(low.dtype) or not is_integer(high.dtype):
        raise TypeError(f"minval and maxval must be integers, found {low.dtype} and {high.dtype}")
    message = "randint needs minval < maxval <= 2**63, found {} and {}"
    low = demand((low < high) & (high <= 2**63), low, message, low, high)
    low = xp.astype(low, np.uint64)
    span = xp.astype(high, np.uint64) - low
    # A 128-bit fraction times the span: with 64 bits, a wide span would be visibly uneven.
    coarse, fine = _draw_64_bits(key, shape), _draw_64_bits(key, shape, _SECOND_DRAW)
    remainder = coarse * span
    offset = _high_product(coarse, span) + (remainder + _high_product(fine, span) < remainder)
    offset = xp.where(span == 0, coarse, offset)  # a span of 2**64 has wrapped
    return broadcast_to(xp.astype(low + offset, np.int64), shape)


@recordable
def categorical(key: Any, logits: Any, axis: int = -1, shape: Any = None) -> Tensor:
    """Indices along `axis`, drawn with the probabilities softmax(logits).

    `shape` is that of the result; the other axes of `logits` must broadcast to it.
    """
    (logits,) = as_floats(logits)
    logits = xp.moveaxis(logits, one_axis(axis, logits.ndim), -1)
    *batch, classes = sizes(logits)
    full = [*(batch if shape is None else as_shape(shape)), classes]
    gumbel = -xp.log(-xp.log(open_uniform(key, full)))
    return xp.argmax(broadcast_to(xp.stop_gradient(logits), full) + gumbel, axis=-1)
