"""One rule for each primitive, by family. Importing a family declares its rules."""

from anabranch.backends.native.lowering.rules import (
    control,
    effects,
    elementwise,
    indexing,
    layout,
    lists,
    products,
    reductions,
    sorting,
)

__all__ = [
    "control", "effects", "elementwise", "indexing", "layout", "lists", "products", "reductions",
    "sorting",
]  # fmt: skip
