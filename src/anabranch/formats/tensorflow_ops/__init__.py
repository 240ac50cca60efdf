"""TensorFlow's stateless ops as functions of ours, one file a family.

Importing this package fills `registry.OPS`.
"""
