"""A computation as a C library: an object file or a shared library, and its header."""
