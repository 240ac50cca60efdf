"""Tensors, scopes and cells: how running Python code builds the IR."""
