"""TensorFlow's ops that run in Python: on strings and tables. Importing this adds them to `OPS`."""

from anabranch.importers.tensorflow.host import (
    examples,
    formats,
    hashing,
    media,
    patterns,
    scripts,
    sets,
    tables,
    text,
    unicode,
)

FAMILIES = (text, patterns, unicode, scripts, formats, media, hashing, sets, examples, tables)
