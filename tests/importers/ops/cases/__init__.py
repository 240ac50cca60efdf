"""The cases that are compared with TensorFlow. After a change, run `record.py` again."""

from importers.ops.cases import arrays, layers, numbers
from importers.ops.table import CASES

__all__ = ["CASES", "arrays", "layers", "numbers"]
