"""TensorFlow's stateless and random ops as functions of ours, one file a family.

Importing this package fills `OPS`.
"""

from anabranch.importers.tensorflow.ops import (
    activations,
    alignment,
    arithmetic,
    backward,
    colors,
    convolution,
    decoding,
    einsum,
    factorizations,
    images,
    indexing,
    layout,
    matrices,
    normalization,
    pooling,
    quantization,
    ragged,
    random,
    recurrent,
    reductions,
    segments,
    selection,
    shapes,
    signals,
    slices,
    sparse,
    sparse_arithmetic,
    special,
    suppression,
    warping,
)
from anabranch.importers.tensorflow.ops.random import initial_random_state
from anabranch.importers.tensorflow.ops.registry import OPS

FAMILIES = (
    *(arithmetic, special, reductions, shapes, layout, slices, indexing, segments, ragged),
    *(sparse, sparse_arithmetic, selection, matrices, factorizations, einsum),
    *(activations, normalization, convolution, pooling, recurrent),
    *(images, warping, colors, decoding, alignment, suppression, signals, random),
    *(quantization, backward),
)

__all__ = ["FAMILIES", "OPS", "initial_random_state"]
