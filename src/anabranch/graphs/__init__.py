"""The flat, cyclic dataflow graph: its executor, its conversions and `Session`."""
