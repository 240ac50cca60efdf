"""TensorFlow's ops that run in Python: on strings and tables. Importing this adds them to `OPS`."""

from anabranch.importers.tensorflow.host import (
    examples,
    formats,
    hashing,
    patterns,
    tables,
    text,
    unicode,
)

FAMILIES = (text, patterns, unicode, formats, hashing, examples, tables)
