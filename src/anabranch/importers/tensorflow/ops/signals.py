"""Complex numbers, Fourier transforms and the features of sound."""

import math
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import fft
from anabranch.arrays.creation import positions
from anabranch.arrays.signs import checked_size
from anabranch.importers.tensorflow.ops.common import ensure, entries, expect, expect_rank, single
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.primitives.complex_parts import from_parts
from anabranch.support.limits import enforce
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

# The other ops whose formulas hold for complex numbers, besides those on matrices and those that
# only move elements.
COMPLEX_OPS = frozenset(
    """
    AccumulateNV2 Acos Acosh Add AddN AddV2 AsString Asin Asinh Atan Atanh BiasAdd BiasAddGrad
    BiasAddV1 Cast ConjugateTranspose Cos Cosh Cumprod Cumsum DecodeRaw Div DivNoNan Einsum
    EuclideanNorm Exp Expm1 ExtractImagePatches InplaceAdd InplaceSub Inv InvGrad Log Log1p Mean
    MirrorPadGrad Mul MulNoNan Neg OnesLike ParseTensor Pow Prod RealDiv Reciprocal ReciprocalGrad
    Rsqrt RsqrtGrad ScatterNd SegmentMean SegmentSum SerializeTensor Sigmoid SigmoidGrad Sign Sin
    Sinh SparseReduceSum SparseTensorDenseAdd SparseTensorDenseMatMul Sqrt SqrtGrad Square
    SquaredDifference StridedSliceGrad Sub Sum Tan Tanh TanhGrad TensorScatterAdd TensorScatterSub
    UnsortedSegmentSum Xdivy Xlog1py Xlogy
    """.split()  # noqa: SIM905
)
_PART = "input: T=complex64 -> output: Tout=float32"
_QUIETEST = 1e-12

op("Complex", "real: T=float32, imag: T -> out: Tout=complex64")(lambda x, y: from_parts(x, y))
op("Conj", "input: T=complex64 -> output: T")(lambda z: xp.conj(z))
op("Real", _PART)(lambda z: xp.real(z))
op("Imag", _PART)(lambda z: xp.imag(z))
op("Angle", _PART)(lambda z: xp.atan2(xp.imag(z), xp.real(z)))
op("ComplexAbs", "x: T=complex64 -> y: Tout=float32")(lambda z: xp.abs(z))


def _transform(function: Any, x: Tensor, rank: int, lengths: Any) -> Tensor:
    expect(x.ndim >= rank, f"the input needs at least {rank} axes, found shape {x.shape}")
    expect(len(lengths) == rank, f"fft_length needs {rank} entries")
    lengths = [checked_size(length, "fft_length") for length in lengths]
    _expect_room(math.prod(length for length in lengths if isinstance(length, int)))
    return function(x, lengths, tuple(range(-rank, 0)))


def _expect_room(count: int) -> None:
    enforce("CONSTANT_BYTES", 16 * count, f"its table of {count:,} complex numbers is too large")


def _declare(rank: int, suffix: str) -> None:
    whole = "input: Tcomplex=complex64 -> output: Tcomplex"
    real, other = "Treal=float32", "Tcomplex=complex64"
    op(f"FFT{suffix}", whole)(lambda z: _transform(fft.fftn, z, rank, sizes(z)[-rank:]))
    op(f"IFFT{suffix}", whole)(lambda z: _transform(fft.ifftn, z, rank, sizes(z)[-rank:]))
    op(f"RFFT{suffix}", f"input: {real}, fft_length: int32 -> output: {other}")(
        lambda x, lengths: _transform(fft.rfftn, x, rank, entries(lengths))
    )
    op(f"IRFFT{suffix}", f"input: {other}, fft_length: int32 -> output: {real}")(
        lambda z, lengths: _transform(fft.irfftn, z, rank, entries(lengths))
    )


_declare(1, "")
_declare(2, "2D")
_declare(3, "3D")


@op("AudioSpectrogram", "input: float32 -> spectrogram: float32")
def spectrogram(
    x: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Tensor:
    """From (samples, channels) to (channels, frames, frequencies), in float64 as in TensorFlow."""
    expect_rank(x, 2, "the input")
    expect(window_size > 1 and stride > 0, "the window must be 2 or more, and the stride positive")
    _expect_room(window_size)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    frames = xp.windows(xp.astype(x.T, xp.float64), 1, window_size, stride) * hann
    terms = fft.rfft(frames, 1 << (window_size - 1).bit_length())
    power = xp.square(xp.real(terms)) + xp.square(xp.imag(terms))
    return xp.astype(power if magnitude_squared else xp.sqrt(power), xp.float32)


def _mel(hertz: Any) -> Tensor:
    return 1127 * xp.log1p(hertz / 700)


@op("Mfcc", "spectrogram: float32, sample_rate: int32 -> output: float32")
def cepstrum(
    power: Tensor,
    sample_rate: Tensor,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Tensor:
    """The cosine transform of the logarithms of triangular bands, evenly spaced in mels."""
    low, high, bands = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    expect_rank(power, 3, "the spectrogram")
    expect(0 <= low < high, f"the frequencies must rise from 0 or more, found {low} and {high}")
    expect(0 < dct_coefficient_count <= bands, "there must be from 1 coefficient to one a band")
    _expect_room(bands * dct_coefficient_count)
    rate, count = single(sample_rate, "sample_rate"), sizes(power)[-1]
    step = 0.5 * xp.astype(rate, xp.float64) / (count - 1)
    fits = (rate > 0) & (count > 1) & (xp.floor(high / step) < count)
    step = ensure(fits, step, "the spectrogram at {} Hz does not reach the upper frequency", rate)
    terms = positions(count, 1)
    inside = (terms >= xp.floor(1.5 + low / step)) & (terms <= xp.floor(high / step))
    place = (_mel(terms * step) - _mel(low)) / (_mel(high) - _mel(low)) * (bands + 1)
    weights = xp.where(inside, xp.maximum(1 - abs(place - np.arange(1, bands + 1)), 0), 0)
    energies = xp.sqrt(xp.astype(power, xp.float64)) @ weights
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    cosines = math.sqrt(2 / bands) * np.cos(angles)
    return xp.astype(xp.log(xp.maximum(energies, _QUIETEST)) @ cosines, xp.float32)
