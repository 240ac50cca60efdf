"""Nested tuples, lists, dicts, named tuples and dataclasses of tensors."""

from anabranch.ops.tree import leaves, map

__all__ = ["leaves", "map"]
