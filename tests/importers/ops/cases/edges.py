"""Zeros, ties and the ends of ranges, where gradients are a matter of convention."""

import numpy as np

from importers.ops.table import Fixed, case, data, f32, i32

points = f32([-6, -1, -0.5, 0, 0.5, 1, 6])
left, right = (f32(x).ravel() for x in np.meshgrid([-1, 0, 0.5, 2], [-1, 0, 0.5, 2]))
ties = f32([[1, 3, 3, 0], [0, 0, -2, -2], [2, 0, 5, 1]])
flat = np.ones((1, 4, 4, 1), np.float32)

case("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu L2Loss Erfinv Ndtri", points)
case("Abs Neg Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan", points)
case("Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Erf Erfc", points)
case("Maximum Minimum Pow Atan2 SquaredDifference FloorMod", left, right)
case("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", left, right)
case("ClipByValue", points, f32(-1), f32(0.5))
case("ClipByValue", points, points * 0, points * 0 + 1)
case("Max Min Prod EuclideanNorm", ties, 1, static=True)
case("RGBToHSV", f32([[0.1, 0.5, 0.9], [0.8, 0.3, 0.2], [0.4, 0.7, 0.1]]))
case("RGBToHSV", f32(np.indices([3, 3, 3]).reshape(3, -1).T / 2))
case("CropAndResize", ties[None, ..., None], f32([[0.1, 0.2, 0.8, 0.7]]), i32([0]), [2, 3])
boxes = f32([[0.1, 0.2, 0.8, 0.7], [0, 0, 1, 1]])
case("CropAndResize", ties[None, ..., None], boxes, i32([0, 0]), [2, 3], method="nearest")
case("Cumprod", ties, 1)
case("TopKV2", ties, 2)
case("NthElement", ties, 1)
case("SegmentMax SegmentMin SegmentProd", ties.T, i32([0, 0, 0, 1]))
case("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", ties.T, i32([1, 0, 0, 1]), 2)
case("TensorScatterMax TensorScatterMin", ties[0], Fixed(i32([[1], [3], [1]])), f32([3, 1, 3]))
case("MaxPool", flat, ksize=[1, 2, 2, 1], strides=[1, 1, 1, 1], padding="SAME")
case("MaxPoolWithArgmax", flat, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
case("MaxPool3D", flat[None], ksize=[1, 1, 2, 2, 1], strides=[1, 1, 2, 2, 1], padding="VALID")
case("Dilation2D", flat, Fixed(flat[0, :2, :2]), strides=[1] * 4, rates=[1] * 4, padding="SAME")
case("FakeQuantWithMinMaxArgs", points, min=-1.0, max=1.0)
case("FakeQuantWithMinMaxVars", points, f32(-0.5), f32(0.5), num_bits=2, narrow_range=True)
case("FakeQuantWithMinMaxVars", points, f32(0), f32(0))

overshooting = np.tile(f32([-300, -1.5, 127.9, 255.9, 256.4, 300, 40000, 70000]), 8)
for narrow in ("uint8", "int8", "uint16", "int16"):
    case("Cast", overshooting, DstT=narrow)
case("Bucketize", np.int64([1699999950, 1700000000, 1700000100]), boundaries=[1.7e9])
case("Bucketize", i32([-2, -1, 0, 1, 2**24 + 3]), boundaries=[-1.5, 0.5, 2.0**24 + 4])
case("Bucketize", np.float64([0.1, 0.10000001]), boundaries=[0.1])


corners = data(24, 2, low=0, high=3)
boxes, scores = np.concatenate([corners, corners + 1], 1), data(24, low=0, high=3) // 1 + 1
case("NonMaxSuppressionV3", boxes, scores, 24, 0.3, 0.0)
case("NonMaxSuppressionV5", boxes, scores, 24, 0.3, 0.5, 0.5)
case("NonMaxSuppressionV5", boxes, data(24, low=-2, high=1), 24, 0.3, -1.5, 0.2)
case("NonMaxSuppressionWithOverlaps", data(24, 24, low=0, high=1), scores, 24, 0.8, 0.0)

# A NaN reaches only the outputs that it has a tap to.
spotted = np.where(np.arange(9).reshape(1, 3, 3, 1) == 4, np.nan, data(1, 3, 3, 1)).astype("f")
for width in 1, 3:
    taps = Fixed(data(width, 3, 2, 1))
    case("Conv2DBackpropInput", [1, 6, 6, 2], taps, spotted, strides=[1, 2, 2, 1], padding="SAME")
