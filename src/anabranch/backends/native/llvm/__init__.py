"""Writing LLVM text, and turning it into code for this machine."""
