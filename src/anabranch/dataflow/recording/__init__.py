"""Builds a graph from the calls made inside `with graph:`."""
