"""Random ops. With a seed, they give the numbers that TensorFlow gives on a CPU."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, most, product
from anabranch.arrays.control import fori_loop, map_fn
from anabranch.arrays.creation import positions
from anabranch.arrays.signs import checked_size
from anabranch.importers.tensorflow.ops import philox, rejection
from anabranch.importers.tensorflow.ops.common import (
    Size,
    ensure,
    entries,
    expect_rank,
    scalar,
    single,
    take,
)
from anabranch.importers.tensorflow.ops.philox import Stream
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.cells import Cell
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, known_value

Distribution = Callable[[Stream, tuple[Size, ...], Any], Tensor]

_PHILOX, _ANY_ALGORITHM = 1, 3
_SEED = "seed: Tseed=int64"
_KEYED = "shape: Tshape=int32, key: uint64, counter: uint64, alg: int32"


def initial_random_state(attrs: Mapping[str, Any]) -> Tensor:
    """What the cell of a random node starts with. Seeds of zero ask for fresh numbers."""
    seeds = [attrs.get("seed", 0), attrs.get("seed2", 0)]
    key, high = seeds if any(seeds) else (secrets.randbits(64), secrets.randbits(64))
    return xp.asarray(np.array([key % 2**64, 0, high % 2**64], np.uint64))


def _stateful(names: str, signature: str) -> Any:
    # The seeds are in the state already.
    return op(names, signature, ignores="seed seed2", context="state")


def _reserve(state: Cell, results: Size) -> Stream:
    return _reserve_blocks(state, results * philox.RESERVED_WORDS)


def _reserve_blocks(state: Cell, count: Size) -> Stream:
    """The node's stream, whose counter moves on for the next run."""
    key, low, high = xp.unstack(state.read())
    used = xp.astype(xp.asarray(count), xp.uint64)
    state.write(xp.stack([key, low + used, high]))
    return Stream(key, low, high)


def _seeded(seed: Tensor) -> Stream:
    """A stateless op scrambles its seed with one block under a fixed key."""
    first, second = xp.unstack(xp.astype(ensure_sizes(seed, (2,), "the seed"), xp.uint64))
    fixed = xp.asarray(0x02461E29_3EC8F720, dtype=xp.uint64)
    a, b, c, d = xp.unstack(Stream(fixed, first, second).blocks(xp.asarray(0)))
    return Stream(philox.join(a, b), xp.zeros_like(a), philox.join(c, d))


def _keyed(key: Tensor, counter: Tensor, algorithm: Tensor) -> Stream:
    known = known_value(algorithm)
    if known is not None and known.item() not in (_PHILOX, _ANY_ALGORITHM):
        raise UnsupportedError(f"the random algorithm {known.item()} is not implemented")
    is_philox = (algorithm == _PHILOX) | (algorithm == _ANY_ALGORITHM)
    key = ensure(is_philox, key, "the random algorithm {} is not implemented", algorithm)
    return Stream(ensure_sizes(key, (1,), "the key")[0], counter[0], counter[1])


def _shape(shape: Tensor) -> tuple[Size, ...]:
    return tuple(checked_size(size, "a size") for size in entries(shape))


def _declare(stateful: str | None, stateless: str, draw: Distribution, default: str) -> None:
    output = f"output: dtype={default}"

    @op(stateless, f"shape: T=int32, {_SEED} -> {output}")
    def from_seed(shape: Tensor, seed: Tensor, *, dtype: Any) -> Tensor:
        return draw(_seeded(seed), _shape(shape), dtype)

    @op(f"{stateless}V2", f"{_KEYED} -> {output}")
    def from_key(shape: Tensor, *generator: Tensor, dtype: Any) -> Tensor:
        return draw(_keyed(*generator), _shape(shape), dtype)

    def from_state(shape: Tensor, *, dtype: Any, state: Cell) -> Tensor:
        return draw(_reserve(state, product(entries(shape))), _shape(shape), dtype)

    if stateful:
        _stateful(stateful, "shape: T -> output: dtype")(from_state)


_declare("RandomUniform", "StatelessRandomUniform", philox.uniform, "float32")
_declare("RandomStandardNormal", "StatelessRandomNormal", philox.normal, "float32")
_declare("TruncatedNormal", "StatelessTruncatedNormal", philox.truncated_normal, "float32")
_declare(None, "StatelessRandomUniformFullInt", philox.bits, "uint64")


