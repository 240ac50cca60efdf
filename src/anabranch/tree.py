"""Nested tuples, lists, dicts, named tuples and dataclasses of tensors."""

from anabranch.support.tree import leaves, map

__all__ = ["leaves", "map"]
