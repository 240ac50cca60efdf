"""Tensors, tracing, the primitives, control flow and the array functions."""