def _integers(stream: Stream, shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return philox.integers(stream, _shape(shape), single(low, "minval"), single(high, "maxval"))


@_stateful("RandomUniformInt", "shape: T, minval: Tout, maxval: Tout -> output: Tout")
def integers(shape: Tensor, low: Tensor, high: Tensor, *, state: Cell) -> Tensor:
    return _integers(_reserve(state, product(entries(shape))), shape, low, high)


@op(
    "StatelessRandomUniformInt", f"shape: T, {_SEED}, minval: dtype, maxval: dtype -> output: dtype"
)
def seeded_integers(shape: Tensor, seed: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return _integers(_seeded(seed), shape, low, high)


@op("StatelessRandomUniformIntV2", f"{_KEYED}, minval: dtype, maxval: dtype -> output: dtype")
def keyed_integers(
    shape: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    return _integers(_keyed(key, counter, algorithm), shape, low, high)


def _of_each(draw: Any, shape: Tensor, parameters: Tensor, dtype: Any, state: Cell) -> Tensor:
    """A stateful op is given the shape of the samples for one parameter."""
    whole = *_shape(shape), *sizes(parameters)
    return draw(_reserve(state, product(whole)), whole, parameters, dtype)


@_stateful("RandomGamma", "shape: S, alpha: T -> output: T")
def gamma(shape: Tensor, alpha: Tensor, *, state: Cell) -> Tensor:
    return _of_each(rejection.gamma, shape, alpha, alpha.dtype, state)


@op("StatelessRandomGammaV2", f"shape: T, {_SEED}, alpha: dtype -> output: dtype")
def seeded_gamma(shape: Tensor, seed: Tensor, alpha: Tensor) -> Tensor:
    return rejection.gamma(_seeded(seed), _shape(shape), alpha, alpha.dtype)


@op(
    "StatelessRandomGammaV3",
    f"{_KEYED.replace('Tshape', 'shape_dtype')}, alpha: dtype -> output: dtype",
)
def keyed_gamma(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, alpha: Tensor) -> Tensor:
    return rejection.gamma(_keyed(key, counter, alg), _shape(shape), alpha, alpha.dtype)


@_stateful("RandomPoissonV2", "shape: S, rate: R=float64 -> output: dtype=int64")
def poisson(shape: Tensor, rate: Tensor, *, dtype: Any, state: Cell) -> Tensor:
    return _of_each(rejection.poisson, shape, rate, dtype, state)


@op("StatelessRandomPoisson", f"shape: T, {_SEED}, lam: Rtype -> output: dtype")
def seeded_poisson(shape: Tensor, seed: Tensor, rate: Tensor, *, dtype: Any) -> Tensor:
    return rejection.poisson(_seeded(seed), _shape(shape), rate, dtype)


@op("StatelessRandomGetAlg", " -> alg: int32")
def algorithm() -> Tensor:
    return xp.asarray(_PHILOX, dtype=xp.int32)


@op("StatelessRandomGetKeyCounter", f"{_SEED} -> key: uint64, counter: uint64")
def key_and_counter(seed: Tensor) -> tuple[Tensor, Tensor]:
    stream = _seeded(seed)
    return stream.key[None], xp.stack([stream.low, stream.high])


@op("StatelessRandomGetKeyCounterAlg", f"{_SEED} -> key: uint64, counter: uint64, alg: int32")
def key_counter_and_algorithm(seed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return *key_and_counter(seed), algorithm()


def _categorical(stream: Stream, logits: Tensor, samples: Size, dtype: Any) -> Tensor:
    """Inverts each row's cumulative distribution. A logit that is not finite is never drawn."""
    logits = xp.astype(logits, xp.float64)
    logits = xp.where(xp.isfinite(logits), logits, -xp.inf)
    weights = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    totals = xp.cumulative_sum(weights, axis=1)
    draws = philox.uniform(stream, (sizes(logits)[0], samples), xp.float64) * totals[:, -1][:, None]
    return xp.astype(
        map_fn(lambda pair: xp.searchsorted(pair[0], pair[1], "right"), (totals, draws)), dtype
    )


@_stateful("Multinomial", "logits: T, num_samples: int32 -> output: output_dtype=int64")
def categorical(logits: Tensor, count: Tensor, *, output_dtype: Any, state: Cell) -> Tensor:
    expect_rank(logits, 2, "the logits")
    samples = checked_size(scalar(count), "num_samples")
    reserved = sizes(logits)[0] * ((samples + 3) // 4 * 8)
    return _categorical(_reserve(state, reserved), logits, samples, output_dtype)


@op("StatelessMultinomial", f"logits: T, num_samples: int32, {_SEED} -> output: output_dtype=int64")
def seeded_categorical(logits: Tensor, count: Tensor, seed: Tensor, *, output_dtype: Any) -> Tensor:
    expect_rank(logits, 2, "the logits")
    samples = checked_size(scalar(count), "num_samples")
    return _categorical(_seeded(seed), logits, samples, output_dtype)


@_stateful("RandomShuffle", "value: T -> output: T")
def shuffle(x: Tensor, *, state: Cell) -> Tensor:
    return _shuffled(x, lambda blocks: _reserve_blocks(state, blocks))


@op("StatelessShuffle", "value: T, key: uint64, counter: uint64, alg: int32 -> output: T")
def keyed_shuffle(x: Tensor, *generator: Tensor) -> Tensor:
    return _shuffled(x, lambda _: _keyed(*generator))


def _shuffled(x: Tensor, stream_for: Callable[[Size], Stream]) -> Tensor:
    """Fisher and Yates' shuffle of the rows, one word a swap."""
    if x.ndim == 0:
        return x
    count = sizes(x)[0]
    swaps = most(count - 1, 0)
    words = philox.bits(stream_for((swaps + 3) // 4), (swaps,), xp.uint32)

    def swap(i: Tensor, order: Tensor) -> Tensor:
        other = i + xp.astype(words[i], xp.int64) % (count - i)
        return order.at[i].set(order[other]).at[other].set(order[i])

    return take(x, fori_loop(0, swaps, swap, positions(count)), 0)
