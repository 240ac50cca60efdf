"""TensorFlow's ops that involve state or control. Importing this package adds them to `OPS`."""

from anabranch.importers.tensorflow.state import (
    arrays,
    collectives,
    lists,
    messages,
    optimizers,
    ragged_variants,
    structure,
    variables,
    variants,
)

FAMILIES = (
    structure,
    variables,
    optimizers,
    arrays,
    lists,
    variants,
    ragged_variants,
    messages,
    collectives,
)
