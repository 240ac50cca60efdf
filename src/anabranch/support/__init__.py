"""Errors, limits, locks, files and trees, which every stage uses."""
