"""The functions of NumPy, SciPy and `math` on tensors, one file a family. See `table.py`."""
