"""Quantization, special functions, linear systems, and the ops of backward passes."""

import numpy as np

from importers.ops.table import Fixed, Setting, case, data, f32, failing, i32, i64

x, low, high = data(3, 4), f32(-1), f32(1.5)
lows, highs = f32([-1, -0.5, -2]), f32([1, 2, 0.25])
for given in False, True:
    case("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", x, low, high, range_given=given)
    case("QuantizeAndDequantizeV3", x, lows, highs, i32(3), range_given=given, axis=0)
halfway = f32([-2.5, -0.5, 0.5, 1.5, 2.5, 9])
for mode in "HALF_TO_EVEN", "HALF_UP":
    levels = {"num_bits": 3, "range_given": True, "round_mode": mode, "narrow_range": True}
    case("QuantizeAndDequantizeV2", halfway, f32(-3), f32(3), **levels)
case("QuantizeAndDequantizeV4", abs(x), f32(0), high, signed_input=False, range_given=True)
case("QuantizeAndDequantizeV2", x * 0, f32(0), f32(0))
failing("QuantizeAndDequantizeV2", x, high, low, range_given=True)
case("QuantizeAndDequantizeV4Grad", data(3, 4, salt=1), x, lows, highs, axis=0)
for mode in "MIN_COMBINED", "MIN_FIRST", "SCALED":
    for kind in "quint8", "qint8":
        case("QuantizeV2", x, low, high, T=kind, mode=mode)
        stored = data(3, 4, low=0, high=127, dtype=kind[1:])
        case("Dequantize", stored, low, high, T=kind, mode=mode)
case("QuantizeV2", x, lows, highs, T="qint8", mode="SCALED", axis=0, narrow_range=True)
case("QuantizeV2", x, f32(0), f32(0), T="quint16")
case("Dequantize", stored, lows, highs, T="qint8", mode="SCALED", axis=0, narrow_range=True)
failing("QuantizeV2", x, high, low, T="quint8")

positive = data(6, low=0.2, high=4)
case("BesselJ0 BesselJ1 BesselY0 BesselY1 BesselK0 BesselK1 BesselK0e BesselK1e", positive)
case("Dawsn Expint FresnelCos FresnelSin Spence", positive)
case("Dawsn Expint FresnelSin Spence BesselK0 BesselY0", f32([-1.5, 0]))
case("Zeta", positive + 1, positive[::-1].copy())
case("Zeta", f32([1, 0.5, 2, 3, 2, 2.5, 3]), f32([2, 2, -2, -2, -2.5, -2.5, 0]))
case("Polygamma", f32([0, 1, 2, 5, 1.5, 3]), positive)

case("ApproxTopK", Setting(x), k=2, xla=True)
case("ApproxTopK", Setting(x), k=2, is_max_k=False, reduction_dimension=0, xla=True)
case("StatelessShuffle", x, np.uint64([7]), np.uint64([1, 2]), 1)

shapes, rates = f32([0.3, 1, 1.1, 40]), f32([0, 0.7, 9.5, 10, 300])
case("RandomGamma", [3], shapes, seed=1, seed2=2)
case("StatelessRandomGammaV2", [30, 4], i32([1, 2]), shapes)
case("StatelessRandomGammaV3", [4], np.uint64([7]), np.uint64([1, 2]), 1, shapes)
case("RandomPoissonV2", [2], rates, seed=1, seed2=2)
case("StatelessRandomPoisson", [20, 5], i32([1, 2]), rates, dtype="int32")
failing("StatelessRandomPoisson", [4], i32([1, 2]), rates, dtype="int32")
case("IgammaGradA RandomGammaGrad", f32([0.1, 1, 3, 50, 2, 9]), f32([0.01, 2, 30, 47, 0, 0.1]))
case("IsotonicRegression", f32([[5, 1, 3, 3, 4, 0, 0], [1, 2, 3, 9, 2, 1, 1.5]]))

case("MatrixSquareRoot", data(2, 3, 3) + 4 * np.eye(3, dtype="f"))
case("MatrixSquareRoot", np.eye(2, dtype="f"))
case("Lu", data(2, 4, 4))
failing("Lu", np.zeros((2, 2), "f"))
for rows in 2, 5:
    for fast in False, True:
        case("MatrixSolveLs", data(2, rows, 3), data(2, rows, 2), np.float64(0.5), fast=fast)
case("TridiagonalSolve", data(2, 3, 4), data(2, 4, 2))
case("TridiagonalMatMul", *(data(2, 1, 4, salt=at) for at in range(3)), data(2, 4, 3))

first = i64([[0, 1], [0, 4], [2, 0], [2, 3]]), f32([1, -2, 3, 4]), Setting(i64([3, 5]))
second = i64([[0, 4], [1, 1], [2, 3]]), f32([5, -6, -4]), Setting(i64([3, 5]))
case("SparseSparseMaximum SparseSparseMinimum", *first, *second)
case("SparseSplit", i64(1), *first, num_split=3)
for axes, keeps in ([1], False), ([0], True), ([0, 1], False):
    case("SparseReduceSumSparse SparseReduceMaxSparse", *first, axes, keep_dims=keeps)
summed = i64([[0, 1], [0, 4], [1, 1], [2, 0]])
case("SparseAddGrad", data(4), *map(Fixed, (first[0], second[0], summed)))
case("SparseSliceGrad", data(2), *map(Fixed, (first[0], i64([0, 3]), i64([[0, 1], [2, 0]]))))
case("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", i64([0, 1, 3]), data(5))
for kind in "Sum", "Mean", "SqrtN":
    case(f"SparseSegment{kind}GradV2", x, i32([4, 1, 4, 0]), i32([0, 0, 2, 2]), 6)

dy = data(3, 4, salt=2)
case("FakeQuantWithMinMaxArgsGradient", dy, x, min=-1.0, max=1.0)
case("FakeQuantWithMinMaxVarsGradient", dy, x, low, high, num_bits=4)
case("FakeQuantWithMinMaxVarsPerChannelGradient", dy.T.copy(), x.T.copy(), lows, highs)
images, small = data(2, 4, 4, 2), data(2, 2, 2, 2, salt=1)
window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
taps = Fixed(data(2, 2, 2))
case(
    "Dilation2DBackpropInput Dilation2DBackpropFilter", images, taps, small, rates=[1] * 4, **window
)
largest = images.reshape(2, 2, 2, 2, 2, 2).max((2, 4))
case("MaxPoolGradGrad", images, largest, data(2, 4, 4, 2, salt=3), ksize=[1, 2, 2, 1], **window)
winners = data(2, 2, 2, 2, low=0, high=32, dtype=np.int64)
case("MaxPoolGradWithArgmax", images, small, winners, ksize=[1, 2, 2, 1], **window)
case("ScaleAndTranslateGrad", small, images, f32([0.5, 0.5]), f32([0, 0.25]))
boxes, owners = f32([[0.1, 0.2, 0.8, 0.7], [0.3, -0.2, 0.6, 0.9]]), i32([1, 1])
case("CropAndResizeGradImage", small, boxes, owners, [2, 4, 4, 2], T="float32")
case("CropAndResizeGradBoxes", small, images, boxes, owners)
