"""The cases that are compared with TensorFlow. After a change, run `record.py` again."""

from importers.ops.cases import arrays, edges, layers, numbers, rarer, signals
from importers.ops.table import CASES

__all__ = ["CASES", "arrays", "edges", "layers", "numbers", "rarer", "signals"]
