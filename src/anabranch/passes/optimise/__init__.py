"""Rewrites that make native code quicker. A program fails after them if it did before."""
