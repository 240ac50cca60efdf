"""One rule for each primitive, by family. Importing a family declares its rules."""

from anabranch.backends.llvm.lower.rules import (
    communication,
    control,
    effects,
    elementwise,
    foreign,
    gathering,
    indexing,
    layout,
    lists,
    loops,
    multiply_add,
    products,
    reductions,
    sorting,
)

__all__ = [
    "communication", "control", "effects", "elementwise", "foreign", "gathering", "indexing",
    "layout", "lists", "loops", "multiply_add", "products", "reductions", "sorting",
]  # fmt: skip
