"""Placement, partitioning, channels and MPI."""
