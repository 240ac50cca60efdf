"""One rule for each primitive, by family. Importing a family declares its rules."""

from anabranch.backends.llvm.lower.rules import (  # noqa: F401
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
    subroutines,
)
