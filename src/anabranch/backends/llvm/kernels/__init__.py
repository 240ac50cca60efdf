"""Elementary functions and matrix products, as LLVM code."""
