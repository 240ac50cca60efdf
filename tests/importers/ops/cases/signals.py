"""Complex numbers, Fourier transforms and the features of sound."""

import numpy as np

from importers.ops.table import case, data, failing, i32, several


def waves(*shape, salt=0):
    return (data(*shape, salt=salt) + 1j * data(*shape, salt=salt + 1)).astype(np.complex64)


z, w = waves(2, 3), waves(2, 3, salt=5)

case("Complex", data(2, 3), data(3))
case("Conj Real Imag Angle ComplexAbs OnesLike ZerosLike", z)
case("Neg Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh", z)
case("Add AddV2 Sub Mul Div RealDiv Pow Equal", z, w)
case("Sigmoid Sign Asin Acos Atan Asinh Acosh Atanh", z)
case("SquaredDifference SqrtGrad RsqrtGrad ReciprocalGrad TanhGrad SigmoidGrad", z, w)
case("Xlogy Xlog1py Xdivy MulNoNan", z * (z.real > 0), w)
case("EuclideanNorm Cumprod", z, 1, static=True)
case("UnsortedSegmentSum", z, i32([2, 2]), 3)
square = waves(3, 3)
case("MatrixDeterminant LogMatrixDeterminant MatrixDiagPart", square)
case("MatrixInverse", square, adjoint=True)
case("MatrixSolve MatrixTriangularSolve", square, z.T.copy(), adjoint=True)
case("Cholesky", square @ square.conj().T)
case("SelfAdjointEigV2", square, compute_v=False)
case("Svd", z, compute_uv=False)
case("DivNoNan", z, w * (w.real > 0))
case("AddN", several(z, w))
case("BiasAdd", z, w[0])
case("Sum Prod Mean Cumsum", z, 1, static=True)
case("ConjugateTranspose", z, [1, 0])
case("MatMul", z, w, transpose_a=True)
case("BatchMatMul BatchMatMulV2", z, w, adj_y=True)
case("Einsum", several(z, w), equation="ab,cb->ac")
case("Cast", z, DstT="float32")
case("Cast", data(3), DstT="complex64")
case("Pad", z, [[0, 1], [2, 0]])

case("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", waves(2, 3, 4))
case("RFFT", data(2, 9), [7])
case("RFFT2D", data(3, 4), [3, 4])
case("RFFT3D", data(2, 3, 4), [2, 2, 4])
case("IRFFT", waves(2, 5), [8])
case("IRFFT", waves(5), [7])
spectrum = np.fft.rfftn(data(2, 3, 4)).astype(np.complex64)
case("IRFFT2D", spectrum[0], [3, 4])
case("IRFFT3D", spectrum, [2, 3, 4])

case("AudioSpectrogram", data(30, 2), window_size=12, stride=5)
case("AudioSpectrogram", data(8, 1), window_size=8, stride=1, magnitude_squared=True)
case("AudioSpectrogram", data(3, 1), window_size=8, stride=2)
power = data(1, 2, 65, low=0)
case("Mfcc", power, i32(16000))
bands = {"filterbank_channel_count": 5, "dct_coefficient_count": 4}
case("Mfcc", power, i32(8000), lower_frequency_limit=300.0, **bands)
failing("Mfcc", power, i32(0))
