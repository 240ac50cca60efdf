"""One rule for each primitive, by family. Importing a family declares its rules."""

from anabranch.backends.llvm.lower.rules import (  # noqa: F401
    communication,
    control,
    effects,
    elementwise,
    gathering,
    indexing,
    layout,
    lists,
    loops,
    products,
    reductions,
    sorting,
)
