"""Rewrites a program for other people's runtimes, which have no lists and check little."""
