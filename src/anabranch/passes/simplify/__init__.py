"""Rewrites that every engine starts from. Results stay exact, and nothing new can fail."""
