"""TensorFlow's stateless and random ops as functions of ours, one file a family.

Importing this package fills `OPS`.
"""

from anabranch.importers.tensorflow.ops import (
    activations,
    alignment,
    arithmetic,
    colors,
    convolution,
    decoding,
    einsum,
    images,
    indexing,
    layout,
    matrices,
    normalization,
    pooling,
    random,
    recurrent,
    reductions,
    segments,
    selection,
    shapes,
    signals,
    slices,
    sparse,
    suppression,
)
from anabranch.importers.tensorflow.ops.random import initial_random_state
from anabranch.importers.tensorflow.ops.registry import OPS

FAMILIES = (
    *(arithmetic, reductions, shapes, layout, slices, indexing, segments, sparse, selection),
    *(matrices, einsum, activations, normalization, convolution, pooling, recurrent),
    *(images, colors, decoding, alignment, suppression, signals, random),
)

__all__ = ["FAMILIES", "OPS", "initial_random_state"]
