"""The cases that are compared with TensorFlow. After a change, run `record.py` again."""

from tensorflow_ops.cases import arrays, layers, numbers
from tensorflow_ops.table import CASES

__all__ = ["CASES", "arrays", "layers", "numbers"]
