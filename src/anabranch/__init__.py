"""A compiler and runtime for tensor programs whose control flow depends on data."""
