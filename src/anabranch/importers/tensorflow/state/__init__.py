"""TensorFlow's ops that involve state or control. Importing this package adds them to `OPS`."""

from anabranch.importers.tensorflow.state import (
    arrays,
    collectives,
    lists,
    messages,
    nested,
    optimizers,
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
    nested,
    messages,
    collectives,
)
