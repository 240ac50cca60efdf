"""Times single TensorFlow ops at the sizes of real layers, compiled by us and in TensorFlow.

Both run on one thread. A figure is the least CPU time of one call. Weights are constants.
"""

import importlib.util
import inspect
from functools import partial

import numpy as np

import anabranch as ab
from anabranch.importers.tensorflow.ops import OPS
from harness.timing import call_times

random = np.random.default_rng(0)


def floats(*shape):
    return random.random(shape, np.float32)


def window(stride, padding="SAME", width=None):
    attrs = {"strides": [1, stride, stride, 1], "padding": padding}
    return attrs | ({"ksize": [1, width, width, 1]} if width else {})


# name: the op, its inputs, which of them is fed, and its attributes
LAYERS = {
    "stem": ("Conv2D", [floats(1, 224, 224, 3), floats(3, 3, 3, 32)], 0, window(2)),
    "narrow": ("Conv2D", [floats(1, 120, 160, 10), floats(3, 3, 10, 16)], 0, window(1, "VALID")),
    "3x3": ("Conv2D", [floats(1, 56, 56, 64), floats(3, 3, 64, 64)], 0, window(1)),
    "1x1": ("Conv2D", [floats(1, 28, 28, 128), floats(1, 1, 128, 256)], 0, window(1)),
    "depthwise": (
        "DepthwiseConv2dNative",
        [floats(1, 56, 56, 96), floats(3, 3, 96, 1)],
        0,
        window(1),
    ),
    "transposed": (
        "Conv2DBackpropInput",
        [np.int32([1, 64, 64, 32]), floats(4, 4, 32, 64), floats(1, 32, 32, 64)],
        2,
        window(2),
    ),
    "max": ("MaxPool", [floats(1, 112, 112, 64)], 0, window(2, width=3)),
    "narrow-max": ("MaxPool", [floats(1, 118, 158, 10)], 0, window(2, width=2)),
    "average": ("AvgPool", [floats(1, 56, 56, 64)], 0, window(1, width=3)),
    "norm": (
        "FusedBatchNormV3",
        [floats(1, 56, 56, 64), *floats(4, 64)],
        0,
        {"is_training": False},
    ),
    "bilinear": ("ResizeBilinear", [floats(1, 240, 320, 3), np.int32([170, 227])], 0, {}),
    "upsample": ("ResizeBilinear", [floats(1, 32, 32, 64), np.int32([64, 64])], 0, {}),
    "nearest": ("ResizeNearestNeighbor", [floats(1, 32, 32, 64), np.int32([64, 64])], 0, {}),
    "crop": (
        "CropAndResize",
        [floats(1, 240, 320, 3), floats(100, 4), np.zeros(100, np.int32), np.int32([24, 24])],
        0,
        {},
    ),
    "suppress": (
        "NonMaxSuppressionV2",
        [floats(2000, 4), floats(2000), np.int32(100), np.float32(0.5)],
        0,
        {},
    ),
    "top": ("TopKV2", [floats(8, 20000), np.int32(8)], 0, {}),
    "argmax": ("ArgMax", [floats(8, 20000), np.int32(1)], 0, {}),
    "softmax": ("Softmax", [floats(64, 2000)], 0, {}),
    "uniform": ("StatelessRandomUniform", [np.int32([100000]), np.int64([1, 2])], 1, {}),
}


def ours(name, inputs, fed, attrs):
    types = {
        argument.type: x.dtype
        for argument, x in zip(OPS[name].inputs, inputs, strict=True)
        if not argument.has_fixed_type
    }
    kernel = OPS[name].configure(types | attrs)
    constants = [ab.asarray(x) for x in inputs]
    compiled = ab.function(lambda x: kernel(*constants[:fed], x, *constants[fed + 1 :])[0])
    return partial(compiled, inputs[fed])


def theirs(tf, name, inputs, fed, attrs):
    op = inspect.unwrap(getattr(tf.raw_ops, name))
    return partial(op, *map(tf.constant, inputs), **attrs)


def add_arguments(parser):
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(LAYERS))


def run(options):
    engines = {"anabranch": ours}
    if importlib.util.find_spec("tensorflow"):
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(1)
        engines["tensorflow"] = partial(theirs, tf)
    for name in options.names or LAYERS:
        cells = [
            f"{who} {min(call_times(make(*LAYERS[name]), 15)) * 1e3:7.3f} ms"
            for who, make in engines.items()
        ]
        print(f"{name:12}{LAYERS[name][0]:24}", *cells, sep="  ", flush=True)
